//! Recognises a loop that is nothing but an LSTM or a GRU. Engines have kernels for those that are many times faster.

mod cell;
mod fuse;
mod parts;

use tfport_ir::matcher::Matcher;
use tfport_ir::op::{Binary, Compare};
use tfport_ir::{Op, Value};
use tfport_tensor::{Constant, Tensor};

pub use self::cell::Cell;
use self::cell::width;
pub(crate) use self::fuse::fuse_loops;
pub use self::parts::Loop;

/// TensorFlow's loops compare a counter with at most this many bounds.
const MOST_BOUNDS: usize = 3;

/// Each `usize` is the position of one of the loop's operands.
pub struct Recurrence {
    pub cell: Cell,
    /// The loop has as many turns as the least of these.
    pub bounds: Vec<Bound>,
    /// A list or a tensor, of which each turn reads the next row.
    pub inputs: usize,
    /// Likewise. Each row is a column that says which examples take the step.
    pub mask: Option<usize>,
    pub state: usize,
    /// An LSTM's cell state.
    pub memory: Option<usize>,
    /// One for each carried value.
    pub outcomes: Vec<Outcome>,
}

pub enum Bound {
    Constant(Constant),
    Operand(usize),
}

/// What a carried value is at the end.
pub enum Outcome {
    Unchanged,
    /// The number of turns.
    Count,
    Memory,
    /// As the last turn, if there is one, gave it.
    Last(Series),
    /// A new list with an element for each turn. Keras may keep only the last, in a list of one.
    List {
        series: Series,
        only_last: bool,
    },
}

/// What a value of the body is on every turn. It is the state, or differs from that only in masked steps.
pub enum Series {
    States,
    /// Until an example's first real step it is this operand.
    StartingAs(usize),
    /// In every masked step it is this number, or this operand.
    MaskedByNumber(Tensor),
    MaskedByOperand(usize),
}

impl Recurrence {
    /// `None` unless the loop is one cell, and all that it gives can be had from that.
    pub fn find(cycle: &Loop<'_>) -> Option<Self> {
        let carried = 0..cycle.body.outputs().len();
        let (step, cell) = carried.clone().find_map(|state| {
            let (mask, next) = unmasked(cycle, state);
            Some((Step { cycle, state, mask, next }, Cell::find(cycle.body, cycle.input(state), next)?))
        })?;
        let memory = match cell.memory {
            Some([old, new]) => Some(
                carried
                    .clone()
                    .find(|&index| cycle.input(index) == old && unmasked(cycle, index) == (step.mask, new))?,
            ),
            None => None,
        };
        let mask = match step.mask {
            Some(mask) if width(cycle.body, mask) == Some(1) => Some(rows_behind(cycle, mask)?),
            Some(_) => return None,
            None => None,
        };
        let outcome = |index: usize| if Some(index) == memory { Some(Outcome::Memory) } else { step.outcome(index) };
        Some(Self {
            bounds: bounds(cycle, cycle.condition.outputs()[0].1, MOST_BOUNDS)?,
            inputs: rows_behind(cycle, cell.input)?,
            outcomes: carried.map(outcome).collect::<Option<_>>()?,
            state: step.state,
            cell,
            mask,
            memory,
        })
    }
}

/// The mask under which a carried value changes, and what it changes to.
fn unmasked(cycle: &Loop<'_>, index: usize) -> (Option<Value>, Value) {
    match cycle.body.operands(cycle.output(index), &Op::Select) {
        Ok([mask, new, old]) if old == cycle.input(index) => (Some(mask), new),
        _ => (None, cycle.output(index)),
    }
}

/// The condition must only compare the number of the turn with fixed bounds.
fn bounds(cycle: &Loop<'_>, test: Value, most: usize) -> Option<Vec<Bound>> {
    let condition = cycle.condition;
    if let Ok([first, second]) = condition.sides_of(test, Binary::And)
        && most > 1
    {
        return Some(bounds(cycle, first, most - 1)?.into_iter().chain(bounds(cycle, second, most - 1)?).collect());
    }
    let [turn, bound] = condition.operands(test, &Op::Compare(Compare::Less)).ok()?;
    cycle.is_turn(condition, turn).then_some(())?;
    Some(vec![match condition.constant(bound) {
        Some(constant) => Bound::Constant(constant.clone()),
        None => Bound::Operand(cycle.fixed(&condition.producer(bound).op)?),
    }])
}

/// The operand of which each turn reads the next row as `value`.
fn rows_behind(cycle: &Loop<'_>, value: Value) -> Option<usize> {
    let node = cycle.body.producer(value);
    let reads_row = matches!(node.op, Op::ListGet | Op::Gather { axis: 0, batch_dims: 0 })
        && cycle.is_turn(cycle.body, node.inputs[1]);
    reads_row.then(|| cycle.fixed(&cycle.body.producer(node.inputs[0]).op))?
}

struct Step<'a> {
    cycle: &'a Loop<'a>,
    /// Which of the carried values is the state.
    state: usize,
    mask: Option<Value>,
    /// The state after a step that is not masked.
    next: Value,
}

impl Step<'_> {
    fn outcome(&self, index: usize) -> Option<Outcome> {
        let (cycle, output) = (self.cycle, self.cycle.output(index));
        Some(if output == cycle.input(index) {
            Outcome::Unchanged
        } else if cycle.is_turn(cycle.body, cycle.input(index)) {
            Outcome::Count
        } else if let Ok([_, position, element]) = cycle.body.operands(output, &Op::ListSet { grow: false })
            && cycle.fills_new_list(index)
        {
            let only_last = cycle.body.ty(position).known_contents() == Some(vec![0]);
            (only_last || cycle.is_turn(cycle.body, position)).then_some(())?;
            Outcome::List { series: self.series(element)?, only_last }
        } else {
            Outcome::Last(self.series(output)?)
        })
    }

    fn series(&self, value: Value) -> Option<Series> {
        let cycle = self.cycle;
        if value == cycle.output(self.state) {
            return Some(Series::States);
        }
        let [mask, new, old] = cycle.body.operands(value, &Op::Select).ok()?;
        (Some(mask) == self.mask && new == self.next).then_some(())?;
        width(cycle.body, value)?;
        let filler = cycle.body.producer(old);
        if let Op::Input(index) = filler.op
            && index < cycle.body.outputs().len()
            && cycle.output(index) == value
        {
            Some(Series::StartingAs(index))
        } else if matches!(filler.op, Op::Const(_) | Op::Broadcast) {
            let constant = cycle.body.constant(filler.inputs.first().copied().unwrap_or(old))?;
            Some(Series::MaskedByNumber(constant.uniform()?))
        } else {
            cycle.fixed(&filler.op).map(Series::MaskedByOperand)
        }
    }
}
