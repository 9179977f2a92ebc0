//! The ops that combine the elements along axes.

use tfport_ir::Result;
use tfport_tensor::DType;

use crate::call::{Arg, Call};
use crate::layers::Table;
use crate::net::Val;

pub const OPS: Table = &[
    ("sum reduce_sum", |call| reduce(call, |x, axes, keeps| summable(call, x).reduce("Sum", axes, keeps))),
    ("prod reduce_prod", |call| reduce(call, |x, axes, keeps| summable(call, x).reduce("Prod", axes, keeps))),
    ("mean", |call| reduce(call, |x, axes, keeps| x.floating().reduce("Mean", axes, keeps))),
    ("reduce_mean", |call| reduce(call, |x, axes, keeps| x.reduce("Mean", axes, keeps))),
    ("max amax reduce_max", |call| reduce(call, |x, axes, keeps| x.reduce("Max", axes, keeps))),
    ("min amin reduce_min", |call| reduce(call, |x, axes, keeps| x.reduce("Min", axes, keeps))),
    ("any reduce_any", |call| reduce(call, |x, axes, keeps| x.cast(DType::Bool).reduce("Any", axes, keeps))),
    ("all reduce_all", |call| reduce(call, |x, axes, keeps| x.cast(DType::Bool).reduce("All", axes, keeps))),
    ("var reduce_variance", |call| reduce(call, |x, axes, keeps| x.floating().variance(axes, keeps))),
    ("std reduce_std", |call| reduce(call, |x, axes, keeps| x.floating().variance(axes, keeps).op("Sqrt"))),
    ("logsumexp reduce_logsumexp", |call| reduce(call, |x, axes, keeps| x.floating().log_sum_exp(axes, keeps))),
    ("norm", norm),
    ("normalize l2_normalize", normalise),
    ("argmax", |call| position(call, "ArgMax")),
    ("argmin", |call| position(call, "ArgMin")),
    ("cumsum", |call| running(call, "Cumsum")),
    ("cumprod", |call| running(call, "Cumprod")),
    ("top_k", top),
];

/// Keras 3 sums narrow integers in 32 bits.
fn summable<'a>(call: &Call<'a>, x: Val<'a>) -> Val<'a> {
    match x.dtype() {
        DType::Bool | DType::I8 | DType::I16 if call.is_keras_3() => x.cast(DType::I32),
        DType::U8 | DType::U16 if call.is_keras_3() => x.cast(DType::U32),
        _ => x,
    }
}

fn axes_or_all(call: &Call<'_>, x: Val<'_>) -> Result<Vec<i64>> {
    Ok(call.parameter("axis")?.unwrap_or_else(|| (0..x.rank()).collect()))
}

fn reduce<'a>(call: &Call<'a>, work: impl Fn(Val<'a>, &[i64], bool) -> Val<'a>) -> Result<Arg<'a>> {
    call.parameters().require_off(&["initial", "dtype"])?;
    let x = call.operand()?;
    Ok(work(x, &axes_or_all(call, x)?, call.parameters().flag("keepdims")?).into())
}

/// Of matrices there is only Frobenius's, which is the default.
fn norm<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let is_of_vectors = axes_or_all(call, call.operand()?)?.len() == 1;
    let order = call.parameter::<&serde_json::Value>("ord")?.filter(|&order| order != "euclidean" && order != "fro");
    match order.map(serde_json::Value::as_f64) {
        Some(Some(1.0)) if is_of_vectors => {
            reduce(call, |x, axes, keeps| x.floating().op("Abs").reduce("Sum", axes, keeps))
        }
        Some(order) if order != Some(2.0) || !is_of_vectors => Err(call.parameters().refuse("ord")),
        _ => reduce(call, |x, axes, keeps| x.floating().op("Square").reduce("Sum", axes, keeps).op("Sqrt")),
    }
}

/// Keras 3's epsilon bounds the length, and TensorFlow's its square.
fn normalise<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let x = call.operand()?.floating();
    let axes = axes_or_all(call, x)?;
    let epsilon: f64 = call.parameter("epsilon")?.unwrap_or(if call.is_keras_3() { 1e-7 } else { 1e-12 });
    match call.parameter("order")?.unwrap_or(2) {
        1 => Ok((x / x.op("Abs").reduce("Sum", &axes, true).with("Maximum", epsilon)).into()),
        2i64 => Ok(x.unit_length(&axes, if call.is_keras_3() { epsilon * epsilon } else { epsilon }).into()),
        _ => Err(call.parameters().refuse("order")),
    }
}

/// Without an axis, Keras 3 flattens the tensor and TensorFlow takes the first.
pub fn with_axis<'a>(call: &Call<'a>) -> Result<(Val<'a>, i64)> {
    let x = call.operand()?;
    Ok(match call.parameter("axis")? {
        Some(axis) => (x, x.axis(axis)?),
        None if call.is_keras_3() => (x.reshape(&[-1]), 0),
        None => (x, 0),
    })
}

fn position<'a>(call: &Call<'a>, op: &str) -> Result<Arg<'a>> {
    let (x, axis) = with_axis(call)?;
    let dtype = call.parameter("output_type")?.unwrap_or(if call.is_keras_3() { DType::I32 } else { DType::I64 });
    let found = call.net.node(op, &[x, call.net.int(axis)]).attr("output_type", dtype).one();
    Ok(if call.parameters().flag("keepdims")? { found.expand_to(call.operand()?.rank(), axis) } else { found }.into())
}

fn running<'a>(call: &Call<'a>, op: &str) -> Result<Arg<'a>> {
    let (x, axis) = with_axis(call)?;
    let x = x.cast(call.parameter("dtype")?.unwrap_or(if x.dtype() == DType::Bool { DType::I32 } else { x.dtype() }));
    let node = call.net.node(op, &[x, call.net.int(axis)]).attr("exclusive", call.parameters().flag("exclusive")?);
    Ok(node.attr("reverse", call.parameters().flag("reverse")?).one().into())
}

fn top<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    call.parameters().ignore(&["is_stable"]);
    let node = call.net.node("TopKV2", &[call.operand()?, call.integers(1, "k")?]);
    Ok(node.attr("sorted", call.parameters().or("sorted", true)?).all().into())
}
