//! Finds the unwind rule for an address of a process, whatever kind of code is there.

use super::code_cache::CodeCache;
use super::process::Process;
use crate::model::{FrameRule, Timestamp};
use crate::process::{Mapping, MappingKind};
use crate::unwind::rules::{self, JitUnwind, Position, Rule};
use crate::unwind::{Miss, RuleSource, Site, Step};

/// Answers a walk's questions about one process at one moment.
pub struct Stepper<'a> {
    pub process: &'a mut Process,
    pub cache: &'a mut CodeCache,
    pub now: Timestamp,
    /// Whether the sample can still wait for the name of JIT code.
    pub may_wait: bool,
}

impl Stepper<'_> {
    #[cold]
    fn find_step(&mut self, site: Site) -> Result<Step, Miss> {
        let mapping = self.process.code.mapping(site.instruction()).ok_or(Miss::Unmapped)?;
        match mapping.kind {
            MappingKind::Generated => self.step_in_generated_code(&mapping, site),
            _ => self.step_in_file(&mapping, site),
        }
    }

    fn step_in_file(&mut self, mapping: &Mapping, site: Site) -> Result<Step, Miss> {
        let at = mapping.file_offset(site.address);
        let Some(known) = self.cache.binaries.get(mapping, self.process.info.root.as_ref(), self.now) else {
            return Ok(Step::frame_pointer());
        };
        let step = known.step(at, site.position);
        // .NET replaces a return address to stop a thread, and tables can be wrong. But a managed frame that has
        // faulted is given a callee with no call.
        if site.position == Position::AfterCall && !known.may_be_return_address(at) && !known.binary.is_managed(at) {
            return Err(Miss::Unmapped);
        }
        Ok(step.unwrap_or(Step::frame_pointer()))
    }

    fn step_in_generated_code(&mut self, mapping: &Mapping, site: Site) -> Result<Step, Miss> {
        if self.process.is_pending(site.instruction(), self.now) && self.may_wait {
            return Err(Miss::Pending);
        }
        let process = &mut *self.process;
        let loaded = process.code.method(site.instruction());
        if let Some(loaded) = loaded {
            let unwind = self.cache.jit.get(process.pid, loaded, self.now, || {
                let (memory, method) = (mapping.memory.as_deref()?, &loaded.method);
                JitUnwind::read(memory, method)
                    .or_else(|| process.generated.memory.as_mut()?.precompiled_unwind(method, memory))
            });
            let offset = (site.address - loaded.method.start) as u32;
            if let Some(rule) = unwind.and_then(|unwind| unwind.rule(offset, site.position)) {
                return Ok(Step::exact(Rule::Frame(rule)));
            }
        }
        // Other runtimes chain frame pointers wherever they call. .NET does not, and nobody does in a prolog.
        let is_leaf = site.position == Position::Interrupted;
        if !is_leaf && !is_dotnet_code(process, mapping) {
            return Ok(Step::guess(FrameRule::FRAME_POINTER));
        }
        let memory = mapping.memory.as_deref();
        // A collectible method with no unwind info has been freed, and the code there now is another's.
        let is_gone = loaded.is_some_and(|loaded| process.code.is_collectible(&loaded.method))
            || memory.map_or(loaded.is_none(), |memory| memory.read(site.address, &mut [0]) == 0);
        if is_gone && is_leaf && process.code.has_methods() {
            // Code that no event has named is most often a stub, which has no frame.
            let is_frameless = loaded.is_none_or(|loaded| loaded.method.start == site.address);
            let otherwise = is_frameless.then_some(FrameRule::ENTRY);
            return Ok(Step { rule: Rule::Vanished { otherwise }, is_guess: true });
        }
        let traced = memory.filter(|_| !is_gone).and_then(|it| rules::trace_code(it, site.address, site.position));
        Ok(Step::guess(traced.unwrap_or(FrameRule::FRAME_POINTER)))
    }
}

/// A runtime with no diagnostic socket is still known by its code heap.
fn is_dotnet_code(process: &Process, mapping: &Mapping) -> bool {
    process.generated.is_dotnet() || mapping.path.contains("doublemapper")
}

impl RuleSource for Stepper<'_> {
    #[inline]
    fn step(&mut self, site: Site) -> Result<Step, Miss> {
        if let Some(step) = self.process.sites.get(site).and_then(|known| known.step.clone()) {
            return Ok(step);
        }
        let step = self.find_step(site)?;
        Ok(self.process.sites.entry(site).step.insert(step).clone())
    }

    fn may_be_return_address(&mut self, address: u64) -> bool {
        let site = Site { address, position: Position::AfterCall };
        if let Some(answer) = self.process.sites.get(site).and_then(|known| known.follows_call) {
            return answer;
        }
        let Some(mapping) = self.process.code.mapping(site.instruction()) else { return false };
        let answer = match &mapping.memory {
            // Java's interpreter and V8's deoptimiser push return addresses of their own making.
            Some(_) if !is_dotnet_code(self.process, &mapping) => true,
            Some(memory) => rules::may_follow_call(&**memory, address),
            None => {
                let known = self.cache.binaries.get(&mapping, self.process.info.root.as_ref(), self.now);
                known.is_none_or(|known| known.may_be_return_address(mapping.file_offset(address)))
            }
        };
        *self.process.sites.entry(site).follows_call.insert(answer)
    }
}
