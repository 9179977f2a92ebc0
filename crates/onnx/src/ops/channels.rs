//! ONNX convolves with channels first, and the graph has them last.
//!
//! A convolution transposes its input and its result. Whatever can work in either layout then reaches behind that
//! transpose and transposes its own result instead, so transposes are only left at the ends of a stretch.

use itertools::Itertools;
use tfport_ir::Label;

use super::Site;
use crate::CHANNELS_FIRST;
use crate::net::Wire;

/// Where each axis goes when the channels come first.
pub fn moved_axes(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

pub fn to_first(x: Wire<'_>, rank: usize) -> Wire<'_> {
    x.move_axis(rank, rank - 1, 1)
}

pub fn to_last(x: Wire<'_>, rank: usize) -> Wire<'_> {
    x.transpose(&moved_axes(rank))
}

/// The tensor with its channels first, and its rank, if that costs nothing.
pub fn free_first(x: Wire<'_>) -> Option<(Wire<'_>, usize)> {
    let (source, permutation) = x.untransposed()?;
    (permutation.len() > 2 && permutation == moved_axes(permutation.len())).then_some((source, permutation.len()))
}

pub fn label(x: Wire<'_>, label: &Label) {
    x.label(|| label.to_string());
    if let Some((source, _)) = free_first(x) {
        source.label(|| format!("{label}{CHANNELS_FIRST}"));
    }
}

/// The result's rank, if one of the first `count` operands has it and can be had with its channels first.
fn stretch(site: &Site<'_, '_>, count: usize) -> Option<usize> {
    let ranks = (0..count).filter_map(|operand| free_first(site.wire(operand))).map(|(_, rank)| rank);
    site.result().rank().filter(|&rank| { ranks }.contains(&rank))
}

/// Applies an elementwise `formula` to all operands, in the layout that they are in.
pub fn elementwise<'n>(site: &Site<'_, 'n>, formula: impl FnOnce(&[Wire<'n>]) -> Wire<'n>) -> Wire<'n> {
    let count = site.node.inputs.len();
    let Some(rank) = stretch(site, count) else { return formula(&site.all_wires()) };
    let operand = |operand| match (site.wire(operand), site.rank(operand)) {
        (scalar, 0) => scalar,
        // onnxruntime folds a vector into the convolution before it only in this shape.
        (vector, 1) => vector.as_column(rank - 1),
        (wire, own) => to_first(wire.unsqueeze_all(&(0..rank - own).collect_vec()), rank),
    };
    to_last(formula(&(0..count).map(operand).collect_vec()), rank)
}

/// Applies `build` to the first `count` operands, which have the result's rank. It is told where each axis is.
pub fn along<'n>(site: &Site<'_, 'n>, count: usize, build: impl FnOnce(&[Wire<'n>], &[usize]) -> Wire<'n>) -> Wire<'n> {
    let wires = (0..count).map(|operand| site.wire(operand));
    match stretch(site, count) {
        Some(rank) => to_last(build(&wires.map(|wire| to_first(wire, rank)).collect_vec(), &moved_axes(rank)), rank),
        None => build(&wires.collect_vec(), &(0..site.rank(0)).collect_vec()),
    }
}
