use proptest::prelude::*;

use super::dominators::dominators;
use super::*;
use crate::dotnet::testing::{damaged, seeded};
use crate::gcdump::tests::{graph_of, sample_file};
use crate::gcdump::{Graph, NodeId, names};

/// A static holds a list of nodes that each have a string. A local variable sees the second node.
fn linked_list(length: u32) -> Graph {
    let mut graph = graph_of(&[
        (names::ROOT, 0, &[1, 2]),
        (names::LOCALS, 0, &[6]),
        (names::STATICS, 0, &[3]),
        ("[static var App.Cache.Head]", 0, &[4]),
    ]);
    let (node, text) = (graph.add_type("App.Node", ""), graph.add_type("System.String", ""));
    for index in 0..length {
        graph.add_reference(5 + 2 * index);
        graph.add_reference(4 + 2 * (index + 1).min(length - 1));
        graph.add_node(node, 32);
        graph.add_node(text, 100);
    }
    graph
}

#[test]
fn a_long_list_is_retained_once_and_has_one_short_path() {
    let graph = linked_list(300_000);
    let contents = contents_with_retained_sizes(&graph);
    let rows: Vec<_> = contents.types.iter().map(|row| (row.name, row.count, row.retained_bytes)).collect();
    assert_eq!(rows, [("System.String", 300_000, 30_000_000), ("App.Node", 300_000, 39_600_000)]);

    let found = paths(&graph, &["System.String"]);
    assert_eq!((found.len(), found[0].count), (1, 300_000));
    assert_eq!(found[0].path, ["[static var App.Cache.Head]", "App.Node (a chain of them)", "System.String"]);
}

#[test]
fn a_local_variable_takes_nothing_from_what_a_static_retains() {
    let graph = graph_of(&[
        (names::ROOT, 0, &[1, 2]),
        (names::LOCALS, 0, &[3]),
        (names::STATICS, 0, &[4]),
        ("Closure", 24, &[5]),
        ("Shelf", 24, &[5]),
        ("List", 1000, &[]),
    ]);
    let contents = contents_with_retained_sizes(&graph);
    let retained = |name| contents.types.iter().find(|row| row.name == name).unwrap().retained_bytes;
    assert_eq!([retained("Shelf"), retained("Closure")], [1024, 24]);
}

#[test]
fn a_run_of_types_is_folded_only_when_it_repeats() {
    let chain = |types: &[&str]| {
        let next: Vec<[NodeId; 1]> = (1..types.len() as NodeId).chain([0]).map(|next| [next]).collect();
        let nodes: Vec<_> = types.iter().zip(&next).map(|(&name, next)| (name, 24, next.as_slice())).collect();
        paths(&graph_of(&nodes), &["Leaf"]).remove(0).path.join(" ")
    };
    assert_eq!(chain(&["R", "A", "B", "A", "B", "A", "B", "Leaf"]), "R A B (the last 2 steps repeat) Leaf");
    assert_eq!(chain(&["R", "List", "A", "List", "Leaf"]), "R List A List Leaf");
    let distinct: Vec<String> = (0..100).map(|index| format!("T{index}")).chain(["Leaf".into()]).collect();
    assert!(chain(&distinct.iter().map(String::as_str).collect::<Vec<_>>()).ends_with("T63 … Leaf"));
}

#[test]
fn growth_names_the_path_that_grew_and_not_the_largest() {
    let heap = |leaked: &[NodeId]| {
        let mut nodes: Vec<(&str, u64, &[NodeId])> = vec![(names::ROOT, 0, &[1, 2]), ("Big", 24, &[3])];
        nodes.extend([("Leak", 24, leaked), ("Text", 9000, &[])]);
        nodes.extend(leaked.iter().map(|_| ("Text", 50, [].as_slice())));
        graph_of(&nodes)
    };
    let grown = growth(&heap(&[4]), &heap(&[4, 5, 6]), None, 10);
    assert_eq!((grown.tables[0].grew[0].name.as_str(), grown.tables[0].grew[0].change), ("Text", 100.0));
    let rows: Vec<_> = grown.paths.iter().map(|it| (it.now.path.join(" "), it.added_count, it.added_bytes)).collect();
    assert_eq!(rows, [("Leak Text".to_owned(), 2, 100)]);
}

#[test]
fn objects_without_a_root_are_counted_and_say_so() {
    let mut graph = graph_of(&[(names::ROOT, 0, &[]), ("Text", 30, &[]), ("Owner", 24, &[1]), ("Ring", 24, &[3])]);
    adopt_unreachable(&mut graph);
    assert_eq!(paths(&graph, &["Text"])[0].path, ["[no root in the file]", "Owner", "Text"]);
    assert_eq!(paths(&graph, &["Ring"])[0].count, 1);
}

#[test]
fn types_are_found_as_people_type_them() {
    let all =
        ["Shop.Cart", "Shop.Cart[]", "Shop.Cart+Line", "System.Collections.Generic.List<Shop.Cart>", "System.Int32[]"];
    let graph = graph_of(&all.map(|name| (name, 24, [].as_slice())));
    let contents = contents(&graph);
    for (typed, index) in [
        ("cart", 0),
        (" Shop.Cart ", 0),
        ("Cart[]", 1),
        ("Cart.Line", 2),
        ("List", 3),
        ("List<Cart>", 3),
        ("System.Collections.Generic.List`1[Shop.Cart]", 3),
        ("int[]", 4),
    ] {
        assert_eq!(select_types(&contents, typed).unwrap(), [all[index]], "{typed}");
    }
    assert!(select_types(&contents, "Other.Cart").is_err());
    assert_eq!(select_types(&contents, "Card").unwrap_err().0[0], "Shop.Cart");
}

fn reached_without(graph: &Graph, removed: NodeId) -> Vec<bool> {
    let mut is_reached = vec![false; graph.node_count()];
    let mut todo = vec![graph.root];
    while let Some(node) = todo.pop() {
        if node != removed && !std::mem::replace(&mut is_reached[node as usize], true) {
            todo.extend(graph.references_of(node));
        }
    }
    is_reached
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_dominator_is_a_node_without_which_another_is_lost(
        references in prop::collection::vec(prop::collection::vec(0..12_u32, 0..4), 12),
    ) {
        let graph = graph_of(&references.iter().map(|targets| ("T", 24, targets.as_slice())).collect::<Vec<_>>());
        let tree = dominators(&graph);
        for (holder, &removed) in tree.nodes.iter().enumerate() {
            let is_reached = reached_without(&graph, removed);
            for (number, &node) in tree.nodes.iter().enumerate() {
                let mut above = std::iter::successors(Some(number), |&it| (it > 0).then(|| tree.dominator[it] as usize));
                prop_assert_eq!(above.any(|it| it == holder), !is_reached[node as usize]);
            }
        }
    }

    #[test]
    fn no_damaged_snapshot_panics(file in damaged(sample_file())) {
        fuzz(&file);
    }
}
