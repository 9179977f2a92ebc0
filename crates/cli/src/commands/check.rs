use std::path::PathBuf;

use serde_json::json;
use tfport::{Checks, Error, Mention};
use tfport_analyse::Problem;
use tfport_convert::Destination;

use crate::conversion_args::{ConversionFlags, destination};
use crate::model_args::ModelFlags;
use crate::{Outcome, progress, terminal};

/// Reports every shape and type problem of a model
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tfport check ranker/ --to onnx --weights")]
#[command(mut_arg("cut", |cut| cut.requires("to")))]
pub struct Args {
    /// A SavedModel, a Keras file, a GraphDef, a checkpoint or a channel spec
    model: PathBuf,
    /// Also reports what stops a conversion to this target, with the flags of `convert`
    #[arg(long, value_name = "TARGET", value_parser = destination())]
    to: Option<Destination>,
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
        let driver = self.to.map(|to| self.conversion.driver(to, |_, _| ()));
        let checks = driver.into_iter().fold(Checks::new().weights(self.weights), Checks::driver);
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
