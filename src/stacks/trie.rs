//! Gives each distinct frame and stack one id. Stacks share their callers, so a new leaf costs one node.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::frame::NamedFrame;
use crate::process::ProcessKey;

/// A frame of one process, in one trie. Ids count from zero, so an output can keep a vector by them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FrameId(u32);

/// A stack of one process, in one trie. Ids count from zero.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Hash)]
pub struct NodeId(u32);

impl FrameId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl NodeId {
    pub const EMPTY: NodeId = NodeId(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The leaf of a stack, with sums over all its frames.
#[derive(Debug, Clone, Copy)]
pub struct Node {
    frame: FrameId,
    parent: NodeId,
    pub depth: u16,
    pub unnamed: u16,
    /// The innermost tag that is not zero.
    pub tag: u16,
    is_inlined: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct FrameKey {
    process: ProcessKey,
    inlined_into: Option<FrameId>,
    frame: NamedFrame,
}

/// The frames and stacks that rows refer to. When it is full, its maker starts another.
pub struct StackTrie {
    epoch: u64,
    /// With each frame's tag.
    frames: IndexMap<FrameKey, u16, FxBuildHasher>,
    nodes: Vec<Node>,
    /// Those that `next_node` does not find. Most nodes lie right behind their parent, where no table is needed.
    children: FxHashMap<(NodeId, FrameId), NodeId>,
}

impl Default for StackTrie {
    fn default() -> StackTrie {
        static EPOCHS: AtomicU64 = AtomicU64::new(1);
        let empty = Node { frame: FrameId(0), parent: NodeId::EMPTY, depth: 0, unnamed: 0, tag: 0, is_inlined: false };
        let epoch = EPOCHS.fetch_add(1, Relaxed);
        StackTrie { epoch, frames: IndexMap::default(), nodes: vec![empty], children: FxHashMap::default() }
    }
}

impl StackTrie {
    /// Tells this trie from every other. Ids mean nothing in another epoch.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// `tag` is asked only for a new frame, and is whatever the caller wants to find in [`Node::tag`].
    pub fn intern(
        &mut self,
        process: ProcessKey,
        inlined_into: Option<FrameId>,
        frame: NamedFrame,
        tag: impl FnOnce(&NamedFrame) -> u16,
    ) -> FrameId {
        let entry = self.frames.entry(FrameKey { process, inlined_into, frame });
        let id = FrameId(entry.index() as u32);
        entry.or_insert_with_key(|key| tag(&key.frame));
        id
    }

    /// The stack in which `caller` calls `frame`, through whatever that was inlined into.
    #[inline]
    pub fn push(&mut self, caller: NodeId, frame: FrameId) -> NodeId {
        let known = self.next_node(caller, frame).or_else(|| self.children.get(&(caller, frame)).copied());
        known.unwrap_or_else(|| self.add_node(caller, frame))
    }

    #[inline]
    fn next_node(&self, caller: NodeId, frame: FrameId) -> Option<NodeId> {
        let next = NodeId(caller.0 + 1);
        let node = self.nodes.get(next.index())?;
        // The parent of an inlined frame is not its caller.
        (node.parent == caller && node.frame == frame && !node.is_inlined).then_some(next)
    }

    #[cold]
    fn add_node(&mut self, caller: NodeId, frame: FrameId) -> NodeId {
        let (key, tag) = self.entry(frame);
        let is_named = key.frame.is_named();
        let is_inlined = key.inlined_into.is_some();
        let parent = match key.inlined_into {
            Some(outer) => self.push(caller, outer),
            None => caller,
        };
        let above = self.node(parent);
        let id = NodeId(self.nodes.len() as u32);
        self.nodes.push(Node {
            frame,
            parent,
            depth: above.depth.saturating_add(1),
            unnamed: above.unnamed.saturating_add((!is_named).into()),
            tag: if tag == 0 { above.tag } else { tag },
            is_inlined,
        });
        if self.next_node(caller, frame).is_none() {
            self.children.insert((caller, frame), id);
        }
        id
    }

    #[inline]
    pub fn node(&self, id: NodeId) -> Node {
        self.nodes[id.index()]
    }

    pub fn frame(&self, id: FrameId) -> &NamedFrame {
        &self.entry(id).0.frame
    }

    fn entry(&self, id: FrameId) -> (&FrameKey, u16) {
        let (key, &tag) = self.frames.get_index(id.index()).expect("a frame of this trie");
        (key, tag)
    }

    /// The frames of a stack, leaf first.
    pub fn frames_of(&self, stack: NodeId) -> impl Iterator<Item = FrameId> {
        let mut next = stack;
        std::iter::from_fn(move || {
            let node = (next != NodeId::EMPTY).then(|| self.node(next))?;
            next = node.parent;
            Some(node.frame)
        })
    }

    /// Returns the id here of a stack of another trie.
    pub fn copy_stack(&mut self, other: &StackTrie, stack: NodeId) -> NodeId {
        let leaf_first: Vec<FrameId> = other.frames_of(stack).collect();
        let mut copy = NodeId::EMPTY;
        for &frame in leaf_first.iter().rev() {
            // The frames that it was inlined into are in the list already.
            let (key, tag) = other.entry(frame);
            let frame = self.intern(key.process, None, key.frame.clone(), |_| tag);
            copy = self.push(copy, frame);
        }
        copy
    }

    /// A copy that can be read with the same ids, and is not meant to grow.
    pub fn snapshot(&self) -> StackTrie {
        let (frames, nodes) = (self.frames.clone(), self.nodes.clone());
        StackTrie { epoch: self.epoch, frames, nodes, children: FxHashMap::default() }
    }

    /// Roughly, with what an output keeps for each id.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        28 * self.nodes.len() + 20 * self.children.len() + 200 * self.frames.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stacks::frame::MethodName;

    fn names(stacks: &StackTrie, stack: NodeId) -> Vec<&str> {
        stacks.frames_of(stack).filter_map(|frame| stacks.frame(frame).name()).collect()
    }

    #[test]
    fn an_inlined_frame_brings_its_outer_frames_and_a_copy_has_each_once() {
        let mut stacks = StackTrie::default();
        let process = ProcessKey::unique();
        let mut frame = |name: &str, outer, tag| {
            let method = MethodName { module: "app".into(), name: name.into() };
            stacks.intern(process, outer, NamedFrame::Named(method), |_| tag)
        };
        let main = frame("main", None, 0);
        let outer = frame("outer", None, 7);
        let inner = frame("inner", Some(outer), 0);
        let root = stacks.push(NodeId::EMPTY, main);
        let leaf = stacks.push(root, inner);
        assert_eq!(stacks.push(root, inner), leaf);
        assert_eq!(names(&stacks, leaf), ["inner", "outer", "main"]);
        let in_outer = stacks.push(root, outer);
        let recursive = stacks.push(in_outer, inner);
        assert_eq!(names(&stacks, recursive), ["inner", "outer", "outer", "main"]);

        let mut next = StackTrie::default();
        let copy = next.copy_stack(&stacks, leaf);
        assert_eq!(names(&next, copy), ["inner", "outer", "main"]);
        assert_eq!((next.node(copy).depth, next.node(copy).tag), (3, 7));
        assert_ne!(next.epoch(), stacks.epoch());
    }
}
