//! Functions of one element from each operand, written with what both of Vespa's engines have.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use itertools::Itertools;
use tfport_ir::facts::ranges::Range;
use tfport_ir::op::{Binary, Compare, Unary};
use tfport_ir::{Node, Op, Result, Value, bail};
use tfport_tensor::DType;

use super::{Lowering, Val};
use crate::constant::cell_type;
use crate::plan::{Formula, Term};

impl Lowering<'_> {
    pub(super) fn elementwise(&mut self, node: &Node, x: &[Val]) -> Result<Val> {
        if let Some(lookup) = self.fold_into_lookup(node, x)? {
            return Ok(Val::Lookup(lookup));
        }
        let (from, to) = (self.graph.ty(node.inputs[0]).dtype, node.types[0].dtype);
        let result = Value::new(self.current, 0);
        if matches!(node.op, Op::Cast(_)) && from.is_integer() && to.is_integer() && !self.integers.may_wrap(result) {
            return Ok(x[0].clone());
        }
        if node.op == Op::Compare(Compare::Equal)
            && let Some(matches) = self.equal_keys(&x[0], &x[1])?
        {
            return Ok(Val::Number(matches));
        }
        if let Some(weighted) = self.weighted(node, x) {
            return Ok(weighted);
        }
        self.integers.check(self.current, node)?;
        let terms = self.numbers(x)?;
        self.require_operands(node, &terms)?;
        let terms = terms.iter().zip(&node.inputs).map(|(term, &input)| self.as_float32(term, input)).collect_vec();
        #[expect(clippy::wildcard_enum_match_arm, reason = "only arithmetic comes here, and the rest is refused")]
        let term = match node.op {
            Op::Unary(Unary::Not) if from.is_integer() => bail!("Vespa has no bitwise operations"),
            // TensorFlow's kernel for doubles has no answer at the infinities.
            Op::Unary(Unary::Erf) if to == DType::F64 => self.plan.map(&terms[0], |x| erf(x) + x * 0.0),
            Op::Unary(unary) => self.plan.map(&terms[0], |x| self::unary(unary, x)),
            Op::Binary(Binary::Mul) if to.is_integer() && self.integers.is_long_product(result) => {
                self.plan.join(&terms[0], &terms[1], product_in_32_bits)?
            }
            Op::Binary(binary) => {
                let formula = self::binary(binary, from)?;
                self.plan.join(&terms[0], &terms[1], formula)?
            }
            Op::Compare(Compare::Equal) => self.plan.binary(&terms[0], "==", &terms[1])?,
            Op::Compare(Compare::Less) => self.plan.binary(&terms[0], "<", &terms[1])?,
            Op::Compare(Compare::LessEqual) => self.plan.binary(&terms[0], "<=", &terms[1])?,
            Op::Select => {
                let condition = self.plan.with_cell(&terms[0], cell_type(to));
                self.plan.select(&condition, &terms[1], &terms[2])?
            }
            Op::Cast(_) => self.cast(&terms[0], from, to)?,
            _ => bail!("Vespa has nothing that computes {}", node.op.name()),
        };
        Ok(Val::Number(term))
    }

    /// A float32 with no more digits than TensorFlow's has, where they could tip a comparison.
    pub(super) fn as_float32(&mut self, term: &Term, value: Value) -> Term {
        let is_computed = !self.plan.node(term.node).operands.is_empty();
        let matters = self.graph.ty(value).dtype == DType::F32 && self.decisive.contains(&value);
        if is_computed && matters { self.plan.rounded(term) } else { term.clone() }
    }

    /// `x` rounded to float16 or bfloat16, by Veltkamp's split of a double.
    pub(super) fn as_half(&mut self, x: &Term, dtype: DType) -> Term {
        let (digits, overflow) = if dtype == DType::F16 { (11, 65520.0) } else { (8, 2f64.powi(128) - 2f64.powi(119)) };
        self.plan.map(x, |x| {
            let scaled = x * (2f64.powi(53 - digits) + 1.0);
            x.call("fabs").with("<", overflow).choose(&scaled - (&scaled - x), x * f64::INFINITY)
        })
    }

    /// `x` as the integers that it wraps around to in this type.
    pub(super) fn wrapped(&mut self, x: &Term, dtype: DType) -> Term {
        let Range { low, high } = Range::of_type(dtype);
        let span = (high - low + 1) as f64;
        let rest = self.plan.map(x, |x| x % span);
        self.plan.map(&rest, |x| x.with("<", low as f64).choose(x + span, x.with(">", high as f64).choose(x - span, x)))
    }

    fn cast(&mut self, x: &Term, from: DType, to: DType) -> Result<Term> {
        let result = Value::new(self.current, 0);
        let cast = match to {
            DType::Bool => self.plan.map(x, |x| x.with("==", 0.0).choose(0.0, 1.0)),
            DType::F32 if from != DType::Bool && self.decisive.contains(&result) => self.plan.rounded(x),
            _ if from.is_float() && to.is_integer() => self.plan.map(x, truncated),
            _ => x.clone(),
        };
        if let Some(limit) = self.integers.limit(result) {
            self.require_within(&cast, limit)?;
        }
        Ok(self.plan.with_cell(&cast, cell_type(to)))
    }
}

/// A number with the last 32 bits of the product. Each half of `b` gives a product that a double holds.
fn product_in_32_bits(a: &Formula, b: &Formula) -> Formula {
    const HALF: f64 = 65536.0;
    let low = b % HALF;
    let high = (b - &low) / HALF;
    a * high % HALF * HALF + a * low
}

/// Java makes NaN of the powers of 1 and -1 that C++ and TensorFlow make 1.
fn power(base: &Formula, exponent: &Formula) -> Formula {
    let plain = base.with("pow", exponent);
    if matches!(exponent, Formula::Number(number) if number.0.is_finite()) {
        return plain;
    }
    let is_endless = exponent.call("fabs").with(">", f64::MAX);
    base.with("==", 1.0).choose(1.0, base.with("==", -1.0).choose(is_endless, 0.0).choose(1.0, plain))
}

fn truncated(x: &Formula) -> Formula {
    x.with("<", 0.0).choose(x.call("ceil"), x.call("floor"))
}

/// Accurate near 0, where `log(1 + x)` is not.
fn log1p(x: &Formula) -> Formula {
    x.call("fabs").with("<", 1e-8).choose(x, (x + 1.0).call("log"))
}

fn sign(x: &Formula) -> Formula {
    x.with(">", 0.0).choose(1.0, x.with("<", 0.0).choose(-1.0, x))
}

/// Java's `erf` never returns from NaN. Past 6, a double cannot tell the function from the sign.
fn erf(x: &Formula) -> Formula {
    x.call("fabs").with("<", 6.0).choose(x.call("erf"), sign(x))
}

/// Laplace's continued fraction, for where `1 - erf(x)` has few digits left.
fn erfc_tail(x: &Formula) -> Formula {
    let fraction = (1..=16).rev().fold(x.clone(), |below, level| x + Formula::from(f64::from(level) / 2.0) / below);
    (x * x * -1.0).call("exp") / (fraction * std::f64::consts::PI.sqrt())
}

/// Vespa's C++ has no `abs`, `square`, `round` or `sign`.
pub(super) fn unary(unary: Unary, x: &Formula) -> Formula {
    let (one, size) = (Formula::from(1.0), x.call("fabs"));
    let by_sign = |positive: Formula| x.with("<", 0.0).choose(&positive * -1.0, &positive);
    match unary {
        Unary::Abs => size,
        Unary::Neg => x * -1.0,
        Unary::Sign => sign(x),
        Unary::Floor => x.call("floor"),
        Unary::Ceil => x.call("ceil"),
        Unary::Round => {
            (x - x.call("floor")).with("==", 0.5).choose((x / 2.0 + 0.5).call("floor") * 2.0, (x + 0.5).call("floor"))
        }
        Unary::Reciprocal => one / x,
        Unary::Sqrt => x.call("sqrt"),
        Unary::Rsqrt => one / x.call("sqrt"),
        Unary::Exp => x.call("exp"),
        Unary::Expm1 => size.with("<", 1e-8).choose(x, x.call("exp") - 1.0),
        Unary::Log => x.call("log"),
        Unary::Log1p => log1p(x),
        Unary::Sin => x.call("sin"),
        Unary::Cos => x.call("cos"),
        Unary::Tan => x.call("tan"),
        Unary::Asin => x.call("asin"),
        Unary::Acos => x.call("acos"),
        Unary::Atan => x.call("atan"),
        Unary::Sinh => x.call("sinh"),
        Unary::Cosh => x.call("cosh"),
        Unary::Tanh => x.call("tanh"),
        Unary::Asinh => by_sign((size + (x * x + 1.0).call("sqrt")).call("log")),
        Unary::Acosh => (x + (x * x - 1.0).call("sqrt")).call("log"),
        Unary::Atanh => ((&one + x) / (one - x)).call("log") * 0.5,
        Unary::Erf => erf(x),
        Unary::Erfc => x.with(">", 3.5).choose(erfc_tail(x), one - erf(x)),
        Unary::Sigmoid => x.call("sigmoid"),
        Unary::Softplus => x.with(">", 30.0).choose(x, log1p(&x.call("exp"))),
        Unary::Relu => x.call("relu"),
        Unary::Relu6 => x.with(">", 6.0).choose(6.0, x.call("relu")),
        Unary::Elu => x.call("elu"),
        Unary::Gelu => x * 0.5 * (erf(&(x * FRAC_1_SQRT_2)) + 1.0),
        Unary::GeluTanh => {
            x * 0.5 * (((x + x * x * x * 0.044715) * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2)).call("tanh") + 1.0)
        }
        Unary::Not => one - x,
        Unary::IsNan => x.call("isNan"),
        Unary::IsInf => size.with(">", f64::MAX),
    }
}

fn binary(binary: Binary, dtype: DType) -> Result<fn(&Formula, &Formula) -> Formula> {
    Ok(match binary {
        Binary::Add => |a, b| a + b,
        Binary::Sub => |a, b| a - b,
        Binary::Mul => |a, b| a * b,
        Binary::Div if dtype.is_integer() => |a, b| truncated(&(a / b)),
        Binary::Div => |a, b| a / b,
        Binary::FloorDiv if dtype != DType::F32 => |a, b| (a / b).call("floor"),
        // A quotient that float32 rounds up to a whole number stays there.
        Binary::FloorDiv => |a, b| (a / b + (a / b).call("fabs").min(1e6) * 2f64.powi(-25)).call("floor"),
        Binary::FloorMod => |a, b| (a % b * b).with("<", 0.0).choose(a % b + b, a % b),
        Binary::TruncMod => |a, b| a % b,
        Binary::Pow => power,
        Binary::Min => |a, b| a.min(b),
        Binary::Max => |a, b| a.max(b),
        Binary::Atan2 => |a, b| a.with("atan2", b),
        Binary::And if dtype == DType::Bool => |a, b| a * b,
        Binary::Or if dtype == DType::Bool => |a, b| a.choose(1.0, b),
        Binary::Xor if dtype == DType::Bool => |a, b| (a - b).call("fabs"),
        Binary::And | Binary::Or | Binary::Xor | Binary::ShiftLeft | Binary::ShiftRight => {
            bail!("Vespa has no bitwise operations")
        }
    })
}
