//! What a model needs from a log, and where the log may be cut.

use itertools::Itertools;
use tfport_convert::{Manifest, Rows};
use tfport_ir::op::Feature;
use tfport_ir::{Diagnostic, Dim, Graph, Op, Port, Result, Value};
use tfport_model::{Feed, Model, Size};
use tfport_passes::Unused;
use tfport_passes::unbatch::{Batching, Part, input_parts};
use tfport_tensor::Tensor;

use crate::log::Traffic;

/// A batch has as many rows as keep its widest tensor to about this many elements.
const BATCH_ELEMENTS: usize = 1 << 19;
const MIN_ROWS: usize = 16;
const MAX_ROWS: usize = 8192;

/// Where a log may be cut without changing an answer.
#[derive(Debug, Clone)]
pub enum Cuts {
    Anywhere,
    /// The model takes exactly one row.
    EachRow,
    /// With the reason.
    Nowhere(Diagnostic),
}

/// A model's inputs, as a log has to fill them.
#[derive(Debug, Clone)]
pub struct Wants {
    pub(crate) inputs: Vec<Input>,
    /// The inputs that nothing reads.
    pub(crate) unused: Vec<String>,
    /// Where the log may be cut.
    pub cuts: Cuts,
    /// The most rows of a batch.
    pub batch_rows: usize,
    /// The outputs that are the same for all rows.
    pub(crate) shared_outputs: Vec<String>,
}

#[derive(Debug, Clone)]
pub(crate) struct Input {
    pub port: Port,
    pub part: Part,
    /// What the model parses from it, if it takes serialised Examples.
    pub features: Vec<Feature>,
    /// For a sparse feature's shape: whether an answer may depend on how long the longest row is.
    pub width_matters: bool,
}

impl Input {
    fn plain(port: &Port) -> Self {
        let has_rows = port.shape.as_ref().is_none_or(|dims| dims.first().is_some_and(|rows| rows.size().is_none()));
        let part = if has_rows { Part::Examples } else { Part::Shared };
        Self { port: port.clone(), part, features: Vec::new(), width_matters: true }
    }

    fn first_size(&self) -> Option<Option<usize>> {
        self.port.shape.as_ref().map_or(Some(None), |dims| dims.first().map(Dim::size))
    }
}

impl Wants {
    /// As [`Wants::of_model`], but a plain feed is one batch and needs no analysis.
    pub fn for_traffic(model: &Model, traffic: &Traffic) -> Self {
        match traffic {
            Traffic::Feed(_) => Self::of_ports(model),
            Traffic::Log(_) => Self::of_model(model),
        }
    }

    fn of_ports(model: &Model) -> Self {
        let (needed, unused): (Vec<_>, Vec<_>) = model.ports().iter().partition(|port| model.needs_input(&port.name));
        Self {
            inputs: needed.into_iter().map(Input::plain).collect(),
            unused: unused.into_iter().map(|port| port.name.clone()).collect(),
            cuts: Cuts::Nowhere(Diagnostic::new("the feed is one batch")),
            batch_rows: MAX_ROWS,
            shared_outputs: Vec::new(),
        }
    }

    /// Analyses a model.
    pub fn of_model(model: &Model) -> Self {
        let mut wants = Self::of_ports(model);
        wants.find_parts_by_name();
        let proof = wants.analyse(model);
        let takes_one_row = wants.inputs.iter().filter_map(Input::first_size).all_equal_value() == Ok(Some(1));
        wants.cuts = match proof {
            _ if model.graph().is_ok() && model.may_have_state() => {
                Cuts::Nowhere(Diagnostic::new("the model has state"))
            }
            _ if takes_one_row => Cuts::EachRow,
            Err(reason) => Cuts::Nowhere(reason.split().remove(0)),
            Ok(()) if wants.inputs.iter().all(|input| input.part == Part::Shared) => {
                Cuts::Nowhere(Diagnostic::new("the model takes a fixed number of rows"))
            }
            Ok(()) => Cuts::Anywhere,
        };
        if !matches!(wants.cuts, Cuts::Anywhere) {
            wants.shared_outputs.clear();
        }
        wants
    }

    /// Fails unless each row's answer is proven to depend on that row alone.
    fn analyse(&mut self, model: &Model) -> Result<()> {
        let folder = &model.pipeline().folder;
        let composites = &model.interface().composites;
        let needed = tfport_passes::settle_inputs(model.graph()?, folder, Unused::Drop, &|_| false)?;
        let graph = tfport_passes::lift(&needed, folder)?;
        self.batch_rows = batch_rows(&graph);
        for input in &mut self.inputs {
            let Some((_, value)) = graph.inputs().iter().find(|(name, _)| *name == input.port.name) else { continue };
            input.features = parsed_features(&graph, *value);
        }
        let batching = Batching::of(&graph, composites, folder);
        match &batching {
            Ok(batching) => self.set_parts(&graph, batching.parts()),
            Err(_) => self.set_parts(&graph, &input_parts(&graph, composites, folder)?),
        }
        let batching = batching?;
        tfport_ir::ensure!(!batching.needs_entries(), "an empty list's answer may depend on the longest in its batch");
        for (axis, (name, _)) in batching.output_axes()?.into_iter().zip(graph.outputs()) {
            match axis {
                Some(0) => {}
                Some(axis) => tfport_ir::bail!("output `{name}` has the examples on its axis {axis}"),
                None => self.shared_outputs.push(name.clone()),
            }
        }
        Ok(())
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.inputs.iter().position(|input| input.port.name == name)
    }

    fn set_parts(&mut self, graph: &Graph, parts: &[Part]) {
        let own = graph.inputs().iter().map(|(name, _)| self.position(name)).collect_vec();
        for ((&part, position), (_, value)) in parts.iter().zip(&own).zip(graph.inputs()) {
            let Some(input) = position.map(|position| &mut self.inputs[position]) else { continue };
            input.part = match part {
                Part::Values(owner) => own[owner].map_or(input.part, Part::Values),
                Part::Shape(owner) => own[owner].map_or(input.part, Part::Shape),
                // The names say more than the use of a feature that is only partly read.
                Part::Shared | Part::Examples => input.part,
                Part::Splits | Part::Lengths | Part::Indices => part,
            };
            input.width_matters = matches!(input.part, Part::Shape(_)) && width_matters(graph, *value);
        }
        // The lengths of rows that the caller pads are a column like any other.
        for position in 0..self.inputs.len() {
            let has_values = self.inputs.iter().any(|input| input.part == Part::Values(position));
            if self.inputs[position].part == Part::Lengths && !has_values {
                self.inputs[position].part = Part::Examples;
            }
        }
    }

    /// The names that parsed features get.
    fn find_parts_by_name(&mut self) {
        for values in 0..self.inputs.len() {
            let Some(key) = self.inputs[values].port.name.strip_suffix("/values") else { continue };
            let [splits, indices, shape] =
                ["row_splits", "indices", "dense_shape"].map(|part| self.position(&format!("{key}/{part}")));
            let Some(owner) = splits.or(indices) else { continue };
            self.inputs[owner].part = if splits.is_some() { Part::Splits } else { Part::Indices };
            self.inputs[values].part = Part::Values(owner);
            shape.into_iter().for_each(|shape| self.inputs[shape].part = Part::Shape(owner));
        }
    }

    /// What a manifest and its preprocessing say. Of an ONNX file itself nothing is known, so whoever runs one has to
    /// see that it keeps its rows apart.
    pub fn of_manifest(manifest: &Manifest) -> Result<Self> {
        let document = manifest.document();
        let guarded = document.guards.iter().flat_map(|guards| &guards.inputs);
        let entries = document.source.inputs.iter().chain(guarded).unique_by(|(name, _)| *name).collect_vec();
        let mut wants = Self {
            inputs: entries.iter().map(|(name, entry)| Input::plain(&entry.port(name))).collect(),
            unused: document.source.ignored.clone(),
            cuts: Cuts::Anywhere,
            batch_rows: MAX_ROWS / 4,
            shared_outputs: Vec::new(),
        };
        wants.find_parts_by_name();
        if let Some(inner) = manifest.preprocessor()?.map(Self::of_model) {
            let outer =
                |input: &Input| entries.iter().position(|(_, entry)| entry.tensor.as_ref() == Some(&input.port.name));
            for input in &inner.inputs {
                let Some(own) = outer(input).map(|position| &mut wants.inputs[position]) else { continue };
                own.features.clone_from(&input.features);
                own.part = match input.part {
                    Part::Values(owner) => outer(&inner.inputs[owner]).map_or(own.part, Part::Values),
                    Part::Shape(owner) => outer(&inner.inputs[owner]).map_or(own.part, Part::Shape),
                    Part::Shared | Part::Examples => own.part,
                    Part::Splits | Part::Lengths | Part::Indices => input.part,
                };
            }
        }
        for (position, (_, entry)) in entries.iter().enumerate() {
            let part = match &entry.vespa.rows {
                None => None,
                Some(Rows::Examples) => Some(Part::Examples),
                Some(Rows::Splits) => Some(Part::Splits),
                Some(Rows::Lengths) => Some(Part::Lengths),
                Some(Rows::Indices) => Some(Part::Indices),
                Some(Rows::ValuesOf(owner)) => wants.position(owner).map(Part::Values),
                Some(Rows::ShapeOf(owner)) => wants.position(owner).map(Part::Shape),
            };
            wants.inputs[position].part = part.unwrap_or(wants.inputs[position].part);
        }
        if wants.inputs.iter().all(|input| input.part == Part::Shared) {
            let takes_one_row = wants.inputs.iter().filter_map(Input::first_size).all(|size| size == Some(1));
            let fixed = Diagnostic::new("the model takes a fixed number of rows");
            wants.cuts = if takes_one_row { Cuts::EachRow } else { Cuts::Nowhere(fixed) };
        }
        Ok(wants)
    }

    /// For a converted model: takes what its `original` says of the inputs that both have.
    #[must_use]
    pub fn informed_by(mut self, original: &Self) -> Self {
        for theirs in &original.inputs {
            if let Some(own) = self.position(&theirs.port.name).filter(|&own| self.inputs[own].features.is_empty()) {
                self.inputs[own].features.clone_from(&theirs.features);
            }
            let owner = |owner: usize| self.position(&original.inputs[owner].port.name);
            let part = match theirs.part {
                Part::Values(of) => owner(of).map(Part::Values),
                Part::Shape(of) => owner(of).map(Part::Shape),
                Part::Shared | Part::Examples => None,
                Part::Splits | Part::Lengths | Part::Indices => Some(theirs.part),
            };
            if let (Some(own), Some(part)) = (self.position(&theirs.port.name), part) {
                self.inputs[own].part = part;
                self.inputs[own].width_matters = theirs.width_matters;
            }
        }
        self
    }

    /// The first few rows of a feed that a log gave, if it has more.
    pub fn first_rows(&self, feed: &Feed, rows: usize) -> Result<Option<Feed>> {
        let value = |input: &Input| feed.tensor(&input.port.name, input.port.dtype);
        let values: Vec<_> = self.inputs.iter().map(value).try_collect()?;
        // How many leading rows of a feature's values belong to these examples.
        let entries = |owner: usize| {
            let numbers = values[owner].to_i64s().ok()?;
            Some(match self.inputs[owner].part {
                Part::Splits => *numbers.get(rows)? as usize,
                Part::Lengths => numbers.get(..rows)?.iter().sum::<i64>() as usize,
                _ => numbers.iter().step_by(*values[owner].shape().get(1)?).filter(|&&row| row < rows as i64).count(),
            })
        };
        let part = |(position, (input, value)): (usize, (&Input, &Tensor))| {
            let count = match input.part {
                Part::Shared => return Some(value.clone()),
                Part::Shape(_) => {
                    let sizes = value.to_i64s().ok().filter(|sizes| sizes[0] > rows as i64)?;
                    return Some(Tensor::vector([&[rows as i64], &sizes[1..]].concat()));
                }
                Part::Examples | Part::Lengths => rows,
                Part::Splits => rows + 1,
                Part::Indices => entries(position)?,
                Part::Values(owner) => entries(owner)?,
            };
            (count <= value.shape()[0]).then(|| value.window(0, &[&[count], &value.shape()[1..]].concat()))
        };
        let parts = self.inputs.iter().zip(&values).enumerate().map(part);
        Ok(self.inputs.iter().zip(parts).map(|(input, part)| Some((&input.port.name, part?))).collect())
    }

    /// How many levels of lists each of the model's outputs has in a table. Fails unless the log may be cut.
    pub fn list_depths(&self, model: &Model) -> Result<Vec<usize>> {
        if let Cuts::Nowhere(reason) = &self.cuts {
            return Err(reason.clone().context("the rows cannot be scored in pieces"));
        }
        let depth = |port: &tfport_model::Port| match port.shape() {
            None => Err(Diagnostic::needing_sizes(format_args!("the rank of output `{}`", port.name()))),
            Some(sizes) if self.shared_outputs.iter().any(|name| name == port.name()) => Ok(sizes.len()),
            Some([_, Size::Fixed(1)]) => Ok(0),
            Some(sizes) => Ok(sizes.len().saturating_sub(1)),
        };
        model.outputs().iter().map(depth).collect()
    }

    /// Whether every input has one row for each of the log's, or is the same for all.
    pub fn is_dense(&self) -> bool {
        self.inputs.iter().all(|input| matches!(input.part, Part::Examples | Part::Shared))
    }
}

fn batch_rows(graph: &Graph) -> usize {
    let shapes = graph.nodes().flat_map(|(_, node)| &node.types).filter_map(|ty| ty.shape.as_ref());
    let batched = shapes.filter(|dims| dims.iter().any(|dim| dim.size().is_none()));
    let widest = batched.map(|dims| dims.iter().filter_map(Dim::size).fold(1, usize::saturating_mul)).max();
    (BATCH_ELEMENTS / widest.unwrap_or(1).max(1)).clamp(MIN_ROWS, MAX_ROWS)
}

fn parsed_features(graph: &Graph, input: Value) -> Vec<Feature> {
    let is_input = |mut value: Value| {
        while graph.node(value.node).op.only_reshapes() {
            value = graph.node(value.node).inputs[0];
        }
        value == input
    };
    let parsers = graph.nodes().filter_map(|(_, node)| {
        if let Op::ParseExample(features) = &node.op { is_input(node.inputs[0]).then_some(features) } else { None }
    });
    parsers.flat_map(|features| features.iter()).unique_by(|feature| &feature.key).cloned().collect()
}

/// Whether a sparse feature may be made dense, or its shape be used as a number.
fn width_matters(graph: &Graph, shape: Value) -> bool {
    let from_shape = graph.descendants(|id, _| id == shape.node);
    let from_others = graph.descendants(|id, node| id != shape.node && matches!(node.op, Op::Input(_)));
    graph.nodes().filter(|(id, _)| from_shape[id.index()]).any(|(id, node)| {
        let reads_shape_alone = node.inputs.iter().any(|x| from_shape[x.node.index()] && !from_others[x.node.index()]);
        let makes_rows = matches!(node.op, Op::SparseToDense { .. } | Op::ScatterNd(_) | Op::RaggedToDense);
        let is_number = !from_others[id.index()] && node.types.iter().any(|ty| ty.dtype.is_float());
        makes_rows && reads_shape_alone || is_number || !node.op.bodies().is_empty()
    })
}
