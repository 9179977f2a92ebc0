//! Turns the graph for one example into a [`Plan`], with one rule per primitive.

mod elementwise;
mod entries;
mod faults;
mod forest;
mod integers;
mod layers;
mod layout;
mod lookup;
mod steps;
mod value;

use std::collections::BTreeSet;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tfport_ir::facts::Role;
use tfport_ir::facts::ranges::Range;
use tfport_ir::{Diagnostic, Dim, Fold, Graph, Label, Node, NodeId, Op, Result, Setting, Type, Value, bail, phrase};
use tfport_ordered_type::CellType;
use tfport_passes::partition::Partition;
use tfport_tensor::{Constant, DType};

use crate::constant::{Data, cell_type};
use crate::feature::Form;
use crate::plan::{Extent, Kind, Plan, Size, Term};
use faults::Fault;
pub(crate) use integers::Integers;
use value::Val;

/// What is known of the values that Vespa is given, beyond the graph.
#[derive(Default)]
pub(crate) struct Given {
    /// Those that a document's field holds, which may be unset.
    pub fields: Vec<Value>,
    /// Those that come from an expression of the user's, whose type only Vespa knows.
    pub expressions: Vec<Value>,
    /// The limits that an ONNX model, which the outputs feed, needs.
    pub limits: Vec<(Value, Range)>,
    /// Whether the outputs feed an ONNX model. A NaN could be lost in it, so the faults are kept apart.
    pub feeds_onnx: bool,
}

/// A graph as Vespa's operations.
pub(crate) struct Lowered {
    pub plan: Plan,
    /// The values that Vespa is given, by the number that [`Kind::Feature`] has.
    pub sources: Vec<Value>,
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
    let graph = partition.graph();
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
        notes: BTreeSet::new(),
    };
    let mut failures = Vec::new();
    for (id, node) in graph.nodes() {
        lowering.plan.origin = node.origin.clone();
        lowering.current = id;
        let results = lowering.node(id, node, partition.is_first(id)).unwrap_or_else(|problem| {
            failures.push((id, problem.at(&node.origin)));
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
    let poison = if given.feeds_onnx && failures.is_empty() { lowering.poison(&outputs) } else { None };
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

/// Whether a value that is stored in a field is a dense tensor which tfport computes, and so can tell from an unset one.
pub(crate) fn is_marked_when_stored(graph: &Graph, value: Value) -> bool {
    !matches!(graph.node(value.node).op, Op::Input(_))
        && graph.ty(value).dtype != DType::String
        && graph.ty(value).count().is_some_and(|count| count > 1)
}

fn needs_onnx() -> Diagnostic {
    Diagnostic::new("Vespa cannot run convolutions, branches or loops as ranking expressions")
        .with_help(phrase!("use {}", Setting::Engine.with(["onnx"])))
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
    sources: Vec<Value>,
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

    fn checked_source(&mut self, value: Value) -> Result<Val> {
        let source = self.source(value);
        let for_onnx = self.given.limits.iter().find(|(limited, _)| *limited == value).map(|(_, limit)| *limit);
        let limit = self.integers.limit(value).into_iter().chain(for_onnx).min_by_key(|limit| limit.high);
        self.limits.extend(limit.map(|limit| (value, limit)));
        let (Val::Number(numbers) | Val::Keys { numbers: Some(numbers), .. }) = &source else { return Ok(source) };
        let dtype = self.graph.ty(value).dtype;
        let is_field = self.given.fields.contains(&value);
        let may_be_unset = is_field && dtype.is_integer() && numbers.is_scalar();
        if (limit.is_some() || may_be_unset) && !self.given.expressions.contains(&value) {
            self.require_feature_within(numbers, limit.unwrap_or(Range::of_type(dtype)))?;
        }
        if is_field && is_marked_when_stored(self.graph, value) {
            self.require_stored(numbers)?;
        }
        Ok(source)
    }

    /// A value that Vespa is given. It is offered in every form, and its uses decide which are asked of the caller.
    fn source(&mut self, value: Value) -> Val {
        let (ty, index) = (self.graph.ty(value), self.sources.len());
        let is_named = self.graph.label(value).is_some() || matches!(self.graph.node(value.node).op, Op::Input(_));
        let Some(dims) = ty.shape.as_ref().filter(|dims| is_named && !dims.contains(&Dim::Known(0))) else {
            return Val::Nothing;
        };
        self.sources.push(value);
        let mut extents = dims.iter().map(|dim| dim.size().map_or(Extent::LABELS, Extent::fixed)).collect_vec();
        let offer = |plan: &mut Plan, extents: &[Extent]| {
            let numbers = plan.leaf(Kind::Feature(index, Form::Numbers), extents, cell_type(ty.dtype));
            let labels =
                plan.leaf(Kind::Feature(index, Form::Labels), &[extents, &[Extent::LABELS]].concat(), CellType::Float);
            let has_labels = ty.dtype == DType::String || ty.dtype.is_integer();
            (Some(numbers).filter(|_| ty.dtype != DType::String), Some(labels).filter(|_| has_labels))
        };
        let (numbers, labels) = offer(&mut self.plan, &extents);
        let any = labels.or(numbers).expect("a tensor has strings or numbers");
        for (axis, dim) in dims.iter().enumerate().filter(|(_, dim)| dim.size().is_none()) {
            let numbers =
                self.plan.leaf(Kind::Feature(index, Form::Positions(axis)), &[Extent::LABELS], CellType::Double);
            // The cells show an axis's positions, unless another axis may be empty.
            let others = (0..any.rank()).filter(|&other| other != axis).collect_vec();
            let cells = match dims.iter().filter(|dim| dim.size().is_none()).count() {
                1 => self.plan.sum(&any, &others).expect("a feature has all its dimensions"),
                _ => numbers.clone(),
            };
            let ones = self.plan.map(&cells, |_| 1.0.into());
            let ones = self.plan.with_cell(&ones, CellType::Float).node;
            let own = Extent { members: Some([ones, numbers.node]), ..Extent::LABELS };
            let known = *self.extents.entry(dim.clone()).or_insert(own);
            extents[axis] = if known.size == Size::Mapped && known.mask.is_none() { known } else { own };
        }
        let (numbers, labels) = offer(&mut self.plan, &extents);
        match (numbers, labels) {
            (numbers, Some(labels)) => Val::Keys { numbers, labels },
            (numbers, None) => numbers.map_or(Val::Nothing, Val::Number),
        }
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
            None => self.plan.constant(Data { values: constant.clone(), keys: None }, &extents),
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
        Ok(results.into_iter().enumerate().map(|(port, result)| self.as_integers(port, result)).collect())
    }

    /// A result in double cells and wrapped around, if it is one of integers. Floats would round those past 2^24.
    fn as_integers(&mut self, port: usize, result: Val) -> Val {
        let value = Value::new(self.current, port);
        let dtype = self.graph.ty(value).dtype;
        match result {
            Val::Number(term) if dtype.is_integer() => {
                let term = self.plan.with_cell(&term, CellType::Double);
                Val::Number(if self.integers.may_wrap(value) { self.wrapped(&term, dtype) } else { term })
            }
            other => other,
        }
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
            Op::Where => self.coordinates(&x[0])?,
            Op::SegmentIds => self.segment_ids(&x[0], self.graph.ty(node.inputs[0]))?,
            Op::RaggedGather { ragged_rank: 1 } => return self.ragged_gather(node, x),
            Op::SparseFillEmptyRows => return self.fill_empty_rows(node, x),
            Op::TopK => return self.top_k(node, &x[0]),
            Op::Assert(_) | Op::Keep => return Ok(Vec::new()),
            Op::Reduce { reduce, axes, keep_dims } => Val::Number(self.reduce(node, &x[0], *reduce, axes, *keep_dims)?),
            Op::ArgReduce { largest, axis } => Val::Number(self.arg_reduce(node, &x[0], *largest, *axis)?),
            Op::Cumulative { reduce, axis, exclusive, reverse } => {
                Val::Number(self.cumulative(&x[0], *reduce, *axis, *exclusive, *reverse)?)
            }
            Op::Softmax { log } => Val::Number(self.softmax(&x[0], *log)?),
            Op::MatMul { transpose_a, transpose_b } => {
                Val::Number(self.matmul(node, x, [*transpose_a, *transpose_b])?)
            }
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
            Op::Fourier { .. } | Op::NonMaxSuppression | Op::Shape | Op::SegmentCount => return lacking(),
            Op::RaggedGather { .. } | Op::RaggedRange | Op::SparseReshape => return lacking(),
            Op::ListReserve(_) | Op::ListFromTensor | Op::ListGet | Op::ListSet { .. } => return lacking(),
            Op::ListResize | Op::ListLength | Op::ListStack | Op::ListConcat => return lacking(),
            Op::Input(_) | Op::Const(_) | Op::Table(_) => unreachable!("a source needs no rule"),
        };
        Ok(vec![one])
    }
}
