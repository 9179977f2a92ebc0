//! Matrix products, convolutions and batch normalisation.

use itertools::Itertools;
use tfport_ir::op::{Padding, Unary, Window};
use tfport_ir::{Op, Result, Value, bail, ensure};
use tfport_stablehlo::{Attribute, Operation, Type};

use super::array::{Array, apart, others, picked};
use super::interpreter::{Interpreter, Items, Rules, result_type, unsupported};
use super::layout::{Margins, padded};
use crate::lower::formula::formula;

pub(super) const RULES: Rules =
    &[("dot dot_general", dot), ("convolution dynamic_conv", convolution), ("batch_norm_inference", batch_norm)];

/// Weights up to this size are transposed at import, so that their product can become a dense layer.
const MOST_TRANSPOSED: usize = 1 << 14;

/// An operand of a product, and the part that each of its axes plays.
struct Factor {
    x: Array,
    batch: Vec<usize>,
    summed: Vec<usize>,
    free: Vec<usize>,
}

impl Factor {
    /// `side` is `lhs` or `rhs`.
    fn read(op: &Operation, side: &str, x: Array) -> Result<Self> {
        let batch = op.axes(&format!("{side}_batching_dimensions"), x.rank())?;
        let summed = match (&*op.name, side) {
            ("dot", "lhs") => (0..x.rank()).rev().take(1).collect(),
            ("dot", _) => (0..x.rank()).take(1).collect(),
            _ => op.axes(&format!("{side}_contracting_dimensions"), x.rank())?,
        };
        let free = others(x.rank(), &[&batch, &summed]);
        Ok(Self { x, batch, summed, free })
    }
}

/// The operands in the type that the product is summed in: the result's, unless theirs is wider.
fn in_working_type(cx: &mut Interpreter<'_>, op: &Operation, operands: [&Array; 2]) -> Result<[Array; 2]> {
    let result = result_type(op)?.dtype;
    let own = operands.map(|operand| cx.dtype(operand.value));
    let working = own.into_iter().fold(result, |widest, own| if own.width() > widest.width() { own } else { widest });
    // A stated algorithm may first round the operands.
    for (name, own) in ["lhs_precision_type", "rhs_precision_type"].into_iter().zip(own) {
        match op.attribute(name) {
            Some(Attribute::Type(Type::Element(rounded))) if *rounded == own => {}
            Some(Attribute::Type(Type::Other)) | None => {}
            Some(_) => return Err(unsupported("an algorithm that rounds its operands is")),
        }
    }
    let mut operands = operands.map(Array::clone);
    for operand in &mut operands {
        operand.value = cx.cast(operand.value, working)?;
    }
    Ok(operands)
}

fn dot(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let operands: [Array; 2] = cx.arrays(op)?;
    let [left, right] = in_working_type(cx, op, operands.each_ref())?;
    let left = Factor::read(op, "lhs", left)?;
    let right = Factor::read(op, "rhs", right)?;
    ensure!(
        left.batch.len() == right.batch.len() && left.summed.len() == right.summed.len(),
        "the axes do not pair up"
    );
    let is_constant = |factor: &Factor| cx.as_constant(factor.x.value).is_some();
    let mut result = if is_constant(&left) && !is_constant(&right) {
        // `einsum` often puts the weights first, and a dense layer has them second.
        let swapped = multiply(cx, &right, &left)?;
        let first_free = left.batch.len();
        let first_left = first_free + right.free.len();
        let order = (0..first_free).chain(first_left..swapped.rank()).chain(first_free..first_left).collect_vec();
        cx.transposed(&swapped, &order)?
    } else {
        multiply(cx, &left, &right)?
    };
    result.value = cx.cast(result.value, result_type(op)?.dtype)?;
    Ok(result.one())
}

/// The result has the batch axes, the free ones of `left`, and those of `right`.
fn multiply(cx: &mut Interpreter<'_>, left: &Factor, right: &Factor) -> Result<Array> {
    // A single matrix broadcasts over any number of leading axes.
    let rows = if left.batch.is_empty() && !left.free.is_empty() { apart(&left.free) } else { vec![left.free.clone()] };
    let first = cx.grouped(&left.x, &[apart(&left.batch), rows, vec![left.summed.clone()]].concat())?;

    let is_small = cx.as_constant(right.x.value).is_some_and(|weights| weights.len() <= MOST_TRANSPOSED);
    let transpose_b = !is_small && !right.free.is_empty() && right.summed.first() > right.free.last();
    let mut matrix = vec![right.summed.clone(), right.free.clone()];
    if transpose_b {
        matrix.reverse();
    }
    let second = cx.grouped(&right.x, &[apart(&right.batch), matrix].concat())?;

    let product = cx.emit(Op::MatMul { transpose_a: false, transpose_b }, &[first, second])?;
    let product = cx.whole(product)?;
    let of_left = cx.sizes_of(&left.x)?;
    let of_right = cx.sizes_of(&right.x)?;
    let sizes = [picked(&of_left, &left.batch), picked(&of_left, &left.free), picked(&of_right, &right.free)];
    cx.reshaped(&product, &sizes.concat())
}

/// The axes of the `input` or the `output`, with the batch first and the channels last.
fn channels_last(op: &Operation, side: &str, rank: usize) -> Result<Vec<usize>> {
    let batch = op.axis(&format!("{side}_batch_dimension"), rank)?;
    let channels = op.axis(&format!("{side}_feature_dimension"), rank)?;
    Ok([vec![batch], op.axes(&format!("{side}_spatial_dimensions"), rank)?, vec![channels]].concat())
}

fn filter(cx: &mut Interpreter<'_>, op: &Operation, kernel: &Array) -> Result<Value> {
    let mut order = op.axes("kernel_spatial_dimensions", kernel.rank())?;
    order.push(op.axis("kernel_input_feature_dimension", kernel.rank())?);
    order.push(op.axis("kernel_output_feature_dimension", kernel.rank())?);
    let filter = cx.grouped(kernel, &apart(&order))?;
    let mut reversed = op.integers("window_reversal")?.into_iter().positions(|is_reversed| is_reversed != 0);
    reversed.try_fold(filter, |filter, axis| cx.reverse(filter, axis))
}

fn steps(cx: &mut Interpreter<'_>, op: &Operation, name: &str, count: usize) -> Result<Vec<usize>> {
    cx.sizes_named(op, name, count)?.into_iter().map(|step| cx.step(step)).collect()
}

fn convolution(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let operands = cx.all_arrays(op)?;
    let [x, kernel, computed @ ..] = &operands[..] else { bail!("it has no kernel") };
    let rank = x.rank();
    if op.integer("batch_group_count")? != 1 || !(3..=5).contains(&rank) {
        return Err(unsupported("groups of examples, and convolutions over no axis or more than three, are"));
    }
    let spatial = rank - 2;
    let [x, kernel] = in_working_type(cx, op, [x, kernel])?;
    let mut x = cx.grouped(&x, &apart(&channels_last(op, "input", rank)?))?;
    let filter = filter(cx, op, &kernel)?;
    let ends = match computed.first() {
        Some(padding) => cx.sizes_in(padding, 2 * spatial)?,
        None => cx.sizes_named(op, "padding", 2 * spatial)?,
    };

    // The primitive pads by known amounts itself. Other padding, and the gaps of a transposed convolution, come first.
    let zero = cx.int(0);
    let mut margins = vec![Margins { before: zero, after: zero, between: zero }; rank];
    let mut pads = vec![[0, 0]; spatial];
    for (axis, spacing) in steps(cx, op, "lhs_dilation", spatial)?.into_iter().enumerate() {
        let margin = &mut margins[axis + 1];
        margin.between = cx.int(spacing as i64 - 1);
        let own = [ends[2 * axis], ends[2 * axis + 1]];
        match own.map(|end| cx.dim(end).size()) {
            [Some(before), Some(after)] => pads[axis] = [before, after],
            _ => [margin.before, margin.after] = own,
        }
    }
    let filler = cx.scalar_like(x, 0)?;
    x = padded(cx, x, filler, &margins)?;

    let strides = steps(cx, op, "window_strides", spatial)?;
    let dilations = steps(cx, op, "rhs_dilation", spatial)?;
    let window = Window { strides, dilations, padding: Padding::Explicit(pads) };
    let groups = usize::try_from(op.integer("feature_group_count")?).unwrap_or(0);
    let y = cx.emit(Op::Conv { window, groups, activation: None }, &[x, filter])?;
    let y = cx.cast(y, result_type(op)?.dtype)?;
    let y = cx.whole(y)?;
    Ok(cx.untransposed(&y, &channels_last(op, "output", rank)?)?.one())
}

fn batch_norm(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let operands: [Array; 5] = cx.arrays(op)?;
    let Some(&Attribute::Float(epsilon)) = op.attribute("epsilon") else { bail!("it has no epsilon") };
    let rank = operands[0].rank();
    let after = rank - op.axis("feature_index", rank)? - 1;
    let values = cx.all_solid(&operands)?;
    let [y] = formula(cx, std::array::from_fn(|index| values[index]), |[x, scale, offset, mean, variance]| {
        let factor = scale * (variance + epsilon).apply(Unary::Rsqrt);
        [(x - mean.trailing(after)) * factor.trailing(after) + offset.trailing(after)]
    })?;
    Ok(cx.whole(y)?.one())
}
