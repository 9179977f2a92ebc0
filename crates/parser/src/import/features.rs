//! The features of the Examples that a model is fed, as inputs of their own.

use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tfport_ir::{Builder, Composite, Dim, Input, Interface, Op, Port, Type, Value};
use tfport_source::ParsedFeatures;

use super::Importer;
use super::val::Val;
use crate::flat::Ref;

/// One result of a node that parses Examples.
#[derive(Debug, Clone)]
pub(crate) struct FeaturePart {
    pub key: String,
    /// What follows the key in its name, such as `/values`.
    pub part: &'static str,
}

/// A node that parses one of the model's inputs.
struct Parser {
    /// The number of that input.
    source: usize,
    /// How many Examples it gets.
    examples: Dim,
    /// Each result's tensor and type.
    results: Vec<(String, Type)>,
}

impl Importer<'_> {
    pub fn parsed_features(&mut self, interface: &Interface) -> ParsedFeatures {
        let parsers = self.find_parsers(interface);
        let sources = interface.inputs.iter().filter(|input| input.fixed.is_none()).collect_vec();
        let has_one_source = parsers.values().map(|parser| parser.source).all_equal();
        let mut taken: FxHashSet<String> = interface.inputs.iter().map(|input| input.port.name.clone()).collect();
        let mut features = ParsedFeatures::default();
        for (node, parser) in &parsers {
            let Some(parts) = self.world.parsed.get(node) else { continue };
            let source = &sources[parser.source].port.name;
            let batch = if has_one_source { "batch".to_owned() } else { format!("{source}_batch") };
            let mut sizes = FxHashMap::from_iter([(parser.examples.clone(), Dim::named(&batch))]);
            let mut by_key: IndexMap<&str, Vec<_>> = IndexMap::new();
            for (part, result) in parts.iter().zip(&parser.results) {
                by_key.entry(&part.key).or_default().push((part.part, result));
            }
            for (key, results) in by_key {
                let name = free_name(key, source, &mut taken);
                let parts = results.iter().map(|(part, _)| *part).collect_vec();
                features.composites.extend(composite(&name, &parts));
                for (part, (tensor, ty)) in results {
                    let shape = ty.shape.as_ref().map(|dims| name_sizes(&name, part, dims, &mut sizes));
                    let port = Port { name: format!("{name}{part}"), dtype: ty.dtype, shape };
                    features.inputs.push(Input { port, tensor: tensor.clone(), fixed: None });
                }
            }
        }
        features
    }

    /// By their names. Whatever else fails in the import is no matter here.
    fn find_parsers(&mut self, interface: &Interface) -> IndexMap<Arc<str>, Parser> {
        let mut parsers = IndexMap::new();
        let _ = self.import_observed(&mut interface.clone(), &mut |flat, builder, node, vals| {
            if builder.depth() > 0 || !crate::lower::parses_examples(flat.op(node)) {
                return;
            }
            let values = vals.unwrap_or_default().iter().flat_map(Val::parts).copied().collect_vec();
            let Some(serialised) = values.iter().find_map(|&value| parsed_operand(builder, value)) else { return };
            let Some(source) = reshaped_input(builder, serialised) else { return };
            let examples = builder.ty(serialised).shape.iter().flatten().next().cloned().unwrap_or_else(Dim::fresh);
            let result = |(port, &value)| (flat.label(Ref { node, port }).to_string(), builder.ty(value).clone());
            let results = values.iter().enumerate().map(result).collect();
            parsers.insert(flat.origin(node).name, Parser { source, examples, results });
        });
        parsers
    }
}

/// The Examples that a result of a parsing node comes from.
fn parsed_operand(builder: &Builder, mut value: Value) -> Option<Value> {
    loop {
        let node = builder.node(value);
        value = *node.inputs.first()?;
        if matches!(node.op, Op::ParseExample(_)) {
            return Some(value);
        }
    }
}

/// The number of the input that `value` is, in whatever shape.
fn reshaped_input(builder: &Builder, mut value: Value) -> Option<usize> {
    while builder.node(value).op.only_reshapes() {
        value = builder.node(value).inputs[0];
    }
    builder.node(value).op.as_input()
}

/// The key, unless another input has it: the user's and the item's Examples may both have an `id`.
fn free_name(key: &str, source: &str, taken: &mut FxHashSet<String>) -> String {
    let numbered = (2..).map(|number| format!("{source}/{key}_{number}"));
    let mut names = [key.to_owned(), format!("{source}/{key}")].into_iter().chain(numbered);
    names.find(|name| taken.insert(name.clone())).expect("the names are endless")
}

/// An input's size is a number or a name. `named` has those that were given before, so that equal sizes stay equal.
fn name_sizes(feature: &str, part: &str, dims: &[Dim], named: &mut FxHashMap<Dim, Dim>) -> Vec<Dim> {
    let role = match part {
        "" => "length",
        "/indices" | "/values" => "entries",
        _ => &part[1..],
    };
    let name = |dim: &Dim| match dim.known() {
        Some(_) => dim.clone(),
        // Splits have one more row than the batch, but each feature's are an input of its own.
        None if role.ends_with("splits") => Dim::named(&format!("{feature}_{role}")),
        None => named.entry(dim.clone()).or_insert_with(|| Dim::named(&format!("{feature}_{role}"))).clone(),
    };
    dims.iter().map(name).collect()
}

fn composite(feature: &str, parts: &[&str]) -> Option<Composite> {
    let name = |part: &str| format!("{feature}{part}");
    match *parts {
        [indices @ "/indices", values, shape] => {
            Some(Composite::Sparse { indices: name(indices), values: name(values), shape: name(shape) })
        }
        [values @ "/values", splits] => Some(Composite::Ragged { values: name(values), splits: name(splits) }),
        _ => None,
    }
}
