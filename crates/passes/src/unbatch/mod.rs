//! Proves that a model treats each example of a batch on its own, and gives the graph for a batch of one.
//!
//! The proof is an analysis with one rule per primitive. A trial at batch size 1 would not do: a softmax over the
//! batch runs at that size too, with other answers.

mod broadcasts;
mod entries;
mod flow;
mod inputs;
mod joined;
mod layout;
mod relation;
mod rules;
mod sizes;
#[cfg(test)]
mod tests;
mod untangle;

use std::sync::Arc;

use smallvec::smallvec;
use tfport_ir::facts::Entries;
use tfport_ir::op::Text;
use tfport_ir::{Builder, Composites, Diagnostic, Dim, Fold, Graph, Op, Result, Setting, Site, Value, Values, phrase};

pub use inputs::Part;
pub use joined::Joined;
use relation::Relation;
use rules::Scope;
use sizes::Sizes;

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
}

impl Batching {
    /// Analyses a lifted graph. Features that are not `stated` are found by their use.
    pub fn of(graph: &Graph, stated: &Composites, folder: &Arc<dyn Fold>) -> Result<Self> {
        // A feature shows by its use only once that is untangled, and some detours only once the features are known.
        let graph = &graph.rewrite(folder, &mut untangle::rule)?;
        let batch = Dim::named(inputs::BATCH);
        let evident = inputs::find_parts(graph, stated)?;
        let mut graph = inputs::retype(graph, &evident, &batch, folder, &mut untangle::rule)?;
        let parts = inputs::find_more_parts(&graph, evident.clone());
        if parts != evident {
            graph = inputs::retype(&graph, &parts, &batch, folder, &mut untangle::rule)?;
        }
        let mut sizes = Sizes::default();
        let mut of_input = |index: usize, ty: &_, sizes: &mut _| inputs::relation(index, parts[index], ty, sizes);
        let relations = rules::infer_all(&graph, Scope::Model, &mut sizes, &mut of_input);
        Ok(Self { graph, parts, relations })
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
            let (problem, node) = match self.relation(*value) {
                Relation::Shared => return Ok(None),
                Relation::Rows(axis) => return Ok(Some(*axis)),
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

    /// Whether a server may put requests end to end on the first axis of every input, and cut every output there.
    pub fn allows_joining_requests(&self) -> bool {
        let one_row_each = |&(_, value): &(String, Value)| {
            let rows = self.graph.ty(value).shape.as_ref().and_then(|dims| dims.first());
            *self.relation(value) == Relation::Rows(0) && rows == Some(&Dim::named(inputs::BATCH))
        };
        // These strings must all be equally long, so two requests that each succeed could fail together.
        let needs_equal_strings = self.graph.all_nodes().iter().any(|node| node.op == Op::Text(Text::Bytes(None)));
        !self.parts.is_empty()
            && !needs_equal_strings
            && !self.graph.has_effects()
            && self.parts.iter().all(|part| *part == Part::Examples)
            && self.graph.outputs().iter().all(one_row_each)
    }

    /// The graph for a batch of one example, with the same inputs.
    pub fn one_example(&self, folder: &Arc<dyn Fold>) -> Result<Graph> {
        self.output_axes()?;
        inputs::retype(&self.graph, &self.parts, &Dim::Known(1), folder, &mut |b, site| self.specialise(b, site))
    }

    /// With one example, there is one segment, and every entry is in it.
    fn specialise(&self, builder: &mut Builder, site: &Site<'_>) -> Result<Option<Values>> {
        let names_example = |operand: usize| match self.relation(site.node.inputs[operand]) {
            Relation::Positions { into, column: None, .. } => *into == Dim::named(inputs::BATCH),
            _ => false,
        };
        // The relations are those of the outer graph's values.
        if !std::ptr::eq(site.graph, &self.graph) {
            return Ok(None);
        }
        if site.node.op == Op::SegmentCount && names_example(0) {
            return Ok(Some(smallvec![builder.int(1)]));
        }
        let Some(Entries { rows: segments, values: &[rows, ..], .. }) = site.node.op.facts().entries else {
            return Ok(None);
        };
        let is_by_segment = matches!(site.node.op, Op::Segment(_) | Op::RaggedToDense | Op::EmbeddingBag(_));
        if !is_by_segment || !names_example(segments) {
            return Ok(None);
        }
        let (count, zero) = (builder.size(site.inputs[rows], 0)?, builder.int(0));
        let shape = builder.shape_from(&[count])?;
        let mut operands = site.inputs.to_vec();
        operands[segments] = builder.broadcast(zero, shape)?;
        builder.emit_many(site.node.op.clone(), &operands).map(Some)
    }
}

/// Lets a rule give up with `?`.
fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}
