//! Finds for each object the nearest one through which every path to it leads, by Lengauer and Tarjan's method.
//!
//! Nodes go by their number in a depth-first walk. Nothing recurses, since a list can be millions of nodes long.

use super::roots::outlives_locals;
use crate::gcdump::{Graph, NodeId};

const NONE: u32 = u32::MAX;

/// The dominator tree of what the root reaches. The root has number 0, and a dominator's number is the lower.
pub struct Dominators {
    pub nodes: Vec<NodeId>,
    pub dominator: Vec<u32>,
}

/// A graph in which a local variable takes nothing from what a lasting root retains, since it only passes by.
struct Holds<'a> {
    graph: &'a Graph,
    is_lasting: Vec<bool>,
}

impl Holds<'_> {
    fn counts(&self, from: NodeId, to: NodeId) -> bool {
        self.is_lasting[from as usize] || !self.is_lasting[to as usize]
    }
}

/// The depth-first tree.
struct Walk {
    nodes: Vec<NodeId>,
    numbers: Vec<u32>,
    parent: Vec<u32>,
}

/// Lists of numbers, one for each node, in one vector.
struct Lists {
    starts: Vec<u32>,
    items: Vec<u32>,
}

pub fn dominators(graph: &Graph) -> Dominators {
    let holds = Holds { graph, is_lasting: outlives_locals(graph) };
    let Walk { nodes, numbers, parent } = walk(&holds);
    let (semi, later) = split_predecessors(&holds, &nodes, &numbers);
    drop(numbers);
    let count = nodes.len();
    let mut forest = Forest { ancestor: parent, best: (0..count as u32).collect(), semi, path: Vec::new() };
    let mut dominator = vec![0; count];
    // The nodes that wait for each semidominator are a list, linked through `dominator`.
    let mut waiting = vec![NONE; count];
    for number in (0..count).rev() {
        let mut next = waiting[number];
        while next != NONE {
            let node = next as usize;
            next = dominator[node];
            let best = forest.lowest_above(node as u32, number as u32);
            dominator[node] = if forest.semi[best as usize] < number as u32 { best } else { number as u32 };
        }
        if number == 0 {
            break;
        }
        for &predecessor in &later.items[later.starts[number] as usize..later.starts[number + 1] as usize] {
            let best = forest.lowest_above(predecessor, number as u32);
            forest.semi[number] = forest.semi[number].min(forest.semi[best as usize]);
        }
        dominator[number] = std::mem::replace(&mut waiting[forest.semi[number] as usize], number as u32);
    }
    for number in 1..count {
        if dominator[number] != forest.semi[number] {
            dominator[number] = dominator[dominator[number] as usize];
        }
    }
    Dominators { nodes, dominator }
}

fn walk(holds: &Holds<'_>) -> Walk {
    let graph = holds.graph;
    let count = graph.node_count();
    let mut walk =
        Walk { nodes: Vec::with_capacity(count), numbers: vec![NONE; count], parent: Vec::with_capacity(count) };
    walk.numbers[graph.root as usize] = 0;
    walk.nodes.push(graph.root);
    walk.parent.push(0);
    // Each entry is a number, and how many of its node's references have been followed.
    let mut stack = vec![(0_u32, 0_u32)];
    while let Some((number, followed)) = stack.last_mut() {
        let node = walk.nodes[*number as usize];
        let Some(&target) = graph.references_of(node).get(*followed as usize) else {
            stack.pop();
            continue;
        };
        *followed += 1;
        if walk.numbers[target as usize] == NONE && holds.counts(node, target) {
            let next = walk.nodes.len() as u32;
            walk.numbers[target as usize] = next;
            walk.nodes.push(target);
            walk.parent.push(*number);
            stack.push((next, 0));
        }
    }
    walk
}

/// Returns each node's lowest predecessor, and those that come after it. Most references need no room that way.
fn split_predecessors(holds: &Holds<'_>, nodes: &[NodeId], numbers: &[u32]) -> (Vec<u32>, Lists) {
    let references = || {
        (0_u32..).zip(nodes).flat_map(|(from, &node)| {
            let targets = holds.graph.references_of(node).iter().filter(move |&&target| holds.counts(node, target));
            targets.map(move |&target| (from, numbers[target as usize] as usize))
        })
    };
    let mut lowest: Vec<u32> = (0..nodes.len() as u32).collect();
    let mut starts = vec![0_u32; nodes.len() + 1];
    for (from, to) in references() {
        if from as usize > to {
            starts[to] += 1;
        } else {
            lowest[to] = lowest[to].min(from);
        }
    }
    for index in 1..starts.len() {
        starts[index] += starts[index - 1];
    }
    let mut items = vec![0; starts[nodes.len()] as usize];
    for (from, to) in references().filter(|&(from, to)| from as usize > to) {
        starts[to] -= 1;
        items[starts[to] as usize] = from;
    }
    (lowest, Lists { starts, items })
}

/// The depth-first tree with its paths shortened as they are used.
struct Forest {
    ancestor: Vec<u32>,
    /// The node with the lowest semidominator from this one up to, and without, its `ancestor`.
    best: Vec<u32>,
    semi: Vec<u32>,
    path: Vec<u32>,
}

impl Forest {
    /// Of `start` and its ancestors with numbers above `limit`, the one with the lowest semidominator.
    fn lowest_above(&mut self, start: u32, limit: u32) -> u32 {
        let mut node = start;
        while self.ancestor[node as usize] > limit {
            self.path.push(node);
            node = self.ancestor[node as usize];
        }
        while let Some(node) = self.path.pop() {
            let (node, ancestor) = (node as usize, self.ancestor[node as usize] as usize);
            if self.semi[self.best[ancestor] as usize] < self.semi[self.best[node] as usize] {
                self.best[node] = self.best[ancestor];
            }
            self.ancestor[node] = self.ancestor[ancestor];
        }
        self.best[start as usize]
    }
}
