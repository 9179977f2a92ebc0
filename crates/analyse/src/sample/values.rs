//! Random elements that suit their uses.

use itertools::Itertools;
use tfport_ir::Table;
use tfport_model::Result;
use tfport_tensor::{DType, Tensor};

use super::recipe::Recipe;
use super::uses::{Part, Uses};

/// The lengths of four rows in turn. They average one value a row, and the last row is not empty.
const ROW_LENGTHS: [usize; 4] = [2, 0, 1, 1];
const LONGEST_ROW: i64 = 2;
/// One key in this many is not in its table.
const UNKNOWN_EVERY: usize = 5;

pub(super) struct Sampler<'r> {
    pub recipe: &'r Recipe,
    random: fastrand::Rng,
    keys_drawn: usize,
}

/// The lengths of `rows` rows that hold `rows` values.
pub(super) fn row_lengths(rows: usize) -> impl Iterator<Item = usize> {
    let whole = rows - rows % ROW_LENGTHS.len();
    (0..rows).map(move |row| if row < whole { ROW_LENGTHS[row % ROW_LENGTHS.len()] } else { 1 })
}

/// The row and the column of each of `count` values.
fn places(count: usize) -> impl Iterator<Item = [i64; 2]> {
    row_lengths(count).enumerate().flat_map(|(row, length)| (0..length).map(move |column| [row as i64, column as i64]))
}

impl<'r> Sampler<'r> {
    pub fn new(recipe: &'r Recipe) -> Self {
        Self { recipe, random: fastrand::Rng::with_seed(7), keys_drawn: 0 }
    }

    pub fn tensor(&mut self, dtype: DType, shape: &[usize], uses: &Uses<'_>) -> Result<Tensor> {
        let count: usize = shape.iter().product();
        if let Some(integers) = uses.part.filter(|_| dtype.is_integer()).and_then(|part| self.part(part, shape, uses)) {
            return Ok(Tensor::from_i64s(dtype, shape, &integers)?);
        }
        Ok(match dtype {
            DType::String => Tensor::strings(shape, (0..count).map(|_| self.text(uses)).collect::<Result<Vec<_>>>()?)?,
            // A scalar is a switch, such as `training` or `keep_prob`, and gets its value for inference.
            DType::Bool if shape.is_empty() => Tensor::scalar(false),
            DType::Bool => Tensor::new(shape, (0..count).map(|_| self.random.u8(..4) > 0).collect())?,
            _ if dtype.is_float() && shape.is_empty() => Tensor::from_f64s(dtype, shape, &[1.0])?,
            // An integer scalar that nothing limits is most often the batch size.
            _ if shape.is_empty() && uses.bound.is_none() && uses.tables.is_empty() => {
                Tensor::from_i64s(dtype, shape, &[self.recipe.plain.unwrap_or(self.recipe.batch as i64)])?
            }
            _ if dtype.is_float() && uses.bound.is_none() && uses.tables.is_empty() => {
                Tensor::from_f64s(dtype, shape, &(0..count).map(|_| self.number(uses)).collect_vec())?
            }
            _ => {
                let mut integers = Vec::with_capacity(count);
                while integers.len() < count {
                    integers.extend(self.integers(uses)?);
                }
                Tensor::from_i64s(dtype, shape, &integers[..count])?
            }
        })
    }

    fn part(&self, part: Part, shape: &[usize], uses: &Uses<'_>) -> Option<Vec<i64>> {
        Some(match (part, shape) {
            (Part::Splits, &[count]) if count > 0 => {
                let ends = row_lengths(count - 1).scan(0, |end, length| {
                    *end += length as i64;
                    Some(*end)
                });
                [0].into_iter().chain(ends).map(|split| split + self.recipe.first_split).collect()
            }
            (Part::RowIds, &[count]) => {
                let last = uses.bound.map_or(i64::MAX, |bound| bound as i64 - 1);
                places(count).map(|[row, _]| row.min(last)).collect()
            }
            (Part::RowIds | Part::Indices, &[count, rank]) => {
                let index = |[row, column]: [i64; 2]| {
                    (0..rank).map(move |axis| {
                        if axis == 0 {
                            row
                        } else if axis + 1 == rank {
                            column
                        } else {
                            0
                        }
                    })
                };
                places(count).flat_map(index).collect()
            }
            (Part::Shape, &[rank]) => (0..rank)
                .map(|axis| {
                    if axis == 0 {
                        self.recipe.batch as i64
                    } else if axis + 1 == rank {
                        LONGEST_ROW
                    } else {
                        1
                    }
                })
                .collect(),
            _ => return None,
        })
    }

    /// Positive, so that logarithms and roots are defined, unless boundaries show that the feature is not.
    fn number(&mut self, uses: &Uses<'_>) -> f64 {
        let (low, high) = uses.range.map_or((0.05, 1.0), |(low, high)| {
            let margin = (high - low).max(1.0) / 4.0;
            (
                if low > 0.0 {
                    (low - margin).max(low / 2.0)
                } else if low == 0.0 {
                    low
                } else {
                    low - margin
                },
                high + margin,
            )
        });
        low + (high - low) * self.random.f64()
    }

    /// One of the tables and a row of its keys, or now and then no row, for a key that it lacks.
    fn key<'a>(&mut self, uses: &Uses<'a>) -> Result<Option<(&'a Table, Option<usize>)>> {
        let Some(table) = self.random.choice(&uses.tables) else { return Ok(None) };
        self.keys_drawn += 1;
        let count = table.entries()?.rows.len();
        let is_known = count > 0 && (!self.keys_drawn.is_multiple_of(UNKNOWN_EVERY) || self.recipe.plain.is_some());
        Ok(Some((table, is_known.then(|| self.random.usize(..count)))))
    }

    /// One integer, or all of a vector key.
    fn integers(&mut self, uses: &Uses<'_>) -> Result<Vec<i64>> {
        Ok(match (self.key(uses)?, uses.bound) {
            (Some((table, Some(row))), None) if table.spec.key.is_integer() => {
                table.entries()?.keys.take_rows(&[row])?.to_i64s()?
            }
            (Some((table, _)), None) => {
                (0..table.spec.key_shape.iter().product()).map(|_| self.random.i64(1 << 20..1 << 30)).collect()
            }
            (_, Some(bound)) => {
                vec![
                    self.recipe
                        .plain
                        .filter(|_| !self.recipe.vary_ids)
                        .unwrap_or_else(|| self.random.i64(0..bound.max(1) as i64))
                        .min(bound as i64 - 1),
                ]
            }
            (None, None) if uses.range.is_some() => vec![self.number(uses) as i64],
            (None, None) => vec![self.recipe.plain.unwrap_or_else(|| self.random.i64(0..4))],
        })
    }

    fn text(&mut self, uses: &Uses<'_>) -> Result<Vec<u8>> {
        let count = if uses.is_split_into_words { self.random.usize(1..5) } else { 1 };
        let words = (0..count).map(|_| match self.key(uses)? {
            _ if uses.is_parsed_as_number => Ok(self.random.u8(1..100).to_string().into_bytes()),
            Some((table, Some(row))) if table.spec.key == DType::String => {
                Ok(table.entries()?.keys.element_bytes(row).to_vec())
            }
            _ => Ok((0..6).map(|_| self.random.lowercase() as u8).collect()),
        });
        Ok(words.collect::<Result<Vec<_>>>()?.join(&b' '))
    }
}
