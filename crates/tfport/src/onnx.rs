//! Conversion to an ONNX file, its manifest, and what was cut off.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use tfport_ir::Graph;

use crate::cut::frontier;
use crate::manifest::Document;
use crate::staging::Staging;
use crate::{Conversion, Error, Model, Result};

/// Hears how many bytes are written, and of how many.
type Progress = Arc<dyn Fn(u64, u64) + Send + Sync>;

/// How a model is converted to ONNX.
#[derive(Clone, Default)]
#[must_use]
pub struct OnnxOptions {
    pub(crate) emitter: tfport_onnx::Options,
    cut: bool,
    progress: Option<Progress>,
}

impl OnnxOptions {
    /// Opset 18, the whole model, and ids that are checked.
    pub fn new() -> Self {
        Self::default()
    }

    /// The opset, from 15 to 21.
    pub fn opset(mut self, opset: u32) -> Self {
        self.emitter.opset = opset;
        self
    }

    /// Keeps feature preprocessing that ONNX cannot express out of the model, and writes it beside it as a GraphDef.
    pub fn cut(mut self, cut: bool) -> Self {
        self.cut = cut;
        self
    }

    /// Drops the guards that make a negative id fail, as it does in TensorFlow. ONNX then counts it from the end.
    pub fn unchecked_ids(mut self, unchecked: bool) -> Self {
        self.emitter.unchecked_ids = unchecked;
        self
    }

    /// Calls `report` with the bytes that are written so far, and their total.
    pub fn on_progress(mut self, report: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        self.progress = Some(Arc::new(report));
        self
    }
}

impl Model {
    /// Writes `path` and its manifest. For `m.onnx` that is `m.manifest.json`; weights past 2 GB go to `m.onnx.data`,
    /// and what is cut off to `m.preprocess.pb`. A failure leaves earlier files as they were.
    pub fn to_onnx(&self, path: impl AsRef<Path>, options: &OnnxOptions) -> Result<Conversion> {
        let (path, mut staging) = (path.as_ref(), Staging::default());
        let manifest = path.with_extension("manifest.json");
        let (document, _) = self.stage_onnx(path, options, &mut staging)?;
        staging.write_bytes(&manifest, &document.to_json())?;
        Ok(Conversion { files: staging.commit()?, manifest, notes: document.notes, fields: Vec::new() })
    }

    /// Stages every file but the manifest, which belongs in the same folder. Also gives the graph that was written.
    pub(crate) fn stage_onnx(
        &self,
        path: &Path,
        options: &OnnxOptions,
        staging: &mut Staging,
    ) -> Result<(Document, Graph)> {
        let (data_path, preprocess_path) = (path.with_added_extension("data"), path.with_extension("preprocess.pb"));
        let emitter = tfport_onnx::Options { data_file: file_name(&data_path)?, ..options.emitter.clone() };
        let mut notes = Vec::new();
        let whole = self.target_graph(true, &mut notes)?;
        let refused = tfport_onnx::unsupported(&whole, &emitter);
        let frontier = (!refused.is_empty()).then(|| frontier(&whole, &refused)).transpose()?;
        let cut = frontier.filter(|_| options.cut).map(|frontier| self.cut(&whole, &frontier)).transpose()?;
        let graph = cut.as_ref().map_or(&whole, |cut| &cut.graph);

        let (emitted, mut document) = while_verifying(graph, || {
            let emitted = tfport_onnx::emit(graph, &emitter)?;
            let total = emitted.model_len() + emitted.data_len().unwrap_or(0);
            let mut done = 0;
            if emitted.data_len().is_some() {
                staging.write(&data_path, |file| {
                    emitted.write_data(&mut Counting { file, done: &mut done, total, options })
                })?;
            }
            staging.write(path, |file| emitted.write_model(&mut Counting { file, done: &mut done, total, options }))?;
            Ok((emitted, Document::new("onnx", self, graph, cut.as_ref())?))
        })?;
        if let Some(cut) = &cut {
            staging.write_bytes(&preprocess_path, &cut.prefix.graph_def)?;
            document.preprocess = Some(file_name(&preprocess_path)?);
        }
        staging.remove(data_path);
        staging.remove(preprocess_path);
        document.model = Some(file_name(path)?);
        document.inputs = emitted.inputs.into_iter().zip(std::mem::take(&mut document.inputs).into_values()).collect();
        document.outputs.values_mut().zip(emitted.outputs).for_each(|(entry, name)| entry.name = Some(name));
        document.notes = [notes, emitted.notes].concat();
        Ok((document, cut.map_or(whole, |cut| cut.graph)))
    }
}

fn file_name(path: &Path) -> Result<String> {
    let name = path.file_name().and_then(|name| name.to_str());
    name.map(Into::into).ok_or_else(|| Error::file(path, "the output needs a file name in UTF-8"))
}

/// Runs `convert` while another thread compares the graph's weights with their checksums.
pub(crate) fn while_verifying<T>(graph: &Graph, convert: impl FnOnce() -> Result<T>) -> Result<T> {
    let verify = || {
        let in_tables = graph.tables().into_iter().flat_map(|table| table.constants().map(|c| (&table.origin, c)));
        graph.constants().into_iter().chain(in_tables).try_for_each(|(origin, constant)| {
            constant
                .verify()
                .map_err(|damage| Error::from(damage).at(origin).with_help("copy or export the model again"))
        })
    };
    std::thread::scope(|scope| {
        let verifier = scope.spawn(verify);
        let converted = convert();
        verifier.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(converted)
    })
}

struct Counting<'a> {
    file: &'a mut std::fs::File,
    done: &'a mut u64,
    total: u64,
    options: &'a OnnxOptions,
}

impl Write for Counting<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        const STEP: usize = 32 << 20;
        let written = self.file.write(&bytes[..bytes.len().min(STEP)])?;
        *self.done += written as u64;
        self.options.progress.iter().for_each(|report| report(*self.done, self.total));
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
