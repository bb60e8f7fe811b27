//! Copies a heap, pausing a running process for the copy alone, and then finds its live objects.

use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::subject::{Progress, Subject};
use crate::binary::core_file::CoreMemory;
use crate::dotnet::inspect::{Capture, CaptureError, Capturer, LiveHeap, ThreadRoots};
use crate::dotnet::memory::Runtime;
use crate::model::{Memory, Pid, describe_size};
use crate::source::runtime::FreeMemory;
use crate::sys::pause::{DirectMemory, PauseError, while_paused};

/// On the slow side, so that a pause is seldom longer than was said.
const BYTES_COPIED_IN_A_SECOND: f64 = 2e9;
const NOTICEABLE_PAUSE: Duration = Duration::from_millis(200);
/// What a process may allocate between the measuring of its heap and the pause.
const LEAST_SLACK: u64 = 16 << 20;
const RETRY_PERIOD: Duration = Duration::from_millis(2);
const MAX_PAUSES: usize = 50;
/// Beyond one broken reference in this many, too much is missing for the rest to mean anything.
const TOLERATED_BROKEN_SHARE: u64 = 50;

#[derive(Debug, thiserror::Error)]
pub enum HeapError {
    #[error(transparent)]
    Pause(#[from] PauseError),
    #[error(transparent)]
    Capture(#[from] CaptureError),
    #[error("too much of its heap is missing")]
    Incomplete,
    #[error("it takes about {} of memory, and ucollect can have {}", describe_size(*.needed), describe_size(*.free))]
    ShortOfMemory { needed: u64, free: u64 },
    #[error("a copy of its {} would pause it for about {:.1} s", describe_size(*.0), expected_pause(*.0).as_secs_f64())]
    TooLong(u64),
}

/// What a copy may cost.
#[derive(Clone, Copy)]
pub struct Limits {
    pub pause: Duration,
    /// For the end of a collection.
    pub wait: Duration,
}

impl Limits {
    /// For a copy that was asked for.
    pub const GENEROUS: Limits = Limits { pause: Duration::MAX, wait: Duration::from_secs(60) };
}

/// The live objects, and how long their process was paused for them.
pub struct Copied {
    pub live: LiveHeap,
    pub pause: Option<Duration>,
}

fn expected_pause(heap_bytes: u64) -> Duration {
    Duration::from_secs_f64(heap_bytes as f64 / BYTES_COPIED_IN_A_SECOND)
}

/// ucollect may share the target's memory limit, so running out could kill either.
pub fn check_memory(needed: u64) -> Result<(), HeapError> {
    let free = FreeMemory::of(Pid(std::process::id())).bytes();
    if needed.saturating_add(needed / 8) > free { Err(HeapError::ShortOfMemory { needed, free }) } else { Ok(()) }
}

pub fn copy_heap(
    subject: &Subject,
    runtime: &Runtime,
    limits: Limits,
    progress: &mut dyn Progress,
) -> Result<Copied, HeapError> {
    progress.step("Copying the heap");
    let capturer = Capturer::new(runtime).map_err(CaptureError::Read)?;
    let mut capture = Capture::default();
    let pause = match subject {
        Subject::Process(pid) => {
            let bytes = heap_bytes(&capturer, limits)?;
            if expected_pause(bytes) > limits.pause {
                return Err(HeapError::TooLong(bytes));
            }
            make_room(&mut capture, bytes + LEAST_SLACK.max(bytes / 32))?;
            if expected_pause(bytes) >= NOTICEABLE_PAUSE {
                let (size, seconds) = (describe_size(bytes), expected_pause(bytes).as_secs_f64());
                progress.say(&format!("Pausing {subject} for about {seconds:.1} s, to copy {size} of heap"));
            }
            Some(copy_from_process(*pid, runtime, &capturer, &mut capture, limits)?)
        }
        Subject::Core { memory, .. } => {
            copy_from_core(memory, &capturer, &mut capture)?;
            None
        }
    };
    progress.step("Finding the live objects");
    let live = LiveHeap::new(runtime, capture);
    if live.objects == 0 || live.broken_references > live.references / TOLERATED_BROKEN_SHARE {
        return Err(HeapError::Incomplete);
    }
    Ok(Copied { live, pause })
}

fn make_room(capture: &mut Capture, bytes: u64) -> Result<(), HeapError> {
    let needed = bytes.saturating_sub(capture.room());
    check_memory(needed)?;
    capture.make_room(bytes).map_err(|_| HeapError::ShortOfMemory { needed, free: 0 })
}

/// Waits for the end of a collection. The lists of a running process can also change under the reader.
fn heap_bytes(capturer: &Capturer, limits: Limits) -> Result<u64, CaptureError> {
    let deadline = Instant::now() + limits.wait;
    let mut failures = 0;
    loop {
        match capturer.heap_bytes() {
            Err(CaptureError::Collecting) if Instant::now() < deadline => {}
            Err(CaptureError::Read(_)) if failures < 20 => failures += 1,
            outcome => return outcome,
        }
        sleep(RETRY_PERIOD);
    }
}

/// Returns the longest pause. One that finds a collection under way ends at once, and is tried again.
fn copy_from_process(
    pid: Pid,
    runtime: &Runtime,
    capturer: &Capturer,
    capture: &mut Capture,
    limits: Limits,
) -> Result<Duration, HeapError> {
    let direct = DirectMemory(pid);
    let is_direct = runtime.dac_slots().first().is_some_and(|&address| direct.can_read(address));
    let memory: &(dyn Memory + Sync) = if is_direct { &direct } else { &**runtime.memory() };
    let mut longest = Duration::ZERO;
    let mut pauses = 0;
    loop {
        let bytes = heap_bytes(capturer, limits)?;
        if bytes + LEAST_SLACK / 2 > capture.room() {
            make_room(capture, bytes + LEAST_SLACK.max(bytes / 8))?;
        }
        let known = mappings(pid);
        let (outcome, pause) = while_paused(pid, |registers| {
            let read = |mappings: &[Range<u64>]| -> Vec<_> {
                registers.iter().map(|words| ThreadRoots::read(memory, words, mappings)).collect()
            };
            let threads = read(&known);
            // A thread that has only just started is on a stack that was not known.
            let is_whole = threads.iter().all(|thread| !thread.stack.is_empty());
            capturer.fill(capture, memory, if is_whole { threads } else { read(&mappings(pid)) })
        })?;
        longest = longest.max(pause);
        pauses += 1;
        match outcome {
            Ok(()) => return Ok(longest),
            Err(CaptureError::Collecting | CaptureError::Outgrown) if pauses < MAX_PAUSES => {}
            // A thread may have been stopped in the middle of changing a list.
            Err(CaptureError::Read(_)) if pauses < 3 => {}
            Err(error) => return Err(error.into()),
        }
        sleep(RETRY_PERIOD + pause);
    }
}

/// The writable ones, in order of address.
fn mappings(pid: Pid) -> Vec<Range<u64>> {
    let maps = std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let range = |line: &str| {
        let (start, end) = line.split_once(" rw")?.0.split_once('-')?;
        Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
    };
    String::from_utf8_lossy(&maps).lines().filter_map(range).collect()
}

fn copy_from_core(core: &CoreMemory, capturer: &Capturer, capture: &mut Capture) -> Result<(), HeapError> {
    make_room(capture, capturer.heap_bytes()?)?;
    Ok(capturer.fill(capture, core, core_threads(core))?)
}

/// In the order of the core's threads.
pub fn core_threads(core: &CoreMemory) -> Vec<ThreadRoots> {
    let mappings: Vec<_> = core.layout.segments.iter().map(|segment| segment.range.clone()).collect();
    core.layout.threads.iter().map(|thread| ThreadRoots::read(core, &thread.registers, &mappings)).collect()
}
