//! The `tf.data` pipelines that fill tables, such as tf.Transform's compressed vocabularies. They are run at import.

use std::rc::Rc;

use bytes::Bytes;
use tfport_files::{Compression, damaged, tfrecord};
use tfport_ir::{Result, bail, ensure};
use tfport_tensor::{DType, Strings, Tensor};

use super::strings::known_bytes;
use super::{Lowering, Ops, Outputs, tables, vocabulary};
use crate::import::dataset::{Column, Dataset};
use crate::import::val::Val;

pub(super) const OPS: Ops = &[
    ("RangeDataset", range),
    ("TensorSliceDataset", slices),
    ("TFRecordDataset", |cx| files(cx, records)),
    ("TextLineDataset", |cx| files(cx, lines)),
    ("ZipDataset", zip),
    ("TakeDataset", take),
    ("OptionsDataset PrefetchDataset RewriteDataset", unchanged),
];

/// Attributes that describe a dataset, or say how TensorFlow schedules it.
const DESCRIPTIONS: &[&str] = &[
    "buffer_size_min",
    "is_files",
    "legacy_autotune",
    "metadata",
    "output_shapes",
    "replicate_on_split",
    "serialized_options",
    "slack_period",
];

fn give(cx: &Lowering<'_>, dataset: Dataset) -> Result<Outputs> {
    cx.ignore(DESCRIPTIONS);
    Ok(Val::Dataset(Rc::new(dataset)).into())
}

fn dataset<'a>(cx: &Lowering<'a>, index: usize) -> Result<&'a Dataset> {
    let Val::Dataset(dataset) = cx.operand(index)? else { bail!("operand {index} must be a dataset") };
    Ok(dataset)
}

fn integer(cx: &mut Lowering<'_>, index: usize, what: &str) -> Result<i64> {
    cx.input(index).and_then(|x| cx.known_int(x, what))
}

fn range(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let start = integer(cx, 0, "start")?;
    let stop = integer(cx, 1, "stop")?;
    let step = integer(cx, 2, "step")?;
    ensure!(step != 0, "the step must not be 0");
    let dtypes: Vec<DType> = cx.attr("output_types")?;
    ensure!(dtypes == [DType::I64], "only a range of int64 is supported");
    let is_empty = stop.cmp(&start) != step.cmp(&0);
    let length = if is_empty { 0 } else { stop.abs_diff(start).div_ceil(step.unsigned_abs()) };
    let length = length.try_into().unwrap_or(usize::MAX);
    give(cx, Dataset { length, columns: vec![Column::Counter { start, step }] })
}

fn slices(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let tensors = cx.all_inputs()?.into_iter().map(|x| cx.known_tensor(x, "component"));
    give(cx, Dataset::of_rows(tensors.collect::<Result<_>>()?)?)
}

/// The strings that `divide` finds in each file.
fn files(cx: &mut Lowering<'_>, divide: fn(Bytes, &mut Strings) -> Result<()>) -> Result<Outputs> {
    let names = cx.input(0).and_then(|names| cx.known_tensor(names, "file name"))?;
    let compression = match &cx.input(1).and_then(|kind| known_bytes(cx, kind, "compression"))?[..] {
        b"" => Compression::None,
        b"GZIP" => Compression::Gzip,
        b"ZLIB" => Compression::Zlib,
        other => bail!("the compression {:?} is not supported", String::from_utf8_lossy(other)),
    };
    let mut strings = Strings::new();
    for name in names.as_strings()?.iter() {
        let file = vocabulary::locate(&cx.world.files, name)?;
        let divided = compression.unpack(file.content).and_then(|content| divide(content, &mut strings));
        divided.map_err(|problem| damaged(&file.path, problem.message()))?;
    }
    give(cx, Dataset::of_rows(vec![Tensor::from_strings(&[strings.len()], strings)?])?)
}

fn records(content: Bytes, found: &mut Strings) -> Result<()> {
    for record in tfrecord::records(content)? {
        found.push(&record);
    }
    Ok(())
}

/// Unlike a vocabulary file's, these lines may be empty, and lose every carriage return.
fn lines(content: Bytes, found: &mut Strings) -> Result<()> {
    let content: Vec<u8> = content.into_iter().filter(|&byte| byte != b'\r').collect();
    for line in content.split_inclusive(|&byte| byte == b'\n') {
        found.push(line.strip_suffix(b"\n").unwrap_or(line));
    }
    Ok(())
}

fn zip(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let parts = (0..cx.input_count()).map(|index| dataset(cx, index)).collect::<Result<Vec<_>>>()?;
    let length = parts.iter().map(|part| part.length).min().unwrap_or(0);
    give(cx, Dataset { length, columns: parts.iter().flat_map(|part| part.columns.clone()).collect() })
}

/// A negative count takes all.
fn take(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let count = integer(cx, 1, "count")?.try_into().unwrap_or(usize::MAX);
    let source = dataset(cx, 0)?;
    give(cx, Dataset { length: source.length.min(count), columns: source.columns.clone() })
}

fn unchanged(cx: &mut Lowering<'_>) -> Result<Outputs> {
    give(cx, dataset(cx, 0)?.clone())
}

/// Fills a table from pairs of a key and a value.
pub(super) fn fill_table(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let Ok([keys, values]) = <[Tensor; 2]>::try_from(dataset(cx, 1)?.tensors()?) else {
        bail!("a dataset that fills a table must give pairs of a key and a value");
    };
    tables::fill(cx, keys.into(), values.into())
}
