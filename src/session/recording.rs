//! Starts the parts of a recording in order, waits for its end, and stops them.

use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};

use super::budgets::Budgets;
use super::collector::{Collector, Sources};
use super::destination::Destination;
use super::disk::Written;
use super::launch::{Launch, LaunchEvent};
use super::observer::Observer;
use super::options::RecordingOptions;
use super::output_set::{Delivered, OutputSet};
use super::own_heap::OwnHeap;
use super::replay::Capture;
use super::shedding::Shedding;
use super::spawn;
use crate::model::{HostNote, Note, Pid, Timestamp};
use crate::nettrace::vitals::{Trigger, Vital};
use crate::network::{DebugFetcher, DeliveryTotals};
use crate::pipeline::{self, Batch, Gauges, Pipeline, RecordingTotals};
use crate::record::Record;
use crate::resolve::Host;
use crate::source::inbox::Inbox;
use crate::source::runtime::{RuntimeOptions, Runtimes};
use crate::source::sampler::{Sampler, SamplerKind, SamplerOptions, probe_bpf};
use crate::source::side_band::SideBand;
use crate::source::tracepoints::Tracepoints;
use crate::source::tracker::Tracker;
use crate::source::vitals::{Vitals, VitalsOptions};
use crate::sys::own_process::{self, FireSignal, StopSignals};
use crate::sys::{clock, perf, priority};

/// Below this rate a recording is meant to be left on. It wakes less often, and does not watch the pools' queues.
const ALWAYS_ON_BELOW_HZ: u32 = 100;

const EVENT_BUFFER: usize = 8 << 20;
/// The share of the 256 MiB of default kernel buffers that events may take.
const EVENT_BUFFERS_TOTAL: usize = 96 << 20;
/// How often a start looks whether the runtimes have been attached.
const ATTACH_POLL: Duration = Duration::from_millis(10);
const LONGEST_ATTACH_WAIT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EndReason {
    Signal,
    Duration,
    MaxSize,
    MaxCaptures,
    TargetsExited,
    Failure,
}

pub struct Summary {
    pub end: EndReason,
    pub length: Duration,
    pub cpus: usize,
    /// The last file, if there is one.
    pub written: Option<Written>,
    /// By server.
    pub pushed: Vec<(String, DeliveryTotals)>,
    pub totals: RecordingTotals,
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
    outputs: OutputSet,
    fire_signal: Option<FireSignal>,
    gauges: Arc<Gauges>,
    signals: StopSignals,
    launch: Option<&'a mut Launch>,
    cpus: usize,
    heap: OwnHeap,
}

/// `launch` holds a command that is to run once sampling is live.
pub fn record(
    plan: RecordingOptions,
    launch: Option<&mut Launch>,
    observer: &mut dyn Observer,
) -> anyhow::Result<Summary> {
    let duration = plan.duration;
    let mut recording = Recording::open(plan, launch, observer)?;
    let is_interrupted = !recording.wait_for_runtimes(observer);
    let (began, cpu_before) = (clock::now(), clock::own_cpu_time());
    let ended = if is_interrupted { Ok(EndReason::Signal) } else { recording.run(duration, observer) };
    recording.collector.stop_sampling();
    let (stopped, cpu_time) = (clock::now(), clock::own_cpu_time() - cpu_before);
    observer.stopping();
    recording.close(began..stopped, cpu_time, ended, observer)
}

impl<'a> Recording<'a> {
    fn open(
        mut plan: RecordingOptions,
        launch: Option<&'a mut Launch>,
        observer: &mut dyn Observer,
    ) -> anyhow::Result<Recording<'a>> {
        let destination = plan.output.clone().map(Destination::prepare).transpose()?;
        plan.targets.verify()?;
        plan.targets.ancestor = launch.as_ref().map(|launch| launch.keeper());
        let signals = StopSignals::catch()?;
        let fire_signal = plan.triggers.as_ref().map(|_| FireSignal::catch()).transpose()?;
        let descriptor_limit = own_process::raise_limits();
        own_process::tune_allocator();
        let cpus = perf::online_cpus().context("cannot list the CPUs")?;
        check_descriptors(&plan, cpus.len(), descriptor_limit)?;
        let budgets = Budgets::for_own_limit(cpus.len(), &plan.selection)?;

        let mut notes = Vec::from_iter(budgets.note());
        let period_ns = 1_000_000_000 / u64::from(plan.frequency);
        let mut sampler = open_sampler(&plan, period_ns, &mut notes)?;

        let event_sources = usize::from(!plan.tracepoints.is_empty()) + 1;
        let event_buffer_bytes =
            plan.buffer_bytes.unwrap_or(EVENT_BUFFER.min(EVENT_BUFFERS_TOTAL / event_sources / cpus.len()));
        let tracepoints = Tracepoints::open(std::mem::take(&mut plan.tracepoints), event_buffer_bytes)?;
        let inbox = Inbox::holding_at_most(budgets.inbox);
        let runtime_options = RuntimeOptions {
            selection: plan.selection.clone(),
            transport: plan.transport,
            rundown: plan.rundown,
            follows_new_code: !plan.is_glance,
            cpus: cpus.len(),
            event_buffer_bytes,
            runtime_buffer_bytes: plan.runtime_buffer_bytes,
            // An exception's message is disclosed only where events are.
            abort_watch: sampler.abort_watch().filter(|_| !plan.selection.providers.is_empty()),
            dying_threads: sampler.dying_threads().filter(|_| !plan.selection.providers.is_empty()),
        };
        let runtimes = Runtimes::start(runtime_options, inbox.clone())?;
        let vitals = (!plan.is_glance).then(|| Vitals::start(vitals_options(&plan), inbox.clone())).transpose()?;
        plan.symbol_dirs.extend(plan.symbol_servers.as_ref().map(|servers| servers.cache().to_owned()));
        let fetcher = plan.symbol_servers.take().map(DebugFetcher::start).transpose()?;

        let start = clock::now();
        let side_band = SideBand::start().context("cannot follow processes through perf_events")?;
        let options = pipeline::Options {
            start,
            header_keys: header_keys(&plan, period_ns, &cpus, sampler.name()),
            period_ns,
            symbol_dirs: plan.symbol_dirs.as_slice().into(),
            with_inlines: plan.with_inlines,
            max_size: plan.max_size,
            rotate: plan.rotate,
        };
        let capture = Capture::if_asked(&options)?;
        // Only now that all else has worked is an old file replaced.
        let gauges = Arc::new(Gauges::default());
        let (outputs, sinks) = OutputSet::open(&plan, destination, &options, &gauges)?;
        let (batches, received) = mpsc::channel();
        let shared = gauges.clone();
        let pipeline = spawn("ucollect-unwind", move || {
            let host = Host { fetcher, ..Host::current() };
            feed(Pipeline::new(options, host, shared, sinks), &received, capture)
        })?;

        let is_sparse =
            plan.frequency < ALWAYS_ON_BELOW_HZ && plan.tracepoints.is_empty() && plan.selection.has_only_gc_events();
        let mut tracker = Tracker::new(plan.targets, descriptor_limit);
        tracker.reads_environment = plan.push.is_some();
        let sources = Sources { side_band, tracker, sampler, tracepoints, inbox, vitals };
        let shedding = Shedding::new(gauges.clone(), budgets);
        let mut collector = Collector::new(sources, runtimes, batches, gauges.clone(), shedding);
        collector.is_sparse = is_sparse;
        for note in notes {
            observer.warn(&note.to_string());
            collector.note(note);
        }
        collector.scan(start);
        Ok(Recording {
            collector,
            pipeline,
            outputs,
            fire_signal,
            gauges,
            signals,
            launch,
            cpus: cpus.len(),
            heap: OwnHeap::default(),
        })
    }

    /// Passes on what other threads have to say.
    fn tell_news(&mut self, observer: &mut dyn Observer) {
        for warning in self.collector.runtimes.iter().flat_map(Runtimes::take_warnings) {
            observer.warn(&warning.to_string());
        }
        for note in self.outputs.poll(observer) {
            observer.warn(&note.to_string());
            self.collector.note(note);
        }
    }

    /// Returns false if a signal came first.
    fn wait_for_runtimes(&mut self, observer: &mut dyn Observer) -> bool {
        // Runtimes that keep starting meanwhile must not put the recording off for ever.
        let limit = clock::now() + LONGEST_ATTACH_WAIT;
        while clock::now() < limit && !self.collector.runtimes.as_ref().is_none_or(Runtimes::is_settled) {
            self.collector.turn(&[self.signals.as_fd()], ATTACH_POLL);
            self.tell_news(observer);
            if self.signals.take() {
                return false;
            }
        }
        true
    }

    fn run(&mut self, duration: Option<Duration>, observer: &mut dyn Observer) -> anyhow::Result<EndReason> {
        priority::raise();
        self.collector.start_sampling()?;
        let began = clock::now();
        let when_full = if self.outputs.has_triggers() { EndReason::MaxCaptures } else { EndReason::MaxSize };
        observer.started(&self.outputs.name(), self.collector.sources.tracker.living_count(), self.cpus);
        self.launch.as_mut().map(|launch| launch.release()).transpose()?;

        loop {
            let now = clock::now();
            let left = duration.map_or(Duration::MAX, |duration| duration.saturating_sub(now.since(began)));
            let ends = [
                (self.signals.take(), EndReason::Signal),
                (self.outputs.has_failed() || self.pipeline.is_finished(), EndReason::Failure),
                (self.gauges.is_full.load(Relaxed), when_full),
                (self.serve_launch() || self.collector.sources.tracker.have_all_exited(), EndReason::TargetsExited),
                (left.is_zero(), EndReason::Duration),
            ];
            if let Some(&(_, end)) = ends.iter().find(|(is_due, _)| *is_due) {
                return Ok(end);
            }
            self.heap.trim_if_due(now);
            if self.fire_signal.as_ref().is_some_and(FireSignal::take) {
                let by_hand = Trigger { condition: "SIGUSR1".into(), observed: String::new() };
                self.collector.add(Record::vital(Pid(0), now, &Vital::Trigger(by_hand)));
            }
            self.tell_news(observer);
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
        observer: &mut dyn Observer,
    ) -> anyhow::Result<Summary> {
        let stopped = span.end;
        let Recording { mut collector, pipeline, outputs, signals, cpus, heap, .. } = self;
        let peak_memory = heap.peak_bytes();
        collector.collect(stopped);
        let transports = collector.runtimes.take().map(|runtimes| runtimes.stop(&|| signals.take()));
        collector.collect(stopped);
        let sources = collector.into_sources();
        let totals = pipeline.join().map(|pipeline| pipeline.finish(stopped));
        let Delivered { written, pushed, notes, failure } = outputs.finish(observer)?;
        let mut totals = totals.map_err(|_| {
            let kept =
                written.as_ref().map(|written| format!("; {} keeps what was recorded before", written.path.display()));
            anyhow!("ucollect crashed while unwinding{}", kept.unwrap_or_default())
        })?;
        totals.notes.extend(notes.into_iter().map(Note::from));
        if let Some(written) = written.as_ref().filter(|_| failure.is_some()) {
            totals.counts.keep_only(written.rows);
        }
        let (end, failure) = ended.map_or_else(|error| (EndReason::Failure, Some(error)), |end| (end, failure));
        Ok(Summary {
            end,
            length: stopped.since(span.start),
            cpus,
            written,
            pushed,
            totals,
            transports: transports.unwrap_or_default(),
            cpu_time,
            peak_memory,
            failure,
            _sources: sources,
        })
    }
}

fn check_descriptors(plan: &RecordingOptions, cpu_count: usize, limit: u64) -> anyhow::Result<()> {
    let needed = 48 + cpu_count * (4 + 2 * plan.tracepoints.len() + plan.selection.providers.len());
    ensure!(
        limit >= needed as u64,
        "the limit on open files is {limit}, and {needed} are needed before any binary is read\n\
         fix: raise it with `ulimit -n {}`",
        needed.next_multiple_of(4096)
    );
    Ok(())
}

fn open_sampler(plan: &RecordingOptions, period_ns: u64, notes: &mut Vec<HostNote>) -> anyhow::Result<Sampler> {
    let mut with_waits = plan.selection.thread_time;
    if plan.selection.prefers_waits && !with_waits {
        with_waits = plan.sampler != SamplerKind::Perf && probe_bpf().is_ok();
        if !with_waits {
            notes.push(HostNote::NoWaits);
        }
    }
    let options = SamplerOptions {
        kind: plan.sampler,
        period_ns: plan.selection.cpu_sampling.then_some(period_ns),
        with_waits,
        takes_few_short_waits: !plan.selection.thread_time,
        buffer_bytes: plan.buffer_bytes,
        filter: plan.targets.kernel_filter(),
    };
    Sampler::open(&options, notes)
}

fn vitals_options(plan: &RecordingOptions) -> VitalsOptions {
    let with_heap = !plan.selection.providers.is_empty() || plan.selection.thread_time;
    VitalsOptions {
        with_heap,
        with_queue: with_heap && plan.frequency >= ALWAYS_ON_BELOW_HZ,
        with_deadlocks: plan.selection.thread_time,
    }
}

fn feed(mut pipeline: Pipeline, batches: &mpsc::Receiver<Batch>, mut capture: Option<Capture>) -> Pipeline {
    for batch in batches {
        if capture.is_some() {
            capture.take_if(|capture| capture.push(batch, &mut pipeline).is_err());
        } else {
            pipeline.push(batch);
        }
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
        ("CollectorPid", std::process::id().to_string()),
        ("Host", text(system.as_ref().map(|system| system.nodename()))),
        ("Kernel", text(system.as_ref().map(|system| system.release()))),
        ("Options", plan.options_text.clone()),
        ("Sampler", sampler.to_owned()),
    ];
    keys.map(|(key, value)| (key.to_owned(), value)).into()
}
