//! Reads the `.keras` and `.h5` files of Keras 2 and 3, and says their layers in TensorFlow's ops.
//!
//! ```text
//! saved ─▶ tree of layers ─▶ weights ─▶ model, wiring ─▶ layers, ops ─▶ net ─▶ MetaGraphDef
//! ```
//!
//! Nothing in a file is ever run. This crate knows no primitive: `parser` lowers the nodes that it writes.

mod call;
mod hdf5;
mod json;
mod layers;
mod model;
mod net;
mod ops;
mod saved;
mod settings;
mod tree;
mod weights;
mod wiring;

use std::path::Path;

use bytes::Bytes;
use tfport_ir::{Diagnostic, Result};
use tfport_proto::tensorflow::MetaGraphDef;

pub use net::{Shape, Typed, Typing};
pub use saved::recognises;

const PYTHON_ROUTE: &str = "load the model in Python, with its own code, and give it to `tfport.convert(model, ...)`; \
    or save it there with `model.export(\"saved_model\")`";

/// The two generations of Keras, which differ in their files and in many details of their layers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Keras {
    Two,
    Three,
}

/// The release that saved a file. A model is read as that release ran it, since that is how it was trained.
#[derive(Debug, Clone, Copy)]
struct Release {
    keras: Keras,
    minor: u32,
}

/// Translates `content`, which [`recognises`] accepted, into a graph with one signature. Its weights share those bytes.
/// `path` is for messages.
pub fn translate(path: &Path, content: &Bytes, typing: Box<dyn Typing>) -> Result<MetaGraphDef> {
    let saved = saved::read(path, content)?;
    let mut root = tree::Layer::root(&saved.config, saved.release)?;
    layers::check_known(&root)?;
    weights::attach(&mut root, &saved).map_err(|error| error.context(path.display()))?;
    model::translate(&root, typing)
}

/// The error for what Keras can do and tfport cannot.
fn unsupported(what: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new(format_args!("{what} is not supported")).with_help(PYTHON_ROUTE)
}
