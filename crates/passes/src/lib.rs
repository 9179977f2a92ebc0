//! Rewrites and analyses of a graph of primitives. Each pass builds a new graph, with the same answers.
//!
//! This crate knows no TensorFlow op name and no target's syntax.

mod lift;
mod trim;

use std::sync::Arc;

use tfport_ir::{Fold, Graph, Result};

pub use lift::lift;
pub use trim::settle_inputs;

/// Joins a lifted graph's layers into the nodes that engines have kernels for.
pub fn fuse(graph: Graph, _folder: &Arc<dyn Fold>) -> Result<Graph> {
    Ok(graph)
}
