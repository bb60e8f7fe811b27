//! Plain tables on stdout, for the commands that list things.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use crate::model::printable;

/// Pads each cell to the widest in its column. Those in the columns `numeric` stand to the right.
pub fn align<const N: usize>(rows: &[[String; N]], numeric: &[usize]) -> Vec<String> {
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| printable(&row[column]).width()).max().unwrap_or(0));
    let pad = |(column, cell): (usize, &String)| {
        let cell = printable(cell);
        let padding = " ".repeat(widths[column] - cell.width());
        if numeric.contains(&column) { format!("{padding}{cell}") } else { format!("{cell}{padding}") }
    };
    rows.iter()
        .map(|row| row.iter().enumerate().map(pad).collect::<Vec<_>>().join("  ").trim_end().to_owned())
        .collect()
}

/// Prints a text and a newline. Returns whether anyone still reads stdout: a closed pipe is no error.
pub fn print(text: &str) -> io::Result<bool> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

#[test]
fn wide_and_combining_characters_keep_columns_in_line() {
    let rows = [["注文", "a"], ["e\u{301}", "b"], ["abc", "c"]].map(|row| row.map(str::to_owned));
    assert_eq!(align(&rows, &[]), ["注文  a", "e\u{301}     b", "abc   c"]);
}
