//! Variables and tables: what each held when the model was loaded, and what it holds at this point of a run.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tfport_files::Checkpoint;
use tfport_ir::{Builder, Diagnostic, Op, Origin, Result, TableSpec, Value};

use super::features::FeaturePart;
use super::val::{PoisonId, Poisons, Val};
use crate::files::Companions;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ResourceId(pub usize);

pub(crate) struct Resource {
    pub origin: Origin,
    pub kind: ResourceKind,
    /// An `Op::Const` or an `Op::Table`, once the checkpoint or an initialiser has given one.
    pub initial: Option<Result<Op, PoisonId>>,
}

pub(crate) enum ResourceKind {
    Variable,
    /// `frozen` tables are filled once, and never written again.
    Table {
        spec: Arc<TableSpec>,
        frozen: bool,
    },
}

/// The resources that were written on the way to the node being lowered, with their values now.
pub(crate) type Written = BTreeMap<ResourceId, Val>;

/// Where a model's weights and vocabularies are.
#[derive(Clone)]
pub(crate) struct Files {
    pub checkpoint_prefix: Option<PathBuf>,
    pub companions: Arc<Companions>,
    pub asset_folders: Vec<PathBuf>,
    /// The names that the model lists as assets.
    pub asset_names: Vec<String>,
}

impl Files {
    pub fn open_checkpoint(&self) -> Result<&Checkpoint> {
        let prefix = self.checkpoint_prefix.as_ref().ok_or_else(|| Diagnostic::new("the model has no checkpoint"))?;
        self.companions.checkpoint(prefix)
    }
}

/// All that outlives one node's lowering.
pub(crate) struct World {
    pub resources: Vec<Resource>,
    pub written: Written,
    /// Those of the written values that were then read.
    pub read_back: FxHashSet<(ResourceId, Value)>,
    pub poisons: Poisons,
    pub files: Files,
    /// Whether the checkpoint is being restored or an initialiser run.
    pub loading: bool,
    /// What the results of each node that parses Examples are, by the node's name.
    pub parsed: FxHashMap<Arc<str>, Vec<FeaturePart>>,
    identities: FxHashMap<(bool, Vec<u8>), ResourceId>,
}

impl World {
    pub fn new(files: Files) -> Self {
        let (resources, written, poisons, parsed, identities) = Default::default();
        Self { resources, written, read_back: FxHashSet::default(), poisons, files, loading: true, parsed, identities }
    }

    /// The resource with this identity, which is made if it is new.
    pub fn declare(&mut self, identity: Vec<u8>, resource: Resource) -> ResourceId {
        let is_table = matches!(resource.kind, ResourceKind::Table { .. });
        *self.identities.entry((is_table, identity)).or_insert_with(|| {
            self.resources.push(resource);
            ResourceId(self.resources.len() - 1)
        })
    }

    pub fn fail(&mut self, problem: Diagnostic) -> PoisonId {
        self.poisons.add(Some(problem), Vec::new())
    }

    pub fn has_value(&self, id: ResourceId) -> bool {
        self.written.contains_key(&id) || self.resources[id.0].initial.is_some()
    }

    /// What the resource holds now.
    pub fn read(&mut self, builder: &mut Builder, id: ResourceId) -> Result<Value, PoisonId> {
        match self.written.get(&id) {
            Some(Val::Value(value)) => {
                self.read_back.insert((id, *value));
                return Ok(*value);
            }
            Some(Val::Poison(poison)) => return Err(*poison),
            _ => {}
        }
        let Resource { origin, kind, initial } = &self.resources[id.0];
        let problem = match (initial, kind) {
            (Some(Ok(op)), _) => {
                let reader = builder.set_origin(origin.clone());
                let value = builder.emit(op.clone(), &[]);
                builder.set_origin(reader);
                return value.map_err(|problem| self.fail(problem));
            }
            (Some(Err(poison)), _) => return Err(*poison),
            (None, ResourceKind::Variable) if self.files.checkpoint_prefix.is_some() => {
                Diagnostic::new("the variable has no value").with_help(
                    "the checkpoint does not restore it: save the model again, \
                     with this variable among those that it tracks",
                )
            }
            (None, ResourceKind::Variable) => Diagnostic::new("the variable has no value")
                .with_help("a bare graph holds no weights: give the SavedModel or the checkpoint, or freeze the graph"),
            (None, ResourceKind::Table { .. }) => {
                Diagnostic::new("the table is never filled").with_help("export the model with its table initialiser")
            }
        };
        Err(self.fail(problem.at(origin)))
    }

    /// Makes what was written while loading the resources' initial values.
    pub fn settle(&mut self, builder: &Builder) {
        for (id, val) in std::mem::take(&mut self.written) {
            let initial = match val {
                Val::Poison(poison) => Err(poison),
                Val::Value(value) if matches!(builder.node(value).op, Op::Const(_) | Op::Table(_)) => {
                    Ok(builder.node(value).op.clone())
                }
                _ => {
                    let problem = Diagnostic::new("its initial value is random, or cannot be computed when loading")
                        .with_help("save its value in the checkpoint");
                    Err(self.fail(problem.at(&self.resources[id.0].origin)))
                }
            };
            self.resources[id.0].initial = Some(initial);
        }
    }
}
