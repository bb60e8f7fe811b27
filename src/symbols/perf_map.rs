//! The `perf-PID.map` that Node, Java and other JIT runtimes write: lines of start, size and name.
//!
//! The file belongs to the target and may be rewritten. Names stay in it until one is asked for.

use std::collections::BTreeMap;
use std::ops::Range;

use super::jit_names::{EVERY_ADDRESS, JitCode, JitNames, add_change};
use crate::model::Timestamp;
use crate::sys::guarded_file::GuardedFile;

/// About 8 MiB of ranges. Beyond that, new code still displaces old code but gets no name.
const MAX_RANGES: usize = 200_000;
const MAX_LINE_BYTES: usize = 64 << 10;
const MAX_NAME_BYTES: usize = 1024;
const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_CODE_BYTES: u32 = 1 << 30;

/// The code at some address, and where its name is.
#[derive(Clone, Copy)]
struct Entry {
    size: u32,
    line_offset: u32,
}

/// One process's perf map, as far as it has been read.
pub struct PerfMap {
    file: GuardedFile,
    /// The end of the last whole line that has been read.
    position: u64,
    ranges: BTreeMap<u64, Entry>,
    last_line: Vec<u8>,
}

impl PerfMap {
    /// Reads nothing until the first refresh.
    pub fn new(file: GuardedFile) -> Self {
        PerfMap { file, position: 0, ranges: BTreeMap::new(), last_line: Vec::new() }
    }

    /// Java writes its map from the top each time that it is asked for one, and may make it longer.
    fn is_rewritten(&self) -> bool {
        let mut bytes = vec![0; self.last_line.len()];
        let read = self.file.read_at(&mut bytes, self.position - self.last_line.len() as u64);
        read.is_ok_and(|count| bytes[..count] != self.last_line)
    }

    /// Returns the addresses whose meaning that changes.
    fn insert(&mut self, start: u64, entry: Entry) -> Range<u64> {
        let end = start.saturating_add(entry.size.into());
        let mut changed = start..end;
        while let Some((&other, old)) = self.ranges.range(..end).next_back()
            && other.saturating_add(old.size.into()) > start
        {
            changed = changed.start.min(other)..changed.end.max(other.saturating_add(old.size.into()));
            self.ranges.remove(&other);
        }
        if self.ranges.len() < MAX_RANGES {
            self.ranges.insert(start, entry);
        }
        changed
    }
}

impl JitNames for PerfMap {
    /// Later lines win: they carry no time.
    fn lookup(&mut self, address: u64, _: Timestamp) -> Option<JitCode> {
        let (&start, entry) = self.ranges.range(..=address).next_back()?;
        if address - start >= entry.size.into() {
            return None;
        }
        let mut bytes = [0; MAX_NAME_BYTES];
        let len = self.file.read_at(&mut bytes, entry.line_offset.into()).ok()?;
        let (line_start, size, name) = parse_line(bytes[..len].split(|&byte| byte == b'\n').next()?)?;
        // The file may have been rewritten since the last refresh.
        let is_same_line = (line_start, size) == (start, entry.size);
        let range = start..start.saturating_add(size.into());
        is_same_line.then(|| JitCode { range, name: String::from_utf8_lossy(name).into() })
    }

    fn refresh(&mut self, _: Timestamp) -> Vec<Range<u64>> {
        let mut changed = Vec::new();
        if self.is_rewritten() {
            self.position = 0;
            self.last_line.clear();
            self.ranges.clear();
            changed.push(EVERY_ADDRESS);
        }
        let len = self.file.metadata().map_or(0, |metadata| metadata.len()).min(MAX_FILE_BYTES);
        let mut chunk = vec![0; MAX_LINE_BYTES.min(len.saturating_sub(self.position) as usize)];
        while self.position < len
            && let Ok(count) = self.file.read_at(&mut chunk, self.position)
            && let Some(last) = chunk[..count].iter().rposition(|&byte| byte == b'\n')
        {
            for line in chunk[..=last].split_inclusive(|&byte| byte == b'\n') {
                if let Some((start, size, _)) = parse_line(line) {
                    let range = self.insert(start, Entry { size, line_offset: self.position as u32 });
                    add_change(&mut changed, range);
                }
                self.position += line.len() as u64;
                line.clone_into(&mut self.last_line);
            }
        }
        changed
    }
}

fn parse_line(line: &[u8]) -> Option<(u64, u32, &[u8])> {
    let mut fields = line.splitn(3, |&byte| byte == b' ');
    let mut number = || u64::from_str_radix(str::from_utf8(fields.next()?).ok()?.trim_start_matches("0x"), 16).ok();
    let (start, size) = (number()?, u32::try_from(number()?).ok()?);
    let name = fields.next()?.trim_ascii();
    ((1..=MAX_CODE_BYTES).contains(&size) && !name.is_empty()).then_some((start, size, name))
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(data: &[u8]) {
    let mut file = tempfile::tempfile().unwrap();
    std::io::Write::write_all(&mut file, data).unwrap();
    let mut map = PerfMap::new(GuardedFile::trusted(file));
    map.refresh(Timestamp(0));
    for address in Vec::from_iter(map.ranges.keys().copied()) {
        assert!(map.lookup(address, Timestamp(0)).is_none_or(|code| code.range.start == address));
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::Write;
    use std::os::unix::fs::FileExt;

    use proptest::prelude::*;

    use super::*;
    use crate::binary::fixtures::{damaged, seeded};

    const MAP: &str = "1000 100 JS:~old app.js:1\n0x0000000000002000 0x0000000000000040 int Shop.price(int)\n";
    const NOW: Timestamp = Timestamp(0);

    fn map_of(text: &str) -> (File, PerfMap) {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(text.as_bytes()).unwrap();
        let mut map = PerfMap::new(GuardedFile::trusted(file.try_clone().unwrap()));
        map.refresh(NOW);
        (file, map)
    }

    fn code(range: Range<u64>, name: &str) -> Option<JitCode> {
        Some(JitCode { range, name: name.into() })
    }

    #[test]
    fn later_lines_displace_earlier_ones_once_they_are_whole() {
        let (mut file, mut map) = map_of(&format!("{MAP}1080 20 JS:*n"));
        assert_eq!(map.lookup(0x1090, NOW), code(0x1000..0x1100, "JS:~old app.js:1"));
        assert_eq!(map.lookup(0x203f, NOW), code(0x2000..0x2040, "int Shop.price(int)"));
        assert_eq!(map.lookup(0x2040, NOW), None);
        assert!(map.refresh(NOW).is_empty());
        writeln!(file, "ew").unwrap();
        assert_eq!(map.refresh(NOW).pop(), Some(0x1000..0x1100));
        assert_eq!(map.lookup(0x1090, NOW), code(0x1080..0x10a0, "JS:*new"));
        assert_eq!(map.lookup(0x1000, NOW), None);
    }

    #[test]
    fn a_rewritten_file_gives_no_name_from_another_line() {
        let (file, mut map) = map_of(MAP);
        file.write_all_at(b"5000", 0).unwrap();
        assert_eq!(map.lookup(0x1000, NOW), None);
    }

    #[test]
    fn a_file_that_is_rewritten_longer_is_read_from_the_top() {
        let (file, mut map) = map_of(MAP);
        file.write_all_at(format!("7000 10 void Shop.added()\n{MAP}").as_bytes(), 0).unwrap();
        map.refresh(NOW);
        assert_eq!(map.lookup(0x7000, NOW), code(0x7000..0x7010, "void Shop.added()"));
        assert_eq!(map.lookup(0x1000, NOW), code(0x1000..0x1100, "JS:~old app.js:1"));
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn damaged_maps_never_panic(bytes in damaged(MAP.repeat(4).into_bytes())) {
            fuzz(&bytes);
        }
    }
}
