//! Small questions about the node behind a value. Each gives `None` if the answer is no.

use tfport_ir::op::Binary;
use tfport_ir::{Builder, Dim, Op, Value};

/// The operands of the node that gives `x`, if it is `op` and has `N`.
pub fn operands<const N: usize>(b: &Builder, x: Value, op: &Op) -> Option<[Value; N]> {
    let node = b.node(x);
    (node.op == *op).then(|| node.inputs[..].try_into().ok())?
}

pub fn binary(b: &Builder, x: Value, binary: Binary) -> Option<[Value; 2]> {
    operands(b, x, &Op::Binary(binary))
}

/// The left operand, and the integer scalar on the right.
pub fn with_int(b: &Builder, x: Value, member: Binary) -> Option<(Value, i64)> {
    let [left, right] = binary(b, x, member)?;
    Some((left, int(b, right)?))
}

pub fn int(b: &Builder, x: Value) -> Option<i64> {
    (b.ty(x).rank() == Some(0)).then(|| b.ints(x)?.pop())?
}

/// What is gathered on the first axis, and the indices.
pub fn rows(b: &Builder, x: Value) -> Option<[Value; 2]> {
    operands(b, x, &Op::Gather { axis: 0, batch_dims: 0 })
}

/// `x` before any casts between integer types. Only for values that are known to fit in all of them.
pub fn uncast(b: &Builder, mut x: Value) -> Value {
    let is_index = |x| matches!(b.dtype(x), tfport_tensor::DType::I32 | tfport_tensor::DType::I64);
    while matches!(b.node(x).op, Op::Cast(_)) && is_index(x) && is_index(b.node(x).inputs[0]) {
        x = b.node(x).inputs[0];
    }
    x
}

/// `x` before the ops that change only its shape.
pub fn unshaped(b: &Builder, mut x: Value) -> Value {
    while b.node(x).op.only_reshapes() {
        x = b.node(x).inputs[0];
    }
    x
}

pub fn first_size(b: &Builder, x: Value) -> Option<&Dim> {
    b.ty(x).shape.as_ref()?.first()
}

/// The value of an integer scalar, as a symbol if it is not known.
pub fn symbolic(b: &Builder, x: Value) -> Option<&Dim> {
    b.ty(x).contents.as_ref().filter(|_| b.ty(x).rank() == Some(0))?.first()
}

/// Whether `x` is the vector 0, 1, 2 and so on.
pub fn is_iota(b: &Builder, x: Value) -> bool {
    match operands(b, x, &Op::Range) {
        Some([start, _, step]) => (int(b, start), int(b, step)) == (Some(0), Some(1)),
        None => b.ty(x).rank() == Some(1) && b.ints(x).is_some_and(|all| all.iter().copied().eq(0..all.len() as i64)),
    }
}

pub fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}
