//! Writes a snapshot as version 10 of the format. Nothing seeks.

use std::io::{self, BufWriter, Write};

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::encoding::{DUMP_TYPE, GRAPH_TYPE, SIGNATURE, TICKS_AT_1970, put_compressed, put_text, tag};
use super::graph::{Graph, Origin, Snapshot, TypeId};
use super::names;

/// The nodes in the file's form.
#[derive(Default)]
struct Nodes {
    /// The file's types: each is a type and a size class, and has the size that its nodes need not repeat.
    types: IndexMap<(TypeId, usize), u32, FxBuildHasher>,
    positions: Vec<u32>,
    blob: Vec<u8>,
    total_size: u64,
}

impl Nodes {
    fn encode(graph: &Graph) -> Nodes {
        let mut nodes = Nodes { positions: Vec::with_capacity(graph.node_count()), ..Nodes::default() };
        // Readers take position 0 to mean a node that was never defined.
        nodes.blob.extend([0, 0]);
        for node in graph.nodes() {
            let size = graph.size_of(node);
            let entry = nodes.types.entry((graph.type_of(node), names::size_class(size)));
            let index = entry.index() as i32 + 1;
            let has_own_size = *entry.or_insert(size) != size;
            nodes.positions.push(nodes.blob.len() as u32);
            nodes.total_size += u64::from(size);
            put_compressed(&mut nodes.blob, index << 1 | i32::from(has_own_size));
            if has_own_size {
                put_compressed(&mut nodes.blob, size as i32);
            }
            let references = graph.references_of(node);
            put_compressed(&mut nodes.blob, references.len() as i32);
            for &target in references {
                put_compressed(&mut nodes.blob, target.wrapping_sub(node) as i32);
            }
        }
        nodes
    }
}

/// `addresses` are those of the first nodes. The rest have none.
pub fn write(snapshot: &Snapshot, addresses: &[u64], out: impl Write) -> io::Result<()> {
    let graph = &snapshot.graph;
    let nodes = Nodes::encode(graph);
    let head = head(graph, &nodes);
    let graph_end = head.len() + 12 * graph.node_count() + 8 + nodes.blob.len();
    let tail = tail(&snapshot.origin, graph_end);
    if nodes.blob.len() > Graph::LIMIT || graph_end + tail.len() > u32::MAX as usize {
        return Err(io::Error::other("the heap has more objects than a .gcdump can hold"));
    }
    let mut out = BufWriter::with_capacity(1 << 20, out);
    out.write_all(&head)?;
    for position in &nodes.positions {
        out.write_all(&position.to_le_bytes())?;
    }
    out.write_all(&(nodes.blob.len() as u32).to_le_bytes())?;
    out.write_all(&nodes.blob)?;
    out.write_all(&(graph.node_count() as u32).to_le_bytes())?;
    for node in 0..graph.node_count() {
        out.write_all(&addresses.get(node).unwrap_or(&0).to_le_bytes())?;
    }
    out.write_all(&tail)?;
    out.flush()
}

/// All up to the count of nodes.
fn head(graph: &Graph, nodes: &Nodes) -> Vec<u8> {
    let mut out = SIGNATURE.to_vec();
    begin_object(&mut out, DUMP_TYPE, 10, 8);
    begin_object(&mut out, GRAPH_TYPE, 1, 0);
    out.extend(nodes.total_size.to_le_bytes());
    out.extend(graph.root.to_le_bytes());
    out.extend((nodes.types.len() as u32 + 1).to_le_bytes());
    put_type(&mut out, "UNDEFINED", 0, "");
    for (&(type_id, class), &size) in &nodes.types {
        let name = names::with_size_class(graph.type_name(type_id), class);
        put_type(&mut out, &name, size, graph.module_name(type_id));
    }
    out.extend((graph.node_count() as u32).to_le_bytes());
    out
}

fn put_type(out: &mut Vec<u8>, name: &str, size: u32, module: &str) {
    put_text(out, name);
    out.extend(size.to_le_bytes());
    if module.is_empty() {
        out.extend((-1_i32).to_le_bytes());
    } else {
        put_text(out, module);
    }
}

/// An object starts with its type, which is an object with no type.
fn begin_object(out: &mut Vec<u8>, type_name: &str, version: u32, oldest_reader: u32) {
    out.extend([tag::BEGIN, tag::BEGIN, tag::NULL]);
    out.extend(version.to_le_bytes());
    out.extend(oldest_reader.to_le_bytes());
    put_text(out, type_name);
    out.push(tag::END);
}

/// All after the addresses. `start` is its position in the file.
fn tail(origin: &Origin, start: usize) -> Vec<u8> {
    const IS_64_BIT: u8 = 1;
    let position = |out: &[u8]| ((start + out.len()) as u32).to_le_bytes();
    let mut out = vec![tag::BYTE, IS_64_BIT, tag::END, IS_64_BIT];
    // Counts and sizes are not scaled, and there is nothing on JavaScript or on segments.
    out.extend([1_f32.to_le_bytes(); 2].as_flattened());
    out.extend([tag::NULL, tag::NULL]);
    put_text(&mut out, &origin.log);
    out.extend(origin.taken.map_or(0, |time| TICKS_AT_1970 + 10 * time.as_microsecond()).to_le_bytes());
    put_text(&mut out, &origin.host);
    put_text(&mut out, &origin.process);
    out.extend(origin.pid.to_le_bytes());
    // Committed memory, the working set, and the count of scales by type.
    out.extend([0; 8 + 8 + 4]);
    // Nothing on COM objects, in a region whose end is entry 0 of the table below.
    out.extend([tag::SKIP_REGION, 0, 0, 0, 0, tag::NULL]);
    let region_end = position(&out);
    out.push(tag::STRING);
    put_text(&mut out, &origin.tool);
    out.extend([tag::END, tag::END]);
    let table = position(&out);
    out.extend(1_u32.to_le_bytes());
    out.extend(region_end);
    let trailer = position(&out);
    out.extend(table);
    out.extend(trailer);
    out
}
