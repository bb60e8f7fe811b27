//! Works out, once for each distinct stack, how it is shown and what it says about its thread.

use super::address_resolver::PlaceId;
use super::classify::{FrameTable, Role};
use super::frame::{CodeKind, Frame, FrameId};
use super::stack_table::{StackId, StackTable};
use super::waiting::{Hint, WaitKind};

#[derive(Default, Clone, Copy)]
pub struct Facts {
    /// The stack as views show it.
    pub shown: StackId,
    /// The shown stack down to its last managed frame that is not part of throwing.
    pub shown_managed: Option<StackId>,
    /// The shown stack down to its last frame in the runtime's libraries, if no managed frame follows.
    pub shown_runtime: Option<StackId>,
    pub is_cut: bool,
    pub is_on_pool: bool,
    pub is_named: bool,
    own_managed: Option<FrameId>,
    own_native: Option<FrameId>,
    is_dotnet: bool,
    leaf_kind: CodeKind,
    /// The JIT or the GC, if one is at work below the last managed frame.
    service: Option<CodeKind>,
    calls_from_own: bool,
    hint: Option<Hint>,
}

impl Facts {
    /// The application's method that is nearest to the leaf.
    pub fn own(&self) -> Option<FrameId> {
        // On a .NET thread, native code is the host program or a library that managed code uses.
        if self.is_dotnet { self.own_managed } else { self.own_native }
    }

    pub fn kind(&self) -> CodeKind {
        self.service.unwrap_or(self.leaf_kind)
    }

    pub fn wait_kind(&self) -> WaitKind {
        match self.hint {
            _ if self.is_dotnet && self.shown_managed.is_none() && !self.is_cut => WaitKind::Idle,
            Some(Hint::Certain(kind) | Hint::Likely(kind)) => kind,
            None => WaitKind::Other,
        }
    }

    fn called(mut self, role: &Role, frame: &Frame, shown: StackId) -> Facts {
        self.shown = shown;
        self.is_cut |= role.is_cut_marker;
        self.is_on_pool |= role.is_pool_worker;
        self.is_dotnet |= role.is_runtime || frame.kind == CodeKind::Managed;
        self.is_named = frame.is_named;
        match frame.kind {
            CodeKind::Label => return self,
            CodeKind::Managed => {
                (self.service, self.shown_runtime) = (None, None);
                self.shown_managed = if role.is_throwing_machinery { self.shown_managed } else { Some(shown) };
                self.own_managed = if frame.is_own && frame.is_named { Some(role.frame) } else { self.own_managed };
            }
            CodeKind::Jit | CodeKind::Gc => self.service = Some(frame.kind),
            CodeKind::Native if frame.is_own && frame.is_named => self.own_native = Some(role.frame),
            CodeKind::Native | CodeKind::Kernel => {}
        }
        if role.is_runtime && !frame.module.starts_with("libSystem.") {
            self.shown_runtime = Some(shown);
        }
        self.leaf_kind = frame.kind;
        self.hint = self.next_hint(role, frame);
        self.calls_from_own = frame.is_own && frame.kind == CodeKind::Managed;
        self
    }

    fn next_hint(&self, role: &Role, frame: &Frame) -> Option<Hint> {
        match self.hint {
            _ if frame.is_own && (frame.kind == CodeKind::Managed || !self.is_dotnet) => role.hint,
            Some(Hint::Certain(_)) => self.hint,
            // Before .NET 10, `lock` calls a helper in the runtime, which has no symbols.
            None if self.calls_from_own && frame.module.starts_with("libcoreclr") => Some(Hint::Likely(WaitKind::Lock)),
            likely => role.hint.or(likely),
        }
    }
}

/// The facts of each stack, by its id, and the table of the stacks that are shown.
pub fn derive(
    stacks: Vec<(StackId, PlaceId)>,
    roles: &[Role],
    table: &FrameTable,
) -> (Vec<Facts>, StackTable<FrameId>) {
    let mut shown_stacks = StackTable::default();
    let mut facts = Vec::with_capacity(stacks.len() + 1);
    facts.push(Facts::default());
    for (caller, place) in stacks {
        let (caller, role): (Facts, _) = (facts[caller.index()], &roles[place.0 as usize]);
        let merges = role.folds && shown_stacks.pop(caller.shown).is_some_and(|(_, frame)| frame == role.frame);
        let shown = if merges { caller.shown } else { shown_stacks.push(caller.shown, role.frame) };
        facts.push(caller.called(role, &table.frames[role.frame.0 as usize], shown));
    }
    (facts, shown_stacks)
}
