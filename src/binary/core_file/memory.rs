//! Reads a core file by address. A page of a mapped file that the core leaves out is taken from that file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use object::read::elf::{FileHeader, Rela, SectionHeader};
use object::{LittleEndian as LE, ReadCache, elf};

use super::layout::{CoreLayout, FileMapping};
use crate::model::Memory;
use crate::sys::guarded_file::open_regular;
use crate::sys::root::locate;

/// The start of an image has its build id or its time stamp.
const COMPARED_BYTES: usize = 1024;

/// A mapped file that is on this host.
struct HostFile {
    file: File,
    /// The words that the loader changed, each with its address, in order.
    relocated: Vec<(u64, u64)>,
}

/// The memory of the process that a core file was taken of.
pub struct CoreMemory {
    pub layout: CoreLayout,
    core: File,
    root: PathBuf,
    files: Mutex<BTreeMap<Arc<str>, Option<Arc<HostFile>>>>,
    missed: Mutex<BTreeSet<Arc<str>>>,
}

impl CoreMemory {
    /// The paths of mapped files are looked up under `root`.
    pub fn new(core: File, layout: CoreLayout, root: &Path) -> CoreMemory {
        CoreMemory { layout, core, root: root.into(), files: Mutex::default(), missed: Mutex::default() }
    }

    /// The files that a read needed, and that are absent here or of another version.
    pub fn missed_files(&self) -> Vec<Arc<str>> {
        self.missed.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }

    /// Opens this host's copy of a mapped file, unless the core shows that to be another.
    pub fn open_mapped(&self, path: &str) -> Option<File> {
        let file = open_regular(&locate(&self.root.join(path.trim_start_matches('/'))).ok()?).ok()?;
        let (mut dumped, mut found) = ([0; COMPARED_BYTES], [0; COMPARED_BYTES]);
        let dumped_count = self.starts_of(path).map(|start| self.read_dumped(start, &mut dumped)).find(|&it| it > 0);
        let count = file.read_at(&mut found, 0).ok().filter(|&count| count > 0)?.min(dumped_count.unwrap_or(0));
        (dumped[..count] == found[..count]).then_some(file)
    }

    fn starts_of(&self, path: &str) -> impl Iterator<Item = u64> {
        self.layout.files.iter().filter(move |it| it.offset == 0 && &*it.path == path).map(|it| it.range.start)
    }

    fn read_dumped(&self, address: u64, into: &mut [u8]) -> usize {
        let Some(segment) = self.layout.segments_from(address).first().filter(|it| it.range.contains(&address)) else {
            return 0;
        };
        let count = into.len().min((segment.range.end - address) as usize);
        self.core.read_at(&mut into[..count], segment.offset + (address - segment.range.start)).unwrap_or(0)
    }

    fn read_mapped(&self, address: u64, into: &mut [u8]) -> Option<usize> {
        let mapping = self.layout.file_at(address)?;
        let host = self.host_file(mapping)?;
        let next_dumped = self.layout.segments_from(address).first().map_or(u64::MAX, |it| it.range.start);
        let count = into.len().min(mapping.range.end.min(next_dumped).checked_sub(address)? as usize);
        let count =
            host.file.read_at(&mut into[..count], mapping.offset.checked_add(address - mapping.range.start)?).ok()?;
        let first = host.relocated.partition_point(|&(at, _)| at.saturating_add(8) <= address);
        for &(at, value) in host.relocated[first..].iter().take_while(|&&(at, _)| at < address + count as u64) {
            for (index, byte) in (0..).zip(value.to_le_bytes()) {
                if let Some(slot) = into[..count].get_mut(at.wrapping_add(index).wrapping_sub(address) as usize) {
                    *slot = byte;
                }
            }
        }
        Some(count)
    }

    fn host_file(&self, mapping: &FileMapping) -> Option<Arc<HostFile>> {
        let open = || {
            let file = self.open_mapped(&mapping.path)?;
            let relocated = self.starts_of(&mapping.path).next().and_then(|base| relocated_words(&file, base));
            Some(Arc::new(HostFile { file, relocated: relocated.unwrap_or_default() }))
        };
        let mut files = self.files.lock().unwrap_or_else(PoisonError::into_inner);
        let file = files.entry(mapping.path.clone()).or_insert_with(open).clone();
        if file.is_none() {
            self.missed.lock().unwrap_or_else(PoisonError::into_inner).insert(mapping.path.clone());
        }
        file
    }
}

impl Memory for CoreMemory {
    fn read(&self, address: u64, into: &mut [u8]) -> usize {
        let mut done = 0;
        while let Some(next) = address.checked_add(done as u64).filter(|_| done < into.len()) {
            let count = match self.read_dumped(next, &mut into[done..]) {
                0 => self.read_mapped(next, &mut into[done..]).unwrap_or(0),
                count => count,
            };
            if count == 0 {
                break;
            }
            done += count;
        }
        done
    }
}

/// `createdump` leaves out a library's tables of pointers, and in the file they are not filled in.
fn relocated_words(file: &File, base: u64) -> Option<Vec<(u64, u64)>> {
    let data = &ReadCache::new(file);
    let mut words = Vec::new();
    for section in elf::FileHeader64::<LE>::parse(data).ok()?.section_headers(LE, data).ok()? {
        for entry in section.rela(LE, data).ok()?.map_or(&[][..], |(entries, _)| entries) {
            if [elf::R_X86_64_RELATIVE, elf::R_AARCH64_RELATIVE].contains(&entry.r_type(LE, false)) {
                words.push((base.wrapping_add(entry.r_offset(LE)), base.wrapping_add_signed(entry.r_addend(LE))));
            }
        }
    }
    words.sort_unstable();
    Some(words)
}
