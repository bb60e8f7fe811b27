//! Names and numbers as text for people.

use std::borrow::Cow;

/// Replaces control characters and bidirectional overrides, so that a name cannot drive a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if text.contains(is_unsafe) { Cow::Owned(text.replace(is_unsafe, "\u{fffd}")) } else { Cow::Borrowed(text) }
}

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}

pub fn plural(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", grouped(count), if count == 1 { one } else { many })
}

pub fn describe_size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4) as usize;
    let (amount, unit) = (bytes as f64 / (1_u64 << (10 * power)) as f64, ["B", "KiB", "MiB", "GiB", "TiB"][power]);
    format!("{amount:.*} {unit}", usize::from(power > 0 && amount < 10.0))
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_are_grouped_and_sizes_get_a_unit() {
        assert_eq!([0, 999, 1000, 41_002_010].map(super::grouped), ["0", "999", "1,000", "41,002,010"]);
        assert_eq!([0, 1023, 1_992_294, 31 << 20].map(super::describe_size), ["0 B", "1023 B", "1.9 MiB", "31 MiB"]);
    }

    #[test]
    fn escape_codes_become_text() {
        assert_eq!(super::printable("a\x1b[2Jb\n\u{9b}\u{202e}Zoë"), "a\u{fffd}[2Jb\u{fffd}\u{fffd}\u{fffd}Zoë");
    }
}
