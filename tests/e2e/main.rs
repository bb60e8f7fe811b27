//! End-to-end tests: the real binary, kernel and .NET runtime, with TraceEvent as the judge. See `docs/testing.md`.

mod support;

mod bad_files;
mod check;
mod dotnet;
mod durability;
mod exact_managed;
mod exact_native;
mod harness;
mod hostile_targets;
mod launch;
mod mappings;
mod options;
mod overload;
mod package;
mod released_formats;
mod replay;
mod report_files;
mod report_formats;
mod report_runtime;
mod report_support;
mod report_waits;
mod restricted;
mod rotation;
mod sampling;
mod stacks;
mod targets;
mod terminal;
mod tracepoints;
mod waits;
