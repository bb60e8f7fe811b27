//! The profiles and CLR keywords that dotnet-trace's users know by name.

use super::provider::{
    CLR_PRIVATE_PROVIDER, CLR_PROVIDER, DIAGNOSTIC_SOURCE_PROVIDER, EVENT_SPECS_ARGUMENT, Level, Provider,
    SelectionError, TASKS_PROVIDER, choose,
};
use super::request_providers::{self, ENTITY_FRAMEWORK_COMMANDS, SQL_CLIENTS};

const ALLOCATION_SAMPLING_KEYWORD: u64 = 1 << 43;
/// A collection's cause, pause and sizes. Its roots and regions would be three times as many events.
const GC_OUTLINE_IDS: [u32; 9] = [1, 2, 3, 4, 8, 9, 35, 204, 205];
const CONTENTION_IDS: [u32; 2] = [81, 91];

/// A named choice of what to record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Profile {
    DotnetCommon,
    CpuSampling,
    ThreadTime,
    GcVerbose,
    GcCollect,
    Database,
    Requests,
}

impl Profile {
    pub const ALL: [Profile; 7] = [
        Profile::DotnetCommon,
        Profile::CpuSampling,
        Profile::ThreadTime,
        Profile::GcVerbose,
        Profile::GcCollect,
        Profile::Database,
        Profile::Requests,
    ];
    pub const DEFAULT: [Profile; 2] = [Profile::DotnetCommon, Profile::CpuSampling];

    /// dotnet-trace's name for the time of every thread, running or not, and the profiles that record it.
    pub const WALL_CLOCK: (&str, [Profile; 2]) =
        ("dotnet-sampled-thread-time", [Profile::CpuSampling, Profile::ThreadTime]);

    /// The profiles that a name stands for.
    pub fn parse(name: &str) -> Result<Vec<Profile>, SelectionError> {
        let (alias, meaning) = Profile::WALL_CLOCK;
        let position = choose("profile", name, Profile::ALL.map(Profile::name).into_iter().chain([alias]))?;
        Ok(Profile::ALL.get(position).map_or(meaning.to_vec(), |&profile| vec![profile]))
    }

    pub fn name(self) -> &'static str {
        match self {
            Profile::DotnetCommon => "dotnet-common",
            Profile::CpuSampling => "cpu-sampling",
            Profile::ThreadTime => "thread-time",
            Profile::GcVerbose => "gc-verbose",
            Profile::GcCollect => "gc-collect",
            Profile::Database => "database",
            Profile::Requests => "requests",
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
                "SqlClient and Entity Framework commands; their text and connection strings are recorded"
            }
            Profile::Requests => "ASP.NET Core requests and where their time goes, with CPU samples and waits",
        }
    }

    pub fn providers(self) -> Vec<Provider> {
        let clr = |keywords, level| Provider::new(CLR_PROVIDER, keywords, level);
        match self {
            Profile::CpuSampling => Vec::new(),
            // GCs, contention and the thread pool, which explain many waits.
            Profile::ThreadTime => vec![clr(0x1_4001, Level::INFORMATIONAL)],
            Profile::DotnetCommon => vec![clr(0x10_0003_801d, Level::INFORMATIONAL)],
            // A runtime before .NET 10 ignores the sampler, and has only its allocation ticks.
            Profile::GcVerbose => vec![clr(0x8003 | ALLOCATION_SAMPLING_KEYWORD, Level::VERBOSE)],
            Profile::GcCollect => {
                vec![clr(0x1, Level::INFORMATIONAL), Provider::new(CLR_PRIVATE_PROVIDER, 0x1, Level::INFORMATIONAL)]
            }
            Profile::Database => vec![
                // This keyword makes activity ids flow across `await`, which pairs a command's start with its end.
                Provider::new(TASKS_PROVIDER, 0x80, Level::INFORMATIONAL),
                Provider::new(DIAGNOSTIC_SOURCE_PROVIDER, 0x3, Level::VERBOSE)
                    .with_argument(EVENT_SPECS_ARGUMENT, database_filter()),
            ],
            Profile::Requests => vec![
                clr(0x4001, Level::INFORMATIONAL).with_only_events(&[&GC_OUTLINE_IDS[..], &CONTENTION_IDS].concat()),
                request_providers::starts_and_ends(),
            ],
        }
    }
}

fn database_filter() -> String {
    let connection = ["ServerVersion", "ConnectionString", "Database", "DataSource", "PacketSize"]
        .map(|property| format!("Command.Connection.{property}"))
        .join(";");
    let shared =
        format!("Command;Command.CommandText;Command.CommandTimeout;Command.CommandType;ConnectionId;{connection}");
    let mut lines = Vec::new();
    for client in SQL_CLIENTS {
        lines.push(format!("{client}.WriteCommandBefore@Activity1Start:-{shared};Operation"));
        lines.push(format!("{client}.WriteCommandAfter@Activity1Stop:"));
    }
    let entities = ENTITY_FRAMEWORK_COMMANDS;
    let own = "IsAsync;Command.Connection.ClientConnectionId";
    lines.push(format!("{entities}.CommandExecuting@Activity2Start:-{shared};{own}"));
    lines.push(format!("{entities}.CommandExecuted@Activity2Stop:"));
    lines.join("\r\n")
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
