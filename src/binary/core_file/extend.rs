//! Adds a process's assemblies and libraries to its core file, so that the core can be read on any host.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, ReadCache, U64, elf};

use super::layout::CoreLayout;
use crate::model::Memory;

const PAGE_BYTES: u64 = 4096;
const PIECE_BYTES: u64 = 1 << 20;
/// More need another form of header.
const MAX_HEADERS: usize = 0xfffe;

/// Appends what `core` lacks of each mapped image, read from `process`, and then a longer table of segments.
///
/// The file is a valid core at every moment: its header is changed last.
pub fn add_mapped_images(core: &File, process: &dyn Memory) -> io::Result<()> {
    let layout = CoreLayout::read(core).map_err(io::Error::other)?;
    let data = &ReadCache::new(core);
    let mut header = *elf::FileHeader64::<LE>::parse(data).map_err(io::Error::other)?;
    let mut table = header.program_headers(LE, data).map_err(io::Error::other)?.to_vec();
    let Some(&model) = table.iter().find(|entry| entry.p_type(LE) == elf::PT_LOAD) else { return Ok(()) };

    // Reading the mapping of a device could disturb it.
    let starts = layout.files.iter().filter(|file| file.offset == 0 && !file.path.starts_with("/dev/"));
    let images: BTreeSet<&str> = starts.filter(|it| is_image(process, it.range.start)).map(|it| &*it.path).collect();
    let gaps =
        layout.files.iter().filter(|it| images.contains(&*it.path)).flat_map(|it| layout.gaps_in(it.range.clone()));
    let mut end = core.metadata()?.len().next_multiple_of(PAGE_BYTES);
    let mut piece = vec![0; PIECE_BYTES as usize];
    for gap in gaps {
        let mut size = 0;
        while gap.start + size < gap.end {
            let wanted = (gap.end - gap.start - size).min(PIECE_BYTES) as usize;
            let count = process.read(gap.start + size, &mut piece[..wanted]);
            core.write_all_at(&piece[..count], end + size)?;
            size += count as u64;
            if count < wanted {
                break;
            }
        }
        if size > 0 {
            let mut entry =
                elf::ProgramHeader64 { p_offset: U64::new(LE, end), p_vaddr: U64::new(LE, gap.start), ..model };
            entry.p_flags.set(LE, elf::PF_R);
            entry.p_filesz.set(LE, size);
            entry.p_memsz.set(LE, size);
            table.push(entry);
            end = (end + size).next_multiple_of(PAGE_BYTES);
        }
    }
    if table.len() > MAX_HEADERS {
        return Err(io::Error::other("it has too many segments"));
    }
    table.sort_by_key(|entry| (entry.p_type(LE) == elf::PT_LOAD, entry.p_vaddr(LE)));
    core.write_all_at(object::bytes_of_slice(&table), end)?;
    header.e_phoff.set(LE, end);
    header.e_phnum.set(LE, table.len() as u16);
    core.write_all_at(object::bytes_of(&header), 0)
}

fn is_image(process: &dyn Memory, start: u64) -> bool {
    let mut magic = [0; 4];
    process.read(start, &mut magic);
    magic == elf::ELFMAG || magic.starts_with(b"MZ")
}
