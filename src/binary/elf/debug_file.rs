//! Finds the separate debug file of a binary, and accepts only one that was made from it.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::file::ElfFile;
use crate::binary::DebugSearch;
use crate::binary::contents::{Contents, text_until_nul};
use crate::sys::guarded_file::GuardedFile;
use crate::sys::root;

const SYSTEM_DIR: &str = "/usr/lib/debug";
/// A checksum reads the whole file, while samples wait.
const MAX_CHECKSUM_BYTES: u64 = 512 << 20;

/// What `.gnu_debuglink` says of a binary's debug file.
pub struct DebugLink {
    pub name: String,
    checksum: u32,
}

impl DebugLink {
    pub fn of(file: &ElfFile) -> Option<DebugLink> {
        let bytes = file.data(file.section(".gnu_debuglink")?, 0).ok()?.to_vec("debug link", 512).ok()?;
        let (name, checksum) = bytes.split_last_chunk()?;
        let name = text_until_nul(name);
        // The name is joined to directories of the host, so it must not lead out of them.
        (!name.is_empty() && !name.contains('/')).then(|| DebugLink { name, checksum: u32::from_le_bytes(*checksum) })
    }
}

pub fn find(file: &ElfFile, search: &DebugSearch) -> Option<ElfFile> {
    let (build_id, link) = (file.build_id(), DebugLink::of(file));
    let path = Path::new(&search.path);
    let by_id = build_id.as_ref().map(|id| PathBuf::from(format!(".build-id/{}/{}.debug", &id[..2], &id[2..])));
    let link_name = link.as_ref().map(|link| PathBuf::from(&link.name));
    let dir = path.parent().unwrap_or(Path::new("/"));
    let by_path = link_name.as_ref().map(|name| dir.strip_prefix("/").unwrap_or(dir).join(name));

    // A copy of the binary from before it was stripped serves as well.
    let by_name =
        ["", ".debug", ".dbg"].map(|suffix| Some(PathBuf::from(format!("{}{suffix}", path.file_name()?.display()))));
    let in_extra_dir = || [&by_id, &link_name].into_iter().chain(&by_name).flatten();
    let extra = search.extra_dirs.iter().flat_map(|dir| in_extra_dir().map(|name| dir.join(name)));
    let in_system_dir = |name: &PathBuf| Path::new(SYSTEM_DIR).join(name);
    let beside = link_name.iter().flat_map(|name| [dir.join(name), dir.join(".debug").join(name)]);
    let in_target = by_id.iter().map(in_system_dir).chain(beside).chain(by_path.iter().map(in_system_dir));

    let candidates = extra
        .filter_map(|path| open_on_host(&path))
        .chain(in_target.filter_map(|path| (search.open_in_target)(&path)))
        .chain(by_id.iter().filter(|_| search.is_host_searched).filter_map(|name| open_on_host(&in_system_dir(name))));
    candidates.filter_map(|file| ElfFile::parse(&Contents::of_file(Arc::new(file)).ok()?).ok()?).find(|candidate| {
        let has_more = [".symtab", ".debug_info", ".debug_frame"].iter().any(|name| candidate.section(name).is_some());
        has_more
            && match (&build_id, candidate.build_id()) {
                (Some(ours), Some(theirs)) => *ours == theirs,
                _ => link.as_ref().is_some_and(|link| checksum(&candidate.contents) == Some(link.checksum)),
            }
    })
}

fn open_on_host(path: &Path) -> Option<GuardedFile> {
    GuardedFile::trusted(root::locate(path).ok()?).open().ok()
}

fn checksum(contents: &Contents) -> Option<u32> {
    if contents.len() > MAX_CHECKSUM_BYTES {
        return None;
    }
    let (mut reader, mut hasher, mut chunk) = (contents.reader(), crc32fast::Hasher::new(), vec![0; 64 << 10]);
    loop {
        match reader.read(&mut chunk).ok()? {
            0 => return Some(hasher.finalize()),
            count => hasher.update(&chunk[..count]),
        }
    }
}
