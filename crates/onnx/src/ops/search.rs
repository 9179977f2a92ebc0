//! Primitives that rank elements or look for them.

use tfport_tensor::DType::{F32, F64, I32, I64, U64};

use super::Site;
use crate::net::Wire;

/// Up to this many boundaries are all compared at once; more are bisected.
const COMPARED: usize = 64;

/// Numbers in the same order, of a type that onnxruntime can rank.
pub fn rankable(x: Wire<'_>) -> Wire<'_> {
    if x.dtype == U64 { (x + i64::MIN).cast(I64) } else { x }
}

/// The inverse of [`rankable`].
pub fn unranked<'n>(x: Wire<'n>, like: Wire<'n>) -> Wire<'n> {
    if like.dtype == U64 { x.cast(U64) + i64::MIN } else { x }
}

/// The distinct values, the first position of each, and each element's position among them.
fn distinct(x: Wire<'_>) -> [Wire<'_>; 3] {
    let (values, [firsts, positions]) = x.call("Unique").set("sorted", false).done_with_indices();
    [values, firsts, positions]
}

pub fn unique(x: Wire<'_>) -> [Wire<'_>; 2] {
    if !x.dtype.is_float() {
        let [values, _, positions] = distinct(x);
        return [values, positions];
    }
    // Every NaN is distinct in TensorFlow, and equal to everything in onnxruntime.
    let [_, _, classes] = distinct(x.unless(x.is_nan(), 0));
    let [_, firsts, positions] = distinct(classes.unless(x.is_nan(), -x.size(0).iota() - 1));
    [x.gather(firsts, 0), positions]
}

pub fn top_k<'n>(site: &Site<'_, 'n>) -> [Wire<'n>; 2] {
    let [x, k] = site.wires();
    if site.known(1) == Some(0) {
        // ONNX's checker wants a positive `k`.
        let none = x.slice(site.rank(0) - 1, 0, 0);
        return [none, none.cast(I64)];
    }
    let (values, [positions]) = rankable(x).call("TopK").with(k.flatten()).done_with_indices();
    [unranked(values, x), positions]
}

/// The positions that put a vector in order. Equal elements keep theirs.
pub fn stable_order(x: Wire<'_>) -> Wire<'_> {
    x.call("TopK").with(x.shape()).set("largest", false).done_with_indices::<1>().1[0]
}

/// For each of `values [b, m]`, how many elements at the start of its row of `sorted [b, n]` come before it.
fn bisect<'n>(sorted: Wire<'n>, values: Wire<'n>, is_before: &dyn Fn(Wire<'n>) -> Wire<'n>) -> Wire<'n> {
    let (net, size) = (sorted.net, sorted.size(1));
    let turns = ((size.cast(F64) + 1).apply("Log") / std::f64::consts::LN_2 + 1).cast(I64).min(size);
    let zeros = net.int(0).expand(values.shape());
    net.repeat(turns, [zeros, zeros + size], Some(2), |_, [low, high]| {
        let middle = (low + high) / 2;
        let before = is_before(sorted.call("GatherElements").with(middle.min(size - 1)).set("axis", 1).done());
        [low.unless(before, (middle + 1).min(high)), middle.unless(before, high)]
    })[0]
}

pub fn search_sorted<'n>(site: &Site<'_, 'n>, right: bool) -> Wire<'n> {
    let [sorted, values] = site.wires();
    bisect(sorted, values, &|element| if right { !values.less(element) } else { element.less(values) })
}

pub fn bucketize<'n>(site: &Site<'_, 'n>) -> Wire<'n> {
    let [x, boundaries] = site.wires();
    // As in C++, an integer is compared as a float, and a boundary as a double.
    let x = if x.dtype == F64 { x } else { x.cast(F32) };
    match site.ty(1).count() {
        Some(count @ 1..=COMPARED) => {
            let above = x.unsqueeze_last().less(boundaries).cast(I32);
            above.like(count as i64) - above.call("ReduceSum").with(site.net.ints(&[-1])).set("keepdims", false).done()
        }
        _ => {
            let values = x.flatten().unsqueeze(0);
            bisect(boundaries.unsqueeze(0), values, &|boundary| !values.less(boundary)).reshape(x.shape()).cast(I32)
        }
    }
}

pub fn non_max_suppression<'n>(site: &Site<'_, 'n>) -> Wire<'n> {
    let [boxes, scores, most, overlap, score] = site.wires();
    let call = boxes.unsqueeze(0).call("NonMaxSuppression").with(scores.unsqueeze_all(&[0, 1]));
    call.with(most.flatten()).with(overlap.flatten()).with(score.flatten()).gives(I64).gather(site.net.int(2), 1)
}
