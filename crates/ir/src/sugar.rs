//! Shorthand for the primitives that lowerings and passes use most.

use itertools::Itertools;
use tfport_tensor::{Constant, DType, Tensor};

use crate::matcher::Matcher;
use crate::op::{Binary, Compare, Reduce, Unary};
use crate::{Builder, Dim, Op, Result, Value, ensure};

/// Questions about a value.
impl Builder {
    pub fn dtype(&self, x: Value) -> DType {
        self.ty(x).dtype
    }

    pub fn dims(&self, x: Value) -> Result<Vec<Dim>> {
        self.ty(x).dims().map(<[Dim]>::to_vec)
    }

    pub fn rank(&self, x: Value) -> Result<usize> {
        self.ty(x).dims().map(<[Dim]>::len)
    }

    pub fn as_constant(&self, x: Value) -> Option<&Constant> {
        self.node(x).op.as_constant()
    }

    /// A constant that is small enough to read, and undamaged.
    pub fn as_tensor(&self, x: Value) -> Option<Tensor> {
        self.tensor_of(x)
    }

    /// The elements of a small integer or bool constant.
    pub fn ints(&self, x: Value) -> Option<Vec<i64>> {
        self.ints_of(x)
    }

    /// Whether `x` is a small constant with no infinity and no NaN, which may be moved past a sum or a zero.
    pub fn is_finite_constant(&self, x: Value) -> bool {
        self.as_tensor(x)
            .and_then(|tensor| tensor.to_f64s().ok())
            .is_some_and(|all| all.into_iter().all(f64::is_finite))
    }

    /// The number in a constant of one element, or in one that repeats it.
    pub fn number(&self, x: Value) -> Option<f64> {
        self.number_of(x)
    }
}

/// Constants.
impl Builder {
    /// An int64 scalar.
    pub fn int(&mut self, value: i64) -> Value {
        self.constant(Tensor::scalar(value))
    }

    /// An int64 vector.
    pub fn int_vector(&mut self, values: &[i64]) -> Value {
        self.constant(Tensor::vector(values.to_vec()))
    }

    pub fn scalar(&mut self, dtype: DType, value: f64) -> Result<Value> {
        Ok(self.constant(Tensor::from_f64s(dtype, &[], &[value])?))
    }

    /// A scalar of `like`'s type.
    pub fn scalar_like(&mut self, like: Value, value: impl Into<f64>) -> Result<Value> {
        self.scalar(self.dtype(like), value.into())
    }

    /// A scalar zero, `false` or empty string.
    pub fn zero(&mut self, dtype: DType) -> Result<Value> {
        Ok(self.constant(Tensor::zeros(dtype, &[])?))
    }
}

macro_rules! binary_methods {
    ($($name:ident $member:ident),*) => {$(
        pub fn $name(&mut self, a: Value, b: Value) -> Result<Value> {
            self.binary(Binary::$member, a, b)
        }
    )*};
}

/// Elementwise primitives.
impl Builder {
    binary_methods!(add Add, sub Sub, mul Mul, div Div, floor_div FloorDiv, floor_mod FloorMod);
    binary_methods!(min Min, max Max, and And, or Or);

    pub fn unary(&mut self, unary: Unary, x: Value) -> Result<Value> {
        self.emit(Op::Unary(unary), &[x])
    }

    pub fn binary(&mut self, binary: Binary, a: Value, b: Value) -> Result<Value> {
        self.emit(Op::Binary(binary), &[a, b])
    }

    /// `binary` with a scalar of `a`'s type on the right.
    pub fn with_number(&mut self, binary: Binary, a: Value, b: impl Into<f64>) -> Result<Value> {
        let b = self.scalar_like(a, b)?;
        self.binary(binary, a, b)
    }

    pub fn compare(&mut self, compare: Compare, a: Value, b: Value) -> Result<Value> {
        self.emit(Op::Compare(compare), &[a, b])
    }

    pub fn equal(&mut self, a: Value, b: Value) -> Result<Value> {
        self.compare(Compare::Equal, a, b)
    }

    pub fn less(&mut self, a: Value, b: Value) -> Result<Value> {
        self.compare(Compare::Less, a, b)
    }

    pub fn less_equal(&mut self, a: Value, b: Value) -> Result<Value> {
        self.compare(Compare::LessEqual, a, b)
    }

    pub fn not(&mut self, x: Value) -> Result<Value> {
        self.unary(Unary::Not, x)
    }

    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Result<Value> {
        self.emit(Op::Select, &[condition, if_true, if_false])
    }

    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        self.emit(Op::Cast(dtype), &[x])
    }

    /// An integer tensor as int64.
    pub fn to_i64(&mut self, x: Value) -> Result<Value> {
        ensure!(self.dtype(x).is_integer(), "expected integers, not {}", self.ty(x));
        self.cast(x, DType::I64)
    }

    /// `numerator / divisor`, but 0 wherever the divisor is 0, even for a NaN numerator.
    pub fn div_no_nan(&mut self, numerator: Value, divisor: Value) -> Result<Value> {
        let zero = self.scalar_like(divisor, 0)?;
        let undefined = self.equal(divisor, zero)?;
        let quotient = self.div(numerator, divisor)?;
        self.select(undefined, zero, quotient)
    }

    /// Fails the run with `message` unless every element of `condition` is true.
    pub fn assert(&mut self, condition: Value, message: &str) -> Result<()> {
        let condition = self.reduce_all_axes(Reduce::Min, condition)?;
        self.emit_many(Op::Assert(message.into()), &[condition]).map(drop)
    }
}

/// Shapes and layout. Operands that are sizes may be any integer type here.
impl Builder {
    pub fn shape(&mut self, x: Value) -> Result<Value> {
        self.emit(Op::Shape, &[x])
    }

    /// The size of one axis, as an int64 scalar.
    pub fn size(&mut self, x: Value, axis: usize) -> Result<Value> {
        let shape = self.shape(x)?;
        self.element(shape, axis)
    }

    /// The size of each axis, as int64 scalars.
    pub fn sizes(&mut self, x: Value) -> Result<Vec<Value>> {
        (0..self.rank(x)?).map(|axis| self.size(x, axis)).collect()
    }

    /// The number of elements, as an int64 scalar.
    pub fn count(&mut self, x: Value) -> Result<Value> {
        let shape = self.shape(x)?;
        self.reduce(Reduce::Prod, shape, &[0], false)
    }

    /// `x[index]`
    pub fn element(&mut self, x: Value, index: usize) -> Result<Value> {
        let index = self.int(index as i64);
        self.gather(x, index, 0)
    }

    pub fn gather(&mut self, x: Value, indices: Value, axis: usize) -> Result<Value> {
        self.emit(Op::Gather { axis, batch_dims: 0 }, &[x, indices])
    }

    /// An int64 vector of integer scalars and vectors, end to end.
    pub fn shape_from(&mut self, parts: &[Value]) -> Result<Value> {
        if parts.is_empty() {
            return Ok(self.int_vector(&[]));
        }
        let vectors: Vec<_> = parts.iter().map(|&p| self.to_i64(p).and_then(|p| self.flatten(p))).try_collect()?;
        self.concat(&vectors, 0)
    }

    pub fn reshape(&mut self, x: Value, shape: Value) -> Result<Value> {
        let shape = self.to_i64(shape)?;
        self.emit(Op::Reshape, &[x, shape])
    }

    pub fn reshape_to(&mut self, x: Value, sizes: &[i64]) -> Result<Value> {
        let shape = self.int_vector(sizes);
        self.reshape(x, shape)
    }

    /// Reshapes to integer scalars and vectors, end to end.
    pub fn reshape_from(&mut self, x: Value, parts: &[Value]) -> Result<Value> {
        let shape = self.shape_from(parts)?;
        self.reshape(x, shape)
    }

    pub fn flatten(&mut self, x: Value) -> Result<Value> {
        self.reshape_to(x, &[-1])
    }

    /// `x` with a rank that the op at hand requires anyway, even if it was not known.
    pub fn with_rank(&mut self, x: Value, rank: usize) -> Result<Value> {
        if let Some(actual) = self.ty(x).rank() {
            ensure!(actual == rank, "expected rank {rank}, not {}", self.ty(x));
            return Ok(x);
        }
        let shape = self.shape(x)?;
        let shape = self.reshape_to(shape, &[rank as i64])?;
        self.reshape(x, shape)
    }

    pub fn unsqueeze(&mut self, x: Value, axis: usize) -> Result<Value> {
        self.emit(Op::Unsqueeze(axis), &[x])
    }

    pub fn squeeze(&mut self, x: Value, axis: usize) -> Result<Value> {
        self.emit(Op::Squeeze(axis), &[x])
    }

    pub fn transpose(&mut self, x: Value, permutation: &[usize]) -> Result<Value> {
        self.emit(Op::Transpose(permutation.to_vec()), &[x])
    }

    /// Moves one axis, and keeps the order of the others.
    pub fn move_axis(&mut self, x: Value, from: usize, to: usize) -> Result<Value> {
        let mut permutation = (0..self.rank(x)?).collect_vec();
        ensure!(from.max(to) < permutation.len(), "{} has no axis {}", self.ty(x), from.max(to));
        permutation.remove(from);
        permutation.insert(to, from);
        self.transpose(x, &permutation)
    }

    pub fn broadcast(&mut self, x: Value, shape: Value) -> Result<Value> {
        let shape = self.to_i64(shape)?;
        self.emit(Op::Broadcast, &[x, shape])
    }

    /// `x`, broadcast to the shape of `like`.
    pub fn broadcast_like(&mut self, x: Value, like: Value) -> Result<Value> {
        let shape = self.shape(like)?;
        self.broadcast(x, shape)
    }

    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        self.emit(Op::Concat(axis), parts)
    }

    /// Joins `parts` along a new axis.
    pub fn stack(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        let parts: Vec<_> = parts.iter().map(|&part| self.unsqueeze(part, axis)).try_collect()?;
        self.concat(&parts, axis)
    }

    /// `x[start:end]` on one axis, as in Python.
    pub fn slice(&mut self, x: Value, axis: usize, start: Value, end: Value) -> Result<Value> {
        let (start, end) = (self.to_i64(start)?, self.to_i64(end)?);
        self.emit(Op::Slice { axis, step: 1 }, &[x, start, end])
    }

    /// `x[start:end]` with constant bounds; `i64::MAX` is an open end.
    pub fn slice_at(&mut self, x: Value, axis: usize, start: i64, end: i64) -> Result<Value> {
        let (start, end) = (self.int(start), self.int(end));
        self.slice(x, axis, start, end)
    }

    pub fn reverse(&mut self, x: Value, axis: usize) -> Result<Value> {
        let (start, end) = (self.int(-1), self.int(i64::MIN));
        self.emit(Op::Slice { axis, step: -1 }, &[x, start, end])
    }

    /// `0..count`, in int64.
    pub fn iota(&mut self, count: Value) -> Result<Value> {
        let operands = [self.int(0), self.to_i64(count)?, self.int(1)];
        self.emit(Op::Range, &operands)
    }
}

/// Reductions and products.
impl Builder {
    /// The axes may come in any order.
    pub fn reduce(&mut self, reduce: Reduce, x: Value, axes: &[usize], keep_dims: bool) -> Result<Value> {
        let axes = axes.iter().copied().sorted().dedup().collect();
        self.emit(Op::Reduce { reduce, axes, keep_dims }, &[x])
    }

    /// Reduces a tensor of any rank to a scalar.
    pub fn reduce_all_axes(&mut self, reduce: Reduce, x: Value) -> Result<Value> {
        let x = if self.ty(x).rank().is_some() { x } else { self.flatten(x)? };
        self.reduce(reduce, x, &(0..self.rank(x)?).collect_vec(), false)
    }

    /// Running sums from the start of an axis.
    pub fn cumsum(&mut self, x: Value, axis: usize, exclusive: bool) -> Result<Value> {
        self.emit(Op::Cumulative { reduce: Reduce::Sum, axis, exclusive, reverse: false }, &[x])
    }

    pub fn matmul(&mut self, a: Value, b: Value) -> Result<Value> {
        self.emit(Op::MatMul { transpose_a: false, transpose_b: false }, &[a, b])
    }
}
