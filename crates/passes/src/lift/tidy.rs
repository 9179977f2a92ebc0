//! Small identities that other patterns, and the targets, are simpler without.

use itertools::Itertools;
use tfport_ir::matcher::{Matcher, require};
use tfport_ir::op::Binary;
use tfport_ir::{Builder, Op, Site};
use tfport_tensor::Constant;

use crate::pattern::Attempt;

/// A shape that goes to int32 and back.
pub fn cast_back(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let [x] = site.operands()?;
    let [original] = b.operands(x, &Op::Cast(b.dtype(x)))?;
    require(site.node.op == Op::Cast(b.dtype(original)), "the cast is to a third type")?;
    require(
        b.ty(x).contents.is_some() && b.ty(x).contents == b.ty(original).contents,
        "the first cast may lose digits",
    )?;
    Ok(original)
}

/// `bincount` clamps its size from both sides, often to one number.
pub fn clamp(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let [left, right] = site.operands()?;
    let are_scalars = b.ty(left).rank() == Some(0) && b.ty(right).rank() == Some(0);
    require(b.dtype(left).is_integer() && are_scalars, "the operands are no integer scalars")?;
    let clamps = |bound, other| b.sides_of(other, Binary::Max).is_ok_and(|both| both.contains(&bound));
    if clamps(left, right) {
        return Ok(left);
    }
    require(clamps(right, left), "neither operand is a lower bound of the other")?;
    Ok(right)
}

/// `meshgrid` broadcasts by a product with ones.
pub fn times_ones(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let [x, ones] = site.operands()?;
    require(b.dtype(x).is_integer(), "the operands are no integers")?;
    let [one, _] = b.operands(ones, &Op::Broadcast)?;
    require(
        b.number(one) == Some(1.0) && b.shape_of(x)? == b.shape_of(ones)?,
        "the factor is not ones of the same shape",
    )?;
    Ok(x)
}

/// A partitioned variable that is read whole.
pub fn whole_variable(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let parts: Vec<_> = site.inputs.iter().map(|&part| b.constant_of(part).cloned()).try_collect()?;
    let whole = Constant::stacked(&parts).or(Err("the parts do not stack"))?;
    Ok(b.constant(whole))
}
