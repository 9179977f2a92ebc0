//! Convolutions, their transposes, and other ops on sliding windows.

use itertools::Itertools;
use tfport_ir::op::{Reduce, Window};
use tfport_ir::{Builder, Diagnostic, Op, Result, Value, ensure};

use tfport_tensor::DType;

use super::formula::{formula, outputs};
use super::windows::{Format, patches};
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[
    ("Conv2D", |cx| convolve(cx, 2)),
    ("Conv3D", |cx| convolve(cx, 3)),
    ("Conv", any_rank),
    ("DepthwiseConv2dNative", depthwise),
    ("Conv2DBackpropInput", |cx| transposed(cx, 2)),
    ("DepthwiseConv2dNativeBackpropInput", depthwise_transposed),
    ("Conv3DBackpropInput Conv3DBackpropInputV2", |cx| transposed(cx, 3)),
    ("ExtractImagePatches", |cx| extract_patches(cx, 2)),
    ("ExtractVolumePatches", |cx| extract_patches(cx, 3)),
    ("Dilation2D", dilate),
];

/// A transposed depthwise convolution takes a node for each channel.
const MOST_CHANNELS: usize = 1 << 14;

fn layout(cx: &Lowering<'_>, axes: usize, dilations: &str) -> Result<(Format, Window)> {
    let format = Format::of(cx, axes)?;
    Ok((format, format.window(cx, &cx.attr::<Vec<usize>>("strides")?, dilations)?))
}

fn known_size(b: &Builder, x: Value, axis: usize) -> Option<usize> {
    b.ty(x).shape.as_ref()?.get(axis)?.size()
}

/// There are as many groups as the filter's channels go into the input's.
fn convolve(cx: &mut Lowering<'_>, axes: usize) -> Result<Outputs> {
    let ([x, filter], (format, window)) = (cx.inputs()?, layout(cx, axes, "dilations")?);
    let (x, filter) = (format.enter(cx, x)?, cx.with_rank(filter, axes + 2)?);
    let groups =
        known_size(cx, x, axes + 1).zip(known_size(cx, filter, axes)).and_then(|(all, each)| all.checked_div(each));
    let groups = groups.unwrap_or(cx.attr_or("groups", 1)?).max(1);
    let y = cx.emit(Op::Conv { window, groups, activation: None }, &[x, filter])?;
    Ok(format.leave(cx, y)?.into())
}

fn any_rank(cx: &mut Lowering<'_>) -> Result<Outputs> {
    ensure!(cx.attr_or("batch_dims", 1i64)? == 1, "Conv is supported only with one batch axis");
    convolve(cx, cx.attr::<Vec<usize>>("strides")?.len().saturating_sub(2))
}

fn depthwise(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let ([x, filter], (format, window)) = (cx.inputs()?, layout(cx, 2, "dilations")?);
    let (x, filter) = (format.enter(cx, x)?, cx.with_rank(filter, 4)?);
    let Some(groups) = known_size(cx, filter, 2).or(known_size(cx, x, 3)) else {
        return Err(Diagnostic::needing_sizes("the number of channels"));
    };
    let [filter] = formula(cx, [filter], |[f]| [f.reshape(&[f.size(0), f.size(1), f.int(1), f.size(2) * f.size(3)])])?;
    let y = cx.emit(Op::Conv { window, groups, activation: None }, &[x, filter])?;
    Ok(format.leave(cx, y)?.into())
}

fn transposed(cx: &mut Lowering<'_>, axes: usize) -> Result<Outputs> {
    let ([sizes, filter, y], (format, window), op) = (cx.inputs()?, layout(cx, axes, "dilations")?, cx.op());
    let y = format.enter(cx, y)?;
    let sizes = if op == "Conv3DBackpropInput" { cx.shape(sizes)? } else { cx.to_i64(sizes)? };
    // Only the spatial sizes may be given.
    let only_space = cx.ty(sizes).count() == Some(axes);
    let [x] = formula(cx, [sizes, filter, y], |[sizes, filter, y]| {
        let filter = filter.with_rank(axes + 2);
        if !only_space {
            sizes
                .at(format.channel_axis())
                .equals(filter.size(axes))
                .require("the result must have the filter's channels: groups are not supported");
        }
        let first = if only_space { 0 } else { 1 + i64::from(format.channels_first) };
        [y.op(Op::ConvTranspose { window }, &[filter, sizes.part(first, first + axes as i64)])]
    })?;
    Ok(format.leave(cx, x)?.into())
}

/// One channel at a time, so that a NaN in one stays out of the others.
fn depthwise_transposed(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let ([sizes, filter, y], (format, window)) = (cx.inputs()?, layout(cx, 2, "dilations")?);
    let (y, filter) = (format.enter(cx, y)?, cx.with_rank(filter, 4)?);
    let Some(channels) = known_size(cx, filter, 2).filter(|channels| (1..=MOST_CHANNELS).contains(channels)) else {
        return Err(Diagnostic::needing_sizes(format_args!("a number of channels from 1 to {MOST_CHANNELS}")));
    };
    let first = 1 + i64::from(format.channels_first);
    let [x] = formula(cx, [sizes, filter, y], |[sizes, filter, y]| {
        let (space, each) = (sizes.cast(DType::I64).part(first, first + 2), filter.size(3));
        y.size(3).equals(each * channels).require("the channels do not fit the filter");
        let of_channel = |channel: usize| {
            let own_filter = filter.slice(2, y.int(channel as i64), y.int(channel as i64 + 1));
            y.slice(3, each * channel, each * (channel + 1))
                .op(Op::ConvTranspose { window: window.clone() }, &[own_filter, space])
        };
        [of_channel(0).concat(&(1..channels).map(of_channel).collect_vec(), 3)]
    })?;
    Ok(format.leave(cx, x)?.into())
}

fn extract_patches(cx: &mut Lowering<'_>, axes: usize) -> Result<Outputs> {
    let ([x], (format, window)) = (cx.inputs()?, layout(cx, axes, "rates")?);
    let cells = format.steps("ksizes", &cx.attr::<Vec<usize>>("ksizes")?)?;
    outputs(cx, [x], |[x]| {
        let cells = cells.iter().map(|&size| x.int(size as i64)).collect_vec();
        let y = patches(x.with_rank(axes + 2), &window, &cells, Some(x.zero()));
        [y.reshape(&[y.shape().part(0, -2), y.size(axes + 1) * y.size(axes + 2)])]
    })
}

/// Greyscale dilation: the largest sum of a cell and its weight.
fn dilate(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (operands, (_, window)) = (cx.inputs()?, layout(cx, 2, "rates")?);
    outputs(cx, operands, |[x, filter]| {
        let [height, width, channels] = filter.with_rank(3).sizes();
        let cells = |x, filler| patches(x, &window, &[height, width], Some(filler));
        let (x, lowest) = (x.with_rank(4), x.number(f64::NEG_INFINITY));
        let inside = cells(x.zero().equals(0).broadcast(&[x.shape()]), x.zero().equals(1));
        let sums = cells(x, x.zero()) + filter.reshape(&[height * width, channels]);
        [sums.unless(!inside, lowest).reduce(Reduce::Max, &[3], false)]
    })
}
