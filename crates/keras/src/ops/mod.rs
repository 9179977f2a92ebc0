//! Ops that are used as layers: those of `keras.ops` in Keras 3, and TensorFlow's functions in Keras 2.
//!
//! One row serves both, under the name that they share. Keras 3 keeps an op's parameters in its config, and Keras 2
//! among the arguments of its call.

mod arrays;
mod elementwise;
mod graph_node;
mod indexing;
mod operands;
mod products;
mod reductions;

use tfport_ir::Result;

use crate::call::Call;
use crate::layers::{Compute, Table, find_in};
use crate::settings::{FromJson, Settings};
use crate::tree::Layer;
use crate::unsupported;
use crate::weights::snake_case;

pub use operands::{literal, promoted};

const TABLES: [Table; 5] = [arrays::OPS, elementwise::OPS, indexing::OPS, products::OPS, reductions::OPS];

/// The modules of TensorFlow whose functions mean the same as those of that name in `tf`.
const MODULES: [&str; 5] = ["__operators__.", "math.", "nn.", "linalg.", "compat.v1.nn."];

/// Those of the old interface that mean the same too. It is what `tf.transpose` and others are saved as.
const OLD_NAMES: [&str; 7] = ["transpose", "squeeze", "gather", "gather_nd", "shape", "pad", "norm"];

/// The name of an op in the tables.
fn name_of(layer: &Layer<'_>) -> String {
    let Some(symbol) = layer.config.get("function").and_then(|symbol| symbol.as_str()) else {
        return snake_case(layer.class);
    };
    let old = symbol.strip_prefix("compat.v1.").filter(|name| OLD_NAMES.contains(name));
    old.or(MODULES.iter().find_map(|module| symbol.strip_prefix(module))).unwrap_or(symbol).to_owned()
}

pub fn find(layer: &Layer<'_>) -> Result<Compute> {
    if layer.class == "TensorFlowOpLayer" {
        return Ok(graph_node::node);
    }
    let name = name_of(layer);
    let found = find_in(&TABLES, &name).or_else(|| elementwise::find(&name));
    found.ok_or_else(|| unsupported(format_args!("the op `{name}`, used as a layer,")))
}

impl<'a> Call<'a> {
    /// Where an op's parameters are.
    fn parameters(&self) -> &Settings<'a> {
        if self.is_keras_3() { &self.settings } else { &self.options }
    }

    /// The parameter of one of the `names`, which spaces separate.
    fn parameter<T: FromJson<'a>>(&self, names: &str) -> Result<Option<T>> {
        names.split(' ').try_fold(None, |found, name| Ok(found.or(self.parameters().optional(name)?)))
    }
}
