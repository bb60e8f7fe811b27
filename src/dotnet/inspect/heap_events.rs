//! Builds a heap's graph from the events that a runtime sends about a collection that it is asked for.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::gcdump::{Graph, NodeId, TypeId, names};
use crate::nettrace::cursor::Cursor;

/// Collections, types with their names, the heap's objects, and the request to collect now.
pub const KEYWORDS: u64 = 0x198_0001;

const TYPES: u32 = 15;
const ROOTS: u32 = 16;
const DEPENDENT_HANDLES: u32 = 17;
const OBJECTS: u32 = 18;
const REFERENCES: u32 = 19;
const STATICS: u32 = 38;

/// An object as its event gives it. Its references are the next so many in the events of references.
struct Object {
    address: u64,
    size: u64,
    type_id: u64,
    references: u64,
}

/// The events of one walk of a heap. Objects and references come in numbered batches.
#[derive(Default)]
pub struct HeapEvents {
    type_names: FxHashMap<u64, String>,
    objects: BTreeMap<u32, Vec<Object>>,
    references: BTreeMap<u32, Vec<u64>>,
    roots: BTreeMap<&'static str, Vec<u64>>,
    dependent: FxHashMap<u64, Vec<u64>>,
    statics: Vec<(String, u64)>,
    is_damaged: bool,
}

impl HeapEvents {
    /// Takes any event of the runtime's own provider.
    pub fn add(&mut self, event_id: u32, payload: &[u8]) {
        self.is_damaged |= self.parse(event_id, Cursor::new(payload)).is_none();
    }

    fn parse(&mut self, event_id: u32, mut payload: Cursor<'_>) -> Option<()> {
        let (batch, count, rest_of_header) = match event_id {
            TYPES => (0, payload.u32()?, 2),
            STATICS => (0, payload.u32()?, 10),
            ROOTS..=REFERENCES => (payload.u32()?, payload.u32()?, 2),
            _ => return Some(()),
        };
        payload.skip(rest_of_header)?;
        for _ in 0..count {
            let first = payload.u64()?;
            match event_id {
                TYPES => {
                    payload.skip(8 + 4 + 4 + 1)?;
                    self.type_names.insert(first, payload.utf16z()?);
                    let parameters = payload.u32()?;
                    payload.skip(8 * parameters as usize)?;
                }
                ROOTS => {
                    let (kind, flags, _id) = (payload.u8()?, payload.u32()?, payload.u64()?);
                    if let Some(name) = root_name(kind, flags) {
                        self.roots.entry(name).or_default().push(first);
                    }
                }
                DEPENDENT_HANDLES => {
                    self.dependent.entry(first).or_default().push(payload.u64()?);
                    payload.skip(8)?;
                }
                OBJECTS => {
                    let (size, type_id, references) = (payload.u64()?, payload.u64()?, payload.u64()?);
                    self.objects.entry(batch).or_default().push(Object { address: first, size, type_id, references });
                }
                REFERENCES => {
                    self.references.entry(batch).or_default().push(first);
                    payload.skip(4)?;
                }
                _ => {
                    let object = payload.u64()?;
                    payload.skip(8 + 4)?;
                    self.statics.push((payload.utf16z()?, object));
                }
            }
        }
        Some(())
    }

    /// Also returns each object's address. Gives `None` if any batch is missing, since the rest would not line up.
    pub fn into_graph(self) -> Option<(Graph, Vec<u64>)> {
        let objects = || self.objects.values().flatten();
        let addresses: Vec<u64> = objects().map(|object| object.address).collect();
        let is_whole = self.objects.keys().copied().eq(0..self.objects.len() as u32)
            && self.references.keys().copied().eq(0..self.references.len() as u32);
        if self.is_damaged || addresses.is_empty() || !is_whole {
            return None;
        }
        let nodes: FxHashMap<u64, NodeId> = addresses.iter().copied().zip(0..).collect();
        let mut graph = Graph::default();
        let mut types = FxHashMap::<u64, TypeId>::default();
        let mut references = self.references.values().flatten();
        for object in objects() {
            for _ in 0..object.references {
                if let Some(&target) = nodes.get(references.next()?) {
                    graph.add_reference(target);
                }
            }
            for &target in self.dependent.get(&object.address).into_iter().flatten().filter_map(|it| nodes.get(it)) {
                graph.add_reference(target);
            }
            let type_id = *types.entry(object.type_id).or_insert_with(|| match self.type_names.get(&object.type_id) {
                Some(name) => graph.add_type(&names::from_runtime(name), ""),
                None => graph.add_type(&format!("Type({:#x})", object.type_id), ""),
            });
            graph.add_node(type_id, object.size);
        }
        if references.next().is_some() {
            return None;
        }
        let statics = self.statics.iter().filter_map(|(name, object)| Some((name, *nodes.get(object)?)));
        let fields: Vec<_> = statics.map(|(name, node)| graph.add_label(&names::static_label(name), [node])).collect();
        let mut groups = vec![graph.add_label(names::STATICS, fields)];
        for (name, objects) in &self.roots {
            groups.push(graph.add_label(name, objects.iter().filter_map(|it| nodes.get(it).copied())));
        }
        graph.root = graph.add_label(names::ROOT, groups);
        Some((graph, addresses))
    }
}

/// `None` for a weak handle, which keeps nothing alive.
fn root_name(kind: u8, flags: u32) -> Option<&'static str> {
    const PINNING: u32 = 1;
    const WEAK: u32 = 2;
    match kind {
        _ if flags & WEAK != 0 => None,
        0 => Some(names::LOCALS),
        1 => Some(names::FINALIZER_QUEUE),
        _ if flags & PINNING != 0 => Some(names::PINNING_HANDLES),
        _ => Some(names::STRONG_HANDLES),
    }
}

/// Takes `data` as events: each is an id, a length and a payload.
#[cfg(any(test, fuzzing))]
pub fn fuzz(data: &[u8]) -> Option<Graph> {
    let (mut events, mut data) = (HeapEvents::default(), Cursor::new(data));
    while let (Some(id), Some(payload)) = (data.u8(), data.part16()) {
        events.add(id.into(), payload.rest());
    }
    let (graph, _) = events.into_graph()?;
    assert!(graph.nodes().flat_map(|node| graph.references_of(node)).all(|target| graph.nodes().contains(target)));
    Some(graph)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use zerocopy::IntoBytes;

    use super::*;

    fn batch(id: u32, index: u32, count: u32, values: &[u8]) -> Vec<u8> {
        let size = 10 + values.len() as u16;
        [&[id as u8], size.as_bytes(), index.as_bytes(), count.as_bytes(), &[0, 0], values].concat()
    }

    fn events(reference_batch: u32) -> Vec<u8> {
        let objects = batch(OBJECTS, 0, 2, [0x100_u64, 24, 7, 1, 0x200, 32, 7, 0].as_bytes());
        [objects, batch(REFERENCES, reference_batch, 1, [0x200_u32, 0, 0].as_bytes())].concat()
    }

    #[test]
    fn a_lost_batch_gives_no_graph() {
        assert_eq!(fuzz(&events(0)).unwrap().references_of(0), [1]);
        assert!(fuzz(&events(1)).is_none());
    }

    proptest! {
        #![proptest_config(crate::dotnet::testing::seeded())]

        #[test]
        fn no_damaged_event_panics(data in crate::dotnet::testing::damaged(events(0))) {
            fuzz(&data);
        }
    }
}
