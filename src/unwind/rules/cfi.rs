//! Rules from DWARF call frame information.

use std::sync::Arc;

use gimli::{CfaRule, EndianSlice, EvaluationResult, LittleEndian, RegisterRule, UnwindExpression};

use super::Rule;
use crate::binary::FrameInfo;
use crate::model::{FrameRule, Register, Registers};

/// Expressions can loop. Real ones take about ten steps.
const MAX_EXPRESSION_STEPS: u32 = 128;
const MAX_EXPRESSION_BYTES: usize = 256;

/// A rule that [`FrameRule`] cannot express: a signal frame, a realigned stack, a PLT entry.
#[derive(Debug)]
pub struct ComplexRule {
    cfa: Cfa,
    recoveries: Vec<(Register, Recovery)>,
    is_signal_frame: bool,
}

#[derive(Debug)]
enum Cfa {
    Offset(Register, i64),
    Expression(Box<[u8]>),
}

/// How to get the value that a register has in the caller. Offsets count from the CFA.
#[derive(Debug)]
enum Recovery {
    AtOffset(i64),
    IsOffset(i64),
    InRegister(Register),
    AtExpression(Box<[u8]>),
    IsExpression(Box<[u8]>),
}

pub fn rule(info: &FrameInfo) -> Option<Rule> {
    match info.row.register(gimli::X86_64::RA) {
        Some(RegisterRule::Undefined) => Some(Rule::Root),
        None => None,
        Some(_) => simple_rule(info).map(Rule::Frame).or_else(|| Some(Rule::Complex(Arc::new(complex_rule(info)?)))),
    }
}

fn register(dwarf: gimli::Register) -> Option<Register> {
    (usize::from(dwarf.0) < Register::COUNT).then_some(Register(dwarf.0 as u8))
}

fn simple_rule(info: &FrameInfo) -> Option<FrameRule> {
    let &CfaRule::RegisterAndOffset { register: base, offset } = info.row.cfa() else { return None };
    let rule_of = |register: Register| info.row.register(gimli::Register(register.0.into()));
    if info.is_signal_frame || rule_of(Register::IP)? != RegisterRule::Offset(-8) || rule_of(Register::SP).is_some() {
        return None;
    }
    let mut saved = [0; 6];
    for (slot, register) in saved.iter_mut().zip(Register::CALLEE_SAVED) {
        *slot = match rule_of(register) {
            None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => 0,
            Some(RegisterRule::Offset(offset)) if offset != 0 => offset.try_into().ok()?,
            Some(_) => return None,
        };
    }
    Some(FrameRule { base: register(base)?, offset: offset.try_into().ok()?, saved })
}

fn complex_rule(info: &FrameInfo) -> Option<ComplexRule> {
    let copy = |expression: &UnwindExpression<usize>| {
        let bytes = info.bytes.get(expression.offset..)?.get(..expression.length)?;
        (bytes.len() <= MAX_EXPRESSION_BYTES).then(|| Box::from(bytes))
    };
    let cfa = match info.row.cfa() {
        CfaRule::RegisterAndOffset { register: base, offset } => Cfa::Offset(register(*base)?, *offset),
        CfaRule::Expression(expression) => Cfa::Expression(copy(expression)?),
    };
    let recoveries = info.row.registers().filter_map(|(target, rule)| {
        let recovery = match rule {
            RegisterRule::Offset(offset) => Recovery::AtOffset(*offset),
            RegisterRule::ValOffset(offset) => Recovery::IsOffset(*offset),
            RegisterRule::Register(source) => Recovery::InRegister(register(*source)?),
            RegisterRule::Expression(expression) => Recovery::AtExpression(copy(expression)?),
            RegisterRule::ValExpression(expression) => Recovery::IsExpression(copy(expression)?),
            _ => return None,
        };
        Some((register(*target)?, recovery))
    });
    let recoveries: Vec<_> = recoveries.collect();
    let finds_caller = recoveries.iter().any(|(target, _)| *target == Register::IP);
    finds_caller.then_some(ComplexRule { cfa, recoveries, is_signal_frame: info.is_signal_frame })
}

impl ComplexRule {
    /// The frame that the kernel builds for a signal handler, whose `ucontext_t` lies at the stack pointer.
    pub(super) fn kernel_signal_frame() -> ComplexRule {
        const FIRST_REGISTER: i64 = 40;
        /// The order of `struct sigcontext`, in DWARF numbers.
        const ORDER: [u8; Register::COUNT] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16];
        let recoveries =
            ORDER.into_iter().zip(0..).map(|(number, slot)| (Register(number), Recovery::AtOffset(8 * slot)));
        ComplexRule {
            cfa: Cfa::Offset(Register::SP, FIRST_REGISTER),
            recoveries: recoveries.collect(),
            is_signal_frame: true,
        }
    }

    /// Whether the caller was interrupted, so that its address is exact and its stack may lie anywhere.
    pub fn is_signal_frame(&self) -> bool {
        self.is_signal_frame
    }

    /// The caller's registers. `read` gives the eight bytes at an address of the stack.
    pub fn step(&self, registers: &Registers, read: &dyn Fn(u64) -> Option<u64>) -> Option<Registers> {
        let cfa = match &self.cfa {
            Cfa::Offset(base, offset) => registers.get(*base)?.wrapping_add_signed(*offset),
            Cfa::Expression(code) => evaluate(code, None, registers, read)?,
        };
        let mut caller = *registers;
        caller.set(Register::SP, cfa);
        for (target, recovery) in &self.recoveries {
            let value = match recovery {
                Recovery::AtOffset(offset) => read(cfa.wrapping_add_signed(*offset)),
                Recovery::IsOffset(offset) => Some(cfa.wrapping_add_signed(*offset)),
                Recovery::InRegister(source) => registers.get(*source),
                Recovery::AtExpression(code) => evaluate(code, Some(cfa), registers, read).and_then(read),
                Recovery::IsExpression(code) => evaluate(code, Some(cfa), registers, read),
            };
            match value {
                Some(value) => caller.set(*target, value),
                None if matches!(*target, Register::IP | Register::SP) => return None,
                // Compilers leave a register's rule in place after the epilog has restored it.
                None => {}
            }
        }
        Some(caller)
    }
}

fn evaluate(code: &[u8], cfa: Option<u64>, registers: &Registers, read: &dyn Fn(u64) -> Option<u64>) -> Option<u64> {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut evaluation = gimli::Evaluation::new(EndianSlice::new(code, LittleEndian), encoding);
    evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.ok()? {
            EvaluationResult::Complete => return evaluation.value_result()?.to_u64(u64::MAX).ok(),
            EvaluationResult::RequiresRegister { register: number, .. } => {
                evaluation.resume_with_register(gimli::Value::Generic(registers.get(register(number)?)?))
            }
            EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                evaluation.resume_with_memory(gimli::Value::Generic(read(address)? & (u64::MAX >> (64 - 8 * size))))
            }
            _ => return None,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_expression_gives_no_frame() {
        // DW_OP_breg7 0, DW_OP_drop, DW_OP_skip to the start.
        let cfa = Cfa::Expression(Box::new([0x77, 0x00, 0x13, 0x2f, 0xfa, 0xff]));
        let rule =
            ComplexRule { cfa, recoveries: vec![(Register::IP, Recovery::AtOffset(-8))], is_signal_frame: false };
        assert_eq!(rule.step(&Registers::default(), &|_| Some(1)), None);
    }

    #[test]
    fn a_signal_frame_restores_the_interrupted_registers() {
        let mut registers = Registers::default();
        registers.set(Register::SP, 0x1000);
        let caller = ComplexRule::kernel_signal_frame().step(&registers, &Some).unwrap();
        let slot =
            |index: i32| 0x1000 + (std::mem::offset_of!(libc::ucontext_t, uc_mcontext) + 8 * index as usize) as u64;
        assert_eq!([caller.ip(), caller.sp(), caller.fp()], [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP].map(slot));
        assert_eq!(caller.get(Register(3)), Some(slot(libc::REG_RBX)));
    }
}
