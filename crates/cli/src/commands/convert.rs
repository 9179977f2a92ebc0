use std::path::PathBuf;

use tfport::{Conversion, Cost};
use tfport_convert::Destination;

use crate::conversion_args::{ConversionFlags, destination};
use crate::model_args::ModelFlags;
use crate::{Failure, Outcome, progress, terminal};

/// Where a model needs a name.
const NAMED: [Destination; 2] = [Destination::Triton, Destination::Vespa];

/// Converts a model to ONNX, to a Triton repository or to a Vespa rank profile
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tfport convert ranker/ -o ranker.onnx
  tfport convert ranker/ --to triton --name ranker -o repository/
  tfport convert ranker/ --to vespa --name ranker --schema item -o app/")]
#[command(mut_arg("name", |name| name.required_if_eq_any(NAMED.map(|to| ("to", to.name())))))]
#[command(mut_arg("schema", |schema| schema.required_if_eq("to", Destination::Vespa.name())))]
pub struct Args {
    /// A SavedModel, a Keras file, a GraphDef, a checkpoint or a channel spec
    #[arg(required_unless_present = "saved_model", conflicts_with = "saved_model")]
    model: Option<PathBuf>,
    /// MODEL, as tf2onnx spells it
    #[arg(long, aliases = ["graphdef", "input", "checkpoint", "keras"], hide = true)]
    saved_model: Option<PathBuf>,
    /// The target [default: onnx, if the output ends in .onnx]
    #[arg(long, value_name = "TARGET", value_parser = destination())]
    to: Option<Destination>,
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
        let Some(to) = self.to.or_else(|| Destination::implied_by(&self.output)) else {
            return Err(Failure::usage("give --to, or an output that ends in .onnx"));
        };
        self.conversion.check_suit(Some(to))?;
        let model = self.flags.load(self.model.as_ref().or(self.saved_model.as_ref()).expect("clap requires one"))?;
        let conversion = progress::show("converting", |bar| {
            let bar = bar.clone();
            let driver = self.conversion.driver(to, move |done, total| {
                bar.set_length(total);
                bar.set_position(done);
            });
            tfport_convert::convert(&model, &*driver, &self.output)
        })?;
        // The process is about to end, and freeing a large graph takes a sixth of its conversion.
        std::mem::forget(model);
        self.report(&conversion)
    }

    fn report(&self, conversion: &Conversion) -> Outcome {
        if self.flags.json {
            return terminal::print_json(conversion);
        }
        let files = conversion.files().iter().map(|file| format!("wrote {}", file.display()));
        let fields = conversion.fields().iter().flat_map(|field| field.lines()).map(|line| format!("    {line}"));
        let title = (!conversion.fields().is_empty()).then(|| "the schema's document needs these fields:".to_owned());
        let notes = conversion.notes().iter().map(|note| format!("note: {note}"));
        let cost = conversion.cost().map(|Cost { cells_per_query, cells_per_document }| {
            format!("cost: {cells_per_query} cells per query, and {cells_per_document} per document")
        });
        terminal::print_lines(files.chain(notes).chain(cost).chain(title).chain(fields))
    }
}
