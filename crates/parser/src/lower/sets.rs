//! Set operations on the last axis. Each element becomes one integer, of its group and its rank among all values.

use tfport_ir::op::{Binary, Reduce, Text};
use tfport_ir::{Builder, Op, Result, Value, bail, ensure};
use tfport_tensor::DType;

use super::checks::require_equal;
use super::components::{
    Sparse, count_below, emit, longest, occurrences, positions, sorted_distinct, sorting_order, true_positions,
};
use super::sparse::sparse_input;
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops =
    &[("DenseToDenseSetOperation DenseToSparseSetOperation SparseToSparseSetOperation", operation), ("SetSize", size)];

struct Sets {
    values: Value,
    /// The row-major number of each value's set.
    groups: Value,
    /// The sizes of all axes but the last.
    sizes: Vec<Value>,
}

fn sets_input(cx: &mut Lowering<'_>, first: usize, dense: bool) -> Result<Sets> {
    let (values, groups, mut sizes) = if dense {
        let x = cx.input(first)?;
        let (values, sizes) = (cx.flatten(x)?, cx.sizes(x)?);
        let Some(&width) = sizes.last() else { bail!("a scalar holds no sets") };
        let (all, width) = (positions(cx, values)?, cx.with_number(Binary::Max, width, 1)?);
        (values, cx.floor_div(all, width)?, sizes)
    } else {
        let x = sparse_input(cx, first)?;
        if cx.attr_or("validate_indices", true)? {
            x.require_canonical(cx)?;
        }
        let sizes = x.sizes(cx)?;
        (x.values, x.keys(cx, 0..sizes.len().saturating_sub(1))?, sizes)
    };
    ensure!(sizes.len() >= 2, "sets need rank 2 or more");
    sizes.pop();
    Ok(Sets { values, groups, sizes })
}

/// The distinct elements of some sets, in the order of their groups and values.
struct Elements {
    values: Value,
    groups: Value,
    /// For each of the values that were given, its element.
    members: Value,
}

fn elements(b: &mut Builder, values: Value, groups: Value) -> Result<Elements> {
    let [distinct, numbers] = emit(b, Op::Unique, &[values])?;
    let order = match b.dtype(values) {
        DType::String => b.emit(Op::Text(Text::Order), &[distinct]),
        _ => b.to_i64(distinct).and_then(|keys| sorting_order(b, keys)),
    }?;
    let ranks = sorting_order(b, order).and_then(|ranks| b.gather(ranks, numbers, 0))?;
    let count = b.size(distinct, 0).and_then(|count| b.with_number(Binary::Max, count, 1))?;
    let keys = b.mul(groups, count).and_then(|firsts| b.add(firsts, ranks))?;
    let [keys, members] = sorted_distinct(b, keys)?;
    let chosen = b.floor_mod(keys, count).and_then(|ranks| b.gather(order, ranks, 0))?;
    Ok(Elements { values: b.gather(distinct, chosen, 0)?, groups: b.floor_div(keys, count)?, members })
}

fn operation(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(&["validate_indices"]);
    let (first_dense, second_dense) = (cx.op().starts_with("Dense"), cx.op().starts_with("DenseToDense"));
    let (a, b) = (sets_input(cx, 0, first_dense)?, sets_input(cx, if first_dense { 1 } else { 3 }, second_dense)?);
    ensure!(a.sizes.len() == b.sizes.len(), "the sets differ in rank");
    let shapes = [cx.shape_from(&a.sizes)?, cx.shape_from(&b.sizes)?];
    require_equal(cx, shapes[0], shapes[1], "the sets differ in shape before their last axis")?;
    let (values, groups) = (cx.concat(&[a.values, b.values], 0)?, cx.concat(&[a.groups, b.groups], 0)?);
    let all = elements(cx, values, groups)?;
    let (count, zero, middle, end) = (cx.size(all.values, 0)?, cx.int(0), cx.size(a.values, 0)?, cx.int(i64::MAX));
    let mut holds = |start, end| {
        let times = cx.slice(all.members, 0, start, end).and_then(|members| occurrences(cx, members, count))?;
        cx.less(zero, times)
    };
    let (in_a, in_b) = (holds(zero, middle)?, holds(middle, end)?);
    let kept = match cx.attr::<&str>("set_operation")?.to_ascii_lowercase().as_str() {
        "union" => cx.or(in_a, in_b),
        "intersection" => cx.and(in_a, in_b),
        "a-b" => cx.not(in_b),
        "b-a" => cx.not(in_a),
        other => bail!("there is no set operation {other:?}"),
    };
    let kept = true_positions(cx, kept?)?;
    let (values, groups) = (cx.gather(all.values, kept, 0)?, cx.gather(all.groups, kept, 0)?);
    let (places, firsts) = (positions(cx, groups)?, count_below(cx, groups, groups)?);
    let columns = cx.sub(places, firsts)?;
    let width = cx.with_number(Binary::Add, columns, 1).and_then(|lengths| longest(cx, lengths))?;
    let keys = cx.mul(groups, width).and_then(|starts| cx.add(starts, columns))?;
    Ok(Sparse::from_keys(cx, keys, values, &[&a.sizes[..], &[width]].concat())?.parts().into())
}

fn size(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let sets = sets_input(cx, 0, false)?;
    let (all, shape) = (elements(cx, sets.values, sets.groups)?, cx.shape_from(&sets.sizes)?);
    let counts = cx.reduce(Reduce::Prod, shape, &[0], false).and_then(|count| occurrences(cx, all.groups, count))?;
    Ok(cx.reshape(counts, shape).and_then(|counts| cx.cast(counts, DType::I32))?.into())
}
