//! The flags and feed files that the commands share.

use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use tfport::{Model, Options};
use tfport_logs::Traffic;

use crate::progress;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Model")]
pub struct ModelFlags {
    /// The signature to call [default: serving_default, or the only one]
    #[arg(long, alias = "signature_def", value_name = "NAME")]
    pub signature: Option<String>,
    /// Calls the Nth trace of the saved object's `__call__`, from 0, in place of a signature
    #[arg(long, alias = "concrete_function", value_name = "N")]
    concrete_function: Option<usize>,
    /// The tags of the graph, in a SavedModel that has several
    #[arg(long, alias = "tag", value_delimiter = ',', value_name = "A,B")]
    tags: Vec<String>,
    /// Inputs, as signature keys or tensor names; `x:0[1,28]` also states a shape, and `x:0=int64` a type
    #[arg(long, value_name = "A,B")]
    inputs: Vec<String>,
    /// Outputs, as signature keys or tensor names
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    outputs: Vec<String>,
    /// States or narrows an input's shape; no sizes make a scalar, and a word names a size
    #[arg(long, value_name = "NAME=?,128", value_parser = assignment)]
    shape: Vec<(String, String)>,
    /// Fixes an input, such as keep_prob=1
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// Makes the features that the model parses from Examples its inputs, under their own names
    #[arg(long)]
    parsed: bool,
    /// Says that two inputs are one ragged feature
    #[arg(long, value_name = "VALUES,SPLITS", value_parser = names::<2>)]
    ragged: Vec<[String; 2]>,
    /// Says that three inputs are one sparse feature
    #[arg(long, value_name = "INDICES,VALUES,SHAPE", value_parser = names::<3>)]
    sparse: Vec<[String; 3]>,
    /// The folder in which vocabulary files are looked up by name
    #[arg(long, value_name = "DIR")]
    assets: Option<PathBuf>,
    /// The most memory for computed tensors, such as 8GiB [default: half of what the process may use]
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<ByteSize>,
    /// The most iterations of one loop [default: 10000000]
    #[arg(long, value_name = "N")]
    max_iterations: Option<u64>,
    /// Prints the result as JSON
    #[arg(long, help_heading = "Options")]
    pub json: bool,
}

pub fn assignment(text: &str) -> Result<(String, String), String> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or_else(|| "expected NAME=VALUE".into())
}

fn names<const N: usize>(text: &str) -> Result<[String; N], String> {
    let names: Vec<_> = text.split(',').map(|name| name.trim().to_owned()).collect();
    names.try_into().map_err(|_| format!("expected {N} names with commas between them"))
}

impl ModelFlags {
    pub fn options(&self) -> Options {
        let outputs = self.outputs.iter().map(|name| name.trim()).filter(|name| !name.is_empty());
        let mut options = Options::new().outputs(outputs).parsed(self.parsed);
        options = self.inputs.iter().fold(options, |options, list| options.input_list(list));
        options = self.shape.iter().fold(options, |options, (name, sizes)| options.shape(name, sizes));
        options = self.set.iter().fold(options, |options, (name, value)| options.set(name, value));
        options = self.ragged.iter().fold(options, |options, [values, splits]| options.ragged(values, splits));
        options = self
            .sparse
            .iter()
            .fold(options, |options, [indices, values, shape]| options.sparse(indices, values, shape));
        options = self.signature.iter().fold(options, Options::signature);
        options = self.concrete_function.into_iter().fold(options, Options::concrete_function);
        options = self.assets.iter().fold(options, Options::assets);
        options = self.max_iterations.into_iter().fold(options, Options::max_iterations);
        options = self
            .memory_limit
            .into_iter()
            .map(|size| size.0.try_into().unwrap_or(usize::MAX))
            .fold(options, Options::memory_limit);
        if self.tags.is_empty() { options } else { options.tags(&self.tags) }
    }

    /// Whether the flags choose a part of the model.
    pub fn choose_a_part(&self) -> bool {
        self.names_a_function() || !self.inputs.is_empty() || !self.outputs.is_empty()
    }

    fn names_a_function(&self) -> bool {
        self.signature.is_some() || self.concrete_function.is_some()
    }

    pub fn load(&self, path: &Path) -> tfport::Result<Model> {
        self.load_for(path, None)
    }

    /// Without `--signature`, a TF Serving request may have `asked` for one.
    pub fn load_for(&self, path: &Path, asked: Option<&str>) -> tfport::Result<Model> {
        let asked = asked.filter(|_| !self.names_a_function());
        let options = asked.into_iter().fold(self.options(), Options::signature);
        progress::show("loading", |_| Model::load_with(path, &options))
    }
}

#[derive(clap::Args, Clone)]
pub struct FeedFiles {
    /// The inputs: .npz, .json, .yaml or NAME=x.npy; or a log in Parquet, Arrow, CSV, TSV, JSON Lines or TFRecord, as
    /// files, a folder, a pattern or `-` for stdin
    #[arg(long, value_name = "FILE")]
    pub feed: Vec<PathBuf>,
    /// What to pad a log's short lists with [default: 0 for integers, "" for strings]
    #[arg(long, value_name = "COLUMN=VALUE", value_parser = assignment)]
    pub pad: Vec<(String, String)>,
}

impl FeedFiles {
    /// An empty feed if there are no files.
    pub fn open(&self) -> tfport::Result<Traffic> {
        Traffic::open(&self.feed)
    }

    /// `None` if there are no files.
    pub fn open_if_given(&self) -> tfport::Result<Option<Traffic>> {
        (!self.feed.is_empty()).then(|| self.open()).transpose()
    }

    pub fn files(&self) -> Vec<PathBuf> {
        Traffic::files(&self.feed)
    }
}
