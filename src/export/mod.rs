//! A trace in other formats.
