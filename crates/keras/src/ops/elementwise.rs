//! The ops that work on each element.

use tfport_ir::{Result, bail};
use tfport_tensor::DType;

use super::name_of;
use crate::call::{Arg, Call};
use crate::layers::{Compute, Table, activations, normalisation};

pub const OPS: Table = &[
    ("divide truediv true_divide", divide),
    ("clip clip_by_value", clip),
    ("where", choose),
    ("cast", |call| Ok(call.operand()?.cast(call.parameters().get("dtype")?).into())),
    ("convert_to_tensor", |call| {
        call.parameters().require_off(&["sparse", "ragged"])?;
        let x = call.operand()?;
        Ok(x.cast(call.parameter("dtype")?.unwrap_or(x.dtype())).into())
    }),
    ("round", round),
    ("strings.to_number", |call| {
        let dtype = call.parameter("out_type")?.unwrap_or(DType::F32);
        Ok(call.operand()?.node("StringToNumber").attr("out_type", dtype).one().into())
    }),
    ("strings.to_hash_bucket_fast", |call| {
        let buckets: i64 = call.parameters().get("num_buckets")?;
        Ok(call.operand()?.node("StringToHashBucketFast").attr("num_buckets", buckets).one().into())
    }),
    ("strings.lower", |call| change_case(call, "StringLower")),
    ("strings.upper", |call| change_case(call, "StringUpper")),
    ("strings.as_string as_string", as_string),
    ("softmax log_softmax relu relu6 selu elu celu glu gelu silu swish leaky_relu softplus softsign", activation),
    ("hard_sigmoid hard_silu hard_tanh hard_shrink soft_shrink log_sigmoid tanh_shrink", activation),
    ("sparse_plus sparse_sigmoid squareplus", activation),
    ("log2", |call| Ok((call.operand()?.floating().op("Log") / std::f64::consts::LN_2).into())),
    ("log10", |call| Ok((call.operand()?.floating().op("Log") / std::f64::consts::LN_10).into())),
    ("rms_norm", |call| {
        let x = call.operand()?;
        let axes = call.parameter("axis")?.unwrap_or(vec![-1]);
        let y = normalisation::by_root_mean_square(x, &axes, call.parameter("epsilon")?.unwrap_or(1e-7));
        let scale = call.argument(1, "scale").map(|scale| call.tensor_of(&scale, x.dtype())).transpose()?;
        Ok(scale.map_or(y, |scale| y * scale).into())
    }),
];

/// What Keras 3 converts an op's operands to.
#[derive(Clone, Copy)]
enum Takes {
    Any,
    Floats,
    Truths,
}

/// Each op's names, and TensorFlow's op for it.
type Plain = &'static [(&'static str, &'static str, Takes)];

const UNARY: Plain = &[
    ("abs absolute", "Abs", Takes::Any),
    ("negative", "Neg", Takes::Any),
    ("square", "Square", Takes::Any),
    ("sign", "Sign", Takes::Any),
    ("identity stop_gradient copy", "Identity", Takes::Any),
    ("logical_not", "LogicalNot", Takes::Truths),
    ("exp", "Exp", Takes::Floats),
    ("expm1", "Expm1", Takes::Floats),
    ("log", "Log", Takes::Floats),
    ("log1p", "Log1p", Takes::Floats),
    ("sqrt", "Sqrt", Takes::Floats),
    ("rsqrt", "Rsqrt", Takes::Floats),
    ("reciprocal", "Reciprocal", Takes::Floats),
    ("floor", "Floor", Takes::Floats),
    ("ceil", "Ceil", Takes::Floats),
    ("sin", "Sin", Takes::Floats),
    ("cos", "Cos", Takes::Floats),
    ("tan", "Tan", Takes::Floats),
    ("sinh", "Sinh", Takes::Floats),
    ("cosh", "Cosh", Takes::Floats),
    ("tanh", "Tanh", Takes::Floats),
    ("asin arcsin", "Asin", Takes::Floats),
    ("acos arccos", "Acos", Takes::Floats),
    ("atan arctan", "Atan", Takes::Floats),
    ("erf", "Erf", Takes::Floats),
    ("sigmoid", "Sigmoid", Takes::Floats),
    ("is_nan isnan", "IsNan", Takes::Floats),
    ("is_inf isinf", "IsInf", Takes::Floats),
    ("is_finite isfinite", "IsFinite", Takes::Floats),
    ("strings.strip", "StringStrip", Takes::Any),
];

const BINARY: Plain = &[
    ("add", "AddV2", Takes::Any),
    ("bias_add", "BiasAdd", Takes::Any),
    ("subtract", "Sub", Takes::Any),
    ("multiply", "Mul", Takes::Any),
    ("pow power", "Pow", Takes::Any),
    ("maximum", "Maximum", Takes::Any),
    ("minimum", "Minimum", Takes::Any),
    ("floor_divide floordiv compat.v1.floor_div", "FloorDiv", Takes::Any),
    ("mod floormod", "FloorMod", Takes::Any),
    ("squared_difference", "SquaredDifference", Takes::Any),
    ("divide_no_nan", "DivNoNan", Takes::Floats),
    ("equal", "Equal", Takes::Any),
    ("not_equal", "NotEqual", Takes::Any),
    ("less", "Less", Takes::Any),
    ("less_equal", "LessEqual", Takes::Any),
    ("greater", "Greater", Takes::Any),
    ("greater_equal", "GreaterEqual", Takes::Any),
    ("logical_and", "LogicalAnd", Takes::Truths),
    ("logical_or", "LogicalOr", Takes::Truths),
    ("logical_xor", "NotEqual", Takes::Truths),
];

fn row_of(name: &str, rows: Plain) -> Option<(&'static str, Takes)> {
    rows.iter().find(|(names, ..)| names.split(' ').any(|known| known == name)).map(|&(_, op, takes)| (op, takes))
}

pub fn find(name: &str) -> Option<Compute> {
    row_of(name, UNARY).or(row_of(name, BINARY)).map(|_| plain as Compute)
}

fn plain<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let name = name_of(call.layer);
    let (op, takes, operands) = match (row_of(&name, UNARY), row_of(&name, BINARY)) {
        (Some((op, takes)), _) => (op, takes, vec![call.operand()?]),
        (None, Some((op, takes))) => (op, takes, call.pair()?.to_vec()),
        (None, None) => bail!("there is no op `{name}`"),
    };
    let operands = operands.into_iter().map(|x| match takes {
        Takes::Floats if call.is_keras_3() => x.floating(),
        Takes::Truths if call.is_keras_3() => x.cast(DType::Bool),
        _ => x,
    });
    let operands: Vec<_> = operands.collect();
    let op = match (op, operands[0].dtype()) {
        ("AddV2", DType::String) => "Add",
        ("AddV2", DType::Bool) => "LogicalOr",
        ("Mul", DType::Bool) => "LogicalAnd",
        _ => op,
    };
    Ok(call.net.node(op, &operands).one().into())
}

/// TensorFlow divides its wider integers as float64.
fn divide<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let [x, y] = call.pair()?.map(|x| match x.dtype() {
        DType::I32 | DType::I64 | DType::U32 | DType::U64 if !call.is_keras_3() => x.cast(DType::F64),
        DType::I64 if call.is_from(16) => x.cast(DType::F64),
        _ => x.floating(),
    });
    Ok((x / y).into())
}

fn clip<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let x = call.operand()?;
    let bound = |position, names| match call.operand_or_parameter(position, names)? {
        Some(bound) => call.tensor_of(&bound, x.dtype()),
        None => bail!("`{names}` is missing"),
    };
    Ok(x.clip(bound(1, "x_min clip_value_min")?, bound(2, "x_max clip_value_max")?).into())
}

fn choose<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let sides = call.alike(&[call.required(1, "x x1")?, call.required(2, "y x2")?])?;
    Ok(call.operand()?.cast(DType::Bool).choose(sides[0], sides[1]).into())
}

fn round<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    match call.parameter("decimals")? {
        None | Some(0) => Ok(call.operand()?.op("Round").into()),
        Some::<i64>(_) => Err(call.parameters().refuse("decimals")),
    }
}

fn as_string<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let given = call.parameters();
    let node = call.operand()?.node("AsString").attr("fill", given.or("fill", "")?);
    let node = node.attr("precision", given.or("precision", -1i64)?).attr("width", given.or("width", -1i64)?);
    Ok(node.attr("scientific", given.flag("scientific")?).attr("shortest", given.flag("shortest")?).one().into())
}

fn change_case<'a>(call: &Call<'a>, op: &str) -> Result<Arg<'a>> {
    Ok(call.operand()?.node(op).attr("encoding", call.parameters().or("encoding", "")?).one().into())
}

fn activation<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    Ok(activations::named(call.layer.keras, &name_of(call.layer), call.parameters(), call.operand()?)?.into())
}
