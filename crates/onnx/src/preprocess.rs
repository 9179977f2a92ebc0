//! The one node outside the standard: it runs a cut-off GraphDef on tfport's runtime, in `libtfport_ops.so`.

use std::ffi::CStr;

use tfport_tensor::Tensor;

/// Has the node compute some of a graph's inputs from the others. Users store it, so its form must stay.
#[derive(Debug, Clone)]
pub struct Preprocess {
    /// A binary GraphDef, as a vector of bytes.
    pub graph_def: Tensor,
    /// What it is fed.
    pub inputs: Vec<Link>,
    /// What it gives. These inputs of the graph are none of the file's.
    pub outputs: Vec<Link>,
    /// One more tensor to compute, which is true unless it fails the run.
    pub checks: Option<String>,
}

/// An input of the graph that is converted, and the GraphDef's tensor that it equals.
#[derive(Debug, Clone)]
pub struct Link {
    pub input: String,
    pub tensor: String,
}

impl Preprocess {
    pub const DOMAIN: &str = "ai.tfport";
    pub const OP: &CStr = c"Preprocess";
    /// The attributes, which are tensors: the GraphDef, and its tensor for each of the node's inputs and outputs.
    pub const GRAPH: &str = "graph_def";
    pub const INPUTS: &str = "inputs";
    pub const OUTPUTS: &str = "outputs";

    pub(crate) fn op_type() -> &'static str {
        Self::OP.to_str().expect("it is ASCII")
    }
}

impl crate::Options {
    /// Whether an input of the graph is one of the file's too.
    pub(crate) fn is_fed(&self, input: &str) -> bool {
        self.preprocess.iter().flat_map(|preprocess| &preprocess.outputs).all(|link| link.input != input)
    }
}
