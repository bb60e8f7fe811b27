//! Durations and sizes as people type them. Letter case and stray spaces do not matter.

use std::time::Duration;

pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_lowercase();
    let parsed = match text.matches(':').count() {
        // dotnet-trace reads `30` as days and `00:30` as hours and minutes, which few people mean.
        0 if text.parse::<f64>().is_ok() => return Err(format!("it needs a unit, as in {text}s or {text}m")),
        1 => return Err(format!("it could be hours or minutes; write 00:{text} or {text}:00")),
        0 => humantime::parse_duration(&text.replace(' ', "")).ok(),
        _ => clock_duration(&text),
    };
    match parsed {
        Some(Duration::ZERO) => Err("it must be longer than zero".into()),
        parsed => parsed.ok_or_else(|| "write it as 30s, 5m, 1h30m or dd:hh:mm:ss".into()),
    }
}

/// `[dd:]hh:mm:ss[.fff]`, or .NET's `dd.hh:mm:ss`.
fn clock_duration(text: &str) -> Option<Duration> {
    let (larger, seconds) = text.rsplit_once(':')?;
    let mut total = Duration::try_from_secs_f64(seconds.trim().parse().ok()?).ok()?;
    let mut parts = larger.rsplit([':', '.']);
    for (unit, part) in [60, 3600, 86_400].into_iter().zip(&mut parts) {
        total = total.checked_add(Duration::from_secs(u64::from(part.trim().parse::<u32>().ok()?) * unit))?;
    }
    parts.next().is_none().then_some(total)
}

pub fn size(text: &str) -> Result<u64, String> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let scale = match unit.trim().as_bytes() {
        b"" | b"b" => Some(1.0),
        [prefix, rest @ ..] => b"kmgt".iter().position(|known| known == prefix).and_then(|power| match rest {
            b"" | b"i" | b"ib" => Some(1024_f64.powi(power as i32 + 1)),
            b"b" => Some(1000_f64.powi(power as i32 + 1)),
            _ => None,
        }),
    };
    let bytes = number.parse::<f64>().ok().zip(scale).map(|(number, scale)| (number * scale) as u64);
    bytes.ok_or_else(|| "write it as 512KiB, 8MiB or 1.5GiB".into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn durations_are_read_in_each_form() {
        let forms = [("30s", 30.0), (" 5 M ", 300.0), ("1h 30m", 5400.0), ("1.5s", 1.5), ("250ms", 0.25)];
        let clocks = [("00:00:30", 30.0), ("01:02:03:04", 93_784.0), ("1.02:03:04", 93_784.0), ("0:0:0.5", 0.5)];
        for (text, seconds) in forms.into_iter().chain(clocks) {
            assert_eq!(duration(text), Ok(Duration::from_secs_f64(seconds)), "{text}");
        }
    }

    #[test]
    fn an_ambiguous_duration_is_refused_with_the_fix() {
        assert!(duration("30").unwrap_err().contains("30s"));
        assert!(duration("01:30").unwrap_err().contains("00:01:30"));
        for text in ["", "0s", "-1s", "soon", "1:2:3:4:5", "0:0:-1", "0:0:nan"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_read_in_each_form() {
        for (text, bytes) in [("0", 0), ("4096", 4096), ("8M", 8 << 20), (" 1.5 gib", 3 << 29), ("2MB", 2_000_000)] {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        for text in ["", "-1", "1,5G", "MiB", "1x", "1kk"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_clock_duration_is_the_sum_of_its_parts(days in 0..999_u64, hours in 0..24_u64, minutes in 0..60_u64, seconds in 1..60_u64) {
            let total = ((days * 24 + hours) * 60 + minutes) * 60 + seconds;
            prop_assert_eq!(duration(&format!("{days:02}:{hours:02}:{minutes:02}:{seconds:02}")), Ok(Duration::from_secs(total)));
        }

        #[test]
        fn no_text_gives_a_panic_or_an_empty_duration(text in "[0-9:.e smhkib-]{0,12}|\\PC{0,8}") {
            let _ = size(&text);
            prop_assert_ne!(duration(&text), Ok(Duration::ZERO));
        }
    }
}
