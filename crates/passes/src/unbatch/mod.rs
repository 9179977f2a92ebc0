//! Proves that a model treats each example of a batch on its own, and gives the graph for a batch of one.
//!
//! The proof is an analysis with one rule per primitive. A trial at batch size 1 would not do: a softmax over the
//! batch runs at that size too, with other answers.

mod batch_size;
mod broadcasts;
mod each;
mod entries;
mod flow;
mod inputs;
mod joined;
mod layout;
mod order;
mod padded;
mod ragged;
mod relation;
mod rules;
mod single;
mod sizes;
mod stacks;
mod stored;
#[cfg(test)]
mod tests;
mod untangle;
mod widths;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::smallvec;
use tfport_ir::{Composites, Diagnostic, Dim, Fold, Graph, Node, NodeId, Op, Result, Setting, Type, Value, phrase};

pub use inputs::Part;
pub use joined::Joined;
use relation::Relation;
use rules::Scope;
use sizes::Sizes;
pub use stored::pool_stored_rows;

/// How each input of a lifted graph is divided among the examples, as far as that shows without the whole analysis.
pub fn input_parts(graph: &Graph, stated: &Composites, folder: &Arc<dyn Fold>) -> Result<Vec<Part>> {
    inputs::find_parts(&graph.rewrite(folder, &mut untangle::rule)?, stated)
}

/// What the analysis found.
pub struct Batching {
    /// The model, with one symbol for the batch and one for the entries of each feature.
    graph: Graph,
    parts: Vec<Part>,
    relations: Vec<Vec<Relation>>,
    sizes: Sizes,
    sorted_inputs: Vec<usize>,
    /// Whether the original squeezes axes that may be the batch's, so that it gives one example other shapes.
    has_loose_ranks: bool,
}

impl Batching {
    /// Analyses a lifted graph. Features that are not `stated` are found by their use.
    pub fn of(graph: &Graph, stated: &Composites, folder: &Arc<dyn Fold>) -> Result<Self> {
        let has_loose_ranks = graph.nodes().any(|(_, node)| node.op == Op::Reshape && node.types[0].rank().is_none());
        // A feature shows by its use only once that is untangled, and some detours only once the features are known.
        let graph = graph.rewrite(folder, &mut untangle::rule)?;
        let batch = Dim::named(inputs::BATCH);
        let evident = inputs::find_parts(&graph, stated)?;
        let sorts = order::Needless::of(&graph, &evident);
        let graph = &graph.without_labels(|id| sorts.disordered.contains(&id));
        let mut graph = inputs::retype(graph, &evident, &batch, folder, &FxHashMap::default(), &mut |b, site| {
            let is_sort = std::ptr::eq(site.graph, graph) && sorts.is_sort(site.node);
            if is_sort { Ok(Some(smallvec![site.inputs[0]])) } else { untangle::rule(b, site) }
        })?;
        let parts = inputs::find_more_parts(&graph, evident.clone());
        let widths = widths::forced(&graph);
        if parts != evident || !widths.is_empty() {
            graph = inputs::retype(&graph, &parts, &batch, folder, &widths, &mut untangle::rule)?;
        }
        let sorted_inputs = sorts.sorted_inputs;
        let mut found =
            Self { graph, parts, relations: Vec::new(), sizes: Sizes::default(), sorted_inputs, has_loose_ranks };
        // A sparse input's width is the caller's. It can be left out where the padding up to it makes no difference.
        let has_scattered = inputs::mark_scattered(&found.graph, &found.parts, &mut found.sizes);
        found.infer(&**folder);
        if has_scattered && found.output_axes().is_err() {
            found.sizes = Sizes::default();
            found.infer(&**folder);
        }
        log::debug!(target: "unbatch", "{}", listing(&found.graph, &found.relations));
        Ok(found)
    }

    fn infer(&mut self, folder: &dyn Fold) {
        let mut of_input = |index: usize, ty: &_, sizes: &mut _| inputs::relation(index, self.parts[index], ty, sizes);
        self.relations = rules::infer_all(&self.graph, Scope::Model, folder, &mut self.sizes, &mut of_input);
    }

    fn relation(&self, value: Value) -> &Relation {
        &self.relations[value.node.index()][value.port()]
    }

    /// How each input is divided among the examples.
    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// For each output, the axis along which the examples follow each other; `None` if it is the same for all.
    /// An output that mixes examples is an error, which names the node where that happens.
    pub fn output_axes(&self) -> Result<Vec<Option<usize>>> {
        let axis = |(name, value): &(String, Value)| {
            let is_padded = self.graph.ty(*value).shape.iter().flatten().any(|dim| self.sizes.is_padded(dim));
            let (problem, node) = match self.relation(*value) {
                Relation::Rows(_) | Relation::Shared if is_padded => {
                    ("is padded to the longest row of a batch", value.node)
                }
                Relation::Shared => return Ok(None),
                Relation::Rows(axis) => return Ok(Some(*axis)),
                Relation::Stacked { .. } => ("holds the examples of a batch several times over", value.node),
                Relation::Mixed(node) => ("mixes the examples of a batch", *node),
                _ => ("holds sizes of the batch or positions in it", value.node),
            };
            Err(Diagnostic::new(format_args!(
                "output `{name}` {problem}, so it cannot be computed one example at a time"
            ))
            .at(&self.graph.node(node).origin)
            .with_help(phrase!(
                "choose {} that come before this node, or convert to ONNX; if the answers for a batch of one are \
                 the ones you want, fix that size with {}",
                Setting::Outputs,
                Setting::Shape
            )))
        };
        let (axes, problems): (Vec<_>, Vec<_>) = self.graph.outputs().iter().map(axis).partition(Result::is_ok);
        Diagnostic::all(problems.into_iter().filter_map(Result::err)).map_or_else(|| axes.into_iter().collect(), Err)
    }

    /// Whether an example with no entry that counts may get another answer beside a longer one than it gets alone.
    pub fn needs_entries(&self) -> bool {
        self.sizes.needs_entries
    }

    /// The numbers of the sparse indices whose entries [`Batching::one_example`] needs in row-major order.
    pub fn sorted_inputs(&self) -> &[usize] {
        &self.sorted_inputs
    }

    /// The outputs' types for a batch of several examples.
    pub fn output_types(&self) -> impl Iterator<Item = &Type> {
        self.graph.outputs().iter().map(|(_, value)| self.graph.ty(*value))
    }

    /// The graph for a batch of one example, with the same inputs.
    pub fn one_example(&self, folder: &Arc<dyn Fold>) -> Result<Graph> {
        self.output_axes()?;
        // Rows that are cut to the longest length can as well stay whole, since what is past their own drops out.
        let width = |(id, node): (NodeId, &Node)| {
            require(matches!(node.op, Op::Reduce { .. }))?;
            let lengths = self.sizes.longest(node.types[0].contents.as_ref()?.first()?)?;
            let (_, width) = self.sizes.cut_rows.iter().find(|(cut_to, _)| *cut_to == lengths)?;
            Some((id, width.clone()))
        };
        let widths = self.graph.nodes().filter_map(width).collect();
        inputs::retype(&self.graph, &self.parts, &Dim::Known(1), folder, &widths, &mut |b, site| {
            self.specialise(b, site)
        })
    }
}

/// The graph, with what was found of each node's results.
fn listing(graph: &Graph, relations: &[Vec<Relation>]) -> String {
    let text = graph.to_string();
    let mut relations = relations.iter();
    let lines = text.lines().map(|line| match line.starts_with('%').then(|| relations.next()).flatten() {
        Some(found) => format!("{line}  {found:?}\n"),
        None => format!("{line}\n"),
    });
    lines.collect()
}

/// Lets a rule give up with `?`.
fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}
