//! Several batches as one.

use itertools::Itertools;
use tfport_ir::ensure;
use tfport_passes::unbatch::Part;
use tfport_tensor::Tensor;

use super::shares::some_rows;
use super::{Batches, Layout, columns, integers, rows};
use crate::{Outputs, Result};

/// Batches that fit together.
pub struct Joint<'a> {
    pub batches: &'a Batches,
    pub layouts: &'a [&'a Layout],
}

impl Joint<'_> {
    /// The model's inputs.
    pub fn inputs(&self) -> Result<Vec<Tensor>> {
        let joined: Vec<_> = (0..self.batches.parts.len()).map(|input| self.input(input)).try_collect()?;
        Ok(self.batches.inputs(self.layouts[0], joined))
    }

    fn examples(&self) -> usize {
        self.layouts.iter().map(|layout| layout.examples).sum()
    }

    fn input(&self, input: usize) -> Result<Tensor> {
        let pieces = self.layouts.iter().map(|layout| layout.tensors[input].clone()).collect_vec();
        let first = &pieces[0];
        let mut numbers = Vec::new();
        let shape = match self.batches.parts[input] {
            Part::Shared => return Ok(first.clone()),
            Part::Examples | Part::Lengths | Part::Values(_) => return Ok(Tensor::concat_rows(&pieces)?),
            Part::Splits => {
                numbers.push(0);
                for piece in &pieces {
                    let before = numbers[numbers.len() - 1];
                    numbers.extend(integers(piece)[1..].iter().map(|split| split.saturating_add(before)));
                }
                vec![numbers.len()]
            }
            Part::Indices => {
                let mut before = 0;
                for (piece, layout) in pieces.iter().zip(self.layouts) {
                    let mut indices = integers(piece).into_owned();
                    indices.iter_mut().step_by(columns(first)).for_each(|example| *example += before);
                    numbers.extend(indices);
                    before += layout.examples as i64;
                }
                vec![numbers.len() / columns(first), columns(first)]
            }
            Part::Shape(_) => {
                numbers = integers(first).into_owned();
                numbers[0] = self.examples() as i64;
                first.shape().to_vec()
            }
        };
        let joined = Tensor::from_i64s(first.dtype(), &shape, &numbers)?;
        ensure!(*integers(&joined) == numbers, "the joined positions do not fit their type");
        Ok(joined)
    }

    /// Each batch's share of the outputs of their joint run.
    pub fn divide(&self, outputs: &Outputs) -> Result<Vec<Outputs>> {
        for ((name, tensor), has_rows) in outputs.iter().zip(&self.batches.has_rows) {
            ensure!(!has_rows || rows(tensor) == self.examples(), "output `{name}` lacks a row for each example");
        }
        let mut before = 0;
        let share = |layout: &&Layout| {
            let first = before;
            before += layout.examples;
            let rows_of = |tensor: &Tensor| some_rows(tensor, first..before);
            let own = outputs.iter().zip(&self.batches.has_rows);
            own.map(|((name, all), &has_rows)| (name.to_owned(), if has_rows { rows_of(all) } else { all.clone() }))
                .collect()
        };
        Ok(self.layouts.iter().map(share).collect())
    }
}
