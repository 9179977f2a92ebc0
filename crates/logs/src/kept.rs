//! Columns that are copied from a log to its results.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BinaryArray, BooleanArray, Float64Array, Int64Array, StringArray};
use arrow_schema::DataType;
use itertools::Itertools;
use tfport_feed::Data;
use tfport_ir::{Diagnostic, Result};
use tfport_tensor::DType;

use crate::arrow;
use crate::cells::{Cells, Held, Nesting};

/// `COLUMN`, or `COLUMN=TYPE` for one from a file that has no types.
#[derive(Debug, Clone)]
pub struct Kept {
    /// The column.
    pub name: String,
    pub(crate) dtype: Option<DType>,
}

impl std::str::FromStr for Kept {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((name, dtype)) = text.split_once('=') else {
            return Ok(Self { name: text.trim().into(), dtype: None });
        };
        let dtype = DType::from_name(dtype).filter(|dtype| [DType::String, DType::I64, DType::F64].contains(dtype));
        Ok(Self { name: name.trim().into(), dtype: Some(dtype.ok_or("the type is string, int64 or float64")?) })
    }
}

impl Kept {
    pub(crate) fn to_data(&self, cells: &Cells) -> Result<Vec<Data>> {
        let values = self.dtype.map_or_else(|| cells.to_data(), |dtype| cells.to_data_for(dtype, Nesting::Optional));
        values.map_err(|error| error.context(format_args!("column `{}`", self.name)))
    }

    /// Arrow's arrays stay as they are. Other values get the type `so_far`, or the one that they suggest.
    pub(crate) fn to_array(&self, cells: &Cells, so_far: Option<&DataType>) -> Result<ArrayRef> {
        match &cells.0 {
            Held::Arrow(array) => return arrow::plain(array),
            Held::Parts(parts) if parts.iter().all(|part| matches!(part.0, Held::Arrow(_))) && !parts.is_empty() => {
                let arrays: Vec<_> = parts.iter().map(|part| self.to_array(part, so_far)).try_collect()?;
                return arrow_select::concat::concat(&arrays.iter().map(AsRef::as_ref).collect_vec())
                    .map_err(Diagnostic::new);
            }
            _ => {}
        }
        let values = self.to_data(cells)?;
        let values = values.iter().collect_vec();
        let stated = self.dtype.map(|dtype| match dtype {
            DType::I64 => DataType::Int64,
            DType::F64 => DataType::Float64,
            _ => DataType::Utf8,
        });
        let ty = so_far.cloned().or(stated).unwrap_or_else(|| suggested(&values));
        build(&values, &ty).map_err(|value| {
            Diagnostic::new(format_args!("column `{}` began as {ty}, but holds {}", self.name, value.describe()))
                .with_help(format_args!("state its type, as in --keep {}=string or =float64", self.name))
        })
    }
}

/// A single value counts as a list of one.
fn items(value: &Data) -> &[Data] {
    match value {
        Data::List(items) => items,
        Data::Null => &[],
        single => std::slice::from_ref(single),
    }
}

fn suggested(values: &[&Data]) -> DataType {
    let present = || values.iter().filter(|value| !matches!(value, Data::Null));
    let is_integer = |value: &Data| matches!(value, Data::Integer(number) if i64::try_from(*number).is_ok());
    if present().any(|value| matches!(value, Data::List(_))) {
        DataType::new_list(suggested(&values.iter().flat_map(|value| items(value)).collect_vec()), true)
    } else if present().next().is_none() {
        DataType::Utf8
    } else if present().all(|value| is_integer(value)) {
        DataType::Int64
    } else if present().all(|value| is_integer(value) || matches!(value, Data::Float(_))) {
        DataType::Float64
    } else if present().all(|value| matches!(value, Data::Bool(_))) {
        DataType::Boolean
    } else if present().any(|value| matches!(value, Data::Text(text) if str::from_utf8(text).is_err())) {
        DataType::Binary
    } else {
        DataType::Utf8
    }
}

/// A value as a field of text: a string as it is, and anything else as JSON.
pub(crate) fn as_text(value: &Data) -> Vec<u8> {
    let mut json = String::new();
    match value {
        Data::Text(text) => return text.clone(),
        Data::Null => {}
        other => other.write_json(&mut json),
    }
    json.into()
}

/// The error is the first value that the type cannot hold.
fn build<'a>(values: &[&'a Data], ty: &DataType) -> Result<ArrayRef, &'a Data> {
    fn each<'a, T, A: Array + FromIterator<Option<T>> + 'static>(
        values: &[&'a Data],
        convert: impl Fn(&Data) -> Option<T>,
    ) -> Result<ArrayRef, &'a Data> {
        let cell =
            |&value: &&'a Data| if *value == Data::Null { Ok(None) } else { convert(value).map(Some).ok_or(value) };
        Ok(Arc::new(values.iter().map(cell).collect::<Result<A, _>>()?))
    }
    match ty {
        DataType::Int64 => each::<_, Int64Array>(values, |value| match *value {
            Data::Integer(number) => i64::try_from(number).ok(),
            _ => None,
        }),
        DataType::Float64 => each::<_, Float64Array>(values, |value| match value {
            Data::Integer(number) => Some(*number as f64).filter(|float| *float as i128 == *number),
            Data::Float(number) => Some(*number),
            other => str::from_utf8(&as_text(other)).ok()?.parse().ok(),
        }),
        DataType::Boolean => {
            each::<_, BooleanArray>(values, |value| matches!(value, Data::Bool(_)).then(|| *value == Data::Bool(true)))
        }
        DataType::Binary => each::<_, BinaryArray>(values, |value| Some(as_text(value))),
        DataType::List(field) => {
            let inner = build(&values.iter().flat_map(|value| items(value)).collect_vec(), field.data_type())?;
            let ends = values.iter().scan(0, |end, value| {
                *end += items(value).len();
                Some(*end)
            });
            let present = values.iter().map(|value| **value != Data::Null).collect();
            arrow::list_array(inner, &[0].into_iter().chain(ends).collect_vec(), Some(present)).map_err(|_| values[0])
        }
        _ => each::<_, StringArray>(values, |value| String::from_utf8(as_text(value)).ok()),
    }
}
