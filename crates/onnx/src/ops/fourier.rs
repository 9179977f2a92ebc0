//! The Fourier transform.

use std::f64::consts::TAU;

use tfport_tensor::DType::F64;

use super::Site;
use crate::net::Wire;

/// The first opset that has `DFT`.
const DFT_OPSET: u32 = 17;
/// Up to this length, onnxruntime's matrix products are quicker than its `DFT`, and their tables are small.
const SHORT: i64 = 512;

/// The real and the imaginary part.
pub fn transform<'n>(site: &Site<'_, 'n>, inverse: bool) -> [Wire<'n>; 2] {
    if site.net.opset < DFT_OPSET || site.known(1).is_some_and(|period| period <= SHORT) {
        by_products(site, inverse)
    } else {
        by_dft(site, inverse)
    }
}

fn by_products<'n>(site: &Site<'_, 'n>, inverse: bool) -> [Wire<'n>; 2] {
    let [real, period, count] = site.wires();
    let last = site.rank(0) - 1;
    let width = site.dims(0)[last].known().map_or_else(|| real.size(last), |width| site.net.int(width));
    let period = period.max(1);
    let steps = (width.iota().unsqueeze_last() * count.iota()).call("Mod").data(period).done();
    let angles = steps.cast(F64) / period.cast(F64) * if inverse { TAU } else { -TAU };
    let [cos, sin] = [super::unary::cos(angles), angles.apply("Sin")].map(|wave| wave.cast(real.dtype));
    match site.optional(3) {
        Some(imaginary) => [real.matmul(cos) - imaginary.matmul(sin), real.matmul(sin) + imaginary.matmul(cos)],
        None => [real.matmul(cos), real.matmul(sin)],
    }
}

/// In float64, since onnxruntime loses most of a float32's digits at lengths that are no power of two.
fn by_dft<'n>(site: &Site<'_, 'n>, inverse: bool) -> [Wire<'n>; 2] {
    let [real, period, count] = site.wires();
    let net = site.net;
    let last = site.rank(0) - 1;
    let outer = real.shape().slice(0, 0, last as i64);
    let rows = (0..last).fold(net.int(1), |rows, axis| rows * real.size(axis));
    let width = real.size(last);
    let as_points = |part: Wire<'n>| part.cast(F64).reshape(net.join(&[rows, width, net.int(1)]));
    let parts: Vec<_> = [Some(real), site.optional(3)].into_iter().flatten().map(as_points).collect();
    // `DFT` takes no empty tensor, so there is always a row, and it is padded here.
    let spare = [rows.max(1) - rows, period.max(1) - width, net.int(2 - parts.len() as i64)];
    let amounts = net.join(&[net.ints(&[0; 3]), net.join(&spare)]);
    // The axis is 1 by default in every opset.
    let spectrum = net.concat(&parts, 2).call("Pad").with(amounts).done().call("DFT").set("inverse", inverse).done();
    let spectrum = spectrum.slice(0, 0, rows).slice(1, 0, count);
    // ONNX's inverse divides by the length.
    let spectrum = if inverse { spectrum * period.max(1).cast(F64) } else { spectrum };
    [0, 1].map(|part| spectrum.slice(2, part, part + 1).reshape(net.join(&[outer, count])).cast(real.dtype))
}
