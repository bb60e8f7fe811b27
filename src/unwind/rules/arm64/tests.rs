//! The rules for arm64, against what its compiler and assembler make. These run on any machine.

use std::fs;

use gimli::{CfaRule, RegisterRule};
use proptest::prelude::*;

use super::code::{Instruction, InstructionReader};
use super::*;
use crate::binary::fixtures::{Workshop, seeded, symbols};
use crate::binary::{Binary, FrameInfo, Symbol};
use crate::model::arch::arm64::{self as arch, ENTRY_RULE, FP, LR, SP};
use crate::model::{FileOffset, FrameRule, JitMethod, Register, ReturnAddress};
use crate::unwind::rules::step::Position::{self, AfterCall, Interrupted};

fn assemble(source: &str) -> Vec<u8> {
    let shop = Workshop::new(&format!(
        "aarch64-linux-gnu-as -march=armv8.5-a -o a.o <<'END'\n{source}\nEND\naarch64-linux-gnu-objcopy -O binary a.o a.bin"
    ));
    fs::read(shop.path("a.bin")).unwrap()
}

/// A frame whose record of frame pointer and return address lies `record` bytes from the CFA.
fn frame(base: Register, offset: i32, record: i32) -> FrameRule {
    FrameRule { base, offset, return_address: ReturnAddress::AtCfa(record + 8), saved: [record, 0, 0, 0, 0, 0] }
}

/// Whether a traced rule leads where the table does. The table may name a slot whose value is in a register too.
fn agrees(traced: &FrameRule, table: &FrameInfo) -> Option<bool> {
    let &CfaRule::RegisterAndOffset { register: base, offset } = table.row.cfa() else { return None };
    let slot = |column| match table.row.register(column) {
        Some(RegisterRule::Offset(offset)) => Some(offset as i32),
        None => Some(0),
        _ => None,
    };
    let (return_slot, fp_slot) = (slot(table.return_address)?, slot(gimli::AArch64::X29)?);
    let is_same_cfa = match traced.base {
        traced_base if u16::from(traced_base.0) == base.0 => i64::from(traced.offset) == offset,
        FP => traced.offset == -fp_slot,
        _ => return None,
    };
    let is_same_return = match traced.return_address {
        ReturnAddress::AtCfa(at) => at == return_slot || return_slot == 0,
        ReturnAddress::InRegister(_) => true,
    };
    Some(is_same_cfa && is_same_return && (fp_slot == 0 || [0, fp_slot].contains(&traced.saved[0])))
}

/// Compares `trace` with the tables, wherever a thread can be in every `step`th function of the C library.
#[track_caller]
fn compare(
    shop: &Workshop,
    step: usize,
    least_percent: usize,
    trace: impl Fn(&Binary, &Symbol, u64, Position) -> Option<FrameRule>,
) {
    let mut binary = shop.open("app");
    let (mut places, mut agreed, mut differences) = (0, 0, Vec::new());
    // The tables of these leave out the two words that the PLT has pushed.
    let functions = symbols(&shop.path("app")).into_iter().filter(|it| !it.name.starts_with("_dl_runtime_"));
    for function in functions.step_by(step) {
        for at in (function.start.0..function.start.0 + function.size).step_by(4) {
            let Some(table) = binary.frame_info(FileOffset(at)) else { continue };
            let (at, position) = match InstructionReader::new(&binary).instruction(at) {
                Some(Instruction::Call) => (at + 4, AfterCall),
                // Padding.
                Some(Instruction::Clobber([None, None])) => continue,
                _ => (at, Interrupted),
            };
            places += 1;
            let traced = trace(&binary, &function, at, position);
            match traced.and_then(|traced| agrees(&traced, &table)) {
                Some(true) => agreed += 1,
                Some(false) => {
                    differences.push(format!("{}+{:#x}: {traced:?}", function.name, at - function.start.0));
                }
                None => {}
            }
        }
    }
    let shown: Vec<_> = differences.iter().step_by(differences.len() / 20 + 1).collect();
    let summary = format!("{places} places, {agreed} agree, {} differ: {shown:#?}", differences.len());
    assert!(places > 5000 && agreed * 100 >= places * least_percent, "{summary}");
    assert!(differences.len() * 10_000 <= places * 5, "{summary}");
}

#[test]
fn traced_code_agrees_with_the_tables_of_the_c_library() {
    let shop = Workshop::new("aarch64-linux-gnu-gcc -O2 -static -o app app.c");
    compare(&shop, 7, 85, |binary, function, at, position| {
        (at < function.start.0 + function.size).then(|| trace_code(binary, at, position))?
    });
    compare(&shop, 7, 70, |binary, function, at, _| {
        trace_from_entry(binary, function.start.0..function.start.0 + function.size, at)
    });
    compare(&shop, 5, 2, |binary, _, at, position| {
        (position == AfterCall).then(|| trace_from_nearby_entry(binary, at))?
    });
}

#[test]
fn the_link_register_serves_until_it_is_saved_and_once_it_is_restored() {
    let code = assemble("paciasp; stp x29, x30, [sp, -32]!; mov x29, sp; bl .; ldp x29, x30, [sp], 32; autiasp; ret");
    let trace = |index: u64, position| trace_code(&&*code, 4 * index, position).unwrap();
    assert_eq!([0, 1, 5, 6].map(|index| trace(index, Interrupted)), [ENTRY_RULE; 4]);
    assert_eq!([trace(2, Interrupted), trace(3, Interrupted), trace(4, AfterCall)], [frame(SP, 32, -32); 3]);
    assert_eq!(arch::code_address(0x003a_ffff_8123_4560), 0xffff_8123_4560);
}

#[test]
fn stubs_are_traced_to_their_last_jump_and_doubtful_code_has_no_rule() {
    let rules = |source: &str| {
        let code = assemble(source);
        Vec::from_iter((0..code.len() as u64).step_by(4).map(|at| trace_code(&&*code, at, Interrupted)))
    };
    assert_eq!(rules("ldr x11, .+16; br x11"), [Some(ENTRY_RULE); 2]);
    assert_eq!(rules("adrp x16, .; ldr x17, [x16, 8]; add x16, x16, 8; br x17"), [Some(ENTRY_RULE); 4]);
    // A jump table.
    assert_eq!(rules("ldrb w0, [x1, x0]; adr x1, .; add x0, x1, w0, sxtb 2; br x0"), [None; 4]);
    // A call that never returns, and then the next function.
    assert_eq!(rules("bl .; stp x29, x30, [sp, -16]!; ldp x29, x30, [sp], 16; ret")[0], None);
    assert_eq!(rules("b ."), [None]);
}

#[test]
fn landmarks_calls_and_plt_entries_are_known_by_their_bytes() {
    let code = assemble("nop; nop; mov x8, 139; svc 0; nop; ldp x1, x0, [sp], 16; blr x1; blraa x1, x2; b .");
    let found = |test: fn(&dyn crate::model::Memory, u64) -> bool| {
        Vec::from_iter((0..10).filter(|index| test(&&*code, 4 * index)))
    };
    assert_eq!(found(is_signal_return), [2, 3]);
    assert_eq!(found(is_musl_thread_start), [7]);
    assert_eq!(found(follows_call), [7, 8]);

    let entry = "bti c; .inst 0xb0000010; ldr x17, [x16, 24]; add x16, x16, 24; br x17; nop";
    let plt = assemble(&format!("{entry}; {entry}; nop"));
    let bytes_at = |offset: u64| plt.get(offset as usize..)?.first_chunk().copied();
    assert_eq!(
        [24, 32, 40, 44].map(|at| arch::plt_entry(at, 0, bytes_at)),
        [Some(24..44), Some(24..44), Some(24..44), None]
    );
    assert_eq!(arch::plt_slots(0x5018, &plt[24..44]), [0x6018]);
}

/// Asserts that unwind info and the instructions lead to the same caller from every instruction.
#[track_caller]
fn assert_info_matches(source: &str, epilogs: &[(u32, u32)], codes: &[u8]) {
    let code = assemble(source);
    let header = (code.len() as u32 / 4) | (epilogs.len() as u32) << 22 | (codes.len() as u32 / 4) << 27;
    let scopes = epilogs.iter().map(|(start, first_code)| start | first_code << 22);
    let mut info: Vec<u8> = [header].into_iter().chain(scopes).flat_map(u32::to_le_bytes).collect();
    info.extend(codes);
    assert_eq!(trim(&[&info[..], &[0xff; 8]].concat()), Some(&info[..]));
    assert_eq!(arch::runtime_function([64, 8], |_| Some(header)).unwrap().end as usize, 64 + code.len());

    let function = Function { range: 0..code.len() as u64, unwind_info: &info };
    for at in function.range.clone().step_by(4) {
        let from_info = function.rule(at, Interrupted, &code[at as usize..]).unwrap();
        let traced = [trace_from_entry(&&*code, function.range.clone(), at), trace_code(&&*code, at, Interrupted)];
        let is_saved_too = |rule: &FrameRule| (rule.base, rule.offset) == (from_info.base, from_info.offset);
        let is_leaf = |rule: &FrameRule| rule.return_address == ReturnAddress::InRegister(LR);
        let is_match = |rule: &FrameRule| *rule == from_info || (is_leaf(rule) && is_saved_too(rule));
        assert!(traced.iter().flatten().any(is_match), "at {at}: {from_info:?}, but {traced:?}");
    }
}

#[test]
fn unwind_codes_cover_prologs_epilogs_and_tail_calls() {
    assert_info_matches(
        "stp x29, x30, [sp, -48]!; stp x19, x20, [sp, 32]; mov x29, sp; bl .; cbz x0, 1f
         ldp x19, x20, [sp, 32]; ldp x29, x30, [sp], 48; ret
         1: ldp x19, x20, [sp, 32]; ldp x29, x30, [sp], 48; ldr x2, [x11]; br x2",
        &[(5, 1), (8, 1)],
        &[0xe1, 0xc8, 0x04, 0x85, 0xe4, 0xe4, 0xe4, 0xe4],
    );
    assert_info_matches(
        "sub sp, sp, 1024; stp x29, x30, [sp, 16]; add x29, sp, 16; bl .; sub sp, sp, x0; bl .
         sub sp, x29, 16; ldp x29, x30, [sp, 16]; add sp, sp, 1024; ret",
        &[(6, 0)],
        &[0xe2, 0x02, 0x42, 0xc0, 0x40, 0xe4, 0xe4, 0xe4],
    );
}

#[test]
fn a_single_epilog_ends_its_function_and_a_later_part_has_no_prolog() {
    let rule = |codes: [u8; 4], first_code: u32, at| {
        let header = 6 | 1 << 21 | first_code << 22 | 1 << 27;
        let info = [header.to_le_bytes(), codes].concat();
        Function { range: 0..24, unwind_info: &info }.rule(at, Interrupted, &[]).unwrap()
    };
    let (pushed, chained) = (frame(SP, 16, -16), frame(FP, 16, -16));
    let whole = [0, 4, 8, 12, 16, 20].map(|at| rule([0xe1, 0x81, 0xe4, 0xe4], 1, at));
    assert_eq!(whole, [ENTRY_RULE, pushed, chained, chained, pushed, ENTRY_RULE]);
    assert_eq!(rule([0xe5, 0xe1, 0x81, 0xe4], 2, 0), chained);
}

/// A method at 0x100 that saves its frame record and calls, with a funclet, as the runtime lays it out.
pub fn jit_method() -> (Vec<u8>, JitMethod) {
    let mut memory = vec![0; 0x200];
    let mut put = |at: usize, bytes: &[u8]| memory[at..][..bytes.len()].copy_from_slice(bytes);
    put(0xf8, &0x40_u64.to_le_bytes());
    put(0x58, &77_u64.to_le_bytes());
    put(0x60, &[2_u32, 0x80, 0x100, 0x94, 0x110].map(u32::to_le_bytes).concat());
    put(0x180, &[5, 0, 0x60, 8, 0xe1, 0x81, 0xe4, 0xe4]);
    put(0x190, &[4, 0, 0x20, 8, 0x83, 0xe4, 0xe4, 0xe4]);
    (memory, JitMethod { start: 0x100, size: 0x24, method_id: 77, module_id: 0, is_dynamic: false, name: "".into() })
}

#[test]
#[cfg(target_arch = "aarch64")]
fn jit_rules_cover_the_main_body_and_funclets() {
    let (memory, method) = jit_method();
    let unwind = crate::unwind::rules::JitUnwind::read(&&*memory, &method).unwrap();
    let rules = [0, 8, 0x14, 0x18, 0x24].map(|at| unwind.rule(at, Interrupted));
    assert_eq!(rules, [Some(ENTRY_RULE), Some(frame(FP, 16, -16)), Some(ENTRY_RULE), Some(frame(SP, 32, -32)), None]);
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_bytes_are_read_without_a_panic(bytes in prop::collection::vec(any::<u8>(), 0..300), length in 0..99_u64) {
        for at in (0..bytes.len() as u64).step_by(4) {
            for position in [Interrupted, AfterCall] {
                trace_code(&&*bytes, at, position);
                Function { range: 0..length, unwind_info: &bytes[at as usize..] }.rule(at % 64, position, &bytes);
            }
            trace_from_entry(&&*bytes, 0..300, at);
            trace_from_nearby_entry(&&*bytes, at);
        }
    }
}
