//! Reads one file after another, and places each on the first one's clock.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Loading;
use crate::analysis::lock_holders::LockHolders;
use crate::analysis::order::TimeOrder;
use crate::analysis::time_spans::TimeSpans;
use crate::nettrace::reader::{Block, Event, Header, ReadError, Reader};
use crate::nettrace::vocabulary::SAMPLING_RATE_KEY;

/// A file's writer decides how many stacks lie between its sequence points.
const TABLE_LIMIT: usize = 2 << 30;
const DEFAULT_SAMPLE_PERIOD: u64 = 1_000_000;
/// Wall clocks and ticks that agree this closely are of one boot, and files this close are of one recording.
const SLACK: u64 = 1_000_000_000;
/// The count that says how many files of its recording precede a file.
const EARLIER_FILES: &str = "files.earlier";

/// What one file added to a trace.
pub struct FileRead {
    /// The time in which it was being recorded.
    pub recorded: Range<u64>,
    /// Its samples in the chosen time.
    pub samples: u64,
}

/// The file in hand. Times are nanoseconds from the start of the trace.
#[derive(Default)]
pub struct File {
    pub header: Header,
    /// The time of its header.
    offset: u64,
    /// Where its schemas begin among those of all files.
    pub first_type: usize,
    /// Something may have happened between its host's previous file and it.
    pub follows_gap: bool,
    pub sample_period: u64,
    pub samples: u64,
    pub last_time: u64,
    /// When sampling went live, and when it ended, where the file says so.
    pub started: Option<u64>,
    pub stopped: Option<u64>,
    pub counts: BTreeMap<String, u64>,
}

/// What the files that have been read add up to.
#[derive(Default)]
pub struct Files {
    pub first_header: Option<Header>,
    /// That of the first file with samples in the chosen time.
    pub sample_period: Option<u64>,
    pub recorded: TimeSpans,
    pub last_time: u64,
    /// By host: when its last file ended, and that file's place in its recording.
    last_of_host: FxHashMap<String, (u64, u64)>,
}

impl File {
    #[inline]
    pub fn time_of(&self, ticks: u64) -> u64 {
        self.nanoseconds(ticks.saturating_sub(self.header.start_ticks)).saturating_add(self.offset)
    }

    #[inline]
    pub fn nanoseconds(&self, ticks: u64) -> u64 {
        nanoseconds(&self.header, ticks)
    }
}

impl Loading<'_> {
    /// Reads a stream up to its end marker. Streams must come oldest first.
    ///
    /// `name` goes into a warning about damage, and `host` into the names of processes: both are empty where there
    /// is only one. Events that `keep` refuses are ignored.
    pub fn read(
        &mut self,
        input: impl Read,
        name: &str,
        host: &str,
        mut keep: impl FnMut(&Event<'_>) -> bool,
    ) -> Result<FileRead, ReadError> {
        let mut reader = Reader::new(input)?.with_table_limit(TABLE_LIMIT);
        self.begin_file(reader.header().clone(), host);
        let mut order = TimeOrder::default();
        let mut is_cut = false;
        while !self.is_stopped {
            let block = reader.read_block(|event| {
                if keep(event) {
                    order.push(event, &mut |event| self.add(event));
                }
            });
            match block {
                Ok(Block::Events | Block::Definitions) => continue,
                Ok(Block::SequencePoint) => {}
                Ok(Block::End) => break,
                Err(error) => {
                    is_cut = matches!(error, ReadError::Truncated { .. });
                    self.integrity.damage.push((name.to_owned(), error.to_string()));
                    break;
                }
            }
            order.flush(&mut |event| self.add(event));
            self.code.forget_stack_keys();
        }
        order.flush(&mut |event| self.add(event));
        self.integrity.sequence_gaps = self.integrity.sequence_gaps.saturating_add(reader.lost_events());
        Ok(self.end_file(host, is_cut))
    }

    fn begin_file(&mut self, header: Header, host: &str) {
        let offset = distance(self.files.first_header.get_or_insert_with(|| header.clone()), &header);
        let previous_end = self.files.last_of_host.get(host).map(|&(end, _)| end);
        let period = header.property(SAMPLING_RATE_KEY).and_then(|text| text.parse().ok());
        self.file = File {
            offset,
            first_type: self.handlings.len(),
            follows_gap: previous_end.is_some_and(|end| offset > end.saturating_add(SLACK)),
            sample_period: period.filter(|&period| period > 0).unwrap_or(DEFAULT_SAMPLE_PERIOD),
            last_time: offset,
            header,
            ..File::default()
        };
        self.table.begin_file(host);
        for thread in &mut self.table.threads {
            thread.last_sampled = None;
            if self.file.follows_gap {
                thread.contention = None;
            }
        }
        if self.file.follows_gap {
            self.lock_holders = LockHolders::default();
        }
        self.open_starts = 0;
        for index in self.table.living() {
            let process = &mut self.table.processes[index];
            if self.file.follows_gap {
                process.gc.interrupt();
                process.jit.interrupt();
                self.requests.interrupt(index);
                process.open_starts = 0;
            }
            self.open_starts += process.open_starts;
        }
        if self.open_starts > 0 {
            self.open_span(offset);
        }
    }

    fn end_file(&mut self, host: &str, is_cut: bool) -> FileRead {
        let (file, files) = (&mut self.file, &mut self.files);
        let place = file.counts.get(EARLIER_FILES).copied().unwrap_or(0);
        let end = file.stopped.unwrap_or(file.last_time);
        let start = match files.last_of_host.insert(host.to_owned(), (end, place)) {
            // An idle process writes no rows, so a rotation's files can seem to lie apart.
            Some((previous_end, previous)) if place.checked_sub(1) == Some(previous) => previous_end.min(file.offset),
            _ => file.started.unwrap_or(file.offset),
        };
        files.recorded.add(start..end);
        files.last_time = files.last_time.max(file.last_time);
        if file.samples > 0 {
            let period = *files.sample_period.get_or_insert(file.sample_period);
            self.integrity.has_mixed_rates |= period != file.sample_period;
        }
        for (name, count) in std::mem::take(&mut file.counts) {
            let total = self.integrity.counts.entry(name).or_default();
            *total = total.saturating_add(count);
        }
        if self.open_starts > 0 {
            self.chosen.end_at(file.last_time.saturating_add(1));
        }
        // A runtime's own stream breaks off when its process dies.
        if is_cut && file.header.version < 6 {
            for index in self.table.living() {
                self.table.processes[index].exited = Some(file.last_time);
            }
        }
        self.code.end_file();
        FileRead { recorded: start..end, samples: file.samples }
    }
}

#[inline]
fn nanoseconds(header: &Header, ticks: u64) -> u64 {
    match header.ticks_per_second {
        1_000_000_000 => ticks,
        frequency => u64::try_from(u128::from(ticks) * 1_000_000_000 / u128::from(frequency)).unwrap_or(u64::MAX),
    }
}

/// The nanoseconds from one header to a later one. Ticks are finer than the wall clock, but start again at each boot.
fn distance(first: &Header, later: &Header) -> u64 {
    let by_ticks = nanoseconds(later, later.start_ticks).saturating_sub(nanoseconds(first, first.start_ticks));
    let by_wall = || Some(u64::try_from(wall_time(later)?.duration_since(wall_time(first)?).as_nanos()).unwrap_or(0));
    match by_wall() {
        Some(by_wall) if by_wall.abs_diff(by_ticks) > SLACK => by_wall,
        _ => by_ticks,
    }
}

fn wall_time(header: &Header) -> Option<jiff::civil::DateTime> {
    start_time(header).trim_end_matches('Z').parse().ok()
}

/// In RFC 3339.
pub fn start_time(header: &Header) -> String {
    let [year, month, _weekday, day, hour, minute, second, millisecond] = header.start_utc;
    format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{millisecond:03}Z")
}
