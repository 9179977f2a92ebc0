//! Models: their ports, and the calls of their layers.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value as Json;
use tfport_files::type_number;
use tfport_ir::{Diagnostic, Result, bail, ensure};
use tfport_proto::tensorflow::tensor_info::Encoding;
use tfport_proto::tensorflow::{GraphDef, MetaGraphDef, SignatureDef, TensorInfo};
use tfport_tensor::DType;

use crate::call::{Arg, Arguments, Call, compute_dtype};
use crate::net::{Net, Shape, Typing, Val, shape_proto};
use crate::tree::Layer;
use crate::wiring::{Port, Wiring};
use crate::{PYTHON_ROUTE, layers};

/// As many as TensorFlow's ops can name in a bit mask.
const MOST_AXES: usize = 31;

/// What a model takes at one of its inputs.
struct Input {
    name: String,
    dtype: DType,
    shape: Shape,
}

impl Input {
    fn of(layer: &Layer<'_>, name: &str) -> Result<Self> {
        let read = || {
            let settings = layer.settings();
            settings.require_off(&["sparse", "ragged"])?;
            settings.ignore(&["optional"]);
            let shape = settings.optional("batch_shape")?.or(settings.optional("batch_input_shape")?);
            let input = Self::new(name, compute_dtype(&settings)?, shape.unwrap_or(&Json::Null))?;
            if layer.class == "InputLayer" { settings.check_all_read().map(|()| input) } else { Ok(input) }
        };
        read().map_err(|error| error.at(&layer.origin()))
    }

    fn new(name: &str, dtype: DType, shape: &Json) -> Result<Self> {
        let size = |size: &Json| match size.as_i64() {
            Some(size) if (0..=i32::MAX.into()).contains(&size) => Some(Some(size)),
            _ => size.is_null().then_some(None),
        };
        let sizes = shape.as_array().filter(|sizes| sizes.len() <= MOST_AXES);
        match sizes.and_then(|sizes| sizes.iter().map(size).collect()) {
            Some(shape) => Ok(Self { name: name.into(), dtype, shape }),
            None => Err(Diagnostic::new("the model does not state the shape of its input").with_help(PYTHON_ROUTE)),
        }
    }

    /// The input that a sequential model states: as a layer, or on its first layer, or from when it was built.
    fn of_sequential(model: &Layer<'_>) -> Result<Option<Self>> {
        let Some(first) = model.children.first() else { return Ok(None) };
        if first.class == "InputLayer" {
            return Self::of(first, first.name).map(Some);
        }
        let is_stated = first.config.get("batch_input_shape").is_some_and(Json::is_array);
        is_stated.then(|| Self::of(first, &format!("{}_input", first.name))).transpose()
    }

    /// A model converts what it is given to its input's type, and adds or drops a last axis of size 1.
    fn conform<'a>(&self, x: Val<'a>) -> Val<'a> {
        let rank = self.shape.len() as i64;
        let shaped = match x.rank() - rank {
            1 if x.size(-1) == Some(1) => x.squeeze(-1),
            -1 if self.shape.last() == Some(&Some(1)) => x.expand(-1),
            _ => x,
        };
        shaped.cast(self.dtype).masked_by(x.mask())
    }

    fn placeholder<'a>(&self, net: &'a Net) -> Val<'a> {
        net.placeholder(&self.name, self.dtype, self.shape.clone())
    }
}

/// Tensors under the model's names for them.
type Named<'a> = Vec<(String, Val<'a>)>;

pub fn translate(root: &Layer<'_>, typing: Box<dyn Typing>) -> Result<MetaGraphDef> {
    ensure!(root.is_model(), "the file holds a layer, not a model");
    let net = Net::new(typing);
    let [inputs, outputs] = match root.class {
        "Sequential" => outermost_sequential(root, &net)?,
        _ => outermost_functional(root, &net)?,
    };
    // The order of these nodes is that of the ports.
    let outputs = outputs.into_iter().map(|(name, tensor)| (name, tensor.op("Identity"))).collect();
    net.check()?;
    let signature = SignatureDef { inputs: ports(inputs), outputs: ports(outputs), ..SignatureDef::default() };
    Ok(MetaGraphDef {
        graph_def: Some(GraphDef { node: net.take_nodes(), ..GraphDef::default() }),
        signature_def: [("serving_default".to_owned(), signature)].into(),
        ..MetaGraphDef::default()
    })
}

/// Where one layer gives several outputs, the later ones are numbered.
fn ports(tensors: Named<'_>) -> BTreeMap<String, TensorInfo> {
    let wanted: HashSet<_> = tensors.iter().map(|(name, _)| name.clone()).collect();
    let mut last_numbers = BTreeMap::new();
    let mut ports = BTreeMap::new();
    for (name, tensor) in tensors {
        let mut key = name.clone();
        while ports.contains_key(&key) || key != name && wanted.contains(&key) {
            let number = last_numbers.entry(name.clone()).or_insert(0);
            *number += 1;
            key = format!("{name}_{number}");
        }
        let name = tensor.name();
        let info = TensorInfo {
            dtype: type_number(tensor.dtype()),
            tensor_shape: Some(shape_proto(&tensor.shape())),
            encoding: Some(Encoding::Name(if name.contains(':') { name } else { format!("{name}:0") })),
        };
        ports.insert(key, info);
    }
    ports
}

fn outermost_sequential<'a>(model: &'a Layer<'a>, net: &'a Net) -> Result<[Named<'a>; 2]> {
    let settings = model.settings();
    let input = match Input::of_sequential(model)? {
        Some(input) => input,
        None => {
            let built = settings.optional("build_input_shape")?.unwrap_or(&model.entry["build_config"]["input_shape"]);
            Input::new("input_1", DType::F32, built)?
        }
    };
    let x = input.placeholder(net);
    let call = Call::new(model, net, Arguments::only(x))?;
    let results = sequential(&call)?;
    call.check_all_read()?;
    let last = model.children.last().map_or("", |layer| layer.name);
    Ok([vec![(input.name, x)], results.tensors().into_iter().map(|result| (last.into(), result)).collect()])
}

fn outermost_functional<'a>(model: &'a Layer<'a>, net: &'a Net) -> Result<[Named<'a>; 2]> {
    let call = Call::new(model, net, Arguments::only(Vec::new()))?;
    let wiring = Wiring::of(&call)?;
    call.first()?;
    call.check_all_read()?;
    let placeholder = |port: &Port<'a>| Ok((port.name.clone(), Input::of(port.layer, &port.name)?.placeholder(net)));
    let inputs: Named<'a> = wiring.inputs.iter().map(placeholder).collect::<Result<_>>()?;
    let results = wiring.run(net, inputs.iter().map(|(_, tensor)| *tensor).collect())?;
    let outputs = wiring.outputs.iter().map(|port| port.name.clone()).zip(results.tensors()).collect();
    Ok([inputs, outputs])
}

pub fn sequential<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    call.settings.ignore(&["layers", "build_input_shape"]);
    let mut value = call.first()?;
    if let Arg::Tensor(x) = value {
        let x = if call.is_keras_3() && x.dtype().is_float() { x.cast(DType::F32).masked_by(x.mask()) } else { x };
        let x = Input::of_sequential(call.layer)?.map_or(x, |input| input.conform(x));
        value = x.masked_by(call.mask(x)).into();
    }
    for layer in call.layer.children.iter().filter(|layer| layer.class != "InputLayer") {
        value = layers::apply(layer, call.net, Arguments::only(value))?;
    }
    Ok(value)
}

pub fn functional<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let wiring = Wiring::of(call)?;
    let given = call.first()?;
    let by_name = |port: &Port<'a>| given.field(&port.name)?.tensor().ok();
    let given = wiring.inputs.iter().map(by_name).collect::<Option<Vec<_>>>().unwrap_or_else(|| given.tensors());
    if given.len() != wiring.inputs.len() {
        bail!("the model has {} inputs, and is given {}", wiring.inputs.len(), given.len());
    }
    let masks = call.masks(&given);
    let mut inputs = Vec::new();
    for ((port, x), mask) in wiring.inputs.iter().zip(given).zip(masks) {
        inputs.push(Input::of(port.layer, &port.name)?.conform(x).masked_by(mask.or(x.mask())));
    }
    wiring.run(call.net, inputs)
}
