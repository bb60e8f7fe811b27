//! Empties the sources into batches for the pipeline, and sheds load when it falls behind.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::model::{HostNote, Loss, Pid, Timestamp};
use crate::pipeline::{BacklogBytes, Batch, Gauges};
use crate::record::{Record, RecordKind, RuntimeChange};
use crate::source::inbox::Inbox;
use crate::source::runtime::Runtimes;
use crate::source::sampler::Sampler;
use crate::source::side_band::SideBand;
use crate::source::tracepoints::Tracepoints;
use crate::source::tracker::{TargetChange, Tracker};
use crate::sys::clock;

/// Every wake-up finds the caches cold, so they are rare while there are only CPU samples.
const SLOW_TICK: Duration = Duration::from_millis(250);
/// A new method's unwind info and a waiting thread's stack are soon gone, and events come in bursts.
const QUICK_TICK: Duration = Duration::from_millis(100);
/// Side-band records wake us at once, since a short process is soon gone, and then wait this long for more.
const SIDE_BAND_REST: Duration = Duration::from_millis(10);
/// A batch that is this late was held up.
const STALL: Duration = Duration::from_millis(200);
const CATCHING_UP: Duration = Duration::from_millis(300);
const TIDY_PERIOD: Duration = Duration::from_secs(1);
const EVENT_BUDGET: usize = 24 << 20;
const SMALLEST_SAMPLE_BUDGET: usize = 32 << 20;
/// Enough for the ordering window of a busy CPU.
const SAMPLE_BUDGET_PER_CPU: usize = 2 << 20;

/// The sources that are read on the session's thread.
pub struct Sources {
    pub side_band: SideBand,
    pub tracker: Tracker,
    pub sampler: Sampler,
    pub tracepoints: Tracepoints,
    pub inbox: Inbox,
}

pub struct Collector {
    pub sources: Sources,
    pub runtimes: Option<Runtimes>,
    batches: Sender<Batch>,
    gauges: Arc<Gauges>,
    sample_budget: usize,
    records: Vec<Record>,
    last_batch: Timestamp,
    tick: Duration,
    last_tidy: Timestamp,
    side_band_rests_until: Timestamp,
    /// The pipeline's ordering window trails this time.
    complete_until: Timestamp,
    catching_up_until: Timestamp,
}

impl Collector {
    pub fn new(
        sources: Sources,
        runtimes: Runtimes,
        batches: Sender<Batch>,
        gauges: Arc<Gauges>,
        cpu_count: usize,
    ) -> Collector {
        let now = clock::now();
        Collector {
            sources,
            runtimes: Some(runtimes),
            batches,
            gauges,
            sample_budget: SMALLEST_SAMPLE_BUDGET.max(SAMPLE_BUDGET_PER_CPU * cpu_count),
            records: Vec::new(),
            last_batch: now,
            tick: QUICK_TICK,
            last_tidy: now,
            side_band_rests_until: now,
            complete_until: now,
            catching_up_until: now,
        }
    }

    /// Finds the targets that already run. They count as having been there since `start`.
    pub fn scan(&mut self, start: Timestamp) {
        for pid in self.sources.tracker.candidates() {
            self.sources.tracker.track_if_target(pid, start);
            if clock::now().since(self.last_batch) > 2 * SIDE_BAND_REST {
                self.follow_processes();
                // Nothing is final yet: the scan's records are older than any window.
                self.send(start);
            }
        }
        self.follow_processes();
    }

    pub fn start_sampling(&mut self) -> anyhow::Result<()> {
        self.records.push(Record::about(Pid(0), clock::now(), RecordKind::SamplingBegan));
        self.sources.tracepoints.enable()?;
        self.sources.sampler.start(&mut |record| self.records.push(record))
    }

    pub fn stop_sampling(&mut self) {
        self.sweep_waits(clock::now());
        self.sources.sampler.stop();
        let _ = self.sources.tracepoints.disable();
    }

    /// Tells the pipeline that no more is coming.
    pub fn into_sources(self) -> Sources {
        self.sources
    }

    pub fn note(&mut self, note: HostNote) {
        self.records.push(Record::about(Pid(0), clock::now(), RecordKind::Note(note.into())));
    }

    /// Sleeps until there is work, one of `others` is readable or `longest` has passed, and does the work.
    pub fn turn(&mut self, others: &[BorrowedFd<'_>], longest: Duration) {
        let now = clock::now();
        let rest = self.side_band_rests_until.since(now);
        let Sources { side_band, sampler, tracepoints, .. } = &self.sources;
        let rings: Vec<BorrowedFd<'_>> = sampler.fds().chain(tracepoints.fds()).collect();
        let notices = side_band.fds().filter(|_| rest.is_zero());
        let all = rings.iter().chain(others).copied().chain(notices);
        let mut fds: Vec<PollFd<'_>> = all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let due = self.last_batch + self.tick;
        let timeout = due.since(now).min(longest).min(if rest.is_zero() { Duration::MAX } else { rest });
        let _ = poll(&mut fds, PollTimeout::from(timeout.as_micros().div_ceil(1000) as u16));
        let is_ring_filling = fds[..rings.len()].iter().any(|fd| fd.any() == Some(true));

        let now = clock::now();
        if is_ring_filling || now >= due {
            self.collect(now);
        } else {
            self.follow_processes();
        }
    }

    /// Sends the pipeline all that has arrived by `now`.
    pub fn collect(&mut self, now: Timestamp) {
        self.follow_processes();
        let Sources { tracker, sampler, tracepoints, inbox, .. } = &mut self.sources;
        // A process that only turns up now may have run since the last batch.
        let since = self.last_batch - QUICK_TICK;
        let is_late = now.since(self.last_batch) > self.tick + STALL;
        sampler.set_shedding(self.gauges.sample_backlog.load(Relaxed) > self.sample_budget);
        if self.gauges.needs_whole_stacks.swap(false, Relaxed) {
            sampler.resend_stacks();
        }
        sampler.drain(&mut |pid| tracker.track_if_target(pid, since), &mut self.records);
        tracepoints.drain(&mut |pid| tracker.track_if_target(pid, since), &mut self.records);
        let has_code_changed = inbox.collect(now, &mut self.records);
        let expects_events = self.runtimes.as_ref().is_some_and(Runtimes::expects_events);
        self.tick = if has_code_changed || expects_events || sampler.takes_waits() { QUICK_TICK } else { SLOW_TICK };
        if now.since(self.last_tidy) >= TIDY_PERIOD {
            self.last_tidy = now;
            tracker.evict(since, now);
        }
        self.sweep_waits(now);
        // Whatever held us up held up the threads that read the runtimes, and they need time to catch up.
        if is_late {
            self.catching_up_until = now + CATCHING_UP;
        }
        if now >= self.catching_up_until {
            self.complete_until = now;
        }
        self.records.retain(|record| !record.is_sample() || self.sources.tracker.admit_sample(record, since));
        self.send(self.complete_until);
    }

    fn sweep_waits(&mut self, now: Timestamp) {
        if let Err(error) = self.sources.sampler.sweep_waits(now, &mut |record| self.records.push(record)) {
            self.note(HostNote::SleepersUnlisted(format!("{error:#}")));
        }
    }

    fn follow_processes(&mut self) {
        let notices = self.sources.side_band.drain();
        // Once a burst is over, another rest would only end in a wake-up for nothing.
        if clock::now().since(self.sources.side_band.newest()) < SIDE_BAND_REST / 2 {
            self.side_band_rests_until = clock::now() + SIDE_BAND_REST;
        }
        if !notices.is_empty() {
            self.sources.tracker.apply(notices);
        }
        for change in std::mem::take(&mut self.sources.tracker.changes) {
            match (change, &mut self.runtimes) {
                (TargetChange::Wanted(pid), _) => {
                    if let Err(error) = self.sources.sampler.want(pid) {
                        self.note(HostNote::FilterFull(error.to_string()));
                    }
                }
                (TargetChange::Unwanted(pid), _) => self.sources.sampler.forget(pid),
                (TargetChange::DotnetFound(pid), Some(runtimes)) => {
                    self.tick = QUICK_TICK;
                    runtimes.attach(pid);
                }
                (TargetChange::DotnetThreadStarted(pid, tid), Some(runtimes)) => runtimes.thread_started(pid, tid),
                (TargetChange::DotnetEnded(pid, _), Some(runtimes)) => runtimes.process_ended(pid),
                (TargetChange::MainThreadExited(_) | TargetChange::Exited(_), _) | (_, None) => {}
            }
        }
    }

    fn send(&mut self, time: Timestamp) {
        self.runtimes.iter_mut().for_each(Runtimes::keep_vigil);
        let tracker = &mut self.sources.tracker;
        let event_room = EVENT_BUDGET.saturating_sub(self.gauges.event_backlog.load(Relaxed));
        let (mut load, mut shed) = (BacklogBytes::default(), 0);
        self.records.retain_mut(|record| {
            match record.body {
                RecordKind::Event(_) if load.events > event_room => {
                    shed += 1;
                    return false;
                }
                // These have held since the process began, which must come first.
                RecordKind::Runtime(ref change)
                    if record.time == Timestamp(0) || matches!(change, RuntimeChange::Attaching) =>
                {
                    record.time = tracker.since(record.pid).unwrap_or(record.time);
                }
                _ => {}
            }
            load.add(record);
            true
        });
        let mut records = std::mem::take(&mut tracker.records);
        for record in &records {
            load.add(record);
        }
        records.append(&mut self.records);
        if shed > 0 {
            let lost = Record::about(Pid(0), time, RecordKind::Lost(Loss::EventsShed, shed));
            load.add(&lost);
            records.push(lost);
        }
        self.records.shrink_to(4096);
        self.gauges.add_backlog(&load);
        self.last_batch = clock::now();
        // If the pipeline has gone, the session finds out from its thread.
        let _ = self.batches.send(Batch { time, records });
    }
}
