//! Finds every problem of a model in one go.

use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tfport_convert::{Destination, Driver, OnnxOptions, Target, TritonOptions, VespaOptions, rehearse};
use tfport_ir::op::{Binary, Compare};
use tfport_ir::{ErrorKind, Graph, Node, Op, Origin, Table, Value};
use tfport_model::pipeline::Pipeline;
use tfport_model::{Error, Model, Options, Result, Size};
use tfport_tensor::{Constant, Element, with_element};

/// What [`check`] looks at, beyond shapes and types.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Checks {
    conversion: Option<Planned>,
    cut: bool,
    weights: bool,
}

/// A conversion to rehearse.
#[derive(Debug, Clone)]
enum Planned {
    /// Its options wait for [`Checks::cut`].
    Default(Target),
    Given(Arc<dyn Driver>),
}

impl Checks {
    /// Shapes, types, and tables whose ids pass their embedding's rows. No weight is read.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also whatever stops a conversion to `target` with its default options.
    pub fn target(mut self, target: Target) -> Self {
        self.conversion = Some(Planned::Default(target));
        self
    }

    /// Also whatever stops `Model::to_onnx` with these options.
    pub fn onnx(self, options: OnnxOptions) -> Self {
        self.driver(Arc::new(options))
    }

    /// Also whatever stops `Model::to_triton` with these options.
    pub fn triton(self, options: TritonOptions) -> Self {
        self.driver(Arc::new(options))
    }

    /// Also whatever stops `Model::to_vespa` with these options.
    pub fn vespa(self, options: VespaOptions) -> Self {
        self.driver(Arc::new(options))
    }

    #[doc(hidden)]
    pub fn driver(mut self, driver: Arc<dyn Driver>) -> Self {
        self.conversion = Some(Planned::Given(driver));
        self
    }

    /// Whether the conversion of [`Checks::target`] may cut off feature preprocessing.
    pub fn cut(mut self, cut: bool) -> Self {
        self.cut = cut;
        self
    }

    /// Also reads the weights: their checksums, and whether any is NaN or infinite.
    pub fn weights(mut self, weights: bool) -> Self {
        self.weights = weights;
        self
    }
}

/// Every problem of the model at `path`, those that stop it from loading too. A sound model has none.
pub fn check(path: impl AsRef<Path>, options: &Options, checks: &Checks) -> Vec<Error> {
    let mut problems = Vec::new();
    if let Err(fatal) = find_problems(path.as_ref(), options, checks, &mut problems) {
        problems.splice(0..0, fatal.split());
    }
    problems.into_iter().map(|problem| problem.or_kind(ErrorKind::Model)).collect()
}

fn find_problems(path: &Path, options: &Options, checks: &Checks, problems: &mut Vec<Error>) -> Result<()> {
    let pipeline = Pipeline::open(path, options)?;
    let mut importer = pipeline.importer()?;
    let mut interface = pipeline.interface(&mut *importer)?;
    let (imported, outline) = importer.import_with_outline(&mut interface);
    drop(importer);
    problems.extend(outline.mismatches);
    let model = Model::assemble(pipeline, interface, imported)?;
    // A model whose ranks depend on the feed is sound, and only a conversion needs more.
    if let Ok(graph) = model.graph() {
        problems.extend(signature_mismatches(&model));
        if !graph.tables().is_empty() {
            problems.extend(model.guarded(|| faulty_tables(&model, graph))?);
        }
        if checks.weights {
            problems.extend(model.guarded(|| Ok(damaged_weights(&model, graph)))?);
        }
    }
    let driver = checks.conversion.as_ref().map(|planned| match planned {
        Planned::Default(target) => Destination::from(*target).default_driver(checks.cut),
        Planned::Given(driver) => driver.clone(),
    });
    let refusal = driver.and_then(|driver| rehearse(&model, &*driver).err());
    let is_new = |reason: &Error| !problems.iter().any(|known| known.clone().with_kind(reason.kind()) == *reason);
    let reasons: Vec<_> = refusal.into_iter().flat_map(Error::split).filter(is_new).collect();
    problems.extend(reasons);
    Ok(())
}

fn faulty_tables(model: &Model, graph: &Graph) -> Result<Vec<Error>> {
    let static_tables = graph.tables().into_iter().filter(|table| table.strict);
    let repeated_keys = static_tables.filter_map(|table| table.entries().err());
    Ok(repeated_keys.chain(ids_past_rows(&model.lifted()?)).collect())
}

/// Outputs that the signature describes as something other than what the graph computes.
fn signature_mismatches(model: &Model) -> Vec<Error> {
    let signatures = model.pipeline().source.signatures();
    let chosen = signatures.iter().filter(|signature| Some(&*signature.name) == model.signature());
    let mismatch = |declared: &tfport_source::Declared| {
        let port = model.outputs().iter().find(|port| port.name() == declared.key)?;
        let differs =
            |(size, &stated): (&Size, &i64)| matches!(size, Size::Fixed(size) if stated >= 0 && *size as i64 != stated);
        // TensorFlow 1 writes an empty shape where it knows none.
        let shapes = port.shape().zip(declared.shape.as_ref().filter(|sizes| !sizes.is_empty()));
        let wrong_shape =
            shapes.is_some_and(|(sizes, stated)| sizes.len() != stated.len() || sizes.iter().zip(stated).any(differs));
        let (dtype, stated) = (declared.dtype.unwrap_or(port.dtype()), declared.shape.clone().unwrap_or_default());
        (wrong_shape || dtype != port.dtype()).then(|| {
            let (name, inferred) = (port.name(), port.describe_type());
            Error::new(format_args!(
                "the signature says that `{name}` is {dtype}{stated:?}, but the graph gives {inferred}"
            ))
        })
    };
    chosen.flat_map(|signature| &signature.outputs).filter_map(mismatch).collect()
}

/// The largest id that a table can put into a value, and that table.
type Largest<'a> = (i64, &'a Origin);

fn ids_past_rows(graph: &Graph) -> Vec<Error> {
    let mut largest: FxHashMap<Value, Largest<'_>> = FxHashMap::default();
    let mut problems = Vec::new();
    for (id, node) in graph.nodes() {
        if let Some((port, found)) = largest_id(graph, node, &largest) {
            largest.insert(Value::new(id, port), found);
        }
        let (Op::Gather { axis: 0, batch_dims: 0 } | Op::EmbeddingBag(_)) = node.op else { continue };
        let rows = graph.constant(node.inputs[0]).and_then(|matrix| matrix.shape().first());
        if let (Some(&rows), Some(&(id, table))) = (rows, largest.get(&node.inputs[1]))
            && id >= rows as i64
        {
            let message =
                format!("the table `{}` gives ids up to {id}, but the embedding has only {rows} rows", table.name);
            let help = "the vocabulary and the weights may come from different trainings";
            problems.push(Error::new(message).at(&node.origin).with_help(help));
        }
    }
    problems
}

/// Follows ids only through nodes that cannot be a guard against large ones.
fn largest_id<'a>(
    graph: &'a Graph,
    node: &Node,
    known: &FxHashMap<Value, Largest<'a>>,
) -> Option<(usize, Largest<'a>)> {
    let of = |index: usize| known.get(&node.inputs[index]).copied();
    let int = |value: Value| graph.constant(value).filter(|c| c.dtype().is_integer())?.uniform()?.to_i64s().ok()?.pop();
    let found = if node.op == Op::TableLookup {
        let table = graph.node(node.inputs[0].node).op.as_table()?;
        (largest_value(table)?.max(int(node.inputs[2]).unwrap_or(0)), &table.origin)
    } else if node.op == Op::Binary(Binary::Add) {
        of(0).zip(int(node.inputs[1])).map(|((id, table), shift)| (id.saturating_add(shift), table))?
    } else if node.op == Op::Select && graph.node(node.inputs[0].node).op == Op::Compare(Compare::Equal) {
        of(2)?
    } else if node.op == Op::Select && !guards_against_large(graph, node.inputs[0]) {
        of(2).or(of(1))?
    } else if node.op == Op::SparseFillEmptyRows {
        return Some((1, of(1)?));
    } else if matches!(node.op, Op::Gather { .. }) && guards_against_large(graph, node.inputs[1]) {
        return None;
    } else if node.copied_operands(0) == [0] || matches!(node.op, Op::Cast(dtype) if dtype.is_integer()) {
        of(0)?
    } else {
        return None;
    };
    Some((0, found))
}

/// Whether a mask, or the positions that one gives, come from a comparison with anything but zero.
fn guards_against_large(graph: &Graph, mask: Value) -> bool {
    let is_zero = |&value: &Value| {
        graph.constant(value).and_then(Constant::uniform).is_some_and(|t| t.bytes().iter().all(|&b| b == 0))
    };
    let (mut pending, mut budget) = (vec![mask], 32);
    while let Some(node) = pending.pop().map(|value| graph.node(value.node)) {
        budget -= 1;
        let is_ordering = matches!(node.op, Op::Compare(Compare::Less | Compare::LessEqual));
        if budget == 0 || is_ordering && !node.inputs.iter().any(is_zero) {
            return true;
        }
        if node.op.only_reshapes() || matches!(node.op, Op::Where | Op::Unary(_) | Op::Binary(_)) {
            pending.extend(&node.inputs);
        }
    }
    false
}

fn largest_value(table: &Table) -> Option<i64> {
    table.spec.value.is_integer().then(|| table.values().ok()?.load().ok()?.to_i64s().ok()?.into_iter().max())?
}

fn damaged_weights(model: &Model, graph: &Graph) -> Vec<Error> {
    let (all, tables) = (graph.constants(), graph.tables());
    let in_tables = tables.iter().flat_map(|table| table.constants().map(|constant| (&table.origin, constant)));
    let checksums =
        all.into_iter().chain(in_tables).filter_map(|(origin, c)| Some(Error::from(c.verify().err()?).at(origin)));
    // Unused buckets may hold anything, so a table's live values are read.
    let float_tables = tables.iter().filter(|table| table.spec.value.is_float());
    let table_values = float_tables.filter_map(|table| Some((&table.origin, table.values().ok()?)));
    let values =
        crate::inspect::weights(model, graph).map(|(origin, constant)| (origin, constant.clone())).chain(table_values);
    let non_finite = values.filter(|(_, constant)| constant.dtype().is_float()).filter_map(|(origin, constant)| {
        let [nan, infinite] = count_non_finite(&constant);
        let message = format!("of {} weights, {nan} are NaN and {infinite} are infinite", constant.len());
        (nan + infinite > 0)
            .then(|| Error::new(message).at(origin).with_help("the training diverged; use an earlier checkpoint"))
    });
    checksums.chain(non_finite).collect()
}

fn count_non_finite(constant: &Constant) -> [usize; 2] {
    const CHUNK: usize = 1 << 16;
    let mut counts = [0; 2];
    for start in (0..constant.len()).step_by(CHUNK) {
        let shape = [CHUNK.min(constant.len() - start)];
        let Ok(chunk) = tfport_tensor::Tensor::filled(constant.dtype(), &shape, |out| constant.read(start, out)) else {
            continue;
        };
        with_element!(chunk.dtype(), T => for value in T::view(chunk.bytes()).iter().map(|value| value.as_f64()) {
            counts[0] += usize::from(value.is_nan());
            counts[1] += usize::from(value.is_infinite());
        }, {});
    }
    counts
}
