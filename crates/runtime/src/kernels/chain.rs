//! Several convolutions of float32 as one step, each of which has a constant filter.

use std::sync::Arc;

use itertools::izip;
use tfport_compute::{Filter, Layer, convolve_in_bands, is_worth_bands};
use tfport_ir::Origin;
use tfport_ir::op::{Unary, Window};
use tfport_tensor::{Constant, Sizes, Tensor};

use super::linear::Finish;
use super::window::{Geometry, constant_filter, convolve};
use super::{Cache, Call, product};
use crate::error::{KernelError, Result};
use crate::memory::Memory;

/// One of the convolutions.
#[derive(Clone)]
pub(crate) struct Link {
    pub window: Window,
    pub groups: usize,
    /// One that a product can apply.
    pub activation: Option<Unary>,
    /// How many operands follow its filter: a bias, and for the last link perhaps a residual.
    pub terms: usize,
    pub origin: Origin,
    pub cache: Arc<Cache>,
}

/// A link with the values of its operands.
pub(crate) struct Bound<'a> {
    pub link: &'a Link,
    pub filter: &'a Constant,
    /// The chain's input, and then the terms.
    pub inputs: Vec<&'a Tensor>,
}

impl Bound<'_> {
    fn call<'a>(&'a self, inputs: &'a [&'a Tensor]) -> Call<'a> {
        Call { inputs, in_place: Some(self.filter), constant: &|operand| operand == 1, cache: &self.link.cache }
    }

    fn blamed(&self, error: KernelError) -> KernelError {
        error.at(&self.link.origin)
    }
}

pub(crate) fn run(memory: &mut Memory, x: &Tensor, links: &[Bound<'_>]) -> Result<Tensor> {
    let mut geometries: Vec<Geometry> = Vec::new();
    for bound in links {
        let shape = geometries.last().map_or(x.shape(), |before| &before.shape);
        let geometry = Geometry::new(shape, bound.filter.shape(), &bound.link.window, bound.link.groups);
        geometries.push(geometry.map_err(|error| bound.blamed(error))?);
        // Bands need less, but whether a request is too large should not depend on how it is run.
        memory.admit_shape(&geometries[geometries.len() - 1].shape, size_of::<f32>())?;
    }
    let (last, inner) = geometries.split_last().expect("a chain has links");
    let has_work = !x.is_empty() && geometries.iter().all(|geometry| !geometry.shape.contains(&0));
    if has_work && inner.iter().any(|geometry| is_worth_bands(product(&geometry.shape[1..]))) {
        return in_bands(memory, x, links, &geometries, &last.shape);
    }
    let mut result = x.clone();
    for bound @ Bound { link, .. } in links {
        let inputs = [&[&result], &bound.inputs[1..]].concat();
        let next = convolve(memory, bound.call(&inputs), &link.window, link.groups, link.activation);
        memory.recycle(std::mem::replace(&mut result, next.map_err(|error| bound.blamed(error))?));
    }
    Ok(result)
}

fn in_bands(
    memory: &mut Memory,
    x: &Tensor,
    links: &[Bound<'_>],
    geometries: &[Geometry],
    shape: &Sizes,
) -> Result<Tensor> {
    let mut finishes = Vec::new();
    for (bound, geometry) in links.iter().zip(geometries) {
        let finish = Finish::new(memory, bound.call(&bound.inputs), &geometry.shape, bound.link.activation);
        finishes.push(finish.map_err(|error| bound.blamed(error))?);
    }
    let mut layers = Vec::new();
    for (bound, geometry, finish) in izip!(links, geometries, &finishes) {
        let call = bound.call(&bound.inputs);
        let filter = if geometry.is_depthwise() {
            Filter::Depthwise(constant_filter(memory, call)?.as_slice()?)
        } else {
            Filter::Packed(geometry.packing().of_constant(memory, call)?)
        };
        let Geometry { window, channels, outputs, .. } = *geometry;
        layers.push(Layer { window, channels, outputs, filter, epilogue: finish.epilogue()? });
    }
    let input = x.as_slice()?;
    memory.filled(shape, |out| {
        convolve_in_bands(&layers, input, out);
        Ok(())
    })
}
