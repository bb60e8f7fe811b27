//! Why traces cannot be read, and what to do about it.

use std::io;

use zip::result::ZipError;

use crate::nettrace::reader::ReadError;

const UNZIP: &str = "unpack it, and name the .nettrace inside";
const COPY_AGAIN: &str = "copy the file again, or record again";

/// What is wrong with one file.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    Open(io::Error),
    #[error("it is {what}, not a .nettrace")]
    Foreign { what: &'static str, fix: &'static str },
    #[error("it is {0} with no .nettrace file in it")]
    NoTraceInside(&'static str),
    #[error("it is an archive of archives")]
    TooDeep,
    #[error("it is a zip archive that is cut short, encrypted or of a rare kind ({0})")]
    Zip(#[from] ZipError),
    #[error("it has to be unpacked to a temporary file: {0}")]
    Spool(io::Error),
    #[error("its traces are not in the order of time")]
    PipedOutOfOrder,
    #[error(transparent)]
    Stream(#[from] ReadError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Problem {
    fn fix(&self) -> &'static str {
        match self {
            Problem::Open(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                "a trace is readable by its owner alone, so use sudo or chown it"
            }
            Problem::Open(_) => "name .nettrace files, folders or archives, before the view if there is one",
            Problem::Foreign { fix, .. } => fix,
            Problem::NoTraceInside(_) => {
                "record with ucollect to report here; a .trace.zip from perfcollect or an .etl.zip opens in PerfView"
            }
            Problem::TooDeep | Problem::Zip(_) => UNZIP,
            Problem::Spool(_) => "set TMPDIR to a folder with more room, or unpack it yourself",
            Problem::PipedOutOfOrder => "name the files instead of piping them in",
            Problem::Stream(ReadError::Version(_)) => "use a newer ucollect",
            Problem::Stream(_) | Problem::Io(_) => COPY_AGAIN,
        }
    }
}

/// Why there is no timeline.
#[derive(Debug, thiserror::Error)]
pub enum TimelineError {
    #[error("cannot {} {name}: {problem}\nfix: {}", verb(problem), problem.fix())]
    File { name: String, problem: Problem },
    #[error("{asked} is outside the recorded time\nfix: give a time between {start} and {end}")]
    OutsideTrace { asked: String, start: String, end: String },
    #[error("nothing was recorded between {start} and {end}\nfix: choose a time outside that gap")]
    InGap { start: String, end: String },
    #[error("--until, {until}, is not after --since, {since}\nfix: swap them, or add their dates")]
    Backwards { since: String, until: String },
    #[error(
        "{} has {}, but {} has {}, so they cannot be added up\n\
         fix: name files of one kind, or choose them with --since and --until",
        names[0], samples[0], names[1], samples[1]
    )]
    MixedSamples { names: [String; 2], samples: [String; 2] },
}

impl TimelineError {
    pub fn file(name: &str, problem: impl Into<Problem>) -> TimelineError {
        TimelineError::File { name: name.to_owned(), problem: problem.into() }
    }
}

fn verb(problem: &Problem) -> &'static str {
    if matches!(problem, Problem::Open(_)) { "open" } else { "read" }
}
