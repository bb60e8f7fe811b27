//! Builds the programs in `tests/workloads` on demand, into a cache keyed by their source and options.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::host::Job;
use super::{cache, cmd, project_path, run};

const IMPLICIT_USINGS: [&str; 7] = [
    "System",
    "System.Collections.Generic",
    "System.IO",
    "System.Linq",
    "System.Net.Http",
    "System.Threading",
    "System.Threading.Tasks",
];

/// Builds a C file as distributions do: optimised, and without frame pointers.
pub fn native(source: &str) -> PathBuf {
    Native::new(source, &["gcc", "-O2", "-fomit-frame-pointer", "-pthread"]).build()
}

/// Builds `NAME.cs`, or the folder `NAME`, for a major version of .NET.
pub fn managed(name: &str, major: u32) -> App {
    Managed::new(name, major).build()
}

/// The `dotnet` program of a major version.
pub fn dotnet(major: u32) -> PathBuf {
    let link = cache().join(format!("dotnet{major}/dotnet"));
    link.canonicalize().unwrap_or_else(|_| panic!("no {}\nfix: run scripts/install-test-tools", link.display()))
}

/// A program built by `COMPILER... -o OUTPUT SOURCE`.
#[derive(Hash, Serialize, Deserialize)]
pub struct Native {
    source: PathBuf,
    compiler: Vec<String>,
    output: String,
}

impl Native {
    pub fn new(source: &str, compiler: &[&str]) -> Native {
        let source = project_path("tests/workloads").join(source);
        let output = source.file_stem().unwrap().display().to_string();
        Native { source, compiler: compiler.iter().map(|&word| word.into()).collect(), output }
    }

    /// Names the file, which otherwise bears the source's name.
    pub fn output(self, name: &str) -> Native {
        Native { output: name.into(), ..self }
    }

    /// The file is shared with other tests: copy it before changing it.
    pub fn build(self) -> PathBuf {
        Job::BuildNative(self).run().into()
    }

    pub(super) fn compile(&self) -> PathBuf {
        let mut inputs = files_in(self.source.parent().unwrap(), "h");
        inputs.push(self.source.clone());
        cached(&self.output, self, &inputs, |output| {
            let mut compiler = Command::new(&self.compiler[0]);
            run(compiler.args(&self.compiler[1..]).arg("-o").arg(output).arg(&self.source)).success();
        })
    }
}

/// A C# program. Calling the compiler directly needs no NuGet, and takes a fraction of MSBuild's time.
#[derive(Hash, Serialize, Deserialize)]
pub struct Managed {
    source: PathBuf,
    major: u32,
    aspnet: bool,
    references: Vec<PathBuf>,
    trimmed_framework: Option<PathBuf>,
}

impl Managed {
    pub fn new(name: &str, major: u32) -> Managed {
        let source = project_path("tests/workloads").join(name);
        Managed { source, major, aspnet: false, references: Vec::new(), trimmed_framework: None }
    }

    pub fn aspnet(self) -> Managed {
        Managed { aspnet: true, ..self }
    }

    /// Compiles against the assemblies in a folder instead of the SDK's, with `TRIMMED` defined.
    pub fn trimmed_framework(self, folder: PathBuf) -> Managed {
        Managed { trimmed_framework: Some(folder), ..self }
    }

    /// Compiles against an assembly, and copies it beside the program.
    pub fn reference(mut self, assembly: PathBuf) -> Managed {
        self.references.push(assembly);
        self
    }

    pub fn build(self) -> App {
        App { dotnet: dotnet(self.major), dll: Job::BuildManaged(self).run().into() }
    }

    pub(super) fn compile(&self) -> PathBuf {
        let sources =
            if self.source.is_dir() { files_in(&self.source, "cs") } else { vec![self.source.with_extension("cs")] };
        let root = dotnet(self.major).with_file_name("");
        let framework = if self.aspnet { "Microsoft.AspNetCore.App" } else { "Microsoft.NETCore.App" };
        let name = format!("{}.dll", self.source.file_name().unwrap().display());
        cached(&name, self, &sources, |dll| {
            let usings = dll.with_file_name("usings.cs");
            fs::write(&usings, IMPLICIT_USINGS.map(|name| format!("global using {name};\n")).concat()).unwrap();
            let mut references = self.references.clone();
            for framework in ["Microsoft.NETCore.App", framework].iter().take(1 + usize::from(self.aspnet)) {
                let pack = self.newest_in(&root.join(format!("packs/{framework}.Ref")));
                let assemblies = pack.join(format!("ref/net{}.0", self.major));
                references.extend(files_in(self.trimmed_framework.as_ref().unwrap_or(&assemblies), "dll"));
            }

            let mut csc = cmd![root.join("dotnet"), self.newest_in(&root.join("sdk")).join("Roslyn/bincore/csc.dll")];
            csc.env("DOTNET_EnableDiagnostics", "0").env("DOTNET_TieredPGO", "0").env("DOTNET_gcServer", "0");
            csc.env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1");
            csc.args(["-nologo", "-optimize", "-unsafe", "-deterministic", "-debug:portable", "-nullable:annotations"]);
            csc.arg(format!("-define:NET{}_0", self.major)).arg(format!("-out:{}", dll.display()));
            csc.args(self.trimmed_framework.is_some().then_some("-define:TRIMMED"));
            csc.args(references.iter().map(|path| format!("-reference:{}", path.display())));
            run(csc.args(&sources).arg(&usings)).success();

            fs::remove_file(usings).unwrap();
            for assembly in &self.references {
                fs::copy(assembly, dll.with_file_name(assembly.file_name().unwrap())).unwrap();
            }
            let config = json!({"runtimeOptions": {
                "framework": {"name": framework, "version": format!("{}.0.0", self.major)},
                "configProperties": {"System.Globalization.Invariant": true},
            }});
            fs::write(dll.with_extension("runtimeconfig.json"), config.to_string()).unwrap();
        })
    }

    fn newest_in(&self, folder: &Path) -> PathBuf {
        let versions = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().display().to_string());
        folder.join(versions.filter(|version| version.starts_with(&format!("{}.", self.major))).max().unwrap())
    }
}

pub struct App {
    pub dotnet: PathBuf,
    /// Its folder holds all that the program needs.
    pub dll: PathBuf,
}

impl App {
    pub fn command(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut command = cmd![self.dotnet, self.dll];
        command.args(arguments);
        command
    }
}

fn files_in(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths.filter(|path| path.extension() == Some(extension.as_ref())).collect();
    files.sort();
    files
}

fn cached(name: &str, options: &impl Hash, inputs: &[PathBuf], build: impl FnOnce(&Path)) -> PathBuf {
    let mut key = DefaultHasher::new();
    (include_str!("workload.rs"), options).hash(&mut key);
    for input in inputs {
        fs::read(input).unwrap_or_else(|error| panic!("{}: {error}", input.display())).hash(&mut key);
    }
    let folder = cache().join(format!("workloads/{:016x}", key.finish()));
    fs::create_dir_all(&folder).unwrap();

    let lock = File::create(folder.with_extension("lock")).unwrap();
    let _turn = nix::fcntl::Flock::lock(lock, nix::fcntl::FlockArg::LockExclusive).unwrap();
    let (output, built) = (folder.join(name), folder.with_extension("built"));
    if !built.exists() {
        build(&output);
        File::create(built).unwrap();
    }
    output
}
