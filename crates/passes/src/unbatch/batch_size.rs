//! Questions that a graph asks about the size of its batch, and whose answers do not depend on it.

use itertools::Itertools;
use tfport_ir::matcher::{Matcher, require};
use tfport_ir::op::{Binary, Compare, Reduce, Unary};
use tfport_ir::{Builder, Dim, Op, Site, Symbol};
use tfport_tensor::Tensor;

use super::inputs::BATCH;
use crate::pattern::Attempt;

/// Whether `size` is above 0 for every batch that has an example.
fn is_positive(size: &Dim) -> bool {
    let is_other = |symbol: &Symbol| !matches!(symbol, Symbol::Named(name) if &**name == BATCH);
    size.is_size() && size.known() != Some(0) && !size.mentions(&is_other)
}

/// A batch is never empty.
#[expect(clippy::wildcard_enum_match_arm, reason = "the pattern ends only at comparisons")]
pub(super) fn not_empty(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let [left, right] = site.operands()?;
    let excess = b.symbolic(right)? - b.symbolic(left)?;
    let one = Dim::Known(1);
    let (holds, fails) = match site.node.op {
        Op::Compare(Compare::Less) => (is_positive(&excess), is_positive(&(&one - &excess))),
        Op::Compare(Compare::LessEqual) => (is_positive(&(&excess + &one)), is_positive(&-&excess)),
        _ => (false, is_positive(&excess) || is_positive(&-&excess)),
    };
    require(holds || fails, "the answer depends on the size of the batch")?;
    Ok(b.constant(Tensor::scalar(holds)))
}

/// The largest or the smallest of one number that each example has.
pub(super) fn extreme_of_copies(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let [number, _] = b.operands(site.inputs[0], &Op::Broadcast)?;
    require(site.node.types[0].rank() == Some(0), "some axes remain")?;
    require(b.ty(number).rank() == Some(0), "what is repeated is no scalar")?;
    require(b.shape_of(site.inputs[0])?.iter().all(is_positive), "there may be no copy")?;
    Ok(number)
}

/// `max([0] + lengths)` is `max(0, max(lengths))`, which is how a mask finds the same width.
pub(super) fn longest_row(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let [zero, lengths] = b.operands(site.inputs[0], &Op::Concat(0))?;
    require(site.node.op == Op::Reduce { reduce: Reduce::Max, axes: vec![0], keep_dims: false }, "it is no maximum")?;
    require(b.ints(zero) == Some(vec![0]) && b.ty(zero).rank() == Some(1), "the first part is no 0")?;
    let floor = b.scalar_like(lengths, 0)?;
    let longest = b.emit(site.node.op.clone(), &[lengths])?;
    Ok(b.max(floor, longest)?)
}

/// A squeeze of all axes of size 1 takes the batch's too if that has one example. The model means the others.
pub(super) fn squeeze(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let [x, new_shape] = site.operands()?;
    let [shape, kept] = b.operands(new_shape, &Op::GatherNd)?;
    let [is_longer] = b.operands(kept, &Op::Where)?;
    let [tested, one] = b.operands(b.operand_of(is_longer, Unary::Not)?, &Op::Compare(Compare::Equal))?;
    require(b.operands(shape, &Op::Shape)? == [x] && tested == shape && b.int_of(one) == Some(1), "it is no squeeze")?;
    let dims = b.shape_of(x)?.to_vec();
    require(dims.iter().all(is_positive), "another size than the batch's may be 1")?;
    let mut units = dims.iter().positions(|dim| dim.known() == Some(1)).rev();
    Ok(units.try_fold(x, |x, axis| b.squeeze(x, axis))?)
}

/// `n > 1 ? range(n) : 0`, by which `tf.vectorized_map` lets an operand of one row broadcast.
pub(super) fn rows_or_first(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let [has_several, rows, zero] = site.operands()?;
    let [one, count] = b.operands(has_several, &Op::Compare(Compare::Less))?;
    require(b.int_of(one) == Some(1) && b.int_of(zero) == Some(0), "the choice is not of the first row")?;
    require(b.is_iota(rows) && b.first_size(rows)? == b.symbolic(count)?, "the rows are not all counted")?;
    Ok(rows)
}

/// Integers plus zeros, or times ones, which only broadcast them. So positions stay positions.
#[expect(clippy::wildcard_enum_match_arm, reason = "the pattern ends only at sums and products")]
pub(super) fn only_broadcast(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let [left, right] = site.operands()?;
    require(b.dtype(left).is_integer(), "the operands are no integers")?;
    let neutral = f64::from(site.node.op == Op::Binary(Binary::Mul));
    let is_neutral = |x| {
        let filler = b.operands(x, &Op::Broadcast).map_or(x, |[filler, _]| filler);
        b.ints(filler).is_some_and(|all| !all.is_empty() && all.iter().all(|&n| n as f64 == neutral))
    };
    let (x, other) = match site.node.op {
        _ if is_neutral(right) => (left, right),
        Op::Binary(Binary::Add | Binary::Mul) if is_neutral(left) => (right, left),
        _ => return Err("neither operand is neutral".into()),
    };
    let whole = b.emit(site.node.op.clone(), &[left, right])?;
    if b.shape_of(whole)? == b.shape_of(x)? {
        return Ok(x);
    }
    require(b.shape_of(whole)? == b.shape_of(other)?, "both operands are broadcast")?;
    Ok(b.broadcast_like(x, other)?)
}

/// `n > 0 ? f() : g()` is `f()` if both give `n` rows.
pub(super) fn same_if_empty(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let [zero, count] = b.operands(site.inputs[0], &Op::Compare(Compare::Less))?;
    require(b.int_of(zero) == Some(0) && site.node.types.len() == 1, "it is no choice by a count")?;
    let count = b.symbolic(count)?.clone();
    let mut results = Vec::new();
    for branch in site.node.op.bodies() {
        require(!branch.has_effects() && branch.is_deterministic(), "a branch does more than give a result")?;
        let result = b.inline(branch, &site.inputs[1..], &mut |_, _| Ok(None)).or(Err("a branch cannot run"))?[0];
        require(b.shape_of(result)? == std::slice::from_ref(&count), "a result is not as long as the count")?;
        results.push(result);
    }
    Ok(results[1])
}
