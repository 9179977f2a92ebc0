//! What shape inference claims must be what a run gives.

use std::sync::Arc;

use fastrand::Rng;
use tfport::{DType, Tensor};
use tfport_ir::op::{Binary, Reduce};
use tfport_ir::{Builder, Dim, Op, Result, Type, Value};
use tfport_runtime::{Folder, Limits, Plan, Session};

/// A size or a position: a small number, or one computed from the shape of `x`.
fn integer(b: &mut Builder, rng: &mut Rng, x: Value) -> Result<Value> {
    let number = b.int(rng.i64(-3..4));
    let size = b.size(x, rng.usize(..b.rank(x)?.max(1)))?;
    match rng.u8(..7) {
        0 => b.add(size, number),
        1 => b.sub(number, size),
        2 => b.min(size, number),
        3 => b.with_number(Binary::FloorDiv, size, rng.u8(1..4)),
        4 => Ok(size),
        _ => Ok(number),
    }
}

fn step(b: &mut Builder, rng: &mut Rng, x: Value, other: Value) -> Result<Value> {
    let (rank, first, second) = (b.rank(x)?, integer(b, rng, other)?, integer(b, rng, x)?);
    let axis = rng.usize(..rank.max(1));
    match rng.u8(..8) {
        0 | 1 => b.emit(Op::Slice { axis, step: [1, 1, 2, -1, -2][rng.usize(..5)] }, &[x, first, second]),
        2 => b.reshape_from(x, &[first, second]),
        3 => b.concat(&[x, other], axis),
        4 => b.add(x, other),
        5 => b.reduce(Reduce::Sum, x, &[axis], true),
        6 => {
            let amounts = b.shape_from(&[first, second].repeat(rank))?;
            let operands = [x, b.reshape_to(amounts, &[-1, 2])?, b.zero(DType::F32)?];
            b.emit(Op::Pad, &operands)
        }
        _ => {
            let repeats = b.shape_from(&[first, second])?;
            b.emit(Op::Tile, &[x, repeats])
        }
    }
}

/// Builds the same random steps on inputs of the given sizes, and gives each step's value and inferred shape.
fn run(seed: u64, dims: [Dim; 2], x: &Tensor) -> Result<Vec<Tensor>> {
    let (mut rng, mut b) = (Rng::with_seed(seed), Builder::new(Arc::new(Folder::new(Limits::default()))));
    let mut values = vec![b.input("x", Type::tensor(DType::F32, dims))];
    for _ in 0..3 {
        let other = values[rng.usize(..values.len())];
        values.push(step(&mut b, &mut rng, values[values.len() - 1], other)?);
    }
    let shapes: Vec<_> = values.iter().map(|&value| b.shape(value)).collect::<Result<_>>()?;
    let graph = b.finish(values.into_iter().chain(shapes).map(|value| (String::new(), value)).collect());
    Session::new(Arc::new(Plan::new(&graph, Limits::default())?)).run(std::slice::from_ref(x))
}

#[test]
fn symbolic_and_fixed_sizes_give_the_same_tensors() {
    let mut compared = 0;
    for seed in 0..5000 {
        let shape = [seed as usize % 4, 1 + seed as usize / 4 % 3];
        let x = Tensor::new(&shape, (0..shape[0] * shape[1]).map(|at| at as f32).collect()).unwrap();
        // A graph that fails with its sizes known may skip the failing node where it has symbols.
        let Ok(fixed) = run(seed, shape.map(Dim::from), &x) else { continue };
        assert_eq!(run(seed, ["rows", "columns"].map(Dim::named), &x).as_ref(), Ok(&fixed), "seed {seed}");
        let (values, shapes) = fixed.split_at(fixed.len() / 2);
        for (value, shape) in values.iter().zip(shapes) {
            assert!(value.shape().iter().map(|&size| size as i64).eq(shape.to_i64s().unwrap()), "seed {seed}");
        }
        compared += 1;
    }
    assert!(compared > 1000, "only {compared} graphs were valid");
}
