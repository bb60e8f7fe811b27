//! One EventPipe provider with its filter, and dotnet-trace's syntax for it.

use std::fmt;

pub const CLR_PROVIDER: &str = "Microsoft-Windows-DotNETRuntime";
pub const CLR_PRIVATE_PROVIDER: &str = "Microsoft-Windows-DotNETRuntimePrivate";
pub const RUNDOWN_PROVIDER: &str = "Microsoft-Windows-DotNETRuntimeRundown";
pub const SAMPLE_PROFILER_PROVIDER: &str = "Microsoft-DotNETCore-SampleProfiler";
pub const DIAGNOSTIC_SOURCE_PROVIDER: &str = "Microsoft-Diagnostics-DiagnosticSource";
pub const LOGGING_PROVIDER: &str = "Microsoft-Extensions-Logging";
pub const METRICS_PROVIDER: &str = "System.Diagnostics.Metrics";
pub const TASKS_PROVIDER: &str = "System.Threading.Tasks.TplEventSource";
/// The argument of DiagnosticSource's provider that lists its events, one to a line.
pub(super) const EVENT_SPECS_ARGUMENT: &str = "FilterAndPayloadSpecs";

/// A runtime matches names exactly, so these are put right when they come in another letter case.
const WELL_KNOWN: [&str; 24] = [
    CLR_PROVIDER,
    CLR_PRIVATE_PROVIDER,
    RUNDOWN_PROVIDER,
    SAMPLE_PROFILER_PROVIDER,
    DIAGNOSTIC_SOURCE_PROVIDER,
    LOGGING_PROVIDER,
    METRICS_PROVIDER,
    TASKS_PROVIDER,
    "Microsoft-AspNetCore-Server-Kestrel",
    "Microsoft-Extensions-DependencyInjection",
    "Microsoft.AspNetCore.Hosting",
    "Microsoft.AspNetCore.Http.Connections",
    "Microsoft.AspNetCore.Routing",
    "Microsoft.AspNetCore.Server.Kestrel",
    "Microsoft.Data.SqlClient.EventSource",
    "Microsoft.EntityFrameworkCore",
    "System.Buffers.ArrayPoolEventSource",
    "System.Diagnostics.Eventing.FrameworkEventSource",
    "System.Net.Http",
    "System.Net.NameResolution",
    "System.Net.Security",
    "System.Net.Sockets",
    "System.Runtime",
    "System.Threading.Tasks.Parallel.EventSource",
];

/// The most verbose events that pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Level(pub u8);

impl Level {
    /// Admits every level.
    pub const LOG_ALWAYS: Level = Level(0);
    pub const CRITICAL: Level = Level(1);
    pub const ERROR: Level = Level(2);
    pub const INFORMATIONAL: Level = Level(4);
    pub const VERBOSE: Level = Level(5);
    const NAMES: [&str; 6] = ["logalways", "critical", "error", "warning", "informational", "verbose"];

    pub fn parse(text: &str) -> Result<Level, SelectionError> {
        let text = text.trim();
        let number = text.parse().or_else(|_| choose("level", text, Level::NAMES))?;
        Ok(Level(number.min(5) as u8))
    }

    pub fn admits_verbose(self) -> bool {
        self == Level::VERBOSE || self == Level::LOG_ALWAYS
    }

    fn widest(self, other: Level) -> Level {
        if self == Level::LOG_ALWAYS || other == Level::LOG_ALWAYS {
            Level::LOG_ALWAYS
        } else {
            Level(self.0.max(other.0))
        }
    }
}

/// A source of events in a runtime, and which of its events are wanted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Provider {
    pub name: String,
    pub keywords: u64,
    pub level: Level,
    pub arguments: Vec<(String, String)>,
    /// Their ids, or none for all. A runtime before .NET 10 sends the others too.
    pub only_events: Vec<u32>,
}

/// A mistake in the flags that say what to record.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectionError {
    #[error("there is no {kind} named '{given}'\nfix: did you mean '{nearest}'?")]
    Misspelt { kind: &'static str, given: String, nearest: &'static str },
    #[error("there is no {kind} named '{given}'\nfix: choose from {}", .known.join(", "))]
    Unknown { kind: &'static str, given: String, known: Vec<&'static str> },
    #[error(
        "provider '{given}' {problem}\nfix: write Name[:KEYWORDS[:LEVEL[:key=value;key=value]]], with the keywords in hex"
    )]
    Syntax { given: String, problem: &'static str },
    #[error("provider '{0}' is given by its GUID, which a .NET runtime on Linux does not accept\nfix: give its name")]
    Guid(String),
    #[error("provider '{provider}' is given two values for '{key}'\nfix: keep one of them")]
    ConflictingArgument { provider: String, key: String },
    #[error("cannot read the counter list '{0}'\nfix: write Name, or Name[counter,counter], with commas between them")]
    CounterSyntax(String),
    #[error("--clreventlevel has no events to apply to\nfix: name some with --clrevents, such as gc+exception")]
    LevelWithoutEvents,
    #[error("the providers and their arguments exceed the 64 KiB that a .NET runtime accepts\nfix: choose fewer")]
    TooLong,
}

impl Provider {
    pub fn new(name: &str, keywords: u64, level: Level) -> Provider {
        Provider { name: name.to_owned(), keywords, level, arguments: Vec::new(), only_events: Vec::new() }
    }

    /// Whether it asks for the events with this keyword and level.
    pub fn admits(&self, keyword: u64, level: Level) -> bool {
        self.keyword_mask() & keyword != 0 && (self.level.0 >= level.0 || self.level == Level::LOG_ALWAYS)
    }

    pub fn admits_event(&self, id: u32) -> bool {
        self.only_events.is_empty() || self.only_events.contains(&id)
    }

    pub fn with_only_events(mut self, ids: &[u32]) -> Provider {
        self.only_events = ids.to_vec();
        self
    }

    pub fn with_argument(mut self, key: &str, value: impl Into<String>) -> Provider {
        self.arguments.push((key.to_owned(), value.into()));
        self
    }

    /// Reads a comma list of `Name[:keywords[:level[:key=value;key=value]]]`.
    pub fn parse_list(text: &str) -> Result<Vec<Provider>, SelectionError> {
        split_outside_quotes(text, ',').map(Provider::parse).collect()
    }

    fn parse(text: &str) -> Result<Provider, SelectionError> {
        let wrong = |problem| SelectionError::Syntax { given: text.to_owned(), problem };
        let mut parts = text.splitn(4, ':').map(str::trim);
        let [name, keywords, level, arguments] = std::array::from_fn(|_| parts.next().unwrap_or_default());
        if name.is_empty() {
            return Err(wrong("has no name"));
        }
        if is_guid(name) {
            return Err(SelectionError::Guid(name.to_owned()));
        }
        let keywords = match keywords.to_ascii_lowercase().as_str() {
            "" => 0,
            "*" | "-1" => u64::MAX,
            digits => u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16)
                .map_err(|_| wrong("has keywords that are not a 64-bit number"))?,
        };
        let level = if level.is_empty() { Level::INFORMATIONAL } else { Level::parse(level)? };
        let mut provider = Provider::new(proper_case(name), keywords, level);

        let arguments = unescape(arguments);
        if arguments.matches('"').count() % 2 == 1 {
            return Err(wrong("has a quote that is not closed"));
        }
        for pair in split_outside_quotes(&arguments, ';') {
            let (key, value) = pair.split_once('=').ok_or_else(|| wrong("has an argument without '='"))?;
            provider.add_argument(key.trim().replace('"', ""), value.trim().replace('"', ""))?;
        }
        Ok(provider)
    }

    /// Makes this provider admit all that `other` does too.
    pub fn widen(&mut self, other: Provider) -> Result<(), SelectionError> {
        self.keywords |= other.keywords;
        self.level = self.level.widest(other.level);
        if self.only_events != other.only_events {
            self.only_events.clear();
        }
        for (key, value) in other.arguments {
            self.add_argument(key, value)?;
        }
        Ok(())
    }

    pub fn argument(&self, key: &str) -> Option<&str> {
        self.arguments.iter().find(|(known, _)| known == key).map(|(_, value)| value.as_str())
    }

    fn add_argument(&mut self, key: String, value: String) -> Result<(), SelectionError> {
        match self.arguments.iter_mut().find(|(known, _)| *known == key) {
            None => self.arguments.push((key, value)),
            Some((_, known)) if *known == value => {}
            Some((_, known)) if key == EVENT_SPECS_ARGUMENT => add_event_specs(known, &value),
            Some(_) => return Err(SelectionError::ConflictingArgument { provider: self.name.clone(), key }),
        }
        Ok(())
    }

    /// The keywords as a runtime is given them.
    pub fn keyword_mask(&self) -> u64 {
        // Every EventSource event has this reserved bit. Unless the mask has it too, a runtime silently
        // drops the events that have no keywords of their own and go through `WriteEvent(params object[])`.
        const SESSION_BIT: u64 = 1 << 47;
        if self.name.starts_with(CLR_PROVIDER) { self.keywords } else { self.keywords | SESSION_BIT }
    }

    /// The arguments as a runtime takes them.
    pub fn filter_text(&self) -> String {
        let quoted = |text: &str| if text.contains([';', '=']) { format!("\"{text}\"") } else { text.to_owned() };
        let pairs = self.arguments.iter().map(|(key, value)| format!("{}={}", quoted(key), quoted(value)));
        pairs.collect::<Vec<_>>().join(";")
    }
}

/// Adds the lines about events that `known` lacks. An event that is listed twice would be written twice.
fn add_event_specs(known: &mut String, more: &str) {
    let event_of = |line: &str| line.split(['@', ':']).next().unwrap_or_default().trim().to_owned();
    let listed: Vec<_> = known.lines().map(event_of).collect();
    for line in more.lines().filter(|line| !listed.contains(&event_of(line))) {
        known.push_str("\r\n");
        known.push_str(line);
    }
}

/// Shows `Name:keywords:level`, without the arguments, which may be long or private.
impl fmt::Display for Provider {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{:#x}:{}", self.name, self.keywords, self.level.0)
    }
}

/// Whether this is a provider that ships with .NET, or the wildcard.
pub fn is_well_known(name: &str) -> bool {
    name == "*" || WELL_KNOWN.contains(&name)
}

pub(super) fn proper_case(name: &str) -> &str {
    WELL_KNOWN.into_iter().find(|known| known.eq_ignore_ascii_case(name)).unwrap_or(name)
}

/// Finds the position of a name, in any letter case and with `_` for `-`. The error offers the nearest one.
pub(super) fn choose(
    kind: &'static str,
    given: &str,
    known: impl IntoIterator<Item = &'static str>,
) -> Result<usize, SelectionError> {
    let known: Vec<_> = known.into_iter().collect();
    let wanted = given.to_lowercase().replace('_', "-");
    if let Some(position) = known.iter().position(|name| *name == wanted) {
        return Ok(position);
    }
    let likeness = |name: &str| {
        let is_part = wanted.len().min(name.len()) > 2 && (name.contains(&wanted) || wanted.contains(name));
        strsim::normalized_damerau_levenshtein(name, &wanted) + if is_part { 0.4 } else { 0.0 }
    };
    let given = given.to_owned();
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) >= 0.5 => Err(SelectionError::Misspelt { kind, given, nearest }),
        _ => Err(SelectionError::Unknown { kind, given, known }),
    }
}

/// Yields the trimmed parts that are not empty.
pub(super) fn split_outside_quotes(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let parts = text.split(move |c| {
        is_quoted ^= c == '"';
        c == separator && !is_quoted
    });
    parts.map(str::trim).filter(|part| !part.is_empty())
}

/// Expands backslash escapes. One that means nothing stays, as in the `Meter\instrument` of a metrics filter.
fn unescape(text: &str) -> String {
    let mut out = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('\\') {
        let code = |digits| {
            let number = u32::from_str_radix(after.get(1..=digits)?, 16).ok()?;
            Some((char::from_u32(number).filter(|&c| c != '\0')?, digits + 1))
        };
        let escape = match after.chars().next() {
            Some('n') => Some(('\n', 1)),
            Some('r') => Some(('\r', 1)),
            Some('t') => Some(('\t', 1)),
            Some('x') => code(2),
            Some('u') => code(4),
            Some(c) if c.is_ascii_punctuation() || c == ' ' => Some((c, 1)),
            _ => None,
        };
        let (character, used) = escape.unwrap_or(('\\', 0));
        out.push_str(before);
        out.push(character);
        rest = &after[used..];
    }
    out + rest
}

fn is_guid(name: &str) -> bool {
    let groups = name.trim_matches(['{', '}']).split('-');
    groups.clone().map(str::len).eq([8, 4, 4, 4, 12]) && groups.flat_map(str::chars).all(|c| c.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one(text: &str) -> Provider {
        let [provider] = Provider::parse_list(text).unwrap().try_into().unwrap();
        provider
    }

    #[test]
    fn parts_that_are_left_out_get_dotnet_traces_defaults() {
        assert_eq!(one("Mine"), Provider::new("Mine", 0, Level(4)));
        assert_eq!(one("Mine::Verbose"), Provider::new("Mine", 0, Level(5)));
        assert_eq!(one(" Mine : 0XfF : 9 ,"), Provider::new("Mine", 0xff, Level(5)));
        assert_eq!(one("Mine:10"), Provider::new("Mine", 0x10, Level(4)));
        assert_eq!(one("Mine:*:0"), Provider::new("Mine", u64::MAX, Level(0)));
    }

    #[test]
    fn a_well_known_name_may_come_in_any_case() {
        assert_eq!(one("microsoft-windows-dotnetruntime:1").name, CLR_PROVIDER);
    }

    #[test]
    fn quotes_and_escapes_carry_separators_into_a_value() {
        let provider = one(r#"Mine:::Spec=\"a/b@c:-d;e=f,g\r\nh\";Metrics=M\queue\x21;"#);
        assert_eq!(provider.filter_text(), "Spec=\"a/b@c:-d;e=f,g\r\nh\";Metrics=M\\queue!");
    }

    #[test]
    fn mistakes_are_named() {
        for (text, cause) in [
            (":1:2", "has no name"),
            ("Mine:gc", "not a 64-bit number"),
            ("Mine:1ffffffffffffffff", "not a 64-bit number"),
            ("Mine:1:verbos", "did you mean 'verbose'?"),
            ("Mine:1:info", "did you mean 'informational'?"),
            ("Mine:1:-3", "choose from logalways, critical"),
            ("Mine:1:4:flag", "without '='"),
            ("Mine:1:4:a=\"b", "not closed"),
            ("Mine:1:4:a=1;a=2", "two values for 'a'"),
            ("e13c0d23-ccbc-4e12-931b-d9cc2eee27e4", "by its GUID"),
        ] {
            let message = Provider::parse_list(text).unwrap_err().to_string();
            assert!(message.contains(cause) && message.contains("\nfix: "), "{text}: {message}");
        }
    }
}
