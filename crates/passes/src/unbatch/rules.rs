//! One rule per primitive: how its results relate to the batch, given how its operands do.

use itertools::Itertools;
use tfport_ir::op::{Binary, FeatureKind, Reduce, Text};
use tfport_ir::{Dim, Graph, Node, NodeId, Op, Type};

use super::Relation::{self, Mixed, Positions, Rows, Shared, Splits, Unset};
use super::inputs::BATCH;
use super::sizes::{Growth, Sizes};

/// The relations of every node's results, given those of the inputs.
pub(super) fn infer_all(
    graph: &Graph,
    sizes: &mut Sizes,
    input: &mut dyn FnMut(usize, &Type, &mut Sizes) -> Relation,
) -> Vec<Vec<Relation>> {
    let mut all: Vec<Vec<Relation>> = Vec::with_capacity(graph.len());
    for (id, node) in graph.nodes() {
        let x = node.inputs.iter().map(|input| all[input.node.index()][input.port()].clone()).collect_vec();
        all.push(match node.op {
            Op::Input(index) => {
                let relation = input(index, &node.types[0], sizes);
                // A loop's variable may have sizes that nothing else has.
                vec![Site { graph, node, x: &x, sizes }.settle(0, relation).unwrap_or(Mixed(id))]
            }
            _ => infer(graph, id, &x, sizes),
        });
    }
    all
}

fn infer(graph: &Graph, id: NodeId, x: &[Relation], sizes: &mut Sizes) -> Vec<Relation> {
    let node = graph.node(id);
    let mut site = Site { graph, node, x, sizes };
    let inherited = x.iter().find(|relation| matches!(relation, Mixed(_)));
    let found = match inherited {
        _ if node.op == Op::Shape => Some(vec![Relation::Sizes]),
        Some(_) => site.of_sizes().map(|relation| vec![relation]),
        None if matches!(node.op, Op::ListReserve(_)) && x == [Shared] => Some(vec![Unset]),
        None if x.iter().all(|relation| matches!(relation, Shared | Unset)) => Some(vec![Shared; node.types.len()]),
        None => site.of_sizes().map(|relation| vec![relation]).or_else(|| site.rule()),
    };
    let mixed = inherited.cloned().unwrap_or(Mixed(id));
    let found = found.unwrap_or_else(|| vec![mixed.clone(); node.types.len()]);
    found.into_iter().enumerate().map(|(port, relation)| site.settle(port, relation).unwrap_or(mixed.clone())).collect()
}

struct Site<'a> {
    graph: &'a Graph,
    node: &'a Node,
    x: &'a [Relation],
    sizes: &'a mut Sizes,
}

impl Relation {
    fn axis(&self) -> Option<usize> {
        match self {
            Rows(axis) | Positions { axis, .. } => Some(*axis),
            _ => None,
        }
    }

    /// The same cells, after their axes have moved.
    fn moved(&self, to: impl Fn(usize) -> Option<usize>) -> Option<Self> {
        Some(match self {
            Rows(axis) => Rows(to(*axis)?),
            Positions { axis, into, column } => {
                let column = if let Some((axis, index)) = *column { Some((to(axis)?, index)) } else { None };
                Positions { axis: to(*axis)?, into: into.clone(), column }
            }
            _ => return None,
        })
    }
}

fn pointing(into: &Dim) -> Relation {
    Positions { axis: 0, into: into.clone(), column: None }
}

fn sparse_indices(rows: &Dim) -> Relation {
    Positions { axis: 0, into: rows.clone(), column: Some((1, 0)) }
}

impl<'a> Site<'a> {
    fn dims(&self, operand: usize) -> Option<&'a [Dim]> {
        self.graph.ty(self.node.inputs[operand]).shape.as_deref()
    }

    fn result(&self, port: usize) -> Option<&'a [Dim]> {
        self.node.types[port].shape.as_deref()
    }

    fn contents(&self, operand: usize) -> Option<&'a [Dim]> {
        self.graph.ty(self.node.inputs[operand]).contents.as_deref()
    }

    fn int(&self, operand: usize) -> Option<i64> {
        self.contents(operand)?.first()?.known()
    }

    fn shared(&self, operands: impl IntoIterator<Item = usize>) -> bool {
        operands.into_iter().all(|operand| self.x.get(operand).is_none_or(|relation| *relation == Shared))
    }

    fn is_size(&self, operand: usize) -> bool {
        matches!(self.x[operand], Shared | Relation::Sizes)
    }

    /// Checks a rule's answer against the result's sizes: the batched axis grows with the batch, and no other does.
    fn settle(&mut self, port: usize, relation: Relation) -> Option<Relation> {
        let ty = &self.node.types[port];
        let growth = |axis: usize| match &relation {
            Mixed(_) | Splits { .. } => Growth::Mixed,
            other if other.axis() == Some(axis) => Growth::Summed,
            _ => Growth::Fixed,
        };
        let marks = ty.shape.iter().flatten().enumerate().map(|(axis, dim)| self.sizes.mark(dim, growth(axis)));
        let agrees = marks.filter(|agrees| !agrees).count() == 0;
        // An integer that no rule could express in known sizes may be any function of them.
        let unknown = if relation == Shared { Growth::Fixed } else { Growth::Mixed };
        ty.contents.iter().flatten().for_each(|dim| _ = self.sizes.mark(dim, unknown));
        let all_fixed = |dims: &Vec<Dim>| dims.iter().all(|dim| self.sizes.growth(dim) == Growth::Fixed);
        match relation {
            Relation::Sizes if ty.contents.as_ref().is_some_and(all_fixed) => Some(Shared),
            Mixed(_) | Splits { .. } => Some(relation),
            _ => agrees.then_some(relation),
        }
    }

    fn of_sizes(&self) -> Option<Relation> {
        let is_small = matches!(&self.node.types[..], [ty] if ty.contents.is_some());
        // A sparse shape with the longest row's length in it still tells the number of rows.
        let is_size =
            |operand| self.is_size(operand) || matches!(self.x[operand], Mixed(_)) && self.contents(operand).is_some();
        (is_small && (0..self.x.len()).all(is_size)).then_some(Relation::Sizes)
    }

    /// `None` where the node mixes examples.
    fn rule(&mut self) -> Option<Vec<Relation>> {
        let (x, count) = (self.x, self.x.len());
        let one = match &self.node.op {
            Op::Cast(dtype) if dtype.is_integer() && x[0] != Relation::Sizes => x[0].clone(),
            Op::Binary(binary) => self.position_arithmetic(*binary).or_else(|| self.broadcasting(0..2))?,
            Op::Unary(_) | Op::Compare(_) | Op::Select | Op::Cast(_) | Op::Bitcast(_) => self.broadcasting(0..count)?,
            Op::Reshape | Op::Unsqueeze(_) | Op::Squeeze(_) => self.reshape()?,
            Op::Transpose(order) => x[0].moved(|axis| order.iter().position(|&from| from == axis))?,
            Op::Broadcast | Op::Tile => self.repeat()?,
            Op::Concat(axis) => self.concat(*axis)?,
            Op::Slice { axis, step } => self.slice(*axis, *step)?,
            Op::Range if self.int(0)? == 0 && self.int(2)? == 1 => match &self.result(0)?[0] {
                size if self.sizes.growth(size) == Growth::Summed => pointing(size),
                size => {
                    Splits { into: Some(size - &Dim::Known(1)).filter(|n| self.sizes.growth(n) == Growth::Summed)? }
                }
            },
            Op::Cumulative { reduce: Reduce::Sum, reverse: false, .. } if self.holds_lengths() => {
                pointing(&Dim::fresh())
            }
            Op::Gather { axis, batch_dims } => self.gather(*axis, *batch_dims)?,
            Op::GatherNd => self.gather_nd()?,
            Op::Where => {
                let axis = self.leading_rows(0)?;
                let column = (self.dims(0)?.len() > 1).then_some((1, axis));
                Positions { axis: 0, into: self.dims(0)?[axis].clone(), column }
            }
            Op::Pad | Op::OneHot(_) | Op::Bucketize => self.rows_apart_from(&[])?,
            Op::Cumulative { axis, .. } => self.rows_apart_from(&[*axis])?,
            Op::Reduce { axes, keep_dims: true, .. } => self.rows_apart_from(axes)?,
            Op::Reduce { axes, .. } => self.dropping(axes)?,
            Op::ArgReduce { axis, .. } => self.dropping(&[*axis])?,
            Op::Fourier { .. } if self.shared([1, 2]) && x.get(3).is_none_or(|imaginary| *imaginary == x[0]) => {
                let last = self.dims(0)?.len() - 1;
                return Some(vec![Rows(self.rows(0).filter(|&axis| axis != last)?); 2]);
            }
            Op::TopK => return Some(vec![self.rows_apart_from_last()?; 2]),
            Op::Softmax { .. } | Op::Dense { .. } | Op::LayerNorm { .. } | Op::Text(Text::ReduceJoin(_)) => {
                self.rows_apart_from_last()?
            }
            Op::MatMul { transpose_a, transpose_b } => self.matmul([*transpose_a, *transpose_b])?,
            Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Pool { .. } if x[0] == Rows(0) => {
                self.rows_apart_from(&[])?
            }
            Op::SearchSorted { .. } if x[0] == Rows(0) && x[1] == Rows(0) => Rows(0),
            Op::SearchSorted { .. } if x[0] == Shared && x[1] == Rows(1) => Rows(1),
            Op::Bincount { .. } if x[0] == Rows(0) && self.shared([1]) && x.get(2).is_none_or(|w| *w == Rows(0)) => {
                Rows(0)
            }
            Op::Bincount { .. } if count == 2 && matches!(x[0], Positions { axis: 1, column: None, .. }) => Rows(1),
            Op::TableLookup if self.shared([0]) && (self.shared([2]) || x[2] == x[1]) => Rows(self.rows(1)?),
            Op::Text(text) => return self.text(text),
            _ => return self.entries().or_else(|| super::flow::rule(self.node, x, self.sizes)),
        };
        Some(vec![one])
    }

    fn rows(&self, operand: usize) -> Option<usize> {
        if let Rows(axis) = self.x[operand] { Some(axis) } else { None }
    }

    /// The batched axis, if nothing comes before it, so that row-major order keeps each example together.
    fn leading_rows(&self, operand: usize) -> Option<usize> {
        self.rows(operand)
            .filter(|&axis| self.dims(operand).is_some_and(|d| Dim::product(&d[..axis]).known() == Some(1)))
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

    fn broadcasting(&self, operands: std::ops::Range<usize>) -> Option<Relation> {
        let rank = self.result(0)?.len();
        let axes = operands.filter(|&o| !self.shared([o])).map(|o| Some(self.rows(o)? + rank - self.dims(o)?.len()));
        axes.dedup().exactly_one().ok()?.map(Rows)
    }

    /// The distance between two positions, such as a row's length, is the same within one example.
    fn position_arithmetic(&self, binary: Binary) -> Option<Relation> {
        // An axis that splits or lengths describe has no size of its own to compare.
        let may_be_one = |a: &Dim, b: &Dim| a == b || [a, b].iter().any(|dim| self.sizes.growth(dim) == Growth::Fixed);
        match (binary, self.x) {
            (Binary::Sub, [Positions { axis, column: None, into }, Positions { column: None, into: other, .. }])
                if self.x[1].axis() == Some(*axis) && (may_be_one(into, other) || self.subtracts_row_starts()) =>
            {
                Some(Rows(*axis))
            }
            (Binary::Mul, [Splits { .. }, Shared]) if self.dims(1)?.is_empty() => Some(Splits { into: Dim::fresh() }),
            _ => None,
        }
    }

    /// Whether the node is `range(n) - splits[row_ids(splits)]`, each entry's position in its row.
    fn subtracts_row_starts(&self) -> bool {
        let [all, starts] = [0, 1].map(|side| self.graph.node(self.node.inputs[side].node));
        let is_row_ids = |rows: &Node| rows.op == Op::SegmentIds && rows.inputs[0] == starts.inputs[0];
        all.op == Op::Range
            && matches!(starts.op, Op::Gather { .. })
            && is_row_ids(self.graph.node(starts.inputs[1].node))
    }

    fn holds_lengths(&self) -> bool {
        self.x[0] == Rows(0) && self.node.types[0].rank() == Some(1) && self.node.types[0].dtype.is_integer()
    }

    /// Each example's cells stay together if as many cells come before the batched axis as did.
    fn reshape(&self) -> Option<Relation> {
        let (from, to) = (self.dims(0)?, self.result(0)?);
        let find = |axis: usize, fits: &dyn Fn(&Dim) -> bool| {
            (0..to.len()).find(|&new| Dim::product(&to[..new]) == Dim::product(&from[..axis]) && fits(&to[new]))
        };
        match &self.x[0] {
            _ if self.x.len() > 1 && !self.is_size(1) => None,
            Splits { .. } => (to.len() == 1).then(|| self.x[0].clone()),
            rows => rows.moved(|axis| match Some(axis) == rows.axis() {
                true => find(axis, &|dim| self.sizes.growth(dim) == Growth::Summed),
                false => find(axis, &|dim| *dim == from[axis]),
            }),
        }
    }

    fn repeat(&self) -> Option<Relation> {
        let (from, to) = (self.dims(0)?, self.result(0).filter(|_| self.is_size(1))?);
        let added = to.len() - from.len();
        if self.x[0] == Shared {
            return to.iter().position(|dim| self.sizes.growth(dim) == Growth::Summed).map(Rows);
        }
        // Tiling a batched axis puts the copies of an example apart.
        let is_kept = |axis: usize| self.node.op == Op::Broadcast || from[axis] == to[axis];
        self.x[0].moved(|axis| is_kept(axis).then_some(axis + added))
    }

    fn concat(&self, along: usize) -> Option<Relation> {
        if let [Shared, Positions { axis: 0, column: None, into }] = self.x {
            let ends = &self.graph.node(self.node.inputs[1].node).op;
            let are_splits =
                matches!(ends, Op::Cumulative { exclusive: false, .. }) && self.contents(0)? == [Dim::Known(0)];
            return are_splits.then(|| Splits { into: into.clone() });
        }
        let axis = self.x.iter().map(Relation::axis).dedup().exactly_one().ok()?.filter(|&axis| axis != along)?;
        let Ok(found) = self.x.iter().enumerate().filter(|(_, part)| matches!(part, Positions { .. })).at_most_one()
        else {
            return None;
        };
        let Some((operand, Positions { into, column, .. })) = found else { return Some(Rows(axis)) };
        let before: usize = (0..operand).map(|earlier| self.dims(earlier)?[along].size()).sum::<Option<_>>()?;
        let index = match *column {
            None if self.dims(operand)?[along].known() == Some(1) => 0,
            Some((on, index)) if on == along => index,
            _ => return None,
        };
        Some(Positions { axis, into: into.clone(), column: Some((along, before + index)) })
    }

    /// What is left of the first operand where only `kept` remain of an axis that is not batched.
    fn keeping(&self, along: usize, kept: impl FnOnce() -> Option<Vec<i64>>) -> Option<Relation> {
        match &self.x[0] {
            other if other.axis()? == along => None,
            Positions { axis, into, column: Some((on, index)) } if *on == along => {
                let kept = kept()?;
                let Some(at) = kept.iter().positions(|&i| i == *index as i64).at_most_one().ok()? else {
                    return Some(Rows(*axis));
                };
                Some(Positions { axis: *axis, into: into.clone(), column: (kept.len() > 1).then_some((along, at)) })
            }
            other => Some(other.clone()),
        }
    }

    fn slice(&self, axis: usize, step: i64) -> Option<Relation> {
        let (size, length) = (&self.dims(0)?[axis], &self.result(0)?[axis]);
        match &self.x[0] {
            Splits { into } if step == 1 => {
                let is_one_end = matches!((self.int(1)?, self.int(2)?), (0, -1) | (1, i64::MAX));
                is_one_end.then(|| pointing(into))
            }
            _ if self.shared([1, 2]) => self.keeping(axis, || {
                let start = self.int(1)?;
                let start = if start < 0 { (start + size.known()?).max(0) } else { start.min(size.known()? - 1) };
                Some((0..length.known()?).map(|index| start + index * step).collect())
            }),
            _ => None,
        }
    }

    fn gather(&self, along: usize, batch_dims: usize) -> Option<Relation> {
        let added = self.dims(1)?.len() - batch_dims;
        match (&self.x[0], &self.x[1]) {
            (Shared, Rows(axis)) if batch_dims == 0 => Some(Rows(along + axis)),
            (Splits { into }, Positions { axis: 0, column: None, .. }) => Some(pointing(into)),
            (Rows(a), Rows(b)) if a == b && *a < batch_dims => Some(Rows(*a)),
            (_, Shared) if batch_dims == 0 => {
                let kept = self.keeping(along, || self.graph.ty(self.node.inputs[1]).known_contents())?;
                kept.moved(|axis| {
                    if axis > along { Some(axis + added - 1) } else { (axis < along || added == 1).then_some(axis) }
                })
            }
            // Rows of examples are no rows of entries.
            (_, Positions { into, .. })
                if self.dims(0)?[along].name().zip(into.name()).is_some_and(|(a, b)| a != b)
                    && [into, &self.dims(0)?[along]].contains(&&Dim::named(BATCH)) =>
            {
                None
            }
            (rows, Positions { axis, column: None, .. }) if rows.axis() == Some(along) && batch_dims == 0 => rows
                .moved(|own| {
                    Some(if own == along {
                        along + axis
                    } else if own > along {
                        own + added - 1
                    } else {
                        own
                    })
                }),
            _ => None,
        }
    }

    fn gather_nd(&self) -> Option<Relation> {
        let last = self.dims(1)?.len() - 1;
        match (&self.x[0], &self.x[1]) {
            (Shared, Rows(axis)) if *axis < last => Some(Rows(*axis)),
            (Rows(rows), Positions { axis, column, .. }) if column.unwrap_or((last, 0)) == (last, *rows) => {
                Some(Rows(*axis))
            }
            _ => None,
        }
    }

    fn matmul(&self, transposed: [bool; 2]) -> Option<Relation> {
        let rank = self.result(0)?.len();
        let axes = (0..2).filter(|&side| !self.shared([side])).map(|side| {
            let axis = self.rows(side)? + rank - self.dims(side)?.len();
            let kept = rank - 2 + usize::from(transposed[side] != (side == 1));
            if axis < rank - 2 { Some(axis) } else { (axis == kept).then_some(rank - 2 + side) }
        });
        axes.dedup().exactly_one().ok()?.map(Rows)
    }

    fn text(&self, text: &Text) -> Option<Vec<Relation>> {
        let splits = |values: usize| Some(Splits { into: self.result(values)?.first()?.clone() });
        match (text, self.x) {
            (Text::Split { .. } | Text::SplitAny { .. }, [Rows(0)]) => {
                Some(vec![sparse_indices(&self.dims(0)?[0]), Rows(0), Relation::Sizes])
            }
            (Text::NGrams(_), [Rows(0), Splits { .. }]) => Some(vec![Rows(0), splits(0)?]),
            (Text::Decode { .. }, [Rows(0)]) => Some(vec![splits(1)?, Rows(0), Rows(0)]),
            (Text::Encode(_), [Rows(0), Splits { .. }]) | (Text::Bytes(_), [Rows(0)]) => Some(vec![Rows(0)]),
            (Text::Order, _) => None,
            _ if self.node.types.len() == 1 => Some(vec![self.broadcasting(0..self.x.len())?]),
            _ => None,
        }
    }

    /// The primitives that make, or use up, a varying number of entries per example.
    fn entries(&mut self) -> Option<Vec<Relation>> {
        let is_rows = |relation: &Relation| matches!(relation, Positions { axis: 0, column: None, .. });
        let is_sparse = |relation: &Relation| matches!(relation, Positions { axis: 0, column: Some((1, 0)), .. });
        let splits = |values: usize| Some(Splits { into: self.result(values)?.first()?.clone() });
        Some(match (&self.node.op, self.x) {
            (Op::SegmentIds, [Splits { .. }]) => vec![pointing(&(&self.dims(0)?[0] - &Dim::Known(1)))],
            (Op::SegmentCount, [rows]) if is_rows(rows) => {
                self.sizes.mark(self.node.types[0].contents.as_ref()?.first()?, Growth::Summed);
                vec![Relation::Sizes]
            }
            (Op::Segment(_) | Op::RaggedToDense, [Rows(0), rows, _, ..]) if is_rows(rows) && self.shared(3..5) => {
                vec![Rows(0)]
            }
            (Op::EmbeddingBag(_), [table, ids, rows, _, weights @ ..]) if is_rows(rows) => {
                let is_lookup = *table == Shared && *ids == Rows(0) || *table == Rows(0) && is_rows(ids);
                (is_lookup && weights.iter().all(|weights| *weights == Rows(0))).then(|| vec![Rows(0)])?
            }
            (Op::RaggedGather { ragged_rank: 1 }, [Shared, Shared, Rows(0)]) => {
                let values = self.node.types.len() - 1;
                (0..values).map(|_| splits(values)).chain([Some(Rows(0))]).collect::<Option<_>>()?
            }
            (Op::SparseToDense { .. }, [indices, _, Rows(0), Shared])
            | (Op::ScatterNd(_), [Rows(0), indices, Rows(0)])
                if is_sparse(indices) =>
            {
                vec![Rows(0)]
            }
            (Op::SparseReshape, [indices, ..]) if is_sparse(indices) && self.is_size(1) && self.is_size(2) => {
                let rows = self.node.types[1].contents.as_ref()?.first()?;
                (self.sizes.growth(rows) == Growth::Summed).then(|| vec![sparse_indices(rows), Relation::Sizes])?
            }
            (Op::SparseFillEmptyRows, [indices, Rows(0), _, Shared])
                if is_sparse(indices) || is_rows(indices) && self.dims(0)?[1].known() == Some(1) =>
            {
                vec![indices.clone(), Rows(0), Rows(0), pointing(&self.result(1)?[0])]
            }
            (Op::Cross(_), columns) if columns.chunks(2).all(|pair| matches!(pair, [Rows(0), Splits { .. }])) => {
                vec![Rows(0), splits(0)?]
            }
            (Op::ParseExample(features), [Rows(0), ..]) if self.shared(1..self.x.len()) => {
                let mut results = Vec::new();
                for feature in features.iter() {
                    results.extend(match feature.kind {
                        FeatureKind::Dense { .. } => vec![Rows(0)],
                        FeatureKind::Sparse => vec![sparse_indices(&self.dims(0)?[0]), Rows(0), Relation::Sizes],
                        FeatureKind::Ragged => vec![Rows(0), splits(results.len())?],
                        // These are padded to the batch's longest row, or have two levels of rows.
                        FeatureKind::Padded { .. } | FeatureKind::Steps => return None,
                    });
                }
                results
            }
            _ => return None,
        })
    }
}
