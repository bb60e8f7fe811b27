//! What x86-64 instructions do to the stack, and the rule that follows from that.

use iced_x86::{Instruction, InstructionInfoFactory, InstructionInfoOptions, Mnemonic, OpAccess, OpKind};

use super::code::general_register;
use crate::model::arch::CALLEE_SAVED;
use crate::model::{FrameRule, Register};
use crate::unwind::rules::machine::{self, Place, Value, initial};

pub type Machine = machine::Machine<16>;

impl Machine {
    fn pop(&mut self) -> Value {
        let value = self.place(Register::SP).map_or(Value::Unknown, |top| self.load(top));
        self.add(Register::SP, 8);
        value
    }

    /// The address of the memory operand, if it is a known place.
    fn address(&self, instruction: &Instruction) -> Option<Place> {
        let base = instruction.memory_base();
        if !base.is_gpr64() || instruction.memory_index() != iced_x86::Register::None {
            return None;
        }
        Some(self.place(general_register(base)?)?.plus(instruction.memory_displacement64() as i64))
    }

    /// A call returns with the scratch registers changed and the stack as it was.
    pub fn call(&mut self) {
        for register in (0..16).map(Register).filter(|it| *it != Register::SP && !CALLEE_SAVED.contains(it)) {
            self.set(register, Value::Unknown);
        }
    }

    /// Applies an instruction that does not transfer control. `None` if there is too much to remember.
    pub fn execute(&mut self, instruction: &Instruction, infos: &mut InstructionInfoFactory) -> Option<()> {
        let whole = |operand| {
            let register = instruction.op_register(operand);
            (instruction.op_kind(operand) == OpKind::Register && register.is_gpr64())
                .then(|| general_register(register))?
        };
        let (first, second) = (whole(0), whole(1));
        let constant = instruction.try_immediate(1).ok().filter(|_| instruction.op_count() == 2).map(|it| it as i64);
        let reads_memory = instruction.op1_kind() == OpKind::Memory;
        match (instruction.mnemonic(), first, second, constant) {
            (Mnemonic::Push | Mnemonic::Pushfq, ..) => {
                let value = first.map_or(Value::Unknown, |source| self.value(source));
                self.add(Register::SP, instruction.stack_pointer_increment().into());
                self.store(self.place(Register::SP), value)?;
            }
            (Mnemonic::Pop, Some(target), ..) => {
                let value = self.pop();
                self.set(target, value);
            }
            (Mnemonic::Popfq, ..) => self.add(Register::SP, 8),
            (Mnemonic::Leave, ..) => {
                self.set(Register::SP, self.value(Register::FP));
                let value = self.pop();
                self.set(Register::FP, value);
            }
            (Mnemonic::Add, Some(target), _, Some(constant)) => self.add(target, constant),
            (Mnemonic::Sub, Some(target), _, Some(constant)) => self.add(target, constant.wrapping_neg()),
            (Mnemonic::Lea, Some(target), ..) => {
                self.set(target, self.address(instruction).map_or(Value::Unknown, Value::Is))
            }
            (Mnemonic::Mov, Some(target), Some(source), _) => self.set(target, self.value(source)),
            (Mnemonic::Mov, Some(target), _, Some(constant)) => self.set(target, Value::Constant(constant)),
            (Mnemonic::Mov, Some(target), ..) if reads_memory => {
                let is_field = instruction.memory_index() == iced_x86::Register::None;
                let unplaced = if is_field { Value::Pointer } else { Value::Unknown };
                self.set(target, self.address(instruction).map_or(unplaced, |place| self.load(place)));
            }
            (Mnemonic::Mov, None, Some(source), _) if instruction.op0_kind() == OpKind::Memory => {
                let (place, value) = (self.address(instruction), self.value(source));
                let is_save = CALLEE_SAVED.iter().any(|register| value == initial(*register));
                let is_remembered = place.is_some_and(|place| self.has_stored_at(place));
                if is_remembered || (is_save && place.is_some_and(|place| place.base == Register::SP)) {
                    self.store(place, value)?;
                }
            }
            _ => {
                for used in infos.info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE).used_registers() {
                    let is_written = !matches!(used.access(), OpAccess::Read | OpAccess::CondRead);
                    if let Some(register) = general_register(used.register()).filter(|_| is_written) {
                        self.set(register, Value::Unknown);
                    }
                }
            }
        }
        Some(())
    }

    /// The rule at the start, given that the return address is now on top of the stack.
    pub fn rule_at_start(&self) -> Option<FrameRule> {
        let top = self.place(Register::SP).filter(|top| self.load(*top) == Value::LoadedFrom(*top))?;
        let cfa = top.plus(8);
        let mut saved = [0; 6];
        for (slot, register) in saved.iter_mut().zip(CALLEE_SAVED) {
            let distance = match self.value(register) {
                Value::LoadedFrom(place) => place.above(cfa).filter(|&distance| distance < -8),
                value => (value == initial(register)).then_some(0),
            };
            // Some runtimes keep no other register for the caller, but all callers need their frame pointer.
            *slot = distance.or((register != Register::FP).then_some(0))?.try_into().ok()?;
        }
        let is_sound = matches!(cfa.base, Register::SP | Register::FP) && cfa.offset >= 8 && cfa.offset % 8 == 0;
        is_sound.then_some(FrameRule { base: cfa.base, offset: cfa.offset.try_into().ok()?, saved, ..FrameRule::ENTRY })
    }

    /// The rule now, given that the start was the entry of the function.
    pub fn rule_now(&self) -> Option<FrameRule> {
        let cfa = Place { base: Register::SP, offset: 8 };
        let depth = |base| Some((base, cfa.above(self.place(base)?)?));
        let mut saved = [0; 6];
        for (slot, register) in saved.iter_mut().zip(CALLEE_SAVED) {
            let distance = self.saved_at(register).and_then(|place| place.above(cfa)).filter(|&distance| distance < -8);
            // A slot below the stack pointer has been popped.
            let distance = distance.filter(|distance| depth(Register::SP).is_none_or(|(_, depth)| -distance <= depth));
            *slot = distance.or((self.value(register) == initial(register)).then_some(0))?.try_into().ok()?;
        }
        // Where the frame pointer is chained, the stack pointer may depend on the path taken.
        let chained = depth(Register::FP).filter(|&(_, depth)| depth == 16 && saved[0] == -16);
        let (base, offset) = chained.or_else(|| depth(Register::SP)).filter(|&(_, depth)| depth >= 8)?;
        Some(FrameRule { base, offset: offset.try_into().ok()?, saved, ..FrameRule::ENTRY })
    }
}
