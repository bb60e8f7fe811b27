//! Real binaries for unit tests: built on the spot, or taken from the .NET that `scripts/install-test-tools` installs.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::{Binary, DebugSearch, Symbol};
use crate::model::FileOffset;
use crate::sys::guarded_file::GuardedFile;

/// A folder that holds `app.c`, where scripts run.
pub struct Workshop(TempDir);

const APP: &str = r#"
#include <stdio.h>
#include <string.h>
static inline __attribute__((always_inline)) int square(volatile int n) { return n * n; }
__attribute__((noinline)) int exported(int n) { return square(n) + 1; }
__attribute__((noinline)) static int hidden(int n) { return puts("hidden") + exported(n); }
int main(int count, char **words) { return hidden(count) + strlen(words[0]); }
"#;

impl Workshop {
    pub fn new(script: &str) -> Workshop {
        let workshop = Workshop(TempDir::new().unwrap());
        fs::write(workshop.path("app.c"), APP).unwrap();
        workshop.run(script);
        workshop
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn run(&self, script: &str) -> String {
        let output = Command::new("bash").args(["-euc", script]).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn open(&self, name: &str) -> Binary {
        open(&self.path(name))
    }

    /// Where `objdump` says that a function starts.
    pub fn offset_of(&self, name: &str, function: &str) -> FileOffset {
        let labels = self.labels(name);
        labels.iter().find(|label| label.0 == function).unwrap_or_else(|| panic!("no {function} in {labels:?}")).1
    }

    pub fn labels(&self, name: &str) -> Vec<(String, FileOffset)> {
        let label = |line: &str| {
            let (name, offset) = line.strip_suffix("):")?.split_once(" <")?.1.split_once("> (File Offset: 0x")?;
            Some((name.to_owned(), FileOffset(u64::from_str_radix(offset, 16).ok()?)))
        };
        self.run(&format!("objdump -dF {name}")).lines().filter_map(label).collect()
    }
}

pub fn open_file(path: &Path) -> Option<GuardedFile> {
    File::open(path).ok().map(GuardedFile::trusted)
}

pub fn search(path: &Path) -> DebugSearch {
    DebugSearch { path: path.display().to_string(), open_in_target: Box::new(open_file), ..Default::default() }
}

pub fn open(path: &Path) -> Binary {
    Binary::new(Arc::new(open_file(path).unwrap()), search(path))
}

pub fn dotnet_root(major: u32) -> PathBuf {
    let cache = std::env::var_os("UCOLLECT_CACHE").map_or_else(|| "/var/cache/ucollect-tests".into(), PathBuf::from);
    cache.join(format!("dotnet{major}"))
}

/// A file of the shared framework.
pub fn framework_file(major: u32, name: &str) -> PathBuf {
    let versions = fs::read_dir(dotnet_root(major).join("shared/Microsoft.NETCore.App"));
    versions.expect("fix: run scripts/install-test-tools").next().unwrap().unwrap().path().join(name)
}

/// Every symbol of a file, in order.
pub fn symbols(path: &Path) -> Vec<Symbol> {
    let (mut binary, len) = (open(path), fs::metadata(path).unwrap().len());
    let (mut symbols, mut at) = (Vec::new(), 0);
    while at < len {
        let symbol = binary.symbol(FileOffset(at));
        // Functions that do not follow another at once are aligned.
        at = symbol.as_ref().map_or((at + 1).next_multiple_of(4), |symbol| symbol.start.0 + symbol.size);
        symbols.extend(symbol);
    }
    assert_eq!(binary.problem(), None);
    symbols
}

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// `bytes` with some of them changed, most often in the headers at either end.
pub fn damaged(bytes: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let value = prop_oneof![Just(0), Just(0x7f), Just(0xff), any::<u8>()];
    prop::collection::vec((any::<Index>(), 0..4, value), 1..40).prop_map(move |edits| {
        let mut bytes = bytes.clone();
        let (len, edge) = (bytes.len(), bytes.len().min(2048));
        for (index, place, value) in edits {
            bytes[match place {
                0 => index.index(edge),
                1 => len - 1 - index.index(edge),
                _ => index.index(len),
            }] = value;
        }
        bytes
    })
}
