//! The values inside a model, for comparing it with a conversion or with another model.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tfport_ir::{Builder, Graph, Label, Op, Origin, Table, Value};
use tfport_model::{Feed, Model, Result};
use tfport_runtime::Plan;
use tfport_tensor::Tensor;

/// How many of the keys that reached a table were not in it.
#[derive(Debug, Clone)]
pub struct Misses {
    /// The inputs that the keys come from. Unlike a table's own name, they stay the same from one export to the next.
    pub source: String,
    /// How many keys were looked up.
    pub lookups: usize,
    /// How many of them were not found.
    pub unknown: usize,
}

/// The value of each computed tensor whose name is `wanted`, operands first.
pub fn trace(model: &Model, feed: &Feed, wanted: &dyn Fn(&Label) -> bool) -> Result<Vec<(Label, Origin, Tensor)>> {
    let graph = model.graph()?;
    let computed = graph.nodes().filter(|(_, node)| !matches!(node.op, Op::Const(_) | Op::Input(_)));
    let values = computed.flat_map(|(id, node)| (0..node.types.len()).map(move |port| Value::new(id, port)));
    let labelled = values.filter_map(|value| Some((value, graph.label(value).filter(|label| wanted(label))?)));
    let (values, labels): (Vec<_>, Vec<_>) = labelled.filter(|(value, _)| graph.ty(*value).is_tensor()).unzip();
    let tensors = evaluate(model, graph, &values, feed)?;
    let origins = values.iter().map(|value| graph.node(value.node).origin.clone());
    Ok(itertools::izip!(labels.into_iter().cloned(), origins, tensors).collect())
}

/// For each group of tables that the same inputs reach, how many lookups miss.
pub fn misses(model: &Model, feed: &Feed) -> Result<Vec<Misses>> {
    if model.graph().is_err() { Ok(Vec::new()) } else { model.guarded(|| find_misses(model, feed)) }
}

fn find_misses(model: &Model, feed: &Feed) -> Result<Vec<Misses>> {
    let graph = model.lifted()?;
    let lookups = graph.nodes().filter(|(_, node)| node.op == Op::TableLookup).filter_map(|(_, node)| {
        if let Op::Table(table) = &graph.node(node.inputs[0].node).op { Some((table, node.inputs[1])) } else { None }
    });
    let (tables, keys): (Vec<_>, Vec<_>) = lookups.unzip();
    let mut groups: Vec<Misses> = Vec::new();
    for (table, value, tensor) in itertools::izip!(tables, &keys, evaluate(model, &graph, &keys, feed)?) {
        let reaching = graph.ancestors([value.node]);
        let source =
            graph.inputs().iter().filter(|(_, input)| reaching[input.node.index()]).map(|(name, _)| name).join(", ");
        let (lookups, unknown) = count_misses(table, &tensor)?;
        match groups.iter_mut().find(|group| group.source == source) {
            Some(group) => (group.lookups, group.unknown) = (group.lookups + lookups, group.unknown + unknown),
            None => groups.push(Misses { source, lookups, unknown }),
        }
    }
    Ok(groups)
}

/// Runs `graph`, which has this model's inputs, as far as `values`, with no lifting or fusing.
fn evaluate(model: &Model, graph: &Graph, values: &[Value], feed: &Feed) -> Result<Vec<Tensor>> {
    let mut builder = Builder::new(model.pipeline().folder.clone());
    let input = |(name, value): &(String, Value)| (*value, builder.input(name, graph.ty(*value).clone()));
    let given: FxHashMap<_, _> = graph.inputs().iter().map(input).collect();
    let copies = builder.copy(graph, &given, values, &mut |_, _| Ok(None))?;
    let part = builder.finish(copies.into_iter().map(|value| (String::new(), value)).collect());
    let plan = Plan::new(&part, model.pipeline().options.limits)?;
    let inputs = model.bind(feed)?;
    model.guarded(|| model.pipeline().session(plan.into()).run(&inputs))
}

fn count_misses(table: &Table, keys: &Tensor) -> Result<(usize, usize)> {
    let width: usize = table.spec.key_shape.iter().product();
    let rows = |tensor| {
        let row = move |row: usize| {
            (row * width..(row + 1) * width).map(|at| Tensor::element_bytes(tensor, at)).collect_vec()
        };
        (0..Tensor::len(tensor) / width).map(row)
    };
    let asked: FxHashSet<_> = rows(keys).collect();
    let found: FxHashSet<_> = rows(&table.entries()?.keys).filter(|key| asked.contains(key)).collect();
    Ok((keys.len() / width, rows(keys).filter(|key| !found.contains(key)).count()))
}
