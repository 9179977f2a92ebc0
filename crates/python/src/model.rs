//! Models and manifests.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use tfport::{Feed, Outputs, Port, Session, Size};

use crate::exception;
use crate::options::ModelOptions;
use crate::tensor::Array;

/// Arrays by name, or a feed file.
#[derive(FromPyObject)]
enum Fed<'py> {
    File(PathBuf),
    Arrays(Vec<(String, PyRef<'py, Array>)>),
}

impl Fed<'_> {
    fn read(self) -> PyResult<Feed> {
        match self {
            Self::File(path) => Feed::read(path).map_err(exception),
            Self::Arrays(arrays) => Ok(arrays.into_iter().map(|(name, array)| (name, array.tensor.clone())).collect()),
        }
    }
}

fn arrays(outputs: Outputs, idle: usize) -> Vec<(String, Array)> {
    let tensors = outputs.to_vec();
    drop(outputs);
    tensors.into_iter().map(|(name, tensor)| (name, Array::result(tensor, idle))).collect()
}

#[derive(IntoPyObject)]
enum Axis {
    Fixed(usize),
    Named(Option<String>),
}

type PortFields = (String, &'static str, Option<Vec<Axis>>);

fn fields(port: &Port) -> PortFields {
    let axis = |size: &Size| match size {
        Size::Fixed(size) => Axis::Fixed(*size),
        Size::Named(name) => Axis::Named(Some(name.clone())),
        _ => Axis::Named(None),
    };
    (port.name().into(), port.dtype().name(), port.shape().map(|sizes| sizes.iter().map(axis).collect()))
}

#[pyclass(frozen)]
pub struct Model {
    model: tfport::Model,
    /// The sessions that no thread is using. A model with state has only one, and runs with the lock held.
    idle: Mutex<Vec<Session>>,
    has_state: bool,
}

impl Model {
    fn run_in_a_session(&self, feed: &Feed) -> tfport::Result<Vec<(String, Array)>> {
        let lock = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let mut idle = lock();
        let mut session = idle.pop().unwrap_or_else(|| self.model.session());
        let held = self.has_state.then_some(idle);
        // The session keeps one reference to each output, only to reuse its memory once it is dropped.
        let outputs = session.run(feed).map(|outputs| arrays(outputs, 1));
        held.unwrap_or_else(lock).push(session);
        outputs
    }
}

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, options: ModelOptions) -> PyResult<Self> {
        let model = py.detach(|| tfport::Model::load_with(path, &options.build()?)).map_err(exception)?;
        Ok(Self { has_state: model.may_have_state(), model, idle: Mutex::default() })
    }

    fn signature(&self) -> Option<&str> {
        self.model.signature()
    }

    fn inputs(&self) -> Vec<PortFields> {
        self.model.inputs().iter().map(fields).collect()
    }

    fn outputs(&self) -> Vec<PortFields> {
        self.model.outputs().iter().map(fields).collect()
    }

    fn run(&self, py: Python<'_>, feed: Fed<'_>) -> PyResult<Vec<(String, Array)>> {
        let feed = feed.read()?;
        py.detach(|| self.run_in_a_session(&feed)).map_err(exception)
    }
}

#[pyclass(frozen)]
pub struct Manifest(tfport::Manifest);

#[pymethods]
impl Manifest {
    #[new]
    fn new(path: PathBuf, model: Option<PathBuf>, assets: Option<PathBuf>) -> PyResult<Self> {
        let manifest = tfport::Manifest::read(path).map_err(exception)?;
        let manifest = model.into_iter().fold(manifest, tfport::Manifest::with_original);
        Ok(Self(assets.into_iter().fold(manifest, tfport::Manifest::with_assets)))
    }

    fn takes_examples(&self) -> bool {
        self.0.takes_examples()
    }

    fn encode_examples(&self, py: Python<'_>, feed: Fed<'_>) -> PyResult<Vec<Vec<(String, String)>>> {
        let feed = feed.read()?;
        py.detach(|| self.0.encode_examples(&feed)).map_err(exception)
    }

    fn encode(&self, py: Python<'_>, feed: Fed<'_>) -> PyResult<Vec<(String, Array)>> {
        let feed = feed.read()?;
        py.detach(|| self.0.encode(&feed)).map(|outputs| arrays(outputs, 0)).map_err(exception)
    }
}
