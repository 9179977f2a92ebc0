//! Reductions and running totals.

use itertools::Itertools;
use tfport_ir::Dim;
use tfport_ir::op::Reduce;
use tfport_tensor::DType::{Bool, F32, I32, I64};

use super::segments::extreme;
use super::{Site, channels, search};
use crate::net::{Form, Turn, Wire};

pub fn reduce<'n>(site: &Site<'_, 'n>, reduce: Reduce, axes: &[usize], keep_dims: bool) -> Wire<'n> {
    let (x, rank) = (site.wire(0), site.rank(0));
    let cells = Dim::product(axes.iter().map(|&axis| &site.dims(0)[axis]));
    let is_spatial = axes.iter().copied().eq(1..rank - 1);
    let Some((first, _)) = channels::free_first(x).filter(|_| is_spatial) else {
        // Sizes are far below 2^53, and need no care.
        let is_sizes = site.ty(0).contents.as_ref().is_some_and(|contents| contents.iter().all(Dim::is_size));
        return Reduction { rank, axes, keep_dims, cells, is_sizes }.of(x, reduce);
    };
    let axes = &(2..rank).collect_vec();
    let pooled = match reduce {
        // Only this form stays in onnxruntime's blocked layout.
        Reduce::Mean if x.dtype == F32 && cells.known().is_some_and(|cells| cells > 0) => {
            first.apply("GlobalAveragePool")
        }
        _ => Reduction { rank, axes, keep_dims: true, cells, is_sizes: false }.of(first, reduce),
    };
    if keep_dims { channels::to_last(pooled, rank) } else { pooled.reshape_to(&[0, 0]) }
}

struct Reduction<'a> {
    rank: usize,
    axes: &'a [usize],
    keep_dims: bool,
    /// How many elements make one result.
    cells: Dim,
    is_sizes: bool,
}

impl Reduction<'_> {
    fn plain<'n>(&self, op: &'static str, x: Wire<'n>) -> Wire<'n> {
        x.reduce(op, self.axes, self.keep_dims)
    }

    fn of<'n>(&self, x: Wire<'n>, reduce: Reduce) -> Wire<'n> {
        let exact = x.dtype.is_float() || self.is_sizes;
        let cells = || x.shape().gather(x.net.sizes(self.axes), 0).reduce("ReduceProd", &[0], false);
        match reduce {
            Reduce::Min | Reduce::Max => self.extreme(x, reduce == Reduce::Max),
            Reduce::Sum if exact => self.plain("ReduceSum", x),
            Reduce::Prod if exact => self.plain("ReduceProd", x),
            // onnxruntime reduces integers in doubles, and saturates where TensorFlow wraps.
            Reduce::Sum if x.dtype.width() < Some(8) => self.plain("ReduceSum", x.cast(I64)).cast(x.dtype),
            Reduce::Sum => self.axis_by_axis(x, |x| {
                x.move_axis(self.rank, 0, self.rank - 1).matmul(x.like(1).expand(x.size(0).flatten()))
            }),
            Reduce::Prod => self.axis_by_axis(x, |x| running_product(x, self.rank).1),
            Reduce::Mean if x.dtype.is_integer() => {
                let wide = if x.dtype.width() < Some(8) { x.cast(I64) } else { x };
                (self.of(wide, Reduce::Sum) / cells().max(1)).cast(x.dtype)
            }
            Reduce::Mean if self.cells.known().is_some_and(|cells| cells > 0) => self.plain("ReduceMean", x),
            // The mean of nothing is NaN, and onnxruntime's is 0.
            Reduce::Mean => x.widened(|x| self.plain("ReduceSum", x) / cells()),
        }
    }

    /// `of_rows` reduces the first axis.
    fn axis_by_axis<'n>(&self, x: Wire<'n>, of_rows: impl Fn(Wire<'n>) -> Wire<'n>) -> Wire<'n> {
        let kept = self.axes.iter().fold(x, |x, &axis| of_rows(x.move_axis(self.rank, axis, 0)).unsqueeze(axis));
        if self.keep_dims { kept } else { kept.call("Squeeze").with(x.net.sizes(self.axes)).done() }
    }

    fn extreme<'n>(&self, x: Wire<'n>, largest: bool) -> Wire<'n> {
        let op = if largest { "ReduceMax" } else { "ReduceMin" };
        if x.dtype == Bool {
            return self.plain(op, x.cast(I32)).greater(0);
        }
        if x.dtype.is_float() {
            // onnxruntime passes over NaN.
            return self.plain(op, x).unless(self.extreme(x.is_nan(), true), f64::NAN);
        }
        if matches!(x.dtype, I32 | I64) || x.dtype.width() == Some(8) {
            return search::unranked(self.plain(op, search::rankable(x)), x);
        }
        // The extreme of nothing must be that of the narrow type.
        let (wide, identity) = (self.plain(op, x.cast(I64)), extreme(x.net, x.dtype, !largest));
        if largest { wide.max(identity) } else { wide.min(identity) }.cast(x.dtype)
    }
}

/// TensorFlow starts at position 0 with the type's last finite number, and moves on only to something beyond it. So
/// NaN counts as that number, and so does the infinity past it.
pub fn arg_reduce(mut x: Wire<'_>, largest: bool, axis: usize) -> Wire<'_> {
    if x.dtype.is_float() {
        let start = extreme(x.net, x.dtype, !largest);
        x = start.unless(if largest { start.less(x) } else { x.less(start) }, x);
    }
    let call = search::rankable(x).call(if largest { "ArgMax" } else { "ArgMin" });
    call.set("axis", axis as i64).set("keepdims", false).gives(I64)
}

/// Along the first axis: the product of the rows before each one, and that of all.
pub fn running_product(x: Wire<'_>, rank: usize) -> (Wire<'_>, Wire<'_>) {
    let (form, ones) = (Form::ranked(x.dtype, rank - 1), x.like(1).expand(x.shape_from(1)));
    let results = x.net.run_loop((Some(x.size(0)), None), &[(ones, form.clone())], |turn, product| Turn {
        again: None,
        carried: vec![product[0] * x.gather(turn, 0)],
        scanned: vec![(product[0], form.clone())],
    });
    (results[1].reshape(x.shape()), results[0])
}

pub fn cumulative<'n>(site: &Site<'_, 'n>, reduce: Reduce, axis: usize, exclusive: bool, reverse: bool) -> Wire<'n> {
    let (x, rank) = (site.wire(0), site.rank(0));
    if reduce == Reduce::Sum {
        return x
            .call("CumSum")
            .with(site.net.int(axis as i64))
            .set("exclusive", exclusive)
            .set("reverse", reverse)
            .done();
    }
    let directed = |x: Wire<'n>| if reverse { x.reverse(0) } else { x };
    let rows = directed(x.move_axis(rank, axis, 0));
    let (before, _) = running_product(rows, rank);
    directed(if exclusive { before } else { before * rows }).move_axis(rank, 0, axis)
}

/// In float64, onnxruntime's own operator gives numbers beside an infinity, where all must be NaN.
pub fn log_softmax<'n>(site: &Site<'_, 'n>) -> Wire<'n> {
    let (x, last) = (site.wire(0), [site.rank(0) - 1]);
    let shifted = x - x.reduce("ReduceMax", &last, true);
    shifted - shifted.apply("Exp").reduce("ReduceSum", &last, true).apply("Log")
}
