//! Scatters that give a new tensor.

use tfport_ir::op::Reduce;
use tfport_ir::{Builder, Dim, Op, Result, Value, ensure};
use tfport_tensor::DType;

use super::checks::require_same_sizes;
use super::formula::outputs;
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[
    ("TensorScatterUpdate", |cx| scatter(cx, None)),
    ("ScatterNd ScatterNdNonAliasingAdd TensorScatterAdd TensorScatterSub", |cx| scatter(cx, Some(Reduce::Sum))),
    ("TensorScatterMin", |cx| scatter(cx, Some(Reduce::Min))),
    ("TensorScatterMax", |cx| scatter(cx, Some(Reduce::Max))),
    ("XlaDynamicUpdateSlice", update_slice),
];

fn scatter(cx: &mut Lowering<'_>, reduce: Option<Reduce>) -> Result<Outputs> {
    let policy = cx.attr_or("bad_indices_policy", "")?;
    ensure!(matches!(policy, "" | "DEFAULT" | "ERROR" | "IGNORE"), "the bad_indices_policy {policy} is not supported");
    let (mut operands, op) = (cx.inputs::<3>()?, cx.op());
    if op == "ScatterNd" {
        let [indices, updates, shape] = operands;
        let zero = cx.dtype(updates);
        operands = [cx.zero(zero).and_then(|zero| cx.broadcast(zero, shape))?, indices, updates];
    }
    let depth = match &cx.dims(operands[1])?[..] {
        // A vector holds one index per update.
        [_] => 1,
        [.., Dim::Known(depth)] => *depth,
        // What the indices do not name is the shape of one update.
        indices => (cx.rank(operands[0])? + indices.len()) as i64 - cx.rank(operands[2])? as i64 - 1,
    };
    ensure!(depth >= 0, "the updates have more axes than the indices leave");
    require_updates_fit(cx, operands, depth)?;
    operands[2] = without_nan(cx, operands[2], reduce)?;
    // Booleans add up to whether any is true.
    let reduce = reduce
        .map(|reduce| if (reduce, cx.dtype(operands[0])) == (Reduce::Sum, DType::Bool) { Reduce::Max } else { reduce });
    outputs(cx, operands, |[x, indices, updates]| {
        let mut indices = indices.cast(DType::I64).reshape(&[x.ints(&[-1, depth])]);
        let mut updates = updates.reshape(&[indices.size(0), x.shape().part(depth, i64::MAX)]);
        if policy == "IGNORE" {
            let inside = (!indices.less(0) & indices.less(x.shape().part(0, depth))).reduce(Reduce::Min, &[1], false);
            [indices, updates] = [indices, updates].map(|x| x.gather(inside.op(Op::Where, &[]).flatten(), 0));
        }
        [x.op(Op::ScatterNd(reduce), &[indices, if op == "TensorScatterSub" { -updates } else { updates }])]
    })
}

/// Keras's `slice_update`. XLA moves a block that would jut out until it fits.
fn update_slice(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let operands @ [x, update, _] = cx.inputs()?;
    ensure!(cx.rank(x)? == cx.rank(update)?, "the update must have as many axes as the tensor");
    outputs(cx, operands, |[x, update, starts]| {
        starts.with_rank(1).size(0).equals(x.int(x.rank() as i64)).require("there must be one start for each axis");
        let mut placed = update;
        let mut is_inside = x.int(1).cast(DType::Bool).broadcast(&[update.shape()]);
        for axis in 0..x.rank() {
            let room = x.size(axis) - update.size(axis);
            (!room.less(0)).require("the update is larger than the tensor");
            let before = starts.at(axis).cast(DType::I64).min(room).max(0);
            placed = placed.pad(axis, before, room - before, placed.zero());
            is_inside = is_inside.pad(axis, before, room - before, is_inside.zero());
        }
        [x.unless(is_inside, placed)]
    })
}

/// The updates have the leading axes of the indices, and then the axes of `x` that those do not name.
pub(super) fn require_updates_fit(b: &mut Builder, [x, indices, updates]: [Value; 3], depth: i64) -> Result<()> {
    let leading = b.rank(indices)?.saturating_sub(1).max(1) as i64;
    let places = b.shape(indices).and_then(|shape| b.slice_at(shape, 0, 0, leading))?;
    let row = b.shape(x).and_then(|shape| b.slice_at(shape, 0, depth, i64::MAX))?;
    let shapes = [b.shape(updates)?, b.concat(&[places, row], 0)?];
    require_same_sizes(b, shapes[0], shapes[1], "the shape of the updates does not fit the indices")
}

/// A scattered minimum or maximum passes over an update that is NaN, where the primitive would let it win.
pub(super) fn without_nan(b: &mut Builder, updates: Value, reduce: Option<Reduce>) -> Result<Value> {
    let harmless = match reduce.filter(|_| b.dtype(updates).is_float()) {
        Some(Reduce::Min) => b.scalar_like(updates, f64::INFINITY)?,
        Some(Reduce::Max) => b.scalar_like(updates, f64::NEG_INFINITY)?,
        Some(Reduce::Sum | Reduce::Mean | Reduce::Prod) | None => return Ok(updates),
    };
    let is_number = b.equal(updates, updates)?;
    b.select(is_number, updates, harmless)
}
