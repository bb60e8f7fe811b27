//! Takes in samples and waits.

use std::ops::Range;

use super::Loading;
use crate::analysis::event_types::Meaning;
use crate::analysis::origin::Origin;
use crate::analysis::sums::{Key, Total};
use crate::analysis::waiting::WaitKind;
use crate::nettrace::cursor::Cursor;
use crate::nettrace::reader::Event;

impl Loading<'_> {
    #[inline]
    pub(super) fn add_sample(&mut self, event: &Event<'_>, origin: Origin, meaning: Meaning) -> Option<()> {
        let process = &mut self.table.processes[origin.process];
        let thread = &mut self.table.threads[origin.thread];
        process.all_samples += 1;
        let is_collecting = process.gc.is_collecting(thread.tid);
        let has_backlog = process.vitals.has_backlog();
        if meaning == Meaning::ThreadSample
            && let Some(last) = thread.last_sampled.replace(origin.time)
        {
            thread.sample_intervals.add(Total { count: 1, amount: origin.time.saturating_sub(last) });
        }
        if meaning == Meaning::CpuSample && self.has_request_events {
            let stack = self.stack(event, origin);
            self.requests.sample(origin, stack, self.file.sample_period, is_collecting);
        }
        if let Some(key) = self.key(event, origin, is_collecting) {
            self.file.samples += 1;
            self.last_moments.sample(origin, key.stack);
            let sampled = origin.time.saturating_sub(self.file.sample_period)..origin.time;
            self.lock_holders.note_time(origin.thread, key.stack, sampled);
            if has_backlog {
                self.totals.backlog_samples.add(key, 1, 0);
            }
            match meaning {
                Meaning::CpuSample => self.totals.cpu_samples.add(key, 1, 0),
                _ => self.totals.thread_samples.add(key, 1, 0),
            }
        }
        Some(())
    }

    pub(super) fn add_wait(&mut self, event: &Event<'_>, origin: Origin) -> Option<()> {
        let mut fields = Cursor::new(event.payload);
        let length = self.file.nanoseconds(fields.varuint()?);
        let runnable = self.file.nanoseconds(fields.varuint().unwrap_or(0)).min(length);
        let count = fields.varuint().unwrap_or(1).max(1);

        // The row stands for `count` waits like the one that has just ended.
        let woken = origin.time.saturating_sub(runnable / count);
        let blocked = origin.time.saturating_sub(length / count)..woken;
        let gc = &self.table.processes[origin.process].gc;
        let kind = match self.table.threads[origin.thread].contention {
            _ if gc.explains_wait(&blocked) => Some(WaitKind::GcSuspension),
            Some(_) => Some(WaitKind::Lock),
            None => None,
        };
        let key = Key { thread: origin.thread as u32, stack: self.stack(event, origin), slice: 0, detail: kind };
        if blocked.start < self.window.end {
            self.table.threads[origin.thread].last_wait = Some(key.stack);
        }
        let process = &mut self.table.processes[origin.process];
        if self.table.threads[origin.thread].tid == process.pid {
            process.start_pause.note_wait_of_main_thread(blocked.clone(), key.stack);
        }
        self.lock_holders.note_time(origin.thread, key.stack, blocked.start..origin.time);
        if self.has_request_events {
            self.requests.wait(
                origin,
                key.stack,
                blocked.start..origin.time,
                count,
                kind == Some(WaitKind::GcSuspension),
            );
        }
        self.add_chosen_parts(key, blocked, count);
        self.add_chosen_parts(Key { detail: Some(WaitKind::RunQueue), ..key }, woken..origin.time, count);
        Some(())
    }

    /// Adds the parts of a wait that lie in the chosen time. It counts once, however many they are.
    fn add_chosen_parts(&mut self, key: Key<Option<WaitKind>>, mut span: Range<u64>, count: u64) {
        let mut uncounted = count;
        loop {
            let Some(part) = self.chosen.parts_of(span.clone()).next() else { return };
            span.start = part.end;
            self.spread_wait(key, part, count, std::mem::take(&mut uncounted));
        }
    }

    /// Adds `count` times a span to each slice that it touches, and `waits` to the number of waits.
    fn spread_wait(&mut self, key: Key<Option<WaitKind>>, span: Range<u64>, count: u64, waits: u64) {
        let last_slice = self.slice(span.end - 1);
        let mut start = span.start;
        for slice in self.slice(start)..=last_slice {
            let slice_end = self.window.start.saturating_add(self.slice_length.saturating_mul(u64::from(slice) + 1));
            let part = slice_end.min(span.end) - start;
            let waits = if slice == last_slice { waits } else { 0 };
            self.totals.waits.add(Key { slice, ..key }, waits, part.saturating_mul(count));
            start += part;
        }
    }
}
