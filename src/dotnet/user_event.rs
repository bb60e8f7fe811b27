//! The record that a runtime writes to a user_events tracepoint, and which events suit that path.

use super::provider::{
    CLR_PROVIDER, DIAGNOSTIC_SOURCE_PROVIDER, LOGGING_PROVIDER, METRICS_PROVIDER, Provider, SAMPLE_PROFILER_PROVIDER,
};
use crate::model::Activity;
use crate::nettrace::cursor::Cursor;

/// The runtime registers the same name with these fields, and fails if ours differ.
pub const TRACEPOINT_FIELDS: &str = "u8 version; u16 event_id; __rel_loc u8[] extension; __rel_loc u8[] payload";

/// The CLR events that keep their stacks: allocations, GC triggers, exceptions, contention and waits.
pub const CLR_EVENTS_WITH_STACKS: &[u32] = &[10, 20, 32, 35, 80, 81, 301, 303];

const IL_MAPS_KEYWORD: u64 = 1 << 17;
/// Types, heap dumps, surviving objects, symbols and instrumentation data come in events of up to 64 KB.
const BULK_KEYWORDS: u64 = 1 << 19 | 1 << 20 | 1 << 22 | 1 << 34 | 1 << 40;

/// Whether user_events cannot carry a provider at all: a runtime finds no tracepoint for the
/// wildcard, and the sample profiler's stacks are those of other threads.
pub fn needs_a_stream(provider: &Provider) -> bool {
    matches!(provider.name.as_str(), "*" | SAMPLE_PROFILER_PROVIDER)
}

/// Whether a provider is known for events over 8 KB, which the kernel drops without counting them.
pub fn has_large_events(provider: &Provider) -> bool {
    let large_keywords = BULK_KEYWORDS | if provider.level.admits_verbose() { IL_MAPS_KEYWORD } else { 0 };
    match provider.name.as_str() {
        CLR_PROVIDER => provider.keywords & large_keywords != 0,
        name => matches!(name, DIAGNOSTIC_SOURCE_PROVIDER | LOGGING_PROVIDER | METRICS_PROVIDER),
    }
}

/// The version that .NET 10 gives one of its events, for when the event's description was lost.
pub fn usual_clr_event_version(id: u32) -> u8 {
    match id {
        10 | 205 => 4,
        152 | 204 => 3,
        1 | 4 | 81 | 153 | 203 => 2,
        2 | 3 | 5..=9 | 11..=14 | 44..=47 | 80 | 91 | 141..=145 | 151 | 154..=157 | 190 => 1,
        _ => 0,
    }
}

/// One event, as a runtime wrote it to a tracepoint.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct UserEvent<'a> {
    pub tracepoint: u16,
    pub id: u16,
    /// NetTrace V5 metadata. Only the first event of its kind in a session has it.
    pub description: Option<&'a [u8]>,
    pub activity: Activity,
    pub payload: &'a [u8],
}

impl<'a> UserEvent<'a> {
    /// Reads the raw part of a perf sample.
    pub fn parse(raw: &'a [u8]) -> Option<UserEvent<'a>> {
        let mut fields = Cursor::new(raw);
        let tracepoint = fields.u16()?;
        fields.skip(6)?;
        fields.u8().filter(|&format| format == 1)?;
        let id = fields.u16()?;
        let mut extension = Cursor::new(located(&mut fields)?);
        let mut event = UserEvent { tracepoint, id, payload: located(&mut fields)?, ..UserEvent::default() };
        loop {
            match extension.u8() {
                Some(1) => event.description = Some(extension.u32().and_then(|size| extension.bytes(size as usize))?),
                Some(2) => event.activity.id = extension.array()?,
                Some(3) => event.activity.related_id = extension.array()?,
                // An unknown label does not say how long its item is.
                _ => return Some(event),
            }
        }
    }
}

/// Follows a `__rel_loc` field, whose offset counts from its own end.
fn located<'a>(fields: &mut Cursor<'a>) -> Option<&'a [u8]> {
    let (offset, size) = (fields.u16()?, fields.u16()?);
    fields.rest().get(offset.into()..)?.get(..size.into())
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(data: &[u8]) {
    if let Some(description) = UserEvent::parse(data).and_then(|event| event.description) {
        crate::nettrace::reader::parse_v5_metadata(description);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::dotnet::Profile;

    fn record() -> Vec<u8> {
        let extension = [b"\x01\x02\0\0\0md\x03".as_slice(), &[7; 16], b"\x09?"].concat();
        [b"\x34\x12\0\0\0\0\0\0\x01\x50\0\x04\0\x1a\0\x1a\0\x03\0".as_slice(), &extension, b"abc\0\0"].concat()
    }

    #[test]
    fn a_record_is_read_up_to_an_unknown_label_and_without_perfs_padding() {
        let activity = Activity { id: [0; 16], related_id: [7; 16] };
        let expected = UserEvent { tracepoint: 0x1234, id: 80, description: Some(b"md"), activity, payload: b"abc" };
        assert_eq!(UserEvent::parse(&record()), Some(expected));
        assert_eq!(UserEvent::parse(&record()[..46]), None);
    }

    #[test]
    fn of_the_profiles_only_database_and_requests_have_large_events() {
        let large = Profile::ALL.into_iter().filter(|profile| profile.providers().iter().any(has_large_events));
        assert_eq!(large.collect::<Vec<_>>(), [Profile::Database, Profile::Requests]);
    }

    proptest! {
        #![proptest_config(crate::dotnet::testing::seeded())]

        #[test]
        fn no_damaged_record_panics(bytes in crate::dotnet::testing::damaged(record())) {
            fuzz(&bytes);
        }
    }
}
