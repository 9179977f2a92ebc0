//! Conversion to an ONNX file, its manifest, and what was cut off.

use std::ffi::OsStr;
use std::fmt;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tfport_ir::Graph;
use tfport_model::{Error, Model, Result};
use tfport_onnx::{Emitted, sizes_as_nchw};
use tfport_source::Prefix;
use tfport_staging::{Sink, is_stream};

use crate::division::{Division, Preprocessing};
use crate::file_set::{Claim, FileSet, Ledger, UNRECORDED};
use crate::manifest::{Document, Entry};
use crate::ports::{self, PortRequest};
use crate::{Conversion, Driver, Prepared, Target};

/// Hears how many bytes are written, and of how many.
#[derive(Clone)]
struct Progress(Arc<dyn Fn(u64, u64) + Send + Sync>);

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Progress")
    }
}

/// How a model is converted to ONNX.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct OnnxOptions {
    emitter: tfport_onnx::Options,
    opset: Option<u32>,
    cut: bool,
    ops_library: bool,
    keeps_strings_out: bool,
    inputs: PortRequest,
    outputs: PortRequest,
    progress: Option<Progress>,
}

impl OnnxOptions {
    /// The whole model, and ids that are checked.
    pub fn new() -> Self {
        Self::default()
    }

    /// The opset, from 13 to 28. The default is 18, or 20 for a model that needs its operators on strings.
    pub fn opset(mut self, opset: u32) -> Self {
        self.opset = Some(opset);
        self
    }

    /// Keeps feature preprocessing that ONNX cannot express out of the model, and writes it beside it as a GraphDef.
    pub fn cut(mut self, cut: bool) -> Self {
        self.cut = cut;
        self
    }

    /// Puts feature preprocessing that ONNX cannot express into a node that `libtfport_ops.so` runs in onnxruntime.
    /// The file then takes the original's inputs, and nothing is cut off.
    pub fn ops_library(mut self, ops_library: bool) -> Self {
        self.ops_library = ops_library;
        self
    }

    /// Drops the guards that fail a feed which TensorFlow rejects. A negative id then counts from the end.
    pub fn unchecked_ids(mut self, unchecked: bool) -> Self {
        self.emitter.unchecked_ids = unchecked;
        self
    }

    /// The inputs' names in the file. Each is `OLD=NEW`, or a name for the model's input at the same position.
    pub fn rename_inputs<S: Into<String>>(mut self, names: impl IntoIterator<Item = S>) -> Self {
        self.inputs.names = names.into_iter().map(Into::into).collect();
        self
    }

    /// As [`OnnxOptions::rename_inputs`], for the outputs.
    pub fn rename_outputs<S: Into<String>>(mut self, names: impl IntoIterator<Item = S>) -> Self {
        self.outputs.names = names.into_iter().map(Into::into).collect();
        self
    }

    /// The inputs that the model takes as `[n, h, w, c]`, and the file is to take as `[n, c, h, w]`.
    pub fn inputs_as_nchw<S: Into<String>>(mut self, names: impl IntoIterator<Item = S>) -> Self {
        self.inputs.nchw = names.into_iter().map(Into::into).collect();
        self
    }

    /// As [`OnnxOptions::inputs_as_nchw`], for the outputs.
    pub fn outputs_as_nchw<S: Into<String>>(mut self, names: impl IntoIterator<Item = S>) -> Self {
        self.outputs.nchw = names.into_iter().map(Into::into).collect();
        self
    }

    /// Calls `report` with the bytes that are written so far, and their total.
    pub fn on_progress(mut self, report: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        self.progress = Some(Progress(Arc::new(report)));
        self
    }
}

impl OnnxOptions {
    pub(crate) fn for_triton(mut self) -> Self {
        self.emitter.hides_computed_sizes = true;
        self
    }

    /// Cuts off whatever reads the strings of a request, as well as what ONNX cannot express.
    pub(crate) fn without_fed_strings(self) -> Self {
        Self { keeps_strings_out: true, ..self }
    }

    pub(crate) fn uses_ops_library(&self) -> bool {
        self.ops_library
    }

    pub(crate) fn changes_ports(&self) -> bool {
        [&self.inputs, &self.outputs].iter().any(|side| !side.names.is_empty() || !side.nchw.is_empty())
    }

    fn preprocessing(&self) -> Preprocessing {
        if self.keeps_strings_out {
            Preprocessing::CutWithStrings
        } else if self.ops_library {
            Preprocessing::InNode
        } else if self.cut {
            Preprocessing::Cut
        } else {
            Preprocessing::Refused
        }
    }
}

/// What a manifest says of an ONNX model's input or output.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct OnnxEntry {
    /// An output's name in the ONNX file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Whether the file has the channels second, where the original has them last. The entry's `shape` is the file's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub nchw: bool,
}

impl Entry {
    fn move_channels_first(&mut self) {
        self.onnx.nchw = true;
        self.shape = self.shape.as_deref().map(sizes_as_nchw);
    }
}

impl Driver for OnnxOptions {
    fn prepare<'a>(&'a self, model: &'a Model, output: &'a Path) -> Result<Box<dyn Prepared + 'a>> {
        let names = OnnxNames::of(output)?;
        let (translation, _) = Translation::new(model, &names, self)?;
        Ok(Box::new(OnnxFile { path: output, names, translation }))
    }
}

struct OnnxFile<'a> {
    path: &'a Path,
    names: OnnxNames,
    translation: Translation<'a>,
}

impl Prepared for OnnxFile<'_> {
    fn write(self: Box<Self>) -> Result<Conversion> {
        let Self { path, names, translation } = *self;
        let folder = path.parent().unwrap_or(Path::new(""));
        if is_stream(path) && (folder.starts_with("/dev") || folder.starts_with("/proc")) {
            return Err(Error::file(
                path,
                "a conversion is several files, and the others have no place beside this one",
            )
            .with_help("name a file in a folder; `tfport check --to onnx` converts nothing"));
        }
        let files = translation.stage(folder, &names, Claim::Named)?;
        files.publish(&names.manifest, translation.document, |earlier| {
            let Some(earlier) = earlier else { return Ok(Ledger::new()) };
            match &earlier.model {
                Some(model) if *model == names.model => Ok(names.ledger(folder, earlier)),
                Some(other) if !folder.join(other).exists() => Ok(Ledger::new()),
                _ => Err(Error::file(&folder.join(&names.manifest), "this is the manifest of another model")
                    .with_help("give the output a name that differs before its last dot")),
            }
        })
    }
}

/// The graph that the emitter gets, before any cut.
pub fn onnx_graph(model: &Model, options: &tfport_onnx::Options) -> Result<Graph> {
    if options.unchecked_ids {
        return model.target_graph(true);
    }
    model.refuse_complex_outputs()?;
    model.pipeline().fuse(tfport_passes::lift(model.graph()?, &model.pipeline().folder)?)
}

/// A model in ONNX's terms, whose weights have not been read yet.
pub(crate) struct Translation<'a> {
    model: &'a Model,
    progress: Option<Progress>,
    emitted: Emitted,
    preprocess: Option<Prefix>,
    pub document: Document,
}

impl<'a> Translation<'a> {
    /// Also gives the graph that was translated. `names` are as the manifest is to give them, without a folder.
    pub fn new(model: &'a Model, names: &OnnxNames, options: &OnnxOptions) -> Result<(Self, Graph)> {
        let emitter = tfport_onnx::Options { data_file: names.data.clone(), ..options.emitter.clone() };
        let Division { graph, cut, emitter } = Division::of(model, emitter, options.opset, options.preprocessing())?;
        // What the file computes for itself is no port of it.
        let is_port =
            |name: &String| emitter.preprocess.iter().flat_map(|node| &node.outputs).all(|link| link.input != *name);
        let mut document = Document::new(Target::Onnx, model, &graph, cut.as_ref())?;
        document.inputs.retain(|name, _| is_port(name));
        document.ops_library = emitter.preprocess.is_some();
        let emitter = ports::with_changes(emitter, model, &graph, &options.inputs, &options.outputs)?;
        let emitted = tfport_onnx::emit(&graph, &emitter)?;

        document.model = Some(names.model.clone());
        document.preprocess = cut.is_some().then(|| names.preprocess.clone());
        for (entries, changes) in [(&mut document.inputs, &emitter.inputs), (&mut document.outputs, &emitter.outputs)] {
            let moved = entries.iter_mut().filter(|(key, _)| changes.nchw.contains(key));
            moved.for_each(|(_, entry)| entry.move_channels_first());
        }
        document.inputs = emitted.inputs.iter().cloned().zip(document.inputs.into_values()).collect();
        for (entry, name) in document.outputs.values_mut().zip(&emitted.outputs) {
            entry.onnx.name = Some(name.clone());
        }
        document.notes = emitted.notes.clone();

        let preprocess = cut.map(|cut| cut.prefix);
        Ok((Self { model, progress: options.progress.clone(), emitted, preprocess, document }, graph))
    }

    /// Stages every file but the manifest, below `root`. `claim` is that of the ONNX file itself.
    pub fn stage(&self, root: &Path, names: &OnnxNames, claim: Claim) -> Result<FileSet> {
        let Self { model, progress, emitted, .. } = self;
        let progress = progress.as_ref();
        let mut files = FileSet::new(root, model);
        let total = emitted.model_len() + emitted.data_len().unwrap_or(0);
        let mut done = 0;
        model.while_verifying(|| {
            if emitted.data_len().is_some() {
                files.write(&names.data, Claim::Generated, |file| {
                    emitted.write_data(&mut Counting { file, done: &mut done, total, progress })
                })?;
            }
            files.write(&names.model, claim, |file| {
                emitted.write_model(&mut Counting { file, done: &mut done, total, progress })
            })
        })?;
        if let Some(prefix) = &self.preprocess {
            files.write_bytes(&names.preprocess, Claim::Generated, &prefix.graph_def)?;
        }
        Ok(files)
    }
}

/// The files of one ONNX model, by their paths from the root of their set. They share a folder.
pub(crate) struct OnnxNames {
    model: String,
    data: String,
    pub preprocess: String,
    pub manifest: String,
}

impl OnnxNames {
    pub fn of(path: &Path) -> Result<Self> {
        let names = path.file_name().and_then(OsStr::to_str).zip(path.file_stem().and_then(OsStr::to_str));
        let (name, stem) = names.ok_or_else(|| Error::file(path, "the output needs a file name in UTF-8"))?;
        Ok(Self::new(name.into(), stem))
    }

    pub fn new(model: String, stem: &str) -> Self {
        Self {
            data: format!("{model}.data"),
            preprocess: format!("{stem}.preprocess.pb"),
            manifest: format!("{stem}.manifest.json"),
            model,
        }
    }

    /// Which of these files, below `root`, came with the manifest `earlier`.
    pub fn ledger(&self, root: &Path, mut earlier: Document) -> Ledger {
        if !earlier.files.is_empty() {
            earlier.files.retain(|name, _| [&self.model, &self.data, &self.preprocess].contains(&name));
            return earlier.files;
        }
        // A model with its weights in another file is small, and names that file.
        let names_data = || {
            let data = self.data.rsplit('/').next().unwrap_or(&self.data);
            let model = std::fs::read(root.join(&self.model)).unwrap_or_default();
            model.windows(data.len()).any(|window| window == data.as_bytes())
        };
        let data = (root.join(&self.data).exists() && names_data()).then_some(&self.data);
        let names = [Some(&self.model), data, earlier.preprocess.and(Some(&self.preprocess))];
        names.into_iter().flatten().map(|name| (name.clone(), UNRECORDED.into())).collect()
    }
}

struct Counting<'a> {
    file: &'a mut Sink,
    done: &'a mut u64,
    total: u64,
    progress: Option<&'a Progress>,
}

impl Write for Counting<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        *self.done += written as u64;
        self.progress.iter().for_each(|Progress(report)| report(*self.done, self.total));
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
