//! The flags of a conversion, which `convert` and `check --to` share.

use std::sync::Arc;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use tfport::{OnnxOptions, TritonEngine, TritonOptions};
use tfport_convert::{ANY_NAME, Destination, Driver};

use crate::vespa_args::VespaFlags;
use crate::{Failure, Outcome};

/// Reads the value of `--to`.
pub fn destination() -> impl TypedValueParser<Value = Destination> {
    let names = PossibleValuesParser::new(Destination::ALL.map(Destination::name));
    names.map(|name| Destination::named(&name).expect("clap takes only these names"))
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Engine {
    /// In Vespa, and the default there: ranking expressions
    Native,
    /// In Triton the default; in Vespa a file of fixed sizes, fed by native tables and bags
    Onnx,
    /// In Triton: the whole model, on tfport's backend
    Tfport,
    /// In Triton: the preprocessing on tfport's backend, and the layers as ONNX
    Ensemble,
}

impl Engine {
    fn in_triton(self) -> Option<TritonEngine> {
        match self {
            Self::Native => None,
            Self::Onnx => Some(TritonEngine::Onnx),
            Self::Tfport => Some(TritonEngine::Tfport),
            Self::Ensemble => Some(TritonEngine::Ensemble),
        }
    }

    fn suits(self, to: Option<Destination>) -> bool {
        match self {
            Self::Native => to == Some(Destination::Vespa),
            Self::Onnx => matches!(to, Some(Destination::Triton | Destination::Vespa)),
            Self::Tfport | Self::Ensemble => to == Some(Destination::Triton),
        }
    }
}

#[derive(clap::Args)]
pub struct ConversionFlags {
    /// The model's name in Triton or in Vespa
    #[arg(long)]
    name: Option<String>,
    /// Keeps feature preprocessing that the target cannot express out of it, in a GraphDef that `encode` runs
    #[arg(long)]
    cut: bool,
    /// What runs the model in Triton or in Vespa
    #[arg(long)]
    engine: Option<Engine>,
    /// Keeps the original's inputs: what ONNX cannot express becomes a node that libtfport_ops.so runs
    #[arg(long, conflicts_with = "cut", help_heading = "ONNX")]
    ops_library: bool,
    /// The ONNX opset [default: 18, or 20 if the model needs its operators on strings]
    #[arg(long, value_parser = clap::value_parser!(u32).range(13..=28), help_heading = "ONNX")]
    opset: Option<u32>,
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
    /// The most examples in a batch of requests; 0 turns batching off [default: 1024]
    #[arg(long, value_name = "N", help_heading = "Triton")]
    max_batch_size: Option<u32>,
    #[command(flatten)]
    vespa: VespaFlags,
}

impl ConversionFlags {
    pub fn check_suit(&self, to: Option<Destination>) -> Outcome {
        if to != Some(Destination::Vespa) && self.vespa.are_given() {
            return Err(Failure::usage("--schema and the flags that go with it need --to vespa"));
        }
        if self.engine.is_some_and(|engine| !engine.suits(to)) {
            return Err(Failure::usage(
                "--engine is native or onnx with --to vespa, and onnx, tfport or ensemble with --to triton",
            ));
        }
        if self.ops_library && to == Some(Destination::Vespa) {
            return Err(Failure::usage("Vespa loads no library of operators; give --cut in place of --ops-library"));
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
        let onnx = self.opset.into_iter().fold(OnnxOptions::new(), OnnxOptions::opset);
        let onnx = onnx.cut(self.cut).ops_library(self.ops_library).unchecked_ids(self.unchecked_ids);
        let onnx = onnx.rename_inputs(&self.rename_inputs).rename_outputs(&self.rename_outputs);
        let onnx = onnx.inputs_as_nchw(&self.inputs_as_nchw).outputs_as_nchw(&self.outputs_as_nchw);
        let onnx = onnx.on_progress(progress);
        match to {
            Destination::Onnx => Arc::new(onnx),
            Destination::Triton => {
                let engine = self.engine.and_then(Engine::in_triton).unwrap_or_default();
                let options = TritonOptions::new(name).engine(engine).onnx(onnx);
                Arc::new(self.max_batch_size.into_iter().fold(options, TritonOptions::max_batch_size))
            }
            Destination::Vespa => {
                Arc::new(self.vespa.options(name).cut(self.cut).onnx_engine(self.engine == Some(Engine::Onnx)))
            }
        }
    }
}
