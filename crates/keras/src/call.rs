//! One call of a layer: its arguments, its settings and its weights.

use std::cell::Cell;
use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Map, Value as Json};
use tfport_ir::{Diagnostic, Result, bail, ensure};
use tfport_tensor::DType;

use crate::net::{Net, Val};
use crate::settings::Settings;
use crate::tree::{Layer, NO_SETTINGS};
use crate::{Keras, unsupported};

/// What a layer takes or gives.
#[derive(Clone)]
pub enum Arg<'a> {
    Tensor(Val<'a>),
    List(Vec<Self>),
    Dict(BTreeMap<&'a str, Self>),
    /// A value that has no tensor in it.
    Plain(&'a Json),
}

impl<'a> From<Val<'a>> for Arg<'a> {
    fn from(tensor: Val<'a>) -> Self {
        Self::Tensor(tensor)
    }
}

impl<'a> From<Vec<Val<'a>>> for Arg<'a> {
    fn from(tensors: Vec<Val<'a>>) -> Self {
        Self::List(tensors.into_iter().map(Self::Tensor).collect())
    }
}

impl<'a> Arg<'a> {
    /// All that it holds, in the order in which Keras flattens it.
    pub fn tensors(&self) -> Vec<Val<'a>> {
        match self {
            Self::Tensor(tensor) => vec![*tensor],
            Self::List(items) => items.iter().flat_map(Self::tensors).collect(),
            Self::Dict(fields) => fields.values().flat_map(Self::tensors).collect(),
            Self::Plain(_) => Vec::new(),
        }
    }

    pub fn tensor(&self) -> Result<Val<'a>> {
        match self.tensors()[..] {
            [only] => Ok(only),
            ref all => bail!("the layer takes one tensor here, not {}", all.len()),
        }
    }

    /// The items of a list, or else itself.
    pub fn items(&self) -> Vec<Self> {
        match self {
            Self::List(items) => items.clone(),
            Self::Plain(Json::Array(items)) => items.iter().map(Self::Plain).collect(),
            _ => vec![self.clone()],
        }
    }

    /// `None` if it is absent or null.
    pub fn field(&self, key: &str) -> Option<Self> {
        let found = match self {
            Self::Dict(fields) => fields.get(key).cloned(),
            Self::Plain(value) => value.get(key).map(Self::Plain),
            Self::Tensor(_) | Self::List(_) => None,
        };
        found.filter(|found| !found.is_none())
    }

    pub fn is_none(&self) -> bool {
        matches!(self, Self::Plain(Json::Null))
    }
}

#[derive(Clone)]
pub struct Arguments<'a> {
    pub positional: Vec<Arg<'a>>,
    pub named: BTreeMap<&'a str, Arg<'a>>,
    /// The named ones as the file has them.
    pub spelled: &'a Map<String, Json>,
}

impl<'a> Arguments<'a> {
    pub fn only(input: impl Into<Arg<'a>>) -> Self {
        Self { positional: vec![input.into()], named: BTreeMap::new(), spelled: &NO_SETTINGS }
    }
}

pub struct Call<'a> {
    pub layer: &'a Layer<'a>,
    pub net: &'a Net,
    /// The layer's config.
    pub settings: Settings<'a>,
    /// The named arguments that are no tensors.
    pub options: Settings<'a>,
    /// What the layer computes in.
    pub dtype: DType,
    arguments: Arguments<'a>,
    positions_read: Cell<usize>,
}

impl<'a> Call<'a> {
    pub fn new(layer: &'a Layer<'a>, net: &'a Net, arguments: Arguments<'a>) -> Result<Self> {
        let settings = layer.settings();
        let options = Settings::new(arguments.spelled);
        // Dropout and its like would be random, and batch normalisation would mix the examples.
        let is_for_images = layer.class.starts_with("Random") || matches!(layer.class, "Resizing" | "CenterCrop");
        if is_for_images && layer.keras == Keras::Three && layer.minor_version < 16 {
            // These releases save the default of such a layer, which they override when they predict.
            options.ignore(&["training"]);
        } else {
            options.require_off(&["training"])?;
        }
        let dtype = if layer.is_op() { DType::F32 } else { compute_dtype(&settings)? };
        if layer.is_op() && layer.keras == Keras::Two {
            settings.ignore(&["function", "dtype"]);
        }
        Ok(Self { layer, net, settings, options, dtype, arguments, positions_read: Cell::new(0) })
    }

    pub fn check_all_read(&self) -> Result<()> {
        if self.arguments.positional.iter().skip(self.positions_read.get()).any(|unread| !unread.is_none()) {
            return Err(unsupported(format_args!("a call with {} arguments", self.arguments.positional.len())));
        }
        self.options.ignore_nulls();
        self.settings.check_all_read().and(self.options.check_all_read())
    }

    pub fn is_keras_3(&self) -> bool {
        self.layer.keras == Keras::Three
    }

    /// Whether the file is of Keras 3.`minor`, or later.
    pub fn is_from(&self, minor: u32) -> bool {
        self.is_keras_3() && self.layer.minor_version >= minor
    }

    /// `None` if it is absent or null.
    pub fn named(&self, name: &str) -> Option<Arg<'a>> {
        self.options.ignore(&[name]);
        self.arguments.named.get(name).filter(|found| !found.is_none()).cloned()
    }

    /// The argument at `position`, or of one of the `names`, which spaces separate.
    pub fn argument(&self, position: usize, names: &str) -> Option<Arg<'a>> {
        self.positions_read.set(self.positions_read.get().max(position + 1));
        let positional = self.arguments.positional.get(position).filter(|found| !found.is_none());
        positional.cloned().or_else(|| names.split(' ').find_map(|name| self.named(name)))
    }

    pub fn required(&self, position: usize, names: &str) -> Result<Arg<'a>> {
        self.argument(position, names).ok_or_else(|| Diagnostic::new(format_args!("argument {position} is missing")))
    }

    pub fn all_positional(&self) -> &[Arg<'a>] {
        self.positions_read.set(usize::MAX);
        &self.arguments.positional
    }

    pub fn first(&self) -> Result<Arg<'a>> {
        self.required(0, "inputs sequences query x data")
    }

    /// A layer converts the floats that it is given to its own type.
    pub fn converted(&self, x: Val<'a>) -> Val<'a> {
        if x.dtype().is_float() && self.dtype.is_float() { x.cast(self.dtype).masked_by(x.mask()) } else { x }
    }

    pub fn unconverted_input(&self) -> Result<Val<'a>> {
        self.first()?.tensor()
    }

    pub fn input(&self) -> Result<Val<'a>> {
        Ok(self.converted(self.unconverted_input()?))
    }

    /// For the layers that convert integers too.
    pub fn float_input(&self) -> Result<Val<'a>> {
        let x = self.unconverted_input()?;
        Ok(x.cast(if self.dtype.is_float() { self.dtype } else { DType::F32 }).masked_by(x.mask()))
    }

    pub fn inputs(&self) -> Result<Vec<Val<'a>>> {
        let items = self.first()?.items();
        ensure!(!items.is_empty(), "the layer is given no tensor");
        let tensor = |item: &Arg<'a>| match item {
            Arg::Plain(value) => crate::ops::literal(self.net, value, self.dtype),
            _ => item.tensor(),
        };
        items.iter().map(|item| Ok(self.converted(tensor(item)?))).collect()
    }

    /// What Keras passes as `mask`, for each of the `inputs`. Keras 3 passes none by itself to a call that has a
    /// second argument with tensors, such as an initial state.
    pub fn masks(&self, inputs: &[Val<'a>]) -> Vec<Option<Val<'a>>> {
        let given = self.named("mask").map(|masks| masks.items());
        let all = self.arguments.positional.iter().chain(self.arguments.named.values());
        let is_passed = !self.is_keras_3() || all.filter(|argument| !argument.tensors().is_empty()).count() == 1;
        let mask = |(position, input): (usize, &Val<'a>)| match &given {
            Some(given) => given.get(position)?.tensor().ok(),
            None => input.mask().filter(|_| is_passed),
        };
        inputs.iter().enumerate().map(mask).collect()
    }

    pub fn mask(&self, input: Val<'a>) -> Option<Val<'a>> {
        self.masks(&[input])[0]
    }

    /// The layer's weights, as they are stored.
    pub fn weights(&self) -> Weights<'a> {
        Weights { layer: self.layer, net: self.net, taken: 0 }
    }
}

/// Hands out a layer's weights in the order in which it made them.
pub struct Weights<'a> {
    layer: &'a Layer<'a>,
    net: &'a Net,
    taken: usize,
}

impl<'a> Weights<'a> {
    pub fn stored(&mut self, name: &str) -> Result<Val<'a>> {
        let Some(array) = self.layer.weights.get(self.taken) else { bail!("the weight `{name}` is missing") };
        self.taken += 1;
        Ok(self.net.weight(name, array))
    }

    /// The next, in the type of `x`.
    pub fn next(&mut self, name: &str, x: Val<'a>) -> Result<Val<'a>> {
        Ok(self.stored(name)?.cast(x.dtype()))
    }

    pub fn next_if(&mut self, is_there: bool, name: &str, x: Val<'a>) -> Result<Option<Val<'a>>> {
        is_there.then(|| self.next(name, x)).transpose()
    }
}

/// Fails unless the last axes of a weight have the sizes that the config states.
pub fn check_sizes(weight: Val<'_>, last: &[i64]) -> Result<()> {
    let sizes = weight.shape().into_iter().flatten().collect_vec();
    ensure!(sizes.ends_with(last), "a weight has the shape {sizes:?}, and the config says that it ends in {last:?}");
    Ok(())
}

/// The type that a dtype policy computes in. A quantised policy has none of these names.
pub fn compute_dtype(settings: &Settings<'_>) -> Result<DType> {
    let Some(policy) = settings.optional::<&Json>("dtype")? else { return Ok(DType::F32) };
    let is_plain = matches!(crate::json::class_of(policy), "Policy" | "PolicyV1" | "DTypePolicy" | "FloatDTypePolicy");
    let name = policy.as_str().or(policy["config"]["name"].as_str().filter(|_| is_plain));
    name.and_then(|name| DType::from_name(name.trim_start_matches("mixed_"))).ok_or_else(|| settings.refuse("dtype"))
}
