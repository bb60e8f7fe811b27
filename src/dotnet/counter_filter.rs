//! dotnet-counters' syntax for choosing counters, and the providers that deliver them.

use std::time::{Duration, SystemTime};

use super::meter_session::SHARED_SESSION;
use super::provider::{Level, METRICS_PROVIDER, Provider, SelectionError, proper_case};

/// The argument that makes an EventSource report its counters.
pub const EVENT_COUNTER_INTERVAL: &str = "EventCounterIntervalSec";
/// The argument by which the runtime names the tool that it refuses.
const METER_CLIENT_ID: &str = "ClientId";
const OWN_CLIENT_PREFIX: &str = "ucollect-";
pub const SHORTEST_COUNTER_INTERVAL: Duration = Duration::from_millis(100);
const METER_INTERVAL: &str = "RefreshInterval";
/// Before a name, this asks for the EventCounters even where a Meter has the same name.
const EVENT_COUNTERS_PREFIX: &str = "EventCounters\\";
const TIME_SERIES_KEYWORD: u64 = 0x2;
/// The EventSources of .NET that a Meter of the same name supersedes, each with the first version that has it.
const SUPERSEDED: [(&str, u32); 5] = [
    ("System.Runtime", 9),
    ("System.Net.Http", 8),
    ("System.Net.NameResolution", 8),
    ("Microsoft.AspNetCore.Hosting", 8),
    ("Microsoft.AspNetCore.Http.Connections", 8),
];

/// The counters that are wanted, and how a runtime is to report them.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct CounterFilter {
    groups: Vec<Group>,
    pub settings: MeterSettings,
}

/// Tools share a runtime's one session for Meters only if these are equal. The defaults are dotnet-counters'.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MeterSettings {
    pub interval: Duration,
    pub max_series: u32,
    pub max_histograms: u32,
}

impl Default for MeterSettings {
    fn default() -> MeterSettings {
        MeterSettings { interval: Duration::from_secs(1), max_series: 1000, max_histograms: 10 }
    }
}

/// A Meter or an EventSource: which of the two, only the target knows.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Group {
    name: String,
    may_be_meter: bool,
    may_be_event_source: bool,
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
        Ok(CounterFilter { groups, settings: MeterSettings::default() })
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// Also asks for one instrument of a Meter.
    pub(super) fn add_instrument(&mut self, (meter, instrument): (&str, &str)) {
        let counters = vec![instrument.to_owned()];
        self.groups.push(Group { name: meter.to_owned(), may_be_meter: true, may_be_event_source: false, counters });
    }

    /// Changes the interval, also in `providers` that were made from this filter.
    pub(super) fn set_interval(&mut self, interval: Duration, providers: &mut [Provider]) {
        self.settings.interval = interval;
        let own: Vec<_> = self.providers().into_iter().map(|provider| provider.name).collect();
        for provider in providers.iter_mut().filter(|provider| own.contains(&provider.name)) {
            for (key, value) in &mut provider.arguments {
                if key == EVENT_COUNTER_INTERVAL || key == METER_INTERVAL {
                    *value = seconds_text(interval);
                }
            }
        }
    }

    /// Whether a counter was asked for. An EventSource sends all of its counters or none.
    pub fn admits(&self, group: &str, counter: &str) -> bool {
        let lists = |known: &Group| known.counters.iter().any(|name| name.eq_ignore_ascii_case(counter));
        self.groups.iter().any(|known| known.fits(group) && (known.counters.is_empty() || lists(known)))
    }

    /// The EventSources that a runtime of this version need not be asked for, since a Meter has their counters.
    ///
    /// To ask would shorten the interval of the application's own listeners for good.
    pub fn superseded_sources(&self, major_version: u32) -> Vec<Provider> {
        // An instrument's name has dots where an EventCounter's has dashes.
        let meter_will_do = |group: &Group| group.may_be_meter && group.counters.iter().all(|name| name.contains('.'));
        let mut sources = Vec::new();
        for (name, _) in SUPERSEDED.into_iter().filter(|&(_, since)| major_version >= since) {
            let mut groups = self.groups.iter().filter(|group| group.name == name).peekable();
            if groups.peek().is_some() && groups.all(meter_will_do) {
                sources.push(self.event_source(name));
            }
        }
        sources
    }

    /// The providers that report these counters.
    pub fn providers(&self) -> Vec<Provider> {
        let sources = self.groups.iter().filter(|group| group.may_be_event_source);
        let mut providers: Vec<_> = sources.map(|group| self.event_source(&group.name)).collect();
        if let Some(meters) = self.meters_at_any_settings() {
            providers.push(
                meters
                    .with_argument(METER_INTERVAL, seconds_text(self.settings.interval))
                    .with_argument("MaxTimeSeries", self.settings.max_series.to_string())
                    .with_argument("MaxHistograms", self.settings.max_histograms.to_string()),
            );
        }
        providers
    }

    /// The request for the Meters that joins another tool's session, whatever its settings. `None` if none is wanted.
    pub fn meters_at_any_settings(&self) -> Option<Provider> {
        let meters = self.groups.iter().filter(|group| group.may_be_meter);
        let meters: Vec<_> = meters.flat_map(Group::meter_filters).collect();
        if meters.is_empty() {
            return None;
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let provider = Provider::new(METRICS_PROVIDER, TIME_SERIES_KEYWORD, Level::INFORMATIONAL)
            .with_argument("SessionId", SHARED_SESSION)
            .with_argument(METER_CLIENT_ID, format!("{OWN_CLIENT_PREFIX}{}", now.as_nanos()))
            .with_argument("Metrics", meters.join(","));
        Some(provider)
    }

    fn event_source(&self, name: &str) -> Provider {
        // Counters pass at any level, and the lowest keeps the source's other events out.
        let interval = seconds_text(self.settings.interval);
        Provider::new(name, 0, Level::CRITICAL).with_argument(EVENT_COUNTER_INTERVAL, interval)
    }
}

impl Provider {
    /// The id in a request for Meters that a [`CounterFilter`] made.
    pub fn meter_client_id(&self) -> Option<&str> {
        self.argument(METER_CLIENT_ID).filter(|id| self.name == METRICS_PROVIDER && id.starts_with(OWN_CLIENT_PREFIX))
    }
}

/// A runtime reads the number in the application's culture, where `0.1` can mean 1.
fn seconds_text(interval: Duration) -> String {
    match interval.subsec_millis() {
        0 => interval.as_secs().to_string(),
        _ => format!("{}e-3", interval.as_millis()),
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
        // As a provider's name, `*` would stand for every event of every provider.
        let may_be_event_source = !name.ends_with('*');
        let may_be_meter = prefix.is_none();
        let group = Group { name: proper_case(name).to_owned(), may_be_meter, may_be_event_source, counters };
        (may_be_meter || may_be_event_source).then_some(group)
    }

    /// From .NET 10 on, a `*` at the end of a Meter's name stands for any text.
    fn fits(&self, name: &str) -> bool {
        match self.name.strip_suffix('*') {
            Some(start) => name.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start)),
            None => self.name.eq_ignore_ascii_case(name),
        }
    }

    fn meter_filters(&self) -> Vec<String> {
        match self.counters.as_slice() {
            [] => vec![self.name.clone()],
            // A runtime takes a wildcard only for whole Meters.
            _ if self.name.ends_with('*') => vec![self.name.clone()],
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
        assert_eq!(providers[3].argument("Metrics"), Some("System.Runtime,Shop\\a,Shop\\b"));
        assert!(filter.admits("Shop", "b") && filter.admits("Old", "any"));
        assert!(!filter.admits("Shop", "c") && !filter.admits("Other", "a"));
    }

    #[test]
    fn a_wildcard_is_for_meters_alone() {
        let filter = CounterFilter::parse(&["Sh*".into()]).unwrap();
        assert!(filter.admits("Shop.Web", "any") && !filter.admits("S", "any"));
        assert_eq!(Vec::from_iter(filter.providers().into_iter().map(|provider| provider.name)), [METRICS_PROVIDER]);
    }

    #[test]
    fn an_event_source_is_spared_only_where_its_meter_has_what_was_asked_for() {
        let spared = |list: &str, major| CounterFilter::parse(&[list.into()]).unwrap().superseded_sources(major).len();
        assert_eq!([spared("System.Runtime", 8), spared("system.runtime", 9), spared("Shop", 10)], [0, 1, 0]);
        assert_eq!([spared("System.Runtime[cpu-usage]", 10), spared("System.Runtime[dotnet.timer.count]", 10)], [0, 1]);
        assert_eq!(spared("System.Runtime,EventCounters\\System.Runtime", 10), 0);
    }

    #[test]
    fn stray_brackets_are_refused() {
        for text in ["A[b", "A]", "[b]", "A[b]c", "A[[b]]"] {
            assert_eq!(CounterFilter::parse(&[text.into()]), Err(SelectionError::CounterSyntax(text.into())));
        }
    }
}
