//! Parses `tf.Example`s and `tf.SequenceExample`s.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_ir::op::{Feature, FeatureKind};
use tfport_proto::Message;
use tfport_proto::tensorflow::feature::Kind;
use tfport_proto::tensorflow::{self as proto};
use tfport_tensor::{DType, Strings, Tensor, element_count};

use super::example_wire::{self, Found};
use super::sparse::{from_lengths, ragged_to_dense};
use super::{joined, layout};
use crate::error::{KernelError, Result, bail, ensure};
use crate::memory::Memory;

/// The values of one feature through a batch, in rows.
struct Column {
    dtype: DType,
    bytes: Vec<u8>,
    strings: Strings,
    lengths: Vec<usize>,
}

impl Column {
    /// Adds a row, and gives its length. A feature of no kind counts as missing, and adds nothing.
    fn push(&mut self, feature: Option<&proto::Feature>) -> Result<Option<usize>> {
        let length = match (feature.and_then(|feature| feature.kind.as_ref()), self.dtype) {
            (None, _) => return Ok(None),
            (Some(Kind::FloatList(list)), DType::F32) => self.push_numbers(&list.value),
            (Some(Kind::Int64List(list)), DType::I64) => self.push_numbers(&list.value),
            (Some(Kind::BytesList(list)), DType::String) => {
                self.strings.extend(&list.value);
                list.value.len()
            }
            (Some(Kind::FloatList(_)), dtype) => bail!("it holds floats, but the model expects {dtype}"),
            (Some(Kind::Int64List(_)), dtype) => bail!("it holds integers, but the model expects {dtype}"),
            (Some(Kind::BytesList(_)), dtype) => bail!("it holds strings, but the model expects {dtype}"),
        };
        self.lengths.push(length);
        Ok(Some(length))
    }

    fn push_numbers<T: bytemuck::Pod>(&mut self, numbers: &[T]) -> usize {
        self.bytes.extend_from_slice(bytemuck::cast_slice(numbers));
        numbers.len()
    }

    /// Like [`Column::push`], with an empty row for a missing feature.
    fn push_any(&mut self, feature: Option<&proto::Feature>) -> Result<usize> {
        Ok(self.push(feature)?.unwrap_or_else(|| {
            self.lengths.push(0);
            0
        }))
    }

    fn push_dense(
        &mut self,
        memory: &mut Memory,
        feature: Option<&proto::Feature>,
        length: usize,
        default: &Tensor,
    ) -> Result<()> {
        if let Some(found) = self.push(feature)? {
            ensure!(found == length, "it has {found} values, but the model expects {length}");
            return Ok(());
        }
        ensure!(!default.is_empty(), "it is required, but missing");
        ensure!(default.len() == length, "its default has {} values, not {length}", default.len());
        memory.admit(self.bytes.len() + self.strings.byte_len() + self.strings.len() * size_of::<usize>(), 1)?;
        self.bytes.extend_from_slice(default.bytes());
        self.strings.extend(default.as_strings().into_iter().flat_map(Strings::iter));
        self.lengths.push(length);
        Ok(())
    }

    fn values(&mut self, memory: &mut Memory) -> Result<Tensor> {
        let shape = [self.lengths.iter().sum()];
        if self.dtype == DType::String {
            return Ok(Tensor::from_strings(&shape, std::mem::take(&mut self.strings))?);
        }
        let mut buffer = memory.buffer(self.dtype, &shape)?;
        buffer.slice::<u8>().copy_from_slice(&self.bytes);
        Ok(buffer.finish())
    }
}

fn splits(memory: &mut Memory, lengths: &[usize]) -> Result<Tensor> {
    let ends = lengths.iter().scan(0, |end, &length| {
        *end += length as i64;
        Some(*end)
    });
    memory.collect(&[lengths.len() + 1], [0].into_iter().chain(ends))
}

pub(super) fn parse<'a>(
    memory: &mut Memory,
    features: &[Feature],
    serialized: &'a Tensor,
    defaults: &[&Tensor],
    out: &mut Vec<Tensor>,
) -> Result<()> {
    let has_lists = features.iter().any(|feature| feature.kind == FeatureKind::Steps);
    let keys = features.iter().map(|feature| &feature.key[..]).unique();
    let places: FxHashMap<&[u8], usize> = keys.zip(0..).collect();
    let width = places.len().max(1);
    memory.admit(serialized.len().saturating_mul(width), size_of::<Found<'_>>())?;
    let mut found = vec![Found::default(); serialized.len() * width];
    for (index, (bytes, found)) in serialized.as_strings()?.iter().zip(found.chunks_mut(width)).enumerate() {
        example_wire::find(bytes, has_lists, &places, found).map_err(|error| {
            KernelError::Invalid(format!("example {index} is not a serialised tf.Example: {error}"))
        })?;
    }
    let mut defaults = defaults.iter().copied();
    for feature in features {
        let dense = matches!(feature.kind, FeatureKind::Dense { .. } | FeatureKind::Padded { .. });
        let nothing = layout::zeros(memory, feature.dtype, &[0])?;
        // A dense feature of an Example passes over a repeat of its key that holds no list. All others take it as empty.
        let chosen = |found: &Found<'a>| match feature.kind {
            FeatureKind::Steps => found.steps,
            _ if dense && !has_lists => found.last_with_list,
            _ => found.last,
        };
        let examples = found.iter().skip(places[&feature.key[..]]).step_by(width).map(chosen).collect_vec();
        read_feature(memory, feature, &examples, dense.then(|| defaults.next()).flatten().unwrap_or(&nothing), out)?;
    }
    Ok(())
}

fn decode<M: Message + Default>(serialized: Option<&[u8]>) -> Result<Option<M>> {
    serialized.map(M::decode).transpose().map_err(|error| KernelError::Invalid(error.to_string()))
}

/// `examples` has the serialised feature of each example, if it is there.
fn read_feature(
    memory: &mut Memory,
    feature: &Feature,
    examples: &[Option<&[u8]>],
    default: &Tensor,
    out: &mut Vec<Tensor>,
) -> Result<()> {
    let key = String::from_utf8_lossy(&feature.key);
    let mut column = Column { dtype: feature.dtype, bytes: Vec::new(), strings: Strings::new(), lengths: Vec::new() };
    let mut steps = Vec::new();
    for (index, example) in examples.iter().enumerate() {
        let found = || decode::<proto::Feature>(*example);
        let mut add = || match &feature.kind {
            FeatureKind::Dense { shape } => {
                column.push_dense(memory, found()?.as_ref(), element_count(shape)?, default)
            }
            FeatureKind::Padded { shape } => {
                let (length, stride) = (column.push_any(found()?.as_ref())?, element_count(shape)?);
                ensure!(length.is_multiple_of(stride), "it has {length} values, which is not a multiple of {stride}");
                Ok(())
            }
            FeatureKind::Sparse | FeatureKind::Ragged => column.push_any(found()?.as_ref()).map(drop),
            FeatureKind::Steps => {
                let list = decode::<proto::FeatureList>(*example)?;
                steps.push(list.as_ref().map(|list| list.feature.len()));
                list.iter().flat_map(|list| &list.feature).try_for_each(|step| column.push_any(Some(step)).map(drop))
            }
        };
        add().map_err(|error| KernelError::Invalid(format!("feature {key:?} of example {index}: {error}")))?;
    }
    let (values, lengths) = (column.values(memory)?, &column.lengths);
    match &feature.kind {
        FeatureKind::Dense { shape } => out.push(values.reshape(&joined(&[&[examples.len()], shape]))?),
        FeatureKind::Padded { shape } => {
            ensure!(default.len() == 1, "feature {key:?} needs one value to pad with, not {}", default.len());
            let longest = lengths.iter().copied().max().unwrap_or(0);
            let rows = lengths.iter().zip(0i64..).flat_map(|(&length, row)| std::iter::repeat_n(row, length));
            let rows = memory.collect(values.shape(), rows)?;
            let padded = ragged_to_dense(memory, &values, &rows, [examples.len(), longest], &default.reshape(&[])?)?;
            out.push(padded.reshape(&joined(&[&[examples.len(), longest / element_count(shape)?.max(1)], shape]))?);
        }
        FeatureKind::Sparse => {
            let [indices, shape] = from_lengths(memory, lengths)?;
            out.extend([indices, values, shape]);
        }
        FeatureKind::Ragged => out.extend([values, splits(memory, lengths)?]),
        FeatureKind::Steps => {
            let counts: Vec<_> = steps.iter().map(|count| count.unwrap_or(0)).collect();
            let present = memory.collect(&[steps.len()], steps.iter().map(Option::is_some))?;
            out.extend([values, splits(memory, lengths)?, splits(memory, &counts)?, present]);
        }
    }
    Ok(())
}
