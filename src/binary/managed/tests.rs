use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use proptest::test_runner::TestRunner;

use crate::binary::fixtures::{Workshop, damaged, dotnet_root, framework_file, open, seeded, symbols};
use crate::binary::{Binary, fuzz};
use crate::dotnet::code_events::CodeEvent;
use crate::model::FileOffset;
use crate::nettrace::reader::{Block, Event, Reader};

fn compiler_dll(major: u32) -> PathBuf {
    fs::read_dir(dotnet_root(major).join("sdk")).unwrap().next().unwrap().unwrap().path().join("Roslyn/bincore/csc.dll")
}

fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap()
}

/// The start and name of each method in the rundown of an EventPipe file.
fn rundown(trace: &[u8]) -> Vec<(u64, String)> {
    let (mut reader, mut methods) = (Reader::new(trace).unwrap(), Vec::new());
    let mut visit = |event: &Event<'_>| {
        if let Some(CodeEvent::PrecompiledMethod(method)) = CodeEvent::decode(event.schema, event.payload) {
            methods.push((method.start, method.name.into()));
        }
    };
    while !matches!(reader.read_block(&mut visit).unwrap(), Block::End) {}
    methods
}

/// Runs the C# compiler, which uses thousands of precompiled methods, and returns its mappings and its rundown.
fn trace_compiler(major: u32) -> (String, Vec<(u64, String)>) {
    let shop = Workshop::new("mkfifo source.cs");
    let mut compiler = Command::new(dotnet_root(major).join("dotnet"));
    compiler.arg(compiler_dll(major)).args(["-nologo", "source.cs"]).current_dir(shop.path("")).stdout(Stdio::null());
    compiler.env("DOTNET_EnableEventPipe", "1").env("DOTNET_EventPipeOutputPath", shop.path("trace"));
    compiler.env("DOTNET_EventPipeConfig", "Microsoft-Windows-DotNETRuntime:8:4");
    let mut compiler = compiler.env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1").spawn().unwrap();
    // Opening the pipe waits until the compiler reads its source.
    let maps = shop.run(&format!("exec 3> source.cs; cat /proc/{}/maps", compiler.id()));
    compiler.wait().unwrap();
    (maps, rundown(&fs::read(shop.path("trace")).unwrap()))
}

#[test]
fn methods_have_the_names_that_the_runtime_gives_them() {
    for major in [8, 10] {
        let (maps, methods) = trace_compiler(major);
        let images = maps.lines().filter(|line| line.contains("r-x") && line.ends_with(".dll")).map(|line| {
            let fields: Vec<_> = line.split_whitespace().collect();
            let (start, end) = fields[0].split_once('-').unwrap();
            (hex(start)..hex(end), hex(fields[2]), open(fields[5].as_ref()))
        });
        let mut images: Vec<_> = images.collect();
        let mut compared = 0;
        for (address, expected) in methods {
            let Some((range, offset, binary)) = images.iter_mut().find(|it| it.0.contains(&address)) else { continue };
            let at = FileOffset(address - range.start + *offset);
            let symbol = binary.symbol(at).unwrap_or_else(|| panic!("no name for {expected}: {:?}", binary.problem()));
            // The runtime leaves out a method's own type arguments.
            let (method, arguments) = expected.split_once('(').unwrap();
            // We cut a very long list of arguments from the runtime short.
            let tail = arguments.strip_suffix("…)").map_or(format!("({arguments}[ReadyToRun]"), |it| format!("({it}"));
            let rest = symbol.name.strip_prefix(method).and_then(|rest| Some(rest.split_once(&tail)?.0));
            assert!(rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('[')), "{symbol:?} is not {expected}");
            assert_eq!(symbol.start, at);
            compared += 1;
        }
        assert!(compared > 1000, "only {compared} methods were compared");
    }
}

#[test]
fn every_function_has_a_name_with_its_arguments() {
    for major in [8, 10] {
        let path = framework_file(major, "System.Linq.dll");
        let symbols = symbols(&path);
        let mut binary = open(&path);
        let offsets = (0..fs::metadata(&path).unwrap().len()).step_by(4).map(FileOffset);
        let functions: BTreeSet<_> = offsets.filter_map(|at| Some(binary.managed_function(at, 0)?.start)).collect();
        assert!(functions.is_subset(&symbols.iter().map(|symbol| symbol.start).collect()));
        for name in [
            "System.Linq.Enumerable.Range(int32,int32)[ReadyToRun]",
            "System.Linq.Enumerable.ToList[System.__Canon](System.Collections.Generic.IEnumerable`1<!!0>)[ReadyToRun]",
            "System.Linq.Lookup`2[System.__Canon,System.__Canon].GetGrouping(!0,bool)[ReadyToRun]",
        ] {
            assert!(symbols.iter().any(|symbol| symbol.name == name), "no {name} in .NET {major}");
        }
        assert!(symbols.windows(2).any(|pair| pair[0].name == pair[1].name), "no funclet");
    }
}

#[test]
fn an_image_says_which_pdb_and_map_belong_to_it() {
    let path = compiler_dll(10);
    let identity = open(&path).identity(symbols(&path)[0].start).unwrap();
    let identity: serde_json::Value = serde_json::from_str(&identity).unwrap();
    assert_eq!(identity["type"], "PE");
    assert!(identity["name"].as_str().unwrap().ends_with("csc.pdb"), "{identity}");
    assert!(identity["perfmap_name"].as_str().unwrap().ends_with("r2rmap"), "{identity}");
    // The compiler gives a PDB a GUID whose version digit shows that the fields are in the right order.
    assert_eq!(&identity["signature"].as_str().unwrap()[12..13], "4", "{identity}");
}

#[test]
fn an_image_for_another_cpu_is_refused() {
    let path = framework_file(10, "System.Web.HttpUtility.dll");
    let (mut bytes, at) = (fs::read(&path).unwrap(), symbols(&path)[0].start);
    let machine = usize::from(bytes[0x3c]) + 4;
    bytes[machine..machine + 2].copy_from_slice(&(0x6264_u16 ^ 0x7b79).to_le_bytes());
    let mut binary = Binary::from_bytes(bytes);
    assert!(binary.symbol(at).is_none() && binary.managed_function(at, 4).is_none());
    assert!(binary.problem().unwrap().contains("another system or CPU"));
}

#[test]
fn damaged_images_never_panic() {
    let images = damaged(fs::read(framework_file(10, "System.Web.HttpUtility.dll")).unwrap());
    let outcome = TestRunner::new(seeded(300)).run(&images, |bytes| {
        fuzz(&bytes);
        Ok(())
    });
    assert!(outcome.is_ok());
}
