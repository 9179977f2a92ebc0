//! A loop that is nothing but an LSTM or a GRU becomes ONNX's own node, which is many times faster.
//!
//! A masked step keeps the state, so it can as well be left out: each example's real steps are moved to the front,
//! and each step then reads the state after the real steps so far. That is exact for any mask.

mod operator;

use tfport_passes::recurrent::{Bound, Cell, Loop, Outcome, Recurrence, Series};
use tfport_tensor::DType::{I32, I64};

use self::operator::{End, Start};
use super::lists::{self, List};
use super::{Held, Site};
use crate::net::Wire;

/// The loop's results, if it is one cell and what it gives can be had from that.
pub fn fused<'n>(site: &Site<'_, 'n>, cycle: &Loop<'_>) -> Option<Vec<Held<'n>>> {
    let Recurrence { cell, bounds, inputs, mask, state, memory, outcomes } = Recurrence::find(cycle)?;
    let net = site.net;
    let bounds = bounds.into_iter().map(|bound| match bound {
        Bound::Constant(constant) => net.constant(constant).cast(I64),
        Bound::Operand(operand) => site.wire(operand).cast(I64),
    });
    let count = bounds.reduce(|least, bound| least.min(bound))?.max(0);
    let all_steps = |operand: usize| match site.held(operand) {
        Held::List(List::Whole(rows)) | Held::Tensor(rows) => Some(rows.gather(count.iota(), 0)),
        Held::List(_) | Held::Table(_) => None,
    };
    let x = all_steps(inputs)?;
    let real = match mask {
        Some(mask) => Some(all_steps(mask)?.expand(net.join(&[x.size(1), net.int(1)]))),
        None => None,
    };
    let steps = Steps::run(&cell, x, real, site.wire(state), memory.map(|operand| site.wire(operand)));
    let result = |(index, outcome): (usize, Outcome)| {
        Some(match outcome {
            Outcome::Unchanged => site.held(index).clone(),
            Outcome::Count => Held::Tensor(count.cast(site.ty(index).dtype)),
            Outcome::Memory => Held::Tensor(steps.memory?),
            Outcome::Last(series) => {
                let last = steps.series(site, series)?.slice(0, -1, i64::MAX);
                Held::Tensor(net.concat(&[site.wire(index).unsqueeze(0), last], 0).at(-1))
            }
            Outcome::List { series, only_last } => {
                let all = steps.series(site, series)?;
                let rows = if only_last { all.slice(0, -1, i64::MAX) } else { all };
                Held::List(List::Scanned { rows, len: lists::operand(site, index).len() })
            }
        })
    };
    outcomes.into_iter().enumerate().map(result).collect()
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

    fn series(&self, site: &Site<'_, 'n>, series: Series) -> Option<Wire<'n>> {
        Some(match series {
            Series::States => self.states,
            Series::StartingAs(operand) => {
                self.states.unless(self.real?.cast(I32).cumsum(0).equals(0), site.wire(operand))
            }
            Series::MaskedByNumber(number) => self.states.unless(!self.real?, site.net.constant(number)),
            Series::MaskedByOperand(operand) => self.states.unless(!self.real?, site.wire(operand)),
        })
    }
}
