//! Has a runtime write a dump of its process, and brings that out of the process's file system.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use procfs::process::{MMPermissions, Process};

use super::connect::connect;
use super::heap::check_is_dotnet;
use super::output::Output;
use super::staging::Staging;
use super::subject::{Progress, Subject};
use crate::binary::core_file::{CoreLayout, add_mapped_images};
use crate::dotnet::Client;
use crate::model::{Pid, describe_size};
use crate::session::OutputPlan;
use crate::source::runtime::FreeMemory;
use crate::sys::own_process::StopSignals;

const POLL_PERIOD: Duration = Duration::from_millis(5);
const SMALL_DUMP_BYTES: u64 = 32 << 20;
/// A rough speed of `createdump`, which is bound by the disk.
const BYTES_DUMPED_IN_A_SECOND: u64 = 300 << 20;
/// How long after a signal the runtime still gets to open the file. Later it would make one that nobody removes.
const LAST_WAIT: Duration = Duration::from_secs(60);
const BLOCK_BYTES: usize = 64 << 10;

/// What a dump holds. The numbers are the protocol's.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum DumpKind {
    /// Threads and their stacks
    Mini = 1,
    /// All that the process has written to, and its assemblies and libraries
    #[value(alias = "withheap")]
    Heap = 2,
    /// As mini, without personal data
    Triage = 3,
    /// All memory
    Full = 4,
}

/// A dump that is on disk.
pub struct SavedDump {
    pub path: PathBuf,
    pub file_bytes: u64,
    /// How long the runtime took, for most of which the process stood still.
    pub pause: Duration,
}

pub fn dump(
    pid: Pid,
    kind: DumpKind,
    plan: OutputPlan,
    signals: &StopSignals,
    progress: &mut dyn Progress,
) -> anyhow::Result<SavedDump> {
    let subject = Subject::Process(pid);
    check_is_dotnet(pid)?;
    let output = Output::prepare(plan, &subject, "core")?;
    let (client, _) = connect(pid).map_err(|error| {
        anyhow!("cannot ask {subject} for a dump: {error}\nfix: `ucollect heap` and `ucollect stacks` need no answer from it")
    })?;
    let size = expected_size(pid, kind);
    output.check_space(size)?;
    let mut staging = Staging::create(pid, size)?;
    if staging.device() == output.device() {
        output.check_space(2 * size)?;
    }
    announce(pid, size, &staging, progress);

    let began = Instant::now();
    have_written(client, kind, &mut staging, signals, progress)
        .map_err(|error| anyhow!("no dump of {subject}: {error}"))?;
    let pause = began.elapsed();
    CoreLayout::read(&staging.file)
        .map_err(|error| anyhow!("the runtime of {subject} wrote no usable dump: {error}"))?;
    let (path, file_bytes) = output.write(|file| {
        copy_sparsely(&staging.file, file, signals, progress)?;
        if kind == DumpKind::Heap {
            progress.step("Adding its assemblies and libraries");
            if let Err(error) = add_images(pid, file) {
                progress.say(&format!("warning: reading the dump will need the process's own files: {error}"));
            }
        }
        Ok(())
    })?;
    Ok(SavedDump { path, file_bytes, pause })
}

/// `createdump` writes whole mappings, however little of them was ever used.
fn expected_size(pid: Pid, kind: DumpKind) -> u64 {
    let wanted = match kind {
        DumpKind::Mini | DumpKind::Triage => return SMALL_DUMP_BYTES,
        DumpKind::Heap => MMPermissions::WRITE | MMPermissions::EXECUTE,
        DumpKind::Full => MMPermissions::READ,
    };
    let maps =
        Process::new(pid.0.cast_signed()).and_then(|process| process.maps()).map(|maps| maps.0).unwrap_or_default();
    maps.iter().filter(|map| map.perms.intersects(wanted)).map(|map| map.address.1 - map.address.0).sum()
}

fn announce(pid: Pid, size: u64, staging: &Staging, progress: &mut dyn Progress) {
    let memory = FreeMemory::of(pid);
    let (shown, left) = (describe_size(size), describe_size(memory.bytes()));
    let folder = staging.path.parent().unwrap_or(&staging.path).display();
    if memory.limit.is_some() && staging.is_in_memory {
        progress.say(&format!(
            "warning: its {folder} is in memory, so the dump counts against its memory limit: about {shown}, of {left} left"
        ));
    } else if memory.limit.is_some() && memory.bytes() < size {
        progress.say(&format!(
            "warning: until it reaches the disk, the dump counts against its memory limit: about {shown}, of {left} left"
        ));
    }
    let seconds = size.div_ceil(BYTES_DUMPED_IN_A_SECOND);
    progress.say(&format!("Pausing {} for about {seconds} s, to dump about {shown}", Subject::Process(pid)));
}

/// The runtime cannot be called off, so a signal only ends the wait, once the file's name is gone.
fn have_written(
    client: Client,
    kind: DumpKind,
    staging: &mut Staging,
    signals: &StopSignals,
    progress: &mut dyn Progress,
) -> anyhow::Result<()> {
    // The runtime takes the path as a template.
    let path = staging.path.to_string_lossy().replace('%', "%%");
    let request = crate::session::spawn("dump", move || client.write_dump(&path, kind as u32))?;
    let mut signalled = None;
    while !request.is_finished() {
        let size = staging.size();
        if size > 0 {
            staging.remove_name();
        }
        if signals.take() {
            signalled.get_or_insert_with(Instant::now);
        }
        if signalled.is_some_and(|at| size > 0 || at.elapsed() > LAST_WAIT) {
            bail!("interrupted; it runs on once its runtime has finished");
        }
        progress.step(&format!("The runtime is writing the dump: {}", describe_size(size)));
        std::thread::sleep(POLL_PERIOD);
    }
    staging.remove_name();
    match request.join().map_err(|_| anyhow!("the request failed"))? {
        _ if signalled.is_some() => bail!("interrupted"),
        Ok(()) => Ok(()),
        Err(error) => bail!(
            "{error}\nfix: its `createdump` must exist and be allowed ptrace; `ucollect heap` and `ucollect stacks` need neither"
        ),
    }
}

/// Most of a dump is the unused part of thread stacks, so blocks of zeros become holes.
fn copy_sparsely(from: &File, to: &File, signals: &StopSignals, progress: &mut dyn Progress) -> io::Result<()> {
    let size = from.metadata()?.len();
    let (mut block, zeros) = (vec![0; BLOCK_BYTES], vec![0; BLOCK_BYTES]);
    for offset in (0..size).step_by(BLOCK_BYTES) {
        if offset.is_multiple_of(16 << 20) {
            progress.step(&format!("Copying the dump: {}%", 100 * offset / size));
            if signals.take() {
                return Err(io::Error::other("interrupted"));
            }
        }
        let block = &mut block[..BLOCK_BYTES.min((size - offset) as usize)];
        from.read_exact_at(block, offset)?;
        if *block != zeros[..block.len()] {
            to.write_all_at(block, offset)?;
        }
    }
    to.set_len(size)
}

fn add_images(pid: Pid, output: &File) -> io::Result<()> {
    let readable = File::options().read(true).write(true).open(format!("/proc/self/fd/{}", output.as_raw_fd()))?;
    add_mapped_images(&readable, &File::open(format!("/proc/{pid}/mem"))?)
}
