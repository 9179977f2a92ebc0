//! TFRecord files of `tf.Example`s.

use bytes::Bytes;
use itertools::Itertools;
use tfport_feed::{Data, UNNAMED};
use tfport_files::tfrecord;
use tfport_ir::{Diagnostic, Result};
use tfport_proto::Message;
use tfport_proto::tensorflow::{Example, Feature, feature::Kind};
use tfport_tensor::Strings;

use super::Input;
use crate::cells::Cells;

pub(super) fn reader(mut input: Input) -> impl FnMut(&mut Vec<u8>) -> Result<Option<u64>> {
    let mut number = 0;
    move |record| {
        number += 1;
        Ok(tfrecord::read_next(&mut input, number, record)?.then_some(number))
    }
}

/// The whole records at the start of a file.
fn leading(mut head: &[u8]) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || {
        let mut record = Vec::new();
        tfrecord::read_next(&mut head, 0, &mut record).ok()?.then(|| record.into())
    })
}

pub(super) fn first(head: &[u8]) -> Option<Bytes> {
    leading(head).next()
}

/// The features, and the records themselves as a column without a name.
pub(super) fn columns(head: &[u8]) -> Vec<String> {
    let features = leading(head).filter_map(|record| Example::decode(record).ok()?.features);
    features.flat_map(|features| features.feature.into_keys()).chain([UNNAMED.into()]).unique().collect()
}

pub(super) fn decode<'a>(
    records: impl Iterator<Item = &'a [u8]> + Clone,
    wanted: &[String],
) -> Result<Vec<(String, Cells)>> {
    let names = wanted.iter().filter(|name| *name != UNNAMED).collect_vec();
    let mut columns = vec![Vec::new(); names.len()];
    for record in records.clone().filter(|_| !names.is_empty()) {
        let invalid = |error| Diagnostic::new(format_args!("it is not a serialised tf.Example ({error})"));
        let mut features = Example::decode(record).map_err(invalid)?.features.unwrap_or_default().feature;
        for (name, column) in names.iter().zip(&mut columns) {
            column.push(features.remove(*name).map_or(Data::Null, value));
        }
    }
    let mut all = names.iter().map(|&name| name.clone()).zip(columns.into_iter().map(Cells::parsed)).collect_vec();
    if names.len() < wanted.len() {
        all.push((UNNAMED.into(), Cells::records(records.collect::<Strings>())));
    }
    Ok(all)
}

/// An Example has only lists, so a list of one stands for a single value.
fn value(feature: Feature) -> Data {
    fn gather(items: impl Iterator<Item = Data>) -> Data {
        items.exactly_one().unwrap_or_else(|items| Data::List(items.collect()))
    }
    match feature.kind {
        Some(Kind::BytesList(list)) => gather(list.value.into_iter().map(|bytes| Data::Text(bytes.into()))),
        Some(Kind::FloatList(list)) => gather(list.value.into_iter().map(|number| Data::Float(number.into()))),
        Some(Kind::Int64List(list)) => gather(list.value.into_iter().map(|number| Data::Integer(number.into()))),
        None => Data::Null,
    }
}
