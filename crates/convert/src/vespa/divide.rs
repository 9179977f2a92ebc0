//! Divides the graph for one example among Vespa, the preprocessing that is cut off, and the documents' fields.

use itertools::Itertools;
use tfport_ir::{Fold, Graph, Node, NodeId, Op, Value, ensure};
use tfport_model::cut::is_trained;
use tfport_model::{Error, Result};
use tfport_passes::unbatch::Part;
use tfport_vespa::{ConstantFormat, OnnxModel, Profile};

use super::VespaOptions;

pub(super) struct Division<'a> {
    graph: &'a Graph,
    bindings: Vec<(Value, String)>,
    /// Per node, whether something other than Vespa computes it.
    outside: Vec<bool>,
    /// Per node, whether it depends on attributes, and on no other input.
    of_document: Vec<bool>,
}

fn is_attribute(feature: &str) -> bool {
    tfport_vespa::argument_of("attribute", feature).is_some()
}

fn find_bindings(graph: &Graph, options: &VespaOptions, parts: &[Part]) -> Result<Vec<(Value, String)>> {
    let mut bindings: Vec<(Value, String)> = Vec::new();
    for (port, feature) in &options.bindings {
        let is_named = |(name, _): &(String, Value)| name == port || name.strip_suffix(":0") == Some(port);
        let Some(index) = graph.inputs().iter().position(is_named) else {
            let names = graph.inputs().iter().map(|(name, _)| name).join(", ");
            return Err(Error::new(format_args!("the model has no input `{port}` to bind"))
                .with_help(format_args!("its inputs are {names}")));
        };
        let value = graph.inputs()[index].1;
        ensure!(bindings.iter().all(|(bound, _)| *bound != value), "input `{port}` is bound twice");
        ensure!(bindings.iter().all(|(_, other)| other != feature), "`{feature}` is bound to two inputs");
        let is_whole = matches!(parts[index], Part::Shared | Part::Examples | Part::Values(_));
        ensure!(is_whole, "`{port}` only says where a feature's values belong: bind the values");
        bindings.push((value, feature.clone()));
    }
    Ok(bindings)
}

impl<'a> Division<'a> {
    /// Fails with what Vespa cannot express, unless the options allow it to be computed elsewhere.
    pub fn of(graph: &'a Graph, folder: &dyn Fold, options: &VespaOptions, parts: &[Part]) -> Result<Self> {
        let bindings = find_bindings(graph, options, parts)?;
        let is_field = |id: NodeId| bindings.iter().any(|(value, feature)| value.node == id && is_attribute(feature));
        let is_fixed = |id: NodeId| {
            bindings.iter().any(|(value, f)| value.node == id && tfport_vespa::argument_of("query", f).is_none())
        };
        let (reads_field, reads_bound) =
            (graph.descendants(|id, _| is_field(id)), graph.descendants(|id, _| is_fixed(id)));
        let reads_other = graph.descendants(|id, node| matches!(node.op, Op::Input(_)) && !is_field(id));
        let of_document = reads_field.iter().zip(&reads_other).map(|(field, other)| *field && !other).collect_vec();
        let trained = graph.descendants(|_, node| is_trained(graph, node));

        let mut roots = Vec::new();
        if options.precompute {
            let is_stored =
                |(id, node): &(NodeId, &Node)| of_document[id.index()] && trained[id.index()] && can_store(node);
            roots.extend(graph.nodes().filter(is_stored).map(|(id, _)| id));
            if roots.is_empty() {
                return Err(Error::new("no layer depends on document fields alone, so there is nothing to precompute")
                    .with_help("name the document's inputs with --bind PORT=attribute(FIELD)"));
            }
        }
        let mut first_problems = None;
        loop {
            // What a node outside needs is computed there too, so that entries are numbered alike on both sides.
            let outside = graph.ancestors(roots.iter().copied());
            let refused = tfport_vespa::unsupported(graph, folder, &outside);
            if refused.is_empty() {
                return first_problems.map_or(Ok(Self { graph, bindings, outside, of_document }), Err);
            }
            let is_stored = |id: NodeId| of_document[id.index()] && options.precompute;
            let can_cut = |id: NodeId| !trained[id.index()] && (of_document[id.index()] || !reads_bound[id.index()]);
            let is_stuck = |id: NodeId| {
                outside[id.index()]
                    || graph.is_output(id) && !graph.node(id).types[0].dtype.is_number()
                    || !(is_stored(id) || can_cut(id))
            };
            if let Some(stuck) = Error::all(
                refused
                    .iter()
                    .filter(|(id, _)| is_stuck(*id))
                    .map(|(id, problem)| blocked(problem, reads_bound[id.index()] && !trained[id.index()])),
            ) {
                return Err(stuck);
            }
            if !options.cut && first_problems.is_none() {
                let help = "give --cut to keep this preprocessing out of Vespa; `tfport encode` then runs it";
                first_problems = Error::all(
                    refused
                        .iter()
                        .filter(|(id, _)| !is_stored(*id))
                        .map(|(_, problem)| problem.clone().with_help(help)),
                );
            }
            roots.extend(refused.iter().map(|(id, _)| *id));
        }
    }

    /// The fields that hold computed values are named `stem`, `stem_2` and so on.
    pub fn emit(
        &self,
        folder: &dyn Fold,
        options: &VespaOptions,
        onnx: Option<OnnxModel>,
        stem: &str,
    ) -> Result<Profile> {
        let format = if options.json_constants { ConstantFormat::Json } else { ConstantFormat::Binary };
        let mut emitter =
            tfport_vespa::Options { name: options.name.clone(), format, bindings: self.bindings.clone(), onnx };
        let profile = tfport_vespa::emit(self.graph, folder, &self.outside, &emitter)?;
        let is_stored =
            |value: &Value| self.of_document[value.node.index()] && super::computed(self.graph, *value).is_some();
        for (number, value) in (1..).zip(profile.inputs.iter().map(|input| input.value).filter(is_stored).unique()) {
            emitter.bindings.push((
                value,
                if number == 1 { format!("attribute({stem})") } else { format!("attribute({stem}_{number})") },
            ));
        }
        if emitter.bindings.len() == self.bindings.len() {
            Ok(profile)
        } else {
            tfport_vespa::emit(self.graph, folder, &self.outside, &emitter)
        }
    }
}

/// Whether the node gives a vector of one size for every document, which the original model can be asked for.
fn can_store(node: &Node) -> bool {
    matches!((&node.types[..], &node.labels[..]), ([ty], [Some(_)]) if ty.dtype.is_float() && ty.sizes().is_some())
}

fn blocked(problem: &Error, is_per_document: bool) -> Error {
    let help = match problem.help() {
        Some(help) => help,
        None if is_per_document => {
            "this needs both the query and the document, so --cut cannot keep it out: bind fewer inputs"
        }
        None => {
            "--cut keeps out only what comes before the trained weights: choose earlier --outputs, or --engine onnx"
        }
    };
    problem.clone().with_help(help)
}
