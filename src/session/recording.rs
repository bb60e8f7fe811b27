//! Starts the parts of a recording in order, waits for its end, and stops them.

use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, anyhow};

use super::capture::Capture;
use super::collector::{Collector, Sources};
use super::destination::Destination;
use super::disk::{Disk, DiskQueue, Written};
use super::launch::{Launch, LaunchEvent};
use super::observer::Observer;
use super::options::RecordingOptions;
use super::spawn;
use crate::output::Output;
use crate::output::file::FileOutput;
use crate::model::{HostNote, Timestamp};
use crate::pipeline::{self, Batch, Gauges, Pipeline, RecordingTotals};
use crate::source::inbox::Inbox;
use crate::source::runtime::{RuntimeOptions, RuntimeSummary, Runtimes};
use crate::source::sampler::{Sampler, SamplerOptions};
use crate::source::side_band::SideBand;
use crate::source::tracepoints::Tracepoints;
use crate::source::tracker::Tracker;
use crate::sys::own_process::{self, StopSignals};
use crate::sys::{clock, perf};

const EVENT_BUFFER: usize = 8 << 20;
/// The share of the 256 MiB of default kernel buffers that events may take.
const EVENT_BUFFERS_TOTAL: usize = 96 << 20;
/// How often a start looks whether the runtimes have been attached.
const ATTACH_POLL: Duration = Duration::from_millis(10);
const LONGEST_ATTACH_WAIT: Duration = Duration::from_secs(30);
const TRIM_PERIOD: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EndReason {
    Signal,
    Duration,
    MaxSize,
    TargetsExited,
    Failure,
}

pub struct Summary {
    pub end: EndReason,
    pub length: Duration,
    pub cpus: usize,
    pub written: Written,
    pub tally: RecordingTotals,
    pub transports: String,
    /// Our own, while sampling was live.
    pub cpu_time: Duration,
    /// The most that our heap held, of the moments at which we looked.
    pub peak_memory: Option<u64>,
    /// The file is valid all the same.
    pub failure: Option<anyhow::Error>,
    /// The kernel is slow to close these, so that comes after the summary.
    _sources: Sources,
}

struct Recording<'a> {
    collector: Collector,
    pipeline: JoinHandle<Pipeline>,
    disk: Disk,
    gauges: Arc<Gauges>,
    signals: StopSignals,
    launch: Option<&'a mut Launch>,
    cpus: usize,
    peak_memory: Option<u64>,
}

/// `launch` holds a command that is to run once sampling is live.
pub fn record(
    plan: RecordingOptions,
    launch: Option<&mut Launch>,
    observer: &mut dyn Observer,
) -> anyhow::Result<Summary> {
    let duration = plan.duration;
    let mut recording = Recording::open(plan, launch, observer)?;
    let is_interrupted = !recording.wait_for_runtimes();
    let (began, cpu_before) = (clock::now(), clock::own_cpu_time());
    let ended = if is_interrupted { Ok(EndReason::Signal) } else { recording.run(duration, observer) };
    recording.collector.stop_sampling();
    let (stopped, cpu_time) = (clock::now(), clock::own_cpu_time() - cpu_before);
    observer.stopping();
    recording.close(began..stopped, cpu_time, ended)
}

impl<'a> Recording<'a> {
    fn open(
        mut plan: RecordingOptions,
        launch: Option<&'a mut Launch>,
        observer: &mut dyn Observer,
    ) -> anyhow::Result<Recording<'a>> {
        let output = Destination::prepare(plan.output.clone())?;
        plan.targets.verify()?;
        plan.targets.ancestor = launch.as_ref().map(|launch| launch.keeper());
        let signals = StopSignals::catch()?;
        let descriptor_limit = own_process::raise_limits();
        own_process::raise_priority();
        own_process::tune_allocator();
        let cpus = perf::online_cpus().context("cannot list the CPUs")?;
        let descriptors_needed = 48 + cpus.len() * (4 + 2 * plan.tracepoints.len() + plan.selection.providers.len());
        if descriptor_limit < descriptors_needed as u64 {
            let advised = descriptors_needed.next_multiple_of(4096);
            return Err(anyhow!(
                "the limit on open files is {descriptor_limit}, and {descriptors_needed} are needed before any binary is read\n\
                 fix: raise it with `ulimit -n {advised}`"
            ));
        }

        let mut notes = Vec::new();
        let period_ns = 1_000_000_000 / u64::from(plan.frequency);
        let sampler_options = SamplerOptions {
            kind: plan.sampler,
            period_ns: plan.selection.cpu_sampling.then_some(period_ns),
            with_waits: plan.selection.thread_time,
            buffer_bytes: plan.buffer_bytes,
            filter: plan.targets.kernel_filter(),
        };
        let sampler = Sampler::open(&sampler_options, &mut notes)?;
        let event_sources = usize::from(!plan.tracepoints.is_empty()) + 1;
        let event_buffer_bytes =
            plan.buffer_bytes.unwrap_or(EVENT_BUFFER.min(EVENT_BUFFERS_TOTAL / event_sources / cpus.len()));
        let tracepoints = Tracepoints::open(std::mem::take(&mut plan.tracepoints), event_buffer_bytes)?;
        let (inbox, providers) = (Inbox::default(), plan.selection.providers.clone());
        let runtime_options =
            RuntimeOptions { providers, transport: plan.transport, rundown: plan.rundown, event_buffer_bytes };
        let runtimes = Runtimes::start(runtime_options, inbox.clone())?;

        let start = clock::now();
        let side_band = SideBand::start().context("cannot follow processes through perf_events")?;
        let options = pipeline::Options {
            start,
            header_keys: header_keys(&plan, period_ns, &cpus, sampler.name()),
            period_ns,
            symbol_dirs: plan.symbol_dirs.into(),
            with_inlines: plan.with_inlines,
            max_size: plan.max_size,
            rotate: plan.rotate,
        };
        let capture = Capture::if_asked(&options)?;
        // Only now that all else has worked is an old file replaced.
        let (disk, queue) = Disk::start(output)?;
        let (gauges, (batches, received)) = (Arc::new(Gauges::default()), mpsc::channel());
        let shared = gauges.clone();
        let outputs: Vec<Box<dyn Output>> = vec![Box::new(FileOutput::begin(options.for_files(), queue))];
        let pipeline =
            spawn("ucollect-unwind", move || feed(Pipeline::new(options, shared, outputs), &received, capture))?;

        let tracker = Tracker::new(plan.targets, descriptor_limit);
        let sources = Sources { side_band, tracker, sampler, tracepoints, inbox };
        let mut collector = Collector::new(sources, runtimes, batches, gauges.clone(), cpus.len());
        for note in notes {
            observer.warn(&note);
            collector.note(HostNote::Text(note));
        }
        collector.scan(start);
        Ok(Recording { collector, pipeline, disk, gauges, signals, launch, cpus: cpus.len(), peak_memory: None })
    }

    /// Returns false if a signal came first.
    fn wait_for_runtimes(&mut self) -> bool {
        // Runtimes that keep starting meanwhile must not put the recording off for ever.
        let limit = clock::now() + LONGEST_ATTACH_WAIT;
        while clock::now() < limit && !self.collector.runtimes.as_ref().is_none_or(Runtimes::is_settled) {
            self.collector.turn(&[self.signals.as_fd()], ATTACH_POLL);
            if self.signals.take() {
                return false;
            }
        }
        true
    }

    fn run(&mut self, duration: Option<Duration>, observer: &mut dyn Observer) -> anyhow::Result<EndReason> {
        self.collector.start_sampling()?;
        let began = clock::now();
        observer.started(&self.disk.first_path, self.collector.sources.tracker.living_count(), self.cpus);
        self.launch.as_mut().map(|launch| launch.release()).transpose()?;
        let mut last_trim = began;
        loop {
            let now = clock::now();
            let left = duration.map_or(Duration::MAX, |duration| duration.saturating_sub(now.since(began)));
            let ends = [
                (self.signals.take(), EndReason::Signal),
                (self.disk.has_failed() || self.pipeline.is_finished(), EndReason::Failure),
                (self.gauges.is_full.load(Relaxed), EndReason::MaxSize),
                (self.serve_launch() || self.collector.sources.tracker.have_all_exited(), EndReason::TargetsExited),
                (left.is_zero(), EndReason::Duration),
            ];
            if let Some(&(_, end)) = ends.iter().find(|(is_due, _)| *is_due) {
                return Ok(end);
            }
            if now.since(last_trim) > TRIM_PERIOD {
                last_trim = now;
                self.peak_memory = self.peak_memory.max(own_process::heap_bytes());
                own_process::trim_heap();
            }
            observer.progress(now.since(began), &self.gauges);
            let others: Vec<_> = self.launch.iter().map(|launch| launch.fd()).chain([self.signals.as_fd()]).collect();
            self.collector.turn(&others, left);
        }
    }

    /// Returns whether the command has exited.
    fn serve_launch(&mut self) -> bool {
        let events = self.launch.as_mut().map(|launch| launch.poll()).unwrap_or_default();
        if !events.is_empty() {
            // The runtime's own exec must be known first, or it would end the attachment.
            self.collector.collect(clock::now());
        }
        let mut has_exited = false;
        for event in events {
            match (event, &mut self.collector.runtimes) {
                (LaunchEvent::RuntimeWaiting { pid, resume }, Some(runtimes)) => runtimes.attach_suspended(pid, resume),
                (LaunchEvent::RuntimeWaiting { resume, .. }, None) => resume(),
                (LaunchEvent::Warning(note), _) => self.collector.note(note),
                (LaunchEvent::Exited, _) => has_exited = true,
            }
        }
        has_exited
    }

    fn close(
        self,
        span: Range<Timestamp>,
        cpu_time: Duration,
        ended: anyhow::Result<EndReason>,
    ) -> anyhow::Result<Summary> {
        let (stopped, length) = (span.end, span.end.since(span.start));
        let Recording { mut collector, pipeline, disk, signals, cpus, peak_memory, .. } = self;
        let peak_memory = peak_memory.max(own_process::heap_bytes());
        collector.collect(stopped);
        let runtimes = collector.runtimes.take().map(|runtimes| runtimes.stop(&|| signals.take()));
        let RuntimeSummary { transports, notes } = runtimes.context("the runtimes were stopped twice")?;
        notes.into_iter().for_each(|note| collector.note(HostNote::Text(note)));
        collector.collect(stopped);
        let sources = collector.into_sources();
        let tally = pipeline.join().map(|pipeline| pipeline.finish(stopped));
        let (written, failure) = disk.finish()?;
        let tally = tally.map_err(|_| {
            anyhow!("ucollect crashed while unwinding; {} keeps what was recorded before", written.path.display())
        })?;
        let (end, failure) = ended.map_or_else(|error| (EndReason::Failure, Some(error)), |end| (end, failure));
        Ok(Summary { end, length, cpus, written, tally, transports, cpu_time, peak_memory, failure, _sources: sources })
    }
}

fn feed(
    mut pipeline: Pipeline,
    batches: &mpsc::Receiver<Batch>,
    mut capture: Option<Capture>,
) -> Pipeline {
    for batch in batches {
        capture.take_if(|capture| capture.add(&batch).is_err());
        pipeline.push(batch);
    }
    pipeline
}

fn header_keys(plan: &RecordingOptions, period_ns: u64, cpus: &[u32], sampler: &str) -> Vec<(String, String)> {
    let system = nix::sys::utsname::uname().ok();
    let text = |part: Option<&std::ffi::OsStr>| part.unwrap_or_default().to_string_lossy().into_owned();
    let keys = [
        ("HardwareThreadCount", (cpus.last().unwrap_or(&0) + 1).to_string()),
        (crate::nettrace::vocabulary::SAMPLING_RATE_KEY, period_ns.to_string()),
        ("SystemPageSize", procfs::page_size().to_string()),
        ("Collector", format!("ucollect {}", env!("CARGO_PKG_VERSION"))),
        ("Host", text(system.as_ref().map(|system| system.nodename()))),
        ("Kernel", text(system.as_ref().map(|system| system.release()))),
        ("Options", plan.options_text.clone()),
        ("Sampler", sampler.to_owned()),
    ];
    keys.map(|(key, value)| (key.to_owned(), value)).into()
}
