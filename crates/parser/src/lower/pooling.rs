//! Maximum and average pools.

use itertools::Itertools;
use tfport_ir::op::{Pool, Reduce};
use tfport_ir::{Op, Result, Value};
use tfport_tensor::DType;

use super::formula::{formula, outputs};
use super::windows::{Format, patches};
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[
    ("MaxPool MaxPoolV2", |cx| pool(cx, Pool::Max, 2)),
    ("MaxPool3D", |cx| pool(cx, Pool::Max, 3)),
    ("AvgPool", |cx| pool(cx, Pool::Average, 2)),
    ("AvgPool3D", |cx| pool(cx, Pool::Average, 3)),
    ("MaxPoolWithArgmax", with_arg_max),
];

/// An attribute, which is an operand in `MaxPoolV2`.
fn per_axis(cx: &mut Lowering<'_>, name: &str, operand: usize) -> Result<Vec<usize>> {
    if cx.op() != "MaxPoolV2" {
        return cx.attr(name);
    }
    let sizes = cx.input(operand)?;
    Ok(cx.known_ints(sizes, name)?.into_iter().map(|size| size.max(0) as usize).collect())
}

fn pool(cx: &mut Lowering<'_>, pool: Pool, axes: usize) -> Result<Outputs> {
    let (x, format) = (cx.input(0)?, Format::of(cx, axes)?);
    let (mut sizes, mut strides) = (per_axis(cx, "ksize", 1)?, per_axis(cx, "strides", 2)?);
    let mut x = format.enter(cx, x)?;
    let channel = format.channel_axis();
    if let (Pool::Max, 2, Some(&group @ 2..)) = (pool, axes, sizes.get(channel))
        && strides.get(channel) == Some(&group)
    {
        x = over_channels(cx, x, group)?;
        (sizes[channel], strides[channel]) = (1, 1);
    }
    let op =
        Op::Pool { pool, sizes: format.steps("ksize", &sizes)?, window: format.window(cx, &strides, "dilations")? };
    let y = cx.emit(op, &[x])?;
    Ok(format.leave(cx, y)?.into())
}

fn over_channels(cx: &mut Lowering<'_>, x: Value, group: usize) -> Result<Value> {
    let [y] = formula(cx, [x], |[x]| {
        [x.reshape(&[x.shape().part(0, 3), x.size(3) / group, x.int(group as i64)]).reduce(Reduce::Max, &[4], false)]
    })?;
    Ok(y)
}

/// Of equal cells the first wins. Repeating the edge in the padding does not change which that is.
fn with_arg_max(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let ([x], format) = (cx.inputs()?, Format::of(cx, 2)?);
    let cells = format.steps("ksize", &per_axis(cx, "ksize", 1)?)?;
    let window = format.window(cx, &cx.attr::<Vec<usize>>("strides")?, "dilations")?;
    let (with_batch, dtype) = (cx.attr_or("include_batch_in_index", false)?, cx.attr_or("Targmax", DType::I64)?);
    outputs(cx, [x], |[x]| {
        let (x, cells) = (x.with_rank(4), cells.iter().map(|&size| x.int(size as i64)).collect_vec());
        x.shape().greater(0).require("the input is empty");
        let (all, each) = (x.shape().product(), x.shape().part(1, 4).product());
        let positions = if with_batch { all.iota() } else { all.iota() % each.max(1) }.reshape(&[x.shape()]);
        let [values, positions] = [x, positions].map(|x| patches(x, &window, &cells, None).move_axis(3, 4));
        [values.reduce(Reduce::Max, &[4], false), positions.gather_each(values.arg_max(4), 4).cast(dtype)]
    })
}
