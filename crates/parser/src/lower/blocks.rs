//! Ops that move blocks of space to the batch or to the channels, and back.

use itertools::Itertools;
use tfport_ir::{Diagnostic, Result, Value, ensure};
use tfport_tensor::DType::I64;

use super::formula::{formula, outputs};
use super::windows::Format;
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[
    ("SpaceToBatch SpaceToBatchND", space_to_batch),
    ("BatchToSpace BatchToSpaceND", batch_to_space),
    ("SpaceToDepth DepthToSpace", space_and_depth),
];

const UNEVEN: &str = "the blocks do not divide the tensor";

/// The tensor, the block's shape and the amounts at the ends; and the number of spatial axes.
fn operands(cx: &mut Lowering<'_>) -> Result<([Value; 3], usize)> {
    if !cx.op().ends_with("ND") {
        let ([x, amounts], size) = (cx.inputs()?, cx.attr("block_size")?);
        return Ok(([cx.with_rank(x, 4)?, cx.int_vector(&[size; 2]), amounts], 2));
    }
    let [x, block, amounts] = cx.inputs()?;
    let Some(axes) = cx.ty(block).count().or(cx.ty(amounts).count().map(|count| count / 2)) else {
        return Err(Diagnostic::needing_sizes("the length of the block's shape"));
    };
    ensure!(axes < cx.rank(x)?, "{} does not have {axes} spatial axes", cx.ty(x));
    Ok(([x, cx.to_i64(block)?, amounts], axes))
}

fn space_to_batch(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (operands, axes) = operands(cx)?;
    outputs(cx, operands, |[x, block, pads]| {
        let padded = (0..axes).fold(x, |y, axis| y.pad(axis + 1, pads.at(axis).at(0), pads.at(axis).at(1), x.zero()));
        let (batch, rest) = ([x.size(0)], [x.shape().part(axes as i64 + 1, i64::MAX)]);
        let space = (0..axes).map(|axis| padded.size(axis + 1) / block.at(axis)).collect_vec();
        (0..axes).for_each(|axis| (padded.size(axis + 1) % block.at(axis)).equals(0).require(UNEVEN));
        let cut = space.iter().copied().interleave((0..axes).map(|axis| block.at(axis))).collect_vec();
        let order =
            (2..=2 * axes).step_by(2).chain([0]).chain((1..=2 * axes).step_by(2)).chain(2 * axes + 1..x.rank() + axes);
        let moved = padded.reshape(&[&batch, &cut[..], &rest].concat()).transpose(order);
        [moved.reshape(&[&[batch[0] * block.product()], &space[..], &rest].concat())]
    })
}

fn batch_to_space(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (operands, axes) = operands(cx)?;
    outputs(cx, operands, |[x, block, crops]| {
        let (batch, crops) = (x.size(0) / block.product(), crops.cast(I64));
        (x.size(0) % block.product()).equals(0).require(UNEVEN);
        let cut = (0..axes).map(|axis| block.at(axis)).chain([batch, x.shape().part(1, i64::MAX)]).collect_vec();
        let order =
            [axes].into_iter().chain((axes + 1..=2 * axes).interleave(0..axes)).chain(2 * axes + 1..x.rank() + axes);
        let space = (0..axes).map(|axis| x.size(axis + 1) * block.at(axis)).collect_vec();
        let whole = x
            .reshape(&cut)
            .transpose(order)
            .reshape(&[&[batch], &space[..], &[x.shape().part(axes as i64 + 1, i64::MAX)]].concat());
        (!crops.less(0)).require("a crop is negative");
        for (axis, size) in space.iter().enumerate() {
            (!size.less(crops.at(axis).at(0) + crops.at(axis).at(1))).require("the crops are larger than the tensor");
        }
        [(0..axes).fold(whole, |y, axis| y.slice(axis + 1, crops.at(axis).at(0), space[axis] - crops.at(axis).at(1)))]
    })
}

fn space_and_depth(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let ([x], format, size, to_depth) =
        (cx.inputs()?, Format::of(cx, 2)?, cx.attr("block_size")?, cx.op() == "SpaceToDepth");
    ensure!((1..=i32::MAX.into()).contains(&size), "the block_size cannot be {size}");
    let x = format.enter(cx, x)?;
    let [y] = formula(cx, [x], |[x]| {
        let ([batch, height, width, depth], n) = (x.sizes(), x.int(size));
        let (cut, joined) = match to_depth {
            true => ([batch, height / n, n, width / n, n, depth], [batch, height / n, width / n, depth * n * n]),
            false => ([batch, height, width, n, n, depth / (n * n)], [batch, height * n, width * n, depth / (n * n)]),
        };
        let rest = if to_depth { height % n + width % n } else { depth % (n * n) };
        rest.equals(0).require(UNEVEN);
        [x.reshape(&cut).transpose([0, 1, 3, 2, 4, 5]).reshape(&joined)]
    })?;
    Ok(format.leave(cx, y)?.into())
}
