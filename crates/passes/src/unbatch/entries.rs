//! The rules of the primitives that make, or use up, a varying number of entries per example.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tfport_ir::matcher::{self, Matcher};
use tfport_ir::op::{Binary, Compare, Feature, FeatureKind, Reduce, Text};
use tfport_ir::{Dim, Op, Symbol, Value};
use tfport_tensor::DType;

use super::Relation::{self, Offsets, Positions, Rows, Shared, Splits};
use super::inputs::{BATCH, entries};
use super::relation::Column;
use super::require;
use super::rules::{Scope, Site};
use super::sizes::{Division, Lengths};
use crate::lift::splits_behind;

impl<'a> Site<'a> {
    /// The number of entries in a result, which is a size of its own.
    pub fn new_entries(&mut self, port: usize, division: Division) -> Option<&'a Dim> {
        let count = self.result(port)?.first()?;
        self.sizes.introduce(count, division);
        Some(count)
    }

    /// The axis into which an operand points, if it is a vector of positions.
    fn target(&self, operand: usize) -> Option<&'a Dim> {
        if let Positions { axis: 0, into, column: None } = &self.x[operand] { Some(into) } else { None }
    }

    /// The number of rows, if an operand is the indices of a sparse tensor.
    fn sparse_rows(&self, operand: usize) -> Option<&'a Dim> {
        match &self.x[operand] {
            Positions { axis: 0, into, column: Some(Column::FIRST) } => Some(into),
            _ => self.target(operand).filter(|_| matches!(self.dims(operand), Some([_, Dim::Known(1)]))),
        }
    }

    /// The number of rows, if two operands are the values and the splits of a ragged tensor.
    pub fn ragged_rows(&self, values: usize, splits: usize) -> Option<Dim> {
        let (Rows(0), Splits { into }) = (&self.x[values], &self.x[splits]) else { return None };
        self.same(into, self.length(values)?)?;
        Some(&self.dims(splits)?[0] - &Dim::Known(1))
    }

    /// Row-major order keeps each example's entries together if no axis comes before the batched one.
    pub fn coordinates(&mut self) -> Option<Relation> {
        let axis = self.rows(0)?;
        let dims = self.dims(0)?;
        require(Dim::product(&dims[..axis]).known() == Some(1))?;
        let is_alike = self.sizes.is_even(&dims[axis]) && !self.reads_data(self.node.inputs[0]);
        let division = if is_alike { Division::Even } else { Division::Computed };
        self.sizes.introduce_kept(self.result(0)?.first()?, self.mask_behind(self.node.inputs[0]), division);
        let column = (dims.len() > 1).then_some(Column { axis: 1, index: axis });
        Some(Positions { axis: 0, into: dims[axis].clone(), column })
    }

    /// What stands for a mask, however it is shaped: the lengths, if it keeps just so many at the start of each row.
    fn mask_behind(&self, mask: Value) -> Value {
        let graph = self.graph;
        let mask = graph.unshaped(mask);
        let lengths = || {
            let [positions, column] = graph.operands(mask, &Op::Compare(Compare::Less)).ok()?;
            let [lengths] = graph.operands(column, &Op::Unsqueeze(1)).ok()?;
            let [bounded, zero] = graph.sides_of(lengths, Binary::Max).ok()?;
            let [_, width] = graph.sides_of(bounded, Binary::Min).ok()?;
            require(graph.is_iota(positions) && graph.int_of(zero) == Some(0))?;
            (graph.ty(lengths).rank() == Some(1) && graph.symbolic(width) == graph.first_size(positions))
                .then_some(lengths)
        };
        lengths().unwrap_or(mask)
    }

    /// What stands for the mask whose true elements `lengths` counts in each row, if there is one.
    fn mask_counted_by(&self, lengths: Value) -> Value {
        let sum = Op::Reduce { reduce: Reduce::Sum, axes: vec![1], keep_dims: false };
        let by_row = || {
            let [ones, rows, _] = self.graph.operands(lengths, &Op::Segment(Reduce::Sum))?;
            matcher::require(matches!(self.relation(rows), Positions { .. }), "some may be left out").map(|()| [ones])
        };
        let counted = self.graph.operands(lengths, &sum).or_else(|_| by_row()).map(|[ones]| self.source(ones));
        match counted.ok().filter(|cast| matches!(cast.op, Op::Cast(_))).map(|cast| cast.inputs[0]) {
            Some(mask) if self.graph.ty(mask).dtype == DType::Bool => self.mask_behind(mask),
            _ => lengths,
        }
    }

    /// Whether more than the inputs' shapes goes into `value`. If not, it is the same for each example.
    fn reads_data(&self, value: Value) -> bool {
        let mut pending = vec![value.node];
        let mut seen = FxHashSet::default();
        while let Some(id) = pending.pop() {
            let node = self.graph.node(id);
            if matches!(node.op, Op::Input(_)) || !node.op.is_deterministic() {
                return true;
            }
            if node.op != Op::Shape && seen.insert(id) {
                pending.extend(node.inputs.iter().map(|input| input.node));
            }
        }
        false
    }

    /// A running sum over the batch tells where rows of those lengths end. It is no position in any tensor.
    pub fn running_sum(&mut self) -> Option<Relation> {
        require(self.dims(0)?.len() == 1 && matches!(self.node.types[0].dtype, DType::I32 | DType::I64))?;
        let into = self.entries_with_lengths(self.node.inputs[0]).unwrap_or_else(Dim::fresh);
        self.sizes.introduce_kept(&into, self.mask_counted_by(self.node.inputs[0]), Division::Computed);
        Some(Offsets { axis: 0, into })
    }

    /// The entries of a feature, if `lengths` are its row lengths. Those are never negative, and fit int32.
    pub fn entries_with_lengths(&self, lengths: Value) -> Option<Dim> {
        let node = self.source(lengths);
        let is_zero = |value: Value| self.graph.ty(value).known_contents() == Some(vec![0]);
        if let Op::Input(index) = node.op {
            return Some(entries(index)).filter(|count| self.scope == Scope::Model && self.sizes.is_summed(count));
        }
        if let Ok(splits) = splits_behind(self.graph, lengths)
            && let Splits { into } = self.relation(splits)
        {
            return Some(into.clone());
        }
        // Counts of the rows that entries are in add up to those entries.
        if let (Op::Bincount { binary: false, .. }, &[rows, _]) = (&node.op, &node.inputs[..]) {
            let [Dim::Known(1), count] = self.graph.ty(rows).shape.as_deref()? else { return None };
            return Some(count.clone()).filter(|count| self.sizes.is_summed(count));
        }
        if node.op == Op::Segment(Reduce::Sum) {
            let ones = self.source(node.inputs[0]);
            let are_ones = ones.op == Op::Broadcast && self.graph.ty(ones.inputs[0]).known_contents() == Some(vec![1]);
            let [count] = ones.types[0].shape.as_deref().filter(|_| are_ones)? else { return None };
            return Some(count.clone());
        }
        let is_unchanged = matches!(node.op, Op::Cast(DType::I32 | DType::I64))
            || node.op.only_reshapes()
            || node.op == Op::Binary(Binary::Max) && is_zero(node.inputs[1]);
        is_unchanged.then(|| self.entries_with_lengths(node.inputs[0]))?
    }

    pub fn segment_ids(&mut self) -> Option<Relation> {
        let Splits { into } = &self.x[0] else { return None };
        self.sizes.equate(&self.result(0)?[0], into);
        Some(Relation::pointing(&(&self.dims(0)?[0] - &Dim::Known(1))))
    }

    /// The count stops at the last row that has an entry. Only if each example is one row do the others keep theirs.
    pub fn segment_count(&mut self) -> Option<Relation> {
        let rows = self.target(0)?;
        let count = self.node.types[0].contents.as_ref()?.first()?;
        let is_filled = self.comes_from_filled_rows(self.node.inputs[0]);
        require(is_filled || self.sizes.are_same(rows, &Dim::named(BATCH)))?;
        self.sizes.equate(count, rows);
        Some(Relation::Sizes)
    }

    /// Whether these are the rows of a sparse tensor in which every row has an entry.
    fn comes_from_filled_rows(&self, rows: Value) -> bool {
        let node = self.source(rows);
        let keeps_entries =
            matches!(node.op, Op::Cast(_) | Op::Squeeze(1) | Op::Gather { axis: 1, .. } | Op::Slice { axis: 1, .. });
        if keeps_entries { self.comes_from_filled_rows(node.inputs[0]) } else { node.op == Op::SparseFillEmptyRows }
    }

    /// Entries go to the result's rows, which must be those that `operand` points into.
    fn rows_named_by(&self, operand: usize) -> Option<Relation> {
        require(self.is_size(operand + 1))?;
        self.same(self.target(operand)?, &self.result(0)?[0]).map(|()| Rows(0))
    }

    pub fn segments(&self) -> Option<Relation> {
        require(self.x[0] == Rows(0))?;
        self.paired(0..2)?;
        self.rows_named_by(1)
    }

    pub fn ragged_to_dense(&mut self) -> Option<Relation> {
        require(self.shared([4]))?;
        if !self.shared([3]) {
            // Any other width could cut an example short when it is alone.
            let own = Lengths::Entries(self.sizes.share(self.length(1)?)?);
            let width = self.contents(3)?.first().filter(|width| !width.mentions(&|s| matches!(s, Symbol::Min(..))))?;
            require(self.sizes.longest(width)?.is_like(&own))?;
            self.same(self.target(1)?, &Dim::named(BATCH))?;
            self.sizes.mark_longest(self.result(0)?.get(1)?, &own);
        }
        self.segments()
    }

    pub fn embedding_bag(&self) -> Option<Relation> {
        match self.x {
            [Shared, Rows(0), ..] => {}
            [Rows(0), ..] => self.same(self.target(1)?, self.length(0)?)?,
            _ => return None,
        }
        require(self.x.get(4).is_none_or(|weights| *weights == Rows(0)))?;
        self.paired([1, 2, 4])?;
        self.rows_named_by(2)
    }

    pub fn sparse_to_dense(&self) -> Option<Relation> {
        require(self.is_size(1) && self.x[2] == Rows(0) && self.shared([3]))?;
        self.paired([0, 2])?;
        if let Some(Lengths::Scattered(indices)) = self.result(0)?.get(1).and_then(|width| self.sizes.longest(width)) {
            require(indices == self.node.inputs[0])?;
        }
        self.same(self.sparse_rows(0)?, self.result(0)?.first()?).map(|()| Rows(0))
    }

    pub fn scatter(&self) -> Option<Relation> {
        require(self.x[0] == Rows(0) && self.x[2] == Rows(0))?;
        self.paired([1, 2])?;
        self.same(self.sparse_rows(1)?, self.length(0)?).map(|()| Rows(0))
    }

    pub fn ragged_gather(&mut self) -> Option<Vec<Relation>> {
        let last = self.x.len() - 1;
        require(self.shared(0..last) && self.x[last] == Rows(0))?;
        let ids = self.dims(last)?;
        let values = self.node.types.len() - 1;
        let count = self.result(values)?.first()?;
        // Other values that are stored under the same splits, and picked by the same ids, are as many.
        let twins = self.graph.users(self.node.inputs[last].node).map(|user| self.graph.node(user));
        let picks_alike = |twin: &&tfport_ir::Node| {
            twin.op == self.node.op && (0..=last).all(|at| at == last - 1 || twin.inputs[at] == self.node.inputs[at])
        };
        for twin in twins.filter(picks_alike).collect_vec() {
            self.sizes.equate(count, twin.types.last()?.shape.as_ref()?.first()?);
        }
        self.sizes.introduce(count, Division::Computed);
        let uniform = (2..=ids.len()).map(|axes| Splits { into: Dim::product(&ids[..axes]) });
        let mut relations = uniform.collect_vec();
        for inner in ids.len()..values {
            let rows = self.result(inner)?.first()? - &Dim::Known(1);
            self.sizes.introduce(&rows, Division::Computed);
            relations.push(Splits { into: rows });
        }
        relations.extend([Splits { into: count.clone() }, Rows(0)]);
        Some(relations)
    }

    /// The new indices are worked out from the sizes that change, so the batch's longest row must not be among those.
    pub fn sparse_reshape(&self) -> Option<Vec<Relation>> {
        require(self.is_size(1) && self.is_size(2))?;
        let (old_rows, old) = self.contents(1)?.split_first()?;
        let (new_rows, new) = self.node.types[1].contents.as_ref()?.split_first()?;
        self.same(self.sparse_rows(0)?, old_rows)?;
        require(self.sizes.are_in_proportion(old_rows, new_rows))?;
        let longer = |dims: &[Dim]| dims.iter().filter(|dim| dim.known() != Some(1)).map(Dim::as_size).collect_vec();
        let [mut old, mut new] = [old, new].map(longer);
        while !old.is_empty() && old.last() == new.last() {
            old.pop();
            new.pop();
        }
        require(old.iter().chain(&new).all(|dim| self.sizes.is_fixed(dim)))?;
        Some(vec![Relation::sparse_indices(new_rows), Relation::Sizes])
    }

    pub fn fill_empty_rows(&mut self) -> Option<Vec<Relation>> {
        require(self.x[1] == Rows(0) && self.is_size(2) && self.shared([3]))?;
        self.paired(0..2)?;
        let rows = self.sparse_rows(0)?;
        self.same(rows, self.contents(2)?.first()?)?;
        let count = self.result(1)?.first()?;
        self.sizes.introduce_filled(count, self.length(0)?, rows)?;
        Some(vec![self.x[0].clone(), Rows(0), Rows(0), Relation::pointing(count)])
    }

    pub fn cross(&mut self) -> Option<Vec<Relation>> {
        let columns = (0..self.x.len()).step_by(2);
        let rows: Vec<_> = columns.clone().map(|values| self.ragged_rows(values, values + 1)).collect::<Option<_>>()?;
        require(rows.iter().all(|own| self.sizes.can_pair(&rows[0], own)))?;
        let width = |values: usize| {
            let is_dense = self.sizes.are_same(&rows[0], &Dim::named(BATCH));
            self.sizes.per_row(self.length(values)?, &rows[0]).filter(|_| is_dense)
        };
        if let Some(widths) = columns.map(width).collect::<Option<Vec<_>>>() {
            self.sizes.equate(self.result(0)?.first()?, &(&rows[0] * &Dim::product(&widths)));
        }
        let into = self.new_entries(0, Division::Computed)?.clone();
        Some(vec![Rows(0), Splits { into }])
    }

    pub fn parse_example(&mut self, features: &[Feature]) -> Option<Vec<Relation>> {
        require(self.x[0] == Rows(0) && self.shared(1..self.x.len()))?;
        let mut results = Vec::new();
        for feature in features {
            let port = results.len();
            results.extend(match feature.kind {
                FeatureKind::Dense { .. } => vec![Rows(0)],
                FeatureKind::Sparse => self.sparse_results(port)?,
                FeatureKind::Ragged => vec![Rows(0), Splits { into: self.new_entries(port, Division::Given)?.clone() }],
                // These are padded to the batch's longest row, or have two levels of rows.
                FeatureKind::Padded { .. } | FeatureKind::Steps => return None,
            });
        }
        Some(results)
    }

    /// The indices, values and shape of a feature that is read from the first operand's strings.
    fn sparse_results(&mut self, first_port: usize) -> Option<Vec<Relation>> {
        let entries = self.new_entries(first_port, Division::Given)?;
        let shape = self.node.types.get(first_port + 2)?.contents.as_deref();
        let has_row_each = self.sizes.are_same(self.length(0)?, &Dim::named(BATCH));
        if let Some([_, width]) = shape.filter(|_| has_row_each && self.scope == Scope::Model) {
            self.sizes.mark_longest(width, &Lengths::Entries(self.sizes.share(entries)?));
        }
        Some(vec![Relation::sparse_indices(self.length(0)?), Rows(0), Relation::Sizes])
    }

    pub fn text(&mut self, text: &Text) -> Option<Vec<Relation>> {
        let is_vector = self.x == [Rows(0)];
        match text {
            Text::Hash { .. }
            | Text::Format(_)
            | Text::Parse(_)
            | Text::Join(_)
            | Text::ChangeCase { .. }
            | Text::Strip
            | Text::Length { .. }
            | Text::RegexReplace { .. }
            | Text::RegexFullMatch(_)
            | Text::Normalize(_)
            | Text::OffsetMap(_)
            | Text::Substring { .. } => Some(vec![self.broadcasting()?]),
            Text::Split { .. } | Text::SplitAny { .. } | Text::ProtoField(_) => {
                is_vector.then(|| self.sparse_results(0))?
            }
            Text::NGrams(_) => {
                self.ragged_rows(0, 1)?;
                Some(vec![Rows(0), Splits { into: self.new_entries(0, Division::Computed)?.clone() }])
            }
            Text::Decode { .. } => {
                require(is_vector)?;
                Some(vec![Splits { into: self.new_entries(1, Division::Given)?.clone() }, Rows(0), Rows(0)])
            }
            Text::Tokenize(_) => {
                require(is_vector)?;
                let splits = Splits { into: self.new_entries(1, Division::Given)?.clone() };
                Some(vec![splits, Rows(0), Rows(0), Rows(0), Rows(0)])
            }
            Text::Encode(_) => self.ragged_rows(0, 1).map(|_| vec![Rows(0)]),
            Text::Bytes(_) | Text::Fields(_) => is_vector.then(|| vec![Rows(0)]),
            Text::Order | Text::ReduceJoin(_) => None,
        }
    }
}
