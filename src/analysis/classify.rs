//! Gives each place in code the name that views show, and says what kind of code it is.

use std::collections::HashMap;

use super::address_resolver::Named;
use super::frame::{CodeKind, Frame, FrameId};
use super::trace::Process;
use super::waiting::{Hint, hint_of};
use crate::model::StackEnd;
use crate::nettrace::vocabulary::{DOTNET_CODE_MAPPING, MARKER_MAPPING};
use crate::symbols::{is_framework_function, is_framework_module, short_name};

/// Where collect-linux finds compiled code.
const DOUBLE_MAPPER: &str = "memfd:doublemapper";
const RUNTIME_LIBRARIES: [&str; 5] = ["libcoreclr", "libclr", "libhostfxr", "libhostpolicy", "libSystem."];
/// Frames between a `throw` and the event that reports it.
const THROWING_MACHINERY: [&str; 8] = [
    "EH.",
    "ExceptionDispatchInfo.",
    "TaskAwaiter.",
    "ConfiguredTaskAwaiter.",
    "ThrowHelper",
    "InternalCalls.",
    "StackFrameIterator.",
    "NativeRuntimeEventSource.",
];

/// What a place means for the stacks that pass through it.
#[derive(Clone, Copy)]
pub struct Role {
    pub frame: FrameId,
    /// It merges with a caller that has the same frame.
    pub folds: bool,
    /// It is in the .NET runtime's native libraries.
    pub is_runtime: bool,
    pub is_cut_marker: bool,
    pub is_throwing_machinery: bool,
    pub is_pool_worker: bool,
    pub hint: Option<Hint>,
}

pub struct FrameTable {
    is_raw: bool,
    pub frames: Vec<Frame>,
    ids: HashMap<Frame, FrameId>,
}

impl FrameTable {
    pub fn new(is_raw: bool) -> FrameTable {
        FrameTable { is_raw, frames: Vec::new(), ids: HashMap::new() }
    }

    pub fn intern(&mut self, frame: Frame) -> FrameId {
        *self.ids.entry(frame).or_insert_with_key(|frame| {
            self.frames.push(frame.clone());
            FrameId(self.frames.len() as u32 - 1)
        })
    }

    pub fn role(&mut self, place: &Named<'_>, processes: &[Process]) -> Role {
        match *place {
            Named::Process(index) => self.plain_role(Frame::label(processes[index].label(), CodeKind::Label)),
            Named::Symbol { name, path, is_kernel, is_managed } => match perf_map_method(name) {
                Some((assembly, name)) => self.symbol_role(&name, &format!("{assembly}.dll"), false, true),
                None => self.symbol_role(name, path, is_kernel, is_managed),
            },
            Named::Offset { path, offset, is_kernel } => self.offset_role(path, offset, is_kernel),
        }
    }

    fn plain_role(&mut self, frame: Frame) -> Role {
        Role {
            is_runtime: is_runtime_library(&frame.module),
            frame: self.intern(frame),
            folds: false,
            is_cut_marker: false,
            is_throwing_machinery: false,
            is_pool_worker: false,
            hint: None,
        }
    }

    fn symbol_role(&mut self, name: &str, path: &str, is_kernel: bool, is_managed: bool) -> Role {
        let (module, short) = (module_name(path), short_name(name));
        // NativeAOT links the collector into the program, and a runtime may come with symbols.
        let is_collector = name.starts_with("WKS::gc_heap::") || name.starts_with("SVR::gc_heap::");
        let kind = match module_kind(module, is_kernel) {
            // A single-file application holds its images in the program.
            _ if is_managed || name.ends_with(")[ReadyToRun]") => CodeKind::Managed,
            _ if is_collector => CodeKind::Gc,
            kind => kind,
        };
        let is_own = !is_kernel && !is_framework_function(name) && !is_framework_module(path);
        let is_throwing = name.contains(".IL_STUB") || THROWING_MACHINERY.iter().any(|start| short.starts_with(start));
        let shown = if self.is_raw { name } else { &short };
        let frame = Frame { name: shown.to_owned(), module: module.to_owned(), kind, is_own, is_named: true };
        Role {
            // A method, its state machine and its lambdas have one short name.
            folds: !self.is_raw && kind == CodeKind::Managed && [">d", ">b__", ">$"].iter().any(|it| name.contains(it)),
            is_cut_marker: StackEnd::ALL.iter().any(|end| end.marker() == Some(name)),
            is_throwing_machinery: !is_own && is_throwing,
            is_pool_worker: matches!(short.as_str(), "WorkerThread.WorkerThreadStart" | "ThreadPoolWorkQueue.Dispatch"),
            hint: hint_of(name, &short, &frame),
            ..self.plain_role(frame)
        }
    }

    fn offset_role(&mut self, path: &str, offset: u64, is_kernel: bool) -> Role {
        let module = match module_name(path) {
            "" if is_kernel => "[kernel]",
            "" => "[unknown]",
            module => module,
        };
        let is_anonymous = matches!(module, "[kernel]" | "[unknown]" | DOTNET_CODE_MAPPING | DOUBLE_MAPPER);
        let folds = !self.is_raw && (is_anonymous || is_runtime_library(module));
        let name = if folds { format!("{module} (no symbols)") } else { format!("{module}+{offset:#x}") };
        let (kind, is_own) = (module_kind(module, is_kernel), !is_kernel && !is_framework_module(path));
        Role { folds, ..self.plain_role(Frame { name, module: module.to_owned(), kind, is_own, is_named: false }) }
    }
}

fn module_name(path: &str) -> &str {
    path.trim_end_matches(" (deleted)").rsplit(['/', '\\']).next().unwrap_or(path)
}

fn is_runtime_library(module: &str) -> bool {
    RUNTIME_LIBRARIES.iter().any(|library| module.starts_with(library))
}

fn module_kind(module: &str, is_kernel: bool) -> CodeKind {
    match module {
        MARKER_MAPPING => CodeKind::Label,
        _ if is_kernel => CodeKind::Kernel,
        DOTNET_CODE_MAPPING | DOUBLE_MAPPER => CodeKind::Managed,
        _ if module.ends_with(".dll") || module.ends_with(".exe") => CodeKind::Managed,
        _ if module.starts_with("libclrjit") => CodeKind::Jit,
        _ if module.starts_with("libclrgc") => CodeKind::Gc,
        _ => CodeKind::Native,
    }
}

/// The assembly and our spelling of a perf map's `Result [Assembly] Type::Method(arguments)[Tier]`.
fn perf_map_method(name: &str) -> Option<(&str, String)> {
    let (owner, method) = name.split_once("::")?;
    let (before, owner) = owner.rsplit_once("] ")?;
    let (_result, assembly) = before.rsplit_once(" [")?;
    method.contains('(').then(|| (assembly, format!("{owner}.{method}")))
}

#[test]
fn a_perf_map_name_gives_its_assembly() {
    let name = "instance class [A]B[] [Shop] N.Cart`1[System.Int32]::Add(class [A]B)[QuickJitted]";
    assert_eq!(perf_map_method(name), Some(("Shop", "N.Cart`1[System.Int32].Add(class [A]B)[QuickJitted]".into())));
    assert_eq!(perf_map_method("std::vector<int>::operator[](unsigned long)"), None);
}
