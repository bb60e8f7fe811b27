//! Turns the threads of a core file into a trace of one sample each, which the pipeline unwinds and names.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nix::sys::memfd::{MFdFlags, memfd_create};
use zerocopy::IntoBytes;

use super::live_heap::core_threads;
use super::subject::Subject;
use crate::binary::core_file::{CoreMemory, CoreThread, FileMapping};
use crate::dotnet::inspect::ThreadRoots;
use crate::dotnet::memory::{Code, Module, Runtime};
use crate::model::arch::code_address;
use crate::model::{FileOffset, Memory, Pid, Registers, Tid, Timestamp};
use crate::process::{FileId, MappedFile, Mapping, MappingKind, ProcessInfo};
use crate::record::{RawStack, Record, RecordKind, RuntimeChange, Sample, SampleCause, UserStack};
use crate::session::OutputPlan;
use crate::session::replay::write_records;
use crate::sys::guarded_file::GuardedFile;

const START: Timestamp = Timestamp(1_000_000_000);
const SAMPLED: Timestamp = Timestamp(1_001_000_000);
const END: Timestamp = Timestamp(1_002_000_000);
/// `syscall` on x86-64, and `svc #0` on arm64.
const SYSTEM_CALLS: [&[u8]; 2] = [&[0x0f, 0x05], &[0x01, 0, 0, 0xd4]];
const MAX_REBUILT_BYTES: u64 = 1 << 30;

pub fn write_core_stacks(subject: &Subject, core: &Arc<CoreMemory>, output: OutputPlan) -> anyhow::Result<()> {
    let pid = Pid(core.layout.pid);
    let threads = core_threads(core);
    let words = threads.iter().flat_map(|thread| thread.registers.iter().chain(&thread.stack));
    let addresses: BTreeSet<u64> = words.map(|&word| code_address(word)).collect();

    let info = ProcessInfo { name: Some(core.layout.name.clone()), own_pid: pid.0, ..ProcessInfo::default() };
    let mut facts = vec![RecordKind::Found, RecordKind::Described(Box::new(info))];
    facts.extend(mappings(core, &addresses).into_iter().map(|mapping| RecordKind::Mapped(Box::new(mapping))));
    if let Ok(runtime) = subject.runtime() {
        let in_code =
            |address: &u64| core.layout.segments_from(*address).first().is_some_and(|it| it.range.contains(address));
        let changes =
            runtime.with_cached_pages(|| compiled_methods(&runtime, addresses.iter().copied().filter(in_code)));
        facts.extend(changes.into_iter().map(RecordKind::Runtime));
    }
    let mut records: Vec<_> = facts.into_iter().map(|kind| Record::about(pid, START, kind)).collect();
    for (thread, roots) in core.layout.threads.iter().zip(&threads) {
        let about = |kind| Record { tid: Tid(thread.tid), ..Record::about(pid, SAMPLED, kind) };
        records.extend(sample(roots).map(|sample| about(RecordKind::Sample(Box::new(sample)))));
    }
    write_records(records, START, END, output)
}

/// The threads that were not in a system call. The kernel leaves the others at its instruction, or just after it.
pub fn running_threads(core: &CoreMemory) -> BTreeSet<u32> {
    let is_running = |thread: &&CoreThread| {
        let address = Registers::from_kernel_words(&thread.registers).map_or(0, |registers| registers.ip());
        let mut around = [0; 8];
        let is_readable = core.read(address.wrapping_sub(4), &mut around) == around.len();
        let (before, after) = around.split_at(4);
        is_readable && !SYSTEM_CALLS.iter().any(|call| before.ends_with(call) || after.starts_with(call))
    };
    core.layout.threads.iter().filter(is_running).map(|thread| thread.tid).collect()
}

fn sample(thread: &ThreadRoots) -> Option<Sample> {
    let registers = Registers::from_kernel_words(&thread.registers)?;
    let below_pointer = registers.sp().wrapping_sub(thread.stack_start) as usize;
    let bytes = thread.stack.as_bytes().get(below_pointer..).unwrap_or_default().to_vec();
    let user = UserStack::Copied { registers: Box::new(registers), bytes };
    Some(Sample { cause: SampleCause::OnCpu, stack: RawStack { kernel: Vec::new(), user } })
}

/// The files that any of `addresses` lies in, and the code that is in no file.
fn mappings(core: &Arc<CoreMemory>, addresses: &BTreeSet<u64>) -> Vec<Mapping> {
    let is_file = |mapping: &&FileMapping| !mapping.path.starts_with("/memfd:");
    let mapping = |range: &Range<u64>, kind, path: Arc<str>| Mapping {
        range: range.clone(),
        offset: FileOffset(0),
        kind,
        path,
        inode: 0,
        file: None,
        memory: None,
    };
    let mut mappings = Vec::new();
    let mut files = BTreeMap::new();
    for part in core.layout.files.iter().filter(is_file).filter(|it| addresses.range(it.range.clone()).next().is_some())
    {
        let file = files.entry(&part.path).or_insert_with(|| mapped_file(core, &part.path)).clone();
        let offset = FileOffset(part.offset);
        mappings.push(Mapping { offset, file, ..mapping(&part.range, MappingKind::File, part.path.clone()) });
    }
    for segment in &core.layout.segments {
        if segment.is_code && core.layout.file_at(segment.range.start).filter(is_file).is_none() {
            let generated = mapping(&segment.range, MappingKind::Generated, "".into());
            mappings.push(Mapping { memory: Some(core.clone()), ..generated });
        }
    }
    mappings
}

/// This host's copy has the sections and symbols that were never mapped, so it comes first.
fn mapped_file(core: &CoreMemory, path: &str) -> Option<Arc<MappedFile>> {
    let file = core.open_mapped(path).or_else(|| rebuilt_file(core, path))?;
    let id = FileId::of(&file.metadata().ok()?);
    Some(Arc::new(MappedFile { id, file: Arc::new(GuardedFile::trusted(file)) }))
}

/// Puts the mapped parts of a file back at their offsets.
fn rebuilt_file(core: &CoreMemory, path: &str) -> Option<File> {
    let file = File::from(memfd_create("image", MFdFlags::MFD_CLOEXEC).ok()?);
    let mut parts: Vec<_> = core.layout.files.iter().filter(|part| &*part.path == path).collect();
    // An assembly is also mapped whole. That has none of the loader's changes, so it is written last.
    parts.sort_by_key(|part| part.range.end - part.range.start);
    for part in parts {
        let size = part.range.end - part.range.start;
        if part.offset.saturating_add(size) <= MAX_REBUILT_BYTES {
            let mut bytes = vec![0; size as usize];
            let count = core.read(part.range.start, &mut bytes);
            file.write_all_at(&bytes[..count], part.offset).ok()?;
        }
    }
    Some(file)
}

/// The methods that the JIT compiled at any of `addresses`, as a rundown would announce them.
fn compiled_methods(runtime: &Runtime, addresses: impl Iterator<Item = u64>) -> Vec<RuntimeChange> {
    let mut methods = BTreeMap::new();
    for address in addresses.flat_map(|address| [address, address.wrapping_sub(1)]) {
        if let Ok(Some(Code::Method(code))) = runtime.code_at(address) {
            methods.entry(code.start).or_insert_with(|| runtime.jit_method(&code).ok());
        }
    }
    let modules: BTreeSet<u64> = methods.values().flatten().map(|method| method.module_id).collect();
    let loaded =
        |id| Some(RuntimeChange::ModuleLoaded { id, assembly: id, path: runtime.module_path(Module(id)).ok()? });
    let mut changes: Vec<_> = modules.into_iter().filter_map(loaded).collect();
    changes.extend(methods.into_values().flatten().map(|method| RuntimeChange::MethodLoaded(Box::new(method))));
    changes.push(RuntimeChange::Attached);
    changes
}
