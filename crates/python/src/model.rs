//! Models and manifests.

use std::path::PathBuf;
use std::sync::{Mutex, OnceLock, PoisonError};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use tfport::{Error, Feed, Outputs, Port, Session, Size};
use tfport_feed::Data;
use tfport_logs::{Stream, Wants};

use crate::arrow::Batches;
use crate::exception;
use crate::options::ModelOptions;
use crate::signals::interruptibly;
use crate::tensor::Array;

/// Values by name, or a feed file.
#[derive(FromPyObject)]
enum Fed<'py> {
    File(PathBuf),
    Values(Vec<(String, Value<'py>)>),
}

#[derive(FromPyObject)]
enum Value<'py> {
    Array(PyRef<'py, Array>),
    /// Rows of different lengths, for a ragged or sparse feature.
    Uneven(Nested),
}

#[derive(FromPyObject)]
enum Nested {
    Integer(i64),
    Float(f64),
    Text(String),
    Bytes(PyBackedBytes),
    List(Vec<Nested>),
}

impl From<Nested> for Data {
    fn from(nested: Nested) -> Self {
        match nested {
            Nested::Integer(number) => Self::Integer(number.into()),
            Nested::Float(number) => Self::Float(number),
            Nested::Text(text) => Self::Text(text.into()),
            Nested::Bytes(bytes) => Self::Text(bytes.to_vec()),
            Nested::List(items) => Self::List(items.into_iter().map(Into::into).collect()),
        }
    }
}

impl Fed<'_> {
    fn read(self) -> PyResult<Feed> {
        let values = match self {
            Self::File(path) => return Feed::read(path).map_err(exception),
            Self::Values(values) => values,
        };
        let mut feed = Feed::new();
        for (name, value) in values {
            match value {
                Value::Array(array) => feed.insert(name, array.tensor.clone()),
                Value::Uneven(rows) => feed.insert_data(name, rows.into()),
            }
        }
        Ok(feed)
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
    wants: OnceLock<Wants>,
}

impl Model {
    fn stream<'a>(&'a self, extra: Vec<String>, pads: &'a [(String, String)]) -> Stream<'a> {
        Stream { wants: vec![self.wants()], extra, pads, progress: &() }
    }

    fn wants(&self) -> &Wants {
        self.wants.get_or_init(|| Wants::of_model(&self.model))
    }

    fn in_a_session<T>(&self, work: impl FnOnce(&mut Session) -> T) -> T {
        let lock = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let mut idle = lock();
        let mut session = idle.pop().unwrap_or_else(|| self.model.session());
        let held = self.has_state.then_some(idle);
        let result = work(&mut session);
        held.unwrap_or_else(lock).push(session);
        result
    }
}

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, options: ModelOptions) -> PyResult<Self> {
        let model = py.detach(|| tfport::Model::load_with(path, &options.build()?)).map_err(exception)?;
        Ok(Self { has_state: model.may_have_state(), model, idle: Mutex::default(), wants: OnceLock::new() })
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
        // The session keeps one reference to each output, only to reuse its memory once it is dropped.
        interruptibly(py, || self.in_a_session(|session| session.run(&feed).map(|outputs| arrays(outputs, 1))))
    }

    fn run_arrow(&self, table: &Bound<'_, PyAny>, keep: Vec<String>, pads: Vec<(String, String)>) -> PyResult<Batches> {
        let Batches { schema, batches } = Batches::read(table)?;
        let batches = interruptibly(table.py(), || {
            let stream = self.stream(keep, &pads);
            self.in_a_session(|session| {
                tfport_logs::score_arrow(&self.model, &stream, &schema, &batches, &mut |feed| session.run(feed))
            })
        })?;
        Ok(Batches { schema: batches[0].schema(), batches })
    }

    /// Those of a table's columns that the model reads.
    fn columns_read(&self, columns: Vec<String>, pads: Vec<(String, String)>) -> PyResult<Vec<String>> {
        self.stream(Vec::new(), &pads).columns_read(&columns).map_err(exception)
    }

    /// Each output's name, type and levels of lists in a table. Fails unless the model keeps its rows apart.
    fn row_outputs(&self) -> PyResult<Vec<(String, &'static str, usize)>> {
        let depths = self.wants().list_depths(&self.model).map_err(exception)?;
        let outputs = self.model.outputs().iter().zip(depths);
        Ok(outputs.map(|(port, depth)| (port.name().into(), port.dtype().name(), depth)).collect())
    }

    fn fingerprint(&self, py: Python<'_>) -> PyResult<String> {
        py.detach(|| self.model.fingerprint()).map_err(exception)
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
        interruptibly(py, || self.0.encode_examples(&feed))
    }

    /// Those of a table's columns that a document is made from.
    fn document_columns(&self, columns: Vec<String>) -> PyResult<Vec<String>> {
        tfport_logs::document_columns(&self.0, columns).map_err(exception)
    }

    /// Vespa's update for each row.
    fn documents(&self, table: &Bound<'_, PyAny>) -> PyResult<Vec<String>> {
        let batches = Batches::read(table)?.batches;
        interruptibly(table.py(), || {
            let mut updates = Vec::new();
            for batch in &batches {
                let text = tfport_logs::encode_arrow_documents(&self.0, batch)?;
                updates.extend(str::from_utf8(&text).map_err(Error::new)?.lines().map(String::from));
            }
            Ok(updates)
        })
    }

    fn encode_queries(&self, py: Python<'_>, feed: Fed<'_>) -> PyResult<Vec<String>> {
        let feed = feed.read()?;
        interruptibly(py, || self.0.encode_queries(&feed))
    }

    fn encode(&self, py: Python<'_>, feed: Fed<'_>) -> PyResult<Vec<(String, Array)>> {
        let feed = feed.read()?;
        interruptibly(py, || self.0.encode(&feed)).map(|outputs| arrays(outputs, 0))
    }
}
