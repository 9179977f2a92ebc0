//! NumPy's broadcasting, and walking strided operands a line at a time.

use smallvec::{SmallVec, smallvec};
use tfport_tensor::Sizes;

use crate::error::{Result, ensure};

pub(super) type Strides = SmallVec<[isize; 6]>;

/// The shape that two broadcast to.
#[inline]
pub(super) fn common_shape(a: &[usize], b: &[usize]) -> Result<Sizes> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Sizes::from_slice(long);
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        ensure!(*size == other || *size == 1 || other == 1, "shapes {a:?} and {b:?} do not broadcast");
        *size = if *size == 1 { other } else { *size };
    }
    Ok(shape)
}

/// The row-major strides of `shape` within `rank` axes, with 0 on each axis where it has one element or none.
pub(super) fn strides(shape: &[usize], rank: usize) -> Strides {
    let (mut strides, mut next): (Strides, _) = (smallvec![0; rank], 1);
    for (stride, &size) in strides.iter_mut().rev().zip(shape.iter().rev()) {
        *stride = if size == 1 { 0 } else { next };
        next *= size as isize;
    }
    strides
}

/// A row-major walk over a shape, with a position in each of `N` operands. Axes are merged wherever they can be.
pub(super) struct Walk<const N: usize> {
    /// Sizes and strides, the innermost first. There is at least one.
    pub(super) axes: SmallVec<[(usize, [isize; N]); 4]>,
}

impl<const N: usize> Walk<N> {
    pub(super) fn new(shape: &[usize], strides: [&[isize]; N]) -> Self {
        let mut axes = SmallVec::<[(usize, [isize; N]); 4]>::new();
        for (axis, &size) in shape.iter().enumerate().rev().filter(|(_, size)| **size != 1) {
            let steps = strides.map(|strides| strides[axis]);
            match axes.last_mut() {
                Some((inner, inner_steps)) if inner_steps.map(|step| step * *inner as isize) == steps => *inner *= size,
                _ => axes.push((size, steps)),
            }
        }
        if axes.is_empty() {
            axes.push((1, [0; N]));
        }
        Self { axes }
    }

    pub(super) fn broadcasting(shape: &[usize], operands: [&[usize]; N]) -> Self {
        let all = operands.map(|operand| strides(operand, shape.len()));
        Self::new(shape, all.each_ref().map(|strides| &strides[..]))
    }

    /// The walk whose elements are this one's lines, if it has more than one.
    pub(super) fn without_lines(&self) -> Option<Self> {
        (self.axes.len() > 1).then(|| Self { axes: self.axes[1..].into() })
    }

    /// The strides along a line.
    pub(super) fn steps(&self) -> [isize; N] {
        self.axes[0].1
    }

    /// Covers `count` elements from `first` on. `line` gets a line's offset among them, its length, and its positions.
    #[inline(always)]
    pub(super) fn lines(&self, first: usize, count: usize, mut line: impl FnMut(usize, usize, [isize; N])) {
        if count == 0 {
            return;
        }
        let (mut index, mut at, mut rest) = (Sizes::new(), [0; N], first);
        let advance = |at: &mut [isize; N], steps: &[isize; N], by: isize| (0..N).for_each(|k| at[k] += steps[k] * by);
        for (size, steps) in &self.axes {
            index.push(if rest == 0 { 0 } else { rest % size });
            advance(&mut at, steps, index[index.len() - 1] as isize);
            rest = if rest < *size { 0 } else { rest / size };
        }
        let (mut done, (length, steps), outer) = (0, self.axes[0], &self.axes[1..]);
        let (skipped, index) = index.split_first_mut().expect("a walk has an axis");
        loop {
            let length = (length - *skipped).min(count - done);
            line(done, length, at);
            done += length;
            if done == count {
                return;
            }
            advance(&mut at, &steps, -(std::mem::take(skipped) as isize));
            for (index, (size, steps)) in index.iter_mut().zip(outer) {
                *index += 1;
                advance(&mut at, steps, 1);
                if *index < *size {
                    break;
                }
                advance(&mut at, steps, -(std::mem::take(index) as isize));
            }
        }
    }
}
