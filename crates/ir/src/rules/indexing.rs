//! Primitives that pick, place or rank elements.

use smallvec::smallvec;
use tfport_tensor::DType;

use super::Types;
use super::operands::{Operands, at_least, common_dtype, expect, index, index_vector, ranked, rows};
use crate::op::Reduce;
use crate::{Diagnostic, Dim, Result, Type, ensure};

/// More partitions than this are a damaged attribute.
const MAX_PARTITIONS: usize = 1 << 16;

pub(super) fn gather(x: &mut Operands<'_>, axis: usize, batch_dims: usize) -> Result<Type> {
    let [a, indices] = x.tensors()?;
    index(indices)?;
    ensure!(batch_dims <= axis, "{batch_dims} batch axes cannot come before axis {axis}");
    if axis == 0 && a.shape.is_none() {
        return Ok(a.with_dtype(a.dtype));
    }
    let dims = at_least(a, axis + 1)?;
    if batch_dims == 0 && indices.shape.is_none() {
        return Ok(indices.with_dtype(a.dtype));
    }
    let (batch, picked) = at_least(indices, batch_dims)?.split_at(batch_dims);
    let batch = x.same_shape(&dims[..batch_dims], batch, "the batch axes")?;
    Ok(Type::tensor(a.dtype, [&batch, &dims[batch_dims..axis], picked, &dims[axis + 1..]].concat()))
}

/// The leading sizes of `indices`, and the shape of what each of them points at in `a`.
fn addressed<'a>(a: &'a Type, indices: &'a Type) -> Result<(&'a [Dim], &'a [Dim])> {
    let dims = at_least(index(indices)?, 1)?;
    let (outer, last) = dims.split_at(dims.len() - 1);
    let depth = last[0].size().ok_or_else(|| Diagnostic::needing_sizes("the last size of the indices"))?;
    Ok((outer, &at_least(a, depth)?[depth..]))
}

pub(super) fn gather_nd(x: &Operands<'_>) -> Result<Type> {
    let [a, indices] = x.tensors()?;
    let (outer, inner) = addressed(a, indices)?;
    Ok(Type::tensor(a.dtype, [outer, inner].concat()))
}

pub(super) fn scatter_nd(x: &mut Operands<'_>, reduce: Option<Reduce>) -> Result<Type> {
    let [a, indices, updates] = x.tensors()?;
    let dtype = common_dtype(&[a, updates])?;
    ensure!(reduce.is_none_or(|r| r != Reduce::Mean && r.accepts(dtype)), "{dtype} cannot be scattered that way");
    ensure!(ranked(indices, 2)?[1] != Dim::Known(0), "the indices, {indices}, point at nothing");
    let (outer, inner) = addressed(a, indices)?;
    x.same_shape(updates.dims()?, &[outer, inner].concat(), "the shapes of the updates and of their places")?;
    Ok(a.with_dtype(dtype))
}

pub(super) fn nonzero(x: &Operands<'_>) -> Result<Type> {
    let [mask] = x.tensors()?;
    ensure!(mask.dtype == DType::Bool, "expected bool, not {mask}");
    Ok(Type::tensor(DType::I64, [Dim::fresh(), mask.dims()?.len().into()]))
}

pub(super) fn one_hot(x: &mut Operands<'_>, dtype: DType) -> Result<Type> {
    let [indices, depth] = x.tensors()?;
    ensure!(dtype != DType::String, "ones and zeros cannot be strings");
    let depth = x.size_value(depth)?;
    Ok(Type::maybe_ranked(dtype, index(indices)?.shape.as_ref().map(|dims| [&dims[..], &[depth]].concat())))
}

pub(super) fn partition(x: &mut Operands<'_>, count: usize) -> Result<Types> {
    let [a, partitions] = x.tensors()?;
    ensure!((1..=MAX_PARTITIONS).contains(&count), "there cannot be {count} partitions");
    let dims = at_least(a, 1)?;
    x.same(&dims[0], &expect(partitions, DType::I32, 1)?[0], "the numbers of rows and of their partitions")?;
    Ok((0..count).map(|_| rows(a.dtype, Dim::fresh(), &dims[1..])).collect())
}

pub(super) fn stitch(x: &mut Operands<'_>) -> Result<Type> {
    let all = x.all_tensors()?;
    ensure!(all.len() % 2 == 0, "expected as many index vectors as tensors");
    let (indices, parts) = all.split_at(all.len() / 2);
    let mut row = at_least(parts[0], 1)?[1..].to_vec();
    for (indices, part) in indices.iter().zip(parts) {
        let dims = at_least(part, 1)?;
        x.same(index_vector(indices)?, &dims[0], "the numbers of indices and of rows")?;
        row = x.same_shape(&row, &dims[1..], "the shapes of the rows")?;
    }
    Ok(rows(common_dtype(parts)?, Dim::fresh(), &row))
}

pub(super) fn unique(x: &Operands<'_>) -> Result<Types> {
    let [a] = x.tensors()?;
    ranked(a, 1)?;
    Ok(smallvec![Type::tensor(a.dtype, [Dim::fresh()]), a.with_dtype(DType::I64)])
}

pub(super) fn search_sorted(x: &mut Operands<'_>) -> Result<Type> {
    let [sorted, values] = x.tensors()?;
    ensure!(common_dtype(&[sorted, values])?.is_number(), "{} has no order", sorted.dtype);
    x.same(&ranked(sorted, 2)?[0], &ranked(values, 2)?[0], "the numbers of rows")?;
    Ok(values.with_dtype(DType::I64))
}

pub(super) fn bucketize(x: &Operands<'_>) -> Result<Type> {
    let [a, boundaries] = x.tensors()?;
    ensure!(a.dtype.is_number(), "{} has no order", a.dtype);
    expect(boundaries, DType::F32, 1).map(|_| a.with_dtype(DType::I32))
}

pub(super) fn top_k(x: &mut Operands<'_>) -> Result<Types> {
    let [a, k] = x.tensors()?;
    ensure!(a.dtype.is_number(), "{} has no order", a.dtype);
    let (mut dims, k) = (at_least(a, 1)?.to_vec(), x.size_value(k)?);
    let last = dims.len() - 1;
    ensure!((&dims[last] - &k).known().is_none_or(|spare| spare >= 0), "{a} has no {k} largest elements");
    dims[last] = k;
    Ok(smallvec![Type::tensor(a.dtype, dims.clone()), Type::tensor(DType::I64, dims)])
}

pub(super) fn non_max_suppression(x: &mut Operands<'_>) -> Result<Type> {
    let [boxes, scores, most, overlap, score] = x.tensors()?;
    let shape = [expect(scores, DType::F32, 1)?[0].clone(), Dim::Known(4)];
    x.same_shape(expect(boxes, DType::F32, 2)?, &shape, "the shape of the boxes and [scores, 4]")?;
    x.size_value(most)?;
    expect(overlap, DType::F32, 0).and(expect(score, DType::F32, 0))?;
    Ok(Type::tensor(DType::I64, [Dim::fresh()]))
}
