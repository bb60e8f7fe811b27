//! Several traces read as one.
