//! Divides the graph for one example among Vespa, the preprocessing that is cut off, and the documents' fields.

use itertools::Itertools;
use tfport_ir::{ErrorKind, Fold, Graph, Node, NodeId, Op, Setting, Value, ensure, phrase};
use tfport_model::{Error, Result};
use tfport_passes::partition::{self, NodeSet, Partition};
use tfport_passes::unbatch::Part;
use tfport_tensor::DType;
use tfport_vespa::{ConstantFormat, OnnxModel, Profile};

use super::VespaOptions;
use super::index::CANDIDATE;
use super::schema::Schema;
use super::towers::Towers;

pub(super) struct Division<'a> {
    /// Something other than Vespa computes the first part.
    partition: Partition<'a>,
    emitter: tfport_vespa::Options,
    rule: Rule<'a>,
    /// The vectors that documents are retrieved by.
    pub towers: Option<Towers>,
}

/// Where a node that Vespa cannot express is computed.
enum Place {
    /// When a document is fed, into a field.
    Field,
    /// In the preprocessing that is cut off.
    Preprocessing,
    Nowhere,
}

/// What a node depends on, which decides its place.
struct Rule<'a> {
    graph: &'a Graph,
    precompute: bool,
    trained: NodeSet,
    reads_field: NodeSet,
    /// Those that need an input which is no field.
    reads_other: NodeSet,
    /// Those that need an input which the query does not give.
    reads_bound: NodeSet,
}

impl<'a> Rule<'a> {
    fn new(graph: &'a Graph, bindings: &[(Value, String)], precompute: bool) -> Self {
        let feature = |id: NodeId| bindings.iter().find(|(value, _)| value.node == id).map(|(_, name)| name.as_str());
        let is_field = |id: NodeId| feature(id).is_some_and(is_attribute);
        let is_bound = |id: NodeId| feature(id).is_some_and(|name| tfport_vespa::argument_of("query", name).is_none());
        Self {
            graph,
            precompute,
            trained: partition::trained(graph),
            reads_field: NodeSet::descendants(graph, |id, _| is_field(id)),
            reads_other: NodeSet::descendants(graph, |id, node| matches!(node.op, Op::Input(_)) && !is_field(id)),
            reads_bound: NodeSet::descendants(graph, |id, _| is_bound(id)),
        }
    }

    /// Whether the node depends on fields, and on no other input.
    fn is_of_document(&self, id: NodeId) -> bool {
        self.reads_field.contains(id) && !self.reads_other.contains(id)
    }

    /// The vectors of the output `key`, and that output's number.
    fn towers(&self, key: &str) -> Result<(Towers, usize)> {
        let output = output_named(self.graph, key)?;
        let score = self.graph.outputs()[output].1;
        let is_named = |x: Value| self.graph.label(x).is_some() || self.graph.node(x.node).op.as_input().is_some();
        let is_of_query =
            |x: Value| self.reads_other.contains(x.node) && !self.reads_bound.contains(x.node) && is_named(x);
        let is_of_document = |x: Value| self.is_of_document(x.node) && is_named(x);
        let Some(towers) = Towers::of(self.graph, score, &is_of_query, &is_of_document) else {
            let problem = Error::new(format_args!(
                "output `{key}` is no dot product or cosine of a query's vector and a document's, so no index can find its best"
            ));
            return Err(problem.at(&self.graph.node(score.node).origin).with_help(phrase!(
                "give {} for each input of the document's tower and for no other, or retrieve by another output",
                Setting::Bind.with(["PORT", "attribute(FIELD)"])
            )));
        };
        Ok((towers, output))
    }

    /// The layers that are stored in fields although Vespa could compute them. Those after a vector that is indexed
    /// stay in the profile, so that it is stored once.
    fn precomputed(&self, indexed: Option<Value>) -> Result<Vec<NodeId>> {
        if !self.precompute {
            return Ok(Vec::new());
        }
        let later =
            NodeSet::descendants(self.graph, |_, node| indexed.is_some_and(|vector| node.inputs.contains(&vector)));
        let is_stored = |&(id, node): &(NodeId, &Node)| {
            let is_layer = self.is_of_document(id) && self.trained.contains(id) && can_store(node);
            is_layer && !later.contains(id) || indexed.is_some_and(|vector| vector.node == id)
        };
        let stored = self.graph.nodes().filter(is_stored).map(|(id, _)| id).collect_vec();
        if stored.is_empty() {
            return Err(Error::new("no layer depends on document fields alone, so there is nothing to precompute")
                .with_help(phrase!(
                    "name the document's inputs with {}",
                    Setting::Bind.with(["PORT", "attribute(FIELD)"])
                )));
        }
        Ok(stored)
    }

    fn place(&self, id: NodeId) -> Place {
        if self.graph.is_output(id) && !self.graph.node(id).types[0].dtype.is_number() {
            Place::Nowhere
        } else if self.precompute && self.is_of_document(id) {
            Place::Field
        } else if !self.trained.contains(id) && (self.is_of_document(id) || !self.reads_bound.contains(id)) {
            Place::Preprocessing
        } else {
            Place::Nowhere
        }
    }

    /// The refusal of a node that has no place, with a way out.
    fn blocked(&self, id: NodeId, problem: Error) -> Error {
        if problem.help().is_some() {
            problem
        } else if self.reads_bound.contains(id) && !self.trained.contains(id) {
            problem.with_help(phrase!(
                "this needs both the query and the document, so {} cannot keep it out: bind fewer inputs",
                Setting::Cut
            ))
        } else {
            problem.with_help(phrase!(
                "{} keeps out only what comes before the trained weights: choose earlier {}, or {}",
                Setting::Cut,
                Setting::Outputs,
                Setting::Engine.with(["onnx"])
            ))
        }
    }
}

/// The number of the output that the user means by `key`.
pub(super) fn output_named(graph: &Graph, key: &str) -> Result<usize> {
    graph.outputs().iter().position(|(name, _)| name == key || name.strip_suffix(":0") == Some(key)).ok_or_else(|| {
        let names = graph.outputs().iter().map(|(name, _)| name).join(", ");
        Error::new(format_args!("the model has no output `{key}`")).with_help(format_args!("its outputs are {names}"))
    })
}

/// The parts that say where a feature's values belong are the document's, if all those values are.
fn bind_parts(graph: &Graph, parts: &[Part], bindings: &mut Vec<(Value, String)>) {
    let mut found = Vec::new();
    for (input, part) in parts.iter().enumerate() {
        let (owner, suffix) = match *part {
            Part::Splits | Part::Lengths | Part::Indices => (input, "rows"),
            Part::Shape(owner) => (owner, "shape"),
            Part::Shared | Part::Examples | Part::Values(_) => continue,
        };
        let field = |values: usize| {
            let (_, feature) = bindings.iter().find(|(bound, _)| *bound == graph.inputs()[values].1)?;
            tfport_vespa::argument_of("attribute", feature)
        };
        let fields: Option<Vec<_>> = parts.iter().positions(|part| *part == Part::Values(owner)).map(field).collect();
        if let Some([first, ..]) = fields.as_deref() {
            found.push((graph.inputs()[input].1, format!("attribute({first}_{suffix})")));
        }
    }
    bindings.extend(found);
}

/// The lists that are bound to arrays and weighted sets which the schema has already, with those fields' types.
fn collections(graph: &Graph, bindings: &[(Value, String)], schema: &Schema) -> Result<Vec<(Value, String)>> {
    let mut found = Vec::new();
    for (value, feature) in bindings.iter().filter(|(value, _)| graph.ty(*value).count() != Some(1)) {
        let Some(name) = tfport_vespa::argument_of("attribute", feature) else { continue };
        let Some(field) = schema.collection(name) else { continue };
        let dtype = graph.ty(*value).dtype;
        let elements: &[&str] = match dtype {
            DType::String => &["string"],
            _ if dtype.is_float() && field.ty.starts_with("array") => &["float", "double"],
            _ if dtype.is_integer() => &["byte", "int", "long"],
            _ => &[],
        };
        let fits = elements.iter().any(|element| field.ty.ends_with(&format!("<{element}>")));
        ensure!(fits, "the schema's field `{name}` is {}, which cannot give a list of {dtype}", field.ty);
        if !field.is_attribute {
            return Err(Error::new(format_args!(
                "the schema's field `{name}` is no attribute, so no profile can read it"
            ))
            .with_help("add `attribute` to its indexing"));
        }
        found.push((*value, field.ty.clone()));
    }
    Ok(found)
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
    bind_parts(graph, parts, &mut bindings);
    Ok(bindings)
}

impl<'a> Division<'a> {
    /// Fails with what Vespa cannot express, unless the options allow it to be computed elsewhere.
    /// The fields that hold computed values are named `stem`, `stem_2` and so on.
    pub fn of(
        graph: &'a Graph,
        folder: &dyn Fold,
        options: &VespaOptions,
        parts: &[Part],
        schema: &Schema,
        stem: &str,
    ) -> Result<Self> {
        let mut bindings = find_bindings(graph, options, parts)?;
        let candidates =
            graph.inputs().iter().filter(|(name, _)| name == CANDIDATE).map(|(_, value)| *value).collect_vec();
        bindings.extend(candidates.iter().map(|&candidate| (candidate, format!("attribute({stem})"))));
        let rule = Rule::new(graph, &bindings, options.precompute || options.retrieve.is_some());
        let (towers, first_phase) = options.retrieve.as_ref().map(|key| rule.towers(key)).transpose()?.unzip();
        let mut roots = rule.precomputed(towers.as_ref().map(|towers| towers.document))?;
        // Vespa needs the query's vector before it ranks, so that side is computed with the preprocessing.
        if let Some(Towers { query, .. }) = towers {
            roots.push(query.node);
            if bindings.iter().all(|(bound, _)| *bound != query) {
                bindings.push((query, format!("query({}_query_vector)", options.name)));
            }
        }
        let emitter = tfport_vespa::Options {
            name: options.name.clone(),
            format: if options.json_constants { ConstantFormat::Json } else { ConstantFormat::Binary },
            collections: collections(graph, &bindings, schema)?,
            bindings,
            vectors: candidates,
            bfloat16: options.bfloat16,
            first_phase,
            onnx: None,
        };
        let mut needs_cut = None;
        // Vespa refuses only nodes whose operands it has, so each round may show more.
        loop {
            // What a node outside needs is computed there too, so that entries are numbered alike on both sides.
            let partition = Partition::up_to(graph, roots.iter().copied());
            let refused = tfport_vespa::unsupported(&partition, folder, &emitter);
            if refused.is_empty() {
                return needs_cut.map_or(Ok(Self { partition, emitter, rule, towers }), Err);
            }
            let mut blocked = Vec::new();
            let mut cut_off = Vec::new();
            for (id, problem) in refused {
                roots.push(id);
                let place = if partition.is_first(id) { Place::Nowhere } else { rule.place(id) };
                match place {
                    Place::Field => {}
                    Place::Preprocessing => cut_off.push(problem),
                    Place::Nowhere => blocked.push(rule.blocked(id, problem)),
                }
            }
            if let Some(problems) = Error::all(blocked) {
                return Err(problems);
            }
            if !options.cut && needs_cut.is_none() {
                needs_cut = Error::all(cut_off.into_iter().map(ask_for_cut));
            }
        }
    }

    pub fn emit(&self, folder: &dyn Fold, onnx: Option<OnnxModel>, stem: &str) -> Result<Profile> {
        let mut emitter = tfport_vespa::Options { onnx, ..self.emitter.clone() };
        let profile = tfport_vespa::emit(&self.partition, folder, &emitter)?;
        let is_stored =
            |value: &Value| self.rule.is_of_document(value.node) && super::computed(self.rule.graph, *value).is_some();
        for (number, value) in (1..).zip(profile.inputs.iter().map(|input| input.value).filter(is_stored).unique()) {
            emitter.bindings.push((
                value,
                if number == 1 { format!("attribute({stem})") } else { format!("attribute({stem}_{number})") },
            ));
        }
        if emitter.bindings.len() == self.emitter.bindings.len() {
            Ok(profile)
        } else {
            tfport_vespa::emit(&self.partition, folder, &emitter)
        }
    }
}

/// Whether the node gives a vector of one size for every document, which the original model can be asked for.
fn can_store(node: &Node) -> bool {
    matches!((&node.types[..], &node.labels[..]), ([ty], [Some(_)]) if ty.dtype.is_float() && ty.sizes().is_some())
}

fn ask_for_cut(problem: Error) -> Error {
    problem.with_kind(ErrorKind::NeedsCut).with_help(phrase!(
        "give {} to keep this preprocessing out of Vespa; `tfport encode` then runs it",
        Setting::Cut
    ))
}
