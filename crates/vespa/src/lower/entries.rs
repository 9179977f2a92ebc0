//! Sparse and ragged values. Their entries never move: a filter is a mask, and a segment is a masked reduction.

use itertools::Itertools;
use tfport_ir::facts::ranges::Range;
use tfport_ir::op::{Combiner, Reduce};
use tfport_ir::{Dim, Node, Op, Result, Type, bail, ensure};
use tfport_ordered_type::CellType;
use tfport_tensor::{DType, Tensor};

use super::faults::Fault;
use super::layers::{aggregator, largest};
use super::{Lowering, Val};
use crate::constant::cell_type;
use crate::plan::{Aggregator, Extent, Formula, Term};

impl Lowering<'_> {
    /// The extent of a vector of booleans, with only those positions that are true.
    pub(super) fn filtered(&mut self, kept: &Term) -> Result<Extent> {
        let (mut kept, extent) = (self.plan.solid(kept, [0])?, kept.axes[0].extent);
        if let Some(mask) = extent.mask {
            kept = self.plan.join(&Term::along(mask, extent), &kept, |mask, kept| mask.choose(kept, 0.0))?;
        }
        Ok(Extent { mask: Some(self.plan.with_cell(&kept, CellType::Float).node), ..extent })
    }

    /// The coordinates of the true elements.
    pub(super) fn coordinates(&mut self, node: &Node, x: &Val) -> Result<Val> {
        let test = if let Val::Lookup(test) = x { Some(test).filter(|test| test.has_scalars()) } else { None };
        let x = self.number(x)?;
        ensure!(x.rank() > 0, "Vespa has no empty dimensions");
        let extents = x.extents();
        if let Ok(longer) = extents.iter().positions(|extent| *extent != Extent::UNIT).at_most_one() {
            let axis = longer.unwrap_or(x.rank() - 1);
            let (entries, of) = (self.filtered(&x.with_axes([axis]))?, extents[axis]);
            test.map_or(Ok(()), |test| self.note_filter(test, axis, entries))?;
            if of.mask.is_none() {
                self.note_trimming(node.inputs[0], entries)?;
            }
            let mut columns = vec![Val::Number(self.filled_with(0.0, &[entries, Extent::UNIT])); x.rank()];
            columns[axis] = Val::Positions { numbers: self.plan.iota(of)?.with_extent(0, entries).at(0, 2), of };
            return Ok(Val::Columns(columns));
        }
        let Some(lengths) = extents.iter().map(Extent::length).collect::<Option<Vec<_>>>() else {
            bail!("Vespa cannot list the entries of several axes if the length of one varies");
        };
        let flat = self.plan.reshape(&x, &[Extent::fixed(lengths.iter().product())])?;
        let entries = self.filtered(&flat)?;
        let columns = (0..x.rank()).map(|axis| {
            let stride = lengths[axis + 1..].iter().product::<usize>() as f64;
            let index = |flat: &[Formula]| (&flat[0] / stride).call("floor") % lengths[axis] as f64;
            Val::Number(self.plan.generate(&[entries, Extent::UNIT], CellType::Double, index))
        });
        Ok(Val::Columns(columns.collect()))
    }

    pub(super) fn segment_ids(&mut self, splits: &Val, ty: &Type) -> Result<Val> {
        match (splits, ty.contents.as_deref()) {
            (Val::Splits { rows, .. }, _) => Ok(Val::Number(rows.clone())),
            (_, Some([_, end])) if let Some(&entries) = self.extents.get(end) => {
                Ok(Val::Number(self.filled_with(0.0, &[entries])))
            }
            _ => bail!("Vespa cannot follow row splits that are computed"),
        }
    }

    /// Each row gets as many positions as the longest has, and a mask.
    pub(super) fn ragged_gather(&mut self, node: &Node, x: &[Val]) -> Result<Vec<Val>> {
        let (Val::Known(splits), Val::Known(values)) = (&x[0], &x[1]) else {
            bail!("Vespa needs constant rows to gather from")
        };
        let (ids, ends) = (self.number(&x[2])?, x[0].ints()?);
        let is_sound = ends.first() >= Some(&0) && ends.is_sorted() && ends.last() <= Some(&(values.shape()[0] as i64));
        ensure!(is_sound, "the row splits are not sorted, or point outside the values");
        let Some(sizes) =
            ids.extents().iter().map(Extent::length).collect::<Option<Vec<_>>>().filter(|s| !s.is_empty())
        else {
            bail!("Vespa cannot gather a varying number of ragged rows");
        };
        ensure!(ends.len() > 1, "there are no rows to gather");
        self.require_positions(&x[2], self.integers.range(node.inputs[2]), Extent::fixed(ends.len() - 1))?;
        let lengths = ends.iter().tuple_windows().map(|(start, end)| end - start).collect_vec();
        let (count, longest) = (sizes.iter().product(), lengths.iter().copied().max().unwrap_or(0).max(1) as usize);
        let (ids, entries) = (self.plan.reshape(&ids, &[Extent::fixed(count)])?, [Extent::fixed(count * longest)]);
        let [starts, lengths] = [splits.clone(), Tensor::vector(lengths).into()]
            .map(|per_row| self.constant(&per_row).and_then(|per_row| self.plan.gather(&per_row, 0, &ids, 0)));
        let (starts, lengths, offsets) = (starts?, lengths?, self.plan.iota(Extent::fixed(longest))?);
        let kept = self.plan.binary(&offsets, "<", &lengths.at(0, 2))?;
        let kept = self.plan.reshape(&kept, &entries)?;
        let extent = self.filtered(&kept)?;
        let indices = self.plan.binary(&starts.at(0, 2), "+", &offsets)?;
        let indices = self.plan.reshape(&indices, &entries)?.with_extent(0, extent);
        let rows = self.plan.generate(&[extent], CellType::Double, |at| (&at[0] / longest as f64).call("floor"));
        let parts = [self.plan.number(0.0).at(0, 1), self.plan.cumulative(Aggregator::Sum, &lengths, 0, "<=")?];
        let uniform = (1..sizes.len()).map(|axes| {
            let ends = (0..=sizes[..axes].iter().product()).map(|row: usize| (row * sizes[axes]) as i64).collect_vec();
            Ok(Val::Known(Tensor::from_i64s(splits.dtype(), &[ends.len()], &ends)?.into()))
        });
        let last = [Val::Splits { numbers: self.plan.concat(&parts, 0)?, rows }, self.picked(values, &indices)?];
        uniform.chain(last.map(Ok)).collect()
    }

    pub(super) fn fill_empty_rows(&mut self, node: &Node, x: &[Val]) -> Result<Vec<Val>> {
        let (Some(filler), Some(&entries)) = (x[3].as_known(), x[1].extents().first()) else {
            bail!("Vespa cannot fill empty rows with a value that is computed");
        };
        ensure!(node.types[2].count() == Some(1), "Vespa cannot fill the empty ones among several rows");
        let count = self.plan.count(entries)?;
        let is_empty = self.plan.map(&count, |count| count.with("==", 0.0));
        let origin = Tensor::zeros(DType::I64, &[1, node.types[0].dims()?[1].size().unwrap_or(2)])?;
        self.filled.insert(node.types[1].dims()?[0].clone(), (entries, is_empty.clone()));
        Ok(vec![
            Val::Filled([x[0].clone(), Val::Known(origin.into())].into()),
            Val::Filled([x[1].clone(), Val::Known(filler.reshape(&[1])?)].into()),
            Val::Number(is_empty.at(0, 1)),
            Val::Nothing,
        ])
    }

    /// Lowers a node that meets a filled row twice: for the row's own entries, and for the one that stands in for them.
    pub(super) fn with_filled_rows(&mut self, node: &Node, x: &[Val]) -> Result<Vec<Val>> {
        let filled = |ty: &Type| ty.shape.iter().flatten().find(|dim| self.filled.contains_key(dim)).cloned();
        let stays: Option<Dim> = node.types.iter().find_map(filled);
        let met = stays.clone().or_else(|| node.inputs.iter().find_map(|&input| filled(self.graph.ty(input))));
        let Some(dim) = met.filter(|_| node.op != Op::Shape) else {
            let is_plain = node.op == Op::Shape || !x.iter().any(|operand| matches!(operand, Val::Filled(_)));
            ensure!(is_plain, "Vespa cannot follow these entries, since empty rows were filled");
            return self.primitive(node, x);
        };
        let mut earlier_faults = 0;
        let [own, stand_in] = [0, 1].map(|side| {
            earlier_faults = self.faults.len();
            self.extents
                .extend(self.filled.iter().map(|(dim, (entries, _))| (dim.clone(), [*entries, Extent::UNIT][side])));
            let one_side =
                |operand: &Val| if let Val::Filled(sides) = operand { sides[side].clone() } else { operand.clone() };
            self.primitive(node, &x.iter().map(one_side).collect_vec())
        });
        self.extents.retain(|dim, _| !self.filled.contains_key(dim));
        let is_empty = self.filled[&dim].1.clone();
        // What goes wrong with the stand-in matters only where it is used.
        for mut fault in self.faults.split_off(earlier_faults) {
            fault.count = self.plan.join(&is_empty, &fault.count, |is_empty, count| is_empty.choose(count, 0.0))?;
            self.faults.push(Fault { bounds: None, ..fault });
        }
        let results = own?.into_iter().zip(stand_in?).zip(&node.types).map(|((own, stand_in), ty)| {
            let varies = own
                .extents()
                .iter()
                .zip(ty.shape.iter().flatten())
                .find(|(extent, _)| extent.length().is_none())
                .map(|(e, d)| (*e, d.clone()));
            if let Some((entries, size)) = varies {
                self.filled.entry(size).or_insert((entries, is_empty.clone()));
            } else if stays.is_none() {
                let (own, stand_in) = (self.number(&own)?, self.number(&stand_in)?);
                return self.plan.select(&is_empty, &stand_in, &own).map(Val::Number);
            }
            Ok(Val::Filled([own, stand_in].into()))
        });
        results.collect()
    }

    /// The extent of a segmented result's first axis, and whether every entry is in its one segment.
    fn segments(&mut self, node: &Node, ids: &Term) -> Result<(Extent, bool)> {
        let Some(count) = node.types[0].dims()?[0].size().filter(|&count| count > 0) else {
            bail!("Vespa cannot make a number of segments that depends on the data");
        };
        Ok((Extent::fixed(count), count == 1 && self.plan.as_number(ids) == Some(0.0)))
    }

    fn by_segment(&mut self, node: &Node, aggregator: Aggregator, x: &Term, ids: &Term) -> Result<Term> {
        let dtype = node.types[0].dtype;
        let extreme = largest(dtype, aggregator);
        let (segments, is_single) = self.segments(node, ids)?;
        let x = x.with_extent(0, x.axes[0].extent.join(ids.axes[0].extent)?);
        if is_single {
            return self.reduce_as(dtype, aggregator, &x, &[0], extreme);
        }
        let (rank, numbers) = (x.rank() + 1, self.plan.iota(segments)?);
        let is_member = self.plan.binary(&numbers.at(0, rank), "==", &ids.at(1, rank))?;
        let identity = match aggregator {
            Aggregator::Sum | Aggregator::Average => 0.0,
            Aggregator::Product => 1.0,
            Aggregator::Min => extreme,
            Aggregator::Max => -extreme,
        };
        let members = self.plan.join(&is_member, &x, |is_member, cell| is_member.choose(cell, identity))?;
        let reduced =
            self.reduce_as(dtype, aggregator, &members, &[1], extreme)?.with_axes([0].into_iter().chain(2..rank));
        Ok(self.plan.with_cell(&reduced, cell_type(dtype)))
    }

    /// A negative segment is left out, but one past the last is an error.
    fn require_segments(&mut self, node: &Node, ids: &Term, operand: usize) -> Result<()> {
        let range = self.integers.range(node.inputs[operand]);
        let last = self.segments(node, ids)?.0.length().unwrap_or(0) as i128 - 1;
        if range.high > last { self.require_within(ids, Range::new(range.low.min(0), last)) } else { Ok(()) }
    }

    pub(super) fn segment(&mut self, node: &Node, x: &[Val], reduce: Reduce) -> Result<Term> {
        let ids = self.number(&x[1])?;
        self.require_segments(node, &ids, 1)?;
        if self.segments(node, &ids)?.1
            && x[0].extents().first() == Some(&ids.axes[0].extent)
            && let Some(sum) = self.pooled(&x[0], reduce, &[0])?
        {
            return Ok(sum);
        }
        let cells = self.number(&x[0])?;
        let reduced = self.by_segment(node, aggregator(reduce), &cells, &ids)?;
        // A segment starts from the type's last finite value, which an infinity does not beat.
        let start = largest(node.types[0].dtype, Aggregator::Max);
        Ok(match reduce {
            Reduce::Min if node.types[0].dtype.is_float() => self.plan.map(&reduced, |least| least.min(start)),
            Reduce::Max if node.types[0].dtype.is_float() => self.plan.map(&reduced, |most| most.max(-start)),
            _ => reduced,
        })
    }

    pub(super) fn embedding_bag(&mut self, node: &Node, x: &[Val], combiner: Combiner) -> Result<Term> {
        let rows = match &x[0] {
            Val::Known(table) => self.rows(table, &x[1], node.inputs[1])?,
            computed => {
                self.require_index(node, &x[1], 0)?;
                self.take(computed, 0, &x[1], 0)?
            }
        };
        let (ids, rank) = (self.number(&x[2])?, node.types[0].dims()?.len());
        self.require_segments(node, &ids, 2)?;
        let pooled = match &rows {
            Val::Lookup(lookup) if self.segments(node, &ids)?.1 && lookup.positions() == ids.extents() => {
                self.pool(lookup, x.get(4))?
            }
            _ => None,
        };
        if let (Some(sums), Combiner::Sum) = (&pooled, combiner) {
            return Ok(sums.at(1, rank));
        }
        let weights = match x.get(4) {
            Some(weights) => self.number(weights)?,
            None => self.filled_with(1.0, &ids.extents()),
        };
        let sums = match pooled {
            Some(sums) => sums.at(1, rank),
            None => {
                let mut rows = self.number(&rows)?;
                if x.len() > 4 {
                    rows = self.plan.binary(&rows, "*", &weights.at(0, rank))?;
                }
                self.by_segment(node, Aggregator::Sum, &rows, &ids)?
            }
        };
        let divisors = match combiner {
            Combiner::Sum => return Ok(sums),
            Combiner::Mean => self.by_segment(node, Aggregator::Sum, &weights, &ids)?,
            Combiner::SqrtN => {
                let squares = if x.len() > 4 { self.plan.map(&weights, |weight| weight * weight) } else { weights };
                let squares = self.by_segment(node, Aggregator::Sum, &squares, &ids)?;
                self.plan.map(&squares, |squares| squares.call("sqrt"))
            }
        };
        self.plan.join(&sums, &divisors.at(0, rank), |sum, divisor| divisor.with("==", 0.0).choose(0.0, sum / divisor))
    }

    pub(super) fn ragged_to_dense(&mut self, node: &Node, x: &[Val]) -> Result<Term> {
        let rows = self.number(&x[1])?;
        let entries = rows.axes[0].extent;
        // An entry's column is the number of earlier ones in its row.
        let (positions, same_row) = (self.plan.iota(entries)?, self.plan.binary(&rows.at(0, 2), "==", &rows)?);
        let is_earlier = self.plan.binary(&positions, "<", &positions.at(0, 2))?;
        let columns = self.plan.dot(&same_row, &is_earlier, &[1])?;
        self.scatter(node, &Val::Columns(vec![Val::Number(rows.at(0, 2)), Val::Number(columns)]), &x[0], &x[4], None)
    }

    /// `background`, with each update combined into the cell that it names, or put in its place.
    pub(super) fn scatter(
        &mut self,
        node: &Node,
        indices: &Val,
        updates: &Val,
        background: &Val,
        reduce: Option<Reduce>,
    ) -> Result<Term> {
        let (extents, columns) = (self.extents_of(&node.types[0])?, self.columns(indices)?);
        let (rank, width) = (extents.len(), columns.len());
        // A ragged tensor is cut to fit, where the others fail.
        if node.op != Op::RaggedToDense {
            let range = self.integers.range(node.inputs[usize::from(matches!(node.op, Op::ScatterNd(_)))]);
            for (column, &extent) in columns.iter().zip(&extents) {
                self.require_positions(column, range, extent)?;
            }
        }
        let mut hits = self.plan.number(1.0);
        for (axis, column) in self.numbers(&columns)?.iter().enumerate() {
            let positions = self.plan.iota(extents[axis])?.at(axis, rank + 1);
            let matches = self.plan.binary(&positions, "==", &column.with_axes([0]))?;
            hits = if axis == 0 { matches } else { self.plan.binary(&hits, "*", &matches)? };
        }
        let (updates, background) =
            (self.number(updates)?.placed([rank].into_iter().chain(width..), rank + 1), self.number(background)?);
        let combine = |own: &mut Self, hits: &Term, aggregator, identity: f64| {
            let cells = own.plan.join(hits, &updates, |hit, update| hit.choose(update, identity))?;
            Ok::<_, tfport_ir::Diagnostic>(
                own.reduce_as(node.types[0].dtype, aggregator, &cells, &[rank], identity.abs())?.with_axes(0..rank),
            )
        };
        let (formula, identity): (fn(&Formula, &Formula) -> Formula, _) = match reduce {
            Some(Reduce::Sum | Reduce::Mean) => (|a, b| a + b, 0.0),
            Some(Reduce::Prod) => (|a, b| a * b, 1.0),
            Some(Reduce::Min) => (|a, b| a.min(b), f64::INFINITY),
            Some(Reduce::Max) => (|a, b| a.max(b), f64::NEG_INFINITY),
            None => {
                // The last update of a cell wins: it is the hit that has no later one.
                let later = self.plan.cumulative(Aggregator::Sum, &hits, rank, ">")?;
                let last = self.plan.join(&hits, &later, |hit, later| hit * later.with("==", 0.0))?;
                let (placed, is_hit) = (combine(self, &last, Aggregator::Sum, 0.0)?, self.plan.sum(&last, &[rank])?);
                return self.plan.select(&is_hit.with_axes(0..rank), &placed, &background);
            }
        };
        let combined = combine(self, &hits, reduce.map_or(Aggregator::Sum, aggregator), identity)?;
        self.plan.join(&background, &combined, formula)
    }
}
