//! The layers that only move, repeat, drop or pad elements.

use itertools::Itertools;
use tfport_ir::{Result, ensure};

use super::{Table, has_channels_first, images, spatial_rank, with_channels_last};
use crate::call::{Arg, Call};
use crate::net::Val;

pub const LAYERS: Table = &[
    ("Flatten", flatten),
    ("Reshape", reshape),
    ("Permute", |call| Ok(call.input()?.transpose(&[vec![0], call.settings.get("dims")?].concat()).into())),
    ("RepeatVector", |call| {
        let multiples = call.net.ints(&[1, call.settings.size("n")?, 1]);
        Ok(call.input()?.expand(1).with("Tile", multiples).into())
    }),
    ("Cropping1D Cropping2D Cropping3D", crop),
    ("ZeroPadding1D ZeroPadding2D ZeroPadding3D", pad),
    ("UpSampling1D UpSampling2D UpSampling3D", upsample),
];

/// The number of elements in each example.
fn example_size(x: Val<'_>) -> Val<'_> {
    x.dims().into_iter().skip(1).fold(x.net.int(1), |product, size| product * size)
}

fn flatten<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let x = call.input()?;
    let x = if has_channels_first(call)? && x.rank() > 1 { x.move_axis(1, -1) } else { x };
    Ok(x.reshape_to(&[x.dim(0), example_size(x)]).into())
}

fn reshape<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let x = call.input()?;
    let sizes: Vec<i64> = call.settings.get("target_shape")?;
    let stated = sizes.iter().filter(|&&size| size >= 0).fold(1i64, |product, &size| product.saturating_mul(size));
    // A -1 is worked out per example, so that an empty batch has an answer too.
    let dim = |&size: &i64| {
        if size < 0 { example_size(x).with("FloorDiv", call.net.int(stated)) } else { call.net.int(size) }
    };
    Ok(x.reshape_to(&[vec![x.dim(0)], sizes.iter().map(dim).collect()].concat()).into())
}

/// For each spatial axis, a count at its start and one at its end.
fn margins(call: &Call<'_>, key: &str) -> Result<Vec<[i64; 2]>> {
    let rank = spatial_rank(call);
    let given: Vec<Vec<i64>> = call.settings.get(key)?;
    let given = if rank == 1 { vec![given.concat()] } else { given };
    let pair = |counts: &Vec<i64>| match counts[..] {
        _ if counts.iter().any(|&count| count < 0) => None,
        [both] => Some([both; 2]),
        [start, end] => Some([start, end]),
        _ => None,
    };
    let pairs: Option<Vec<_>> = given.iter().map(pair).collect();
    pairs.filter(|pairs| pairs.len() == rank).ok_or_else(|| call.settings.refuse(key))
}

fn first_spatial_axis(call: &Call<'_>) -> Result<i64> {
    Ok(1 + i64::from(has_channels_first(call)?))
}

fn crop<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let axes = (first_spatial_axis(call)?..).zip(margins(call, "cropping")?);
    let cut = |x: Val<'a>, (axis, [start, end]): (i64, [i64; 2])| x.slice(axis, start, (end > 0).then_some(-end));
    Ok(axes.fold(call.input()?, cut).into())
}

fn pad<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let mut pairs = [vec![[0, 0]], margins(call, "padding")?].concat();
    pairs.insert(if has_channels_first(call)? { 1 } else { pairs.len() }, [0, 0]);
    Ok(call.input()?.with("Pad", call.net.pairs(&pairs)).into())
}

fn upsample<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let rank = spatial_rank(call);
    let factors = call.settings.sizes("size", rank)?;
    let method = call.settings.or("interpolation", "nearest")?;
    ensure!(rank == 2 || method == "nearest", "only images are interpolated");
    let enlarge = |x: Val<'a>| {
        if rank != 2 {
            return (1..).zip(&factors).try_fold(x, |x, (axis, &factor)| x.repeat_each(axis, factor));
        }
        let sizes = (1..).zip(&factors).map(|(axis, &factor)| x.dim(axis) * factor as f64).collect_vec();
        images::resize(x, call.net.stack(&sizes, 0), method)
    };
    Ok(with_channels_last(call, call.input()?, enlarge)?.into())
}
