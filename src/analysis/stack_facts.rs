//! Works out, once for each distinct stack, how it is shown and what it says about its thread.

use super::address_resolver::PlaceId;
use super::classify::{FrameTable, Role, Telling};
use super::frame::{CodeKind, Frame, FrameId};
use super::stack_table::{StackId, StackTable};
use super::waiting::{Hint, WaitKind};
use crate::model::UNNAMED_DOTNET_CODE;

/// What follows from the frames of one stack.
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
    /// An exception with this stack was first thrown elsewhere.
    pub is_rethrow: bool,
    /// The runtime is at work below the last own method, as it is when that method has thrown or faulted.
    pub is_in_runtime: bool,
    /// The last own method has called managed code that has no name, and that may be the application's too.
    pub has_unnamed_callee: bool,
    /// The last own method has called `Environment.FailFast`.
    pub fails_fast: bool,
    /// The frame that says most about the work, where there is no own code.
    pub telling: Option<FrameId>,
    /// Like `own`, but not a method that has only ended the await of the task which runs now.
    pub own_in_task: Option<FrameId>,
    /// The callers of this stack's task have only passed its request on.
    pub has_taken_request: bool,
    /// One of those callers is the application's own.
    pub is_past_own_middleware: bool,
    /// The last frame of a library that says what it does.
    pub library: Option<FrameId>,
    how_telling: Telling,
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
            CodeKind::Managed => self.enter_managed(role, frame),
            CodeKind::Jit | CodeKind::Gc => self.service = Some(frame.kind),
            CodeKind::Native if frame.is_own && frame.is_named => self.own_native = Some(role.frame),
            CodeKind::Native | CodeKind::Kernel => {}
        }
        if role.is_runtime && !frame.module.starts_with("libSystem.") {
            self.shown_runtime = Some(shown);
            self.is_in_runtime = true;
        }
        self.leaf_kind = frame.kind;
        self.hint = self.next_hint(role, frame);
        self.calls_from_own = frame.is_own && frame.kind == CodeKind::Managed;
        self
    }

    fn enter_managed(&mut self, role: &Role, frame: &Frame) {
        self.service = None;
        self.shown_runtime = None;
        self.is_rethrow |= role.is_rethrower;
        self.has_unnamed_callee |= !frame.is_named || frame.name == UNNAMED_DOTNET_CODE;
        self.fails_fast |= role.fails_fast;
        if role.is_throwing_machinery {
            self.is_in_runtime = true;
        } else {
            self.shown_managed = Some(self.shown);
        }
        if role.resumes_task {
            self.own_in_task = None;
            self.has_taken_request = false;
            self.is_past_own_middleware = false;
            self.library = None;
        }
        if role.takes_request || role.may_be_endpoint && self.has_taken_request {
            self.is_past_own_middleware |= self.own_in_task.is_some();
            self.own_managed = None;
            self.own_in_task = None;
            self.has_taken_request = true;
        }
        match role.telling {
            Telling::Library => self.library = Some(role.frame),
            // It may have the application's handler inlined.
            Telling::Generated => self.library = None,
            Telling::Nothing => {}
        }
        if frame.is_own && frame.is_named {
            self.own_managed = Some(role.frame);
            self.own_in_task = Some(role.frame);
            self.is_rethrow = false;
            self.is_in_runtime = false;
            self.has_unnamed_callee = false;
            self.fails_fast = false;
        }
        if role.telling > Telling::Nothing && role.telling >= self.how_telling {
            self.telling = Some(role.frame);
            self.how_telling = role.telling;
        }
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

/// The stacks that were numbered while reading, now that their frames have names.
pub struct NamedStacks<'a> {
    facts: Vec<Facts>,
    frames: &'a FrameTable,
}

impl<'a> NamedStacks<'a> {
    /// Also returns the table of the stacks that are shown.
    pub fn new(
        stacks: Vec<(StackId, PlaceId)>,
        roles: &[Role],
        frames: &'a FrameTable,
    ) -> (NamedStacks<'a>, StackTable<FrameId>) {
        let mut shown_stacks = StackTable::default();
        let mut facts = Vec::with_capacity(stacks.len() + 1);
        facts.push(Facts::default());
        for (caller, place) in stacks {
            let caller: Facts = facts[caller.index()];
            let role = &roles[place.0 as usize];
            let merges = role.folds && shown_stacks.pop(caller.shown).is_some_and(|(_, frame)| frame == role.frame);
            let shown = if merges { caller.shown } else { shown_stacks.push(caller.shown, role.frame) };
            facts.push(caller.called(role, frames.frame(role.frame), shown));
        }
        (NamedStacks { facts, frames }, shown_stacks)
    }

    pub fn facts(&self, stack: StackId) -> &Facts {
        &self.facts[stack.index()]
    }

    /// The application's method that is nearest to the leaf.
    pub fn own(&self, stack: StackId) -> Option<FrameId> {
        self.facts(stack).own()
    }

    /// Its id in the trace's table of stacks.
    pub fn shown(&self, stack: StackId) -> StackId {
        self.facts(stack).shown
    }

    /// Whether a thread that waits here is parked until there is work.
    pub fn is_idle(&self, stack: StackId) -> bool {
        self.facts(stack).wait_kind() == WaitKind::Idle
    }

    pub fn frame(&self, id: FrameId) -> &'a Frame {
        self.frames.frame(id)
    }
}
