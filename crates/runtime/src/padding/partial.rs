//! A float32 tensor of which only some rows were computed.

use std::sync::Arc;

use tfport_tensor::{Sizes, Tensor};

use super::{Bound, Result, require};
use crate::kernels::indexing::take_rows;
use crate::kernels::strided::broadcast;
use crate::memory::Memory;
use crate::source::Source;

/// Which rows of a tensor there are. A row is what lies along the last axis.
#[derive(Clone, PartialEq)]
pub(crate) struct Kept {
    /// The tensor's sizes but the last.
    pub outer: Sizes,
    pub flags: Arc<[bool]>,
}

#[derive(Clone)]
pub(crate) struct Partial {
    pub kept: Kept,
    /// Those rows in order, at the tensor's own rank: `[1, .., 1, rows, width]`. No row is empty.
    pub rows: Tensor,
    /// For the other rows.
    pub missing: Bound,
}

impl Kept {
    pub fn shape(&self, width: usize) -> Sizes {
        self.outer.iter().copied().chain([width]).collect()
    }

    /// The shape of [`Partial::rows`].
    pub fn compact_shape(&self, width: usize) -> Sizes {
        let count = self.flags.iter().filter(|&&is_kept| is_kept).count();
        self.outer.iter().skip(1).map(|_| 1).chain([count, width]).collect()
    }
}

impl Partial {
    /// The `kept` rows of what a whole tensor broadcasts to. The others are measured.
    pub fn of(memory: &mut Memory, tensor: &Tensor, kept: &Kept) -> Result<Self> {
        let width = tensor.shape().last().copied().unwrap_or(1);
        require(width > 0)?;
        let whole = broadcast(memory, tensor, &kept.shape(width))?;
        let all = whole.as_slice::<f32>()?.chunks_exact(width).zip(&*kept.flags);
        let missing = Bound::of(all.filter_map(|(row, is_kept)| (!is_kept).then_some(row)))?;
        let numbers: Vec<usize> = (0..kept.flags.len()).filter(|&row| kept.flags[row]).collect();
        let rows = take_rows(memory, Source::Tensor(&whole), width, &kept.compact_shape(width), |row| numbers[row])?;
        memory.recycle(whole);
        Ok(Self { kept: kept.clone(), rows, missing })
    }

    pub fn width(&self) -> usize {
        self.rows.shape()[self.rows.rank() - 1]
    }

    pub fn shape(&self) -> Sizes {
        self.kept.shape(self.width())
    }

    /// For the rows that are there.
    pub fn measure(&self) -> Result<Bound> {
        Bound::of(self.rows.as_slice::<f32>()?.chunks_exact(self.width()))
    }

    /// The whole tensor, if no row is missing, or all that are missing are zeros.
    pub fn whole(&self, memory: &mut Memory) -> Result<Option<Tensor>> {
        if self.kept.flags.iter().all(|&is_kept| is_kept) {
            return Ok(Some(self.rows.reshape(&self.shape())?));
        }
        if self.missing.element > 0.0 {
            return Ok(None);
        }
        let mut rows = self.rows.as_slice::<f32>()?.chunks_exact(self.width());
        let whole = memory.filled::<f32>(&self.shape(), |out| {
            for (out, &is_kept) in out.chunks_exact_mut(self.width()).zip(&*self.kept.flags) {
                match is_kept.then(|| rows.next()).flatten() {
                    Some(row) => out.copy_from_slice(row),
                    None => out.fill(0.0),
                }
            }
            Ok(())
        });
        whole.map(Some)
    }

    /// The same elements in another shape, whose rows are parts of these rows, or several of them.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        let old_width = self.width();
        let Some((&width, outer)) = shape.split_last() else { return super::give_up() };
        require(!outer.is_empty() && tfport_tensor::element_count(shape)? == self.kept.flags.len() * old_width)?;
        require(width > 0)?;
        let flags = if old_width.is_multiple_of(width) {
            self.kept.flags.iter().flat_map(|&flag| std::iter::repeat_n(flag, old_width / width)).collect()
        } else {
            require(width.is_multiple_of(old_width))?;
            let groups = self.kept.flags.chunks_exact(width / old_width);
            require(groups.clone().all(|group| group.iter().all(|&flag| flag == group[0])))?;
            groups.map(|group| group[0]).collect()
        };
        let kept = Kept { outer: outer.into(), flags };
        let rows = self.rows.reshape(&kept.compact_shape(width))?;
        Ok(Self { kept, rows, missing: self.missing.resized(old_width, width)? })
    }

    /// A stand-in with one int64 for each row: its number among those that are there, or -1.
    pub fn numbers(&self, memory: &mut Memory) -> Result<Tensor> {
        let numbers = self.kept.flags.iter().scan(0, |count: &mut i64, &is_kept| {
            *count += i64::from(is_kept);
            Some(if is_kept { *count - 1 } else { -1 })
        });
        memory.collect(&self.kept.shape(1), numbers)
    }

    /// The rows, moved as their [`Partial::numbers`] have been.
    pub fn moved(&self, memory: &mut Memory, numbers: &Tensor) -> Result<Self> {
        let Some((1, outer)) = numbers.shape().split_last() else { return super::give_up() };
        let numbers = numbers.as_slice::<i64>()?;
        let kept = Kept { outer: outer.into(), flags: numbers.iter().map(|&number| number >= 0).collect() };
        let sources: Vec<usize> = numbers.iter().filter_map(|&number| number.try_into().ok()).collect();
        let shape = kept.compact_shape(self.width());
        let rows = take_rows(memory, Source::Tensor(&self.rows), self.width(), &shape, |row| sources[row])?;
        Ok(Self { kept, rows, missing: self.missing })
    }
}
