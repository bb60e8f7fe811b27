//! Tells how far the words on a thread's stack can be believed to be references.
//!
//! The runtime's own maps of live slots are not read. A frame leaves many of its words unwritten, and those still hold
//! what earlier calls, or an earlier thread on the same stack, left there. The frames that start a thread or hand out
//! a pool's work last for ever, and so would whatever such a word points to.

use super::capture::ThreadRoots;
use crate::dotnet::memory::{Code, Runtime};
use crate::model::arch::code_address;

const LOWEST_CODE: u64 = 1 << 16;

/// A stack, split above its outermost managed frame that is not the core library's.
pub struct SplitStack<'a> {
    /// Empty if it has no such frame, as a pool worker that has no work.
    pub work: &'a [u64],
    pub dispatch: &'a [u64],
}

/// `None` for a thread with no managed frame, as the collector's own. `is_in_heap` spares a lookup for most words.
pub fn split_stack<'a>(
    runtime: &Runtime,
    thread: &'a ThreadRoots,
    is_in_heap: impl Fn(u64) -> bool,
) -> Option<SplitStack<'a>> {
    let managed_code = |word: u64| {
        let address = code_address(word);
        let may_be_code = address >= LOWEST_CODE && index_of(thread, address).is_none() && !is_in_heap(address);
        may_be_code.then(|| runtime.code_at(address).ok()?).flatten().filter(|&code| code != Code::Stub)
    };
    let stack = &thread.stack;
    let Some(outermost) = stack.iter().rposition(|&word| managed_code(word).is_some()) else {
        let is_managed = thread.registers.iter().any(|&word| managed_code(word).is_some());
        return is_managed.then_some(SplitStack { work: stack, dispatch: &[] });
    };
    // Later calls break a stale chain, so one that leads past every managed frame is live.
    let is_live = |record: usize| callers(thread, record).any(|index| index >= outermost);
    let returns_to_work = |&record: &usize| {
        is_live(record) && managed_code(stack[record + 1]).is_some_and(|code| !is_of_core_library(runtime, code))
    };
    // On arm64 a frame lies above its own record, and so reaches up to its caller's.
    let end_of_frame = |record: usize| callers(thread, record).nth(1).unwrap_or(stack.len());
    let (work, dispatch) = stack.split_at((0..outermost).rfind(returns_to_work).map_or(0, end_of_frame));
    Some(SplitStack { work, dispatch })
}

/// Follows the saved frame pointers upwards from the word `record`.
fn callers(thread: &ThreadRoots, record: usize) -> impl Iterator<Item = usize> {
    let caller = |&index: &usize| index_of(thread, thread.stack[index]).filter(|&next| next > index);
    std::iter::successors(Some(record), caller).skip(1)
}

fn index_of(thread: &ThreadRoots, address: u64) -> Option<usize> {
    let index = (address.checked_sub(thread.stack_start)? / 8) as usize;
    (index < thread.stack.len()).then_some(index)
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
