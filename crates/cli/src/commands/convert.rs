use std::path::PathBuf;

use tfport::Conversion;

use crate::conversion_args::{ConversionFlags, Target};
use crate::model_args::ModelFlags;
use crate::{Failure, Outcome, progress, terminal};

/// Converts a model to ONNX, to a Triton repository or to a Vespa rank profile
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tfport convert ranker/ -o ranker.onnx
  tfport convert ranker/ --to triton --name ranker -o repository/
  tfport convert ranker/ --to vespa --name ranker --schema item -o app/")]
#[command(mut_arg("name", |name| name.required_if_eq_any([("to", "triton"), ("to", "vespa")])))]
#[command(mut_arg("schema", |schema| schema.required_if_eq("to", "vespa")))]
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
    /// Accepted for tf2onnx's sake; weights past 2 GB always go to a file of their own
    #[arg(long = "large_model", hide = true)]
    _large_model: bool,
    #[command(flatten)]
    conversion: ConversionFlags,
    #[command(flatten)]
    flags: ModelFlags,
}

impl Args {
    pub fn run(self) -> Outcome {
        let ends_in_onnx = self.output.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"));
        let Some(target) = self.to.or(ends_in_onnx.then_some(Target::Onnx)) else {
            return Err(Failure::usage("give --to, or an output that ends in .onnx"));
        };
        self.conversion.check_suit(Some(target))?;
        let model = self.flags.load(self.model.as_ref().or(self.saved_model.as_ref()).expect("clap requires one"))?;
        let conversion = progress::show("converting", |bar| {
            let bar = bar.clone();
            let onnx = self.conversion.onnx().on_progress(move |done, total| {
                bar.set_length(total);
                bar.set_position(done);
            });
            match target {
                Target::Onnx => model.to_onnx(&self.output, &onnx),
                Target::Triton => model.to_triton(&self.output, &self.conversion.triton().onnx(onnx)),
                Target::Vespa => model.to_vespa(&self.output, &self.conversion.vespa()),
            }
        })?;
        self.report(&conversion)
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
