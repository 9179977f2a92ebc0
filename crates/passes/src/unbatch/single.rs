//! What is simpler with one example: there is one segment, every entry is in it, and nothing is padded.

use smallvec::smallvec;
use tfport_ir::facts::Entries;
use tfport_ir::matcher::Matcher;
use tfport_ir::op::{Binary, Compare, Reduce};
use tfport_ir::{Builder, Dim, Op, Result, Site, Value, Values};
use tfport_tensor::Tensor;

use super::inputs::BATCH;
use super::sizes::Lengths;
use super::{Batching, Relation, ragged};

impl Batching {
    pub(super) fn specialise(&self, b: &mut Builder, site: &Site<'_>) -> Result<Option<Values>> {
        // The relations are those of the outer graph's values.
        if !std::ptr::eq(site.graph, &self.graph) {
            return Ok(None);
        }
        if site.node.op == Op::RaggedRange {
            return self.one_range(b, site);
        }
        let simpler = if site.node.op == Op::SegmentCount && self.names_example(site, 0) {
            b.int(1)
        } else if let Some(values) = self.unpadded(site) {
            b.unsqueeze(values, 0)?
        } else if let Some(mask) = whole_mask(b, site)? {
            mask
        } else {
            return self.in_one_segment(b, site);
        };
        Ok(Some(smallvec![simpler]))
    }

    /// The range of an input's one row. Any other is left to the preprocessing.
    fn one_range(&self, b: &mut Builder, site: &Site<'_>) -> Result<Option<Values>> {
        let is_one_row = b.first_size(site.inputs[1]) == Ok(&Dim::Known(1));
        match self.relation(Value::new(site.id, 1)) {
            Relation::Positions { .. } if is_one_row => {
                let splits = ragged::sliced_splits(&self.graph, &site.node.inputs);
                let is_fed = splits.is_some_and(|splits| self.graph.node(splits.node).op.as_input().is_some());
                is_fed.then(|| part_of_row(b, site)).transpose()
            }
            Relation::Rows(_) if is_one_row && ragged::counted_lengths(&self.graph, &site.node.inputs).is_some() => {
                let length = b.element(site.inputs[1], 0)?;
                let positions = b.iota(length)?;
                let ends = [b.int(0), b.size(positions, 0)?];
                let splits = b.shape_from(&ends)?;
                let dtypes = [0, 1].map(|port| site.node.types[port].dtype);
                // A negative length is an error, which the plain range need not have.
                let is_size = b.symbolic(length).is_ok_and(Dim::is_size);
                Ok(Some(smallvec![b.cast(splits, dtypes[0])?, b.cast(positions, dtypes[1])?]).filter(|_| is_size))
            }
            _ => Ok(None),
        }
    }

    fn names_example(&self, site: &Site<'_>, operand: usize) -> bool {
        match self.relation(site.node.inputs[operand]) {
            Relation::Positions { into, column: None, .. } => self.sizes.are_same(into, &Dim::named(BATCH)),
            _ => false,
        }
    }

    /// The entries, if the node only pads them to the longest row.
    fn unpadded(&self, site: &Site<'_>) -> Option<Value> {
        let lengths = self.sizes.longest(site.node.types.first()?.shape.as_ref()?.get(1)?)?;
        match (&site.node.op, lengths) {
            (Op::RaggedToDense, _) => Some(site.inputs[0]),
            (Op::SparseToDense { .. }, Lengths::Scattered(_)) => Some(site.inputs[2]),
            _ => None,
        }
    }

    fn in_one_segment(&self, b: &mut Builder, site: &Site<'_>) -> Result<Option<Values>> {
        let Some(Entries { rows: segments, values: &[rows, ..], .. }) = site.node.op.facts().entries else {
            return Ok(None);
        };
        let is_by_segment = matches!(site.node.op, Op::Segment(_) | Op::RaggedToDense | Op::EmbeddingBag(_));
        if !is_by_segment || !self.names_example(site, segments) {
            return Ok(None);
        }
        let count = b.size(site.inputs[rows], 0)?;
        let shape = b.shape_from(&[count])?;
        let ones = b.operands(site.inputs[0], &Op::Broadcast).is_ok_and(|[one, _]| b.int_of(one) == Some(1));
        if site.node.op == Op::Segment(Reduce::Sum) && ones && b.ty(site.inputs[0]).rank() == Some(1) {
            return Ok(Some(smallvec![b.cast(shape, site.node.types[0].dtype)?]));
        }
        let zero = b.int(0);
        let mut operands = site.inputs.to_vec();
        operands[segments] = b.broadcast(zero, shape)?;
        b.emit_many(site.node.op.clone(), &operands).map(Some)
    }
}

/// `range(n) < n`, which is true everywhere.
fn whole_mask(b: &mut Builder, site: &Site<'_>) -> Result<Option<Value>> {
    let (Op::Compare(Compare::Less), &[positions, length]) = (&site.node.op, site.inputs) else { return Ok(None) };
    let counted = b.uncast(b.unshaped(positions));
    let is_own_length = |length: &[Dim]| b.first_size(counted).is_ok_and(|count| [count.clone()] == length);
    if !b.is_iota(counted) || !b.ty(length).contents.as_deref().is_some_and(is_own_length) {
        return Ok(None);
    }
    let truth = b.constant(Tensor::scalar(true));
    let mut mask = b.broadcast_like(truth, positions)?;
    while b.rank(mask)? < b.rank(length)? {
        mask = b.unsqueeze(mask, 0)?;
    }
    Ok(Some(mask))
}

/// The positions of the one row that lie between two bounds, as a filter of all of them.
fn part_of_row(b: &mut Builder, site: &Site<'_>) -> Result<Values> {
    let [start, limit] = [site.inputs[0], site.inputs[1]];
    // Without the bounds that cut it short, the limit is the row's end.
    let is_end = |side: &Value| matches!(b.node(*side).op, Op::Slice { .. });
    let end = b.sides_of(limit, Binary::Min).ok().and_then(|sides| sides.into_iter().find(is_end)).unwrap_or(limit);
    let length = b.element(end, 0)?;
    let positions = b.iota(length).and_then(|positions| b.cast(positions, b.dtype(start)))?;
    let bounds = [b.less_equal(start, positions)?, b.less(positions, limit)?];
    let kept = b.and(bounds[0], bounds[1]).and_then(|kept| b.emit(Op::Where, &[kept]))?;
    let kept = b.squeeze(kept, 1)?;
    let ends = [b.int(0), b.size(kept, 0)?];
    Ok(smallvec![b.shape_from(&ends)?, b.cast(kept, b.dtype(start))?])
}
