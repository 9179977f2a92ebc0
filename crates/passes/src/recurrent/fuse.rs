//! Gives the runtime a recurrent loop as one node. The loop stays beside it, for operands whose sizes are not the usual ones.

use std::sync::Arc;

use tfport_ir::matcher::Matcher;
use tfport_ir::op::{CellKind, Reduce};
use tfport_ir::{Builder, Fold, Graph, Kind, Op, Result, Site, Value, Values};
use tfport_tensor::{DType, Tensor};

use super::{Bound, Loop, Outcome, Recurrence, Series};

pub(crate) fn fuse_loops(graph: Graph, folder: &Arc<dyn Fold>) -> Result<Graph> {
    if !graph.all_nodes().into_iter().any(|node| matches!(node.op, Op::While { .. })) {
        return Ok(graph);
    }
    graph.rewrite(folder, &mut |b, site| Layer::at(b, site).map(|layer| layer.build(b)).transpose())
}

struct Layer<'a> {
    site: &'a Site<'a>,
    found: Recurrence,
    /// `[steps, batch, n]`, and `[steps, batch, 1]`.
    inputs: Value,
    mask: Option<Value>,
}

impl<'a> Layer<'a> {
    fn at(b: &Builder, site: &'a Site<'a>) -> Option<Self> {
        let Op::While { condition, body } = &site.node.op else { return None };
        let cycle = Loop { outer: site.graph, id: site.id, condition, body };
        let found = Recurrence::find(&cycle).filter(|_| !condition.has_effects() && !body.has_effects())?;
        let rows = |operand: usize| {
            let all = site.inputs[operand];
            let all = b.operands(all, &Op::ListFromTensor).map_or(all, |[rows]| rows);
            (b.ty(all).kind == Kind::Tensor && b.ty(all).rank() == Some(3)).then_some(all)
        };
        let inputs = rows(found.inputs)?;
        let mask = match found.mask {
            Some(mask) => Some(rows(mask)?),
            None => None,
        };
        let is_matrix = |operand: usize| b.ty(site.inputs[operand]).rank() == Some(2);
        let are_matrices = is_matrix(found.state) && found.memory.is_none_or(is_matrix);
        are_matrices.then_some(Self { site, found, inputs, mask })
    }

    fn build(&self, b: &mut Builder) -> Result<Values> {
        let mut count = b.int(i64::MAX);
        for bound in &self.found.bounds {
            let bound = match bound {
                Bound::Constant(constant) => b.constant(constant.clone()),
                Bound::Operand(operand) => self.site.inputs[*operand],
            };
            count = b.to_i64(bound).and_then(|bound| b.min(count, bound))?;
        }
        let is_usual = self.has_usual_sizes(b, count)?;
        b.case(is_usual, 2, &mut |b, is_usual| match is_usual {
            0 => Ok(b.copy_node(self.site, &mut |_, _| Ok(None))?.to_vec()),
            _ => self.as_one_node(b, count),
        })
    }

    /// Whether there are steps and examples, nothing broadcasts, and the loop's `count` turns use up every list.
    fn has_usual_sizes(&self, b: &mut Builder, count: Value) -> Result<Value> {
        let operand = |index: usize| self.site.inputs[index];
        let batch = b.size(self.inputs, 1)?;
        let [zero, one] = [0, 1].map(|number| b.int(number));
        let mut equal = vec![[b.size(self.inputs, 0)?, count]];
        if let Some(mask) = self.mask {
            equal.extend([[b.size(mask, 0)?, count], [b.size(mask, 1)?, batch]]);
        }
        for state in self.found.memory.into_iter().chain([self.found.state]) {
            equal.push([b.size(operand(state), 0)?, batch]);
        }
        for (index, outcome) in self.found.outcomes.iter().enumerate() {
            if let Outcome::List { only_last, .. } = outcome {
                equal.push([b.emit(Op::ListLength, &[operand(index)])?, if *only_last { one } else { count }]);
            }
        }
        let mut holds = b.min(count, batch).and_then(|least| b.less(zero, least))?;
        for [first, second] in equal {
            holds = b.equal(first, second).and_then(|is_equal| b.and(holds, is_equal))?;
        }
        Ok(holds)
    }

    fn as_one_node(&self, b: &mut Builder, count: Value) -> Result<Vec<Value>> {
        let Recurrence { cell, state, memory, outcomes, .. } = &self.found;
        let operand = |index: usize| self.site.inputs[index];
        let real = match self.mask {
            Some(mask) => mask,
            None => {
                let sizes = [count, b.size(self.inputs, 1)?, b.int(1)];
                let always = b.constant(Tensor::scalar(true));
                b.shape_from(&sizes).and_then(|shape| b.broadcast(always, shape))?
            }
        };
        let gates = cell.biases.len() / 2;
        let mut operands = vec![self.inputs, real, operand(*state), operand(memory.unwrap_or(*state))];
        for (numbers, rows) in [(&cell.input_weights, gates), (&cell.state_weights, gates), (&cell.biases, 2)] {
            operands.push(b.constant(Tensor::new(&[rows, numbers.len() / rows], numbers.clone())?));
        }
        let kind = if memory.is_some() { CellKind::Lstm } else { CellKind::Gru { resets_after: cell.resets_after } };
        let keeps_all = outcomes.iter().any(|outcome| matches!(outcome, Outcome::List { only_last: false, .. }));
        let results = b.emit_many(Op::Recur { cell: kind, keeps_all }, &operands)?;
        let steps = Steps { site: self.site, real, states: results[0], last: results[1] };
        let result = |(index, outcome): (usize, &Outcome)| match outcome {
            Outcome::Unchanged => Ok(operand(index)),
            Outcome::Count => b.cast(count, b.dtype(operand(index))),
            Outcome::Memory => Ok(results[2]),
            Outcome::Last(series) => steps.last(b, series),
            Outcome::List { series, only_last } => {
                let rows = if *only_last {
                    steps.last(b, series).and_then(|last| b.unsqueeze(last, 0))
                } else {
                    steps.all(b, series)
                }?;
                b.emit(Op::ListFromTensor, &[rows])
            }
        };
        outcomes.iter().enumerate().map(result).collect()
    }
}

/// What a `Recur` took and gave.
struct Steps<'a> {
    site: &'a Site<'a>,
    real: Value,
    states: Value,
    last: Value,
}

impl Steps<'_> {
    fn all(&self, b: &mut Builder, series: &Series) -> Result<Value> {
        let so_far = b.cast(self.real, DType::I32).and_then(|ones| b.cumsum(ones, 0, false))?;
        let has_started = b.cast(so_far, DType::Bool)?;
        self.mixed(b, series, self.states, [self.real, has_started])
    }

    fn last(&self, b: &mut Builder, series: &Series) -> Result<Value> {
        let is_real = b.slice_at(self.real, 0, -1, i64::MAX).and_then(|last| b.squeeze(last, 0))?;
        let has_started = b.reduce(Reduce::Max, self.real, &[0], false)?;
        self.mixed(b, series, self.last, [is_real, has_started])
    }

    fn mixed(
        &self,
        b: &mut Builder,
        series: &Series,
        states: Value,
        [is_real, has_started]: [Value; 2],
    ) -> Result<Value> {
        match series {
            Series::States => Ok(states),
            Series::StartingAs(operand) => b.select(has_started, states, self.site.inputs[*operand]),
            Series::MaskedByOperand(operand) => b.select(is_real, states, self.site.inputs[*operand]),
            Series::MaskedByNumber(number) => {
                let number = b.constant(number.clone());
                b.select(is_real, states, number)
            }
        }
    }
}
