//! A table as a value of a running graph.

use std::collections::BTreeMap;
use std::sync::Arc;

use tfport_ir::{Diagnostic, Table};
use tfport_tensor::Tensor;

use super::store::Store;
use crate::error::{KernelError, Result};
use crate::memory::Memory;

/// Shared contents, and on top of them the writes of this run, which a failure simply drops.
#[derive(Clone)]
pub(crate) struct TableVersion {
    store: Arc<Store>,
    /// `None` is a removal.
    writes: Arc<BTreeMap<Vec<u8>, Option<Vec<u8>>>>,
    size: usize,
}

impl TableVersion {
    pub(crate) fn build(table: &Table) -> Result<Self> {
        let fill = || {
            let mut store = Store::new(table.spec.clone(), table.shards.len())?;
            table.constants().try_for_each(|constant| constant.verify())?;
            for (index, shard) in table.shards.iter().enumerate() {
                store.import(index, &shard.keys.load()?, &shard.values.load()?, table.strict)?;
            }
            Ok(Self { size: store.size(), store: store.into(), writes: Arc::default() })
        };
        fill().map_err(|error: KernelError| KernelError::Located(Diagnostic::from(error).at(&table.origin)))
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    fn find(&self, key: &[u8]) -> Option<&[u8]> {
        self.writes.get(key).map_or_else(|| self.store.find(key), Option::as_deref)
    }

    pub(crate) fn lookup(&self, memory: &mut Memory, keys: &Tensor, default: &Tensor) -> Result<Tensor> {
        let find = |key: &[u8]| self.find(key);
        self.store.lookup(memory, keys, default, if self.writes.is_empty() { None } else { Some(&find) })
    }

    /// Inserts `keys`, or without `values` removes them.
    pub(crate) fn write(&mut self, memory: &mut Memory, keys: &Tensor, values: Option<&Tensor>) -> Result<()> {
        const ENTRY_OVERHEAD: usize = 128;
        let keys = self.store.keys(keys)?;
        let values = values.map(|values| self.store.values(&keys, values)).transpose()?;
        for index in 0..keys.count {
            let (key, value) = (keys.records.get(index), values.as_ref().map(|values| values.get(index).to_vec()));
            memory.admit(self.writes.len() + 1, ENTRY_OVERHEAD + key.len() + value.as_ref().map_or(0, Vec::len))?;
            self.size = self.size + usize::from(value.is_some()) - usize::from(self.find(key).is_some());
            Arc::make_mut(&mut self.writes).insert(key.to_vec(), value);
        }
        Ok(())
    }

    /// Moves the writes into the contents, which are copied first if the plan or another session shares them.
    /// Whatever happens, the table reads the same afterwards.
    pub(crate) fn settle(&mut self) -> Result<()> {
        if self.writes.is_empty() {
            return Ok(());
        }
        if Arc::get_mut(&mut self.store).is_none() {
            self.store = self.store.copy()?.into();
        }
        let store = Arc::get_mut(&mut self.store).expect("the contents were just made private");
        self.writes.iter().try_for_each(|(key, value)| store.write(key, value.as_deref()))?;
        self.writes = Arc::default();
        Ok(())
    }
}
