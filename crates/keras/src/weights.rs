//! Finds each layer's weights. Neither format names them reliably: both go by the order in which Keras walks a model.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use itertools::Itertools;
use tfport_ir::{Result, ensure};
use tfport_tensor::DType;

use crate::Keras;
use crate::hdf5::{Hdf5, plain_path};
use crate::net::Array;
use crate::saved::{Format, Saved};
use crate::tree::Layer;

/// Where Keras 2.12 and 2.13 save a model's layers. It has those with weights twice.
const EARLY_LIST: &str = "_layer_checkpoint_dependencies";

/// Some of a layer's weights.
struct Part {
    /// The attribute that holds them in a `.keras` file, if that is not the layer itself.
    holder: &'static str,
    trained: usize,
    /// Those that follow, and that no optimiser changes.
    fixed: usize,
}

/// The weights that a layer has, apart from those of its children.
fn parts(layer: &Layer<'_>) -> Result<Vec<Part>> {
    let settings = layer.settings();
    let one_if = |key, default| settings.or(key, default).map(usize::from);
    let part = |holder, trained, fixed| Part { holder, trained, fixed };
    let bias = one_if("use_bias", true)?;
    let own = |trained, fixed| Ok(vec![part("", trained, fixed)]);
    match layer.class {
        _ if layer.is_op() => Ok(Vec::new()),
        "SimpleRNN" | "LSTM" | "GRU" | "ConvLSTM1D" | "ConvLSTM2D" | "ConvLSTM3D" => {
            Ok(vec![part("cell", 2 + bias, 0)])
        }
        "SimpleRNNCell" | "LSTMCell" | "GRUCell" | "SeparableConv1D" | "SeparableConv2D" => own(2 + bias, 0),
        class if class == "Dense" || class.contains("Conv") => own(1 + bias, 0),
        "EinsumDense" => own(1 + usize::from(settings.optional::<&str>("bias_axes")?.is_some()), 0),
        "Embedding" | "PReLU" | "RMSNormalization" | "LayerScale" => own(1, 0),
        "LayerNormalization" if settings.flag("rms_scaling")? => own(1, 0),
        "LayerNormalization" | "GroupNormalization" => own(one_if("scale", true)? + one_if("center", true)?, 0),
        "Discretization"
            if layer.keras == Keras::Two && settings.optional::<&serde_json::Value>("bin_boundaries")?.is_none() =>
        {
            own(0, 1)
        }
        class if class.contains("BatchNormalization") => {
            own(one_if("scale", true)? + one_if("center", true)?, 2 + 3 * one_if("renorm", false)?)
        }
        "SpectralNormalization" => own(0, 1),
        "Normalization" if settings.optional::<&serde_json::Value>("mean")?.is_none() => own(0, 3),
        "Attention" => own(one_if("use_scale", false)? + usize::from(settings.or("score_mode", "dot")? == "concat"), 0),
        "AdditiveAttention" => own(one_if("use_scale", true)?, 0),
        "MultiHeadAttention" | "GroupedQueryAttention" | "GroupQueryAttention" => {
            let has_gate = settings.flag("use_gate")?;
            let holders = ["query_dense", "key_dense", "gate_dense", "value_dense", "output_dense"];
            let holders = holders.into_iter().filter(|&holder| has_gate || holder != "gate_dense");
            Ok(holders.map(|holder| part(holder, 1 + bias, 0)).collect())
        }
        _ => Ok(Vec::new()),
    }
}

fn has_vocabulary(layer: &Layer<'_>) -> bool {
    matches!(layer.class, "StringLookup" | "IntegerLookup" | "TextVectorization")
}

/// Gives each layer under `root` its weights and its vocabulary.
pub fn attach(root: &mut Layer<'_>, saved: &Saved) -> Result<()> {
    match &saved.format {
        Format::Archive(assets) => Archive { file: &saved.weights, assets, met: HashMap::new() }.attach(root, ""),
        Format::H5 => {
            let mut called = root.children.iter_mut().filter(|layer| !layer.is_for_training());
            called.try_for_each(|layer| attach_listed(layer, &saved.weights))
        }
    }
}

struct Archive<'f, 'a> {
    file: &'f Hdf5,
    assets: &'f BTreeMap<String, Bytes>,
    /// The layers that have their weights, by name. A shared layer is saved only where it is first met.
    met: HashMap<&'a str, Vec<Layer<'a>>>,
}

impl<'a> Archive<'_, 'a> {
    fn attach(&mut self, layer: &mut Layer<'a>, path: &str) -> Result<()> {
        self.attach_own(layer, path).map_err(|error| error.at(&layer.origin()))?;
        match (layer.class, &mut layer.children[..]) {
            ("Bidirectional", [forward, backward]) => {
                self.attach(forward, &format!("{path}/forward_layer"))?;
                self.attach(backward, &format!("{path}/backward_layer"))?;
            }
            ("StackedRNNCells", cells) => self.attach_list(cells, &format!("{path}/cells"))?,
            ("Sequential" | "Functional" | "Model", layers) => {
                let list = if self.file.has_group(EARLY_LIST) { EARLY_LIST } else { "layers" };
                self.attach_list(layers, &format!("{path}/{list}"))?;
            }
            (class, [inner]) => {
                let path = format!("{path}/{}", if class == "RNN" { "cell" } else { "layer" });
                if !self.copy_if_met(inner, &path)? {
                    self.attach(inner, &path)?;
                }
            }
            _ => {}
        }
        self.met.entry(layer.name).or_default().push(layer.clone());
        Ok(())
    }

    /// The members of a list are named for their classes, and numbered from the second on.
    fn attach_list(&mut self, members: &mut [Layer<'a>], list: &str) -> Result<()> {
        let place = |class: &str, number: usize| {
            // Some releases state this one's public name in the config, and its own here.
            let stem = snake_case(&class.replace("GroupQuery", "GroupedQuery"));
            if number == 0 { format!("{list}/{stem}") } else { format!("{list}/{stem}_{number}") }
        };
        let mut counts = BTreeMap::new();
        for member in members.iter_mut().filter(|member| !member.is_op()) {
            let count = counts.entry(member.class).or_insert(0);
            let path = place(member.class, *count);
            let is_met = self.copy_if_met(member, &path)?;
            if !is_met {
                self.attach(member, &path)?;
            }
            *count += match member.keras {
                Keras::Two if list.ends_with(EARLY_LIST) => {
                    1 + usize::from(member.has_weights() && !self.has(&place(member.class, *count + 1)))
                }
                // It gives no number to a layer that it has saved already.
                Keras::Two => usize::from(!is_met),
                Keras::Three => 1,
            };
        }
        for (class, count) in counts.into_iter().filter(|(class, _)| *class != "InputLayer") {
            ensure!(!self.has(&place(class, count)), "the file has weights for more `{class}` layers than its config");
        }
        Ok(())
    }

    fn has(&self, path: &str) -> bool {
        let folder = format!("{}/", plain_path(&format!("assets/{path}")));
        let first_asset = self.assets.range(folder.clone()..).next();
        self.file.has_group(&plain_path(path)) || first_asset.is_some_and(|(name, _)| name.starts_with(&folder))
    }

    /// Gives a layer the weights that it has in another place, if it is shared. Its first place may lack the id.
    fn copy_if_met(&self, layer: &mut Layer<'a>, path: &str) -> Result<bool> {
        let may_be_met = match layer.keras {
            Keras::Two => layer.shared_id.is_some(),
            Keras::Three => !self.has(path),
        };
        let namesakes =
            self.met.get(layer.name).into_iter().flatten().filter(|met| may_be_met && met.class == layer.class);
        let by_id = namesakes.clone().find(|met| met.shared_id.is_some() && met.shared_id == layer.shared_id);
        let mut without_id = namesakes.filter(|met| met.shared_id.is_none() && met.has_weights());
        let Some(first) = by_id.or_else(|| without_id.next()) else { return Ok(false) };
        if by_id.is_none() && without_id.next().is_some() {
            return Err(crate::unsupported("a shared layer that has the name of another").at(&layer.origin()));
        }
        layer.take_weights_of(first);
        Ok(true)
    }

    fn attach_own(&self, layer: &mut Layer<'_>, path: &str) -> Result<()> {
        // Its own are for training, and repeat the kernel of the layer that it wraps.
        if layer.class == "SpectralNormalization" {
            return Ok(());
        }
        for part in parts(layer)? {
            let place = |holder: &str, index: usize| plain_path(&format!("{path}/{holder}/vars/{index}"));
            let private = format!("_{}", part.holder);
            let holder = if self.file.has_array(&place(&private, 0)) { &private } else { part.holder };
            let count = part.trained + part.fixed;
            for index in 0..count {
                layer.weights.push(self.file.array(&place(holder, index))?);
            }
            ensure!(!self.file.has_array(&place(holder, count)), "the layer has more weights than its config says");
        }
        if has_vocabulary(layer) {
            let file = self.assets.get(&plain_path(&format!("assets/{path}/vocabulary.txt")));
            layer.vocabulary = file.map(|text| lines(text));
            let idf = plain_path(&format!("{path}/vars/idf_weights"));
            if self.file.has_array(&idf) {
                layer.weights.push(self.file.array(&idf)?);
            }
        }
        Ok(())
    }
}

/// Python wrote the file as text, so on Windows with CRLF.
fn lines(text: &[u8]) -> Vec<Vec<u8>> {
    text.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line).to_vec()).collect()
}

/// As Keras has it: `LeakyReLU` is `leaky_re_lu`, and `Conv2DTranspose` is `conv2d_transpose`.
pub fn snake_case(class: &str) -> String {
    let letters: Vec<_> = class.chars().collect();
    let mut name = String::new();
    for (index, letter) in letters.iter().enumerate() {
        let is_lower_at = |index: usize| letters.get(index).is_some_and(char::is_ascii_lowercase);
        if letter.is_ascii_uppercase() && index > 0 && (is_lower_at(index - 1) || is_lower_at(index + 1)) {
            name.push('_');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}

/// One weight under an outermost layer.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Slot {
    owner: Owner,
    index: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    Shared(u64),
    /// The layer's place in the walk.
    Single(usize),
}

/// The weights of a layer and its children, in the orders of Keras's three lists.
#[derive(Default)]
struct Listing {
    all: Vec<Slot>,
    trained: Vec<Slot>,
    fixed: Vec<Slot>,
}

/// An `.h5` file lists the weights that an outermost layer trains, however deep they lie, and then the others.
fn attach_listed(layer: &mut Layer<'_>, file: &Hdf5) -> Result<()> {
    let group = plain_path(&format!("model_weights/{}", layer.name));
    let names = file.texts(&group, "weight_names")?;
    let arrays: Vec<_> = names.iter().map(|name| file.array(&plain_path(&format!("{group}/{name}")))).try_collect()?;
    let mut owned = Vec::new();
    let listing = list(layer, &mut owned)?;
    let order: Vec<_> = listing.trained.into_iter().chain(listing.fixed).unique().collect();
    if order.len() != arrays.len() {
        let message = format!("the file has {} weights for the layer, not {}", arrays.len(), order.len());
        return Err(tfport_ir::Diagnostic::new(message).at(&layer.origin()).with_help(crate::PYTHON_ROUTE));
    }
    let found: HashMap<_, _> = order.into_iter().zip(arrays).collect();
    hand_out(layer, &mut owned.iter().map(|slots| slots.iter().map(|slot| found[slot].clone()).collect()))
}

/// Also notes in `owned` the slots of each layer, in the order of the walk.
fn list(layer: &Layer<'_>, owned: &mut Vec<Vec<Slot>>) -> Result<Listing> {
    let owner = layer.shared_id.map_or(Owner::Single(owned.len()), Owner::Shared);
    let mut listing = Listing::default();
    let mut parts = parts(layer)?;
    parts.push(Part { holder: "", trained: 0, fixed: listed_state(layer) });
    for part in parts {
        let start = listing.all.len();
        listing.all.extend((start..start + part.trained + part.fixed).map(|index| Slot { owner, index }));
        let (trained, fixed) = listing.all[start..].split_at(part.trained);
        listing.trained.extend(trained);
        listing.fixed.extend(fixed);
    }
    owned.push(listing.all.clone());
    for child in &layer.children {
        let inner = list(child, owned)?;
        listing.all.extend(inner.all);
        listing.trained.extend(inner.trained);
        listing.fixed.extend(inner.fixed);
    }
    if !layer.settings().or("trainable", true)? {
        let trained = std::mem::take(&mut listing.trained);
        listing.fixed = match layer.keras {
            Keras::Two => [trained, listing.fixed].concat(),
            Keras::Three => listing.all.clone(),
        };
    }
    Ok(listing)
}

/// How many arrays Keras 2 lists for what a preprocessing layer has learnt.
fn listed_state(layer: &Layer<'_>) -> usize {
    let lacks = |key| layer.config.get(key).is_none_or(serde_json::Value::is_null);
    match layer.keras {
        Keras::Two if has_vocabulary(layer) => {
            usize::from(lacks("vocabulary"))
                + usize::from(layer.config.get("output_mode").is_some_and(|mode| mode == "tf_idf"))
        }
        Keras::Two | Keras::Three => 0,
    }
}

fn hand_out(layer: &mut Layer<'_>, arrays: &mut dyn Iterator<Item = Vec<Array>>) -> Result<()> {
    layer.weights = arrays.next().unwrap_or_default();
    // Floats are the weights of tf-idf.
    if has_vocabulary(layer)
        && let Some(position) = layer.weights.iter().position(|array| !array.dtype().is_float())
    {
        let tokens = layer.weights.remove(position).load()?;
        layer.vocabulary = Some(match tokens.dtype() {
            DType::String => tokens.as_strings()?.iter().map(<[u8]>::to_vec).collect(),
            _ => tokens.to_i64s()?.iter().map(|token| token.to_string().into_bytes()).collect(),
        });
    }
    layer.children.iter_mut().try_for_each(|child| hand_out(child, arrays))
}
