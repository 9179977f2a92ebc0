use std::collections::BTreeSet;

use tfport_ordered_type::Renamer;

#[test]
fn a_long_perceptron_alternates_two_names() {
    let mut renamer = Renamer::new();
    let (mut axes, mut edges) = (renamer.axes(1), Vec::new());
    for _ in 0..50_000 {
        let layer = renamer.axes(2);
        edges.push(renamer.equal([(axes[axes.len() - 1], layer[0])], 1));
        axes.extend(layer);
    }
    let naming = renamer.solve();
    assert!(edges.iter().all(|&edge| !naming.needs_rename(edge)));
    assert_eq!(axes.iter().map(|&axis| naming.name(axis)).collect::<BTreeSet<_>>(), BTreeSet::from(["d0", "d1"]));
}

#[test]
fn the_cheapest_edge_of_a_conflict_is_renamed() {
    let mut renamer = Renamer::new();
    let (input, layer, sum) = (renamer.axes(1), renamer.axes(2), renamer.axes(1));
    let edges = [(input[0], layer[0], 9), (input[0], sum[0], 1), (layer[1], sum[0], 9)];
    let edges = edges.map(|(a, b, cost)| renamer.equal([(a, b)], cost));
    let naming = renamer.solve();
    assert_eq!(edges.map(|edge| naming.needs_rename(edge)), [false, true, false]);
}

#[test]
fn a_hard_order_costs_a_rename_and_a_preference_does_not() {
    let mut renamer = Renamer::new();
    let (first, second, free) = (renamer.ordered_axes(2), renamer.ordered_axes(2), renamer.axes(2));
    let crossed = renamer.equal([(first[0], second[1]), (first[1], second[0])], 1);
    let straight = renamer.equal([(first[0], free[0]), (first[1], free[1])], 1);
    renamer.prefer_order(free[1], free[0]);
    let other = renamer.axes(2);
    renamer.prefer_order(other[1], other[0]);
    let naming = renamer.solve();
    assert!(naming.needs_rename(crossed) && !naming.needs_rename(straight));
    assert!(naming.name(other[1]) < naming.name(other[0]));
}

#[test]
fn random_graphs_keep_every_hard_constraint() {
    let mut random = fastrand::Rng::with_seed(11);
    for _ in 0..200 {
        let mut renamer = Renamer::new();
        let mut operation = |ordered| match ordered {
            true => (true, renamer.ordered_axes(random.usize(1..13))),
            false => (false, renamer.axes(random.usize(1..5))),
        };
        let operations: Vec<_> = (0..20).map(|number| operation(number % 3 == 0)).collect();
        let all: Vec<_> = operations.iter().flat_map(|(_, axes)| axes.clone()).collect();
        let mut pair = || (all[random.usize(..all.len())], all[random.usize(..all.len())]);
        let edges: Vec<_> =
            (0..60).map(|_| [pair(), pair()]).zip(0..).map(|(p, c)| (p, renamer.equal(p, c % 4))).collect();
        (0..30).map(|_| pair()).for_each(|(a, b)| renamer.prefer_order(a, b));
        let apart = pair();
        renamer.different(apart.0, apart.1);
        let naming = renamer.solve();
        assert_eq!(naming.name(apart.0) == naming.name(apart.1), apart.0 == apart.1);
        for (ordered, axes) in &operations {
            let names: Vec<_> = axes.iter().map(|&axis| naming.name(axis)).collect();
            assert_eq!(names.iter().collect::<BTreeSet<_>>().len(), names.len());
            assert!(!ordered || names.is_sorted(), "{names:?}");
        }
        for (pairs, edge) in edges {
            assert_eq!(naming.needs_rename(edge), pairs.iter().any(|&(a, b)| naming.name(a) != naming.name(b)));
        }
    }
}
