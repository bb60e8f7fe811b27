//! Stores each distinct stack once, as its last frame and the stack of its caller.

use rustc_hash::FxHashMap;

/// A stack's number is higher than its caller's.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(pub u32);

impl StackId {
    pub const EMPTY: StackId = StackId(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A tree of stacks, whose frames are of type `F`.
#[derive(Clone)]
pub struct StackTable<F> {
    /// Stack `n` is at `n - 1`.
    nodes: Vec<(StackId, F)>,
    ids: FxHashMap<(StackId, F), StackId>,
}

impl<F> Default for StackTable<F> {
    fn default() -> Self {
        StackTable { nodes: Vec::new(), ids: FxHashMap::default() }
    }
}

impl<F: Copy + Eq + std::hash::Hash> StackTable<F> {
    /// The stack in which `caller` calls `frame`.
    #[inline]
    pub fn push(&mut self, caller: StackId, frame: F) -> StackId {
        *self.ids.entry((caller, frame)).or_insert_with(|| {
            self.nodes.push((caller, frame));
            StackId(self.nodes.len() as u32)
        })
    }

    /// The caller's stack and the last frame.
    pub fn pop(&self, stack: StackId) -> Option<(StackId, F)> {
        self.nodes.get(stack.index().checked_sub(1)?).copied()
    }

    /// Leaf first.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = F> {
        std::iter::successors(self.pop(stack), |&(caller, _)| self.pop(caller)).map(|(_, frame)| frame)
    }

    /// Every stack but the empty one, with its caller and its last frame. Callers come first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (StackId, StackId, F)> {
        self.nodes.iter().enumerate().map(|(index, &(caller, frame))| (StackId(index as u32 + 1), caller, frame))
    }

    /// One more than the highest id.
    pub fn id_count(&self) -> usize {
        self.nodes.len() + 1
    }

    /// Adds each stack's weight to all of its callers.
    pub fn accumulate(&self, weights: &mut [u64]) {
        for (stack, caller, _) in self.iter().rev() {
            weights[caller.index()] = weights[caller.index()].saturating_add(weights[stack.index()]);
        }
    }

    /// Frees the index that only `push` needs.
    pub fn into_nodes(self) -> Vec<(StackId, F)> {
        self.nodes
    }
}
