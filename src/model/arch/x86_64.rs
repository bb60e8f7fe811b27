//! Register sets and frame rules for x86-64. Another architecture replaces this module.

use serde::{Deserialize, Serialize};

/// A register by its DWARF number: rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8 to r15, rip.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Register(pub u8);

impl Register {
    pub const FP: Register = Register(6);
    pub const SP: Register = Register(7);
    pub const IP: Register = Register(16);
    pub const COUNT: usize = 17;
    /// The order of [`FrameRule::saved`]: rbp, rbx, r12 to r15.
    pub const CALLEE_SAVED: [Register; 6] =
        [Register::FP, Register(3), Register(12), Register(13), Register(14), Register(15)];
}

/// A thread's user-mode registers, indexed by [`Register`].
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registers(pub [u64; Register::COUNT]);

impl Registers {
    pub fn get(&self, register: Register) -> Option<u64> {
        self.0.get(usize::from(register.0)).copied()
    }

    pub fn set(&mut self, register: Register, value: u64) {
        if let Some(slot) = self.0.get_mut(usize::from(register.0)) {
            *slot = value;
        }
    }

    pub fn ip(&self) -> u64 {
        self.0[Register::IP.0 as usize]
    }

    pub fn sp(&self) -> u64 {
        self.0[Register::SP.0 as usize]
    }

    pub fn fp(&self) -> u64 {
        self.0[Register::FP.0 as usize]
    }
}

/// How to get from an ordinary frame to its caller.
///
/// The canonical frame address (CFA) is `base + offset`. It is the caller's stack pointer, and the
/// return address lies in the eight bytes below it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FrameRule {
    pub base: Register,
    pub offset: i32,
    /// Where each of [`Register::CALLEE_SAVED`] was saved, from the CFA; 0 if it keeps its value.
    pub saved: [i32; 6],
}

impl FrameRule {
    /// A function that has not touched the stack yet.
    pub const ENTRY: FrameRule = FrameRule { base: Register::SP, offset: 8, saved: [0; 6] };
    /// A function that chains its frame pointer.
    pub const FRAME_POINTER: FrameRule = FrameRule { base: Register::FP, offset: 16, saved: [-16, 0, 0, 0, 0, 0] };
}
