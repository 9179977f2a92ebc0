//! Writes `config.pbtxt`.

use std::fmt::Write;

use itertools::Itertools;
use tfport_ir::{Setting, phrase};
use tfport_model::{Error, Result, Size};
use tfport_tensor::DType;

use crate::manifest::Entry;

pub(super) struct Config {
    text: String,
    /// Whether Triton's own batcher joins requests.
    is_batched: bool,
}

/// Whether a request may leave an input out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Required,
    Optional,
}

impl Config {
    pub fn for_backend(name: &str, backend: &str, max_batch_size: u32) -> Self {
        let text = format!("name: {}\nbackend: \"{backend}\"\nmax_batch_size: {max_batch_size}\n", quoted(name));
        Self { text, is_batched: max_batch_size > 0 }
    }

    pub fn for_ensemble(name: &str) -> Self {
        Self { text: format!("name: {}\nplatform: \"ensemble\"\nmax_batch_size: 0\n", quoted(name)), is_batched: false }
    }

    pub fn input(&mut self, name: &str, entry: &Entry, need: Need) -> Result<()> {
        self.port("input", name, entry, if need == Need::Optional { "  optional: true\n" } else { "" })
    }

    pub fn output(&mut self, name: &str, entry: &Entry) -> Result<()> {
        self.port("output", name, entry, "")
    }

    fn port(&mut self, side: &str, name: &str, entry: &Entry, more: &str) -> Result<()> {
        let Some(sizes) = &entry.shape else {
            let help = match side {
                "input" => phrase!("give its shape, such as {}", Setting::Shape.with([name, "?,128"])),
                _ => phrase!("fix the inputs that it depends on with {} or {}", Setting::Set, Setting::Shape),
            };
            let problem =
                Error::new(format_args!("Triton needs the rank of {side} `{name}`, which depends on the feed"));
            return Err(problem.with_help(help));
        };
        let data_type = data_type(entry.dtype);
        let dims = dims(sizes, self.is_batched);
        _ = writeln!(self.text, "{side} {{\n  name: {}\n  data_type: {data_type}\n  {dims}\n{more}}}", quoted(name));
        Ok(())
    }

    pub fn line(&mut self, line: &str) {
        _ = writeln!(self.text, "{line}");
    }

    pub fn finish(self) -> String {
        if self.is_batched { self.text + "dynamic_batching { }\n" } else { self.text }
    }
}

/// Whether a port has one more axis in requests than in the model, since Triton has no tensor without one.
pub(super) fn gains_an_axis(entry: &Entry, is_batched: bool) -> bool {
    entry.shape.as_ref().is_some_and(|sizes| sizes.len() == usize::from(is_batched))
}

/// Triton leaves the batch axis unsaid, and takes no 0 for a size.
fn dims(sizes: &[Size], is_batched: bool) -> String {
    let size = |size: &Size| if let Size::Fixed(size @ 1..) = size { size.to_string() } else { "-1".into() };
    match &sizes[usize::from(is_batched)..] {
        [] if is_batched => "dims: [1]\n  reshape { shape: [] }".into(),
        [] => "dims: [1]".into(),
        sizes => format!("dims: [{}]", sizes.iter().map(size).join(", ")),
    }
}

fn data_type(dtype: DType) -> String {
    match dtype {
        DType::BF16 => "TYPE_BF16".into(),
        other => format!("TYPE_{}", other.name().replace("float", "fp").to_uppercase()),
    }
}

pub(super) fn quoted(text: &str) -> String {
    let escaped = |byte: u8| match byte {
        b' '..=b'~' if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", text.bytes().map(escaped).join(""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text() {
        assert_eq!(quoted("a\"} é\n"), r#""a\042} \303\251\012""#);
    }

    #[test]
    fn a_tensor_without_an_axis_gets_one() {
        assert_eq!(dims(&[Size::Unknown], true), "dims: [1]\n  reshape { shape: [] }");
        assert_eq!(dims(&[], false), "dims: [1]");
        assert_eq!(dims(&[Size::Unknown, Size::Fixed(3), Size::Fixed(0)], false), "dims: [-1, 3, -1]");
    }
}
