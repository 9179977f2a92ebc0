use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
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
        if let Some(documents) = &self.documents {
            return progress::show("encoding", |bar| {
                self.write(&manifest, |out| encode_documents(&manifest, documents, out, bar))
            });
        }
        let feed = self.feed.read()?.unwrap_or_default();
        if !manifest.takes_examples() {
            let encoded = progress::show("encoding", |_| manifest.encode(&feed))?;
            return super::deliver(&encoded, self.output.as_deref(), &self.inputs(&manifest)?);
        }
        let examples = progress::show("encoding", |_| manifest.encode_examples(&feed))?;
        self.write(&manifest, |out| {
            examples.into_iter().try_for_each(|features| {
                let line: serde_json::Map<_, _> =
                    features.into_iter().map(|(name, literal)| (name, literal.into())).collect();
                writeln!(out, "{}", serde_json::Value::from(line)).map_err(Error::new)
            })
        })
    }

    fn inputs(&self, manifest: &Manifest) -> Result<Vec<PathBuf>> {
        let documents = self.documents.iter().map(|path| if path == "-" { "/dev/stdin".into() } else { path.clone() });
        Ok(documents.chain(self.feed.files()).chain(manifest.files()?).collect())
    }

    fn write(&self, manifest: &Manifest, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Outcome {
        match &self.output {
            Some(path) => Ok(tfport_staging::write_file(path, &self.inputs(manifest)?, |file| write(file))?),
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
    let mut lines = BufReader::with_capacity(1 << 20, source);
    tfport_files::refuse_pointer(path, lines.fill_buf().map_err(|error| Error::file(path, error))?)?;
    let encoded = manifest.encode_documents(&mut lines, out);
    encoded.map(drop).map_err(|error| error.context(path.display()))
}
