//! Where a file's bytes are, so that they can be read more than once and in any order.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use zip::ZipArchive;

use super::error::Problem;
use super::format::{self, Unpacked};

/// A file, an entry of an archive, or one of several traces that were joined.
#[derive(Clone)]
pub enum Bytes {
    /// Opened anew each time, since a folder can hold more files than a process may have open.
    Path(PathBuf),
    Section(Section),
    ZipEntry(ZipArchive<Section>, usize),
}

impl Bytes {
    /// Passes the contents to `read`, without any gzip around them.
    pub fn read<T>(&self, read: impl FnOnce(Unpacked<'_>) -> Result<T, Problem>) -> Result<T, Problem> {
        match self {
            Bytes::Path(path) => read(format::gunzip(File::open(path).map_err(Problem::Open)?)?),
            Bytes::Section(section) => read(format::gunzip(section.clone())?),
            Bytes::ZipEntry(archive, index) => read(format::gunzip(archive.clone().by_index(*index)?)?),
        }
    }

    pub fn is_compressed(&self) -> Result<bool, Problem> {
        Ok(matches!(self, Bytes::ZipEntry(..)) || self.read(|unpacked| Ok(unpacked.is_gzipped))?)
    }

    /// The contents as a part of a file. They are copied to the spool only if they are compressed.
    pub fn seekable(&self, spool: &mut Spool) -> Result<Section, Problem> {
        match (self, self.is_compressed()?) {
            (Bytes::Path(path), false) => Ok(Section::whole(File::open(path).map_err(Problem::Open)?)?),
            (Bytes::Section(section), false) => Ok(section.clone()),
            _ => self.read(|mut unpacked| spool.append(&mut unpacked.input)),
        }
    }
}

/// A range of a file, with a position of its own.
#[derive(Clone)]
pub struct Section {
    file: Arc<File>,
    range: Range<u64>,
    position: u64,
}

impl Section {
    pub fn whole(file: File) -> io::Result<Section> {
        Ok(Section { range: 0..file.metadata()?.len(), file: Arc::new(file), position: 0 })
    }

    pub fn part(&self, range: Range<u64>) -> Section {
        let place = |offset: u64| self.range.start.saturating_add(offset).min(self.range.end);
        Section { file: self.file.clone(), range: place(range.start)..place(range.end), position: 0 }
    }

    fn size(&self) -> u64 {
        self.range.end - self.range.start
    }
}

impl Read for Section {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.size().saturating_sub(self.position);
        if left == 0 {
            return Ok(0);
        }
        let wanted = left.min(buffer.len() as u64) as usize;
        let count = self.file.read_at(&mut buffer[..wanted], self.range.start + self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Section {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(step) => self.size().checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// One nameless temporary file, for all that cannot be read twice where it is.
#[derive(Default)]
pub struct Spool {
    file: Option<Arc<File>>,
}

impl Spool {
    /// An input that is cut short keeps its start.
    pub fn append(&mut self, input: &mut dyn Read) -> Result<Section, Problem> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(Arc::new(tempfile::tempfile().map_err(Problem::Spool)?)),
        };
        let start = file.metadata()?.len();
        // An archive can unpack to any size, and the host needs its last space more than we do.
        let space = nix::sys::statvfs::fstatvfs(&**file).map_err(io::Error::from)?;
        let room = space.blocks_available().saturating_mul(space.fragment_size()).saturating_sub(start) / 2;
        match io::copy(&mut input.take(room), &mut &**file) {
            Ok(count) if count == room => return Err(Problem::Spool(io::ErrorKind::StorageFull.into())),
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error.into()),
            _ => {}
        }
        Ok(Section { file: file.clone(), range: start..file.metadata()?.len(), position: 0 })
    }
}
