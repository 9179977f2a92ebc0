//! Products and layer normalisation.

use tfport_ir::op::Unary;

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
    let product = match site.optional(2) {
        Some(bias) if site.rank(0) == 2 => x.call("Gemm").data(weights).data(bias).done(),
        Some(bias) => x.matmul(weights) + bias,
        None => x.matmul(weights),
    };
    unary::activate(site, activation, product)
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
    let can_fuse = x.dtype != tfport_tensor::DType::BF16;
    x.widened(|x| {
        let mean = |x: Wire<'n>| x.reduce("ReduceMean", &[site.rank(0) - 1], true);
        let centred = x - mean(x);
        let variance = mean(if can_fuse { centred.call("Pow").data(2).done() } else { centred * centred });
        centred / (variance + f64::from(epsilon)).apply("Sqrt") * scale + offset
    })
}
