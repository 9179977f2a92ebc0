//! Between Arrow's arrays and columns of tensors. Numbers are shared in both directions.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    ArrowTimestampType, Date32Type, Decimal128Type, Float16Type, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type, TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType,
    TimestampSecondType, UInt8Type, UInt16Type, UInt32Type, UInt64Type,
};
use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, Float32Array, ListArray, OffsetSizeTrait,
    PrimitiveArray, StringArray,
};
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow_schema::{DataType, Field, TimeUnit};
use bytes::Bytes;
use itertools::Itertools;
use tfport_feed::{Column, Data};
use tfport_ir::{Diagnostic, Result, bail};
use tfport_tensor::{DType, Tensor};

/// Lends a buffer or a tensor as [`Bytes`].
struct Lent<T>(T);

impl AsRef<[u8]> for Lent<Buffer> {
    fn as_ref(&self) -> &[u8] {
        self.0.as_slice()
    }
}

impl AsRef<[u8]> for Lent<Tensor> {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

/// Both conversions for the types that Arrow and tensors lay out alike.
macro_rules! numbers {
    ($($arrow:ident $ty:ident $dtype:ident),*) => {
        fn numbers_to_tensor(array: &dyn Array) -> Option<Result<Tensor>> {
            let (dtype, buffer) = match array.data_type() {
                $(DataType::$arrow => (DType::$dtype, array.as_primitive::<$ty>().values().inner().clone()),)*
                _ => return None,
            };
            Some(Tensor::from_bytes(dtype, &[array.len()], Bytes::from_owner(Lent(buffer))).map_err(Into::into))
        }

        fn numbers_to_array(tensor: &Tensor) -> Option<ArrayRef> {
            match tensor.dtype() {
                $(DType::$dtype => Some(shared::<$ty>(tensor)),)*
                DType::BF16 | DType::Bool | DType::String => None,
            }
        }
    };
}

numbers!(
    Float16 Float16Type F16, Float32 Float32Type F32, Float64 Float64Type F64, Int8 Int8Type I8, Int16 Int16Type I16,
    Int32 Int32Type I32, Int64 Int64Type I64, UInt8 UInt8Type U8, UInt16 UInt16Type U16, UInt32 UInt32Type U32,
    UInt64 UInt64Type U64
);

fn shared<T: ArrowPrimitiveType>(tensor: &Tensor) -> ArrayRef {
    // An empty tensor need not be aligned.
    let values = match tensor.len() {
        0 => Vec::new().into(),
        length => ScalarBuffer::new(Bytes::from_owner(Lent(tensor.clone())).into(), 0, length),
    };
    Arc::new(PrimitiveArray::<T>::new(values, None))
}

/// The values that a dictionary stands for.
pub(crate) fn plain(array: &ArrayRef) -> Result<ArrayRef> {
    let Some(dictionary) = array.as_any_dictionary_opt() else { return Ok(array.clone()) };
    arrow_select::take::take(dictionary.values(), dictionary.keys(), None).map_err(Diagnostic::new)
}

/// The items of all the lists, and where each list starts among them.
fn lists(array: &dyn Array) -> Option<(ArrayRef, Vec<usize>)> {
    fn spanned<O: OffsetSizeTrait>(array: &dyn Array) -> (ArrayRef, Vec<usize>) {
        let lists = array.as_list::<O>();
        let first = lists.value_offsets()[0].as_usize();
        let offsets = lists.value_offsets().iter().map(|offset| offset.as_usize() - first).collect_vec();
        (lists.values().slice(first, offsets[array.len()]), offsets)
    }
    match array.data_type() {
        DataType::List(_) => Some(spanned::<i32>(array)),
        DataType::LargeList(_) => Some(spanned::<i64>(array)),
        &DataType::FixedSizeList(_, width) => {
            let offsets = (0..=array.len()).map(|list| list * width as usize).collect_vec();
            Some((array.as_fixed_size_list().values().slice(0, offsets[array.len()]), offsets))
        }
        _ => None,
    }
}

/// The rows that are not null, if any is.
fn without_nulls(array: &ArrayRef) -> Result<Option<(ArrayRef, NullBuffer)>> {
    let Some(present) = array.logical_nulls().filter(|nulls| nulls.null_count() > 0) else { return Ok(None) };
    let rest = arrow_select::filter::filter(array, &BooleanArray::new(present.inner().clone(), None));
    Ok(Some((rest.map_err(Diagnostic::new)?, present)))
}

pub(crate) fn column(array: &ArrayRef) -> Result<Column> {
    let array = plain(array)?;
    if let Some((rest, present)) = without_nulls(&array)? {
        return Ok(column(&rest)?.with_nulls(present.iter()));
    }
    match lists(&array) {
        Some((items, offsets)) => column(&items)?.into_lists(offsets),
        None => Ok(Column::of_tensor(&elements(&array)?)),
    }
}

fn elements(array: &dyn Array) -> Result<Tensor> {
    if let Some(numbers) = numbers_to_tensor(array) {
        return numbers;
    }
    let shape = &[array.len()];
    Ok(match array.data_type() {
        DataType::Null => Tensor::zeros(DType::F64, shape)?,
        DataType::Boolean => Tensor::vector(array.as_boolean().values().iter().collect()),
        DataType::Utf8 => Tensor::strings(shape, array.as_string::<i32>().iter().flatten())?,
        DataType::LargeUtf8 => Tensor::strings(shape, array.as_string::<i64>().iter().flatten())?,
        DataType::Utf8View => Tensor::strings(shape, array.as_string_view().iter().flatten())?,
        DataType::Binary => Tensor::strings(shape, array.as_binary::<i32>().iter().flatten())?,
        DataType::LargeBinary => Tensor::strings(shape, array.as_binary::<i64>().iter().flatten())?,
        DataType::BinaryView => Tensor::strings(shape, array.as_binary_view().iter().flatten())?,
        DataType::FixedSizeBinary(_) => Tensor::strings(shape, array.as_fixed_size_binary().iter().flatten())?,
        &DataType::Decimal128(_, scale) => {
            let digits = array.as_primitive::<Decimal128Type>().values();
            match digits.iter().map(|&number| i64::try_from(number).ok().filter(|_| scale == 0)).collect() {
                Some(integers) => Tensor::vector::<i64>(integers),
                None => Tensor::vector(digits.iter().map(|&number| number as f64 / 10f64.powi(scale.into())).collect()),
            }
        }
        other => {
            return Err(Diagnostic::new(format_args!("it holds {other}"))
                .with_help("cast it to numbers, strings or lists of those"));
        }
    })
}

/// Each row's value, with dates and times as ISO 8601 text.
pub(crate) fn to_data(array: &ArrayRef) -> Result<Vec<Data>> {
    fn text(time: Option<impl std::fmt::Debug>, zone: &str) -> Data {
        time.map_or(Data::Null, |time| Data::Text(format!("{time:?}{zone}").into()))
    }
    fn times<T: ArrowTimestampType>(array: &dyn Array) -> Vec<Data> {
        let times = array.as_primitive::<T>();
        let zone = if times.timezone().is_some() { "Z" } else { "" };
        (0..times.len()).map(|row| text(times.value_as_datetime(row), zone)).collect()
    }
    let array = plain(array)?;
    if let Some((rest, present)) = without_nulls(&array)? {
        let mut values = to_data(&rest)?.into_iter();
        return Ok(present
            .iter()
            .map(|is_present| is_present.then(|| values.next()).flatten().unwrap_or(Data::Null))
            .collect());
    }
    if let Some((items, offsets)) = lists(&array) {
        let mut items = to_data(&items)?.into_iter();
        return Ok(offsets
            .windows(2)
            .map(|ends| Data::List(items.by_ref().take(ends[1] - ends[0]).collect()))
            .collect());
    }
    Ok(match array.data_type() {
        DataType::Timestamp(TimeUnit::Second, _) => times::<TimestampSecondType>(&array),
        DataType::Timestamp(TimeUnit::Millisecond, _) => times::<TimestampMillisecondType>(&array),
        DataType::Timestamp(TimeUnit::Microsecond, _) => times::<TimestampMicrosecondType>(&array),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => times::<TimestampNanosecondType>(&array),
        DataType::Date32 => {
            let dates = array.as_primitive::<Date32Type>();
            (0..dates.len()).map(|row| text(dates.value_as_date(row), "")).collect()
        }
        _ => Column::of_tensor(&elements(&array)?).to_data()?,
    })
}

/// Strings are text if all are UTF-8, and bytes otherwise. bfloat16, which Arrow lacks, becomes float32.
pub(crate) fn of_column(column: &Column) -> Result<ArrayRef> {
    let values = column.values();
    let flat: ArrayRef = match (numbers_to_array(values), values.dtype()) {
        (Some(numbers), _) => numbers,
        (None, DType::Bool) => Arc::new(BooleanArray::from(values.as_slice::<bool>()?.to_vec())),
        (None, DType::String) => {
            let bytes = BinaryArray::from_iter_values(values.as_strings()?.iter());
            StringArray::try_from_binary(bytes.clone())
                .map_or_else(|_| Arc::new(bytes) as ArrayRef, |text| Arc::new(text))
        }
        (None, _) => Arc::new(Float32Array::from_iter_values(values.to_f64s()?.into_iter().map(|x| x as f32))),
    };
    column.levels().iter().rev().try_fold(flat, |items, offsets| list_array(items, offsets, None))
}

pub(crate) fn list_array(items: ArrayRef, offsets: &[usize], nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let Ok(offsets) = offsets.iter().map(|&offset| i32::try_from(offset)).collect::<Result<Vec<_>, _>>() else {
        bail!("a batch has more than 2^31 values in its lists");
    };
    let field = Field::new_list_field(items.data_type().clone(), true);
    Ok(Arc::new(
        ListArray::try_new(field.into(), OffsetBuffer::new(offsets.into()), items, nulls).map_err(Diagnostic::new)?,
    ))
}
