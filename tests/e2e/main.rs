//! End-to-end tests: the real binary, kernel and .NET runtime, with TraceEvent as the judge. See `docs/testing.md`.

mod support;

mod bad_files;
mod check;
mod deploy;
mod dotnet;
mod dump;
mod durability;
mod exact_managed;
mod exact_native;
mod findings;
mod harness;
mod heap;
mod hostile_targets;
mod launch;
mod mappings;
mod memory_names;
mod options;
mod overload;
mod package;
mod page;
mod push;
mod released_formats;
mod replay;
mod report_files;
mod report_formats;
mod report_runtime;
mod report_support;
mod report_waits;
mod requests;
mod restricted;
mod rotation;
mod sampling;
mod stacks;
mod stock_kernel;
mod symbol_server;
mod tampering;
mod targets;
mod terminal;
mod timeline;
mod tracepoints;
mod triggers;

mod waits;
