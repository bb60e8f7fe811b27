//! What to say when a view has nothing to show.

pub const SAMPLES: &str = "there are no samples in this trace, or in the chosen part of it\n\
    fix: record with the cpu-sampling profile, which is the default, while the program is busy";
pub const WAITS: &str = "there are no waits in this trace, or in the chosen part of it\n\
    fix: record with --profile thread-time";
pub const ALLOCATIONS: &str = "there are no allocation samples in this trace, or in the chosen part of it\n\
    fix: record with --profile gc-verbose";
pub const EXCEPTIONS: &str = "there are no exceptions in this trace, or in the chosen part of it\n\
    fix: if some were thrown, record with the dotnet-common profile, which is the default";
pub const GCS: &str = "there are no whole garbage collections in this trace, or in the chosen part of it\n\
    fix: if some ran, record with the dotnet-common profile, which is the default";
pub const COUNTERS: &str = "there are no counter values in this trace, or in the chosen part of it\n\
    fix: record for a few seconds with --counters System.Runtime";
pub const EVENTS: &str = "there are no such events in this trace, or in the chosen part of it\n\
    fix: run the events view without --event to see their names";
pub const COMPILATIONS: &str = "no method was compiled in this trace, or in the chosen part of it\n\
    fix: record the start-up, with `ucollect -- dotnet App.dll`";
pub const LINES: &str = "this trace has no source lines for that method\n\
    fix: record with --inlines, with the PDB beside its assembly, or with debug information for native code";
pub const COSTS: &str = "there is nothing that this view could divide, in this trace or in its baseline\n\
    fix: record with cpu-sampling for cpu, gc-verbose for alloc, and thread-time for blocked";
pub const REQUESTS: &str = "there are no web requests in this trace, or in the chosen part of it\n\
                            fix: record an ASP.NET Core service with --profile requests";
