//! Clock times as people type them. Letter case and stray spaces do not matter.

use std::ops::Range;

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp, ZonedDateTime};

/// `01/02/2026` is missing, since it is January in some countries and February in others.
const DATES: [&str; 7] = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %B %Y", "%d %b %Y", "%B %d, %Y", "%b %d, %Y"];
const TIMES: [&str; 5] = ["%I:%M:%S %p", "%I:%M %p", "%I %p", "%H:%M:%S%.f", "%H:%M"];
/// As in the names of rotated files.
const FILE_STAMP: &str = "%Y%m%d_%H%M%S";
/// As in the system's journal.
const DATE_WITHOUT_YEAR: &str = "%b %d";
const FORMS: &str = "write it as 03:10, '2026-12-26 03:10', 2026-12-26T03:10:00+01:00 or '10m ago'";
const DAY: SignedDuration = SignedDuration::from_hours(24);

/// A moment, or a time of day whose date only a trace can tell.
#[derive(Debug, Clone, PartialEq)]
pub enum ClockTime {
    Exact(Timestamp),
    OfDay(Time, TimeZone),
}

/// The moments that a time of day can stand for, earliest first: all that lie in a span, else the nearest one.
pub struct Occurrences {
    pub first: Timestamp,
    pub last: Timestamp,
}

impl ClockTime {
    /// A time without a zone is in that of `now`.
    pub fn parse(text: &str, now: &ZonedDateTime) -> Result<ClockTime, String> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        if let Some(moment) = absolute(&text).or_else(|| relative(&text, now)) {
            return Ok(ClockTime::Exact(moment));
        }
        if let Ok(stamp) = DateTime::strptime(FILE_STAMP, &text) {
            return in_zone(stamp, now.time_zone()).map(ClockTime::Exact);
        }
        if text.parse::<f64>().is_ok() {
            return Err(format!("it has no unit; {FORMS}, or count from the trace's start with --from and --to"));
        }
        let (date, rest) = split_date(&text, now);
        let (time, rest) = split_time(rest);
        let zone =
            || parse_zone(rest.trim(), now).ok_or_else(|| format!("`{}` is no time or zone; {FORMS}", rest.trim()));
        match (date, time) {
            (Some(date), time) => in_zone(date.to_datetime(time.unwrap_or(Time::MIN)), &zone()?).map(ClockTime::Exact),
            (None, Some(time)) => Ok(ClockTime::OfDay(time, zone()?)),
            (None, None) => Err(FORMS.into()),
        }
    }

    pub fn occurrences(&self, span: &Range<Timestamp>) -> Occurrences {
        let (time, zone) = match self {
            ClockTime::Exact(moment) => return Occurrences { first: *moment, last: *moment },
            ClockTime::OfDay(time, zone) => (*time, zone),
        };
        let mut moments = Vec::new();
        for edge in [span.start, span.end] {
            for days in -1..=1 {
                let Ok(near) = edge.checked_add(DAY * days) else { continue };
                // On the day that clocks go back, a time can come twice.
                let choices = zone.to_ambiguous_timestamp(zone.to_datetime(near).date().to_datetime(time));
                moments.extend(choices.earlier());
                moments.extend(choices.later());
            }
        }
        let distance = |moment: Timestamp| {
            span.start.duration_since(moment).max(moment.duration_since(span.end)).max(SignedDuration::ZERO)
        };
        let least = moments.iter().map(|&moment| distance(moment)).min();
        moments.retain(|&moment| Some(distance(moment)) == least);
        moments.sort();
        Occurrences { first: *moments.first().unwrap_or(&span.start), last: *moments.last().unwrap_or(&span.start) }
    }
}

/// RFC 3339, or Unix seconds as `@1700000000`.
fn absolute(text: &str) -> Option<Timestamp> {
    match text.strip_prefix('@') {
        Some(seconds) => Timestamp::from_second(seconds.parse().ok()?).ok(),
        None => text.parse().ok(),
    }
}

/// `now`, `10m ago`, or the `10m` and `-10m` of docker and journalctl.
fn relative(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let text = text.to_lowercase();
    if text == "now" {
        return Some(now.timestamp());
    }
    // jiff would take `03:10:00` for a duration.
    if text.contains(':') {
        return None;
    }
    let span: Span = text.trim_end_matches("ago").trim().parse().ok()?;
    Some(now.checked_sub(span.abs()).ok()?.timestamp())
}

/// What `format` reads from the start of the text, and the rest.
fn split<'a>(format: &str, text: &'a str) -> Option<(BrokenDownTime, &'a str)> {
    let (parts, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
    Some((parts, text.get(length..)?))
}

fn split_date<'a>(text: &'a str, now: &ZonedDateTime) -> (Option<Date>, &'a str) {
    let (word, after_word) = text.split_once(' ').unwrap_or((text, ""));
    let by_word = || match word.to_lowercase().as_str() {
        "today" => Some((now.date(), after_word)),
        "yesterday" => Some((now.date().yesterday().ok()?, after_word)),
        _ => None,
    };
    let by_format = |format: &&str| {
        let (parts, rest) = split(format, text)?;
        // `%Y` also takes the 12 of `12/11/10`.
        Some((parts.to_date().ok().filter(|date| date.year() >= 1000)?, rest))
    };
    let in_past_year = || {
        let (parts, rest) = split(DATE_WITHOUT_YEAR, text)?;
        let in_year = |year| Date::new(year, parts.month()?, parts.day()?).ok().filter(|&date| date <= now.date());
        Some((in_year(now.year()).or_else(|| in_year(now.year() - 1))?, rest))
    };
    match by_word().or_else(|| DATES.iter().find_map(by_format)).or_else(in_past_year) {
        Some((date, rest)) => (Some(date), rest.trim_start_matches([' ', ',', 'T', 't'])),
        None => (None, text),
    }
}

fn split_time(text: &str) -> (Option<Time>, &str) {
    let by_format = |format: &&str| {
        let (parts, rest) = split(format, text)?;
        let is_inside_word = format.ends_with("%p") && rest.starts_with(char::is_alphabetic);
        // As the `Am` of `03:10 America/Lima` is.
        if is_inside_word { None } else { Some((Some(parts.to_time().ok()?), rest)) }
    };
    TIMES.iter().find_map(by_format).unwrap_or((None, text))
}

fn parse_zone(text: &str, now: &ZonedDateTime) -> Option<TimeZone> {
    let upper = text.to_uppercase();
    let after_utc = ["UTC", "GMT", "Z"].iter().find_map(|name| upper.strip_prefix(name));
    let offset = after_utc.unwrap_or(&upper);
    match offset {
        _ if text.is_empty() => Some(now.time_zone().clone()),
        "" => Some(TimeZone::UTC),
        _ if offset.starts_with(['+', '-']) => {
            let by_format = |format: &&str| BrokenDownTime::parse(format, offset).ok()?.offset();
            ["%:z", "%z", "%:::z"].iter().find_map(by_format).map(TimeZone::fixed)
        }
        _ => own_abbreviation(&upper, now).or_else(|| TimeZone::get(text).ok()),
    }
}

/// Abbreviations are not unique, so only those that reports print here are known.
fn own_abbreviation(name: &str, now: &ZonedDateTime) -> Option<TimeZone> {
    (0..4).find_map(|quarter| {
        let info = now.time_zone().to_offset_info(now.timestamp().checked_sub(DAY * 91 * quarter).ok()?);
        info.abbreviation().eq_ignore_ascii_case(name).then(|| TimeZone::fixed(info.offset()))
    })
}

fn in_zone(time: DateTime, zone: &TimeZone) -> Result<Timestamp, String> {
    zone.to_ambiguous_timestamp(time)
        .unambiguous()
        .map_err(|_| format!("a change of the clocks skips or repeats that time; add its offset, as in {time}+01:00"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn moment(text: &str) -> Timestamp {
        text.parse().unwrap()
    }

    fn now() -> ZonedDateTime {
        moment("2026-12-27T09:00:00Z").to_zoned_datetime(TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap())
    }

    fn resolve(text: &str, [start, end]: [&str; 2]) -> [Timestamp; 2] {
        let time = ClockTime::parse(text, &now()).unwrap_or_else(|error| panic!("{text}: {error}"));
        let found = time.occurrences(&(moment(start)..moment(end)));
        [found.first, found.last]
    }

    #[test]
    fn each_way_to_type_a_moment_gives_that_moment() {
        let forms = "03:10|3:10| 03:10:00 |03:10:00.000|3:10am|3:10 AM|02:10Z|02:10 utc|04:10+02:00|04:10 +0200|\
            04:10 UTC+02|03:10 CET|04:10 cest|2026-12-26 03:10|2026-12-26T03:10|2026-12-26  3:10:00 CET|\
            2026/12/26 03:10|26.12.2026, 03:10|26 Dec 2026 03:10|December 26, 2026 3:10 am|Dec 26 03:10:00|\
            2026-12-26T02:10:00Z|2026-12-26t03:10:00+01:00|2026-12-26 03:10:00+01|20261226_031000|Yesterday 03:10|\
            @1798251000|30h 50m ago|1 day 6 hours 50 minutes ago|1850M AGO|-1850m|1850min|21:10 America/Lima";
        for text in forms.split('|') {
            let found = resolve(text, ["2026-12-26T00:00:00Z", "2026-12-26T06:00:00Z"]);
            assert_eq!(found, [moment("2026-12-26T02:10:00Z"); 2], "{text}");
        }
    }

    #[test]
    fn a_time_of_day_takes_its_date_from_the_trace() {
        let night = ["2026-03-01T22:00:00Z", "2026-03-02T01:00:00Z"];
        assert_eq!(resolve("23:50", night), [moment("2026-03-01T22:50:00Z"); 2]);
        assert_eq!(resolve("00:10", night), [moment("2026-03-01T23:10:00Z"); 2]);
        assert_eq!(resolve("5am", night), [moment("2026-03-02T04:00:00Z"); 2]);
        assert_eq!(resolve("10pm", night), [moment("2026-03-01T21:00:00Z"); 2]);
        let week = ["2026-03-01T22:00:00Z", "2026-03-08T01:00:00Z"];
        assert_eq!(resolve("12:00", week), ["2026-03-02T11:00:00Z", "2026-03-07T11:00:00Z"].map(moment));
        let clocks_go_back = ["2026-10-25T00:00:00Z", "2026-10-25T03:00:00Z"];
        assert_eq!(resolve("02:30", clocks_go_back), ["2026-10-25T00:30:00Z", "2026-10-25T01:30:00Z"].map(moment));
    }

    #[test]
    fn what_could_mean_two_things_is_refused_with_the_fix() {
        let forms = "|10|3.10|01/02/2026|12/11/10 03:10|25:00|03:61|03:10:99|2026-02-30|03:10 IST|03:10 or so|\
            2026-10-25 02:30|2026-03-29 02:30|00:10:00 ago";
        for text in forms.split('|') {
            let error = ClockTime::parse(text, &now()).expect_err(text);
            assert!(error.contains("write it as") || error.contains("add its offset"), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_text_gives_a_panic(text in "[0-9:./@ TZapmdgoy+-]{0,22}|\\PC{0,8}") {
            if let Ok(time) = ClockTime::parse(&text, &now()) {
                time.occurrences(&(Timestamp::MIN..Timestamp::MAX));
            }
        }
    }
}
