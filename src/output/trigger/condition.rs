//! The conditions of `--when`, as people type them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

const EXAMPLES: &str = "write it as 'cpu>80% for 10s', 'rss>2GiB', 'gc-pause>200ms', 'request>2s', \
                        'exceptions>100/s', 'counter:NAME>N' or crash, in quotes, since a shell reads > itself";

/// What is watched in each target, with its threshold.
#[derive(Debug, Clone, PartialEq)]
pub enum Test {
    CpuPercent(f64),
    ResidentBytes(u64),
    GcPause(Duration),
    Request(Duration),
    ExceptionsPerSecond(f64),
    Counter { name: String, above: f64 },
    Crash,
}

/// One `--when`.
#[derive(Debug, Clone, PartialEq)]
pub struct Condition {
    pub test: Test,
    /// How long a level must hold.
    pub lasting: Duration,
    typed: String,
}

impl fmt::Display for Condition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.typed)
    }
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(typed: &str) -> Result<Condition, String> {
        let typed = typed.trim();
        let (test, lasting) = match typed.to_ascii_lowercase().rfind(" for ") {
            Some(at) => (&typed[..at], Some(duration(&typed[at + " for ".len()..]).ok_or(EXAMPLES)?)),
            None => (typed, None),
        };
        let test = parse_test(test).ok_or(EXAMPLES)?;
        if lasting.is_some() && matches!(test, Test::GcPause(_) | Test::Request(_) | Test::Crash) {
            return Err(
                "only cpu, rss, exceptions and counters are levels that can last, as in 'cpu>80% for 10s'".into()
            );
        }
        Ok(Condition { test, lasting: lasting.unwrap_or_default(), typed: typed.to_owned() })
    }
}

fn parse_test(text: &str) -> Option<Test> {
    let Some((subject, threshold)) = text.rsplit_once('>') else {
        return text.trim().eq_ignore_ascii_case("crash").then_some(Test::Crash);
    };
    let threshold = threshold.trim().to_ascii_lowercase();
    if let Some((kind, name)) = subject.split_once(':') {
        let is_counter = kind.trim().eq_ignore_ascii_case("counter") && !name.trim().is_empty();
        return Some(Test::Counter { name: name.trim().to_owned(), above: number(&threshold).filter(|_| is_counter)? });
    }
    let amount = |unit: &str| number(threshold.strip_suffix(unit)?).filter(|&amount| amount >= 0.0);
    Some(match subject.trim().to_ascii_lowercase().replace(['_', '-', ' '], "").as_str() {
        "cpu" => Test::CpuPercent(amount("%")?),
        // A bare number would be bytes, which nobody means.
        "rss" if number(&threshold).is_none() => Test::ResidentBytes(threshold.parse::<bytesize::ByteSize>().ok()?.0),
        "gcpause" => Test::GcPause(duration(&threshold)?),
        "request" | "requests" => Test::Request(duration(&threshold)?),
        "exceptions" | "exception" => Test::ExceptionsPerSecond(amount("/s")?),
        _ => return None,
    })
}

fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

fn duration(text: &str) -> Option<Duration> {
    humantime::parse_duration(&text.trim().to_ascii_lowercase()).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn conditions_are_read_in_any_case_and_spacing() {
        let read = |text: &str| text.parse::<Condition>().map(|it| (it.test, it.lasting.as_secs()));
        assert_eq!(read(" CPU > 80 % FOR 10S"), Ok((Test::CpuPercent(80.0), 10)));
        assert_eq!(read("rss>1.5 GiB"), Ok((Test::ResidentBytes(3 << 29), 0)));
        assert_eq!(read("gc_pause>0.2s"), Ok((Test::GcPause(Duration::from_millis(200)), 0)));
        assert_eq!(read("exceptions>100/s for 1m"), Ok((Test::ExceptionsPerSecond(100.0), 60)));
        assert_eq!(read("counter:Shop.Queue>-1"), Ok((Test::Counter { name: "Shop.Queue".into(), above: -1.0 }, 0)));
        assert_eq!(read("Crash"), Ok((Test::Crash, 0)));
        for text in ["cpu", "cpu>80", "cpu<5%", "rss>2", "request>2", "crash for 1s", "counter:>1", "cpu>nan%"] {
            assert!(read(text).is_err_and(|why| why.contains("cpu>80%")), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::dotnet::testing::seeded())]

        #[test]
        fn any_text_is_refused_or_shown_as_typed(text in "(cpu|rss|counter:|İ|>| for |[0-9]|%|s|GiB|\\PC){0,8}") {
            if let Ok(condition) = text.parse::<Condition>() {
                prop_assert_eq!(condition.to_string(), text.trim());
            }
        }
    }
}
