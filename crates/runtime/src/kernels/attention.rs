//! Attention as one step: two batched products of float32, with a scale, a mask and a softmax between them.

use std::cell::RefCell;
use std::sync::OnceLock;

use tfport_compute::{Head, HeadScratch, Matrix, Terms, threads};
use tfport_ir::op::Binary;
use tfport_tensor::Tensor;

use super::broadcast::{Walk, common_shape};
use super::{elementwise, joined, linear, product, reduce};
use crate::error::{KernelError, Result};
use crate::memory::Memory;

thread_local!(static SCRATCH: RefCell<HeadScratch> = RefCell::default());

/// What the graph says of one attention step.
#[derive(Clone, Copy)]
pub(crate) struct Form {
    pub scale: f32,
    /// Whether each key is a row.
    pub transposed: bool,
    pub masking: Masking,
}

/// What a mask does to the scaled scores.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Masking {
    /// It has floats, which are added.
    Adds,
    Subtracts,
    /// It has booleans. Where they equal `hides_where`, this negative number takes a score's place.
    Replaces {
        filler: f32,
        hides_where: bool,
    },
}

impl Masking {
    pub(crate) fn replaces(self) -> bool {
        matches!(self, Self::Replaces { .. })
    }

    /// A mask as a [`Head`] takes it.
    pub(crate) fn terms(self, memory: &mut Memory, mask: &Tensor) -> Result<Tensor> {
        match self {
            Self::Adds => Ok(mask.clone()),
            Self::Subtracts | Self::Replaces { .. } => self.apply(memory, mask, &Tensor::scalar(0f32)),
        }
    }

    fn apply(self, memory: &mut Memory, mask: &Tensor, scores: &Tensor) -> Result<Tensor> {
        let Self::Replaces { filler, hides_where } = self else {
            return elementwise::binary(
                memory,
                if self == Self::Adds { Binary::Add } else { Binary::Sub },
                scores,
                mask,
            );
        };
        let filler = Tensor::scalar(filler);
        let [if_true, if_false] = if hides_where { [&filler, scores] } else { [scores, &filler] };
        elementwise::select(memory, mask, if_true, if_false)
    }
}

/// A mask or a bias, as each head's terms.
pub(crate) struct HeadTerms<'a> {
    pub floats: &'a [f32],
    /// The floats of one head.
    pub length: usize,
    stride: usize,
    walk: Walk<1>,
}

impl<'a> HeadTerms<'a> {
    /// Whether `terms` have one for each key, and broadcast to `scores`.
    pub(crate) fn fit(terms: &Tensor, scores: &[usize]) -> bool {
        terms.shape().last() == scores.last() && common_shape(scores, terms.shape()).is_ok_and(|both| *both == *scores)
    }

    /// For terms that [fit](HeadTerms::fit) scores whose first sizes are `heads`.
    pub(crate) fn new(terms: &'a Tensor, heads: &[usize]) -> Result<Self> {
        let (own_heads, rows, keys) = match *terms.shape() {
            [ref heads @ .., rows, keys] => (heads, rows, keys),
            _ => (&[][..], 1, terms.len()),
        };
        let walk = Walk::broadcasting(heads, [own_heads]);
        Ok(Self { floats: terms.as_slice()?, length: rows * keys, stride: if rows == 1 { 0 } else { keys }, walk })
    }

    /// Heads that share their terms have the same position among them.
    pub(crate) fn position(&self, head: usize) -> usize {
        let mut position = 0;
        self.walk.lines(head, 1, |_, _, [at]| position = at as usize);
        position
    }

    pub(crate) fn of(&self, head: usize) -> Terms<'a> {
        Terms { floats: &self.floats[self.position(head) * self.length..], stride: self.stride }
    }
}

/// Computes one head on this thread's scratch space.
pub(crate) fn attend(head: &Head<'_>, out: &mut [f32]) -> Result<()> {
    let floats = product(&head.keys.shape) + product(&head.values.shape);
    SCRATCH
        .with_borrow_mut(|scratch| head.attend(scratch, out))
        .ok_or(KernelError::OutOfMemory(floats * size_of::<f32>()))
}

/// The operands have batch axes before their last two.
pub(crate) struct Attention<'a> {
    pub queries: &'a Tensor,
    pub keys: &'a Tensor,
    pub values: &'a Tensor,
    pub mask: Option<&'a Tensor>,
    /// Added before the mask.
    pub bias: Option<&'a Tensor>,
    pub form: Form,
}

/// The sizes of attention whose operands agree without broadcasting, but for the mask and the bias.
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
        let key_shape = joined(&[heads, &if self.form.transposed { [keys, depth] } else { [depth, keys] }]);
        let scores = joined(&[heads, &[queries, keys]]);
        let terms_fit = self.mask.iter().chain(&self.bias).all(|terms| HeadTerms::fit(terms, &scores));
        let agree = heads == value_heads && *self.keys.shape() == *key_shape && terms_fit;
        // A few large heads are better shared between threads one product at a time.
        let pays = product(heads) >= threads::limit() && ![queries, depth, keys, width].contains(&0);
        (agree && pays).then_some(Sizes { heads, queries, depth, keys, width })
    }

    fn head_by_head(&self, memory: &mut Memory, sizes: &Sizes<'_>) -> Result<Tensor> {
        let &Sizes { heads, queries, depth, keys, width } = sizes;
        let [all_queries, all_keys, all_values] = [self.queries, self.keys, self.values].map(Tensor::as_slice::<f32>);
        let (all_queries, all_keys, all_values) = (all_queries?, all_keys?, all_values?);
        let Form { scale, transposed, masking } = self.form;
        let all_terms = self.mask.map(|mask| masking.terms(memory, mask)).transpose()?;
        let mask = all_terms.as_ref().map(|terms| HeadTerms::new(terms, heads)).transpose()?;
        let bias = self.bias.map(|terms| HeadTerms::new(terms, heads)).transpose()?;
        let head = |index: usize| Head {
            queries: &all_queries[index * queries * depth..],
            keys: Matrix::dense(&all_keys[index * keys * depth..], [depth, keys], transposed),
            values: Matrix::dense(&all_values[index * keys * width..], [keys, width], false),
            scale,
            bias: bias.as_ref().map(|terms| terms.of(index)),
            mask: mask.as_ref().map(|terms| terms.of(index)),
            replaces: masking.replaces(),
        };
        let nanoseconds = (product(heads) * queries).saturating_mul(keys * (16 + depth + width)) / 32;
        let failed = OnceLock::new();
        let result = memory.filled(&joined(&[heads, &[queries, width]]), |out| {
            threads::for_rows(out, queries * width, nanoseconds, &|first, out| {
                for (out, index) in out.chunks_exact_mut(queries * width).zip(first..) {
                    if let Err(error) = attend(&head(index), out) {
                        _ = failed.set(error);
                    }
                }
            });
            Ok(())
        });
        drop(mask);
        all_terms.into_iter().for_each(|terms| memory.recycle(terms));
        failed.into_inner().map_or(result, Err)
    }

    /// For any shapes, and to reject those that do not fit.
    fn step_by_step(&self, memory: &mut Memory) -> Result<Tensor> {
        let Form { scale, transposed, masking } = self.form;
        let products = linear::batched(memory, self.queries, self.keys, transposed)?;
        let mut scores = elementwise::binary(memory, Binary::Mul, &products, &Tensor::scalar(scale))?;
        memory.recycle(products);
        for (masking, terms) in [(Masking::Adds, self.bias), (masking, self.mask)] {
            if let Some(terms) = terms {
                let next = masking.apply(memory, terms, &scores)?;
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
