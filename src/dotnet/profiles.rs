//! The profiles and CLR keywords that dotnet-trace's users know by name.

use super::provider::{
    CLR_PRIVATE_PROVIDER, CLR_PROVIDER, DIAGNOSTIC_SOURCE_PROVIDER, Level, Provider, SelectionError, TASKS_PROVIDER,
    choose,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Profile {
    DotnetCommon,
    CpuSampling,
    ThreadTime,
    GcVerbose,
    GcCollect,
    Database,
}

impl Profile {
    pub const ALL: [Profile; 6] = [
        Profile::DotnetCommon,
        Profile::CpuSampling,
        Profile::ThreadTime,
        Profile::GcVerbose,
        Profile::GcCollect,
        Profile::Database,
    ];
    pub const DEFAULT: [Profile; 2] = [Profile::DotnetCommon, Profile::CpuSampling];

    pub fn parse(name: &str) -> Result<Profile, SelectionError> {
        Ok(Profile::ALL[choose("profile", name, Profile::ALL.map(Profile::name))?])
    }

    pub fn name(self) -> &'static str {
        match self {
            Profile::DotnetCommon => "dotnet-common",
            Profile::CpuSampling => "cpu-sampling",
            Profile::ThreadTime => "thread-time",
            Profile::GcVerbose => "gc-verbose",
            Profile::GcCollect => "gc-collect",
            Profile::Database => "database",
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Profile::DotnetCommon => "GCs, exceptions, the thread pool, assembly loads and JIT compilation",
            Profile::CpuSampling => "On-CPU samples with whole stacks",
            Profile::ThreadTime => "Each wait with its length and stack, and the GC, lock and thread pool events",
            Profile::GcVerbose => "GCs, sampled allocations with their stacks, and exceptions",
            Profile::GcCollect => "GCs alone, at very low cost",
            Profile::Database => {
                "ADO.NET and Entity Framework commands; their text and connection strings are recorded"
            }
        }
    }

    pub fn providers(self) -> Vec<Provider> {
        let clr = |keywords, level| Provider::new(CLR_PROVIDER, keywords, level);
        match self {
            Profile::CpuSampling => Vec::new(),
            // GCs, contention and the thread pool, which explain many waits.
            Profile::ThreadTime => vec![clr(0x1_4001, Level::INFORMATIONAL)],
            Profile::DotnetCommon => vec![clr(0x10_0003_801d, Level::INFORMATIONAL)],
            Profile::GcVerbose => vec![clr(0x8003, Level::VERBOSE)],
            Profile::GcCollect => {
                vec![clr(0x1, Level::INFORMATIONAL), Provider::new(CLR_PRIVATE_PROVIDER, 0x1, Level::INFORMATIONAL)]
            }
            Profile::Database => vec![
                // This keyword makes activity ids flow across `await`, which pairs a command's start with its end.
                Provider::new(TASKS_PROVIDER, 0x80, Level::INFORMATIONAL),
                Provider::new(DIAGNOSTIC_SOURCE_PROVIDER, 0x3, Level::VERBOSE)
                    .with_argument("FilterAndPayloadSpecs", database_filter()),
            ],
        }
    }
}

fn database_filter() -> String {
    let sql = "SqlClientDiagnosticListener/System.Data.SqlClient";
    let entities = "Microsoft.EntityFrameworkCore/Microsoft.EntityFrameworkCore.Database.Command";
    let connection = ["ServerVersion", "ConnectionString", "Database", "DataSource", "PacketSize"]
        .map(|property| format!("Command.Connection.{property}"))
        .join(";");
    let shared =
        format!("Command;Command.CommandText;Command.CommandTimeout;Command.CommandType;ConnectionId;{connection}");
    [
        format!("{sql}.WriteCommandBefore@Activity1Start:-{shared};Operation"),
        format!("{sql}.WriteCommandAfter@Activity1Stop:"),
        format!("{entities}.CommandExecuting@Activity2Start:-{shared};IsAsync;Command.Connection.ClientConnectionId"),
        format!("{entities}.CommandExecuted@Activity2Stop:"),
    ]
    .join("\r\n")
}

/// The names that `--clrevents` takes, each with its bit.
pub const CLR_KEYWORDS: [(&str, u32); 42] = [
    ("gc", 0),
    ("gchandle", 1),
    ("fusion", 2),
    ("assemblyloader", 2),
    ("loader", 3),
    ("jit", 4),
    ("ngen", 5),
    ("startenumeration", 6),
    ("endenumeration", 7),
    ("security", 10),
    ("appdomainresourcemanagement", 11),
    ("jittracing", 12),
    ("interop", 13),
    ("contention", 14),
    ("exception", 15),
    ("threading", 16),
    ("jittedmethodiltonativemap", 17),
    ("overrideandsuppressngenevents", 18),
    ("type", 19),
    ("gcheapdump", 20),
    ("gcsampledobjectallocationhigh", 21),
    ("gcheapsurvivalandmovement", 22),
    ("gcheapcollect", 23),
    ("managedheapcollect", 23),
    ("managedheadcollect", 23), // As dotnet-trace spells it.
    ("gcheapandtypenames", 24),
    ("gcsampledobjectallocationlow", 25),
    ("perftrack", 29),
    ("stack", 30),
    ("threadtransfer", 31),
    ("debugger", 32),
    ("monitoring", 33),
    ("codesymbols", 34),
    ("eventsource", 35),
    ("compilation", 36),
    ("compilationdiagnostic", 37),
    ("methoddiagnostic", 38),
    ("typediagnostic", 39),
    ("jitinstrumentationdata", 40),
    ("profiler", 41),
    ("waithandle", 42),
    ("allocationsampling", 43),
];

/// Reads names joined by `+`.
pub(super) fn parse_clr_keywords(text: &str) -> Result<u64, SelectionError> {
    let mut names = text.split(['+', ',']).map(str::trim).filter(|name| !name.is_empty());
    names.try_fold(0, |mask, name| {
        let (_, bit) = CLR_KEYWORDS[choose("CLR keyword", name, CLR_KEYWORDS.map(|(name, _)| name))?];
        Ok(mask | 1 << bit)
    })
}
