//! Moving elements, and working with sizes. Sizes are int64.

use itertools::Itertools;
use tfport_tensor::DType::{Bool, I64, String};

use super::{Attribute, Net, Operand, Source, Weight, Wire};

/// From this opset on, `Reshape` can take a zero for a size.
const ZERO_SIZE_OPSET: u32 = 14;
/// From this one on, `Shape` can give a part of the sizes.
const SHAPE_PART_OPSET: u32 = 15;

impl Net {
    pub fn sizes(&self, sizes: &[usize]) -> Wire<'_> {
        self.ints(&sizes.iter().map(|&size| size as i64).collect_vec())
    }

    pub fn concat<'n>(&'n self, parts: &[Wire<'n>], axis: usize) -> Wire<'n> {
        match parts {
            [only] => *only,
            _ => self.call("Concat", parts[0].dtype).all_data(parts.iter().copied()).set("axis", axis as i64).done(),
        }
    }

    /// Scalars and vectors, end to end.
    pub fn join<'n>(&'n self, parts: &[Wire<'n>]) -> Wire<'n> {
        self.concat(&parts.iter().map(|part| part.flatten()).collect_vec(), 0)
    }
}

impl<'n> Wire<'n> {
    pub fn shape(self) -> Self {
        self.call("Shape").gives(I64)
    }

    /// The sizes from this axis on.
    pub fn shape_from(self, axis: usize) -> Self {
        if self.net.opset < SHAPE_PART_OPSET {
            return self.shape().slice(0, axis as i64, i64::MAX);
        }
        self.call("Shape").set("start", axis as i64).gives(I64)
    }

    /// The sizes of the axes from `start` to before `end`.
    pub fn shape_part(self, start: usize, end: usize) -> Self {
        if self.net.opset < SHAPE_PART_OPSET {
            return self.shape().slice(0, start as i64, end as i64);
        }
        self.call("Shape").set("start", start as i64).set("end", end as i64).gives(I64)
    }

    /// The size of an axis, as a scalar.
    pub fn size(self, axis: usize) -> Self {
        self.shape().at(axis as i64)
    }

    /// A zero in `shape` is a size of zero.
    pub fn reshape(self, shape: Self) -> Self {
        if self.net.opset >= ZERO_SIZE_OPSET {
            return self.call("Reshape").with(shape).set("allowzero", true).done();
        }
        let known = shape.as_constant().and_then(|sizes| sizes.load().and_then(|sizes| sizes.to_f64s()).ok());
        if known.is_some_and(|sizes| !sizes.contains(&0.0)) {
            return self.call("Reshape").with(shape).done();
        }
        self.reshape_by_copying_zeros(shape)
    }

    /// In the old `Reshape`, a zero copies the operand's size on that axis. So the operand first gets an axis for each
    /// of `shape`, of size 0 where that has a zero and of size 1 elsewhere, before one that holds its elements.
    fn reshape_by_copying_zeros(self, shape: Self) -> Self {
        let net = self.net;
        let is_zero = shape.equals(0);
        let choose = |condition: Self, a: Self, b: Self| net.call("Where", I64).with(condition).data(a).data(b).done();
        let stacked = self.call("Reshape").with(net.concat(&[shape.filled(1), net.ints(&[-1])], 0)).done();
        let ends = net.concat(&[choose(is_zero, net.int(0), net.int(1)), net.ints(&[i64::MAX])], 0);
        let emptied = stacked.call("Slice").with(ends.filled(0)).with(ends).done();
        // A zero does not fit an operand that has elements, so it then becomes a size that fails.
        let is_empty = stacked.shape().at(-1).equals(0);
        let zero = choose(is_empty, net.int(0), net.int(-2));
        emptied.call("Reshape").with(choose(is_zero, zero, shape)).done()
    }

    /// A zero in `sizes` keeps the size of that axis, and -1 takes what is left.
    pub fn reshape_to(self, sizes: &[i64]) -> Self {
        self.call("Reshape").with(self.net.ints(sizes)).done()
    }

    /// A constant in another shape, still unread.
    fn reshaped_constant(self, shape: impl FnOnce(&[usize]) -> Vec<usize>) -> Option<Self> {
        let constant = self.as_constant()?;
        Some(self.net.constant(constant.reshape(&shape(constant.shape())).ok()?))
    }

    pub fn flatten(self) -> Self {
        self.reshaped_constant(|shape| vec![shape.iter().product()]).unwrap_or_else(|| self.reshape_to(&[-1]))
    }

    /// The axes are sorted positions in the result.
    pub fn unsqueeze_all(self, axes: &[usize]) -> Self {
        if axes.is_empty() {
            return self;
        }
        let with_ones = |shape: &[usize]| {
            let mut shape = shape.to_vec();
            axes.iter().for_each(|&axis| shape.insert(axis, 1));
            shape
        };
        self.reshaped_constant(with_ones).unwrap_or_else(|| self.call("Unsqueeze").with(self.net.sizes(axes)).done())
    }

    pub fn unsqueeze(self, axis: usize) -> Self {
        self.unsqueeze_all(&[axis])
    }

    /// With a new last axis, at any rank.
    pub fn unsqueeze_last(self) -> Self {
        self.call("Unsqueeze").with(self.net.ints(&[-1])).done()
    }

    /// A vector as the first axis of a tensor of this rank.
    pub fn as_column(self, rank: usize) -> Self {
        self.unsqueeze_all(&(1..rank).collect_vec())
    }

    pub fn squeeze(self, axis: usize) -> Self {
        self.call("Squeeze").with(self.net.sizes(&[axis])).done()
    }

    fn is_made_by(self, op: &str) -> bool {
        let parts = &self.net.state.borrow().parts;
        matches!(parts.tensors[self.id].source, Source::Step(step) if parts.steps[step].operation.op == op)
    }

    /// What was transposed to give this tensor, and how.
    pub fn untransposed(self) -> Option<(Self, Vec<usize>)> {
        let parts = &self.net.state.borrow().parts;
        let Source::Step(step) = parts.tensors[self.id].source else { return None };
        let operation = &parts.steps[step].operation;
        let [("perm", Attribute::Ints(axes))] = &operation.attributes[..] else { return None };
        Some((Self { id: operation.inputs[0]?, ..self }, axes.iter().map(|&axis| axis as usize).collect()))
    }

    /// Transposes in a row become one, or none.
    pub fn transpose(self, permutation: &[usize]) -> Self {
        if let Some((source, first)) = self.untransposed() {
            return source.transpose(&permutation.iter().map(|&axis| first[axis]).collect_vec());
        }
        if permutation.is_sorted() {
            return self;
        }
        let keeps_order = |shape: &[usize]| permutation.iter().filter(|&&axis| shape[axis] != 1).is_sorted();
        let permuted = |shape: &[usize]| permutation.iter().map(|&axis| shape[axis]).collect();
        if self.as_constant().is_some_and(|constant| keeps_order(constant.shape())) {
            return self.reshaped_constant(permuted).unwrap_or(self);
        }
        self.call("Transpose").set("perm", permutation).done()
    }

    /// As [`Wire::transpose`], but numbers in a constant are written in the new order, which means reading them all.
    pub fn transpose_weight(self, permutation: &[usize]) -> Self {
        match self.as_constant().filter(|constant| constant.dtype().is_number()) {
            Some(constant) => self.net.weight(Weight { constant, permutation: Some(permutation.to_vec()) }),
            None => self.transpose(permutation),
        }
    }

    /// Moves one axis, and keeps the order of the others.
    pub fn move_axis(self, rank: usize, from: usize, to: usize) -> Self {
        let mut permutation = (0..rank).filter(|&axis| axis != from).collect_vec();
        permutation.insert(to, from);
        self.transpose(&permutation)
    }

    pub fn expand(self, shape: Self) -> Self {
        self.call("Expand").with(shape).done()
    }

    /// As [`Wire::expand`], where a size may go from 1 to 0: onnxruntime would take that for no change, and drop it.
    pub fn broadcast(self, shape: Self) -> Self {
        self.expand(self.net.concat(&[self.net.ints(&[1]), shape], 0)).squeeze(0)
    }

    /// A tensor of the same shape and type, all of one number.
    pub fn filled(self, value: i64) -> Self {
        self.like(value).expand(self.shape())
    }

    /// `x[start:end]` on one axis; `i64::MAX` is an open end.
    pub fn slice(self, axis: usize, start: impl Operand<'n>, end: impl Operand<'n>) -> Self {
        let [start, end] = [start.wire(self.net, I64), end.wire(self.net, I64)].map(Self::flatten);
        self.call("Slice").with(start).with(end).with(self.net.sizes(&[axis])).done()
    }

    pub fn stepped(self, axis: usize, start: Self, end: Self, step: i64) -> Self {
        let call = self.call("Slice").with(start.flatten()).with(end.flatten());
        call.with(self.net.sizes(&[axis])).with(self.net.ints(&[step])).done()
    }

    pub fn reverse(self, axis: usize) -> Self {
        self.stepped(axis, self.net.int(-1), self.net.int(i64::MIN), -1)
    }

    /// A negative index counts from the end.
    pub fn gather(self, indices: Self, axis: usize) -> Self {
        if self.dtype != String || self.as_constant().is_some_and(|constant| constant.shape().len() == axis + 1) {
            return self.plain_gather(indices, axis as i64);
        }
        // Of each row of strings, onnxruntime copies only the first.
        let positions = self.flatten().size(0).iota().reshape(self.shape());
        self.flatten().plain_gather(positions.gather(indices, axis), 0)
    }

    /// ONNX's plain `Gather`, which takes strings only on their last axis.
    pub fn plain_gather(self, indices: Self, axis: i64) -> Self {
        // onnxruntime makes a slice of a gather by a range, and a slice does not fail past the end.
        let indices = if self.net.checked && indices.is_made_by("Range") { indices.max(indices) } else { indices };
        self.call("Gather").with(indices).set("axis", axis).done()
    }

    /// The rows of a tensor of this rank at a vector of indices.
    pub fn take(self, rank: usize, indices: Self) -> Self {
        // On single elements, this is several times faster than `Gather`.
        if rank == 1 { self.call("GatherElements").with(indices).done() } else { self.gather(indices, 0) }
    }

    /// `x[index]`
    pub fn at(self, index: i64) -> Self {
        self.gather(self.net.int(index), 0)
    }

    /// The rows for which `mask` is true.
    pub fn compress(self, mask: Self) -> Self {
        self.call("Compress").with(mask.cast(Bool)).set("axis", 0).done()
    }

    /// `0..self`
    pub fn iota(self) -> Self {
        self.like(0).call("Range").data(self).data(1).done()
    }
}
