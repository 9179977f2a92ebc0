//! Convolutions and pooling. Inside this file, channels come first.

use itertools::{Itertools, izip};
use tfport_ir::Dim;
use tfport_ir::op::{Padding, Pool, Unary, Window};

use super::channels::{to_first, to_last};
use super::segments::extreme;
use super::{Site, unary};
use crate::net::{Call, Form, Wire};

/// The cells before and after each axis, unless they depend on a size that is not known.
fn known_pads(window: &Window, space: &[Dim], filter: &[Dim]) -> Option<Vec<[usize; 2]>> {
    let pads = |axis: usize| match &window.padding {
        Padding::Explicit(pads) => Some(pads[axis]),
        // With a stride of 1, every size gives the same padding.
        Padding::Same => Some(window.pads(
            axis,
            space[axis].size().or((window.strides[axis] == 1).then_some(1))?,
            filter[axis].size()?,
        )),
    };
    (0..window.strides.len()).map(pads).collect()
}

/// All the cells before, then all those after.
fn listed(pads: &[[usize; 2]]) -> Vec<usize> {
    (0..2).flat_map(|side| pads.iter().map(move |pads| pads[side])).collect()
}

/// The cells before and after, as vectors, from vectors of the spatial sizes and of the filter's.
fn computed_pads<'n>(window: &Window, space: Wire<'n>, filter: Wire<'n>) -> [Wire<'n>; 2] {
    let net = space.net;
    if let Padding::Explicit(pads) = &window.padding {
        return [0, 1].map(|side| net.sizes(&pads.iter().map(|pads| pads[side]).collect_vec()));
    }
    let strides = net.sizes(&window.strides);
    let total = ((space - 1) / strides * strides + (filter - 1) * net.sizes(&window.dilations) + 1 - space).max(0);
    [total / 2, total - total / 2]
}

fn padded<'n>(x: Wire<'n>, [before, after]: [Wire<'n>; 2], filler: Wire<'n>) -> Wire<'n> {
    let none = x.net.ints(&[0, 0]);
    x.call("Pad").with(x.net.concat(&[none, before, none, after], 0)).data(filler).done()
}

fn moving<'n>(call: Call<'n>, window: &Window) -> Call<'n> {
    let call = call.set("strides", &window.strides[..]);
    if window.dilations.iter().all(|&dilation| dilation == 1) {
        call
    } else {
        call.set("dilations", &window.dilations[..])
    }
}

/// The filter with its last two axes first and swapped, and the sizes of the others.
fn filter<'n>(site: &Site<'_, 'n>, axes: usize) -> (Wire<'n>, Wire<'n>) {
    let filter = site.wire(1).transpose_weight(&[axes + 1, axes].into_iter().chain(0..axes).collect_vec());
    (filter, filter.shape_from(2))
}

pub fn conv<'n>(site: &Site<'_, 'n>, window: &Window, groups: usize, activation: Option<Unary>) -> Wire<'n> {
    let (rank, axes) = (site.rank(0), window.strides.len());
    let (x, (filter, cells)) = (to_first(site.wire(0), rank), filter(site, axes));
    let convolved = || {
        let call = match known_pads(window, &site.dims(0)[1..], site.dims(1)) {
            Some(pads) => x.call("Conv").set("pads", &listed(&pads)[..]),
            None => padded(x, computed_pads(window, x.shape_from(2), cells), x.like(0)).call("Conv"),
        };
        let call = moving(call, window).data(filter).all_data(site.optional(2)).set("group", groups as i64);
        unary::activate(site, activation, call.done())
    };
    to_last(unless_empty(site, window, [x, cells, filter.size(0)], &convolved), rank)
}

/// `slide`, unless the window has no position at all, as on an empty history. onnxruntime fails on that.
///
/// This is for sequences, which have one axis of any length. In a net for images of any size, a branch around each
/// layer would keep onnxruntime from fusing them, and an image without pixels still fails.
fn unless_empty<'n>(
    site: &Site<'_, 'n>,
    window: &Window,
    [x, cells, channels]: [Wire<'n>; 3],
    slide: &dyn Fn() -> Wire<'n>,
) -> Wire<'n> {
    let (net, axes) = (site.net, window.strides.len());
    let space = &site.result().shape.as_deref().expect("the operand has a rank")[1..=axes];
    if space.iter().filter(|size| size.known().is_none_or(|size| size == 0)).count() != 1 {
        return slide();
    }
    let strides = net.sizes(&window.strides);
    let room = match &window.padding {
        Padding::Same => x.shape_from(2) + strides - 1,
        Padding::Explicit(pads) => {
            let added = net.sizes(&pads.iter().map(|[before, after]| before + after).collect_vec());
            x.shape_from(2) + added + strides - 1 - (cells - 1) * net.sizes(&window.dilations)
        }
    };
    // A window that is much too large gives a negative number here, and fails in the operator.
    let positions = room / strides;
    let is_empty = positions.reduce("ReduceMin", &[0], false).equals(0);
    net.branch(is_empty, &[Form::ranked(x.dtype, axes + 2)], &|is_empty| {
        vec![if is_empty { x.like(0).expand(net.join(&[x.size(0), channels, positions])) } else { slide() }]
    })[0]
}

pub fn conv_transpose<'n>(site: &Site<'_, 'n>, window: &Window) -> Wire<'n> {
    let (rank, axes) = (site.rank(0), window.strides.len());
    let (filter, cells) = filter(site, axes);
    let call = moving(to_first(site.wire(0), rank).call("ConvTranspose").data(filter), window);
    let result = match known_trim(site, window) {
        Some((pads, extra)) => call.set("pads", &listed(&pads)[..]).set("output_padding", &extra[..]).done(),
        None => {
            // The last window may end up to a stride before the result does.
            let (whole, space) = (call.done(), site.wire(2));
            let [before, _] = computed_pads(window, space, cells);
            let grown = padded(whole, [site.net.ints(&vec![0; axes]), site.net.sizes(&window.strides)], whole.like(0));
            let axes = site.net.sizes(&(2..rank).collect_vec());
            grown.call("Slice").with(before).with(before + space).with(axes).done()
        }
    };
    to_last(result, rank)
}

/// What to cut from both ends of all that a transposed convolution reaches, and what to add after it.
fn known_trim(site: &Site<'_, '_>, window: &Window) -> Option<(Vec<[usize; 2]>, Vec<usize>)> {
    let (space, filter) = (&site.result().shape.as_ref()?[1..], site.dims(1));
    let trim = |(axis, [before, _]): (usize, [usize; 2])| {
        let last_start = site.dims(0)[axis + 1].size()?.checked_sub(1)? * window.strides[axis];
        let reached = last_start + filter[axis].size()?.checked_sub(1)? * window.dilations[axis] + 1;
        let end = before + space[axis].size()?;
        Some(([before, reached.saturating_sub(end)], end.saturating_sub(reached)))
    };
    known_pads(window, space, filter)?.into_iter().enumerate().map(trim).collect()
}

pub fn pool<'n>(site: &Site<'_, 'n>, pool: Pool, sizes: &[usize], window: &Window) -> Wire<'n> {
    let (net, rank) = (site.net, site.rank(0));
    let x = to_first(site.wire(0), rank);
    let call = |x: Wire<'n>| {
        moving(x.call(if pool == Pool::Max { "MaxPool" } else { "AveragePool" }), window).set("kernel_shape", sizes)
    };
    let pads = known_pads(window, &site.dims(0)[1..], &sizes.iter().map(|&size| size.into()).collect_vec());
    // onnxruntime wants less padding than the window has cells.
    let pads = pads.filter(|pads| izip!(pads, sizes).all(|(pads, size)| pads.iter().all(|pad| pad < size)));
    let amounts = computed_pads(window, x.shape_from(2), net.sizes(sizes));
    let pooled = || match (&pads, pool) {
        (Some(pads), _) => call(x).set("pads", &listed(pads)[..]).done(),
        (None, Pool::Max) => call(padded(x, amounts, lowest(x))).done(),
        (None, Pool::Average) => {
            let ones = x.like(1).expand(net.join(&[net.ints(&[1, 1]), x.shape_from(2)]));
            call(padded(x, amounts, x.like(0))).done() / call(padded(ones, amounts, x.like(0))).done()
        }
    };
    to_last(unless_empty(site, window, [x, net.sizes(sizes), x.size(1)], &pooled), rank)
}

fn lowest(x: Wire<'_>) -> Wire<'_> {
    if x.dtype.is_float() { x.like(f64::NEG_INFINITY) } else { extreme(x.net, x.dtype, false) }
}
