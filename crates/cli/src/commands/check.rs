use std::path::PathBuf;

use serde_json::json;
use tfport::internal::Problem;
use tfport::{Checks, Error};

use super::convert::Target;
use crate::model_args::ModelFlags;
use crate::{Outcome, progress, terminal};

/// Reports every shape and type problem of a model
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tfport check ranker/ --to onnx --weights")]
pub struct Args {
    /// A SavedModel, a GraphDef, a checkpoint or a channel spec
    model: PathBuf,
    /// Also reports what stops a conversion to this target
    #[arg(long, value_name = "TARGET")]
    to: Option<Target>,
    /// Allows that conversion to cut off feature preprocessing
    #[arg(long, requires = "to")]
    cut: bool,
    /// Also reads the weights: checksums, NaN and infinity
    #[arg(long)]
    weights: bool,
    #[command(flatten)]
    flags: ModelFlags,
}

impl Args {
    pub fn run(self) -> Outcome {
        let checks = self
            .to
            .into_iter()
            .map(Target::emitter)
            .fold(Checks::new(), Checks::target)
            .cut(self.cut)
            .weights(self.weights);
        let problems = progress::show("checking", |_| tfport::check(&self.model, &self.flags.options(), &checks));
        if self.flags.json {
            let problems: Vec<_> = problems.iter().flat_map(Problem::all_of).collect();
            terminal::print_json(&json!({ "ok": problems.is_empty(), "problems": problems }))?;
        } else if problems.is_empty() {
            terminal::print_lines([format!("{}: no problems", self.model.display())])?;
        }
        super::fail_with(Error::all(problems))
    }
}
