//! Finds the saved objects, and the functions among them that a user would call.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tfport_ir::MAX_DEPTH;
use tfport_proto::tensorflow::saved_object::Kind;
use tfport_proto::tensorflow::structured_value::Kind as Structure;
use tfport_proto::tensorflow::{FunctionSpec, SavedConcreteFunction, SavedObject, SavedObjectGraph, StructuredValue};

use super::ports::members;

/// An object, and the attributes that lead to it from the root.
pub(super) struct Reached<'m> {
    pub id: i32,
    pub object: &'m SavedObject,
    pub path: Vec<&'m str>,
}

/// A function as it was traced for one kind of arguments.
pub(super) struct Trace<'m> {
    /// The name of its signature.
    pub name: String,
    /// Its name in the graph's library.
    pub function: &'m str,
    pub saved: &'m SavedConcreteFunction,
    /// The arguments that it was traced with, by name, in the order in which their tensors are passed.
    pub arguments: Vec<(String, &'m StructuredValue)>,
}

pub(super) fn object(objects: &SavedObjectGraph, id: i32) -> Option<&SavedObject> {
    objects.nodes.get(usize::try_from(id).ok()?)
}

/// Each object by its first shortest path, which is the one that names it in the checkpoint.
pub(super) fn breadth_first(objects: &SavedObjectGraph) -> Vec<Reached<'_>> {
    let mut all = Vec::from_iter(object(objects, 0).map(|object| Reached { id: 0, object, path: Vec::new() }));
    let mut seen = FxHashSet::from_iter([0]);
    let mut next = 0;
    while let Some(parent) = all.get(next).filter(|parent| parent.path.len() < MAX_DEPTH) {
        let unseen = parent.object.children.iter().filter(|child| seen.insert(child.node_id));
        let children = unseen.filter_map(|child| {
            let path = [&parent.path[..], &[child.local_name.as_str()]].concat();
            Some(Reached { id: child.node_id, object: object(objects, child.node_id)?, path })
        });
        let children = children.collect_vec();
        all.extend(children);
        next += 1;
    }
    all
}

/// The functions nearest to the root. Those further in belong to the model's parts, such as its layers.
pub(super) fn traces(objects: &SavedObjectGraph) -> Vec<Trace<'_>> {
    let is_internal = |name: &&str| {
        name.starts_with('_') && *name != "__call__"
            || matches!(*name, "call_and_return_all_conditional_losses" | "regularization_losses" | "keras_api")
    };
    let mut reached = breadth_first(objects);
    reached.retain(|one| !one.path.iter().any(is_internal));
    let levels = reached.chunk_by(|a, b| a.path.len() == b.path.len());
    let mut found = levels.map(|level| level.iter().flat_map(|one| traces_of(objects, one)).collect_vec());
    found.find(|traces| !traces.is_empty()).unwrap_or_default()
}

/// Every trace of the root object's `__call__`, in the order in which TensorFlow lists them.
pub(super) fn traces_of_call(objects: &SavedObjectGraph) -> Vec<Trace<'_>> {
    let call = breadth_first(objects).into_iter().find(|reached| reached.path == ["__call__"]);
    let traces = call.iter().flat_map(|call| all_traces(objects, call)).enumerate();
    traces.map(|(index, trace)| Trace { name: super::concrete_function_name(index), ..trace }).collect()
}

fn all_traces<'m>(objects: &'m SavedObjectGraph, reached: &Reached<'m>) -> Vec<Trace<'m>> {
    let (functions, spec) = match &reached.object.kind {
        Some(Kind::Function(function)) => (&function.concrete_functions[..], &function.function_spec),
        Some(Kind::BareConcreteFunction(bare)) => {
            (std::slice::from_ref(&bare.concrete_function_name), &bare.function_spec)
        }
        _ => return Vec::new(),
    };
    let parameters = spec.as_ref().map(parameters).unwrap_or_default();
    let trace = |function: &'m String| {
        let saved = objects.concrete_functions.get(function)?;
        Some(Trace { name: reached.path.join("."), function, saved, arguments: arguments(saved, &parameters)? })
    };
    functions.iter().filter_map(trace).collect()
}

/// Traces for training give way to the others. If several are left, each gets a number.
fn traces_of<'m>(objects: &'m SavedObjectGraph, reached: &Reached<'m>) -> Vec<Trace<'m>> {
    let mut traces = all_traces(objects, reached);
    if !traces.iter().all(is_for_training) {
        traces.retain(|trace| !is_for_training(trace));
    }
    if traces.len() > 1 {
        for (number, trace) in traces.iter_mut().enumerate() {
            trace.name = format!("{}.{number}", trace.name);
        }
    }
    traces
}

fn is_for_training(trace: &Trace<'_>) -> bool {
    trace.arguments.iter().any(|(name, value)| name == "training" && value.kind == Some(Structure::BoolValue(true)))
}

/// The names of the positional parameters, without `self`.
fn parameters(spec: &FunctionSpec) -> Vec<&str> {
    let lists = spec.fullargspec.iter().flat_map(members).filter(|(key, _)| key == "args");
    let names = lists.flat_map(|(_, list)| members(list)).filter_map(|(_, name)| match &name.kind {
        Some(Structure::StringValue(name)) => Some(name.as_str()),
        _ => None,
    });
    names.skip(spec.is_method.into()).collect()
}

fn arguments<'m>(saved: &'m SavedConcreteFunction, parameters: &[&str]) -> Option<Vec<(String, &'m StructuredValue)>> {
    let [(_, positional), (_, keywords)] = members(saved.canonicalized_input_signature.as_ref()?)[..] else {
        return None;
    };
    let name =
        |position: usize| parameters.get(position).map_or_else(|| format!("args_{position}"), |&name| name.into());
    let named = members(positional).into_iter().enumerate().map(|(position, (_, value))| (name(position), value));
    Some(named.chain(members(keywords)).collect())
}
