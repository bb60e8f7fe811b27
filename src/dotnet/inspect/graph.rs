//! Turns the live objects of a heap into the graph of a `.gcdump`.

use super::heap_copy::Position;
use super::live::LiveHeap;
use super::statics::static_slots;
use crate::dotnet::memory::{MethodTable, Runtime};
use crate::gcdump::{Graph, NodeId, TypeId, names};

/// Numbers the live objects in order of address.
struct Numbering<'a> {
    marks: &'a [u64],
    /// For each word of `marks`, the count of objects before it.
    before: Vec<NodeId>,
}

impl Numbering<'_> {
    fn new(marks: &[u64]) -> Numbering<'_> {
        let counts =
            marks.iter().scan(0, |total: &mut NodeId, bits| Some(std::mem::replace(total, *total + bits.count_ones())));
        Numbering { marks, before: counts.collect() }
    }

    #[inline]
    fn node(&self, position: Position) -> NodeId {
        self.before[position / 64] + (self.marks[position / 64] & ((1 << (position % 64)) - 1)).count_ones()
    }
}

/// The memory that `heap_graph` needs, which is also more than its file takes.
pub fn graph_bytes(live: &LiveHeap) -> u64 {
    20 * live.objects + 4 * live.references
}

/// Also returns each object's address. There must be no more objects or references than `Graph::LIMIT`.
pub fn heap_graph(runtime: &Runtime, live: &LiveHeap) -> (Graph, Vec<u64>) {
    let numbering = Numbering::new(&live.marks);
    let node_at = |address: u64| live.find(address).map(|position| numbering.node(position));
    let mut graph = Graph::default();
    let mut addresses = Vec::with_capacity(live.objects as usize);
    let mut types = vec![None; live.layouts.all.len()];
    let mut dependent = live.dependent.iter().peekable();
    for position in live.positions() {
        let words = &live.heap.words()[position..];
        let index = live.layouts.index_of(words[0]);
        let layout = &live.layouts.all[index];
        layout.visit_references(words, |_, address| {
            if let Some(target) = node_at(address) {
                graph.add_reference(target);
            }
        });
        while let Some(&(_, value)) = dependent.next_if(|&&(key, _)| key == position) {
            graph.add_reference(numbering.node(value));
        }
        let type_id = *types[index].get_or_insert_with(|| add_type(runtime, layout.method_table, &mut graph));
        graph.add_node(type_id, layout.size(words));
        addresses.push(live.heap.address_of(position));
    }

    let mut fields = Vec::new();
    for (name, slot) in static_slots(runtime) {
        if let Some(object) = live.heap.word_at(slot).and_then(node_at) {
            fields.push(graph.add_label(&names::static_label(&name), [object]));
        }
    }
    let mut top = vec![graph.add_label(names::STATICS, fields)];
    let mut others = Vec::new();
    for (name, positions) in &live.roots {
        let group = graph.add_label(name, positions.iter().map(|&position| numbering.node(position)));
        if [names::THREAD_STATICS, names::LOCALS].contains(name) { &mut top } else { &mut others }.push(group);
    }
    top.push(graph.add_label(names::OTHER_ROOTS, others));
    graph.root = graph.add_label(names::ROOT, top);
    (graph, addresses)
}

fn add_type(runtime: &Runtime, method_table: MethodTable, graph: &mut Graph) -> TypeId {
    let name = match runtime.type_name(method_table) {
        Ok(name) => names::from_runtime(&name),
        Err(_) => format!("Type({:#x})", method_table.0),
    };
    let is_array = runtime.type_shape(method_table).is_ok_and(|shape| shape.is_array);
    let element = runtime.element_type(method_table).ok().filter(|_| is_array);
    let definition = runtime.definition(element.unwrap_or(method_table));
    let module = definition.and_then(|(module, _)| runtime.module_name(module));
    graph.add_type(&name, &module.map(|name| format!("{name}.dll")).unwrap_or_default())
}
