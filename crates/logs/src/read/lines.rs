//! JSON Lines, and the elements of one long JSON array.

use std::io::BufRead;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_feed::{Data, UNNAMED};
use tfport_ir::{Diagnostic, Result, bail, ensure};

use super::Input;
use crate::cells::Cells;

fn ends_line(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// The lines that are not blank.
pub(super) fn of(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(ends_line).filter(|line| !line.trim_ascii().is_empty())
}

fn pairs(line: &[u8]) -> Result<Vec<(String, Data)>> {
    let text = str::from_utf8(line).map_err(|error| Diagnostic::new(format_args!("it is not UTF-8 text ({error})")))?;
    Ok(match Data::from_json(text)? {
        Data::Map(pairs) => pairs,
        value => vec![(UNNAMED.into(), value)],
    })
}

pub(super) fn is_value(line: &[u8]) -> bool {
    pairs(line).is_ok()
}

/// Whether this is a request to TF Serving, which holds rows and is not one.
pub(super) fn is_request(line: &[u8]) -> bool {
    let holds_rows = |(key, value): &(String, Data)| match value {
        Data::List(items) => ["instances", "examples"].contains(&&**key) && matches!(items[..], [Data::Map(_), ..]),
        value => key == "inputs" && matches!(value, Data::Map(_)),
    };
    pairs(line).is_ok_and(|pairs| pairs.iter().any(holds_rows))
}

pub(super) fn columns(head: &[u8]) -> Result<Vec<String>> {
    if let Some(first) = of(head).next() {
        pairs(first).map_err(|error| error.context("the first line"))?;
    }
    Ok(of(head).flat_map(pairs).flatten().map(|(name, _)| name).unique().collect())
}

/// A key that a row lacks is null there.
pub(super) fn decode<'a>(
    lines: impl ExactSizeIterator<Item = &'a [u8]>,
    wanted: &[String],
) -> Result<Vec<(String, Cells)>> {
    let places: FxHashMap<&str, usize> = wanted.iter().map(String::as_str).zip(0..).collect();
    let mut columns = vec![vec![Data::Null; lines.len()]; wanted.len()];
    for (row, line) in lines.enumerate() {
        for (name, value) in pairs(line)? {
            if let Some(&place) = places.get(&*name) {
                let earlier = std::mem::replace(&mut columns[place][row], value);
                ensure!(earlier == Data::Null, "`{name}` is given twice");
            }
        }
    }
    Ok(wanted.iter().cloned().zip(columns.into_iter().map(Cells::parsed)).collect())
}

/// Lines end in LF, CRLF or CR.
pub(super) fn lines(mut input: Input) -> impl FnMut(&mut Vec<u8>) -> Result<Option<u64>> {
    let mut number = 1;
    let mut follows_return = false;
    move |line| loop {
        let buffer = input.fill_buf().map_err(Diagnostic::new)?;
        let is_at_end = buffer.is_empty();
        let length = buffer.iter().position(ends_line).unwrap_or(buffer.len());
        let ending = buffer.get(length).copied();
        line.extend_from_slice(&buffer[..length]);
        input.consume(length + usize::from(ending.is_some()));
        if ending.is_none() && !is_at_end {
            continue;
        }
        let own_number = number;
        number += u64::from(!(follows_return && line.is_empty() && ending == Some(b'\n')));
        follows_return = ending == Some(b'\r');
        if !line.trim_ascii().is_empty() {
            return Ok(Some(own_number));
        }
        if is_at_end {
            return Ok(None);
        }
        line.clear();
    }
}

/// Gives each element on one line. Only strings and brackets are followed here; the elements are parsed later.
pub(super) fn elements(input: Input) -> impl FnMut(&mut Vec<u8>) -> Result<Option<u64>> {
    let mut bytes = std::io::Read::bytes(input);
    let mut number = 0;
    let mut depth = 0usize;
    move |element| {
        let mut in_string = false;
        let mut is_escaped = false;
        for byte in bytes.by_ref() {
            let byte = byte.map_err(Diagnostic::new)?;
            let was_inside = depth > 0;
            match byte {
                _ if is_escaped => is_escaped = false,
                b'\\' => is_escaped = in_string,
                b'"' => in_string = !in_string,
                _ if in_string => {}
                b'[' | b'{' => depth += 1,
                b']' | b'}' => depth = depth.saturating_sub(1),
                _ => {}
            }
            if !was_inside {
                ensure!(byte == b'[' || byte.is_ascii_whitespace(), "there is text after the array");
            } else if depth > 0 && (in_string || depth > 1 || byte != b',') {
                element.push(if ends_line(&byte) { b' ' } else { byte });
            } else if !element.trim_ascii().is_empty() {
                number += 1;
                return Ok(Some(number));
            }
        }
        if depth > 0 {
            bail!("the array is cut short");
        }
        Ok(None)
    }
}
