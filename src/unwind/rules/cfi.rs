//! Rules from DWARF call frame information.

use std::sync::Arc;

use gimli::{CfaRule, RegisterRule, UnwindExpression};

use super::complex::{Cfa, ComplexRule, Recovery, register};
use super::step::Rule;
use crate::binary::FrameInfo;
use crate::model::{FrameRule, Register, ReturnAddress, arch};

const MAX_EXPRESSION_BYTES: usize = 256;

pub fn rule(info: &FrameInfo) -> Option<Rule> {
    if info.row.register(info.return_address) == Some(RegisterRule::Undefined) {
        return Some(Rule::Root);
    }
    simple_rule(info).map(Rule::Frame).or_else(|| Some(Rule::Complex(Arc::new(complex_rule(info)?))))
}

fn simple_rule(info: &FrameInfo) -> Option<FrameRule> {
    let &CfaRule::RegisterAndOffset { register: base, offset } = info.row.cfa() else { return None };
    let rule_of = |register: Register| info.row.register(gimli::Register(register.0.into()));
    if info.is_signal_frame || rule_of(Register::SP).is_some() {
        return None;
    }
    let return_address = match info.row.register(info.return_address) {
        Some(RegisterRule::Offset(offset)) => ReturnAddress::AtCfa(offset.try_into().ok()?),
        None | Some(RegisterRule::SameValue) => {
            ReturnAddress::InRegister(register(info.return_address).filter(|&column| column != Register::IP)?)
        }
        Some(_) => return None,
    };
    let mut saved = [0; arch::SAVED_REGISTERS];
    for (slot, register) in saved.iter_mut().zip(arch::CALLEE_SAVED) {
        *slot = match rule_of(register) {
            None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => 0,
            Some(RegisterRule::Offset(offset)) if offset != 0 => offset.try_into().ok()?,
            Some(_) => return None,
        };
    }
    Some(FrameRule { base: register(base)?, offset: offset.try_into().ok()?, return_address, saved })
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
    let return_address = register(info.return_address)?;
    // A link register needs no rule to hold the caller's address.
    let finds_caller = return_address != Register::IP || recoveries.iter().any(|(target, _)| *target == Register::IP);
    finds_caller.then_some(ComplexRule { cfa, recoveries, return_address, is_signal_frame: info.is_signal_frame })
}
