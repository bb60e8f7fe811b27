//! The options that keep only the time around an incident.

use std::time::Duration;

use clap::value_parser;

use crate::cli::{UsageError, units};
use crate::dotnet::{CLR_PROVIDER, Level, Selection};
use crate::output::trigger::{Condition, Test, TriggerOptions};
use crate::session::Attachment;

const GC_KEYWORD: u64 = 0x1;
const EXCEPTION_KEYWORD: u64 = 0x8000;

/// `--when` and its options.
#[derive(clap::Args)]
#[command(next_help_heading = "Triggers")]
pub struct TriggerArgs {
    /// Keep only the time around each firing: 'cpu>80% for 10s', 'rss>2GiB', 'gc-pause>200ms', 'request>2s',
    /// 'exceptions>100/s', 'counter:NAME>N' or crash. May repeat; SIGUSR1 fires by hand
    #[arg(long, value_name = "CONDITION", conflicts_with_all = ["rotate", "format"])]
    pub when: Vec<Condition>,
    /// How much to keep from before a firing
    #[arg(long, value_name = "T", default_value = "30s", value_parser = span, requires = "when")]
    before: Duration,
    /// How much to keep from after it
    #[arg(long, value_name = "T", default_value = "10s", value_parser = span, requires = "when")]
    after: Duration,
    /// Stop after this many captures
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u32).range(1..), requires = "when")]
    max_captures: u32,
    /// Save this of the process too, beside the capture; may repeat
    #[arg(long, value_name = "WHAT", value_enum, ignore_case = true, value_delimiter = ',', requires = "when")]
    pub then: Vec<Attachment>,
}

fn span(text: &str) -> Result<Duration, String> {
    if matches!(text.trim(), "0" | "0s") { Ok(Duration::ZERO) } else { units::duration(text) }
}

impl TriggerArgs {
    pub fn options(&self, selection: &Selection) -> Result<Option<TriggerOptions>, UsageError> {
        for condition in &self.when {
            if let Some(flags) = missing_flags(&condition.test, selection) {
                return Err(UsageError(format!(
                    "--when '{condition}' can never be met by what is recorded\nfix: add {flags}"
                )));
            }
        }
        if !self.then.is_empty() && self.when.iter().all(|condition| condition.test == Test::Crash) {
            let text = "--then cannot look at a process that has crashed\n\
                        fix: leave it out; with DOTNET_DbgEnableMiniDump=1 a runtime writes a dump as it crashes";
            return Err(UsageError(text.into()));
        }
        let TriggerArgs { before, after, max_captures, .. } = *self;
        Ok((!self.when.is_empty()).then(|| TriggerOptions {
            conditions: self.when.clone(),
            before,
            after,
            max_captures,
        }))
    }
}

/// The options that would record what the test looks at, unless that is recorded.
fn missing_flags(test: &Test, selection: &Selection) -> Option<&'static str> {
    let has_clr_events = |keyword: u64, level: Level| {
        selection.providers.iter().any(|provider| provider.name == CLR_PROVIDER && provider.admits(keyword, level))
    };
    match test {
        // Memory is read of the processes that have samples.
        Test::CpuPercent(_) | Test::ResidentBytes(_) | Test::Crash if !selection.cpu_sampling => {
            Some("--profile cpu-sampling")
        }
        Test::GcPause(_) if !has_clr_events(GC_KEYWORD, Level::INFORMATIONAL) => Some("--profile dotnet-common"),
        Test::ExceptionsPerSecond(_) if !has_clr_events(EXCEPTION_KEYWORD, Level::ERROR) => {
            Some("--profile dotnet-common")
        }
        Test::Request(_) if !selection.follows_requests => Some("--profile requests"),
        Test::Counter { .. } if selection.counters.is_empty() => {
            Some("its Meter or EventSource, as in --counters System.Runtime")
        }
        _ => None,
    }
}
