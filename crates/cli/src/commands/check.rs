use std::path::PathBuf;

use serde_json::json;
use tfport::{Checks, Error, Mention};
use tfport_analyse::Problem;

use crate::conversion_args::{ConversionFlags, Target};
use crate::model_args::ModelFlags;
use crate::{Outcome, progress, terminal};

/// Reports every shape and type problem of a model
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tfport check ranker/ --to onnx --weights")]
#[command(mut_arg("cut", |cut| cut.requires("to")))]
pub struct Args {
    /// A SavedModel, a GraphDef, a checkpoint or a channel spec
    model: PathBuf,
    /// Also reports what stops a conversion to this target, with the flags of `convert`
    #[arg(long, value_name = "TARGET")]
    to: Option<Target>,
    /// Also reads the weights: checksums, NaN and infinity
    #[arg(long)]
    weights: bool,
    #[command(flatten)]
    conversion: ConversionFlags,
    #[command(flatten)]
    flags: ModelFlags,
}

impl Args {
    pub fn run(self) -> Outcome {
        self.conversion.check_suit(self.to)?;
        let checks = Checks::new().weights(self.weights);
        let checks = match self.to {
            Some(Target::Onnx) => checks.onnx(self.conversion.onnx()),
            Some(Target::Triton) => checks.triton(self.conversion.triton()),
            Some(Target::Vespa) => checks.vespa(self.conversion.vespa()),
            None => checks,
        };
        let problems = progress::show("checking", |_| tfport::check(&self.model, &self.flags.options(), &checks));
        if self.flags.json {
            let problems: Vec<_> =
                problems.iter().flat_map(|problem| Problem::all_of(problem, Mention::as_flag)).collect();
            terminal::print_json(&json!({ "ok": problems.is_empty(), "problems": problems }))?;
        } else if problems.is_empty() {
            terminal::print_lines([format!("{}: no problems", self.model.display())])?;
        }
        super::fail_with(Error::all(problems))
    }
}
