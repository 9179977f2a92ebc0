//! Tensors whose broadcasts are put off. StableHLO spells out each one, and most primitives need none.

use itertools::Itertools;
use tfport_ir::matcher::Matcher;
use tfport_ir::{Dim, Op, Result, Value, ensure};
use tfport_stablehlo::TensorType;

use super::idioms;
use super::interpreter::{Interpreter, Item, Items};
use crate::lower::checks::require_equal;

pub(super) const UNIT: Dim = Dim::Known(1);

#[derive(Clone)]
pub(super) struct Array {
    /// Has all the axes, with a size of 1 on those that are stretched.
    pub value: Value,
    /// For each axis, the size that it is yet to be broadcast to, if any.
    pub stretched: Vec<Option<Value>>,
}

impl Array {
    pub fn rank(&self) -> usize {
        self.stretched.len()
    }

    /// As an op's only result.
    pub fn one(self) -> Items {
        vec![Item::Array(self)]
    }
}

/// Between arrays and values.
impl Interpreter<'_> {
    pub fn whole(&self, value: Value) -> Result<Array> {
        Ok(Array { value, stretched: vec![None; self.rank(value)?] })
    }

    pub fn all_whole(&self, values: &[Value]) -> Result<Vec<Array>> {
        values.iter().map(|&value| self.whole(value)).collect()
    }

    /// `value` as it broadcasts to `sizes`. Each of its own sizes is the same, or is known to be 1.
    pub fn stretch(&mut self, mut value: Value, sizes: &[Value]) -> Result<Array> {
        ensure!(self.rank(value)? <= sizes.len(), "{} has more than {} axes", self.ty(value), sizes.len());
        while self.rank(value)? < sizes.len() {
            value = self.unsqueeze(value, 0)?;
        }
        let stretched = |(own, &size): (Dim, &Value)| (own == UNIT && self.dim(size) != UNIT).then_some(size);
        Ok(Array { value, stretched: self.dims(value)?.into_iter().zip(sizes).map(stretched).collect() })
    }

    /// The tensor with all its elements.
    pub fn solid(&mut self, x: &Array) -> Result<Value> {
        if x.stretched.iter().all(Option::is_none) {
            return Ok(x.value);
        }
        let sizes = self.sizes_of(x)?;
        let shape = self.shape_from(&sizes)?;
        let source = self.lean(x.value)?;
        self.broadcast(source, shape)
    }

    pub fn all_solid(&mut self, arrays: &[Array]) -> Result<Vec<Value>> {
        arrays.iter().map(|array| self.solid(array)).collect()
    }

    /// A constant or a scalar without the leading axes that broadcasting would give it, as patterns expect it.
    fn lean(&mut self, value: Value) -> Result<Value> {
        let source = self.unshaped(value);
        if self.ty(source).rank() == Some(0) && self.ty(value).count() == Some(1) {
            return Ok(source);
        }
        let Some(constant) = self.as_constant(value) else { return Ok(value) };
        let sizes = constant.shape().iter().skip_while(|&&size| size == 1).map(|&size| size as i64).collect_vec();
        self.reshape_to(value, &sizes)
    }

    /// Applies an elementwise function, which gets the operands before their broadcasts.
    pub fn across<const N: usize>(
        &mut self,
        operands: &[Array; N],
        build: impl FnOnce(&mut Self, [Value; N]) -> Result<Value>,
    ) -> Result<Array> {
        let rank = operands.iter().map(Array::rank).max().unwrap_or(0);
        let mut sizes = vec![self.int(1); rank];
        let mut values = operands.each_ref().map(|operand| operand.value);
        for (operand, value) in operands.iter().zip(&mut values) {
            *value = self.lean(*value)?;
            for (common, own) in sizes[rank - operand.rank()..].iter_mut().zip(self.sizes_of(operand)?) {
                if self.dim(*common) == UNIT {
                    *common = own;
                } else if !self.has_assertions && self.dim(own) != UNIT {
                    require_equal(self, *common, own, "the operands must have the same shape")?;
                }
            }
        }
        let result = build(self, values)?;
        self.stretch(result, &sizes)
    }

    /// Checks a result against the type that the module states, which may know more of its sizes.
    pub fn as_stated(&mut self, x: Array, stated: &TensorType) -> Result<Array> {
        let mut fits = self.dtype(x.value) == stated.dtype && x.rank() == stated.sizes.len();
        let mut is_vaguer = false;
        for (dim, size) in self.dims_of(&x).iter().zip(&stated.sizes).filter(|(_, size)| size.is_some()) {
            fits &= dim.known().is_none() || dim.size() == *size;
            is_vaguer |= dim.known().is_none();
        }
        ensure!(fits, "the result, {}, is not of the type that the module states", self.ty(x.value));
        if !is_vaguer {
            return Ok(x);
        }
        let found = self.sizes_of(&x)?;
        let sizes = self.preferring_stated(found, stated);
        self.reshaped(&x, &sizes)
    }
}

/// Changes of layout. An axis that is given must exist.
impl Interpreter<'_> {
    pub fn unsqueezed(&mut self, x: &Array, axis: usize) -> Result<Array> {
        let value = idioms::unsqueeze(self, x.value, axis)?;
        let mut stretched = x.stretched.clone();
        stretched.insert(axis, None);
        Ok(Array { value, stretched })
    }

    /// Without an axis that is stretched, or has a size of 1.
    pub fn squeezed(&mut self, x: &Array, axis: usize) -> Result<Array> {
        let value = self.squeeze(x.value, axis)?;
        let mut stretched = x.stretched.clone();
        stretched.remove(axis);
        Ok(Array { value, stretched })
    }

    pub fn transposed(&mut self, x: &Array, order: &[usize]) -> Result<Array> {
        ensure!(order.iter().copied().sorted().eq(0..x.rank()), "{order:?} does not permute {} axes", x.rank());
        let source = self.node(x.value);
        let value = if let Op::Transpose(earlier) = &source.op {
            let both = order.iter().map(|&axis| earlier[axis]).collect_vec();
            let original = source.inputs[0];
            self.transpose(original, &both)?
        } else {
            self.transpose(x.value, order)?
        };
        Ok(Array { value, stretched: order.iter().map(|&axis| x.stretched[axis]).collect() })
    }

    /// Undoes [`Self::transposed`].
    pub fn untransposed(&mut self, x: &Array, order: &[usize]) -> Result<Array> {
        ensure!(order.iter().all_unique(), "{order:?} repeats an axis");
        self.transposed(x, &(0..order.len()).sorted_by_key(|&at| order[at]).collect_vec())
    }

    pub fn reshaped(&mut self, x: &Array, sizes: &[Value]) -> Result<Array> {
        let from = self.dims_of(x);
        let to = sizes.iter().map(|&size| self.dim(size)).collect_vec();
        let is_long = |dim: &&Dim| **dim != UNIT;
        if !from.iter().filter(is_long).eq(to.iter().filter(is_long)) {
            let solid = self.solid(x)?;
            let value = self.reshape_from(solid, sizes)?;
            return self.whole(value);
        }
        // Only axes of size 1 come and go, so broadcasts can still wait.
        let mut result = x.clone();
        let mut axis = 0;
        while axis < result.rank().max(to.len()) {
            match (self.dims_of(&result).get(axis), to.get(axis)) {
                (own, wanted) if own == wanted => axis += 1,
                (Some(Dim::Known(1)), _) => result = self.squeezed(&result, axis)?,
                _ => {
                    result = self.unsqueezed(&result, axis)?;
                    axis += 1;
                }
            }
        }
        Ok(result)
    }

    /// With one axis for each group of its axes. Each must be in exactly one.
    pub fn grouped(&mut self, x: &Array, groups: &[Vec<usize>]) -> Result<Value> {
        let ordered = self.transposed(x, &groups.concat())?;
        let own = self.sizes_of(x)?;
        let sizes: Vec<_> = groups.iter().map(|group| self.product(&picked(&own, group))).try_collect()?;
        let result = self.reshaped(&ordered, &sizes)?;
        self.solid(&result)
    }
}

/// A group for each of `axes`.
pub(super) fn apart(axes: &[usize]) -> Vec<Vec<usize>> {
    axes.iter().map(|&axis| vec![axis]).collect()
}

/// The axes among `rank` that are in none of the lists.
pub(super) fn others(rank: usize, lists: &[&[usize]]) -> Vec<usize> {
    (0..rank).filter(|axis| !lists.iter().any(|list| list.contains(axis))).collect()
}

pub(super) fn picked<T: Clone>(all: &[T], positions: &[usize]) -> Vec<T> {
    positions.iter().map(|&position| all[position].clone()).collect()
}
