//! What arm64 instructions do to the stack, and the rule that follows from that.
//!
//! Only the frame pointer and the return address are restored.

use super::code::{Instruction, Transfer};
use crate::model::arch::arm64::{FP, LR, SP};
use crate::model::{FrameRule, Register, ReturnAddress};
use crate::unwind::rules::machine::{self, Place, Value, initial};
use crate::unwind::rules::paths::Flow;

pub type Machine = machine::Machine<32>;

/// The registers from x0 up to this one do not outlast a call.
const LAST_SCRATCH: u8 = 18;

impl Machine {
    /// Applies the instruction at `address`. `None` if control does not go on, or there is too much to remember.
    pub fn apply(&mut self, instruction: Instruction, address: u64) -> Option<Flow> {
        let next = address.checked_add(4)?;
        match instruction {
            Instruction::Add { target, source, amount } => self.set(target, sum(self.value(source), amount)),
            Instruction::AddRegister { target, source, amount, sign } => {
                let value = match self.value(amount) {
                    Value::Constant(amount) => sum(self.value(source), amount.wrapping_mul(sign)),
                    _ => Value::Unknown,
                };
                self.set(target, value);
            }
            Instruction::SetConstant(target, constant) => self.set(target, Value::Constant(constant)),
            Instruction::SetPart { target, shift, bits } => {
                let value = match self.value(target) {
                    Value::Constant(constant) => Value::Constant(constant & !(0xffff << shift) | bits),
                    // The rest of a constant was set before the start.
                    _ => Value::Pointer,
                };
                self.set(target, value);
            }
            Instruction::SetPointer(target) => self.set(target, Value::Pointer),
            Instruction::Transfer(transfer) => self.transfer(transfer)?,
            Instruction::Clobber(registers) => {
                for register in registers.into_iter().flatten() {
                    self.set(register, Value::Unknown);
                }
            }
            Instruction::Call => {
                self.forget_scratch();
                return Some(Flow::Call { next, sp: self.value(SP) });
            }
            Instruction::Jump(distance) => return Some(Flow::Jump(address.wrapping_add_signed(distance))),
            Instruction::Branch(distance) => {
                return Some(Flow::Branch { target: address.wrapping_add_signed(distance), next });
            }
            Instruction::JumpTo(_) | Instruction::Return(_) => return Some(Flow::Exit),
            Instruction::Trap => return None,
        }
        Some(Flow::Next(next))
    }

    /// What a call does to its caller.
    pub fn forget_scratch(&mut self) {
        for register in (0..=LAST_SCRATCH).map(Register).chain([LR]) {
            self.set(register, Value::Unknown);
        }
    }

    fn transfer(&mut self, transfer: Transfer) -> Option<()> {
        let base = self.place(transfer.base);
        for (register, distance) in transfer.registers.into_iter().zip([0, 8]) {
            let Some(register) = register else { continue };
            let place = base.map(|base| base.plus(transfer.offset + distance));
            if transfer.is_load {
                let value = place.map_or(Value::Pointer, |place| self.load(place));
                self.set(register, if transfer.is_whole { value } else { Value::Unknown });
            } else if transfer.is_whole {
                let value = self.value(register);
                // A link register that a call has spoilt is remembered too: the function that saves it is another.
                let is_save = [FP, LR].contains(&register) || [initial(FP), initial(LR)].contains(&value);
                if is_save || place.is_some_and(|place| self.has_stored_at(place)) {
                    self.store(place, value)?;
                }
            }
        }
        if transfer.write_back != 0 {
            self.add(transfer.base, transfer.write_back);
        }
        Some(())
    }

    /// The rule at the start, given that the frame is undone and the return address is now in `link`.
    pub fn rule_at_start(&self, link: Register) -> Option<FrameRule> {
        let cfa = self.place(SP).filter(|cfa| [SP, FP].contains(&cfa.base) && cfa.offset >= 0)?;
        let slot = |place: Place| i32::try_from(place.above(cfa)?).ok().filter(|&distance| distance < 0);
        let return_address = match self.value(link) {
            Value::Is(Place { base, offset: 0 }) if base != SP => ReturnAddress::InRegister(base),
            Value::LoadedFrom(place) => ReturnAddress::AtCfa(slot(place)?),
            _ => return None,
        };
        let saved_fp = match self.value(FP) {
            Value::LoadedFrom(place) => slot(place)?,
            value if value == initial(FP) => 0,
            _ => return None,
        };
        let saved = [saved_fp, 0, 0, 0, 0, 0];
        Some(FrameRule { base: cfa.base, offset: cfa.offset.try_into().ok()?, return_address, saved })
    }

    /// The rule now, given that the start was the entry of the function.
    pub fn rule_now(&self) -> Option<FrameRule> {
        let cfa = Place { base: SP, offset: 0 };
        // Zero if the register still holds its value.
        let slot = |register| {
            if self.value(register) == initial(register) {
                return Some(0);
            }
            i32::try_from(self.saved_at(register)?.above(cfa)?).ok().filter(|&distance| distance < 0)
        };
        let return_address = match slot(LR)? {
            0 => ReturnAddress::InRegister(LR),
            distance => ReturnAddress::AtCfa(distance),
        };
        // Where the frame pointer is chained, the stack pointer may depend on the path taken.
        let is_chained = self.place(FP).is_some_and(|place| self.saved_at(FP) == Some(place));
        let base = if is_chained { FP } else { SP };
        let offset = cfa.above(self.place(base)?).filter(|&depth| depth >= 0)?;
        Some(FrameRule { base, offset: offset.try_into().ok()?, return_address, saved: [slot(FP)?, 0, 0, 0, 0, 0] })
    }
}

fn sum(value: Value, amount: i64) -> Value {
    match value {
        Value::Is(place) => Value::Is(place.plus(amount)),
        Value::Constant(constant) => Value::Constant(constant.wrapping_add(amount)),
        Value::Pointer => Value::Pointer,
        _ if amount == 0 => value,
        _ => Value::Unknown,
    }
}
