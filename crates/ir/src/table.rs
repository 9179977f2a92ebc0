use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use rustc_hash::{FxBuildHasher, FxHashMap};
use tfport_tensor::{Constant, DType, Tensor};

use crate::{Diagnostic, Origin, Result, ensure};

/// The type of a lookup table.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TableSpec {
    pub key: DType,
    /// Empty, or the length of a vector key.
    pub key_shape: Vec<usize>,
    pub value: DType,
    pub value_shape: Vec<usize>,
    /// A dense table's empty key, then its deleted key if it has one. Using either is an error.
    pub reserved: Vec<Tensor>,
}

/// A lookup table's contents, unread.
#[derive(Debug)]
pub struct Table {
    pub origin: Origin,
    pub spec: Arc<TableSpec>,
    /// With several, a key is only ever looked for in shard [`shard_of`] its first element.
    pub shards: Vec<Shard>,
    /// Whether a repeated key must repeat its value. Otherwise the last one wins.
    pub strict: bool,
    entries: OnceLock<Result<Entries>>,
}

/// Rows of keys and values. Rows with a reserved key are unused buckets.
#[derive(Debug, Clone)]
pub struct Shard {
    /// `[n] + key_shape`
    pub keys: Constant,
    /// `[n] + value_shape`
    pub values: Constant,
}

/// The pairs that a lookup can find, each key once, in the order of their first rows.
#[derive(Debug, Clone)]
pub struct Entries {
    /// `[n] + key_shape`
    pub keys: Tensor,
    /// For each key, its row among the rows of all shards, end to end.
    pub rows: Arc<Vec<usize>>,
}

/// `floormod(abs(key), shards)`, where `abs` wraps as it does in TensorFlow.
#[inline]
pub fn shard_of(key: i64, shards: usize) -> usize {
    match key.wrapping_abs() {
        // A division would be a large part of a lookup.
        size if shards.is_power_of_two() => size as usize & (shards - 1),
        size => size.rem_euclid(shards as i64) as usize,
    }
}

impl Table {
    /// There is at least one shard, and only int64 keys can have several.
    pub fn new(origin: Origin, spec: Arc<TableSpec>, shards: Vec<Shard>, strict: bool) -> Result<Self> {
        ensure!(shards.len() == 1 || !shards.is_empty() && spec.key == DType::I64, "only int64 keys can be sharded");
        for Shard { keys, values } in &shards {
            let fits = (keys.dtype(), keys.shape().get(1..)) == (spec.key, Some(&spec.key_shape[..]))
                && (values.dtype(), values.shape().get(1..)) == (spec.value, Some(&spec.value_shape[..]))
                && keys.shape()[0] == values.shape()[0];
            ensure!(
                fits,
                "keys {}{:?} and values {}{:?} do not fit a table from {}{:?} to {}{:?}",
                keys.dtype(),
                keys.shape(),
                values.dtype(),
                values.shape(),
                spec.key,
                spec.key_shape,
                spec.value,
                spec.value_shape
            );
        }
        Ok(Self { origin, spec, shards, strict, entries: OnceLock::new() })
    }

    /// The keys and values of every shard.
    pub fn constants(&self) -> impl Iterator<Item = &Constant> {
        self.shards.iter().flat_map(|shard| [&shard.keys, &shard.values])
    }

    /// The values of all shards, end to end and unread: what [`Entries::rows`] points into.
    pub fn all_values(&self) -> Result<Constant> {
        Ok(Constant::stacked(&self.shards.iter().map(|shard| shard.values.clone()).collect::<Vec<_>>())?)
    }

    /// The value of each of the [`Table::entries`], unread.
    pub fn values(&self) -> Result<Constant> {
        let (rows, all) = (&self.entries()?.rows, self.all_values()?);
        Ok(if rows.iter().copied().eq(0..all.shape()[0]) { all } else { all.picked(rows.clone()) })
    }

    /// Reads the keys, once, to find the live ones.
    pub fn entries(&self) -> Result<&Entries> {
        let entries = self.entries.get_or_init(|| self.find_entries().map_err(|error| error.at(&self.origin)));
        entries.as_ref().map_err(Clone::clone)
    }

    fn find_entries(&self) -> Result<Entries> {
        let mut keys = Vec::new();
        let mut rows = Vec::new();
        let mut first_row = 0;
        for (index, shard) in self.shards.iter().enumerate() {
            let all = shard.keys.verify().and_then(|()| shard.keys.load())?;
            let start = rows.len();
            self.push_used_rows(index, &all, &mut rows)?;
            let mut live = pick(&all, &rows[start..])?;
            if may_repeat(&live) {
                let winners = self.without_repeats(index, &all, rows.split_off(start))?;
                live = all.take_rows(&winners)?;
                rows.extend(winners);
            }
            keys.push(live);
            rows[start..].iter_mut().for_each(|row| *row += first_row);
            first_row += all.shape()[0];
        }
        Ok(Entries { keys: Tensor::concat_rows(&keys)?, rows: Arc::new(rows) })
    }

    /// Appends the rows of a shard whose keys are not reserved, and would be looked for there.
    fn push_used_rows(&self, index: usize, keys: &Tensor, rows: &mut Vec<usize>) -> Result<()> {
        let (count, width) = (keys.shape()[0], self.spec.key_shape.iter().product());
        let belongs = |first: i64| self.shards.len() == 1 || shard_of(first, self.shards.len()) == index;
        match keys.as_slice::<i64>() {
            _ if self.spec.reserved.is_empty() && self.shards.len() == 1 => rows.extend(0..count),
            // The largest tables have such keys. Half their buckets are unused, at random, so this takes no branch on that.
            Ok(ids)
                if width == 1
                    && let [empty, ..] = &self.spec.reserved[..] =>
            {
                let empty = empty.as_slice::<i64>()?[0];
                let deleted = self.spec.reserved.get(1).map_or(Ok(empty), |key| key.as_slice().map(|key| key[0]))?;
                let mut end = rows.len();
                rows.resize(end + count, 0);
                for (row, &id) in ids.iter().enumerate() {
                    rows[end] = row;
                    end += usize::from(belongs(id) & (id != empty) & (id != deleted));
                }
                rows.truncate(end);
            }
            ids => {
                let reserved: Vec<_> =
                    self.spec.reserved.iter().map(|tensor| Row { tensor, start: 0, width }).collect();
                let ids = ids.unwrap_or_default();
                let is_routed = |row: usize| ids.get(row * width).is_none_or(|&first| belongs(first));
                let is_reserved = |row: usize| reserved.contains(&Row { tensor: keys, start: row * width, width });
                rows.extend((0..count).filter(|&row| is_routed(row) && !is_reserved(row)));
            }
        }
        Ok(())
    }

    /// For each key of the `used` rows, the last row that has it.
    fn without_repeats(&self, index: usize, keys: &Tensor, used: Vec<usize>) -> Result<Vec<usize>> {
        let width: usize = self.spec.key_shape.iter().product();
        let key = |row: usize| Row { tensor: keys, start: row * width, width };
        let (mut positions, mut live) = (FxHashMap::default(), Vec::new());
        let values = self.strict.then(|| self.shards[index].values.load()).transpose()?;
        for row in used {
            let position = *positions.entry(key(row).identity()).or_insert(live.len());
            let Some(earlier) = live.get_mut(position) else {
                live.push(row);
                continue;
            };
            let width = self.spec.value_shape.iter().product();
            let value = |row: usize| values.as_ref().map(|tensor| Row { tensor, start: row * width, width });
            if value(*earlier) != value(row) {
                let key = keys.describe_element(key(row).start);
                return Err(Diagnostic::new(format_args!("the table has two different values for key {key}"))
                    .with_help("remove the repeated key from the vocabulary"));
            }
            *earlier = row;
        }
        Ok(live)
    }
}

/// The `rows` of `keys`, which rise.
fn pick(keys: &Tensor, rows: &[usize]) -> Result<Tensor> {
    Ok(if rows.len() == keys.shape()[0] { keys.clone() } else { keys.take_rows(rows)? })
}

/// Whether two rows of `keys` have one hash.
fn may_repeat(keys: &Tensor) -> bool {
    let (count, width) = (keys.shape()[0], keys.shape()[1..].iter().product());
    let hashes: Vec<u64> = match (keys.as_slice::<i64>(), keys.as_strings()) {
        (Ok(ids), _) if width == 1 => ids.iter().map(|id| FxBuildHasher.hash_one(id)).collect(),
        (_, Ok(strings)) if width == 1 => strings.iter().map(|string| FxBuildHasher.hash_one(string)).collect(),
        _ => {
            let key = |row: usize| Row { tensor: keys, start: row * width, width };
            (0..count).map(|row| FxBuildHasher.hash_one(key(row).identity())).collect()
        }
    };
    !are_distinct(hashes)
}

/// Repeats are rare, and this rules them out many times faster than a map of the keys does: only the few hashes that
/// share a bit of a small bitmap are sorted.
fn are_distinct(mut hashes: Vec<u64>) -> bool {
    const BITS_PER_HASH: usize = 16;
    let words = (hashes.len() * BITS_PER_HASH).div_ceil(64).next_power_of_two();
    let place = |hash: u64| {
        let mixed = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24;
        ((mixed >> 6) as usize & (words - 1), 1u64 << (mixed & 63))
    };
    // The bits that were seen, and beside them those that were seen again.
    let mut bitmaps = vec![[0u64; 2]; words];
    for (word, bit) in hashes.iter().copied().map(place) {
        let [seen, shared] = &mut bitmaps[word];
        *shared |= *seen & bit;
        *seen |= bit;
    }
    hashes.retain(|&hash| bitmaps[place(hash).0][1] & place(hash).1 != 0);
    hashes.sort_unstable();
    hashes.is_sorted_by(|a, b| a < b)
}

/// Consecutive elements of a tensor.
#[derive(Clone, Copy)]
struct Row<'a> {
    tensor: &'a Tensor,
    start: usize,
    width: usize,
}

impl<'a> Row<'a> {
    /// Bytes that equal another row's only if the rows are equal.
    #[inline]
    fn identity(self) -> std::borrow::Cow<'a, [u8]> {
        match self.tensor.dtype().width() {
            Some(bytes) => self.tensor.bytes()[self.start * bytes..][..self.width * bytes].into(),
            None if self.width == 1 => self.tensor.element_bytes(self.start).into(),
            None => {
                let strings = (self.start..self.start + self.width).map(|index| self.tensor.element_bytes(index));
                strings.flat_map(|s| s.len().to_le_bytes().into_iter().chain(s.iter().copied())).collect()
            }
        }
    }
}

impl PartialEq for Row<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(shards: &[(&[i64], &[i64])], reserved: &[i64], strict: bool) -> Table {
        let reserved = reserved.iter().map(|&key| Tensor::scalar(key)).collect();
        let spec = TableSpec { key: DType::I64, key_shape: vec![], value: DType::I64, value_shape: vec![], reserved };
        let constant = |values: &[i64]| Tensor::vector(values.to_vec()).into();
        let shards = shards.iter().map(|(keys, values)| Shard { keys: constant(keys), values: constant(values) });
        Table::new(Origin::default(), spec.into(), shards.collect(), strict).unwrap()
    }

    #[test]
    fn unused_buckets_and_keys_in_the_wrong_shard_are_not_entries() {
        let table = table(&[(&[-2, 10, 7], &[0, 1, 2]), (&[-11, -1], &[3, 4])], &[-2, -1], false);
        assert_eq!(table.entries().unwrap().keys, Tensor::vector(vec![10i64, -11]));
        assert_eq!(table.values().unwrap().load().unwrap(), Tensor::vector(vec![1i64, 3]));
    }

    #[test]
    fn a_repeated_key_wins_or_fails_by_the_kind_of_table() {
        let rows: &[(&[i64], &[i64])] = &[(&[5, 6, 5], &[1, 2, 3])];
        assert_eq!(table(rows, &[], false).values().unwrap().load().unwrap(), Tensor::vector(vec![3i64, 2]));
        assert!(table(rows, &[], true).entries().unwrap_err().message().contains("key 5"));
    }
}
