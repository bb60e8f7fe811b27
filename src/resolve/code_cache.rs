//! What all processes share: parsed binaries, the kernel's symbols, and unwind info for JIT code. All bounded.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::binary::{Binary, DebugSearch};
use crate::model::{JitMethod, Pid, Timestamp};
use crate::process::{FileId, LoadedMethod, MappedFile, Mapping, MappingKind};
use crate::record::{Record, RecordKind, RuntimeChange};
use crate::resolve::cached_binary::CachedBinary;
use crate::symbols::KernelSymbols;
use crate::sys::root::Root;
use crate::unwind::rules::{JitUnwind, Memory};

const BINARY_BUDGET: usize = 16 << 20;
/// A binary that nobody maps is kept this long for the next short process, and then its file is let go.
const UNMAPPED_LIFETIME: Duration = Duration::from_secs(5);
const JIT_BUDGET: usize = 4 << 20;
const UNUSED_JIT_LIFETIME: Duration = Duration::from_secs(2);

/// `/proc/PID/mem`.
pub struct ProcessMemory<'a>(pub &'a File);

impl Memory for ProcessMemory<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> usize {
        self.0.read_at(into, address).unwrap_or(0)
    }
}

struct Parsed {
    known: CachedBinary,
    path: Arc<str>,
    mapped: Weak<MappedFile>,
    last_used: Timestamp,
    is_reported: bool,
}

pub struct Binaries {
    parsed: FxHashMap<FileId, Parsed>,
    vdso: CachedBinary,
    symbol_dirs: Arc<[PathBuf]>,
}

impl Binaries {
    pub fn new(symbol_dirs: Arc<[PathBuf]>) -> Binaries {
        let vdso = CachedBinary::new(Binary::from_bytes(own_vdso().unwrap_or_default()));
        Binaries { parsed: FxHashMap::default(), vdso, symbol_dirs }
    }

    /// `root` is that of a process that has the mapping.
    pub fn get(&mut self, mapping: &Mapping, root: Option<&Arc<Root>>, now: Timestamp) -> Option<&mut CachedBinary> {
        if mapping.kind == MappingKind::Vdso {
            return Some(&mut self.vdso);
        }
        let mapped = mapping.file.as_ref()?;
        let parsed = self.parsed.entry(mapped.id).or_insert_with(|| {
            let root = root.cloned().or_else(|| Root::of("self").ok().map(Arc::new));
            let open_in_target = Box::new(move |path: &Path| root.as_ref()?.open_file(path).ok());
            let search =
                DebugSearch { path: mapping.path.to_string(), extra_dirs: self.symbol_dirs.clone(), open_in_target };
            let known = CachedBinary::new(Binary::new(mapped.file.clone(), search));
            Parsed { known, path: mapping.path.clone(), mapped: Weak::new(), last_used: now, is_reported: false }
        });
        (parsed.mapped, parsed.last_used) = (Arc::downgrade(mapped), now);
        Some(&mut parsed.known)
    }

    /// Returns what is newly known to be wrong with any of them.
    pub fn tidy(&mut self, now: Timestamp) -> Vec<String> {
        let mut problems = Vec::new();
        for parsed in self.parsed.values_mut().filter(|parsed| !parsed.is_reported) {
            if let Some(problem) = parsed.known.binary.problem() {
                problems.push(format!("frames in {} may lack names or callers: {problem}", parsed.path));
                parsed.is_reported = true;
            }
        }
        self.parsed.retain(|_, it| it.mapped.strong_count() > 0 || now.since(it.last_used) < UNMAPPED_LIFETIME);
        let mut by_age: Vec<(Timestamp, FileId, usize)> =
            self.parsed.iter().map(|(&id, it)| (it.last_used, id, it.known.heap_bytes())).collect();
        by_age.sort_unstable_by_key(|&(last_used, ..)| last_used);
        let mut total: usize = by_age.iter().map(|&(.., bytes)| bytes).sum();
        for (last_used, id, bytes) in by_age {
            // One in steady use would only be parsed again, so it goes last of all.
            let budget = if now.since(last_used) < Duration::from_secs(2) { 8 * BINARY_BUDGET } else { BINARY_BUDGET };
            if total > budget {
                self.parsed.remove(&id);
                total -= bytes;
            }
        }
        problems
    }
}

/// Every 64-bit process has the same one as we do.
fn own_vdso() -> Option<Vec<u8>> {
    let maps = procfs::process::Process::myself().ok()?.maps().ok()?;
    let (start, end) = maps.iter().find(|map| map.pathname == procfs::process::MMapPath::Vdso)?.address;
    let mut bytes = vec![0; (end - start) as usize];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut bytes, start).ok()?;
    Some(bytes)
}

/// A method body: its process, its address and when it was loaded.
type BodyKey = (Pid, u64, Timestamp);

/// The runtime's own unwind info. It is copied as soon as a method is announced, since a short process or a
/// dynamic method may be gone by the time that its samples leave the ordering window.
#[derive(Default)]
pub struct JitUnwinds {
    memories: FxHashMap<Pid, Weak<File>>,
    /// With whether any sample has needed it.
    bodies: FxHashMap<BodyKey, (JitUnwind, bool)>,
    bytes: usize,
}

impl JitUnwinds {
    pub fn see_arrival(&mut self, record: &Record, now: Timestamp) {
        match &record.body {
            RecordKind::Mapped(mapping) => {
                self.memories.extend(mapping.memory.as_ref().map(|memory| (record.pid, Arc::downgrade(memory))));
            }
            RecordKind::Runtime(RuntimeChange::MethodLoaded(method))
                if self.bytes < JIT_BUDGET && now.since(record.time) < UNUSED_JIT_LIFETIME =>
            {
                if let Some(memory) = self.memories.get(&record.pid).and_then(Weak::upgrade) {
                    self.copy((record.pid, method.start, record.time), method, &memory);
                }
            }
            _ => {}
        }
    }

    pub fn get(
        &mut self,
        pid: Pid,
        method: &JitMethod,
        loaded: Timestamp,
        memory: Option<&File>,
    ) -> Option<&JitUnwind> {
        let key = (pid, method.start, loaded);
        if !self.bodies.contains_key(&key) {
            self.copy(key, method, memory?);
        }
        let (unwind, is_used) = self.bodies.get_mut(&key)?;
        *is_used = true;
        Some(unwind)
    }

    fn copy(&mut self, key: BodyKey, method: &JitMethod, memory: &File) {
        if let Some(unwind) = JitUnwind::read(&ProcessMemory(memory), method) {
            self.bytes += unwind.heap_bytes() + 128;
            self.bodies.insert(key, (unwind, false));
        }
    }

    /// No later sample can be in a method that has been unloaded.
    pub fn forget(&mut self, pid: Pid, method: &LoadedMethod) {
        self.bodies.remove(&(pid, method.method.start, method.loaded));
    }

    pub fn tidy(&mut self, now: Timestamp) {
        self.memories.retain(|_, memory| memory.strong_count() > 0);
        let keeps_used = self.bytes < JIT_BUDGET;
        self.bodies.retain(|&(pid, _, loaded), &mut (_, is_used)| {
            now.since(loaded) < UNUSED_JIT_LIFETIME || is_used && keeps_used && self.memories.contains_key(&pid)
        });
        self.bytes = self.bodies.values().map(|(unwind, _)| unwind.heap_bytes() + 128).sum();
    }
}

pub struct CodeCache {
    pub binaries: Binaries,
    pub kernel: Option<KernelSymbols>,
    pub jit: JitUnwinds,
    /// Whether to add inlined frames and source lines.
    pub with_inlines: bool,
}
