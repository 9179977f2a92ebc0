//! Convolutions: plain, depthwise, separable and transposed.

use itertools::Itertools;
use tfport_ir::{Result, ensure};

use super::core::add_bias;
use super::{Table, activations, spatial_rank, with_channels_last};
use crate::call::{Arg, Call, Weights};
use crate::net::{Node, Val};
use crate::settings::Settings;

pub const LAYERS: Table = &[
    ("Conv1D Conv2D Conv3D", |call| finish(call, plain)),
    ("DepthwiseConv1D DepthwiseConv2D", |call| finish(call, depthwise)),
    ("SeparableConv1D SeparableConv2D", |call| finish(call, separable)),
    ("Conv1DTranspose Conv2DTranspose Conv3DTranspose", |call| finish(call, transposed)),
];

/// How a window slides over the spatial axes.
pub struct Sliding {
    pub strides: Vec<i64>,
    dilations: Vec<i64>,
    padding: Padding,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Padding {
    Valid,
    Same,
    /// All of it comes before the first step.
    Causal,
}

impl Sliding {
    pub fn of(settings: &Settings<'_>, rank: usize) -> Result<Self> {
        let padding = match settings.or("padding", "valid")?.to_ascii_lowercase().as_str() {
            "valid" => Padding::Valid,
            "same" => Padding::Same,
            "causal" if rank == 1 => Padding::Causal,
            _ => return Err(settings.refuse("padding")),
        };
        Ok(Self {
            strides: settings.sizes("strides", rank)?,
            dilations: settings.sizes("dilation_rate", rank)?,
            padding,
        })
    }

    /// One that keeps every size.
    pub fn unit(rank: usize) -> Self {
        Self { strides: vec![1; rank], dilations: vec![1; rank], padding: Padding::Same }
    }

    /// TensorFlow has no ops for one spatial axis, so a sequence becomes an image of one row.
    pub fn as_image<'a>(&self, x: Val<'a>, work: impl FnOnce(Val<'a>) -> Val<'a>) -> Val<'a> {
        if self.strides.len() == 1 { work(x.expand(1)).squeeze(1) } else { work(x) }
    }

    /// Adds the strides and the padding to the node of an image.
    pub fn describe<'a>(&self, node: Node<'a>) -> Node<'a> {
        node.attr("strides", per_axis(&self.strides))
            .attr("padding", if self.padding == Padding::Same { "SAME" } else { "VALID" })
    }

    fn kernel_of_image<'a>(&self, kernel: Val<'a>) -> Val<'a> {
        if self.strides.len() == 1 { kernel.expand(0) } else { kernel }
    }

    fn slide<'a>(&self, op: &str, x: Val<'a>, kernel: Val<'a>) -> Val<'a> {
        let reach = (kernel.size(0).unwrap_or(1) - 1).saturating_mul(self.dilations[0]);
        let x =
            if self.padding == Padding::Causal { x.with("Pad", x.net.pairs(&[[0, 0], [reach, 0], [0, 0]])) } else { x };
        self.as_image(x, |image| {
            let node = self.describe(x.net.node(op, &[image, self.kernel_of_image(kernel)]));
            let node = node.attr("dilations", per_axis(&self.dilations));
            match self.strides[..] {
                // TensorFlow's depthwise kernel wants equal strides.
                [stride] if op.starts_with("Depthwise") => node.attr("strides", per_axis(&[stride; 2])).one(),
                _ => node.one(),
            }
        })
    }

    pub fn convolve<'a>(&self, x: Val<'a>, kernel: Val<'a>) -> Val<'a> {
        self.slide(if self.strides.len() == 3 { "Conv3D" } else { "Conv2D" }, x, kernel)
    }
}

/// With a 1 for the batch, for the channels, and for the row that a sequence becomes.
pub fn per_axis(spatial: &[i64]) -> Vec<i64> {
    [&vec![1; 1 + usize::from(spatial.len() == 1)], spatial, &[1]].concat()
}

type Convolve = for<'a> fn(&Call<'a>, &Sliding, &mut Weights<'a>, Val<'a>) -> Result<Val<'a>>;

fn finish<'a>(call: &Call<'a>, convolve: Convolve) -> Result<Arg<'a>> {
    // The kernels have these sizes.
    call.settings.ignore(&["filters", "kernel_size", "groups", "depth_multiplier", "lora_rank", "lora_alpha"]);
    let sliding = Sliding::of(&call.settings, spatial_rank(call))?;
    let mut weights = call.weights();
    let y = with_channels_last(call, call.float_input()?, |x| {
        let y = convolve(call, &sliding, &mut weights, x)?;
        Ok(add_bias(y, weights.next_if(call.settings.or("use_bias", true)?, "bias", x)?))
    })?;
    Ok(activations::apply(call.layer.keras, &call.settings, "activation", y)?.into())
}

fn plain<'a>(_: &Call<'a>, sliding: &Sliding, weights: &mut Weights<'a>, x: Val<'a>) -> Result<Val<'a>> {
    Ok(sliding.convolve(x, weights.next("kernel", x)?))
}

fn depthwise<'a>(_: &Call<'a>, sliding: &Sliding, weights: &mut Weights<'a>, x: Val<'a>) -> Result<Val<'a>> {
    Ok(sliding.slide("DepthwiseConv2dNative", x, weights.next("depthwise_kernel", x)?))
}

fn separable<'a>(call: &Call<'a>, sliding: &Sliding, weights: &mut Weights<'a>, x: Val<'a>) -> Result<Val<'a>> {
    let filtered = depthwise(call, sliding, weights, x)?;
    Ok(Sliding::unit(spatial_rank(call)).convolve(filtered, weights.next("pointwise_kernel", x)?))
}

fn transposed<'a>(call: &Call<'a>, sliding: &Sliding, weights: &mut Weights<'a>, x: Val<'a>) -> Result<Val<'a>> {
    let rank = spatial_rank(call);
    let kernel = weights.next("kernel", x)?;
    let extra: Option<Vec<i64>> = call.settings.optional("output_padding")?;
    let is_sound =
        |extra: &Vec<i64>| [1, rank].contains(&extra.len()) && extra.iter().all(|size| (0..1 << 20).contains(size));
    ensure!(extra.as_ref().is_none_or(is_sound) && sliding.padding != Padding::Causal, "the padding is not valid");
    let size = |axis: usize| -> Result<Val<'a>> {
        let stride = sliding.strides[axis];
        let reach = (kernel.known_size(axis as i64)? - 1).saturating_mul(sliding.dilations[axis]).min(1 << 40) + 1;
        let last = match (extra.as_ref().map(|extra| extra[axis % extra.len()]), sliding.padding) {
            (None, Padding::Same) => stride,
            (None, _) => reach.max(stride),
            (Some(extra), Padding::Same) => reach % 2 + extra,
            (Some(extra), _) => reach + extra,
        };
        Ok(x.dim(axis as i64 + 1) * call.net.int(stride) + call.net.int(last - stride))
    };
    let spatial: Vec<_> = (0..rank).map(size).try_collect()?;
    let row = vec![call.net.int(1); usize::from(rank == 1)];
    let sizes = call.net.stack(&[vec![x.dim(0)], row, spatial, vec![kernel.dim(-2)]].concat(), 0);
    let op = if rank == 3 { "Conv3DBackpropInputV2" } else { "Conv2DBackpropInput" };
    Ok(sliding.as_image(x, |image| {
        let node = call.net.node(op, &[sizes, sliding.kernel_of_image(kernel), image]);
        sliding.describe(node).attr("dilations", per_axis(&sliding.dilations)).one()
    }))
}
