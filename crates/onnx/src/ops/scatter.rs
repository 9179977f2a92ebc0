//! Primitives that place rows.

use itertools::Itertools;
use tfport_ir::op::{Binary, Reduce};
use tfport_tensor::DType::{self, I64};

use super::{Site, binary, indexing};
use crate::net::Wire;

/// `base` with `updates[i]` placed at, or combined into, row `rows[i]`. Without `reduce` the last one wins.
///
/// This is never `ScatterND`, which onnxruntime runs on several threads at once, losing updates to repeated rows.
pub fn rows<'n>(base: Wire<'n>, rank: usize, rows: Wire<'n>, updates: Wire<'n>, reduce: Option<Reduce>) -> Wire<'n> {
    let places = |rows: Wire<'n>, updates: Wire<'n>| {
        if rank > 1 { rows.as_column(rank).broadcast(updates.shape()) } else { rows }
    };
    let call = |base: Wire<'n>, rows, updates| base.call("ScatterElements").with(places(rows, updates)).data(updates);
    let Some(reduce) = reduce else { return call(base, rows, updates).done() };
    if base.dtype == DType::Bool {
        return self::rows(base.cast(DType::I32), rank, rows, updates, Some(reduce)).cast(DType::Bool);
    }
    let (name, since, combine) = match reduce {
        Reduce::Sum | Reduce::Mean => ("add", 16, Binary::Add),
        Reduce::Prod => ("mul", 16, Binary::Mul),
        Reduce::Min => ("min", 18, Binary::Min),
        Reduce::Max => ("max", 18, Binary::Max),
    };
    if base.net.opset >= since && base.dtype.is_float() && matches!(reduce, Reduce::Min | Reduce::Max) {
        // onnxruntime passes over a NaN, so those of the base are put back, and those of the updates are added.
        let nans = updates.like(0).unless(updates.is_nan(), f64::NAN);
        let extremes = base.widened(|base| call(base, rows, updates).set("reduction", name).done());
        return self::rows(extremes.unless(base.is_nan(), base), rank, rows, nans, Some(Reduce::Sum));
    }
    if base.net.opset >= since {
        return base.widened(|base| call(base, rows, updates).set("reduction", name).done());
    }
    base.net
        .note(format!("scattering by `{name}` is a loop over the rows, which is slow; opset {since} has an operator"));
    base.widened(|base| {
        base.net.repeat(rows.size(0), [base], Some(rank), |turn, [base]| {
            let (row, update) = (rows.gather(turn.flatten(), 0), updates.gather(turn.flatten(), 0));
            [call(base, row, binary::binary(combine, base.gather(row, 0), base.like(update))).done()]
        })[0]
    })
}

/// A vector of `count` copies of the scalar `filler`, but for `updates` at `positions`.
pub fn placed<'n>(filler: Wire<'n>, count: Wire<'n>, positions: Wire<'n>, updates: Wire<'n>) -> Wire<'n> {
    rows(filler.expand(count.flatten()), 1, positions, updates, None)
}

pub fn scatter_nd<'n>(site: &Site<'_, 'n>, reduce: Option<Reduce>) -> Wire<'n> {
    let [x, indices, updates] = site.wires();
    let depth = site.rank(0) + 1 - site.rank(2);
    if depth == 1 {
        return rows(x, site.rank(2), indexing::checked(site, 1).squeeze(1), updates, reduce);
    }
    let addressed = x.shape().slice(0, 0, depth as i64);
    let table = x.reshape(site.net.join(&[addressed.reduce("ReduceProd", &[0], true), x.shape_from(depth)]));
    rows(table, site.rank(2), indexing::flat_positions(indices, addressed, Some(depth)), updates, reduce)
        .reshape(x.shape())
}

pub fn stitch<'n>(site: &Site<'_, 'n>) -> Wire<'n> {
    let (net, all) = (site.net, site.all_wires());
    let (indices, parts) = all.split_at(all.len() / 2);
    let indices = net.concat(&indices.iter().map(|indices| indices.cast(I64)).collect_vec(), 0);
    let updates = net.concat(parts, 0);
    let count = indices.reduce("ReduceMax", &[0], true).max(-1) + 1;
    let zeros = net.zero(updates.dtype).expand(net.join(&[count, updates.shape_from(1)]));
    rows(zeros, site.rank(parts.len()), indices.guarded(), updates, None)
}
