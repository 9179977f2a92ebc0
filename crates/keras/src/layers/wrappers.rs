//! The layers that call another.

use itertools::Itertools;
use tfport_ir::{Result, ensure};

use super::recurrent::passes_masks_on;
use super::{Table, apply};
use crate::call::{Arg, Arguments, Call};
use crate::net::Val;

pub const LAYERS: Table = &[("TimeDistributed", time_distributed), ("SpectralNormalization", spectral)];

fn call_inner<'a>(call: &Call<'a>, x: Val<'a>) -> Result<Val<'a>> {
    call.settings.ignore(&["layer"]);
    apply(&call.layer.children[0], call.net, Arguments::only(x))?.tensor()
}

/// Training has normalised the kernel already.
fn spectral<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    call.settings.ignore(&["power_iterations"]);
    Ok(call_inner(call, call.input()?)?.into())
}

/// Every step of every example becomes an example.
fn time_distributed<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let x = call.input()?;
    let mask = call.mask(x);
    ensure!(x.rank() >= 2, "the layer takes sequences");
    let joined =
        |x: Val<'a>| x.reshape_to(&[vec![x.dim(0) * x.dim(1)], x.dims().into_iter().skip(2).collect()].concat());
    let parted =
        |y: Val<'a>| y.reshape_to(&[x.dim(0), x.dim(1)].into_iter().chain(y.dims().into_iter().skip(1)).collect_vec());
    let (y, inner_mask) = if call.layer.children[0].class == "Dense" && x.rank() > 2 {
        // It treats each step alike as it is, and the batch axis stays plain to see.
        (call_inner(call, x.op("Identity"))?, mask)
    } else {
        let y = call_inner(call, joined(x).masked_by(mask.map(joined)))?;
        (parted(y), y.mask().map(parted))
    };
    if call.is_keras_3() {
        return Ok(y.masked_by(mask.filter(|_| passes_masks_on(call))).into());
    }
    let per_step = mask.map(|mask| mask.reduce("Any", &(2..mask.rank()).collect_vec(), false));
    Ok(y.masked_by(inner_mask.or(per_step)).into())
}
