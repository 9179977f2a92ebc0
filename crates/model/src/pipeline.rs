//! The stages that every model passes through.
//!
//! ```text
//! open ─▶ import ─▶ settle inputs ─┬─▶ lift ─▶ fuse ─▶ plan
//!                                  └─▶ drop assertions ─▶ lift ─▶ (fuse) ─▶ cut ─▶ emit
//! ```

use std::path::Path;
use std::sync::Arc;

use tfport_channels::ChannelSpec;
use tfport_feed::{Data, Feed};
use tfport_ir::{ErrorKind, Fold, Graph, Interface, Setting};
use tfport_passes::Unused;
use tfport_runtime::{Executor, Folder, Plan, Pool, Session, with_executor};
use tfport_source::{Import, Source};
use tfport_tensor::{DType, Tensor};

use crate::{Options, Result};

/// The one place that knows the kinds of model file. TensorFlow's come last, since they may have any name.
fn open_source(path: &Path, options: &Options) -> Result<Box<dyn Source>> {
    if ChannelSpec::recognises(path) {
        return Ok(Box::new(ChannelSpec::open(path)?));
    }
    if let Some(file) = tfport_parser::keras::open(path, Arc::new(Folder::new(options.limits)))? {
        return Ok(Box::new(file));
    }
    let mut file = tfport_parser::files::open(path, options.tags.as_deref())?;
    if let Some(signature) = &options.signature {
        file.offer_concrete_function(signature)?;
    }
    Ok(Box::new(file))
}

/// A model's files, and the options that they are read with.
pub struct Pipeline {
    pub source: Box<dyn Source>,
    pub options: Options,
    pub folder: Arc<dyn Fold>,
    pub executor: Arc<dyn Executor>,
}

impl Pipeline {
    pub fn open(path: &Path, options: &Options) -> Result<Self> {
        let source = open_source(path, options).map_err(|error| error.or_kind(ErrorKind::Model))?;
        Ok(Self::of(source, options))
    }

    pub(crate) fn of(source: Box<dyn Source>, options: &Options) -> Self {
        let executor = options.executor.clone().unwrap_or_else(|| Pool::shared());
        let folder = Arc::new(Folder::on(options.limits, executor.clone()));
        Self { source, options: options.clone(), folder, executor }
    }

    /// Does `work` with the model's executor.
    pub fn on_executor<T>(&self, work: impl FnOnce() -> T) -> T {
        with_executor(&*self.executor, work)
    }

    pub fn session(&self, plan: Arc<Plan>) -> Session {
        Session::on(plan, self.executor.clone())
    }

    /// Restores the checkpoint and fills the tables.
    pub fn importer(&self) -> Result<Box<dyn Import + '_>> {
        self.source.load(self.options.assets.as_deref(), self.folder.clone())
    }

    pub fn interface(&self, importer: &mut dyn Import) -> Result<Interface> {
        let mut interface = self.options.request()?.settle(self.source.signatures(), importer)?;
        for (name, text) in &self.options.values {
            let input = interface.input_mut(name)?;
            input.fixed = Some(fixed_value(&input.port, text).map_err(|error| error.context(Setting::Set))?);
        }
        Ok(interface)
    }

    /// A whole signature keeps the inputs that it does not use, so that its callers' feeds still fit. Parsed
    /// features have no such callers, and often include the labels.
    pub fn settle(&self, imported: &Graph, interface: &Interface) -> Result<Graph> {
        let unused = match (interface.declared, self.options.picks_outputs_only()) {
            (true, false) if !self.options.parsed => Unused::Keep,
            (true, true) => Unused::DropWithAssertions,
            (_, _) => Unused::Drop,
        };
        tfport_passes::settle_inputs(imported, &self.folder, unused, &|name| self.options.names_size(name))
    }

    pub fn plan(&self, graph: &Graph) -> Result<Plan> {
        let lifted = tfport_passes::lift(graph, &self.folder)?;
        let fused = tfport_passes::fuse_for_runtime(&lifted, &self.folder)?;
        log::debug!(target: "planned", "{fused}");
        Plan::new(&fused, self.options.limits)
    }

    /// The lifted graph without its assertions, for the targets that cannot fail a run.
    pub fn lift_for_target(&self, graph: &Graph) -> Result<Graph> {
        let unchecked = |graph: &Graph| match graph.has_effects() {
            true => graph.without_asserts(&self.folder),
            false => Ok(graph.clone()),
        };
        // A lift may leave an assertion in place of a node that could fail.
        unchecked(&tfport_passes::lift(&unchecked(graph)?, &self.folder)?)
    }

    pub fn fuse(&self, lifted: Graph) -> Result<Graph> {
        tfport_passes::fuse(&lifted, &self.folder)
    }
}

fn fixed_value(port: &tfport_ir::Port, text: &str) -> Result<Tensor> {
    let is_bare = port.dtype == DType::String && !text.starts_with(['[', '"']);
    let json = match text {
        _ if is_bare => serde_json::Value::from(text).to_string(),
        "True" | "False" => text.to_lowercase(),
        _ => text.into(),
    };
    let feed = Feed::from_value(Data::from_json(&format!("{{\"value\": {json}}}"))?)?;
    let mut named = Feed::new();
    named.insert(&port.name, feed.tensor("value", port.dtype).map_err(|error| error.context(&port.name))?);
    Ok(named.bind(std::slice::from_ref(port), &[])?.remove(0).expect("a required input is bound"))
}
