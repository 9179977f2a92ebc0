use std::path::PathBuf;

use tfport_logs::{Kept, Scorer, Stream, Wants, Writer};

use crate::model_args::{FeedFiles, ModelFlags};
use crate::{Outcome, progress};

/// Evaluates a model on a feed, or on a log of any length
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tfport run ranker/ --feed request.json -o scores.npz
  tfport run ranker/ --feed 'logs/*.parquet' --keep query,item -o scores.parquet")]
pub struct Args {
    /// A SavedModel, a Keras file, a GraphDef, a checkpoint or a channel spec
    model: PathBuf,
    #[command(flatten)]
    feed: FeedFiles,
    /// Columns to copy to the results; `id=string` states the type of one from a text file
    #[arg(long, value_delimiter = ',', value_name = "COLUMN,…")]
    keep: Vec<Kept>,
    /// Where to write the outputs: .parquet, .arrow, .csv, .tsv, .jsonl, .json, .npz or .yaml [default: JSON on stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    flags: ModelFlags,
}

impl Args {
    pub fn run(self) -> Outcome {
        let layout = super::layout(self.output.as_deref(), self.keep.clone())?;
        let traffic = self.feed.open()?;
        let model = self.flags.load_for(&self.model, traffic.signature_name())?;
        let layout = layout.for_model(&model)?;
        let wants = Wants::for_traffic(&model, &traffic);
        let extra = self.keep.iter().map(|kept| kept.name.clone()).collect();
        super::write_to(self.output.as_deref(), &[model.files(), self.feed.files()].concat(), |out| {
            let mut writer = Writer::new(&layout, out);
            progress::show_rows("running", |progress| {
                Stream { wants: vec![&wants], extra, pads: &self.feed.pad, progress }.run(
                    traffic,
                    |threads| Scorer::new(&model, &wants, threads),
                    |scorer, portion| {
                        let answers = scorer.score(&portion.groups[0])?;
                        layout.prepare(portion, answers)
                    },
                    |prepared| writer.write(prepared),
                )
            })?;
            writer.finish()
        })
    }
}
