//! Small identities that other patterns, and the targets, are simpler without.

use tfport_ir::op::Binary;
use tfport_ir::{Builder, Op, Result, Value};
use tfport_tensor::Constant;

use super::pattern::{binary, operands, require};

pub fn simplify(b: &mut Builder, op: &Op, inputs: &[Value]) -> Option<Result<Value>> {
    match (op, inputs) {
        // A shape that goes to int32 and back.
        (Op::Cast(dtype), &[x]) if matches!(b.node(x).op, Op::Cast(_)) => {
            let (original, contents) = (b.node(x).inputs[0], b.ty(x).contents.as_ref()?);
            (b.dtype(original) == *dtype && b.ty(original).contents.as_ref() == Some(contents)).then_some(Ok(original))
        }
        // `bincount` clamps its size from both sides, often to one number.
        (Op::Binary(Binary::Min), &[left, right]) => {
            let clamps = |bound, other| binary(b, other, Binary::Max).is_some_and(|both| both.contains(&bound));
            require(b.dtype(left).is_integer() && b.ty(left).rank() == Some(0) && b.ty(right).rank() == Some(0))?;
            [(left, right), (right, left)]
                .into_iter()
                .find(|&(bound, other)| clamps(bound, other))
                .map(|(bound, _)| Ok(bound))
        }
        // `meshgrid` broadcasts by a product with ones.
        (Op::Binary(Binary::Mul), &[x, ones]) if b.dtype(x).is_integer() && b.ty(x).shape.is_some() => {
            let [one, _] = operands(b, ones, &Op::Broadcast)?;
            (b.number(one) == Some(1.0) && b.ty(x).shape == b.ty(ones).shape).then_some(Ok(x))
        }
        // A partitioned variable that is read whole.
        (Op::Concat(0), parts) => {
            let constants: Vec<_> = parts.iter().map(|&part| b.as_constant(part).cloned()).collect::<Option<_>>()?;
            let whole = Constant::stacked(&constants).ok()?;
            Some(Ok(b.constant(whole)))
        }
        _ => None,
    }
}
