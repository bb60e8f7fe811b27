//! Empties the sources into batches for the pipeline, and sheds load when it falls behind.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::shedding::Shedding;
use crate::model::{HostNote, Pid, Timestamp};
use crate::pipeline::{BacklogBytes, Batch, Gauges, WINDOW_DELAY};
use crate::record::{Record, RecordKind, RuntimeChange};
use crate::source::inbox::Inbox;
use crate::source::runtime::{Runtimes, StopReason};
use crate::source::sampler::Sampler;
use crate::source::side_band::SideBand;
use crate::source::tracepoints::Tracepoints;
use crate::source::tracker::{Ending, TargetChange, Tracker};
use crate::source::vitals::{Vitals, exit_records};
use crate::sys::clock;

/// Every wake-up finds the caches cold, so they are rare while there are only CPU samples.
const SLOW_TICK: Duration = Duration::from_millis(250);
/// For a recording that is meant to be left on, whose few samples cost less than the wake-ups.
const SPARSE_TICK: Duration = Duration::from_millis(500);
/// A new method's unwind info and a waiting thread's stack are soon gone, and events come in bursts.
const QUICK_TICK: Duration = Duration::from_millis(100);
/// Side-band records wake us at once, since a short process is soon gone, and then wait this long for more.
const SIDE_BAND_REST: Duration = Duration::from_millis(10);
/// A batch that is this late was held up.
const STALL: Duration = Duration::from_millis(200);
const CATCHING_UP: Duration = Duration::from_millis(300);
const TIDY_PERIOD: Duration = Duration::from_secs(1);

/// The sources that are read on the session's thread.
pub struct Sources {
    pub side_band: SideBand,
    pub tracker: Tracker,
    pub sampler: Sampler,
    pub tracepoints: Tracepoints,
    pub inbox: Inbox,
    pub vitals: Option<Vitals>,
}

pub struct Collector {
    pub sources: Sources,
    pub runtimes: Option<Runtimes>,
    /// Only a few samples and events a second were asked for.
    pub is_sparse: bool,
    batches: Sender<Batch>,
    gauges: Arc<Gauges>,
    shedding: Shedding,
    /// The CPUs that could not be opened when they came online.
    refused_cpus: Vec<u32>,
    is_sampling: bool,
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
        shedding: Shedding,
    ) -> Collector {
        let now = clock::now();
        Collector {
            sources,
            runtimes: Some(runtimes),
            is_sparse: false,
            batches,
            gauges,
            shedding,
            refused_cpus: Vec::new(),
            is_sampling: false,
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
                // Nothing can be older than the scan's records, so they need not pile up in the window.
                self.send(start + WINDOW_DELAY);
            }
        }
        self.follow_processes();
    }

    pub fn start_sampling(&mut self) -> anyhow::Result<()> {
        self.records.push(Record::about(Pid(0), clock::now(), RecordKind::SamplingBegan));
        self.is_sampling = true;
        self.read_vitals();
        self.last_tidy = clock::now();
        self.sources.tracepoints.enable()?;
        self.sources.sampler.start(&mut |record| self.records.push(record))
    }

    pub fn stop_sampling(&mut self) {
        self.sweep_waits(clock::now());
        self.is_sampling = false;
        self.sources.vitals = None;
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

    pub fn add(&mut self, record: Record) {
        self.records.push(record);
    }

    /// Sleeps until there is work, one of `others` is readable or `longest` has passed, and does the work.
    pub fn turn(&mut self, others: &[BorrowedFd<'_>], longest: Duration) {
        let now = clock::now();
        let rest = self.side_band_rests_until.since(now);
        let Sources { side_band, sampler, tracepoints, .. } = &self.sources;
        let rings: Vec<BorrowedFd<'_>> = sampler.fds().chain(tracepoints.fds()).collect();
        let notices = side_band.fds().filter(|_| rest.is_zero() && !self.shedding.sheds_facts());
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
        sampler.set_shedding(self.shedding.sheds_samples());
        if self.gauges.needs_whole_stacks.swap(false, Relaxed) {
            sampler.resend_stacks();
        }
        sampler.drain(&mut |pid| tracker.track_if_target(pid, since), &mut self.records);
        tracepoints.drain(&mut |pid| tracker.track_if_target(pid, since), &mut self.records);
        let has_code_changed = inbox.collect(now, &mut self.records);

        if now.since(self.last_tidy) >= TIDY_PERIOD {
            self.last_tidy = now;
            tracker.evict(since, now);
            self.reopen_cpus(now - 2 * TIDY_PERIOD);
            self.read_vitals();
        }
        self.tick = self.next_tick(has_code_changed);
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

    fn next_tick(&self, has_code_changed: bool) -> Duration {
        if has_code_changed || self.sources.sampler.takes_waits() {
            QUICK_TICK
        } else if self.is_sparse {
            SPARSE_TICK
        } else if self.runtimes.as_ref().is_some_and(Runtimes::expects_events) {
            QUICK_TICK
        } else {
            SLOW_TICK
        }
    }

    fn sweep_waits(&mut self, now: Timestamp) {
        if let Err(error) = self.sources.sampler.sweep_waits(now, &mut |record| self.records.push(record)) {
            self.note(HostNote::SleepersUnlisted(format!("{error:#}")));
        }
    }

    fn read_vitals(&mut self) {
        if let Some(vitals) = self.sources.vitals.as_ref().filter(|_| self.is_sampling) {
            vitals.read(self.sources.tracker.list_living());
        }
    }

    fn reopen_cpus(&mut self, missed_from: Timestamp) {
        let mut cpus = self.sources.side_band.cpus_to_reopen();
        cpus.retain(|cpu| !self.refused_cpus.contains(cpu));
        for cpu in cpus {
            let followed = self.sources.side_band.reopen_cpu(cpu, missed_from).map_err(anyhow::Error::from);
            match followed.and_then(|()| self.sources.sampler.reopen_cpu(cpu)) {
                Ok(()) => self.note(HostNote::CpuCameOnline(cpu)),
                Err(error) => {
                    self.refused_cpus.push(cpu);
                    self.note(HostNote::CpuNotRecorded { cpu, error: format!("{error:#}") });
                }
            }
        }
    }

    fn follow_processes(&mut self) {
        // Rings that are left alone overflow, and `/proc` is read again once there is room.
        let notices = if self.shedding.sheds_facts() { Vec::new() } else { self.sources.side_band.drain() };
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
                (TargetChange::DotnetEnded(pid, ending), Some(runtimes)) => {
                    runtimes.process_ended(pid, stop_reason(ending))
                }
                (TargetChange::Exited(target), _) => {
                    let records = exit_records(target, &mut self.sources.sampler);
                    if self.is_sampling {
                        self.records.extend(records);
                    }
                }
                (_, None) => {}
            }
        }
    }

    fn send(&mut self, time: Timestamp) {
        if let Some(runtimes) = &mut self.runtimes {
            runtimes.show_alive();
        }
        self.shedding.apply(&mut self.records, time);
        let tracker = &mut self.sources.tracker;
        for record in &mut self.records {
            // These have held since the process began, which must come first.
            if let RecordKind::Runtime(change) = &record.body
                && (record.time == Timestamp(0) || matches!(change, RuntimeChange::Attaching))
            {
                record.time = tracker.since(record.pid).unwrap_or(record.time);
            }
        }
        let mut records = std::mem::take(&mut tracker.records);
        records.append(&mut self.records);
        let mut load = BacklogBytes::default();
        for record in &records {
            load.add(record);
        }
        self.records.shrink_to(4096);
        self.gauges.add_backlog(&load);
        self.last_batch = clock::now();
        // If the pipeline has gone, the session finds out from its thread.
        let _ = self.batches.send(Batch { time, records });
    }
}

fn stop_reason(ending: Ending) -> StopReason {
    match ending {
        Ending::Exited => StopReason::Exited,
        Ending::Executed => StopReason::Executed,
        Ending::NoLongerTarget => StopReason::NoLongerTarget,
    }
}
