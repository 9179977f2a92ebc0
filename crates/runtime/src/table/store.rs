//! Typed keys and values over a set of shards.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use itertools::Itertools;
use smallvec::SmallVec;
use tfport_compute::{prefetch, threads};
use tfport_ir::TableSpec;
use tfport_tensor::{DType, Sizes, Tensor};

use super::records::{Records, assemble};
use super::search::{BURST, Search};
use super::shard::{Key, Shard};
use crate::error::{Result, bail, ensure};
use crate::memory::Memory;

/// From a key to its value.
type Find<'value, 'f> = dyn Fn(&[u8]) -> Option<&'value [u8]> + 'f;

pub(super) struct Store {
    pub(super) spec: Arc<TableSpec>,
    pub(super) shards: Vec<Shard>,
    seed: u64,
    reserved: Vec<Vec<u8>>,
}

/// Checked keys.
pub(super) struct Keys<'a> {
    pub(super) records: Records<'a>,
    pub(super) count: usize,
    /// Their shape, without the axis of a vector key.
    shape: &'a [usize],
}

impl Store {
    pub(super) fn new(spec: Arc<TableSpec>, shards: usize) -> Result<Self> {
        let (seed, key_length) = (RandomState::new().hash_one(0), spec.key_shape.iter().product());
        ensure!(key_length > 0, "a table's keys cannot be empty vectors");
        ensure!(
            shards == 1 || shards > 1 && spec.key == DType::I64,
            "a table has one shard, or more if its keys are int64"
        );
        let fits = |key: &Tensor| (key.dtype(), key.len()) == (spec.key, key_length);
        ensure!(spec.reserved.iter().all(fits), "the empty and deleted keys must be of one type and shape");
        let reserved = spec.reserved.iter().map(|key| Records::new(key, key_length, 1).get(0).to_vec()).collect();
        let width = spec.value.width().map(|width| width * spec.value_shape.iter().product::<usize>());
        Ok(Self { shards: (0..shards).map(|_| Shard::new(seed, width)).try_collect()?, spec, seed, reserved })
    }

    pub(super) fn copy(&self) -> Result<Self> {
        let shards = self.shards.iter().map(Shard::copy).try_collect()?;
        Ok(Self { spec: self.spec.clone(), shards, seed: self.seed, reserved: self.reserved.clone() })
    }

    pub(super) fn size(&self) -> usize {
        self.shards.iter().map(|shard| shard.size).sum()
    }

    pub(super) fn key_length(&self) -> usize {
        self.spec.key_shape.iter().product()
    }

    pub(super) fn value_length(&self) -> usize {
        self.spec.value_shape.iter().product()
    }

    /// Checks the type and shape of keys, and that none is reserved.
    pub(super) fn keys<'a>(&self, tensor: &'a Tensor) -> Result<Keys<'a>> {
        let TableSpec { key, key_shape, .. } = &*self.spec;
        let Some(shape) = tensor.shape().strip_suffix(&key_shape[..]).filter(|_| tensor.dtype() == *key) else {
            bail!("the table's keys are {key}{key_shape:?}, so it cannot take {}{:?}", tensor.dtype(), tensor.shape());
        };
        let count = shape.iter().product();
        let records = Records::new(tensor, self.key_length(), count);
        for (reserved, name) in self.reserved.iter().zip(["empty", "deleted"]) {
            let used = match (tensor.as_slice::<i64>(), <[u8; 8]>::try_from(&reserved[..])) {
                (Ok(keys), Ok(word)) if !keys.contains(&i64::from_le_bytes(word)) => None,
                _ => (0..count).find(|&index| records.get(index) == reserved),
            };
            if let Some(at) = used {
                let length = self.key_length();
                let key = (at * length..(at + 1) * length).map(|index| tensor.describe_element(index)).join(", ");
                bail!("key {key} at position {at} is the table's {name} key, which cannot be used");
            }
        }
        Ok(Keys { records, count, shape })
    }

    /// Checks that there is one value for each of `keys`.
    pub(super) fn values<'a>(&self, keys: &Keys<'_>, tensor: &'a Tensor) -> Result<Records<'a>> {
        let (dtype, shape) = (self.spec.value, self.result_shape(keys));
        let fits = (tensor.dtype(), tensor.shape()) == (dtype, &shape[..]);
        ensure!(fits, "the values must be {dtype}{shape:?}, not {}{:?}", tensor.dtype(), tensor.shape());
        Ok(Records::new(tensor, self.value_length(), keys.count))
    }

    fn result_shape(&self, keys: &Keys<'_>) -> Sizes {
        keys.shape.iter().chain(&self.spec.value_shape).copied().collect()
    }

    pub(super) fn find(&self, key: &[u8]) -> Option<&[u8]> {
        let key = Key::new(key, self.seed);
        let shard = key.shard(self.shards.len());
        self.shards[shard].find(key)
    }

    /// Sets or removes one key.
    pub(super) fn write(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let key = Key::new(key, self.seed);
        let shard = key.shard(self.shards.len());
        let shard = &mut self.shards[shard];
        match value {
            Some(value) => shard.insert(key, value)?,
            None => shard.remove(key),
        }
        shard.compact()
    }

    /// Fills an empty shard from saved buckets. Unused ones, and keys that no lookup would seek here, are left out.
    /// With `strict`, a repeated key must repeat its value.
    pub(super) fn import(&mut self, shard: usize, keys: &Tensor, values: &Tensor, strict: bool) -> Result<()> {
        let count = keys.shape().first().copied().unwrap_or(0);
        let fits = |tensor: &Tensor, dtype, length| (tensor.dtype(), tensor.len()) == (dtype, count * length);
        ensure!(
            fits(keys, self.spec.key, self.key_length()) && fits(values, self.spec.value, self.value_length()),
            "keys {}{:?} and values {}{:?} do not fit the table",
            keys.dtype(),
            keys.shape(),
            values.dtype(),
            values.shape()
        );
        let (records, values) =
            (Records::new(keys, self.key_length(), count), Records::new(values, self.value_length(), count));
        let belongs = |key: &[u8]| {
            !self.reserved.iter().any(|reserved| reserved == key)
                && Key::new(key, self.seed).shard(self.shards.len()) == shard
        };
        let live = (0..count).filter(|&row| belongs(records.get(row))).collect_vec();
        let (seed, length, shard) = (self.seed, self.key_length(), &mut self.shards[shard]);
        shard.reserve(live.len())?;
        for rows in live.chunks(BURST) {
            let mut hashed = [Key::default(); BURST];
            hashed.iter_mut().zip(rows).for_each(|(key, &row)| *key = Key::new(records.get(row), seed));
            let view = shard.view();
            hashed.map(|key| view.home(key)).into_iter().for_each(prefetch);
            for (key, &row) in hashed.into_iter().zip(rows) {
                if strict && shard.find(key).is_some_and(|old| old != values.get(row)) {
                    bail!("the table has two different values for key {}", keys.describe_element(row * length));
                }
                shard.insert(key, values.get(row))?;
            }
        }
        Ok(())
    }

    /// Looks keys up, with `instead` in place of the shards if there is one. `default` is one value, or one per key.
    pub(super) fn lookup<'a>(
        &'a self,
        memory: &mut Memory,
        keys: &Tensor,
        default: &Tensor,
        instead: Option<&Find<'a, '_>>,
    ) -> Result<Tensor> {
        let keys = self.keys(keys)?;
        let (dtype, shape, length) = (self.spec.value, self.result_shape(&keys), self.value_length());
        let step = usize::from(default.len() != length);
        let fits = default.dtype() == dtype && (step == 0 || default.shape() == &shape[..]);
        ensure!(fits, "a default of {}{:?} does not fit results of {dtype}{shape:?}", default.dtype(), default.shape());
        let defaults = Records::new(default, length, if step == 0 { 1 } else { keys.count });
        // A few keys are not worth a view of each shard.
        let are_many = keys.count >= self.shards.len().max(4);
        let (Some(width), None, true) = (dtype.width(), instead, are_many) else {
            let find = |key| instead.map_or_else(|| self.find(key), |find| find(key));
            let found =
                (0..keys.count).map(|index| find(keys.records.get(index)).unwrap_or(defaults.get(index * step)));
            return assemble(memory, dtype, &shape, length, &found.collect::<SmallVec<[_; 4]>>());
        };
        let (mut buffer, width) = (memory.buffer(dtype, &shape)?, width * length);
        let views: SmallVec<[_; 1]> = self.shards.iter().map(Shard::view).collect();
        threads::for_rows(buffer.slice::<u8>(), width, keys.count * 20, &|first, out| {
            let defaults = &default.bytes()[first * step * width..];
            let search = Search { views: &views, seed: self.seed, defaults, default_stride: step * width, width };
            match &keys.records {
                // With a width that the compiler knows, hashing and comparing are a few instructions.
                Records::Fixed { bytes, width: 8 } => {
                    let words = &bytes.as_chunks::<8>().0[first..];
                    search.find_all(|at| &words[at], out)
                }
                records => search.find_all(|at| records.get(first + at), out),
            }
        });
        Ok(buffer.finish())
    }
}
