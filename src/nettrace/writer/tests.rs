use std::io::{Read, Seek};
use std::time::{Duration, UNIX_EPOCH};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::model::{Field, FieldKind};
use crate::nettrace::reader::{Block, Reader};

#[derive(Debug, Clone, PartialEq)]
struct Seen {
    time: u64,
    tid: u32,
    cpu: u32,
    stack: Vec<u64>,
    activity: Activity,
    payload: Vec<u8>,
}

fn encoder() -> (Encoder, SchemaId) {
    let wall_time = UNIX_EPOCH + Duration::from_millis(1_709_210_096_789);
    let mut encoder =
        Encoder::new(&Header { start: Timestamp(0), wall_time, keys: vec![("Host".into(), "é".into())] });
    let schema = encoder.define_schema(&EventSchema { provider: "P".into(), ..Default::default() }).unwrap();
    (encoder, schema)
}

fn read(bytes: &[u8]) -> (Vec<Seen>, u64) {
    let (mut reader, mut rows) = (Reader::new(bytes).unwrap(), Vec::new());
    let mut visit = |it: &crate::nettrace::reader::Event<'_>| {
        let (stack, payload) = (it.stack.to_vec(), it.payload.to_vec());
        rows.push(Seen { time: it.ticks, tid: it.tid, cpu: it.cpu, stack, activity: it.activity, payload });
    };
    while reader.read_block(&mut visit).unwrap() != Block::End {}
    (rows, reader.lost_events())
}

fn ended(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend([0; 4]);
    bytes
}

#[test]
fn the_header_holds_the_date_and_the_keys() {
    let bytes = ended(encoder().0.take_batch());
    let header = Reader::new(bytes.as_slice()).unwrap().header().clone();
    assert_eq!(header.start_utc, [2024, 2, 4, 29, 12, 34, 56, 789]);
    assert_eq!(header.property("Host"), Some("é"));
}

#[test]
fn a_late_row_takes_the_last_time_and_losses_show_as_a_gap() {
    let (mut encoder, schema) = encoder();
    let row = Row { schema, thread: encoder.define_thread(Pid(1), Tid(2), ""), ..Default::default() };
    encoder.write(Row { time: Timestamp(50), ..row }, None, &[]);
    encoder.declare_lost(row.thread, 7);
    encoder.write(Row { time: Timestamp(40), ..row }, None, &[]);
    let (rows, lost) = read(&ended(encoder.take_batch()));
    assert_eq!((rows[0].time, rows[1].time, lost), (50, 50, 7));
}

#[test]
fn a_description_too_big_for_a_row_is_refused_whole() {
    let (mut encoder, _) = encoder();
    let before = encoder.pending_bytes();
    let fields = vec![Field::new("x".repeat(1000), FieldKind::U8); 70];
    assert_eq!(encoder.define_schema(&EventSchema { fields, ..Default::default() }), None);
    assert_eq!(encoder.pending_bytes(), before);
}

fn any_row() -> impl Strategy<Value = (Seen, u8)> {
    let stack = prop::collection::vec(any::<u64>(), 0..4);
    let payload = prop::collection::vec(any::<u8>(), 0..6);
    (0..3000_u64, 0..3_u32, 0..3_u32, stack, (0..3_u8, 0..2_u8), payload, 0..12_u8).prop_map(
        |(time, tid, cpu, stack, (id, related), payload, then)| {
            let activity = Activity { id: [id; 16], related_id: [related; 16] };
            (Seen { time, tid, cpu, stack, activity, payload }, then)
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, cases: 64, ..Default::default() })]

    /// After every batch, the file on disk is whole and holds exactly the rows so far.
    #[test]
    fn the_file_holds_every_row_after_each_batch(rows in prop::collection::vec(any_row(), 1..60)) {
        let (mut encoder, schema) = encoder();
        let mut file = TraceFile::new(tempfile::tempfile().unwrap());
        let (mut threads, mut expected, mut time) = (FxHashMap::default(), Vec::new(), 0);
        for (seen, then) in rows {
            time += seen.time;
            let thread = *threads.entry(seen.tid).or_insert_with(|| encoder.define_thread(Pid(9), Tid(seen.tid), "t"));
            let stack = if seen.stack.is_empty() { StackId::default() } else { encoder.define_stack(seen.stack.iter().copied()) };
            encoder.write(Row { schema, time: Timestamp(time), thread, cpu: seen.cpu, stack }, Some(&seen.activity), &seen.payload);
            expected.push(Seen { time, ..seen });
            if then == 0 {
                encoder.sequence_point();
                threads.clear();
            }
            if then < 4 {
                file.append(encoder.take_batch()).unwrap();
                prop_assert_eq!(file.size() % 4, 0);
                let mut bytes = Vec::new();
                file.file().rewind().unwrap();
                file.file().read_to_end(&mut bytes).unwrap();
                prop_assert_eq!(read(&bytes), (expected.clone(), 0));
            }
        }
    }
}
