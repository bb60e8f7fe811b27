//! Parts of a trace's time: those that were recorded, or those that a filter chooses.

use std::ops::Range;

/// Spans in nanoseconds. They are in order, and neither overlap nor touch.
#[derive(Debug, Default, Clone)]
pub struct TimeSpans(Vec<Range<u64>>);

impl TimeSpans {
    pub fn of(span: Range<u64>) -> TimeSpans {
        let mut spans = TimeSpans::default();
        spans.add(span);
        spans
    }

    pub fn add(&mut self, span: Range<u64>) {
        if span.is_empty() {
            return;
        }
        let first = self.0.partition_point(|old| old.end < span.start);
        let after = self.0.partition_point(|old| old.start <= span.end);
        let joined = self.0[first..after].iter().fold(span, |all, old| all.start.min(old.start)..all.end.max(old.end));
        self.0.splice(first..after, [joined]);
    }

    /// Drops all that lies at or after `time`.
    pub fn end_at(&mut self, time: u64) {
        self.0.truncate(self.0.partition_point(|span| span.start < time));
        if let Some(last) = self.0.last_mut() {
            last.end = last.end.min(time);
        }
    }

    #[inline]
    pub fn contains(&self, time: u64) -> bool {
        self.0.get(self.0.partition_point(|span| span.end <= time)).is_some_and(|span| span.start <= time)
    }

    /// The parts of `span` that lie in these spans.
    pub fn parts_of(&self, span: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let first = self.0.partition_point(|own| own.end <= span.start);
        let parts = self.0[first..].iter().map(move |own| own.start.max(span.start)..own.end.min(span.end));
        parts.take_while(|part| !part.is_empty())
    }

    /// How many nanoseconds of `span` lie in these spans.
    pub fn overlap(&self, span: Range<u64>) -> u64 {
        self.parts_of(span).map(|part| part.end - part.start).sum()
    }

    pub fn intersection(&self, other: &TimeSpans) -> TimeSpans {
        TimeSpans(other.0.iter().flat_map(|span| self.parts_of(span.clone())).collect())
    }

    pub fn length(&self) -> u64 {
        self.overlap(0..u64::MAX)
    }
}

#[test]
fn spans_join_in_any_order_and_cut_what_crosses_them() {
    let mut spans = TimeSpans::default();
    for span in [50..60, 10..20, 30..40, 15..30, 70..70] {
        spans.add(span);
    }
    assert_eq!(Vec::from_iter(spans.parts_of(35..55)), [35..40, 50..55]);
    assert_eq!([9, 10, 39, 40].map(|time| spans.contains(time)), [false, true, true, false]);
    spans.end_at(52);
    assert_eq!(spans.length(), 32);
}
