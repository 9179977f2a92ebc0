//! The type of each primitive's results, and the checks on its operands.

mod contents;
mod features;
mod forest;
mod fourier;
mod indexing;
mod layout;
mod lists;
mod math;
mod operands;
mod recurrent;
mod strings;

pub(crate) use contents::{constant_type, with_contents};
pub(crate) use operands::Operands;
use smallvec::{SmallVec, smallvec};
use tfport_tensor::DType;

use crate::{Dim, Op, Result, Type, bail, ensure};

type Types = SmallVec<[Type; 1]>;

/// No tensor has more axes than this, as in TensorFlow.
const MAX_RANK: usize = 254;

pub(crate) fn infer(op: &Op, x: &mut Operands<'_>) -> Result<Types> {
    let mut types = shapes(op, x)?;
    for ty in &types {
        ensure!(ty.rank().is_none_or(|rank| rank <= MAX_RANK), "a tensor cannot have more than {MAX_RANK} axes");
        if let Some(size) = ty.shape.iter().flatten().filter_map(Dim::known).find(|&size| size < 0) {
            bail!("the result would have a size of {size}");
        }
    }
    if let [ty] = &mut types[..] {
        ty.contents = contents::infer(op, x.all(), ty);
    }
    Ok(types)
}

fn shapes(op: &Op, x: &mut Operands<'_>) -> Result<Types> {
    let one = match op {
        Op::Input(_) | Op::Const(_) | Op::Case(_) | Op::While { .. } => {
            bail!("{} has its own builder method", op.name())
        }
        Op::Random { dtype, .. } => {
            ensure!(dtype.is_float(), "random numbers are floats, not {dtype}");
            Type::maybe_ranked(*dtype, x.shape_value(x.tensors::<1>()?[0])?)
        }

        Op::Unary(unary) => math::unary(x, *unary)?,
        Op::Binary(binary) => math::binary(x, *binary)?,
        Op::Compare(compare) => math::compare(x, *compare)?,
        Op::Select => math::select(x)?,
        Op::Cast(dtype) => math::cast(x, *dtype, false)?,
        Op::Bitcast(dtype) => math::cast(x, *dtype, true)?,

        Op::Shape => Type::tensor(DType::I64, [x.tensors::<1>()?[0].rank().map_or_else(Dim::fresh, Dim::from)]),
        Op::Reshape => layout::reshape(x)?,
        Op::Unsqueeze(axis) => layout::unsqueeze(x, *axis)?,
        Op::Squeeze(axis) => layout::squeeze(x, *axis)?,
        Op::Transpose(permutation) => layout::transpose(x, permutation)?,
        Op::Broadcast => layout::broadcast(x)?,
        Op::Tile => layout::tile(x)?,
        Op::Concat(axis) => layout::concat(x, *axis)?,
        Op::Slice { axis, step } => layout::slice(x, *axis, *step)?,
        Op::Pad => layout::pad(x)?,
        Op::Range => layout::range(x)?,

        Op::Gather { axis, batch_dims } => indexing::gather(x, *axis, *batch_dims)?,
        Op::GatherNd => indexing::gather_nd(x)?,
        Op::ScatterNd(reduce) => indexing::scatter_nd(x, *reduce)?,
        Op::Where => indexing::nonzero(x)?,
        Op::OneHot(dtype) => indexing::one_hot(x, *dtype)?,
        Op::Partition(count) => return indexing::partition(x, *count),
        Op::Stitch => indexing::stitch(x)?,
        Op::Unique => return indexing::unique(x),
        Op::SearchSorted { .. } => indexing::search_sorted(x)?,
        Op::Bucketize => indexing::bucketize(x)?,
        Op::TopK => return indexing::top_k(x),

        Op::Reduce { reduce, axes, keep_dims } => math::reduce(x, *reduce, axes, *keep_dims)?,
        Op::ArgReduce { axis, .. } => math::reduce(x, crate::op::Reduce::Max, &[*axis], false)?.with_dtype(DType::I64),
        Op::Cumulative { reduce, axis, .. } => math::cumulative(x, *reduce, *axis)?,
        Op::Fourier { .. } => return fourier::transform(x),
        Op::Softmax { .. } => math::softmax(x)?,

        Op::MatMul { transpose_a, transpose_b } => math::matmul(x, *transpose_a, *transpose_b)?,
        Op::Dense { .. } => math::dense(x)?,
        Op::LayerNorm { .. } => math::layer_norm(x)?,
        Op::Recur { keeps_all, .. } => return recurrent::recur(x, *keeps_all),
        Op::Conv { window, groups, .. } => math::conv(x, window, *groups)?,
        Op::ConvTranspose { window } => math::conv_transpose(x, window)?,
        Op::Pool { sizes, window, .. } => math::pool(x, sizes, window)?,
        Op::Forest(forest) => forest::sums(x, forest)?,
        Op::NonMaxSuppression => indexing::non_max_suppression(x)?,

        Op::Segment(reduce) => features::segment(x, *reduce)?,
        Op::SegmentCount => features::segment_count(x)?,
        Op::SegmentIds => features::segment_ids(x)?,
        Op::EmbeddingBag(_) => features::embedding_bag(x)?,
        Op::Bincount { dtype, .. } => features::bincount(x, *dtype)?,
        Op::RaggedGather { ragged_rank } => return features::ragged_gather(x, *ragged_rank),
        Op::RaggedRange => return features::ragged_range(x),
        Op::RaggedToDense => features::ragged_to_dense(x)?,
        Op::SparseToDense { .. } => features::sparse_to_dense(x)?,
        Op::SparseReshape => return features::sparse_reshape(x),
        Op::SparseFillEmptyRows => return features::sparse_fill_empty_rows(x),
        Op::Cross(cross) => return features::cross(x, cross),

        Op::Text(text) => return strings::text(x, text),
        Op::ParseExample(features) => return strings::parse_example(x, features),

        Op::Table(table) => Type::table(table.spec.clone()),
        Op::TableLookup => lists::table_lookup(x)?,
        Op::TableSize => lists::table_size(x)?,
        Op::TableInsert => lists::table_write(x, true)?,
        Op::TableRemove => lists::table_write(x, false)?,

        Op::ListReserve(dtype) => lists::reserve(x, *dtype)?,
        Op::ListFromTensor => lists::from_tensor(x)?,
        Op::ListGet => lists::get(x)?,
        Op::ListSet { grow } => lists::set(x, *grow)?,
        Op::ListResize => lists::resize(x)?,
        Op::ListLength => lists::length(x)?,
        Op::ListStack => lists::stack(x)?,
        Op::ListConcat => lists::concat(x)?,

        Op::Assert(_) => {
            let ([condition], _) = x.with_optional()?;
            operands::expect(condition, DType::Bool, 0)?;
            return Ok(Types::new());
        }
        Op::State(_) => Type { contents: None, ..x.exactly::<1>()?[0].clone() },
        Op::Keep | Op::Commit(_) => return x.exactly::<1>().map(|_| Types::new()),
    };
    Ok(smallvec![one])
}
