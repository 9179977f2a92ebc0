//! Products and layer normalisation.

use tfport_ir::Op;
use tfport_ir::op::Unary;
use tfport_tensor::DType;

use super::{Site, unary};
use crate::net::Wire;

/// `LayerNormalization` came with this opset. Before it, onnxruntime fuses the formula, if it is spelt as it is here.
const LAYER_NORM_OPSET: u32 = 17;

pub fn matmul<'n>(site: &Site<'_, 'n>, transpose_a: bool, transpose_b: bool) -> Wire<'n> {
    let ([a, b], ranks) = (site.wires(), [site.rank(0), site.rank(1)]);
    if ranks == [2, 2] && a.dtype.is_float() && (transpose_a || transpose_b) {
        return a.call("Gemm").data(b).set("transA", transpose_a).set("transB", transpose_b).done();
    }
    let turned =
        |x: Wire<'n>, rank: usize, transposed| if transposed { x.move_axis(rank, rank - 1, rank - 2) } else { x };
    turned(a, ranks[0], transpose_a).matmul(turned(b, ranks[1], transpose_b))
}

pub fn dense<'n>(site: &Site<'_, 'n>, activation: Option<Unary>) -> Wire<'n> {
    let [x, weights] = site.wires();
    if let Some(bias) = site.optional(2)
        && let Some([depth, columns]) = sizes_if_narrow(site, activation)
    {
        let rows = x.reshape_to(&[-1, depth as i64]).call("Gemm").data(weights).data(bias).done();
        let shape = site.net.join(&[x.shape_part(0, site.rank(0) - 1), site.net.sizes(&[columns])]);
        return unary::activate(site, activation, rows).reshape(shape);
    }
    let product = match site.optional(2) {
        Some(bias) if site.rank(0) == 2 => x.call("Gemm").data(weights).data(bias).done(),
        Some(bias) => x.matmul(weights) + bias,
        None => x.matmul(weights),
    };
    unary::activate(site, activation, product)
}

/// The sizes of a ranker's narrow layer over a list. onnxruntime adds a bias to short rows slowly, unless that is part of
/// a `Gemm`. A transformer's layers must stay `MatMul` and `Add`, which is what its fusions look for.
fn sizes_if_narrow(site: &Site<'_, '_>, activation: Option<Unary>) -> Option<[usize; 2]> {
    const NARROW: usize = 128;
    let [depth, columns] = site.ty(1).sizes()?[..] else { return None };
    let joins_features = matches!(site.scope.graph.node(site.node.inputs[0].node).op, Op::Concat(_));
    let is_of_ranker = activation == Some(Unary::Relu) || columns == 1 || joins_features;
    let is_over_list = site.rank(0) > 2 && site.ty(0).dtype == DType::F32;
    (is_of_ranker && is_over_list && depth > 0 && (1..=NARROW).contains(&columns)).then_some([depth, columns])
}

pub fn layer_norm<'n>(site: &Site<'_, 'n>, epsilon: f32) -> Wire<'n> {
    let [x, scale, offset] = site.wires();
    if site.ty(1).count() == Some(0) {
        return x;
    }
    if site.net.opset >= LAYER_NORM_OPSET {
        return x.call("LayerNormalization").data(scale).data(offset).set("axis", -1).set("epsilon", epsilon).done();
    }
    // With `Pow`, onnxruntime fuses this, and then finds that it has no kernel for bfloat16.
    let can_fuse = x.dtype != DType::BF16;
    x.widened(|x| {
        let mean = |x: Wire<'n>| x.reduce("ReduceMean", &[site.rank(0) - 1], true);
        let centred = x - mean(x);
        let variance = mean(if can_fuse { centred.call("Pow").data(2).done() } else { centred * centred });
        centred / (variance + f64::from(epsilon)).apply("Sqrt") * scale + offset
    })
}
