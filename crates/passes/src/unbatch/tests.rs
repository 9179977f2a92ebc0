//! Whenever the analysis says that examples are independent, each one alone gives its own part of the batch's answer.

mod generator;

use std::sync::Arc;

use fastrand::Rng;
use itertools::Itertools;
use tfport_ir::op::{Binary, Combiner, Compare, Reduce};
use tfport_ir::{Builder, Composite, Composites, Diagnostic, Dim, Fold, Graph, Op, Result, Type, Value};
use tfport_runtime::{Folder, Limits, Plan, Session};
use tfport_tensor::{DType, Tensor};

use self::generator::random_graphs;
use super::{Batching, Joined, Part, Relation};

const GRAPHS: u64 = 2000;
/// The inputs' parts, in the order of [`inputs`].
const PARTS: [Part; 8] = [
    Part::Examples,
    Part::Examples,
    Part::Examples,
    Part::Values(4),
    Part::Splits,
    Part::Indices,
    Part::Values(5),
    Part::Shape(5),
];

fn folder() -> Arc<dyn Fold> {
    Arc::new(Folder::new(Limits::default()))
}

fn inputs(b: &mut Builder) -> [Value; 8] {
    let mut input = |name: &str, rows: Dim, rest: &[usize]| {
        b.input(name, Type::tensor(DType::I64, [rows].into_iter().chain(rest.iter().map(|&size| size.into()))))
    };
    [
        input("flag", Dim::named("batch"), &[]),
        input("count", Dim::named("batch"), &[]),
        input("pair", Dim::named("batch"), &[2]),
        input("values", Dim::named("values"), &[]),
        input("splits", Dim::named("splits"), &[]),
        input("indices", Dim::named("entries"), &[2]),
        input("cells", Dim::named("entries"), &[]),
        input("shape", 2usize.into(), &[]),
    ]
}

fn analyse(graph: &Graph) -> Result<Batching> {
    let ragged = Composite::Ragged { values: "values".into(), splits: "splits".into() };
    let sparse = Composite::Sparse { indices: "indices".into(), values: "cells".into(), shape: "shape".into() };
    Batching::of(graph, &Composites { by_user: vec![ragged, sparse], by_signature: Vec::new() }, &folder())
}

/// The numbers are small, so that sizes and positions often fit by chance.
struct Example {
    flag: i64,
    count: i64,
    pair: [i64; 2],
    values: Vec<i64>,
    cells: Vec<i64>,
}

impl Example {
    /// The two features are equally long, as the analysis takes them to be where they are combined.
    fn random(random: &mut Rng) -> Self {
        let length = random.usize(..3);
        let mut small = || random.i64(0..3);
        Self {
            flag: small() % 2,
            count: small(),
            pair: [small(), small()],
            values: (0..length).map(|_| small()).collect(),
            cells: (0..length).map(|_| small()).collect(),
        }
    }
}

fn feed(examples: &[Example]) -> Vec<Tensor> {
    let all = |part: fn(&Example) -> Vec<i64>| examples.iter().flat_map(part).collect_vec();
    let matrix = |cells: Vec<i64>| Tensor::new(&[cells.len() / 2, 2], cells).unwrap();
    let splits = (0..=examples.len()).map(|end| examples[..end].iter().map(|e| e.values.len() as i64).sum::<i64>());
    let indices = (0..).zip(examples).flat_map(|(row, e)| (0..e.cells.len() as i64).flat_map(move |at| [row, at]));
    vec![
        Tensor::vector(all(|e| vec![e.flag])),
        Tensor::vector(all(|e| vec![e.count])),
        matrix(all(|e| e.pair.into())),
        Tensor::vector(all(|e| e.values.clone())),
        Tensor::vector(splits.collect()),
        matrix(indices.collect()),
        Tensor::vector(all(|e| e.cells.clone())),
        Tensor::vector(vec![examples.len() as i64, 2]),
    ]
}

fn graph_with(output: impl FnOnce(&mut Builder, [Value; 8]) -> Result<Value>) -> Graph {
    let mut b = Builder::new(folder());
    let inputs = inputs(&mut b);
    let output = output(&mut b, inputs).unwrap();
    b.finish(vec![("y".into(), output)])
}

fn session(graph: &Graph) -> Session {
    Session::new(Arc::new(Plan::new(graph, Limits::default()).unwrap()))
}

/// Whether `whole` is `parts`, end to end on an axis; or with no axis, each of them.
fn is_made_of(whole: &Tensor, parts: &[Tensor], axis: Option<usize>) -> bool {
    let Some(axis) = axis else { return parts.iter().all(|part| part == whole) };
    folder().fold(&Op::Concat(axis), parts).is_ok_and(|joined| joined[0] == *whole)
}

/// How many batches were compared with their examples; `None` if the analysis does not call those independent.
fn compare(graph: &Graph, seed: u64) -> Option<usize> {
    let batching = analyse(graph).ok().filter(|batching| batching.parts() == PARTS)?;
    let axis = batching.output_axes().ok()?[0];
    let mut original = session(graph);
    // Sizes that cannot agree show when the batch is given one, and that is a refusal too.
    let mut specialised = session(&batching.one_example(&folder()).ok()?);
    let mut random = Rng::with_seed(seed);
    // A node that mixes examples but gives only its shape to the output may fail on one example. That is no answer.
    let has_mixed_node = batching.relations.iter().flatten().any(|relation| matches!(relation, Relation::Mixed(_)));
    let mut compared = 0;
    for _ in 0..8 {
        let examples = (0..random.usize(2..5)).map(|_| Example::random(&mut random)).collect_vec();
        let Ok(together) = original.run(&feed(&examples)) else { continue };
        // A server runs the original on each request, and Vespa runs the graph for one example.
        for session in [&mut original, &mut specialised] {
            let alone = examples.chunks(1).map(|example| Ok(session.run(&feed(example))?.remove(0)));
            let alone: Result<Vec<_>> = alone.collect();
            if alone.is_err() && has_mixed_node {
                continue;
            }
            assert!(
                alone.as_ref().is_ok_and(|alone| is_made_of(&together[0], alone, axis)),
                "seed {seed}: {together:?} is not {alone:?}\n{graph}{:?}",
                feed(&examples)
            );
        }
        compared += 1;
    }
    Some(compared)
}

#[test]
fn examples_that_are_called_independent_are() {
    let first = std::env::var("TFPORT_SEED").map_or(0, |seed| seed.parse().unwrap());
    let mut refused = 0;
    let mut accepted = Vec::new();
    for seed in first..first + GRAPHS {
        for graph in random_graphs(seed) {
            match compare(&graph, seed) {
                None => refused += 1,
                Some(0) => {}
                Some(_) => accepted.push(graph.nodes().map(|(_, node)| node.op.name()).collect_vec()),
            }
        }
    }
    println!("{} graphs were accepted and compared, and {refused} refused", accepted.len());
    assert!(refused > GRAPHS / 2 && accepted.len() as u64 > GRAPHS / 4);
    let ops = "While ListStack Segment SegmentIds Where EmbeddingBag RaggedGather RaggedRange SparseFillEmptyRows";
    for op in ops.split(' ') {
        assert!(accepted.iter().any(|ops| ops.iter().any(|name| name == op)), "no graph with {op} was compared");
    }
}

fn is_refused(output: impl FnOnce(&mut Builder, [Value; 8]) -> Result<Value>) -> bool {
    analyse(&graph_with(output)).unwrap().output_axes().is_err()
}

#[test]
fn a_running_sum_over_the_batch_does_not_number_its_rows() {
    assert!(is_refused(|b, [flag, count, ..]| {
        let sessions = b.cumsum(flag, 0, true)?;
        let rows = b.size(flag, 0)?;
        b.emit(Op::Segment(Reduce::Sum), &[count, sessions, rows])
    }));
}

#[test]
fn the_first_entry_of_an_empty_row_belongs_to_another_example() {
    assert!(is_refused(|b, [_, _, _, values, splits, ..]| {
        b.slice_at(splits, 0, 0, -1).and_then(|starts| b.gather(values, starts, 0))
    }));
}

#[test]
fn positions_in_a_narrow_type_wrap_around_into_other_examples() {
    assert!(is_refused(|b, [flag, ..]| {
        let positions = b.size(flag, 0).and_then(|rows| b.iota(rows))?;
        let wrapped = b.cast(positions, DType::U8).and_then(|narrow| b.cast(narrow, DType::I32))?;
        b.gather(flag, wrapped, 0)
    }));
    assert!(is_refused(|b, [flag, ..]| {
        let distinct = b.emit_many(Op::Unique, &[flag])?;
        let wrapped = b.cast(distinct[1], DType::U8).and_then(|narrow| b.cast(narrow, DType::I32))?;
        b.gather(distinct[0], wrapped, 0)
    }));
}

/// Whether requests may be joined with no check of their own, if the model asserts that `bounded` is at most 9.
fn joins_plainly(bounded: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> bool {
    let mut b = Builder::new(folder());
    let x = b.input("x", Type::tensor(DType::I64, [Dim::named("batch")]));
    let (value, most) = (bounded(&mut b, x).unwrap(), b.int(9));
    b.less_equal(value, most).and_then(|fits| b.assert(fits, "it is too large")).unwrap();
    let y = b.add(x, x).unwrap();
    Joined::of(&b.finish(vec![("y".into(), y)]), &Composites::default(), &folder()).unwrap().is_plain()
}

#[test]
fn a_check_of_each_example_does_not_keep_requests_apart() {
    assert!(joins_plainly(|_, x| Ok(x)));
    assert!(joins_plainly(|b, x| b.reduce(Reduce::Max, x, &[0], false)));
}

#[test]
fn a_check_of_the_batch_as_a_whole_is_made_on_each_request() {
    assert!(!joins_plainly(|b, x| b.reduce(Reduce::Min, x, &[0], false)));
    assert!(!joins_plainly(|b, x| b.reduce(Reduce::Sum, x, &[0], false)));
    assert!(!joins_plainly(|b, x| b.size(x, 0)));
}

#[test]
fn a_signature_states_features_that_no_use_shows_and_that_may_not_fit() {
    let mut b = Builder::new(folder());
    let values = inputs(&mut b)[3];
    let graph = b.finish(vec![("y".into(), values)]);
    let ragged = |splits: &str| Composite::Ragged { values: "values".into(), splits: splits.into() };
    let parts = |by_user, by_signature| super::input_parts(&graph, &Composites { by_user, by_signature }, &folder());
    assert_eq!(parts(vec![], vec![]).unwrap()[3..5], [Part::Examples; 2]);
    assert_eq!(parts(vec![], vec![ragged("gone"), ragged("splits")]).unwrap()[3..5], PARTS[3..5]);
    assert!(parts(vec![ragged("gone")], vec![]).is_err());
}
