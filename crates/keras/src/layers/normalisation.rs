//! The layers that shift and scale by statistics, stored or computed.

use itertools::Itertools;
use serde_json::Value as Json;
use tfport_ir::{Result, ensure};
use tfport_tensor::DType;

use super::Table;
use crate::call::{Arg, Call, Weights};
use crate::net::Val;
use crate::ops::{literal, promoted};
use crate::unsupported;

pub const LAYERS: Table = &[
    ("BatchNormalization BatchNormalizationV1 BatchNormalizationV2 SyncBatchNormalization", batch),
    ("LayerNormalization", layer),
    ("RMSNormalization", root_mean_square),
    ("GroupNormalization", group),
    ("UnitNormalization", unit),
    ("Normalization", adapted),
];

/// The input in at least 32 bits, in which these layers compute whatever their type.
fn wide_input<'a>(call: &Call<'a>) -> Result<Val<'a>> {
    let x = call.unconverted_input()?;
    Ok(x.cast(promoted(x.dtype(), DType::F32)).masked_by(x.mask()))
}

/// Keras 2 gives back the type that it was given.
fn narrowed<'a>(call: &Call<'a>, y: Val<'a>) -> Result<Val<'a>> {
    Ok(y.cast(if call.is_keras_3() { call.dtype } else { call.unconverted_input()?.floating().dtype() }))
}

fn axes_of(call: &Call<'_>, x: Val<'_>) -> Result<Vec<i64>> {
    Ok(x.axes(&call.settings.or("axis", vec![-1])?)?.into_iter().sorted().dedup().collect())
}

/// A weight that has the `axes` of `x`, in a shape that broadcasts along the others.
fn spread<'a>(weight: Val<'a>, x: Val<'a>, axes: &[i64]) -> Result<Val<'a>> {
    if axes == [x.rank() - 1] && weight.rank() == 1 {
        return Ok(weight);
    }
    let size = |axis| if axes.contains(&axis) { x.known_size(axis) } else { Ok(1) };
    Ok(weight.reshape(&(0..x.rank()).map(size).collect::<Result<Vec<_>>>()?))
}

/// A layer's optional scale and offset.
struct Affine<'a> {
    gamma: Option<Val<'a>>,
    beta: Option<Val<'a>>,
}

impl<'a> Affine<'a> {
    fn read(call: &Call<'a>, weights: &mut Weights<'a>, x: Val<'a>, axes: &[i64]) -> Result<Self> {
        let mut read = |key, name| {
            let weight = weights.next_if(call.settings.or(key, true)?, name, x)?;
            weight.map(|weight| spread(weight, x, axes)).transpose()
        };
        Ok(Self { gamma: read("scale", "gamma")?, beta: read("center", "beta")? })
    }

    fn scaled(&self, x: Val<'a>) -> Val<'a> {
        self.gamma.map_or(x, |gamma| x * gamma)
    }

    fn shifted(&self, x: Val<'a>) -> Val<'a> {
        self.beta.map_or(x, |beta| x + beta)
    }
}

fn epsilon(call: &Call<'_>) -> Result<f64> {
    call.settings.or("epsilon", 1e-3)
}

fn batch<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    call.settings.ignore(&["momentum", "synchronized", "fused", "virtual_batch_size"]);
    call.settings.ignore(&["renorm", "renorm_clipping", "renorm_momentum"]);
    let x = wide_input(call)?;
    let axes = axes_of(call, x)?;
    let mut weights = call.weights();
    let affine = Affine::read(call, &mut weights, x, &axes)?;
    let mean = spread(weights.next("moving_mean", x)?, x, &axes)?;
    let variance = spread(weights.next("moving_variance", x)?, x, &axes)?;
    let factor = affine.scaled((variance + epsilon(call)?).op("Rsqrt"));
    let y = x * factor + affine.shifted(-mean * factor);
    Ok(narrowed(call, y)?.masked_by(call.mask(x)).into())
}

fn layer<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let x = wide_input(call)?;
    let axes = axes_of(call, x)?;
    let factor = (x.variance(&axes, true) + epsilon(call)?).op("Rsqrt");
    let y = if call.settings.flag("rms_scaling")? {
        // For all its name, it divides by the deviation.
        call.settings.ignore(&["scale", "center"]);
        x * factor * spread(call.weights().next("gamma", x)?, x, &axes)?
    } else {
        let affine = Affine::read(call, &mut call.weights(), x, &axes)?;
        affine.shifted((x - x.reduce("Mean", &axes, true)) * affine.scaled(factor))
    };
    Ok(narrowed(call, y)?.masked_by(x.mask()).into())
}

pub fn by_root_mean_square<'a>(x: Val<'a>, axes: &[i64], epsilon: f64) -> Val<'a> {
    x * (x.op("Square").reduce("Mean", axes, true) + epsilon).op("Rsqrt")
}

fn root_mean_square<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let x = call.float_input()?;
    let x = x.cast(promoted(x.dtype(), DType::F32));
    let y = by_root_mean_square(x, &axes_of(call, x)?, call.settings.or("epsilon", 1e-6)?);
    Ok((y * call.weights().next("scale", x)?).cast(call.dtype).into())
}

fn group<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let input = wide_input(call)?;
    let axis = call.settings.or("axis", -1)?;
    if axis < -1 || axis == 0 {
        return Err(call.settings.refuse("axis"));
    }
    if !call.is_keras_3() && call.mask(input).is_some() {
        return Err(unsupported("a mask on the input of Keras 2's GroupNormalization"));
    }
    let x = input.move_axis(axis, -1);
    let channels = x.known_size(-1)?;
    let groups = Some(call.settings.get("groups")?).filter(|&groups| groups != -1).unwrap_or(channels);
    ensure!(groups > 0 && channels % groups == 0, "{channels} channels do not make {groups} groups");
    let mut dims = x.dims();
    dims.splice(dims.len() - 1.., [call.net.int(groups), call.net.int(channels / groups)]);
    let grouped = x.reshape_to(&dims);
    let axes = (1..grouped.rank()).filter(|&axis| axis != grouped.rank() - 2).collect_vec();
    let factor = (grouped.variance(&axes, true) + epsilon(call)?).op("Rsqrt");
    let normal = ((grouped - grouped.reduce("Mean", &axes, true)) * factor).reshape_to(&x.dims());
    let affine = Affine::read(call, &mut call.weights(), x, &[x.rank() - 1])?;
    let y = affine.shifted(affine.scaled(normal)).move_axis(-1, axis);
    Ok(y.cast(call.dtype).masked_by(input.mask()).into())
}

fn unit<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let x = call.float_input()?;
    let floor = if call.is_from(6) { 1e-24 } else { 1e-12 };
    Ok(x.unit_length(&axes_of(call, x)?, floor).masked_by(x.mask()).into())
}

/// The statistics are in the config if they were given, and are weights if they were learnt.
fn adapted<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let x = call.float_input()?;
    let axes = x.axes(&call.settings.or("axis", Vec::new())?)?.into_iter().sorted().collect_vec();
    let sizes: Vec<_> = axes.iter().map(|&axis| x.known_size(axis)).try_collect()?;
    let mut weights = call.weights();
    let mut statistic = |name| {
        let values = match call.settings.optional::<&Json>(name)? {
            Some(given) => literal(call.net, given, x.dtype())?.with("BroadcastTo", call.net.ints(&sizes)),
            None => weights.next(name, x)?,
        };
        spread(values, x, &axes)
    };
    let mean = statistic("mean")?;
    let deviation = statistic("variance")?.op("Sqrt").with("Maximum", 1e-7);
    let y = if call.settings.flag("invert")? { mean + x * deviation } else { (x - mean) / deviation };
    Ok(y.masked_by(x.mask().filter(|_| call.is_keras_3())).into())
}
