//! Numbers as text and back, as C's `printf` and TensorFlow's parsers have them.

use tfport_ir::op::NumberFormat;
use tfport_tensor::{DType, Strings, Tensor};

use crate::error::{KernelError, Result, bail, ensure};
use crate::memory::Memory;

pub(super) fn format(memory: &mut Memory, x: &Tensor, format: NumberFormat) -> Result<Tensor> {
    const LONGEST: usize = 1 << 15;
    ensure!(
        format.width.max(format.precision).unwrap_or(0) <= LONGEST,
        "a number's width or precision is at most {LONGEST}"
    );
    let mut strings = Strings::new();
    let mut push = |text: &[u8]| memory.push_string(&mut strings, text);
    let is_plain = format.width.is_none() && format.fill.is_none() && !format.shortest && !format.scientific;
    let decimals = format.precision.unwrap_or(6);
    let mut buffer = [0; LONGEST_DECIMAL];
    match x.dtype() {
        DType::Bool => x.as_slice::<bool>()?.iter().try_for_each(|&flag| push(if flag { b"true" } else { b"false" })),
        DType::U64 => {
            x.as_slice::<u64>()?.iter().try_for_each(|value| push(padded(value.to_string(), false, format).as_bytes()))
        }
        dtype if dtype.is_integer() => x.to_i64s()?.into_iter().try_for_each(|value| match is_plain {
            true => push(decimal(value.unsigned_abs(), 0, value < 0, &mut buffer)),
            false => push(padded(value.to_string(), !dtype.is_unsigned(), format).as_bytes()),
        }),
        dtype => x.to_f64s()?.into_iter().try_for_each(|value| {
            // A float32 times such a power of ten is exact in float64, so it rounds as `printf` would round it.
            if is_plain && dtype == DType::F32 && decimals <= 9 && value.abs() < 1e9 {
                let units = (value.abs() * f64::from(10u32.pow(decimals as u32))).round_ties_even();
                return push(decimal(units as u64, decimals, value.is_sign_negative(), &mut buffer));
            }
            push(padded(float(value, format), true, format).as_bytes())
        }),
    }?;
    Ok(Tensor::from_strings(x.shape(), strings)?)
}

/// A sign, twenty digits and a point.
const LONGEST_DECIMAL: usize = 22;

/// `units`, with a point in front of its last `decimals` digits.
fn decimal(mut units: u64, decimals: usize, is_negative: bool, buffer: &mut [u8; LONGEST_DECIMAL]) -> &[u8] {
    let mut start = buffer.len();
    let mut prepend = |byte: u8| {
        start -= 1;
        buffer[start] = byte;
    };
    let mut digits = 0;
    while units > 0 || digits <= decimals {
        prepend(b'0' + (units % 10) as u8);
        units /= 10;
        digits += 1;
        if digits == decimals {
            prepend(b'.');
        }
    }
    if is_negative {
        prepend(b'-');
    }
    &buffer[start..]
}

/// `%f`, `%e` or `%g`.
fn float(value: f64, format: NumberFormat) -> String {
    if !value.is_finite() {
        return if value.is_nan() { "nan".into() } else { value.to_string() };
    }
    let (precision, keep_point) = (format.precision.unwrap_or(6), format.fill == Some(b'#'));
    let scientific = |decimals: usize| {
        let text = format!("{value:.decimals$e}");
        let (digits, exponent) = text.split_once('e').unwrap_or((&text, "0"));
        (digits.to_owned(), exponent.parse::<i64>().unwrap_or(0))
    };
    let significant = precision.max(1) as i64;
    let (mut digits, exponent) =
        match (format.shortest.then(|| scientific(significant as usize - 1)), format.scientific) {
            (Some((_, exponent)), _) if (-4..significant).contains(&exponent) => {
                (format!("{value:.*}", (significant - 1 - exponent) as usize), None)
            }
            (Some((digits, exponent)), _) => (digits, Some(exponent)),
            (None, true) => (scientific(precision).0, Some(scientific(precision).1)),
            (None, false) => (format!("{value:.precision$}"), None),
        };
    if format.shortest && !keep_point && digits.contains('.') {
        digits.truncate(digits.trim_end_matches('0').trim_end_matches('.').len());
    } else if keep_point && !digits.contains('.') {
        digits.push('.');
    }
    exponent.map_or_else(|| digits.clone(), |exponent| format!("{digits}e{exponent:+03}"))
}

fn padded(mut text: String, signed: bool, format: NumberFormat) -> String {
    if let (Some(sign @ (b'+' | b' ')), true) = (format.fill, signed && !text.starts_with('-')) {
        text.insert(0, sign.into());
    }
    let missing = format.width.unwrap_or(0).saturating_sub(text.len());
    match format.fill {
        Some(b'-') => text.push_str(&" ".repeat(missing)),
        Some(b'0') if !text.contains('n') => text.insert_str(usize::from(text.starts_with('-')), &"0".repeat(missing)),
        _ => text.insert_str(0, &" ".repeat(missing)),
    }
    text
}

/// Whitespace as C's `isspace` has it, which unlike Rust's includes the vertical tab.
pub(super) fn is_space(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || *byte == 0x0b
}

pub(super) fn strip(text: &[u8]) -> &[u8] {
    let text = &text[text.iter().take_while(|byte| is_space(byte)).count()..];
    &text[..text.len() - text.iter().rev().take_while(|byte| is_space(byte)).count()]
}

pub(super) fn parse(memory: &mut Memory, x: &Tensor, dtype: DType) -> Result<Tensor> {
    fn all<T: tfport_tensor::Element + bytemuck::Pod>(
        memory: &mut Memory,
        x: &Tensor,
        parse: fn(&str) -> Option<T>,
    ) -> Result<Tensor> {
        memory.filled(x.shape(), |out| {
            for (at, (out, text)) in out.iter_mut().zip(x.as_strings()?.iter()).enumerate() {
                let Some(number) = str::from_utf8(strip(text)).ok().and_then(parse) else {
                    bail!(
                        "the string {} at position {at} is not a number of type {}",
                        x.describe_element(at),
                        T::DTYPE
                    );
                };
                *out = number;
            }
            Ok(())
        })
    }
    match dtype {
        DType::F32 => all(memory, x, |text| text.parse().ok().or_else(|| hexadecimal(text).map(|value| value as f32))),
        DType::F64 => all(memory, x, |text| text.parse().ok().or_else(|| hexadecimal(text))),
        DType::I32 => all::<i32>(memory, x, |text| text.parse().ok()),
        DType::I64 => all::<i64>(memory, x, |text| text.parse().ok()),
        DType::U32 => all::<u32>(memory, x, |text| text.parse().ok()),
        DType::U64 => all::<u64>(memory, x, |text| text.parse().ok()),
        _ => Err(KernelError::WrongType(dtype)),
    }
}

fn hexadecimal(text: &str) -> Option<f64> {
    let (sign, text) = text.strip_prefix('-').map_or((1.0, text), |rest| (-1.0, rest));
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).filter(|digits| !digits.starts_with('+'))?;
    Some(sign * u64::from_str_radix(digits, 16).ok()? as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_way_to_decimals_gives_what_the_long_way_does() {
        let mut random = fastrand::Rng::with_seed(6);
        let mut values = vec![0.0, -0.0, 0.5, 1.5, 0.125, -1e-9, 999_999_940.0, f32::NAN];
        values.extend((0..2000).map(|_| (random.f32() - 0.5) * 10f32.powi(random.i32(-8..11))));
        for precision in [None, Some(0), Some(2), Some(9)] {
            let plain = NumberFormat { precision, width: None, fill: None, shortest: false, scientific: false };
            let texts = format(&mut Memory::new(usize::MAX), &Tensor::vector(values.clone()), plain).unwrap();
            for (text, &value) in texts.as_strings().unwrap().iter().zip(&values) {
                assert_eq!(str::from_utf8(text).unwrap(), float(value.into(), plain));
            }
        }
    }
}
