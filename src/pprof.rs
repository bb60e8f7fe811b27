//! The pprof file format.
