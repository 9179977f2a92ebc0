//! The layouts of a JSON or YAML feed: plain columns, rows of examples, and TF Serving's REST requests.

use indexmap::IndexMap;
use itertools::Itertools;
use tfport_ir::{Result, bail, ensure};
use tfport_proto::tensorflow::{BytesList, Example, Feature, Features, FloatList, Int64List, feature::Kind};
use tfport_tensor::DType;

use crate::feed::{Entry, UNNAMED};
use crate::{Data, Feed, tfrecord};

pub(crate) fn read(value: Data) -> Result<Feed> {
    let mut pairs = match value {
        Data::Map(pairs) => pairs,
        Data::List(examples) => return rows(examples),
        other => bail!("a feed is an object from input name to value, not {}", other.describe()),
    };
    let named = pairs.extract_if(.., |(key, value)| key == "signature_name" && matches!(value, Data::Text(_))).next();
    let signature_name = match named {
        Some((_, Data::Text(name))) if !name.is_empty() => Some(String::from_utf8_lossy(&name).into_owned()),
        _ => None,
    };
    let is_rows = |items: &[Data]| matches!(items.first(), Some(Data::Map(_)));
    let feed = match pairs.as_mut_slice() {
        [(key, Data::List(items))] if key == "instances" && is_rows(items) => rows(std::mem::take(items))?,
        [(key, Data::Map(inner))] if key == "inputs" => columns(std::mem::take(inner))?,
        [(key, Data::List(items))] if key == "examples" && is_rows(items) => examples(items, &[])?,
        [(key, Data::List(items)), (other, Data::Map(context))]
        | [(other, Data::Map(context)), (key, Data::List(items))]
            if key == "examples" && other == "context" =>
        {
            examples(items, context)?
        }
        _ => columns(pairs)?,
    };
    Ok(Feed { signature_name, ..feed })
}

fn check_names(pairs: &[(String, Data)]) -> Result<()> {
    match pairs.iter().map(|(name, _)| name).duplicates().next() {
        Some(name) => bail!("`{name}` is given twice"),
        None => Ok(()),
    }
}

fn columns(pairs: Vec<(String, Data)>) -> Result<Feed> {
    check_names(&pairs)?;
    Ok(Feed { entries: pairs.into_iter().map(|(name, data)| (name, Entry::Untyped(data))).collect(), ..Feed::new() })
}

fn rows(examples: Vec<Data>) -> Result<Feed> {
    let mut columns = Columns::default();
    for (number, example) in (1..).zip(examples) {
        columns.push(example).map_err(|error| error.context(format_args!("example {number}")))?;
    }
    Ok(columns.into())
}

/// Examples, gathered by input.
#[derive(Default)]
pub(crate) struct Columns {
    columns: IndexMap<String, Vec<Data>>,
    count: usize,
}

impl Columns {
    pub fn push(&mut self, example: Data) -> Result<()> {
        let pairs = match example {
            Data::Map(pairs) => pairs,
            value => vec![(UNNAMED.into(), value)],
        };
        if self.count == 0 {
            check_names(&pairs)?;
            self.columns = pairs.iter().map(|(name, _)| (name.clone(), Vec::new())).collect();
        }
        for (position, (name, value)) in pairs.into_iter().enumerate() {
            let is_in_order = self.columns.get_index(position).is_some_and(|(known, _)| *known == name);
            let Some(position) = is_in_order.then_some(position).or_else(|| self.columns.get_index_of(&name)) else {
                bail!("`{name}` is not in the first example");
            };
            let column = &mut self.columns[position];
            ensure!(column.len() == self.count, "`{name}` is given twice");
            column.push(value);
        }
        self.count += 1;
        match self.columns.iter().find(|(_, column)| column.len() < self.count) {
            Some((name, _)) => bail!("`{name}` is missing"),
            None => Ok(()),
        }
    }
}

impl From<Columns> for Feed {
    fn from(all: Columns) -> Self {
        let entries = all.columns.into_iter().map(|(name, column)| (name, Entry::Examples(Data::List(column))));
        Self { entries: entries.collect(), signature_name: None }
    }
}

/// A classify or regress request, whose model takes serialised `tf.Example`s.
fn examples(items: &[Data], context: &[(String, Data)]) -> Result<Feed> {
    let example = |item: &Data| {
        let Data::Map(pairs) = item else { bail!("an example is an object, not {}", item.describe()) };
        let feature = context.iter().chain(pairs).map(|(name, value)| {
            Ok((name.clone(), feature(value).map_err(|error| error.context(format_args!("feature `{name}`")))?))
        });
        Ok(Example { features: Some(Features { feature: feature.collect::<Result<_>>()? }) })
    };
    tfrecord::serialised(&items.iter().map(example).collect::<Result<Vec<_>>>()?)
}

/// As in TF Serving, the way a value is written gives its type: `1` is an int64 and `1.0` a float.
fn feature(value: &Data) -> Result<Feature> {
    let items = if let Data::List(items) = value { items.as_slice() } else { std::slice::from_ref(value) };
    let list = || Data::List(items.to_vec());
    let typed = |dtype| crate::typed::from_data(&list(), dtype, None);
    let is_float = |item: &Data| matches!(item, Data::Float(_));
    let kind = match items.first() {
        None => None,
        Some(Data::List(_)) => bail!("a feature is a value or a flat list"),
        _ if items.iter().any(is_float) => {
            Some(Kind::FloatList(FloatList { value: typed(DType::F32)?.as_slice()?.to_vec() }))
        }
        Some(Data::Text(_)) => {
            let strings = typed(DType::String)?;
            Some(Kind::BytesList(BytesList {
                value: strings.as_strings()?.iter().map(|s| s.to_vec().into()).collect(),
            }))
        }
        Some(_) => Some(Kind::Int64List(Int64List { value: typed(DType::I64)?.to_i64s()? })),
    };
    Ok(Feature { kind })
}
