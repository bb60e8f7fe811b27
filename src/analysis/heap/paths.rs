//! The paths from the roots to the objects of a type, merged by the types along them.

use std::cmp::Reverse;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;

use super::roots::{NO_NODE, holders};
use crate::gcdump::{Graph, NodeId, TypeId, names};

/// A run of up to this many types that repeats, as in a linked list or a tree, is shown once.
const LONGEST_FOLDED_RUN: usize = 6;
const MAX_DEPTH: u32 = 64;
const MAX_STEPS: usize = 100_000;
/// In place of a type: the steps that were left out of a path.
const GAP: TypeId = TypeId::MAX;
const EMPTY: u32 = 0;
const UNKNOWN: u32 = u32::MAX;

/// The objects that are held in one way.
#[derive(Debug, Serialize)]
pub struct Path {
    pub count: u64,
    pub bytes: u64,
    /// From the root down.
    pub path: Vec<String>,
    /// The names without the marks of folding, by which two snapshots' paths are matched.
    #[serde(skip)]
    pub key: Vec<String>,
}

/// Largest first. Each object is on one path only.
pub fn paths(graph: &Graph, type_names: &[&str]) -> Vec<Path> {
    let is_wanted: Vec<bool> =
        (0..graph.type_count()).map(|id| type_names.contains(&graph.type_name(id as u32))).collect();
    let holders = holders(graph);
    let mut trie = Trie::new();
    let mut steps = vec![UNKNOWN; graph.node_count()];
    steps[graph.root as usize] = trie.extend(EMPTY, graph.type_of(graph.root));
    let mut totals = FxHashMap::<u32, (u64, u64)>::default();
    let mut pending: Vec<NodeId> = Vec::new();
    for object in graph.nodes() {
        if !is_wanted[graph.type_of(object) as usize] || !graph.is_object(object) || holders[object as usize] == NO_NODE
        {
            continue;
        }
        let mut node = object;
        while steps[node as usize] == UNKNOWN {
            pending.push(node);
            node = holders[node as usize];
        }
        let mut step = steps[node as usize];
        while let Some(node) = pending.pop() {
            step = trie.extend(step, graph.type_of(node));
            steps[node as usize] = step;
        }
        let (count, bytes) = totals.entry(step).or_default();
        *count += 1;
        *bytes += u64::from(graph.size_of(object));
    }
    let mut paths: Vec<_> =
        totals.into_iter().map(|(step, (count, bytes))| trie.spell(graph, step, count, bytes)).collect();
    paths.sort_by(|a, b| (Reverse(a.bytes), &a.key).cmp(&(Reverse(b.bytes), &b.key)));
    paths
}

/// Paths that share their beginnings. A path goes by the index of its last step.
struct Trie {
    /// Each step is the one before it and a type.
    steps: IndexSet<(u32, TypeId), FxBuildHasher>,
    depths: Vec<u32>,
    /// For a step that ends a run which repeats, the run's length.
    folds: FxHashMap<u32, usize>,
}

impl Trie {
    fn new() -> Trie {
        Trie { steps: IndexSet::from_iter([(UNKNOWN, GAP - 1)]), depths: vec![0], folds: FxHashMap::default() }
    }

    /// A path's steps with their types, the last first.
    fn backwards(&self, last: u32) -> impl Iterator<Item = (u32, TypeId)> + Clone {
        let steps = std::iter::successors(Some(last), |&step| Some(self.steps.get_index(step as usize)?.0));
        steps.take_while(|&step| step != EMPTY).map(|step| (step, self.steps[step as usize].1))
    }

    fn extend(&mut self, path: u32, type_id: TypeId) -> u32 {
        if let Some(known) = self.steps.get_index_of(&(path, type_id)) {
            return known as u32;
        }
        if let Some((end, length)) = self.repeated_run(path, type_id) {
            self.folds.insert(end, length);
            return end;
        }
        // A path with a gap stays short: its last step is replaced.
        let before_last = self.backwards(path).nth(1);
        let start = match before_last {
            Some((gap, GAP)) => gap,
            _ if self.depths[path as usize] >= MAX_DEPTH || self.steps.len() >= MAX_STEPS => self.insert(path, GAP),
            _ => path,
        };
        self.insert(start, type_id)
    }

    /// If `type_id` completes the second copy of a run: where the first ends, and its length.
    fn repeated_run(&self, path: u32, type_id: TypeId) -> Option<(u32, usize)> {
        let steps = std::iter::once((UNKNOWN, type_id)).chain(self.backwards(path));
        let types = steps.clone().map(|(_, type_id)| type_id);
        let mut lengths = 1..=LONGEST_FOLDED_RUN;
        let length = lengths.find(|&length| types.clone().take(length).eq(types.clone().skip(length).take(length)))?;
        Some((steps.clone().nth(length)?.0, length))
    }

    fn insert(&mut self, path: u32, type_id: TypeId) -> u32 {
        let (index, is_new) = self.steps.insert_full((path, type_id));
        if is_new {
            self.depths.push(self.depths[path as usize] + 1);
        }
        index as u32
    }

    fn spell(&self, graph: &Graph, last: u32, count: u64, bytes: u64) -> Path {
        let mut path = Path { count, bytes, path: Vec::new(), key: Vec::new() };
        for (step, type_id) in self.backwards(last) {
            let name = if type_id == GAP { "…" } else { graph.type_name(type_id) };
            if [names::ROOT, names::STATICS, names::OTHER_ROOTS].contains(&name) {
                continue;
            }
            path.key.push(name.into());
            path.path.push(match self.folds.get(&step) {
                None => name.into(),
                Some(1) => format!("{name} (a chain of them)"),
                Some(length) => format!("{name} (the last {length} steps repeat)"),
            });
        }
        path.key.reverse();
        path.path.reverse();
        path
    }
}
