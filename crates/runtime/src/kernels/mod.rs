//! One kernel per primitive on tensors. Each checks what it is given, and takes its results' memory from [`Memory`].

pub(crate) mod attention;
mod broadcast;
mod cast;
pub(crate) mod chain;
mod cross;
mod csv;
pub(crate) mod elementwise;
mod example;
mod example_wire;
mod forest;
mod format;
pub(crate) mod formula;
mod fourier;
pub(crate) mod gathering;
pub(crate) mod hash;
pub(crate) mod indexing;
pub(crate) mod layout;
mod linear;
mod number;
mod pattern;
mod proto;
mod range;
mod recurrent;
mod reduce;
mod search;
mod segment;
mod sparse;
pub(crate) mod strided;
mod suppression;
mod text;
mod tokenize;
mod tokens;
pub(crate) mod top_k;
pub(crate) mod unary;
mod unicode;
mod window;

use std::sync::{Arc, OnceLock};

use tfport_compute::{PackedMatrix, RoughMatrix};
use tfport_ir::Op;
use tfport_tensor::{Constant, DType, Sizes, Tensor};

use crate::error::{Result, bail, ensure};
use crate::memory::Memory;
use crate::padding::Bound;
use crate::ragged;
use crate::source::{Source, integers};

/// What a step works out once from its attributes and constant operands. Never a result.
#[derive(Default)]
pub(crate) struct Cache {
    packed: OnceLock<Result<Vec<PackedMatrix>>>,
    winograd: OnceLock<Option<Box<tfport_compute::WinogradFilter>>>,
    rough: OnceLock<Option<Box<RoughMatrix>>>,
    regex: OnceLock<Box<Result<regex::bytes::Regex>>>,
    filter: OnceLock<Result<Box<Tensor>>>,
    forest: OnceLock<Box<forest::Layout>>,
    normalizer: OnceLock<Box<Result<tfport_text::Normalizing>>>,
    tokenizer: OnceLock<Result<Box<dyn tfport_text::Cut>>>,
    fourier: OnceLock<Arc<dyn rustfft::Fft<f64>>>,
    validated: OnceLock<()>,
    pub(crate) gain: OnceLock<Result<Bound>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    /// The operands, without the one in `in_place`.
    pub(crate) inputs: &'a [&'a Tensor],
    /// The operand that [`read_in_place`] names, if it is a fixed-width constant.
    pub(crate) in_place: Option<&'a Constant>,
    /// Whether an operand is the same in every call.
    pub(crate) constant: &'a dyn Fn(usize) -> bool,
    pub(crate) cache: &'a Cache,
}

impl<'a> Call<'a> {
    /// The operand at `position`, which [`read_in_place`] names, and those after it.
    fn source(&self, position: usize) -> (Source<'a>, &'a [&'a Tensor]) {
        match self.in_place {
            Some(constant) => (Source::Constant(constant), &self.inputs[position..]),
            None => (Source::Tensor(self.inputs[position]), &self.inputs[position + 1..]),
        }
    }
}

/// The operand that is often a large weight, and that the kernel reads in part or packs, so it need not be loaded.
#[expect(clippy::wildcard_enum_match_arm, reason = "loading an operand is only slower")]
pub(crate) fn read_in_place(op: &Op) -> Option<usize> {
    match op {
        Op::Gather { .. } | Op::GatherNd | Op::EmbeddingBag(_) => Some(0),
        Op::MatMul { .. } | Op::Dense { .. } | Op::Conv { .. } => Some(1),
        Op::RaggedGather { ragged_rank } => Some(*ragged_rank),
        _ => None,
    }
}

/// Appends the results of `op` to `out`.
pub(crate) fn evaluate(op: &Op, call: Call<'_>, memory: &mut Memory, out: &mut Vec<Tensor>) -> Result<()> {
    let x = call.inputs;
    let result = match op {
        Op::Random { dtype, normal } => range::random(memory, x[0], *dtype, *normal),
        Op::Unary(unary) => unary::unary(memory, *unary, x[0]),
        Op::Binary(binary) => elementwise::binary(memory, *binary, x[0], x[1]),
        Op::Compare(compare) => elementwise::compare(memory, *compare, x[0], x[1]),
        Op::Select => elementwise::select(memory, x[0], x[1], x[2]),
        Op::Cast(dtype) => cast::cast(memory, x[0], *dtype),
        Op::Bitcast(dtype) => cast::bitcast(memory, x[0], *dtype),

        Op::Shape => memory.collect(&[x[0].rank()], x[0].shape().iter().map(|&size| size as i64)),
        Op::Reshape => Ok(x[0].reshape(&layout::resolve_shape(x[0].shape(), &integers(x[1])?)?)?),
        Op::Unsqueeze(axis) => layout::unsqueeze(x[0], *axis),
        Op::Squeeze(axis) => layout::squeeze(x[0], *axis),
        Op::Transpose(permutation) => strided::transpose(memory, x[0], permutation),
        Op::Broadcast => strided::broadcast(memory, x[0], &sizes(x[1])?),
        Op::Tile => strided::tile(memory, x[0], &sizes(x[1])?),
        Op::Concat(axis) => layout::concat(memory, x, *axis),
        Op::Slice { axis, step } => strided::slice(memory, x[0], *axis, [scalar(x[1])?, scalar(x[2])?, *step]),
        Op::Pad => layout::pad(memory, x[0], &sizes(x[1])?, x[2]),
        Op::Range => range::ranges(memory, [x[0], x[1], x[2]]).map(|[_, values]| values),

        Op::Gather { axis, batch_dims } => {
            indexing::gather(memory, call.source(0).0, call.source(0).1[0], *axis, *batch_dims)
        }
        Op::GatherNd => indexing::gather_nd(memory, call.source(0).0, call.source(0).1[0]),
        Op::ScatterNd(reduce) => indexing::scatter_nd(memory, x[0], x[1], x[2], *reduce),
        Op::Where => indexing::coordinates(memory, x[0]),
        Op::OneHot(dtype) => indexing::one_hot(memory, x[0], size(x[1])?, *dtype),
        Op::Partition(count) => return indexing::partition(memory, x[0], x[1], *count).map(|parts| out.extend(parts)),
        Op::Stitch => indexing::stitch(memory, &x[..x.len() / 2], &x[x.len() / 2..]),
        Op::Unique => return search::unique(memory, x[0]).map(|results| out.extend(results)),
        Op::SearchSorted { right } => search::search_sorted(memory, x[0], x[1], *right),
        Op::Bucketize => search::bucketize(memory, x[0], x[1]),
        Op::TopK => return top_k::top_k(memory, x[0], size(x[1])?).map(|results| out.extend(results)),

        Op::Reduce { reduce, axes, keep_dims } => reduce::reduce(memory, x[0], *reduce, axes, *keep_dims),
        Op::ArgReduce { largest, axis } => reduce::arg_reduce(memory, x[0], *largest, *axis),
        Op::Cumulative { reduce, axis, exclusive, reverse } => {
            reduce::cumulative(memory, x[0], *reduce, *axis, *exclusive, *reverse)
        }
        Op::Fourier { inverse } => {
            let lengths = fourier::Lengths { period: size(x[1])?, count: size(x[2])? };
            return fourier::transform(memory, x[0], x.get(3).copied(), lengths, *inverse, call.cache)
                .map(|parts| out.extend(parts));
        }
        Op::Softmax { log } => reduce::softmax(memory, x[0], *log),

        Op::MatMul { transpose_a, transpose_b } => linear::matmul(memory, call, [*transpose_a, *transpose_b]),
        Op::Dense { activation } => linear::dense(memory, call, *activation),
        Op::Recur { cell, keeps_all } => {
            return recurrent::recur(memory, call, *cell, *keeps_all).map(|results| out.extend(results));
        }
        Op::LayerNorm { epsilon } => reduce::layer_norm(memory, [x[0], x[1], x[2]], epsilon.0),
        Op::Conv { window, groups, activation } => window::convolve(memory, call, window, *groups, *activation),
        Op::ConvTranspose { window } => window::convolve_transposed(memory, x[0], x[1], &sizes(x[2])?, window),
        Op::Pool { pool, sizes, window } => window::pool(memory, x[0], *pool, sizes, window),
        Op::Forest(forest) => forest::sums(memory, x[0], forest, call.cache),
        Op::NonMaxSuppression => suppression::suppress(memory, x[0], x[1], size(x[2])?, [x[3], x[4]]),

        Op::Segment(reduce) => segment::segment(memory, x[0], x[1], size(x[2])?, *reduce),
        Op::SegmentCount => segment::count(memory, x[0]),
        Op::SegmentIds => segment::ids(memory, x[0]),
        Op::EmbeddingBag(combiner) => segment::embedding_bag(memory, call.source(0).0, call.source(0).1, *combiner),
        Op::Bincount { dtype, binary } => {
            segment::bincount(memory, x[0], size(x[1])?, x.get(2).copied(), *dtype, *binary)
        }
        Op::RaggedGather { ragged_rank } => return ragged_gather(memory, call, *ragged_rank, out),
        Op::RaggedRange => return range::ranges(memory, [x[0], x[1], x[2]]).map(|results| out.extend(results)),
        Op::RaggedToDense => sparse::ragged_to_dense(memory, x[0], x[1], [size(x[2])?, size(x[3])?], x[4]),
        Op::SparseToDense { validate } => sparse::to_dense(memory, x[0], &sizes(x[1])?, x[2], x[3], *validate),
        Op::SparseReshape => {
            return sparse::reshape(memory, x[0], &sizes(x[1])?, x[2]).map(|results| out.extend(results));
        }
        Op::SparseFillEmptyRows => {
            return sparse::fill_empty_rows(memory, x[0], x[1], &sizes(x[2])?, x[3]).map(|results| out.extend(results));
        }
        Op::Cross(kind) => return cross::cross(memory, kind, x).map(|results| out.extend(results)),

        Op::Text(text) => return text::evaluate(text, call, memory, out),
        Op::ParseExample(features) => return example::parse(memory, features, x[0], &x[1..], out),
        Op::Keep => return Ok(()),
        Op::Assert(message) => {
            let index = || x.get(1).map_or_else(String::new, |index| format!(" {}", index.describe_element(0)));
            ensure!(scalar(x[0])? != 0, "{message}{}", index());
            return Ok(());
        }

        Op::Input(_) | Op::Const(_) | Op::Case(_) | Op::While { .. } | Op::State(_) | Op::Commit(_) => not_a_kernel(op),
        Op::Table(_) | Op::TableLookup | Op::TableSize | Op::TableInsert | Op::TableRemove => not_a_kernel(op),
        Op::ListReserve(_) | Op::ListFromTensor | Op::ListGet | Op::ListSet { .. } => not_a_kernel(op),
        Op::ListResize | Op::ListLength | Op::ListStack | Op::ListConcat => not_a_kernel(op),
    };
    out.push(result?);
    Ok(())
}

/// The machine itself runs what is not a function of tensors.
fn not_a_kernel(op: &Op) -> Result<Tensor> {
    bail!("{} can only run as part of a plan", op.name())
}

fn ragged_gather(memory: &mut Memory, call: Call<'_>, ragged_rank: usize, out: &mut Vec<Tensor>) -> Result<()> {
    let (splits, (values, rest)) = (&call.inputs[..ragged_rank], call.source(ragged_rank));
    if call.cache.validated.get().is_none() {
        ragged::validate(splits, values.shape())?;
        if (0..=ragged_rank).all(call.constant) {
            call.cache.validated.get_or_init(|| ());
        }
    }
    let (splits, values) = ragged::gather(memory, splits, values, rest[0])?;
    out.extend(splits.into_iter().chain([values]));
    Ok(())
}

/// The one integer or boolean in a tensor.
#[inline]
pub(crate) fn scalar(tensor: &Tensor) -> Result<i64> {
    ensure!(tensor.len() == 1, "expected one number, not shape {:?}", tensor.shape());
    Ok(match tensor.dtype() {
        DType::Bool => tensor.bytes()[0].into(),
        DType::I32 => tensor.as_slice::<i32>()?[0].into(),
        _ => integers(tensor)?[0],
    })
}

fn size(tensor: &Tensor) -> Result<usize> {
    to_size(scalar(tensor)?)
}

fn to_size(value: i64) -> Result<usize> {
    ensure!(value >= 0, "a size or count cannot be negative, but is {value}");
    Ok(value as usize)
}

fn sizes(tensor: &Tensor) -> Result<Sizes> {
    integers(tensor)?.iter().map(|&value| to_size(value)).collect()
}

/// The sizes of a tensor that must have rank `N`.
fn dims<const N: usize>(tensor: &Tensor) -> Result<[usize; N]> {
    let Ok(dims) = tensor.shape().try_into() else { bail!("expected rank {N}, not shape {:?}", tensor.shape()) };
    Ok(dims)
}

fn product(sizes: &[usize]) -> usize {
    sizes.iter().product()
}

/// How many elements lie before an axis, on it, and after it.
fn around(shape: &[usize], axis: usize) -> Result<[usize; 3]> {
    ensure!(axis < shape.len(), "shape {shape:?} has no axis {axis}");
    Ok([product(&shape[..axis]), shape[axis], product(&shape[axis + 1..])])
}

fn joined(parts: &[&[usize]]) -> Sizes {
    parts.iter().flat_map(|part| part.iter().copied()).collect()
}
