//! Writing tensors as JSON, JSON Lines and YAML.

use std::fmt::Write;

use base64::Engine;
use itertools::Itertools;
use tfport_ir::{Diagnostic, Result};
use tfport_tensor::{DType, Tensor};

use crate::Data;
use crate::data::BASE64;

/// How NaN, infinity and its negative are spelt.
type NonFinite = [&'static str; 3];
pub(crate) const JSON: NonFinite = ["NaN", "Infinity", "-Infinity"];
const YAML: NonFinite = [".nan", ".inf", "-.inf"];

pub(crate) fn json(tensors: &[(String, Tensor)]) -> String {
    format!("{{{}\n}}\n", tensors.iter().map(|(name, tensor)| format!("\n  {}", pair(name, tensor, JSON))).join(","))
}

pub(crate) fn yaml(tensors: &[(String, Tensor)]) -> String {
    if tensors.is_empty() {
        "{}\n".into()
    } else {
        tensors.iter().map(|(name, t)| pair(name, t, YAML) + "\n").collect()
    }
}

/// Each line repeats the scalars.
pub(crate) fn json_lines(tensors: &[(String, Tensor)]) -> Result<String> {
    let batched = || tensors.iter().filter_map(|(name, tensor)| Some((name, *tensor.shape().first()?)));
    if !batched().map(|(_, rows)| rows).all_equal() {
        let rows = batched().map(|(name, rows)| format!("`{name}` has {rows}")).join(", ");
        return Err(Diagnostic::new(format_args!("JSON Lines needs one row per example, but {rows}"))
            .with_help("write .json or .npz"));
    }
    let line = |row: usize| {
        let example = |tensor: &Tensor| match tensor.shape() {
            [] => tensor.clone(),
            [_, rest @ ..] => tensor.window(row * rest.iter().product::<usize>(), rest),
        };
        format!("{{{}}}\n", tensors.iter().map(|(name, tensor)| pair(name, &example(tensor), JSON)).join(", "))
    };
    Ok((0..batched().next().map_or(1, |(_, rows)| rows)).map(line).collect())
}

fn pair(name: &str, tensor: &Tensor, words: NonFinite) -> String {
    let mut out = String::new();
    quote(name, &mut out);
    out.push_str(": ");
    nested(tensor, tensor.shape(), &mut 0, words, &mut out);
    out
}

fn nested(tensor: &Tensor, shape: &[usize], next: &mut usize, words: NonFinite, out: &mut String) {
    let Some((&size, rest)) = shape.split_first() else {
        element(tensor, *next, words, out);
        return *next += 1;
    };
    out.push('[');
    for index in 0..size {
        out.push_str(if index == 0 { "" } else { ", " });
        nested(tensor, rest, next, words, out);
    }
    out.push(']');
}

pub(crate) fn element(tensor: &Tensor, index: usize, words: NonFinite, out: &mut String) {
    let start = out.len();
    let _ = match tensor.dtype() {
        DType::String => return string(tensor.element_bytes(index), out),
        DType::F32 => tensor.as_slice::<f32>().map(|all| write!(out, "{:?}", all[index])),
        DType::F64 => tensor.as_slice::<f64>().map(|all| write!(out, "{:?}", all[index])),
        _ => Ok(out.write_str(&tensor.describe_element(index))),
    };
    respell(start, words, out);
}

/// Replaces Rust's word for a number that is not finite, if that is what `out` has from `start` on.
fn respell(start: usize, words: NonFinite, out: &mut String) {
    if let Some(kind) = ["NaN", "inf", "-inf"].iter().position(|word| *word == &out[start..]) {
        out.replace_range(start.., words[kind]);
    }
}

fn string(bytes: &[u8], out: &mut String) {
    match str::from_utf8(bytes) {
        Ok(text) => quote(text, out),
        Err(_) => out.extend(["{\"b64\": \"", &BASE64.encode(bytes), "\"}"]),
    }
}

impl Data {
    /// Appends the value as [`Data::from_json`] reads it.
    pub fn write_json(&self, out: &mut String) {
        let start = out.len();
        match self {
            Self::Text(bytes) => string(bytes, out),
            Self::List(items) => {
                out.push('[');
                for (position, item) in items.iter().enumerate() {
                    out.push_str(if position == 0 { "" } else { ", " });
                    item.write_json(out);
                }
                out.push(']');
            }
            Self::Map(pairs) => {
                out.push('{');
                for (position, (key, value)) in pairs.iter().enumerate() {
                    out.push_str(if position == 0 { "" } else { ", " });
                    quote(key, out);
                    out.push_str(": ");
                    value.write_json(out);
                }
                out.push('}');
            }
            Self::Null | Self::Bool(_) | Self::Integer(_) | Self::Float(_) => {
                out.push_str(&self.describe());
                respell(start, JSON, out);
            }
        }
    }
}

/// A string that JSON and YAML read alike, and that cannot steer a terminal.
fn quote(text: &str, out: &mut String) {
    out.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            '\n' => out.push_str("\\n"),
            '\t' => out.push_str("\\t"),
            '\0'..' '
            | '\x7f'..='\u{9f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}' => {
                let _ = write!(out, "\\u{:04x}", u32::from(c));
            }
            _ => out.push(c),
        }
    }
    out.push('"');
}
