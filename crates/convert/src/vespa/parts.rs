//! A document gives a ragged or sparse input as a plain list. These are the other parts that the model then needs.

use indexmap::IndexMap;
use itertools::Itertools;
use tfport_ir::ensure;
use tfport_model::{Outputs, Result};
use tfport_tensor::Tensor;

use super::Rows;
use crate::manifest::Entry;

/// The original's inputs for some documents. Each of `given` has a row per document, and its lists are equally long.
pub(super) fn with_parts(inputs: &IndexMap<String, Entry>, given: &Outputs) -> Result<Outputs> {
    let mut all = IndexMap::new();
    let mut sizes: IndexMap<&String, &[usize]> = IndexMap::new();
    for (name, tensor) in given.iter() {
        let Some(Rows::ValuesOf(owner)) = inputs.get(name).and_then(|entry| entry.vespa.rows.as_ref()) else {
            all.insert(name.to_owned(), tensor.clone());
            continue;
        };
        let (outer, inner) = tensor.shape().split_at(2);
        ensure!(
            *sizes.entry(owner).or_insert(outer) == outer,
            "`{name}` is not as long as the other lists of `{owner}`"
        );
        all.insert(name.to_owned(), tensor.reshape(&[&[outer[0] * outer[1]], inner].concat())?);
    }
    for (name, entry) in inputs {
        let owner = if let Some(Rows::ShapeOf(owner)) = &entry.vespa.rows { owner } else { name };
        let Some(&&[count, length]) = sizes.get(owner) else { continue };
        let (shape, numbers) = match entry.vespa.rows {
            Some(Rows::Splits) => (vec![count + 1], (0..=count).map(|row| row * length).collect_vec()),
            Some(Rows::Lengths) => (vec![count], vec![length; count]),
            Some(Rows::Indices) => {
                let places = (0..count).cartesian_product(0..length).flat_map(<[usize; 2]>::from);
                (vec![count * length, 2], places.collect())
            }
            _ => (vec![2], vec![count, length.max(1)]),
        };
        let numbers = numbers.into_iter().map(|number| number as i64).collect_vec();
        all.insert(name.clone(), Tensor::from_i64s(entry.dtype, &shape, &numbers)?);
    }
    Ok(all.into_iter().collect())
}
