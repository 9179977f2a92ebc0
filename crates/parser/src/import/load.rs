//! What TensorFlow does when it loads a model: it restores the checkpoint, then runs the init op.

use std::path::Path;
use std::sync::Arc;

use tfport_ir::{Builder, Diagnostic, Fold, Label, Result};
use tfport_proto::Message;
use tfport_proto::tensorflow::collection_def::Kind as Collection;
use tfport_proto::tensorflow::{AssetFileDef, GraphDef, MetaGraphDef, NodeDef};
use tfport_tensor::Tensor;

use super::Importer;
use super::evaluate::Evaluator;
use super::resources::{Files, World};
use super::val::Val;
use crate::files::{Kind, ModelFile};
use crate::flat::{Flat, Id, Role};
use crate::interface::{INIT_SIGNATURE, tensor_name};
use crate::lower;

impl<'m> Importer<'m> {
    /// Loads `file`. A variable or table that fails to load is only reported if an output needs it.
    /// Vocabulary files are looked for in `assets`, if that is given.
    pub fn new(file: &'m ModelFile, assets: Option<&Path>, folder: Arc<dyn Fold>) -> Result<Self> {
        let knew_of_rivals = file.companions.has_rival_vocabularies();
        let importer = Self::load(file, assets, folder.clone())?;
        // A table that was filled before its file's rival was seen may have the wrong one.
        if !knew_of_rivals && file.companions.has_rival_vocabularies() {
            return Self::load(file, assets, folder);
        }
        Ok(importer)
    }

    fn load(file: &'m ModelFile, assets: Option<&Path>, folder: Arc<dyn Fold>) -> Result<Self> {
        let graph = file.graph();
        let asset_folders = match (assets, &file.folder, file.kind) {
            (Some(folder), ..) => vec![folder.to_owned()],
            (None, None, _) | (None, _, Kind::Keras) => Vec::new(),
            (None, Some(folder), Kind::SavedModel) => vec![folder.join("assets")],
            (None, Some(folder), Kind::GraphDef | Kind::Checkpoint) => vec![folder.clone(), folder.join("assets")],
        };
        let asset_names = asset_defs(&file.meta)?.into_iter().map(|asset| asset.filename).collect();
        let companions = file.companions.clone();
        let files = Files { checkpoint_prefix: file.checkpoint.clone(), companions, asset_folders, asset_names };
        let mut importer = Self { file, flat: Flat::new(graph)?, world: World::new(files), folder };
        let restore = file.meta.saver_def.iter().map(|saver| saver.restore_op_name.as_str());
        importer.run_targets(restore.filter(|name| !name.is_empty()))?;
        match file.kind {
            Kind::SavedModel => {
                importer.adopt_saved_copies(graph);
                match init_op(&file.meta) {
                    Some(name) => importer.run_targets([name])?,
                    None => importer.run_collected_initialisers()?,
                }
            }
            Kind::GraphDef | Kind::Checkpoint | Kind::Keras => importer.run_table_initialisers(graph)?,
        }
        importer.world.loading = false;
        Ok(importer)
    }

    fn run_targets<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let find = |name| {
            let missing = || Diagnostic::file(&self.file.path, format_args!("its graph lacks the node `{name}`"));
            self.flat.find(Label::split(name).0).ok_or_else(missing)
        };
        let targets = names.into_iter().map(find).collect::<Result<Vec<_>>>()?;
        self.run(&targets)
    }

    /// `tf.saved_model.save` exports a Keras 3 variable twice: the signature reads one, and the checkpoint restores a
    /// copy that was initialised from it. `tf.saved_model.load` knows them to be one; a server finds the first unset.
    fn adopt_saved_copies(&mut self, graph: &GraphDef) {
        // TensorFlow 1 initialises different variables from each other, such as moving averages.
        let restore = self.file.meta.saver_def.as_ref().map(|saver| Label::split(&saver.restore_op_name).0);
        if !restore.and_then(|name| self.flat.find(name)).is_some_and(|id| self.flat.node(id).role == Role::Call) {
            return;
        }
        let mut handles = |def: &NodeDef| {
            let id = self.flat.find(&def.name)?;
            let [copy, value] = self.flat.edges(id).ok()?.inputs[..] else { return None };
            let original = *self.flat.edges(value.node).ok()?.inputs.first()?;
            (self.flat.op(value.node) == "ReadVariableOp").then_some([copy, original])
        };
        let assignments = graph.node.iter().filter(|def| def.op == "AssignVariableOp");
        let pairs: Vec<_> = assignments.filter_map(&mut handles).flatten().collect();
        let mut evaluator = Evaluator::new(&mut self.flat, &mut self.world, Builder::eager(self.folder.clone()));
        for pair in evaluator.evaluate(&pairs, &[]).chunks(2) {
            if let &[Val::Resource(copy), Val::Resource(original)] = pair
                && !self.world.has_value(original)
            {
                self.world.resources[original.0].initial = self.world.resources[copy.0].initial.clone();
            }
        }
    }

    /// tf.Transform saves its graphs with no init op, and runs the collection of table initialisers when it loads one.
    fn run_collected_initialisers(&mut self) -> Result<()> {
        let Some(Collection::NodeList(nodes)) = collection(&self.file.meta, "table_initializer") else { return Ok(()) };
        // The collection may still name nodes that were pruned from the graph.
        let targets: Vec<_> = nodes.value.iter().filter_map(|name| self.flat.find(Label::split(name).0)).collect();
        self.run(&targets)
    }

    /// A bare graph names no init op, so this does what `tf.tables_initializer` would.
    fn run_table_initialisers(&mut self, graph: &GraphDef) -> Result<()> {
        let mut targets = Vec::new();
        for def in graph.node.iter().filter(|def| lower::fills_table(&def.op)) {
            let Some(id) = self.flat.find(&def.name) else { continue };
            let table = self.flat.edges(id).ok().and_then(|edges| edges.inputs.first().copied());
            if table.is_some_and(|table| self.flat.op(table.node).starts_with("HashTable")) {
                targets.push(id);
            }
        }
        self.run(&targets)
    }

    fn run(&mut self, targets: &[Id]) -> Result<()> {
        let mut evaluator = Evaluator::new(&mut self.flat, &mut self.world, Builder::eager(self.folder.clone()));
        feed_assets(self.file, &mut evaluator)?;
        feed_checkpoint_name(self.file, &mut evaluator)?;
        evaluator.evaluate(&[], targets);
        evaluator.world.settle(&evaluator.builder);
        Ok(())
    }
}

/// Each asset replaces a tensor, which may hold a path from the machine that saved the model, with its name.
pub(super) fn feed_assets(file: &ModelFile, evaluator: &mut Evaluator<'_, '_>) -> Result<()> {
    for asset in asset_defs(&file.meta)? {
        if let Some(tensor) = asset.tensor_info.as_ref().and_then(tensor_name).and_then(|n| evaluator.flat.tensor(n)) {
            let name = evaluator.builder.constant(Tensor::strings(&[], [&asset.filename])?);
            evaluator.fed.insert(tensor, Val::Value(name));
        }
    }
    Ok(())
}

/// Recommenders Addons finds its tables' files from the checkpoint's path. Only the form of that matters here, since
/// files are looked for beside the model's own checkpoint.
fn feed_checkpoint_name(file: &ModelFile, evaluator: &mut Evaluator<'_, '_>) -> Result<()> {
    let saver = file.meta.saver_def.as_ref();
    if let Some(tensor) = saver.and_then(|saver| evaluator.flat.tensor(&saver.filename_tensor_name)) {
        let name = evaluator.builder.constant(Tensor::strings(&[], ["variables/variables"])?);
        evaluator.fed.insert(tensor, Val::Value(name));
    }
    Ok(())
}

fn collection<'m>(meta: &'m MetaGraphDef, name: &str) -> Option<&'m Collection> {
    meta.collection_def.get(name)?.kind.as_ref()
}

fn asset_defs(meta: &MetaGraphDef) -> Result<Vec<AssetFileDef>> {
    match collection(meta, "saved_model_assets") {
        Some(Collection::AnyList(packed)) if meta.asset_file_def.is_empty() => {
            let assets = packed.value.iter().map(|any| AssetFileDef::decode(any.value.clone()));
            assets.collect::<Result<_, _>>().map_err(|error| Diagnostic::new(error).context("the list of assets"))
        }
        _ => Ok(meta.asset_file_def.clone()),
    }
}

fn init_op(meta: &MetaGraphDef) -> Option<&str> {
    let from_signature =
        meta.signature_def.get(INIT_SIGNATURE).and_then(|def| tensor_name(def.outputs.values().next()?));
    from_signature.or_else(|| {
        ["saved_model_main_op", "legacy_init_op"].into_iter().find_map(|name| match collection(meta, name)? {
            Collection::NodeList(nodes) => nodes.value.first().map(String::as_str),
            _ => None,
        })
    })
}
