//! XLA's gather, which takes a window of its operand for each vector of indices.

use itertools::Itertools;
use tfport_ir::{Op, Result, Value, bail, ensure};
use tfport_stablehlo::Operation;

use super::array::{Array, apart, others};
use super::indices::{Indices, Names};
use super::interpreter::{Interpreter, Items, Rules};
use super::slices::window;

pub(super) const RULES: Rules = &[("gather dynamic_gather", gather)];

const NAMES: Names = Names {
    indexed: "start_index_map",
    dropped: "collapsed_slice_dims",
    paired: ["operand_batching_dims", "start_indices_batching_dims"],
};

/// Where an axis of the result comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Axis {
    Batch(usize),
    Operand(usize),
}

/// All the windows, with their axes in any order.
struct Windows {
    cells: Array,
    axes: Vec<Axis>,
}

fn gather(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let operands = cx.all_arrays(op)?;
    let (x, given, lengths) = match &operands[..] {
        [x, given] => (x, given, cx.sizes_named(op, "slice_sizes", x.rank())?),
        [x, given, lengths] => (x, given, cx.sizes_in(lengths, x.rank())?),
        _ => bail!("it has {} operands", operands.len()),
    };
    let indices = Indices::read(cx, op, &NAMES, x, given)?;
    let sizes = cx.sizes_of(x)?;

    // Where all windows cover the same cells of an axis, that is a slice.
    let mut x = x.clone();
    let mut varying = Vec::new();
    for axis in others(x.rank(), &[&indices.paired_in_operand]) {
        if let Some(start) = indices.only_start(cx, axis)? {
            let start = cx.fitted(start, lengths[axis], sizes[axis])?;
            x = window(cx, &x, axis, start, lengths[axis])?;
        } else if cx.dim(lengths[axis]) != cx.dim(sizes[axis]) {
            varying.push(axis);
        }
    }
    let windows = if varying.is_empty() && indices.paired_in_operand.is_empty() {
        repeated(cx, &x, &indices)?
    } else {
        looked_up(cx, &x, &indices, &varying, &lengths)?
    };
    Ok(in_order(cx, op, windows, &indices, x.rank())?.one())
}

/// Every window is all of `x`.
fn repeated(cx: &mut Interpreter<'_>, x: &Array, indices: &Indices) -> Result<Windows> {
    let sizes = [indices.sizes.clone(), cx.sizes_of(x)?].concat();
    let axes = (0..indices.sizes.len()).map(Axis::Batch).chain((0..x.rank()).map(Axis::Operand)).collect();
    Ok(Windows { cells: cx.stretch(x.value, &sizes)?, axes })
}

/// One `Gather` on the `varying` axes, made one. For the rows of a table, nothing moves before it.
fn looked_up(
    cx: &mut Interpreter<'_>,
    x: &Array,
    indices: &Indices,
    varying: &[usize],
    lengths: &[Value],
) -> Result<Windows> {
    let paired = &indices.paired_in_operand;
    let mut before = others(x.rank(), &[paired, varying]);
    let after = before.split_off(if paired.is_empty() { varying[0] } else { 0 });
    let table = cx.grouped(x, &[apart(paired), apart(&before), vec![varying.to_vec()], apart(&after)].concat())?;

    let sizes = cx.sizes_of(x)?;
    let places = indices.places(cx, varying, lengths, &sizes)?;
    let unpaired = indices.unpaired_in_batch();
    let within_windows = (indices.sizes.len()..places.rank()).collect_vec();
    let places = cx.grouped(&places, &apart(&[&indices.paired_in_batch[..], &unpaired, &within_windows].concat()))?;
    let cells =
        cx.emit(Op::Gather { axis: paired.len() + before.len(), batch_dims: paired.len() }, &[table, places])?;

    let kept = varying.iter().copied().filter(|axis| !indices.dropped.contains(axis));
    let axes = itertools::chain!(
        indices.paired_in_batch.iter().copied().map(Axis::Batch),
        before.into_iter().map(Axis::Operand),
        unpaired.into_iter().map(Axis::Batch),
        kept.chain(after).map(Axis::Operand),
    );
    Ok(Windows { cells: cx.whole(cells)?, axes: axes.collect() })
}

/// The axes of a window go to `offset_dims`, and those of the batch fill the rest.
fn in_order(
    cx: &mut Interpreter<'_>,
    op: &Operation,
    Windows { mut cells, mut axes }: Windows,
    indices: &Indices,
    operand_rank: usize,
) -> Result<Array> {
    for &dropped in &indices.dropped {
        if let Some(at) = axes.iter().position(|&axis| axis == Axis::Operand(dropped)) {
            cells = cx.squeezed(&cells, at)?;
            axes.remove(at);
        }
    }
    let kept = others(operand_rank, &[&indices.dropped]);
    let offsets = op.axes("offset_dims", axes.len())?;
    ensure!(offsets.len() == kept.len(), "`offset_dims` does not fit the windows");
    let batch = others(axes.len(), &[&offsets]);
    let destination = |axis: &Axis| match *axis {
        Axis::Batch(axis) => batch[axis],
        Axis::Operand(axis) => offsets[kept.partition_point(|&other| other < axis)],
    };
    cx.untransposed(&cells, &axes.iter().map(destination).collect_vec())
}
