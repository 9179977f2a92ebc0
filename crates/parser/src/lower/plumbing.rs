//! Constants, placeholders, and the ops that only pass a value on or check it.

use itertools::Itertools;
use tfport_ir::op::Unary;
use tfport_ir::{Builder, Diagnostic, Op, Result, Setting, Value, ensure, phrase};
use tfport_proto::tensorflow::TensorProto;
use tfport_tensor::{DType, Tensor};

use super::{Lowering, Ops, Outputs};
use crate::attrs::PartialShape;
use crate::import::val::Val;

pub(super) const OPS: Ops = &[
    ("Const HostConst", constant),
    ("Placeholder PlaceholderV2", placeholder),
    ("Identity StopGradient PreventGradient Snapshot GuaranteeConst DeepCopy PlaceholderWithDefault Print", identity),
    ("RefIdentity IdentityN", |cx| Ok(Outputs(cx.operands.into()))),
    ("NoOp ControlTrigger DisableCopyOnRead PrintV2", |cx| {
        cx.ignore(&["output_stream", "end"]);
        Ok(Outputs::default())
    }),
    ("Assert", assert),
    ("ToBool", |cx| Ok(cx.input(0).and_then(|x| truth(cx, x))?.into())),
    ("DeviceIndex", device_index),
    ("CheckNumerics CheckNumericsV2", check_numerics),
    ("EnsureShape", ensure_shape),
];

fn constant(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let constant = tfport_files::constant(cx.attr::<&TensorProto>("value")?)?;
    let declared = cx.attr_or("dtype", constant.dtype())?;
    ensure!(declared == constant.dtype(), "the constant is declared {declared}, but holds {}", constant.dtype());
    Ok(cx.constant(constant).into())
}

fn placeholder(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.attr::<DType>("dtype")?;
    let name = &cx.origin().name;
    Err(Diagnostic::new("the outputs need this placeholder, which is not among the inputs").with_help(phrase!(
        "add it to {}, or give it a value with {}",
        Setting::Inputs,
        Setting::Set.with([name, "VALUE"])
    )))
}

fn identity(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(&["message", "shape", "first_n", "summarize"]);
    match cx.operand(0)? {
        Val::Reference(_) => Ok(cx.input(0)?.into()),
        other => Ok(other.clone().into()),
    }
}

fn assert(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(&["summarize"]);
    let condition = cx.input(0)?;
    let data = cx.operands[1..].iter().flat_map(Val::parts).filter_map(|&value| cx.as_tensor(value)).collect_vec();
    let texts = data.iter().flat_map(|tensor| tensor.as_strings()).flat_map(|strings| strings.iter().take(3));
    let message = texts.map(String::from_utf8_lossy).filter(|text| !text.is_empty()).join(" ");
    cx.assert(condition, format!("assertion failed: {message}").trim_end_matches([':', ' ']))?;
    Ok(Outputs::default())
}

fn check_numerics(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let ([x], message) = (cx.inputs()?, cx.attr_or("message", "")?);
    let (nan, infinite) = (cx.unary(Unary::IsNan, x)?, cx.unary(Unary::IsInf, x)?);
    let bad = cx.or(nan, infinite)?;
    let finite = cx.not(bad)?;
    cx.assert(finite, &format!("the tensor has NaN or infinite values: {message}"))?;
    Ok(x.into())
}

fn ensure_shape(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x] = cx.inputs()?;
    let PartialShape(Some(expected)) = cx.attr("shape")? else { return Ok(x.into()) };
    let x = cx.with_rank(x, expected.len())?;
    let mut sizes = cx.sizes(x)?;
    for (size, &stated) in sizes.iter_mut().zip(&expected).filter(|(_, stated)| **stated >= 0) {
        ensure!(cx.ints(*size).is_none_or(|known| known == [stated]), "{} is not {expected:?}", cx.ty(x));
        let stated = cx.int(stated);
        let same = cx.equal(std::mem::replace(size, stated), stated)?;
        cx.assert(same, &format!("the tensor's shape is not {expected:?}"))?;
    }
    let shape = cx.shape_from(&sizes)?;
    Ok(cx.emit(Op::Reshape, &[x, shape])?.into())
}

/// TensorFlow's truth of a tensor: a scalar that is not zero or empty, or any other tensor that has elements.
pub(crate) fn truth(builder: &mut Builder, x: Value) -> Result<Value> {
    let x = match builder.ty(x).rank() {
        None => builder.reshape_to(x, &[])?,
        Some(0) => x,
        Some(_) => builder.count(x)?,
    };
    if builder.dtype(x) == DType::Bool {
        return Ok(x);
    }
    let zero = builder.zero(builder.dtype(x))?;
    let is_zero = builder.equal(x, zero)?;
    builder.not(is_zero)
}

/// The position of the CPU among the devices, or else of the default that follows them.
fn device_index(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let devices: Vec<&str> = cx.attr("device_names")?;
    let position = devices.iter().position(|&device| device == "CPU").unwrap_or(devices.len());
    Ok(cx.constant(Tensor::scalar(position as i32)).into())
}
