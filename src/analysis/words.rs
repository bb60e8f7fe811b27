//! Spells the numbers and names of a report.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::model::{grouped, plural};

pub fn count(value: impl TryInto<u64>) -> String {
    grouped(value.try_into().unwrap_or(u64::MAX))
}

/// `1 thread`, `2 threads`.
pub fn counted(value: impl TryInto<u64>, noun: &str) -> String {
    let ending = if noun.ends_with('s') { "es" } else { "s" };
    plural(value.try_into().unwrap_or(u64::MAX), noun, &format!("{noun}{ending}"))
}

/// Three significant digits, and every digit before the point.
pub fn number(value: f64) -> String {
    let sign = if value < 0.0 { "-" } else { "" };
    match value.abs() {
        size if size >= 1e18 || !size.is_finite() => format!("{value:.2e}"),
        size if size >= 99.95 || size.fract() == 0.0 => format!("{sign}{}", grouped(size.round() as u64)),
        size => format!("{value:.*}", (2.0 - size.log10().floor()).clamp(0.0, 6.0) as usize),
    }
}

pub fn percent(value: f64) -> String {
    format!("{value:.1}%")
}

pub fn whole_percent(value: f64) -> String {
    if value > 0.0 && value < 0.5 { "<1%".into() } else { format!("{value:.0}%") }
}

pub fn megabytes(bytes: f64) -> String {
    format!("{} MB", number(bytes / 1e6))
}

/// Cuts a text to so many columns. It cuts out the middle, since both ends of a long name tell something.
pub fn clipped(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width {
        return text.into();
    }
    let head = fitting_bytes(text.chars(), width / 2);
    let tail = fitting_bytes(text[head..].chars().rev(), width.saturating_sub(width / 2 + 1));
    format!("{}…{}", &text[..head], &text[text.len() - tail..]).into()
}

fn fitting_bytes(characters: impl Iterator<Item = char>, width: usize) -> usize {
    let mut used = 0;
    let fitting = characters.take_while(|character| {
        used += character.width().unwrap_or(1);
        used <= width
    });
    fitting.map(char::len_utf8).sum()
}

#[test]
fn numbers_are_short_but_keep_their_size() {
    let shown = [0.0, 12.0, 0.012_345, 25.149, 99.96, -1234.5, 1e300].map(number);
    assert_eq!(shown, ["0", "12", "0.0123", "25.1", "100", "-1,235", "1.00e300"]);
    assert_eq!([clipped("abcdef", 6), clipped("abcdefg", 6)], ["abcdef", "abc…fg"]);
    assert_eq!(clipped("注文を確定する", 7), "注…る");
}
