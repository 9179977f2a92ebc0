//! The sharded table, ragged gather and fixed embeddings.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError, RwLock};

use pyo3::prelude::*;
use tfport::{Channel, Error, Feature, FixedEmbeddings, RaggedTensor, ShardedTable, Slot, TableOptions, Tensor};

use crate::exception;
use crate::tensor::Array;

type Given<'py> = PyRef<'py, Array>;

#[pyclass(frozen)]
pub struct Table(RwLock<ShardedTable>);

impl Table {
    fn read<T: Send>(&self, py: Python<'_>, work: impl FnOnce(&ShardedTable) -> T + Send) -> T {
        py.detach(|| work(&self.0.read().unwrap_or_else(PoisonError::into_inner)))
    }

    fn write<T: Send>(&self, py: Python<'_>, work: impl FnOnce(&mut ShardedTable) -> T + Send) -> T {
        py.detach(|| work(&mut self.0.write().unwrap_or_else(PoisonError::into_inner)))
    }
}

#[pymethods]
impl Table {
    #[new]
    fn new(
        empty_key: &Array,
        default: &Array,
        deleted_key: Option<Given<'_>>,
        shards: usize,
        buckets: usize,
        name: String,
    ) -> PyResult<Self> {
        let options = TableOptions::new(empty_key.tensor.clone(), default.tensor.clone())
            .shards(shards)
            .buckets(buckets)
            .name(name);
        let options = deleted_key.iter().fold(options, |options, key| options.deleted_key(key.tensor.clone()));
        Ok(Self(ShardedTable::new(options).map_err(exception)?.into()))
    }

    fn size(&self, py: Python<'_>) -> usize {
        self.read(py, ShardedTable::size)
    }

    fn insert(&self, py: Python<'_>, keys: &Array, values: &Array) -> PyResult<()> {
        self.write(py, |table| table.insert(&keys.tensor, &values.tensor)).map_err(exception)
    }

    fn lookup(&self, py: Python<'_>, keys: &Array) -> PyResult<Array> {
        Ok(Array::result(self.read(py, |table| table.lookup(&keys.tensor)).map_err(exception)?, 0))
    }

    fn export_sharded(&self, py: Python<'_>) -> PyResult<Vec<(String, Array, Array)>> {
        let shards = self.read(py, ShardedTable::export_sharded).map_err(exception)?;
        Ok(shards
            .into_iter()
            .map(|shard| (shard.name, Array::result(shard.keys, 0), Array::result(shard.values, 0)))
            .collect())
    }

    fn import_sharded(&self, py: Python<'_>, shards: Vec<(Given<'_>, Given<'_>)>) -> PyResult<()> {
        let shards: Vec<_> = shards.iter().map(|(keys, values)| (keys.tensor.clone(), values.tensor.clone())).collect();
        self.write(py, |table| table.import_sharded(&shards)).map_err(exception)
    }
}

/// The result's splits, and last its values.
#[pyfunction]
pub fn ragged_gather(py: Python<'_>, splits: Vec<Given<'_>>, values: &Array, indices: &Array) -> PyResult<Vec<Array>> {
    let splits = splits.iter().map(|level| level.tensor.clone()).collect();
    let gathered =
        py.detach(|| RaggedTensor::new(splits, values.tensor.clone())?.gather(&indices.tensor)).map_err(exception)?;
    let parts: Vec<_> = gathered.splits().iter().chain([gathered.values()]).cloned().collect();
    drop(gathered);
    Ok(parts.into_iter().map(|part| Array::result(part, 0)).collect())
}

#[pyclass(frozen)]
pub struct Embeddings {
    embeddings: Mutex<FixedEmbeddings>,
    /// Per channel its slots and, if it is embedded, its dimension.
    shapes: Vec<(usize, Option<usize>)>,
}

#[pymethods]
impl Embeddings {
    /// A channel is its name, its size, and if it is embedded its matrix's shape.
    #[new]
    fn new(
        component: &str,
        channels: Vec<(String, usize, Option<[usize; 2]>)>,
        variables: HashMap<String, Given<'_>>,
    ) -> PyResult<Self> {
        let shapes = channels.iter().map(|(_, size, matrix)| (*size, matrix.map(|[_, columns]| columns))).collect();
        let channel = |(name, size, matrix): (String, usize, Option<[usize; 2]>)| match matrix {
            Some([rows, columns]) => Channel::embedded(name, size, rows, columns),
            None => Channel::ids(name, size),
        };
        let channels: Vec<_> = channels.into_iter().map(channel).collect();
        let embeddings =
            FixedEmbeddings::new(component, &channels, |name| variables.get(name).map(|array| array.tensor.clone()));
        Ok(Self { embeddings: embeddings.map_err(exception)?.into(), shapes })
    }

    /// From each channel's slots, ids and weights to its result.
    fn embed(&self, py: Python<'_>, features: Vec<[Given<'_>; 3]>) -> PyResult<Vec<Array>> {
        let features: Vec<_> = features.iter().map(|parts| parts.each_ref().map(|part| part.tensor.clone())).collect();
        let results = py.detach(|| self.embed_tensors(&features)).map_err(exception)?;
        Ok(results.into_iter().map(|tensor| Array::result(tensor, 0)).collect())
    }
}

impl Embeddings {
    fn embed_tensors(&self, features: &[[Tensor; 3]]) -> tfport::Result<Vec<Tensor>> {
        let features: Vec<_> = features.iter().map(zip_features).collect::<tfport::Result<_>>()?;
        let mut embeddings = self.embeddings.lock().unwrap_or_else(PoisonError::into_inner);
        let mut slots = embeddings.embed(&features.iter().map(Vec::as_slice).collect::<Vec<_>>())?.iter();
        let channel = |&(size, columns): &(usize, Option<usize>)| {
            let (mut floats, mut ids) = (Vec::new(), Vec::new());
            slots.by_ref().take(size).for_each(|slot| match slot {
                Slot::Embedding(row) => floats.extend_from_slice(row),
                Slot::Id(id) => ids.push(id),
            });
            Ok(columns.map_or(Ok(Tensor::vector(ids)), |columns| Tensor::new(&[size, columns], floats))?)
        };
        self.shapes.iter().map(channel).collect()
    }
}

fn zip_features([slots, ids, weights]: &[Tensor; 3]) -> tfport::Result<Vec<Feature>> {
    if slots.shape() != ids.shape() || slots.shape() != weights.shape() {
        return Err(Error::new("a channel needs as many slots as ids and weights"));
    }
    let parts = slots.as_slice()?.iter().zip(ids.as_slice()?).zip(weights.as_slice()?);
    Ok(parts.map(|((&slot, &id), &weight)| Feature::new(slot, id, weight)).collect())
}
