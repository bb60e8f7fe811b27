//! Spells a trace's times as the local clock showed them, always with their zone.

use std::ops::Range;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ZonedDateTime};

/// How much of a moment is spelled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    DateAndTime,
    Time,
    /// RFC 3339, with milliseconds.
    Exact,
}

/// The local time at the start of a trace.
#[derive(Debug, Clone)]
pub struct Clock {
    pub start: Timestamp,
    pub zone: TimeZone,
}

impl Clock {
    /// `started` is in RFC 3339. The zone is that of `TZ`, or else the system's.
    pub fn local(started: &str) -> Clock {
        Clock { start: started.parse().unwrap_or_default(), zone: TimeZone::system() }
    }

    /// The moment that is so many nanoseconds into the trace.
    pub fn at(&self, time: u64) -> ZonedDateTime {
        let elapsed = SignedDuration::from_nanos(i64::try_from(time).unwrap_or(i64::MAX));
        self.start.checked_add(elapsed).unwrap_or(Timestamp::MAX).to_zoned_datetime(self.zone.clone())
    }

    pub fn spell(&self, time: u64, precision: Precision) -> String {
        spell(&self.at(time), precision)
    }

    /// A heading has the date, which is enough for the times under it if its span lies within one day.
    pub fn precision_within(&self, span: &Range<u64>) -> Precision {
        let is_one_day = self.at(span.start).date() == self.at(span.end).date();
        if is_one_day { Precision::Time } else { Precision::DateAndTime }
    }

    /// `2026-12-26 03:10:05 to 03:20:00 CET`. The end has its date only if that is another, and is left out if it
    /// is in the same second.
    pub fn spell_span(&self, span: &Range<u64>, precision: Precision) -> String {
        let start = self.at(span.start);
        let end = self.at(span.end);
        let first = spell(&start, precision);
        let last = spell(&end, if start.date() == end.date() { Precision::Time } else { precision });
        if first.ends_with(&last) {
            return first;
        }
        let shared_zone = format!(" {}", end.strftime("%Z"));
        format!("{} to {last}", first.strip_suffix(&shared_zone).unwrap_or(&first))
    }
}

pub fn spell(moment: &ZonedDateTime, precision: Precision) -> String {
    let format = match precision {
        Precision::DateAndTime => "%Y-%m-%d %H:%M:%S %Z",
        Precision::Time => "%H:%M:%S %Z",
        Precision::Exact => "%Y-%m-%dT%H:%M:%S%.3f%:z",
    };
    moment.strftime(format).to_string()
}

#[test]
fn a_span_names_each_date_and_zone_once() -> Result<(), jiff::Error> {
    const HOUR: u64 = 3_600_000_000_000;
    let clock = Clock { start: "2026-10-24T20:00:00Z".parse()?, zone: TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3")? };
    assert_eq!(clock.spell_span(&(0..HOUR), Precision::DateAndTime), "2026-10-24 22:00:00 to 23:00:00 CEST");
    let night = clock.spell_span(&(0..8 * HOUR), Precision::DateAndTime);
    assert_eq!(night, "2026-10-24 22:00:00 CEST to 2026-10-25 05:00:00 CET");
    assert_eq!(clock.spell_span(&(5..9), Precision::Time), "22:00:00 CEST");
    assert_eq!(clock.spell(1_000_000, Precision::Exact), "2026-10-24T22:00:00.001+02:00");
    Ok(())
}
