//! Conversion to a rank profile in a Vespa application package.

mod divide;
mod documents;
mod encode;
mod engine;
mod entry;
mod guards;
mod index;
mod options;
mod original;
mod package;
mod parts;
mod query;
mod schema;
mod towers;

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tfport_ir::{Dim, Fold, Graph, Label, Op, Setting, Type, Value, ensure, phrase};
use tfport_model::fingerprint::Fingerprint;
use tfport_model::{Error, Model, Result};
use tfport_passes::Unrolling;
use tfport_passes::unbatch::{self, Batching, Part};
use tfport_source::Prefix;
use tfport_vespa::Profile;

use self::divide::Division;
pub use self::encode::Rows;
pub use self::entry::{VespaEntry, VespaKeys};
pub use self::guards::Guards;
use self::index::Index;
pub use self::options::VespaOptions;
pub use self::original::Documents;
use self::package::Package;
pub use self::query::Retrieval;
use self::schema::Schema;
pub use self::schema::is_collection;
use self::towers::Towers;
use crate::manifest::{Document, Entry};
use crate::{Driver, Prepared, Target};

/// The most turns of a loop that are written out as ranking expressions.
const MAX_TURNS: usize = 32;

/// The model for one example, and how its inputs are divided among examples.
struct Unbatched {
    graph: Graph,
    parts: Vec<Part>,
    /// The sparse indices whose entries must be in order, by their numbers.
    sorted_inputs: Vec<usize>,
    /// The types of the outputs for a whole batch.
    output_types: Vec<Type>,
    needs_entries: bool,
}

impl Driver for VespaOptions {
    fn prepare<'a>(&'a self, model: &'a Model, application: &'a Path) -> Result<Box<dyn Prepared + 'a>> {
        self.check()?;
        let folder = &model.pipeline().folder;
        let mut whole = unbatched(model, self.onnx_engine)?;
        let index = self.retrieve.as_ref().map(|key| whole.take_index(key, folder)).transpose()?.flatten();
        let onnx_path = package::onnx_path(self);
        let engine = self.onnx_engine.then(|| engine::split(&whole.graph, folder, &onnx_path)).transpose()?;
        let graph = engine.as_ref().map_or(&whole.graph, |engine| &engine.native);
        let schema = Schema::read(application, &self.schema)?.unwrap_or_default();
        let stem = stored_field_name(model, self)?;
        let division = Division::of(graph, &**folder, self, &whole.parts, &schema, &stem)?;
        let profile = division.emit(&**folder, engine.as_ref().map(|engine| engine.model.clone()), &stem)?;
        let preprocess = preprocessing(model, graph, &profile)?;
        let mut document = describe(model, &whole, graph, &profile, preprocess.as_ref())?;
        document.vespa.parsed = model.pipeline().options.parsed;
        document.vespa.cost = Some(profile.cost);
        document.vespa.cells = self.bfloat16.then(|| "bfloat16".into());
        if let (Some(towers), Some(output)) = (&division.towers, &self.retrieve) {
            document.vespa.retrieval = Some(retrieval(&profile, towers, output, index.as_ref())?);
        }

        let onnx = engine.map(|engine| engine.emitted);
        document.notes.extend(onnx.iter().flat_map(|onnx| onnx.notes.clone()));
        let guards = add_guards(model, self, &mut document)?;
        let package =
            Package { model, root: application, options: self, profile, onnx, preprocess, guards, index, document };
        package.check_size()?;
        Ok(Box::new(package))
    }
}

impl Unbatched {
    /// If the output `key` is that of an index inside the model, the model becomes the score of one of its candidates.
    fn take_index(&mut self, key: &str, folder: &Arc<dyn Fold>) -> Result<Option<Index>> {
        let (key, output) = self.graph.outputs()[divide::output_named(&self.graph, key)?].clone();
        let Some(index) = Index::of(&self.graph, output, &**folder)? else { return Ok(None) };
        self.graph = index.scoring_one(&self.graph, &key, folder)?;
        self.parts.push(Part::Shared);
        self.output_types = vec![Type::tensor(self.graph.ty(self.graph.outputs()[0].1).dtype, [Dim::fresh()])];
        Ok(Some(index))
    }
}

fn retrieval(profile: &Profile, towers: &Towers, output: &str, index: Option<&Index>) -> Result<Retrieval> {
    let reading = |value: Value| profile.inputs.iter().find(|input| input.value == value);
    let both = reading(towers.query).zip(reading(towers.document));
    let (query, document) = both.ok_or_else(|| Error::new("the profile does not read both vectors"))?;
    let dimensions = |input: &tfport_vespa::Input| input.encoding.dimensions.iter().flatten().cloned().collect_vec();
    ensure!(
        dimensions(query) == dimensions(document),
        "the other outputs need the two vectors on different dimensions"
    );
    let name = |kind: &str, input: &tfport_vespa::Input| {
        tfport_vespa::argument_of(kind, &input.feature).unwrap_or_default().into()
    };
    Ok(Retrieval {
        output: output.into(),
        field: name("attribute", document),
        query: name("query", query),
        metric: towers.metric.into(),
        candidates: index.map(|_| package::CANDIDATES.into()),
        hits: index.map(|index| index.hits),
    })
}

/// Describes the graphs of checks in the manifest, and gives each with the name of its file.
fn add_guards(model: &Model, options: &VespaOptions, document: &mut Document) -> Result<Vec<(String, Prefix)>> {
    let Some((all, prefix)) = guards::guards(model, package::GUARDS, &[])? else { return Ok(Vec::new()) };
    let mut files = vec![(all.graph.clone(), prefix)];
    let is_bound = |name: &String| {
        let mut bindings =
            options.bindings.iter().filter(|(_, feature)| tfport_vespa::argument_of("query", feature).is_none());
        bindings.any(|(port, _)| name == port || name.strip_suffix(":0") == Some(port))
    };
    let inputs = &document.source.inputs;
    let owners =
        inputs.iter().filter(|(name, _)| is_bound(name)).filter_map(|(_, entry)| entry.vespa.rows.as_ref()?.owner());
    let owners = owners.collect_vec();
    let is_part = |name: &String| {
        owners.contains(&inputs.get(name).and_then(|entry| entry.vespa.rows.as_ref()?.owner()).unwrap_or(name))
    };
    let absent = all.inputs.keys().filter(|name| is_bound(name) || is_part(name)).collect_vec();
    if !absent.is_empty()
        && let Some((of_query, prefix)) = guards::guards(model, package::QUERY_GUARDS, &absent)?
    {
        files.push((of_query.graph.clone(), prefix));
        document.vespa.query_guards = Some(of_query);
    }
    document.guards = Some(all);
    Ok(files)
}

/// The part of the original that computes those inputs of the profile which are neither fed nor stored.
fn preprocessing(model: &Model, graph: &Graph, profile: &Profile) -> Result<Option<Prefix>> {
    let of_query = profile.inputs.iter().filter(|input| input.field.is_none());
    let tensors = of_query.filter_map(|input| computed(graph, input.value)).cloned().unique().collect_vec();
    (!tensors.is_empty()).then(|| model.pipeline().importer()?.prefix(model.interface(), &tensors, &[])).transpose()
}

/// Follows all that decides what a stored field holds, so that no profile reads values that were made for another.
fn stored_field_name(model: &Model, options: &VespaOptions) -> Result<String> {
    let interface = model.interface();
    let inputs = interface.inputs.iter().map(|input| format!("input {} {}", input.tensor, input.port));
    let outputs = interface.outputs.iter().map(|output| format!("output {}", output.tensor));
    let parts = inputs.chain(outputs).chain([model.fingerprint()?, options.describe_division()]);
    Ok(format!("{}_{}", options.name, &Fingerprint::of(parts)[..8]))
}

fn unbatched(model: &Model, fused: bool) -> Result<Unbatched> {
    let folder = &model.pipeline().folder;
    let lifted = tfport_passes::spell_out_fourier(model.target_graph(false)?, folder)?;
    if let Some((_, write)) = lifted.nodes().find(|(_, node)| matches!(node.op, Op::Commit(_))) {
        let problem = Error::new("Vespa cannot write a variable or a table").at(&write.origin);
        return Err(problem.with_help(phrase!("choose {} that only read", Setting::Outputs)));
    }
    let pooled = unbatch::pool_stored_rows(&lifted, folder)?;
    let batching = Batching::of(&pooled, &model.interface().composites, folder)?;
    // An ONNX file has loops and branches of its own.
    let unrolling = Unrolling { turns: if fused { 1 } else { MAX_TURNS }, branches: !fused };
    let graph = tfport_passes::unroll(&batching.one_example(folder)?, folder, unrolling)?;
    log::debug!(target: "one_example", "{graph}");
    let graph = if fused { model.pipeline().fuse(graph)? } else { graph };
    let original = model.graph()?;
    let stated = original.outputs().iter().map(|(_, value)| original.ty(*value));
    let types = stated.zip(batching.output_types()).map(|(own, found)| if own.rank().is_some() { own } else { found });
    Ok(Unbatched {
        graph,
        parts: batching.parts().to_vec(),
        sorted_inputs: batching.sorted_inputs().to_vec(),
        output_types: types.cloned().collect(),
        needs_entries: batching.needs_entries(),
    })
}

fn describe(
    model: &Model,
    whole: &Unbatched,
    graph: &Graph,
    profile: &Profile,
    prefix: Option<&Prefix>,
) -> Result<Document> {
    let (original, mut document) = (model.graph()?, Document::new(Target::Vespa, model, &whole.graph, None)?);
    let placeholders: FxHashMap<_, _> = prefix.iter().flat_map(|prefix| prefix.placeholders.clone()).collect();
    let placeholder = |name: &str| placeholders.get(name).cloned();
    let read = graph.ancestors(profile.inputs.iter().map(|input| input.value.node));
    let is_read = |index: usize| {
        let (name, value) = &graph.inputs()[index];
        read[value.node.index()] || placeholder(name).is_some()
    };
    // A feature's parts are divided together, and something must tell how many examples there are.
    let owner = |index: usize| match whole.parts[index] {
        Part::Values(owner) | Part::Shape(owner) => owner,
        _ => index,
    };
    let counts = (0..whole.parts.len()).filter(|&i| whole.parts[i] != Part::Shared).max_by_key(|&index| is_read(index));
    let needed_owners: FxHashSet<_> =
        (0..whole.parts.len()).filter(|&index| is_read(index) || Some(index) == counts).map(owner).collect();
    let mut needed = IndexMap::new();
    for (index, (name, value)) in original.inputs().iter().enumerate() {
        if needed_owners.contains(&owner(index)) {
            let rows = Rows::of(whole.parts[index], |owner| original.inputs()[owner].0.clone());
            let sorted = whole.sorted_inputs.contains(&index);
            let vespa = VespaEntry { rows, sorted, ..VespaEntry::default() };
            needed.insert(name.clone(), Entry { tensor: placeholder(name), vespa, ..Entry::of(original.ty(*value)) });
        } else {
            document.source.ignored.push(name.clone());
        }
    }
    document.source.inputs = needed;
    document.inputs = profile.inputs.iter().map(|input| (input.feature.clone(), input_entry(graph, input))).collect();
    for ((entry, function), ty) in document.outputs.values_mut().zip(&profile.outputs).zip(&whole.output_types) {
        *entry = Entry::of(ty);
        entry.vespa.function = Some(function.name.clone());
        entry.vespa.dimensions = Some(function.dimensions.clone());
    }
    let traces = profile
        .traces
        .iter()
        .map(|(label, function)| (label.to_string(), (function.name.clone(), function.dimensions.clone())));
    document.functions = traces.collect();
    document.notes = profile.notes.clone();
    if whole.needs_entries {
        document.notes.push(
            "An example with an empty list gets the answer that TensorFlow gives it alone. Beside a longer list, \
             TensorFlow would attend to its padding."
                .into(),
        );
    }
    Ok(document)
}

/// The user's tensor that `value` is, unless it is an input.
fn computed(graph: &Graph, value: Value) -> Option<&Label> {
    graph.label(value).filter(|_| !matches!(graph.node(value.node).op, Op::Input(_)))
}

fn input_entry(graph: &Graph, input: &tfport_vespa::Input) -> Entry {
    let tensor = computed(graph, input.value).map(ToString::to_string);
    let port =
        if let Op::Input(index) = graph.node(input.value.node).op { Some(&graph.inputs()[index].0) } else { None };
    let (stored, tensor) = if input.field.is_some() { (tensor, None) } else { (None, tensor) };
    let vespa = VespaEntry {
        stored,
        function: Some(input.function.clone()),
        encoding: Some(input.encoding.clone()),
        field: input.field.clone(),
        ..VespaEntry::default()
    };
    Entry { input: port.cloned(), tensor, vespa, ..Entry::of(graph.ty(input.value)) }
}
