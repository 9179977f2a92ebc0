//! The file that describes a converted model, and feeding that model through it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize, Serializer};
use tfport_ir::{Graph, Type, bail, ensure};
use tfport_model::cut::Cut;
use tfport_model::port::dtype_name;
use tfport_model::{Error, Feed, Model, Options, Outputs, Result, Size};
use tfport_runtime::Executor;
use tfport_staging::Digest;
use tfport_tensor::DType;

use crate::file_set::{self, Ledger};
use crate::onnx::OnnxEntry;
use crate::ports::channels_first;
use crate::vespa::{Documents, Guards, VespaEntry, VespaKeys};
use crate::{Destination, Target};

/// The version of the layout below. Keys may be added without a new one; nothing may change its meaning.
const FORMAT: u32 = 1;
/// The key of the digest of all the other keys.
const SEAL: &str = "digest";

/// A manifest as it is stored. Paths are relative to it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Document {
    pub format: u32,
    pub target: Target,
    pub source: Source,
    /// The ONNX file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Whether onnxruntime needs tfport's library of operators for that file.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ops_library: bool,
    /// For tfport's Triton backend, the models of the repository that run in turn, in this manifest's version.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<String>,
    /// The Vespa rank profile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// The Vespa schema.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<String>,
    /// How documents get the fields that a Vespa profile reads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub documents: Option<Documents>,
    pub preprocess: Option<String>,
    /// A tensor of the preprocessing that is computed only so that a feed which TensorFlow rejects fails.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checks: Option<String>,
    /// For Vespa, what `encode` runs in order to refuse a feed that TensorFlow rejects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guards: Option<Guards>,
    #[serde(flatten)]
    pub vespa: VespaKeys,
    pub inputs: IndexMap<String, Entry>,
    pub outputs: IndexMap<String, Entry>,
    pub notes: Vec<String>,
    /// For each of the original's tensors that a Vespa function equals, that function and its `dimensions`.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub functions: IndexMap<String, (String, Vec<Option<String>>)>,
    /// What the conversion wrote, by paths from the package, the Triton repository or the ONNX file's folder.
    #[serde(default)]
    pub files: Ledger,
}

/// The original model.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Source {
    pub signature: Option<String>,
    pub fingerprint: String,
    /// The inputs that are needed. `tensor` is the placeholder that takes one in the preprocessing.
    pub inputs: IndexMap<String, Entry>,
    /// The inputs that a feed may have, but that nothing reads.
    pub ignored: Vec<String>,
}

/// One input or output.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    /// The type of the elements in TensorFlow.
    #[serde(with = "dtype_name")]
    pub dtype: DType,
    /// The sizes in TensorFlow, unless the rank is unknown.
    pub shape: Option<Vec<Size>>,
    /// The original's input that gives the value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    /// The preprocessing's tensor that gives or takes the value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tensor: Option<String>,
    /// Whether a request to Triton has it with one more axis, of size 1, at the end.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub extra_axis: bool,
    /// The keys that only ONNX's manifests have.
    #[serde(flatten)]
    pub onnx: OnnxEntry,
    /// The keys that only Vespa's have.
    #[serde(flatten)]
    pub vespa: VespaEntry,
}

impl Entry {
    pub(crate) fn of(ty: &Type) -> Self {
        Self {
            dtype: ty.dtype,
            shape: Size::all_of(ty.shape.as_deref()),
            input: None,
            tensor: None,
            extra_axis: false,
            onnx: OnnxEntry::default(),
            vespa: VespaEntry::default(),
        }
    }

    #[doc(hidden)]
    pub fn port(&self, name: &str) -> tfport_ir::Port {
        let shape = self.shape.as_ref().map(|sizes| sizes.iter().map(Size::to_dim).collect());
        tfport_ir::Port { name: name.into(), dtype: self.dtype, shape }
    }
}

impl Document {
    /// A manifest whose inputs and outputs are those of `converted`, under the graph's own names.
    pub(crate) fn new(target: Target, model: &Model, converted: &Graph, cut: Option<&Cut>) -> Result<Self> {
        let original = model.graph()?;
        let placeholders: FxHashMap<_, _> = cut.iter().flat_map(|cut| cut.prefix.placeholders.clone()).collect();
        let placeholder = |name: &str| placeholders.get(name).cloned();
        let passed_on: FxHashSet<_> = converted.inputs().iter().map(|(name, _)| name).collect();
        let needed =
            original.inputs().iter().filter(|(name, _)| passed_on.contains(name) || placeholder(name).is_some());
        let needed: IndexMap<_, _> = needed
            .map(|(name, value)| (name.clone(), Entry { tensor: placeholder(name), ..Entry::of(original.ty(*value)) }))
            .collect();
        let all = model.interface().inputs.iter().filter(|input| input.fixed.is_none()).map(|input| &input.port.name);
        let inputs = converted.inputs().iter().map(|(name, value)| {
            let tensor = cut.and_then(|cut| cut.tensors.get(name)).map(ToString::to_string);
            let input = tensor.is_none().then(|| name.clone());
            (name.clone(), Entry { input, tensor, ..Entry::of(converted.ty(*value)) })
        });
        Ok(Self {
            format: FORMAT,
            target,
            source: Source {
                signature: model.signature().map(Into::into),
                fingerprint: model.fingerprint()?,
                ignored: all.filter(|name| !needed.contains_key(*name)).cloned().collect(),
                inputs: needed,
            },
            model: None,
            ops_library: false,
            steps: Vec::new(),
            profile: None,
            schema: None,
            documents: None,
            functions: IndexMap::new(),
            preprocess: None,
            guards: None,
            vespa: VespaKeys::default(),
            checks: cut.and_then(|cut| cut.prefix.checks.clone()),
            inputs: inputs.collect(),
            outputs: converted
                .outputs()
                .iter()
                .map(|(name, value)| (name.clone(), Entry::of(converted.ty(*value))))
                .collect(),
            notes: Vec::new(),
            files: Ledger::new(),
        })
    }

    /// Leaves out the inputs that a feed may have, but that nothing reads.
    pub(crate) fn retain_inputs(&mut self, is_needed: impl Fn(&str) -> bool) {
        self.source.ignored.extend(self.inputs.keys().filter(|name| !is_needed(name)).cloned());
        self.source.inputs.retain(|name, _| is_needed(name));
        self.inputs.retain(|name, _| is_needed(name));
    }

    /// The manifest's file, with a digest of its own content.
    pub(crate) fn to_sealed_json(&self) -> Vec<u8> {
        let text = serde_json::to_string(self).expect("a manifest has only strings for keys");
        let mut json: serde_json::Value = text.parse().expect("it was just written as JSON");
        json[SEAL] = seal_of(&json).into();
        format!("{json:#}\n").into_bytes()
    }

    /// The manifest at `path`, if it is as a conversion wrote it. Those from before there were digests are trusted.
    pub(crate) fn read_sealed(path: &Path) -> Option<Self> {
        let mut json: serde_json::Value = tfport_files::read_text(path).ok()?.parse().ok()?;
        let seal = json.as_object_mut()?.shift_remove(SEAL);
        let is_intact = seal.is_none_or(|seal| seal == seal_of(&json));
        serde_json::from_value(json).ok().filter(|document: &Self| is_intact && document.format <= FORMAT)
    }
}

/// Spaces and line ends do not count.
fn seal_of(json: &serde_json::Value) -> String {
    Digest::of(json.to_string().as_bytes()).to_string()
}

/// What a conversion wrote.
#[derive(Debug, Clone, Serialize)]
pub struct Conversion {
    #[serde(serialize_with = "paths_as_text")]
    pub(crate) files: Vec<PathBuf>,
    #[serde(serialize_with = "path_as_text")]
    pub(crate) manifest: PathBuf,
    pub(crate) notes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) fields: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) cost: Option<tfport_vespa::Cost>,
}

/// JSON has no way to spell a name that is not Unicode, and the files are written by now.
fn path_as_text<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

fn paths_as_text<S: Serializer>(paths: &[PathBuf], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(paths.iter().map(|path| path.to_string_lossy()))
}

impl Conversion {
    /// Every file, the manifest too.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The manifest's file.
    pub fn manifest(&self) -> &Path {
        &self.manifest
    }

    /// Each known difference from TensorFlow.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The fields that a Vespa schema needs, as it declares them.
    pub fn fields(&self) -> &[String] {
        &self.fields
    }

    /// The work that a Vespa profile does for each query and for each document.
    pub fn cost(&self) -> Option<tfport_vespa::Cost> {
        self.cost
    }
}

/// The description of a converted model. It turns feeds for the original into feeds for that one.
#[derive(Debug)]
pub struct Manifest {
    pub(crate) document: Document,
    path: PathBuf,
    pub(crate) folder: PathBuf,
    /// Where the original model and its vocabularies are now, if the user has said so.
    pub(crate) original: Option<PathBuf>,
    pub(crate) assets: Option<PathBuf>,
    executor: Option<Arc<dyn Executor>>,
    preprocess: OnceLock<Result<Model>>,
    pub(crate) guards: OnceLock<Result<Model>>,
    pub(crate) query_guards: OnceLock<Result<Model>>,
    pub(crate) item_model: OnceLock<Result<Option<Model>>>,
}

impl Manifest {
    /// Reads a manifest of this or any earlier release.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = tfport_files::read_text(path)?;
        let parse = || {
            let json: serde_json::Value = serde_json::from_str(&text).map_err(Error::new)?;
            let Some(format) = json["format"].as_u64() else { bail!("this is no manifest: it has no `format`") };
            ensure!(format <= FORMAT.into(), "its format is {format}, which only a later tfport reads");
            serde_json::from_value(json).map_err(Error::new)
        };
        let document = parse().map_err(|error: Error| error.context(path.display()))?;
        let folder = path.parent().unwrap_or(Path::new("")).to_owned();
        Ok(Self {
            document,
            path: path.to_owned(),
            folder,
            original: None,
            assets: None,
            executor: None,
            preprocess: OnceLock::new(),
            guards: OnceLock::new(),
            query_guards: OnceLock::new(),
            item_model: OnceLock::new(),
        })
    }

    /// Every file that encoding reads or that belongs to the conversion, so that no output takes the place of one.
    #[doc(hidden)]
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        let depth = match self.document.target {
            Target::Vespa | Target::Triton => "../..",
            Target::Onnx if self.document.files.keys().any(|name| name.ends_with(crate::triton::CONFIG)) => "../..",
            Target::Onnx => "",
        };
        let recorded = self.document.files.keys().map(|name| self.folder.join(depth).join(name));
        let named = self.document.model.iter().chain(&self.document.preprocess).map(|name| self.folder.join(name));
        let original = self.item_model()?.map(|model| model.files()).unwrap_or_default();
        Ok(recorded.chain(named).chain(original).chain([self.path.clone()]).collect())
    }

    /// `onnx`, `triton` or `vespa`.
    pub fn target(&self) -> &str {
        Destination::from(self.document.target).name()
    }

    /// Whether feeds go through [`Manifest::encode_examples`], and not through [`Manifest::encode`].
    pub fn takes_examples(&self) -> bool {
        match self.document.target {
            Target::Onnx | Target::Triton => false,
            Target::Vespa => true,
        }
    }

    /// Each known difference from TensorFlow.
    pub fn notes(&self) -> &[String] {
        &self.document.notes
    }

    #[doc(hidden)]
    pub fn document(&self) -> &Document {
        &self.document
    }

    /// A file that the manifest names, which lies beside or below it.
    #[doc(hidden)]
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        tfport_files::asset_path(&self.folder, name.as_bytes())
    }

    /// The converted model's input tensors for a feed of the original's, after any preprocessing that was cut off.
    /// For Triton they have the shapes of its requests.
    pub fn encode(&self, feed: &Feed) -> Result<Outputs> {
        let encoded = self.encode_for_model(feed)?;
        let shaped = encoded.iter().zip(self.document.inputs.values()).map(|((name, tensor), entry)| {
            let extra: &[usize] = if entry.extra_axis { &[1] } else { &[] };
            Ok((name.to_owned(), tensor.reshape(&[tensor.shape(), extra].concat())?))
        });
        shaped.collect()
    }

    /// The folders of the models that [`Document::steps`] names.
    #[doc(hidden)]
    pub fn steps(&self) -> Result<Vec<PathBuf>> {
        let home = std::fs::canonicalize(self.folder.join(".")).map_err(|error| Error::file(&self.path, error))?;
        let (Some(repository), Some(version)) = (home.ancestors().nth(2), home.file_name()) else {
            return Err(Error::file(&self.path, "the manifest is not in a Triton repository"));
        };
        let folder = |step: &String| Ok(tfport_files::asset_path(repository, step.as_bytes())?.join(version));
        self.document.steps.iter().map(folder).collect()
    }

    /// What lends threads to the graphs that encoding runs. The default is that of [`Options::executor`].
    #[must_use]
    pub fn with_executor(mut self, executor: Arc<dyn Executor>) -> Self {
        self.executor = Some(executor);
        self
    }

    /// As [`Manifest::encode`], in the shapes that the model itself takes.
    #[doc(hidden)]
    pub fn encode_for_model(&self, feed: &Feed) -> Result<Outputs> {
        ensure!(!self.takes_examples(), "a Vespa package takes its examples one at a time");
        let given = self.given(feed)?;
        let computed = self.preprocess(&given)?;
        let inputs = self.document.inputs.iter().map(|(name, entry)| match (&entry.input, &entry.tensor) {
            (Some(input), _) if entry.onnx.nchw => Ok((name.clone(), channels_first(given.get(input)?)?)),
            (Some(input), _) => Ok((name.clone(), given.get(input)?.clone())),
            (None, Some(tensor)) => Ok((name.clone(), computed.get(tensor)?.clone())),
            (None, None) => bail!("the manifest does not say where `{name}` comes from"),
        });
        inputs.collect()
    }

    /// The inputs of the original that are needed.
    pub(crate) fn given(&self, feed: &Feed) -> Result<Outputs> {
        let source = &self.document.source;
        let ports = source.inputs.iter().map(|(name, entry)| entry.port(name)).collect_vec();
        Ok(source.inputs.keys().cloned().zip(feed.bind(&ports, &source.ignored)?.into_iter().flatten()).collect())
    }

    /// A graph that was written with the manifest.
    pub(crate) fn load_graph(&self, file: &str, options: &Options) -> Result<Model> {
        let path = self.file(file)?;
        let model =
            Model::load_with(&path, &self.executor.clone().into_iter().fold(options.clone(), Options::executor));
        let mut recorded = self.document.files.iter().filter(|(name, _)| name.rsplit('/').next() == Some(file));
        if path.is_file() && recorded.any(|(_, digest)| !file_set::holds_any(&path, [digest])) {
            return Err(Error::file(&path, "this is not the file that was written with the manifest")
                .with_help("read the manifest again if the model has been converted again; or convert it"));
        }
        model
    }

    /// The original's inputs that the preprocessing reads, each with its placeholder there.
    fn preprocessed_inputs(&self) -> impl Iterator<Item = (&String, &String)> {
        self.document.source.inputs.iter().filter_map(|(name, entry)| Some((name, entry.tensor.as_ref()?)))
    }

    /// The preprocessing that was cut off.
    #[doc(hidden)]
    pub fn preprocessor(&self) -> Result<Option<&Model>> {
        let Some(file) = &self.document.preprocess else { return Ok(None) };
        let model = self.preprocess.get_or_init(|| {
            let inputs = self.preprocessed_inputs().map(|(_, tensor)| tensor);
            let outputs = self.document.inputs.values().filter_map(|entry| entry.tensor.as_ref());
            let outputs = outputs.chain(&self.document.checks).unique();
            self.load_graph(file, &Options::new().inputs(inputs).outputs(outputs))
        });
        model.as_ref().map(Some).map_err(Clone::clone)
    }

    pub(crate) fn preprocess(&self, given: &Outputs) -> Result<Outputs> {
        let Some(model) = self.preprocessor()? else { return Ok(Outputs::from_iter([])) };
        let mut feed = Feed::new();
        for (name, tensor) in self.preprocessed_inputs() {
            feed.insert(tensor, given.get(name)?.clone());
        }
        model.session().run(&feed)
    }
}
