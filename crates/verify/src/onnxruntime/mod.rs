//! Runs ONNX files in onnxruntime, whose library is loaded when it is first needed.

mod locate;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use ort::AsPointer;
use ort::logging::LogLevel;
use ort::session::builder::{GraphOptimizationLevel, SessionBuilder};
use ort::value::{DynValue, TensorElementType};
use protobuf::Message;
use tfport_ir::{Diagnostic, Dim, Port, Result, bail};
use tfport_proto::onnx::{ModelProto, ValueInfoProto};
use tfport_tensor::{DType, Tensor, with_element};

/// The loaded library. A process has at most one.
#[derive(Clone)]
pub struct Engine {
    environment: ort::environment::Environment,
    library: PathBuf,
    /// tfport's library of operators, if the sessions are to have it.
    operators: Option<PathBuf>,
}

/// A model that is ready to run.
pub struct Session {
    session: ort::session::Session,
    /// Whether its strings may be any bytes. ONNX's own operators take only text.
    takes_bytes: bool,
}

fn failure(error: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new(format_args!("onnxruntime: {error}"))
}

impl Engine {
    /// Loads `library`, else the one in `ORT_DYLIB_PATH`, else that of the active Python environment.
    /// Only the first call chooses.
    pub fn load(library: Option<&Path>) -> Result<&'static Self> {
        static ENGINE: OnceLock<Result<Engine>> = OnceLock::new();
        let load = || {
            let library = locate::library(library)?;
            let builder = ort::init_from(&library).map_err(|error| failure(error).with_help(locate::HELP))?;
            let environment = builder.with_telemetry(false).build().map_err(failure)?;
            environment.set_log_level(LogLevel::Fatal);
            Ok(Self { environment, library, operators: None })
        };
        ENGINE.get_or_init(load).as_ref().map_err(Clone::clone)
    }

    /// This engine, with tfport's library of operators.
    pub fn with_own_operators(self) -> Result<Self> {
        Ok(Self { operators: Some(locate::own_operators()?), ..self })
    }

    /// The library's file, whose name has its version.
    pub fn library(&self) -> &Path {
        &self.library
    }

    fn builder(&self) -> Result<SessionBuilder> {
        let builder = ort::session::Session::builder(&self.environment).map_err(failure)?;
        // Failures are returned, so they need not be printed too.
        let builder = builder.with_log_level(LogLevel::Fatal).map_err(failure)?;
        let builder =
            self.operators.iter().try_fold(builder, SessionBuilder::with_operator_library).map_err(failure)?;
        builder.with_config_entry("session.intra_op.allow_spinning", "0").map_err(failure)
    }

    /// Loads a model as a server would, with all of onnxruntime's optimisations.
    pub fn open(&self, model: &Path) -> Result<Session> {
        let session =
            self.builder()?.commit_from_file(model).map_err(|error| failure(error).context(model.display()))?;
        Ok(self.wrap(session))
    }

    fn wrap(&self, session: ort::session::Session) -> Session {
        Session { session, takes_bytes: self.operators.is_some() }
    }

    /// Loads a model, unoptimised, such that each tensor of its main graph that is `wanted` is an output too.
    ///
    /// In a file that tfport wrote, a tensor that equals one of TensorFlow's has that one's name: `dense/Relu:0`.
    pub fn open_traced(&self, model: &Path, wanted: &dyn Fn(&str) -> bool) -> Result<Session> {
        let bytes = bytes::Bytes::from(std::fs::read(model).map_err(|error| Diagnostic::file(model, error))?);
        let graph = ModelProto::parse_from_tokio_bytes(&bytes).map_err(|error| Diagnostic::file(model, error))?.graph;
        let is_new = |name: &&String| wanted(name) && !graph.output.iter().any(|output| output.name() == *name);
        let names = graph.node.iter().flat_map(|node| &node.output).filter(|name| !name.is_empty()).filter(is_new);
        let mut more = ModelProto::new();
        more.graph.mut_or_insert_default().output =
            names.map(|name| ValueInfoProto { name: Some(name.clone()), ..Default::default() }).collect();
        drop(graph);
        // Messages that follow each other are merged.
        let mut traced = Vec::from(bytes);
        more.write_to_vec(&mut traced).map_err(failure)?;

        let folder = std::path::absolute(model).map_err(failure)?.with_file_name("");
        let builder = self.builder()?.with_optimization_level(GraphOptimizationLevel::Disable).map_err(failure)?;
        let builder =
            builder.with_config_entry("session.model_external_initializers_file_folder_path", folder.to_string_lossy());
        builder.map_err(failure)?.commit_from_memory(&traced).map(|session| self.wrap(session)).map_err(failure)
    }
}

impl Session {
    /// What the model must be fed.
    pub fn inputs(&self) -> Result<Vec<Port>> {
        let port = |input: &ort::value::Outlet| {
            let (Some(dtype), Some(shape)) =
                (input.dtype().tensor_type().and_then(dtype_of), input.dtype().tensor_shape())
            else {
                bail!("input `{}` is {}, which cannot be fed", input.name(), input.dtype());
            };
            let dims = shape.iter().map(|&size| if size < 0 { Dim::fresh() } else { Dim::Known(size) });
            Ok(Port { name: input.name().into(), dtype, shape: Some(dims.collect()) })
        };
        self.session.inputs().iter().map(port).collect()
    }

    /// Every output that is a tensor, by name and in the model's order.
    pub fn run(&mut self, feed: &[(String, Tensor)]) -> Result<Vec<(String, Tensor)>> {
        let takes_bytes = self.takes_bytes;
        let value = |(name, tensor): &(String, Tensor)| {
            let value =
                if takes_bytes && tensor.dtype() == DType::String { bytes_to_value(tensor) } else { to_value(tensor) };
            Ok((name.clone(), value.map_err(|error| failure(error).context(format_args!("input `{name}`")))?))
        };
        let outputs = self.session.run(feed.iter().map(value).collect::<Result<Vec<_>>>()?).map_err(failure)?;
        let tensors =
            outputs.iter().filter_map(|(name, value)| Some((name, dtype_of(value.dtype().tensor_type()?)?, value)));
        tensors.map(|(name, dtype, value)| Ok((name.into(), from_value(&value, dtype)?))).collect()
    }
}

fn dtype_of(element: TensorElementType) -> Option<DType> {
    Some(match element {
        TensorElementType::Float16 => DType::F16,
        TensorElementType::Bfloat16 => DType::BF16,
        TensorElementType::Float32 => DType::F32,
        TensorElementType::Float64 => DType::F64,
        TensorElementType::Int8 => DType::I8,
        TensorElementType::Int16 => DType::I16,
        TensorElementType::Int32 => DType::I32,
        TensorElementType::Int64 => DType::I64,
        TensorElementType::Uint8 => DType::U8,
        TensorElementType::Uint16 => DType::U16,
        TensorElementType::Uint32 => DType::U32,
        TensorElementType::Uint64 => DType::U64,
        TensorElementType::Bool => DType::Bool,
        TensorElementType::String => DType::String,
        _ => return None,
    })
}

fn to_value(tensor: &Tensor) -> Result<DynValue, Box<dyn std::error::Error>> {
    let shape = tensor.shape().to_vec();
    Ok(
        with_element!(tensor.dtype(), T => ort::value::Tensor::from_array((shape, tensor.as_slice::<T>()?.to_vec()))?.into_dyn(), {
            let strings = tensor.as_strings()?.iter().map(|string| String::from_utf8(string.to_vec())).collect::<Result<Vec<_>, _>>()?;
            ort::value::Tensor::from_string_array((shape, &strings[..]))?.into_dyn()
        }),
    )
}

/// `ort` takes only text, so the strings are made empty, and then filled through onnxruntime's own interface.
fn bytes_to_value(tensor: &Tensor) -> Result<DynValue, Box<dyn std::error::Error>> {
    let mut value = to_value(&Tensor::zeros(DType::String, tensor.shape())?)?;
    for (index, string) in tensor.as_strings()?.iter().enumerate() {
        let mut buffer = std::ptr::null_mut();
        // SAFETY: the value has a string at this index, and the buffer is as long as was asked for.
        unsafe {
            let status =
                (ort::api().GetResizedStringTensorElementBuffer)(value.ptr_mut(), index, string.len(), &mut buffer);
            ort::Error::result_from_status(status)?;
            buffer.cast::<u8>().copy_from_nonoverlapping(string.as_ptr(), string.len());
        }
    }
    Ok(value)
}

fn from_value(value: &DynValue, dtype: DType) -> Result<Tensor> {
    let sizes = |shape: &[i64]| shape.iter().map(|&size| size as usize).collect::<Vec<_>>();
    Ok(with_element!(dtype, T => {
        let (shape, elements) = value.try_extract_tensor::<T>().map_err(failure)?;
        Tensor::new(&sizes(shape), elements.to_vec())?
    }, {
        let (shape, strings) = value.try_extract_strings().map_err(failure)?;
        Tensor::strings(&sizes(shape), strings)?
    }))
}
