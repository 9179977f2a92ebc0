//! Parses `tf.Example`s and `tf.SequenceExample`s. Each thread reads its own share of the batch.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_compute::threads;
use tfport_ir::op::{Feature, FeatureKind};
use tfport_tensor::{Strings, Tensor, element_count};

use super::example_wire::{self, Found, Keys, Values};
use super::joined;
use super::sparse::{from_lengths, ragged_to_dense};
use crate::error::{KernelError, Result, bail, ensure};
use crate::memory::Memory;

/// How one feature is read.
struct Reading<'a> {
    feature: &'a Feature,
    /// Its key's place among what is found in an example.
    place: usize,
    /// For a dense or padded feature, its default and the number of values in its shape.
    dense: Option<(&'a Tensor, usize)>,
}

/// The values of one feature through some examples, in rows.
struct Column {
    values: Values,
    lengths: Vec<usize>,
    /// For a feature list, each example's number of rows, if it has the list.
    steps: Vec<Option<usize>>,
}

impl Column {
    /// `most` bounds the room that is set aside for values before any is seen.
    fn new(reading: &Reading<'_>, examples: usize, most: usize) -> Self {
        let is_dense = matches!(reading.feature.kind, FeatureKind::Dense { .. });
        let values = Values::new(reading.feature.dtype, most.min(if is_dense { examples } else { 4 * examples }));
        Self { values, lengths: Vec::with_capacity(if is_dense { 0 } else { examples }), steps: Vec::new() }
    }

    /// Adds a row, which is empty for a missing feature, and gives its length.
    #[inline(always)]
    fn add_row(&mut self, feature: Option<&[u8]>, example: &[u8]) -> Result<usize> {
        let before = self.values.len();
        if let Some(feature) = feature {
            self.values.add_feature(feature, example)?;
        }
        let length = self.values.len() - before;
        self.lengths.push(length);
        Ok(length)
    }

    #[inline(always)]
    fn add_dense(&mut self, feature: Option<&[u8]>, example: &[u8], default: &Tensor, length: usize) -> Result<()> {
        let values = &mut self.values;
        let before = values.len();
        // A feature of no kind counts as missing.
        if let Some(feature) = feature
            && values.add_feature(feature, example)?
        {
            let found = values.len() - before;
            ensure!(found == length, "it has {found} values, but the model expects {length}");
            return Ok(());
        }
        ensure!(!default.is_empty(), "it is required, but missing");
        ensure!(default.len() == length, "its default has {} values, not {length}", default.len());
        values.extend(default)
    }

    #[inline(always)]
    fn add_example(&mut self, reading: &Reading<'_>, found: &Found<'_>, example: &[u8], has_lists: bool) -> Result<()> {
        // A dense feature of an Example passes over a repeat of its key that holds no list. All others take it as empty.
        let feature = if reading.dense.is_some() && !has_lists { found.last_with_list } else { found.last };
        match (&reading.feature.kind, reading.dense) {
            (FeatureKind::Dense { .. }, Some((default, length))) => {
                self.add_dense(feature, example, default, length)?
            }
            (_, Some((_, stride))) => {
                let length = self.add_row(feature, example)?;
                ensure!(length.is_multiple_of(stride), "it has {length} values, which is not a multiple of {stride}");
            }
            (FeatureKind::Steps, _) => {
                let before = self.lengths.len();
                example_wire::for_each_item(found.steps.unwrap_or_default(), |step| {
                    self.add_row(Some(step), example).map(drop)
                })?;
                self.steps.push(found.steps.map(|_| self.lengths.len() - before));
            }
            _ => _ = self.add_row(feature, example)?,
        }
        Ok(())
    }

    fn append(&mut self, later: Self) {
        self.values.append(later.values);
        self.lengths.extend(later.lengths);
        self.steps.extend(later.steps);
    }
}

struct Parser<'a> {
    readings: Vec<Reading<'a>>,
    places: FxHashMap<&'a [u8], usize>,
    has_lists: bool,
}

impl<'a> Parser<'a> {
    fn new(features: &'a [Feature], defaults: &[&'a Tensor]) -> Result<Self> {
        let mut places = FxHashMap::with_capacity_and_hasher(4 * features.len(), Default::default());
        let mut defaults = defaults.iter().copied();
        let reading = |feature: &'a Feature| -> Result<_> {
            let next = places.len();
            let dense = match &feature.kind {
                FeatureKind::Dense { shape } | FeatureKind::Padded { shape } => {
                    let Some(default) = defaults.next() else { bail!("a dense feature has no default") };
                    Some((default, element_count(shape)?))
                }
                FeatureKind::Sparse | FeatureKind::Ragged | FeatureKind::Steps => None,
            };
            Ok(Reading { feature, place: *places.entry(&feature.key[..]).or_insert(next), dense })
        };
        let readings = features.iter().map(reading).try_collect()?;
        Ok(Self { readings, places, has_lists: features.iter().any(|feature| feature.kind == FeatureKind::Steps) })
    }

    fn read(&self, all: &Strings, examples: std::ops::Range<usize>) -> Result<Vec<Column>> {
        let most = all.byte_len() / self.readings.len().max(1);
        let mut columns = self.readings.iter().map(|reading| Column::new(reading, examples.len(), most)).collect_vec();
        let mut found = vec![Found::default(); self.places.len()];
        let mut keys = Keys::new(&self.places);
        for index in examples {
            let example = &all[index];
            found.fill(Found::default());
            example_wire::find(example, self.has_lists, &mut keys, &mut found).map_err(|error| {
                KernelError::Invalid(format!("example {index} is not a serialised tf.Example: {error}"))
            })?;
            for (column, reading) in columns.iter_mut().zip(&self.readings) {
                column.add_example(reading, &found[reading.place], example, self.has_lists).map_err(|error| {
                    let key = String::from_utf8_lossy(&reading.feature.key);
                    KernelError::Invalid(format!("feature {key:?} of example {index}: {error}"))
                })?;
            }
        }
        Ok(columns)
    }
}

pub(super) fn parse(
    memory: &mut Memory,
    features: &[Feature],
    serialized: &Tensor,
    defaults: &[&Tensor],
    out: &mut Vec<Tensor>,
) -> Result<()> {
    let parser = Parser::new(features, defaults)?;
    let examples = serialized.as_strings()?;
    // Every example may take each default, and has a row in each column.
    let default_bytes = |default: &&Tensor| default.as_strings().map_or(0, Strings::byte_len) + 8 * default.len();
    memory.admit(examples.len(), defaults.iter().map(default_bytes).sum::<usize>() + 8 * features.len())?;

    let count = threads::tasks_for(examples.byte_len() / 2).min(threads::limit()).min(examples.len()).max(1);
    let mut shares = (0..count).map(|_| Ok(Vec::new())).collect_vec();
    threads::for_parts(&mut shares, count, &|share| share, &|share, slot| {
        slot[0] = parser.read(examples, share * examples.len() / count..(share + 1) * examples.len() / count);
    });
    let mut shares = shares.into_iter();
    let mut columns = shares.next().expect("there is one at least")?;
    for later in shares {
        columns.iter_mut().zip(later?).for_each(|(column, later)| column.append(later));
    }
    columns
        .into_iter()
        .zip(&parser.readings)
        .try_for_each(|(column, reading)| finish(memory, column, reading, examples.len(), out))
}

fn splits(memory: &mut Memory, lengths: &[usize]) -> Result<Tensor> {
    let ends = lengths.iter().scan(0, |end, &length| {
        *end += length as i64;
        Some(*end)
    });
    memory.collect(&[lengths.len() + 1], [0].into_iter().chain(ends))
}

/// Appends a feature's results to `out`.
fn finish(
    memory: &mut Memory,
    column: Column,
    reading: &Reading<'_>,
    examples: usize,
    out: &mut Vec<Tensor>,
) -> Result<()> {
    let Column { values, lengths, steps } = column;
    let count = [values.len()];
    let values = match values {
        Values::Floats(floats) => memory.collect(&count, floats)?,
        Values::Integers(integers) => memory.collect(&count, integers)?,
        Values::Strings(strings) => Tensor::from_strings(&count, strings)?,
    };
    match (&reading.feature.kind, reading.dense) {
        (FeatureKind::Dense { shape }, _) => out.push(values.reshape(&joined(&[&[examples], shape]))?),
        (FeatureKind::Padded { shape }, Some((default, stride))) => {
            let key = String::from_utf8_lossy(&reading.feature.key);
            ensure!(default.len() == 1, "feature {key:?} needs one value to pad with, not {}", default.len());
            let longest = lengths.iter().copied().max().unwrap_or(0);
            let rows = lengths.iter().zip(0i64..).flat_map(|(&length, row)| std::iter::repeat_n(row, length));
            let rows = memory.collect(values.shape(), rows)?;
            let padded = ragged_to_dense(memory, &values, &rows, [examples, longest], &default.reshape(&[])?)?;
            out.push(padded.reshape(&joined(&[&[examples, longest / stride.max(1)], shape]))?);
        }
        (FeatureKind::Padded { .. }, None) => unreachable!("a padded feature has a default"),
        (FeatureKind::Sparse, _) => {
            let [indices, shape] = from_lengths(memory, &lengths)?;
            out.extend([indices, values, shape]);
        }
        (FeatureKind::Ragged, _) => out.extend([values, splits(memory, &lengths)?]),
        (FeatureKind::Steps, _) => {
            let counts: Vec<_> = steps.iter().map(|count| count.unwrap_or(0)).collect();
            let present = memory.collect(&[steps.len()], steps.iter().map(Option::is_some))?;
            out.extend([values, splits(memory, &lengths)?, splits(memory, &counts)?, present]);
        }
    }
    Ok(())
}
