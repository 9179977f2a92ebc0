use std::path::PathBuf;

use tfport::{Error, Manifest, Result};
use tfport_logs::{Log, Traffic};

use crate::model_args::FeedFiles;
use crate::{Outcome, progress};

/// Turns a feed for the original model into one for the converted model
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tfport encode ranker.manifest.json --feed request.json -o encoded.npz
  tfport encode app/tfport/ranker/manifest.json --feed request.json
  tfport encode app/tfport/ranker/manifest.json --query user.json
  tfport encode app/tfport/ranker/manifest.json --documents items.jsonl -o updates.jsonl")]
pub struct Args {
    /// The manifest that `convert` wrote
    manifest: PathBuf,
    #[command(flatten)]
    feed: FeedFiles,
    /// Writes Vespa partial updates for the documents in this log or JSON array; `-` is stdin
    #[arg(long, value_name = "FILE", conflicts_with = "feed")]
    documents: Option<PathBuf>,
    /// Whether an update stores a document that Vespa lacks [default: only in a package that tfport began]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", requires = "documents")]
    create: Option<bool>,
    /// Writes the body of a Vespa request for each example of this feed, which needs no input of a document
    #[arg(long, value_name = "FILE", conflicts_with_all = ["feed", "documents"])]
    query: Vec<PathBuf>,
    /// The original model, which computes precomputed fields [default: where it was when it was converted]
    #[arg(long, value_name = "MODEL")]
    model: Option<PathBuf>,
    /// The folder of the original's vocabulary files [default: where they were when it was converted]
    #[arg(long, value_name = "DIR")]
    assets: Option<PathBuf>,
    /// Where to write the new feed [default: JSON on stdout; for Vespa always JSON Lines]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Outcome {
        let manifest = self.model.iter().fold(Manifest::read(&self.manifest)?, Manifest::with_original);
        let manifest = self.assets.iter().fold(manifest, Manifest::with_assets);
        let manifest = self.create.into_iter().fold(manifest, Manifest::creating_documents);
        let output = self.output.as_deref();
        let inputs = self.inputs(&manifest)?;
        if !self.query.is_empty() {
            let Traffic::Feed(feed) = Traffic::open(&self.query)? else {
                return Err(Error::new("`--query` takes a feed in .json, .yaml or .npz, and not a log").into());
            };
            let bodies = progress::show("encoding", |_| manifest.encode_queries(&feed))?;
            return super::write_to(output, &inputs, |out| {
                bodies.iter().try_for_each(|body| writeln!(out, "{body}").map_err(Error::new))
            });
        }
        if let Some(documents) = &self.documents {
            return super::write_to(output, &inputs, |out| {
                let log = Log::of_documents(documents)?;
                progress::show_rows("encoding", |progress| tfport_logs::encode_documents(&manifest, log, out, progress))
            });
        }
        let layout = (!manifest.takes_examples()).then(|| super::layout(output, Vec::new())).transpose()?;
        let traffic = self.feed.open()?;
        let pads = &self.feed.pad;
        super::write_to(output, &inputs, |out| {
            progress::show_rows("encoding", |progress| match &layout {
                Some(layout) => tfport_logs::encode_tensors(&manifest, traffic, pads, layout, out, progress),
                None => tfport_logs::encode_examples(&manifest, traffic, pads, out, progress),
            })
        })
    }

    fn inputs(&self, manifest: &Manifest) -> Result<Vec<PathBuf>> {
        let documents = Traffic::files(self.documents.as_slice());
        Ok([documents, self.feed.files(), Traffic::files(&self.query), manifest.files()?].concat())
    }
}
