//! Feature crosses.

use std::borrow::Cow;

use itertools::Itertools;
use tfport_ir::op::{Cross, StringHash};
use tfport_tensor::{Strings, Tensor};

use super::hash::{chain, hash};
use crate::error::{Result, ensure};
use crate::memory::Memory;
use crate::ragged;
use crate::source::integers;

/// `operands` are the values and the row splits of each column in turn.
pub(super) fn cross(memory: &mut Memory, kind: &Cross, operands: &[&Tensor]) -> Result<[Tensor; 2]> {
    let columns = operands.as_chunks::<2>().0;
    columns.iter().try_for_each(|[values, splits]| ragged::validate(&[splits], values.shape()))?;
    let splits: Vec<_> = columns.iter().map(|[_, splits]| integers(splits)).try_collect()?;
    ensure!(
        !splits.is_empty() && splits.iter().map(|splits| splits.len()).all_equal(),
        "the crossed columns differ in their batch size"
    );
    let mut ends = vec![0i64];
    for row in 0..splits[0].len() - 1 {
        let count = splits.iter().fold(1i64, |count, splits| count.saturating_mul(splits[row + 1] - splits[row]));
        ends.push(ends[row].saturating_add(count));
    }
    let total = memory.admit_shape(&[ends[ends.len() - 1] as usize], size_of::<u64>())?;
    let values = match kind {
        Cross::Hashed { key, buckets } => {
            let words: Vec<_> = columns.iter().map(|[values, _]| fingerprints(values)).try_collect()?;
            let (modulus, mut hashes) =
                (if *buckets == 0 { i64::MAX as u64 } else { *buckets }, Vec::with_capacity(total));
            for_each_choice(&splits, &ends, |choice| {
                hashes.push(
                    (words.iter().zip(choice).fold(*key, |hash, (words, &at)| chain(hash, words[at])) % modulus) as i64,
                );
                Ok(())
            })?;
            memory.collect(&[total], hashes)?
        }
        Cross::Joined(separator) => {
            let texts: Vec<_> = columns.iter().map(|[values, _]| as_text(values)).try_collect()?;
            let mut joined = Strings::new();
            for_each_choice(&splits, &ends, |choice| {
                let parts = texts.iter().zip(choice).map(|(texts, &at)| &texts[at]).collect_vec();
                memory.push_string(&mut joined, &parts.join(&separator[..]))
            })?;
            Tensor::from_strings(&[total], joined)?
        }
    };
    Ok([values, memory.collect(&[ends.len()], ends.iter().copied())?])
}

/// An integer stands for itself.
fn fingerprints(values: &Tensor) -> Result<Vec<u64>> {
    Ok(match values.as_strings() {
        Ok(strings) => strings.iter().map(|string| hash(StringHash::Fast, string)).collect(),
        Err(_) => integers(values)?.iter().map(|value| value.cast_unsigned()).collect(),
    })
}

fn as_text(values: &Tensor) -> Result<Cow<'_, Strings>> {
    Ok(match values.as_strings() {
        Ok(strings) => Cow::Borrowed(strings),
        Err(_) => Cow::Owned(integers(values)?.iter().map(i64::to_string).collect()),
    })
}

/// Visits every choice of one position per column, row by row, the last column varying fastest.
fn for_each_choice(
    splits: &[Cow<'_, [i64]>],
    ends: &[i64],
    mut visit: impl FnMut(&[usize]) -> Result<()>,
) -> Result<()> {
    let mut choice = vec![0; splits.len()];
    for row in 0..ends.len() - 1 {
        for mut number in 0..ends[row + 1] - ends[row] {
            for (at, splits) in choice.iter_mut().zip(splits).rev() {
                let length = splits[row + 1] - splits[row];
                (*at, number) = ((splits[row] + number % length) as usize, number / length);
            }
            visit(&choice)?;
        }
    }
    Ok(())
}
