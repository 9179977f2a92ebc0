//! The other signatures of a loaded model's file.

use std::path::Path;

use tfport_source::{Declared, with_symbols};
use tfport_tensor::DType;

use crate::pipeline::Pipeline;
use crate::{Model, Options, Port, Result};

/// A signature's ports as its file states them.
#[derive(Debug, Default)]
pub struct DeclaredPorts {
    /// What it is fed.
    pub inputs: Vec<Port>,
    /// What it gives.
    pub outputs: Vec<Port>,
}

/// The names of the signatures of the model at `path`, which need not load.
pub fn signature_names(path: &Path, options: &Options) -> Result<Vec<String>> {
    let signatures = Pipeline::open(path, options)?.source.signatures();
    Ok(signatures.into_iter().map(|signature| signature.name).collect())
}

impl Model {
    /// Loads another signature of the same file, with those of this model's options that apply to it.
    pub fn with_signature(&self, name: &str) -> Result<Self> {
        let inputs = self.declared_ports(name).inputs;
        let mut options = self.0.pipeline.options.clone().signature(name);
        let applies = |(input, _): &(String, String)| inputs.iter().any(|port| port.name() == input);
        options.shapes.retain(applies);
        options.values.retain(applies);
        Self::load_with(self.0.pipeline.source.entrance(), &options)
    }

    /// What the file says of a signature, which need not load.
    pub fn declared_ports(&self, name: &str) -> DeclaredPorts {
        let signatures = self.0.pipeline.source.signatures();
        let Some(signature) = signatures.iter().find(|signature| signature.name == name) else {
            return DeclaredPorts::default();
        };
        DeclaredPorts {
            inputs: signature.inputs.iter().map(port).collect(),
            outputs: signature.outputs.iter().map(port).collect(),
        }
    }
}

/// The parts of a sparse port declare no type, and most are int64.
fn port(declared: &Declared) -> Port {
    let dims =
        |sizes: &Vec<i64>| sizes.iter().map(|&size| (size >= 0).then_some(tfport_ir::Dim::Known(size))).collect();
    let shape = declared.shape.as_ref().map(|sizes| with_symbols(&declared.key, dims(sizes)));
    Port::of(&tfport_ir::Port { name: declared.key.clone(), dtype: declared.dtype.unwrap_or(DType::I64), shape })
}
