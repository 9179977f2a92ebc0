//! Keeps an ONNX model in Vespa from failing.
//!
//! Vespa's C++ tries each file on zeros before it accepts it, answers a failed run with zeros, and may die of an integer
//! division by zero. So an operand that would be an error is replaced by a harmless one, and the run is marked unsound.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_ir::facts::ranges::{Assumptions, Range, Ranges};
use tfport_ir::op::{Binary, Reduce, Unary};
use tfport_ir::{Builder, Graph, Node, Op, Result, Site, Value, Values};
use tfport_tensor::Tensor;

/// What a part of the model gives.
pub(super) struct Guarded {
    pub results: Vec<Value>,
    /// A scalar that is false where TensorFlow would have failed; `None` if it never would.
    pub is_sound: Option<Value>,
}

/// Copies `graph` from the values that are `given` to its outputs, without its assertions.
pub(super) fn copy(builder: &mut Builder, graph: &Graph, given: &FxHashMap<Value, Value>) -> Result<Guarded> {
    let mut guard = Guard { ranges: Ranges::new(graph, &Assumptions::default()), conditions: Vec::new() };
    let results = builder.copy(graph, given, &graph.output_values(), &mut |builder, site| {
        // A body comes here only if nothing in it needs a guard, or else through `inline`.
        let is_own = std::ptr::eq(site.graph, graph);
        let op = &site.node.op;
        if op.has_effect() && site.node.types.is_empty() {
            Ok(Some(Values::new()))
        } else if matches!(op, Op::Unary(Unary::Erf | Unary::Erfc)) {
            // The onnxruntime in Vespa makes 1 of NaN here.
            let x = site.inputs[0];
            let operands = [builder.unary(Unary::IsNan, x)?, x, builder.emit(op.clone(), &[x])?];
            builder.emit_many(Op::Select, &operands).map(Some)
        } else if is_own {
            guard.node(builder, site)
        } else {
            Ok(None)
        }
    })?;
    Ok(Guarded { results, is_sound: all(builder, guard.conditions)? })
}

/// Whether the data can make the graph fail in some way that [`copy`] does not prevent.
pub(super) fn may_still_fail(graph: &Graph) -> bool {
    let has_open_sizes = |node: &Node| node.types.iter().any(|ty| ty.is_tensor() && ty.sizes().is_none());
    let checks_its_data = |node: &Node| {
        matches!(node.op, Op::SegmentIds | Op::SparseToDense { .. } | Op::RaggedToDense | Op::Text(_) | Op::TableLookup)
    };
    // A list's position is most often a loop's counter, but nothing here shows that.
    let indexes_list = |node: &Node| matches!(node.op, Op::ListGet | Op::ListSet { .. });
    graph.all_nodes().into_iter().any(|node| has_open_sizes(node) || checks_its_data(node) || indexes_list(node))
}

fn all(builder: &mut Builder, conditions: impl IntoIterator<Item = Value>) -> Result<Option<Value>> {
    conditions.into_iter().map(Ok).reduce(|a, b| builder.and(a?, b?)).transpose()
}

fn inline(builder: &mut Builder, body: &Graph, inputs: &[Value]) -> Result<Guarded> {
    let given = body.inputs().iter().map(|(_, value)| *value).zip(inputs.iter().copied()).collect();
    copy(builder, body, &given)
}

/// What an integer operand must be.
#[derive(Clone, Copy)]
enum Need {
    /// A position on this axis of the first operand.
    Position(usize),
    /// Positions on the first operand's leading axes, along its own last one.
    Coordinates,
    /// Below the number of segments, which is the next operand.
    Segment,
    Divisor,
    Natural,
}

/// The node's operands that can be errors, by their numbers.
fn needs(node: &Node) -> Vec<(usize, Need)> {
    let is_integer = node.types.first().is_some_and(|ty| ty.dtype.is_integer());
    let divides = matches!(node.op, Op::Binary(Binary::Div | Binary::FloorDiv | Binary::FloorMod | Binary::TruncMod));
    if let Op::Gather { axis, .. } = node.op {
        return vec![(1, Need::Position(axis))];
    }
    let is_bag = matches!(node.op, Op::EmbeddingBag(_));
    let all = [
        (is_bag, 1, Need::Position(0)),
        (is_bag, 2, Need::Segment),
        (matches!(node.op, Op::GatherNd | Op::ScatterNd(_)), 1, Need::Coordinates),
        (matches!(node.op, Op::Segment(_)), 1, Need::Segment),
        (matches!(node.op, Op::Bincount { .. }), 0, Need::Natural),
        (is_integer && divides, 1, Need::Divisor),
        (is_integer && node.op == Op::Binary(Binary::Pow), 1, Need::Natural),
    ];
    all.into_iter().filter(|(applies, ..)| *applies).map(|(_, operand, need)| (operand, need)).collect()
}

struct Guard<'a> {
    ranges: Ranges<'a>,
    /// Scalars that are all true in a sound run.
    conditions: Vec<Value>,
}

impl Guard<'_> {
    fn node(&mut self, builder: &mut Builder, site: &Site<'_>) -> Result<Option<Values>> {
        let bodies = site.node.op.bodies();
        if bodies.iter().flat_map(|body| body.all_nodes()).any(|node| !needs(node).is_empty()) {
            let is_loop = matches!(site.node.op, Op::While { .. });
            let mut results = if is_loop { looped(builder, &bodies, site)? } else { branched(builder, &bodies, site)? };
            self.conditions.extend(results.pop());
            return Ok(Some(results));
        }
        let mut operands = site.inputs.to_vec();
        for (operand, need) in needs(site.node) {
            let range = self.ranges.of(site.node.inputs[operand]);
            if let Some(is_fit) = fits(builder, &operands, operand, need, range)? {
                let harmless = builder.scalar_like(operands[operand], u8::from(matches!(need, Need::Divisor)))?;
                operands[operand] = builder.select(is_fit, operands[operand], harmless)?;
                self.conditions.push(builder.reduce_all_axes(Reduce::Min, is_fit)?);
            }
        }
        if operands == site.inputs { Ok(None) } else { builder.emit_many(site.node.op.clone(), &operands).map(Some) }
    }
}

/// Which elements of an operand meet the need; `None` if their `range` shows that all do.
fn fits(builder: &mut Builder, operands: &[Value], operand: usize, need: Need, range: Range) -> Result<Option<Value>> {
    let x = operands[operand];
    let zero = builder.scalar_like(x, 0)?;
    let below = |builder: &mut Builder, end: Value| {
        let x = builder.to_i64(x)?;
        builder.to_i64(end).and_then(|end| builder.less(x, end))
    };
    let end = match need {
        Need::Divisor if !range.contains(0) => return Ok(None),
        Need::Divisor => return builder.equal(x, zero).and_then(|is_zero| builder.not(is_zero)).map(Some),
        Need::Natural if range.low >= 0 => return Ok(None),
        Need::Natural => return builder.less_equal(zero, x).map(Some),
        Need::Segment => return below(builder, operands[operand + 1]).map(Some),
        Need::Position(axis) if builder.dims(operands[0])?[axis].size().is_some_and(|size| range.indexes(size)) => {
            return Ok(None);
        }
        Need::Position(axis) => builder.size(operands[0], axis)?,
        Need::Coordinates => {
            let width = builder.size(x, builder.rank(x)? - 1)?;
            let first = builder.int(0);
            builder.shape(operands[0]).and_then(|shape| builder.slice(shape, 0, first, width))?
        }
    };
    let is_natural = builder.less_equal(zero, x)?;
    below(builder, end).and_then(|is_below| builder.and(is_natural, is_below)).map(Some)
}

/// The results of the branch that is taken, and then whether it was sound.
fn branched(builder: &mut Builder, branches: &[&Graph], site: &Site<'_>) -> Result<Values> {
    builder.case(site.inputs[0], branches.len(), &mut |builder, index| {
        let Guarded { mut results, is_sound } = inline(builder, branches[index], &site.inputs[1..])?;
        results.push(is_sound.unwrap_or_else(|| builder.constant(Tensor::scalar(true))));
        Ok(results)
    })
}

/// The results of a loop, and then whether it was sound. It stops after a step that is not.
fn looped(builder: &mut Builder, bodies: &[&Graph], site: &Site<'_>) -> Result<Values> {
    let (condition, body) = (bodies[0], bodies[1]);
    let (initial, fixed) = site.inputs.split_at(body.outputs().len());
    let run = |builder: &mut Builder, graph: &Graph, carried: &[Value]| {
        inline(builder, graph, &[&carried[..initial.len()], fixed].concat())
    };
    // The flag that is carried tells of the steps so far, and of the test that comes next.
    let flagged = |builder: &mut Builder, carried: Vec<Value>, so_far: Option<Value>| {
        let next_test = run(builder, condition, &carried)?.is_sound;
        let flag = all(builder, so_far.into_iter().chain(next_test))?;
        let flag = flag.unwrap_or_else(|| builder.constant(Tensor::scalar(true)));
        Ok(carried.into_iter().chain([flag]).collect_vec())
    };
    let start: Vec<Value> = flagged(builder, initial.to_vec(), None)?;
    builder.while_loop(
        &start,
        &mut |builder, carried| {
            let goes_on = run(builder, condition, carried)?.results[0];
            builder.and(goes_on, carried[initial.len()])
        },
        &mut |builder, carried| {
            let step = run(builder, body, carried)?;
            flagged(builder, step.results, step.is_sound)
        },
    )
}
