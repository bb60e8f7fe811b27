//! Finds the unwind rule for an address of a process, whatever kind of code is there.

use super::library::{Library, ProcessMemory};
use super::process::{Names, Process};
use crate::model::{FrameRule, Timestamp};
use crate::process::{Mapping, MappingKind};
use crate::unwind::rules::{self, Memory, Position, Rule};
use crate::unwind::{Code, Miss, Site, Step};

pub struct Stepper<'a> {
    pub process: &'a mut Process,
    pub library: &'a mut Library,
    pub now: Timestamp,
    /// Whether the sample can still wait for the name of JIT code.
    pub is_patient: bool,
}

impl Stepper<'_> {
    #[cold]
    fn find_step(&mut self, site: Site) -> Result<Step, Miss> {
        let process = &*self.process;
        let mapping = process.code.mapping(site.instruction()).ok_or(Miss::Unmapped)?;
        let found = if mapping.kind != MappingKind::Generated {
            let binary = self.library.binaries.get(mapping, process.info.root.as_ref(), self.now);
            binary.and_then(|binary| rules::for_binary(binary, mapping.file_offset(site.address), site.position))
        } else if let Some(loaded) = process.code.method(site.instruction()) {
            let unwind = self.library.jit.get(process.pid, &loaded.method, loaded.loaded, mapping.memory.as_deref());
            let offset = (site.address - loaded.method.start) as u32;
            unwind.and_then(|unwind| unwind.rule(offset, site.position)).map(Rule::Frame).map(Step::exact)
        } else if self.is_patient && process.expects_names() {
            return Err(Miss::NotYet);
        } else {
            None
        };
        Ok(found.unwrap_or_else(|| Step::guess(guess(mapping, site, process.names != Names::None))))
    }
}

/// Other runtimes chain frame pointers wherever they call. .NET does not, and nobody does in a prolog.
fn guess(mapping: &Mapping, site: Site, is_dotnet: bool) -> FrameRule {
    let memory = mapping.memory.as_deref().filter(|_| is_dotnet || site.position == Position::Interrupted);
    let traced = memory.and_then(|memory| rules::trace_code(&ProcessMemory(memory), site.address, site.position));
    traced.unwrap_or(FrameRule::FRAME_POINTER)
}

impl Code for Stepper<'_> {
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
        let check =
            |memory: &dyn Memory, at: u64| memory.read(at - 1, &mut [0]) == 0 || rules::follows_call(memory, at);
        let answer = match &mapping.memory {
            Some(memory) => check(&ProcessMemory(memory), address),
            None => match self.library.binaries.get(mapping, self.process.info.root.as_ref(), self.now) {
                // No call comes before a signal trampoline or the root of a goroutine.
                Some(binary) => {
                    let at = mapping.file_offset(address);
                    check(binary, at.0.max(1))
                        || match rules::for_binary(binary, at, Position::AfterCall).map(|step| step.rule) {
                            Some(Rule::Complex(rule)) => rule.is_signal_frame(),
                            rule => matches!(rule, Some(Rule::Root)),
                        }
                }
                None => true,
            },
        };
        *self.process.sites.entry(site).follows_call.insert(answer)
    }
}
