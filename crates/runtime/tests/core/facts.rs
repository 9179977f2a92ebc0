//! The kernels do what the primitives' facts say.

use std::sync::Arc;

use tfport_ir::facts::Axes;
use tfport_ir::op::Reduce;
use tfport_ir::{Builder, Fold, Op, Type};
use tfport_runtime::{Folder, Limits};
use tfport_tensor::{DType, Tensor};

/// Rows of shape `[3, 1, 4]`, whose elements all differ and are in no order.
fn rows(numbers: std::ops::Range<i64>) -> Tensor {
    let count = numbers.clone().count();
    Tensor::new(&[count, 3, 1, 4], (numbers.start * 12..numbers.end * 12).map(|at| 100 + at * 7 % 37).collect())
        .unwrap()
}

/// Primitives that work along one axis, each with its operands after the first.
fn along(axis: usize) -> Vec<(Op, Vec<Tensor>)> {
    let mut order = vec![0, 1, 2, 3];
    order.swap(axis, 3);
    vec![
        (Op::Unsqueeze(axis), vec![]),
        (Op::Transpose(order), vec![]),
        (Op::Slice { axis, step: 2 }, vec![Tensor::scalar(0i64), Tensor::scalar(i64::MAX)]),
        (Op::Gather { axis, batch_dims: 0 }, vec![Tensor::vector(vec![0i64, 0])]),
        (Op::Reduce { reduce: Reduce::Sum, axes: vec![axis], keep_dims: false }, vec![]),
        (Op::ArgReduce { largest: true, axis }, vec![]),
        (Op::Cumulative { reduce: Reduce::Sum, axis, exclusive: false, reverse: false }, vec![]),
    ]
}

#[test]
fn kernels_keep_the_axes_and_copy_the_elements_that_their_facts_say() {
    let folder = Arc::new(Folder::new(Limits::default()));
    for (op, rest) in (0..4).flat_map(along) {
        let run = |x: Tensor| folder.fold(&op, &[vec![x], rest.clone()].concat()).unwrap()[0].to_i64s().unwrap();
        let together = run(rows(0..3));
        let apart: Vec<_> = (0..3).flat_map(|row| run(rows(row..row + 1))).collect();
        if matches!(op.facts().axes, Axes::Leading(1..)) {
            assert_eq!(together, apart, "{op:?}");
        }

        let mut b = Builder::new(folder.clone());
        let mut operands = vec![b.input("x", Type::fixed(DType::I64, &[3, 3, 1, 4]))];
        operands.extend(rest.iter().map(|operand| b.constant(operand.clone())));
        let y = b.emit(op.clone(), &operands).unwrap();
        if b.node(y).copied_operands(0) == [0] {
            let given = rows(0..3).to_i64s().unwrap();
            assert!(together.iter().all(|element| given.contains(element)), "{op:?}");
        }
    }
    assert!(along(1).iter().all(|(op, _)| op.facts().axes == Axes::Leading(1)));
}
