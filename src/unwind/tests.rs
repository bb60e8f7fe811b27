//! The walker and the mirror against stacks that are built by hand.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::rules::Rule;
use super::walk::MAX_FRAMES;
use super::*;
use crate::model::{FrameRule, Register, Registers, ReturnAddress, StackEnd};
use crate::record::StackChange;

const TOP: u64 = 0x7000_0000;
const ROOT: u64 = 0x1000;
const VANISHED: u64 = 0x2000;
const UNKNOWN: u64 = 0x3000;
const LEAF_WITH_LINK: u64 = 0x4000;
/// Stands in for a link register.
const LINK: Register = Register(3);
const CHUNK: u64 = StackChange::CHUNK_BYTES as u64;

/// The function at `ROOT + n` has a frame of a size that follows from n. Odd ones chain the frame pointer.
struct Functions;

fn frame_size(address: u64) -> u64 {
    16 + (address - ROOT) / 4 * 400
}

impl RuleSource for Functions {
    fn step(&mut self, site: Site) -> Result<Step, Miss> {
        let rule = match site.address {
            ROOT => Rule::Root,
            VANISHED => Rule::Vanished { otherwise: None },
            UNKNOWN => Rule::FramePointer,
            LEAF_WITH_LINK => Rule::Frame(FrameRule {
                offset: 0,
                return_address: ReturnAddress::InRegister(LINK),
                ..FrameRule::ENTRY
            }),
            address if !(ROOT..ROOT + 16).contains(&address) => return Err(Miss::Unmapped),
            address if address % 2 == 1 => Rule::Frame(FrameRule::FRAME_POINTER),
            address => Rule::Frame(FrameRule {
                offset: frame_size(address) as i32,
                return_address: ReturnAddress::AtCfa(-8),
                ..FrameRule::ENTRY
            }),
        };
        Ok(Step { rule, is_guess: false })
    }

    fn may_be_return_address(&mut self, address: u64) -> bool {
        (ROOT..ROOT + 16).contains(&address)
    }
}

/// A thread's memory, and the sampler's side of the mirror.
#[derive(Default)]
struct Thread {
    words: BTreeMap<u64, u64>,
    sent: BTreeMap<u64, Vec<u8>>,
    sequence: u32,
}

impl Thread {
    /// Lays out the calls, root first, over whatever earlier calls left.
    fn call(&mut self, chain: &[u64]) -> Registers {
        let (mut sp, mut fp) = (TOP - 64, 0);
        for pair in chain.windows(2) {
            self.words.insert(sp - 8, pair[0]);
            if pair[1] % 2 == 1 {
                self.words.insert(sp - 16, std::mem::replace(&mut fp, sp - 16));
            }
            sp -= frame_size(pair[1]);
        }
        let mut registers = Registers::default();
        for (register, value) in [(Register::IP, chain[chain.len() - 1]), (Register::SP, sp), (Register::FP, fp)] {
            registers.set(register, value);
        }
        registers
    }

    fn send_change(&mut self, sp: u64, mirror: &mut Mirror) {
        self.sequence += 1;
        let (range, mut chunks, mut changed) = (sp / CHUNK * CHUNK..TOP, Vec::new(), Vec::new());
        self.sent = self.sent.split_off(&range.start);
        for (index, start) in range.clone().step_by(CHUNK as usize).enumerate() {
            let word = |at| self.words.get(&at).copied().unwrap_or(0_u64).to_ne_bytes();
            let bytes: Vec<u8> = (start..start + CHUNK).step_by(8).flat_map(word).collect();
            if self.sent.insert(start, bytes.clone()).as_ref() != Some(&bytes) {
                chunks.push(index as u16);
                changed.extend(bytes);
            }
        }
        let (sequence, is_fresh) = (self.sequence, self.sequence == 1);
        mirror.apply(&StackChange {
            sequence,
            is_fresh,
            range,
            chunks: &chunks,
            bytes: &changed,
            ..Default::default()
        });
    }
}

#[derive(Default)]
struct Observer {
    mirror: Mirror,
    walk: Walk,
}

impl Observer {
    fn sample(&mut self, thread: &mut Thread, chain: &[u64]) -> (Vec<u64>, StackEnd, usize) {
        let registers = thread.call(chain);
        self.sample_at(thread, registers)
    }

    fn sample_at(&mut self, thread: &mut Thread, registers: Registers) -> (Vec<u64>, StackEnd, usize) {
        thread.send_change(registers.sp(), &mut self.mirror);
        let outcome = self.walk.run(registers, &self.mirror, &mut Functions).unwrap();
        self.mirror.settle();
        (self.walk.frames().iter().map(|frame| frame.site.address).collect(), outcome.end, outcome.reused)
    }
}

#[test]
fn a_caller_that_changed_under_an_equal_frame_is_not_reused() {
    let (mut thread, mut observer) = (Thread::default(), Observer::default());
    let (first, second) = ([0, 4, 14, 14, 14, 2].map(|n| ROOT + n), [0, 6, 14, 14, 14, 2].map(|n| ROOT + n));
    observer.sample(&mut thread, &first);
    assert_eq!(observer.sample(&mut thread, &first), (first.to_vec(), StackEnd::Root, 6));
    assert_eq!(observer.sample(&mut thread, &second), (second.to_vec(), StackEnd::Root, 1));
}

#[test]
fn after_a_missed_change_only_the_leaf_is_trusted() {
    let (mut thread, mut observer) = (Thread::default(), Observer::default());
    let chain = [ROOT, ROOT + 4, ROOT + 2];
    observer.sample(&mut thread, &chain);
    thread.sequence += 1;
    assert_eq!(observer.sample(&mut thread, &chain), (vec![ROOT + 2], StackEnd::BytesRanOut, 0));
}

#[test]
fn a_walk_ends_at_the_depth_limit_and_at_a_caller_in_no_code() {
    let deep: Vec<u64> = [ROOT].into_iter().chain([ROOT + 2; MAX_FRAMES + 5]).collect();
    let (frames, end, _) = Observer::default().sample(&mut Thread::default(), &deep);
    assert_eq!((frames.len(), end), (MAX_FRAMES, StackEnd::DepthLimit));
    let (frames, end, _) = Observer::default().sample(&mut Thread::default(), &[ROOT + 99, ROOT + 2]);
    assert_eq!((frames, end), (vec![ROOT + 2], StackEnd::NoRule));
}

#[test]
fn a_leaf_whose_code_is_gone_never_loses_its_caller() {
    let walk_with_leaf = |function: u64| {
        let (mut thread, mut observer) = (Thread::default(), Observer::default());
        let mut registers = thread.call(&[ROOT, ROOT + 5, ROOT + 7, function]);
        registers.set(Register::IP, VANISHED);
        thread.send_change(registers.sp(), &mut observer.mirror);
        let end = observer.walk.run(registers, &observer.mirror, &mut Functions).unwrap().end;
        (Vec::from_iter(observer.walk.frames().iter().map(|frame| frame.site.address)), end)
    };
    assert_eq!(walk_with_leaf(ROOT + 9), (vec![ROOT, ROOT + 5, ROOT + 7, VANISHED], StackEnd::Root));
    assert_eq!(walk_with_leaf(ROOT + 8), (vec![VANISHED], StackEnd::NoRule));
}

#[test]
fn a_frame_pointer_that_may_lead_past_a_caller_marks_the_stack() {
    let (mut thread, mut observer) = (Thread::default(), Observer::default());
    let mut walk_with_leaf = |function: u64| {
        let mut registers = thread.call(&[ROOT, ROOT + 5, ROOT + 7, function]);
        registers.set(Register::IP, UNKNOWN);
        observer.sample_at(&mut thread, registers)
    };
    let whole = (vec![ROOT, ROOT + 5, ROOT + 7, UNKNOWN], StackEnd::Root, 0);
    assert_eq!(walk_with_leaf(ROOT + 9), whole);
    assert_eq!(walk_with_leaf(ROOT + 8), (vec![ROOT, ROOT + 5, UNKNOWN], StackEnd::MaySkip, 0));
    assert_eq!(walk_with_leaf(ROOT + 9), whole);
}

#[test]
fn a_return_address_in_a_register_is_read_again_for_each_sample() {
    let (mut thread, mut observer) = (Thread::default(), Observer::default());
    for caller in [ROOT + 4, ROOT + 6] {
        let mut registers = thread.call(&[ROOT, caller]);
        registers.set(LINK, caller);
        registers.set(Register::IP, LEAF_WITH_LINK);
        assert_eq!(observer.sample_at(&mut thread, registers).0, [ROOT, caller, LEAF_WITH_LINK]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, cases: 100, ..Default::default() })]

    /// Each step returns from some calls, swaps one caller for another of its size, and makes new calls.
    #[test]
    fn reused_frames_always_give_the_true_stack(
        steps in prop::collection::vec((0..6_usize, any::<prop::sample::Index>(), prop::collection::vec(4..16_u64, 0..8)), 1..30)
    ) {
        let (mut thread, mut observer, mut chain) = (Thread::default(), Observer::default(), vec![ROOT, ROOT + 4]);
        for (returns, swapped, calls) in steps {
            chain.truncate(chain.len().saturating_sub(returns).max(2));
            let swapped = 1 + swapped.index(2 * chain.len());
            if let Some(address) = chain.get_mut(swapped) { *address ^= 2; }
            chain.extend(calls.iter().map(|n| ROOT + n));
            let (frames, end, _) = observer.sample(&mut thread, &chain);
            prop_assert_eq!((frames, end), (chain.clone(), StackEnd::Root));
        }
    }
}
