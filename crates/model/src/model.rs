use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashSet;
use tfport_ir::{ErrorKind, Graph, Interface};
use tfport_runtime::Plan;

use crate::batches::Batches;
use crate::pipeline::Pipeline;
use crate::{Error, Feed, Options, Outputs, Port, Result, Session};

/// A loaded model, whose clones share everything. `tfport::Model` wraps it, and states what users may rely on.
#[derive(Clone)]
pub struct Model(pub(crate) Arc<Loaded>);

pub(crate) struct Loaded {
    pub pipeline: Pipeline,
    pub interface: Interface,
    /// An error only if some op needs sizes that only a feed shows, so that each feed needs an import of its own.
    pub graph: Result<Graph>,
    /// What a feed is bound to, in the order of the graph's inputs.
    pub ports: Vec<tfport_ir::Port>,
    /// The inputs that a feed may have or lack, since nothing needs them.
    pub unused: Vec<String>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    plan: OnceLock<Result<Arc<Plan>>>,
    batches: OnceLock<Option<Batches>>,
}

impl Model {
    /// Loads the default signature of a SavedModel, a Keras file, a GraphDef, a checkpoint or a channel spec.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, &Options::new())
    }

    /// Loads the part of a model that `options` choose. The error lists every op that is needed and not supported.
    pub fn load_with(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        Self::import(Pipeline::open(path.as_ref(), options)?)
    }

    /// Loads a binary GraphDef that stands alone, as a cut writes it.
    pub fn of_graph_def(bytes: Vec<u8>, options: &Options) -> Result<Self> {
        Self::import(Pipeline::of(Box::new(tfport_parser::files::of_graph_def(bytes.into())?), options))
    }

    fn import(pipeline: Pipeline) -> Result<Self> {
        let files = pipeline.source.files().clone();
        let loaded = files.guarded(|| {
            let mut importer = pipeline.importer()?;
            let mut interface = pipeline.interface(&mut *importer)?;
            let imported = importer.import(&mut interface);
            drop(importer);
            Self::assemble(pipeline, interface, imported)
        });
        files.check_in_place().and(loaded).map_err(|error| error.or_kind(ErrorKind::Model))
    }

    /// The model that an import gave, for callers that take the steps of [`Model::load_with`] themselves.
    pub fn assemble(pipeline: Pipeline, interface: Interface, imported: Result<Graph>) -> Result<Self> {
        let free = || interface.inputs.iter().filter(|input| input.fixed.is_none()).map(|input| &input.port);
        let needs_sizes = |problem: &Error| problem.kind() == ErrorKind::NeedsSizes;
        let graph = match imported {
            Ok(graph) => Ok(pipeline.settle(&graph, &interface)?),
            Err(problems) if problems.clone().split().iter().all(needs_sizes) => Err(problems),
            Err(problems) => return Err(problems),
        };
        let ports = graph.as_ref().map_or_else(|_| free().cloned().collect(), Graph::input_ports);
        let used = graph.iter().flat_map(|graph| graph.inputs().iter().filter(|(_, value)| graph.is_used(value.node)));
        let used: FxHashSet<_> = used.map(|(name, _)| name.clone()).collect();
        let is_needed = |name: &String| if graph.is_ok() { used.contains(name) } else { interface.declared };
        Ok(Self(Arc::new(Loaded {
            unused: free().map(|port| port.name.clone()).filter(|name| !is_needed(name)).collect(),
            inputs: ports.iter().map(Port::of).collect(),
            outputs: graph.iter().flat_map(Graph::output_ports).map(|port| Port::of(&port)).collect(),
            plan: OnceLock::new(),
            batches: OnceLock::new(),
            pipeline,
            interface,
            graph,
            ports,
        })))
    }

    /// The name of the signature, if the model has any.
    pub fn signature(&self) -> Option<&str> {
        self.0.interface.signature.as_deref()
    }

    /// The names of all the signatures in the model's file.
    pub fn signatures(&self) -> Vec<String> {
        self.0.pipeline.source.signatures().into_iter().map(|signature| signature.name).collect()
    }

    /// What the model is fed.
    pub fn inputs(&self) -> &[Port] {
        &self.0.inputs
    }

    /// What the model gives. This is empty if their types cannot be inferred until [`Options::shape`] states more.
    pub fn outputs(&self) -> &[Port] {
        &self.0.outputs
    }

    /// The key of the input that is this tensor.
    pub fn input_key(&self, tensor: &str) -> Option<&str> {
        self.0.interface.inputs.iter().find(|input| input.tensor == tensor).map(|input| &*input.port.name)
    }

    /// The names of the outputs, even if their types are not known.
    pub fn output_names(&self) -> Vec<&str> {
        self.0.interface.outputs.iter().map(|output| &*output.name).collect()
    }

    /// Those of them that depend on the feed.
    pub fn outputs_that_depend_on_feed(&self) -> Vec<&str> {
        let Ok(graph) = self.graph() else { return self.output_names() };
        let fed = graph.descendants(|_, node| matches!(node.op, tfport_ir::Op::Input(_)));
        graph.outputs().iter().filter(|(_, value)| fed[value.node.index()]).map(|(name, _)| &**name).collect()
    }

    /// A new session, whose variables and tables are as they were saved.
    pub fn session(&self) -> Session {
        Session::new(self.clone())
    }

    /// As [`Model::session`], for a caller that runs one on each of its own threads.
    pub fn session_on_one_thread(&self) -> Session {
        Session::new(self.clone()).on(Arc::new(tfport_runtime::OneThread))
    }

    /// The model's files, and the options that they were read with.
    pub fn pipeline(&self) -> &Pipeline {
        &self.0.pipeline
    }

    /// The inputs and outputs, with their tensors in the source.
    pub fn interface(&self) -> &Interface {
        &self.0.interface
    }

    /// What a feed is bound to, in the order of the graph's inputs.
    pub fn ports(&self) -> &[tfport_ir::Port] {
        &self.0.ports
    }

    /// The graph of primitives, as imported.
    pub fn graph(&self) -> Result<&Graph> {
        self.0.graph.as_ref().map_err(Clone::clone)
    }

    /// The graph after lifting, and after fusing too if `fused`, as the targets get it.
    pub fn target_graph(&self, fused: bool) -> Result<Graph> {
        self.refuse_complex_outputs()?;
        self.lifted().and_then(|lifted| if fused { self.0.pipeline.fuse(lifted) } else { Ok(lifted) })
    }

    /// Fails if an output is complex.
    pub fn refuse_complex_outputs(&self) -> Result<()> {
        let Some(output) = self.0.interface.outputs.iter().find(|output| output.is_complex) else { return Ok(()) };
        Err(Error::new(format_args!("the output `{}` is complex, which no target has", output.name))
            .with_help("return its real and imaginary parts, or its magnitude"))
    }

    /// The graph after lifting, without its assertions.
    pub fn lifted(&self) -> Result<Graph> {
        self.0.pipeline.lift_for_target(self.graph()?)
    }

    /// `feed` with each value as a tensor of its port's type, so that runs have nothing left to convert.
    pub fn typed(&self, feed: &Feed) -> Result<Outputs> {
        let bound = self.0.ports.iter().zip(feed.bind(&self.0.ports, &self.0.unused)?);
        Ok(bound.filter_map(|(port, tensor)| Some((port.name.clone(), tensor?))).collect())
    }

    /// Whether a run could change what the session's next one gives.
    pub fn may_have_state(&self) -> bool {
        self.graph().map_or(true, |graph| graph.nodes().any(|(_, node)| matches!(node.op, tfport_ir::Op::Commit(_))))
    }

    /// Whether a feed must have this input.
    pub fn needs_input(&self, name: &str) -> bool {
        !self.0.unused.iter().any(|unused| unused == name)
    }

    /// Checks the weights and compiles the model, which is otherwise left to the first run.
    pub fn prepare(&self) -> Result<()> {
        if self.0.graph.is_ok() { self.guarded(|| self.plan().map(|_| _ = self.batches())) } else { Ok(()) }
    }

    /// How batches are joined and divided, if that is proven to change no answer.
    pub fn batches(&self) -> Option<&Batches> {
        self.0.batches.get_or_init(|| self.0.pipeline.on_executor(|| Batches::of(self))).as_ref()
    }

    pub(crate) fn plan(&self) -> Result<Arc<Plan>> {
        self.0.plan.get_or_init(|| self.plan_of(self.graph()?)).clone()
    }

    pub(crate) fn plan_of(&self, imported: &Graph) -> Result<Arc<Plan>> {
        let pipeline = &self.0.pipeline;
        pipeline.on_executor(|| verify_weights(imported).and_then(|()| pipeline.plan(imported)).map(Arc::new))
    }

    /// The files that the model was read from.
    pub fn files(&self) -> Vec<PathBuf> {
        self.0.pipeline.source.files().paths()
    }

    /// Does `work`, which reads the model's weights, and fails if their files have changed by its end.
    pub fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.0.pipeline.source.files().guarded(work)
    }

    /// Runs `convert` while other threads compare the weights with their checksums.
    pub fn while_verifying<T>(&self, convert: impl FnOnce() -> Result<T>) -> Result<T> {
        let graph = self.graph()?;
        self.guarded(|| {
            std::thread::scope(|scope| {
                let verifier = scope.spawn(|| self.0.pipeline.on_executor(|| verify_weights(graph)));
                let converted = convert();
                verifier.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(converted)
            })
        })
    }
}

/// Compares each weight with its checksum. The graph must be as imported, since passes make new weights from old ones.
pub(crate) fn verify_weights(graph: &Graph) -> Result<()> {
    let in_tables = graph.tables().into_iter().flat_map(|table| table.constants().map(|c| (&table.origin, c)));
    let weights: Vec<_> = graph.constants().into_iter().chain(in_tables).collect();
    tfport_tensor::sum_in_parallel(weights.iter().map(|(_, weight)| *weight), tfport_runtime::thread_limit());
    weights.into_iter().try_for_each(|(origin, weight)| {
        weight.verify().map_err(|damage| Error::from(damage).at(origin).with_help("copy or export the model again"))
    })
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Model")
            .field("path", &self.0.pipeline.source.entrance())
            .field("inputs", &self.0.inputs)
            .field("outputs", &self.0.outputs)
            .finish()
    }
}
