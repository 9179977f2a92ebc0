//! The steps of a `tf.data` pipeline that call a function on each element.

use std::rc::Rc;

use tfport_ir::{Builder, Diagnostic, Result, bail, ensure};
use tfport_proto::tensorflow::NameAttrList;
use tfport_tensor::{DType, Tensor};

use super::control::Part;
use super::dataset::Dataset;
use super::evaluate::Evaluator;
use super::resources::World;
use super::val::{Val, Vals};
use crate::attrs::{Attrs, RawType};
use crate::flat::Id;
use crate::lower::Failure;

impl Evaluator<'_, '_> {
    /// A map or a flat map. Their other attributes only say how TensorFlow schedules the calls.
    pub(super) fn map_dataset(&mut self, id: Id, operands: &[Val]) -> Result<Vals, Failure> {
        if let Some(poison) = operands.iter().find_map(Val::poison) {
            return Err(Failure::Poisoned(poison));
        }
        Ok(Val::Dataset(Rc::new(self.mapped(id, operands)?)).one())
    }

    fn mapped(&mut self, id: Id, operands: &[Val]) -> Result<Dataset> {
        let attrs = Attrs::new(self.flat.node(id).def);
        let Some((Val::Dataset(source), others)) = operands.split_first() else { bail!("expected a dataset") };
        let captures = attrs.optional::<Vec<RawType>>("Targuments")?.unwrap_or_default().len();
        let captured = others.iter().take(captures).map(|val| self.constant_of(val)).collect::<Result<Vec<_>>>()?;
        let columns = source.tensors()?;
        let name = &attrs.required::<&NameAttrList>("f")?.name;
        let function = Part::from(&*self.flat.body(id, 0, name)?);
        let arguments = columns.len() + captured.len();
        ensure!(function.arguments.len() == arguments, "`{name}` does not take {arguments} arguments");
        if source.length == 0 {
            let dtypes: Vec<DType> = attrs.required("output_types")?;
            let empty = dtypes.into_iter().map(|dtype| Tensor::zeros(dtype, &[0]));
            return Dataset::of_rows(empty.collect::<Result<_, _>>()?);
        }
        let is_flat = self.flat.op(id) == "FlatMapDataset";
        let takes_columns = !is_flat && captured.is_empty() && self.is_elementwise(&function);

        // The calls get a world of their own, so that they leave nothing in the model's graph.
        let mut world = World::new(self.world.files.clone());
        let mut inner = Evaluator::new(self.flat, &mut world, Builder::eager(self.builder.folder()));
        if takes_columns {
            return Dataset::of_rows(inner.call_for_tensors(&function, columns)?);
        }
        if let ([entries], []) = (&columns[..], &captured[..])
            && !is_flat
            && entries.rank() == 1
            && let Some(split) = inner.sole_split(&function)
            && let Some(picked) = inner.pick_tokens(&function, split, entries)?
        {
            return Ok(picked);
        }
        let mut parts = Vec::new();
        for row in 0..source.length {
            let element = columns.iter().map(|column| column.take_rows(&[row])?.reshape(&column.shape()[1..]));
            let mut arguments = element.collect::<Result<Vec<_>, _>>()?;
            arguments.extend(captured.iter().cloned());
            let results = inner.call(&function, arguments)?;
            parts.push(match &results[..] {
                [Val::Dataset(part)] if is_flat => Dataset::clone(part),
                _ if is_flat => bail!("`{name}` must give a dataset"),
                components => inner.one_element(components)?,
            });
        }
        Dataset::joined(&parts)
    }

    /// Whether one call on whole columns does what a call on each element would. That is far quicker.
    fn is_elementwise(&mut self, function: &Part) -> bool {
        let Some(nodes) = self.nodes_of(function) else { return false };
        nodes.into_iter().all(|id| matches!(self.flat.op(id), "_Arg" | "Cast" | "Identity" | "NoOp" | "StringToNumber"))
    }

    /// The nodes that a call runs; `None` if one of them has an input that is not there.
    pub(super) fn nodes_of(&mut self, function: &Part) -> Option<Vec<Id>> {
        let mut pending: Vec<Id> = function.results.iter().map(|result| result.node).chain(function.done).collect();
        let mut seen = rustc_hash::FxHashSet::default();
        while let Some(id) = pending.pop() {
            if !seen.insert(id) {
                continue;
            }
            let edges = self.flat.edges(id).ok()?;
            pending.extend(edges.inputs.iter().map(|input| input.node).chain(edges.controls.iter().copied()));
        }
        Some(seen.into_iter().collect())
    }

    /// As [`Evaluator::call`], for a function that gives tensors.
    pub(super) fn call_for_tensors(&mut self, function: &Part, arguments: Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.call(function, arguments)?.iter().map(|val| self.constant_of(val)).collect()
    }

    /// Computes the function, in a new builder so that the constants of earlier calls are freed.
    fn call(&mut self, function: &Part, arguments: Vec<Tensor>) -> Result<Vec<Val>> {
        self.builder = Builder::eager(self.builder.folder());
        let arguments: Vec<_> = arguments.into_iter().map(|tensor| Val::Value(self.builder.constant(tensor))).collect();
        let results = self.run_part(function, &arguments);
        ensure!(self.world.resources.is_empty(), "a dataset that uses a variable or a table is not supported");
        let failures = results.iter().filter_map(Val::poison).chain(self.lost_checks.iter().copied());
        Diagnostic::all(self.world.poisons.problems(failures)).map_or(Ok(results), Err)
    }

    fn one_element(&self, components: &[Val]) -> Result<Dataset> {
        let row = |val| {
            let tensor = self.constant_of(val)?;
            Ok(tensor.reshape(&[&[1], tensor.shape()].concat())?)
        };
        Dataset::of_rows(components.iter().map(row).collect::<Result<_>>()?)
    }

    fn constant_of(&self, val: &Val) -> Result<Tensor> {
        if let Val::Value(value) = val
            && let Some(constant) = self.builder.as_constant(*value)
        {
            return Ok(constant.verify().and_then(|()| constant.load())?);
        }
        bail!("a dataset is supported only if it is made of constants and files")
    }
}
