//! A process's identity and its executable mappings, with the handles that outlive the process.

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::model::{FileOffset, SharedMemory};
use crate::sys::guarded_file::GuardedFile;
use crate::sys::root::Root;

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct ProcessInfo {
    /// As its command line gives it, where that says more than the kernel's 15 bytes.
    pub name: Option<String>,
    /// The number that the process knows itself by.
    pub own_pid: u32,
    pub user: u32,
    pub started: Option<SystemTime>,
    pub cgroup: String,
    pub container: String,
    /// `OTEL_SERVICE_NAME` and `HOSTNAME` in its environment, where those were read.
    #[serde(default)]
    pub service_name: String,
    #[serde(default)]
    pub host_name: String,
    #[serde(skip)]
    pub root: Option<Arc<Root>>,
}

/// Tells one version of one file from every other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    pub modified: (i64, i64),
}

#[derive(Debug)]
pub struct MappedFile {
    pub id: FileId,
    pub file: Arc<GuardedFile>,
}

impl FileId {
    pub fn of(metadata: &std::fs::Metadata) -> FileId {
        use std::os::unix::fs::MetadataExt;
        let modified = (metadata.mtime(), metadata.mtime_nsec());
        FileId { device: metadata.dev(), inode: metadata.ino(), size: metadata.len(), modified }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum MappingKind {
    File,
    Vdso,
    /// Memory that a runtime writes its own code into.
    Generated,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Mapping {
    pub range: Range<u64>,
    pub offset: FileOffset,
    pub kind: MappingKind,
    pub path: Arc<str>,
    pub inode: u64,
    /// Absent if the file that was mapped could not be opened in time.
    #[serde(skip)]
    pub file: Option<Arc<MappedFile>>,
    /// `/proc/PID/mem`, for generated code. It keeps to this address space across an exec or a reused PID.
    #[serde(skip)]
    pub memory: Option<SharedMemory>,
}

impl Mapping {
    pub fn file_offset(&self, address: u64) -> FileOffset {
        FileOffset(address.wrapping_sub(self.bias()))
    }

    /// What turns a file offset into an address.
    pub fn bias(&self) -> u64 {
        self.range.start.wrapping_sub(self.offset.0)
    }

    /// Whether the two differ at most in their range and offset.
    pub fn has_same_source(&self, other: &Mapping) -> bool {
        (self.kind, self.inode, &self.path) == (other.kind, other.inode, &other.path)
            && self.file.as_ref().map(Arc::as_ptr) == other.file.as_ref().map(Arc::as_ptr)
            && self.memory.is_none()
            && other.memory.is_none()
    }

    /// Whether an address that lies in both means the same code in both.
    pub fn agrees_with(&self, other: &Mapping) -> bool {
        let is_same_file = || match (&self.file, &other.file) {
            (Some(ours), Some(theirs)) => ours.id == theirs.id,
            (ours, theirs) => {
                ours.is_none() && theirs.is_none() && (self.inode, &self.path) == (other.inode, &other.path)
            }
        };
        self.kind == other.kind
            && (self.kind == MappingKind::Generated || self.bias() == other.bias() && is_same_file())
    }
}
