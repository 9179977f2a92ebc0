use std::path::PathBuf;

use crate::model_args::ModelFlags;
use crate::{Outcome, progress};

/// Makes up a valid feed for a model, with ordinary examples and edge values
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tfport sample ranker/ --batch 32 -o feed.npz")]
pub struct Args {
    /// A SavedModel, a Keras file, a GraphDef, a checkpoint or a channel spec
    model: PathBuf,
    /// Where to write the feed: .npz, .json, .jsonl or .yaml [default: JSON on stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The number of examples, unless the model fixes or limits it
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u32).range(1..))]
    batch: u32,
    #[command(flatten)]
    flags: ModelFlags,
}

impl Args {
    pub fn run(self) -> Outcome {
        let model = self.flags.load(&self.model)?;
        let sample = progress::show("sampling", |_| model.sample(self.batch as usize))?;
        super::deliver(&sample, self.output.as_deref(), &model.files())
    }
}
