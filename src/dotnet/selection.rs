//! Turns the flags that say what to record into one list of providers.

use std::time::Duration;

use super::counter_filter::CounterFilter;
use super::ipc;
use super::profiles::{Profile, parse_clr_keywords};
use super::provider::{CLR_PROVIDER, Level, METRICS_PROVIDER, Provider, SelectionError, split_outside_quotes};
use super::request_events::ROUTE_COUNTER;

const JIT_KEYWORD: u64 = 0x10;

/// What a recording collects from its targets.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Selection {
    pub cpu_sampling: bool,
    /// The samples serve only to split the time of requests, so fewer will do.
    pub needs_few_samples: bool,
    /// Waits must be recorded.
    pub thread_time: bool,
    /// Waits are recorded where the sampler can.
    pub prefers_waits: bool,
    /// Requests are followed across their awaits.
    pub follows_requests: bool,
    /// The start of each compilation is wanted, and `providers` lack it: it is verbose, as the GC's costly events are.
    pub adds_compile_starts: bool,
    /// No name appears twice. Those of the counters are among them.
    pub providers: Vec<Provider>,
    pub counters: CounterFilter,
}

impl Selection {
    /// Each string is the raw value of one flag.
    ///
    /// A provider named by `--providers` replaces a profile's setting for it. All else adds up.
    pub fn parse(
        profiles: &[String],
        providers: &[String],
        clrevents: Option<&str>,
        clreventlevel: Option<&str>,
        counters: &[String],
        has_perf_events: bool,
    ) -> Result<Selection, SelectionError> {
        let names = profiles.iter().flat_map(|list| split_outside_quotes(list, ','));
        let mut profiles = names.map(Profile::parse).collect::<Result<Vec<_>, _>>()?.concat();
        let named = providers.iter().map(|list| Provider::parse_list(list)).collect::<Result<Vec<_>, _>>()?.concat();
        let clr = parse_clr_events(clrevents.unwrap_or_default(), clreventlevel.unwrap_or_default())?;
        if profiles.is_empty() && named.is_empty() && clr.is_none() && !has_perf_events {
            profiles = Profile::DEFAULT.to_vec();
        }
        let follows_requests = profiles.contains(&Profile::Requests);
        let mut counters = CounterFilter::parse(counters)?;
        if follows_requests && named.iter().all(|provider| provider.name != METRICS_PROVIDER) {
            counters.add_instrument(ROUTE_COUNTER);
        }

        // The requests' provider comes last, so that `database` keeps its fuller form of the events that both have.
        let others = profiles.iter().filter(|&&profile| profile != Profile::Requests);
        let mut implied: Vec<_> = others.flat_map(|profile| profile.providers()).collect();
        implied.retain(|provider| !named.iter().any(|other| other.name == provider.name));
        if follows_requests {
            implied.extend(Profile::Requests.providers());
        }
        let wants_compile_starts = profiles.contains(&Profile::DotnetCommon);
        let providers = merge_providers(named.into_iter().chain(implied).chain(clr).chain(counters.providers()))?;
        let has_brief_jit_events = |it: &Provider| {
            it.name == CLR_PROVIDER && it.keywords & JIT_KEYWORD != 0 && it.level == Level::INFORMATIONAL
        };
        let names_cpu_sampling = profiles.contains(&Profile::CpuSampling);
        Ok(Selection {
            cpu_sampling: follows_requests || names_cpu_sampling,
            needs_few_samples: follows_requests && !names_cpu_sampling,
            thread_time: profiles.contains(&Profile::ThreadTime),
            prefers_waits: follows_requests,
            follows_requests,
            adds_compile_starts: wants_compile_starts && providers.iter().any(has_brief_jit_events),
            providers,
            counters,
        })
    }

    pub fn has_only_gc_events(&self) -> bool {
        let gc_providers = Profile::GcCollect.providers();
        self.providers.iter().all(|provider| gc_providers.contains(provider))
    }

    /// These counters and nothing else.
    pub fn of_counters(counters: CounterFilter) -> Result<Selection, SelectionError> {
        Ok(Selection { providers: merge_providers(counters.providers())?, counters, ..Selection::default() })
    }

    /// Sets how often the counters report.
    pub fn set_counter_interval(&mut self, interval: Duration) {
        self.counters.set_interval(interval, &mut self.providers);
    }
}

/// Joins the entries that share a name, since a runtime would heed only the first.
pub fn merge_providers(all: impl IntoIterator<Item = Provider>) -> Result<Vec<Provider>, SelectionError> {
    let mut merged: Vec<Provider> = Vec::new();
    for provider in all {
        match merged.iter_mut().find(|known| known.name.eq_ignore_ascii_case(&provider.name)) {
            Some(known) => known.widen(provider)?,
            None => merged.push(provider),
        }
    }
    if ipc::fit_in_a_message(&merged) { Ok(merged) } else { Err(SelectionError::TooLong) }
}

fn parse_clr_events(names: &str, level: &str) -> Result<Option<Provider>, SelectionError> {
    let level = (!level.trim().is_empty()).then(|| Level::parse(level)).transpose()?;
    match (parse_clr_keywords(names)?, level) {
        (0, None) => Ok(None),
        (0, Some(_)) => Err(SelectionError::LevelWithoutEvents),
        (keywords, _) => Ok(Some(Provider::new(CLR_PROVIDER, keywords, level.unwrap_or(Level::INFORMATIONAL)))),
    }
}

/// Takes each line as the value of one flag.
#[cfg(any(test, fuzzing))]
pub fn fuzz(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let mut lines = text.lines();
    let [providers, counters, profiles, clrevents, level] = std::array::from_fn(|_| lines.next().unwrap_or_default());
    let (profiles, providers, counters) = ([profiles.into()], [providers.into()], [counters.into()]);
    if let Ok(selection) = Selection::parse(&profiles, &providers, Some(clrevents), Some(level), &counters, false) {
        for provider in selection.providers {
            assert!(!provider.name.is_empty() && provider.filter_text().matches('"').count() % 2 == 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(profiles: &str, providers: &str, clrevents: &str, counters: &str) -> Result<Selection, SelectionError> {
        Selection::parse(&[profiles.into()], &[providers.into()], Some(clrevents), None, &[counters.into()], false)
    }

    fn shown(selection: &Selection) -> Vec<String> {
        selection.providers.iter().map(|provider| provider.to_string().replace(CLR_PROVIDER, "CLR")).collect()
    }

    #[test]
    fn the_default_holds_only_while_nothing_is_chosen() {
        let default = parse("", "", "", "").unwrap();
        assert!(default.cpu_sampling && !default.thread_time);
        assert_eq!(shown(&default), ["CLR:0x100003801d:4"]);
        assert!(parse("", "", "", "Shop").unwrap().cpu_sampling);
        assert!(!parse("", "Mine", "", "").unwrap().cpu_sampling);
        assert!(!parse("", "", "gc", "").unwrap().cpu_sampling);
        assert_eq!(Selection::parse(&[], &[], None, None, &[], true).unwrap().providers, []);
    }

    #[test]
    fn profiles_and_keywords_add_up_in_any_case() {
        let selection = parse(" GC-Collect , Thread-Time,gc-verbose,", "", "Contention + JIT", "").unwrap();
        assert!(selection.thread_time && !selection.cpu_sampling);
        assert_eq!(shown(&selection), ["CLR:0x8000001c013:5", "CLRPrivate:0x1:4"]);
    }

    #[test]
    fn dotnet_traces_wall_clock_profile_takes_samples_and_waits() {
        let selection = parse("Dotnet_Sampled_Thread_Time", "", "", "").unwrap();
        assert!(selection.cpu_sampling && selection.thread_time);
    }

    #[test]
    fn requests_and_database_list_each_event_once_and_only_database_asks_for_text() {
        let specs = |profiles| {
            let providers = parse(profiles, "", "", "").unwrap().providers;
            providers.iter().find_map(|provider| provider.argument("FilterAndPayloadSpecs")).unwrap().to_owned()
        };
        let both = specs("requests,database");
        assert_eq!(both.matches("/Microsoft.Data.SqlClient.WriteCommandBefore").count(), 1);
        assert!(both.contains("CommandText") && both.contains("HttpRequestIn.Stop"));
        assert!(!specs("requests").contains("CommandText"));
    }

    #[test]
    fn an_interval_is_written_so_that_every_culture_reads_it_alike() {
        let mut selection = parse("gc-collect", "", "", "Shop").unwrap();
        selection.set_counter_interval(Duration::from_millis(250));
        let value = |key| selection.providers.iter().find_map(|provider| provider.argument(key));
        assert_eq!([value("EventCounterIntervalSec"), value("RefreshInterval")], [Some("250e-3"); 2]);
    }

    #[test]
    fn a_named_provider_replaces_a_profiles() {
        let selection = parse("gc-verbose", "microsoft-windows-dotnetruntime:8:2,A:1:0,a:2:5", "", "").unwrap();
        assert_eq!(shown(&selection), ["CLR:0x8:2", "A:0x3:0"]);
    }

    #[test]
    fn counters_join_the_events_of_the_same_source() {
        let provider = parse("", "Shop:4:5", "", "Shop").unwrap().providers.remove(0);
        assert_eq!(provider, Provider::new("Shop", 4, Level::VERBOSE).with_argument("EventCounterIntervalSec", "1"));
    }

    #[test]
    fn a_misspelt_name_gets_the_nearest() {
        for (profile, keyword, nearest) in [
            ("cpu-samplnig", "", "cpu-sampling"),
            ("cpu", "", "cpu-sampling"),
            ("request", "", "requests"),
            ("", "gc+exceptions", "exception"),
            ("", "contension", "contention"),
        ] {
            let message = parse(profile, "", keyword, "").unwrap_err().to_string();
            assert!(message.ends_with(&format!("did you mean '{nearest}'?")), "{message}");
        }
    }

    #[test]
    fn what_no_runtime_could_take_is_refused() {
        assert_eq!(parse("", &format!("A:::k={}", "v".repeat(40_000)), "", ""), Err(SelectionError::TooLong));
        assert_eq!(Selection::parse(&[], &[], None, Some("5"), &[], false), Err(SelectionError::LevelWithoutEvents));
    }

    proptest! {
        #![proptest_config(crate::dotnet::testing::seeded())]

        #[test]
        fn no_flag_value_panics(text in r#"([A-Cé:,;="\\\[\]xu0-9 *]{0,24}\n){2}"#) {
            fuzz(text.as_bytes());
        }
    }
}
