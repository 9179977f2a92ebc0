//! Reductions, products and the other primitives of a network's layers.

use itertools::Itertools;
use tfport_ir::facts::ranges::Range;
use tfport_ir::op::{Reduce, Unary};
use tfport_ir::{Node, Op, Result, bail, ensure};
use tfport_ordered_type::CellType;
use tfport_tensor::{Constant, DType};

use super::elementwise::unary;
use super::runs::piecewise;
use super::{Lowering, Val};
use crate::constant::cell_type;
use crate::plan::{Aggregator, Extent, Term};

/// Up to this many candidates are ranked by comparing all pairs.
const RANKED_BY_PAIRS: usize = 512;
/// Between so many boundaries, a bucket is found by halving.
const FEW_BOUNDARIES: usize = 32;
const MOST_BOUNDARIES: usize = 1 << 14;

pub(super) fn aggregator(reduce: Reduce) -> Aggregator {
    match reduce {
        Reduce::Sum => Aggregator::Sum,
        Reduce::Mean => Aggregator::Average,
        Reduce::Prod => Aggregator::Product,
        Reduce::Min => Aggregator::Min,
        Reduce::Max => Aggregator::Max,
    }
}

fn without(x: &Term, axes: &[usize]) -> Term {
    x.with_axes((0..x.rank()).filter(|axis| !axes.contains(axis)))
}

impl Lowering<'_> {
    pub(super) fn reduce(
        &mut self,
        node: &Node,
        x: &Val,
        reduce: Reduce,
        axes: &[usize],
        keep_dims: bool,
    ) -> Result<Val> {
        let dtype = node.types[0].dtype;
        let reduced = self.reduced(node, x, reduce, axes, dtype)?;
        if keep_dims {
            return Ok(reduced);
        }
        let kept = reduced.extents().into_iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
        self.reshaped(&reduced, &kept.map(|(_, extent)| extent).collect_vec())
    }

    /// `x`, with length 1 on these axes. The reduction of each key's own vector is folded into its table.
    fn reduced(&mut self, node: &Node, x: &Val, reduce: Reduce, axes: &[usize], dtype: DType) -> Result<Val> {
        if let Val::Lookup(lookup) = x
            && dtype.is_float()
        {
            let positions = lookup.positions().len();
            let (outer, inner) = axes.split_at(axes.partition_point(|&axis| axis < positions));
            let inner = inner.iter().map(|axis| axis - positions).collect_vec();
            if !inner.is_empty()
                && let Some(folded) = self.fold_reduction(lookup, node.inputs[0], reduce, &inner)?.map(Val::Lookup)
            {
                return if outer.is_empty() { Ok(folded) } else { self.reduced(node, &folded, reduce, outer, dtype) };
            }
        }
        if let Some(pooled) = self.pooled(x, reduce, axes)? {
            return Ok(Val::Number(pooled));
        }
        let x = self.number(x)?;
        let extreme = match (dtype.is_number(), reduce) {
            (true, _) if dtype.is_integer() => largest(dtype, aggregator(reduce)),
            (true, _) => f64::INFINITY,
            (false, Reduce::Min) => 1.0,
            (false, _) => 0.0,
        };
        let mut reduced = self.reduce_as(dtype, aggregator(reduce), &x, axes, extreme)?;
        if reduce == Reduce::Mean && dtype.is_integer() {
            reduced = self.plan.map(&reduced, |mean| mean.call("isNan").choose(0.0, mean - mean % 1.0));
        }
        Ok(Val::Number(reduced))
    }

    pub(super) fn reduce_as(
        &mut self,
        dtype: DType,
        aggregator: Aggregator,
        x: &Term,
        axes: &[usize],
        extreme: f64,
    ) -> Result<Term> {
        if dtype.is_float() {
            self.plan.reduce_floats(aggregator, x, axes, extreme)
        } else {
            self.plan.reduce(aggregator, x, axes, extreme)
        }
    }

    /// Vespa's own `argmax` marks every tie, where TensorFlow takes the first.
    pub(super) fn arg_reduce(&mut self, node: &Node, x: &Val, largest: bool, axis: usize) -> Result<Term> {
        let mut x = self.number(x)?;
        self.require_length(x.axes[axis].extent, 1)?;
        let dtype = self.graph.ty(node.inputs[0]).dtype;
        if dtype.is_float() {
            // TensorFlow starts from the type's last finite value, and takes only what beats it. NaN never does.
            let end = self::largest(dtype, Aggregator::Max);
            let (beats, start) = if largest { (">", -end) } else { ("<", end) };
            x = self.plan.map(&x, |x| x.with(beats, start).choose(x, start));
        }
        let best =
            self.plan.reduce(if largest { Aggregator::Max } else { Aggregator::Min }, &x, &[axis], f64::INFINITY)?;
        let (is_best, positions) = (self.plan.binary(&x, "==", &best)?, self.plan.iota(x.axes[axis].extent)?);
        let past = f64::from(i32::MAX);
        let positions =
            self.plan.join(&is_best, &positions.at(axis, x.rank()), |is_best, at| is_best.choose(at, past))?;
        Ok(without(&self.plan.reduce(Aggregator::Min, &positions, &[axis], past)?, &[axis]))
    }

    pub(super) fn cumulative(
        &mut self,
        x: &Val,
        reduce: Reduce,
        axis: usize,
        exclusive: bool,
        reverse: bool,
    ) -> Result<Term> {
        let (x, order) = (self.number(x)?, [["<=", "<"], [">=", ">"]][usize::from(reverse)][usize::from(exclusive)]);
        let running = self.plan.cumulative(aggregator(reduce), &x, axis, order)?;
        Ok(self.plan.with_cell(&running, self.plan.node(x.node).cell))
    }

    /// Vespa's own `softmax` does not subtract the maximum, and overflows.
    pub(super) fn softmax(&mut self, x: &Val, log: bool) -> Result<Term> {
        let x = self.number(x)?;
        let last = [x.rank() - 1];
        let largest = self.plan.reduce(Aggregator::Max, &x, &last, f64::INFINITY)?;
        let shifted = self.plan.binary(&x, "-", &largest)?;
        let powers = self.plan.map(&shifted, |x| x.call("exp"));
        let total = self.plan.sum(&powers, &last)?;
        if log {
            self.plan.join(&shifted, &total, |x, total| x - total.call("log"))
        } else {
            self.plan.binary(&powers, "/", &total)
        }
    }

    /// Both operands in the result's cell type, since only then does Vespa use BLAS.
    fn factors(&mut self, node: &Node, x: &[Val]) -> Result<Vec<Term>> {
        Ok(self.numbers(x)?.iter().map(|term| self.plan.with_cell(term, cell_type(node.types[0].dtype))).collect())
    }

    pub(super) fn matmul(&mut self, node: &Node, x: &[Val], transposed: [bool; 2]) -> Result<Val> {
        if let Some(folded) = self.fold_product(node, x)? {
            return Ok(Val::Lookup(folded));
        }
        let factors = self.factors(node, x)?;
        let rank = node.types[0].dims()?.len();
        if let (Val::Known(weights), [false, is_transposed]) = (&x[1], transposed)
            && weights.shape().len() == 2
            && let Some(sum) = self.layer_in_shares(&factors[0], weights, is_transposed)?
        {
            return Ok(Val::Number(sum));
        }
        let [a, b] = [0, 1].map(|side| {
            // The product's axes are the batch, the rows, the columns, and then the one that is summed.
            let kept = rank - 2 + side;
            let last = if transposed[side] == (side == 1) { [kept, rank] } else { [rank, kept] };
            factors[side].placed((rank - factors[side].rank()..rank - 2).chain(last), rank + 1)
        });
        Ok(Val::Number(self.plan.product(&a, &b, rank)?.with_axes(0..rank)))
    }

    /// `concat(user, item) · weights` as the sum of two products, of which the user's is computed once per query.
    fn layer_in_shares(&mut self, x: &Term, weights: &Constant, is_transposed: bool) -> Result<Option<Term>> {
        let last = x.rank() - 1;
        let shares = if x.axes[last].dim.is_some() { self.plan.shares(x, last)? } else { Vec::new() };
        if shares.len() < 2 {
            return Ok(None);
        }
        let mut weights = weights.load()?;
        if is_transposed {
            weights = self.folder.fold(&Op::Transpose(vec![1, 0]), &[weights])?.remove(0);
        }
        let mut sum = self.plan.number(0.0);
        for share in shares {
            let own = self.constant(&weights.take_rows(&share.positions)?.into())?;
            let cells = self.plan.with_cell(&share.cells, cell_type(weights.dtype()));
            let product = self.plan.product(&cells.at(0, last + 2), &own, last)?;
            sum = self.plan.binary(&without(&product, &[last]), "+", &sum)?;
        }
        Ok(Some(sum))
    }

    pub(super) fn dense(&mut self, node: &Node, x: &[Val], activation: Option<Unary>) -> Result<Term> {
        let factors = self.factors(node, x)?;
        let summed = factors[0].rank() - 1;
        let mut y = without(&self.plan.product(&factors[0].at(0, summed + 2), &factors[1], summed)?, &[summed]);
        if let Some(bias) = factors.get(2) {
            y = self.plan.binary(&y, "+", bias)?;
        }
        Ok(activation.map_or(y.clone(), |activation| self.plan.map(&y, |y| unary(activation, y))))
    }

    pub(super) fn layer_norm(&mut self, x: &[Val], epsilon: f64) -> Result<Term> {
        let terms = self.numbers(x)?;
        let last = [terms[0].rank() - 1];
        let mean = self.plan.reduce(Aggregator::Average, &terms[0], &last, 0.0)?;
        let centred = self.plan.binary(&terms[0], "-", &mean)?;
        let squares = self.plan.map(&centred, |x| x * x);
        let variance = self.plan.reduce(Aggregator::Average, &squares, &last, 0.0)?;
        let deviation = self.plan.map(&variance, |variance| (variance + epsilon).call("sqrt"));
        let normal = self.plan.binary(&centred, "/", &deviation)?;
        let scaled = self.plan.binary(&normal, "*", &terms[1])?;
        self.plan.binary(&scaled, "+", &terms[2])
    }

    /// A new last axis, with a 1 at each id.
    pub(super) fn one_hot(&mut self, node: &Node, ids: &Val) -> Result<Term> {
        let Some(depth) = node.types[0].dims()?.last().and_then(|depth| depth.size()).filter(|&depth| depth > 0) else {
            bail!("Vespa cannot make a tensor whose shape depends on the data");
        };
        let (ids, positions) = (self.number(ids)?, self.plan.iota(Extent::fixed(depth))?);
        let marks = self.plan.binary(&ids.at(0, ids.rank() + 1), "==", &positions)?;
        Ok(self.plan.with_cell(&marks, cell_type(node.types[0].dtype)))
    }

    pub(super) fn bincount(&mut self, node: &Node, x: &[Val], binary: bool) -> Result<Term> {
        let mut marks = self.one_hot(node, &x[0])?;
        let range = self.integers.range(node.inputs[0]);
        if range.low < 0 {
            let ids = self.number(&x[0])?;
            self.require_within(&ids, Range::new(0, range.high))?;
        }
        if let Some(weights) = x.get(2).filter(|_| !binary) {
            let weights = self.number(weights)?.at(0, 3);
            marks = self.plan.join(&marks, &weights, |mark, weight| mark.choose(weight, 0.0))?;
        }
        let counts = without(&self.plan.sum(&marks, &[1])?, &[1]);
        Ok(if binary { self.plan.map(&counts, |count| count.with(">", 0.0)) } else { counts })
    }

    /// Counting the boundaries that a number is not below puts NaN in the last bucket, as TensorFlow does.
    pub(super) fn bucketize(&mut self, node: &Node, x: &[Val]) -> Result<Term> {
        let (numbers, boundaries) = (self.number(&x[0])?, self.number(&x[1])?);
        let rank = numbers.rank();
        // TensorFlow compares an integer with a boundary as two float32s.
        let is_long = self.graph.ty(node.inputs[0]).dtype.is_integer()
            && self.integers.range(node.inputs[0]).magnitude() > 1 << f32::MANTISSA_DIGITS;
        let numbers = if is_long { self.plan.rounded(&numbers) } else { self.as_float32(&numbers, node.inputs[0]) };
        if let Val::Known(known) = &x[1]
            && (FEW_BOUNDARIES..=MOST_BOUNDARIES).contains(&known.len())
        {
            let starts = [f64::NEG_INFINITY].into_iter().chain(known.load()?.to_f64s()?);
            let pieces = starts.zip(0..).map(|(start, bucket)| (start, f64::from(bucket).into())).collect_vec();
            return Ok(self.plan.map(&numbers, |x| piecewise(x, &pieces)));
        }
        let passed = self
            .plan
            .join(&numbers.at(0, rank + 1), &boundaries, |x, boundary| x.with("<", boundary).choose(0.0, 1.0))?;
        let buckets = self.plan.sum(&passed, &[rank])?.with_axes(0..rank);
        Ok(self.plan.with_cell(&buckets, cell_type(node.types[0].dtype)))
    }

    pub(super) fn search_sorted(&mut self, x: &[Val], right: bool) -> Result<Term> {
        let terms = self.numbers(x)?;
        // On the right, NaN goes after everything; on the left, before.
        let before = self.plan.join(&terms[0].placed([0, 2], 3), &terms[1].at(0, 3), |sorted, value| {
            if right { value.with("<", sorted).choose(0.0, 1.0) } else { sorted.with("<", value) }
        })?;
        Ok(self.plan.sum(&before, &[2])?.with_axes(0..2))
    }

    pub(super) fn top_k(&mut self, node: &Node, x: &Val) -> Result<Vec<Val>> {
        let (x, places) = (self.number(x)?, self.extents_of(&node.types[0])?);
        let (x, last) = (self.plan.solid(&x, [x.rank() - 1])?, x.rank() - 1);
        self.require_length(x.axes[last].extent, places[last].length().unwrap_or(0))?;
        let positions = self.plan.iota(x.axes[last].extent)?;
        let places = self.plan.iota(places[last])?;
        let ranks = self.ranks(&x, &places)?;
        let is_placed = self.plan.binary(&ranks.at(0, last + 2), "==", &places)?;
        let results =
            [x.at(0, last + 2), positions.at(last, last + 2)].into_iter().zip(&node.types).map(|(cells, ty)| {
                let placed = self.plan.join(&is_placed, &cells, |is_placed, cell| is_placed.choose(cell, 0.0))?;
                let placed = without(&self.plan.sum(&placed, &[last])?, &[last]);
                Ok(Val::Number(self.plan.with_cell(&placed, cell_type(ty.dtype))))
            });
        results.try_collect()
    }

    /// How many elements along the last axis come before each: the largest first, NaN before all, and ties in order.
    /// Only the ranks that are among `places` need be right.
    fn ranks(&mut self, x: &Term, places: &Term) -> Result<Term> {
        let last = x.rank() - 1;
        let extent = x.axes[last].extent;
        let x = self.plan.with_cell(x, CellType::Double);
        let x = self.plan.map(&x, |x| x.call("isNan").choose(f64::INFINITY, x.min(f64::MAX)));
        if extent.length().is_some_and(|length| length > RANKED_BY_PAIRS) {
            ensure!(
                x.axes[..last].iter().all(|axis| axis.dim.is_none()),
                "Vespa cannot rank several long rows at once"
            );
            return self.ranks_by_sorting(&x.with_axes([last]), places).map(|ranks| ranks.at(last, last + 1));
        }
        let (own, other) = (x.at(0, last + 2), x.placed((0..last).chain([last + 1]), last + 2));
        let positions = self.plan.iota(extent)?;
        let is_earlier = self.plan.binary(&positions, "<", &positions.at(0, 2))?;
        let order = self.plan.join(&other, &own, |other, own| other.with(">", own) * 2.0 + other.with("==", own))?;
        let is_before =
            self.plan.join(&order, &is_earlier, |order, is_earlier| (order + is_earlier).with(">=", 2.0))?;
        Ok(self.plan.sum(&is_before, &[last + 1])?.with_axes(0..=last))
    }

    /// Vespa's sort leaves ties in any order, which shows in the best positions but not in the best values. So a second
    /// sort goes by how many of those values beat an element, and then by its position. No two are equal in that.
    fn ranks_by_sorting(&mut self, x: &Term, places: &Term) -> Result<Term> {
        let extent = x.axes[0].extent;
        let some_order = self.plan.cell_order(x);
        let is_placed = self.plan.binary(&some_order.at(0, 2), "==", places)?;
        let best = self.plan.join(&is_placed, &x.at(0, 2), |is_placed, cell| is_placed.choose(cell, 0.0))?;
        let best = self.plan.sum(&best, &[0])?;
        let is_beaten = self.plan.binary(&x.at(0, 2), "<", &best)?;
        let beaten_by = self.plan.sum(&is_beaten, &[1])?.with_axes([0]);
        let positions = self.plan.iota(extent)?;
        let length = extent.length().unwrap_or(0) as f64;
        let keys = self.plan.join(&beaten_by, &positions, |beaten_by, position| beaten_by * -length - position)?;
        Ok(self.plan.cell_order(&keys))
    }
}

/// The size of the finite value at the end of a type's range from which a minimum or a maximum starts.
pub(super) fn largest(dtype: DType, aggregator: Aggregator) -> f64 {
    let span = 256f64.powi(dtype.width().unwrap_or(8) as i32);
    match (dtype, aggregator == Aggregator::Max) {
        (DType::F64, _) => f64::MAX,
        (DType::F16, _) => 65504.0,
        _ if dtype.is_float() => f32::MAX.into(),
        (_, true) => {
            if dtype.is_unsigned() {
                0.0
            } else {
                span / 2.0
            }
        }
        (_, false) => (if dtype.is_unsigned() { span } else { span / 2.0 }) - 1.0,
    }
}
