//! Tells how far the words on a thread's stack can be believed to be references.
//!
//! The runtime's own maps of live slots are not read. A frame leaves many of its words unwritten, and those still hold
//! what earlier calls, or an earlier thread on the same stack, left there.

use super::capture::ThreadRoots;
use crate::dotnet::memory::{Code, Runtime};
use crate::model::arch::code_address;

/// What a thread is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ThreadUse {
    /// It has no managed frame, as the collector's own threads.
    Native,
    /// It waits, and all its managed frames are the core library's, as in a pool worker that has no work.
    Idle,
    Working,
}

/// `is_in_heap` spares a lookup for the words that cannot be code.
pub fn thread_use(runtime: &Runtime, thread: &ThreadRoots, is_in_heap: impl Fn(u64) -> bool) -> ThreadUse {
    const LOWEST_CODE: u64 = 1 << 16;
    let managed_code = |word: u64| {
        let address = code_address(word);
        let may_be_code = address >= LOWEST_CODE && thread.index_of(address).is_none() && !is_in_heap(address);
        may_be_code.then(|| runtime.code_at(address).ok()?).flatten().filter(|&code| code != Code::Stub)
    };
    let Some(outermost) = thread.stack.iter().rposition(|&word| managed_code(word).is_some()) else {
        let is_managed = thread.registers.iter().any(|&word| managed_code(word).is_some());
        return if is_managed { ThreadUse::Working } else { ThreadUse::Native };
    };
    let returns_to_other_library = |record: usize| {
        chain_reaches(thread, record, outermost)
            && managed_code(thread.stack[record + 1]).is_some_and(|code| !is_of_core_library(runtime, code))
    };
    if thread.is_waiting && !(0..outermost).any(returns_to_other_library) {
        ThreadUse::Idle
    } else {
        ThreadUse::Working
    }
}

/// Whether saved frame pointers lead from the word `record` up to the word `goal`. Later calls break a stale chain.
fn chain_reaches(thread: &ThreadRoots, record: usize, goal: usize) -> bool {
    let caller = |&index: &usize| thread.index_of(thread.stack[index]).filter(|&next| next > index);
    std::iter::successors(Some(record), caller).skip(1).any(|index| index >= goal)
}

fn is_of_core_library(runtime: &Runtime, code: Code) -> bool {
    let module = match code {
        Code::Precompiled { module, .. } => Some(module),
        Code::Method(compiled) => runtime.method_definition(compiled.method).ok().flatten().map(|(module, _)| module),
        Code::Stub => None,
    };
    // The stub of a call to native code belongs to no library, and its caller tells.
    module.is_none_or(|module| runtime.core_library().is_ok_and(|core| core == module))
}
