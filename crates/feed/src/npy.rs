//! NumPy's format for one array.

use bytes::Bytes;
use itertools::Itertools;
use tfport_ir::{Diagnostic, Result, bail, ensure};
use tfport_tensor::{DType, Strings, Tensor, element_count};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";

const CODES: [(&str, DType); 12] = {
    use DType::*;
    [
        ("f2", F16),
        ("f4", F32),
        ("f8", F64),
        ("i1", I8),
        ("i2", I16),
        ("i4", I32),
        ("i8", I64),
        ("u1", U8),
        ("u2", U16),
        ("u4", U32),
        ("u8", U64),
        ("b1", Bool),
    ]
};

struct Header<'a> {
    big_endian: bool,
    /// Such as `f4` or `U12`.
    code: &'a str,
    fortran_order: bool,
    shape: Vec<usize>,
}

/// The header is a Python dictionary with three known keys.
fn parse_header(text: &str) -> Option<Header<'_>> {
    let value = |key: &str| Some(text.split_once(key)?.1.split_once(':')?.1.trim_start());
    let descr = value("descr")?.strip_prefix(['\'', '"'])?.split(['\'', '"']).next()?;
    let sizes = value("shape")?.strip_prefix('(')?.split_once(')')?.0.split(',').map(str::trim);
    Some(Header {
        big_endian: descr.starts_with('>'),
        code: descr.trim_start_matches(['<', '>', '|', '=']),
        fortran_order: value("fortran_order")?.starts_with("True"),
        shape: sizes.filter(|s| !s.is_empty()).map(|s| s.trim_end_matches('L').parse().ok()).collect::<Option<_>>()?,
    })
}

fn split_header(bytes: &[u8]) -> Option<(Header<'_>, usize)> {
    let (start, length) = match *bytes.strip_prefix(MAGIC)? {
        [1, _, a, b, ..] => (10, u16::from_le_bytes([a, b]).into()),
        [2 | 3, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        _ => return None,
    };
    Some((parse_header(str::from_utf8(bytes.get(start..)?.get(..length)?).ok()?)?, start + length))
}

pub(crate) fn read(bytes: Bytes) -> Result<Tensor> {
    let Some((header, start)) = split_header(&bytes) else { bail!("this is not a plain NumPy array") };
    let (dtype, width, unit) = element_layout(header.code)?;
    let (count, mut data) = (element_count(&header.shape)?, bytes.slice(start..));
    // A string takes memory even where it takes no room in the file.
    let fills = count.checked_mul(width) == Some(data.len()) && (width > 0 || count <= 1 << 20);
    ensure!(fills, "{} bytes do not fill an array of shape {:?}", data.len(), header.shape);
    if header.big_endian && unit > 1 {
        data = data.chunks_exact(unit).flat_map(|word| word.iter().rev()).copied().collect();
    }
    if header.fortran_order && !data.is_empty() {
        data = row_major(&data, &header.shape, width).into();
    }
    if dtype != DType::String {
        return Ok(Tensor::from_bytes(dtype, &header.shape, data)?);
    }
    let strings = (0..count).map(|index| string(&data[index * width..][..width], unit));
    Ok(Tensor::from_strings(&header.shape, strings.collect::<Result<Strings>>()?)?)
}

/// The type, the bytes of an element, and the bytes of the words that have a byte order.
fn element_layout(code: &str) -> Result<(DType, usize, usize)> {
    if let Some(&(_, dtype)) = CODES.iter().find(|(known, _)| *known == code) {
        let width = dtype.width().unwrap_or(1);
        return Ok((dtype, width, width));
    }
    match code.split_at_checked(1).map(|(kind, length)| (kind, length.parse::<u32>())) {
        Some(("S", Ok(length))) => Ok((DType::String, length as usize, 1)),
        Some(("U", Ok(length))) => Ok((DType::String, length as usize * 4, 4)),
        Some(("O", _)) => Err(Diagnostic::new("the array holds pickled Python objects")
            .with_help("save strings with `.astype(bytes)` or `.astype(str)`")),
        _ => bail!("arrays of type {code:?} are not supported"),
    }
}

/// NumPy pads strings with zeros.
fn string(padded: &[u8], unit: usize) -> Result<Vec<u8>> {
    let length = padded.iter().rposition(|&byte| byte != 0).map_or(0, |last| (last + 1).next_multiple_of(unit));
    if unit == 1 {
        return Ok(padded[..length].to_vec());
    }
    let text: Option<String> =
        padded[..length].as_chunks().0.iter().map(|&c| char::from_u32(u32::from_le_bytes(c))).collect();
    text.map(String::into_bytes).ok_or_else(|| Diagnostic::new("a string is not valid Unicode"))
}

fn row_major(data: &[u8], shape: &[usize], width: usize) -> Vec<u8> {
    let mut out = Vec::with_capacity(data.len());
    for mut rest in 0..data.len() / width {
        let mut source = 0;
        for &size in shape.iter().rev() {
            (source, rest) = (source * size + rest % size, rest / size);
        }
        out.extend_from_slice(&data[source * width..][..width]);
    }
    out
}

pub(crate) fn write(tensor: &Tensor) -> Result<Vec<u8>> {
    if let Some((code, _)) = CODES.iter().find(|(_, dtype)| *dtype == tensor.dtype()) {
        return Ok([&header(code, tensor.shape()), tensor.bytes()].concat());
    }
    if tensor.dtype() == DType::BF16 {
        // NumPy has no bfloat16, and float32 holds every one exactly.
        return write(&Tensor::from_f64s(DType::F32, tensor.shape(), &tensor.to_f64s()?)?);
    }
    let strings = tensor.as_strings()?;
    if strings.iter().any(|string| string.last() == Some(&0)) {
        return Err(Diagnostic::new("NumPy cannot hold a string that ends in a zero byte").with_help("write JSON"));
    }
    let width = strings.iter().map(<[u8]>::len).max().unwrap_or(0).max(1);
    let mut out = header(&format!("S{width}"), tensor.shape());
    strings.iter().for_each(|string| out.extend(string.iter().copied().pad_using(width, |_| 0)));
    Ok(out)
}

pub(crate) fn write_complex(parts: &Tensor) -> Result<Vec<u8>> {
    match (parts.dtype(), parts.shape()) {
        (DType::F32, [shape @ .., 2]) => Ok([&header("c8", shape), parts.bytes()].concat()),
        (DType::F64, [shape @ .., 2]) => Ok([&header("c16", shape), parts.bytes()].concat()),
        _ => Err(Diagnostic::new("a complex number has two parts of float32 or float64")),
    }
}

fn header(code: &str, shape: &[usize]) -> Vec<u8> {
    let sizes = shape.iter().map(|size| format!("{size},")).join(" ");
    let text = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({sizes}), }}");
    let length = (text.len() + 11).next_multiple_of(64) - 10;
    [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), format!("{text:0$}\n", length - 1).as_bytes()].concat()
}
