//! Sizes and positions, as scalars. A module computes them in small vectors, which are taken apart here so that what
//! is known of each element stays known.

use itertools::Itertools;
use tfport_ir::matcher::Matcher;
use tfport_ir::op::Binary;
use tfport_ir::{Dim, Node, Op, Result, Symbol, Value, bail, ensure};
use tfport_stablehlo::{Operation, TensorType};
use tfport_tensor::{DType, Tensor};

use super::array::{Array, UNIT};
use super::interpreter::Interpreter;

/// How many nodes back an element of a vector is followed.
const REACH: usize = 8;

/// Sizes are int64 scalars.
impl Interpreter<'_> {
    /// Makes an input the source of its open sizes, so that no later value is read only for its shape.
    pub fn remember_sizes(&mut self, input: Value) -> Result<()> {
        for (dim, size) in self.dims(input)?.into_iter().zip(self.sizes(input)?) {
            if dim.known().is_none() {
                self.input_sizes.entry(dim).or_insert(size);
            }
        }
        Ok(())
    }

    /// What is known of an integer scalar.
    pub fn dim(&self, scalar: Value) -> Dim {
        self.symbolic(scalar).cloned().unwrap_or_else(|_| Dim::fresh_integer())
    }

    pub fn dims_of(&self, x: &Array) -> Vec<Dim> {
        let own = self.ty(x.value).shape.iter().flatten();
        own.zip(&x.stretched)
            .map(|(own, stretched)| stretched.map_or_else(|| own.clone(), |size| self.dim(size)))
            .collect()
    }

    pub fn sizes_of(&mut self, x: &Array) -> Result<Vec<Value>> {
        let dims = self.dims_of(x);
        let size = |(axis, dim): (usize, &Dim)| match x.stretched[axis].or_else(|| self.plain_size(dim)) {
            Some(size) => Ok(size),
            None => self.size(x.value, axis),
        };
        dims.iter().enumerate().map(size).collect()
    }

    fn plain_size(&mut self, dim: &Dim) -> Option<Value> {
        match dim.known() {
            Some(known) => Some(self.int(known)),
            None => self.input_sizes.get(dim).copied(),
        }
    }

    pub fn as_size(&mut self, scalar: Value) -> Result<Value> {
        let dim = self.dim(scalar);
        self.plain_size(&dim).map_or_else(|| self.to_i64(scalar), Ok)
    }

    pub fn product(&mut self, sizes: &[Value]) -> Result<Value> {
        let Some((&first, rest)) = sizes.split_first() else { return Ok(self.int(1)) };
        rest.iter().try_fold(first, |product, &size| self.mul(product, size))
    }

    /// The `count` sizes in an attribute.
    pub fn sizes_named(&mut self, op: &Operation, name: &str, count: usize) -> Result<Vec<Value>> {
        let sizes = op.integers(name)?;
        ensure!(sizes.len() == count, "`{name}` has {} numbers, not {count}", sizes.len());
        Ok(sizes.into_iter().map(|size| self.int(size)).collect())
    }

    /// The `count` sizes in an operand.
    pub fn sizes_in(&mut self, vector: &Array, count: usize) -> Result<Vec<Value>> {
        self.scalars_in(vector, count)?.into_iter().map(|scalar| self.as_size(scalar)).collect()
    }

    pub fn preferring_stated(&mut self, sizes: Vec<Value>, stated: &TensorType) -> Vec<Value> {
        let better = |(size, stated): (Value, &Option<usize>)| stated.map_or(size, |stated| self.int(stated as i64));
        sizes.into_iter().zip(&stated.sizes).map(better).collect()
    }

    /// A stride or a dilation.
    pub fn step(&self, size: Value) -> Result<usize> {
        let Some(step @ 1..=0x7fff_ffff) = self.dim(size).size() else {
            bail!("strides and dilations must be positive constants")
        };
        Ok(step)
    }
}

/// The elements of vectors.
impl Interpreter<'_> {
    /// The `count` integers of a tensor, in row-major order.
    pub fn scalars_in(&mut self, vector: &Array, count: usize) -> Result<Vec<Value>> {
        let vector = self.solid(vector)?;
        let ty = self.ty(vector);
        ensure!(ty.dtype.is_integer() && ty.count() == Some(count), "expected {count} integers, not {ty}");
        (0..count).map(|index| self.scalar_at(vector, index, REACH)).collect()
    }

    fn scalar_at(&mut self, vector: Value, index: usize, reach: usize) -> Result<Value> {
        let ty = self.ty(vector).clone();
        let index = if ty.count() == Some(1) { 0 } else { index };
        if let Some(known) = ty.contents.as_ref().and_then(|contents| contents.get(index)?.known()) {
            return Ok(self.constant(Tensor::from_i64s(ty.dtype, &[], &[known])?));
        }
        if ty.rank() == Some(0) {
            return Ok(vector);
        }
        if reach > 0
            && let Some(scalar) = self.scalar_from_operands(vector, index, reach - 1)?
        {
            return Ok(scalar);
        }
        let flat = self.flatten(vector)?;
        self.element(flat, index)
    }

    fn scalar_from_operands(&mut self, vector: Value, mut index: usize, reach: usize) -> Result<Option<Value>> {
        let Node { op, inputs, .. } = self.node(vector).clone();
        if op.only_reshapes() || op == Op::Broadcast && self.ty(inputs[0]).count() == Some(1) {
            return self.scalar_at(inputs[0], index, reach).map(Some);
        }
        if op == Op::Concat(0) {
            for part in inputs {
                let Some(count) = self.ty(part).count() else { break };
                if index < count {
                    return self.scalar_at(part, index, reach).map(Some);
                }
                index -= count;
            }
            return Ok(None);
        }
        let lines_up = |x: &Value| [Some(1), self.ty(vector).count()].contains(&self.ty(*x).count());
        if !matches!(op, Op::Binary(_) | Op::Cast(_)) || !inputs.iter().all(lines_up) {
            return Ok(None);
        }
        let scalars: Vec<_> = inputs.iter().map(|&input| self.scalar_at(input, index, reach)).try_collect()?;
        if op == Op::Binary(Binary::Min)
            && let Ok([x, low]) = self.sides_of(scalars[0], Binary::Max)
            && self.is_between(x, low, scalars[1])
        {
            return Ok(Some(x));
        }
        self.emit(op, &scalars).map(Some)
    }
}

/// Positions.
impl Interpreter<'_> {
    /// The axis on which `x` counts up from 0, if it has no other that is longer than 1.
    pub fn counting_axis(&self, x: Value) -> Option<usize> {
        let axis = self.shape_of(x).ok()?.iter().positions(|dim| *dim != UNIT).exactly_one().ok()?;
        let counts = match self.ints(x) {
            Some(all) => all.iter().copied().eq(0..all.len() as i64),
            None => self.is_iota(self.uncast(self.unshaped(x))),
        };
        (counts && matches!(self.dtype(x), DType::I32 | DType::I64)).then_some(axis)
    }

    /// If `x` is an iota, or counts the turns of a loop: how far it counts.
    pub fn count_behind(&self, x: Value) -> Option<Dim> {
        if let Some(axis) = self.counting_axis(x) {
            return Some(self.shape_of(x).ok()?[axis].clone());
        }
        let position = self.symbolic(x).ok()?;
        self.counters
            .iter()
            .find(|counter| counter.direction_of(position).is_some())
            .map(|counter| counter.count.clone())
    }

    fn is_between(&self, x: Value, low: Value, high: Value) -> bool {
        let [own, low, high] = [x, low, high].map(|scalar| self.dim(scalar));
        match self.count_behind(x) {
            Some(count) => low == Dim::Known(0) && (&count - &UNIT).is_at_most(&high),
            None => low.is_at_most(&own) && own.is_at_most(&high),
        }
    }

    /// Integers as int32 or int64. One that is too large for those is beyond every axis anyway.
    pub fn as_index(&mut self, x: Value) -> Result<Value> {
        let x = match self.dtype(x) {
            DType::I32 | DType::I64 => return Ok(x),
            DType::U64 => self.with_number(Binary::Min, x, (1u64 << 62) as f64)?,
            _ => x,
        };
        self.to_i64(x)
    }

    /// XLA moves a window that would jut out of its axis until it fits. This gives where it then starts.
    pub fn fitted(&mut self, start: Value, length: Value, size: Value) -> Result<Value> {
        let start = self.as_index(start)?;
        let dtype = self.dtype(start);
        let first = self.zero(dtype)?;
        let room = self.sub(size, length)?;
        ensure!(self.dim(room).known().is_none_or(|room| room >= 0), "a window is larger than its tensor");
        if self.dim(start) == Dim::Known(0) || self.is_between(start, first, room) {
            return Ok(start);
        }
        let room = match self.dim(room).known() {
            Some(known) if dtype == DType::I32 => {
                self.constant(Tensor::scalar(i32::try_from(known).unwrap_or(i32::MAX)))
            }
            _ => self.cast(room, dtype)?,
        };
        let raised = self.max(start, first)?;
        self.min(raised, room)
    }
}

/// Whether an integer comes from the elements of a tensor, and not only from sizes.
pub(super) fn is_data(dim: &Dim) -> bool {
    dim.mentions(&|symbol| matches!(symbol, Symbol::Opaque { signed: true, .. }))
}
