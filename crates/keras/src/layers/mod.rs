//! What each of Keras's layers computes when it is not training.
//!
//! A layer is a function and a row in its module's table. Where the generations differ, a comment says how.

pub mod activations;
mod attention;
mod cells;
mod convolution;
mod core;
mod encoding;
pub mod images;
mod lookup;
mod merging;
pub mod normalisation;
mod pooling;
mod recurrent;
mod reshaping;
mod text;
mod wrappers;

use tfport_ir::{Diagnostic, Result, ensure};

use crate::call::{Arg, Arguments, Call};
use crate::net::{Net, Val};
use crate::tree::Layer;
use crate::{PYTHON_ROUTE, model, ops};

pub type Compute = for<'a> fn(&Call<'a>) -> Result<Arg<'a>>;

/// Each row has names, which spaces separate.
pub type Table = &'static [(&'static str, Compute)];

const MODELS: Table = &[("Sequential", model::sequential), ("Functional Model", model::functional)];

const TABLES: [Table; 15] = [
    MODELS,
    activations::LAYERS,
    attention::LAYERS,
    convolution::LAYERS,
    core::LAYERS,
    encoding::LAYERS,
    images::LAYERS,
    lookup::LAYERS,
    merging::LAYERS,
    normalisation::LAYERS,
    pooling::LAYERS,
    recurrent::LAYERS,
    reshaping::LAYERS,
    text::LAYERS,
    wrappers::LAYERS,
];

pub fn find_in(tables: &[Table], name: &str) -> Option<Compute> {
    let mut rows = tables.iter().copied().flatten();
    rows.find(|(names, _)| names.split(' ').any(|known| known == name)).map(|(_, compute)| *compute)
}

fn find(layer: &Layer<'_>) -> Result<Compute> {
    let found = match layer.class {
        _ if layer.is_custom() => None,
        _ if layer.is_op() => return ops::find(layer),
        _ if layer.is_of_an_application() => find_in(&[core::OF_APPLICATIONS], layer.class),
        class => find_in(&TABLES, class),
    };
    found.ok_or_else(|| {
        let problem = match layer.class {
            "Lambda" => "a Lambda layer holds Python code, which tfport never runs".to_owned(),
            class if layer.is_custom() => format!("`{class}` is a custom class, whose code is not in the file"),
            class => format!("`{class}` is a custom layer, or one of Keras's that is not supported"),
        };
        Diagnostic::new(problem).with_help(PYTHON_ROUTE)
    })
}

/// Reports all the unknown layers at once, before their weights can give a worse message.
pub fn check_known(root: &Layer<'_>) -> Result<()> {
    let is_never_called =
        |layer: &Layer<'_>| layer.class == "InputLayer" || layer.is_for_training() || cells::is_cell(layer);
    let called = root.descendants().into_iter().filter(|layer| !is_never_called(layer));
    let problems = called.filter_map(|layer| Some(find(layer).err()?.at(&layer.origin())));
    Diagnostic::all(problems.take(100)).map_or(Ok(()), Err)
}

/// Calls a layer.
pub fn apply<'a>(layer: &'a Layer<'a>, net: &'a Net, arguments: Arguments<'a>) -> Result<Arg<'a>> {
    let mark = net.mark();
    let compute = || {
        let call = Call::new(layer, net, arguments)?;
        let result = find(layer)?(&call);
        // What went wrong in a node comes first, since all that follows was computed from nothing.
        net.check()?;
        result.and_then(|result| call.check_all_read().map(|()| result))
    };
    let result = net.within(layer.name, compute).map_err(|error| error.at(&layer.origin()))?;
    result.tensors().into_iter().for_each(|tensor| net.publish(tensor, layer.name, mark));
    Ok(result)
}

/// The number in a class's name, such as `Conv2D`.
fn spatial_rank(call: &Call<'_>) -> usize {
    call.layer.class.chars().find_map(|letter| letter.to_digit(4)).map_or(2, |rank| rank as usize)
}

fn has_channels_first(call: &Call<'_>) -> Result<bool> {
    match call.settings.or("data_format", "channels_last")? {
        "channels_last" => Ok(false),
        "channels_first" => Ok(true),
        _ => Err(call.settings.refuse("data_format")),
    }
}

/// Applies `work` to the input with its channels last, which is how TensorFlow's CPU kernels want them.
fn with_channels_last<'a>(
    call: &Call<'a>,
    x: Val<'a>,
    work: impl FnOnce(Val<'a>) -> Result<Val<'a>>,
) -> Result<Val<'a>> {
    let rank = spatial_rank(call) as i64 + 2;
    ensure!(x.rank() == rank, "the layer takes a tensor of rank {rank}, not {}", x.rank());
    if has_channels_first(call)? { Ok(work(x.move_axis(1, -1))?.move_axis(-1, 1)) } else { work(x) }
}
