//! One column as its file holds it, before an input gives it a type.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use itertools::Itertools;
use tfport_feed::{Column, Data};
use tfport_ir::{Diagnostic, Result};
use tfport_tensor::{DType, Strings, Tensor};

use crate::arrow;

/// How CSV writers spell a missing number.
const NULLS: [&str; 7] = ["", "NULL", "null", "None", "NA", "N/A", "\\N"];

/// The values of one column in some rows. Clones share them.
#[derive(Clone)]
pub struct Cells(pub(crate) Held);

#[derive(Clone)]
pub(crate) enum Held {
    Arrow(ArrayRef),
    /// The fields of a CSV file, which may spell anything.
    Fields(Arc<Strings>),
    Parsed(Arc<[Data]>),
    /// Serialised records.
    Records(Tensor),
    Parts(Arc<[Cells]>),
}

/// Whether a CSV field for strings is one string, or may spell a list of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Nesting {
    Single,
    /// As `Single`, but an empty field is null.
    Optional,
    Lists,
}

impl Cells {
    pub(crate) fn arrow(array: ArrayRef) -> Self {
        Self(Held::Arrow(array))
    }

    pub(crate) fn fields(fields: Strings) -> Self {
        Self(Held::Fields(fields.into()))
    }

    pub(crate) fn parsed(values: Vec<Data>) -> Self {
        Self(Held::Parsed(values.into()))
    }

    pub(crate) fn records(records: Strings) -> Self {
        Self(Held::Records(Tensor::from_strings(&[records.len()], records).expect("the shape fits")))
    }

    pub(crate) fn concat(parts: Vec<Self>) -> Self {
        parts.into_iter().exactly_one().unwrap_or_else(|parts| Self(Held::Parts(parts.collect())))
    }

    pub(crate) fn rows(&self) -> usize {
        match &self.0 {
            Held::Arrow(array) => array.len(),
            Held::Fields(fields) => fields.len(),
            Held::Parsed(values) => values.len(),
            Held::Records(records) => records.len(),
            Held::Parts(parts) => parts.iter().map(Self::rows).sum(),
        }
    }

    pub(crate) fn slice(&self, rows: Range<usize>) -> Self {
        match &self.0 {
            _ if rows.len() == self.rows() => self.clone(),
            Held::Arrow(array) => Self::arrow(array.slice(rows.start, rows.len())),
            Held::Fields(fields) => Self::fields(rows.map(|row| &fields[row]).collect()),
            Held::Parsed(values) => Self::parsed(values[rows].to_vec()),
            Held::Records(records) => Self(Held::Records(records.window(rows.start, &[rows.len()]))),
            Held::Parts(_) => unreachable!("chunks are sliced before they are joined"),
        }
    }

    /// The values as numbers.
    pub fn numbers(&self) -> Result<Column> {
        self.column(DType::F64, Nesting::Lists)
    }

    pub(crate) fn column(&self, dtype: DType, nesting: Nesting) -> Result<Column> {
        match &self.0 {
            Held::Arrow(array) => arrow::column(array)?.converted(dtype),
            Held::Fields(fields) if dtype == DType::String && nesting == Nesting::Single => {
                Ok(Column::of_tensor(&Tensor::from_strings(&[fields.len()], Strings::clone(fields))?))
            }
            Held::Fields(fields) => {
                let values: Vec<_> = fields.iter().map(|field| parse(field, dtype, nesting)).try_collect()?;
                Column::of_data(&values, dtype)
            }
            Held::Parsed(values) => Column::of_data(values, dtype),
            Held::Records(records) => Column::of_tensor(records).converted(dtype),
            Held::Parts(parts) => Column::concat(parts.iter().map(|part| part.column(dtype, nesting)).try_collect()?),
        }
    }

    /// Each row's value. A CSV field is a number only if it would be written back as it stands, so `007` stays text.
    pub fn to_data(&self) -> Result<Vec<Data>> {
        match &self.0 {
            Held::Arrow(array) => arrow::to_data(array),
            Held::Fields(fields) => Ok(fields.iter().map(evident).collect()),
            Held::Parsed(values) => Ok(values.to_vec()),
            Held::Records(records) => Column::of_tensor(records).to_data(),
            Held::Parts(parts) => parts.iter().map(Self::to_data).flatten_ok().collect(),
        }
    }

    /// As [`Cells::to_data`], but a CSV field is read as a value for an input of `dtype`.
    pub(crate) fn to_data_for(&self, dtype: DType, nesting: Nesting) -> Result<Vec<Data>> {
        match &self.0 {
            Held::Fields(fields) => fields.iter().map(|field| parse(field, dtype, nesting)).collect(),
            Held::Parts(parts) => parts.iter().map(|part| part.to_data_for(dtype, nesting)).flatten_ok().collect(),
            Held::Arrow(_) | Held::Parsed(_) | Held::Records(_) => self.to_data(),
        }
    }
}

fn evident(field: &[u8]) -> Data {
    let text = str::from_utf8(field).unwrap_or("?");
    let integer = text.parse::<i64>().ok().filter(|number| number.to_string() == text);
    let float = || text.parse::<f64>().ok().filter(|number| number.is_finite() && format!("{number:?}") == text);
    match field {
        [] => Data::Null,
        _ => integer
            .map(|n| Data::Integer(n.into()))
            .or_else(|| float().map(Data::Float))
            .unwrap_or_else(|| Data::Text(field.into())),
    }
}

/// A list in a field is JSON.
fn parse(field: &[u8], dtype: DType, nesting: Nesting) -> Result<Data> {
    let text = String::from_utf8_lossy(field.trim_ascii());
    if text.starts_with('[') && text.ends_with(']') && (dtype != DType::String || nesting == Nesting::Lists) {
        let not_json = |_| {
            Diagnostic::new(format_args!("{text:?} is not a list in JSON")).with_help(r#"write [1, 2] or ["a", "b"]"#)
        };
        return Data::from_json(&text).map_err(not_json);
    }
    if dtype == DType::String {
        return Ok(if field.is_empty() && nesting != Nesting::Single { Data::Null } else { Data::Text(field.into()) });
    }
    let number = text.parse().map(Data::Integer).or_else(|_| text.parse().map(Data::Float));
    number.or_else(|_| match &*text {
        _ if NULLS.contains(&&*text) => Ok(Data::Null),
        _ if text.eq_ignore_ascii_case("true") => Ok(Data::Bool(true)),
        _ if text.eq_ignore_ascii_case("false") => Ok(Data::Bool(false)),
        _ => Err(Diagnostic::new(format_args!("{text:?} is not a number"))
            .with_help("write numbers with a decimal point, and with no unit and no mark between thousands")),
    })
}
