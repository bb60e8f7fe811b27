//! Writes pprof's gzipped `profile.proto`.
//!
//! Protobuf merges messages that follow each other, so each sample is written as soon as it is added, and only
//! the tables of names are held.

use std::io::{self, BufWriter, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use flate2::Compression;
use flate2::write::GzEncoder;
use indexmap::IndexSet;
use prost::Message;

/// The name and the unit of one of a sample's values, such as `("cpu", "nanoseconds")`.
pub type ValueType = (&'static str, &'static str);

/// What a profile says of all its samples.
pub struct Description<'a> {
    /// One for each value of a sample. The last is the one that viewers show first.
    pub value_types: &'a [ValueType],
    /// How much of the last value type lies between two samples.
    pub period: u64,
    pub start: SystemTime,
    pub duration: Duration,
}

/// A function in a module, as [`Writer::location`] numbers it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct LocationId(u64);

/// Keys and texts for samples, from [`Writer::labels`].
#[derive(Default, Clone)]
pub struct Labels(Vec<LabelMessage>);

/// One profile in the making.
pub struct Writer<W: Write> {
    out: BufWriter<GzEncoder<W>>,
    strings: IndexSet<String>,
    /// The string indexes of a function's name and of its module.
    locations: IndexSet<(u64, u64)>,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> Writer<W> {
        Writer {
            out: BufWriter::new(GzEncoder::new(out, Compression::fast())),
            // The format requires that string 0 is empty.
            strings: IndexSet::from([String::new()]),
            locations: IndexSet::new(),
        }
    }

    pub fn location(&mut self, function: &str, module: &str) -> LocationId {
        let key = (self.string(function), self.string(module));
        LocationId(id_of(self.locations.insert_full(key).0))
    }

    /// Labels with an empty text are left out.
    pub fn labels<'a>(&mut self, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Labels {
        let known = pairs.into_iter().filter(|(_, text)| !text.is_empty());
        Labels(known.map(|(key, text)| LabelMessage { key: self.string(key), text: self.string(text) }).collect())
    }

    pub fn add_sample(
        &mut self,
        leaf_first: impl IntoIterator<Item = LocationId>,
        values: &[u64],
        labels: &Labels,
    ) -> io::Result<()> {
        let sample = SampleMessage {
            location_ids: leaf_first.into_iter().map(|location| location.0).collect(),
            values: values.to_vec(),
            labels: labels.0.clone(),
        };
        self.out.write_all(&ProfileMessage { samples: vec![sample], ..ProfileMessage::default() }.encode_to_vec())
    }

    /// Writes the tables, and gives the output back.
    pub fn finish(mut self, description: &Description<'_>) -> io::Result<W> {
        let mut rest = ProfileMessage {
            time_nanos: description.start.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64,
            duration_nanos: description.duration.as_nanos() as u64,
            period: description.period,
            ..ProfileMessage::default()
        };
        for (name, unit) in description.value_types {
            rest.sample_types.push(ValueTypeMessage { name: self.string(name), unit: self.string(unit) });
        }
        rest.period_type = rest.sample_types.last().copied();

        let mut modules = IndexSet::new();
        for (index, &(name, module)) in self.locations.iter().enumerate() {
            let id = id_of(index);
            let mapping_id = id_of(modules.insert_full(module).0);
            rest.functions.push(FunctionMessage { id, name });
            rest.locations.push(LocationMessage { id, mapping_id, lines: vec![LineMessage { function_id: id }] });
        }
        for (index, filename) in modules.into_iter().enumerate() {
            rest.mappings.push(MappingMessage { id: id_of(index), filename, has_functions: true });
        }
        rest.strings = self.strings.into_iter().collect();

        self.out.write_all(&rest.encode_to_vec())?;
        self.out.into_inner()?.finish()
    }

    fn string(&mut self, text: &str) -> u64 {
        let known = self.strings.get_index_of(text);
        known.unwrap_or_else(|| self.strings.insert_full(text.to_owned()).0) as u64
    }
}

/// The format reserves id 0.
fn id_of(index: usize) -> u64 {
    index as u64 + 1
}

/// The whole profile, or a part to be merged into it. Its texts are indexes into `strings`.
#[derive(Message)]
struct ProfileMessage {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueTypeMessage>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<SampleMessage>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<MappingMessage>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<LocationMessage>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<FunctionMessage>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "9")]
    time_nanos: u64,
    #[prost(uint64, tag = "10")]
    duration_nanos: u64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueTypeMessage>,
    #[prost(uint64, tag = "12")]
    period: u64,
}

/// What one of a sample's values measures.
#[derive(Clone, Copy, Message)]
struct ValueTypeMessage {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

/// A stack, leaf first, with its values.
#[derive(Message)]
struct SampleMessage {
    #[prost(uint64, repeated, tag = "1")]
    location_ids: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<LabelMessage>,
}

/// A key and a text that viewers can filter samples by.
#[derive(Clone, Message)]
struct LabelMessage {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

/// A module.
#[derive(Message)]
struct MappingMessage {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "5")]
    filename: u64,
    /// Keeps pprof from looking for the binary.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

/// A frame: here always a whole function.
#[derive(Message)]
struct LocationMessage {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<LineMessage>,
}

/// Ties a location to its function.
#[derive(Message)]
struct LineMessage {
    #[prost(uint64, tag = "1")]
    function_id: u64,
}

/// A function's name.
#[derive(Message)]
struct FunctionMessage {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
}

#[test]
fn the_parts_of_a_profile_decode_as_one() -> anyhow::Result<()> {
    use std::io::Read;

    let mut writer = Writer::new(Vec::new());
    let stack = ["leaf", "main", "leaf"].map(|name| writer.location(name, "shop"));
    let labels = writer.labels([("process", "shop"), ("container", "")]);
    writer.add_sample(stack, &[7], &labels)?;
    writer.add_sample([stack[1]], &[2], &Labels::default())?;
    let packed = writer.finish(&Description {
        value_types: &[("samples", "count")],
        period: 1,
        start: UNIX_EPOCH + Duration::from_secs(3),
        duration: Duration::from_secs(2),
    })?;

    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut bytes)?;
    let profile = ProfileMessage::decode(&bytes[..])?;
    assert_eq!(profile.strings, ["", "leaf", "shop", "main", "process", "samples", "count"]);
    let samples: Vec<_> =
        profile.samples.iter().map(|it| (&it.location_ids[..], it.values[0], it.labels.len())).collect();
    assert_eq!(samples, [(&[1, 2, 1][..], 7, 1), (&[2][..], 2, 0)]);
    assert_eq!((profile.functions.len(), profile.mappings.len()), (2, 1));
    assert_eq!((profile.time_nanos, profile.duration_nanos), (3_000_000_000, 2_000_000_000));
    Ok(())
}
