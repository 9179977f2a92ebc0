//! Ops that compare elements with each other: unique, top-k and binary search.

use tfport_ir::op::{Binary, Reduce, Unary};
use tfport_ir::{Builder, Op, Result, Value, bail};
use tfport_tensor::DType;

use super::checks::{require_not_negative, require_same_length};
use super::components::{emit, index_scalar, index_vector, occurrences, positions, true_positions};
use super::{Lowering, Ops, Outputs, axis};

pub(super) const OPS: Ops = &[
    ("Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2", unique),
    ("ListDiff", list_diff),
    ("TopK TopKV2", top_k),
    ("InTopK InTopKV2", in_top_k),
    ("NthElement", nth_element),
    ("LowerBound UpperBound", search_sorted),
];

fn unique(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let x = cx.input(0)?;
    let axes =
        if cx.op().ends_with("V2") { cx.input(1).and_then(|axes| cx.known_ints(axes, "axis"))? } else { Vec::new() };
    let [distinct, numbers] = match axes[..] {
        [named] if cx.rank(x)? > 1 => axis(named, cx.rank(x)?).and_then(|along| unique_slices(cx, x, along)),
        [] | [0 | -1] => cx.with_rank(x, 1).and_then(|x| emit(cx, Op::Unique, &[x])),
        _ => bail!("{} has no axis {axes:?}", cx.ty(x)),
    }?;
    let mut results = vec![distinct, cx.cast_to_attr(numbers, "out_idx", DType::I32)?];
    if cx.op().contains("WithCounts") {
        let along = axis(axes.first().copied().unwrap_or(0), cx.rank(distinct)?)?;
        let count = cx.size(distinct, along)?;
        results
            .push(occurrences(cx, numbers, count).and_then(|counts| cx.cast_to_attr(counts, "out_idx", DType::I32))?);
    }
    Ok(results.into())
}

/// Numbers the slices by one element after another: those that agree so far, and in the next, keep one number.
fn unique_slices(b: &mut Builder, x: Value, along: usize) -> Result<[Value; 2]> {
    let moved = b.move_axis(x, along, 0)?;
    let (sizes, flat, zero) = (b.sizes(moved)?, b.flatten(moved)?, b.int(0));
    let width = b.shape_from(&sizes[1..]).and_then(|row| b.reduce(Reduce::Prod, row, &[0], false))?;
    let codes = emit(b, Op::Unique, &[flat]).and_then(|[_, codes]| b.reshape_from(codes, &[sizes[0], width]))?;
    let places = positions(b, codes)?;
    let initial = [zero, b.broadcast_like(zero, places)?];
    let numbers = b.while_loop(&initial, &mut |b, carried| b.less(carried[0], width), &mut |b, carried| {
        let pairs = b.gather(codes, carried[0], 1).and_then(|column| b.mul(column, sizes[0]))?;
        let [_, numbers] = b.add(pairs, carried[1]).and_then(|pairs| emit(b, Op::Unique, &[pairs]))?;
        Ok(vec![b.with_number(Binary::Add, carried[0], 1)?, numbers])
    })?[1];
    let count = emit(b, Op::Unique, &[numbers]).and_then(|[distinct, _]| b.size(distinct, 0))?;
    let firsts = b.emit(Op::Segment(Reduce::Min), &[places, numbers, count])?;
    Ok([b.gather(x, firsts, along)?, numbers])
}

/// With `y` in front, a value of `x` that is not in `y` gets a number that none of `y` has.
fn list_diff(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x, y] = cx.inputs()?;
    let (x, y) = (cx.with_rank(x, 1)?, cx.with_rank(y, 1)?);
    let [_, numbers] = cx.concat(&[y, x], 0).and_then(|both| emit(cx, Op::Unique, &[both]))?;
    let taken = emit(cx, Op::Unique, &[y]).and_then(|[distinct, _]| cx.size(distinct, 0))?;
    let (start, end) = (cx.size(y, 0)?, cx.int(i64::MAX));
    let absent = cx.slice(numbers, 0, start, end).and_then(|numbers| cx.less_equal(taken, numbers))?;
    let kept = true_positions(cx, absent)?;
    Ok([cx.gather(x, kept, 0)?, cx.cast_to_attr(kept, "out_idx", DType::I32)?].into())
}

/// Without `sorted`, TensorFlow promises no order, so the sorted one will do.
fn top_k(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(&["sorted"]);
    let operands = [cx.input(0)?, k_operand(cx, 1)?];
    let [values, places] = emit(cx, Op::TopK, &operands)?;
    Ok([values, cx.cast_to_attr(places, "index_type", DType::I32)?].into())
}

/// The first versions of these ops have `k` as an attribute.
fn k_operand(cx: &mut Lowering<'_>, index: usize) -> Result<Value> {
    if cx.op().ends_with("V2") {
        cx.input(index).and_then(|k| index_scalar(cx, k))
    } else {
        cx.attr("k").map(|k| cx.int(k))
    }
}

/// Ties are all inside. A target out of range, or a row with a score that is not finite, is outside.
fn in_top_k(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (scores, targets, k, zero) = (cx.input(0)?, cx.input(1)?, k_operand(cx, 2)?, cx.int(0));
    let (scores, targets) = (cx.with_rank(scores, 2)?, index_vector(cx, targets)?);
    require_same_length(cx, scores, targets, "there must be one target for each row")?;
    let last = cx.size(scores, 1).and_then(|classes| cx.with_number(Binary::Sub, classes, 1))?;
    let clamped = cx.min(targets, last).and_then(|targets| cx.max(targets, zero))?;
    let own = cx.unsqueeze(clamped, 1).and_then(|at| cx.emit(Op::Gather { axis: 1, batch_dims: 1 }, &[scores, at]))?;
    let better = cx.less(own, scores).and_then(|better| cx.cast(better, DType::I64))?;
    let few = cx.reduce(Reduce::Sum, better, &[1], false).and_then(|count| cx.less(count, k))?;
    let (magnitudes, infinity) = (cx.unary(Unary::Abs, scores)?, cx.scalar_like(scores, f64::INFINITY)?);
    let finite = cx.less(magnitudes, infinity).and_then(|finite| cx.reduce(Reduce::Min, finite, &[1], false))?;
    let valid = cx.equal(targets, clamped).and_then(|inside| cx.and(inside, finite))?;
    Ok(cx.and(valid, few)?.into())
}

fn nth_element(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x, n] = cx.inputs()?;
    let (last, n) = (axis(-1, cx.rank(x)?)?, index_scalar(cx, n)?);
    require_not_negative(cx, n, "n is negative")?;
    let k = if cx.attr_or("reverse", false)? {
        cx.with_number(Binary::Add, n, 1)
    } else {
        cx.size(x, last).and_then(|size| cx.sub(size, n))
    }?;
    let ([largest, _], place) = (emit(cx, Op::TopK, &[x, k])?, cx.with_number(Binary::Sub, k, 1)?);
    Ok(cx.gather(largest, place, last)?.into())
}

fn search_sorted(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [sorted, values] = cx.inputs()?;
    let (op, operands) =
        (Op::SearchSorted { right: cx.op() == "UpperBound" }, [cx.with_rank(sorted, 2)?, cx.with_rank(values, 2)?]);
    Ok(cx.emit(op, &operands).and_then(|found| cx.cast_to_attr(found, "out_type", DType::I32))?.into())
}
