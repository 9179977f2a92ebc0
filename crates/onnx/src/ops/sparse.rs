//! Sparse tensors, as their indices, values and shape.

use tfport_tensor::DType::{Bool, I64};

use super::{Site, indexing, layout, reduce, scatter, search, segments};
use crate::net::Wire;

pub fn to_dense<'n>(site: &Site<'_, 'n>, validate: bool) -> Wire<'n> {
    let [indices, shape, values, filler] = site.wires();
    let mut positions = indexing::flat_positions(indices, shape, site.ty(1).count());
    if validate {
        // Positions must rise, so they must not fall even after taking 1 off per entry.
        positions = positions.failing_if(segments::descents(positions - positions.size(0).iota()));
    }
    scatter::placed(filler, shape.reduce("ReduceProd", &[0], true), positions, values).reshape(shape)
}

pub fn reshape<'n>(site: &Site<'_, 'n>) -> [Wire<'n>; 2] {
    let [indices, from, wanted] = site.wires();
    // Hashed features have sizes near 2^63, which `ReduceProd` would round.
    let product = |sizes: Wire<'n>, operand: usize| match site.ty(operand).count() {
        Some(rank) => (0..rank as i64).fold(sizes.like(1), |product, axis| product * sizes.at(axis)),
        None => reduce::running_product(sizes, 1).1,
    };
    let to = wanted.unless(wanted.equals(-1), product(from.max(wanted.equals(0).any()), 1) / product(wanted.max(1), 2));
    let has_no_room = product(from, 1).equals(0) & indices.size(0).greater(0);
    let to = to.failing_if(!product(from, 1).equals(product(to, 2)) | has_no_room);
    let positions = indices.matmul(layout::strides(from, site.ty(1).count())).unsqueeze(1);
    let sizes = to.max(1);
    let quotients = positions / layout::strides(sizes, site.ty(2).count());
    // As in TensorFlow, an index outside the shape gives one outside the new shape: the first column does not wrap.
    let periods = sizes.unless(sizes.size(0).iota().equals(0), i64::MAX);
    let moved = quotients - quotients / periods * periods;
    if site.dims(1) != site.dims(2) {
        return [moved, to];
    }
    [indices.unless((!from.equals(to)).any(), moved), to]
}

pub fn fill_empty_rows<'n>(site: &Site<'_, 'n>) -> [Wire<'n>; 4] {
    let (net, [indices, values, shape, filler]) = (site.net, site.wires());
    let owners = indices.gather(net.int(0), 1);
    net.fail_if_any(owners.less(0) | shape.at(0).less_equal(owners), "a sparse index is outside the rows");
    let is_empty = scatter::placed(net.number(Bool, 1.0), shape.at(0), owners, net.zero(Bool).expand(owners.shape()));
    let empty_rows = shape.at(0).iota().compress(is_empty);
    let added = empty_rows.unsqueeze(1) * shape.size(0).iota().equals(0).cast(I64);
    let order = search::stable_order(net.concat(&[owners, empty_rows], 0));
    let moved = scatter::placed(net.int(0), order.size(0), order, order.size(0).iota());
    [
        net.concat(&[indices, added], 0).gather(order, 0),
        net.concat(&[values, filler.expand(empty_rows.shape())], 0).gather(order, 0),
        is_empty,
        moved.slice(0, 0, owners.size(0)),
    ]
}
