//! Streams built by hand from the format's specification. `tests/e2e/report_files.rs` reads real writers' files.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::model::{Field, FieldKind};

fn utf16z(text: &str) -> Vec<u8> {
    text.encode_utf16().chain([0]).flat_map(u16::to_le_bytes).collect()
}

fn words(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn clock() -> Vec<u8> {
    [vec![0; 16], words(&[5, 0, 1_000_000_000, 0, 8])].concat()
}

fn compressed(rows: &[&[u8]]) -> Vec<u8> {
    [&[20, 0, 1, 0][..], &[0; 16], &rows.concat()].concat()
}

/// A stream of two events with a gap of two between them, and the offset at which their block ends.
fn v5_stream() -> (Vec<u8>, usize) {
    let mut stream = [&b"Nettrace"[..], &words(&[20]), b"!FastSerialization.1"].concat();
    let mut object = |name: &str, body: &[u8]| {
        stream.extend([&[5, 5, 1][..], &words(&[4, 4, name.len() as u32]), name.as_bytes(), &[6]].concat());
        if name != "Trace" {
            stream.extend(words(&[body.len() as u32]));
            stream.resize(stream.len().next_multiple_of(4), 0);
        }
        stream.extend([body, &[6]].concat());
        stream.len() - 1
    };
    object("Trace", &[clock(), words(&[77, 2, 1000])].concat());
    let list = [words(&[1, 16]), utf16z("n"), words(&[19, 6])].concat();
    let head = [words(&[1]), utf16z("P"), words(&[9]), utf16z("E"), words(&[3, 0, 2, 4, 0, list.len() as u32])];
    let metadata = [head.concat(), vec![2], list].concat();
    object("MetadataBlock", &compressed(&[&[0x80, 0, metadata.len() as u8], &metadata]));
    object("StackBlock", &words(&[1, 1, 16, 0xa, 0, 0xb, 0]));
    let first = [&[0xdf, 1, 0, 40, 1, 41, 1, 10][..], &[7; 16], &[3, 1, 0, 42]].concat();
    let end = object("EventBlock", &compressed(&[&first, &[0x02, 2, 40, 0, 5, 1, 0, 43]]));
    object("SPBlock", &words(&[20, 0, 1, 40, 0, 7]));
    stream.push(1);
    (stream, end)
}

fn v6_stream() -> Vec<u8> {
    let block = |kind: u32, body: &[u8]| [&words(&[kind << 24 | body.len() as u32]), body].concat();
    [
        [&b"Nettrace"[..], &words(&[0, 6, 0])].concat(),
        block(1, &[&clock()[..], &words(&[1]), b"\x01k\x01v"].concat()),
        block(3, b"\0\0\x11\0\x01\x01P\x09\x01E\x01\0\x03\0\x01n\x15\x02\0\x09\x02"),
        block(6, b"\x08\0\x01\x01\x01t\x02\x4d\x03\x29"),
        block(99, b"a kind from the future"),
        block(8, &[&words(&[1, 1])[..], &[10, 3, 0x81], &[7; 16]].concat()),
        block(2, &compressed(&[&[0x97, 1, 0, 1, 0, 1, 10, 1, 1, 42]])),
        block(4, &[words(&[20, 0, 1, 1]), vec![1, 5]].concat()),
        block(0, b""),
        b"a batch that was never committed".to_vec(),
    ]
    .concat()
}

fn read_all(stream: &[u8], mut visit: impl FnMut(&Event<'_>)) -> Result<u64, ReadError> {
    let mut reader = Reader::new(stream)?;
    while reader.read_block(&mut visit)? != Block::End {}
    Ok(reader.lost_events())
}

#[test]
fn v5_rows_inherit_from_the_row_before_and_gaps_are_losses() {
    let mut seen = Vec::new();
    let lost = read_all(&v5_stream().0, |event| {
        assert_eq!(event.schema.fields, [Field::new("n", FieldKind::Array(Box::new(FieldKind::U8)))]);
        assert_eq!((event.pid, event.tid, event.capture_thread, event.activity.id), (77, 41, 40, [7; 16]));
        assert_eq!(event.stack, [0xa, 0xb]);
        seen.push((event.ticks, event.cpu, event.is_sorted, event.payload[2]));
    });
    assert_eq!(seen, [(10, 1, true, 42), (15, 0, false, 43)]);
    assert_eq!(lost.unwrap(), 2 + 3);
}

#[test]
fn v6_resolves_threads_and_labels_and_stops_at_the_marker() {
    let mut seen = Vec::new();
    let lost = read_all(&v6_stream(), |event| {
        seen.push((event.pid, event.tid, event.thread_name.to_owned(), event.schema.version, event.activity.id));
    });
    assert_eq!(seen, [(77, 41, "t".to_owned(), 3, [7; 16])]);
    assert_eq!(lost.unwrap(), 4);
}

#[test]
fn a_stream_cut_anywhere_gives_its_whole_blocks() {
    let (stream, events_end) = v5_stream();
    for size in 0..stream.len() {
        let mut count = 0;
        let outcome = read_all(&stream[..size], |_| count += 1);
        assert!(matches!(outcome, Err(ReadError::Truncated { offset }) if offset == size as u64), "{size}");
        assert_eq!(count, if size >= events_end { 2 } else { 0 }, "{size}");
    }
}

#[test]
fn tables_stay_within_their_limit() {
    let stream = v5_stream().0;
    let mut reader = Reader::new(&stream[..]).unwrap().with_table_limit(100);
    assert!(matches!(reader.read_block(|_| {}), Err(ReadError::Damaged { .. })));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn damage_never_panics(is_v6: bool, edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6)) {
        let mut stream = if is_v6 { v6_stream() } else { v5_stream().0 };
        for (place, byte) in edits {
            *place.get_mut(&mut stream) = byte;
        }
        fuzz(&stream);
    }
}
