//! ucollect and .NET for arm64.
//!
//! The only arm64 runtime in a package from its makers is the trimmed one inside `azmcp`, a single-file app. So a
//! workload is compiled against that app's assemblies, and takes the place of its main one.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::{Managed, cache};

/// The bundle's host holds the offset of the manifest right before these bytes.
const BUNDLE_MARK: [u8; 8] = [0x8b, 0x12, 0x02, 0xb9, 0x6a, 0x61, 0x20, 0x38];

pub fn ucollect_arm64() -> PathBuf {
    let path = std::env::var_os("UCOLLECT_ARM64");
    path.expect("UCOLLECT_ARM64 is not set\nfix: run `scripts/test`, or set it to what `scripts/build-arm64` prints")
        .into()
}

pub fn azmcp() -> PathBuf {
    cache().join("azmcp-arm64")
}

/// Writes a workload as an arm64 program of the same name.
pub fn write_arm64_app(name: &str) {
    let mut bundle = fs::read(azmcp()).unwrap();
    let files = bundled_files(&bundle);
    let framework = cache().join("azmcp-arm64-framework");
    fs::create_dir_all(&framework).unwrap();
    for (file, range) in files.iter().filter(|(file, _)| file.starts_with("System.")) {
        fs::write(framework.join(file), &bundle[range.clone()]).unwrap();
    }
    let assembly = fs::read(Managed::new(name, 10).trimmed_framework(framework).build().dll).unwrap();
    let (_, main) = files.into_iter().find(|(file, _)| file == "azmcp.dll").unwrap();
    bundle[main][..assembly.len()].copy_from_slice(&assembly);
    fs::write(name, bundle).unwrap();
    fs::set_permissions(name, fs::Permissions::from_mode(0o755)).unwrap();
}

fn bundled_files(bundle: &[u8]) -> Vec<(String, Range<usize>)> {
    let number = |at: usize| u32::from_le_bytes(*bundle[at..].first_chunk().unwrap()) as usize;
    let mark = bundle.windows(BUNDLE_MARK.len()).position(|bytes| bytes == BUNDLE_MARK).unwrap();
    let manifest = number(mark - 8);
    // Two versions and a count, the bundle's id, the places of its two settings files, and flags.
    let mut at = manifest + 12 + 1 + usize::from(bundle[manifest + 12]) + 40;
    let mut files = Vec::new();
    for _ in 0..number(manifest + 8) {
        // An offset, a size, a compressed size and a type, then a name after its length.
        let name = at + 26..at + 26 + usize::from(bundle[at + 25]);
        files.push((String::from_utf8(bundle[name.clone()].into()).unwrap(), number(at)..number(at) + number(at + 8)));
        at = name.end;
    }
    files
}
