//! Orders, unwinds, names and writes records.
