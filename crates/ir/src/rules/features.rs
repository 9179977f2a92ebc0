//! Segments, bags, and ragged and sparse tensors.

use smallvec::smallvec;
use tfport_tensor::DType;

use super::operands::{
    Operands, at_least, broadcast_dims, common_dtype, expect, index, index_vector, ranked, rows, vector_value,
};
use super::{Types, layout};
use crate::op::{Cross, Reduce};
use crate::{Dim, Result, Type, bail, ensure};

pub(super) fn segment(x: &mut Operands<'_>, reduce: Reduce) -> Result<Type> {
    let [a, segments, count] = x.tensors()?;
    ensure!(reduce != Reduce::Mean && a.dtype.is_number(), "no segment {reduce:?} of {}", a.dtype);
    let dims = at_least(a, 1)?;
    x.same(&dims[0], index_vector(segments)?, "the numbers of rows and of segment ids")?;
    Ok(rows(a.dtype, x.size_value(count)?, &dims[1..]))
}

pub(super) fn segment_count(x: &Operands<'_>) -> Result<Type> {
    index_vector(x.tensors::<1>()?[0]).map(|_| Type::scalar(DType::I64))
}

pub(super) fn segment_ids(x: &Operands<'_>) -> Result<Type> {
    index_vector(x.tensors::<1>()?[0]).map(|_| Type::tensor(DType::I64, [Dim::fresh()]))
}

pub(super) fn embedding_bag(x: &mut Operands<'_>) -> Result<Type> {
    x.all_tensors()?;
    let ([table, ids, segments, count], weights) = x.with_optional()?;
    ensure!(table.dtype.is_float(), "embeddings are floats, not {}", table.dtype);
    let mut entries = vec![index_vector(ids)?.clone()];
    if let Some(weights) = weights {
        entries = broadcast_dims(&entries, expect(weights, table.dtype, 1)?)?;
    }
    x.same(&entries[0], index_vector(segments)?, "the numbers of ids and of segment ids")?;
    Ok(rows(table.dtype, x.size_value(count)?, &at_least(table, 1)?[1..]))
}

pub(super) fn bincount(x: &mut Operands<'_>, dtype: DType) -> Result<Type> {
    x.all_tensors()?;
    let ([indices, size], weights) = x.with_optional()?;
    ensure!(dtype.is_number(), "counts cannot be {dtype}");
    let dims = ranked(index(indices)?, 2)?;
    if let Some(weights) = weights {
        x.same_shape(dims, expect(weights, dtype, 2)?, "the shapes of the values and of their weights")?;
    }
    Ok(Type::tensor(dtype, [dims[0].clone(), x.size_value(size)?]))
}

fn splits_for(dtype: DType, rows: &Dim) -> Type {
    Type::tensor(dtype, [rows + &Dim::Known(1)])
}

pub(super) fn ragged_gather(x: &Operands<'_>, ragged_rank: usize) -> Result<Types> {
    let all = x.all_tensors()?;
    let [splits @ .., values, indices] = &all[..] else { bail!("expected splits, values and indices") };
    ensure!(ragged_rank > 0 && splits.len() == ragged_rank, "expected {ragged_rank} splits, not {}", splits.len());
    splits.iter().try_for_each(|splits| index_vector(splits).map(drop))?;
    let (dtype, picked) = (common_dtype(splits)?, index(indices)?.dims()?);
    let uniform = (1..=picked.len()).map(|axes| splits_for(dtype, &Dim::product(&picked[..axes])));
    let inner = (1..ragged_rank).map(|_| splits_for(dtype, &Dim::fresh()));
    Ok(uniform.chain(inner).chain([rows(values.dtype, Dim::fresh(), &at_least(values, 1)?[1..])]).collect())
}

pub(super) fn ragged_range(x: &mut Operands<'_>) -> Result<Types> {
    let bounds: [_; 3] = x.tensors()?;
    let (dtype, mut count) = (common_dtype(&bounds)?, ranked(bounds[0], 1)?[0].clone());
    ensure!(dtype.is_number(), "a range cannot be of {dtype}");
    for bound in bounds {
        count = x.same(&count, &ranked(bound, 1)?[0], "the numbers of starts, limits and deltas")?;
    }
    Ok(smallvec![splits_for(DType::I64, &count), Type::tensor(dtype, [Dim::fresh()])])
}

pub(super) fn ragged_to_dense(x: &mut Operands<'_>) -> Result<Type> {
    let [values, row_ids, count, width, filler] = x.tensors()?;
    let (dtype, dims) = (common_dtype(&[values, filler])?, at_least(values, 1)?);
    x.same(&dims[0], index_vector(row_ids)?, "the numbers of values and of row ids")?;
    ensure!(broadcast_dims(&dims[1..], filler.dims()?)?.len() < dims.len(), "{filler} cannot fill a row of {values}");
    Ok(Type::tensor(dtype, [&[x.size_value(count)?, x.size_value(width)?], &dims[1..]].concat()))
}

/// The number of entries and the rank of a sparse tensor.
fn sparse(x: &mut Operands<'_>, indices: &Type, shape: &Type, values: Option<&Type>) -> Result<(Dim, Dim)> {
    let dims = expect(indices, DType::I64, 2)?;
    let rank = x.same(&dims[1], &expect(shape, DType::I64, 1)?[0], "the width of the indices and the rank")?;
    let Some(values) = values else { return Ok((dims[0].clone(), rank)) };
    Ok((x.same(&dims[0], &ranked(values, 1)?[0], "the numbers of indices and of values")?, rank))
}

pub(super) fn sparse_to_dense(x: &mut Operands<'_>) -> Result<Type> {
    let [indices, shape, values, filler] = x.tensors()?;
    sparse(x, indices, shape, Some(values))?;
    expect(filler, values.dtype, 0)?;
    Ok(Type::maybe_ranked(values.dtype, x.shape_value(shape)?))
}

pub(super) fn sparse_reshape(x: &mut Operands<'_>) -> Result<Types> {
    let [indices, shape, wanted] = x.tensors()?;
    let (entries, _) = sparse(x, indices, shape, None)?;
    let from = x.shape_value(shape)?;
    let contents = vector_value(wanted)?.and_then(|wanted| layout::reshaped(x, from.as_deref(), &wanted));
    let indices = Type::tensor(DType::I64, [entries, wanted.dims()?[0].clone()]);
    Ok(smallvec![indices, Type { contents, ..wanted.clone() }])
}

pub(super) fn sparse_fill_empty_rows(x: &mut Operands<'_>) -> Result<Types> {
    let [indices, values, shape, filler] = x.tensors()?;
    let (entries, rank) = sparse(x, indices, shape, Some(values))?;
    ensure!(rank != Dim::Known(0), "a scalar has no rows");
    expect(filler, values.dtype, 0)?;
    let count = x.shape_value(shape)?.map_or_else(Dim::fresh, |dims| dims[0].clone());
    let filled = Dim::fresh();
    Ok(smallvec![
        Type::tensor(DType::I64, [filled.clone(), rank]),
        Type::tensor(values.dtype, [filled]),
        Type::tensor(DType::Bool, [count]),
        Type::tensor(DType::I64, [entries]),
    ])
}

pub(super) fn cross(x: &mut Operands<'_>, cross: &Cross) -> Result<Types> {
    let all = x.all_tensors()?;
    ensure!(all.len() % 2 == 0, "expected values and splits for each column");
    let mut splits = expect(all[1], DType::I64, 1)?[0].clone();
    for column in all.chunks(2) {
        ensure!(matches!(column[0].dtype, DType::I64 | DType::String), "{} cannot be crossed", column[0].dtype);
        ranked(column[0], 1)?;
        splits = x.same(&splits, &expect(column[1], DType::I64, 1)?[0], "the columns' numbers of rows")?;
    }
    let dtype = if matches!(cross, Cross::Hashed { .. }) { DType::I64 } else { DType::String };
    Ok(smallvec![Type::tensor(dtype, [Dim::fresh()]), Type::tensor(DType::I64, [splits])])
}
