//! Complex numbers, as their real and imaginary parts.

use tfport_ir::op::{Binary, Unary};
use tfport_ir::{Op, Result, Value};
use tfport_proto::tensorflow::{DataType, TensorFields, TensorProto};
use tfport_tensor::{DType, Tensor};

use super::formula::{Term, formula, outputs};
use super::{Lower, Lowering, Ops, Outputs};
use crate::attrs::RawType;

pub(super) const OPS: Ops = &[("Complex", compose), ("Real Imag ComplexAbs Angle", measure), ("Conj", conjugate)];

/// The lowering of an op for real numbers, where this node has complex ones.
pub(super) fn overload(cx: &Lowering<'_>) -> Option<Lower> {
    let is_complex = |name| part_type(cx, name).is_some();
    Some(match cx.op() {
        "Const" if is_complex("dtype") => constant,
        "Cast" if is_complex("DstT") || cx.complex(0).is_some() => cast,
        "Add" | "AddV2" | "Sub" | "Mul" | "Div" | "RealDiv" if cx.complex(0).is_some() => binary,
        "Neg" | "Square" | "Exp" | "Sin" | "Cos" if cx.complex(0).is_some() => unary,
        _ => return None,
    })
}

/// The type of each part, if the attribute names a complex type.
pub(super) fn part_type(cx: &Lowering<'_>, name: &str) -> Option<DType> {
    match DataType::try_from(cx.optional_attr::<RawType>(name).ok()??.0).ok()? {
        DataType::DtComplex64 => Some(DType::F32),
        DataType::DtComplex128 => Some(DType::F64),
        _ => None,
    }
}

/// The parts of an operand, which may be real.
pub(super) fn parts(cx: &mut Lowering<'_>, index: usize) -> Result<[Value; 2]> {
    if let Some(parts) = cx.complex(index) {
        return Ok(parts);
    }
    let real = cx.input(index)?;
    formula(cx, [real], |[real]| [real, real.zero().broadcast(&[real.shape()])])
}

fn times<'a>([a, b]: [Term<'a>; 2], [c, d]: [Term<'a>; 2]) -> [Term<'a>; 2] {
    [a * c - b * d, a * d + b * c]
}

/// Parts alternate, and the last listed number repeats.
fn constant(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (proto, dtype) = (cx.attr::<&TensorProto>("value")?, part_type(cx, "dtype").unwrap_or(DType::F32));
    let listed = match dtype {
        _ if !proto.tensor_content.is_empty() => {
            let count = proto.tensor_content.len() / dtype.width().unwrap_or(1);
            Tensor::from_bytes(dtype, &[count], proto.tensor_content.clone())?.to_f64s()?
        }
        DType::F32 => proto.scomplex_val.iter().map(|&part| part.into()).collect(),
        _ => proto.dcomplex_val.clone(),
    };
    let mut part = |first: usize| {
        let double_val = listed.iter().copied().skip(first).step_by(2).collect();
        let part = TensorFields {
            dtype: DataType::DtDouble.into(),
            tensor_shape: proto.tensor_shape.clone(),
            double_val,
            ..Default::default()
        };
        let part = cx.constant(tfport_files::constant(&part.into())?);
        cx.cast(part, dtype)
    };
    Ok(Outputs::complex([part(0)?, part(1)?]))
}

fn compose(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let operands = cx.inputs()?;
    formula(cx, operands, |[real, imaginary]| {
        [real, imaginary].map(|part| part.broadcast(&[(real + imaginary).shape()]))
    })
    .map(Outputs::complex)
}

fn cast(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(&["Truncate"]);
    let parts = parts(cx, 0)?;
    match part_type(cx, "DstT") {
        Some(dtype) => formula(cx, parts, |parts| parts.map(|part| part.cast(dtype))).map(Outputs::complex),
        None => Ok(cx.cast_to_attr(parts[0], "DstT", DType::F32)?.into()),
    }
}

fn measure(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (parts, op) = (parts(cx, 0)?, cx.op());
    outputs(cx, parts, |[real, imaginary]| {
        [match op {
            "Real" => real,
            "Imag" => imaginary,
            "Angle" => imaginary.op(Op::Binary(Binary::Atan2), &[real]),
            _ => {
                // The squares of float32 parts neither overflow nor vanish in float64.
                let [a, b] = [real, imaginary].map(|part| part.cast(DType::F64));
                let is_infinite = a.apply(Unary::IsInf) | b.apply(Unary::IsInf);
                (a * a + b * b).apply(Unary::Sqrt).unless(is_infinite, f64::INFINITY).cast(real.dtype())
            }
        }]
    })
}

fn conjugate(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let Some([real, imaginary]) = cx.complex(0) else { return Ok(cx.input(0)?.into()) };
    Ok(Outputs::complex([real, cx.unary(Unary::Neg, imaginary)?]))
}

fn unary(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (parts, op) = (parts(cx, 0)?, cx.op());
    let result = formula(cx, parts, |[a, b]| match op {
        "Neg" => [-a, -b],
        "Square" => times([a, b], [a, b]),
        "Sin" => [a.apply(Unary::Sin) * b.apply(Unary::Cosh), a.apply(Unary::Cos) * b.apply(Unary::Sinh)],
        "Cos" => [a.apply(Unary::Cos) * b.apply(Unary::Cosh), -a.apply(Unary::Sin) * b.apply(Unary::Sinh)],
        _ => [Unary::Cos, Unary::Sin].map(|wave| a.apply(Unary::Exp) * b.apply(wave)),
    });
    result.map(Outputs::complex)
}

fn binary(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let ([a, b], [c, d], op) = (parts(cx, 0)?, parts(cx, 1)?, cx.op());
    let result = formula(cx, [a, b, c, d], |[a, b, c, d]| match op {
        "Add" | "AddV2" => [a + c, b + d],
        "Sub" => [a - c, b - d],
        "Mul" => times([a, b], [c, d]),
        _ => times([a, b], [c, -d]).map(|part| part / (c * c + d * d)),
    });
    result.map(Outputs::complex)
}
