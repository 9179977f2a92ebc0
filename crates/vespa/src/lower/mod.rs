//! Turns the graph for one example into a [`Plan`], with one rule per primitive.

mod bags;
mod convolution;
mod elementwise;
mod entries;
mod equality;
mod faults;
mod folding;
mod forest;
mod integers;
mod layers;
mod layout;
mod lookup;
mod runs;
mod sources;
mod steps;
mod trimming;
mod value;
mod window;

use std::collections::BTreeSet;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tfport_ir::facts::Role;
use tfport_ir::facts::ranges::Range;
use tfport_ir::{Diagnostic, Dim, Fold, Graph, Label, Node, NodeId, Op, Result, Setting, Type, Value, bail, phrase};
use tfport_ordered_type::CellType;
use tfport_passes::partition::Partition;
use tfport_tensor::{Constant, DType};

use crate::constant::Data;
use crate::plan::{Extent, Id, Kind, Plan, Term};
use faults::Fault;
pub(crate) use integers::Integers;
use sources::Windowed;
pub(crate) use sources::{Source, is_marked_when_stored};
use value::{Lookup, Val};

/// What is known of the values that Vespa is given, beyond the graph.
#[derive(Clone, Default)]
pub(crate) struct Given {
    /// Those that a document's field holds, which may be unset.
    pub fields: Vec<Value>,
    /// Those that come from an expression of the user's, whose type only Vespa knows.
    pub expressions: Vec<Value>,
    /// Those that an array or a weighted set holds, as the user's own feed fills it.
    pub collections: Vec<Value>,
    /// Inputs that are vectors which tfport stores.
    pub vectors: Vec<Value>,
    /// Whether tables and stored vectors have cells of bfloat16.
    pub bfloat16: bool,
    /// Tables that are stored by label, and whose labels are the numbers of their rows.
    pub keyed_tables: Vec<Data>,
    /// The limits that an ONNX model, which the outputs feed, needs.
    pub limits: Vec<(Value, Range)>,
    /// Whether the outputs feed an ONNX model. A NaN could be lost in it, so the faults are kept apart.
    pub feeds_onnx: bool,
}

/// A graph as Vespa's operations.
pub(crate) struct Lowered {
    pub plan: Plan,
    /// The values that Vespa is given, by the number that [`Kind::Feature`] has.
    pub sources: Vec<Source>,
    /// Empty if anything failed.
    pub outputs: Vec<Term>,
    /// If the outputs feed an ONNX model: what to add to its results, which is 0 or NaN.
    pub poison: Option<Term>,
    /// The ranges that some of the sources must keep to.
    pub limits: FxHashMap<Value, Range>,
    /// The tensors of the user's model that are plain numbers here.
    pub labelled: Vec<(Label, Term)>,
    /// The nodes that Vespa cannot express, though it has all their operands.
    pub failures: Vec<(NodeId, Diagnostic)>,
    pub notes: BTreeSet<&'static str>,
}

/// Lowers what the outputs need. The results of the first part are given to Vespa, as inputs are.
pub(crate) fn lower(partition: &Partition<'_>, folder: &dyn Fold, given: &Given) -> Lowered {
    let lowered = lower_once(partition, folder, given);
    let keyed_tables = lowered.tables_in_two_forms();
    if keyed_tables.is_empty() {
        lowered
    } else {
        lower_once(partition, folder, &Given { keyed_tables, ..given.clone() })
    }
}

impl Lowered {
    /// The tables that are stored both by label and by position, and that the first form can serve for.
    fn tables_in_two_forms(&self) -> Vec<Data> {
        let is_needed = self.plan.needed_by(self.outputs.iter().map(|term| term.node));
        let stored = self.plan.nodes.iter().zip(is_needed).filter_map(|((node, _), is_needed)| match node.kind {
            Kind::Constant(index) if is_needed => Some(&self.plan.constants[index]),
            _ => None,
        });
        let (keyed, dense): (Vec<_>, Vec<_>) = stored.partition(|data| data.keys.is_some());
        #[expect(clippy::mutable_key_type, reason = "only a meter of memory changes, which is not hashed")]
        let dense: FxHashSet<_> =
            dense.into_iter().filter_map(|data| data.values.reshape(&[data.values.len()]).ok()).collect();
        let has_twin = |data: &&Data| data.values.reshape(&[data.values.len()]).is_ok_and(|flat| dense.contains(&flat));
        keyed.into_iter().filter(has_twin).filter(|data| data.is_numbered()).cloned().collect()
    }
}

fn lower_once(partition: &Partition<'_>, folder: &dyn Fold, given: &Given) -> Lowered {
    let graph = partition.graph();
    let of_documents: FxHashSet<_> = given.fields.iter().chain(&given.expressions).map(|value| value.node).collect();
    let has_readers = |id: NodeId| graph.users(id).filter(|&user| graph.node(user).op != Op::Shape).nth(1).is_some();
    let shared = graph.nodes().filter(|(id, _)| has_readers(*id)).filter_map(|(_, node)| node.op.as_constant());
    let mut lowering = Lowering {
        graph,
        folder,
        plan: Plan::default(),
        given,
        integers: Integers::of(partition),
        decisive: steps::decisive_values(graph),
        current: NodeId::new(0),
        faults: Vec::new(),
        limits: FxHashMap::default(),
        values: Vec::with_capacity(graph.len()),
        extents: FxHashMap::default(),
        filled: FxHashMap::default(),
        sources: Vec::new(),
        reads_document: graph.descendants(|id, _| of_documents.contains(&id)),
        shared_tables: shared.cloned().collect(),
        stepped: FxHashMap::default(),
        windows: FxHashMap::default(),
        partial: FxHashSet::default(),
        reshaped_keys: FxHashMap::default(),
        key_masks: FxHashMap::default(),
        trimmed: FxHashMap::default(),
        culprit: None,
        notes: BTreeSet::new(),
    };
    let mut failures = Vec::new();
    for (id, node) in graph.nodes() {
        lowering.plan.origin = node.origin.clone();
        lowering.current = id;
        let results = lowering.node(id, node, partition.is_first(id)).unwrap_or_else(|problem| {
            let culprit = lowering.culprit.take().unwrap_or(id);
            failures.push((culprit, problem.at(&graph.node(culprit).origin)));
            vec![Val::Failed; node.types.len()]
        });
        lowering.values.push(results);
    }
    let mut outputs = Vec::new();
    for (name, value) in graph.outputs().iter().filter(|_| failures.is_empty()).collect_vec() {
        match lowering.output(*value) {
            Ok(term) => outputs.push(term),
            Err(problem) => {
                let problem = problem.context(format_args!("output `{name}`")).at(&graph.node(value.node).origin);
                failures.push((value.node, problem.with_help(phrase!("leave it out with {}", Setting::Outputs))));
            }
        }
    }
    let mut poison = if given.feeds_onnx && failures.is_empty() { lowering.poison(&outputs) } else { None };
    let chosen = lowering.plan.decide(&outputs.iter().chain(&poison).map(|term| term.node).collect_vec());
    for term in outputs.iter_mut().chain(&mut poison) {
        term.node = chosen.get(&term.node).copied().unwrap_or(term.node);
    }
    let results = graph.nodes().zip(lowering.values).flat_map(|((_, node), results)| node.labels.iter().zip(results));
    let labelled = results.filter_map(|(label, result)| match result {
        Val::Number(term) => Some((label.clone()?, term)),
        _ => None,
    });
    Lowered {
        labelled: labelled.collect(),
        plan: lowering.plan,
        sources: lowering.sources,
        outputs,
        poison,
        limits: lowering.limits,
        failures,
        notes: lowering.notes,
    }
}

fn needs_onnx() -> Diagnostic {
    Diagnostic::new("Vespa cannot run this convolution, branch or loop as ranking expressions").with_help(phrase!(
        "use {}, and fix the sizes that are open with {}",
        Setting::Engine.with(["onnx"]),
        Setting::Shape
    ))
}

struct Lowering<'a> {
    graph: &'a Graph,
    folder: &'a dyn Fold,
    plan: Plan,
    given: &'a Given,
    integers: Integers<'a>,
    /// The floats whose last bit can matter.
    decisive: FxHashSet<Value>,
    /// The node that is being lowered.
    current: NodeId,
    faults: Vec<Fault>,
    limits: FxHashMap<Value, Range>,
    values: Vec<Vec<Val>>,
    /// What each size that varies stands for.
    extents: FxHashMap<Dim, Extent>,
    /// The sizes of rows that get one entry if they are empty: the extent of their own entries, and whether they are.
    filled: FxHashMap<Dim, (Extent, Term)>,
    sources: Vec<Source>,
    /// Per node, whether it needs an input that differs from one document to the next.
    reads_document: Vec<bool>,
    /// The constants that several nodes read.
    shared_tables: FxHashSet<Constant>,
    /// For a node whose result `encode` can give as labels, the source that has them.
    stepped: FxHashMap<NodeId, usize>,
    /// By the source whose keys they are of.
    windows: FxHashMap<usize, Windowed>,
    /// The nodes whose results are right in a window only.
    partial: FxHashSet<NodeId>,
    /// For labels that are only reshaped, the labels as they were.
    reshaped_keys: FxHashMap<Id, Id>,
    /// For a mask that goes by the keys of its list alone, the tests that they pass.
    key_masks: FxHashMap<Id, Vec<Lookup>>,
    /// For a mask that drops the padding at the end of a source, the source without that.
    trimmed: FxHashMap<(Id, usize), usize>,
    /// The earlier node that the current one fails because of, if computing it elsewhere would help.
    culprit: Option<NodeId>,
    notes: BTreeSet<&'static str>,
}

impl Lowering<'_> {
    fn node(&mut self, id: NodeId, node: &Node, is_outside: bool) -> Result<Vec<Val>> {
        let operands =
            node.inputs.iter().map(|input| self.values[input.node.index()][input.port()].clone()).collect_vec();
        let is_known = |operand: &Val| matches!(operand, Val::Known(_) | Val::Table(_));
        let results = if let Op::Const(constant) = &node.op {
            vec![Val::Known(constant.clone())]
        } else if let Op::Table(table) = &node.op {
            vec![Val::Table(table.clone())]
        } else if matches!(node.op, Op::Input(_)) || is_outside && !operands.iter().all(is_known) {
            (0..node.types.len()).map(|port| self.checked_source(Value::new(id, port))).try_collect()?
        } else if operands.iter().any(|operand| matches!(operand, Val::Failed)) {
            vec![Val::Failed; node.types.len()]
        } else {
            self.with_filled_rows(node, &operands)?
        };
        let mut settled = Vec::new();
        for (ty, result) in node.types.iter().zip(results) {
            for (dim, extent) in
                ty.shape.iter().flatten().zip(result.extents()).filter(|(dim, _)| dim.known().is_none())
            {
                self.extents.entry(dim.clone()).or_insert(extent);
            }
            settled.push(
                self.as_sizes(ty).filter(|_| !matches!(result, Val::Known(_) | Val::Splits { .. })).unwrap_or(result),
            );
        }
        Ok(settled)
    }

    /// The integers, if the type says that they are numbers and lengths of known axes.
    fn as_sizes(&self, ty: &Type) -> Option<Val> {
        let contents = ty.contents.as_ref()?;
        let is_known =
            |dim: &Dim| dim.known().is_some() || self.extents.contains_key(dim) || self.filled.contains_key(dim);
        contents.iter().all(is_known).then(|| Val::Sizes(ty.clone()))
    }

    fn output(&mut self, value: Value) -> Result<Term> {
        let result = self.values[value.node.index()][value.port()].clone();
        self.current = value.node;
        if self.integers.is_rounded(value) {
            bail!("it holds 64-bit ids, and Vespa's numbers are exact only up to 2^53");
        }
        let term = self.number(&result)?;
        if term.axes.iter().any(|axis| axis.extent.mask.is_some()) {
            bail!("its length depends on the data");
        }
        let term = self.plan.solid(&term, 0..term.rank())?;
        match self.faults_of(&[value], std::slice::from_ref(&term))? {
            Some(faults) if !self.given.feeds_onnx => self.spoiled(&term, &faults),
            _ => Ok(term),
        }
    }

    fn poison(&mut self, outputs: &[Term]) -> Option<Term> {
        let faults = self.faults_of(&self.graph.output_values(), outputs).expect("scalars can be added")?;
        Some(self.plan.map(&faults, |faults| faults.with("==", 0.0).choose(0.0, f64::NAN)))
    }

    /// The extents of a type whose sizes are all accounted for.
    fn extents_of(&self, ty: &Type) -> Result<Vec<Extent>> {
        let extent = |dim: &Dim| match (dim.size(), self.extents.get(dim)) {
            (Some(0), _) => bail!("Vespa has no empty dimensions"),
            (Some(size), _) => Ok(Extent::fixed(size)),
            (None, Some(extent)) => Ok(*extent),
            (None, None) => bail!("Vespa cannot make a tensor whose shape depends on the data"),
        };
        ty.dims()?.iter().map(extent).collect()
    }

    fn constant(&mut self, constant: &Constant) -> Result<Term> {
        if constant.is_empty() || constant.dtype() == DType::String {
            bail!("Vespa has no {}", if constant.is_empty() { "empty dimensions" } else { "strings" });
        }
        let extents = constant.shape().iter().map(|&size| Extent::fixed(size)).collect_vec();
        Ok(match constant.uniform() {
            Some(element) => self.filled_with(element.to_f64s()?[0], &extents),
            None => self.plan.constant(Data::dense(constant.clone()), &extents),
        })
    }

    fn filled_with(&mut self, number: f64, extents: &[Extent]) -> Term {
        Term { node: self.plan.number(number).node, axes: extents.iter().map(|&extent| extent.into()).collect() }
    }

    fn fold(&self, op: &Op, operands: &[Val]) -> Option<Result<Vec<Val>>> {
        let constants: Vec<_> =
            operands.iter().map(Val::as_known).collect::<Option<_>>().filter(|_| op.is_deterministic())?;
        let tensors = constants.iter().map(|constant| constant.load()).collect::<Result<Vec<_>, _>>();
        let results = tensors.map_err(Into::into).and_then(|tensors| self.folder.fold(op, &tensors));
        Some(results.map(|results| results.into_iter().map(|tensor| Val::Known(tensor.into())).collect()))
    }

    fn primitive(&mut self, node: &Node, x: &[Val]) -> Result<Vec<Val>> {
        if node.types.iter().any(|ty| matches!(ty.kind, tfport_ir::Kind::List { .. })) {
            return Err(needs_onnx());
        }
        if let Some(folded) = self.fold(&node.op, x).filter(|_| !node.op.has_effect()) {
            return folded;
        }
        let is_size = |operand: &Val| matches!(operand, Val::Known(_) | Val::Sizes(_));
        if let [ty @ Type { contents: Some(contents), .. }] = &node.types[..] {
            let is_formula = contents
                .iter()
                .all(|dim| !dim.mentions(&|s| matches!(s, tfport_ir::Symbol::Opaque { signed: true, .. })));
            if node.op == Op::Shape || self.as_sizes(ty).is_some() || is_formula && x.iter().all(is_size) {
                return Ok(vec![Val::Sizes(ty.clone())]);
            }
        }
        let results = self.rule(node, x)?;
        let mut results =
            results.into_iter().enumerate().map(|(port, result)| self.in_own_type(port, result)).collect_vec();
        if self.stepped.contains_key(&self.current) {
            results[0] = self.with_labels(results[0].clone(), &x[0]);
        }
        Ok(results)
    }

    /// A result as its type holds it. Integers wrap around, in double cells, since floats would round those past 2^24.
    fn in_own_type(&mut self, port: usize, result: Val) -> Val {
        let value = Value::new(self.current, port);
        let dtype = self.graph.ty(value).dtype;
        match result {
            Val::Number(term) if dtype.is_integer() => {
                let term = self.plan.with_cell(&term, CellType::Double);
                Val::Number(if self.integers.may_wrap(value) { self.wrapped(&term, dtype) } else { term })
            }
            Val::Number(term) if matches!(dtype, DType::F16 | DType::BF16) && self.computes(port) => {
                Val::Number(self.as_half(&term, dtype))
            }
            other => other,
        }
    }

    /// Whether a result of the current node may hold numbers that its operands do not.
    fn computes(&self, port: usize) -> bool {
        self.graph.node(self.current).copied_operands(port).is_empty()
    }

    fn rule(&mut self, node: &Node, x: &[Val]) -> Result<Vec<Val>> {
        // Arithmetic is checked later, since some of it needs no digits.
        if node.op.facts().role != Role::Arithmetic {
            self.integers.check(self.current, node)?;
        }
        let lacking = || bail!("Vespa has nothing that computes {}", node.op.name());
        let one = match &node.op {
            Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Cast(_) => self.elementwise(node, x)?,
            Op::Reshape | Op::Unsqueeze(_) | Op::Squeeze(_) => self.reshape(node, &x[0])?,
            Op::Transpose(order) => self.transpose(&x[0], order)?,
            Op::Broadcast | Op::Tile => self.repeat(node, &x[0])?,
            Op::Concat(axis) => self.concat(x, *axis)?,
            Op::Slice { axis, step } => self.slice(node, x, *axis, *step)?,
            Op::Pad => self.pad(x)?,
            Op::Range => self.range(node, x)?,
            Op::Gather { axis, batch_dims } => self.gather(node, x, *axis, *batch_dims)?,
            Op::GatherNd => self.gather_nd(node, &x[0], &x[1])?,
            Op::TableLookup => self.table_lookup(node, x)?,
            Op::TableSize => self.table_size(&x[0])?,
            Op::Where => self.coordinates(node, &x[0])?,
            Op::SegmentIds => self.segment_ids(&x[0], self.graph.ty(node.inputs[0]))?,
            Op::RaggedGather { ragged_rank: 1 } => return self.ragged_gather(node, x),
            Op::SparseFillEmptyRows => return self.fill_empty_rows(node, x),
            Op::TopK => return self.top_k(node, &x[0]),
            Op::Assert(_) | Op::Keep => return Ok(Vec::new()),
            Op::Reduce { reduce, axes, keep_dims } => self.reduce(node, &x[0], *reduce, axes, *keep_dims)?,
            Op::ArgReduce { largest, axis } => Val::Number(self.arg_reduce(node, &x[0], *largest, *axis)?),
            Op::Cumulative { reduce, axis, exclusive, reverse } => {
                Val::Number(self.cumulative(&x[0], *reduce, *axis, *exclusive, *reverse)?)
            }
            Op::Softmax { log } => Val::Number(self.softmax(&x[0], *log)?),
            Op::MatMul { transpose_a, transpose_b } => self.matmul(node, x, [*transpose_a, *transpose_b])?,
            Op::Conv { window, groups: 1, activation: None } => Val::Number(self.convolution(node, x, window)?),
            Op::Dense { activation } => Val::Number(self.dense(node, x, *activation)?),
            Op::LayerNorm { epsilon } => Val::Number(self.layer_norm(x, epsilon.0.into())?),
            Op::Forest(forest) => Val::Number(self.forest(node, &x[0], forest)?),
            Op::OneHot(_) => Val::Number(self.one_hot(node, &x[0])?),
            Op::Bucketize => Val::Number(self.bucketize(node, x)?),
            Op::SearchSorted { right } => Val::Number(self.search_sorted(x, *right)?),
            Op::Bincount { binary, .. } => Val::Number(self.bincount(node, x, *binary)?),
            Op::Segment(reduce) => Val::Number(self.segment(node, x, *reduce)?),
            Op::EmbeddingBag(combiner) => Val::Number(self.embedding_bag(node, x, *combiner)?),
            Op::RaggedToDense => Val::Number(self.ragged_to_dense(node, x)?),
            Op::SparseToDense { .. } => Val::Number(self.scatter(node, &x[0], &x[2], &x[3], None)?),
            Op::ScatterNd(reduce) => Val::Number(self.scatter(node, &x[1], &x[2], &x[0], *reduce)?),
            Op::Text(_) | Op::Cross(_) => bail!("Vespa cannot hash, split or change strings, or cross features"),
            Op::ParseExample(_) => bail!("Vespa cannot parse a tf.Example"),
            Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Pool { .. } | Op::Case(_) | Op::While { .. } => {
                return Err(needs_onnx());
            }
            Op::State(_) | Op::Commit(_) | Op::TableInsert | Op::TableRemove => {
                return Err(Diagnostic::new("Vespa cannot write a variable or a table")
                    .with_help(phrase!("choose {} that only read", Setting::Outputs)));
            }
            Op::Random { .. } | Op::Bitcast(_) | Op::Partition(_) | Op::Stitch | Op::Unique => return lacking(),
            Op::Fourier { .. } | Op::Recur { .. } | Op::NonMaxSuppression | Op::Shape | Op::SegmentCount => {
                return lacking();
            }
            Op::RaggedGather { .. } | Op::RaggedRange | Op::SparseReshape => return lacking(),
            Op::ListReserve(_) | Op::ListFromTensor | Op::ListGet | Op::ListSet { .. } => return lacking(),
            Op::ListResize | Op::ListLength | Op::ListStack | Op::ListConcat => return lacking(),
            Op::Input(_) | Op::Const(_) | Op::Table(_) => unreachable!("a source needs no rule"),
        };
        Ok(vec![one])
    }
}
