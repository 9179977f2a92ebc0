//! The layers that make indices without a vocabulary, and the encodings of indices.

use itertools::Itertools;
use serde_json::Value as Json;
use tfport_ir::{Result, ensure};
use tfport_tensor::{DType, Tensor};

use super::Table;
use crate::call::{Arg, Call};
use crate::net::Val;
use crate::ops::literal;

pub const LAYERS: Table = &[
    ("CategoryEncoding", category),
    ("Discretization", discretise),
    ("Hashing", hashing),
    ("HashedCrossing", crossing),
];

/// What `tf.sparse.cross_hashed` joins fingerprints with.
const CROSS_KEY: i64 = 0xDE_CAFC_AFFE;

/// The form in which a layer gives its indices.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Int,
    OneHot,
    MultiHot,
    Count,
    TfIdf,
}

impl Mode {
    pub fn of(call: &Call<'_>) -> Result<Self> {
        call.settings.require_off(&["sparse"])?;
        Ok(match call.settings.or("output_mode", "int")? {
            "int" => Self::Int,
            "one_hot" => Self::OneHot,
            "multi_hot" | "binary" => Self::MultiHot,
            "count" => Self::Count,
            "tf_idf" | "tf-idf" => Self::TfIdf,
            _ => return Err(call.settings.refuse("output_mode")),
        })
    }
}

/// How indices become a layer's output. The weights of tf-idf are left to the lookup.
#[derive(Clone, Copy)]
pub struct Encoding {
    pub mode: Mode,
    pub depth: i64,
    pub dtype: DType,
}

impl Encoding {
    pub fn apply<'a>(self, call: &Call<'a>, indices: Val<'a>, weights: Option<Val<'a>>) -> Result<Val<'a>> {
        if self.mode == Mode::Int {
            return Ok(indices.cast(self.dtype));
        }
        let x = indices.indices().expand_to(1, 0);
        if self.mode == Mode::OneHot {
            let is_column = x.size(-1) == Some(1) && (x.rank() > 1 || !call.is_keras_3());
            let keeps_axis = call.is_keras_3() && !call.is_from(4) && call.layer.class == "CategoryEncoding";
            return Ok(if is_column && !keeps_axis { x.squeeze(-1) } else { x }.one_hot(self.depth, self.dtype, -1));
        }
        if x.rank() <= 2 {
            return Ok(self.count("DenseBincount", &[x], weights));
        }
        ensure!(call.is_keras_3(), "only indices of rank 1 or 2 can be counted");
        let flags = x.one_hot(self.depth, self.dtype, -1);
        let flags = weights.map_or(flags, |weights| flags * weights.expand(-1));
        Ok(flags.reduce(if self.mode == Mode::MultiHot { "Max" } else { "Sum" }, &[1], false))
    }

    /// With a `Bincount` op, whose last operand among `indices` has the values.
    pub fn count<'a>(self, op: &str, indices: &[Val<'a>], weights: Option<Val<'a>>) -> Val<'a> {
        let values = indices[indices.len() - 1];
        let net = values.net;
        let has_kernel = matches!(self.dtype, DType::I32 | DType::I64 | DType::F64);
        let dtype = if has_kernel { self.dtype } else { DType::F32 };
        let weights = weights.map_or_else(|| net.constant(Tensor::zeros(dtype, &[0])), |weights| weights.cast(dtype));
        let node = net.node(op, &[indices, &[values.number(self.depth as f64), weights]].concat());
        node.attr("binary_output", self.mode == Mode::MultiHot).one().cast(self.dtype)
    }
}

/// Keras 3's preprocessing layers leave their inputs as they are.
pub fn feature<'a>(call: &Call<'a>) -> Result<Val<'a>> {
    if call.is_keras_3() { call.unconverted_input() } else { call.input() }
}

fn category<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let depth = call.settings.size("num_tokens")?;
    let mut x = feature(call)?;
    if !call.is_keras_3() {
        let is_inside = x.with("GreaterEqual", 0.0).with("LogicalAnd", x.with("Less", depth as f64));
        x = x.provided(is_inside, &format!("the values of a CategoryEncoding must be from 0 to below {depth}"));
    }
    let weights = call.argument(1, "count_weights").map(|weights| weights.tensor()).transpose()?;
    let encoding = Encoding { mode: Mode::of(call)?, depth, dtype: call.dtype };
    Ok(encoding.apply(call, x, weights.map(|weights| weights.cast(call.dtype)))?.into())
}

fn discretise<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let boundaries = match call.settings.optional::<Vec<f64>>("bin_boundaries")? {
        Some(given) => given.into_iter().map(|boundary| boundary as f32).collect(),
        None => learnt_boundaries(call)?,
    };
    call.settings.ignore(&["num_bins", "epsilon"]);
    let mode = Mode::of(call)?;
    let dtype = if call.is_from(12) && mode == Mode::Int { DType::I32 } else { call.dtype };
    let encoding = Encoding { mode, depth: boundaries.len() as i64 + 1, dtype };
    let x = feature(call)?;
    let x = match x.dtype() {
        DType::F16 | DType::BF16 => x.cast(DType::F32),
        DType::F32 | DType::F64 => x,
        _ => x.indices(),
    };
    Ok(encoding.apply(call, x.node("Bucketize").attr("boundaries", boundaries).one(), None)?.into())
}

/// Keras 2 keeps values and their weights, and interpolates the quantiles between those when it loads them.
fn learnt_boundaries(call: &Call<'_>) -> Result<Vec<f32>> {
    let summary = call.layer.weights.first().map(|summary| summary.load()).transpose()?;
    let summary = summary.map_or(Ok(Vec::new()), |summary| summary.to_f64s())?;
    let (values, weights) = summary.split_at(summary.len() / 2);
    ensure!(!values.is_empty(), "the layer has no boundaries, since it was not adapted");
    let bins = call.settings.size("num_bins")?;
    let share = 1.0 / bins as f64;
    if values.len() as f64 * share < 1.0 {
        return Ok(values[..values.len() - 1].iter().map(|&value| value as f32).collect());
    }
    let add = |sum: &mut f32, &weight: &f64| {
        *sum += weight as f32;
        Some(*sum)
    };
    let sums = weights.iter().scan(0.0, add).collect_vec();
    let reached = sums.iter().map(|sum| f64::from(sum / sums[sums.len() - 1])).collect_vec();
    let quantile = |wanted: f64| match reached.partition_point(|&share| share <= wanted) {
        0 => values[0],
        above if above >= values.len() => values[values.len() - 1],
        above => {
            let slope = (values[above] - values[above - 1]) / (reached[above] - reached[above - 1]);
            slope * (wanted - reached[above - 1]) + values[above - 1]
        }
    };
    // As many as NumPy's `arange` gives, which rounding may make one more than was asked for.
    let count = (1.0 / share).ceil() as i64;
    Ok((0..count - 1).map(|bin| quantile(share + bin as f64 * share) as f32).collect())
}

/// The bucket of each string or integer. A `salt` chooses the strong hash.
pub fn hash<'a>(call: &Call<'a>, x: Val<'a>, buckets: i64) -> Result<Val<'a>> {
    let text = match x.dtype() {
        DType::String => x,
        dtype if dtype.is_float() => x.cast(DType::I64).op("AsString"),
        _ => x.op("AsString"),
    };
    let node = match call.settings.optional::<Vec<i64>>("salt")?.as_deref() {
        None => text.node("StringToHashBucketFast"),
        Some(&[salt]) => text.node("StringToHashBucketStrong").attr("key", vec![salt; 2]),
        Some(salts) => text.node("StringToHashBucketStrong").attr("key", salts.to_vec()),
    };
    Ok(node.attr("num_buckets", buckets).one())
}

fn bin_count(call: &Call<'_>) -> Result<i64> {
    call.settings
        .get("num_bins")
        .and_then(|bins| if bins > 0 { Ok(bins) } else { Err(call.settings.refuse("num_bins")) })
}

fn hashing<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let encoding = Encoding { mode: Mode::of(call)?, depth: bin_count(call)?, dtype: call.dtype };
    let x = feature(call)?;
    ensure!(call.is_keras_3() || !x.dtype().is_float(), "Keras 2 does not hash floats");
    // Keras 3 drops a last axis of size 1 here, and another when it encodes.
    let x = if call.is_keras_3() && encoding.mode == Mode::OneHot && x.size(-1) == Some(1) { x.squeeze(-1) } else { x };
    let bins = match call.settings.optional::<&Json>("mask_value")?.filter(|_| encoding.depth > 1) {
        Some(masked) => {
            let is_kept = x.with("NotEqual", literal(call.net, masked, x.dtype())?);
            is_kept.choose(hash(call, x, encoding.depth - 1)? + 1.0, 0.0)
        }
        None => hash(call, x, encoding.depth)?,
    };
    // Early versions state float32, and give int64 all the same.
    let is_early = !call.layer.config.contains_key("output_mode");
    Ok(if is_early { bins } else { encoding.apply(call, bins, None)? }.into())
}

fn crossing<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let encoding = Encoding { mode: Mode::of(call)?, depth: bin_count(call)?, dtype: call.dtype };
    let inputs = call.first()?.tensors();
    let is_column = |x: &Val<'_>| !x.dtype().is_float() && (x.rank() == 1 || x.rank() == 2 && x.size(1) == Some(1));
    ensure!(inputs.len() > 1 && inputs.iter().all(is_column), "the layer takes several columns of strings or integers");
    let column = |x: &Val<'a>| if x.dtype() == DType::String { *x } else { x.cast(DType::I64) }.expand_to(2, 1);
    let columns = inputs.iter().map(column).collect_vec();
    let node = call.net.node("SparseCross", &columns).attr("N", 0).attr("sparse_types", Vec::<DType>::new());
    let node = node.attr("dense_types", columns.iter().map(|column| column.dtype()).collect_vec());
    let node = node.attr("hashed_output", true).attr("num_buckets", encoding.depth).attr("hash_key", CROSS_KEY);
    let [_, bins] = node.attr("out_type", DType::I64).attr("internal_type", DType::I64).first();
    Ok(encoding.apply(call, bins.reshape_to(&inputs[0].dims()), None)?.into())
}
