//! Keras's files, as the TensorFlow nodes that `tfport-keras` says their layers in.

use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tfport_files::folder_of;
use tfport_ir::{Builder, Diagnostic, Dim, Fold, Label, Result, Type};
use tfport_keras::{Shape, Typed, Typing};
use tfport_proto::tensorflow::{GraphDef, NodeDef};
use tfport_source::Signature;
use tfport_tensor::DType;

use crate::attrs::Attrs;
use crate::files::{Companions, Kind, ModelFile};
use crate::import::resources::{Files, World};
use crate::import::val::Val;
use crate::lower::{self, Failure, Lowering};

/// Reads the model at `path`, if that is a `.keras` or an `.h5` file by its content.
pub fn open(path: &Path, folder: Arc<dyn Fold>) -> Result<Option<ModelFile>> {
    let companions = Arc::new(Companions::default());
    let content = path.is_file().then(|| companions.files().read(path)).transpose()?;
    let Some(content) = content.filter(|content| tfport_keras::recognises(content)) else { return Ok(None) };
    let meta = tfport_keras::translate(path, &content, Box::new(ByLowering::new(folder)))?;
    Ok(Some(ModelFile {
        kind: Kind::Keras,
        meta,
        path: path.to_owned(),
        folder: Some(folder_of(path).to_owned()),
        checkpoint: None,
        tag_sets: Vec::new(),
        companions,
    }))
}

/// Puts the ports in the model's order, which is that of their nodes.
pub(crate) fn order_as_written(graph: &GraphDef, signature: &mut Signature) {
    let positions: FxHashMap<_, _> = graph.node.iter().enumerate().map(|(at, node)| (node.name.as_str(), at)).collect();
    for ports in [&mut signature.inputs, &mut signature.outputs] {
        ports.sort_by_key(|port| positions.get(Label::split(&port.tensor).0).copied());
    }
}

/// Types each node by lowering it into a graph that is then thrown away.
struct ByLowering {
    builder: Builder,
    world: World,
    vals: Vec<Val>,
}

impl ByLowering {
    fn new(folder: Arc<dyn Fold>) -> Self {
        let files = Files {
            checkpoint_prefix: None,
            companions: Arc::default(),
            asset_folders: Vec::new(),
            asset_names: Vec::new(),
        };
        Self { builder: Builder::new(folder), world: World::new(files), vals: Vec::new() }
    }

    fn typed(&mut self, val: Val) -> Option<Typed> {
        let Val::Value(value) = val else { return None };
        let ty = self.builder.ty(value);
        let shape = ty.shape.as_ref()?.iter().map(Dim::known).collect();
        self.vals.push(val);
        Some(Typed { id: self.vals.len() - 1, dtype: ty.dtype, shape })
    }
}

impl Typing for ByLowering {
    fn unknown(&mut self, dtype: DType, shape: Shape) -> Typed {
        let dims = shape.iter().map(|size| size.map_or_else(Dim::fresh, Dim::Known));
        let value = self.builder.input(&self.vals.len().to_string(), Type::tensor(dtype, dims));
        self.vals.push(Val::Value(value));
        Typed { id: self.vals.len() - 1, dtype, shape }
    }

    fn results(&mut self, node: &NodeDef, operands: &[usize]) -> Result<Vec<Typed>> {
        let operands: Vec<_> = operands.iter().map(|&id| self.vals[id].clone()).collect();
        let lowering = Lowering::new(&mut self.builder, &mut self.world, Attrs::new(node), &node.op, &operands);
        // The node is the layer's, and means nothing to the user.
        let of_op = |problem: &str| Diagnostic::new(format_args!("{}: {problem}", node.op));
        let results = lowering.run(lower::find(&node.op)?).map_err(|failure| match failure {
            Failure::Problem(problem) => of_op(problem.message()),
            Failure::Poisoned(_) => of_op("it needs a table or a variable"),
        })?;
        let typed: Option<Vec<_>> = results.into_iter().map(|val| self.typed(val)).collect();
        typed.ok_or_else(|| of_op("its result is no tensor, or has no known rank"))
    }
}
