//! End-to-end tests: the real binary, kernel and .NET runtime, with TraceEvent as the judge. See `docs/testing.md`.

mod support;

mod harness;
