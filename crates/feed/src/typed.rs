//! Giving fed values their port's type, where that loses nothing that matters.

use tfport_ir::{Diagnostic, Dim, Result, bail, ensure};
use tfport_tensor::{DType, Element, Strings, Tensor, with_element};

use crate::Data;

/// From here on, a float no longer tells which integer was meant.
const EXACT_INTEGERS: f64 = (1u64 << 53) as f64;

/// Nested lists as a tensor. `expected` supplies the sizes that an empty list leaves unsaid.
pub(crate) fn from_data(data: &Data, dtype: DType, expected: Option<&[Dim]>) -> Result<Tensor> {
    let (mut shape, mut first) = (Vec::new(), Some(data));
    while let Some(Data::List(items)) = first {
        shape.push(items.len());
        first = items.first();
    }
    let mut leaves = Vec::new();
    flatten(data, &shape, &mut leaves)?;
    if leaves.is_empty() {
        shape.extend(expected.unwrap_or_default().iter().skip(shape.len()).map(|dim| dim.size().unwrap_or(0)));
    }
    from_leaves(&leaves, dtype, &shape)
}

fn flatten<'a>(data: &'a Data, shape: &[usize], leaves: &mut Vec<&'a Data>) -> Result<()> {
    match (data, shape) {
        (Data::List(items), [size, rest @ ..]) if items.len() == *size => {
            items.iter().try_for_each(|item| flatten(item, rest, leaves))
        }
        (_, [size, ..]) => Err(Diagnostic::new(format_args!("{} stands beside a list of {size}", data.describe()))
            .with_help("all rows must have one length: pad the short ones")),
        (_, []) => {
            leaves.push(data);
            Ok(())
        }
    }
}

/// A tensor of another type as `dtype`.
pub(crate) fn convert(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    let from = tensor.dtype();
    if from == dtype {
        return Ok(tensor.clone());
    }
    // NumPy makes an empty list float64, whatever it was meant to hold.
    ensure!(tensor.is_empty() || from != DType::String && dtype != DType::String, "the feed has {from}");
    if from.is_float() && dtype.is_integer() {
        check_tells_integers_apart(tensor)?;
    }
    from_leaves(&leaves(tensor)?.iter().collect::<Vec<_>>(), dtype, tensor.shape())
}

/// Each element as a parsed value.
pub(crate) fn leaves(tensor: &Tensor) -> Result<Vec<Data>> {
    Ok(match tensor.dtype() {
        DType::String => tensor.as_strings()?.iter().map(|text| Data::Text(text.into())).collect(),
        DType::Bool => tensor.as_slice::<bool>()?.iter().map(|&value| Data::Bool(value)).collect(),
        DType::U64 => tensor.as_slice::<u64>()?.iter().map(|&value| Data::Integer(value.into())).collect(),
        dtype if dtype.is_float() => tensor.to_f64s()?.into_iter().map(Data::Float).collect(),
        _ => tensor.to_i64s()?.into_iter().map(|value| Data::Integer(value.into())).collect(),
    })
}

/// Ids that went through a narrow float have lost their last digits, though they are still whole numbers.
fn check_tells_integers_apart(floats: &Tensor) -> Result<()> {
    let from = floats.dtype();
    let digits = match from {
        DType::BF16 => 8,
        DType::F16 => 11,
        DType::F32 => f32::MANTISSA_DIGITS,
        _ => return Ok(()),
    };
    match floats.to_f64s()?.into_iter().find(|value| value.abs() >= f64::from(1 << digits)) {
        Some(value) => Err(Diagnostic::new(format_args!("the {from} {value} is not an exact integer")).with_help(
            format_args!("{from} rounds integers from 2^{digits} on: keep the ids as integers from their source"),
        )),
        None => Ok(()),
    }
}

pub(crate) fn from_leaves(leaves: &[&Data], dtype: DType, shape: &[usize]) -> Result<Tensor> {
    Ok(
        with_element!(dtype, T => Tensor::new(shape, leaves.iter().map(|leaf| element::<T>(leaf)).collect::<Result<_>>()?)?,
        Tensor::from_strings(shape, leaves.iter().map(|leaf| string(leaf)).collect::<Result<Strings>>()?)?),
    )
}

fn string(leaf: &Data) -> Result<&[u8]> {
    match leaf {
        Data::Text(text) => Ok(text),
        other => {
            Err(Diagnostic::new(format_args!("{} is not a string", other.describe())).with_help("put it in quotes"))
        }
    }
}

fn element<T: Element>(leaf: &Data) -> Result<T> {
    if T::DTYPE.is_float() {
        let wide = float(leaf)?;
        let narrow = T::from_f64(wide);
        ensure!(narrow.as_f64().is_finite() == wide.is_finite(), "{wide:e} is too large for {}", T::DTYPE);
        return Ok(narrow);
    }
    let wide = integer(leaf)?;
    let narrow = T::from_i64(wide as i64);
    let back = if T::DTYPE == DType::U64 { i128::from(narrow.as_i64() as u64) } else { narrow.as_i64().into() };
    ensure!(back == wide, "{wide} is outside the range of {}", T::DTYPE);
    Ok(narrow)
}

fn float(leaf: &Data) -> Result<f64> {
    Ok(match leaf {
        Data::Float(value) => *value,
        Data::Integer(value) => *value as f64,
        Data::Bool(value) => f64::from(*value),
        Data::Text(word) if word == b"NaN" => f64::NAN,
        Data::Text(word) if word == b"Infinity" => f64::INFINITY,
        Data::Text(word) if word == b"-Infinity" => f64::NEG_INFINITY,
        other => bail!("{} is not a number", other.describe()),
    })
}

fn integer(leaf: &Data) -> Result<i128> {
    let exact = match leaf {
        Data::Integer(value) => Some(*value),
        Data::Bool(value) => Some((*value).into()),
        Data::Float(value) if value.abs() >= EXACT_INTEGERS => bail!("the float {value:e} is not an exact integer"),
        Data::Float(value) => (value.fract() == 0.0).then_some(*value as i128),
        // Protobuf's JSON, and JavaScript programs, write 64-bit ids as strings.
        Data::Text(digits) => str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()),
        _ => None,
    };
    exact.ok_or_else(|| Diagnostic::new(format_args!("{} is not an integer", leaf.describe())))
}
