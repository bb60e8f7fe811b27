use proptest::prelude::*;

use super::encoding::{is_gcdump, put_compressed, take_compressed};
use super::*;

/// Node 0 is the root. Each node is a type, a size and its references.
pub fn graph_of(nodes: &[(&str, u64, &[NodeId])]) -> Graph {
    let mut graph = Graph::default();
    graph.add_type("UNDEFINED", "");
    for &(name, size, references) in nodes {
        let type_id = graph.add_type(name, if size == 0 { "" } else { "App.dll" });
        for &target in references {
            graph.add_reference(target);
        }
        graph.add_node(type_id, size);
    }
    graph
}

fn sample() -> Snapshot {
    let graph = graph_of(&[
        (names::ROOT, 0, &[1]),
        ("Zoë.𝒳+<>c", 24, &[2, 3, 4, 1]),
        ("System.Byte[]", 32, &[]),
        ("System.Byte[]", 40, &[]),
        ("System.Byte[]", 2_000_000, &[]),
    ]);
    let origin = Origin {
        tool: "ucollect".into(),
        host: "web-1".into(),
        process: "Shop".into(),
        pid: 7,
        taken: "2026-01-02T03:04:05Z".parse().ok(),
        log: "a line".into(),
        is_sampled: false,
    };
    Snapshot { graph, origin }
}

pub fn sample_file() -> Vec<u8> {
    let mut file = Vec::new();
    write(&sample(), &[0, 0x1000], &mut file).unwrap();
    file
}

#[test]
fn a_snapshot_comes_back_as_it_was_written() {
    assert!(is_gcdump(&sample_file()));
    assert_eq!(read(sample_file().as_slice()).unwrap(), sample());
}

#[test]
fn every_cut_is_an_error_that_says_so() {
    let file = sample_file();
    for length in 0..file.len() {
        assert!(matches!(read(&file[..length]), Err(ReadError::Cut)), "{length} of {} bytes", file.len());
    }
}

#[test]
fn names_are_spelled_as_in_c_sharp() {
    assert_eq!(names::from_runtime("A.Map`2+Entry[System.Int32[,],B+<>c][]"), "A.Map+Entry<System.Int32[,],B+<>c>[]");
    assert_eq!(names::from_file("[]c<System.Char[]>[] (Bytes > 10K)"), "<>c<System.Char[]>[]");
    assert_eq!([1000, 1001, 9999, 10_000, 2_000_000_000].map(names::size_class), [0, 1, 1, 2, 6]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn numbers_of_every_length_come_back(value: i32, shift in 0..32) {
        let mut bytes = Vec::new();
        put_compressed(&mut bytes, value >> shift);
        let mut rest = bytes.as_slice();
        prop_assert_eq!(take_compressed(&mut rest), Some(value >> shift));
        prop_assert!(rest.is_empty());
    }
}
