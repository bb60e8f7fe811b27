//! dotnet-counters' syntax for choosing counters, and the providers that deliver them.

use std::time::SystemTime;

use super::provider::{Level, METRICS_PROVIDER, Provider, SelectionError, proper_case};
use crate::model::EventSchema;

/// Before a name, this asks for the EventCounters even where a Meter has the same name.
const EVENT_COUNTERS_PREFIX: &str = "EventCounters\\";
const TIME_SERIES_KEYWORD: u64 = 0x2;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct CounterFilter(Vec<Group>);

/// A Meter or an EventSource: which of the two, only the target knows.
#[derive(Debug, PartialEq, Eq)]
struct Group {
    name: String,
    may_be_meter: bool,
    /// Empty for all of them.
    counters: Vec<String>,
}

impl CounterFilter {
    /// Reads comma lists of `Name` and `Name[counter,counter]`.
    pub fn parse(lists: &[String]) -> Result<CounterFilter, SelectionError> {
        let mut groups = Vec::new();
        for list in lists {
            let mut is_in_brackets = false;
            let items = list.split(|c| {
                is_in_brackets = c == '[' || is_in_brackets && c != ']';
                c == ',' && !is_in_brackets
            });
            for item in items.map(str::trim).filter(|item| !item.is_empty()) {
                groups.push(Group::parse(item).ok_or_else(|| SelectionError::CounterSyntax(list.clone()))?);
            }
        }
        Ok(CounterFilter(groups))
    }

    /// Whether a counter was asked for. An EventSource sends all of its counters or none.
    pub fn admits(&self, group: &str, counter: &str) -> bool {
        let lists = |known: &Group| known.counters.iter().any(|name| name.eq_ignore_ascii_case(counter));
        self.0.iter().any(|known| known.name.eq_ignore_ascii_case(group) && (known.counters.is_empty() || lists(known)))
    }

    /// Whether all of a Meter by this name was asked for, rather than EventCounters or some by name.
    pub fn wants_whole_meter(&self, name: &str) -> bool {
        self.0.iter().filter(|group| group.name == name).all(|group| group.may_be_meter && group.counters.is_empty())
    }

    /// The providers that report these counters once a second.
    pub fn providers(&self) -> Vec<Provider> {
        // Counters pass at any level, and the lowest keeps the source's other events out.
        let source = |group: &Group| Provider::new(&group.name, 0, Level::CRITICAL);
        let mut providers: Vec<_> =
            self.0.iter().map(|group| source(group).with_argument("EventCounterIntervalSec", "1")).collect();

        let meters: Vec<_> = self.0.iter().filter(|group| group.may_be_meter).flat_map(Group::meter_filters).collect();
        if !meters.is_empty() {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            providers.push(
                // Tools can share the runtime's one metrics session only if all give these same settings.
                Provider::new(METRICS_PROVIDER, TIME_SERIES_KEYWORD, Level::INFORMATIONAL)
                    .with_argument("SessionId", "SHARED")
                    .with_argument("RefreshInterval", "1")
                    .with_argument("MaxTimeSeries", "1000")
                    .with_argument("MaxHistograms", "20")
                    .with_argument("ClientId", format!("ucollect-{}", now.as_nanos()))
                    .with_argument("Metrics", meters.join(",")),
            );
        }
        providers
    }
}

/// What an event of the metrics provider says is missing from the counters, if that is its purpose.
pub fn metrics_complaint(schema: &EventSchema) -> Option<&'static str> {
    match schema.name.as_str() {
        _ if schema.provider != METRICS_PROVIDER => None,
        "MultipleSessionsNotSupportedError" | "MultipleSessionsConfiguredIncorrectlyError" => {
            Some("its Meters are missing, as another tool reads them with other settings")
        }
        "TimeSeriesLimitReached" => Some("some Meter values are missing, as it has over 1,000 series"),
        "HistogramLimitReached" => Some("some Meter values are missing, as it has over 20 histograms"),
        "ObservableInstrumentCallbackError" => Some("some Meter values are missing, as the code that gives them threw"),
        _ => None,
    }
}

impl Group {
    fn parse(text: &str) -> Option<Group> {
        let (name, counters) = match text.split_once('[') {
            Some((name, rest)) => (name.trim(), rest.strip_suffix(']')?),
            None => (text, ""),
        };
        let prefix =
            name.get(..EVENT_COUNTERS_PREFIX.len()).filter(|it| it.eq_ignore_ascii_case(EVENT_COUNTERS_PREFIX));
        let name = &name[prefix.map_or(0, str::len)..];
        if name.is_empty() || [name, counters].iter().any(|part| part.contains(['[', ']', '"'])) {
            return None;
        }
        let counters = counters.split(',').map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned).collect();
        Some(Group { name: proper_case(name).to_owned(), may_be_meter: prefix.is_none(), counters })
    }

    fn meter_filters(&self) -> Vec<String> {
        match self.counters.as_slice() {
            [] => vec![self.name.clone()],
            counters => counters.iter().map(|counter| format!("{}\\{counter}", self.name)).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_tried_as_an_event_source_and_as_a_meter() {
        let filter = CounterFilter::parse(&["system.runtime, Shop[a, b]".into(), "eventcounters\\Old".into()]).unwrap();
        let providers = filter.providers();
        let names: Vec<_> = providers.iter().map(|provider| provider.name.as_str()).collect();
        assert_eq!(names, ["System.Runtime", "Shop", "Old", METRICS_PROVIDER]);
        assert_eq!(providers[2].filter_text(), "EventCounterIntervalSec=1");
        assert!(providers[3].filter_text().ends_with(";Metrics=System.Runtime,Shop\\a,Shop\\b"));
        assert!(filter.admits("Shop", "b") && filter.admits("Old", "any"));
        assert!(!filter.admits("Shop", "c") && !filter.admits("Other", "a"));
    }

    #[test]
    fn stray_brackets_are_refused() {
        for text in ["A[b", "A]", "[b]", "A[b]c", "A[[b]]"] {
            assert_eq!(CounterFilter::parse(&[text.into()]), Err(SelectionError::CounterSyntax(text.into())));
        }
    }
}
