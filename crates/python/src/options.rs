//! Keyword arguments as the library's options. Each struct takes its own keys from a dict, as `_options.py` gives it.

use std::path::PathBuf;
use std::sync::Arc;

use bytesize::ByteSize;
use pyo3::prelude::*;
use tfport::{Error, Mention, OnnxOptions, Options, Result, Setting, TritonEngine, TritonOptions, VespaOptions};
use tfport_convert::{Destination, Driver};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct ModelOptions {
    signature: Option<String>,
    concrete_function: Option<usize>,
    tags: Option<Vec<String>>,
    inputs: Option<Vec<String>>,
    outputs: Option<Vec<String>>,
    shape: Option<Vec<(String, String)>>,
    set: Option<Vec<(String, String)>>,
    ragged: Option<Vec<[String; 2]>>,
    sparse: Option<Vec<[String; 3]>>,
    parsed: Option<bool>,
    assets: Option<PathBuf>,
    memory_limit: Option<String>,
    max_iterations: Option<u64>,
}

impl ModelOptions {
    pub fn build(self) -> Result<Options> {
        let mut options = Options::new().outputs(self.outputs.unwrap_or_default()).parsed(self.parsed == Some(true));
        options = self.signature.into_iter().fold(options, Options::signature);
        options = self.concrete_function.into_iter().fold(options, Options::concrete_function);
        options = self.tags.into_iter().filter(|tags| !tags.is_empty()).fold(options, Options::tags);
        options = self.assets.into_iter().fold(options, Options::assets);
        options = self.max_iterations.into_iter().fold(options, Options::max_iterations);
        for list in self.inputs.unwrap_or_default() {
            options = options.input_list(&list);
        }
        for (input, sizes) in self.shape.unwrap_or_default() {
            options = options.shape(input, sizes);
        }
        for (input, value) in self.set.unwrap_or_default() {
            options = options.set(input, value);
        }
        for [values, splits] in self.ragged.unwrap_or_default() {
            options = options.ragged(values, splits);
        }
        for [indices, values, shape] in self.sparse.unwrap_or_default() {
            options = options.sparse(indices, values, shape);
        }
        if let Some(text) = self.memory_limit {
            let size: ByteSize =
                text.parse().map_err(|_| invalid("memory_limit", &text, r#"a size, such as "8GiB""#))?;
            options = options.memory_limit(size.0.try_into().unwrap_or(usize::MAX));
        }
        Ok(options)
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct TargetOptions {
    cut: Option<bool>,
    ops_library: Option<bool>,
    name: Option<String>,
    opset: Option<u32>,
    unchecked_ids: Option<bool>,
    rename_inputs: Option<Vec<String>>,
    rename_outputs: Option<Vec<String>>,
    inputs_as_nchw: Option<Vec<String>>,
    outputs_as_nchw: Option<Vec<String>>,
    max_batch_size: Option<u32>,
    schema: Option<String>,
    bind: Option<Vec<(String, String)>>,
    precompute: Option<bool>,
    engine: Option<String>,
    constants: Option<String>,
    retrieve: Option<String>,
    cells: Option<String>,
}

impl TargetOptions {
    pub fn driver(&self, to: Destination) -> Result<Arc<dyn Driver>> {
        Ok(match to {
            Destination::Onnx if self.engine.is_some() => {
                return Err(Error::new(r#"`engine` needs to="triton" or to="vespa""#));
            }
            Destination::Onnx => Arc::new(self.onnx()?),
            Destination::Triton => Arc::new(self.triton()?),
            Destination::Vespa => Arc::new(self.vespa()?),
        })
    }

    fn onnx(&self) -> Result<OnnxOptions> {
        let for_vespa = [
            ("schema", self.schema.is_some()),
            ("bind", self.has_bindings()),
            ("precompute", self.precompute == Some(true)),
            ("constants", self.constants.is_some()),
            ("retrieve", self.retrieve.is_some()),
            ("cells", self.cells.is_some()),
        ];
        if let Some((keyword, _)) = for_vespa.into_iter().find(|(_, is_given)| *is_given) {
            return Err(Error::new(format_args!(r#"`{keyword}` needs to="vespa""#)));
        }
        let options = OnnxOptions::new().cut(self.cut == Some(true)).unchecked_ids(self.unchecked_ids == Some(true));
        let options = options
            .ops_library(self.ops_library == Some(true))
            .rename_inputs(self.rename_inputs.iter().flatten())
            .rename_outputs(self.rename_outputs.iter().flatten())
            .inputs_as_nchw(self.inputs_as_nchw.iter().flatten())
            .outputs_as_nchw(self.outputs_as_nchw.iter().flatten());
        Ok(self.opset.into_iter().fold(options, OnnxOptions::opset))
    }

    fn triton(&self) -> Result<TritonOptions> {
        let engine = match self.engine.as_deref() {
            None | Some("onnx") => TritonEngine::Onnx,
            Some("tfport") => TritonEngine::Tfport,
            Some("ensemble") => TritonEngine::Ensemble,
            Some(other) => return Err(invalid("engine", other, r#""onnx", "tfport" or "ensemble""#)),
        };
        let options = TritonOptions::new(required(&self.name, "name")?).engine(engine).onnx(self.onnx()?);
        Ok(self.max_batch_size.into_iter().fold(options, TritonOptions::max_batch_size))
    }

    fn vespa(&self) -> Result<VespaOptions> {
        let for_ports = [&self.rename_inputs, &self.rename_outputs, &self.inputs_as_nchw, &self.outputs_as_nchw];
        if for_ports.into_iter().flatten().any(|names| !names.is_empty()) {
            return Err(Error::new("only the ports of an ONNX file can be renamed or ordered as NCHW"));
        }
        if self.ops_library == Some(true) {
            return Err(Error::new("Vespa loads no library of operators; give `cut=True` in place of `ops_library`"));
        }
        let precompute = self.precompute == Some(true);
        if precompute && !self.has_bindings() && self.retrieve.is_none() {
            return Err(Error::new("`precompute` needs `bind`"));
        }
        let onnx_engine = match self.engine.as_deref() {
            None | Some("native") => false,
            Some("onnx") => true,
            Some(other) => return Err(invalid("engine", other, r#""native" or "onnx""#)),
        };
        let json_constants = match self.constants.as_deref() {
            None | Some("binary") => false,
            Some("json") => true,
            Some(other) => return Err(invalid("constants", other, r#""binary" or "json""#)),
        };
        let bfloat16 = match self.cells.as_deref() {
            None | Some("float") => false,
            Some("bfloat16") => true,
            Some(other) => return Err(invalid("cells", other, r#""float" or "bfloat16""#)),
        };
        let options = VespaOptions::new(required(&self.name, "name")?, required(&self.schema, "schema")?)
            .cut(self.cut == Some(true))
            .precompute(precompute)
            .onnx_engine(onnx_engine)
            .json_constants(json_constants)
            .bfloat16_cells(bfloat16);
        let options = self.retrieve.iter().fold(options, VespaOptions::retrieve);
        let bindings = self.bind.iter().flatten();
        Ok(bindings.fold(options, |options, (port, feature)| options.bind(port.trim(), feature.trim())))
    }

    fn has_bindings(&self) -> bool {
        self.bind.as_ref().is_some_and(|bindings| !bindings.is_empty())
    }
}

fn required<'a>(value: &'a Option<String>, keyword: &str) -> Result<&'a str> {
    value.as_deref().ok_or_else(|| Error::new(format_args!("this target needs `{keyword}`")))
}

/// A setting as the keyword argument that it is here.
pub fn as_keyword(mention: &Mention) -> String {
    let keyword = mention.setting.name();
    match &mention.example[..] {
        [] if matches!(mention.setting, Setting::Cut | Setting::Precompute | Setting::Parsed | Setting::OpsLibrary) => {
            format!("`{keyword}=True`")
        }
        [value] => format!("`{keyword}={value:?}`"),
        [key, value] => format!("`{keyword}={{{key:?}: {value:?}}}`"),
        _ => format!("`{keyword}`"),
    }
}

pub fn invalid(keyword: &str, value: &str, expected: &str) -> Error {
    Error::new(format_args!("`{keyword}` must be {expected}, not {value:?}"))
}
