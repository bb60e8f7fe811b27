//! Chooses for each object the one holder that explains it best.

use crate::gcdump::{Graph, NodeId, names};

pub const NO_NODE: NodeId = NodeId::MAX;
const UNROOTED: &str = "[no root in the file]";

/// Gives a root to the objects that have none, as dotnet-gcdump's frozen strings, so that every view counts them.
pub fn adopt_unreachable(graph: &mut Graph) {
    let mut tree = Tree::new(graph);
    tree.grow(graph.root, graph.root, |_| false);
    let mut is_referenced = vec![false; graph.node_count()];
    for node in graph.nodes().filter(|&node| !tree.has(node)) {
        for &target in graph.references_of(node) {
            is_referenced[target as usize] = true;
        }
    }
    // The heads of structures first. What is left then hangs on cycles.
    let heads = graph.nodes().filter(|&node| !is_referenced[node as usize]);
    let mut orphans = Vec::new();
    for node in heads.chain(graph.nodes()) {
        if !tree.has(node) {
            tree.grow(node, node, |_| false);
            orphans.push(node);
        }
    }
    if !orphans.is_empty() {
        graph.reserve(2);
        let adopter = graph.add_label(UNROOTED, orphans);
        graph.root = graph.add_label(names::ROOT, [graph.root, adopter]);
    }
}

/// Each node's holder on a shortest path from the most lasting kind of root that reaches it.
pub fn holders(graph: &Graph) -> Vec<NodeId> {
    let mut tree = Tree::new(graph);
    let is_group = |node: NodeId| !graph.is_object(node) && rank(graph.name_of(node)).is_some();
    let mut groups = tree.grow(graph.root, graph.root, is_group);
    while !groups.is_empty() {
        groups.sort_by_key(|&(node, _)| rank(graph.name_of(node)));
        let mut inner = Vec::new();
        for (node, holder) in groups {
            if !tree.has(node) {
                inner.extend(tree.grow(node, holder, is_group));
            }
        }
        groups = inner;
    }
    tree.holders
}

/// By node: whether it would stay alive without any local variable.
pub fn outlives_locals(graph: &Graph) -> Vec<bool> {
    let mut tree = Tree::new(graph);
    tree.grow(graph.root, graph.root, |node| !graph.is_object(node) && graph.name_of(node) == names::LOCALS);
    graph.nodes().map(|node| tree.has(node)).collect()
}

/// A leak is held by a static or a handle. A local variable only happens to see it.
fn rank(group: &str) -> Option<usize> {
    const ORDER: [&str; 9] = [
        names::STATICS,
        names::THREAD_STATICS,
        names::STRONG_HANDLES,
        names::PINNING_HANDLES,
        names::FINALIZER_QUEUE,
        names::FROZEN_OBJECTS,
        names::LOCALS,
        names::DEPENDENT_HANDLES,
        UNROOTED,
    ];
    ORDER.iter().position(|&name| name == group)
}

/// A spanning tree that is grown breadth first.
struct Tree<'a> {
    graph: &'a Graph,
    holders: Vec<NodeId>,
}

impl Tree<'_> {
    fn new(graph: &Graph) -> Tree<'_> {
        Tree { graph, holders: vec![NO_NODE; graph.node_count()] }
    }

    fn has(&self, node: NodeId) -> bool {
        self.holders[node as usize] != NO_NODE
    }

    /// Adds all that `start` reaches, and returns the nodes that were put off, each with its holder.
    fn grow(&mut self, start: NodeId, holder: NodeId, is_put_off: impl Fn(NodeId) -> bool) -> Vec<(NodeId, NodeId)> {
        self.holders[start as usize] = holder;
        let mut queue = std::collections::VecDeque::from([start]);
        let mut put_off = Vec::new();
        while let Some(node) = queue.pop_front() {
            for &target in self.graph.references_of(node) {
                if self.has(target) {
                    continue;
                }
                if is_put_off(target) {
                    put_off.push((target, node));
                } else {
                    self.holders[target as usize] = node;
                    queue.push_back(target);
                }
            }
        }
        put_off
    }
}
