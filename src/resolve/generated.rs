//! Tells what generated code was at an address of one process, from every source that can know.
//!
//! Records about .NET methods come first, since they carry their time. Then comes the runtime's memory, and then the
//! files that other runtimes write.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::memory_names::MemoryNames;
use super::name_files::NameFiles;
use super::sites::Sites;
use crate::model::{DOTNET_CODE_MAPPING, JIT_MAPPING, Timestamp, UNNAMED_CODE, UNNAMED_DOTNET_CODE};
use crate::process::{CodeMap, ProcessInfo};
use crate::stacks::{LateName, MethodName, NamedFrame};

const MAX_LATE_NAMES: usize = 1 << 16;

/// What a .NET runtime is telling us of its code.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum AttachState {
    #[default]
    None,
    Attaching,
    Attached,
}

/// One process's sources of names for generated code.
#[derive(Default)]
pub struct GeneratedCode {
    pub attach: AttachState,
    pub memory: Option<MemoryNames>,
    /// The runtime tells of each method that it compiles or frees.
    pub announces: bool,
    pub files: NameFiles,
    /// By address, with when it was first seen.
    late_names: FxHashMap<u64, (LateName, Timestamp)>,
}

impl GeneratedCode {
    pub fn is_dotnet(&self) -> bool {
        self.attach != AttachState::None
    }

    /// Makes sure that `code` has the method that was at `address` at `time`, if that can be known by now.
    /// Returns whether it is unknown, and may yet be announced.
    pub fn is_pending(&mut self, address: u64, time: Timestamp, code: &mut CodeMap, sites: &mut Sites) -> bool {
        match (code.method(address), &mut self.memory) {
            (Some(loaded), Some(memory)) => {
                memory.complete_module(loaded.method.module_id, code);
                false
            }
            (Some(_), None) => false,
            (None, Some(memory)) => !memory.look_up(address, time, self.announces, code, sites) && self.announces,
            (None, None) => self.attach == AttachState::Attaching || code.has_methods(),
        }
    }

    /// Names the code at `address`. If the runtime is still being asked, the name may follow.
    pub fn frame(
        &mut self,
        address: u64,
        now: Timestamp,
        code: &mut CodeMap,
        info: &ProcessInfo,
        sites: &mut Sites,
    ) -> NamedFrame {
        self.is_pending(address, now, code, sites);
        if let Some(name) = method_name(address, code) {
            return NamedFrame::Named(name);
        }
        let (module, unnamed) =
            if self.is_dotnet() { (DOTNET_CODE_MAPPING, UNNAMED_DOTNET_CODE) } else { (JIT_MAPPING, UNNAMED_CODE) };
        sites.forget(self.files.catch_up(now, info));
        if let Some(listed) = self.files.lookup(address, now) {
            return NamedFrame::Named(MethodName { module: module.into(), name: listed.name });
        }
        if self.attach != AttachState::Attaching || self.late_names.len() >= MAX_LATE_NAMES {
            return NamedFrame::Unnamed(MethodName::new(module, unnamed));
        }
        let (late, _) = self.late_names.entry(address).or_insert_with(|| (LateName::new(module, unnamed), now));
        NamedFrame::Late(late.clone())
    }

    /// Returns the addresses for which earlier answers are outdated.
    pub fn refresh_files(&mut self, now: Timestamp) -> Vec<Range<u64>> {
        self.files.refresh(now)
    }

    /// Gives each late name what is known by now, and returns whether there were any.
    pub fn settle_late_names(&mut self, code: &mut CodeMap, sites: &mut Sites) -> bool {
        let late_names = std::mem::take(&mut self.late_names);
        for (&address, (late, seen)) in &late_names {
            self.is_pending(address, *seen, code, sites);
            // A collectible method, or one that was loaded later, may have taken the place of the code that ran.
            let held = code.method(address).filter(|it| !code.is_collectible(&it.method) && it.loaded <= *seen);
            late.settle(held.and_then(|_| method_name(address, code)));
        }
        !late_names.is_empty()
    }
}

fn method_name(address: u64, code: &CodeMap) -> Option<MethodName> {
    let method = &code.method(address)?.method;
    let module = code.module_path(method.module_id).filter(|path| !path.is_empty());
    let module = module.map_or_else(|| DOTNET_CODE_MAPPING.into(), Arc::clone);
    Some(MethodName { module, name: Arc::from(&*method.name) })
}
