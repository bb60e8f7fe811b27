//! Rules that a `FrameRule` cannot express: a signal frame, a realigned stack, a PLT entry, a switch of stacks.

use gimli::{EndianSlice, EvaluationResult, LittleEndian};

use crate::model::{Register, Registers, arch};

/// Expressions can loop. Real ones take about ten steps.
const MAX_EXPRESSION_STEPS: u32 = 128;

/// How to get each register of the caller. Its stack may lie anywhere.
#[derive(Debug)]
pub struct ComplexRule {
    pub(super) cfa: Cfa,
    pub(super) recoveries: Vec<(Register, Recovery)>,
    /// The register that holds the caller's address once all are recovered.
    pub(super) return_address: Register,
    pub(super) is_signal_frame: bool,
}

/// How to get the canonical frame address.
#[derive(Debug)]
pub enum Cfa {
    Offset(Register, i64),
    Expression(Box<[u8]>),
}

/// How to get the value that a register has in the caller. Offsets count from the CFA.
#[derive(Debug)]
pub enum Recovery {
    AtOffset(i64),
    IsOffset(i64),
    InRegister(Register),
    AtExpression(Box<[u8]>),
    IsExpression(Box<[u8]>),
}

/// `None` for a register that no sample has.
pub fn register(dwarf: gimli::Register) -> Option<Register> {
    (usize::from(dwarf.0) < Register::COUNT).then_some(Register(dwarf.0 as u8))
}

impl ComplexRule {
    /// The frame that the kernel builds for a signal handler. The registers of `order` start `offset` bytes into it.
    pub(super) fn signal_frame(offset: i64, order: &[u8]) -> ComplexRule {
        let recoveries = order.iter().zip(0..).map(|(&number, slot)| (Register(number), Recovery::AtOffset(8 * slot)));
        ComplexRule {
            cfa: Cfa::Offset(Register::SP, offset),
            recoveries: recoveries.collect(),
            return_address: Register::IP,
            is_signal_frame: true,
        }
    }

    /// A function that has moved to another stack, and left its frame pointer on the one that it came from.
    pub(super) fn stack_switch() -> ComplexRule {
        ComplexRule {
            cfa: Cfa::Offset(Register::FP, 16),
            recoveries: vec![(Register::FP, Recovery::AtOffset(-16)), (Register::IP, Recovery::AtOffset(-8))],
            return_address: Register::IP,
            is_signal_frame: false,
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
                None if [self.return_address, Register::SP].contains(target) => return None,
                // Compilers leave a register's rule in place after the epilog has restored it.
                None => {}
            }
        }
        caller.set(Register::IP, arch::code_address(caller.get(self.return_address)?));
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
        let rule = ComplexRule { cfa, ..ComplexRule::stack_switch() };
        assert_eq!(rule.step(&Registers::default(), &|_| Some(1)), None);
    }
}
