//! Matches the event that `--during` or `--per` names: `[Provider/]Name`, in any letter case.

use crate::model::EventSchema;

const START_OPCODE: u8 = 1;
const STOP_OPCODE: u8 = 2;
const ENDINGS: [(&str, Edge); 4] =
    [("Start", Edge::Start), ("Begin", Edge::Start), ("Stop", Edge::Stop), ("End", Edge::Stop)];

/// Which of a pair an event is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edge {
    Start,
    Stop,
}

/// An event's names, spelled so that `Work/Start` and `workstart` are equal.
pub struct EventName {
    provider: String,
    name: String,
    /// The name without an ending such as `Start`.
    stem: String,
    edge: Option<Edge>,
}

impl EventName {
    pub fn new(schema: &EventSchema, name: &str) -> EventName {
        let (stem, ending) = split_ending(name);
        let edge = match schema.opcode {
            Some(START_OPCODE) => Some(Edge::Start),
            Some(STOP_OPCODE) => Some(Edge::Stop),
            _ => ending,
        };
        EventName { provider: plain(&schema.provider), name: plain(name), stem: plain(stem), edge }
    }

    /// Its place in the pair that `wanted` names, with or without an ending such as `Start`.
    pub fn edge_of(&self, wanted: &str) -> Option<Edge> {
        let wanted = plain(wanted);
        let shortened = ENDINGS.iter().filter_map(|(ending, _)| wanted.strip_suffix(&ending.to_lowercase()));
        let is_wanted = shortened.chain([wanted.as_str()]).any(|wanted| self.is_called(&self.stem, wanted));
        self.edge.filter(|_| is_wanted)
    }

    /// Whether it marks one operation: it is the event that `wanted` names, or the Stop of that pair.
    pub fn counts_as(&self, wanted: &str) -> bool {
        let wanted = plain(wanted);

        // A self-describing pair has one name, and differs only in its opcode.
        let is_start_of_namesake = self.stem == self.name && self.edge == Some(Edge::Start);
        self.is_called(&self.name, &wanted) && !is_start_of_namesake
            || self.is_called(&self.stem, &wanted) && self.edge == Some(Edge::Stop)
    }

    fn is_called(&self, name: &str, wanted: &str) -> bool {
        wanted == name || wanted.strip_prefix(&self.provider) == Some(name)
    }
}

fn plain(name: &str) -> String {
    name.trim().to_lowercase().replace(['/', ':'], "")
}

/// The capital tells `WorkEnd` from `Send`.
fn split_ending(name: &str) -> (&str, Option<Edge>) {
    let split = ENDINGS.iter().find_map(|&(ending, edge)| Some((name.strip_suffix(ending)?, Some(edge))));
    split.filter(|(stem, _)| !stem.is_empty()).unwrap_or((name, None))
}

#[test]
fn a_pair_is_found_however_it_is_typed() {
    let event = |name, opcode| {
        EventName::new(&EventSchema { provider: "Bench.Engine".into(), opcode, ..EventSchema::default() }, name)
    };
    for wanted in ["WorkloadActual", " workloadactual ", "WorkloadActual/Start", "Bench.Engine/WorkloadActualStop"] {
        assert_eq!(event("WorkloadActualStart", None).edge_of(wanted), Some(Edge::Start), "{wanted}");
        assert_eq!(event("WorkloadActual/Stop", None).edge_of(wanted), Some(Edge::Stop), "{wanted}");
        assert_eq!(event("WorkloadActual", Some(2)).edge_of(wanted), Some(Edge::Stop), "{wanted}");
    }
    for wanted in ["Workload", "Other/WorkloadActual", ""] {
        assert_eq!(event("WorkloadActualStart", None).edge_of(wanted), None, "{wanted}");
    }
    let events = [("Send", None), ("Send", Some(1)), ("SendStart", None), ("SendStop", None), ("Sending", None)];
    assert_eq!(events.map(|(name, opcode)| event(name, opcode).counts_as("send")), [true, false, false, true, false]);
    assert!(event("SendStart", Some(1)).counts_as("Send/Start"));
}
