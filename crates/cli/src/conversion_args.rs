//! The flags of a conversion, which `convert` and `check --to` share.

use tfport::{OnnxOptions, TritonOptions, VespaOptions};

use crate::vespa_args::VespaFlags;
use crate::{Failure, Outcome};

/// Stands in where `check` is given no name.
pub const ANY_NAME: &str = "model";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Target {
    Onnx,
    Triton,
    Vespa,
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
    #[arg(long, default_value_t = 18, value_parser = clap::value_parser!(u32).range(15..=21), help_heading = "ONNX")]
    opset: u32,
    /// Drops the guards that fail a feed which TensorFlow rejects: assertions, and checks on ids and sizes
    #[arg(long, help_heading = "ONNX")]
    unchecked_ids: bool,
    /// The most examples in a request, and in a batch of requests; 0 turns batching off
    #[arg(long, value_name = "N", default_value_t = 1024, help_heading = "Triton")]
    max_batch_size: u32,
    #[command(flatten)]
    vespa: VespaFlags,
}

impl ConversionFlags {
    pub fn check_suit(&self, target: Option<Target>) -> Outcome {
        if target != Some(Target::Vespa) && self.vespa.are_given() {
            return Err(Failure::usage("--schema and the flags that go with it need --to vespa"));
        }
        Ok(())
    }

    pub fn onnx(&self) -> OnnxOptions {
        OnnxOptions::new().opset(self.opset).cut(self.cut).unchecked_ids(self.unchecked_ids)
    }

    pub fn triton(&self) -> TritonOptions {
        TritonOptions::new(self.name()).max_batch_size(self.max_batch_size).onnx(self.onnx())
    }

    pub fn vespa(&self) -> VespaOptions {
        self.vespa.options(self.name()).cut(self.cut)
    }

    fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(ANY_NAME)
    }
}
