//! Maxima and means, over windows or over all positions.

use itertools::Itertools;
use serde_json::Value as Json;
use tfport_ir::{Result, ensure};
use tfport_tensor::DType;

use super::convolution::{Sliding, per_axis};
use super::{Table, has_channels_first, spatial_rank, with_channels_last};
use crate::call::{Arg, Call};

pub const LAYERS: Table = &[
    ("MaxPooling1D MaxPooling2D", |call| windows(call, "MaxPool")),
    ("MaxPooling3D", |call| windows(call, "MaxPool3D")),
    ("AveragePooling1D AveragePooling2D", |call| windows(call, "AvgPool")),
    ("AveragePooling3D", |call| windows(call, "AvgPool3D")),
    ("GlobalMaxPooling1D GlobalMaxPooling2D GlobalMaxPooling3D", |call| global(call, "Max")),
    ("GlobalAveragePooling2D GlobalAveragePooling3D", |call| global(call, "Mean")),
    ("GlobalAveragePooling1D", mean_of_steps),
];

fn windows<'a>(call: &Call<'a>, op: &str) -> Result<Arg<'a>> {
    let rank = spatial_rank(call);
    let window = call.settings.sizes("pool_size", rank)?;
    let mut sliding = Sliding::of(&call.settings, rank)?;
    if call.settings.optional::<&Json>("strides")?.is_none() {
        sliding.strides.clone_from(&window);
    }
    let pool =
        |x| Ok(sliding.as_image(x, |image| sliding.describe(image.node(op)).attr("ksize", per_axis(&window)).one()));
    Ok(with_channels_last(call, call.input()?, pool)?.into())
}

fn spatial_axes(call: &Call<'_>) -> Result<Vec<i64>> {
    Ok((1 + i64::from(has_channels_first(call)?)..).take(spatial_rank(call)).collect_vec())
}

fn global<'a>(call: &Call<'a>, op: &str) -> Result<Arg<'a>> {
    let x = call.input()?;
    let x = if op == "Mean" && call.is_keras_3() { x.floating() } else { x };
    ensure!(x.rank() == spatial_rank(call) as i64 + 2, "the layer does not take a tensor of rank {}", x.rank());
    Ok(x.reduce(op, &spatial_axes(call)?, call.settings.flag("keepdims")?).into())
}

/// An example whose steps are all masked gives NaN, as in Keras.
fn mean_of_steps<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let x = call.input()?;
    let Some(mask) = call.mask(x) else { return global(call, "Mean") };
    let axes = spatial_axes(call)?;
    let keeps_axes = call.settings.flag("keepdims")?;
    let mask = mask.expand(3 - axes[0]);
    let mask = if call.is_keras_3() { mask.cast(DType::Bool) } else { mask };
    let counts = mask.cast(x.dtype());
    let kept = if call.is_keras_3() { mask.choose(x, 0.0) } else { x * counts };
    Ok((kept.reduce("Sum", &axes, keeps_axes) / counts.reduce("Sum", &axes, keeps_axes)).into())
}
