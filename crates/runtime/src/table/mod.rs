//! The sharded dense hash table.

mod records;
mod search;
mod shard;
mod store;
mod version;

use std::fmt;

use tfport_ir::TableSpec;
use tfport_tensor::{DType, Tensor};
pub(crate) use version::TableVersion;

use self::records::{Records, assemble};
use self::store::Store;
use crate::error::{RunError, ensure};
use crate::kernels::hash::hash64;
use crate::memory::Memory;

/// How a [`ShardedTable`] is set up.
#[derive(Debug, Clone)]
#[must_use]
pub struct TableOptions {
    name: String,
    shards: usize,
    buckets: usize,
    reserved: Vec<Tensor>,
    default: Tensor,
}

impl TableOptions {
    /// One shard of 131,072 buckets. `empty_key` marks unused buckets, and `default` answers for missing keys. Each is
    /// a scalar or a vector, and gives the type and shape of all keys or values.
    pub fn new(empty_key: Tensor, default: Tensor) -> Self {
        Self { name: "table".into(), shards: 1, buckets: 1 << 17, reserved: vec![empty_key], default }
    }

    /// Shards are called `NAME-i-of-N`, counted from 1.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// More than one shard needs int64 keys.
    pub fn shards(self, shards: usize) -> Self {
        Self { shards, ..self }
    }

    /// The least number of buckets in an exported shard, a power of two. Unused buckets take no memory.
    pub fn buckets(self, buckets: usize) -> Self {
        Self { buckets, ..self }
    }

    /// The key that marks removed entries in saved buckets.
    pub fn deleted_key(mut self, key: Tensor) -> Self {
        self.reserved.splice(1.., [key]);
        self
    }
}

/// Hash tables behind one interface. A key's shard is `floormod(abs(key), N)`; a vector key uses its first element.
///
/// ```
/// use tfport_runtime::{ShardedTable, TableOptions, Tensor};
///
/// let mut table = ShardedTable::new(TableOptions::new(Tensor::scalar(0i64), Tensor::scalar(-1i64)).shards(3))?;
/// table.insert(&Tensor::vector(vec![11i64, 12, 13]), &Tensor::vector(vec![0i64, 1, 2]))?;
/// assert_eq!(table.size(), 3);
/// assert_eq!(table.lookup(&Tensor::vector(vec![11i64, 12, 14]))?.as_slice::<i64>()?, [0, 1, -1]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct ShardedTable {
    options: TableOptions,
    store: Store,
}

/// Every bucket of one shard, as a TensorFlow checkpoint holds them.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShardExport {
    /// `NAME-i-of-N`
    pub name: String,
    /// `[buckets, key length]`. An unused bucket has the empty key.
    pub keys: Tensor,
    /// `[buckets, value length]`. An unused bucket has zeros.
    pub values: Tensor,
}

impl ShardedTable {
    /// An empty table. Keys are int32, int64 or strings.
    pub fn new(options: TableOptions) -> Result<Self, RunError> {
        const MOST_SHARDS: usize = 1 << 20;
        let TableOptions { reserved, default, buckets, shards, .. } = &options;
        let (key, key_shape) = (reserved[0].dtype(), reserved[0].shape().to_vec());
        ensure!(matches!(key, DType::I32 | DType::I64 | DType::String), "keys are int32, int64 or strings, not {key}");
        ensure!(
            key_shape.len() <= 1 && default.rank() <= 1,
            "the empty key and the default must be scalars or vectors"
        );
        ensure!(reserved.get(1) != Some(&reserved[0]), "the empty key and the deleted key must differ");
        ensure!(buckets.is_power_of_two(), "the number of buckets must be a power of two, not {buckets}");
        ensure!(*shards <= MOST_SHARDS, "a table has at most {MOST_SHARDS} shards, not {shards}");
        let (value, value_shape) = (default.dtype(), default.shape().to_vec());
        let spec = TableSpec { key, key_shape, value, value_shape, reserved: reserved.clone() };
        Ok(Self { store: Store::new(spec.into(), *shards)?, options })
    }

    /// The number of keys.
    pub fn size(&self) -> usize {
        self.store.size()
    }

    fn check_rank(&self, keys: &Tensor) -> Result<(), RunError> {
        let rank = self.store.spec.key_shape.len() + 1;
        ensure!(keys.rank() == rank, "the keys must have rank {rank}, not shape {:?}", keys.shape());
        Ok(())
    }

    /// Sets a value for each key; the last of equal keys wins. Arguments that are refused change nothing.
    pub fn insert(&mut self, keys: &Tensor, values: &Tensor) -> Result<(), RunError> {
        self.check_rank(keys)?;
        let keys = self.store.keys(keys)?;
        let values = self.store.values(&keys, values)?;
        Ok((0..keys.count).try_for_each(|index| self.store.write(keys.records.get(index), Some(values.get(index))))?)
    }

    /// The value of each key, or the default, in the order of the keys.
    pub fn lookup(&self, keys: &Tensor) -> Result<Tensor, RunError> {
        self.check_rank(keys)?;
        Ok(self.store.lookup(&mut Memory::new(usize::MAX), keys, &self.options.default, None)?)
    }

    /// Replaces the contents by the keys and values of each shard's buckets. Empty and deleted buckets are skipped.
    pub fn import_sharded(&mut self, shards: &[(Tensor, Tensor)]) -> Result<(), RunError> {
        let count = self.options.shards;
        ensure!(shards.len() == count, "the table has {count} shards, not {}", shards.len());
        let mut store = Store::new(self.store.spec.clone(), count)?;
        for (index, (keys, values)) in shards.iter().enumerate() {
            store.import(index, keys, values, false)?;
        }
        self.store = store;
        Ok(())
    }

    /// Every shard's buckets, empty ones included, with each key where TensorFlow would look for it.
    pub fn export_sharded(&self) -> Result<Vec<ShardExport>, RunError> {
        (0..self.options.shards).map(|index| self.export(index)).collect()
    }

    fn export(&self, index: usize) -> Result<ShardExport, RunError> {
        let (spec, shard, memory) =
            (&self.store.spec, &self.store.shards[index], &mut Memory::new(crate::Limits::default().memory));
        let (key_length, value_length) = (self.store.key_length(), self.store.value_length());
        // TensorFlow keeps a fifth of its buckets unused.
        let buckets = self.options.buckets.max((shard.size * 5).div_ceil(4).next_power_of_two());
        memory.admit(buckets, 4 * size_of::<&[u8]>())?;
        let zeros = Tensor::zeros(spec.value, &spec.value_shape)?;
        let (empty, zeros) = (Records::new(&spec.reserved[0], key_length, 1), Records::new(&zeros, value_length, 1));
        let (mut keys, mut values) = (vec![empty.get(0); buckets], vec![zeros.get(0); buckets]);
        let (live_keys, live_values): (Vec<_>, Vec<_>) = shard.entries().into_iter().unzip();
        let typed = assemble(memory, spec.key, &[shard.size, key_length], key_length, &live_keys)?;
        for (row, hash) in bucket_hashes(&typed, key_length)?.into_iter().enumerate() {
            let (mut at, mut probes) = (hash as usize & (buckets - 1), 0);
            while keys[at] != empty.get(0) {
                probes += 1;
                at = (at + probes) & (buckets - 1);
            }
            (keys[at], values[at]) = (live_keys[row], live_values[row]);
        }
        Ok(ShardExport {
            name: format!("{}-{}-of-{}", self.options.name, index + 1, self.options.shards),
            keys: assemble(memory, spec.key, &[buckets, key_length], key_length, &keys)?,
            values: assemble(memory, spec.value, &[buckets, value_length], value_length, &values)?,
        })
    }
}

/// Where TensorFlow's dense table starts to probe for each key.
fn bucket_hashes(keys: &Tensor, length: usize) -> Result<Vec<u64>, RunError> {
    let elements: Vec<u64> = match keys.as_strings() {
        Ok(strings) => strings.iter().map(hash64).collect(),
        Err(_) => keys.to_i64s()?.into_iter().map(i64::cast_unsigned).collect(),
    };
    let combine =
        |a: u64, b: &u64| a ^ b.wrapping_add(0x9e37_79b9_7f4a_7800).wrapping_add(a << 10).wrapping_add(a >> 4);
    Ok(elements.chunks(length).map(|key| if length == 1 { key[0] } else { key.iter().fold(0, combine) }).collect())
}

impl fmt::Debug for ShardedTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShardedTable").field("options", &self.options).field("size", &self.size()).finish()
    }
}
