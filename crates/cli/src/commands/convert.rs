use std::path::PathBuf;

use indicatif::ProgressBar;
use tfport::{Conversion, OnnxOptions, TritonOptions};

use crate::model_args::ModelFlags;
use crate::vespa_args::VespaFlags;
use crate::{Failure, Outcome, progress, terminal};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Target {
    Onnx,
    Triton,
    Vespa,
}

impl Target {
    /// The target whose emitter does the work.
    pub fn emitter(self) -> tfport::Target {
        match self {
            Self::Onnx | Self::Triton => tfport::Target::Onnx,
            Self::Vespa => tfport::Target::Vespa,
        }
    }
}

/// Converts a model to ONNX, to a Triton repository or to a Vespa rank profile
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tfport convert ranker/ -o ranker.onnx
  tfport convert ranker/ --to triton --name ranker -o repository/
  tfport convert ranker/ --to vespa --name ranker --schema item -o app/")]
pub struct Args {
    /// A SavedModel, a GraphDef, a checkpoint or a channel spec
    #[arg(required_unless_present = "saved_model", conflicts_with = "saved_model")]
    model: Option<PathBuf>,
    /// MODEL, as tf2onnx spells it
    #[arg(long, aliases = ["graphdef", "input", "checkpoint"], hide = true)]
    saved_model: Option<PathBuf>,
    /// The target [default: onnx, if the output ends in .onnx]
    #[arg(long, value_name = "TARGET")]
    to: Option<Target>,
    /// The ONNX file, the Triton repository or the Vespa application package
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// The model's name in Triton or in Vespa
    #[arg(long, required_if_eq_any([("to", "triton"), ("to", "vespa")]))]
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
    /// Accepted for tf2onnx's sake; weights past 2 GB always go to a file of their own
    #[arg(long = "large_model", hide = true)]
    _large_model: bool,
    #[command(flatten)]
    flags: ModelFlags,
    #[command(flatten)]
    vespa: VespaFlags,
}

impl Args {
    pub fn run(self) -> Outcome {
        let ends_in_onnx = self.output.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"));
        let Some(target) = self.to.or(ends_in_onnx.then_some(Target::Onnx)) else {
            return Err(Failure::usage("give --to, or an output that ends in .onnx"));
        };
        if target != Target::Vespa && self.vespa.are_given() {
            return Err(Failure::usage("--schema and the flags that go with it need --to vespa"));
        }
        let model = self.flags.load(self.model.as_ref().or(self.saved_model.as_ref()).expect("clap requires one"))?;
        let conversion = progress::show("converting", |bar| match target {
            Target::Onnx => model.to_onnx(&self.output, &self.onnx_options(bar)),
            Target::Vespa => model
                .to_vespa(&self.output, &self.vespa.options(self.name.as_deref().unwrap_or_default()).cut(self.cut)),
            Target::Triton => {
                let options = TritonOptions::new(self.name.clone().unwrap_or_default());
                model.to_triton(&self.output, &options.max_batch_size(self.max_batch_size).onnx(self.onnx_options(bar)))
            }
        })?;
        self.report(&conversion)
    }

    fn onnx_options(&self, bar: &ProgressBar) -> OnnxOptions {
        let bar = bar.clone();
        OnnxOptions::new().opset(self.opset).cut(self.cut).unchecked_ids(self.unchecked_ids).on_progress(
            move |done, total| {
                bar.set_length(total);
                bar.set_position(done);
            },
        )
    }

    fn report(&self, conversion: &Conversion) -> Outcome {
        if self.flags.json {
            return terminal::print_json(conversion);
        }
        let files = conversion.files().iter().map(|file| format!("wrote {}", file.display()));
        let fields = conversion.fields().iter().flat_map(|field| field.lines()).map(|line| format!("    {line}"));
        let title = (!conversion.fields().is_empty()).then(|| "the schema's document needs these fields:".to_owned());
        terminal::print_lines(
            files.chain(conversion.notes().iter().map(|note| format!("note: {note}"))).chain(title).chain(fields),
        )
    }
}
