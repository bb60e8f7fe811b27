//! Finds the NetTrace stream in a plain, gzipped or zipped file, and names any other file.
//!
//! Nothing seeks, so all of it works on a pipe.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::{DeflateDecoder, MultiGzDecoder};

use crate::nettrace::cursor::Cursor;

const BUFFER_SIZE: usize = 1 << 16;
/// Reaches the magic of a tar archive.
const SNIFF_SIZE: u64 = 512;
const MAX_WRAPPERS: usize = 4;
const ZIP_ENTRY: &[u8; 4] = b"PK\x03\x04";

type Input<'a> = Box<dyn BufRead + 'a>;

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("it is {what}, not a .nettrace\nfix: {fix}")]
    Foreign { what: &'static str, fix: &'static str },
    #[error(transparent)]
    Io(#[from] io::Error),
}

const RECORD: &str = "name a file from ucollect, `dotnet-trace collect` or `dotnet-trace collect-linux`";
const UNZIP: &str = "unzip it, and name the .nettrace inside";

pub fn unpack<'a>(input: impl Read + 'a) -> Result<Input<'a>, InputError> {
    let mut input = buffered(input);
    for _ in 0..MAX_WRAPPERS {
        let head = sniff(&mut input)?;
        input = Box::new(io::Cursor::new(head.clone()).chain(input));
        input = match head.as_slice() {
            head if head.starts_with(b"Nettrace") => return Ok(input),
            [0x1f, 0x8b, ..] => buffered(MultiGzDecoder::new(input)),
            head if head.starts_with(ZIP_ENTRY) => zip_entry(input)?,
            head => return Err(name_foreign(head)),
        };
    }
    Err(InputError::Foreign { what: "an archive of archives", fix: UNZIP })
}

fn buffered<'a>(input: impl Read + 'a) -> Input<'a> {
    Box::new(BufReader::with_capacity(BUFFER_SIZE, input))
}

fn sniff(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    match input.take(SNIFF_SIZE).read_to_end(&mut head) {
        Err(error) if head.is_empty() || error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
        _ => Ok(head),
    }
}

struct ZipEntry {
    is_encrypted: bool,
    method: u16,
    /// Unknown if the archive was written to a pipe, or is very large.
    packed_size: Option<u64>,
    name: String,
}

/// The first entry that is named like a trace.
fn zip_entry(mut input: Input<'_>) -> Result<Input<'_>, InputError> {
    const STORED: u16 = 0;
    const DEFLATED: u16 = 8;
    while let Some(entry) = next_zip_entry(&mut input)? {
        let name = entry.name.to_lowercase();
        let is_trace =
            name == "-" || name.trim_end_matches(".gz").ends_with(".nettrace") && !name.starts_with("__macosx/");
        match (entry.method, entry.packed_size) {
            _ if entry.is_encrypted => {
                return Err(InputError::Foreign { what: "an encrypted zip archive", fix: UNZIP });
            }
            (STORED, size) if is_trace => return Ok(Box::new(input.take(size.unwrap_or(u64::MAX)))),
            (DEFLATED, _) if is_trace => return Ok(buffered(DeflateDecoder::new(input))),
            _ if is_trace => return Err(InputError::Foreign { what: "a zip archive of a rare kind", fix: UNZIP }),
            (_, Some(size)) => drop(io::copy(&mut input.by_ref().take(size), &mut io::sink())?),
            (DEFLATED, None) => drop(io::copy(&mut DeflateDecoder::new(&mut input), &mut io::sink())?),
            (_, None) => {}
        }
    }
    let fix = "a .trace.zip from perfcollect or an .etl.zip opens in PerfView; record with ucollect to report here";
    Err(InputError::Foreign { what: "a zip archive with no .nettrace file in it", fix })
}

fn next_zip_entry(input: &mut Input<'_>) -> io::Result<Option<ZipEntry>> {
    let (mut window, mut bytes) = ([0; 4], input.by_ref().bytes());
    while &window != ZIP_ENTRY {
        let Some(byte) = bytes.next() else { return Ok(None) };
        window = [window[1], window[2], window[3], byte?];
    }
    let mut header = [0; 26];
    input.read_exact(&mut header)?;
    let short = |at: usize| u16::from_le_bytes([header[at], header[at + 1]]);
    let (flags, name_size) = (short(2), usize::from(short(22)));
    let mut name_and_extra = vec![0; name_size + usize::from(short(24))];
    input.read_exact(&mut name_and_extra)?;
    let packed_size = Cursor::new(&header[14..]).u32().filter(|&size| flags & 8 == 0 && size != u32::MAX);
    Ok(Some(ZipEntry {
        is_encrypted: flags & 1 != 0,
        method: short(4),
        packed_size: packed_size.map(u64::from),
        name: String::from_utf8_lossy(&name_and_extra[..name_size]).into_owned(),
    }))
}

fn name_foreign(head: &[u8]) -> InputError {
    let has = |offset: usize, magic: &[u8]| head.get(offset..).is_some_and(|rest| rest.starts_with(magic));
    let is_text = !head.iter().any(|&byte| byte < b'\t' || (0x0e..0x1b).contains(&byte));
    let (what, fix) = match head {
        [] => ("empty", "record again, and wait for the line that starts with `Recording`"),
        _ if has(0, b"PERFILE2") => {
            ("perf.data, from Linux perf", "read it with `perf report`, or record with ucollect")
        }
        _ if has(0, b"\x7fELF") && has(16, &[4, 0]) => ("a core dump", "read it with dotnet-dump or gdb"),
        _ if has(0, b"\x7fELF") || has(0, b"MZ") => ("a program", "to record a program, run `ucollect -- PROGRAM`"),
        _ if has(0, b"MDMP") => ("a Windows memory dump", "read it with dotnet-dump"),
        _ if has(4, b"!FastSerialization") => ("a .gcdump, .etlx or .netperf file", "open it in PerfView"),
        _ if has(0, b"\xfd7zXZ") => ("compressed with xz", "pipe it in: xz -dc FILE | ucollect report -"),
        _ if has(0, b"\x28\xb5\x2f\xfd") => ("compressed with zstd", "pipe it in: zstd -dc FILE | ucollect report -"),
        _ if has(0, b"BZh") => ("compressed with bzip2", "pipe it in: bzip2 -dc FILE | ucollect report -"),
        _ if has(257, b"ustar") => ("a tar archive", "unpack it, and name the .nettrace inside"),
        _ if has(0, b"\xff\xfeN\0e\0t\0t\0") => (
            "a trace that was re-encoded as UTF-16 text",
            "copy it again as a binary file, not through PowerShell's `>`",
        ),
        [b'{' | b'[', ..] if is_text => ("JSON, such as a speedscope or Chromium profile", RECORD),
        _ if is_text => ("text", RECORD),
        _ => ("of an unknown format", RECORD),
    };
    InputError::Foreign { what, fix }
}
