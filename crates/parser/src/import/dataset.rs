//! The elements of a `tf.data` pipeline. One that fills a table is run while the model is imported.

use tfport_ir::{Result, bail, ensure};
use tfport_tensor::Tensor;

/// The longest range that is written out.
const MAX_COUNTED: usize = 1 << 27;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Dataset {
    pub length: usize,
    /// One for each component of an element. None is shorter than `length`.
    pub columns: Vec<Column>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Column {
    /// A row for each element.
    Rows(Tensor),
    /// Left unwritten, since `enumerate` counts to the largest int64.
    Counter { start: i64, step: i64 },
}

impl Dataset {
    /// The rows of tensors that are equally long.
    pub fn of_rows(tensors: Vec<Tensor>) -> Result<Self> {
        let Some(&length) = tensors.first().and_then(|first| first.shape().first()) else {
            bail!("a dataset needs a tensor with rows");
        };
        let are_alike = tensors.iter().all(|tensor| tensor.shape().first() == Some(&length));
        ensure!(are_alike, "the components of a dataset differ in their length");
        Ok(Self { length, columns: tensors.into_iter().map(Column::Rows).collect() })
    }

    /// The elements of `parts`, end to end. There is at least one part.
    pub fn joined(parts: &[Self]) -> Result<Self> {
        let parts = parts.iter().map(Self::tensors).collect::<Result<Vec<_>>>()?;
        let Some(first) = parts.first() else { bail!("there are no datasets to join") };
        let fits = |(a, b): (&Tensor, &Tensor)| a.dtype() == b.dtype() && a.shape()[1..] == b.shape()[1..];
        let are_alike = parts.iter().all(|part| part.len() == first.len() && part.iter().zip(first).all(fits));
        ensure!(are_alike, "a dataset whose elements differ in their shape is not supported");
        let column = |at: usize| Tensor::concat_rows(&parts.iter().map(|part| part[at].clone()).collect::<Vec<_>>());
        Self::of_rows((0..first.len()).map(column).collect::<Result<_, _>>()?)
    }

    /// Each component, with a row for each element.
    pub fn tensors(&self) -> Result<Vec<Tensor>> {
        let written = |column: &Column| match *column {
            Column::Rows(ref rows) if rows.shape()[0] == self.length => Ok(rows.clone()),
            Column::Rows(ref rows) => Ok(rows.take_rows(&(0..self.length).collect::<Vec<_>>())?),
            Column::Counter { start, step } => {
                ensure!(self.length <= MAX_COUNTED, "a range of {} elements is too long", self.length);
                let numbers = (0..self.length as i64).map(|number| start.wrapping_add(number.wrapping_mul(step)));
                Ok(Tensor::vector(numbers.collect()))
            }
        };
        self.columns.iter().map(written).collect()
    }
}
