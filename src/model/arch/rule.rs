//! The shapes of a frame that all architectures share.

/// A register by its DWARF number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Register(pub u8);

/// Where a frame keeps the address that it returns to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReturnAddress {
    /// On the stack, this far from the CFA.
    AtCfa(i32),
    InRegister(Register),
}

/// How many registers a [`FrameRule`] restores. The first is the frame pointer.
pub const SAVED_REGISTERS: usize = 6;

/// How to get from an ordinary frame to its caller.
///
/// The canonical frame address (CFA) is `base + offset`. It is the caller's stack pointer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FrameRule {
    pub base: Register,
    pub offset: i32,
    pub return_address: ReturnAddress,
    /// Where each of the architecture's `CALLEE_SAVED` was saved, from the CFA; 0 if it keeps its value.
    pub saved: [i32; SAVED_REGISTERS],
}

/// A .NET method's main body, or one of its funclets. All three count from the start of its image or code heap.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RuntimeFunction {
    pub start: u32,
    pub end: u32,
    pub unwind_info: u32,
}
