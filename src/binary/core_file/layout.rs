//! The segments and notes of a core file.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, ReadCache, ReadRef, elf};

use crate::binary::contents::text_until_nul;
use crate::model::arch::ELF_MACHINE;

const MAX_NOTE_BYTES: u64 = 256 << 20;
/// Offsets in `elf_prstatus` and `elf_prpsinfo`.
const THREAD_ID: usize = 32;
const THREAD_REGISTERS: usize = 112;
const PROCESS_ID: usize = 24;
const PROCESS_NAME: Range<usize> = 40..56;

#[derive(Debug, thiserror::Error)]
pub enum CoreError {
    #[error("it is {0}, not an ELF core file")]
    Foreign(&'static str),
    #[error("it is compressed with {0}")]
    Compressed(&'static str),
    #[error("it is of another kind of CPU")]
    OtherMachine,
    #[error("it is cut short: {size} of {needed} bytes")]
    Cut { size: u64, needed: u64 },
    #[error("its {0} are damaged or cut short")]
    Damaged(&'static str),
}

/// Memory that the file holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Segment {
    pub range: Range<u64>,
    pub offset: u64,
    pub is_code: bool,
}

/// A part of a file that the process had mapped.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileMapping {
    pub range: Range<u64>,
    pub offset: u64,
    pub path: Arc<str>,
}

/// A thread, and its general registers in the kernel's order.
#[derive(Debug, PartialEq, Eq)]
pub struct CoreThread {
    pub tid: u32,
    pub registers: Vec<u64>,
}

/// What a core file says of its process. Ids are as the process saw them.
#[derive(Debug, Default)]
pub struct CoreLayout {
    pub pid: u32,
    pub name: String,
    /// In order of address, as are `files`.
    pub segments: Vec<Segment>,
    pub files: Vec<FileMapping>,
    pub threads: Vec<CoreThread>,
}

impl CoreLayout {
    pub fn read(file: &File) -> Result<CoreLayout, CoreError> {
        CoreLayout::parse(&ReadCache::new(file), file.metadata().map_or(0, |metadata| metadata.len()))
    }

    pub(super) fn parse<'a>(data: impl ReadRef<'a>, size: u64) -> Result<CoreLayout, CoreError> {
        let header = elf::FileHeader64::<LE>::parse(data);
        let header = header.map_err(|_| name_foreign(data.read_bytes_at(0, size.min(8)).unwrap_or_default()))?;
        if header.e_type(LE) != elf::ET_CORE {
            return Err(CoreError::Foreign("a program"));
        }
        if header.e_machine(LE).0 != ELF_MACHINE {
            return Err(CoreError::OtherMachine);
        }
        let headers = header.program_headers(LE, data).map_err(|_| CoreError::Damaged("headers"))?;
        let ends =
            headers.iter().filter(|it| it.p_filesz(LE) > 0).map(|it| it.p_offset(LE).saturating_add(it.p_filesz(LE)));
        if let Some(needed) = ends.max().filter(|&needed| needed > size) {
            return Err(CoreError::Cut { size, needed });
        }
        let mut layout = CoreLayout::default();
        for header in headers.iter().filter(|header| header.p_filesz(LE) > 0) {
            let (start, size) = (header.p_vaddr(LE), header.p_filesz(LE));
            if header.p_type(LE) == elf::PT_LOAD {
                let is_code = header.p_flags(LE).contains(elf::PF_X);
                layout.segments.push(Segment {
                    range: start..start.saturating_add(size),
                    offset: header.p_offset(LE),
                    is_code,
                });
            } else if header.p_type(LE) == elf::PT_NOTE && size <= MAX_NOTE_BYTES {
                layout.add_notes(header, data).ok_or(CoreError::Damaged("notes"))?;
            }
        }
        if layout.threads.is_empty() {
            return Err(CoreError::Damaged("notes"));
        }
        layout.segments.sort_by_key(|segment| segment.range.start);
        layout.files.sort_by_key(|file| file.range.start);
        Ok(layout)
    }

    fn add_notes<'a>(&mut self, header: &elf::ProgramHeader64<LE>, data: impl ReadRef<'a>) -> Option<()> {
        let mut notes = header.notes(LE, data).ok()??;
        while let Some(note) = notes.next().ok()? {
            let body = note.desc();
            let number = |at: usize| Some(u32::from_le_bytes(*body.get(at..)?.first_chunk()?));
            match note.n_type(LE) {
                _ if note.name() != b"CORE" => {}
                elf::NT_PRSTATUS => {
                    let registers = words(body.get(THREAD_REGISTERS..)?).collect();
                    self.threads.push(CoreThread { tid: number(THREAD_ID)?, registers });
                }
                elf::NT_PRPSINFO => {
                    self.pid = number(PROCESS_ID)?;
                    self.name = text_until_nul(body.get(PROCESS_NAME)?);
                }
                elf::NT_FILE => self.add_files(body)?,
                _ => {}
            }
        }
        Some(())
    }

    /// A count and the page size, three words for each mapping, and then the paths.
    fn add_files(&mut self, body: &[u8]) -> Option<()> {
        let mut numbers = words(body);
        let (count, page_size) = (usize::try_from(numbers.next()?).ok()?, numbers.next()?);
        let paths = body.get(count.checked_mul(24)?.checked_add(16)?..)?.split(|&byte| byte == 0);
        for path in paths.take(count) {
            let (start, end, page) = (numbers.next()?, numbers.next()?, numbers.next()?);
            if start < end {
                let path = String::from_utf8_lossy(path).into();
                self.files.push(FileMapping { range: start..end, offset: page.checked_mul(page_size)?, path });
            }
        }
        Some(())
    }

    /// The segments from the one that holds `address`, or else the next, on.
    pub fn segments_from(&self, address: u64) -> &[Segment] {
        &self.segments[self.segments.partition_point(|segment| segment.range.end <= address)..]
    }

    pub fn file_at(&self, address: u64) -> Option<&FileMapping> {
        let file = self.files.get(self.files.partition_point(|file| file.range.end <= address))?;
        file.range.contains(&address).then_some(file)
    }

    /// The parts of `range` that the file does not hold.
    pub fn gaps_in(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let mut gaps = Vec::new();
        let mut next = range.start;
        for segment in self.segments_from(range.start).iter().take_while(|segment| segment.range.start < range.end) {
            gaps.push(next..segment.range.start);
            next = next.max(segment.range.end);
        }
        gaps.push(next..range.end);
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes)
}

fn name_foreign(head: &[u8]) -> CoreError {
    match head {
        [] => CoreError::Foreign("empty"),
        [0x7f, b'E', b'L', b'F', 2, 1, ..] => CoreError::Damaged("headers"),
        [0x7f, b'E', b'L', b'F', ..] => CoreError::OtherMachine,
        [b'M', b'D', b'M', b'P', ..] => CoreError::Foreign("a Windows memory dump"),
        [b'N', b'e', b't', b't', ..] => CoreError::Foreign("a trace"),
        [0x14, 0, 0, 0, b'!', ..] => CoreError::Foreign("a heap snapshot"),
        [0x1f, 0x8b, ..] => CoreError::Compressed("gzip"),
        [b'P', b'K', 3, 4, ..] => CoreError::Compressed("zip"),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => CoreError::Compressed("zstd"),
        [0xfd, b'7', b'z', b'X', ..] => CoreError::Compressed("xz"),
        [0x04, 0x22, 0x4d, 0x18, ..] => CoreError::Compressed("lz4"),
        _ => CoreError::Foreign("of an unknown format"),
    }
}
