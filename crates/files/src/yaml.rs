//! YAML as PyYAML writes it and as people share parts of it: with `!!binary` and merge keys, which serde never shows.

use serde::de::{DeserializeOwned, IgnoredAny};
use tfport_ir::{Diagnostic, Result, bail};
use yaml_serde::{Mapping, Value};

/// What `!!` is redefined as. The parser drops standard tags, but passes on local ones.
const STANDARD: &str = "!standard:";

/// Parses one document. A `!!binary` string reads as `{b64: …}`.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    if !text.contains("!!binary") && !text.contains("<<") {
        // Without a tree in between, an error has its line.
        return yaml_serde::from_str(text).map_err(Diagnostic::new);
    }
    // The directive moves the lines, so mistakes are looked for without it.
    yaml_serde::from_str::<IgnoredAny>(text).map_err(Diagnostic::new)?;
    let first = text.lines().map(str::trim_end).find(|line| !line.is_empty() && !line.trim_start().starts_with('#'));
    let has_start = first.is_some_and(|line| line.starts_with('%') || line.split(' ').next() == Some("---"));
    let tagged = format!("%TAG !! {STANDARD}\n{}{text}", if has_start { "" } else { "---\n" });
    let tree = yaml_serde::from_str(&tagged).map_err(Diagnostic::new)?;
    yaml_serde::from_value(plain(tree)?).map_err(Diagnostic::new)
}

/// `value` without tags and merge keys.
fn plain(value: Value) -> Result<Value> {
    Ok(match value {
        Value::Sequence(items) => Value::Sequence(items.into_iter().map(plain).collect::<Result<_>>()?),
        Value::Mapping(pairs) => Value::Mapping(merged(pairs)?),
        Value::Tagged(tagged) => match tagged.tag.to_string().strip_prefix(STANDARD) {
            Some("binary") => {
                let digits: String = as_text(tagged.value)?.split_whitespace().collect();
                Value::Mapping(Mapping::from_iter([("b64".into(), digits.into())]))
            }
            Some("str") => as_text(tagged.value)?.into(),
            Some("int" | "float" | "bool" | "null") => {
                yaml_serde::from_str(&as_text(tagged.value)?).map_err(Diagnostic::new)?
            }
            Some(_) => plain(tagged.value)?,
            None => bail!("the tag {} is not known", tagged.tag),
        },
        scalar => scalar,
    })
}

/// A mapping's own keys win over merged ones, and an earlier merged mapping over a later one.
fn merged(pairs: Mapping) -> Result<Mapping> {
    let mut own = Mapping::new();
    for (key, value) in pairs {
        own.insert(as_text(plain(key)?)?.into(), plain(value)?);
    }
    let bases = match own.shift_remove("<<") {
        Some(Value::Sequence(bases)) => bases,
        base => Vec::from_iter(base),
    };
    for base in bases {
        let Value::Mapping(base) = base else { bail!("`<<` merges a mapping, or a list of mappings") };
        for (key, value) in base {
            own.entry(key).or_insert(value);
        }
    }
    Ok(own)
}

fn as_text(scalar: Value) -> Result<String> {
    Ok(match scalar {
        Value::String(text) => text,
        Value::Number(number) => number.to_string(),
        Value::Bool(truth) => truth.to_string(),
        Value::Null => String::new(),
        _ => bail!("a list or a mapping stands where text should"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reads_as(text: &str, expected: &str) {
        assert_eq!(parse::<Value>(text).unwrap(), parse::<Value>(expected).unwrap());
    }

    #[test]
    fn binary_strings_are_found_only_where_they_are_tags() {
        reads_as("x:\n- !!binary |\n  ZHJh\n  bWE=\n- !!str 7", "x: [{b64: ZHJhbWE=}, '7']");
        reads_as("# note\n%YAML 1.1\n---\n[!!binary AA==, !!float '1.5']", "[{b64: AA==}, 1.5]");
        assert_eq!(parse::<Vec<String>>("--- ['a !!binary b']").unwrap(), ["a !!binary b"]);
    }

    #[test]
    fn merges_chain_and_own_keys_win() {
        reads_as(
            "[&a {x: 1, y: 1}, &b {<<: *a, y: 2}, {z: 3, <<: [*b, {x: 4, w: 4}]}]",
            "[{x: 1, y: 1}, {x: 1, y: 2}, {x: 1, y: 2, z: 3, w: 4}]",
        );
    }
}
