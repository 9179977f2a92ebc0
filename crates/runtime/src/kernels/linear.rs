//! Matrix products. float32 and the half types run on packed tiles; the others on a plain loop.

use std::borrow::Cow;

use tfport_compute::{Activation, Epilogue, Matrix, PackedMatrix, matmul_unpacked, threads, vectorized, with_packed};
use tfport_ir::op::{Binary, Unary};
use tfport_tensor::{DType, Sizes, Tensor};

use super::broadcast::{Walk, common_shape};
use super::number::{Number, narrow, wide, widen, with_wide};
use super::{Call, elementwise, joined, product, strided, unary};
use crate::error::{KernelError, Result, bail, ensure};
use crate::fusion::repeats_rows;
use crate::memory::Memory;
use crate::source::Source;

/// All of an operand, as its wide type.
pub(super) fn load<'a>(memory: &mut Memory, source: Source<'a>) -> Result<Cow<'a, Tensor>> {
    match source {
        Source::Tensor(tensor) => widen(memory, tensor),
        Source::Constant(constant) => {
            let tensor = memory.load(constant)?;
            Ok(Cow::Owned(widen(memory, &tensor)?.into_owned()))
        }
    }
}

/// The weights of a product, cut by columns into `groups` matrices of `shape`.
#[derive(Clone, Copy)]
pub(super) struct Packing {
    pub shape: [usize; 2],
    pub strides: [usize; 2],
    pub groups: usize,
}

impl Packing {
    fn no_memory(self) -> KernelError {
        KernelError::OutOfMemory(product(&self.shape) * size_of::<f32>())
    }

    fn pack(self, memory: &mut Memory, weights: Source<'_>) -> Result<Vec<PackedMatrix>> {
        let Self { shape, strides, groups } = self;
        let weights = load(memory, weights)?;
        let data = weights.as_slice::<f32>()?;
        let matrix = |group: usize| Matrix { data: data.get(group * shape[1]..).unwrap_or_default(), shape, strides };
        (0..groups).map(|group| PackedMatrix::new(matrix(group)).ok_or_else(|| self.no_memory())).collect()
    }

    /// Operand 1, which is constant, and so is packed only once.
    pub(super) fn of_constant<'a>(self, memory: &mut Memory, call: Call<'a>) -> Result<&'a [PackedMatrix]> {
        call.cache.packed.get_or_init(|| self.pack(memory, call.source(1).0)).as_deref().map_err(Clone::clone)
    }

    /// Calls `work` with operand 1, packed.
    pub(super) fn with(self, memory: &mut Memory, call: Call<'_>, work: &mut dyn FnMut(&[PackedMatrix])) -> Result<()> {
        let weights = call.source(1).0;
        if call.in_place.is_some() {
            work(self.of_constant(memory, call)?);
        } else if self.groups > 1 {
            work(&self.pack(memory, weights)?);
        } else {
            let weights = load(memory, weights)?;
            let matrix = Matrix { data: weights.as_slice()?, shape: self.shape, strides: self.strides };
            with_packed(matrix, |packed| work(std::slice::from_ref(packed))).ok_or_else(|| self.no_memory())?;
        }
        Ok(())
    }
}

/// The bias and the activation of a product.
pub(super) struct Finish<'a> {
    bias: Option<Cow<'a, Tensor>>,
    /// Only the plan adds this operand, and only in float32.
    residual: Option<&'a Tensor>,
    activation: Option<Unary>,
}

impl<'a> Finish<'a> {
    pub(super) fn new(memory: &mut Memory, call: Call<'a>, shape: &[usize], activation: Option<Unary>) -> Result<Self> {
        let (columns, residual) = (shape[shape.len() - 1], call.source(1).1.get(1).copied());
        if let Some(other) = residual.map(Tensor::shape).filter(|other| !repeats_rows(shape, other, &1)) {
            bail!("shapes {shape:?} and {other:?} cannot be added");
        }
        let bias = call.source(1).1.first().map(|bias| widen(memory, bias)).transpose()?;
        ensure!(bias.as_ref().is_none_or(|bias| bias.shape() == [columns]), "the bias must have {columns} elements");
        Ok(Self { bias, residual, activation })
    }

    /// What a float32 product does itself.
    pub(super) fn epilogue(&self) -> Result<Epilogue<'_>> {
        let activation = self.activation.and_then(unary::activation).unwrap_or(Activation::None);
        Ok(Epilogue {
            bias: self.bias.as_ref().map(|bias| bias.as_slice()).transpose()?,
            residual: self.residual.map(Tensor::as_slice).transpose()?,
            activation,
        })
    }

    /// Does the rest, and narrows the result to `dtype`.
    pub(super) fn apply(&self, memory: &mut Memory, mut result: Tensor, dtype: DType) -> Result<Tensor> {
        let fused = result.dtype() == DType::F32;
        if let Some(bias) = self.bias.as_ref().filter(|_| !fused) {
            result = elementwise::binary(memory, Binary::Add, &result, bias)?;
        }
        if let Some(unary) = self.activation.filter(|&unary| !fused || unary::activation(unary).is_none()) {
            let activated = unary::unary(memory, unary, &result)?;
            memory.recycle(std::mem::replace(&mut result, activated));
        }
        narrow(memory, result, dtype)
    }
}

pub(super) fn dense(memory: &mut Memory, call: Call<'_>, activation: Option<Unary>) -> Result<Tensor> {
    rows_times_matrix(memory, call, call.inputs[0], false, activation)
}

/// How a tensor of any rank meets a matrix.
pub(super) struct Layout {
    /// The tensor's sizes but the last.
    pub outer: Sizes,
    /// The matrix's depth and columns, and the strides of those.
    pub shape: [usize; 2],
    pub strides: [usize; 2],
}

pub(super) fn layout(x: &Tensor, weights: Source<'_>, transposed: bool) -> Result<Layout> {
    let (Some((&depth, outer)), &[first, second]) = (x.shape().split_last(), weights.shape()) else {
        bail!("shapes {:?} and {:?} cannot be multiplied", x.shape(), weights.shape());
    };
    let shape = if transposed { [second, first] } else { [first, second] };
    ensure!(shape[0] == depth, "shapes {:?} and {shape:?} cannot be multiplied", x.shape());
    Ok(Layout { outer: outer.into(), shape, strides: Matrix::dense(&[], shape, transposed).strides })
}

/// `x`, of any rank, times the matrix that is operand 1.
fn rows_times_matrix(
    memory: &mut Memory,
    call: Call<'_>,
    x: &Tensor,
    transposed: bool,
    activation: Option<Unary>,
) -> Result<Tensor> {
    let weights = call.source(1).0;
    let Layout { outer, shape: [depth, columns], strides } = layout(x, weights, transposed)?;
    let shape = joined(&[&outer, &[columns]]);
    let (finish, left) = (Finish::new(memory, call, &shape, activation)?, widen(memory, x)?);
    let mut buffer = memory.buffer(left.dtype(), &shape)?;
    if let Ok(left) = left.as_slice::<f32>() {
        let epilogue = finish.epilogue()?;
        Packing { shape: [depth, columns], strides, groups: 1 }.with(memory, call, &mut |packed| {
            tfport_compute::matmul(left, &packed[0], epilogue, buffer.slice());
        })?;
    } else {
        let right = load(memory, weights)?;
        with_wide!(x.dtype(), T => plain::<T>([left.as_slice()?, right.as_slice()?], [depth, columns], strides, buffer.slice()))?;
    }
    finish.apply(memory, buffer.finish(), x.dtype())
}

#[allow(clippy::unnecessary_wraps, reason = "`with_wide` needs a result")]
fn plain<T: Number>(
    [left, right]: [&[T]; 2],
    [depth, columns]: [usize; 2],
    strides: [usize; 2],
    out: &mut [T],
) -> Result<()> {
    /// The sums of a tile stay in registers.
    const ROWS: usize = 4;
    const COLUMNS: usize = 8;
    let tiled_columns = if strides[1] == 1 { columns / COLUMNS * COLUMNS } else { 0 };
    threads::for_rows(out, ROWS * columns, out.len().saturating_mul(depth) / 8, &|first, out| {
        for (out, band) in out.chunks_mut(ROWS * columns).zip(first..) {
            let rows = out.len() / columns;
            let factors = |row: usize| &left[(band * ROWS + row.min(rows - 1)) * depth..][..depth];
            for column in (0..tiled_columns).step_by(COLUMNS) {
                let sums = tile::<T, ROWS, COLUMNS>(std::array::from_fn(factors), right, column, strides[0]);
                out.chunks_exact_mut(columns)
                    .zip(sums)
                    .for_each(|(out, sums)| out[column..][..COLUMNS].copy_from_slice(&sums));
            }
            for (out, row) in out.chunks_exact_mut(columns).zip(0..) {
                for (column, out) in out.iter_mut().enumerate().skip(tiled_columns) {
                    let terms =
                        factors(row).iter().zip(0..).map(|(x, k)| x.times(right[k * strides[0] + column * strides[1]]));
                    *out = terms.fold(T::default(), T::plus);
                }
            }
        }
    });
    Ok(())
}

/// The rows `left` times the columns of `right` from `column` on.
fn tile<T: Number, const ROWS: usize, const COLUMNS: usize>(
    left: [&[T]; ROWS],
    right: &[T],
    column: usize,
    stride: usize,
) -> [[T; COLUMNS]; ROWS] {
    let mut result = [[T::default(); COLUMNS]; ROWS];
    vectorized(
        #[inline(always)]
        || {
            let mut sums = result;
            // Rows of one known length need no checks inside the loop.
            let depth = left[0].len();
            let left: [_; ROWS] = std::array::from_fn(|row| &left[row][..depth]);
            for k in 0..depth {
                let weights = &right[k * stride + column..][..COLUMNS];
                for (sums, row) in sums.iter_mut().zip(left) {
                    for (sum, &weight) in sums.iter_mut().zip(weights) {
                        *sum = sum.plus(row[k].times(weight));
                    }
                }
            }
            result = sums;
        },
    );
    result
}

pub(super) fn matmul(memory: &mut Memory, call: Call<'_>, [transpose_a, transpose_b]: [bool; 2]) -> Result<Tensor> {
    let (mut a, b) = (Cow::Borrowed(call.inputs[0]), call.source(1).0);
    ensure!(a.rank() >= 2 && b.shape().len() >= 2, "shapes {:?} and {:?} are not matrices", a.shape(), b.shape());
    if transpose_a {
        let mut order: Vec<_> = (0..a.rank()).collect();
        order.swap(a.rank() - 2, a.rank() - 1);
        a = Cow::Owned(strided::transpose(memory, &a, &order)?);
    }
    if b.shape().len() == 2 && call.in_place.is_some() {
        return rows_times_matrix(memory, call, &a, transpose_b, None);
    }
    let (left, right) = (widen(memory, &a)?, load(memory, b)?);
    let result = if right.rank() == 2 {
        // One matrix for the whole batch makes it a single product.
        let Layout { outer, shape: [depth, columns], .. } = layout(&left, b, transpose_b)?;
        let rows = left.reshape(&[product(&outer), depth])?;
        batched(memory, &rows, &right, transpose_b)?.reshape(&joined(&[&outer, &[columns]]))?
    } else {
        batched(memory, &left, &right, transpose_b)?
    };
    narrow(memory, result, a.dtype())
}

pub(super) fn batched(memory: &mut Memory, a: &Tensor, b: &Tensor, transposed: bool) -> Result<Tensor> {
    let split = |shape: &[usize]| shape.split_last_chunk::<2>().map(|(batch, matrix)| (joined(&[batch]), *matrix));
    let ((a_batch, [rows, depth]), (b_batch, [first, second])) =
        split(a.shape()).zip(split(b.shape())).expect("both are matrices");
    let size @ [b_depth, columns] = if transposed { [second, first] } else { [first, second] };
    ensure!(depth == b_depth, "shapes {:?} and {:?} cannot be multiplied", [rows, depth], size);
    let batch = common_shape(&a_batch, &b_batch)?;
    let mut buffer = memory.buffer(wide(a.dtype()), &joined(&[&batch, &[rows, columns]]))?;
    let walk = Walk::broadcasting(&batch, [&a_batch, &b_batch]);
    let starts = |index: usize| {
        let mut starts = [0; 2];
        walk.lines(index, 1, |_, _, [i, j]| starts = [i as usize * rows * depth, j as usize * depth * columns]);
        starts
    };
    let (block, strides) = (rows * columns, Matrix::dense(&[], size, transposed).strides);
    let (Ok(left), Ok(right)) = (a.as_slice::<f32>(), b.as_slice::<f32>()) else {
        with_wide!(a.dtype(), T => buffer.slice::<T>().chunks_exact_mut(block.max(1)).enumerate().try_for_each(|(index, out)| {
            let [i, j] = starts(index);
            plain([&a.as_slice()?[i..], &b.as_slice()?[j..]], size, strides, out)
        }))?;
        return Ok(buffer.finish());
    };
    let (out, failed) = (buffer.slice::<f32>(), std::sync::OnceLock::new());
    // A few large products are better shared one at a time.
    let nanoseconds = if product(&batch) < 4 { 0 } else { out.len().saturating_mul(depth) / 16 };
    threads::for_rows(out, block, nanoseconds, &|first, out| {
        for (out, [i, j]) in out.chunks_exact_mut(block).zip((first..).map(starts)) {
            if matmul_unpacked(&left[i..], Matrix { data: &right[j..], shape: size, strides }, out).is_none() {
                _ = failed.set(KernelError::OutOfMemory(depth * columns * size_of::<f32>()));
            }
        }
    });
    failed.into_inner().map_or(Ok(buffer.finish()), Err)
}
