//! Gives each place in code the name that views show, and says what kind of code it is.

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::address_resolver::Named;
use super::frame::{CodeKind, Frame, FrameId, module_name, split_line};
use super::waiting::{Hint, hint_of};
use crate::model::StackEnd;
use crate::nettrace::vocabulary::{DOTNET_CODE_MAPPING, MARKER_MAPPING};
use crate::symbols::{ManagedName, is_framework_function, is_framework_module, short_name};

/// Where collect-linux finds compiled code.
const DOUBLE_MAPPER: &str = "memfd:doublemapper";
const RUNTIME_LIBRARIES: [&str; 5] = ["libcoreclr", "libclr", "libhostfxr", "libhostpolicy", "libSystem."];
const RETHROWER: &str = "ExceptionDispatchInfo.";
/// Frames between a `throw` and the event that reports it.
const THROWING_MACHINERY: [&str; 8] = [
    "EH.",
    RETHROWER,
    "TaskAwaiter.",
    "ConfiguredTaskAwaitable.",
    "ThrowHelper",
    "InternalCalls.",
    "StackFrameIterator.",
    "NativeRuntimeEventSource.",
];
const POOL_WORKERS: [&str; 2] = ["PortableThreadPool.WorkerThread.WorkerThreadStart", "ThreadPoolWorkQueue.Dispatch"];
const RESUMERS: [&str; 4] =
    ["Task.RunContinuations", "AwaitTaskContinuation.Run", "ManualResetValueTaskSourceCore", "AsyncStateMachineBox"];
/// Parts of the names of ASP.NET's methods that take a request in, or on from a middleware or a filter.
const NEXT_IN_PIPELINE: [&str; 6] = [
    "HttpProtocol.ProcessRequests",
    "Middleware.Invoke",
    "MiddlewareImpl.Invoke",
    "RequestDelegateFactory.",
    "ResourceInvoker.",
    "ControllerActionInvoker.",
];
/// A closure, the handler's target and the `HttpContext`. Generated code's signatures name no classes.
const ENDPOINT_PARAMETERS: &str = "(?,System.Object,?)";
/// How the names of tiers begin.
const TIERS: [&str; 4] = ["Tier", "Optimized", "MinOpts", "ReadyToRun"];
/// How the names of code that is made at run time begin: dynamic methods, C# scripts, proxies and serializers.
const GENERATED: [&str; 6] = [
    "dynamicClass.",
    "Submission#",
    "Castle.Proxies.",
    "generatedProxy",
    "Microsoft.Xml.Serialization.GeneratedAssembly.",
    "System.Text.RegularExpressions.Generated.",
];
/// Generated code that only leads to other code.
const GENERATED_GLUE: [&str; 4] = [".IL_STUB", ".InvokeStub_", ".CallSite.Target", ".Thunk"];
/// The assemblies that all code calls, and whose frames so say little about what a program is doing.
const BASE_LIBRARIES: [&str; 8] = [
    "System.Private.",
    "System.Collections",
    "System.Linq",
    "System.Memory",
    "System.Runtime",
    "System.Threading",
    "System.Reflection",
    "[",
];

/// How much a frame says about the work of a program that has no code of its own. More says more.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Telling {
    #[default]
    Nothing,
    Library,
    Generated,
}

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
    /// It throws again what another method threw, as an `await` does.
    pub is_rethrower: bool,
    pub fails_fast: bool,
    pub is_pool_worker: bool,
    /// What it calls is the work of a task that awaited its caller.
    pub resumes_task: bool,
    /// Its callers have only passed a request on, and are not to blame for what it does.
    pub takes_request: bool,
    /// It has the shape of the method that ASP.NET generates for an endpoint, which a tail call can reach.
    pub may_be_endpoint: bool,
    pub telling: Telling,
    pub hint: Option<Hint>,
}

/// The distinct frames, each with the first full name that gave it.
pub struct FrameTable {
    is_raw: bool,
    has_lines: bool,
    /// With the namespace that a frame's name leaves out.
    frames: IndexMap<(Frame, String), String>,
}

impl FrameTable {
    pub fn new(is_raw: bool, has_lines: bool) -> FrameTable {
        FrameTable { is_raw, has_lines, frames: IndexMap::new() }
    }

    pub fn intern(&mut self, frame: Frame, full_name: &str) -> FrameId {
        let parsed = ManagedName::parse(full_name).filter(|name| name.short == frame.name);
        let entry = self.frames.entry((frame, parsed.map(|name| name.namespace).unwrap_or_default()));
        let id = FrameId(entry.index() as u32);
        entry.or_insert_with(|| full_name.to_owned());
        id
    }

    pub fn frame(&self, id: FrameId) -> &Frame {
        &self.frames.get_index(id.0 as usize).expect("ids come from this table").0.0
    }

    /// The frames, and their full names. Methods that differ only in their namespace are shown with it.
    pub fn into_parts(self) -> (Vec<Frame>, Vec<String>) {
        let mut namespaces = FxHashMap::<(&str, &str), FxHashSet<&str>>::default();
        for (frame, namespace) in self.frames.keys() {
            namespaces.entry((&frame.module, &frame.name)).or_default().insert(namespace);
        }
        let shown = |(frame, namespace): &(Frame, String)| {
            let is_ambiguous = !namespace.is_empty() && namespaces[&(&*frame.module, &*frame.name)].len() > 1;
            let name = if is_ambiguous { format!("{namespace}.{}", frame.name) } else { frame.name.clone() };
            Frame { name, ..frame.clone() }
        };
        let frames = self.frames.keys().map(shown).collect();
        (frames, self.frames.into_values().collect())
    }

    pub fn role(&mut self, place: &Named<'_>, process_label: impl Fn(usize) -> String) -> Role {
        match *place {
            Named::Process(index) => self.plain_role(Frame::label(process_label(index), CodeKind::Label), ""),
            Named::Symbol { name, path, is_kernel, is_managed } => match perf_map_method(name) {
                Some((assembly, name)) => self.symbol_role(&name, &format!("{assembly}.dll"), false, true),
                None => self.symbol_role(name, path, is_kernel, is_managed),
            },
            Named::Offset { path, offset, is_kernel, .. } => self.offset_role(path, offset, is_kernel),
        }
    }

    fn plain_role(&mut self, frame: Frame, full_name: &str) -> Role {
        Role {
            is_runtime: is_runtime_library(&frame.module),
            frame: self.intern(frame, full_name),
            folds: false,
            is_cut_marker: false,
            is_throwing_machinery: false,
            is_rethrower: false,
            fails_fast: false,
            is_pool_worker: false,
            resumes_task: false,
            takes_request: false,
            may_be_endpoint: false,
            telling: Telling::Nothing,
            hint: None,
        }
    }

    fn symbol_role(&mut self, symbol: &str, path: &str, is_kernel: bool, is_managed: bool) -> Role {
        let (name, line) = split_line(symbol);
        let (module, short) = (module_name(path), short_name(name));
        let is_generated = GENERATED.iter().any(|start| name.starts_with(start));
        // NativeAOT links the collector into the program, and a runtime may come with symbols.
        let is_collector = name.starts_with("WKS::gc_heap::") || name.starts_with("SVR::gc_heap::");
        let kind = match module_kind(module, is_kernel) {
            // The module may be a single-file program, or an assembly that has no file.
            _ if is_managed || is_generated || has_tier(name) => CodeKind::Managed,
            _ if is_collector => CodeKind::Gc,
            kind => kind,
        };
        let is_own = !is_kernel && !is_generated && !is_framework_function(name) && !is_framework_module(path);
        let is_throwing = name.contains(".IL_STUB") || THROWING_MACHINERY.iter().any(|start| short.starts_with(start));
        let telling = match kind {
            CodeKind::Managed if GENERATED_GLUE.iter().any(|glue| name.contains(glue)) => Telling::Nothing,
            CodeKind::Managed if is_generated => Telling::Generated,
            CodeKind::Managed if !BASE_LIBRARIES.iter().any(|base| module.starts_with(base)) => Telling::Library,
            _ => Telling::Nothing,
        };
        let shown = match (self.is_raw, self.has_lines) {
            (true, false) => symbol,
            (true, true) => name,
            (false, _) => &short,
        };
        let line = line.filter(|_| self.has_lines);
        let frame = Frame { name: shown.to_owned(), module: module.to_owned(), kind, is_own, is_named: true, line };
        Role {
            // A method, its state machine and its lambdas have one short name.
            folds: !self.is_raw && kind == CodeKind::Managed && [">d", ">b__", ">$"].iter().any(|it| name.contains(it)),
            is_cut_marker: StackEnd::ALL.iter().any(|end| end.marker() == Some(name)),
            is_throwing_machinery: !is_own && is_throwing,
            is_rethrower: !is_own && (short.starts_with(RETHROWER) || short.starts_with("TaskAwaiter.")),
            fails_fast: !is_own && short == "Environment.FailFast",
            is_pool_worker: POOL_WORKERS.contains(&short.as_str()),
            resumes_task: !is_own && RESUMERS.iter().any(|part| short.contains(part)),
            takes_request: !is_own && NEXT_IN_PIPELINE.iter().any(|part| short.contains(part)),
            may_be_endpoint: is_generated && name.contains(ENDPOINT_PARAMETERS),
            telling,
            hint: hint_of(name, &short, &frame),
            ..self.plain_role(frame, name)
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
        let frame = Frame {
            name: if folds { format!("{module} (no symbols)") } else { format!("{module}+{offset:#x}") },
            module: module.to_owned(),
            kind: module_kind(module, is_kernel),
            is_own: !is_kernel && !is_framework_module(path),
            is_named: false,
            line: None,
        };
        Role { folds, ..self.plain_role(frame, "") }
    }
}

pub fn is_runtime_library(module: &str) -> bool {
    RUNTIME_LIBRARIES.iter().any(|library| module.starts_with(library))
}

/// Whether a name ends as only those of managed methods do: `(arguments)[Tier]`.
fn has_tier(name: &str) -> bool {
    let tier = name.strip_suffix(']').and_then(|name| name.rsplit_once(")["));
    tier.is_some_and(|(_, tier)| TIERS.iter().any(|start| tier.starts_with(start)))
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
fn namesakes_in_two_namespaces_stay_apart() {
    let mut table = FrameTable::new(false, false);
    for name in
        ["Orders.Handler.Run()[Tier0]", "Users.Handler.Run()", "Orders.Handler.Run()[Tier1]", "Users.List.Run()"]
    {
        table.symbol_role(name, "Shop.dll", false, true);
    }
    let names: Vec<_> = table.into_parts().0.into_iter().map(|frame| frame.name).collect();
    assert_eq!(names, ["Orders.Handler.Run", "Users.Handler.Run", "List.Run"]);
}

#[test]
fn a_perf_map_name_gives_its_assembly() {
    let name = "instance class [A]B[] [Shop] N.Cart`1[System.Int32]::Add(class [A]B)[QuickJitted]";
    assert_eq!(perf_map_method(name), Some(("Shop", "N.Cart`1[System.Int32].Add(class [A]B)[QuickJitted]".into())));
    assert_eq!(perf_map_method("std::vector<int>::operator[](unsigned long)"), None);
}
