//! Convolutions along one axis at most, as a matrix product for each cell of the filter.

use itertools::Itertools;
use tfport_ir::op::{Padding, Window};
use tfport_ir::{Node, Result};

use super::{Lowering, Val, needs_onnx};
use crate::plan::Term;

/// A wider filter is left to an ONNX file.
const WIDEST: usize = 16;

impl Lowering<'_> {
    pub(super) fn convolution(&mut self, node: &Node, x: &[Val], window: &Window) -> Result<Term> {
        let [images, Val::Known(filter)] = x else { return Err(needs_onnx()) };
        let (sizes, channels) = filter.shape().split_at(filter.shape().len() - 2);
        let Ok(wide) = sizes.iter().positions(|&size| size != 1).at_most_one() else { return Err(needs_onnx()) };
        let width = wide.map_or(1, |axis| sizes[axis]);
        if !(1..=WIDEST).contains(&width) {
            return Err(needs_onnx());
        }
        let mut images = self.number(images)?;
        let zero = self.plan.number(0.0);
        let mut moving = Vec::new();
        for (axis, &size) in sizes.iter().enumerate() {
            let is_padded = matches!(&window.padding, Padding::Explicit(pads) if pads[axis] != [0, 0]);
            if size == 1 && window.strides[axis] == 1 && !is_padded {
                continue;
            }
            let length = images.axes[axis + 1].extent.length().ok_or_else(needs_onnx)?;
            let places = node.types[0].dims()?[axis + 1].size().filter(|&places| places > 0).ok_or_else(needs_onnx)?;
            images = self.padded(&images, axis + 1, window.pads(axis, length, size), &zero)?;
            moving.push((axis, places));
        }
        let filter = filter.load()?;
        let last = images.rank() - 1;
        let mut sum = zero;
        for cell in 0..width {
            let mut seen = images.clone();
            for &(axis, places) in &moving {
                let start = if wide == Some(axis) { cell * window.dilations[axis] } else { 0 };
                seen = self.plan.slice(&seen, axis + 1, start as i64, window.strides[axis] as i64, places)?;
            }
            let weights = self.constant(&filter.window(cell * channels[0] * channels[1], channels).into())?;
            let product = self.plan.product(&seen.at(0, last + 2), &weights, last)?;
            sum = self.plan.binary(&product.with_axes((0..last).chain([last + 1])), "+", &sum)?;
        }
        Ok(sum)
    }
}
