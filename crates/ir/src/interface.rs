//! Which tensors are a model's inputs and outputs, and under which names.

use tfport_tensor::Tensor;

use crate::{Diagnostic, Label, Port, Result, listed};

/// The ends of the part of a model that is imported.
#[derive(Debug, Clone, Default)]
pub struct Interface {
    pub signature: Option<String>,
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    /// Whether a signature or the user named the inputs. Otherwise they are all that the model has, needed or not.
    pub declared: bool,
    pub composites: Composites,
}

/// Inputs, by name, that are the parts of one feature.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Composite {
    Ragged { values: String, splits: String },
    Sparse { indices: String, values: String, shape: String },
}

/// The features whose parts are stated. Any others show only by their use.
#[derive(Debug, Clone, Default)]
pub struct Composites {
    /// It is an error if these do not fit the inputs.
    pub by_user: Vec<Composite>,
    /// These yield to the user's, and a part may have been fixed or left out.
    pub by_signature: Vec<Composite>,
}

#[derive(Debug, Clone)]
pub struct Input {
    pub port: Port,
    /// The model's own name for it.
    pub tensor: String,
    /// With a value, this is a constant and no input of the graph.
    pub fixed: Option<Tensor>,
}

#[derive(Debug, Clone)]
pub struct Output {
    pub name: String,
    /// The model's own name for it.
    pub tensor: String,
    /// Set by the import. The graph then gives the real and the imaginary part on a last axis of size 2.
    pub is_complex: bool,
}

impl Interface {
    /// The input that the user means by `name`: its key, or its tensor.
    pub fn input_mut(&mut self, name: &str) -> Result<&mut Input> {
        let by_key = self.inputs.iter().position(|input| input.port.name == name);
        let by_tensor = || self.inputs.iter().position(|input| Label::split(&input.tensor) == Label::split(name));
        let Some(position) = by_key.or_else(by_tensor) else {
            let names = listed(self.inputs.iter().map(|input| &input.port.name));
            return Err(Diagnostic::new(format_args!("the model has no input `{name}`"))
                .with_help(format_args!("its inputs are {names}")));
        };
        Ok(&mut self.inputs[position])
    }
}

impl Label {
    /// The node and the port in a tensor's name: `x:1` is output 1 of the node `x`, and `x` is its output 0.
    pub fn split(name: &str) -> (&str, usize) {
        let numbered = name.rsplit_once(':').and_then(|(node, port)| Some((node, port.parse::<u32>().ok()? as usize)));
        numbered.unwrap_or((name, 0))
    }
}
