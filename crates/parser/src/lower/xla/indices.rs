//! The indices of a gather or a scatter. They are a batch of vectors, each of which says where a window starts.

use itertools::Itertools;
use tfport_ir::matcher::Matcher;
use tfport_ir::{Op, Result, Value, ensure};
use tfport_stablehlo::Operation;
use tfport_tensor::DType;

use super::array::{Array, UNIT, others, picked};
use super::interpreter::Interpreter;
use crate::lower::formula::formula;

/// What the op calls its lists of axes.
pub(super) struct Names {
    /// The operand's axes that the elements of a vector are for.
    pub indexed: &'static str,
    /// The operand's axes on which a window has one cell, and no axis of its own.
    pub dropped: &'static str,
    /// The axes of the operand, and of the indices, that go together.
    pub paired: [&'static str; 2],
}

pub(super) struct Indices {
    /// Of the batch.
    pub sizes: Vec<Value>,
    /// For each axis of the operand, the batch of starts on it. Without any, windows start at 0.
    pub starts: Vec<Option<Array>>,
    /// The operand's axes that its windows do not have.
    pub dropped: Vec<usize>,
    /// Axes of the batch, each position on which has its own position on an axis of the operand.
    pub paired_in_batch: Vec<usize>,
    /// Those axes of the operand, which count as dropped.
    pub paired_in_operand: Vec<usize>,
}

impl Indices {
    pub fn read(cx: &mut Interpreter<'_>, op: &Operation, names: &Names, x: &Array, given: &Array) -> Result<Self> {
        let vector_axis = op.axis("index_vector_dim", given.rank() + 1)?;
        let vectors = if vector_axis == given.rank() { cx.unsqueezed(given, vector_axis)? } else { given.clone() };
        let indexed = op.axes(names.indexed, x.rank())?;
        ensure!(cx.dims_of(&vectors)[vector_axis] == indexed.len().into(), "the indices do not fit their axes");
        let mut sizes = cx.sizes_of(&vectors)?;
        sizes.remove(vector_axis);

        let paired_in_operand = op.axes(names.paired[0], x.rank())?;
        let stated = op.axes(names.paired[1], given.rank())?;
        let are_pairs = stated.len() == paired_in_operand.len() && !stated.contains(&vector_axis);
        ensure!(are_pairs, "the batching axes do not pair up");
        let paired_in_batch = stated.iter().map(|&axis| axis - usize::from(axis > vector_axis)).collect();
        let dropped = [op.axes(names.dropped, x.rank())?, paired_in_operand.clone()].concat();
        let mut indices = Self { sizes, starts: vec![None; x.rank()], dropped, paired_in_batch, paired_in_operand };
        for (position, &axis) in indexed.iter().enumerate() {
            ensure!(!indices.paired_in_operand.contains(&axis), "a batching axis is indexed");
            let start = component(cx, &vectors, vector_axis, position)?;
            indices.set_start(cx, x, axis, start);
        }
        Ok(indices)
    }

    /// `x[arange(n), ids]` pairs two axes by an iota, as every mapped index did before there were batching axes.
    fn set_start(&mut self, cx: &Interpreter<'_>, x: &Array, axis: usize, start: Array) {
        if let Some(along) = cx.counting_axis(start.value)
            && cx.dims_of(&start)[along] == cx.dims_of(x)[axis]
            && self.dropped.contains(&axis)
            && !self.paired_in_batch.contains(&along)
        {
            self.paired_in_batch.push(along);
            self.paired_in_operand.push(axis);
        } else {
            self.starts[axis] = Some(start);
        }
    }

    pub fn unpaired_in_batch(&self) -> Vec<usize> {
        others(self.sizes.len(), &[&self.paired_in_batch])
    }

    /// The start on an axis, if the whole batch has the same.
    pub fn only_start(&self, cx: &mut Interpreter<'_>, axis: usize) -> Result<Option<Value>> {
        match &self.starts[axis] {
            None => Ok(Some(cx.int(0))),
            Some(start) if cx.ty(start.value).count() == Some(1) => {
                let single = cx.whole(start.value)?;
                Ok(cx.scalars_in(&single, 1)?.pop())
            }
            Some(_) => Ok(None),
        }
    }

    /// Where each cell of each window lies, if `axes` of the operand are made one, and the windows are moved to fit.
    /// The result has the axes of the batch, and then those of `axes` that are not dropped.
    pub fn places(
        &self,
        cx: &mut Interpreter<'_>,
        axes: &[usize],
        lengths: &[Value],
        sizes: &[Value],
    ) -> Result<Array> {
        let kept = axes.iter().copied().filter(|axis| !self.dropped.contains(axis)).collect_vec();
        let mut places = cx.int(0);
        for (index, &axis) in axes.iter().enumerate() {
            let start = match &self.starts[axis] {
                Some(start) => cx.fitted(start.value, lengths[axis], sizes[axis])?,
                None => cx.int(0),
            };
            let operands = [places, start, lengths[axis], sizes[axis]];
            [places] = formula(cx, operands, |[places, start, length, size]| {
                let mut own = start.trailing(kept.len());
                if let Some(at) = kept.iter().position(|&other| other == axis) {
                    own = length.iota().trailing(kept.len() - 1 - at) + own;
                }
                [if index == 0 { own } else { places.cast(DType::I64) * size + own }]
            })?;
        }
        cx.stretch(places, &[self.sizes.clone(), picked(lengths, &kept)].concat())
    }
}

/// One element of each vector. Where they were joined from columns, it is that column as it was.
fn component(cx: &mut Interpreter<'_>, vectors: &Array, axis: usize, position: usize) -> Result<Array> {
    let is_column = |value: Value| cx.shape_of(value).is_ok_and(|dims| dims[axis] == UNIT);
    let source = cx.node(vectors.value);
    let column = if is_column(vectors.value) {
        vectors.value
    } else if source.op == Op::Concat(axis) && source.inputs.iter().all(|&part| is_column(part)) {
        before_broadcast(cx, source.inputs[position])
    } else {
        cx.slice_at(vectors.value, axis, position as i64, position as i64 + 1)?
    };
    let sizes = cx.sizes_of(vectors)?;
    let column = cx.stretch(column, &sizes)?;
    cx.squeezed(&column, axis)
}

fn before_broadcast(cx: &Interpreter<'_>, value: Value) -> Value {
    let only_stretches = |source: &Value| match (cx.shape_of(*source), cx.shape_of(value)) {
        (Ok(from), Ok(to)) => from.iter().rev().zip(to.iter().rev()).all(|(from, to)| *from == UNIT || from == to),
        _ => false,
    };
    cx.operands(value, &Op::Broadcast).ok().map(|[source, _]| source).filter(only_stretches).unwrap_or(value)
}
