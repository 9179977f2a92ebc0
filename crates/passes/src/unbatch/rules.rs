//! One rule per primitive: how its results relate to the batch, given how its operands do.
//!
//! A rule gives `None` unless it can show that the node keeps examples apart.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_ir::op::{Binary, Compare, Reduce, Text};
use tfport_ir::{Dim, Fold, Graph, Node, NodeId, Op, Type, Value};
use tfport_tensor::DType;

use super::Relation::{self, Listed, Mixed, Offsets, Positions, Rows, Shared, Splits, Stacked, Unset};
use super::padded::Padding;
use super::require;
use super::sizes::Sizes;

/// Where a graph's inputs come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    Model,
    Body,
}

/// The relations of every node's results, given those of the inputs.
pub(super) fn infer_all(
    graph: &Graph,
    scope: Scope,
    folder: &dyn Fold,
    sizes: &mut Sizes,
    input: &mut dyn FnMut(usize, &Type, &mut Sizes) -> Relation,
) -> Vec<Vec<Relation>> {
    let mut all: Vec<Vec<Relation>> = Vec::with_capacity(graph.len());
    let mut padded = FxHashMap::default();
    for (id, node) in graph.nodes() {
        let x = node.inputs.iter().map(|input| all[input.node.index()][input.port()].clone()).collect_vec();
        let mut site = Site { graph, scope, folder, id, node, x: &x, all: &all, padded: &padded, sizes };
        let inherited = x.iter().find(|relation| matches!(relation, Mixed(_)));
        let found = if let Op::Input(index) = node.op {
            Some(vec![input(index, &node.types[0], site.sizes)])
        } else {
            site.infer(inherited.is_some())
        };
        let mixed = inherited.cloned().unwrap_or(Mixed(id));
        let mut paddings = Vec::new();
        let found = found.filter(|found| match &found[..] {
            [] | [Relation::Sizes] => true,
            [first, ..] => !site.meets_padding() || site.padding(first).map(|own| paddings = own).is_some(),
        });
        let found = found.unwrap_or_else(|| vec![mixed.clone(); node.types.len()]);
        let settled = found.into_iter().enumerate().map(|(port, relation)| site.settle(port, relation));
        let settled = settled.map(|relation| relation.unwrap_or_else(|| mixed.clone())).collect();
        all.push(settled);
        if !paddings.is_empty() {
            padded.insert(Value::new(id, 0), paddings);
        }
    }
    all
}

/// A node, and the relations `x` of its operands.
pub(super) struct Site<'a> {
    pub graph: &'a Graph,
    pub scope: Scope,
    pub folder: &'a dyn Fold,
    pub id: NodeId,
    pub node: &'a Node,
    pub x: &'a [Relation],
    /// The relations of the earlier nodes' results, and the padding of those that have any.
    all: &'a [Vec<Relation>],
    pub padded: &'a FxHashMap<Value, Vec<Padding>>,
    pub sizes: &'a mut Sizes,
}

impl<'a> Site<'a> {
    pub fn relation(&self, value: Value) -> &'a Relation {
        &self.all[value.node.index()][value.port()]
    }

    /// The same node, as if its operands had these relations.
    pub fn with_operands<'b>(&'b mut self, x: &'b [Relation]) -> Site<'b> {
        let Self { graph, scope, folder, id, node, all, padded, .. } = *self;
        Site { graph, scope, folder, id, node, x, all, padded, sizes: self.sizes }
    }

    pub fn dims(&self, operand: usize) -> Option<&'a [Dim]> {
        self.graph.ty(self.node.inputs[operand]).shape.as_deref()
    }

    pub fn result(&self, port: usize) -> Option<&'a [Dim]> {
        self.node.types[port].shape.as_deref()
    }

    pub fn contents(&self, operand: usize) -> Option<&'a [Dim]> {
        self.graph.ty(self.node.inputs[operand]).contents.as_deref()
    }

    pub fn int(&self, operand: usize) -> Option<i64> {
        self.contents(operand)?.first()?.known()
    }

    pub fn source(&self, value: Value) -> &'a Node {
        self.graph.node(value.node)
    }

    pub fn shared(&self, operands: impl IntoIterator<Item = usize>) -> bool {
        operands.into_iter().all(|operand| self.x.get(operand).is_none_or(|relation| *relation == Shared))
    }

    pub fn is_size(&self, operand: usize) -> bool {
        matches!(self.x[operand], Shared | Relation::Sizes)
    }

    pub fn rows(&self, operand: usize) -> Option<usize> {
        if let Rows(axis) = self.x[operand] { Some(axis) } else { None }
    }

    /// The size of an operand's batched axis.
    pub fn length(&self, operand: usize) -> Option<&'a Dim> {
        self.dims(operand)?.get(self.x[operand].axis()?)
    }

    /// Requires that the batched ones among these operands, which meet row by row, have each example at the same rows.
    pub fn paired(&self, operands: impl IntoIterator<Item = usize>) -> Option<()> {
        let batched = operands.into_iter().filter(|&operand| !self.shared([operand]));
        let lengths: Vec<_> = batched.map(|operand| self.length(operand)).collect::<Option<_>>()?;
        require(lengths.iter().all(|length| self.sizes.can_pair(lengths[0], length)))
    }

    pub fn same(&self, a: &Dim, b: &Dim) -> Option<()> {
        require(self.sizes.are_same(a, b))
    }

    fn infer(&mut self, has_mixed_operand: bool) -> Option<Vec<Relation>> {
        self.follow_widths();
        if self.node.op == Op::Shape {
            Some(vec![Relation::Sizes])
        } else if matches!(self.node.op, Op::ListReserve(_)) && self.x == [Shared] {
            Some(vec![Unset])
        } else if self.x.iter().all(|relation| matches!(relation, Shared | Unset)) {
            Some(vec![Shared; self.node.types.len()])
        } else if self.computes_sizes() {
            Some(vec![Relation::Sizes])
        } else if let Op::While { condition, body } = &self.node.op
            && let Some(results) = self.over_rows(condition, body)
        {
            Some(results)
        } else if let Some(results) = self.rows_in_turn() {
            Some(results)
        } else if has_mixed_operand {
            None
        } else if self.x.iter().any(|relation| matches!(relation, Stacked { .. })) {
            self.restack().map(|one| vec![one]).or_else(|| self.on_longer_batch())
        } else {
            self.rule().or_else(|| Some(vec![self.restack()?]))
        }
    }

    /// Checks a rule's answer against the result's sizes: the batched axis grows with the batch, and no other does.
    fn settle(&mut self, port: usize, relation: Relation) -> Option<Relation> {
        let ty = &self.node.types[port];
        let is_opaque = matches!(relation, Mixed(_) | Splits { .. } | Listed { .. });
        let mut agrees = relation.axis().zip(ty.rank()).is_none_or(|(axis, rank)| axis < rank);
        for (axis, dim) in ty.shape.iter().flatten().enumerate() {
            if is_opaque || relation.axis() == Some(axis) {
                self.sizes.mark_mixed(dim);
                agrees &= self.sizes.is_summed(dim);
            } else {
                self.sizes.mark_fixed(dim);
                agrees &= self.sizes.is_fixed(dim) || self.sizes.longest(dim).is_some();
            }
        }
        // An integer that no rule could express in known sizes may be any function of them.
        for dim in ty.contents.iter().flatten() {
            if relation == Shared { self.sizes.mark_fixed(dim) } else { self.sizes.mark_mixed(dim) }
        }
        let all_fixed = |dims: &Vec<Dim>| dims.iter().all(|dim| self.sizes.is_fixed(dim));
        if relation == Relation::Sizes && ty.contents.as_ref().is_some_and(all_fixed) {
            return Some(Shared);
        }
        (is_opaque || agrees).then_some(relation)
    }

    fn computes_sizes(&self) -> bool {
        let is_small = matches!(&self.node.types[..], [ty] if ty.contents.is_some());
        // A sparse shape with the longest row's length in it still tells the number of rows.
        let is_size =
            |operand| self.is_size(operand) || matches!(self.x[operand], Mixed(_)) && self.contents(operand).is_some();
        is_small && (0..self.x.len()).all(is_size)
    }

    pub fn rule(&mut self) -> Option<Vec<Relation>> {
        let x = self.x;
        let one = match &self.node.op {
            // Every size fits these types, so no position changes.
            Op::Cast(DType::I32 | DType::I64) if x[0] != Relation::Sizes => x[0].clone(),
            Op::Binary(binary) => self.position_arithmetic(*binary).or_else(|| self.broadcasting())?,
            Op::Compare(compare) => self.position_in_bounds(*compare).or_else(|| self.broadcasting())?,
            Op::Unary(_) | Op::Select | Op::Cast(_) | Op::Bitcast(_) => self.broadcasting()?,
            Op::Reshape | Op::Unsqueeze(_) | Op::Squeeze(_) => self.reshape()?,
            Op::Transpose(order) => x[0].moved(|axis| order.iter().position(|&from| from == axis))?,
            Op::Broadcast | Op::Tile => self.repeat()?,
            Op::Concat(axis) => self.concat(*axis)?,
            Op::Slice { axis, step } => self.slice(*axis, *step)?,
            Op::Range => self.range()?,
            Op::Gather { axis, batch_dims } => self.gather(*axis, *batch_dims)?,
            Op::GatherNd => self.gather_nd()?,
            Op::Where => self.coordinates()?,
            Op::Pad | Op::OneHot(_) | Op::Bucketize => self.rows_apart_from(&[])?,
            Op::Cumulative { reduce: Reduce::Sum, axis: 0, reverse: false, .. } if x[0] == Rows(0) => {
                self.running_sum()?
            }
            Op::Cumulative { axis, .. } => self.rows_apart_from(&[*axis])?,
            Op::Reduce { reduce: Reduce::Max, .. } if let Some(longest) = self.longest_row() => longest,
            Op::Reduce { axes, keep_dims: true, .. } => self.rows_apart_from(axes)?,
            Op::Reduce { axes, .. } => self.dropping(axes)?,
            Op::ArgReduce { axis, .. } => self.dropping(&[*axis])?,
            Op::Fourier { .. } => return Some(vec![self.fourier()?; 2]),
            Op::TopK => return Some(vec![self.rows_apart_from_last()?; 2]),
            Op::Softmax { .. } | Op::Dense { .. } | Op::LayerNorm { .. } | Op::Text(Text::ReduceJoin(_)) => {
                self.rows_apart_from_last()?
            }
            Op::Forest(_) => self.rows_apart_from_last()?,
            Op::MatMul { transpose_a, transpose_b } => self.matmul([*transpose_a, *transpose_b])?,
            Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Pool { .. } => {
                self.rows_apart_from(&[]).filter(|relation| *relation == Rows(0))?
            }
            Op::SearchSorted { .. } => match x {
                [Rows(0), Rows(0)] => self.paired(0..2).map(|()| Rows(0))?,
                [Shared, Rows(1)] => Rows(1),
                _ => return None,
            },
            Op::Bincount { .. } => self.bincount()?,
            Op::TableLookup => self.table_lookup()?,
            Op::Text(text) => return self.text(text),
            Op::SegmentIds => self.segment_ids()?,
            Op::SegmentCount => self.segment_count()?,
            Op::Segment(_) => self.segments()?,
            Op::RaggedToDense => self.ragged_to_dense()?,
            Op::EmbeddingBag(_) => self.embedding_bag()?,
            Op::SparseToDense { .. } => self.sparse_to_dense()?,
            Op::ScatterNd(_) => self.scatter()?,
            Op::RaggedGather { .. } => return self.ragged_gather(),
            Op::RaggedRange => return self.ragged_range(),
            Op::SparseReshape => return self.sparse_reshape(),
            Op::SparseFillEmptyRows => return self.fill_empty_rows(),
            Op::Cross(_) => return self.cross(),
            Op::ParseExample(features) => return self.parse_example(features),
            Op::ListFromTensor => self.list_from_tensor()?,
            Op::ListSet { .. } => self.list_set()?,
            Op::ListGet | Op::ListResize => self.shared([1]).then(|| self.list_elements(0))??,
            Op::ListStack if let Listed { count } = &x[0] => {
                self.sizes.equate(self.result(0)?.first()?, count);
                Rows(0)
            }
            Op::ListStack => self.list_elements(1)?,
            Op::ListLength => self.rows(0).map(|_| Shared)?,
            Op::Case(branches) => return self.case(branches),
            Op::While { condition, body } => return self.repeated(condition, body),
            Op::Assert(_) | Op::Keep => return Some(Vec::new()),
            // These have no batched operand, or were dealt with above.
            Op::Input(_) | Op::Const(_) | Op::Table(_) | Op::Shape => return None,
            // These bring examples together, or nothing shows that they do not.
            Op::Random { .. }
            | Op::Partition(_)
            | Op::Stitch
            | Op::Unique
            | Op::NonMaxSuppression
            | Op::Recur { .. }
            | Op::TableSize
            | Op::TableInsert
            | Op::TableRemove
            | Op::ListReserve(_)
            | Op::ListConcat
            | Op::State(_)
            | Op::Commit(_) => return None,
        };
        Some(vec![one])
    }

    fn rows_apart_from(&self, axes: &[usize]) -> Option<Relation> {
        self.rows(0).filter(|axis| !axes.contains(axis) && self.shared(1..self.x.len())).map(Rows)
    }

    fn rows_apart_from_last(&self) -> Option<Relation> {
        self.rows_apart_from(&[self.dims(0)?.len().checked_sub(1)?])
    }

    fn dropping(&self, axes: &[usize]) -> Option<Relation> {
        self.rows_apart_from(axes)?.moved(|axis| Some(axis - axes.iter().filter(|&&dropped| dropped < axis).count()))
    }

    pub fn broadcasting(&self) -> Option<Relation> {
        let rank = self.result(0)?.len();
        self.paired(0..self.x.len())?;
        let batched = (0..self.x.len()).filter(|&operand| !self.shared([operand]));
        let axes = batched.map(|operand| Some(self.rows(operand)? + rank - self.dims(operand)?.len()));
        axes.dedup().exactly_one().ok()?.map(Rows)
    }

    /// The distance between two places on one axis, such as a row's length, is the same within one example.
    fn position_arithmetic(&self, binary: Binary) -> Option<Relation> {
        let counted_on = |operand: usize| match &self.x[operand] {
            Positions { into, column: None, .. } | Offsets { into, .. } => Some(into),
            _ => None,
        };
        match (binary, self.x) {
            (Binary::Sub, [left, right]) => {
                self.same(counted_on(0)?, counted_on(1)?)?;
                self.paired(0..2)?;
                require(left.axis() == right.axis() && self.dims(0)?.len() == self.dims(1)?.len())?;
                left.axis().map(Rows)
            }
            (Binary::Add, [Offsets { .. }, Shared]) if self.dims(1)?.is_empty() => Some(self.x[0].clone()),
            (Binary::Min | Binary::Max, [Offsets { .. }, Offsets { .. }]) => {
                require(self.x[0] == self.x[1] && self.dims(0) == self.dims(1))?;
                Some(self.x[0].clone())
            }
            (Binary::Mul, [Splits { into }, Shared]) if self.dims(1)?.is_empty() => {
                Some(Splits { into: into * self.contents(1)?.first()? })
            }
            _ => None,
        }
    }

    /// A position is never negative, and is below the size of its axis, however long the batch is.
    fn position_in_bounds(&self, compare: Compare) -> Option<Relation> {
        match (compare, self.x) {
            (Compare::LessEqual, [Shared, Positions { axis, .. }]) => {
                require(self.dims(0)?.is_empty() && self.int(0)? == 0).map(|()| Rows(*axis))
            }
            (Compare::Less, [Positions { axis: 0, into, column: Some(column) }, Relation::Sizes]) => {
                let bounds = self.contents(1).filter(|_| self.dims(1).is_some_and(|dims| dims.len() == 1))?;
                require(self.dims(0)?.len() == 2 && self.dims(0)?[1].size() == Some(bounds.len()))?;
                self.same(into, &bounds[column.index])?;
                require(bounds.iter().filter(|bound| !self.sizes.is_fixed(bound)).count() == 1).map(|()| Rows(0))
            }
            _ => None,
        }
    }

    fn range(&mut self) -> Option<Relation> {
        require(self.int(0)? == 0 && self.int(2)? == 1)?;
        let size = &self.result(0)?[0];
        if let Some(lengths) = self.longest_of(1) {
            self.sizes.mark_longest(size, &lengths);
            return self.has_no_gaps(size).then_some(Shared);
        }
        if self.sizes.is_summed(size) {
            return Some(Relation::pointing(size));
        }
        let rows = size - &Dim::Known(1);
        self.sizes.is_summed(&rows).then_some(Splits { into: rows })
    }

    fn matmul(&self, transposed: [bool; 2]) -> Option<Relation> {
        let rank = self.result(0)?.len();
        self.paired(0..2)?;
        let axes = (0..2).filter(|&side| !self.shared([side])).map(|side| {
            let axis = self.rows(side)? + rank - self.dims(side)?.len();
            let kept = rank - 2 + usize::from(transposed[side] != (side == 1));
            if axis < rank - 2 { Some(axis) } else { (axis == kept).then_some(rank - 2 + side) }
        });
        axes.dedup().exactly_one().ok()?.map(Rows)
    }

    fn fourier(&self) -> Option<Relation> {
        require(self.shared([1, 2]) && self.x.get(3).is_none_or(|imaginary| *imaginary == self.x[0]))?;
        self.paired([0, 3])?;
        let last = self.dims(0)?.len() - 1;
        self.rows(0).filter(|&axis| axis != last).map(Rows)
    }

    fn bincount(&self) -> Option<Relation> {
        match self.x {
            [Rows(0), Shared] | [Rows(0), Shared, Rows(0)] => self.paired([0, 2]).map(|()| Rows(0)),
            [Positions { axis: 1, into, column: None }, Relation::Sizes] => {
                self.same(into, &self.result(0)?[1]).map(|()| Rows(1))
            }
            _ => None,
        }
    }

    fn table_lookup(&self) -> Option<Relation> {
        let axis = self.rows(1).filter(|_| self.shared([0]))?;
        let has_row_defaults = self.dims(2)?.len() == self.result(0)?.len();
        let default_fits = match &self.x[2] {
            Shared => !has_row_defaults || self.dims(2)?.get(axis) == Some(&Dim::Known(1)),
            default => has_row_defaults && *default == Rows(axis),
        };
        require(default_fits)?;
        self.paired(1..3).map(|()| Rows(axis))
    }
}
