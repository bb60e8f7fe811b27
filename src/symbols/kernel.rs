//! The kernel's functions, from `/proc/kallsyms`.
//!
//! That list has no sizes. A function reaches to the next symbol, but never past the end of the kernel's text or of
//! its module. Code outside both, such as a BPF program, has a name only as far as its size is known.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::ops::Range;

use libbpf_rs::query::{ProgInfoIter, ProgInfoQueryOptions};

/// Symbols that end a range of text and name nothing.
const END_MARKERS: [&str; 2] = ["_etext", "_einittext"];
const MAX_NAME_BYTES: usize = u8::MAX as usize;
const MAX_PROGRAMS: usize = 1 << 16;
const BPF_MODULE: &str = "bpf";
/// Generated code starts in a block of this size that no other program shares, so that much is certainly its own.
const LEAST_PROGRAM_BYTES: u64 = 64;

#[derive(Debug, PartialEq, Eq)]
pub struct KernelSymbol<'a> {
    pub start: u64,
    pub size: u64,
    pub name: &'a str,
    pub module: Option<&'a str>,
}

struct Entry {
    start: u64,
    name_offset: u32,
    name_len: u8,
    is_function: bool,
    /// An index into `modules` plus one, or zero for the kernel itself.
    module: u16,
}

struct Module {
    name: String,
    range: Option<Range<u64>>,
}

#[derive(Default)]
pub struct KernelSymbols {
    entries: Vec<Entry>,
    names: String,
    modules: Vec<Module>,
    /// Generated code by its start, with its size and name.
    programs: BTreeMap<u64, (u64, Box<str>)>,
    is_hidden: bool,
}

impl KernelSymbols {
    pub fn load() -> io::Result<Self> {
        // A kernel without module support has no such file.
        let modules = fs::read_to_string("/proc/modules").unwrap_or_default();
        let mut symbols = Self::parse(BufReader::with_capacity(64 << 10, File::open("/proc/kallsyms")?), &modules)?;
        symbols.measure_programs();
        Ok(symbols)
    }

    /// Asks the kernel for the sizes of the BPF programs that are already loaded.
    fn measure_programs(&mut self) {
        let options = ProgInfoQueryOptions::default().include_jited_ksyms(true).include_jited_func_lens(true);
        for program in ProgInfoIter::with_query_opts(options) {
            for (start, len) in program.jited_ksyms.iter().zip(program.jited_func_lens) {
                if let Some((size, _)) = self.programs.get_mut(&(start.addr() as u64)) {
                    *size = len.into();
                }
            }
        }
    }

    /// Takes the text of `/proc/kallsyms` and of `/proc/modules`.
    pub fn parse(mut kallsyms: impl BufRead, modules: &str) -> io::Result<Self> {
        let mut symbols = KernelSymbols::default();
        let mut line = Vec::new();
        let mut has_lines = false;
        while kallsyms.read_until(b'\n', &mut line)? > 0 {
            has_lines = true;
            if let Ok(line) = str::from_utf8(&line) {
                symbols.add_line(line, modules);
            }
            line.clear();
        }
        symbols.is_hidden = has_lines && symbols.entries.is_empty() && symbols.programs.is_empty();
        // Of the names for one address, the last is kept: markers of sections come before the function there.
        symbols.entries.reverse();
        symbols.entries.sort_by_key(|entry| (entry.start, !entry.is_function));
        symbols.entries.dedup_by_key(|entry| entry.start);
        symbols.entries.shrink_to_fit();
        symbols.names.shrink_to_fit();
        Ok(symbols)
    }

    fn add_line(&mut self, line: &str, modules: &str) -> Option<()> {
        let mut fields = line.split_ascii_whitespace();
        let start = u64::from_str_radix(fields.next()?, 16).ok().filter(|&start| start != 0)?;
        let is_text = matches!(fields.next()?, "t" | "T" | "w" | "W");
        let name = fields.next()?;
        let module = fields.next().map(|module| module.trim_matches(['[', ']']));
        if module == Some(BPF_MODULE) {
            self.insert(start, LEAST_PROGRAM_BYTES - start % LEAST_PROGRAM_BYTES, name);
            return Some(());
        }
        // Padding before a function has a symbol of its own, which doubles the list and never runs.
        if (!is_text && module.is_none()) || name.starts_with("__pfx_") {
            return None;
        }
        let is_function = is_text && !END_MARKERS.contains(&name);
        let name = if is_function { name.get(..name.len().min(MAX_NAME_BYTES))? } else { "" };
        let module = module.map_or(Some(0), |module| self.module_number(module, modules))?;
        let name_offset = self.names.len().try_into().ok()?;
        self.entries.push(Entry { start, name_offset, name_len: name.len() as u8, is_function, module });
        self.names.push_str(name);
        Some(())
    }

    fn module_number(&mut self, name: &str, modules: &str) -> Option<u16> {
        if self.modules.last().is_none_or(|module| module.name != name) {
            self.modules.push(Module { name: name.to_owned(), range: module_range(name, modules) });
        }
        self.modules.len().try_into().ok()
    }

    /// Whether `kernel.kptr_restrict` has zeroed the addresses.
    pub fn is_hidden(&self) -> bool {
        self.is_hidden
    }

    pub fn lookup(&self, address: u64) -> Option<KernelSymbol<'_>> {
        if let Some((&start, (size, name))) = self.programs.range(..=address).next_back()
            && address - start < *size
        {
            return Some(KernelSymbol { start, size: *size, name, module: Some(BPF_MODULE) });
        }
        let index = self.entries.partition_point(|entry| entry.start <= address).checked_sub(1)?;
        let entry = Some(&self.entries[index]).filter(|entry| entry.is_function)?;
        let module = usize::from(entry.module).checked_sub(1).map(|index| &self.modules[index]);
        let next = self.entries.get(index + 1).filter(|next| next.module == entry.module).map(|next| next.start);
        let end = match module {
            None => next?,
            Some(module) => {
                let end = module.range.as_ref().filter(|range| range.contains(&entry.start))?.end;
                // A module's size counts its data, which may lie elsewhere: its last function ends with the page.
                let page_end = (entry.start | 0xfff).saturating_add(1);
                next.filter(|&next| next <= end).unwrap_or(page_end.min(end))
            }
        };
        let name = &self.names[entry.name_offset as usize..][..entry.name_len.into()];
        let module = module.map(|module| &*module.name);
        (address < end).then_some(KernelSymbol { start: entry.start, size: end - entry.start, name, module })
    }

    /// Adds generated code, in place of whatever was known at its addresses.
    pub fn insert(&mut self, start: u64, size: u64, name: &str) {
        let end = start.saturating_add(size);
        while let Some((&other, (other_size, _))) = self.programs.range(..end).next_back()
            && other.saturating_add(*other_size) > start
        {
            self.programs.remove(&other);
        }
        if start != 0 && self.programs.len() < MAX_PROGRAMS {
            self.programs.insert(start, (size, name.into()));
        }
    }

    pub fn remove(&mut self, start: u64) {
        self.programs.remove(&start);
    }
}

/// A line of `/proc/modules` holds the name, size, use count, users, state and address.
fn module_range(name: &str, modules: &str) -> Option<Range<u64>> {
    let line = modules.lines().find(|line| line.split(' ').next() == Some(name))?;
    let fields: Vec<_> = line.split(' ').collect();
    let start = u64::from_str_radix(fields.get(5)?.strip_prefix("0x")?, 16).ok()?;
    Some(start..start.checked_add(fields.get(1)?.parse().ok()?)?)
}

/// Takes `data` as the text of both lists.
#[cfg(any(test, fuzzing))]
pub fn fuzz(data: &[u8]) {
    let symbols = KernelSymbols::parse(data, &String::from_utf8_lossy(data)).unwrap();
    for address in symbols.entries.iter().map(|entry| entry.start.saturating_add(1)).chain([0, u64::MAX]) {
        assert!(symbols.lookup(address).is_none_or(|symbol| address - symbol.start < symbol.size));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::binary::fixtures::{damaged, seeded};

    const KALLSYMS: &str = "\
0000000000000000 A fixed_percpu_data
ffffffff81000000 T _stext
ffffffff81000000 T startup_64
ffffffff81000100 t __pfx_read_zero
ffffffff81000110 t read_zero
ffffffff81000200 T _etext
ffffffff82000000 D jiffies
ffffffffc0001100 t ext4_write\t[ext4]
ffffffffc0001000 T ext4_read\t[ext4]
ffffffffc0009000 d ext4_options\t[ext4]
ffffffffc0010000 t ghost_run\t[ghost]
ffffffffc0020010 t bpf_prog_1234_filter\t[bpf]
";
    const MODULES: &str = "ext4 16384 1 - Live 0xffffffffc0001000\n";

    fn describe(symbols: &KernelSymbols, address: u64) -> Option<(&str, Option<&str>, u64)> {
        symbols.lookup(0xffff_ffff_0000_0000 | address).map(|symbol| (symbol.name, symbol.module, symbol.size))
    }

    #[test]
    fn functions_end_with_the_text_and_with_their_module() {
        let symbols = KernelSymbols::parse(KALLSYMS.as_bytes(), MODULES).unwrap();
        assert_eq!(describe(&symbols, 0x8100_0004), Some(("startup_64", None, 0x110)));
        assert_eq!(describe(&symbols, 0x8100_01ff), Some(("read_zero", None, 0xf0)));
        assert_eq!(describe(&symbols, 0xc000_10ff), Some(("ext4_read", Some("ext4"), 0x100)));
        assert_eq!(describe(&symbols, 0xc000_1100), Some(("ext4_write", Some("ext4"), 0xf00)));
        for gap in [0x80ff_ffff, 0x8100_0200, 0x8200_0000, 0xc000_2000, 0xc000_9000, 0xc001_0000, 0xc002_1000] {
            assert_eq!(describe(&symbols, gap), None, "at {gap:#x}");
        }
        assert!(!symbols.is_hidden());
    }

    #[test]
    fn programs_come_and_go() {
        let mut symbols = KernelSymbols::parse(KALLSYMS.as_bytes(), MODULES).unwrap();
        assert_eq!(describe(&symbols, 0xc002_0020).unwrap().0, "bpf_prog_1234_filter");
        symbols.insert(0xffff_ffff_c002_0000, 0x400, "bpf_prog_5678_next");
        assert_eq!(describe(&symbols, 0xc002_0020), Some(("bpf_prog_5678_next", Some("bpf"), 0x400)));
        symbols.remove(0xffff_ffff_c002_0000);
        assert_eq!(describe(&symbols, 0xc002_0020), None);
    }

    #[test]
    fn zeroed_addresses_give_no_symbols() {
        let symbols =
            KernelSymbols::parse(&b"0000000000000000 T _stext\n0000000000000000 t read_zero\n"[..], "").unwrap();
        assert!(symbols.is_hidden() && symbols.lookup(1).is_none());
    }

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn damaged_lists_never_panic(bytes in damaged(format!("{MODULES}{KALLSYMS}").into_bytes())) {
            fuzz(&bytes);
        }
    }
}
