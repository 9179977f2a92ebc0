use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_feed::Format;
use tfport_ir::{ErrorKind, Graph, Op, Output, Setting, ensure, phrase};
use tfport_runtime::{Executor, Plan, Profile, with_executor};
use tfport_staging::{is_stream, write_file};
use tfport_tensor::Tensor;

use crate::batches::Sharing;
use crate::{Error, Feed, Model, Result};

/// Runs a model. It holds the scratch space, and the state of the variables and tables that the model writes.
pub struct Session {
    model: Model,
    names: Arc<Names>,
    current: Option<Compiled>,
    executor: Arc<dyn Executor>,
    sharing: Sharing,
}

struct Compiled {
    session: tfport_runtime::Session,
    /// The shapes that the graph was imported for, if it had to be imported for the feed.
    shapes: Option<Vec<Option<Vec<usize>>>>,
    is_stateful: bool,
}

/// Named tensors: the results of a run, or an encoded feed.
///
/// A complex output is floats, with its real and imaginary parts on a last axis of size 2. Only `.npz` files store
/// it as complex.
#[derive(Debug, Clone, PartialEq)]
pub struct Outputs {
    names: Arc<Names>,
    tensors: Vec<Tensor>,
}

#[derive(Debug)]
struct Names {
    all: Vec<String>,
    complex: Vec<String>,
    positions: OnceLock<FxHashMap<String, usize>>,
}

impl Names {
    /// Up to this many are searched one by one.
    const FEW: usize = 16;

    fn new(all: Vec<String>, complex: Vec<String>) -> Arc<Self> {
        Arc::new(Self { all, complex, positions: OnceLock::new() })
    }

    fn position(&self, name: &str) -> Option<usize> {
        if self.all.len() <= Self::FEW {
            return self.all.iter().position(|known| known == name);
        }
        let index = || self.all.iter().enumerate().rev().map(|(position, name)| (name.clone(), position)).collect();
        self.positions.get_or_init(index).get(name).copied()
    }
}

impl PartialEq for Names {
    fn eq(&self, other: &Self) -> bool {
        self.all == other.all && self.complex == other.complex
    }
}

impl Session {
    pub(crate) fn new(model: Model) -> Self {
        let named = |wanted: fn(&Output) -> bool| {
            model.0.interface.outputs.iter().filter(|o| wanted(o)).map(|o| o.name.clone()).collect()
        };
        let names = Names::new(named(|_| true), named(|output| output.is_complex));
        let executor = model.0.pipeline.executor.clone();
        Self { model, names, current: None, executor, sharing: Sharing::default() }
    }

    /// With `executor` in place of the model's.
    pub(crate) fn on(self, executor: Arc<dyn Executor>) -> Self {
        Self { executor, ..self }
    }

    fn start(&self, plan: Arc<Plan>) -> tfport_runtime::Session {
        tfport_runtime::Session::on(plan, self.executor.clone())
    }

    /// Evaluates the model. A run that fails leaves the session as it was.
    pub fn run(&mut self, feed: &Feed) -> Result<Outputs> {
        self.run_with(feed, None)
    }

    /// As [`Session::run`], and adds the time of each step to `profile`.
    #[doc(hidden)]
    pub fn run_with(&mut self, feed: &Feed, profile: Option<&mut Profile>) -> Result<Outputs> {
        self.answer(feed, profile).map_err(|error| error.or_kind(ErrorKind::Feed))
    }

    fn answer(&mut self, feed: &Feed, profile: Option<&mut Profile>) -> Result<Outputs> {
        let model = &self.model.0;
        if let (Some(asked), Some(loaded)) = (feed.signature_name(), &model.interface.signature)
            && asked != loaded
        {
            return Err(Error::new(format_args!(
                "the feed asks for the signature `{asked}`, but `{loaded}` is loaded"
            ))
            .with_help(phrase!("give {}", Setting::Signature.with([asked]))));
        }
        let bound = feed.bind(&model.ports, &model.unused);
        let model = self.model.clone();
        let tensors = model.guarded(|| match bound {
            Ok(bound) => self.evaluate(bound, profile),
            Err(problem) => self.evaluate_in_turn(&feed.parts().ok_or(problem)?),
        })?;
        Ok(Outputs { names: self.names.clone(), tensors })
    }

    /// As [`Session::run`], on what [`Model::bind`] gave.
    #[doc(hidden)]
    pub fn run_bound(&mut self, inputs: Vec<Tensor>) -> Result<Outputs> {
        let tensors = self.model.clone().guarded(|| self.evaluate(inputs.into_iter().map(Some).collect(), None));
        Ok(Outputs { names: self.names.clone(), tensors: tensors.map_err(|error| error.or_kind(ErrorKind::Feed))? })
    }

    /// For tests: the outputs of a batch that is divided whether or not that pays, if it can be.
    #[doc(hidden)]
    pub fn run_divided(&mut self, inputs: &[Tensor], shares: usize) -> Option<Vec<Tensor>> {
        with_executor(&*self.executor, || self.sharing.divided(&self.model, inputs, shares))
    }

    /// Runs the parts of a feed that make no single batch, and puts their answers end to end.
    fn evaluate_in_turn(&mut self, parts: &[Feed]) -> Result<Vec<Tensor>> {
        let unjoinable = |why: &str| {
            Error::new(format_args!("the feed's {} parts make no single batch, and {why}", parts.len()))
                .with_help("run each request or file by itself")
        };
        if self.model.graph().is_ok() && self.model.may_have_state() {
            return Err(unjoinable("the model has state"));
        }
        let mut columns = vec![Vec::new(); self.names.all.len()];
        for (number, part) in (1..).zip(parts) {
            let bound = part.bind(&self.model.0.ports, &self.model.0.unused);
            let answers = bound.and_then(|bound| self.evaluate(bound, None));
            let answers = answers.map_err(|error| error.context(format_args!("part {number} of the feed")))?;
            if !answers.iter().map(|answer| answer.shape().first()).all_equal() {
                return Err(unjoinable("the outputs do not have a row for each example"));
            }
            columns.iter_mut().zip(answers).for_each(|(column, answer)| column.push(answer));
        }
        let joined = columns.iter().map(|column| Tensor::concat_rows(column));
        joined.try_collect().map_err(|_| unjoinable("their outputs cannot be put end to end"))
    }

    fn evaluate(&mut self, bound: Vec<Option<Tensor>>, profile: Option<&mut Profile>) -> Result<Vec<Tensor>> {
        self.compile_for(&bound)?;
        let inputs = self.model.fill_unused(bound)?;
        let session = &mut self.current.as_mut().expect("a plan was just compiled").session;
        let tensors = match profile {
            Some(profile) => session.run_profiled(&inputs, profile),
            None => with_executor(&*self.executor, || self.sharing.run(&self.model, session, inputs)),
        };
        let mut tensors = tensors.map_err(|error| self.with_sources(error))?;
        // An output that is a weight must not change with the model's file.
        let files = self.model.0.pipeline.source.files();
        for tensor in tensors.iter_mut().filter(|tensor| tensor.block().is_none() && files.maps(tensor.bytes())) {
            *tensor = Tensor::filled(tensor.dtype(), tensor.shape(), |copy| copy.copy_from_slice(tensor.bytes()))?;
        }
        Ok(tensors)
    }

    fn compile_for(&mut self, bound: &[Option<Tensor>]) -> Result<()> {
        if self.model.0.graph.is_ok() {
            if self.current.is_none() {
                let plan = self.model.plan().map_err(|error| error.or_kind(ErrorKind::Model))?;
                let session = self.start(plan);
                self.current = Some(Compiled { session, shapes: None, is_stateful: false });
            }
            return Ok(());
        }
        let shapes = bound.iter().map(|tensor| tensor.as_ref().map(|tensor| tensor.shape().to_vec())).collect_vec();
        match &self.current {
            Some(current) if current.shapes.as_ref() == Some(&shapes) => return Ok(()),
            Some(current) => ensure!(!current.is_stateful, "this model has state, so its feeds must keep their shapes"),
            None => {}
        }
        let graph = self.import_for(&shapes)?;
        let session = self.start(self.model.plan_of(&graph)?);
        let is_stateful = graph.nodes().any(|(_, node)| matches!(node.op, Op::Commit(_)));
        self.current = Some(Compiled { session, shapes: Some(shapes), is_stateful });
        Ok(())
    }

    fn import_for(&self, shapes: &[Option<Vec<usize>>]) -> Result<Graph> {
        let model = &self.model.0;
        let mut interface = model.interface.clone();
        for (input, shape) in interface.inputs.iter_mut().filter(|input| input.fixed.is_none()).zip(shapes) {
            if let Some(sizes) = shape {
                input.port.shape = Some(sizes.iter().map(|&size| size.into()).collect());
            }
        }
        let graph =
            model.pipeline.importer()?.import(&mut interface).map_err(|error| error.or_kind(ErrorKind::Model))?;
        if interface.outputs.iter().any(|output| output.is_complex) {
            let problem = Error::new(phrase!("a complex output needs the inputs' shapes, from {}", Setting::Shape));
            return Err(problem.with_kind(ErrorKind::NeedsSizes));
        }
        for ((name, value), shape) in graph.inputs().iter().zip(shapes) {
            ensure!(shape.is_some() || !graph.is_used(value.node), "the feed lacks input `{name}`");
        }
        Ok(graph)
    }

    /// Says which inputs reach the node that failed.
    fn with_sources(&self, error: Error) -> Error {
        let (Some(origin), Ok(graph)) = (error.node(), self.model.graph()) else { return error };
        let holds = |node: &tfport_ir::Node| {
            let inner = node.op.bodies().into_iter().flat_map(Graph::all_nodes);
            inner.chain([node]).any(|node| node.origin == *origin)
        };
        let reaching = graph.ancestors(graph.nodes().filter(|(_, node)| holds(node)).map(|(id, _)| id));
        let inputs = graph.inputs().iter().filter(|(_, value)| reaching[value.node.index()]);
        let inputs = inputs.map(|(name, _)| format!("input `{name}`")).take(8);
        let from = inputs.chain(self.model.signature().map(|name| format!("signature `{name}`"))).join(", ");
        if from.is_empty() { error } else { error.with_from(from) }
    }
}

impl Model {
    /// The inputs of the graph for `feed`, in order.
    pub fn bind(&self, feed: &Feed) -> Result<Vec<Tensor>> {
        self.fill_unused(feed.bind(&self.0.ports, &self.0.unused)?)
    }

    /// Puts something in the place of each input that is neither fed nor needed.
    fn fill_unused(&self, bound: Vec<Option<Tensor>>) -> Result<Vec<Tensor>> {
        let smallest = |port: &tfport_ir::Port| {
            let sizes = port.shape.iter().flatten().map(|dim| dim.size().unwrap_or(0));
            Tensor::zeros(port.dtype, &sizes.collect_vec())
        };
        let filled = bound.into_iter().zip(&self.0.ports).map(|(fed, port)| fed.map_or_else(|| smallest(port), Ok));
        Ok(filled.try_collect()?)
    }
}

impl Outputs {
    /// The tensor of this name. `y` and `y:0` are the same name.
    pub fn get(&self, name: &str) -> Result<&Tensor> {
        let other_spelling = || name.strip_suffix(":0").map_or_else(|| format!("{name}:0"), Into::into);
        match self.names.position(name).or_else(|| self.names.position(&other_spelling())) {
            Some(position) => Ok(&self.tensors[position]),
            None => Err(Error::new(format_args!("there is no output `{name}`")).with_help(format_args!(
                "the outputs are {}",
                self.names.all.iter().map(|name| format!("`{name}`")).join(", ")
            ))),
        }
    }

    /// Names and tensors, in the model's order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.names.all.iter().map(String::as_str).zip(&self.tensors)
    }

    /// Writes the tensors in a format that [`Feed::read`] reads.
    pub fn write(&self, format: Format, writer: &mut dyn Write) -> Result<()> {
        match format {
            Format::Npz => tfport_feed::write_npz(&self.to_vec(), &self.names.complex, writer),
            _ => tfport_feed::write(format, &self.to_vec(), writer),
        }
    }

    /// Writes the tensors to a file, whole or not at all, in the format that its extension stands for.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_sparing(path.as_ref(), &[])
    }

    /// As [`Outputs::save`], but refuses to replace any of `inputs`. A pipe whose name has no extension gets JSON.
    #[doc(hidden)]
    pub fn save_sparing(&self, path: &Path, inputs: &[PathBuf]) -> Result<()> {
        let format = Format::of(path).or_else(|error| if is_stream(path) { Ok(Format::Json) } else { Err(error) })?;
        write_file(path, inputs, |file| self.write(format, file).map_err(|error| error.context(path.display())))
    }

    /// Copies the names; the tensors are shared.
    pub fn to_vec(&self) -> Vec<(String, Tensor)> {
        self.names.all.iter().cloned().zip(self.tensors.iter().cloned()).collect()
    }
}

impl FromIterator<(String, Tensor)> for Outputs {
    fn from_iter<I: IntoIterator<Item = (String, Tensor)>>(pairs: I) -> Self {
        let (names, tensors): (Vec<_>, _) = pairs.into_iter().unzip();
        Self { names: Names::new(names, Vec::new()), tensors }
    }
}

impl From<&Outputs> for Feed {
    fn from(tensors: &Outputs) -> Self {
        let mut feed = Self::new();
        tensors.iter().for_each(|(name, tensor)| feed.insert(name, tensor.clone()));
        feed
    }
}
