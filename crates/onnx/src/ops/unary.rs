//! Functions of one element.

use std::f64::consts::{FRAC_2_PI, LN_2, SQRT_2};

use tfport_ir::Op;
use tfport_ir::op::{Binary, Unary};
use tfport_tensor::DType::{self, Bool, F32, F64};

use super::Site;
use crate::net::Wire;

/// `Gelu` came with this opset. Before it, onnxruntime fuses the formulas, if they are spelt as they are here.
const GELU_OPSET: u32 = 20;

fn unary(unary: Unary, x: Wire<'_>) -> Wire<'_> {
    match unary {
        Unary::IsNan => x.is_nan(),
        Unary::IsInf => x.is_inf(),
        _ => x.widened(|x| of_same_type(unary, x)),
    }
}

/// Applies the function that gives a node's result.
pub fn activate<'n>(site: &Site<'_, 'n>, activation: Option<Unary>, x: Wire<'n>) -> Wire<'n> {
    match activation {
        // onnxruntime's is off by up to 1e-7, which reorders small scores and their products.
        Some(Unary::Sigmoid) if !is_hidden_swish(site) => x.widened(|x| ((-x).apply("Exp") + 1).apply("Reciprocal")),
        Some(activation) => unary(activation, x),
        None => x,
    }
}

/// Whether the node is the sigmoid of `x * sigmoid(x)` between two layers, which onnxruntime runs as one fast kernel.
/// It is off only where `x` is very negative, and then by less than the next layer's sums are rounded.
fn is_hidden_swish(site: &Site<'_, '_>) -> bool {
    let graph = site.scope.graph;
    let is_layer = |id| matches!(graph.node(id).op, Op::Conv { .. } | Op::Dense { .. });
    let x = site.node.inputs[0];
    let Some(product) = graph.users(site.id).next().filter(|_| graph.is_used_once(site.id)) else { return false };
    let is_swish = graph.node(product).op == Op::Binary(Binary::Mul) && graph.node(product).inputs.contains(&x);
    is_swish && is_layer(x.node) && !graph.is_output(product) && graph.users(product).all(is_layer)
}

fn of_same_type(unary: Unary, x: Wire<'_>) -> Wire<'_> {
    let (double, has_gelu) = (x.dtype == F64, x.dtype == F32 && x.net.opset >= GELU_OPSET);
    let op = match unary {
        Unary::Rsqrt => return x.apply("Sqrt").apply("Reciprocal"),
        Unary::Expm1 => return expm1(x),
        Unary::Log1p => return log1p(x),
        Unary::Erf => return erf(x),
        Unary::Erfc => return erfc(x),
        Unary::Relu if x.dtype.is_integer() => return x.max(0),
        Unary::Relu6 if x.dtype.is_integer() => return x.max(0).min(6),
        Unary::Relu6 => return x.call("Clip").data(0).data(6).done(),
        Unary::Not if x.dtype != Bool => return x.like(-1) - x,
        Unary::GeluTanh if has_gelu => return x.call("Gelu").set("approximate", "tanh").done(),
        Unary::GeluTanh => {
            let inner = (x + x.call("Pow").data(3).done() * 0.044715) * FRAC_2_PI.sqrt();
            return (x * 0.5) * (inner.apply("Tanh") + 1);
        }
        Unary::Gelu if !has_gelu => return x * (erf(x / SQRT_2) + 1) * 0.5,

        // onnxruntime has these in float32 only.
        Unary::Cos if double => return cos(x),
        Unary::Tan if double => return x.apply("Sin") / cos(x),
        Unary::Atan if double => return atan(x),
        Unary::Asin if double => return atan(x / ((x.like(1) - x) * (x + 1)).apply("Sqrt")),
        Unary::Acos if double => return atan(((x.like(1) - x) / (x + 1)).apply("Sqrt")) * 2,
        Unary::Sinh if double => return (expm1(x) - expm1(-x)) * 0.5,
        Unary::Cosh if double => return (x.apply("Exp") + (-x).apply("Exp")) * 0.5,
        Unary::Asinh if double => return asinh(x),
        Unary::Acosh if double => return (x + (x - 1).apply("Sqrt") * (x + 1).apply("Sqrt")).apply("Log"),
        Unary::Atanh if double => return (log1p(x) - log1p(-x)) * 0.5,
        Unary::Softplus if double => return x.max(0) + log1p((-x.apply("Abs")).apply("Exp")),
        Unary::Elu if double => return x.unless(x.less(0), expm1(x)),

        Unary::Abs => "Abs",
        Unary::Neg => "Neg",
        Unary::Sign => "Sign",
        Unary::Floor => "Floor",
        Unary::Ceil => "Ceil",
        Unary::Round => "Round",
        Unary::Reciprocal => "Reciprocal",
        Unary::Sqrt => "Sqrt",
        Unary::Exp => "Exp",
        Unary::Log => "Log",
        Unary::Sin => "Sin",
        Unary::Cos => "Cos",
        Unary::Tan => "Tan",
        Unary::Asin => "Asin",
        Unary::Acos => "Acos",
        Unary::Atan => "Atan",
        Unary::Sinh => "Sinh",
        Unary::Cosh => "Cosh",
        Unary::Tanh => "Tanh",
        Unary::Asinh => "Asinh",
        Unary::Acosh => "Acosh",
        Unary::Atanh => "Atanh",

        Unary::Sigmoid => "Sigmoid",
        Unary::Softplus => "Softplus",
        Unary::Relu => "Relu",
        Unary::Elu => "Elu",
        Unary::Gelu => "Gelu",
        Unary::Not => "Not",
        Unary::IsNan | Unary::IsInf => unreachable!("these give booleans"),
    };
    x.apply(op)
}

/// The onnxruntime in Vespa has only the sine in float64. Doubling is exact, so this quotient keeps every digit.
pub fn cos(x: Wire<'_>) -> Wire<'_> {
    let sine = x.apply("Sin");
    let from_halves = x.like(1) - (x * 0.5).apply("Sin") * (x * 0.5).apply("Sin") * 2;
    let cannot_divide = sine.equals(0) | x.apply("Abs").greater(1e300);
    ((x * 2).apply("Sin") / (sine * 2)).unless(cannot_divide, from_halves)
}

/// In float64, the float32 angle is corrected by the tangent of its error, which is too small to differ from it.
pub fn atan(x: Wire<'_>) -> Wire<'_> {
    if x.dtype != F64 {
        return x.apply("Atan");
    }
    // Past this the angle no longer changes, and an infinity would give NaN below.
    let x = x.unless(x.apply("Abs").greater(1e30), x.apply("Sign") * 1e30);
    let rough = x.cast(F32).apply("Atan").cast(F64);
    let (sine, cosine) = (rough.apply("Sin"), cos(rough));
    rough + (x * cosine - sine) / (cosine + x * sine)
}

/// Near 0, `exp(x) - 1` cancels, and `2t / (1 - t)` with `t = tanh(x / 2)` does not.
fn expm1(x: Wire<'_>) -> Wire<'_> {
    let t = (x * 0.5).apply("Tanh");
    (x.apply("Exp") - 1).unless(x.apply("Abs").less(0.5), t * 2 / (t.like(1) - t))
}

/// The factor `x / (u - 1)` makes up for the rounding of `u = 1 + x`.
fn log1p(x: Wire<'_>) -> Wire<'_> {
    let u = x + 1;
    (u.apply("Log") * (x / (u - 1))).unless(u.equals(1) | x.equals(f64::INFINITY), x)
}

fn asinh(x: Wire<'_>) -> Wire<'_> {
    let (size, square) = (x.apply("Abs"), x * x);
    let magnitude = log1p(size + square / ((square + 1).apply("Sqrt") + 1));
    magnitude.unless(size.greater(1e9), size.apply("Log") + LN_2) * x.apply("Sign")
}

/// From here on, `erfc` is taken from its continued fraction.
const TAIL: f64 = 1.8;

/// onnxruntime has this in float32 only. In float64 it is a series whose terms are all positive.
fn erf(x: Wire<'_>) -> Wire<'_> {
    if x.dtype != F64 {
        return x.apply("Erf");
    }
    let square = x * x;
    let series = (1..=30).rev().fold(x.like(1), |rest, term| rest * square / (f64::from(term) + 0.5) + 1);
    let near = x * series * (-square).apply("Exp") * std::f64::consts::FRAC_2_SQRT_PI;
    let size = x.apply("Abs");
    near.unless(size.greater(TAIL), (x.like(1) - erfc_tail(size)) * x.apply("Sign"))
}

/// `1 - erf(x)` has no digits left in the tail.
fn erfc(x: Wire<'_>) -> Wire<'_> {
    (x.like(1) - erf(x)).unless(x.greater(TAIL), erfc_tail(x))
}

/// Laplace's continued fraction, to as many levels as the type has digits for.
fn erfc_tail(x: Wire<'_>) -> Wire<'_> {
    let levels = if x.dtype == F64 { 70 } else { 12 };
    let fraction = (1..=levels).rev().fold(x, |below, level| x + x.like(f64::from(level) / 2.0) / below);
    (-(x * x)).apply("Exp") / (fraction * std::f64::consts::PI.sqrt())
}

pub fn random(shape: Wire<'_>, dtype: DType, normal: bool) -> Wire<'_> {
    shape.net.note("random numbers have TensorFlow's distribution, but not its sequence");
    let template = shape.net.zero(if dtype == F64 { F64 } else { F32 }).expand(shape);
    let numbers = template.apply(if normal { "RandomNormalLike" } else { "RandomUniformLike" });
    // Rounding to 16 bits must not reach 1.
    match dtype {
        DType::F16 if !normal => (numbers * 1024).apply("Floor") / 1024,
        DType::BF16 if !normal => (numbers * 128).apply("Floor") / 128,
        _ => numbers,
    }
    .cast(dtype)
}
