//! The preprocessing layers for images.

use serde_json::Value as Json;
use tfport_ir::Result;

use super::{Table, with_channels_last};
use crate::call::{Arg, Call};
use crate::net::Val;
use crate::ops::literal;
use crate::unsupported;

pub const LAYERS: Table = &[
    ("Rescaling", rescale),
    ("Resizing", resizing),
    ("CenterCrop", centre_crop),
    ("RandomFlip RandomRotation RandomZoom RandomTranslation RandomContrast RandomBrightness", augmentation),
    ("RandomHeight RandomWidth RandomHue RandomSaturation RandomSharpness RandomShear RandomGrayscale", augmentation),
    ("RandomInvert RandomErasing RandomGaussianBlur RandomPerspective RandomColorJitter", augmentation),
];

/// It changes an image only in training, so none of its settings matters.
fn augmentation<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    call.settings.ignore_all();
    Ok(call.float_input()?.into())
}

fn rescale<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let x = call.float_input()?;
    let numbers = |key| literal(call.net, call.settings.get::<&Json>(key)?, x.dtype());
    let y = x * numbers("scale")? + numbers("offset")?;
    Ok(y.masked_by(x.mask().filter(|_| call.is_keras_3())).into())
}

/// As `tf.image.resize` without antialiasing.
pub fn resize<'a>(images: Val<'a>, size: Val<'a>, method: &str) -> Result<Val<'a>> {
    let op = match method {
        "nearest" => "ResizeNearestNeighbor",
        "bilinear" => "ResizeBilinear",
        "bicubic" => "ResizeBicubic",
        "area" => return Ok(images.with("ResizeArea", size)),
        _ => return Err(unsupported(format_args!("the interpolation `{method}`"))),
    };
    Ok(images.net.node(op, &[images, size]).attr("half_pixel_centers", true).one())
}

fn target_size(call: &Call<'_>) -> Result<[i64; 2]> {
    Ok([call.settings.size("height")?, call.settings.size("width")?])
}

fn middle<'a>(images: Val<'a>, size: [i64; 2]) -> Result<Val<'a>> {
    (1..).zip(size).try_fold(images, |images, (axis, kept)| {
        let start = (images.known_size(axis)? - kept) / 2;
        Ok(images.slice(axis, start, Some(start + kept)))
    })
}

/// The largest part in the middle that has the proportions of the target.
fn in_proportion(images: Val<'_>, [height, width]: [i64; 2]) -> Result<Val<'_>> {
    let own = [images.known_size(1)?, images.known_size(2)?];
    let scaled = |size: i64, by: i64, over: i64| (size.saturating_mul(by) as f32 / over as f32) as i64;
    middle(images, [scaled(own[1], height, width).min(own[0]).max(1), scaled(own[0], width, height).min(own[1]).max(1)])
}

fn resizing<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    call.settings.require_off(&["pad_to_aspect_ratio", "antialias"])?;
    call.settings.ignore(&["fill_mode", "fill_value", "bounding_box_format"]);
    let size = target_size(call)?;
    let y = with_channels_last(call, call.float_input()?, |x| {
        let x = if call.settings.flag("crop_to_aspect_ratio")? { in_proportion(x, size)? } else { x };
        resize(x, call.net.ints(&size), call.settings.or("interpolation", "bilinear")?)
    })?;
    Ok(y.cast(call.dtype).into())
}

/// An image that is too small is enlarged.
fn centre_crop<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    call.settings.ignore(&["bounding_box_format"]);
    let size = target_size(call)?;
    let y = with_channels_last(call, call.float_input()?, |x| {
        match x.known_size(1)? >= size[0] && x.known_size(2)? >= size[1] {
            true => middle(x, size),
            false => resize(in_proportion(x, size)?, call.net.ints(&size), "bilinear"),
        }
    })?;
    Ok(y.cast(call.dtype).into())
}
