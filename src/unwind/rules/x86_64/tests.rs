//! Tables and traced instructions are two independent witnesses of a frame, so each checks the other.

use std::path::Path;

use iced_x86::{FlowControl, Mnemonic};
use proptest::prelude::*;

use super::code::InstructionReader;
use super::code::follows_call;
use super::simulate::{trace_from_entry, trace_from_nearby_entry};
use super::trace_code;
use crate::binary::fixtures::{Workshop, framework_file, open, seeded, symbols};
use crate::binary::{Binary, Symbol};
use crate::model::{FileOffset, FrameRule, JitMethod, Register, Registers};
use crate::unwind::rules::{JitUnwind, Position, Rule, Step, for_binary, fuzz};

fn frame(offset: i32, saved_fp: i32) -> Option<FrameRule> {
    Some(FrameRule { offset, saved: [saved_fp, 0, 0, 0, 0, 0], ..FrameRule::ENTRY })
}

/// Every place in a function where a thread can be found.
fn places(binary: &Binary, function: &Symbol) -> Vec<(u64, Position)> {
    let (mut code, mut at, mut places) = (InstructionReader::new(binary), function.start.0, Vec::new());
    while at < function.start.0 + function.size
        && let Some(instruction) = code.instruction(at)
    {
        if !matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3) {
            places.push((at, Position::Interrupted));
        }
        at = instruction.next_ip();
        if matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall)
            && instruction.mnemonic() == Mnemonic::Call
        {
            places.push((at, Position::AfterCall));
        }
    }
    places
}

#[derive(Debug, Default)]
struct Comparison {
    places: usize,
    agreed: usize,
    differences: Vec<String>,
}

/// Compares the tables with `trace` in every `step`th function.
fn compare(
    path: &Path,
    step: usize,
    trace: impl Fn(&Binary, &Symbol, u64, Position) -> Option<FrameRule>,
) -> Comparison {
    let (mut binary, mut comparison) = (open(path), Comparison::default());
    for function in symbols(path).iter().step_by(step) {
        binary.symbol(function.start);
        for (at, position) in places(&binary, function) {
            let Some(Step { rule: Rule::Frame(table), is_guess: false }) =
                for_binary(&mut binary, FileOffset(at), position)
            else {
                continue;
            };
            comparison.places += 1;
            let Some(traced) = trace(&binary, function, at, position) else { continue };
            // The same frame can be told from either pointer, if the frame pointer is chained.
            let is_chained = |rule: FrameRule| rule.saved[0] == -16;
            let agrees = if traced.base == table.base {
                traced.offset == table.offset
            } else {
                is_chained(traced) && is_chained(table)
            };
            if agrees && (traced.saved[0] == table.saved[0] || traced.saved[0] == 0) {
                comparison.agreed += 1;
            } else {
                let offset = at - function.start.0;
                comparison
                    .differences
                    .push(format!("{}+{offset:#x} ({at:#x}) {position:?}: {table:?}, but {traced:?}", function.name));
            }
        }
    }
    comparison
}

impl Comparison {
    #[track_caller]
    fn assert(&self, least_agreed_percent: usize, most_differences_in_10_000: usize) {
        let shown =
            self.differences.iter().step_by(self.differences.len() / 20 + 1).cloned().collect::<Vec<_>>().join("\n");
        let summary =
            format!("{} places, {} agree, {} differ:\n{shown}", self.places, self.agreed, self.differences.len());

        assert!(self.places > 10_000 && self.agreed * 100 >= self.places * least_agreed_percent, "{summary}");
        assert!(self.differences.len() * 10_000 <= self.places * most_differences_in_10_000, "{summary}");
    }
}

#[test]
fn ready_to_run_rules_match_what_every_prolog_and_epilog_does() {
    for major in [8, 10] {
        let from_entry = |binary: &Binary, function: &Symbol, at, _| {
            trace_from_entry(binary, function.start.0..function.start.0 + function.size, at)
        };
        compare(&framework_file(major, "System.Text.Json.dll"), 5, from_entry).assert(90, 0);
    }
}

#[test]
fn traced_code_agrees_with_the_tables_of_the_c_library() {
    let shop = Workshop::new("gcc -O2 -static -o app app.c");
    compare(&shop.path("app"), 5, |binary, _, at, position| trace_code(binary, at, position)).assert(85, 5);
    let from_nearby = |binary: &Binary, _: &Symbol, at, position| {
        (position == Position::AfterCall).then(|| trace_from_nearby_entry(binary, at))?
    };
    compare(&shop.path("app"), 2, from_nearby).assert(2, 0);
}

#[test]
fn stubs_are_traced_to_their_last_jump() {
    let trace = |code: &[u8], at| trace_code(&code, at, Position::Interrupted);
    // mov r10, [rip]; jmp [rip]
    assert_eq!(trace(&[0x4c, 0x8b, 0x15, 0, 0, 0, 0, 0xff, 0x25, 0, 0, 0, 0], 0), frame(8, 0));
    // push rdx; mov rax, [rax + 16]; pop rdx; jmp rax
    let resolve = [0x52, 0x48, 0x8b, 0x40, 0x10, 0x5a, 0xff, 0xe0];
    assert_eq!([0, 1, 5, 6].map(|at| trace(&resolve, at)), [8, 16, 16, 8].map(|offset| frame(offset, 0)));
}

#[test]
fn doubtful_code_has_no_rule() {
    // add rax, rdx; jmp rax: a jump table.
    let table: &[u8] = &[0x48, 0x01, 0xd0, 0xff, 0xe0];
    assert_eq!([0, 3].map(|at| trace_code(&table, at, Position::Interrupted)), [None; 2]);
    // call abort; then the next function: push rbp; pop rbp; ret.
    let fatal: &[u8] = &[0xe8, 0, 1, 0, 0, 0x55, 0x5d, 0xc3];
    assert_eq!(trace_code(&fatal, 0, Position::Interrupted), None);
    assert_eq!(trace_code(&fatal, 5, Position::AfterCall), None);
    assert_eq!(trace_code(&fatal, 6, Position::Interrupted), frame(16, -16));
    // jmp to itself.
    assert_eq!(trace_code(&&[0xeb, 0xfe][..], 0, Position::Interrupted), None);
}

#[test]
fn return_addresses_follow_calls_of_every_form() {
    let calls: [&[u8]; 5] = [
        &[0xe8, 1, 2, 3, 4],
        &[0xff, 0xd0],
        &[0x41, 0xff, 0x53, 8],
        &[0xff, 0x15, 1, 2, 3, 4],
        &[0xff, 0x94, 0x24, 1, 2, 3, 4],
    ];
    for call in calls {
        assert!(follows_call(&call, call.len() as u64), "{call:x?}");
        assert!(!follows_call(&call, call.len() as u64 - 1), "{call:x?}");
    }
    assert!(!follows_call(&&[0xff, 0xe0][..], 2));
}

#[test]
fn a_signal_frame_restores_the_interrupted_registers() {
    let mut registers = Registers::default();
    registers.set(Register::SP, 0x1000);
    let caller = super::landmarks::signal_frame().step(&registers, &Some).unwrap();
    let slot = |index: i32| 0x1000 + (std::mem::offset_of!(libc::ucontext_t, uc_mcontext) + 8 * index as usize) as u64;
    assert_eq!([caller.ip(), caller.sp(), caller.fp()], [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP].map(slot));
    assert_eq!(caller.get(Register(3)), Some(slot(libc::REG_RBX)));
}

#[test]
fn entry_points_are_roots_with_or_without_tables() {
    let shop = Workshop::new(
        "gcc -O2 -o glibc app.c; musl-gcc -O2 -static -o musl app.c; gcc -O2 -shared -fPIC -e exported -o lib app.c",
    );
    let is_root = |file, function| {
        matches!(
            for_binary(&mut shop.open(file), shop.offset_of(file, function), Position::Interrupted),
            Some(Step { rule: Rule::Root, .. })
        )
    };
    assert!(is_root("glibc", "_start") && is_root("musl", "_start"));
    assert!(!is_root("glibc", "main") && !is_root("musl", "puts") && !is_root("lib", "exported"));
}

/// A method at 0x100 that pushes rbp and takes 32 bytes, with a funclet that takes 8, as the runtime lays it out.
pub fn jit_method() -> (Vec<u8>, JitMethod) {
    let mut memory = vec![0; 0x200];
    let mut put = |at: usize, bytes: &[u8]| memory[at..][..bytes.len()].copy_from_slice(bytes);
    put(0xf8, &0x40_u64.to_le_bytes());
    put(0x58, &77_u64.to_le_bytes());
    put(0x60, &[2_u32, 0x80, 0x8d, 0x100, 0x8d, 0x93, 0x110].map(u32::to_le_bytes).concat());
    put(0x100, &[0x55, 0x48, 0x83, 0xec, 0x20, 0xff, 0xd0, 0x48, 0x83, 0xc4, 0x20, 0x5d, 0xc3]);
    put(0x10d, &[0x50, 0x48, 0x83, 0xc4, 0x08, 0xc3]);
    put(0x180, &[1, 5, 2, 0, 5, 0x32, 1, 0x50]);
    put(0x190, &[1, 1, 1, 0, 1, 0x02]);
    (memory, JitMethod { start: 0x100, size: 0x13, method_id: 77, module_id: 0, is_dynamic: false, name: "".into() })
}

#[test]
fn jit_rules_cover_the_prolog_the_epilog_and_funclets() {
    let (memory, method) = jit_method();
    let unwind = JitUnwind::read(&&*memory, &method).unwrap();
    let expected =
        [(0, 8, 0), (1, 16, -16), (5, 48, -16), (7, 48, -16), (11, 16, -16), (12, 8, 0), (13, 8, 0), (14, 16, 0)];
    for (at, offset, saved_fp) in expected {
        assert_eq!(unwind.rule(at, Position::Interrupted), frame(offset, saved_fp), "at {at}");
    }
    assert_eq!(unwind.rule(13, Position::AfterCall), frame(48, -16));
    assert_eq!(unwind.rule(0x13, Position::Interrupted), None);
}

#[test]
fn a_code_header_of_another_method_is_not_believed() {
    let (memory, method) = jit_method();
    assert!(JitUnwind::read(&&*memory, &JitMethod { method_id: 78, ..method.clone() }).is_none());
    assert!(JitUnwind::read(&&*memory, &JitMethod { size: 0x40, ..method }).is_none());
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_code_is_traced_without_a_panic(bytes in prop::collection::vec(any::<u8>(), 0..300)) {
        fuzz(&bytes);
    }

    #[test]
    fn damaged_code_headers_never_panic(bytes in crate::binary::fixtures::damaged(jit_method().0)) {
        fuzz(&bytes);
    }
}
