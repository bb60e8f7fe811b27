use std::io::Write;
use std::path::Path;

use proptest::prelude::*;
use zerocopy::IntoBytes;

use super::*;
use crate::model::Memory;
use crate::model::arch::ELF_MACHINE;

const LIBRARY_START: u64 = 0x1000;

fn note(kind: u32, body: &[u8]) -> Vec<u8> {
    [[5, body.len() as u32, kind].as_bytes(), b"CORE\0\0\0\0", body].concat()
}

/// Thread 7 of a process that had `/lib.dll` mapped for 12 bytes, of which the core holds the first 4.
fn core() -> Vec<u8> {
    let mut status = [0_u32; 84];
    status[8] = 7;
    let files = [[1, 4096, LIBRARY_START, LIBRARY_START + 12, 0].as_bytes(), b"/lib.dll\0\0\0\0"].concat();
    let notes = [note(1, status.as_bytes()), note(0x4649_4c45, &files)].concat();
    let (notes_at, notes_size) = (64 + 2 * 56, notes.len() as u64);
    let parts: [&[u8]; 8] = [
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0",
        &[4, ELF_MACHINE, 1, 0].map(u16::to_le_bytes).concat(),
        [0_u64, 64, 0].as_bytes(),
        [0_u16, 0, 64, 56, 2, 0, 0, 0].as_bytes(),
        &[4, notes_at, 0, 0, notes_size, 0, 4].map(u64::to_le_bytes).concat(),
        &[1, notes_at + notes_size, LIBRARY_START, 0, 4, 4, 1].map(u64::to_le_bytes).concat(),
        &notes,
        b"MZ01",
    ];
    parts.concat()
}

fn core_file() -> std::fs::File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&core()).unwrap();
    file
}

fn library_in(file: std::fs::File, root: &Path) -> (String, usize) {
    let layout = CoreLayout::read(&file).unwrap();
    assert_eq!(layout.threads[0].tid, 7);
    let memory = CoreMemory::new(file, layout, root);
    let mut bytes = [0; 16];
    let count = memory.read(LIBRARY_START, &mut bytes);
    (String::from_utf8_lossy(&bytes[..count]).into(), memory.missed_files().len())
}

#[test]
fn missing_pages_come_from_the_mapped_file_only_if_it_is_the_same() {
    let root = tempfile::tempdir().unwrap();
    assert_eq!(library_in(core_file(), root.path()), ("MZ01".into(), 1));
    std::fs::write(root.path().join("lib.dll"), "MZ02 another one").unwrap();
    assert_eq!(library_in(core_file(), root.path()), ("MZ01".into(), 1));
    std::fs::write(root.path().join("lib.dll"), "MZ01 the same one").unwrap();
    assert_eq!(library_in(core_file(), root.path()), ("MZ01 the sam".into(), 0));
}

#[test]
fn a_core_with_its_images_added_needs_no_file() {
    let file = core_file();
    let process = [&[0; LIBRARY_START as usize][..], b"MZ01 in the process"].concat();
    add_mapped_images(&file, &process.as_slice()).unwrap();
    assert_eq!(library_in(file, Path::new("/nowhere")), ("MZ01 in the ".into(), 0));
}

#[test]
fn a_cut_or_foreign_file_is_named() {
    let parse = |bytes: &[u8]| CoreLayout::parse(bytes, bytes.len() as u64).unwrap_err().to_string();
    assert!((6..core().len()).all(|length| parse(&core()[..length]).contains("cut short")));
    assert_eq!(parse(b"\x28\xb5\x2f\xfd...."), "it is compressed with zstd");
}

proptest! {
    #![proptest_config(crate::dotnet::testing::seeded())]

    #[test]
    fn no_damaged_core_panics(data in crate::dotnet::testing::damaged(core())) {
        fuzz(&data);
    }
}
