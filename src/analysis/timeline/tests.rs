//! Timelines of made-up traces, whose every sample is known.

use std::fs::{self, File};
use std::io::{Cursor, Write};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use flate2::Compression;
use flate2::write::GzEncoder;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::*;
use crate::analysis::{Options, Trace};
use crate::model::{EventSchema, Field, FieldKind, Pid, Tid, Timestamp};
use crate::nettrace::vocabulary::*;
use crate::nettrace::writer::{self, Encoder, put_varint};

const SECOND: u64 = 1_000_000_000;
/// 2026-12-26T00:00:00Z.
const MIDNIGHT: u64 = 1_798_243_200;

/// A file of ten seconds, with ten samples a second in one function. Every file has that at the same address.
#[derive(Clone, Copy)]
struct Made {
    /// Seconds after midnight.
    start: u64,
    number: u64,
    host: &'static str,
    /// Seconds before midnight.
    booted: u64,
    pid: u32,
    period: u64,
    function: &'static str,
}

const FIRST: Made = Made { start: 0, number: 0, host: "web", booted: 500, pid: 7, period: SECOND / 10, function: "a" };
const SECOND_FILE: Made = Made { start: 10, number: 1, function: "b", ..FIRST };
const THIRD: Made = Made { start: 20, number: 2, function: "c", ..FIRST };
const ALL_THREE: [&str; 3] = ["shop (7);a 100", "shop (7);b 100", "shop (7);c 100"];

fn payload(numbers: &[u64], text: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    for &number in numbers {
        put_varint(&mut bytes, number);
    }
    [&bytes[..], &(text.len() as u16).to_le_bytes(), text.as_bytes()].concat()
}

impl Made {
    fn bytes(&self) -> Vec<u8> {
        let start = (self.booted + self.start) * SECOND;
        let keys = vec![("Host".into(), self.host.into()), (SAMPLING_RATE_KEY.into(), self.period.to_string())];
        let wall_time = UNIX_EPOCH + Duration::from_secs(MIDNIGHT + self.start);
        let mut encoder = Encoder::new(&writer::Header { start: Timestamp(start), wall_time, keys });
        let thread = encoder.define_thread(Pid(self.pid), Tid(self.pid), "");
        let stack = encoder.define_stack([0x1010].into_iter());
        let mut write = |schema: EventSchema, time, payload: &[u8]| {
            let schema = encoder.define_schema(&schema).unwrap();
            encoder.write(writer::Row { schema, time: Timestamp(start + time), thread, cpu: 0, stack }, None, payload);
        };
        let schema = |provider: &str, id, name: &str| EventSchema {
            provider: provider.into(),
            id,
            name: name.into(),
            ..EventSchema::default()
        };

        let fields = vec![Field::new("Name", FieldKind::Utf16String), Field::new("Value", FieldKind::U64)];
        let name = "files.earlier\0".encode_utf16().flat_map(u16::to_le_bytes);
        write(
            EventSchema { fields, ..schema(UCOLLECT, 1, COUNT) },
            0,
            &Vec::from_iter(name.chain(self.number.to_le_bytes())),
        );
        write(schema(UNIVERSAL_SYSTEM, EXISTING_PROCESS, ""), 0, &payload(&[1], "shop"));
        write(schema(UNIVERSAL_SYSTEM, PROCESS_MAPPING, ""), 0, &payload(&[1, 0x1000, 0x2000, 0], "/bin/shop"));
        write(schema(UNIVERSAL_SYSTEM, PROCESS_SYMBOL, ""), 0, &payload(&[1, 1, 0x1000, 0x10ff], self.function));
        for tenth in 0..100 {
            write(schema(UNIVERSAL_EVENTS, 1, CPU), tenth * SECOND / 10 + SECOND / 20, &[1]);
        }
        write(schema("Clock", 1, "End"), 10 * SECOND - 1, &[]);
        [encoder.take_batch(), vec![0; 4]].concat()
    }
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zipped(files: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn tarred(files: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, &bytes[..]).unwrap();
    }
    archive.into_inner().unwrap()
}

fn folder_of(files: &[(&str, Vec<u8>)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    folder
}

fn read_input(input: Input, period: [&str; 2]) -> Result<(Trace, Timeline), String> {
    let now = jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(jiff::tz::TimeZone::UTC);
    let [since, until] = period.map(|text| ClockTime::parse(text, &now).ok());
    let period = Period { since, until };
    let request =
        Request { options: &Options::default(), period: &period, wants_chart: true, progress: &mut |_, _| {} };
    read(vec![input], request, None).map_err(|error| error.to_string())
}

fn read_path(path: &Path, period: [&str; 2]) -> Result<(Trace, Timeline), String> {
    read_input(Input::Path(path.to_owned()), period)
}

fn read_made(files: &[Made], period: [&str; 2]) -> Result<(Trace, Timeline), String> {
    let names: Vec<_> = (0..files.len()).map(|index| format!("{index}.nettrace")).collect();
    let files: Vec<_> = names.iter().map(String::as_str).zip(files.iter().map(Made::bytes)).collect();
    read_path(folder_of(&files).path(), period)
}

fn read_piped(bytes: &[u8]) -> Result<(Trace, Timeline), String> {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(bytes).unwrap();
    drop(writer);
    read_input(Input::Stream(File::from(std::os::fd::OwnedFd::from(reader)), "pipe".into()), ["", ""])
}

/// Each sampled stack, root first, with its count.
fn folded(trace: &Trace) -> Vec<String> {
    let mut counts = std::collections::BTreeMap::<String, u64>::new();
    for row in &trace.samples {
        let mut names: Vec<_> = trace.stacks.frames(row.site.stack).map(|id| trace.frame(id).name.as_str()).collect();
        names.reverse();
        *counts.entry(names.join(";")).or_default() += row.total.count;
    }
    counts.iter().map(|(stack, count)| format!("{stack} {count}")).collect()
}

#[test]
fn every_way_to_hand_files_over_gives_each_sample_once() {
    let [a, b, c] = [FIRST, SECOND_FILE, THIRD].map(|file| file.bytes());
    let members = [
        ("z/c.NETTRACE", c.clone()),
        ("notes.txt", b"notes".to_vec()),
        ("__MACOSX/._a.nettrace", vec![0, 5, 22, 7]),
        ("renamed", a.clone()),
        ("b.nettrace.gz", gzipped(&b)),
        ("copy of c.nettrace", c.clone()),
        ("profile.pb.gz", gzipped(&[1, 2, 3])),
    ];
    let left_by_a_kill = b"\x09\0\0\x02 a Nettrace block";
    let joined = [&c[..], left_by_a_kill, &a, &b, &a].concat();
    let forms = [
        zipped(&members),
        tarred(&members),
        gzipped(&tarred(&members)),
        zipped(&[("inner.tgz", gzipped(&tarred(&members)))]),
        zipped(&[("joined.nettrace", joined.clone())]),
        [gzipped(&b), gzipped(&a), gzipped(&c)].concat(),
        joined,
    ];
    let from_file = |bytes: &Vec<u8>| read_path(&folder_of(&[("f", bytes.clone())]).path().join("f"), ["", ""]);
    let mut outcomes: Vec<_> = forms.iter().map(from_file).collect();
    outcomes.push(read_path(folder_of(&members).path(), ["", ""]));
    outcomes.push(read_piped(&gzipped(&tarred(&members))));
    outcomes.push(read_piped(&[&a[..], left_by_a_kill, &b, &c].concat()));
    for (index, outcome) in outcomes.into_iter().enumerate() {
        let (trace, timeline) = outcome.unwrap();
        assert_eq!(folded(&trace), ALL_THREE, "form {index}");
        assert_eq!((trace.seconds().round(), timeline.files.len()), (30.0, 3), "form {index}");
        assert!(timeline.warnings.is_empty() && timeline.gaps(&trace.window).is_empty(), "form {index}");
    }
    assert!(read_piped(&[b, a].concat()).err().unwrap().contains("not in the order of time"));
}

#[test]
fn a_period_reads_only_the_files_that_it_needs() {
    let all = [THIRD, FIRST, SECOND_FILE];
    let (trace, timeline) = read_made(&all, ["00:00:12", "00:00:20"]).unwrap();
    assert_eq!((folded(&trace), timeline.files.len()), (vec!["shop (7);b 80".to_owned()], 1));
    let (trace, _) = read_made(&all, ["2026-12-26T01:00:08+01:00", ""]).unwrap();
    assert_eq!(folded(&trace), ["shop (7);a 20", "shop (7);b 100", "shop (7);c 100"]);
    let (trace, _) = read_made(&all, ["23:59", "00:00:01"]).unwrap();
    assert_eq!(folded(&trace), ["shop (7);a 10"]);

    let error = |files: &[Made], period| read_made(files, period).err().unwrap();
    assert!(error(&all, ["00:05", ""]).contains("outside the recorded time"));
    assert!(error(&all, ["", "2026-12-25"]).contains("outside the recorded time"));
    assert!(error(&all, ["00:00:20", "00:00:10"]).contains("is not after"));
    assert!(error(&[FIRST, THIRD], ["00:00:12", "00:00:18"]).contains("nothing was recorded"));
}

#[test]
fn a_time_of_day_that_comes_twice_is_the_later_one_and_says_so() {
    let next_day = Made { start: 86_400, function: "later", ..FIRST };
    let (trace, timeline) = read_made(&[FIRST, next_day], ["00:00:02", "00:00:05"]).unwrap();
    assert_eq!(folded(&trace), ["shop (7);later 30"]);
    assert!(matches!(timeline.warnings[..], [TimelineWarning::RepeatedTime { .. }]));
}

#[test]
fn a_missing_file_is_a_gap_in_the_chart_and_in_the_length() {
    let (trace, timeline) = read_made(&[FIRST, THIRD], ["", ""]).unwrap();
    let gaps: Vec<_> = timeline.gaps(&trace.window).into_iter().map(|gap| (gap.span.start, gap.span.end)).collect();
    assert_eq!((gaps, trace.seconds().round()), (vec![(10 * SECOND - 1, 20 * SECOND)], 20.0));
    let columns = cpu_columns(&trace);
    let at = |second| columns.iter().find(|column| column.span.contains(&(second * SECOND))).unwrap().cpus;
    assert_eq!([5, 15, 25].map(|second| at(second).map(f64::round)), [Some(1.0), None, Some(1.0)]);
}

#[test]
fn equal_pids_on_two_machines_are_two_processes_whatever_the_hosts_are_called() {
    let (trace, _) = read_made(&[FIRST, Made { host: "db", start: 1, ..FIRST }, SECOND_FILE], ["", ""]).unwrap();
    assert_eq!(folded(&trace), ["shop (7) on db;a 100", "shop (7) on web;a 100", "shop (7) on web;b 100"]);
    let (trace, _) = read_made(&[FIRST, Made { booted: 9000, start: 1, ..FIRST }], ["", ""]).unwrap();
    assert_eq!(folded(&trace), ["shop (7) on web #2;a 100", "shop (7) on web;a 100"]);
}

#[test]
fn two_recordings_at_one_time_count_a_shared_process_once() {
    let (trace, timeline) = read_made(&[FIRST, Made { start: 4, function: "b", ..FIRST }], ["", ""]).unwrap();
    assert_eq!(folded(&trace), ["shop (7);a 100", "shop (7);b 40"]);
    assert!(matches!(timeline.warnings[..], [TimelineWarning::Overlap { .. }]));
    let (trace, _) = read_made(&[FIRST, Made { start: 4, pid: 8, ..FIRST }], ["", ""]).unwrap();
    assert_eq!(folded(&trace), ["shop (7);a 100", "shop (8);a 100"]);
}

#[test]
fn samples_of_two_rates_are_not_added_up() {
    let error = read_made(&[FIRST, Made { period: SECOND / 999, ..THIRD }], ["", ""]).err().unwrap();
    assert!(error.contains("has 10 samples a second") && error.contains("has 999 samples a second"), "{error}");
}

#[test]
fn an_unreadable_member_is_named_and_the_longer_of_two_copies_counts() {
    let whole = FIRST.bytes();
    let cut = whole[..whole.len() / 2].to_vec();
    let folder = folder_of(&[("a.nettrace", cut), ("b.nettrace", whole), ("new.nettrace", Vec::new())]);
    let (trace, timeline) = read_path(folder.path(), ["", ""]).unwrap();
    assert_eq!(folded(&trace), ["shop (7);a 100"]);
    assert!(
        matches!(&timeline.warnings[..], [TimelineWarning::Skipped { name, .. }] if name.ends_with("new.nettrace"))
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_archive_gives_a_timeline_or_a_fix(
        form in 0..3_usize,
        edits in prop::collection::vec((0..700_usize, any::<bool>(), any::<u8>()), 1..5),
    ) {
        let members = [("a.nettrace", FIRST.bytes()), ("b.nettrace", SECOND_FILE.bytes())];
        let mut bytes = match form {
            0 => zipped(&members),
            1 => tarred(&members),
            _ => members.map(|(_, bytes)| bytes).concat(),
        };
        for (distance, is_from_end, byte) in edits {
            let distance = distance % bytes.len();
            let index = if is_from_end { bytes.len() - 1 - distance } else { distance };
            bytes[index] = byte;
        }
        match read_path(&folder_of(&[("f", bytes)]).path().join("f"), ["", ""]) {
            Ok((trace, _)) => drop(cpu_columns(&trace)),
            Err(error) => prop_assert!(error.contains("\nfix: ")),
        }
    }
}
