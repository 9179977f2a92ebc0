//! How the layers of a functional model feed each other, and the order in which Keras calls them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use itertools::Itertools;
use serde_json::{Map, Value as Json};
use tfport_ir::{Diagnostic, Result, bail, ensure};

use crate::call::{Arg, Arguments, Call};
use crate::net::{Net, Val};
use crate::tree::{Layer, NO_SETTINGS};
use crate::{Keras, json, layers};

/// What Keras 2 writes in place of a layer's name for a first argument that is no tensor.
const CONSTANT: &str = "_CONSTANT_VALUE";

/// One call of a layer, by the layer's position and the call's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Site {
    layer: usize,
    call: usize,
}

/// One result of a call.
#[derive(Clone, Copy)]
struct Link {
    site: Site,
    result: usize,
}

/// An [`Arg`] whose tensors are not computed yet.
enum Wire<'a> {
    Link(Link),
    List(Vec<Self>),
    Dict(BTreeMap<&'a str, Self>),
    Plain(&'a Json),
}

impl<'a> Wire<'a> {
    fn links(&self) -> Vec<Link> {
        match self {
            Self::Link(link) => vec![*link],
            Self::List(items) => items.iter().flat_map(Self::links).collect(),
            Self::Dict(fields) => fields.values().flat_map(Self::links).collect(),
            Self::Plain(_) => Vec::new(),
        }
    }

    fn resolve(&self, results: &Results<'a>) -> Result<Arg<'a>> {
        Ok(match self {
            Self::Link(link) => match results.get(&link.site).and_then(|tensors| tensors.get(link.result)) {
                Some(tensor) => Arg::Tensor(*tensor),
                None => bail!("the model reads a tensor that no input or layer gives"),
            },
            Self::List(items) => Arg::List(items.iter().map(|item| item.resolve(results)).try_collect()?),
            Self::Dict(fields) => Arg::Dict(resolve_fields(fields, results)?),
            Self::Plain(value) => Arg::Plain(value),
        })
    }
}

type Results<'a> = HashMap<Site, Vec<Val<'a>>>;

fn resolve_fields<'a>(
    fields: &BTreeMap<&'a str, Wire<'a>>,
    results: &Results<'a>,
) -> Result<BTreeMap<&'a str, Arg<'a>>> {
    fields.iter().map(|(key, field)| Ok((*key, field.resolve(results)?))).collect()
}

/// The arguments of one call.
struct Inbound<'a> {
    positional: Vec<Wire<'a>>,
    named: BTreeMap<&'a str, Wire<'a>>,
    spelled: &'a Map<String, Json>,
}

/// An input or an output of a model.
pub struct Port<'a> {
    /// Its key, if the ports are a dictionary, and else its layer's name.
    pub name: String,
    pub layer: &'a Layer<'a>,
    site: Site,
}

pub struct Wiring<'a> {
    layers: &'a [Layer<'a>],
    /// Per layer and call.
    calls: Vec<Vec<Inbound<'a>>>,
    result: Wire<'a>,
    pub inputs: Vec<Port<'a>>,
    pub outputs: Vec<Port<'a>>,
}

impl<'a> Wiring<'a> {
    pub fn of(model: &Call<'a>) -> Result<Self> {
        model.settings.ignore(&["layers"]);
        let layers = &model.layer.children[..];
        let positions: HashMap<_, _> = layers.iter().enumerate().map(|(at, layer)| (layer.name, at)).collect();
        ensure!(positions.len() == layers.len(), "two layers of the model have one name");
        let mut reader = Reader { layers, positions, counts_from_zero: HashSet::new() };
        reader.note_first_calls(model.settings.get("output_layers")?);
        layers.iter().for_each(|layer| reader.note_first_calls(&layer.entry["inbound_nodes"]));
        let calls_of = |layer: &'a Layer<'a>| -> Result<Vec<_>> {
            let nodes = layer.entry["inbound_nodes"].as_array().into_iter().flatten();
            nodes.map(|node| reader.inbound(node).map_err(|error| error.at(&layer.origin()))).collect()
        };
        let calls = layers.iter().map(calls_of).try_collect()?;
        let inputs = reader.ports(&reader.wire(model.settings.get("input_layers")?)?, None);
        let result = reader.wire(model.settings.get("output_layers")?)?;
        let outputs = reader.ports(&result, None);
        Ok(Self { layers, calls, result, inputs, outputs })
    }

    /// Calls the layers on the model's inputs.
    pub fn run(&self, net: &'a Net, inputs: Vec<Val<'a>>) -> Result<Arg<'a>> {
        let mut results: Results<'a> = self.inputs.iter().zip(inputs).map(|(port, x)| (port.site, vec![x])).collect();
        for site in self.order()? {
            let Some(inbound) = self.inbound(site).filter(|_| !results.contains_key(&site)) else { continue };
            let arguments = Arguments {
                positional: inbound.positional.iter().map(|wire| wire.resolve(&results)).try_collect()?,
                named: resolve_fields(&inbound.named, &results)?,
                spelled: inbound.spelled,
            };
            results.insert(site, layers::apply(&self.layers[site.layer], net, arguments)?.tensors());
        }
        Ok(match self.result.resolve(&results)? {
            Arg::List(mut items) if items.len() == 1 => items.remove(0),
            result => result,
        })
    }

    fn inbound(&self, site: Site) -> Option<&Inbound<'a>> {
        self.calls[site.layer].get(site.call)
    }

    fn parents(&self, site: Site) -> Vec<Site> {
        let wires = self.inbound(site).into_iter().flat_map(|call| call.positional.iter().chain(call.named.values()));
        wires.flat_map(Wire::links).map(|link| link.site).collect()
    }

    /// The calls that the outputs need, each after those that it needs, in the order of a depth-first search.
    fn needed(&self) -> Result<Vec<Site>> {
        let mut order = Vec::new();
        let mut is_finished = HashMap::new();
        let mut stack: Vec<_> = self.outputs.iter().rev().map(|port| (port.site, false)).collect();
        while let Some((site, has_parents)) = stack.pop() {
            match is_finished.get(&site) {
                _ if has_parents => {
                    is_finished.insert(site, true);
                    order.push(site);
                }
                Some(true) => {}
                Some(false) => bail!("the layer `{}` needs its own result", self.layers[site.layer].name),
                None => {
                    is_finished.insert(site, false);
                    stack.push((site, true));
                    stack.extend(self.parents(site).into_iter().rev().map(|parent| (parent, false)));
                }
            }
        }
        Ok(order)
    }

    /// Keras calls first what is furthest from the outputs. The order shows in the answer, since the attention of
    /// Keras 3 takes the masks off its inputs, for all the layers that read those later.
    fn order(&self) -> Result<Vec<Site>> {
        let mut met = Vec::new();
        let mut depths = HashMap::new();
        let mut layer_depths = vec![0; self.layers.len()];
        let mut deepen = |site: Site, at_least: usize| {
            let depth = depths.entry(site).or_insert_with(|| {
                met.push(site);
                0
            });
            *depth = at_least.max(*depth);
            *depth
        };
        for site in self.needed()?.into_iter().rev() {
            let depth = deepen(site, layer_depths[site.layer]);
            layer_depths[site.layer] = depth;
            for parent in self.parents(site) {
                deepen(parent, depth + 1);
            }
        }
        met.sort_by_key(|site| Reverse(depths[site]));
        Ok(met)
    }
}

/// Reads the spellings of both generations.
struct Reader<'a> {
    layers: &'a [Layer<'a>],
    positions: HashMap<&'a str, usize>,
    /// The layers of which something reads call 0.
    counts_from_zero: HashSet<usize>,
}

impl<'a> Reader<'a> {
    /// `[layer, call, result]`, which Keras 2 may follow with the named arguments.
    fn triple(&self, value: &Json) -> Option<Link> {
        let items = value.as_array().filter(|items| matches!(items.len(), 3 | 4))?;
        let number = |position: usize| usize::try_from(items[position].as_u64()?).ok();
        let layer = *self.positions.get(items[0].as_str()?)?;
        Some(Link { site: Site { layer, call: number(1)? }, result: number(2)? })
    }

    fn note_first_calls(&mut self, value: &Json) {
        self.counts_from_zero.extend(self.triple(value).filter(|link| link.site.call == 0).map(|link| link.site.layer));
        match value {
            Json::Array(items) => items.iter().for_each(|item| self.note_first_calls(item)),
            Json::Object(fields) => fields.values().for_each(|field| self.note_first_calls(field)),
            _ => {}
        }
    }

    /// In a bare triple, the making of a nested model counts as its first call. Whether that of a sequential one
    /// does depends on the version of Keras 2, and on how it was built.
    fn bare_link(&self, value: &Json) -> Option<Link> {
        let mut link = self.triple(value)?;
        let layer = &self.layers[link.site.layer];
        let skips_one = match layer.keras {
            Keras::Two => layer.is_model() && !self.counts_from_zero.contains(&link.site.layer),
            Keras::Three => layer.is_model() && layer.class != "Sequential",
        };
        link.site.call = link.site.call.saturating_sub(skips_one.into());
        Some(link)
    }

    fn wire(&self, value: &'a Json) -> Result<Wire<'a>> {
        if json::class_of(value) == "__keras_tensor__" {
            let link = self.triple(&value["config"]["keras_history"]);
            return link.map(Wire::Link).ok_or_else(|| Diagnostic::new("a tensor comes from no layer of the model"));
        }
        if let Some(link) = self.bare_link(value) {
            return Ok(Wire::Link(link));
        }
        let is_plain = |wire: &Wire<'_>, own: &Json| matches!(wire, Wire::Plain(plain) if std::ptr::eq(*plain, own));
        Ok(match value {
            Json::Array(_) if value[0] == CONSTANT => Wire::Plain(&value[2]),
            Json::Array(items) => {
                let wires: Vec<_> = items.iter().map(|item| self.wire(item)).try_collect()?;
                let has_changed = wires.iter().zip(items).any(|(wire, item)| !is_plain(wire, item));
                if has_changed { Wire::List(wires) } else { Wire::Plain(value) }
            }
            Json::Object(fields) => {
                let wires = self.fields(fields)?;
                let has_changed = wires.iter().any(|(key, wire)| !is_plain(wire, &fields[*key]));
                if has_changed { Wire::Dict(wires) } else { Wire::Plain(value) }
            }
            _ => Wire::Plain(value),
        })
    }

    fn fields(&self, fields: &'a Map<String, Json>) -> Result<BTreeMap<&'a str, Wire<'a>>> {
        fields.iter().map(|(key, field)| Ok((key.as_str(), self.wire(field)?))).collect()
    }

    fn inbound(&self, node: &'a Json) -> Result<Inbound<'a>> {
        let (positional, spelled) = match (&node["args"], &node["kwargs"]) {
            (Json::Array(args), Json::Object(named)) => (args.iter().map(|arg| self.wire(arg)).try_collect()?, named),
            _ => {
                let first = match self.wire(node)? {
                    Wire::List(mut items) if items.len() == 1 => items.remove(0),
                    first => first,
                };
                (vec![first], named_in_keras_2(node).unwrap_or(&NO_SETTINGS))
            }
        };
        Ok(Inbound { positional, named: self.fields(spelled)?, spelled })
    }

    fn ports(&self, wire: &Wire<'a>, key: Option<&str>) -> Vec<Port<'a>> {
        match wire {
            Wire::Link(Link { site, .. }) => {
                let layer = &self.layers[site.layer];
                vec![Port { name: key.unwrap_or(layer.name).into(), layer, site: *site }]
            }
            Wire::List(items) => items.iter().flat_map(|item| self.ports(item, key)).collect(),
            Wire::Dict(fields) => fields.iter().flat_map(|(key, field)| self.ports(field, Some(key))).collect(),
            Wire::Plain(_) => Vec::new(),
        }
    }
}

/// Keras 2 repeats the named arguments after each tensor of the first one.
fn named_in_keras_2(node: &Json) -> Option<&Map<String, Json>> {
    match node {
        Json::Array(_) if node[0].is_string() => node[3].as_object(),
        Json::Array(items) => items.iter().find_map(named_in_keras_2),
        Json::Object(fields) => fields.values().find_map(named_in_keras_2),
        _ => None,
    }
}
