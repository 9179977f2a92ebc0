//! What the kernels give lies in the ranges that the graph promises.

use std::sync::Arc;

use fastrand::Rng;
use itertools::Itertools;
use tfport_ir::facts::ranges::{Assumptions, Range, Ranges};
use tfport_ir::op::{Binary, Compare, Reduce, Unary};
use tfport_ir::{Builder, Op, Type, Value};
use tfport_runtime::{Folder, Limits, Plan, Session};
use tfport_tensor::{DType, Tensor};

fn builder() -> Builder {
    Builder::new(Arc::new(Folder::new(Limits::default())))
}

#[test]
fn a_hashed_or_checked_id_is_inside_its_table() {
    let mut b = builder();
    let id = b.input("id", Type::fixed(DType::I64, &[3]));
    let bucket = b.with_number(Binary::FloorMod, id, 10).unwrap();
    let [zero, ten] = [0, 10].map(|number| b.int(number));
    let clauses = [b.less_equal(zero, id).unwrap(), b.less(id, ten).unwrap()];
    let checked = b.and(clauses[0], clauses[1]).and_then(|is_inside| b.select(is_inside, id, zero)).unwrap();
    let next = b.with_number(Binary::Add, id, 1).unwrap();
    let graph = b.finish([bucket, checked, next].map(|value| (format!("{value:?}"), value)).into());
    let ranges = Ranges::new(&graph, &Assumptions::default());
    let found = graph.output_values().into_iter().map(|value| ranges.of(value)).collect_vec();
    assert_eq!(found, [Range::new(0, 9), Range::new(0, 9), Range::of_type(DType::I64)]);
}

fn vector(random: &mut Rng, dtype: DType) -> Tensor {
    let edges = [i64::MIN, i64::MAX, i32::MIN.into(), i32::MAX.into(), -128, 127, 255, -1, 0];
    let is_extreme = random.bool();
    let value = |_| if is_extreme { edges[random.usize(..edges.len())] } else { random.i64(-4..9) };
    Tensor::from_i64s(dtype, &[3], &(0..3).map(value).collect_vec()).unwrap()
}

fn step(b: &mut Builder, random: &mut Rng, x: Value) -> tfport_ir::Result<Value> {
    use Binary::*;
    let binaries =
        [Add, Sub, Mul, Div, FloorDiv, FloorMod, TruncMod, Pow, Min, Max, And, Or, Xor, ShiftLeft, ShiftRight];
    let reduce = random.choice([Reduce::Sum, Reduce::Mean, Reduce::Prod, Reduce::Min, Reduce::Max]).unwrap();
    let other = b.constant(vector(random, b.dtype(x)));
    let [left, right] = if random.bool() { [x, other] } else { [other, x] };
    match random.u8(..10) {
        0 => b.cast(x, random.choice([DType::I8, DType::U8, DType::I32, DType::I64, DType::U64]).unwrap()),
        1 => b.unary(random.choice([Unary::Abs, Unary::Neg, Unary::Sign, Unary::Relu6, Unary::Not]).unwrap(), x),
        2 => b.reduce(reduce, x, &[0], true),
        3 => b.emit(Op::Cumulative { reduce, axis: 0, exclusive: random.bool(), reverse: false }, &[x]),
        4 => {
            let condition = b.compare(random.choice([Compare::Less, Compare::LessEqual]).unwrap(), left, right)?;
            if random.bool() { b.select(condition, x, other) } else { b.select(condition, other, x) }
        }
        _ => b.binary(random.choice(binaries).unwrap(), left, right),
    }
}

#[test]
fn every_result_lies_in_its_range() {
    let mut checked = 0;
    for seed in 0..2000 {
        let mut random = Rng::with_seed(seed);
        let mut b = builder();
        let dtype = random.choice([DType::I8, DType::U8, DType::I32, DType::I64]).unwrap();
        let mut values = vec![b.input("x", Type::fixed(dtype, &[3]))];
        for _ in 0..4 {
            values.extend(step(&mut b, &mut random, values[values.len() - 1]));
        }
        let graph = b.finish(values.iter().map(|&value| (format!("{value:?}"), value)).collect());
        let mut session = Session::new(Arc::new(Plan::new(&graph, Limits::default()).unwrap()));
        let Ok(results) = session.run(&[vector(&mut random, dtype)]) else { continue };
        let ranges = Ranges::new(&graph, &Assumptions::default());
        for (value, result) in graph.output_values().into_iter().zip(results) {
            let actual = Range::of_constant(&result.into()).unwrap();
            assert!(actual.is_within(ranges.of(value)), "seed {seed}: {value:?} is {actual:?}\n{graph}");
            checked += 1;
        }
    }
    assert!(checked > 5000, "only {checked} values were checked");
}
