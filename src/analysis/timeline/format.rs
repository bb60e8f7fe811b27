//! Tells a file's format by its first bytes, and names any file that is of no use.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;

use super::error::Problem;

pub const TRACE_MAGIC: &[u8] = b"Nettrace";
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const BUFFER_SIZE: usize = 1 << 16;
/// Reaches the magic of a tar archive.
const SNIFF_SIZE: u64 = 512;
/// A web server may gzip a file that already is.
const MAX_GZIP_LAYERS: usize = 3;
const RECORD: &str = "name a file from ucollect, `dotnet-trace collect` or `dotnet-trace collect-linux`";

/// The formats that are, or can hold, a trace.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Trace,
    Zip,
    Tar,
}

/// A file's contents from their start.
pub struct Unpacked<'a> {
    pub input: Box<dyn BufRead + 'a>,
    pub format: Format,
    pub is_gzipped: bool,
}

/// Nothing seeks, so this works on a pipe.
pub fn gunzip<'a>(input: impl Read + 'a) -> Result<Unpacked<'a>, Problem> {
    let mut input: Box<dyn Read + 'a> = Box::new(input);
    for layers in 0..=MAX_GZIP_LAYERS {
        let head = sniff(&mut input)?;
        let whole = BufReader::with_capacity(BUFFER_SIZE, io::Cursor::new(head.clone()).chain(input));
        if !head.starts_with(GZIP_MAGIC) {
            return Ok(Unpacked { format: format_of(&head)?, input: Box::new(whole), is_gzipped: layers > 0 });
        }
        input = Box::new(MultiGzDecoder::new(whole));
    }
    Err(Problem::TooDeep)
}

fn sniff(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    match input.take(SNIFF_SIZE).read_to_end(&mut head) {
        Err(error) if head.is_empty() || error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
        _ => Ok(head),
    }
}

fn format_of(head: &[u8]) -> Result<Format, Problem> {
    let has = |offset: usize, magic: &[u8]| head.get(offset..).is_some_and(|rest| rest.starts_with(magic));
    let is_text = !head.iter().any(|&byte| byte < b'\t' || (0x0e..0x1b).contains(&byte));
    let (what, fix) = match head {
        // A tar archive starts with a file's name, which may look like any other magic.
        _ if has(257, b"ustar\0") || has(257, b"ustar  \0") => return Ok(Format::Tar),
        _ if has(0, TRACE_MAGIC) => return Ok(Format::Trace),
        _ if has(0, b"PK\x03\x04") || has(0, b"PK\x05\x06") => return Ok(Format::Zip),
        [] => ("empty", "record again, and wait for the line that starts with `Recording`"),
        _ if has(0, b"PERFILE2") => {
            ("perf.data, from Linux perf", "read it with `perf report`, or record with ucollect")
        }
        _ if has(0, b"\x7fELF") && has(16, &[4, 0]) => {
            ("a core dump", "read it with `ucollect stacks --core FILE` or `ucollect heap --core FILE`")
        }
        _ if has(0, b"\x7fELF") || has(0, b"MZ") => ("a program", "to record a program, run `ucollect -- PROGRAM`"),
        _ if has(0, b"MDMP") => ("a Windows memory dump", "read it with dotnet-dump"),
        _ if has(4, b"!FastSerialization") => (
            "a .gcdump, .etlx or .netperf file",
            "give a .gcdump to `ucollect report` on its own, and open the others in PerfView",
        ),
        _ if has(0, b"\xfd7zXZ") => ("compressed with xz", "pipe it in: xz -dc FILE | ucollect report -"),
        _ if has(0, b"\x28\xb5\x2f\xfd") => ("compressed with zstd", "pipe it in: zstd -dc FILE | ucollect report -"),
        _ if has(0, b"BZh") => ("compressed with bzip2", "pipe it in: bzip2 -dc FILE | ucollect report -"),
        _ if has(0, b"7z\xbc\xaf") || has(0, b"Rar!") => ("a 7z or RAR archive", "unpack it, and name the folder"),
        _ if has(0, b"\xff\xfeN\0e\0t\0t\0") => (
            "a trace that was re-encoded as UTF-16 text",
            "copy it again as a binary file, not through PowerShell's `>`",
        ),
        [b'{' | b'[', ..] if is_text => ("JSON, such as a speedscope or Chromium profile", RECORD),
        _ if is_text => ("text", RECORD),
        _ => ("of an unknown format", RECORD),
    };
    Err(Problem::Foreign { what, fix })
}

/// The trace in a file that may be gzipped.
#[cfg(any(test, fuzzing))]
pub fn unpack<'a>(input: impl Read + 'a) -> Result<Box<dyn BufRead + 'a>, Problem> {
    Ok(gunzip(input)?.input)
}
