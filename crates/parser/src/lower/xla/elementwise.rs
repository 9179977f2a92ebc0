//! Functions of single elements.

use tfport_ir::op::{Binary, Compare, Unary};
use tfport_ir::{Builder, Op, Result, Value, bail, ensure};
use tfport_stablehlo::Operation;
use tfport_tensor::{DType, Tensor};

use super::constants::{bits, integer, integer_like};
use super::integers::{self, Shift, count_bits};
use super::interpreter::{Interpreter, Items, Rules, result_type};
use super::{idioms, sorting};
use crate::lower::elementwise::reinterpret;
use crate::lower::formula::{Term, formula};

pub(super) const RULES: Rules = &[
    ("abs", |cx, op| unary(cx, op, Unary::Abs)),
    ("negate", |cx, op| unary(cx, op, Unary::Neg)),
    ("sign", |cx, op| unary(cx, op, Unary::Sign)),
    ("floor", |cx, op| unary(cx, op, Unary::Floor)),
    ("ceil", |cx, op| unary(cx, op, Unary::Ceil)),
    ("round_nearest_even", |cx, op| unary(cx, op, Unary::Round)),
    ("sqrt", |cx, op| unary(cx, op, Unary::Sqrt)),
    ("rsqrt", |cx, op| unary(cx, op, Unary::Rsqrt)),
    ("exponential", |cx, op| unary(cx, op, Unary::Exp)),
    ("exponential_minus_one", |cx, op| unary(cx, op, Unary::Expm1)),
    ("log", |cx, op| unary(cx, op, Unary::Log)),
    ("log_plus_one", |cx, op| unary(cx, op, Unary::Log1p)),
    ("logistic", |cx, op| unary(cx, op, Unary::Sigmoid)),
    ("sine", |cx, op| unary(cx, op, Unary::Sin)),
    ("cosine", |cx, op| unary(cx, op, Unary::Cos)),
    ("tan", |cx, op| unary(cx, op, Unary::Tan)),
    ("tanh", |cx, op| unary(cx, op, Unary::Tanh)),
    ("not", |cx, op| unary(cx, op, Unary::Not)),
    ("is_finite", |cx, op| function(cx, op, |x| x.apply(Unary::Abs).less(f64::INFINITY))),
    ("round_nearest_afz", |cx, op| function(cx, op, round_away)),
    ("cbrt", |cx, op| function(cx, op, cube_root)),
    ("popcnt", |cx, op| function(cx, op, |x| count_bits(x, |rest| rest & 1))),
    ("count_leading_zeros", |cx, op| function(cx, op, |x| count_bits(x, |rest| rest.equals(0)))),
    ("add", |cx, op| binary(cx, op, Binary::Add)),
    ("subtract", |cx, op| binary(cx, op, Binary::Sub)),
    ("multiply", |cx, op| binary(cx, op, Binary::Mul)),
    ("divide", |cx, op| binary(cx, op, Binary::Div)),
    ("remainder", |cx, op| binary(cx, op, Binary::TruncMod)),
    ("power", |cx, op| binary(cx, op, Binary::Pow)),
    ("minimum", |cx, op| binary(cx, op, Binary::Min)),
    ("maximum", |cx, op| binary(cx, op, Binary::Max)),
    ("atan2", |cx, op| binary(cx, op, Binary::Atan2)),
    ("and", |cx, op| binary(cx, op, Binary::And)),
    ("or", |cx, op| binary(cx, op, Binary::Or)),
    ("xor", |cx, op| binary(cx, op, Binary::Xor)),
    ("shift_left", |cx, op| shift(cx, op, Shift::Left)),
    ("shift_right_arithmetic", |cx, op| shift(cx, op, Shift::Arithmetic)),
    ("shift_right_logical", |cx, op| shift(cx, op, Shift::Logical)),
    ("compare", compare),
    ("select", |cx, op| each(cx, op, |cx, operands| idioms::select(cx, operands))),
    ("clamp", |cx, op| each(cx, op, |cx, [low, x, high]| cx.max(x, low).and_then(|raised| cx.min(raised, high)))),
    ("convert", convert),
    ("bitcast_convert", bitcast),
    ("reduce_precision", reduce_precision),
];

fn each<'a, const N: usize>(
    cx: &mut Interpreter<'a>,
    op: &Operation,
    build: impl FnOnce(&mut Interpreter<'a>, [Value; N]) -> Result<Value>,
) -> Result<Items> {
    let operands = cx.arrays(op)?;
    Ok(cx.across(&operands, build)?.one())
}

pub(super) fn unary(cx: &mut Interpreter<'_>, op: &Operation, unary: Unary) -> Result<Items> {
    each(cx, op, |cx, [x]| cx.unary(unary, x))
}

fn function(cx: &mut Interpreter<'_>, op: &Operation, function: for<'a> fn(Term<'a>) -> Term<'a>) -> Result<Items> {
    each(cx, op, |cx, [x]| Ok(formula(cx, [x], |[x]| [function(x)])?[0]))
}

/// Adding a half first would round up the float just below it.
fn round_away(x: Term<'_>) -> Term<'_> {
    let magnitude = x.apply(Unary::Abs);
    let below = magnitude.apply(Unary::Floor);
    (below + 1).unless((magnitude - below).less(0.5), below) * x.apply(Unary::Sign)
}

fn cube_root(x: Term<'_>) -> Term<'_> {
    let wide = x.widened();
    x.apply(Unary::Sign) * wide.apply(Unary::Abs).op(Op::Binary(Binary::Pow), &[wide.number(1.0 / 3.0)])
}

fn binary(cx: &mut Interpreter<'_>, op: &Operation, binary: Binary) -> Result<Items> {
    each(cx, op, |cx, [left, right]| arithmetic(cx, binary, left, right))
}

pub(super) fn arithmetic(b: &mut Builder, binary: Binary, left: Value, right: Value) -> Result<Value> {
    let dtype = b.dtype(left);
    match binary {
        Binary::Add | Binary::Max if dtype == DType::Bool => b.or(left, right),
        Binary::Mul | Binary::Min if dtype == DType::Bool => b.and(left, right),
        Binary::Div | Binary::TruncMod if dtype.is_integer() => integers::divide(b, binary, left, right),
        Binary::Pow if dtype.is_integer() => integers::power(b, left, right),
        _ => idioms::binary(b, binary, left, right),
    }
}

fn shift(cx: &mut Interpreter<'_>, op: &Operation, shift: Shift) -> Result<Items> {
    each(cx, op, |cx, [x, amount]| integers::shift(cx, shift, x, amount))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Equal,
    Unequal,
    AtLeast,
    Greater,
    AtMost,
    Less,
}

/// The attributes of a `compare`.
#[derive(Clone, Copy)]
pub(super) struct Comparison {
    pub direction: Direction,
    /// Whether -0 is below 0, and NaN above every number.
    pub is_total: bool,
}

impl Comparison {
    pub fn of(op: &Operation) -> Result<Self> {
        use Direction::{AtLeast, AtMost, Equal, Greater, Less, Unequal};
        const TOTAL_ORDER: i64 = 2;
        let number = op.integer("comparison_direction")?;
        let Some(&direction) = [Equal, Unequal, AtLeast, Greater, AtMost, Less].get(number as usize) else {
            bail!("there is no comparison {number}")
        };
        Ok(Self { direction, is_total: op.integer("compare_type")? == TOTAL_ORDER })
    }
}

fn compare(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let Comparison { direction, is_total } = Comparison::of(op)?;
    each(cx, op, |cx, [left, right]| {
        // JAX asks of every index whether it counts from the end.
        if direction == Direction::Less && cx.number(right) == Some(0.0) && cx.count_behind(left).is_some() {
            return Ok(cx.constant(Tensor::scalar(false)));
        }
        let (compare, mut sides) = match direction {
            Direction::Equal | Direction::Unequal => (Compare::Equal, [left, right]),
            Direction::Less => (Compare::Less, [left, right]),
            Direction::Greater => (Compare::Less, [right, left]),
            Direction::AtMost => (Compare::LessEqual, [left, right]),
            Direction::AtLeast => (Compare::LessEqual, [right, left]),
        };
        if cx.dtype(left) == DType::Bool && compare != Compare::Equal {
            sides = [cx.cast(sides[0], DType::I32)?, cx.cast(sides[1], DType::I32)?];
        }
        let holds = if is_total && cx.dtype(left).is_float() {
            sorting::compare_totally(cx, compare, sides)?
        } else {
            cx.emit(Op::Compare(compare), &sides)?
        };
        if direction == Direction::Unequal { cx.not(holds) } else { Ok(holds) }
    })
}

fn convert(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let to = result_type(op)?.dtype;
    each(
        cx,
        op,
        |cx, [x]| {
            if cx.dtype(x).is_float() && to.is_integer() { integers::saturate(cx, x, to) } else { cx.cast(x, to) }
        },
    )
}

fn bitcast(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let to = result_type(op)?.dtype;
    let [x] = cx.arrays(op)?;
    if cx.dtype(x.value).width() == to.width() {
        return each(cx, op, |cx, [x]| cx.emit(Op::Bitcast(to), &[x]));
    }
    let solid = cx.solid(&x)?;
    let result = reinterpret(cx, solid, to)?;
    Ok(cx.whole(result)?.one())
}

/// Rounds to a narrower float that has no subnormal numbers, without a change of type.
fn reduce_precision(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let dtype = result_type(op)?.dtype;
    let own_mantissa: i64 = match dtype {
        DType::BF16 => 7,
        DType::F16 => 10,
        DType::F32 => 23,
        _ => 52,
    };
    let spare_bits = own_mantissa.saturating_sub(op.integer("mantissa_bits")?);
    let exponent_bits = op.integer("exponent_bits")?;
    ensure!(dtype.is_float() && spare_bits <= own_mantissa && exponent_bits > 0, "there is no such float");
    each(cx, op, |cx, [x]| {
        let rounded = if spare_bits > 0 { without_last_bits(cx, x, spare_bits)? } else { x };
        if exponent_bits >= bits(dtype) as i64 - 1 - own_mantissa {
            return Ok(rounded);
        }
        let bias = (1 << (exponent_bits - 1)) - 1;
        let [result] = formula(cx, [rounded], |[x]| {
            let magnitude = x.apply(Unary::Abs);
            let flushed = x.unless(magnitude.less(2f64.powi(1 - bias)), x * x.zero());
            [(x * f64::INFINITY).unless(magnitude.less(2f64.powi(bias + 1)), flushed)]
        })?;
        Ok(result)
    })
}

/// Halves go to the even neighbour.
fn without_last_bits(b: &mut Builder, x: Value, count: i64) -> Result<Value> {
    let dtype = b.dtype(x);
    let unsigned = integer_like(dtype, true);
    let below_half = integer(b, unsigned, (1 << (count - 1)) - 1)?;
    let kept = integer(b, unsigned, -1 << count)?;
    let [result] = formula(b, [x, below_half, kept], |[x, below_half, kept]| {
        let all = x.op(Op::Bitcast(unsigned), &[]);
        let is_odd = all.op(Op::Binary(Binary::ShiftRight), &[all.number(count as f64)]) & 1;
        [((all + below_half + is_odd) & kept).op(Op::Bitcast(dtype), &[]).unless(x.apply(Unary::IsNan), x)]
    })?;
    Ok(result)
}
