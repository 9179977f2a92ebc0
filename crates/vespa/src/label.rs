//! Keys as the labels of mapped dimensions.

use tfport_tensor::{DType, Tensor};

/// Opens a label that spells its key in hexadecimal.
const ESCAPE: char = '\u{fffd}';

/// Element `index` of strings or integers as a label. Integers are decimal, and strings are themselves, unless no
/// tensor literal can hold them: Vespa needs UTF-8, and has no escape for a quote.
pub(crate) fn label(keys: &Tensor, index: usize) -> String {
    if keys.dtype() != DType::String {
        return keys.describe_element(index);
    }
    let bytes = keys.element_bytes(index);
    match str::from_utf8(bytes) {
        Ok(text) if !(text.starts_with(ESCAPE) || text.contains('"') && text.contains('\'')) => text.into(),
        _ => std::iter::once(ESCAPE.to_string()).chain(bytes.iter().map(|byte| format!("{byte:02x}"))).collect(),
    }
}

/// The key itself, if only a literal keeps it from being its own label. A document's string field holds it so.
pub fn alias(key: &[u8]) -> Option<&str> {
    let has_both_quotes = key.contains(&b'"') && key.contains(&b'\'');
    has_both_quotes.then(|| str::from_utf8(key).ok())?.filter(|text| !text.starts_with(ESCAPE))
}

/// A label as a tensor literal writes it.
pub(crate) fn quoted(label: &str) -> String {
    if label.contains('"') { format!("'{label}'") } else { format!("\"{label}\"") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn different_keys_get_different_labels() {
        let keys: [&[u8]; 4] = [b"a \"b\"", b"\xff", "\u{fffd}ff".as_bytes(), b"'\""];
        let keys = Tensor::strings(&[4], keys).unwrap();
        let labels = [0, 1, 2, 3].map(|index| quoted(&label(&keys, index)));
        assert_eq!(labels, ["'a \"b\"'", "\"\u{fffd}ff\"", "\"\u{fffd}efbfbd6666\"", "\"\u{fffd}2722\""]);
        assert_eq!(label(&Tensor::scalar(i64::MIN), 0), "-9223372036854775808");
    }
}
