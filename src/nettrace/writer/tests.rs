use std::cell::RefCell;
use std::time::{Duration, UNIX_EPOCH};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::file::Storage;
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

/// The contents of a file after each step that a kill could be the end of.
#[derive(Default)]
struct History(RefCell<Vec<Vec<u8>>>);

impl History {
    fn step(&self, change: impl FnOnce(&mut Vec<u8>)) {
        let mut contents = self.0.borrow().last().cloned().unwrap_or_default();
        change(&mut contents);
        self.0.borrow_mut().push(contents);
    }
}

impl Storage for History {
    fn write(&self, bytes: &[u8], offset: u64) -> std::io::Result<()> {
        let is_atomic = bytes.len() == 4 && offset.is_multiple_of(4);
        for part in [&bytes[..if is_atomic { 4 } else { bytes.len() / 2 }], bytes] {
            self.step(|contents| {
                let end = offset as usize + part.len();
                contents.resize(contents.len().max(end), 0);
                contents[offset as usize..end].copy_from_slice(part);
            });
        }
        Ok(())
    }

    fn cut(&self, size: u64) {
        self.step(|contents| contents.truncate(size as usize));
    }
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

    /// Some rows are drafts. At every step the file is whole, with the rows and the draft of one batch or the next.
    #[test]
    fn the_file_holds_every_row_at_each_step(rows in prop::collection::vec((any_row(), any::<bool>()), 1..60)) {
        let (mut encoder, schema) = encoder();
        let mut file = TraceFile::new(History::default());
        let first = Row { schema, thread: encoder.define_thread(Pid(9), Tid(9), ""), ..Default::default() };
        encoder.write(first, None, &[]);
        file.append(encoder.take_batch(), Vec::new()).unwrap();
        let mut before = read(file.file().0.borrow().last().unwrap()).0;
        let (mut threads, mut kept, mut drafted, mut time) = (FxHashMap::default(), before.clone(), Vec::new(), 0);
        for ((seen, then), is_draft) in rows {
            time += seen.time;
            let thread = *threads.entry(seen.tid).or_insert_with(|| encoder.define_thread(Pid(9), Tid(seen.tid), "t"));
            let stack = if seen.stack.is_empty() { StackId::default() } else { encoder.define_stack(seen.stack.iter().copied()) };
            let row = Row { schema, time: Timestamp(time), thread, cpu: seen.cpu, stack };
            if is_draft {
                drafted.push((row, Seen { activity: Activity::default(), ..seen }));
            } else {
                encoder.write(row, Some(&seen.activity), &seen.payload);
                kept.push(Seen { time, ..seen });
            }
            if then == 0 && !is_draft {
                encoder.sequence_point();
                threads.clear();
                drafted.clear();
            }
            if then < 4 {
                let steps_before = file.file().0.borrow().len();
                let batch = encoder.take_batch();
                let at_end = |(row, seen): &(Row, Seen)| DraftRow { row: Row { time: Timestamp(time), ..*row }, payload: seen.payload.clone() };
                let draft = encoder.draft(&Vec::from_iter(drafted.iter().map(at_end)));
                file.append(batch, draft).unwrap();
                let after: Vec<_> = kept.iter().cloned().chain(drafted.drain(..).map(|(_, seen)| Seen { time, ..seen })).collect();
                let history = file.file().0.borrow();
                for (rows, lost) in history[steps_before..].iter().map(|contents| read(contents)) {
                    prop_assert!(lost == 0 && (rows == before || rows == after));
                }
                prop_assert_eq!(&read(history.last().unwrap()).0, &after);
                prop_assert_eq!(history.last().unwrap().len() as u64, file.size());
                before = after;
            }
        }
    }
}
