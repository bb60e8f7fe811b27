//! Plain tables on stdout, for the commands that list things.

use std::io::{self, Write};

use crate::model::printable;

/// Pads each cell to the widest in its column. Those in the columns `numeric` stand to the right.
pub fn align<const N: usize>(rows: &[[String; N]], numeric: &[usize]) -> Vec<String> {
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let pad = |(column, cell): (usize, &String)| {
        let (cell, width) = (printable(cell), widths[column]);
        if numeric.contains(&column) { format!("{cell:>width$}") } else { format!("{cell:width$}") }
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
