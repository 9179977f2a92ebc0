//! A loop that is nothing but an LSTM or a GRU becomes ONNX's own node, which is many times faster.
//!
//! A masked step keeps the state, so it can as well be left out: each example's real steps are moved to the front,
//! and each step then reads the state after the real steps so far. That is exact for any mask.

mod operator;

use tfport_ir::matcher::Matcher;
use tfport_ir::op::{Binary, Compare};
use tfport_ir::{Op, Value};
use tfport_passes::recurrent::{Cell, width};
use tfport_tensor::DType::{I32, I64};

use self::operator::{End, Start};
use super::Held;
use super::control::Loop;
use super::lists::{self, List};
use crate::net::Wire;

/// TensorFlow's loops compare a counter with at most this many bounds.
const MOST_BOUNDS: usize = 3;

/// The loop's results, if it is one cell and what it gives can be had from that.
pub fn fused<'n>(cycle: &Loop<'_, 'n>) -> Option<Vec<Held<'n>>> {
    let carried = 0..cycle.body.outputs().len();
    let (state, mask, next, cell) = carried.clone().find_map(|index| {
        let (mask, next) = unmasked(cycle, index);
        Some((index, mask, next, Cell::find(cycle.body, cycle.input(index), next)?))
    })?;
    let memory = match cell.memory {
        Some([old, new]) => {
            Some(carried.clone().find(|&index| cycle.input(index) == old && unmasked(cycle, index) == (mask, new))?)
        }
        None => None,
    };
    let count = trip_count(cycle, cycle.condition.outputs()[0].1, MOST_BOUNDS)?.max(0);
    let x = all_steps(cycle, cell.input, count)?;
    let real = match mask {
        Some(mask) if width(cycle.body, mask) == Some(1) => {
            Some(all_steps(cycle, mask, count)?.expand(x.net.join(&[x.size(1), x.net.int(1)])))
        }
        Some(_) => return None,
        None => None,
    };
    let steps = Steps::run(&cell, x, real, cycle.site.wire(state), memory.map(|index| cycle.site.wire(index)));
    let results = Results { cycle, mask, next, state, steps };
    carried
        .map(
            |index| {
                if Some(index) == memory { results.steps.memory.map(Held::Tensor) } else { results.of(index, count) }
            },
        )
        .collect()
}

/// The mask under which a carried value changes, and what it changes to.
fn unmasked(cycle: &Loop<'_, '_>, index: usize) -> (Option<Value>, Value) {
    match cycle.body.operands(cycle.output(index), &Op::Select) {
        Ok([mask, new, old]) if old == cycle.input(index) => (Some(mask), new),
        _ => (None, cycle.output(index)),
    }
}

/// What stands outside the loop for an input that no turn changes.
fn fixed<'a, 'n>(cycle: &Loop<'a, 'n>, op: &Op) -> Option<&'a Held<'n>> {
    let Op::Input(index) = *op else { return None };
    (index >= cycle.body.outputs().len() || cycle.input(index) == cycle.output(index)).then(|| cycle.site.held(index))
}

/// The condition must only compare the number of the turn with fixed bounds.
fn trip_count<'n>(cycle: &Loop<'_, 'n>, test: Value, bounds: usize) -> Option<Wire<'n>> {
    let condition = cycle.condition;
    if let Ok([first, second]) = condition.sides_of(test, Binary::And)
        && bounds > 1
    {
        return Some(trip_count(cycle, first, bounds - 1)?.min(trip_count(cycle, second, bounds - 1)?));
    }
    let [turn, bound] = condition.operands(test, &Op::Compare(Compare::Less)).ok()?;
    cycle.is_turn(condition, turn).then_some(())?;
    let bound = match condition.constant(bound) {
        Some(constant) => cycle.site.net.constant(constant.clone()),
        None => fixed(cycle, &condition.producer(bound).op)?.wire(),
    };
    Some(bound.cast(I64))
}

/// `[count, batch, n]`, if each turn reads `value` from the next row of something fixed.
fn all_steps<'n>(cycle: &Loop<'_, 'n>, value: Value, count: Wire<'n>) -> Option<Wire<'n>> {
    let node = cycle.body.node(value.node);
    let reads_row = matches!(node.op, Op::ListGet | Op::Gather { axis: 0, batch_dims: 0 })
        && cycle.is_turn(cycle.body, node.inputs[1]);
    reads_row.then_some(())?;
    match fixed(cycle, &cycle.body.node(node.inputs[0].node).op)? {
        Held::List(List::Whole(rows)) | Held::Tensor(rows) => Some(rows.gather(count.iota(), 0)),
        Held::List(_) | Held::Table(_) => None,
    }
}

struct Steps<'n> {
    /// `[count, batch, 1]`: the steps that are not masked.
    real: Option<Wire<'n>>,
    /// `[count, batch, units]`: the state after each step.
    states: Wire<'n>,
    /// An LSTM's cell state at the end.
    memory: Option<Wire<'n>>,
}

impl<'n> Steps<'n> {
    fn run(cell: &Cell, x: Wire<'n>, real: Option<Wire<'n>>, state: Wire<'n>, memory: Option<Wire<'n>>) -> Self {
        let (net, count, batch) = (x.net, x.size(0), x.size(1));
        let Some(mask) = real else {
            let End { states, memory } =
                operator::run(cell, Start { x, lengths: count.expand(batch.flatten()), state, memory });
            return Self { real, states, memory };
        };
        let pick = |rows: Wire<'n>, steps: Wire<'n>| {
            rows.call("Flatten").set("axis", 2).done().gather(steps * batch + batch.iota(), 0)
        };
        let ones = mask.squeeze(2).cast(I32);
        let (_, [order]) = ones.call("TopK").with(count.flatten()).set("axis", 0).done_with_indices();
        let lengths = ones.reduce("ReduceSum", &[0], false);
        let End { states: packed, memory } = operator::run(cell, Start { x: pick(x, order), lengths, state, memory });
        Self { real, states: pick(net.concat(&[state.unsqueeze(0), packed], 0), ones.cumsum(0).cast(I64)), memory }
    }
}

struct Results<'a, 'n> {
    cycle: &'a Loop<'a, 'n>,
    mask: Option<Value>,
    /// The state after a step that is not masked.
    next: Value,
    /// Which of the carried values is the state.
    state: usize,
    steps: Steps<'n>,
}

impl<'n> Results<'_, 'n> {
    /// A carried value at the end.
    fn of(&self, index: usize, count: Wire<'n>) -> Option<Held<'n>> {
        let (cycle, output) = (self.cycle, self.cycle.output(index));
        Some(if output == cycle.input(index) {
            cycle.site.held(index).clone()
        } else if cycle.is_turn(cycle.body, cycle.input(index)) {
            Held::Tensor(count.cast(cycle.body.ty(output).dtype))
        } else if let Ok([_, position, element]) = cycle.body.operands(output, &Op::ListSet { grow: false })
            && cycle.fills_new_list(index)
        {
            let all = self.each_step(element)?;
            let len = lists::operand(cycle.site, index).len();
            // Keras keeps only the last step in a list of one.
            let only_last = cycle.body.ty(position).known_contents() == Some(vec![0]);
            (only_last || cycle.is_turn(cycle.body, position)).then_some(())?;
            Held::List(List::Scanned { rows: if only_last { all.slice(0, -1, i64::MAX) } else { all }, len })
        } else {
            let last = self.each_step(output)?.slice(0, -1, i64::MAX);
            Held::Tensor(count.net.concat(&[cycle.site.wire(index).unsqueeze(0), last], 0).at(-1))
        })
    }

    /// What a value of the body is on every turn, if that follows from the states.
    fn each_step(&self, value: Value) -> Option<Wire<'n>> {
        let (cycle, states) = (self.cycle, self.steps.states);
        if value == cycle.output(self.state) {
            return Some(states);
        }
        let real = self.steps.real?;
        let [mask, new, old] = cycle.body.operands(value, &Op::Select).ok()?;
        (Some(mask) == self.mask && new == self.next).then_some(())?;
        width(cycle.body, value)?;
        let filler = cycle.body.producer(old);
        if let Op::Input(index) = filler.op
            && index < cycle.body.outputs().len()
            && cycle.output(index) == value
        {
            // An output that masked steps repeat.
            Some(states.unless(real.cast(I32).cumsum(0).equals(0), cycle.site.wire(index)))
        } else if matches!(filler.op, Op::Const(_) | Op::Broadcast) {
            let constant = cycle.body.constant(filler.inputs.first().copied().unwrap_or(old))?;
            Some(states.unless(!real, states.net.constant(constant.uniform()?)))
        } else {
            Some(states.unless(!real, fixed(cycle, &filler.op)?.wire()))
        }
    }
}
