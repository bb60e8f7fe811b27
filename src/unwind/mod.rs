//! Stack bytes to frames.
