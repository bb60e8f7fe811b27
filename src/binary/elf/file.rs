//! The headers of one ELF file, of either class, in one shape.

use std::io::Read;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{CompressionHeader, FileHeader, NoteIterator, ProgramHeader, SectionHeader};

use crate::binary::contents::{Contents, text_until_nul};
use crate::binary::error::{BinaryError, Result, check_limit};
use crate::model::arch;

const MAX_HEADER_TABLE_BYTES: u64 = 1 << 20;
const MAX_SECTION_NAME_BYTES: usize = 32;
const MAX_NOTE_BYTES: usize = 4 << 10;
const MAX_DYNAMIC_BYTES: usize = 4 << 10;
const MAX_WINDOW_BYTES: u64 = 65 << 20;

/// One program header.
pub struct Segment {
    pub kind: elf::ProgramType,
    pub is_code: bool,
    is_writable: bool,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    align: u64,
}

/// One section header.
pub struct Section {
    pub name: String,
    pub kind: elf::SectionType,
    pub is_code: bool,
    pub is_compressed: bool,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub link: u32,
    pub entry_size: u64,
}

/// The headers of an ELF file, and the way to its bytes.
pub struct ElfFile {
    pub contents: Contents,
    pub is_64_bit: bool,
    /// Whether it holds 64-bit code for this processor.
    pub is_native: bool,
    pub has_mapping_symbols: bool,
    is_fixed_executable: bool,
    entry: u64,
    pub segments: Vec<Segment>,
    pub sections: Vec<Section>,
    /// The section headers could not be read. The loader does not need them, and neither does unwinding.
    pub has_damaged_sections: bool,
}

impl ElfFile {
    /// `None` if this is some other kind of file.
    pub fn parse(contents: &Contents) -> Result<Option<ElfFile>> {
        match contents.prefix(0, 6)?[..] {
            [0x7f, b'E', b'L', b'F', 1, 1] => Self::parse_class::<FileHeader32<LE>>(contents).map(Some),
            [0x7f, b'E', b'L', b'F', 2, 1] => Self::parse_class::<FileHeader64<LE>>(contents).map(Some),
            [0x7f, b'E', b'L', b'F', ..] => Err(BinaryError::Damaged("ELF header")),
            _ => Ok(None),
        }
    }

    fn parse_class<H: FileHeader<Endian = LE>>(contents: &Contents) -> Result<ElfFile> {
        let header: H = contents.record(0)?;
        let table_bytes = u64::from(header.e_phnum(LE)) * size_of::<H::ProgramHeader>() as u64;
        let table = contents.slice(header.e_phoff(LE).into(), table_bytes)?;
        let segments = table.records::<H::ProgramHeader>("segment table", MAX_HEADER_TABLE_BYTES)?;
        let segments = segments.iter().map(|segment| Segment {
            kind: segment.p_type(LE),
            is_code: segment.p_type(LE) == elf::PT_LOAD && segment.p_flags(LE).contains(elf::PF_X),
            is_writable: segment.p_type(LE) == elf::PT_LOAD && segment.p_flags(LE).contains(elf::PF_W),
            address: segment.p_vaddr(LE).into(),
            offset: segment.p_offset(LE).into(),
            size: segment.p_filesz(LE).into(),
            align: segment.p_align(LE).into(),
        });
        let sections = read_sections(contents, &header);
        Ok(ElfFile {
            contents: contents.clone(),
            is_64_bit: header.is_type_64(),
            is_native: header.is_type_64() && header.e_machine(LE).0 == arch::ELF_MACHINE,
            has_mapping_symbols: matches!(header.e_machine(LE), elf::EM_AARCH64 | elf::EM_ARM),
            is_fixed_executable: header.e_type(LE) == elf::ET_EXEC,
            entry: header.e_entry(LE).into(),
            segments: segments.collect(),
            has_damaged_sections: sections.is_err(),
            sections: sections.unwrap_or_default(),
        })
    }

    pub fn segment(&self, kind: elf::ProgramType) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.kind == kind)
    }

    /// Whether `offset` lies beyond all that the loader maps.
    pub fn ends_before(&self, offset: u64) -> bool {
        self.segments.iter().all(|segment| offset >= segment.offset.saturating_add(segment.size))
    }

    /// The file from its first writable segment on.
    pub fn writable_data(&self) -> Result<Contents> {
        self.contents.tail(self.segments.iter().filter(|it| it.is_writable).map(|it| it.offset).min().unwrap_or(0))
    }

    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.name == name && section.kind != elf::SHT_NOBITS)
    }

    pub fn code_segment_at(&self, offset: u64) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.is_code && offset.wrapping_sub(segment.offset) < segment.size)
    }

    /// The link-time address of the code at a file offset.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.code_segment_at(offset).map(|segment| segment.address.wrapping_add(offset.wrapping_sub(segment.offset)))
    }

    pub fn offset_of(&self, address: u64) -> Option<u64> {
        let holds =
            |segment: &&Segment| segment.kind == elf::PT_LOAD && address.wrapping_sub(segment.address) < segment.size;
        self.segments
            .iter()
            .find(holds)
            .map(|segment| segment.offset.wrapping_add(address.wrapping_sub(segment.address)))
    }

    /// Where a process starts. Some linkers give a library an entry point too, which is just its first function.
    pub fn program_entry(&self) -> Option<u64> {
        let is_program = self.is_fixed_executable || self.segment(elf::PT_INTERP).is_some() || !self.needs_libraries();
        (is_program && self.entry != 0).then_some(self.entry)
    }

    fn needs_libraries(&self) -> bool {
        self.dynamic_entries().iter().any(|&(tag, _)| tag == elf::DT_NEEDED.0)
    }

    /// The tags and values that the loader reads.
    pub fn dynamic_entries(&self) -> Vec<(i64, u64)> {
        let segment = self.segment(elf::PT_DYNAMIC).filter(|_| self.is_64_bit);
        let bytes = segment.and_then(|segment| self.contents.prefix(segment.offset, MAX_DYNAMIC_BYTES).ok());
        let bytes = bytes.unwrap_or_default();
        let entries = bytes.as_chunks::<8>().0.as_chunks::<2>().0.iter();
        let entries = entries.map(|&[tag, value]| (i64::from_le_bytes(tag), u64::from_le_bytes(value)));
        entries.take_while(|&(tag, _)| tag != elf::DT_NULL.0).collect()
    }

    pub fn build_id(&self) -> Option<String> {
        self.segments.iter().filter(|segment| segment.kind == elf::PT_NOTE).find_map(|segment| {
            let bytes = self.contents.prefix(segment.offset, MAX_NOTE_BYTES.min(segment.size as usize)).ok()?;
            // Notes have one layout in both classes.
            let mut notes = NoteIterator::<FileHeader64<LE>>::new(LE, segment.align, &bytes).ok()?;
            std::iter::from_fn(|| notes.next().ok()?)
                .find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID)
                .filter(|note| (2..=64).contains(&note.desc().len()))
                .map(|note| crate::binary::hex(note.desc()))
        })
    }

    /// A section's bytes. If they are compressed, they are expanded into memory, up to `limit`.
    pub fn data(&self, section: &Section, limit: u64) -> Result<Contents> {
        let stored = self.contents.slice(section.offset, section.size)?;
        match (section.is_compressed, self.is_64_bit) {
            (false, _) => Ok(stored),
            (true, true) => expand_section::<elf::CompressionHeader64<LE>>(&stored, limit),
            (true, false) => expand_section::<elf::CompressionHeader32<LE>>(&stored, limit),
        }
    }

    /// The ELF file of symbols that MiniDebugInfo keeps in an xz stream.
    pub fn mini_debug_info(&self, limit: u64) -> Result<Option<ElfFile>> {
        let Some(section) = self.section(".gnu_debugdata") else { return Ok(None) };
        let stored = self.contents.slice(section.offset, section.size)?.reader();
        let stream = lzma_rust2::XzReader::new_mem_limit(stored, false, (MAX_WINDOW_BYTES >> 10) as u32);
        let mut bytes = Vec::new();
        stream.take(limit + 1).read_to_end(&mut bytes).map_err(|_| BinaryError::Damaged("MiniDebugInfo"))?;
        check_limit("MiniDebugInfo", bytes.len() as u64, limit)?;
        ElfFile::parse(&Contents::of_bytes(bytes))
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.segments) + self.sections.len() * (size_of::<Section>() + MAX_SECTION_NAME_BYTES)
    }
}

fn read_sections<H: FileHeader<Endian = LE>>(contents: &Contents, header: &H) -> Result<Vec<Section>> {
    let table_bytes = u64::from(header.e_shnum(LE)) * size_of::<H::SectionHeader>() as u64;
    if table_bytes == 0 {
        return Ok(Vec::new());
    }
    let table = contents.slice(header.e_shoff(LE).into(), table_bytes)?;
    let headers = table.records::<H::SectionHeader>("section table", MAX_HEADER_TABLE_BYTES)?;
    let names = headers.get(usize::from(header.e_shstrndx(LE).0)).ok_or(BinaryError::Damaged("section table"))?;
    let names = contents.slice(names.sh_offset(LE).into(), names.sh_size(LE).into())?;
    let names = names.prefix(0, MAX_HEADER_TABLE_BYTES as usize)?;
    let sections = headers.iter().map(|section| {
        let name = names.get(section.sh_name(LE) as usize..).unwrap_or_default();
        Section {
            name: text_until_nul(&name[..name.len().min(MAX_SECTION_NAME_BYTES)]),
            kind: section.sh_type(LE),
            is_code: section.sh_flags(LE).contains(elf::SHF_EXECINSTR),
            is_compressed: section.sh_flags(LE).contains(elf::SHF_COMPRESSED),
            address: section.sh_addr(LE).into(),
            offset: section.sh_offset(LE).into(),
            size: section.sh_size(LE).into(),
            link: section.sh_link(LE),
            entry_size: section.sh_entsize(LE).into(),
        }
    });
    Ok(sections.collect())
}

fn expand_section<H: CompressionHeader<Endian = LE>>(stored: &Contents, limit: u64) -> Result<Contents> {
    const DAMAGED: BinaryError = BinaryError::Damaged("compressed section");
    let header: H = stored.record(0)?;
    let size = header.ch_size(LE).into();
    check_limit("compressed section", size, limit)?;
    let input = stored.tail(size_of::<H>() as u64)?.reader();
    let stream: Box<dyn Read> = match header.ch_type(LE) {
        elf::ELFCOMPRESS_ZLIB => Box::new(flate2::read::ZlibDecoder::new(input)),
        elf::ELFCOMPRESS_ZSTD => Box::new(ZstdFrames { frame: Some(zstd_frame(input).map_err(|_| DAMAGED)?) }),
        _ => return Err(BinaryError::Unsupported("the compression of its sections")),
    };
    let mut bytes = Vec::with_capacity(size as usize);
    match stream.take(size).read_to_end(&mut bytes) {
        Ok(count) if count as u64 == size => Ok(Contents::of_bytes(bytes)),
        _ => Err(DAMAGED),
    }
}

type ZstdFrame<R> = ruzstd::decoding::StreamingDecoder<R, ruzstd::decoding::FrameDecoder>;

fn zstd_frame<R: Read>(input: R) -> std::io::Result<ZstdFrame<R>> {
    ZstdFrame::new_with_max_window_size(input, MAX_WINDOW_BYTES).map_err(std::io::Error::other)
}

/// Linkers that compress in parallel write one frame for each shard of a section.
struct ZstdFrames<R: Read> {
    frame: Option<ZstdFrame<R>>,
}

impl<R: Read> Read for ZstdFrames<R> {
    fn read(&mut self, into: &mut [u8]) -> std::io::Result<usize> {
        let Some(frame) = &mut self.frame else { return Ok(0) };
        match frame.read(into)? {
            0 => {
                self.frame = self.frame.take().map(|frame| zstd_frame(frame.into_inner())).transpose()?;
                self.frame.as_mut().map_or(Ok(0), |frame| frame.read(into))
            }
            count => Ok(count),
        }
    }
}
