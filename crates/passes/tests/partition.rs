//! The two parts of a graph, one after the other, give the answers of the whole.

use std::sync::Arc;

use tfport_ir::op::{Binary, Unary};
use tfport_ir::{Builder, Fold, Graph, Op, Type};
use tfport_passes::partition::{Partition, trained};
use tfport_runtime::{Folder, Limits, Plan, Session};
use tfport_tensor::{DType, Tensor};

fn folder() -> Arc<dyn Fold> {
    Arc::new(Folder::new(Limits::default()))
}

fn run(graph: &Graph, feed: &[Tensor]) -> Vec<Tensor> {
    Session::new(Arc::new(Plan::new(graph, Limits::default()).unwrap())).run(feed).unwrap()
}

/// `float(abs(id)) * weights + bias`
fn scaled_ids(weights: usize) -> Graph {
    let mut b = Builder::new(folder());
    let id = b.input("id", Type::fixed(DType::I32, &[1]));
    let bias = b.input("bias", Type::fixed(DType::F32, &[1]));
    let size = b.unary(Unary::Abs, id).unwrap();
    let float = b.cast(size, DType::F32).unwrap();
    let weights = b.constant(Tensor::vector((0..weights).map(|at| at as f32).collect()));
    let scaled = b.binary(Binary::Mul, float, weights).unwrap();
    let score = b.binary(Binary::Add, scaled, bias).unwrap();
    b.finish(vec![("score".into(), score)])
}

#[test]
fn the_parts_meet_at_the_first_value_that_can_cross() {
    let graph = scaled_ids(3);
    let partition = Partition::by_rule(
        &graph,
        |_, node| node.op == Op::Unary(Unary::Abs),
        |value, _| graph.ty(value).dtype.is_float(),
    );
    let [crossing] = partition.crossing()[..] else { panic!("one value crosses") };
    assert_eq!(graph.node(crossing.node).op, Op::Cast(DType::F32));

    let first = partition.first_graph(&folder(), &["size".into()], |_, value| Ok(value)).unwrap();
    let second = partition.second_graph(&folder(), &[("size".into(), graph.ty(crossing).clone())]).unwrap();
    let names: Vec<_> = second.inputs().iter().map(|(name, _)| name.as_str()).collect();
    assert_eq!(names, ["bias", "size"]);

    let feed = [Tensor::vector(vec![-2i32]), Tensor::vector(vec![0.5f32])];
    let size = run(&first, &feed).remove(0);
    assert_eq!(run(&second, &[feed[1].clone(), size]), run(&graph, &feed));
}

#[test]
fn a_few_floats_are_no_trained_weights() {
    let is_trained = |graph: Graph| trained(&graph).contains(graph.output_values()[0].node);
    assert!(!is_trained(scaled_ids(16)));
    assert!(is_trained(scaled_ids(17)));
}
