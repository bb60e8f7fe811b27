//! Decides which traces a period needs, and reads no more than the heads of the others.

use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::clock_time::ClockTime;
use super::error::TimelineError;
use super::search::{Search, TraceFile};
use super::spans::TimelineWarning;
use super::survey::{Part, survey};
use crate::analysis::clock::{Precision, spell};

/// `--since` and `--until`.
#[derive(Debug, Default, Clone)]
pub struct Period {
    pub since: Option<ClockTime>,
    pub until: Option<ClockTime>,
}

/// What to read.
pub struct Choice {
    /// Oldest first, each trace once, and at least one.
    pub parts: Vec<Part>,
    /// The period, with the least and the greatest timestamp for an open end.
    pub wanted: Range<Timestamp>,
    pub warnings: Vec<TimelineWarning>,
}

impl Period {
    pub fn is_given(&self) -> bool {
        self.since.is_some() || self.until.is_some()
    }

    /// A time of day takes its date from the recorded time: the last that fits for the start, and the next for the end.
    fn resolve(&self, recorded: &Range<Timestamp>, warnings: &mut Vec<TimelineWarning>) -> Range<Timestamp> {
        let mut wanted = Timestamp::MIN..Timestamp::MAX;
        let mut last_of = |option, time: &ClockTime| {
            let found = time.occurrences(recorded);
            if found.first != found.last {
                warnings.push(TimelineWarning::RepeatedTime { option, chosen: found.last });
            }
            found.last
        };
        if let Some(since) = &self.since {
            wanted.start = last_of("--since", since);
        }
        match &self.until {
            Some(until) if self.since.is_some() => {
                wanted.end = until.occurrences(&(wanted.start..recorded.end.max(wanted.start))).first;
            }
            Some(until) => wanted.end = last_of("--until", until),
            None => {}
        }
        wanted
    }
}

/// The search must have found a file.
pub fn choose(mut search: Search, period: &Period) -> Result<Choice, TimelineError> {
    let mut files = std::mem::take(&mut search.files);
    files.sort_by(|a, b| (a.head.series(), a.head.start).cmp(&(b.head.series(), b.head.start)));
    let copies: Vec<_> = files.chunk_by(|a, b| a.head.header == b.head.header).collect();
    let is_continued =
        |index: usize| copies.get(index + 1).is_some_and(|next| next[0].head.follows(&copies[index][0].head));

    // Where a recording ends shows only inside its last file. Each other one ends where the next starts.
    let (inner, last): (Vec<_>, Vec<_>) = (0..copies.len()).partition(|&index| is_continued(index));
    let mut parts = Vec::new();
    survey_all(last.iter().flat_map(|&index| copies[index]), &mut search, &mut parts);
    let times = || files.iter().map(|file| file.head.start).chain(parts.iter().flat_map(|it| [it.head.start, it.end]));
    let recorded = times().min().unwrap_or_default()..times().max().unwrap_or_default();

    let mut warnings = Vec::new();
    let wanted = period.resolve(&recorded, &mut warnings);
    let is_needed =
        |&index: &usize| copies[index][0].head.start < wanted.end && copies[index + 1][0].head.start > wanted.start;
    survey_all(inner.into_iter().filter(is_needed).flat_map(|index| copies[index]), &mut search, &mut parts);
    if parts.is_empty()
        && let Some((name, problem)) = search.skipped.pop()
    {
        return Err(TimelineError::File { name, problem });
    }

    // Of a file that was copied while it grew, the longer copy counts.
    parts.sort_by(|a, b| (a.head.start, a.head.series(), b.size).cmp(&(b.head.start, b.head.series(), a.size)));
    parts.dedup_by(|a, b| a.head.header == b.head.header);
    // An idle process leaves no events, so a file may last longer than its events show.
    let next_start = |part: &Part| {
        let key = (part.head.series(), part.head.start);
        let next = files.get(files.partition_point(|file| (file.head.series(), file.head.start) <= key))?;
        next.head.follows(&part.head).then_some(next.head.start)
    };
    let lasts_into_period = |part: &Part| next_start(part).map_or(part.end >= wanted.start, |end| end > wanted.start);
    parts.retain(|part| part.head.start < wanted.end && lasts_into_period(part));
    if parts.is_empty() || wanted.is_empty() {
        return Err(why_empty(&wanted, &recorded));
    }
    warnings.extend(search.skipped.into_iter().map(|(name, problem)| TimelineWarning::Skipped { name, problem }));
    Ok(Choice { parts, wanted, warnings })
}

/// A flight recorder may have deleted a file since it was found.
fn survey_all<'a>(files: impl Iterator<Item = &'a TraceFile>, search: &mut Search, parts: &mut Vec<Part>) {
    for file in files {
        match survey(file, &mut search.spool) {
            Ok(found) => parts.extend(found),
            Err(problem) => search.skipped.push((file.name.clone(), problem)),
        }
    }
}

fn why_empty(wanted: &Range<Timestamp>, recorded: &Range<Timestamp>) -> TimelineError {
    let local = |moment: Timestamp| spell(&moment.to_zoned_datetime(TimeZone::system()), Precision::DateAndTime);
    let outside = |option: &str, moment| TimelineError::OutsideTrace {
        asked: format!("{option} {}", local(moment)),
        start: local(recorded.start),
        end: local(recorded.end),
    };
    if wanted.start > recorded.end {
        outside("--since", wanted.start)
    } else if wanted.is_empty() {
        TimelineError::Backwards { since: local(wanted.start), until: local(wanted.end) }
    } else if wanted.end <= recorded.start {
        outside("--until", wanted.end)
    } else {
        TimelineError::InGap { start: local(wanted.start), end: local(wanted.end) }
    }
}
