//! Arithmetic on ragged tensors. TensorFlow spells its broadcasting as gathers, by indices that it chooses at run
//! time in case an operand has one row. Where the operands have the same rows, these gathers move nothing.

use itertools::Itertools;
use tfport_ir::op::{Binary, Compare, Reduce, Text};
use tfport_ir::{Builder, Dim, Graph, Op, Result, Site, Value, Values};
use tfport_tensor::Tensor;

use super::inputs::BATCH;
use crate::lift::pattern::{binary, first_size, int, is_iota, operands, require, rows, symbolic, uncast};
use crate::lift::splits_behind;

pub(super) fn rule(b: &mut Builder, site: &Site<'_>) -> Result<Option<Values>> {
    let same = match (&site.node.op, site.inputs) {
        (Op::Case(branches), [selector, rest @ ..]) if branches.len() == 2 => {
            return general_branch(b, [&branches[0], &branches[1]], *selector, rest);
        }
        (Op::Gather { axis: 0, batch_dims: 0 }, &[x, indices]) => {
            unmoved(b, x, indices).or_else(|| own_rows(b, x, indices))
        }
        (Op::EmbeddingBag(_), &[table, indices, ref rest @ ..]) if unmoved(b, table, indices).is_some() => {
            let in_turn = b.size(table, 0).and_then(|count| b.iota(count))?;
            return b.emit_many(site.node.op.clone(), &[&[table, in_turn], rest].concat()).map(Some);
        }
        (Op::Concat(0), &[zero, ends]) => own_splits(b, zero, ends),
        _ => None,
    };
    Ok(same.map(|value| Values::from_slice(&[value])))
}

/// The size that `flag` compares with 1.
fn tested(b: &Builder, flag: Value) -> Option<&Dim> {
    let [size, one] = operands(b, flag, &Op::Compare(Compare::Equal))?;
    symbolic(b, size).filter(|_| int(b, one) == Some(1))
}

/// `n == 1 ? f(n) : g(n)` is `g(n)` if `f(1)` is `g(1)`.
fn general_branch(b: &mut Builder, branches: [&Graph; 2], selector: Value, x: &[Value]) -> Result<Option<Values>> {
    let Some(size) = tested(b, selector).cloned() else { return Ok(None) };
    let is_flag = x.iter().map(|&operand| tested(b, operand) == Some(&size)).collect_vec();
    if !x.iter().zip(&is_flag).all(|(&operand, &is_flag)| is_flag || symbolic(b, operand) == Some(&size)) {
        return Ok(None);
    }
    let results = |b: &mut Builder, is_one: bool, at_one: bool| {
        let given = x.iter().zip(&is_flag).map(|(&operand, &is_flag)| match (is_flag, at_one) {
            (true, _) => Ok(b.constant(Tensor::scalar(is_one))),
            (false, true) => b.scalar_like(operand, 1),
            (false, false) => Ok(operand),
        });
        let given: Vec<_> = given.try_collect()?;
        b.inline(branches[usize::from(is_one)], &given, &mut |_, _| Ok(None))
    };
    let [special, general] = [true, false].map(|is_one| {
        let tensors = results(b, is_one, true).ok()?.into_iter().map(|result| b.as_tensor(result));
        tensors.collect::<Option<Vec<_>>>()
    });
    if special.is_none() || special != general {
        return Ok(None);
    }
    results(b, false, false).map(|results| Some(results.into()))
}

/// `x`, if `indices` name all its rows in order. A ragged tensor's values are taken to end where its splits do.
fn unmoved(b: &Builder, x: Value, indices: Value) -> Option<Value> {
    if is_iota(b, indices) {
        return (first_size(b, x)?.as_size() == first_size(b, indices)?.as_size()).then_some(x);
    }
    require(first_size(b, x)?.known().is_none())?;
    let [starts, offsets] = binary(b, indices, Binary::Add)?;
    let ([splits, ids], [from, lengths, step]) = (rows(b, starts)?, operands(b, offsets, &Op::RaggedRange)?);
    let filler = |x| b.number(operands(b, x, &Op::Broadcast).map_or(x, |[number, _]| number));
    require(offsets.port() == 1 && filler(from) == Some(0.0) && filler(step) == Some(1.0))?;
    let from_lengths = operands(b, splits, &Op::Concat(0)).and_then(|parts| summed_lengths(b, parts)) == Some(lengths);
    (operands(b, uncast(b, ids), &Op::SegmentIds)? == [splits]
        && (from_lengths || splits_behind(b, lengths)? == splits))
        .then_some(x)
}

/// Row ids, which pick themselves out of the numbers of their rows.
fn own_rows(b: &Builder, numbers: Value, ids: Value) -> Option<Value> {
    let [splits] = operands(b, uncast(b, ids), &Op::SegmentIds)?;
    let are_all = is_iota(b, numbers) && first_size(b, numbers)? + &Dim::Known(1) == *first_size(b, splits)?;
    (are_all && b.dtype(numbers) == b.dtype(ids)).then_some(ids)
}

/// The splits that the lengths of their own rows add up to.
fn own_splits(b: &Builder, zero: Value, ends: Value) -> Option<Value> {
    let splits = splits_behind(b, summed_lengths(b, [zero, ends])?)?;
    (b.dtype(splits) == b.dtype(ends) && are_row_splits(b, splits)).then_some(splits)
}

/// Whether `x` is known to start at 0. The differences of other numbers add up to less than those numbers.
fn are_row_splits(b: &Builder, x: Value) -> bool {
    let x = uncast(b, x);
    let node = b.node(x);
    let is_stated = matches!(node.op, Op::Input(_)) && first_size(b, x) == Some(&(&Dim::named(BATCH) + &Dim::Known(1)));
    let is_made = matches!(
        (&node.op, x.port()),
        (Op::Cross(_) | Op::Text(Text::NGrams(_)), 1) | (Op::RaggedRange | Op::Text(Text::Decode { .. }), 0)
    );
    let is_gathered = matches!(node.op, Op::RaggedGather { .. }) && x.port() + 1 < node.types.len();
    let is_parsed = matches!(node.op, Op::ParseExample(_))
        && first_size(b, x).zip(first_size(b, node.inputs[0])).is_some_and(|(own, rows)| own - rows == Dim::Known(1));
    let is_summed = node.op == Op::Concat(0) && b.ints(node.inputs[0]) == Some(vec![0]);
    is_stated || is_made || is_gathered || is_parsed || is_summed
}

/// The row lengths, if the two parts of some splits are a 0 and their running sum.
fn summed_lengths(b: &Builder, [zero, ends]: [Value; 2]) -> Option<Value> {
    let running_sum = Op::Cumulative { reduce: Reduce::Sum, axis: 0, exclusive: false, reverse: false };
    let [lengths] = operands(b, ends, &running_sum)?;
    (b.ints(zero)? == [0]).then_some(lengths)
}
