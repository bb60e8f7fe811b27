//! Views of a trace file.
