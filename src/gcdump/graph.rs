//! A heap as a graph, in 12 bytes for each node and 4 for each reference.

use indexmap::IndexSet;
use jiff::Timestamp;

pub type NodeId = u32;
pub type TypeId = u32;

/// A heap, and where it came from.
#[derive(Debug, Default, PartialEq)]
pub struct Snapshot {
    pub graph: Graph,
    pub origin: Origin,
}

/// What a file says of its own making. dotnet-gcdump gives only the tool.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Origin {
    pub tool: String,
    pub host: String,
    pub process: String,
    pub pid: u32,
    pub taken: Option<Timestamp>,
    /// A line for each thing that is missing from the graph.
    pub log: String,
    /// PerfView keeps only a sample of a large heap.
    pub is_sampled: bool,
}

/// Nodes are objects, or have no size and stand for a root, such as a static field.
#[derive(Debug, Default, PartialEq)]
pub struct Graph {
    pub root: NodeId,
    type_names: IndexSet<Box<str>>,
    modules: Vec<Box<str>>,
    types: Vec<TypeId>,
    sizes: Vec<u32>,
    reference_ends: Vec<u32>,
    references: Vec<NodeId>,
}

impl Graph {
    /// The format's numbers are signed and have 32 bits.
    pub const LIMIT: usize = i32::MAX as usize;

    pub fn reserve(&mut self, nodes: usize) {
        self.types.reserve_exact(nodes);
        self.sizes.reserve_exact(nodes);
        self.reference_ends.reserve_exact(nodes);
    }

    /// Types of one name are one type, in the first module given.
    pub fn add_type(&mut self, name: &str, module: &str) -> TypeId {
        let (index, is_new) = self.type_names.insert_full(name.into());
        if is_new {
            self.modules.push(module.into());
        }
        index as TypeId
    }

    /// Adds a reference from the node that will be added next.
    pub fn add_reference(&mut self, target: NodeId) {
        self.references.push(target);
    }

    pub fn add_node(&mut self, type_id: TypeId, size: u64) -> NodeId {
        self.types.push(type_id);
        self.sizes.push(size.min(Graph::LIMIT as u64) as u32);
        self.reference_ends.push(self.references.len() as u32);
        self.types.len() as NodeId - 1
    }

    /// Adds a node that stands for a root, or for a group of roots.
    pub fn add_label(&mut self, name: &str, targets: impl IntoIterator<Item = NodeId>) -> NodeId {
        self.references.extend(targets);
        let type_id = self.add_type(name, "");
        self.add_node(type_id, 0)
    }

    pub fn node_count(&self) -> usize {
        self.types.len()
    }

    pub fn reference_count(&self) -> usize {
        self.references.len()
    }

    pub fn type_count(&self) -> usize {
        self.type_names.len()
    }

    pub fn nodes(&self) -> std::ops::Range<NodeId> {
        0..self.types.len() as NodeId
    }

    #[inline]
    pub fn type_of(&self, node: NodeId) -> TypeId {
        self.types[node as usize]
    }

    #[inline]
    pub fn size_of(&self, node: NodeId) -> u32 {
        self.sizes[node as usize]
    }

    #[inline]
    pub fn is_object(&self, node: NodeId) -> bool {
        self.size_of(node) > 0
    }

    #[inline]
    pub fn references_of(&self, node: NodeId) -> &[NodeId] {
        let start = node.checked_sub(1).map_or(0, |before| self.reference_ends[before as usize]);
        &self.references[start as usize..self.reference_ends[node as usize] as usize]
    }

    pub fn type_name(&self, type_id: TypeId) -> &str {
        &self.type_names[type_id as usize]
    }

    pub fn module_name(&self, type_id: TypeId) -> &str {
        &self.modules[type_id as usize]
    }

    pub fn name_of(&self, node: NodeId) -> &str {
        self.type_name(self.type_of(node))
    }
}
