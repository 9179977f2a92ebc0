use std::path::PathBuf;

use tfport::Manifest;

use crate::model_args::FeedFiles;
use crate::{Outcome, progress};

/// Turns a feed for the original model into one for the converted model
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tfport encode ranker.manifest.json --feed request.json -o encoded.npz")]
pub struct Args {
    /// The manifest that `convert` wrote
    manifest: PathBuf,
    #[command(flatten)]
    feed: FeedFiles,
    /// Where to write the new feed [default: JSON on stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Outcome {
        let (manifest, feed) = (Manifest::read(&self.manifest)?, self.feed.read()?.unwrap_or_default());
        let encoded = progress::show("encoding", |_| manifest.encode(&feed))?;
        super::deliver(&encoded, self.output.as_deref())
    }
}
