//! The layers that make one tensor of several.

use itertools::Itertools;
use tfport_ir::{Result, bail, ensure};
use tfport_tensor::DType;

use super::Table;
use crate::call::{Arg, Call};
use crate::net::Val;
use crate::ops::promoted;

pub const LAYERS: Table = &[
    ("Add", |call| merge(call, "AddV2")),
    ("Subtract", |call| merge(call, "Sub")),
    ("Multiply", |call| merge(call, "Mul")),
    ("Maximum", |call| merge(call, "Maximum")),
    ("Minimum", |call| merge(call, "Minimum")),
    ("Average", average),
    ("Concatenate", concatenate),
    ("Dot", dot),
];

/// The inputs in one type, which only Keras 3 converts them to.
fn alike<'a>(call: &Call<'a>) -> Result<Vec<Val<'a>>> {
    let inputs = call.inputs()?;
    let dtype = inputs.iter().map(|x| x.dtype()).fold(DType::Bool, promoted);
    Ok(if call.is_keras_3() { inputs.iter().map(|x| x.cast(dtype).masked_by(x.mask())).collect() } else { inputs })
}

/// From Keras 3.4 on, a step counts if any input has it. Keras 2 wants it in all, and early Keras 3 drops masks.
fn merges_unmasked(call: &Call<'_>) -> bool {
    call.is_from(4)
}

fn merge<'a>(call: &Call<'a>, op: &str) -> Result<Arg<'a>> {
    let inputs = alike(call)?;
    let masks = inputs.iter().filter_map(|x| x.mask()).collect_vec();
    let mask = match merges_unmasked(call) {
        false if call.is_keras_3() => None,
        true if masks.len() < inputs.len() => None,
        true => masks.into_iter().reduce(|all, mask| all.with("LogicalOr", mask)),
        false => masks.into_iter().reduce(|all, mask| all.with("LogicalAnd", mask)),
    };
    // The axes that an input lacks are those after the batch.
    let rank = inputs.iter().map(|x| x.rank()).max().unwrap_or_default();
    let inputs = inputs.into_iter().map(|x| x.expand_to(rank, 1)).collect_vec();
    let y = match op {
        "Mul" if merges_unmasked(call) => product_of_unmasked(&inputs),
        "Maximum" | "Minimum" if merges_unmasked(call) => extreme_of_unmasked(op, &inputs),
        _ => inputs[1..].iter().fold(inputs[0], |all, &x| all.with(op, x)),
    };
    Ok(y.masked_by(mask).into())
}

fn element_mask(x: Val<'_>) -> Option<Val<'_>> {
    x.mask().map(|mask| mask.expand(-1))
}

fn product_of_unmasked<'a>(inputs: &[Val<'a>]) -> Val<'a> {
    let factor = |x: Val<'a>| element_mask(x).map_or(x, |keeps| keeps.choose(x, 1.0));
    let product = inputs[1..].iter().fold(factor(inputs[0]), |product, &x| product * factor(x));
    let masks: Option<Vec<_>> = inputs.iter().copied().map(element_mask).collect();
    let any = masks.and_then(|masks| masks.into_iter().reduce(|any, mask| any.with("LogicalOr", mask)));
    any.map_or(product, |any| any.choose(product, 0.0))
}

fn extreme_of_unmasked<'a>(op: &str, inputs: &[Val<'a>]) -> Val<'a> {
    let mut extreme = inputs[0];
    let mut is_set = element_mask(extreme);
    for &input in &inputs[1..] {
        let keeps = element_mask(input);
        let x = keeps.map_or(input, |keeps| keeps.choose(input, extreme));
        extreme = is_set.map_or(extreme, |is_set| is_set.choose(extreme, x)).with(op, x);
        is_set = is_set.zip(keeps).map(|(is_set, keeps)| is_set.with("LogicalOr", keeps));
    }
    extreme
}

fn average<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let sum = merge(call, "AddV2")?.tensor()?;
    Ok((sum.floating() / call.first()?.items().len() as f64).masked_by(sum.mask()).into())
}

fn concatenate<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let inputs = alike(call)?;
    let axis = inputs[0].axis(call.settings.or("axis", -1)?)?;
    let y = call.net.concat(&inputs, axis);
    if inputs.iter().all(|x| x.mask().is_none()) || call.is_keras_3() && !merges_unmasked(call) {
        return Ok(y.into());
    }
    // Keras joins a flag for each element, and then asks whether all on the last axis are set, or any.
    let [reduction, combination] = if merges_unmasked(call) { ["Any", "LogicalOr"] } else { ["All", "LogicalAnd"] };
    let per_step = |x: &Val<'a>| match x.mask() {
        Some(mask) if mask.rank() < x.rank() => mask,
        Some(mask) => mask.reduce(reduction, &[-1], false),
        None => call.net.zeros(DType::Bool, x.dims().split_last().map_or(&[], |(_, steps)| steps)).op("LogicalNot"),
    };
    let masks = inputs.iter().map(per_step).collect_vec();
    let mask = match axis == y.rank() - 1 {
        true => masks.into_iter().reduce(|all, mask| all.with(combination, mask)),
        false => Some(call.net.concat(&masks, axis)),
    };
    Ok(y.masked_by(mask).into())
}

fn dot<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let [x, y] = alike(call)?[..] else { bail!("a Dot layer takes two tensors") };
    let (of_x, of_y) = match call.settings.get::<Vec<i64>>("axes")?[..] {
        [both] => (x.axis(both)?, y.axis(both)?),
        [first, second] => (x.axis(first)?, y.axis(second)?),
        _ => return Err(call.settings.refuse("axes")),
    };
    ensure!(of_x > 0 && of_y > 0 && x.rank() + y.rank() < 24, "a Dot layer cannot sum over these axes");
    let normalises = call.settings.flag("normalize")?;
    let floor = if call.is_keras_3() { 1e-14 } else { 1e-12 };
    let prepared = |x: Val<'a>, axis| if normalises { x.floating().unit_length(&[axis], floor) } else { x };
    let x = prepared(x, of_x);
    let y = prepared(y, of_y);
    if x.rank() == 2 && y.rank() == 2 {
        return Ok((x * y).reduce("Sum", &[1], true).into());
    }
    let letters = |first: char, rank: i64, summed: i64| -> String {
        let letter = |(axis, own)| if axis == summed { 'z' } else { own };
        std::iter::once('a').chain((1..rank).zip(first..).map(letter)).collect()
    };
    let left = letters('b', x.rank(), of_x);
    let right = letters('B', y.rank(), of_y);
    let kept = format!("{left}{}", &right[1..]).replace('z', "");
    Ok(call.net.einsum(&format!("{left},{right}->{kept}"), &[x, y]).into())
}
