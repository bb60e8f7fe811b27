//! A heap's types by count, size and retained size, and the static fields that retain most.

use std::cmp::Reverse;

use serde::Serialize;

use super::dominators::{Dominators, dominators};
use crate::gcdump::{Graph, NodeId, names};

/// What a heap holds.
#[derive(Serialize)]
pub struct Contents<'a> {
    pub objects: u64,
    pub bytes: u64,
    /// Largest first.
    pub types: Vec<TypeRow<'a>>,
    /// Largest first.
    pub statics: Vec<StaticRow<'a>>,
}

/// All objects of one type.
#[derive(Serialize)]
pub struct TypeRow<'a> {
    pub name: &'a str,
    pub module: &'a str,
    pub count: u64,
    pub bytes: u64,
    /// With all that is reached only through one of them.
    pub retained_bytes: u64,
}

/// A static field, and what its object retains.
#[derive(Serialize)]
pub struct StaticRow<'a> {
    pub name: &'a str,
    pub retained_bytes: u64,
}

/// Counts and sizes alone, which take one pass and no memory.
pub fn contents(graph: &Graph) -> Contents<'_> {
    sorted(rows(graph), Vec::new())
}

pub fn contents_with_retained_sizes(graph: &Graph) -> Contents<'_> {
    let tree = dominators(graph);
    let mut retained: Vec<u64> = tree.nodes.iter().map(|&node| graph.size_of(node).into()).collect();
    for number in (1..retained.len()).rev() {
        retained[tree.dominator[number] as usize] += retained[number];
    }
    let mut rows = rows(graph);
    add_retained_sizes(graph, &tree, &retained, &mut rows);
    sorted(rows, statics(graph, &tree, &retained))
}

/// Indexed by type.
fn rows(graph: &Graph) -> Vec<TypeRow<'_>> {
    let empty = |id| TypeRow {
        name: graph.type_name(id),
        module: graph.module_name(id),
        count: 0,
        bytes: 0,
        retained_bytes: 0,
    };
    let mut rows: Vec<_> = (0..graph.type_count() as u32).map(empty).collect();
    for node in graph.nodes().filter(|&node| graph.is_object(node)) {
        let row = &mut rows[graph.type_of(node) as usize];
        row.count += 1;
        row.bytes += u64::from(graph.size_of(node));
    }
    rows
}

fn sorted<'a>(mut types: Vec<TypeRow<'a>>, mut statics: Vec<StaticRow<'a>>) -> Contents<'a> {
    types.retain(|row| row.count > 0);
    types.sort_by_key(|row| (Reverse(row.bytes), row.name));
    statics.sort_by_key(|row| (Reverse(row.retained_bytes), row.name));
    let objects = types.iter().map(|row| row.count).sum();
    Contents { objects, bytes: types.iter().map(|row| row.bytes).sum(), types, statics }
}

/// An object under another of its type in the tree is in that one's size already, so only the outermost count.
fn add_retained_sizes(graph: &Graph, tree: &Dominators, retained: &[u64], rows: &mut [TypeRow<'_>]) {
    // The root is nobody's child, so 0 can end a list.
    let mut first_child = vec![0_u32; retained.len()];
    let mut next_sibling = vec![0_u32; retained.len()];
    for number in (1..retained.len()).rev() {
        next_sibling[number] = std::mem::replace(&mut first_child[tree.dominator[number] as usize], number as u32);
    }
    let type_at = |number: usize| graph.type_of(tree.nodes[number]) as usize;
    let mut depths = vec![0_u32; rows.len()];
    let mut number = 0;
    loop {
        if depths[type_at(number)] == 0 {
            rows[type_at(number)].retained_bytes += retained[number];
        }
        depths[type_at(number)] += 1;
        let mut next = first_child[number];
        while next == 0 {
            if number == 0 {
                return;
            }
            depths[type_at(number)] -= 1;
            next = next_sibling[number];
            number = tree.dominator[number] as usize;
        }
        number = next as usize;
    }
}

/// The runtime's array of statics holds each object too, so a field's own node retains nothing.
fn statics<'a>(graph: &'a Graph, tree: &Dominators, retained: &[u64]) -> Vec<StaticRow<'a>> {
    let labels = graph.nodes().filter(|&node| !graph.is_object(node));
    let fields: Vec<(NodeId, &str)> =
        labels.filter_map(|node| Some((node, names::static_field(graph.name_of(node))?))).collect();
    let targets = fields.iter().flat_map(|&(node, _)| graph.references_of(node));
    let mut sizes: rustc_hash::FxHashMap<NodeId, u64> = targets.map(|&target| (target, 0)).collect();
    for (node, &bytes) in tree.nodes.iter().zip(retained) {
        if let Some(size) = sizes.get_mut(node) {
            *size = bytes;
        }
    }
    let row = |(node, name)| StaticRow {
        name,
        retained_bytes: graph.references_of(node).iter().map(|target| sizes[target]).sum(),
    };
    fields.into_iter().map(row).collect()
}
