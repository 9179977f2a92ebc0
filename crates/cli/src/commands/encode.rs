use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::path::{Path, PathBuf};

use indicatif::ProgressBar;
use tfport::{Error, Manifest, Result};

use crate::model_args::FeedFiles;
use crate::{Outcome, progress, terminal};

/// Turns a feed for the original model into one for the converted model
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tfport encode ranker.manifest.json --feed request.json -o encoded.npz
  tfport encode app/tfport/ranker/manifest.json --feed request.json
  tfport encode app/tfport/ranker/manifest.json --documents items.jsonl -o updates.jsonl")]
pub struct Args {
    /// The manifest that `convert` wrote
    manifest: PathBuf,
    #[command(flatten)]
    feed: FeedFiles,
    /// Writes Vespa partial updates for the documents in this JSON Lines file; `-` is stdin
    #[arg(long, value_name = "FILE", conflicts_with = "feed")]
    documents: Option<PathBuf>,
    /// The original model, which computes precomputed fields [default: where it was when it was converted]
    #[arg(long, value_name = "MODEL")]
    model: Option<PathBuf>,
    /// Where to write the new feed [default: JSON on stdout; for Vespa always JSON Lines]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Outcome {
        let manifest = self.model.iter().fold(Manifest::read(&self.manifest)?, Manifest::with_original);
        if let Some(documents) = &self.documents {
            return progress::show("encoding", |bar| {
                self.write(|out| encode_documents(&manifest, documents, out, bar))
            });
        }
        let feed = self.feed.read()?.unwrap_or_default();
        if manifest.target() != "vespa" {
            let encoded = progress::show("encoding", |_| manifest.encode(&feed))?;
            return super::deliver(&encoded, self.output.as_deref());
        }
        let examples = progress::show("encoding", |_| manifest.encode_examples(&feed))?;
        self.write(|out| {
            examples.into_iter().try_for_each(|features| {
                let line: serde_json::Map<_, _> =
                    features.into_iter().map(|(name, literal)| (name, literal.into())).collect();
                writeln!(out, "{}", serde_json::Value::from(line)).map_err(Error::new)
            })
        })
    }

    fn write(&self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Outcome {
        match &self.output {
            Some(path) => Ok(tfport::internal::write_file(path, |file| write(file))?),
            None => terminal::print_with(write),
        }
    }
}

fn encode_documents(manifest: &Manifest, path: &Path, out: &mut dyn Write, bar: &ProgressBar) -> Result<()> {
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        let file = File::open(path).map_err(|error| Error::file(path, error))?;
        file.metadata().iter().filter(|about| about.is_file()).for_each(|about| bar.set_length(about.len()));
        Box::new(bar.wrap_read(file))
    };
    let encoded = manifest.encode_documents(&mut BufReader::with_capacity(1 << 20, source), out);
    encoded.map(drop).map_err(|error| error.context(path.display()))
}
