//! An ONNX file in onnxruntime, fed as the original model is. The file may come from any converter.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use tfport_convert::{Manifest, channels_last};
use tfport_model::{Error, Feed, Model, Outputs, Result};
use tfport_onnx::CHANNELS_FIRST;
use tfport_tensor::Tensor;

use crate::conversion::Converted;
use crate::onnxruntime::{Engine, Session};

pub(crate) struct OnnxModel {
    engine: Engine,
    path: PathBuf,
    session: Session,
    manifest: Option<Manifest>,
    original: Option<Model>,
}

impl OnnxModel {
    pub fn open(
        original: Option<&Model>,
        path: &Path,
        manifest: Option<Manifest>,
        library: Option<&Path>,
    ) -> Result<Self> {
        tfport_files::refuse_pointer_at(path)?;
        std::fs::metadata(path).map_err(|error| Error::file(path, error))?;
        let mut engine = Engine::load(library)?.clone();
        if manifest.as_ref().is_some_and(|manifest| manifest.document().ops_library) {
            engine = engine.with_own_operators()?;
        }
        Ok(Self { session: engine.open(path)?, engine, path: path.into(), manifest, original: original.cloned() })
    }

    /// Without a manifest, an input is found by its key or its tensor's name, or by being the only one.
    fn inputs(&self, feed: &Feed) -> Result<Vec<(String, Tensor)>> {
        if let Some(manifest) = &self.manifest {
            return Ok(manifest.encode_for_model(feed)?.to_vec());
        }
        let original = self.original.as_ref().ok_or_else(|| Error::file(&self.path, "it has no manifest beside it"))?;
        let (given, wanted) = (original.typed(feed)?, self.session.inputs()?);
        let find = |name: &str| {
            let by_key = given.get(name).or_else(|error| given.get(original.input_key(name).ok_or(error)?));
            by_key.or_else(|_| match given.iter().exactly_one() {
                Ok((_, only)) if wanted.len() == 1 => Ok(only),
                _ => Err(Error::new(format_args!("the ONNX file has an input `{name}`, which the model lacks"))),
            })
        };
        wanted.iter().map(|port| Ok((port.name.clone(), find(&port.name)?.clone()))).collect()
    }
}

impl Converted for OnnxModel {
    fn engine(&self) -> String {
        format!("onnxruntime ({})", self.engine.library().display())
    }

    fn run(&mut self, feed: &Feed, outputs: &[&str]) -> Result<Outputs> {
        let inputs = self.inputs(feed)?;
        let results: Outputs = self.session.run(&inputs)?.into_iter().collect();
        let find = |key: &str| {
            let entry = self.manifest.as_ref().and_then(|manifest| manifest.document().outputs.get(key));
            let renamed = entry.and_then(|entry| entry.onnx.name.as_deref());
            let only = || results.iter().exactly_one().ok().filter(|_| outputs.len() == 1 && self.manifest.is_none());
            let result = results.get(renamed.unwrap_or(key)).ok().or_else(|| Some(only()?.1))?;
            Some(if entry.is_some_and(|entry| entry.onnx.nchw) { channels_last(result) } else { Ok(result.clone()) })
        };
        outputs.iter().filter_map(|&key| Some(find(key)?.map(|result| (key.to_owned(), result)))).collect()
    }

    fn trace(&mut self, feed: &Feed) -> Result<Outputs> {
        let is_named = |name: &str| {
            name.trim_end_matches(CHANNELS_FIRST).rsplit_once(':').is_some_and(|(_, port)| port.parse::<u32>().is_ok())
        };
        let tensors = self.engine.open_traced(&self.path, &is_named)?.run(&self.inputs(feed)?)?;
        let restored = tensors.into_iter().map(|(name, tensor)| match name.strip_suffix(CHANNELS_FIRST) {
            Some(name) => Ok((name.to_owned(), channels_last(&tensor)?)),
            None => Ok((name, tensor)),
        });
        restored.collect()
    }
}
