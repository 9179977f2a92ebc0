//! Arithmetic on ragged tensors. TensorFlow spells its broadcasting as gathers, by indices that it chooses at run
//! time in case an operand has one row. Where the operands have the same rows, these gathers move nothing.

use itertools::Itertools;
use tfport_ir::matcher::{Match, Matcher, require};
use tfport_ir::op::{Binary, Compare, Reduce, Text};
use tfport_ir::{Builder, Dim, Op, Site, Value, Values};
use tfport_tensor::Tensor;

use super::inputs::BATCH;
use crate::lift::splits_behind;
use crate::pattern::Attempt;

/// The size that `flag` compares with 1.
fn tested(b: &Builder, flag: Value) -> Match<&Dim> {
    let [size, one] = b.operands(flag, &Op::Compare(Compare::Equal))?;
    require(b.int_of(one) == Some(1), "the size is not compared with 1")?;
    b.symbolic(size)
}

/// `n == 1 ? f(n) : g(n)` is `g(n)` if `f(1)` is `g(1)`.
pub(super) fn general_branch(b: &mut Builder, site: &Site<'_>) -> Attempt<Values> {
    let branches = site.node.op.bodies();
    require(branches.len() == 2, "there are not two branches")?;
    let size = tested(b, site.inputs[0])?.clone();
    let x = &site.inputs[1..];
    let is_flag = x.iter().map(|&operand| tested(b, operand) == Ok(&size)).collect_vec();
    let reads_only_size =
        x.iter().zip(&is_flag).all(|(&operand, &is_flag)| is_flag || b.symbolic(operand) == Ok(&size));
    require(reads_only_size, "the branches read more than the size")?;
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
    require(special.is_some() && special == general, "the branches differ for a size of 1")?;
    Ok(results(b, false, false)?.into())
}

pub(super) fn gather_in_order(b: &mut Builder, site: &Site<'_>) -> Attempt {
    require_in_order(b, site.inputs[0], site.inputs[1])?;
    Ok(site.inputs[0])
}

pub(super) fn bag_in_order(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let table = site.inputs[0];
    require_in_order(b, table, site.inputs[1])?;
    let count = b.size(table, 0)?;
    let in_turn = b.iota(count)?;
    Ok(b.emit(site.node.op.clone(), &[&[table, in_turn], &site.inputs[2..]].concat())?)
}

/// `indices` must name all the rows of `x` in order. A ragged tensor's values are taken to end where its splits do.
fn require_in_order(b: &Builder, x: Value, indices: Value) -> Match<()> {
    if b.is_iota(indices) {
        return require(b.first_size(x)?.as_size() == b.first_size(indices)?.as_size(), "some rows may be left out");
    }
    require(b.first_size(x)?.known().is_none(), "the number of rows is fixed")?;
    let [starts, offsets] = b.sides_of(indices, Binary::Add)?;
    let [splits, ids] = b.gathered_rows(starts)?;
    let [from, lengths, step] = b.operands(offsets, &Op::RaggedRange)?;
    let filler = |x| b.number(b.operands(x, &Op::Broadcast).map_or(x, |[number, _]| number));
    require(
        offsets.port() == 1 && filler(from) == Some(0.0) && filler(step) == Some(1.0),
        "the offsets do not count up",
    )?;
    require(b.operands(b.uncast(ids), &Op::SegmentIds)? == [splits], "the row ids are of other splits")?;
    let from_lengths = b.operands(splits, &Op::Concat(0)).and_then(|parts| summed_lengths(b, parts)) == Ok(lengths);
    require(from_lengths || splits_behind(b, lengths)? == splits, "the lengths are of other splits")
}

/// Row ids, which pick themselves out of the numbers of their rows.
pub(super) fn own_rows(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let [numbers, ids] = site.operands()?;
    let [splits] = b.operands(b.uncast(ids), &Op::SegmentIds)?;
    let are_all = b.is_iota(numbers) && b.first_size(numbers)? + &Dim::Known(1) == *b.first_size(splits)?;
    require(are_all && b.dtype(numbers) == b.dtype(ids), "what is gathered is not the numbers of the rows")?;
    Ok(ids)
}

/// The splits that the lengths of their own rows add up to.
pub(super) fn own_splits(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let [zero, ends] = site.operands()?;
    let splits = splits_behind(b, summed_lengths(b, [zero, ends])?)?;
    require(b.dtype(splits) == b.dtype(ends) && are_row_splits(b, splits), "the splits may not start at 0")?;
    Ok(splits)
}

/// Whether `x` is known to start at 0. The differences of other numbers add up to less than those numbers.
fn are_row_splits(b: &Builder, x: Value) -> bool {
    let x = b.uncast(x);
    let node = b.node(x);
    let is_stated = matches!(node.op, Op::Input(_)) && b.first_size(x) == Ok(&(&Dim::named(BATCH) + &Dim::Known(1)));
    let is_made = matches!(
        (&node.op, x.port()),
        (Op::Cross(_) | Op::Text(Text::NGrams(_)), 1)
            | (Op::RaggedRange | Op::Text(Text::Decode { .. } | Text::Tokenize(_)), 0)
    );
    let is_gathered = matches!(node.op, Op::RaggedGather { .. }) && x.port() + 1 < node.types.len();
    let is_parsed = matches!(node.op, Op::ParseExample(_))
        && b.first_size(x)
            .ok()
            .zip(b.first_size(node.inputs[0]).ok())
            .is_some_and(|(own, rows)| own - rows == Dim::Known(1));
    let is_summed = node.op == Op::Concat(0) && b.ints(node.inputs[0]) == Some(vec![0]);
    is_stated || is_made || is_gathered || is_parsed || is_summed
}

/// The row lengths, if the two parts of some splits are a 0 and their running sum.
fn summed_lengths(b: &Builder, [zero, ends]: [Value; 2]) -> Match<Value> {
    let running_sum = Op::Cumulative { reduce: Reduce::Sum, axis: 0, exclusive: false, reverse: false };
    let [lengths] = b.operands(ends, &running_sum)?;
    require(b.ints(zero) == Some(vec![0]), "the splits do not start with 0")?;
    Ok(lengths)
}
