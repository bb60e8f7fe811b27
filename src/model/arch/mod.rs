//! What differs between processors. Each has a file with the same items, and this module holds those of the build.
//!
//! Reading instructions is the job of `unwind::rules`.

// The rules for arm64 are tested on any machine.
#[cfg(any(target_arch = "aarch64", test))]
#[cfg_attr(not(target_arch = "aarch64"), allow(dead_code))]
pub mod arm64;
mod rule;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use serde::{Deserialize, Serialize};

#[cfg(target_arch = "aarch64")]
pub use self::arm64::*;
pub use self::rule::*;
#[cfg(target_arch = "x86_64")]
pub use self::x86_64::*;

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("ucollect runs on x86-64 and arm64 only");

impl Register {
    pub const FP: Register = FP;
    pub const SP: Register = SP;
    pub const IP: Register = IP;
    pub const COUNT: usize = REGISTER_COUNT;
}

impl FrameRule {
    /// A function that has not touched the stack yet.
    pub const ENTRY: FrameRule = ENTRY_RULE;
    /// A function whose frame pointer points to its caller's, with the return address above that.
    pub const FRAME_POINTER: FrameRule =
        FrameRule { base: FP, offset: 16, return_address: ReturnAddress::AtCfa(-8), saved: [-16, 0, 0, 0, 0, 0] };
}

/// A thread's user-mode registers, indexed by [`Register`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
// serde has no arrays of over 32 items.
#[serde(into = "Vec<u64>", try_from = "Vec<u64>")]
pub struct Registers(pub [u64; Register::COUNT]);

impl Registers {
    /// From the words that ptrace and a core file's `NT_PRSTATUS` give. `None` if there are too few.
    pub fn from_kernel_words(words: &[u64]) -> Option<Registers> {
        let mut registers = Registers::default();
        for (value, slot) in registers.0.iter_mut().zip(PTRACE_SLOTS) {
            *value = *words.get(usize::from(slot))?;
        }
        Some(registers)
    }

    pub fn get(&self, register: Register) -> Option<u64> {
        self.0.get(usize::from(register.0)).copied()
    }

    pub fn set(&mut self, register: Register, value: u64) {
        if let Some(slot) = self.0.get_mut(usize::from(register.0)) {
            *slot = value;
        }
    }

    pub fn ip(&self) -> u64 {
        self.0[IP.0 as usize]
    }

    pub fn sp(&self) -> u64 {
        self.0[SP.0 as usize]
    }

    pub fn fp(&self) -> u64 {
        self.0[FP.0 as usize]
    }
}

impl Default for Registers {
    fn default() -> Self {
        Registers([0; Register::COUNT])
    }
}

impl From<Registers> for Vec<u64> {
    fn from(registers: Registers) -> Self {
        registers.0.into()
    }
}

impl TryFrom<Vec<u64>> for Registers {
    type Error = &'static str;

    fn try_from(words: Vec<u64>) -> Result<Self, Self::Error> {
        words.try_into().map(Registers).map_err(|_| "the registers are those of another architecture")
    }
}
