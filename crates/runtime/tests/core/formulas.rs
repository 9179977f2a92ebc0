//! Functions of elements give the same bits in one step as in many.

use std::sync::Arc;

use itertools::Itertools;
use tfport_ir::op::{Binary, Reduce, Unary};
use tfport_ir::{Builder, Dim, Graph, Op, Origin, Result, Type, Value};
use tfport_runtime::{Folder, Limits, Plan, Profile, Session, Tensor};
use tfport_tensor::DType;

use crate::assert_fails;

const UNARIES: [Unary; 6] = [Unary::Neg, Unary::Sigmoid, Unary::Tanh, Unary::Log1p, Unary::Relu, Unary::Sign];
const BINARIES: [Binary; 6] = [Binary::Add, Binary::Sub, Binary::Mul, Binary::Div, Binary::Min, Binary::Max];

fn builder() -> Builder {
    Builder::new(Arc::new(Folder::new(Limits::default())))
}

fn session(graph: &Graph) -> Session {
    Session::new(Plan::new(graph, Limits::default()).unwrap().into())
}

fn floats(random: &mut fastrand::Rng, shape: &[usize]) -> Tensor {
    Tensor::new(shape, (0..shape.iter().product()).map(|_: usize| 4.0 * random.f32() - 2.0).collect()).unwrap()
}

/// Random functions of operands that broadcast in every way. With `apart`, a bitcast and back follows each.
fn graph(seed: u64, inputs: &[Tensor], apart: bool) -> Result<Graph> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut b = builder();
    let typed = |tensor: &Tensor| Type::tensor(DType::F32, tensor.shape().iter().map(|&size| Dim::from(size)));
    let mut values = inputs.iter().zip(0..).map(|(x, at)| b.input(&format!("x{at}"), typed(x))).collect_vec();
    let wide = values.remove(0);
    let width = inputs[0].shape()[2] as i64 / 3;
    let mut outputs = Vec::new();
    for _ in 0..40 {
        let mut operand = || values[values.len() - 1 - random.usize(..values.len()).min(random.usize(..values.len()))];
        let (x, y) = (operand(), operand());
        let mut value: Value = match random.u8(..12) {
            0 => {
                let first = random.i64(0..=2 * width);
                b.slice_at(wide, 2, first, first + if random.bool() { width } else { 1 })?
            }
            1 => b.reduce_all_axes(Reduce::Max, x)?,
            2..6 => b.unary(UNARIES[random.usize(..6)], x)?,
            _ => b.binary(BINARIES[random.usize(..6)], x, y)?,
        };
        if apart {
            value =
                b.emit(Op::Bitcast(DType::I32), &[value]).and_then(|bits| b.emit(Op::Bitcast(DType::F32), &[bits]))?;
        }
        values.push(value);
        if random.u8(..4) == 0 {
            outputs.push((format!("y{}", outputs.len()), value));
        }
    }
    Ok(b.finish(outputs))
}

#[test]
fn random_formulas_equal_their_single_steps() -> Result<()> {
    let mut steps = [0; 2];
    for seed in 0..120 {
        let mut random = fastrand::Rng::with_seed(seed);
        let width = [1, 3, 16, 50, 300, 1100][seed as usize % 6];
        let [rows, lines] = [random.usize(..7), random.usize(1..3 + 600 / width)];
        let shapes: [&[usize]; 7] =
            [&[rows, lines, 3 * width], &[], &[width], &[lines, 1], &[rows, 1, width], &[1, 1], &[rows, lines, width]];
        let inputs = shapes.map(|shape| floats(&mut random, shape));
        let mut results = Vec::new();
        for (apart, steps) in [false, true].into_iter().zip(&mut steps) {
            let mut profile = Profile::default();
            results.push(session(&graph(seed, &inputs, apart)?).run_profiled(&inputs, &mut profile)?);
            *steps += profile.steps().iter().filter(|step| step.primitive != "Bitcast").count();
        }
        for (joined, single) in results[0].iter().zip_eq(&results[1]) {
            let is_same = |(a, b): (&f32, &f32)| a == b || a.is_nan() && b.is_nan();
            assert_eq!(joined.shape(), single.shape(), "seed {seed}");
            assert!(joined.as_slice()?.iter().zip(single.as_slice()?).all(is_same), "seed {seed}");
        }
    }
    assert!(5 * steps[0] < 4 * steps[1], "too little was joined: {steps:?}");
    Ok(())
}

#[test]
fn shapes_that_do_not_fit_are_blamed_on_the_node_where_they_meet() -> Result<()> {
    let mut b = builder();
    let [x, y] = ["x", "y"].map(|name| b.input(name, Type::tensor(DType::F32, [Dim::fresh()])));
    b.set_origin(Origin::new("sum", "AddV2"));
    let sum = b.add(x, y)?;
    b.set_origin(Origin::new("squashed", "Tanh"));
    let squashed = b.unary(Unary::Tanh, sum)?;
    let inputs = [2, 3].map(|length| Tensor::vector(vec![1f32; length]));
    assert_fails(session(&b.finish(vec![("y".into(), squashed)])).run(&inputs), "do not broadcast\n  node: sum");
    Ok(())
}
