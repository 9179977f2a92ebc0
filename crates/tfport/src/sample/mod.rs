//! Makes a valid feed from what the graph does with each input.
//!
//! Every ragged or sparse feature gets the same row lengths, which add up to the batch size. So all of them have as
//! many values as there are examples, and the parts of one feature agree without being matched up.

mod examples;
mod uses;
mod values;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_ir::{Dim, Graph, Port};
use tfport_tensor::{DType, Tensor};

use self::uses::{Part, Uses};
use self::values::Sampler;
use crate::{Error, Feed, Model, Outputs, Result};

/// The sizes to try for axes other than the batch: short sequences, then single steps, then images.
const INNER_SIZES: [usize; 4] = [5, 1, 32, 224];
/// What to try for integers whose meaning is not known: varied ones, and then the ones that suit lengths and masks.
const PLAIN_INTEGERS: [Option<i64>; 3] = [None, Some(1), Some(0)];
/// A sample with more elements than this is a mistake.
const MAX_ELEMENTS: usize = 1 << 30;

impl Model {
    /// A feed of `batch` examples on which the model runs: ids within their tables, known and unknown keys, row splits
    /// that fit their values, and Examples that parse. It is the same every time.
    pub fn sample(&self, batch: usize) -> Result<Outputs> {
        let graph = self.lifted(&mut Vec::new())?;
        let ports = graph.input_ports();
        let mut uses = graph.inputs().iter().map(|(_, value)| Uses::of(&graph, *value)).collect_vec();
        self.mark_parts(&ports, &mut uses);
        let mut first_failure = None;
        // Where all integers vary, ids do too.
        let choices = itertools::iproduct!(INNER_SIZES, [true, false], PLAIN_INTEGERS);
        for (inner, vary_ids, plain) in choices.filter(|&(_, vary_ids, plain)| vary_ids || plain.is_some()) {
            let attempt =
                attempt(&graph, &ports, &uses, Sampler::new(batch_size(&ports, &uses, batch), inner, plain, vary_ids));
            match attempt.and_then(|sample| self.session().run(&Feed::from(&sample)).map(|_| sample)) {
                Ok(sample) => return Ok(sample),
                Err(failure) => first_failure = first_failure.or(Some(failure)),
            }
        }
        let failure = first_failure.unwrap_or_else(|| Error::new("nothing was tried"));
        Err(failure
            .context("no valid feed could be made up")
            .with_help("give one with --feed, or state sizes with --shape"))
    }

    /// Adds what the user, or the shapes alone, say about ragged and sparse inputs.
    fn mark_parts(&self, ports: &[Port], uses: &mut [Uses<'_>]) {
        let options = &self.0.pipeline.options;
        let int64_shape = |port: &Port| port.shape.clone().filter(|_| port.dtype == DType::I64).unwrap_or_default();
        let rank_as_indices = |port: &Port| match &int64_shape(port)[..] {
            [Dim::Symbolic(_), rank] => rank.size(),
            _ => None,
        };
        let rank_as_shape = |port: &Port| int64_shape(port).iter().exactly_one().ok()?.size().filter(|&rank| rank > 1);
        for (port, uses) in ports.iter().zip(uses) {
            let is_free = uses.bound.is_none() && uses.tables.is_empty();
            let has_partner = |own: Option<usize>, other: &dyn Fn(&Port) -> Option<usize>| {
                is_free && own.is_some() && ports.iter().any(|port| other(port) == own)
            };
            if options.ragged.iter().any(|names| names[1..].contains(&port.name)) {
                uses.part = Some(Part::Splits);
            } else if options.sparse.iter().any(|[name, ..]| *name == port.name)
                || has_partner(rank_as_indices(port), &rank_as_shape)
            {
                uses.part = Some(Part::Indices);
            } else if options.sparse.iter().any(|[.., name]| *name == port.name)
                || has_partner(rank_as_shape(port), &rank_as_indices)
            {
                uses.part = Some(Part::Shape);
            }
        }
    }
}

/// A model whose batch size is fixed gets that one.
fn batch_size(ports: &[Port], uses: &[Uses<'_>], asked: usize) -> usize {
    let firsts = ports
        .iter()
        .zip(uses)
        .filter(|(_, uses)| uses.part.is_none())
        .filter_map(|(port, _)| port.shape.as_ref()?.first());
    firsts.map(Dim::size).collect::<Option<Vec<_>>>().and_then(|fixed| fixed.first().copied()).unwrap_or(asked)
}

fn attempt(graph: &Graph, ports: &[Port], uses: &[Uses<'_>], mut sampler: Sampler) -> Result<Outputs> {
    let mut sizes: FxHashMap<&Dim, usize> = FxHashMap::default();
    for (port, uses) in ports.iter().zip(uses) {
        if let Some(first) = port.shape.as_ref().and_then(|dims| dims.first()) {
            sizes.entry(first).or_insert(sampler.batch + usize::from(uses.part == Some(Part::Splits)));
        }
    }
    let mut tensors: Vec<(String, Tensor)> = Vec::new();
    for (port, uses) in ports.iter().zip(uses) {
        let size = |dim: &Dim| dim.size().or(sizes.get(dim).copied()).unwrap_or(sampler.inner);
        let shape = port.shape.as_ref().map_or(vec![sampler.batch], |dims| dims.iter().map(size).collect());
        tfport_ir::ensure!(tfport_tensor::element_count(&shape)? <= MAX_ELEMENTS, "`{}` would be {shape:?}", port.name);
        let tensor = match uses.parsers[..] {
            [] => sampler.tensor(port.dtype, &shape, uses)?,
            _ => examples::serialised(graph, &uses.parsers, &shape, &mut sampler)?,
        };
        tensors.push((port.name.clone(), tensor));
    }
    Ok(tensors.into_iter().collect())
}
