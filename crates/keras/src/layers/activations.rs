//! Activations: by name, as layers, and as ops.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use serde_json::Value as Json;
use tfport_ir::Result;
use tfport_tensor::DType;

use super::Table;
use crate::call::{Arg, Call, compute_dtype};
use crate::net::Val;
use crate::settings::Settings;
use crate::tree::{NO_SETTINGS, is_keras_module};
use crate::{Keras, json, unsupported};

pub const LAYERS: Table = &[
    ("Activation ReLU LeakyReLU ELU ThresholdedReLU", |call| {
        let x = call.input()?;
        Ok(of_layer(call.layer.keras, call.layer.class, &call.settings, x)?.masked_by(x.mask()).into())
    }),
    ("PReLU", parametric),
    ("Softmax", softmax),
];

/// Applies the activation that the setting `key` names. It may also be a saved function, or a layer without weights.
pub fn apply<'a>(keras: Keras, settings: &Settings<'a>, key: &str, x: Val<'a>) -> Result<Val<'a>> {
    let Some(saved) = settings.optional::<&Json>(key)? else { return Ok(x) };
    let defaults = Settings::new(&NO_SETTINGS);
    // Keras 3 saves the user's functions as if they were Python's own, and Keras 2 saves TensorFlow's so.
    let is_known = |module| is_keras_module(module) || keras == Keras::Two && module == "builtins";
    match (saved, &saved["config"]) {
        (Json::String(name), _) => named(keras, name, &defaults, x),
        _ if !saved["module"].as_str().is_none_or(is_known) => Err(settings.refuse(key)),
        (_, Json::String(name)) => named(keras, name, &defaults, x),
        (_, Json::Object(config)) => {
            let settings = Settings::new(config);
            let x = x.cast(compute_dtype(&settings)?);
            let y = of_layer(keras, json::class_of(saved), &settings, x)?;
            settings.check_all_read().map(|()| y)
        }
        _ => Err(settings.refuse(key)),
    }
}

fn of_layer<'a>(keras: Keras, class: &str, settings: &Settings<'a>, x: Val<'a>) -> Result<Val<'a>> {
    Ok(match class {
        "Activation" => apply(keras, settings, "activation", x)?,
        "ReLU" => relu(settings, x)?,
        "LeakyReLU" => leaky(x, settings.or("negative_slope", settings.or("alpha", 0.3)?)?),
        "ELU" => named(keras, "elu", settings, x)?,
        "ThresholdedReLU" => x * x.with("Greater", settings.or("theta", 1.0)?).cast(x.dtype()),
        "Softmax" => softmax_over(x, &settings.or("axis", vec![-1])?),
        _ => return Err(unsupported(format_args!("the layer `{class}` as an activation"))),
    })
}

/// A function of `keras.activations`, `keras.ops` or `tf.nn`, with the parameters that `settings` has.
pub fn named<'a>(keras: Keras, name: &str, settings: &Settings<'a>, x: Val<'a>) -> Result<Val<'a>> {
    if name == "linear" {
        return Ok(x);
    }
    let x = if name.starts_with("relu") { x } else { x.floating() };
    let hard_sigmoid = || (x + 3.0).op("Relu6") / 6.0;
    Ok(match name {
        "relu" => x.op("Relu"),
        "relu6" => x.op("Relu6"),
        "selu" => x.op("Selu"),
        "sigmoid" => x.op("Sigmoid"),
        "tanh" => x.op("Tanh"),
        "softplus" => x.op("Softplus"),
        "softsign" => x.op("Softsign"),
        "exponential" => x.op("Exp"),
        "softmax" | "softmax_v2" => x.along("Softmax", settings.axis_or_last(keras)?),
        "log_softmax" | "log_softmax_v2" => x.along("LogSoftmax", settings.axis_or_last(keras)?),
        "leaky_relu" => leaky(x, settings.or("negative_slope", settings.or("alpha", 0.2)?)?),
        "elu" => match settings.or("alpha", 1.0)? {
            1.0 => x.op("Elu"),
            alpha => x.with("Greater", 0.0).choose(x, x.op("Elu") * alpha),
        },
        "gelu" => gelu(x, settings.flag("approximate")?),
        "silu" | "swish" => x * x.op("Sigmoid"),
        "mish" => x * x.op("Softplus").op("Tanh"),
        // Keras 3 changed the slope.
        "hard_sigmoid" if keras == Keras::Two => (x * 0.2 + 0.5).clip(0.0, 1.0),
        "hard_sigmoid" => hard_sigmoid(),
        "hard_silu" | "hard_swish" => x * hard_sigmoid(),
        "hard_tanh" => x.clip(-1.0, 1.0),
        "log_sigmoid" => -(-x).op("Softplus"),
        "tanh_shrink" => x - x.op("Tanh"),
        "celu" => {
            let alpha = settings.or("alpha", 1.0)?;
            x.with("Maximum", 0.0) + (x.with("Minimum", 0.0) / alpha).op("Expm1") * alpha
        }
        "glu" => {
            let axis = settings.or("axis", -1)?;
            let [value, gate] = x.move_axis(axis, -1).split();
            (value * gate.op("Sigmoid")).move_axis(-1, axis)
        }
        "hard_shrink" => x.op("Abs").with("Greater", settings.or("threshold", 0.5)?).choose(x, 0.0),
        "soft_shrink" => {
            let threshold: f64 = settings.or("threshold", 0.5)?;
            let below = x.with("Less", -threshold).choose(x + threshold, 0.0);
            x.with("Greater", threshold).choose(x - threshold, below)
        }
        "sparse_plus" => x.with("Less", 1.0).choose((x + 1.0).op("Relu").op("Square") * 0.25, x),
        "sparse_sigmoid" => ((x + 1.0) * 0.5).clip(0.0, 1.0),
        "squareplus" => (x + (x.op("Square") + settings.or("b", 4.0)?).op("Sqrt")) / 2.0,
        _ => return Err(unsupported(format_args!("the activation `{name}`"))),
    })
}

fn leaky(x: Val<'_>, slope: f64) -> Val<'_> {
    x.floating().node("LeakyRelu").attr("alpha", slope as f32).one()
}

fn gelu(x: Val<'_>, is_approximate: bool) -> Val<'_> {
    if is_approximate {
        x * 0.5 * (((x + x.with("Pow", 3.0) * 0.044715) * (2.0 / PI).sqrt()).op("Tanh") + 1.0)
    } else {
        x * 0.5 * (-x * FRAC_1_SQRT_2).op("Erfc")
    }
}

fn relu<'a>(settings: &Settings<'a>, x: Val<'a>) -> Result<Val<'a>> {
    let ceiling: Option<f64> = settings.optional("max_value")?;
    let slope = settings.or("negative_slope", 0.0)?;
    let threshold = settings.or("threshold", 0.0)?;
    if slope != 0.0 && threshold == 0.0 && ceiling.is_none() {
        return Ok(leaky(x, slope));
    }
    let positive = if threshold == 0.0 { x.op("Relu") } else { x.with("Greater", threshold).choose(x, 0.0) };
    let positive = match ceiling {
        Some(6.0) if threshold == 0.0 => x.op("Relu6"),
        Some(ceiling) => positive.clip(0.0, ceiling),
        None => positive,
    };
    Ok(if slope == 0.0 { positive } else { positive - (-x + threshold).op("Relu") * slope })
}

fn parametric<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    // The weight has size 1 on these.
    call.settings.ignore(&["shared_axes"]);
    let x = call.input()?;
    let slopes = call.weights().next("alpha", x)?;
    Ok((x.op("Relu") - slopes * (-x).op("Relu")).masked_by(x.mask()).into())
}

fn softmax_over<'a>(x: Val<'a>, axes: &[i64]) -> Val<'a> {
    if let [axis] = axes { x.along("Softmax", *axis) } else { (x - x.log_sum_exp(axes, true)).op("Exp") }
}

/// How a softmax leaves scores out. They differ where a row has none left.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Masking {
    /// Adds a large negative number to them.
    Lower,
    /// Puts that number in their place.
    Replace,
    /// Also makes their results 0.
    Zero,
}

pub fn masked_softmax<'a>(x: Val<'a>, axes: &[i64], mask: Option<Val<'a>>, masking: Masking) -> Val<'a> {
    let Some(mask) = mask else { return softmax_over(x, axes) };
    let large = if x.dtype() == DType::F16 { -65504.0 } else { -1e9 };
    if masking == Masking::Lower {
        return softmax_over(x + (x.number(1.0) - mask.cast(x.dtype())) * large, axes);
    }
    let keeps = if mask.dtype().is_float() { mask.with("Greater", 0.5) } else { mask.cast(DType::Bool) };
    let shares = softmax_over(keeps.choose(x, large), axes);
    if masking == Masking::Zero { keeps.choose(shares, 0.0) } else { shares }
}

fn softmax<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let x = call.float_input()?;
    let masking = match call.settings.flag("robust_masking")? {
        _ if call.is_from(10) => Masking::Zero,
        true => Masking::Replace,
        false => Masking::Lower,
    };
    let mask = call.argument(1, "").map(|mask| mask.tensor()).transpose()?.or(call.mask(x));
    Ok(masked_softmax(x, &call.settings.or("axis", vec![-1])?, mask, masking).masked_by(mask).into())
}
