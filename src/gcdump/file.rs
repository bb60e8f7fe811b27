//! Opens a snapshot's file, which may have been gzipped or zipped for its journey.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use zip::ZipArchive;

use super::encoding::is_gcdump;
use super::graph::Snapshot;
use super::reader::{ReadError, read};

const BUFFER_BYTES: usize = 1 << 16;
const HEAD_BYTES: u64 = 64;

/// `-` stands for standard input.
pub fn read_file(path: &Path) -> Result<Snapshot, ReadError> {
    let path = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
    with_contents(path, |contents| read(BufReader::with_capacity(BUFFER_BYTES, contents)))?
}

/// A pipe is left alone, since a look at it would use its first bytes up.
pub fn holds_snapshot(path: &Path) -> bool {
    let starts_as_one = |contents: &mut dyn Read| {
        let mut head = Vec::new();
        contents.take(HEAD_BYTES).read_to_end(&mut head).is_ok() && is_gcdump(&head)
    };
    path.is_file() && with_contents(path, starts_as_one).unwrap_or(false)
}

fn with_contents<T>(path: &Path, take: impl FnOnce(&mut dyn Read) -> T) -> Result<T, ReadError> {
    let mut file = BufReader::new(File::open(path)?);
    match file.fill_buf()? {
        [0x1f, 0x8b, ..] => Ok(take(&mut MultiGzDecoder::new(file))),
        [b'P', b'K', 3, 4, ..] => {
            let mut archive = ZipArchive::new(file).map_err(|_| ReadError::Damaged("its zip archive has no index"))?;
            if archive.len() != 1 {
                return Err(io::Error::other("it is a zip archive of several files, so unpack it first").into());
            }
            let mut entry = archive.by_index(0).map_err(io::Error::other)?;
            Ok(take(&mut entry))
        }
        _ => Ok(take(&mut file)),
    }
}
