//! Sorts and top-k, and the total order of floats that they use.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_ir::op::{Compare, Unary};
use tfport_ir::{Builder, Op, Result, Value, bail, ensure};
use tfport_stablehlo::{Operation, Region, ValueId};
use tfport_tensor::DType;

use super::array::Array;
use super::elementwise::{Comparison, Direction};
use super::interpreter::{Interpreter, Item, Items, Rules, only_region, result_type, unsupported};
use crate::lower::formula::{Term, formula};

pub(super) const RULES: Rules = &[("sort", sort)];

/// Only -0 has a reciprocal of minus infinity.
pub(super) fn is_negative_zero(x: Term<'_>) -> Term<'_> {
    x.equals(0) & (x.number(1) / x).less(0)
}

/// What stands for -0 among floats of this type, so that it is below 0. XLA's own results are never subnormal.
fn below_zero(x: Term<'_>) -> Term<'_> {
    x.number(if x.dtype() == DType::F64 { -f64::MIN_POSITIVE / 2.0 } else { f64::from(-f32::MIN_POSITIVE / 2.0) })
}

/// Numbers that `TopK` puts in XLA's total order. The sign of a NaN depends on the processor, so all count as largest.
fn rankable(x: Term<'_>) -> Term<'_> {
    match x.dtype() {
        DType::Bool => x.cast(DType::I32),
        dtype if dtype.is_float() => x.widened().unless(is_negative_zero(x), below_zero(x.widened())),
        _ => x,
    }
}

pub(super) fn compare_totally(b: &mut Builder, compare: Compare, sides: [Value; 2]) -> Result<Value> {
    let [holds] = formula(b, sides, |[left, right]| {
        let [left_is_nan, right_is_nan] = [left, right].map(|side| side.apply(Unary::IsNan));
        let by_nan = match compare {
            Compare::Equal => left_is_nan & right_is_nan,
            Compare::Less => !left_is_nan & right_is_nan,
            Compare::LessEqual => right_is_nan,
        };
        [rankable(left).op(Op::Compare(compare), &[rankable(right)]) | by_nan]
    })?;
    Ok(holds)
}

/// The `k` largest on the last axis, and their positions.
pub(super) fn top_k(cx: &mut Interpreter<'_>, x: &Array, k: Value) -> Result<Items> {
    let x = cx.solid(x)?;
    let results = formula(cx, [x, k], |[x, k]| {
        let [mut values, positions] = rankable(x).op_many(Op::TopK, &[k]);
        if x.dtype().is_float() {
            values = values.unless(values.equals(below_zero(values)), -0.0);
        }
        [values.cast(x.dtype()), positions.cast(DType::I32)]
    })?;
    Ok(cx.all_whole(&results)?.into_iter().map(Item::Array).collect())
}

fn sort(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let operands = cx.all_arrays(op)?;
    let rank = result_type(op)?.sizes.len();
    let axis = crate::lower::axis(op.integer("dimension")?, rank)?;
    sorted(cx, only_region(op)?, &operands, axis, None)
}

/// Puts `operands` in the comparator's order along an axis, and keeps the first `count`. Ties keep their order.
pub(super) fn sorted(
    cx: &mut Interpreter<'_>,
    comparator: &Region,
    operands: &[Array],
    axis: usize,
    count: Option<Value>,
) -> Result<Items> {
    ensure!(!operands.is_empty() && operands.iter().all(|x| axis < x.rank()), "there is no axis {axis} to sort");
    let last = operands[0].rank() - 1;
    let mut rows = Vec::new();
    for operand in cx.all_solid(operands)? {
        rows.push(cx.move_axis(operand, axis, last)?);
    }
    let length = cx.size(rows[0], last)?;
    let keys = keys(cx, comparator, &rows)?;
    // Stable sorts, from the least important key to the most.
    let mut order = None;
    for (index, key) in keys.iter().enumerate().rev() {
        let kept = count.filter(|_| index == 0).unwrap_or(length);
        order = Some(key.refine(cx, order, kept)?);
    }
    let Some(order) = order else { bail!("the comparator has no key") };
    let mut results = Vec::new();
    for row in rows {
        let [result] = formula(cx, [row, order], |[row, order]| [row.gather_each(order, last).move_axis(last, axis)])?;
        results.push(Item::Array(cx.whole(result)?));
    }
    Ok(results)
}

/// What rows are sorted by.
struct Key {
    value: Value,
    comparison: Comparison,
}

impl Key {
    /// The first `count` positions by this key, where ties are as in the `earlier` order.
    fn refine(&self, b: &mut Builder, earlier: Option<Value>, count: Value) -> Result<Value> {
        let [order] = formula(b, [self.value, count], |[key, count]| {
            let last = key.rank().saturating_sub(1);
            let earlier = earlier.map(|order| key.term(order));
            let key = if self.comparison.is_total || key.dtype() == DType::Bool { rankable(key) } else { key };
            let key = earlier.map_or(key, |order| key.gather_each(order, last));
            let positions = if self.comparison.direction == Direction::Greater {
                key.op_many::<2>(Op::TopK, &[count])[1]
            } else {
                // Negating would not do for NaN or the least integer. Two reversals keep ties in their order.
                let [_, from_end] = key.map(|b, key| b.reverse(key, last)).op_many(Op::TopK, &[key.size(last)]);
                (key.size(last) - 1 - from_end).map(|b, all| b.reverse(all, last)).slice(last, key.int(0), count)
            };
            [earlier.map_or(positions, |order| order.gather_each(positions, last))]
        })?;
        Ok(order)
    }
}

/// A comparator takes two elements of each row in turn. It must compare the same functions of the first and of the
/// second ones, each deciding only where those before it tie.
fn keys(cx: &mut Interpreter<'_>, comparator: &Region, rows: &[Value]) -> Result<Vec<Key>> {
    let refusal = || unsupported("a comparator that does not order by keys is");
    let doubled = cx.all_whole(&rows.iter().flat_map(|&row| [row, row]).collect_vec())?;
    cx.map(comparator, &doubled)?;
    let sides = sides_read(comparator);
    let mut keys = Vec::new();
    let mut next = comparator.returned.first().copied();
    while let Some(test) = next {
        let (order, on_tie) = split_test(comparator, test).filter(|_| keys.len() < rows.len()).ok_or_else(refusal)?;
        let comparison = Comparison::of(order)?;
        let [first, second] = cx.arrays(order)?;
        let reads_own_side = order.operands.iter().map(|side| sides.get(side)).eq([Some(&FIRST), Some(&SECOND)]);
        let is_strict = matches!(comparison.direction, Direction::Less | Direction::Greater);
        if !reads_own_side || !is_strict || first.value != second.value {
            return Err(refusal());
        }
        keys.push(Key { value: first.value, comparison });
        next = on_tie;
    }
    Ok(keys)
}

/// Reads `a < b`, or `a < b or a == b and rest`, as that comparison and the rest.
fn split_test(comparator: &Region, test: ValueId) -> Option<(&Operation, Option<ValueId>)> {
    let named = |value: ValueId, name: &str| comparator.producer(value).filter(|op| &*op.name == name);
    let Some(either) = named(test, "or") else { return Some((named(test, "compare")?, None)) };
    let [order, tie] = either.operands[..] else { return None };
    let [equality, rest] = named(tie, "and")?.operands[..] else { return None };
    let order = named(order, "compare")?;
    let equality = named(equality, "compare")?;
    let is_tie = equality.operands == order.operands && Comparison::of(equality).ok()?.direction == Direction::Equal;
    is_tie.then_some((order, Some(rest)))
}

const FIRST: u8 = 1;
const SECOND: u8 = 2;

/// For each value of a comparator, the bits of the elements that it depends on.
fn sides_read(comparator: &Region) -> FxHashMap<ValueId, u8> {
    let arguments = comparator.arguments.iter().map(|argument| argument.id);
    let mut sides: FxHashMap<_, _> = arguments.zip([FIRST, SECOND].into_iter().cycle()).collect();
    for op in &comparator.operations {
        let read = op.operands.iter().filter_map(|operand| sides.get(operand)).fold(0, |all, side| all | side);
        sides.extend(op.results.iter().map(|result| (result.id, read)));
    }
    sides
}
