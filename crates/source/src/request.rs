//! From what the user asked for, and what the model offers, to an interface.

use itertools::Itertools;
use tfport_ir::{
    Composite, Composites, Diagnostic, Dim, Interface, Label, Output, Result, Setting, bail, describe_shape, ensure,
    listed, phrase,
};
use tfport_tensor::DType;

use crate::Import;

const DEFAULT_SIGNATURE: &str = "serving_default";

/// What the user asked for. Empty lists mean the defaults.
#[derive(Debug, Clone, Default)]
pub struct Request {
    pub signature: Option<String>,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    /// Per axis a number, a named size, or `None` for any.
    pub shapes: Vec<(String, Vec<Option<Dim>>)>,
    /// Tensors that will be given a fixed value. They need not be among the inputs.
    pub fixed: Vec<String>,
    pub composites: Vec<Composite>,
    /// Whether the features of Examples are inputs.
    pub parsed: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Signature {
    pub name: String,
    pub inputs: Vec<Declared>,
    pub outputs: Vec<Declared>,
    /// The ragged and sparse inputs, by the keys of their parts.
    pub composites: Vec<Composite>,
}

/// One port of a signature, as the file states it.
#[derive(Debug, Clone)]
pub struct Declared {
    pub key: String,
    pub tensor: String,
    pub dtype: Option<DType>,
    /// A negative size is unknown.
    pub shape: Option<Vec<i64>>,
}

impl Declared {
    /// A tensor that is a port under its own name.
    pub fn bare(tensor: &str) -> Self {
        Self { key: tensor.into(), tensor: tensor.into(), dtype: None, shape: None }
    }

    /// As [`Declared::bare`], where `x:1=int64` also states the type.
    fn typed(spelling: &str) -> Self {
        let typed = spelling.rsplit_once('=').and_then(|(name, dtype)| Some((name, DType::from_name(dtype)?)));
        typed.map_or_else(|| Self::bare(spelling), |(name, dtype)| Self { dtype: Some(dtype), ..Self::bare(name) })
    }
}

impl Request {
    /// Settles what the request leaves open.
    pub fn settle(&self, signatures: Vec<Signature>, model: &mut dyn Import) -> Result<Interface> {
        let signature = self.choose_signature(signatures)?;
        let outputs = match &signature {
            None if self.outputs.is_empty() => resolve(&[], &model.loose_outputs()?),
            None => resolve(&[], &self.outputs),
            Some(signature) if self.outputs.is_empty() => signature.outputs.clone(),
            Some(signature) => resolve(&signature.outputs, &self.outputs),
        };
        let inputs = self.choose_inputs(signature.as_ref(), model);
        for side in [&inputs, &outputs] {
            if let Some(twice) = side.iter().map(|port| &port.key).duplicates().next() {
                bail!("`{twice}` is named twice");
            }
        }
        let inputs = inputs.iter().map(|input| model.input(input, &outputs)).try_collect()?;
        let output = |port: Declared| Output { name: port.key, tensor: port.tensor, is_complex: false };
        let by_signature = signature.iter().flat_map(|signature| signature.composites.clone()).collect();
        let mut interface = Interface {
            composites: Composites { by_user: self.composites.clone(), by_signature },
            declared: signature.is_some() || !self.inputs.is_empty(),
            signature: signature.map(|signature| signature.name),
            inputs,
            outputs: outputs.into_iter().map(output).collect(),
        };
        ensure!(!interface.outputs.is_empty(), "the signature has no outputs");
        if self.parsed {
            add_features(&mut interface, model)?;
        }
        self.narrow_shapes(&mut interface)?;
        Ok(interface)
    }

    fn choose_signature(&self, mut all: Vec<Signature>) -> Result<Option<Signature>> {
        let wanted = self.signature.as_deref().unwrap_or(DEFAULT_SIGNATURE);
        let problem = match all.iter().position(|signature| signature.name == wanted) {
            Some(position) => return Ok(Some(all.swap_remove(position))),
            None if self.signature.is_some() => format!("the model has no signature `{wanted}`"),
            None if all.len() <= 1 => return Ok(all.pop()),
            None if !self.outputs.is_empty() => return Ok(None),
            None => format!("the model has several signatures, and none is `{DEFAULT_SIGNATURE}`"),
        };
        Err(Diagnostic::new(problem).with_help(match all.is_empty() {
            true => phrase!("it has none; choose tensors with {} and {}", Setting::Inputs, Setting::Outputs),
            false => {
                phrase!("give {} one of {}", Setting::Signature, listed(all.iter().map(|signature| &signature.name)))
            }
        }))
    }

    fn choose_inputs(&self, signature: Option<&Signature>, model: &dyn Import) -> Vec<Declared> {
        let offered = signature.map_or(&[][..], |signature| &signature.inputs);
        let mut inputs = match signature {
            _ if !self.inputs.is_empty() => resolve(offered, &self.inputs),
            Some(signature) => signature.inputs.clone(),
            None => resolve(&[], &model.loose_inputs()),
        };
        // With parsed Examples, a name that is not offered may be a feature's.
        let is_known = |fixed: &Declared| !self.parsed || offered.iter().any(|port| port.key == fixed.key);
        for fixed in resolve(offered, &self.fixed).into_iter().filter(is_known) {
            let is_same =
                |input: &Declared| input.key == fixed.key || Label::split(&input.tensor) == Label::split(&fixed.tensor);
            if !inputs.iter().any(is_same) {
                inputs.push(fixed);
            }
        }
        inputs
    }

    fn narrow_shapes(&self, interface: &mut Interface) -> Result<()> {
        for (name, shape) in &self.shapes {
            let port = &mut interface.input_mut(&Declared::typed(name).key)?.port;
            let known = port.shape.clone().map(|dims| dims.into_iter().map(Some).collect());
            let Some(shape) = narrow(known, shape.clone()) else {
                let misfit =
                    format!(" does not fit the input `{name}`, which is {}", describe_shape(port.shape.as_deref()));
                return Err(Diagnostic::new(phrase!("{}{}", Setting::Shape, misfit)));
            };
            port.shape = Some(with_symbols(&port.name, shape));
        }
        Ok(())
    }
}

/// The Examples stay among the inputs, until the import shows that nothing reads them.
fn add_features(interface: &mut Interface, model: &mut dyn Import) -> Result<()> {
    let features = model.parsed_features(interface);
    if features.inputs.is_empty() {
        // A model that fails before it gets to its Examples has a better error to give.
        model.import(&mut interface.clone())?;
        return Err(Diagnostic::new(phrase!(
            "{} needs an input that is parsed as Examples, outside any loop and any other message",
            Setting::Parsed
        ))
        .with_help(phrase!("leave it out, or name the tensors that are to be fed with {}", Setting::Inputs)));
    }
    interface.inputs.extend(features.inputs);
    interface.composites.by_signature.extend(features.composites);
    Ok(())
}

/// For each name, the offered port of that key, or else the tensor of that name.
fn resolve(offered: &[Declared], names: &[String]) -> Vec<Declared> {
    let find = |typed: Declared| {
        let by_key = offered.iter().find(|port| port.key == typed.key);
        let as_traced = || offered.iter().find(|port| is_traced_name(&typed.key, &port.key, &port.tensor));
        by_key.or_else(as_traced).map(|port| Declared { key: typed.key.clone(), ..port.clone() }).unwrap_or(typed)
    };
    names.iter().map(|name| find(Declared::typed(name))).collect()
}

/// Whether `name` is what a port is called inside the function that TensorFlow 2 exported, which is the name that
/// tf2onnx takes: `x:0` for the argument `x`, and `Identity:0`, `Identity_1:0` and so on for the results.
pub fn is_traced_name(name: &str, key: &str, tensor: &str) -> bool {
    let (node, port) = Label::split(tensor);
    if node.contains("PartitionedCall") {
        return name == if port == 0 { "Identity:0".into() } else { format!("Identity_{port}:0") };
    }
    name.strip_suffix(":0") == Some(key) && node.strip_suffix(key).is_some_and(|scope| scope.ends_with(['_', '/']))
}

/// The more exact of two descriptions of one shape; `None` if they disagree.
pub fn narrow(a: Option<Vec<Option<Dim>>>, b: Vec<Option<Dim>>) -> Option<Vec<Option<Dim>>> {
    let Some(a) = a else { return Some(b) };
    let size = |(a, b): (&Option<Dim>, &Option<Dim>)| match (a, b) {
        (Some(Dim::Known(a)), Some(Dim::Known(b))) if a != b => None,
        (Some(known @ Dim::Known(_)), _) => Some(Some(known.clone())),
        _ => Some(b.clone().or(a.clone())),
    };
    (a.len() == b.len()).then(|| a.iter().zip(&b).map(size).collect())?
}

/// Names each open size after its port and axis.
pub fn with_symbols(port: &str, shape: Vec<Option<Dim>>) -> Vec<Dim> {
    let port = port.strip_suffix(":0").unwrap_or(port);
    let named = |(axis, dim): (usize, Option<Dim>)| dim.unwrap_or_else(|| Dim::named(&format!("{port}_dim{axis}")));
    shape.into_iter().enumerate().map(named).collect()
}
