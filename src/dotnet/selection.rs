//! Turns the flags that say what to record into one list of providers.

use super::counter_filter::CounterFilter;
use super::ipc;
use super::profiles::{Profile, parse_clr_keywords};
use super::provider::{CLR_PROVIDER, Level, Provider, SelectionError, split_outside_quotes};

#[derive(Debug, PartialEq, Eq)]
pub struct Selection {
    pub cpu_sampling: bool,
    pub thread_time: bool,
    /// No name appears twice.
    pub providers: Vec<Provider>,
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
        let mut profiles = names.map(Profile::parse).collect::<Result<Vec<_>, _>>()?;
        let named = providers.iter().map(|list| Provider::parse_list(list)).collect::<Result<Vec<_>, _>>()?.concat();
        let clr = parse_clr_events(clrevents.unwrap_or_default(), clreventlevel.unwrap_or_default())?;
        if profiles.is_empty() && named.is_empty() && clr.is_none() && !has_perf_events {
            profiles = Profile::DEFAULT.to_vec();
        }

        let mut implied: Vec<_> = profiles.iter().flat_map(|profile| profile.providers()).collect();
        implied.retain(|provider| !named.iter().any(|other| other.name == provider.name));
        let counters = CounterFilter::parse(counters)?.providers();
        Ok(Selection {
            cpu_sampling: profiles.contains(&Profile::CpuSampling),
            thread_time: profiles.contains(&Profile::ThreadTime),
            providers: merge_providers(named.into_iter().chain(implied).chain(clr).chain(counters))?,
        })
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
        assert_eq!(shown(&selection), ["CLR:0x1c013:5", "CLRPrivate:0x1:4"]);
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
            ("dotnet-sampled-thread-time", "", "thread-time"),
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
