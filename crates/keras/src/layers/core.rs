//! Dense layers, embeddings, and the layers that do something only in training.

use itertools::Itertools;
use tfport_ir::{Result, bail, ensure};
use tfport_tensor::DType;

use super::{Table, activations};
use crate::call::{Arg, Call, check_sizes};
use crate::net::Val;

pub const LAYERS: Table = &[
    ("Dense", dense),
    ("EinsumDense", einsum_dense),
    ("Embedding", embedding),
    ("Masking", masking),
    ("Identity", identity),
    ("Dropout AlphaDropout GaussianDropout GaussianNoise ActivityRegularization", only_in_training),
    ("SpatialDropout1D SpatialDropout2D SpatialDropout3D", only_in_training),
];

/// The classes that models of `keras.applications` define for themselves.
pub const OF_APPLICATIONS: Table = &[
    ("StochasticDepth", only_in_training),
    ("LayerScale", |call| {
        call.settings.ignore(&["init_values", "projection_dim"]);
        let x = call.input()?;
        Ok((x * call.weights().next("gamma", x)?).into())
    }),
    ("CustomScaleLayer", |call| {
        let [x, residual] = call.inputs()?[..] else { bail!("the layer takes two tensors") };
        Ok((x + residual * call.settings.get::<f64>("scale")?).into())
    }),
];

/// Keras adds a low-rank adaptation to the kernel when it saves.
fn check_plain_kernel(call: &Call<'_>) -> Result<()> {
    call.settings.ignore(&["lora_rank", "lora_alpha"]);
    call.settings.require_off(&["quantization_config"])
}

fn dense<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    check_plain_kernel(call)?;
    let x = call.float_input()?;
    let mut weights = call.weights();
    let kernel = weights.next("kernel", x)?;
    check_sizes(kernel, &[call.settings.size("units")?])?;
    let bias = weights.next_if(call.settings.or("use_bias", true)?, "bias", x)?;
    let y = add_bias(x.matmul(kernel), bias);
    Ok(activations::apply(call.layer.keras, &call.settings, "activation", y)?.masked_by(x.mask()).into())
}

pub fn add_bias<'a>(x: Val<'a>, bias: Option<Val<'a>>) -> Val<'a> {
    bias.map_or(x, |bias| x.with(if bias.rank() == 1 { "BiasAdd" } else { "AddV2" }, bias))
}

fn einsum_dense<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    check_plain_kernel(call)?;
    // The kernel has these sizes.
    call.settings.ignore(&["output_shape"]);
    let x = call.float_input()?;
    let mut weights = call.weights();
    let equation = call.settings.get::<&str>("equation")?.split_whitespace().join("");
    let y = call.net.einsum(&equation, &[x, weights.next("kernel", x)?]);
    let bias = weights.next_if(call.settings.optional::<&str>("bias_axes")?.is_some(), "bias", x)?;
    let y = bias.map_or(y, |bias| y + bias);
    Ok(activations::apply(call.layer.keras, &call.settings, "activation", y)?.into())
}

fn embedding<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    check_plain_kernel(call)?;
    call.settings.ignore(&["input_length"]);
    call.settings.require_off(&["sparse", "use_one_hot_matmul"])?;
    let ids = call.unconverted_input()?;
    let table = call.weights().stored("embeddings")?;
    check_sizes(table, &[call.settings.size("input_dim")?, call.settings.size("output_dim")?])?;
    ensure!(table.dtype().is_float(), "the embeddings are {}, not floats", table.dtype());
    let rows = if call.is_keras_3() { table.take(ids.indices(), 0) } else { table.gather(ids.indices(), 0) };
    // Early versions state the type of the ids.
    let rows = if call.dtype.is_float() { rows.cast(call.dtype) } else { rows };
    let mask = call.settings.flag("mask_zero")?.then(|| ids.with("NotEqual", 0.0));
    Ok(rows.masked_by(mask).into())
}

fn masking<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let x = call.input()?;
    let differs = x.with("NotEqual", call.settings.or("mask_value", 0.0)?);
    let mask = differs.reduce("Any", &[-1], false);
    let keeps = mask.expand(-1);
    let y = if call.is_keras_3() { keeps.choose(x, 0.0) } else { x * keeps.cast(x.dtype()) };
    Ok(y.masked_by(Some(mask)).into())
}

/// Only that of Keras 3 keeps the mask.
fn identity<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let pass = |x: Val<'a>| if call.is_keras_3() { x } else { x.op("Identity") };
    Ok(match call.first()? {
        Arg::Tensor(x) => pass(call.converted(x)).into(),
        several => several.tensors().into_iter().map(|x| pass(call.converted(x))).collect_vec().into(),
    })
}

fn only_in_training<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    call.settings.ignore(&["rate", "noise_shape", "stddev", "l1", "l2", "data_format", "drop_path_rate"]);
    let x = call.input()?;
    ensure!(x.dtype() != DType::String, "the layer takes numbers");
    Ok(x.into())
}
