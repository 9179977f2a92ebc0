//! Axes that are padded to the batch's longest row.
//!
//! Alone, an example has no padding. So it has the same answer as in a batch if its padding never reaches its own
//! positions, and drops out of each sum or maximum over the axis. These rules follow what the padding holds.

use itertools::Itertools;
use tfport_ir::facts::Axes;
use tfport_ir::matcher::Matcher;
use tfport_ir::op::{Binary, Compare, Reduce, Unary};
use tfport_ir::{Dim, Op, Value};
use tfport_tensor::{DType, Tensor};

use super::Relation::{self, Rows, Shared};
use super::inputs::BATCH;
use super::require;
use super::rules::{Scope, Site};
use super::sizes::Lengths;

/// Models rule a position out with a score of at most this. No score that counts is taken to come near it.
const PENALTY: f64 = -1e4;

/// What a tensor holds at those positions of an axis that lie past an example's own.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Fill {
    /// Anything. It is taken to be finite, so that a factor of 0 clears it.
    Any,
    /// This scalar.
    Known(Tensor),
    /// The number of the position, which is no less than the example's length.
    Position,
    /// A score that counts, plus this penalty.
    Penalised(f64),
    /// 0, unless the example has no position that counts.
    Vanishing,
}

/// One padded axis of a tensor.
#[derive(Debug, Clone)]
pub(super) struct Padding {
    axis: usize,
    fill: Fill,
}

impl Fill {
    fn number(&self) -> Option<f64> {
        let Self::Known(scalar) = self else { return None };
        scalar.to_f64s().ok()?.pop()
    }

    fn is_zero(&self) -> bool {
        self.number() == Some(0.0)
    }

    fn penalty(&self) -> Option<f64> {
        if let Self::Penalised(penalty) = self { Some(*penalty) } else { self.number().filter(|&n| n <= PENALTY) }
    }

    fn penalised(penalty: f64) -> Self {
        if penalty <= PENALTY { Self::Penalised(penalty) } else { Self::Any }
    }

    fn zero(dtype: DType) -> Self {
        Tensor::zeros(dtype, &[]).map_or(Self::Any, Self::Known)
    }

    /// What a tensor holds, if that is the same everywhere.
    fn of(tensor: &Tensor) -> Self {
        let is_uniform = (0..tensor.len()).map(|at| tensor.element_bytes(at)).all_equal_value().is_ok();
        if is_uniform { Self::Known(tensor.window(0, &[])) } else { Self::Any }
    }
}

impl Site<'_> {
    /// The maximum over the batch of one length per example.
    pub fn longest_row(&mut self) -> Option<Relation> {
        let ty = &self.node.types[0];
        require(self.scope == Scope::Model && ty.rank() == Some(0))?;
        let lengths = self.lengths(self.node.inputs[0])?;
        self.sizes.mark_longest(ty.contents.as_ref()?.first()?, &lengths);
        Some(Relation::Sizes)
    }

    /// Which lengths these are, if `value` has one integer per example.
    fn lengths(&self, mut value: Value) -> Option<Lengths> {
        let ty = self.graph.ty(value);
        require(matches!(self.relation(value), Rows(_)) && matches!(ty.dtype, DType::I32 | DType::I64))?;
        self.same(&Dim::product(ty.shape.as_ref()?), &Dim::named(BATCH))?;
        if let Some(entries) = self.entries_with_lengths(value) {
            return self.sizes.share(&entries).map(Lengths::Entries);
        }
        while self.source(value).op.only_reshapes() || self.source(value).op == Op::Cast(DType::I64) {
            value = self.source(value).inputs[0];
        }
        Some(Lengths::Given(value))
    }

    /// Which lengths an operand is the longest of, if it is such a scalar.
    pub fn longest_of(&self, operand: usize) -> Option<Lengths> {
        self.sizes.longest(self.contents(operand)?.first()?)
    }

    /// The longest length is data, and so gets a new symbol when it is cast or becomes a size.
    #[expect(clippy::wildcard_enum_match_arm, reason = "no other primitive hands a size on")]
    pub fn follow_widths(&mut self) -> Option<()> {
        let (old, new) = match self.node.op {
            Op::Cast(_) => (self.contents(0)?, self.node.types[0].contents.as_deref()?),
            Op::Reshape | Op::Broadcast | Op::Tile => (self.contents(1)?, self.result(0)?),
            _ => return None,
        };
        for (axis, (old, new)) in old.iter().zip(new).enumerate() {
            let is_plain = self.node.op != Op::Tile || self.dims(0)?[axis].known() == Some(1);
            if let Some(lengths) = self.sizes.longest(old).filter(|_| is_plain) {
                self.sizes.mark_longest(new, &lengths);
            }
        }
        Some(())
    }

    /// Whether the node reads or makes a padded axis.
    pub fn meets_padding(&self) -> bool {
        let operands = self.node.inputs.iter().map(|&input| self.graph.ty(input));
        operands.chain(&self.node.types).flat_map(|ty| ty.shape.iter().flatten()).any(|dim| self.sizes.is_padded(dim))
    }

    fn padded_axes(&self, dims: &[Dim]) -> Vec<usize> {
        dims.iter().positions(|dim| self.sizes.is_padded(dim)).collect()
    }

    fn paddings(&self, operand: usize) -> &[Padding] {
        self.padded.get(&self.node.inputs[operand]).map_or(&[], Vec::as_slice)
    }

    /// What an operand holds where `axis` is past the example's end, whether or not it has that axis.
    fn fill(&self, operand: usize, axis: Option<usize>) -> Fill {
        if let Some(padding) = self.paddings(operand).iter().find(|padding| Some(padding.axis) == axis) {
            return padding.fill.clone();
        }
        let mut value = self.node.inputs[operand];
        while matches!(self.source(value).op, Op::Broadcast | Op::Tile) {
            value = self.source(value).inputs[0];
        }
        self.graph.tensor_of(value).map_or(Fill::Any, |tensor| Fill::of(&tensor))
    }

    /// The padding of the node's one result, which has this relation. `None` unless the example's own cells are as
    /// they would be without any.
    pub fn padding(&mut self, relation: &Relation) -> Option<Vec<Padding>> {
        require(matches!(relation, Shared | Rows(_) | Relation::Stacked { .. }) && self.node.types.len() == 1)?;
        let axes = self.padded_axes(self.result(0)?);
        let fills = self.fills(&axes)?;
        require(fills.len() == axes.len())?;
        Some(axes.into_iter().zip(fills).map(|(axis, fill)| Padding { axis, fill }).collect())
    }

    #[expect(clippy::wildcard_enum_match_arm, reason = "any other primitive is taken to let padding count")]
    fn fills(&mut self, axes: &[usize]) -> Option<Vec<Fill>> {
        let op = &self.node.op;
        // Nothing is known of the padding that a branch or a loop is given.
        require(!self.node.inputs.is_empty())?;
        if op.facts().axes == Axes::Elementwise {
            return self.of_elementwise(axes);
        }
        let is_alone = (1..self.x.len()).all(|operand| self.paddings(operand).is_empty());
        let own = self.paddings(0).to_vec();
        let is_padded = |axis: usize| own.iter().any(|padding| padding.axis == axis);
        let kept = || own.iter().map(|padding| padding.fill.clone()).collect_vec();
        let lost = || vec![Fill::Any; own.len()];
        let last = self.dims(0).and_then(|dims| dims.len().checked_sub(1));
        match op {
            Op::Concat(along) => self.of_concat(axes, *along),
            Op::MatMul { transpose_a, transpose_b } => self.of_product(axes, [*transpose_a, *transpose_b]),
            Op::Gather { axis: 0, batch_dims: 0 } | Op::TableLookup if own.is_empty() => {
                require(self.x[0] == Shared && self.x.get(2).is_none_or(|default| *default == Shared))?;
                Some(self.paddings(1).iter().map(|ids| self.looked_up(&ids.fill).unwrap_or(Fill::Any)).collect())
            }
            _ if !is_alone => None,
            Op::Range => Some(vec![Fill::Position]),
            Op::RaggedToDense => own.is_empty().then(|| vec![self.fill(4, None)]),
            Op::SparseToDense { .. } => Some(vec![self.fill(3, None)]),
            Op::Broadcast | Op::Tile => self.of_repeat(axes),
            Op::Reshape => self.keeps_padded_axes(axes).then(kept),
            Op::Unsqueeze(_) | Op::Squeeze(_) => Some(kept()),
            Op::Transpose(order) => Some(axes.iter().map(|&axis| self.fill(0, Some(order[axis]))).collect()),
            Op::Gather { axis, batch_dims: 0 } => (!is_padded(*axis) && self.x[1] == Shared).then(kept),
            Op::Slice { axis, step } if axes.contains(axis) || is_padded(*axis) => {
                require(*step == 1 && self.int(1)? == 0 && self.has_no_gaps(&self.result(0)?[*axis]))?;
                Some(axes.iter().map(|&axis| self.fill(0, Some(axis))).collect())
            }
            Op::Slice { .. } => Some(kept()),
            Op::Reduce { reduce, axes: over, .. } => self.of_reduction(*reduce, over),
            Op::Softmax { log } => own.iter().map(|p| self.of_softmax(p, Some(p.axis) == last, *log)).collect(),
            Op::Cumulative { axis, reverse, .. } => {
                require(!is_padded(*axis) || !reverse && self.has_no_gaps(&self.dims(0)?[*axis]))?;
                Some(lost())
            }
            Op::ArgReduce { axis, .. } => (!is_padded(*axis)).then(lost),
            Op::Dense { .. } | Op::LayerNorm { .. } => (!is_padded(last?)).then(lost),
            Op::Conv { window, .. } => {
                let is_point = self.dims(1)?.iter().rev().skip(2).all(|size| size.known() == Some(1));
                (is_point && window.strides.iter().all(|&stride| stride == 1) && !is_padded(last?)).then(lost)
            }
            Op::OneHot(dtype) => {
                let is_no_id = |padding: &Padding| padding.fill.number().is_some_and(|id| id < 0.0);
                Some(own.iter().map(|p| if is_no_id(p) { Fill::zero(*dtype) } else { Fill::Any }).collect())
            }
            Op::Bucketize => Some(lost()),
            _ => None,
        }
    }

    /// Whether an example's positions keep their numbers when it is alone.
    pub fn has_no_gaps(&self, size: &Dim) -> bool {
        self.sizes.longest(size).is_some_and(|lengths| !matches!(lengths, Lengths::Scattered(_)))
    }

    /// For an operand that is aligned with the result from the last axis on, its axis at `axis` of the result.
    fn aligned(&self, operand: usize, axis: usize) -> Option<usize> {
        (axis + self.dims(operand)?.len()).checked_sub(self.result(0)?.len())
    }

    /// Requires that an operand's axis is the padded `size`, or is repeated along it.
    fn fits(&self, operand: usize, axis: Option<usize>, size: &Dim) -> Option<()> {
        let Some(own) = axis.map(|axis| self.dims(operand).map(|dims| &dims[axis])) else { return Some(()) };
        require(own?.known() == Some(1) || self.sizes.are_padded_alike(own?, size))
    }

    fn of_elementwise(&self, axes: &[usize]) -> Option<Vec<Fill>> {
        let result = self.result(0)?;
        let operands = 0..self.x.len();
        for operand in operands.clone() {
            let shift = result.len() - self.dims(operand)?.len();
            require(self.paddings(operand).iter().all(|padding| axes.contains(&(padding.axis + shift))))?;
        }
        let along = |&axis: &usize| {
            // What is cut off runs on the tensor as the caller padded it.
            require(!matches!(self.node.op, Op::Text(_)) || self.has_no_gaps(&result[axis]))?;
            operands.clone().try_for_each(|operand| self.fits(operand, self.aligned(operand, axis), &result[axis]))?;
            let fills = operands.clone().map(|operand| self.fill(operand, self.aligned(operand, axis))).collect_vec();
            Some(self.combined(&fills, &result[axis]).unwrap_or(Fill::Any))
        };
        axes.iter().map(along).collect()
    }

    /// The node's function of these operands, on a padded axis of `size`.
    fn combined(&self, fills: &[Fill], size: &Dim) -> Option<Fill> {
        use Fill::{Known, Position, Vanishing};
        let scalars = fills.iter().map(|fill| if let Known(scalar) = fill { Some(scalar.clone()) } else { None });
        if let Some(scalars) = scalars.collect::<Option<Vec<_>>>() {
            return self.folder.fold(&self.node.op, &scalars).ok()?.pop().map(Known);
        }
        let dtype = self.node.types[0].dtype;
        let truth = |truth: bool| Some(Known(Tensor::scalar(truth)));
        let is_length = |operand: usize| {
            let lengths = self.lengths(self.node.inputs[operand]);
            lengths.zip(self.sizes.longest(size)).is_some_and(|(a, b)| a.is_like(&b))
        };
        match (&self.node.op, fills) {
            (Op::Select, [condition, if_true, if_false]) => match condition.number() {
                Some(0.0) => Some(if_false.clone()),
                Some(_) => Some(if_true.clone()),
                None => (if_true == if_false).then(|| if_true.clone()),
            },
            (Op::Compare(Compare::Less), [Position, _]) if is_length(1) => truth(false),
            (Op::Compare(Compare::LessEqual), [_, Position]) if is_length(0) => truth(true),
            (Op::Cast(DType::I32 | DType::I64), [Position]) => Some(Position),
            (Op::Cast(DType::F32 | DType::F64), [Vanishing | Fill::Penalised(_)]) => Some(fills[0].clone()),
            (Op::Binary(Binary::Mul | Binary::And), _) if fills.iter().any(Fill::is_zero) => Some(Fill::zero(dtype)),
            (Op::Binary(Binary::Or), _) if dtype == DType::Bool && fills.iter().any(|f| f.number() == Some(1.0)) => {
                truth(true)
            }
            _ if !dtype.is_float() => None,
            (Op::Binary(Binary::Mul), [Vanishing, _] | [_, Vanishing]) => Some(Vanishing),
            (Op::Binary(Binary::Div), [numerator, _]) if numerator.is_zero() || *numerator == Vanishing => {
                Some(Vanishing)
            }
            (Op::Binary(Binary::Add), [a, b]) => a.penalty().or(b.penalty()).map(Fill::penalised),
            (Op::Binary(Binary::Sub), [a, b]) if b.penalty().is_none() => {
                a.penalty().or(b.number().map(|number| -number)).map(Fill::penalised)
            }
            (Op::Binary(Binary::Mul), [a, b]) => {
                let scaled = |score: &Fill, factor: &Fill| Some(Fill::penalised(score.penalty()? * factor.number()?));
                scaled(a, b).or_else(|| scaled(b, a))
            }
            (Op::Binary(Binary::Div), [a, b]) => Some(Fill::penalised(a.penalty()? / b.number()?)),
            (Op::Unary(Unary::Exp | Unary::Sigmoid), [Fill::Penalised(_)]) => Some(Vanishing),
            _ => None,
        }
    }

    /// The row of a constant, or the value in a table, for the padding's key.
    fn looked_up(&self, key: &Fill) -> Option<Fill> {
        let Fill::Known(scalar) = key else { return None };
        let source = &self.source(self.node.inputs[0]).op;
        let (values, row) = if let Some(table) = source.as_table().filter(|table| table.spec.key_shape.is_empty()) {
            let entries = table.entries().ok().filter(|entries| entries.keys.dtype() == scalar.dtype())?;
            let is_key = |&at: &usize| entries.keys.element_bytes(at) == scalar.element_bytes(0);
            let Some(at) = (0..entries.rows.len()).find(is_key) else { return Some(self.fill(2, None)) };
            (table.all_values().ok()?, entries.rows[at])
        } else {
            (source.as_constant()?.clone(), usize::try_from(scalar.to_i64s().ok()?.pop()?).ok()?)
        };
        let (&count, shape) = values.shape().split_first()?;
        require(row < count && values.dtype() != DType::String)?;
        let row = Tensor::filled(values.dtype(), shape, |out| values.read(row * (values.len() / count), out));
        row.ok().map(|row| Fill::of(&row))
    }

    fn of_concat(&self, axes: &[usize], along: usize) -> Option<Vec<Fill>> {
        let result = self.result(0)?;
        let parts = 0..self.x.len();
        require(parts.clone().all(|part| self.paddings(part).iter().map(|p| p.axis).eq(axes.iter().copied())))?;
        let common = |&axis: &usize| {
            require(axis != along)?;
            parts.clone().try_for_each(|part| self.fits(part, Some(axis), &result[axis]))?;
            Some(parts.clone().map(|part| self.fill(part, Some(axis))).all_equal_value().unwrap_or(Fill::Any))
        };
        axes.iter().map(common).collect()
    }

    fn of_repeat(&self, axes: &[usize]) -> Option<Vec<Fill>> {
        let result = self.result(0)?;
        let from = self.dims(0)?;
        require(self.paddings(0).iter().all(|padding| axes.contains(&(padding.axis + result.len() - from.len()))))?;
        let along = |&axis: &usize| {
            let own = self.aligned(0, axis);
            self.fits(0, own, &result[axis]).map(|()| self.fill(0, own))
        };
        axes.iter().map(along).collect()
    }

    /// A padded axis may be joined with the batch's, before it, and be parted from that again. No other cell moves.
    fn keeps_padded_axes(&self, axes: &[usize]) -> bool {
        let Some((from, to)) = self.dims(0).zip(self.result(0)) else { return false };
        let stays = |(padding, &axis): (&Padding, &usize)| {
            let widths = self.sizes.padded_part(&from[padding.axis]).zip(self.sizes.padded_part(&to[axis]));
            let strides = [&from[padding.axis + 1..], &to[axis + 1..]].map(Dim::product);
            widths.is_some_and(|(old, new)| old.is_like(&new)) && self.sizes.are_equal(&strides[0], &strides[1])
        };
        self.paddings(0).iter().zip(axes).all(stays)
    }

    /// Requires that padding of `fill` adds nothing to a sum.
    fn drops_out(&mut self, fill: &Fill) -> Option<()> {
        self.sizes.needs_entries |= *fill == Fill::Vanishing;
        require(fill.is_zero() || *fill == Fill::Vanishing)
    }

    fn of_reduction(&mut self, reduce: Reduce, over: &[usize]) -> Option<Vec<Fill>> {
        let dtype = self.node.types[0].dtype;
        let (reduced, kept): (Vec<_>, Vec<_>) = self.paddings(0).iter().cloned().partition(|p| over.contains(&p.axis));
        for Padding { fill, .. } in &reduced {
            let number = fill.number();
            match reduce {
                Reduce::Sum => self.drops_out(fill)?,
                Reduce::Prod => require(number == Some(1.0))?,
                Reduce::Max if dtype == DType::Bool => require(number == Some(0.0))?,
                Reduce::Min if dtype == DType::Bool => require(number == Some(1.0))?,
                Reduce::Max if dtype.is_float() => self.sizes.needs_entries |= fill.penalty()?.is_finite(),
                Reduce::Min if dtype.is_float() => {
                    self.sizes.needs_entries |= number.filter(|&number| -number <= PENALTY)?.is_finite();
                }
                Reduce::Max | Reduce::Min | Reduce::Mean => return None,
            }
        }
        let has_cells = over.iter().all(|&axis| self.dims(0).is_some_and(|dims| dims[axis].size() > Some(0)));
        let remaining = |Padding { fill, .. }: Padding| match reduce {
            Reduce::Sum if fill.is_zero() || fill == Fill::Vanishing => fill,
            Reduce::Max | Reduce::Min if has_cells => fill,
            _ => Fill::Any,
        };
        Some(kept.into_iter().map(remaining).collect())
    }

    fn of_softmax(&self, padding: &Padding, is_over_it: bool, log: bool) -> Option<Fill> {
        if !is_over_it {
            return Some(Fill::Any);
        }
        let penalty = padding.fill.penalty()?;
        Some(if log { Fill::Penalised(penalty) } else { Fill::Vanishing })
    }

    fn of_product(&mut self, axes: &[usize], transposed: [bool; 2]) -> Option<Vec<Fill>> {
        let result = self.result(0)?;
        let dims = [self.dims(0)?, self.dims(1)?];
        let summed = [0, 1].map(|side| dims[side].len() - 1 - usize::from(transposed[side] != (side == 1)));
        let kept = [0, 1].map(|side| 2 * dims[side].len() - 3 - summed[side]);
        let inner = [0, 1].map(|side| &dims[side][summed[side]]);
        if inner.iter().any(|size| self.sizes.is_padded(size)) {
            require(self.sizes.are_padded_alike(inner[0], inner[1]))?;
            let fills = [0, 1].map(|side| self.fill(side, Some(summed[side])));
            let exact = fills.iter().find(|fill| fill.is_zero());
            self.drops_out(exact.or(fills.iter().find(|&fill| *fill == Fill::Vanishing))?)?;
        }
        let leading = result.len() - 2;
        for (side, own) in dims.iter().enumerate() {
            let shift = result.len() - own.len();
            let is_kept = |p: &Padding| p.axis + shift >= leading || axes.contains(&(p.axis + shift));
            require(self.paddings(side).iter().all(is_kept))?;
        }
        let along = |&axis: &usize| {
            let places = match axis.checked_sub(leading) {
                Some(side) => vec![(side, Some(kept[side]))],
                None => (0..2).map(|side| (side, self.aligned(side, axis))).collect(),
            };
            places.iter().try_for_each(|&(side, own)| self.fits(side, own, &result[axis]))?;
            let is_zero = places.iter().any(|&(side, own)| self.fill(side, own).is_zero());
            Some(if is_zero { Fill::zero(self.node.types[0].dtype) } else { Fill::Any })
        };
        axes.iter().map(along).collect()
    }
}
