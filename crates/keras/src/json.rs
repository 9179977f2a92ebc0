//! JSON as Python and Keras write it.

use serde_json::{Value as Json, json};
use tfport_ir::{Diagnostic, Result};

/// What Python writes bare, though JSON has no such numbers. They become text.
const NOT_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// Parses a config, and takes tuples, shapes and bytes out of the objects that Keras wraps them in.
pub fn parse(bytes: &[u8]) -> Result<Json> {
    let invalid = |error| Diagnostic::new(format_args!("its JSON cannot be read ({error})"));
    let mut parsed = serde_json::from_slice(&quote_not_finite(bytes)).map_err(invalid)?;
    unwrap(&mut parsed);
    Ok(parsed)
}

fn quote_not_finite(mut rest: &[u8]) -> Vec<u8> {
    let mut quoted = Vec::with_capacity(rest.len());
    let mut is_in_text = false;
    while let [first, ..] = rest {
        let may_be_word = !is_in_text && matches!(first, b'N' | b'I' | b'-');
        if may_be_word && let Some(word) = NOT_FINITE.iter().find(|word| rest.starts_with(word.as_bytes())) {
            quoted.extend(format!("\"{word}\"").bytes());
            rest = &rest[word.len()..];
            continue;
        }
        is_in_text ^= *first == b'"';
        let length = if *first == b'\\' { rest.len().min(2) } else { 1 };
        quoted.extend(&rest[..length]);
        rest = &rest[length..];
    }
    quoted
}

fn unwrap(value: &mut Json) {
    match value {
        Json::Array(items) => items.iter_mut().for_each(unwrap),
        Json::Object(fields) => fields.values_mut().for_each(unwrap),
        _ => return,
    }
    let places: &[&str] = match class_of(value) {
        "__tuple__" | "__bytes__" | "TensorShape" | "__tensor_shape__" => &["/config/value", "/items", "/config"],
        "__ellipsis__" => return *value = json!({"class_name": "__ellipsis__"}),
        _ => return,
    };
    if let Some(inner) = places.iter().find_map(|place| value.pointer_mut(place).map(Json::take)) {
        *value = inner;
    }
}

/// The class of a saved object, or nothing for any other value.
pub fn class_of(value: &Json) -> &str {
    value["class_name"].as_str().unwrap_or_default()
}

/// The contents of a saved NumPy array or tensor, or else the value itself.
pub fn contents(value: &Json) -> &Json {
    // As Keras 2.2 has it.
    if value["type"] == "ndarray" {
        return &value["value"];
    }
    if matches!(class_of(value), "__numpy__" | "__tensor__") { &value["config"]["value"] } else { value }
}

pub fn number(value: &Json) -> Option<f64> {
    match contents(value) {
        Json::String(text) if NOT_FINITE.contains(&text.as_str()) => text.parse().ok(),
        Json::Bool(flag) => Some(f64::from(*flag)),
        other => other.as_f64(),
    }
}

/// The shape and the elements of nested lists, unless those are uneven.
pub fn elements(value: &Json) -> Option<(Vec<usize>, Vec<&Json>)> {
    let mut shape = Vec::new();
    let mut level = vec![contents(value)];
    while let Some(Json::Array(first)) = level.first() {
        let rows = level.iter().map(|row| row.as_array().filter(|row| row.len() == first.len()));
        let rows: Vec<_> = rows.collect::<Option<_>>()?;
        shape.push(first.len());
        level = rows.into_iter().flatten().map(contents).collect();
    }
    Some((shape, level))
}
