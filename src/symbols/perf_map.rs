//! The `perf-PID.map` that Node, Java and other JIT runtimes write: lines of start, size and name.
//!
//! The file belongs to the target and only grows. Names stay in it until one is asked for.

use std::collections::BTreeMap;

use crate::sys::guarded_file::GuardedFile;

/// About 8 MiB of ranges. Beyond that, new code still displaces old code but gets no name.
const MAX_RANGES: usize = 200_000;
const MAX_LINE_BYTES: usize = 64 << 10;
const MAX_NAME_BYTES: usize = 1024;
const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_CODE_BYTES: u32 = 1 << 30;

#[derive(Clone, Copy)]
struct Entry {
    size: u32,
    line_offset: u32,
}

pub struct PerfMap {
    file: GuardedFile,
    /// The end of the last whole line that has been read.
    position: u64,
    ranges: BTreeMap<u64, Entry>,
    name: String,
}

impl PerfMap {
    pub fn new(file: GuardedFile) -> Self {
        let mut map = PerfMap { file, position: 0, ranges: BTreeMap::new(), name: String::new() };
        map.refresh();
        map
    }

    /// The start, size and name of the code at `address`. Later lines win.
    pub fn lookup(&mut self, address: u64) -> Option<(u64, u64, &str)> {
        let (&start, entry) = self.ranges.range(..=address).next_back()?;
        if address - start >= entry.size.into() {
            return None;
        }
        let mut bytes = [0; MAX_NAME_BYTES];
        let len = self.file.read_at(&mut bytes, entry.line_offset.into()).ok()?;
        let (line_start, size, name) = parse_line(bytes[..len].split(|&byte| byte == b'\n').next()?)?;
        self.name = String::from_utf8_lossy(name).into_owned();
        // Java rewrites its map from the top each time that it is asked for one.
        ((line_start, size) == (start, entry.size)).then_some((start, size.into(), &self.name))
    }

    /// Reads the lines that were appended, and says whether there were any.
    pub fn refresh(&mut self) -> bool {
        let len = self.file.metadata().map_or(0, |metadata| metadata.len()).min(MAX_FILE_BYTES);
        if len < self.position {
            self.position = 0;
            self.ranges.clear();
        }
        let before = self.position;
        let mut chunk = vec![0; MAX_LINE_BYTES.min((len - before) as usize)];
        while self.position < len
            && let Ok(count) = self.file.read_at(&mut chunk, self.position)
            && let Some(last) = chunk[..count].iter().rposition(|&byte| byte == b'\n')
        {
            for line in chunk[..last].split(|&byte| byte == b'\n') {
                if let Some((start, size, _)) = parse_line(line) {
                    self.insert(start, Entry { size, line_offset: self.position as u32 });
                }
                self.position += line.len() as u64 + 1;
            }
        }
        self.position != before
    }

    fn insert(&mut self, start: u64, entry: Entry) {
        let end = start.saturating_add(entry.size.into());
        while let Some((&other, old)) = self.ranges.range(..end).next_back()
            && other.saturating_add(old.size.into()) > start
        {
            self.ranges.remove(&other);
        }
        if self.ranges.len() < MAX_RANGES {
            self.ranges.insert(start, entry);
        }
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
    for address in Vec::from_iter(map.ranges.keys().map(|start| start.saturating_add(1))) {
        assert!(map.lookup(address).is_none_or(|(start, size, _)| address - start < size));
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::fs::FileExt;

    use proptest::prelude::*;

    use super::*;
    use crate::binary::fixtures::{damaged, seeded};

    const MAP: &str = "1000 100 JS:~old app.js:1\n0x0000000000002000 0x0000000000000040 int Shop.price(int)\n";

    #[test]
    fn later_lines_displace_earlier_ones_once_they_are_whole() {
        let mut file = tempfile::tempfile().unwrap();
        write!(file, "{MAP}1080 20 JS:*n").unwrap();
        let mut map = PerfMap::new(GuardedFile::trusted(file.try_clone().unwrap()));
        assert_eq!(map.lookup(0x1090), Some((0x1000, 0x100, "JS:~old app.js:1")));
        assert_eq!(map.lookup(0x203f), Some((0x2000, 0x40, "int Shop.price(int)")));
        assert_eq!(map.lookup(0x2040), None);
        assert!(!map.refresh());
        writeln!(file, "ew").unwrap();
        assert!(map.refresh());
        assert_eq!(map.lookup(0x1090), Some((0x1080, 0x20, "JS:*new")));
        assert_eq!(map.lookup(0x1000), None);
    }

    #[test]
    fn a_rewritten_file_gives_no_name_from_another_line() {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(MAP.as_bytes(), 0).unwrap();
        let mut map = PerfMap::new(GuardedFile::trusted(file.try_clone().unwrap()));
        file.write_all_at(b"5000", 0).unwrap();
        assert_eq!(map.lookup(0x1000), None);
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn damaged_maps_never_panic(bytes in damaged(MAP.repeat(4).into_bytes())) {
            fuzz(&bytes);
        }
    }
}
