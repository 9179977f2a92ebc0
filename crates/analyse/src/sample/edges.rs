//! The values on which engines tend to disagree.

use fastrand::Rng;
use itertools::Itertools;
use tfport_model::Result;
use tfport_tensor::{DType, Tensor};

use super::uses::Uses;

/// A kind of edge value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Edge {
    Nan,
    /// Also empty strings and lists.
    Zero,
    /// The first and the last id or key.
    Ends,
    Boundary,
    Infinite,
    Tie,
    /// Integers that a float32 or a float64 rounds.
    Wide,
    Unknown,
    Negative,
    Tiny,
    /// Enough to saturate a sigmoid or a softmax.
    Large,
    Huge,
}

impl Edge {
    /// NaN and infinity are not among the first, so that a small sample is strict JSON.
    pub const ALL: [Self; 12] = [
        Self::Zero,
        Self::Ends,
        Self::Boundary,
        Self::Wide,
        Self::Nan,
        Self::Infinite,
        Self::Tie,
        Self::Unknown,
        Self::Negative,
        Self::Tiny,
        Self::Large,
        Self::Huge,
    ];

    pub fn describe(self) -> &'static str {
        match self {
            Self::Nan => "NaN",
            Self::Zero => "zeros and empty values",
            Self::Ends => "first and last ids",
            Self::Boundary => "whole numbers and boundaries",
            Self::Infinite => "infinities",
            Self::Tie => "ties",
            Self::Wide => "large integers",
            Self::Unknown => "unknown keys",
            Self::Negative => "negative numbers",
            Self::Tiny => "tiny numbers",
            Self::Large => "large numbers",
            Self::Huge => "huge numbers",
        }
    }

    pub fn is_large(self) -> bool {
        matches!(self, Self::Boundary | Self::Wide | Self::Large | Self::Huge)
    }
}

/// A row of the feed that holds edge values.
#[derive(Debug, Clone, Copy)]
pub(super) struct EdgeRow {
    pub row: usize,
    pub edge: Edge,
    /// Chooses how much of the row they take: all of it for 0. One NaN among numbers shows what a row of them hides.
    pub reach: usize,
}

impl EdgeRow {
    /// The positions that get an edge value, among the `width` of one feature.
    fn positions(self, width: usize, random: &mut Rng) -> Vec<usize> {
        let one_feature_in = 1 << (self.reach % 4);
        match self.reach % 3 {
            _ if random.usize(..one_feature_in) > 0 => Vec::new(),
            _ if self.edge == Edge::Tie => (0..width).collect(),
            0 => (0..width).collect(),
            1 => random.choice(0..width).into_iter().collect(),
            _ => (0..width).filter(|_| random.bool()).collect(),
        }
    }
}

/// As many of `rows` as `takes` allows together. Halving finds a few bad ones in few runs.
pub(super) fn accepted(rows: &[EdgeRow], takes: &dyn Fn(&[EdgeRow]) -> bool) -> Vec<EdgeRow> {
    let mut kept = Vec::new();
    let mut pending = vec![rows];
    while let Some(group) = pending.pop() {
        if takes(&[&kept, group].concat()) {
            kept.extend(group);
        } else if group.len() > 1 {
            let (first, second) = group.split_at(group.len() / 2);
            pending.extend([second, first]);
        }
    }
    kept
}

/// `tensor`, which is the feature of this number, with edge values in `rows` of its first axis.
pub(super) fn put(tensor: Tensor, uses: &Uses<'_>, feature: usize, rows: &[EdgeRow]) -> Result<Tensor> {
    if rows.is_empty() || tensor.is_empty() || uses.part.is_some() {
        return Ok(tensor);
    }
    let dtype = tensor.dtype();
    let shape = tensor.shape();
    let cells = Cells { feature, rows, width: shape.iter().skip(1).product() };
    Ok(if dtype == DType::String {
        let texts = tensor.as_strings()?.iter().map(<[u8]>::to_vec).collect();
        Tensor::strings(shape, cells.replace(texts, |edge, random| text(edge, uses, random)))?
    } else if dtype.is_float() {
        Tensor::from_f64s(dtype, shape, &cells.replace(tensor.to_f64s()?, |edge, random| float(edge, uses, random)))?
    } else if dtype.is_integer() {
        let integers = cells.replace(tensor.to_i64s()?, |edge, random| integer(edge, dtype, uses, random));
        Tensor::from_i64s(dtype, shape, &integers)?
    } else {
        let truth = |edge, _: &mut Rng| matches!(edge, Edge::Zero | Edge::Tie).then_some(edge == Edge::Tie);
        Tensor::new(shape, cells.replace(tensor.as_slice::<bool>()?.to_vec(), truth))?
    })
}

/// The part of one feature that edge values may take.
struct Cells<'a> {
    feature: usize,
    rows: &'a [EdgeRow],
    width: usize,
}

impl Cells<'_> {
    fn replace<T>(&self, mut elements: Vec<T>, draw: impl Fn(Edge, &mut Rng) -> Option<T>) -> Vec<T> {
        for row in self.rows {
            let Some(cells) = elements.chunks_mut(self.width).nth(row.row) else { continue };
            // A row must not change when another is left out.
            let mut random = Rng::with_seed(((self.feature as u64) << 32) + row.reach as u64);
            for position in row.positions(self.width, &mut random) {
                if let Some(element) = draw(row.edge, &mut random) {
                    cells[position] = element;
                }
            }
        }
        elements
    }
}

fn float(edge: Edge, uses: &Uses<'_>, random: &mut Rng) -> Option<f64> {
    if uses.is_made_integer && matches!(edge, Edge::Nan | Edge::Infinite | Edge::Huge) {
        // TensorFlow leaves that cast undefined.
        return None;
    }
    let sign = if random.bool() { 1.0 } else { -1.0 };
    let fraction = random.f64();
    match edge {
        Edge::Nan => Some(f64::NAN),
        Edge::Zero => Some(0.0),
        Edge::Ends => uses.bound.map(|bound| if random.bool() { 0.0 } else { bound as f64 - 1.0 }),
        Edge::Boundary => Some(random.choice(&uses.boundaries).copied().unwrap_or((fraction * 100.0).floor())),
        Edge::Infinite => Some(sign * f64::INFINITY),
        Edge::Tie => Some(1.0),
        Edge::Negative => Some(-fraction),
        Edge::Tiny => random.choice([1e-8, 1e-30]).map(|size| sign * size),
        Edge::Large => random.choice([20.0, 100.0]).map(|size| sign * size * (1.0 + fraction)),
        Edge::Huge => Some(sign * 1e8 * (1.0 + fraction)),
        Edge::Wide | Edge::Unknown => None,
    }
}

fn integer(edge: Edge, dtype: DType, uses: &Uses<'_>, random: &mut Rng) -> Option<i64> {
    let is_free = uses.bound.is_none();
    match edge {
        Edge::Zero => Some(0),
        Edge::Ends => match uses.bound {
            Some(bound) => random.choice([0, bound as i64 - 1]),
            None => end_key(uses, random)?.to_i64s().ok()?.pop(),
        },
        Edge::Boundary if is_free => float(edge, uses, random).map(|number| number.round() as i64),
        Edge::Tie => Some(1),
        Edge::Wide if is_free => match dtype {
            DType::I64 | DType::U64 => random.choice([(1 << 24) + 1, (1 << 53) + 1, i64::MAX]),
            DType::I32 | DType::U32 => random.choice([(1 << 24) + 1, i32::MAX.into()]),
            _ => None,
        },
        Edge::Unknown if !uses.tables.is_empty() => Some(random.i64(1 << 20..1 << 30)),
        Edge::Negative => Some(-1),
        _ => None,
    }
}

fn text(edge: Edge, uses: &Uses<'_>, random: &mut Rng) -> Option<Vec<u8>> {
    match edge {
        Edge::Zero if !uses.is_parsed_as_number => Some(Vec::new()),
        _ if uses.is_parsed_as_number => {
            integer(edge, DType::I32, uses, random).map(|number| number.to_string().into())
        }
        Edge::Ends => Some(end_key(uses, random)?.as_strings().ok()?.iter().exactly_one().ok()?.to_vec()),
        Edge::Unknown => random.choice(["Zürich", "東京", " two  Words ", "a,b"]).map(Into::into),
        _ => None,
    }
}

/// The first or the last key of one of the tables.
fn end_key(uses: &Uses<'_>, random: &mut Rng) -> Option<Tensor> {
    let entries = random.choice(&uses.tables)?.entries().ok()?;
    let row = random.choice([0, entries.rows.len().checked_sub(1)?])?;
    entries.keys.take_rows(&[row]).ok()
}
