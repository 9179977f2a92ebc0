//! A model of a Triton repository that is on tfport's backend, wholly or in part. Its steps run here as they do there.

use std::ffi::CStr;
use std::path::Path;
use std::sync::Arc;

use tfport_convert::Manifest;
use tfport_model::{Error, Feed, Outputs, Result};
use tfport_serving::{Recipe, Served};
use tfport_tensor::Tensor;

use crate::conversion::Converted;
use crate::onnxruntime::{Engine, Session};

pub(crate) struct TritonModel {
    manifest: Manifest,
    steps: Vec<Step>,
}

enum Step {
    Tfport(Arc<Served>),
    Onnx(&'static Engine, Session),
}

impl TritonModel {
    pub fn open(manifest: Manifest, onnxruntime: Option<&Path>) -> Result<Self> {
        let step = |folder: &Path| {
            if folder.join(Recipe::FILE).exists() {
                return Served::load(folder, 0, |options| options).map(Step::Tfport);
            }
            let engine = Engine::load(onnxruntime)?;
            Ok(Step::Onnx(engine, engine.open(&folder.join("model.onnx"))?))
        };
        let steps = manifest.steps()?.iter().map(|folder| step(folder)).collect::<Result<_>>()?;
        Ok(Self { manifest, steps })
    }
}

impl Step {
    fn run(&mut self, tensors: &Outputs) -> Result<Vec<(String, Tensor)>> {
        match self {
            Self::Tfport(served) => {
                let tensor_of = |port: &CStr| tensors.iter().find(|(name, _)| name.as_bytes() == port.to_bytes());
                let request = served.request(|port| Ok(tensor_of(port).map(|(_, tensor)| tensor.clone())))?;
                let outputs =
                    served.worker().answer(&[&request]).pop().ok_or_else(|| Error::new("there is no answer"))??;
                served
                    .output_ports()
                    .map(|port| Ok((port.to_owned(), served.output(&outputs, port)?.clone())))
                    .collect()
            }
            Self::Onnx(_, session) => {
                let inputs =
                    session.inputs()?.into_iter().map(|port| Ok((tensors.get(&port.name)?.clone(), port.name)));
                let inputs = inputs.map(|found: Result<_>| found.map(|(tensor, name)| (name, tensor)));
                session.run(&inputs.collect::<Result<Vec<_>>>()?)
            }
        }
    }
}

impl Converted for TritonModel {
    fn engine(&self) -> String {
        let name = |step: &Step| match step {
            Step::Tfport(_) => "tfport's runtime".to_owned(),
            Step::Onnx(engine, _) => format!("onnxruntime ({})", engine.library().display()),
        };
        self.steps.iter().map(name).collect::<Vec<_>>().join(", then ")
    }

    fn run(&mut self, feed: &Feed, outputs: &[&str]) -> Result<Outputs> {
        let mut tensors = self.manifest.encode_for_model(feed)?;
        // A step's results come first, so they are found before a tensor of the same name that it was given.
        for step in &mut self.steps {
            tensors = step.run(&tensors)?.into_iter().chain(tensors.to_vec()).collect();
        }
        let find = |key: &str| {
            let entry = self.manifest.document().outputs.get(key)?;
            Some((key.to_owned(), tensors.get(entry.onnx.name.as_deref().unwrap_or(key)).ok()?.clone()))
        };
        Ok(outputs.iter().filter_map(|key| find(key)).collect())
    }

    fn trace(&mut self, _: &Feed) -> Result<Outputs> {
        Ok(Outputs::from_iter([]))
    }
}
