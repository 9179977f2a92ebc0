//! Conversion to a rank profile in a Vespa application package.

mod divide;
mod documents;
mod encode;
mod engine;
mod guards;
mod options;
mod original;
mod package;

use std::path::Path;

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tfport_ir::{Graph, Label, Op, Setting, Value, phrase};
use tfport_passes::unbatch::{Batching, Part};
use tfport_source::Prefix;
use tfport_vespa::Profile;

use crate::manifest::{Document, Entry};
use crate::{Conversion, Verdict};
use divide::Division;
pub use encode::Rows;
pub use guards::Guards;
pub use options::VespaOptions;
pub use original::Documents;
use package::Package;
use tfport_model::fingerprint::Fingerprint;
use tfport_model::{Error, Model, Result};

/// The model for one example, and how its inputs are divided among examples.
struct Unbatched {
    graph: Graph,
    parts: Vec<Part>,
}

/// Adds a rank profile and its files to an application package.
pub fn to_vespa(model: &Model, application: impl AsRef<Path>, options: &VespaOptions) -> Result<Conversion> {
    options.check()?;
    let (folder, whole) = (&model.pipeline().folder, model.guarded(|| unbatched(model, options.onnx_engine))?);
    let mut package = Package::new(application.as_ref(), options, model);
    let engine = options.onnx_engine.then(|| engine::split(&whole.graph, folder, &package.onnx_path())).transpose()?;
    let graph = engine.as_ref().map_or(&whole.graph, |engine| &engine.native);
    let stem = stored_field_name(model, options)?;
    let division = Division::of(graph, &**folder, options, &whole.parts)?;
    let profile = division.emit(&**folder, options, engine.as_ref().map(|engine| engine.model.clone()), &stem)?;

    let cut =
        profile.inputs.iter().filter(|input| input.field.is_none()).filter_map(|input| computed(graph, input.value));
    let cut = cut.cloned().unique().collect_vec();
    let prefix =
        (!cut.is_empty()).then(|| model.pipeline().importer()?.prefix(model.interface(), &cut, &[])).transpose()?;
    let mut document = describe(model, &whole, graph, &profile, prefix.as_ref())?;
    document.documents = Documents::describe(model, options, &document, &package.manifest_path())?;
    if let Some(engine) = &engine {
        document.notes.extend(engine.emitted.notes.iter().cloned());
    }
    package.write_guards(model, &mut document)?;
    model.while_verifying(|| package.write(&profile, engine.as_ref(), prefix.as_ref(), &mut document))?;
    package.commit(document)
}

/// Follows all that decides what a stored field holds, so that no profile reads values that were made for another.
fn stored_field_name(model: &Model, options: &VespaOptions) -> Result<String> {
    let interface = model.interface();
    let inputs = interface.inputs.iter().map(|input| format!("input {} {}", input.tensor, input.port));
    let outputs = interface.outputs.iter().map(|output| format!("output {}", output.tensor));
    let parts = inputs.chain(outputs).chain([model.fingerprint()?, options.describe_division()]);
    Ok(format!("{}_{}", options.name, &Fingerprint::of(parts)[..8]))
}

pub(crate) fn vespa_verdict(model: &Model) -> Result<Verdict> {
    let whole = unbatched(model, false)?;
    let divided = |cut| {
        Division::of(&whole.graph, &*model.pipeline().folder, &VespaOptions::new("m", "m").cut(cut), &whole.parts)
    };
    match divided(false) {
        Ok(_) => Ok(Verdict::Whole),
        Err(problems) => divided(true).map(|_| Verdict::NeedsCut(problems)),
    }
}

fn unbatched(model: &Model, fused: bool) -> Result<Unbatched> {
    let folder = &model.pipeline().folder;
    let lifted = tfport_passes::spell_out_fourier(model.target_graph(false)?, folder)?;
    if let Some((_, write)) = lifted.nodes().find(|(_, node)| matches!(node.op, Op::Commit(_))) {
        let problem = Error::new("Vespa cannot write a variable or a table").at(&write.origin);
        return Err(problem.with_help(phrase!("choose {} that only read", Setting::Outputs)));
    }
    let batching = Batching::of(&lifted, &model.interface().composites, folder)?;
    let graph = batching.one_example(folder)?;
    let graph = if fused { model.pipeline().fuse(graph)? } else { graph };
    Ok(Unbatched { graph, parts: batching.parts().to_vec() })
}

fn describe(
    model: &Model,
    whole: &Unbatched,
    graph: &Graph,
    profile: &Profile,
    prefix: Option<&Prefix>,
) -> Result<Document> {
    let (original, mut document) = (model.graph()?, Document::new("vespa", model, &whole.graph, None)?);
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
            needed.insert(name.clone(), Entry { tensor: placeholder(name), rows, ..Entry::of(original.ty(*value)) });
        } else {
            document.source.ignored.push(name.clone());
        }
    }
    document.source.inputs = needed;
    document.inputs = profile.inputs.iter().map(|input| (input.feature.clone(), input_entry(graph, input))).collect();
    for ((entry, function), (_, value)) in document.outputs.values_mut().zip(&profile.outputs).zip(original.outputs()) {
        let dimensions = Some(function.dimensions.clone());
        *entry = Entry { function: Some(function.name.clone()), dimensions, ..Entry::of(original.ty(*value)) };
    }
    let traces = profile
        .traces
        .iter()
        .map(|(label, function)| (label.to_string(), (function.name.clone(), function.dimensions.clone())));
    document.functions = traces.collect();
    document.notes = profile.notes.clone();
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
    Entry {
        input: port.cloned(),
        tensor,
        stored,
        function: Some(input.function.clone()),
        encoding: Some(input.encoding.clone()),
        field: input.field.clone(),
        ..Entry::of(graph.ty(input.value))
    }
}
