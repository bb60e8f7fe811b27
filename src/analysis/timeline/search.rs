//! Finds the traces in files, folders and archives, and reads only the start of each.

use std::fs;
use std::io::{self, Read};
use std::path::Path;

use zip::ZipArchive;

use super::bytes::{Bytes, Section, Spool};
use super::error::{Problem, TimelineError};
use super::format::{Format, TRACE_MAGIC};
use super::head::Head;
use crate::nettrace::reader::Reader;

/// Folders and archives inside each other. This also ends an archive that holds itself.
const MAX_DEPTH: usize = 12;
const MAX_ARCHIVE_DEPTH: usize = 3;
const PACKED_ENDINGS: [&str; 7] = [".gz", ".tgz", ".zip", ".tar", ".xz", ".zst", ".bz2"];

/// A file that starts with a trace. More may be joined to it.
#[derive(Clone)]
pub struct TraceFile {
    pub name: String,
    pub bytes: Bytes,
    pub head: Head,
}

/// The traces found so far.
#[derive(Default)]
pub struct Search {
    pub files: Vec<TraceFile>,
    /// Members of a folder or an archive that are named like traces, and cannot be read.
    pub skipped: Vec<(String, Problem)>,
    pub spool: Spool,
    open_archives: usize,
}

impl Search {
    /// What the user names must hold a trace.
    pub fn add_path(&mut self, path: &Path) -> Result<(), TimelineError> {
        let name = path.display().to_string();
        let metadata = fs::metadata(path).map_err(|error| TimelineError::file(&name, Problem::Open(error)))?;
        if metadata.is_dir() {
            self.require(&name, |search| search.add_folder(path, 0).map(|()| "a folder"))
        } else {
            self.add_named(&name, Bytes::Path(path.to_owned()))
        }
    }

    pub fn add_named(&mut self, name: &str, bytes: Bytes) -> Result<(), TimelineError> {
        self.require(name, |search| search.add_file(name, bytes).map(|()| "an archive"))
    }

    /// `add` returns what kind of thing it has searched.
    fn require(
        &mut self,
        name: &str,
        add: impl FnOnce(&mut Search) -> Result<&'static str, Problem>,
    ) -> Result<(), TimelineError> {
        let found_before = self.files.len();
        let skipped_before = self.skipped.len();
        let kind = add(self).map_err(|problem| TimelineError::file(name, problem))?;
        if self.files.len() > found_before {
            return Ok(());
        }
        Err(match self.skipped.drain(skipped_before..).next() {
            Some((member, problem)) => TimelineError::file(&member, problem),
            None => TimelineError::file(name, Problem::NoTraceInside(kind)),
        })
    }

    fn add_file(&mut self, name: &str, bytes: Bytes) -> Result<(), Problem> {
        let (format, head) = bytes.read(|unpacked| {
            let is_trace = unpacked.format == Format::Trace;
            let head = if is_trace { Some(Head::read(&mut Reader::new(unpacked.input)?).0) } else { None };
            Ok((unpacked.format, head))
        })?;
        if let Some(head) = head {
            self.files.push(TraceFile { name: name.to_owned(), bytes, head });
            return Ok(());
        }
        if self.open_archives == MAX_ARCHIVE_DEPTH {
            return Err(Problem::TooDeep);
        }
        self.open_archives += 1;
        let outcome = if format == Format::Zip { self.add_zip(name, &bytes) } else { self.add_tar(name, &bytes) };
        self.open_archives -= 1;
        outcome
    }

    /// A member that is something else, such as a profile for pprof, is passed over in silence.
    fn add_member(&mut self, name: String, bytes: Bytes) {
        match self.add_file(&name, bytes) {
            Err(Problem::Foreign { .. }) if !is_named_like_trace(&name) => {}
            Err(problem) => self.skipped.push((name, problem)),
            Ok(()) => {}
        }
    }

    fn add_folder(&mut self, folder: &Path, depth: usize) -> Result<(), Problem> {
        let mut entries = fs::read_dir(folder).map_err(Problem::Open)?.collect::<io::Result<Vec<_>>>()?;
        entries.retain(|entry| !is_hidden(&entry.file_name().to_string_lossy()));
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let path = entry.path();
            let name = path.display().to_string();
            // A link to a folder is not followed, since it could lead in a circle.
            if entry.file_type()?.is_dir() {
                let outcome = if depth < MAX_DEPTH { self.add_folder(&path, depth + 1) } else { Ok(()) };
                if let Err(problem) = outcome {
                    self.skipped.push((name, problem));
                }
            } else if path.is_file() && (is_promising(&name) || fs::File::open(&path).is_ok_and(starts_like_trace)) {
                self.add_member(name, Bytes::Path(path));
            }
        }
        Ok(())
    }

    fn add_zip(&mut self, name: &str, bytes: &Bytes) -> Result<(), Problem> {
        let mut archive = ZipArchive::new(bytes.seekable(&mut self.spool)?)?;
        for index in 0..archive.len() {
            let member = String::from_utf8_lossy(archive.by_index_raw(index)?.name_raw()).into_owned();
            let is_file = !member.ends_with(['/', '\\']) && !is_hidden(&member);
            if is_file && (is_promising(&member) || archive.by_index(index).is_ok_and(starts_like_trace)) {
                self.add_member(format!("{name}/{member}"), Bytes::ZipEntry(archive.clone(), index));
            }
        }
        Ok(())
    }

    fn add_tar(&mut self, name: &str, bytes: &Bytes) -> Result<(), Problem> {
        let outcome = if bytes.is_compressed()? {
            bytes.read(|unpacked| self.add_tar_entries(name, tar::Archive::new(unpacked.input).entries()?, None))
        } else {
            let whole = bytes.seekable(&mut self.spool)?;
            self.add_tar_entries(name, tar::Archive::new(whole.clone()).entries_with_seek()?, Some(&whole))
        };
        match outcome {
            // An archive that is cut short keeps the files before the cut.
            Err(problem @ Problem::Io(_)) => self.skipped.push((format!("the rest of {name}"), problem)),
            outcome => outcome?,
        }
        Ok(())
    }

    /// Without the `whole` archive to come back to, the entries that may be traces are copied to the spool.
    fn add_tar_entries(
        &mut self,
        name: &str,
        entries: tar::Entries<'_, impl Read>,
        whole: Option<&Section>,
    ) -> Result<(), Problem> {
        for entry in entries {
            let mut entry = entry?;
            let member = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let mut magic = Vec::new();
            entry.by_ref().take(TRACE_MAGIC.len() as u64).read_to_end(&mut magic)?;
            if magic.is_empty() || is_hidden(&member) || !(is_promising(&member) || magic == TRACE_MAGIC) {
                continue;
            }
            let start = entry.raw_file_position();
            let section = match whole.filter(|_| entry.header().entry_type().is_file()) {
                Some(whole) => whole.part(start..start.saturating_add(entry.size())),
                None => self.spool.append(&mut magic.as_slice().chain(entry))?,
            };
            self.add_member(format!("{name}/{}", member.trim_start_matches("./")), Bytes::Section(section));
        }
        Ok(())
    }
}

/// Such as the `._NAME` that macOS puts into archives beside each file.
fn is_hidden(path: &str) -> bool {
    path.rsplit(['/', '\\']).next().is_some_and(|name| name.starts_with('.'))
}

fn is_named_like_trace(name: &str) -> bool {
    let name = name.to_lowercase();
    let unpacked = PACKED_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending));
    unpacked.unwrap_or(&name).ends_with(".nettrace")
}

fn is_promising(name: &str) -> bool {
    is_named_like_trace(name) || PACKED_ENDINGS.iter().any(|ending| name.to_lowercase().ends_with(ending))
}

fn starts_like_trace(mut input: impl Read) -> bool {
    let mut magic = [0; TRACE_MAGIC.len()];
    input.read_exact(&mut magic).is_ok() && magic == TRACE_MAGIC
}
