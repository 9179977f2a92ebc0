//! A brute-force index inside a model: the best rows of a constant, by their products with a query's vector.
//! Vespa is such an index itself, so the rows become its documents.

use std::io::Write;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_ir::matcher::Matcher;
use tfport_ir::op::Reduce;
use tfport_ir::{Builder, Fold, Graph, Op, Type, Value, ensure};
use tfport_model::{Error, Result};
use tfport_tensor::{DType, Tensor};
use tfport_vespa::Encoder;

/// The input that takes one row of the index. No input of a model has a space in its name.
pub(super) const CANDIDATE: &str = "the candidate";

pub(super) struct Index {
    query: Value,
    /// A row for each candidate.
    vectors: Tensor,
    /// What each is called.
    names: Vec<String>,
    /// How many the model gives.
    pub hits: usize,
}

impl Index {
    /// The index, if `output` is the best scores of one or the names of the best candidates.
    pub fn of(graph: &Graph, output: Value, folder: &dyn Fold) -> Result<Option<Self>> {
        let named = |x: Value| {
            let [names, positions] = graph.gathered_rows(graph.uncast(x)).ok()?;
            Some((graph.constant(names)?, graph.uncast(positions)))
        };
        let best = named(output).map_or(graph.uncast(output), |(_, positions)| positions);
        let Ok([scores, count]) = graph.operands(best, &Op::TopK) else { return Ok(None) };
        let product = graph.producer(scores);
        let Op::MatMul { transpose_a: false, transpose_b } = product.op else { return Ok(None) };
        let (Some(candidates), Some(hits)) = (graph.constant(product.inputs[1]), graph.int_of(count)) else {
            return Ok(None);
        };
        if candidates.shape().len() != 2
            || graph.ty(product.inputs[0]).sizes().is_none_or(|sizes| sizes.len() != 2 || sizes[0] != 1)
        {
            return Ok(None);
        }
        candidates.verify()?;
        let mut vectors = candidates.load()?;
        if !transpose_b {
            vectors = folder.fold(&Op::Transpose(vec![1, 0]), &[vectors])?.remove(0);
        }
        let rows = vectors.shape()[0];
        let mut all_names = [output].into_iter().chain(graph.output_values()).filter_map(named);
        let names = match all_names.find(|(names, positions)| *positions == best.sibling(1) && names.shape() == [rows])
        {
            Some((names, _)) => spelled(&names.load()?)?,
            None => (0..rows).map(|row| row.to_string()).collect(),
        };
        let index = Self { query: product.inputs[0], vectors, names, hits: hits as usize };
        index.require_distinct_names()?;
        Ok(Some(index))
    }

    fn vector(&self, row: usize) -> Tensor {
        let width = self.vectors.shape()[1];
        self.vectors.window(row * width, &[1, width])
    }

    fn require_distinct_names(&self) -> Result<()> {
        let mut rows = FxHashMap::default();
        for (row, name) in self.names.iter().enumerate() {
            let first = *rows.entry(name).or_insert(row);
            ensure!(
                self.vector(first) == self.vector(row),
                "two candidates are called {name:?}, and would be one document"
            );
        }
        Ok(())
    }

    /// The model's query side, times one more input: a candidate's vector. Its one output is called `key`.
    pub fn scoring_one(&self, graph: &Graph, key: &str, folder: &Arc<dyn Fold>) -> Result<Graph> {
        let mut b = Builder::new(folder.clone());
        let mut given = FxHashMap::default();
        for (name, value) in graph.inputs() {
            b.set_origin(graph.node(value.node).origin.clone());
            given.insert(*value, b.input(name, graph.ty(*value).clone()));
        }
        let candidate = b.input(CANDIDATE, Type::fixed(self.vectors.dtype(), self.vector(0).shape()));
        let query = b.copy(graph, &given, &[self.query], &mut |_, _| Ok(None))?[0];
        let score = b.mul(query, candidate).and_then(|products| b.reduce(Reduce::Sum, products, &[1], false))?;
        Ok(b.finish(vec![(key.into(), score)]))
    }

    /// A line for each candidate, as `vespa feed` takes them.
    pub fn write_feed(&self, schema: &str, field: &str, encoder: &Encoder, out: &mut dyn Write) -> Result<()> {
        let mut out = std::io::BufWriter::new(out);
        let mut cells = Vec::new();
        for (row, name) in self.names.iter().enumerate() {
            cells.clear();
            encoder
                .write_field(&self.vector(row), &mut cells)
                .map_err(|error| error.context(format_args!("candidate {name:?}")))?;
            let id = serde_json::Value::from(format!("id:{schema}:{schema}::{name}"));
            let cells = String::from_utf8_lossy(&cells);
            writeln!(out, "{{\"put\":{id},\"fields\":{{\"{field}\":{cells}}}}}").map_err(Error::new)?;
        }
        out.flush().map_err(Error::new)
    }
}

/// Strings or numbers as the last parts of document ids.
fn spelled(names: &Tensor) -> Result<Vec<String>> {
    let name = |at: usize| match str::from_utf8(names.element_bytes(at)) {
        _ if names.dtype() != DType::String => Ok(names.describe_element(at)),
        Ok(text) if !text.is_empty() && !text.contains(char::is_control) => Ok(text.to_owned()),
        _ => Err(Error::new(format_args!(
            "a document cannot be called {}, as candidate {at} is",
            names.describe_element(at)
        ))),
    };
    (0..names.len()).map(name).try_collect()
}
