//! The `jit-PID.dump` that Node, Python and Java agents write: a header, then timed records of code that came or moved.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use zerocopy::FromBytes;

use super::jit_names::{JitCode, JitNames, add_change};
use crate::model::Timestamp;
use crate::process::RangeMap;
use crate::sys::guarded_file::GuardedFile;

const MAGIC: u32 = 0x4a69_5444;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
const MAX_RANGES: usize = 200_000;
const MAX_NAME_BYTES: usize = 1024;
const MAX_CODE_BYTES: u64 = 1 << 30;
/// So that a huge file holds up no sample for long.
const MOST_RECORDS_AT_ONCE: usize = 200_000;
/// A record that is further ahead than this is timed by another clock, and holds from now on.
const FAR_FUTURE: Duration = Duration::from_secs(10);

#[derive(FromBytes)]
#[repr(C)]
struct FileHeader {
    magic: u32,
    _version: u32,
    size: u32,
}

#[derive(FromBytes)]
#[repr(C)]
struct RecordHeader {
    kind: u32,
    size: u32,
    time: u64,
}

/// The name follows it.
#[derive(FromBytes)]
#[repr(C)]
struct CodeLoad {
    _header: RecordHeader,
    _thread_and_mapping: [u64; 2],
    start: u64,
    size: u64,
    _index: u64,
}

#[derive(FromBytes)]
#[repr(C)]
struct CodeMove {
    _header: RecordHeader,
    _thread_and_mapping: [u64; 2],
    from: u64,
    to: u64,
    size: u64,
}

/// One process's jitdump, as far as it has been read.
pub struct JitDump {
    file: Arc<GuardedFile>,
    /// Of the next record. Zero until the header has been read.
    position: u64,
    /// Where the name of each piece of code is in the file.
    names: RangeMap<u64>,
}

impl JitDump {
    pub fn new(file: Arc<GuardedFile>) -> JitDump {
        JitDump { file, position: 0, names: RangeMap::default() }
    }

    fn read<T: FromBytes>(&self) -> Option<T> {
        let mut bytes = vec![0; size_of::<T>()];
        self.file.read_exact_at(&mut bytes, self.position).ok()?;
        T::read_from_bytes(&bytes).ok()
    }

    /// `None` if the next record is not whole yet, or is later than `time`.
    fn take_record(&mut self, time: Timestamp, file_size: u64, changed: &mut Vec<Range<u64>>) -> Option<()> {
        if self.position == 0 {
            self.position = self.read::<FileHeader>().filter(|header| header.magic == MAGIC)?.size.into();
        }
        let header = self.read::<RecordHeader>()?;
        let end = self.position + u64::from(header.size);
        let is_later = Timestamp(header.time) > time && Timestamp(header.time) < time + FAR_FUTURE;
        if is_later || end > file_size || (header.size as usize) < size_of::<RecordHeader>() {
            return None;
        }
        match header.kind {
            CODE_LOAD => {
                let load = self.read::<CodeLoad>()?;
                self.insert(load.start, load.size, self.position + size_of::<CodeLoad>() as u64, changed);
            }
            CODE_MOVE => {
                let moved = self.read::<CodeMove>()?;
                for (old, name) in self.names.remove_overlapping(&(moved.from..moved.from.saturating_add(1))) {
                    add_change(changed, old);
                    self.insert(moved.to, moved.size, name, changed);
                }
            }
            _ => {}
        }
        self.position = end;
        Some(())
    }

    fn insert(&mut self, start: u64, size: u64, name: u64, changed: &mut Vec<Range<u64>>) {
        let range = start..start.saturating_add(size.min(MAX_CODE_BYTES));
        for (old, _) in self.names.remove_overlapping(&range) {
            add_change(changed, old);
        }
        if self.names.len() < MAX_RANGES {
            self.names.replace(range.clone(), name);
        }
        add_change(changed, range);
    }
}

impl JitNames for JitDump {
    fn lookup(&mut self, address: u64, _: Timestamp) -> Option<JitCode> {
        let (range, &name) = self.names.overlapping(&(address..address.saturating_add(1))).next()?;
        let mut bytes = [0; MAX_NAME_BYTES];
        let len = self.file.read_at(&mut bytes, name).ok()?;
        let name = bytes[..len].split(|&byte| byte == 0).next().filter(|name| !name.is_empty())?;
        Some(JitCode { range, name: String::from_utf8_lossy(name).into() })
    }

    fn refresh(&mut self, time: Timestamp) -> Vec<Range<u64>> {
        let file_size = self.file.metadata().map_or(0, |metadata| metadata.len());
        let mut changed = Vec::new();
        for _ in 0..MOST_RECORDS_AT_ONCE {
            if self.take_record(time, file_size, &mut changed).is_none() {
                break;
            }
        }
        changed
    }
}

#[cfg(any(test, fuzzing))]
fn of_bytes(data: &[u8]) -> JitDump {
    let mut file = tempfile::tempfile().unwrap();
    std::io::Write::write_all(&mut file, data).unwrap();
    JitDump::new(Arc::new(GuardedFile::trusted(file)))
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(data: &[u8]) {
    let mut dump = of_bytes(data);
    for range in dump.refresh(Timestamp(0)) {
        assert!(dump.lookup(range.start, Timestamp(0)).is_none_or(|code| code.range.contains(&range.start)));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::dotnet::testing::{damaged, seeded};

    fn record(kind: u32, time: u64, words: &[u64], name: &str) -> Vec<u8> {
        let body = [&[time, 0, 0], words].concat().into_iter().flat_map(u64::to_ne_bytes).chain(name.bytes());
        let body: Vec<u8> = body.chain([0]).collect();
        [&kind.to_ne_bytes()[..], &(body.len() as u32 + 8).to_ne_bytes(), &body].concat()
    }

    fn dump() -> Vec<u8> {
        let header = [MAGIC, 1, 12].map(u32::to_ne_bytes).concat();
        let first = record(CODE_LOAD, 10, &[0x1000, 0x100, 0], "first");
        let moved = record(CODE_MOVE, 20, &[0x1000, 0x2000, 0x100, 0], "");
        [header, first, moved, record(CODE_LOAD, 30, &[0x1000, 0x80, 1], "second")].concat()
    }

    #[test]
    fn an_address_has_the_name_of_its_time() {
        let mut dump = of_bytes(&dump());
        let mut names_at = |time| {
            dump.refresh(Timestamp(time));
            [0x1010, 0x2010].map(|address| {
                dump.lookup(address, Timestamp(time)).map(|code| code.name.to_string()).unwrap_or_default()
            })
        };
        assert_eq!(names_at(5), ["", ""]);
        assert_eq!(names_at(15), ["first", ""]);
        assert_eq!(names_at(25), ["", "first"]);
        assert_eq!(names_at(35), ["second", "first"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 300, ..seeded() })]

        #[test]
        fn damage_gives_no_name_outside_its_range(bytes in damaged(dump())) {
            fuzz(&bytes);
        }
    }
}
