//! The ops that rearrange, join and divide tensors.

use itertools::Itertools;
use serde_json::Value as Json;
use tfport_ir::{Result, ensure};
use tfport_tensor::DType;

use super::reductions::with_axis;
use crate::call::{Arg, Call};
use crate::layers::{Table, images};

pub const OPS: Table = &[
    ("reshape", |call| Ok(call.operand()?.with("Reshape", call.integers(1, "newshape shape")?.expand_to(1, 0)).into())),
    ("broadcast_to", |call| Ok(call.operand()?.with("BroadcastTo", call.integers(1, "shape")?).into())),
    ("shape", |call| Ok(call.operand()?.op("Shape").cast(call.parameter("out_type")?.unwrap_or(DType::I32)).into())),
    ("concat concatenate", |call| {
        Ok(call.net.concat(&call.alike(&call.first()?.items())?, axis_or_first(call)?).into())
    }),
    ("stack", |call| Ok(call.net.stack(&call.alike(&call.first()?.items())?, axis_or_first(call)?).into())),
    ("add_n", |call| {
        let terms = call.alike(&call.first()?.items())?;
        Ok(terms[1..].iter().fold(terms[0].op("Identity"), |sum, &term| sum + term).into())
    }),
    ("expand_dims", expand),
    ("squeeze", squeeze),
    ("transpose", transpose),
    ("swapaxes", swap),
    ("moveaxis", |call| {
        Ok(call
            .operand()?
            .op("Identity")
            .move_axis(call.parameters().get("source")?, call.parameters().get("destination")?)
            .into())
    }),
    ("flip reverse", |call| {
        let x = call.operand()?;
        Ok(x.reverse(&call.parameter("axis")?.unwrap_or_else(|| (0..x.rank()).collect_vec())).into())
    }),
    ("split", split),
    ("unstack", unstack),
    ("tile", tile),
    ("repeat", |call| {
        let (x, axis) = with_axis(call)?;
        let x = if call.parameter::<i64>("axis")?.is_none() { x.reshape(&[-1]) } else { x };
        Ok(x.repeat_each(axis, call.parameters().size("repeats")?)?.into())
    }),
    ("pad", pad),
    ("zeros_like", |call| filled_like(call, "ZerosLike")),
    ("ones_like", |call| filled_like(call, "OnesLike")),
    ("zeros", |call| filled(call, 0.0)),
    ("ones", |call| filled(call, 1.0)),
    ("band_part", |call| {
        let operands = [
            call.operand()?,
            call.integers(1, "num_lower")?.cast(DType::I64),
            call.integers(2, "num_upper")?.cast(DType::I64),
        ];
        Ok(call.net.node("MatrixBandPart", &operands).one().into())
    }),
    ("tril", |call| triangle(call, "LessEqual")),
    ("triu", |call| triangle(call, "GreaterEqual")),
    ("image.resize", |call| {
        call.parameters().require_off(&["preserve_aspect_ratio", "antialias"])?;
        let method = call.parameters().or("method", "bilinear")?;
        Ok(images::resize(call.operand()?, call.integers(1, "size")?, method)?.into())
    }),
    ("range", range),
    ("sequence_mask", sequence_mask),
];

fn axis_or_first(call: &Call<'_>) -> Result<i64> {
    call.parameters().or("axis", 0)
}

/// Several axes are positions in the result.
fn expand<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let x = call.operand()?;
    let axes: Vec<i64> = call.parameters().get("axis")?;
    let rank = x.rank() + axes.len() as i64;
    ensure!(rank < 32, "the result has too many axes");
    let from_start = axes.into_iter().map(|axis| if axis < 0 { axis + rank } else { axis });
    Ok(from_start.sorted().fold(x, |x, axis| x.expand(axis)).into())
}

fn squeeze<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let axes: Vec<i64> = call.parameter("axis")?.unwrap_or_default();
    Ok(call.operand()?.node("Squeeze").attr("squeeze_dims", axes).one().into())
}

fn transpose<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    // Only complex numbers have a conjugate.
    call.parameters().ignore(&["conjugate"]);
    let x = call.operand()?;
    let order = call.parameter("axes perm")?.unwrap_or_else(|| (0..x.rank()).rev().collect_vec());
    Ok(x.transpose(&x.axes(&order)?).into())
}

fn swap<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let x = call.operand()?;
    let mut order = (0..x.rank()).collect_vec();
    order.swap(x.axis(call.parameters().get("axis1")?)? as usize, x.axis(call.parameters().get("axis2")?)? as usize);
    Ok(x.transpose(&order).into())
}

/// A list has the positions of the cuts in Keras 3, and the sizes of the parts in TensorFlow.
fn split<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let x = call.operand()?;
    let axis = x.axis(axis_or_first(call)?)?;
    let key = if call.is_keras_3() { "indices_or_sections" } else { "num_or_size_splits" };
    call.parameters().ignore(&["num"]);
    let numbers: Vec<i64> = call.parameters().get(key)?;
    let parts = if !crate::json::contents(call.parameters().get::<&Json>(key)?).is_array() {
        call.net.node("Split", &[call.net.int(axis), x]).attr("num_split", call.parameters().sizes(key, 1)?[0]).all()
    } else if call.is_keras_3() {
        let starts = std::iter::once(0).chain(numbers.iter().copied());
        let ends = numbers.iter().copied().map(Some).chain([None]);
        starts.zip(ends).map(|(start, end)| x.slice(axis, start, end)).collect()
    } else {
        let operands = [x, call.net.ints(&numbers).cast(DType::I64), call.net.int(axis)];
        call.net.node("SplitV", &operands).attr("num_split", numbers.len() as i64).all()
    };
    Ok(parts.into())
}

fn unstack<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let x = call.operand()?;
    let axis = axis_or_first(call)?;
    let count = call.parameter("num")?.map_or_else(|| x.known_size(axis), Ok)?;
    Ok(x.node("Unpack").attr("num", count).attr("axis", axis).all().into())
}

/// As in NumPy, whichever is shorter of the shape and the counts gets ones in front.
fn tile<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let counts = call.integers(1, "repeats multiples")?.expand_to(1, 0).cast(DType::I32);
    let length = counts.known_size(0)?;
    ensure!(length < 32, "the result has too many axes");
    let x = call.operand()?.expand_to(length, 0);
    let ones = call.net.ints(&vec![1; (x.rank() - length).max(0) as usize]);
    Ok(x.with("Tile", call.net.concat(&[ones, counts], 0)).into())
}

fn pad<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let x = call.operand()?;
    let given = call
        .operand_or_parameter(1, "constant_values")?
        .filter(|fill| !matches!(fill, Arg::Plain(zero) if **zero == 0));
    let margins = call.integers(2, "pad_width paddings")?.with("BroadcastTo", call.net.ints(&[x.rank(), 2]));
    let padded = match (call.parameters().or("mode", "constant")?.to_ascii_uppercase().as_str(), given) {
        ("CONSTANT", None) => x.with("Pad", margins),
        ("CONSTANT", Some(fill)) => call.net.node("PadV2", &[x, margins, call.tensor_of(&fill, x.dtype())?]).one(),
        (mode @ ("REFLECT" | "SYMMETRIC"), _) => call.net.node("MirrorPad", &[x, margins]).attr("mode", mode).one(),
        _ => return Err(call.parameters().refuse("mode")),
    };
    Ok(padded.into())
}

fn filled_like<'a>(call: &Call<'a>, op: &str) -> Result<Arg<'a>> {
    let x = call.operand()?;
    Ok(x.op(op).cast(call.parameter("dtype")?.unwrap_or(x.dtype())).into())
}

fn filled<'a>(call: &Call<'a>, number: f64) -> Result<Arg<'a>> {
    let element = call.net.number(call.parameter("dtype")?.unwrap_or(DType::F32), number);
    Ok(call.net.node("Fill", &[call.operand()?.cast(DType::I32).expand_to(1, 0), element]).one().into())
}

/// Keeps the elements whose diagonal compares so with diagonal `k`.
fn triangle<'a>(call: &Call<'a>, comparison: &str) -> Result<Arg<'a>> {
    let x = call.operand()?;
    let diagonals = call.net.count_to(x.dim(-1)) - call.net.count_to(x.dim(-2)).expand(1);
    Ok(diagonals.with(comparison, call.net.int(call.parameters().or("k", 0)?)).choose(x, 0.0).into())
}

/// With one operand, that is the limit.
fn range<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    static ZERO: std::sync::LazyLock<Json> = std::sync::LazyLock::new(|| 0.into());
    static ONE: std::sync::LazyLock<Json> = std::sync::LazyLock::new(|| 1.into());
    let step = call.argument(2, "delta").unwrap_or(Arg::Plain(&ONE));
    let bounds = match call.argument(1, "limit") {
        Some(limit) => call.alike(&[call.first()?, limit, step])?,
        None => call.alike(&[Arg::Plain(&ZERO), call.first()?, step])?,
    };
    let dtype = call.parameter("dtype")?.unwrap_or(bounds[0].dtype());
    Ok(call.net.node("Range", &bounds.iter().map(|bound| bound.cast(dtype)).collect_vec()).one().into())
}

fn sequence_mask<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let lengths = call.operand()?.cast(DType::I32);
    let longest = match call.argument(1, "maxlen") {
        Some(given) => call.tensor_of(&given, DType::I32)?.cast(DType::I32),
        None => lengths.reduce("Max", &(0..lengths.rank()).collect_vec(), false).with("Maximum", 0.0),
    };
    let mask = call.net.count_to(longest).with("Less", lengths.expand(-1));
    Ok(mask.cast(call.parameter("dtype")?.unwrap_or(DType::Bool)).into())
}
