//! Reads a snapshot from a stream. Memory grows with the bytes that arrive, never with a count that they claim.

use std::io::{self, Read};

use jiff::Timestamp;

use super::encoding::{DUMP_TYPE, GRAPH_TYPE, SIGNATURE, TICKS_AT_1970, tag, take_compressed};
use super::graph::{Graph, NodeId, Origin, Snapshot, TypeId};
use super::names;

const NEWEST_VERSION: u32 = 10;
const OLDEST_VERSION: u32 = 9;
const MAX_TAIL_BYTES: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it is not a .gcdump")]
    Foreign,
    #[error("it is cut short")]
    Cut,
    #[error("it is damaged: {0}")]
    Damaged(&'static str),
    #[error("it is in a version of the format that ucollect does not read")]
    Version,
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> ReadError {
        if error.kind() == io::ErrorKind::UnexpectedEof { ReadError::Cut } else { ReadError::Io(error) }
    }
}

type Result<T> = std::result::Result<T, ReadError>;

/// `input` should be buffered.
pub fn read(input: impl Read) -> Result<Snapshot> {
    let mut input = Input { stream: input, position: 0 };
    for &expected in SIGNATURE {
        if input.u8()? != expected {
            return Err(ReadError::Foreign);
        }
    }
    let dump = input.begin_object()?.filter(|it| it.name == DUMP_TYPE).ok_or(ReadError::Foreign)?;
    if dump.version < OLDEST_VERSION || dump.oldest_reader > NEWEST_VERSION {
        return Err(ReadError::Version);
    }
    let graph =
        input.begin_object()?.filter(|it| it.name == GRAPH_TYPE).ok_or(ReadError::Damaged("it has no graph"))?;
    // That of .NET Native, whose type names are in PDB files.
    if graph.oldest_reader > 0 {
        return Err(ReadError::Version);
    }
    let graph = read_graph(&mut input)?;
    let origin = read_origin(&mut input)?;
    let mut tail = Vec::new();
    input.stream.take(MAX_TAIL_BYTES).read_to_end(&mut tail)?;
    // The last word is the position of the word before it.
    let trailer = (input.position + tail.len() as u64).wrapping_sub(8) as u32;
    if tail.last_chunk() != Some(&trailer.to_le_bytes()) {
        return Err(ReadError::Cut);
    }
    Ok(Snapshot { graph, origin: Origin { tool: tool_name(&tail).unwrap_or_default(), ..origin } })
}

fn read_graph(input: &mut Input<impl Read>) -> Result<Graph> {
    let mut graph = Graph::default();
    let total_size = u64::from_le_bytes(input.array()?);
    graph.root = input.u32()?;
    let mut types = Vec::new();
    for _ in 0..input.u32()? {
        let (name, size, module) = (input.text()?, input.u32()?, input.text()?);
        let file_name = module.rsplit(['/', '\\']).next().unwrap_or_default();
        types.push((graph.add_type(&names::from_file(&name), file_name), size));
    }
    let count = input.u32()?;
    let positions = input.bytes(4 * count as usize)?;
    let blob_size = input.u32()?;
    let blob = input.bytes(blob_size as usize)?;
    if graph.root >= count || count as usize > Graph::LIMIT {
        return Err(ReadError::Damaged("its root is not one of its objects"));
    }
    graph.reserve(count as usize);
    for position in positions.as_chunks().0 {
        let bytes = blob.get(u32::from_le_bytes(*position) as usize..).unwrap_or_default();
        add_node(&mut graph, bytes, &types, count).ok_or(ReadError::Damaged("an object cannot be decoded"))?;
        // Each reference takes a byte at least, unless nodes share their bytes.
        if graph.reference_count() > blob.len() {
            return Err(ReadError::Damaged("its objects overlap"));
        }
    }
    if graph.nodes().map(|node| u64::from(graph.size_of(node))).sum::<u64>() > total_size {
        return Err(ReadError::Damaged("its objects add up to more than its total"));
    }
    let addresses = input.u32()?;
    input.skip(8 * u64::from(addresses))?;
    input.end_object()?;
    Ok(graph)
}

fn add_node(graph: &mut Graph, mut bytes: &[u8], types: &[(TypeId, u32)], count: u32) -> Option<NodeId> {
    let node = graph.node_count() as NodeId;
    let type_and_flag = take_compressed(&mut bytes)?;
    let &(type_id, usual_size) = types.get(usize::try_from(type_and_flag >> 1).ok()?)?;
    let size = if type_and_flag & 1 == 0 { usual_size.cast_signed() } else { take_compressed(&mut bytes)? };
    for _ in 0..take_compressed(&mut bytes)? {
        graph.add_reference(node.checked_add_signed(take_compressed(&mut bytes)?).filter(|&it| it < count)?);
    }
    Some(graph.add_node(type_id, size.try_into().ok()?))
}

fn read_origin(input: &mut Input<impl Read>) -> Result<Origin> {
    input.skip(1)?;
    let count_scale = f32::from_le_bytes(input.array()?);
    input.skip(4)?;
    if input.begin_object()?.is_some() {
        input.end_object()?;
    }
    if input.begin_object()?.is_some() {
        skip_segments(input)?;
    }
    let log = input.text()?;
    let ticks = i64::from_le_bytes(input.array()?);
    let taken = (ticks > TICKS_AT_1970).then(|| Timestamp::from_microsecond((ticks - TICKS_AT_1970) / 10).ok());
    let (host, process, pid) = (input.text()?, input.text()?, input.u32()?);
    input.skip(8 + 8)?;
    let scales = input.u32()?;
    input.skip(4 * u64::from(scales))?;
    Ok(Origin { tool: String::new(), host, process, pid, taken: taken.flatten(), log, is_sampled: count_scale > 1.0 })
}

fn skip_segments(input: &mut Input<impl Read>) -> Result<()> {
    input.skip(8)?;
    let mut version = 0;
    for _ in 0..input.u32()? {
        // Only the first spells its type out.
        version = input.begin_object()?.map_or(version, |it| it.version.max(version));
        input.skip(if version == 0 { 6 * 8 } else { 7 * 8 })?;
        input.end_object()?;
    }
    input.end_object()
}

/// The tool is named after the COM objects, which only a Windows process has.
fn tool_name(tail: &[u8]) -> Option<String> {
    match tail {
        [tag::SKIP_REGION, _, _, _, _, tag::NULL, tag::STRING, rest @ ..] => {
            Input { stream: rest, position: 0 }.text().ok()
        }
        _ => None,
    }
}

/// An object's type. It is all zero where the file refers to an earlier object's.
#[derive(Default)]
struct ObjectType {
    name: String,
    version: u32,
    oldest_reader: u32,
}

/// A stream, and how much of it has been read.
struct Input<R> {
    stream: R,
    position: u64,
}

impl<R: Read> Input<R> {
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.stream.read_exact(&mut bytes)?;
        self.position += N as u64;
        Ok(bytes)
    }

    fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_le_bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn bytes(&mut self, count: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.position += self.stream.by_ref().take(count as u64).read_to_end(&mut bytes)? as u64;
        if bytes.len() < count { Err(ReadError::Cut) } else { Ok(bytes) }
    }

    fn skip(&mut self, count: u64) -> Result<()> {
        let skipped = io::copy(&mut self.stream.by_ref().take(count), &mut io::sink())?;
        self.position += skipped;
        if skipped < count { Err(ReadError::Cut) } else { Ok(()) }
    }

    /// A null string, whose count is -1, reads as an empty one.
    fn text(&mut self) -> Result<String> {
        let mut units = Vec::new();
        for _ in 0..self.u32()?.cast_signed() {
            let first = u16::from(self.u8()?);
            let (mut unit, more) = match first {
                ..0x80 => (first, 0),
                0x80..0xe0 => (first & 0x1f, 1),
                _ => (first & 0x0f, 2),
            };
            for _ in 0..more {
                unit = unit << 6 | u16::from(self.u8()? & 0x3f);
            }
            units.push(unit);
        }
        Ok(String::from_utf16_lossy(&units))
    }

    /// Returns `None` for a null object.
    fn begin_object(&mut self) -> Result<Option<ObjectType>> {
        const MISPLACED: ReadError = ReadError::Damaged("a section does not start where it should");
        match self.u8()? {
            tag::NULL => return Ok(None),
            tag::BEGIN => {}
            _ => return Err(MISPLACED),
        }
        match self.u8()? {
            tag::REFERENCE => self.skip(4).map(|()| Some(ObjectType::default())),
            tag::BEGIN if self.u8()? == tag::NULL => {
                let (version, oldest_reader, name) = (self.u32()?, self.u32()?, self.text()?);
                self.end_object()?;
                Ok(Some(ObjectType { name, version, oldest_reader }))
            }
            _ => Err(MISPLACED),
        }
    }

    fn end_object(&mut self) -> Result<()> {
        loop {
            match self.u8()? {
                tag::END => return Ok(()),
                tag::BYTE => self.skip(1)?,
                _ => return Err(ReadError::Damaged("a section does not end where it should")),
            }
        }
    }
}
