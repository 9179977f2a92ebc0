//! Attention as one step: two batched products of float32, with a scale, a mask and a softmax between them.

use std::cell::RefCell;
use std::sync::OnceLock;

use tfport_compute::{Head, HeadScratch, Matrix, threads};
use tfport_ir::op::Binary;
use tfport_tensor::Tensor;

use super::broadcast::{Walk, common_shape};
use super::{elementwise, joined, linear, product, reduce};
use crate::error::{KernelError, Result};
use crate::memory::Memory;

thread_local!(static SCRATCH: RefCell<HeadScratch> = RefCell::default());

/// The operands have batch axes before their last two.
pub(crate) struct Attention<'a> {
    pub queries: &'a Tensor,
    pub keys: &'a Tensor,
    pub values: &'a Tensor,
    pub mask: Option<&'a Tensor>,
    pub scale: f32,
    /// Whether each key is a row.
    pub transposed: bool,
}

/// The sizes of attention whose operands agree without broadcasting, but for the mask.
struct Sizes<'a> {
    heads: &'a [usize],
    queries: usize,
    depth: usize,
    keys: usize,
    width: usize,
}

impl<'a> Attention<'a> {
    pub(crate) fn run(&self, memory: &mut Memory) -> Result<Tensor> {
        match self.sizes() {
            Some(sizes) => self.head_by_head(memory, &sizes),
            None => self.step_by_step(memory),
        }
    }

    fn sizes(&self) -> Option<Sizes<'a>> {
        let (heads, &[queries, depth]) = self.queries.shape().split_last_chunk()?;
        let (value_heads, &[keys, width]) = self.values.shape().split_last_chunk()?;
        let key_shape = joined(&[heads, &if self.transposed { [keys, depth] } else { [depth, keys] }]);
        let scores = joined(&[heads, &[queries, keys]]);
        let mask_fits = |mask: &Tensor| {
            mask.shape().last() == Some(&keys) && common_shape(&scores, mask.shape()).is_ok_and(|both| both == scores)
        };
        let agree = heads == value_heads && *self.keys.shape() == *key_shape && self.mask.is_none_or(mask_fits);
        // A few large heads are better shared between threads one product at a time.
        let pays = product(heads) >= threads::limit() && ![queries, depth, keys, width].contains(&0);
        (agree && pays).then_some(Sizes { heads, queries, depth, keys, width })
    }

    fn head_by_head(&self, memory: &mut Memory, sizes: &Sizes<'_>) -> Result<Tensor> {
        let &Sizes { heads, queries, depth, keys, width } = sizes;
        let [all_queries, all_keys, all_values] = [self.queries, self.keys, self.values].map(Tensor::as_slice::<f32>);
        let (all_queries, all_keys, all_values) = (all_queries?, all_keys?, all_values?);
        let terms = self.mask.map(Tensor::as_slice::<f32>).transpose()?;
        let (mask_heads, mask_rows) = match self.mask.map(Tensor::shape) {
            Some([heads @ .., rows, _]) => (heads, *rows),
            _ => (&[][..], 1),
        };
        let walk = Walk::broadcasting(heads, [mask_heads]);
        let head = |index: usize| {
            let mut first_term = 0;
            walk.lines(index, 1, |_, _, [at]| first_term = at as usize * mask_rows * keys);
            Head {
                queries: &all_queries[index * queries * depth..],
                keys: Matrix::dense(&all_keys[index * keys * depth..], [depth, keys], self.transposed),
                values: Matrix::dense(&all_values[index * keys * width..], [keys, width], false),
                scale: self.scale,
                mask: terms.map(|terms| (&terms[first_term..], if mask_rows == 1 { 0 } else { keys })),
            }
        };
        let nanoseconds = (product(heads) * queries).saturating_mul(keys * (16 + depth + width)) / 32;
        let failed = OnceLock::new();
        let result = memory.filled(&joined(&[heads, &[queries, width]]), |out| {
            threads::for_rows(out, queries * width, nanoseconds, &|first, out| {
                for (out, index) in out.chunks_exact_mut(queries * width).zip(first..) {
                    if SCRATCH.with_borrow_mut(|scratch| head(index).attend(scratch, out)).is_none() {
                        _ = failed.set(KernelError::OutOfMemory(keys * (depth + width) * size_of::<f32>()));
                    }
                }
            });
            Ok(())
        });
        failed.into_inner().map_or(result, Err)
    }

    /// For any shapes, and to reject those that do not fit.
    fn step_by_step(&self, memory: &mut Memory) -> Result<Tensor> {
        let mut scores = linear::batched(memory, self.queries, self.keys, self.transposed)?;
        let scale = Tensor::scalar(self.scale);
        for (binary, operand) in [(Binary::Mul, Some(&scale)), (Binary::Add, self.mask)] {
            if let Some(operand) = operand {
                let next = elementwise::binary(memory, binary, &scores, operand)?;
                memory.recycle(std::mem::replace(&mut scores, next));
            }
        }
        let shares = reduce::softmax(memory, &scores, false)?;
        memory.recycle(scores);
        let result = linear::batched(memory, &shares, self.values, false);
        memory.recycle(shares);
        result
    }
}
