//! Names and lines from a runtime's memory.
