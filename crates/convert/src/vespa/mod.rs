//! Conversion to a rank profile in a Vespa application package.

mod divide;
mod documents;
mod encode;
mod engine;
mod entry;
mod guards;
mod options;
mod original;
mod package;

use std::path::Path;

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tfport_ir::{Graph, Label, Op, Setting, Value, phrase};
use tfport_model::fingerprint::Fingerprint;
use tfport_model::{Error, Model, Result};
use tfport_passes::Unrolling;
use tfport_passes::unbatch::{self, Batching, Part};
use tfport_source::Prefix;
use tfport_vespa::Profile;

use self::divide::Division;
pub use self::encode::Rows;
pub use self::entry::VespaEntry;
pub use self::guards::Guards;
pub use self::options::VespaOptions;
pub use self::original::Documents;
use self::package::Package;
use crate::manifest::{Document, Entry};
use crate::{Driver, Prepared, Target};

/// The most turns of a loop that are written out as ranking expressions.
const MAX_TURNS: usize = 32;

/// The model for one example, and how its inputs are divided among examples.
struct Unbatched {
    graph: Graph,
    parts: Vec<Part>,
    batching: Batching,
}

impl Driver for VespaOptions {
    fn prepare<'a>(&'a self, model: &'a Model, application: &'a Path) -> Result<Box<dyn Prepared + 'a>> {
        self.check()?;
        let folder = &model.pipeline().folder;
        let whole = unbatched(model, self.onnx_engine)?;
        let onnx_path = package::onnx_path(self);
        let engine = self.onnx_engine.then(|| engine::split(&whole.graph, folder, &onnx_path)).transpose()?;
        let graph = engine.as_ref().map_or(&whole.graph, |engine| &engine.native);
        let division = Division::of(graph, &**folder, self, &whole.parts)?;
        let stem = stored_field_name(model, self)?;
        let profile = division.emit(&**folder, self, engine.as_ref().map(|engine| engine.model.clone()), &stem)?;
        let preprocess = preprocessing(model, graph, &profile)?;
        let mut document = describe(model, &whole, graph, &profile, preprocess.as_ref())?;

        let onnx = engine.map(|engine| engine.emitted);
        document.notes.extend(onnx.iter().flat_map(|onnx| onnx.notes.clone()));
        let (described, guards) = guards::guards(model, package::GUARDS)?.unzip();
        document.guards = described;
        let package = Package { model, root: application, options: self, profile, onnx, preprocess, guards, document };
        package.check_size()?;
        Ok(Box::new(package))
    }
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
    Ok(Unbatched { graph, parts: batching.parts().to_vec(), batching })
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
            let sorted = whole.batching.sorted_inputs().contains(&index);
            let vespa = VespaEntry { rows, sorted, ..VespaEntry::default() };
            needed.insert(name.clone(), Entry { tensor: placeholder(name), vespa, ..Entry::of(original.ty(*value)) });
        } else {
            document.source.ignored.push(name.clone());
        }
    }
    document.source.inputs = needed;
    document.inputs = profile.inputs.iter().map(|input| (input.feature.clone(), input_entry(graph, input))).collect();
    let stated = original.outputs().iter().map(|(_, value)| original.ty(*value));
    let types = stated.zip(whole.batching.output_types()).map(|(own, found)| if own.rank().is_some() { own } else { found });
    for ((entry, function), ty) in document.outputs.values_mut().zip(&profile.outputs).zip(types) {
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
    if whole.batching.needs_entries() {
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
