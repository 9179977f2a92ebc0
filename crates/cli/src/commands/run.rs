use std::path::PathBuf;

use crate::model_args::{FeedFiles, ModelFlags};
use crate::{Outcome, progress};

/// Evaluates a model on a feed
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tfport run ranker/ --feed request.json -o scores.npz")]
pub struct Args {
    /// A SavedModel, a GraphDef, a checkpoint or a channel spec
    model: PathBuf,
    #[command(flatten)]
    feed: FeedFiles,
    /// Where to write the outputs: .npz, .json, .jsonl or .yaml [default: JSON on stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    flags: ModelFlags,
}

impl Args {
    pub fn run(self) -> Outcome {
        let feed = self.feed.read()?.unwrap_or_default();
        let model = self.flags.load_for(&self.model, Some(&feed))?;
        let outputs = progress::show("running", |_| model.session().run(&feed))?;
        super::deliver(&outputs, self.output.as_deref(), &[model.files(), self.feed.files()].concat())
    }
}
