use std::fs;
use std::sync::Arc;

use proptest::test_runner::TestRunner;

use crate::binary::fixtures::{Workshop, damaged, open_file, search, seeded, symbols};
use crate::binary::{Binary, DebugSearch, DebugSymbols, fuzz};
use crate::model::FileOffset;

const SPLIT: &str = "objcopy --only-keep-debug app app.debug; strip -o stripped app";

fn name_at(binary: &mut Binary, at: FileOffset) -> Option<String> {
    binary.symbol(at).map(|symbol| symbol.name)
}

/// What `file` calls the static function of `app`.
fn hidden_in(shop: &Workshop, file: &str) -> Option<String> {
    name_at(&mut shop.open(file), shop.offset_of("app", "hidden"))
}

#[test]
fn functions_and_plt_entries_are_where_objdump_finds_them() {
    for flags in ["", "-no-pie", "-fuse-ld=lld", "-fcf-protection -Wl,-z,ibtplt", "-Wl,-z,now"] {
        let shop = Workshop::new(&format!("gcc -O2 {flags} -o app app.c"));
        let mut binary = shop.open("app");
        for function in ["main", "hidden", "exported", "_start", "frame_dummy", "puts@plt", "strlen@plt"] {
            let start = shop.offset_of("app", function);
            let symbol = binary.symbol(FileOffset(start.0 + 2)).unwrap_or_else(|| panic!("{function} with {flags}"));
            assert_eq!((&*symbol.name, symbol.start), (function, start), "with {flags}");
        }
        assert_eq!(binary.problem(), None);
    }
}

#[test]
fn a_static_program_has_ranges_that_never_overlap_and_plain_aliases() {
    let shop = Workshop::new("gcc -O2 -static -o app app.c");
    let symbols = symbols(&shop.path("app"));
    assert!(symbols.is_sorted_by(|a, b| a.start.0 + a.size <= b.start.0));
    for name in ["malloc", "puts", "strlen@plt"] {
        assert!(symbols.iter().any(|symbol| symbol.name == name), "no {name}");
    }
}

#[test]
fn a_function_without_a_symbol_does_not_borrow_one() {
    let shop = Workshop::new("gcc -O2 -rdynamic -o app app.c; strip -o stripped app; strip -N hidden -o holed app");
    assert_eq!(hidden_in(&shop, "stripped"), None);
    assert_eq!(hidden_in(&shop, "holed"), None);
    assert_eq!(name_at(&mut shop.open("stripped"), shop.offset_of("app", "exported")).unwrap(), "exported");
}

#[test]
fn a_symbol_without_a_size_reaches_only_as_far_as_is_certain() {
    let shop = Workshop::new(
        r"printf '.globl bare\n.type bare,@function\nbare: nop; ret\n.type local,@function\nlocal: nop; ret\n' > a.s
          gcc -shared -nostdlib -o app a.s; strip -o stripped app",
    );
    let local = shop.offset_of("app", "local");
    assert_eq!(name_at(&mut shop.open("app"), FileOffset(local.0 - 1)).unwrap(), "bare");
    assert_eq!(name_at(&mut shop.open("stripped"), local), None);
}

#[test]
fn a_file_with_no_section_headers_keeps_its_exported_names() {
    for hash_style in ["gnu", "sysv"] {
        let shop = Workshop::new(&format!("gcc -O2 -rdynamic -Wl,--hash-style={hash_style} -o app app.c"));
        let mut bytes = fs::read(shop.path("app")).unwrap();
        // e_shoff; e_shnum and e_shstrndx.
        bytes[0x28..0x30].fill(0);
        bytes[0x3c..0x40].fill(0);
        let mut binary = Binary::from_bytes(bytes);
        let names =
            ["main", "exported", "_start", "hidden"].map(|name| name_at(&mut binary, shop.offset_of("app", name)));
        assert_eq!(names.each_ref().map(Option::as_deref), [Some("main"), Some("exported"), Some("_start"), None]);
        assert_eq!(binary.problem(), None);
    }
}

#[test]
fn a_debug_file_of_either_architecture_names_an_address_by_itself() {
    for tools in ["x86_64-linux-gnu", "aarch64-linux-gnu"] {
        let shop = Workshop::new(&format!(
            "{tools}-gcc -O2 -g -Wl,--build-id=0xabcdef01 -o app app.c; {tools}-objcopy --only-keep-debug app app.debug"
        ));
        let address = shop.run(&format!("{tools}-nm app | grep -w hidden | cut -d' ' -f1"));
        let address = u64::from_str_radix(address.trim(), 16).unwrap();
        let mut symbols = DebugSymbols::open(&shop.path("app.debug")).unwrap();
        assert_eq!(symbols.build_id().unwrap(), "abcdef01");
        assert_eq!(symbols.function_at(address + 4).unwrap(), "hidden");
        assert_eq!(symbols.function_at(8), None);
        assert!(DebugSymbols::open(&shop.path("app.c")).is_none());
    }
}

#[test]
fn a_32_bit_file_has_names_and_no_rules() {
    let shop = Workshop::new("echo 'int leaf(int n) { return n + 1; }' > a.c; gcc -m32 -shared -nostdlib -o app a.c");
    let (mut binary, leaf) = (shop.open("app"), shop.offset_of("app", "leaf"));
    assert_eq!(name_at(&mut binary, leaf).unwrap(), "leaf");
    assert!(binary.native_code().is_none());
}

#[test]
fn a_stripped_go_program_is_named_from_the_table_of_its_runtime() {
    let shop = Workshop::new(
        r"printf 'package main\nfunc main() { println(1) }' > a.go
          GOCACHE=${TMPDIR:-/tmp}/ucollect-go-cache GOPATH=$PWD/go go build -o app a.go; strip -o stripped app",
    );
    let mut binary = shop.open("stripped");
    let labels = shop.labels("app");
    for function in ["main.main", "runtime.mallocgc"] {
        let start = labels.iter().find(|label| label.0 == function).unwrap().1;
        let symbol = binary.symbol(FileOffset(start.0 + 9)).unwrap();
        assert_eq!((&*symbol.name, symbol.start), (function, start));
    }
}

#[test]
fn a_debug_link_must_match_by_build_id_or_else_by_checksum() {
    for build_id in ["sha1", "none"] {
        let build = format!("gcc -g -fuse-ld=lld -Wl,--build-id={build_id} app.c");
        let shop =
            Workshop::new(&format!("{build} -O2 -o app; {SPLIT}; objcopy --add-gnu-debuglink=app.debug stripped"));
        assert_eq!(hidden_in(&shop, "stripped").unwrap(), "hidden");
        shop.run("mkdir .debug; mv app.debug .debug");
        assert_eq!(hidden_in(&shop, "stripped").unwrap(), "hidden");
        shop.run(&format!("{build} -O2 -Dhidden=another -o .debug/app.debug"));
        assert_eq!(hidden_in(&shop, "stripped"), None);
    }
}

#[test]
fn a_debug_file_is_found_by_build_id_in_the_target_and_in_extra_folders() {
    let shop = Workshop::new(&format!(
        "gcc -O2 -g -Wl,--build-id=0xabcdef01 -o app app.c; {SPLIT}
         mkdir -p usr/lib/debug/.build-id/ab flat; cp app.debug usr/lib/debug/.build-id/ab/cdef01.debug; cp app flat/stripped"
    ));
    let path = shop.path("stripped");
    let root = shop.path("");
    let in_target = Box::new(move |path: &std::path::Path| open_file(&root.join(path.strip_prefix("/").ok()?)));
    let extra = |dir| DebugSearch { extra_dirs: [shop.path(dir)].into(), ..search(&path) };
    for search in [DebugSearch { open_in_target: in_target, ..search(&path) }, extra("usr/lib/debug"), extra("flat")] {
        let mut binary = Binary::new(Arc::new(open_file(&path).unwrap()), search);
        assert_eq!(name_at(&mut binary, shop.offset_of("app", "hidden")).unwrap(), "hidden");
    }
    assert_eq!(hidden_in(&shop, "stripped"), None);
    let identity = shop.open("stripped").identity(shop.offset_of("app", "main")).unwrap();
    assert!(identity.contains(r#""build_id":"abcdef01""#), "{identity}");
}

#[test]
fn mini_debug_info_adds_to_the_dynamic_symbols() {
    let shop = Workshop::new(&format!(
        "gcc -O2 -rdynamic -o app app.c; {SPLIT}; objcopy -S -K hidden app.debug mini; xz mini
         objcopy --add-section .gnu_debugdata=mini.xz stripped"
    ));
    assert_eq!(hidden_in(&shop, "stripped").unwrap(), "hidden");
    assert_eq!(name_at(&mut shop.open("stripped"), shop.offset_of("app", "exported")).unwrap(), "exported");
}

#[test]
fn a_compression_bomb_costs_only_its_own_names() {
    let shop = Workshop::new(
        "gcc -O2 -rdynamic -o app app.c; strip -o stripped app; head -c 40M /dev/zero | xz -0 > bomb.xz
         objcopy --add-section .gnu_debugdata=bomb.xz stripped",
    );
    let mut binary = shop.open("stripped");
    assert_eq!(name_at(&mut binary, shop.offset_of("app", "exported")).unwrap(), "exported");
    assert!(binary.problem().unwrap().contains("over the limit"));
    assert!(binary.heap_bytes() < 1 << 20);
}

#[test]
fn inlined_frames_and_debug_frames_come_from_compressed_sections() {
    for compression in ["none", "zlib", "zstd"] {
        let shop = Workshop::new(&format!(
            "gcc -O2 -g -fno-asynchronous-unwind-tables -o app app.c; {SPLIT}
             objcopy --compress-debug-sections={compression} app.debug; objcopy --add-gnu-debuglink=app.debug stripped"
        ));
        let (mut binary, start) = (shop.open("stripped"), shop.offset_of("app", "exported"));
        let frames: Vec<_> = (0..12).map(|offset| binary.inlined(FileOffset(start.0 + offset))).collect();
        assert!(frames.iter().any(|frames| frames == &["square (app.c:4)", "exported (app.c:5)"]), "{frames:?}");
        assert!(binary.frame_info(start).is_some());
        assert!(binary.inlined(shop.offset_of("app", "_start")).is_empty());
    }
}

#[test]
fn a_file_that_shrinks_loses_its_names_and_says_why() {
    let shop = Workshop::new("gcc -O2 -o app app.c");
    let (mut binary, main) = (shop.open("app"), shop.offset_of("app", "main"));
    assert!(binary.symbol(main).is_some());
    shop.run("truncate -s 0 app");
    assert!(binary.symbol(main).is_none() && binary.frame_info(main).is_none());
    assert!(binary.problem().unwrap().starts_with("it ends before byte"));
}

#[test]
fn damaged_files_never_panic() {
    let shop = Workshop::new("gcc -O2 -g -Wl,-z,noseparate-code -o app app.c");
    let files = damaged(fs::read(shop.path("app")).unwrap());
    let outcome = TestRunner::new(seeded(300)).run(&files, |bytes| {
        fuzz(&bytes);
        Ok(())
    });
    assert!(outcome.is_ok());
}
