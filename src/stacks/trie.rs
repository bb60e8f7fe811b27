//! Gives each distinct stack one id. Stacks share their callers, so a new leaf costs one node.

use rustc_hash::FxHashMap;

use crate::nettrace::writer::{Encoder, StackId};
use crate::resolve::naming::Label;

/// About 6 MiB. Beyond it the table starts again, and the file repeats the stacks that are still in use.
const MAX_NODES: usize = 110_000;
/// TraceEvent reads no more.
const MAX_DEPTH: usize = 8190;

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Hash)]
pub struct NodeId(u32);

#[derive(Debug, Default, Clone, Copy)]
pub struct Node {
    address: u64,
    parent: NodeId,
    stack: StackId,
    pub depth: u16,
    pub unnamed: u16,
    /// The innermost of the application's own methods.
    pub own_method: u16,
}

#[derive(Default)]
pub struct StackTrie {
    nodes: Vec<Node>,
    children: FxHashMap<(NodeId, u64), NodeId>,
}

impl StackTrie {
    /// An empty stack, from which one process's stacks grow.
    pub fn new_root(&mut self) -> NodeId {
        self.nodes.push(Node::default());
        NodeId(self.nodes.len() as u32 - 1)
    }

    #[inline]
    pub fn push(&mut self, mut parent: NodeId, label: Label) -> NodeId {
        for address in label.addresses() {
            let caller = parent;
            parent = *self.children.entry((caller, address)).or_insert_with(|| {
                let Node { depth, unnamed, own_method, .. } = self.nodes[caller.0 as usize];
                self.nodes.push(Node {
                    address,
                    parent: caller,
                    stack: StackId::default(),
                    depth: depth.saturating_add(1),
                    unnamed: unnamed.saturating_add((!label.is_named).into()),
                    own_method: if label.own_method == 0 { own_method } else { label.own_method },
                });
                NodeId(self.nodes.len() as u32 - 1)
            });
        }
        parent
    }

    pub fn node(&self, id: NodeId) -> Node {
        self.nodes[id.0 as usize]
    }

    /// Puts the stack in the file, unless it is there.
    pub fn define(&mut self, id: NodeId, encoder: &mut Encoder) -> StackId {
        let leaf = self.node(id);
        if leaf.stack == StackId::default() && leaf.depth > 0 {
            let callers = std::iter::successors(Some(leaf), |node| Some(self.node(node.parent)));
            let addresses = callers.take(usize::from(leaf.depth).min(MAX_DEPTH)).map(|node| node.address);
            self.nodes[id.0 as usize].stack = encoder.define_stack(addresses);
        }
        self.node(id).stack
    }

    pub fn is_full(&self, spare_nodes: usize) -> bool {
        self.nodes.len() > MAX_NODES + spare_nodes
    }

    pub fn clear(&mut self) {
        self.nodes.clear();
        self.children.clear();
    }
}
