//! Constants, and the ops that move elements without looking at them.

use itertools::Itertools;
use tfport_ir::{Dim, Op, Result, Value, bail, ensure};
use tfport_stablehlo::{Attribute, Operation};
use tfport_tensor::DType;

use super::array::{Array, UNIT, others};
use super::interpreter::{Interpreter, Items, Rules, result_type};
use crate::lower::formula::formula;

pub(super) const RULES: Rules = &[
    ("constant", constant),
    ("iota dynamic_iota", iota),
    ("get_dimension_size", dimension_size),
    ("broadcast broadcast_in_dim dynamic_broadcast_in_dim", broadcast),
    ("reshape dynamic_reshape", reshape),
    ("transpose", transpose),
    ("reverse", reverse),
    ("concatenate", concatenate),
    ("pad dynamic_pad", pad),
];

fn constant(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let Some(Attribute::Tensor(constant)) = op.attribute("value") else { bail!("it holds no tensor") };
    let sizes = constant.shape().iter().map(|&size| cx.int(size as i64)).collect_vec();
    let value = match constant.uniform() {
        Some(only) => cx.constant(only.reshape(&[])?),
        None => cx.constant(constant.clone()),
    };
    Ok(cx.stretch(value, &sizes)?.one())
}

/// The operands, and the result's sizes. A dynamic op has those as one more operand.
fn with_sizes<const N: usize>(cx: &mut Interpreter<'_>, op: &Operation) -> Result<([Array; N], Vec<Value>)> {
    let stated = result_type(op)?;
    let mut operands = cx.all_arrays(op)?;
    let sizes = match operands.pop_if(|_| op.name.starts_with("dynamic_")) {
        Some(shape) => {
            let computed = cx.sizes_in(&shape, stated.sizes.len())?;
            cx.preferring_stated(computed, stated)
        }
        None => stated.sizes.iter().flatten().map(|&size| cx.int(size as i64)).collect(),
    };
    ensure!(sizes.len() == stated.sizes.len(), "its result has a size that nothing gives");
    let Ok(operands) = operands.try_into() else { bail!("it has {} operands", op.operands.len()) };
    Ok((operands, sizes))
}

fn iota(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let ([], sizes) = with_sizes(cx, op)?;
    let axis = op.axis("iota_dimension", sizes.len())?;
    let dtype = result_type(op)?.dtype;
    let [counts] = formula(cx, [sizes[axis]], |[size]| [size.iota().cast(dtype).trailing(sizes.len() - 1 - axis)])?;
    Ok(cx.stretch(counts, &sizes)?.one())
}

fn dimension_size(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let [x] = cx.arrays(op)?;
    let size = cx.sizes_of(&x)?[op.axis("dimension", x.rank())?];
    let narrow = cx.cast(size, DType::I32)?;
    Ok(cx.whole(narrow)?.one())
}

fn broadcast(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let ([x], sizes) = with_sizes(cx, op)?;
    let places = match &*op.name {
        "broadcast" => (sizes.len().saturating_sub(x.rank())..sizes.len()).collect(),
        _ => op.axes("broadcast_dimensions", sizes.len())?,
    };
    let mut x = cx.untransposed(&x, &places)?;
    for axis in others(sizes.len(), &[&places]) {
        x = cx.unsqueezed(&x, axis)?;
    }
    // An open size may turn out to be 1, so only a run can tell whether its axis is stretched.
    let is_settled = cx.dims(x.value)?.iter().zip(&sizes).all(|(own, &size)| *own == UNIT || *own == cx.dim(size));
    if !is_settled {
        let shape = cx.shape_from(&sizes)?;
        x.value = cx.broadcast(x.value, shape)?;
    }
    Ok(cx.stretch(x.value, &sizes)?.one())
}

fn reshape(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let ([x], sizes) = with_sizes(cx, op)?;
    Ok(cx.reshaped(&x, &sizes)?.one())
}

fn transpose(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let [x] = cx.arrays(op)?;
    Ok(cx.transposed(&x, &op.axes("permutation", x.rank())?)?.one())
}

fn reverse(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let [mut x] = cx.arrays(op)?;
    for axis in op.axes("dimensions", x.rank())? {
        if cx.dims(x.value)?[axis] != UNIT {
            x.value = cx.reverse(x.value, axis)?;
        }
    }
    Ok(x.one())
}

fn concatenate(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let axis = op.axis("dimension", result_type(op)?.sizes.len())?;
    let mut parts = cx.all_arrays(op)?;
    // JAX's padding joins empty slices on, which Vespa cannot hold.
    let has_cells = |part: &Array| cx.dims_of(part).get(axis) != Some(&Dim::Known(0));
    if parts.iter().any(has_cells) {
        parts.retain(has_cells);
    }
    let parts = cx.all_solid(&parts)?;
    let joined = cx.concat(&parts, axis)?;
    Ok(cx.whole(joined)?.one())
}

/// How many cells an axis gets. Those at the ends may be negative, which cuts some off.
#[derive(Clone, Copy)]
pub(super) struct Margins {
    pub before: Value,
    pub after: Value,
    pub between: Value,
}

fn pad(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let operands = cx.all_arrays(op)?;
    let [x, filler, computed @ ..] = &operands[..] else { bail!("it has no filler") };
    let amounts: Vec<Vec<Value>> = match computed {
        [] => {
            let names = ["edge_padding_low", "edge_padding_high", "interior_padding"];
            names.into_iter().map(|name| cx.sizes_named(op, name, x.rank())).try_collect()?
        }
        _ => computed.iter().map(|vector| cx.sizes_in(vector, x.rank())).try_collect()?,
    };
    let [before, after, between] = &amounts[..] else { bail!("it has {} operands", operands.len()) };
    let margins = |axis: usize| Margins { before: before[axis], after: after[axis], between: between[axis] };
    let solid = cx.solid(x)?;
    let result = padded(cx, solid, filler.value, &(0..x.rank()).map(margins).collect_vec())?;
    Ok(cx.whole(result)?.one())
}

/// There are `margins` for each axis.
pub(super) fn padded(cx: &mut Interpreter<'_>, mut x: Value, filler: Value, margins: &[Margins]) -> Result<Value> {
    let zero = cx.int(0);
    let mut added = Vec::new();
    for (axis, margin) in margins.iter().enumerate() {
        if cx.dim(margin.between) != Dim::Known(0) {
            x = spread(cx, x, axis, margin.between, filler)?;
        }
        added.extend([cx.max(margin.before, zero)?, cx.max(margin.after, zero)?]);
    }
    let amounts = cx.shape_from(&added)?;
    let amounts = cx.reshape_to(amounts, &[margins.len() as i64, 2])?;
    x = cx.emit(Op::Pad, &[x, amounts, filler])?;
    for (axis, margin) in margins.iter().enumerate() {
        if !cx.dim(margin.before).is_size() || !cx.dim(margin.after).is_size() {
            [x] = formula(cx, [x, margin.before, margin.after], |[x, before, after]| {
                [x.slice(axis, (-before).max(0), (x.size(axis) + after.min(0)).max(0))]
            })?;
        }
    }
    Ok(x)
}

/// With `gap` fillers between each two cells of an axis.
fn spread(cx: &mut Interpreter<'_>, x: Value, axis: usize, gap: Value, filler: Value) -> Result<Value> {
    let [result] = formula(cx, [x, gap, filler], |[x, gap, filler]| {
        let length = x.size(axis) * (gap + 1);
        let sizes = (0..x.rank()).map(|other| if other == axis { length } else { x.size(other) }).collect_vec();
        let followed = x.unsqueeze(axis + 1).pad(axis + 1, x.int(0), gap, filler).reshape(&sizes);
        [followed.slice(axis, x.int(0), (length - gap).max(0))]
    })?;
    Ok(result)
}
