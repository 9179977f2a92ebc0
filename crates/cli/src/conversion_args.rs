//! The flags of a conversion, which `convert` and `check --to` share.

use std::sync::Arc;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use tfport::{OnnxOptions, TritonOptions};
use tfport_convert::{ANY_NAME, Destination, Driver};

use crate::vespa_args::VespaFlags;
use crate::{Failure, Outcome};

/// Reads the value of `--to`.
pub fn destination() -> impl TypedValueParser<Value = Destination> {
    let names = PossibleValuesParser::new(Destination::ALL.map(Destination::name));
    names.map(|name| Destination::named(&name).expect("clap takes only these names"))
}

#[derive(clap::Args)]
pub struct ConversionFlags {
    /// The model's name in Triton or in Vespa
    #[arg(long)]
    name: Option<String>,
    /// Keeps feature preprocessing that the target cannot express out of it, in a GraphDef that `encode` runs
    #[arg(long)]
    cut: bool,
    /// The ONNX opset
    #[arg(long, default_value_t = 18, value_parser = clap::value_parser!(u32).range(13..=28), help_heading = "ONNX")]
    opset: u32,
    /// Drops the guards that fail a feed which TensorFlow rejects: assertions, and checks on ids and sizes
    #[arg(long, help_heading = "ONNX")]
    unchecked_ids: bool,
    /// The inputs' names in the file, in the model's order or as OLD=NEW
    #[arg(long, value_delimiter = ',', value_name = "A,B", help_heading = "ONNX")]
    rename_inputs: Vec<String>,
    /// The outputs' names in the file, in the model's order or as OLD=NEW
    #[arg(long, value_delimiter = ',', value_name = "A,B", help_heading = "ONNX")]
    rename_outputs: Vec<String>,
    /// The image inputs that the file takes with their channels second
    #[arg(long, value_delimiter = ',', value_name = "A,B", help_heading = "ONNX")]
    inputs_as_nchw: Vec<String>,
    /// The image outputs that the file gives with their channels second
    #[arg(long, value_delimiter = ',', value_name = "A,B", help_heading = "ONNX")]
    outputs_as_nchw: Vec<String>,
    /// The most examples in a request, and in a batch of requests; 0 turns batching off
    #[arg(long, value_name = "N", default_value_t = 1024, help_heading = "Triton")]
    max_batch_size: u32,
    #[command(flatten)]
    vespa: VespaFlags,
}

impl ConversionFlags {
    pub fn check_suit(&self, to: Option<Destination>) -> Outcome {
        if to != Some(Destination::Vespa) && self.vespa.are_given() {
            return Err(Failure::usage("--schema and the flags that go with it need --to vespa"));
        }
        let port_flags = [&self.rename_inputs, &self.rename_outputs, &self.inputs_as_nchw, &self.outputs_as_nchw];
        if to == Some(Destination::Vespa) && port_flags.iter().any(|names| !names.is_empty()) {
            return Err(Failure::usage("only the ports of an ONNX file can be renamed or ordered as NCHW"));
        }
        Ok(())
    }

    /// `progress` hears how many bytes are written, and of how many.
    pub fn driver(&self, to: Destination, progress: impl Fn(u64, u64) + Send + Sync + 'static) -> Arc<dyn Driver> {
        let name = self.name.as_deref().unwrap_or(ANY_NAME);
        let onnx = OnnxOptions::new().opset(self.opset).cut(self.cut).unchecked_ids(self.unchecked_ids);
        let onnx = onnx.rename_inputs(&self.rename_inputs).rename_outputs(&self.rename_outputs);
        let onnx = onnx.inputs_as_nchw(&self.inputs_as_nchw).outputs_as_nchw(&self.outputs_as_nchw);
        let onnx = onnx.on_progress(progress);
        match to {
            Destination::Onnx => Arc::new(onnx),
            Destination::Triton => Arc::new(TritonOptions::new(name).max_batch_size(self.max_batch_size).onnx(onnx)),
            Destination::Vespa => Arc::new(self.vespa.options(name).cut(self.cut)),
        }
    }
}
