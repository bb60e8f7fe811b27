//! Makes untrusted names safe to show.

use std::borrow::Cow;

/// Replaces control characters and bidirectional overrides, so that a name cannot drive a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if text.contains(is_unsafe) { Cow::Owned(text.replace(is_unsafe, "\u{fffd}")) } else { Cow::Borrowed(text) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn escape_codes_become_text() {
        assert_eq!(super::printable("a\x1b[2Jb\n\u{9b}\u{202e}Zoë"), "a\u{fffd}[2Jb\u{fffd}\u{fffd}\u{fffd}Zoë");
    }
}
