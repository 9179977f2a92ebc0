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
    let mut push = |text: &str| memory.push_string(&mut strings, text.as_bytes());
    match x.dtype() {
        DType::Bool => x.as_slice::<bool>()?.iter().try_for_each(|&flag| push(if flag { "true" } else { "false" })),
        DType::U64 => x.as_slice::<u64>()?.iter().try_for_each(|value| push(&padded(value.to_string(), false, format))),
        dtype if dtype.is_integer() => {
            x.to_i64s()?.iter().try_for_each(|value| push(&padded(value.to_string(), !dtype.is_unsigned(), format)))
        }
        _ => x.to_f64s()?.into_iter().try_for_each(|value| push(&padded(float(value, format), true, format))),
    }?;
    Ok(Tensor::from_strings(x.shape(), strings)?)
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
