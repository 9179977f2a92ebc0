//! Functions that TensorFlow spells in several nodes, and that a target may have a better way to say.

use tfport_ir::matcher::{Match, Matcher, require};
use tfport_ir::op::{Binary, Compare, NumberFormat, Text};
use tfport_ir::{Graph, Op, Value};
use tfport_tensor::DType;

use crate::pattern::report;

/// The slope, if `y` is a leaky ReLU in float32: `x` where `0 < x`, and else `x` times a number.
pub fn leaky_relu(graph: &Graph, y: Value) -> Option<f32> {
    report("leaky_relu", &graph.producer(y).origin, graph, slope(graph, y))
}

/// The integers, if `text` is their plain decimals.
pub fn printed_integers(graph: &Graph, text: Value) -> Option<Value> {
    let [numbers] = graph.operands(text, &Op::Text(Text::Format(NumberFormat::default()))).ok()?;
    graph.ty(numbers).dtype.is_integer().then_some(numbers)
}

fn slope(graph: &Graph, y: Value) -> Match<f32> {
    let [is_positive, x, leaked] = graph.operands(y, &Op::Select)?;
    let [zero, tested] = graph.operands(is_positive, &Op::Compare(Compare::Less))?;
    let [scaled, slope] = graph.sides_of(leaked, Binary::Mul)?;
    require(
        tested == x && scaled == x && graph.scalar_of(zero) == Some(0.0),
        "the choice is not by the operand's sign",
    )?;
    require(graph.ty(x).dtype == DType::F32, "the operand is not float32")?;
    Ok(graph.scalar_of(slope).ok_or("the slope is no constant scalar")? as f32)
}

/// The ids as they were given, if `ids` counts negative ones from the end of `rows`, as Keras 3's `Embedding` does.
pub fn wrapped_ids(graph: &Graph, ids: Value, rows: usize) -> Option<Value> {
    report("wrapped_ids", &graph.producer(ids).origin, graph, unwrapped(graph, ids, rows))
}

fn unwrapped(graph: &Graph, ids: Value, rows: usize) -> Match<Value> {
    let [is_negative, from_end, given] = graph.operands(ids, &Op::Select)?;
    let [tested, zero] = graph.operands(is_negative, &Op::Compare(Compare::Less))?;
    let [shifted, count] = graph.sides_of(from_end, Binary::Add)?;
    require(
        tested == given && shifted == given && graph.number_of(zero) == Some(0.0),
        "the choice is not by the id's sign",
    )?;
    require(graph.number_of(count) == Some(rows as f64), "what is added is not the number of rows")?;
    Ok(given)
}
