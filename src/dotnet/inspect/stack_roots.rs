//! Tells how far the words on a thread's stack can be believed to be references.
//!
//! The runtime's own maps of live slots are not read. A frame leaves many of its words unwritten, and those still hold
//! what earlier calls, or an earlier thread on the same stack, left there. The frames that start a thread or hand out
//! a pool's work last for ever, and so would whatever such a word points to.
//!
//! A frame is known here by the index of its record, the word that its frame pointer points to.

use super::capture::ThreadRoots;
use crate::binary::managed::Image;
use crate::dotnet::memory::{Code, ReadExt, Runtime};
use crate::model::Registers;
use crate::model::arch::{code_address, managed_method_has_frame_pointer};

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
    is_in_heap: &dyn Fn(u64) -> bool,
) -> Option<SplitStack<'a>> {
    let frames = Frames { runtime, thread, is_in_heap };
    let stack = &thread.stack;
    // A stale address of code can lie anywhere, so only one beside a frame pointer counts.
    let is_managed_call = |&index: &usize| frames.beside(index).next().is_some() && frames.code_in(index).is_some();
    let Some(outermost) = (0..stack.len()).rfind(is_managed_call) else {
        let is_in_register = thread.registers.iter().any(|&word| frames.managed_code(word).is_some());
        let is_managed = is_in_register || frames.running().is_some();
        return is_managed.then_some(SplitStack { work: stack, dispatch: &[] });
    };
    // Later calls break a stale chain, so one that leads past every managed frame is live.
    let is_live = |frame: usize| frames.chain(frame).any(|index| index >= outermost);
    let own_frame = |index: usize| {
        let frame = frames.beside(index).find(|&frame| is_live(frame))?;
        (frames.is_own_code(index) || frames.has_no_frame_and_own_caller(index, frame)).then_some(frame)
    };
    let last_at_work = (0..=outermost).rev().find_map(own_frame).max(frames.running());
    // On arm64 a frame lies above its own record, and so reaches up to its caller's.
    let end_of_frame = |frame: usize| frames.chain(frame).nth(1).unwrap_or(stack.len());
    let (work, dispatch) = stack.split_at(last_at_work.map_or(0, end_of_frame));
    Some(SplitStack { work, dispatch })
}

/// What the words of one stack say about its frames.
struct Frames<'a> {
    runtime: &'a Runtime,
    thread: &'a ThreadRoots,
    is_in_heap: &'a dyn Fn(u64) -> bool,
}

impl Frames<'_> {
    fn index_of(&self, address: u64) -> Option<usize> {
        let index = (address.checked_sub(self.thread.stack_start)? / 8) as usize;
        (index < self.thread.stack.len()).then_some(index)
    }

    fn pointed_to_by(&self, index: usize) -> Option<usize> {
        self.index_of(*self.thread.stack.get(index)?)
    }

    /// A frame, and then its callers.
    fn chain(&self, frame: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(frame), |&index| self.pointed_to_by(index).filter(|&next| next > index))
    }

    /// The frames that a return address at `index` may belong to. A callee saves the frame pointer below the address.
    /// Native code may save none, but the runtime's note of a call to it has the two in the other order.
    fn beside(&self, index: usize) -> impl Iterator<Item = usize> {
        let below = index.checked_sub(1).and_then(|below| self.pointed_to_by(below));
        let saved = below.filter(|&frame| frame > index);
        // The note starts with the stack pointer, which lies below it.
        let noted = below.filter(|&pointer| pointer < index).and_then(|_| self.pointed_to_by(index + 1));
        saved.into_iter().chain(noted)
    }

    /// The innermost frame of a thread that runs managed code, or a helper that such code has just called.
    fn running(&self) -> Option<usize> {
        let registers = Registers::from_kernel_words(&self.thread.registers)?;
        self.managed_code(registers.ip()).or_else(|| self.code_in(self.index_of(registers.sp())?))?;
        self.index_of(registers.fp())
    }

    fn managed_code(&self, word: u64) -> Option<Code> {
        let address = code_address(word);
        if address < LOWEST_CODE || self.index_of(address).is_some() || (self.is_in_heap)(address) {
            return None;
        }
        self.runtime.code_at(address).ok()?.filter(|&code| code != Code::Stub)
    }

    fn code_in(&self, index: usize) -> Option<Code> {
        self.managed_code(self.thread.stack[index])
    }

    fn is_own_code(&self, index: usize) -> bool {
        self.code_in(index).is_some_and(|code| !is_of_core_library(self.runtime, code))
    }

    /// A small method such as `Task.Wait` leaves the frame pointer alone, so `frame` is then its caller's.
    fn has_no_frame_and_own_caller(&self, index: usize, frame: usize) -> bool {
        let Some(code) = self.code_in(index) else { return false };
        if !(index + 1..frame).any(|above| self.is_own_code(above)) {
            return false;
        }
        let start = method_start(self.runtime, code, code_address(self.thread.stack[index]));
        let first_byte = start.and_then(|start| self.runtime.u8(start).ok());
        first_byte.is_some_and(|byte| !managed_method_has_frame_pointer(byte))
    }
}

fn method_start(runtime: &Runtime, code: Code, address: u64) -> Option<u64> {
    match code {
        Code::Method(compiled) => Some(compiled.start),
        Code::Precompiled { base, .. } => {
            let mut image = Image::in_memory(runtime.page_cache(), base).ok()??;
            Some(base + image.function(address - base).ok()??.offset)
        }
        Code::Stub => None,
    }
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
