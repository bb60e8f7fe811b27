//! Damaged traces get a result or a clear refusal, within a cap on memory and on CPU time.

use std::fs;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::*;

const V6_HEADER: &[u8] = b"Nettrace\0\0\0\0\x06\0\0\0\0\0\0\0";

/// Exceeding either cap kills the command, and a panic exits with 101.
#[track_caller]
fn capped(bytes: &[u8], command: &[&str]) -> Finished {
    fs::write("bad.nettrace", bytes).unwrap();
    let mut capped = cmd!["prlimit", "--as=536870912", "--cpu=10", ucollect_path(), command[0], "bad.nettrace"];
    let finished = run(capped.args(&command[1..]));
    assert!(matches!(finished.status, 0 | 1), "{finished:?}");
    assert!(finished.status == 0 || finished.stderr.contains("\nfix: "), "{finished:?}");
    finished
}

fn real_trace() -> (Vec<u8>, usize) {
    let mut shop = Process::ready(managed("Shop", 10).command(["600", "go"]));
    let profiles = "dotnet-common,cpu-sampling";
    let mut recording = Recording::start(args!["-p", shop.pid(), "--profile", profiles, "--providers", "Shop-Orders"]);
    sh("touch go");
    shop.wait_for("burst done");
    shop.run_for(2.5);
    let samples = recording.stop().all_samples().len();
    (fs::read("out.nettrace").unwrap(), samples)
}

#[test]
fn what_is_not_a_trace_is_refused_with_a_fix() {
    isolated(|| {
        let future = b"Nettrace\0\0\0\0\x63\0\0\0\0\0\0\0";
        let endless_name = b"Nettrace\x14\0\0\0!FastSerialization.1\x05\x05\x01\x04\0\0\0\x04\0\0\0\xff\xff\xff\x7f";
        let endless_block = [V6_HEADER, b"\xff\xff\xff\x01"].concat();
        let program = fs::read(native("busy.c")).unwrap();
        for bytes in [&b""[..], b"Nettrace", &program, future, endless_name, &endless_block] {
            assert_contains(&capped(bytes, &["report"]).expect_status(1).stderr, "bad.nettrace");
        }
    });
}

#[test]
fn a_trace_cut_anywhere_gives_up_its_whole_blocks() {
    isolated(|| {
        let (trace, samples) = real_trace();
        let recovered = |length: usize| {
            let _ = fs::remove_file("folded");
            capped(&trace[..length], &["convert", "--format", "folded", "-o", "folded"]);
            let folded = fs::read_to_string("folded").unwrap_or_default();
            folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum::<usize>()
        };

        let mut counts: Vec<_> = (1..=60).map(|part| recovered(trace.len() * part / 60 - 1)).collect();
        assert!(counts.is_sorted(), "{counts:?}");
        assert_eq!(counts.last(), Some(&samples));
        counts.dedup();
        assert_within("steps from none to all", counts.len(), 3..);
    });
}

#[test]
fn a_trace_with_random_damage_never_crashes_a_reader() {
    isolated(|| {
        let (trace, _) = real_trace();
        let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[6; 32]);
        for round in 0..200 {
            let mut damaged = trace.clone();
            for _ in 0..=round % 8 {
                let at = random.next_u32() as usize % (trace.len() - 8);
                let junk = if round % 3 == 0 { u64::MAX } else { random.next_u64() }.to_le_bytes();
                let length = 1 + random.next_u32() as usize % 8;
                damaged[at..at + length].copy_from_slice(&junk[..length]);
            }
            let _ = fs::remove_file("converted");
            match ["folded", "speedscope", "pprof", "html"].get(round % 7) {
                Some(format) => capped(&damaged, &["convert", "--format", format, "-o", "converted"]),
                None => capped(&damaged, &["report"]),
            };
        }
    });
}
