//! Opens the file that a process really has mapped, though it be in a container, deleted or replaced.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::hash::Hash;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use nix::sys::statfs::{BTRFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC};
use rustc_hash::FxHashMap;

use crate::model::{Tid, Timestamp};
use crate::process::{FileId, MappedFile, MappingKind};
use crate::source::side_band::MapEntry;
use crate::sys::clock;
use crate::sys::guarded_file::GuardedFile;
use crate::sys::root::{self, Root};

pub const DELETED_SUFFIX: &[u8] = b" (deleted)";

/// Every process shares one descriptor for a file or a root, which closes with its last user.
pub struct OpenFiles {
    files: FxHashMap<FileId, Weak<MappedFile>>,
    /// The latest version of each, by device and inode.
    by_inode: FxHashMap<(u64, u64), Weak<MappedFile>>,
    roots: FxHashMap<(PathBuf, (u64, u64)), Weak<Root>>,
    own_root: Option<Arc<Root>>,
    /// Leaves descriptors for sockets and the trace.
    limit: usize,
}

impl OpenFiles {
    pub fn new(descriptor_limit: u64) -> OpenFiles {
        let own_root = Root::of("self").ok().map(Arc::new);
        OpenFiles {
            files: FxHashMap::default(),
            by_inode: FxHashMap::default(),
            roots: FxHashMap::default(),
            own_root,
            limit: descriptor_limit as usize / 2,
        }
    }

    pub fn root_of(&mut self, tid: Tid) -> Option<Arc<Root>> {
        let root = Root::of(tid).ok()?;
        let namespace = std::fs::read_link(format!("/proc/{tid}/ns/mnt")).ok()?;
        shared(&mut self.roots, (namespace, root.identity), || Some(root))
    }

    /// `tid` is a thread of the process, which had the mapping at `time`.
    pub fn open(
        &mut self,
        tid: Tid,
        root: Option<&Root>,
        entry: &MapEntry,
        time: Timestamp,
    ) -> Option<Arc<MappedFile>> {
        // While we hold a file open, no other can have its device and inode.
        let held = self.by_inode.get(&(entry.device, entry.inode)).and_then(Weak::upgrade);
        let is_unchanged = |held: &Arc<MappedFile>| held.file.metadata().is_ok_and(|now| FileId::of(&now) == held.id);
        held.filter(is_unchanged).or_else(|| self.find(tid, root, entry, time))
    }

    fn find(&mut self, tid: Tid, root: Option<&Root>, entry: &MapEntry, time: Timestamp) -> Option<Arc<MappedFile>> {
        let link = format!("/proc/{tid}/map_files/{:x}-{:x}", entry.range.start, entry.range.end);
        // The range may have been mapped anew since, and the PID reused, so even this is checked.
        let mapped = root::locate(Path::new(&link)).ok().and_then(|file| matching(file, entry));
        let (located, metadata) = mapped.or_else(|| {
            let path = Path::new(OsStr::from_bytes(&entry.path));
            let roots = root.into_iter().chain(self.own_root.as_deref());
            let found = roots.filter_map(|root| matching(root.locate(path).ok()?, entry));
            // A new file can get the inode of a deleted one, and an old one can be overwritten.
            { found }.find(|(_, metadata)| changed_at(metadata) <= clock::wall_time(time))
        })?;
        let id = FileId::of(&metadata);
        let has_room = self.files.len() < self.limit;
        let file = shared(&mut self.files, id, || {
            has_room.then(|| located.open().ok()).flatten().map(|file| MappedFile { id, file: file.into() })
        })?;
        self.by_inode.insert((id.device, id.inode), Arc::downgrade(&file));
        Some(file)
    }

    pub fn forget_closed(&mut self) {
        self.files.retain(|_, file| file.strong_count() > 0);
        self.by_inode.retain(|_, file| file.strong_count() > 0);
        self.roots.retain(|_, root| root.strong_count() > 0);
    }
}

fn shared<K: Eq + Hash, T>(
    known: &mut FxHashMap<K, Weak<T>>,
    key: K,
    make: impl FnOnce() -> Option<T>,
) -> Option<Arc<T>> {
    known.get(&key).and_then(Weak::upgrade).or_else(|| {
        let value = Arc::new(make()?);
        known.insert(key, Arc::downgrade(&value));
        Some(value)
    })
}

fn matching(located: File, entry: &MapEntry) -> Option<(GuardedFile, Metadata)> {
    let located = GuardedFile::new(located).ok()?;
    let metadata = located.metadata().ok()?;
    let is_same = (metadata.dev(), metadata.ino()) == (entry.device, entry.inode) || {
        // These give stat another device than the mapping has, and overlayfs may put a layer in the inode's top bits.
        let kind = located.file_system().ok()?;
        [OVERLAYFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC].contains(&kind) && metadata.ino() as u32 == entry.inode as u32
    };
    is_same.then_some((located, metadata))
}

fn changed_at(metadata: &Metadata) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32)
}

pub fn kind_of(entry: &MapEntry) -> MappingKind {
    const GENERATED: [&[u8]; 5] = [b"//anon", b"/memfd:doublemapper", b"/dev/zero", b"/anon_hugepage", b"/SYSV"];
    match entry.path.as_slice() {
        // A 32-bit process has another vDSO than ours.
        b"[vdso]" if entry.range.start > u32::MAX.into() => MappingKind::Vdso,
        b"[vdso]" | b"[vsyscall]" => MappingKind::File,
        path if entry.inode == 0 || GENERATED.iter().any(|start| path.starts_with(start)) => MappingKind::Generated,
        _ => MappingKind::File,
    }
}
