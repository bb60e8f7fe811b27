//! The reader against real runtimes. A rundown is the judge of its names.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustc_hash::FxHashMap;

use super::*;
use crate::dotnet::code_events::CodeEvent;
use crate::dotnet::ipc::StreamRequest;
use crate::dotnet::{Client, Endpoint, Level, Provider};
use crate::model::{JitMethod, Pid};
use crate::nettrace::reader::{Block, Reader};

fn installed(path: &str) -> PathBuf {
    std::env::var_os("UCOLLECT_CACHE").map_or_else(|| "/var/cache/ucollect-tests".into(), PathBuf::from).join(path)
}

/// A program that has done its work, and now waits.
pub(super) struct Program {
    child: Child,
    _folder: tempfile::TempDir,
}

impl Program {
    /// Returns when it has printed a line.
    fn start(command: &mut Command, folder: tempfile::TempDir) -> Program {
        command.env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1").env("TMPDIR", folder.path());
        command.current_dir(folder.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().expect("scripts/install-test-tools installs .NET");
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(!line.is_empty(), "{command:?} printed nothing");
        Program { child, _folder: folder }
    }

    /// The C# compiler, held up by more errors than its pipe takes.
    pub(super) fn compiler(major: u32) -> Program {
        let folder = tempfile::tempdir().unwrap();
        let classes = (0..2000).map(|n| format!("class C{n}<T> : Missing{n} {{ int F(T a) => a + {n}; }}\n"));
        std::fs::write(folder.path().join("a.cs"), String::from_iter(classes)).unwrap();
        let sdk = std::fs::read_dir(installed("dotnet8/sdk")).unwrap().next().unwrap().unwrap().path();
        let mut command = Command::new(installed(&format!("dotnet{major}/dotnet")));
        command.arg(sdk.join("Roslyn/bincore/csc.dll")).args(["-nologo", "a.cs"]);
        Program::start(command.env("DOTNET_ROLL_FORWARD", "Major").env("DOTNET_gcServer", "0"), folder)
    }

    /// PowerShell, which has run a script and waits for input.
    fn powershell() -> Program {
        let script = "1..300 | % { [regex]::new(\"a$_\", 'Compiled').IsMatch('a') } | ConvertTo-Json | Out-Null; \
                      sleep 1; 'ready'; [Console]::In.ReadLine()";
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new(installed("pwsh"));
        command.args(["-NoProfile", "-Command", script]).env("DOTNET_ROOT", installed("dotnet10"));
        command.env("HOME", folder.path()).env("POWERSHELL_TELEMETRY_OPTOUT", "1").env("POWERSHELL_UPDATECHECK", "Off");
        Program::start(&mut command, folder)
    }

    /// An ASP.NET service that has answered some requests.
    fn web_service() -> Program {
        let folder = tempfile::tempdir().unwrap();
        let only_entry = |path: &str| std::fs::read_dir(installed(path)).unwrap().next().unwrap().unwrap().path();
        let usings = ["System", "System.Linq", "System.Net.Http"].map(|name| format!("global using {name};"));
        std::fs::write(folder.path().join("usings.cs"), usings.concat()).unwrap();
        let config = r#"{"runtimeOptions": {"framework": {"name": "Microsoft.AspNetCore.App", "version": "10.0.0"}}}"#;
        std::fs::write(folder.path().join("site.runtimeconfig.json"), config).unwrap();
        let packs =
            ["NETCore", "AspNetCore"].map(|name| only_entry(&format!("dotnet10/packs/Microsoft.{name}.App.Ref")));
        let files = packs.iter().flat_map(|pack| std::fs::read_dir(pack.join("ref/net10.0")).unwrap());
        let assemblies = files.map(|file| file.unwrap().path()).filter(|path| path.extension().unwrap() == "dll");
        let mut csc = Command::new(installed("dotnet10/dotnet"));
        csc.arg(only_entry("dotnet10/sdk").join("Roslyn/bincore/csc.dll")).args(["-out:site.dll", "usings.cs"]);
        csc.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads/QuietSite.cs"));
        csc.args(assemblies.map(|path| format!("-reference:{}", path.display())));
        let built = csc.env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1").current_dir(folder.path()).output().unwrap();
        assert!(built.status.success(), "{built:?}");
        // Without its precompiled code, all of the framework that it runs goes through the JIT.
        let mut command = Command::new(installed("dotnet10/dotnet"));
        Program::start(command.arg("site.dll").env("DOTNET_ReadyToRun", "0"), folder)
    }

    pub(super) fn pid(&self) -> Pid {
        Pid(self.child.id())
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// What a runtime says of itself.
#[derive(Default)]
struct Rundown {
    methods: Vec<JitMethod>,
    module_paths: FxHashMap<u64, String>,
}

fn rundown(pid: Pid) -> Rundown {
    let client = Client::greet(Endpoint::find(pid).unwrap(), Default::default()).unwrap();
    let providers = &[Provider::new("None", 0, Level::CRITICAL)];
    let request = StreamRequest { providers, buffer_mib: 256, with_stacks: false, with_rundown: true };
    let session = client.start_stream(&request).unwrap();
    let _stopping = client.stop(&session).unwrap();
    let mut reader = Reader::new(BufReader::new(&session)).unwrap();
    let mut rundown = Rundown::default();
    loop {
        let block = reader.read_block(|event| match CodeEvent::decode(event.schema, event.payload) {
            // The runtime's own helpers are no methods.
            Some(CodeEvent::MethodLoaded(method)) if method.method_id != 0 => rundown.methods.push(method),
            Some(CodeEvent::ModuleLoaded { id, path, .. }) => drop(rundown.module_paths.insert(id, path)),
            _ => {}
        });
        if block.unwrap() == Block::End {
            return rundown;
        }
    }
}

fn method_at(runtime: &Runtime, address: u64) -> Result<Option<JitMethod>> {
    match runtime.code_at(address)? {
        Some(Code::Method(code)) => runtime.jit_method(&code).map(Some),
        _ => Ok(None),
    }
}

fn assert_agrees_with_a_rundown(pid: Pid, major: u32) {
    let Rundown { methods, module_paths } = rundown(pid);
    let runtime = Runtime::of_process(pid).unwrap();
    assert_eq!(runtime.version().major, major);
    assert!(methods.len() > 100, "only {} methods", methods.len());

    let mut differences = Vec::new();
    for method in &methods {
        let last_byte = method.start + u64::from(method.size) - 1;
        let found = runtime.with_cached_pages(|| method_at(&runtime, last_byte));
        if found != Ok(Some(method.clone())) {
            differences.push(format!("{method:x?}\n{found:x?}"));
        }
    }
    let modules = runtime.modules().unwrap();
    for (&id, path) in &module_paths {
        let found = runtime.module_path(Module(id));
        if found.as_deref() != Ok(path) || !modules.contains(&Module(id)) {
            differences.push(format!("{path}\n{found:?}"));
        }
    }
    println!(".NET {major}: {} methods, {} modules, {} differ", methods.len(), module_paths.len(), differences.len());
    assert!(differences.is_empty(), "{}", differences[..differences.len().min(12)].join("\n\n"));
}

#[test]
fn the_methods_of_powershell_and_of_a_web_service_have_the_names_that_a_rundown_gives() {
    for program in [Program::powershell(), Program::web_service()] {
        assert_agrees_with_a_rundown(program.pid(), 10);
    }
}

#[test]
fn the_compilers_methods_have_the_names_that_a_rundown_gives() {
    for major in [8, 9, 10] {
        let compiler = Program::compiler(major);
        assert_agrees_with_a_rundown(compiler.pid(), major);
    }
}

#[test]
fn statics_and_fields_are_found_by_name() {
    for major in [8, 9, 10] {
        let compiler = Program::compiler(major);
        let runtime = Runtime::of_process(compiler.pid()).unwrap();
        let context = runtime.core_type("System.AppContext").unwrap().unwrap();
        let settings = runtime.u64(runtime.static_address(context, "s_dataStore").unwrap().unwrap()).unwrap();
        let name = runtime.type_name(runtime.type_of(settings).unwrap()).unwrap();
        assert_eq!(&*name, "System.Collections.Generic.Dictionary`2[System.String,System.Object]");

        // An entry's references come first: its key, then its value.
        let entries = runtime.u64(runtime.field_address(settings, "_entries").unwrap()).unwrap();
        let count = runtime.u32(runtime.field_address(settings, "_count").unwrap()).unwrap();
        let key =
            |index: u32| runtime.wide_string(runtime.u64(entries + 16 + 24 * u64::from(index)).unwrap() + 12).unwrap();
        assert!((0..count).any(|index| key(index) == "TRUSTED_PLATFORM_ASSEMBLIES"));
    }
}

#[test]
fn a_program_with_no_runtime_is_refused() {
    let own = Runtime::of_process(Pid(std::process::id()));
    assert!(matches!(own, Err(OpenError::NoRuntime)));
}
