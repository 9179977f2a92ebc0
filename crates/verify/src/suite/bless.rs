//! Records outputs as a suite's expectations.

use std::path::Path;

use tfport::internal::Staging;
use tfport::{Error, Format, Outputs, Result};
use yaml_serde::Value;

use super::file::SuiteFile;

/// A case that names a file gets that file rewritten. The others get their outputs in the suite itself, which is then
/// written anew: only the comments at its top survive.
pub(super) fn record(path: &Path, suite: &SuiteFile, recordings: &[(usize, Outputs)]) -> Result<()> {
    let mut staging = Staging::default();
    let mut document: Option<Value> = None;
    for (index, outputs) in recordings {
        if let Some(file) = suite.cases[*index].expected_file(&suite.folder) {
            let format = Format::of(&file)?;
            staging.write_with(&file, |out| outputs.write(format, out))?;
            continue;
        }
        let mut yaml = Vec::new();
        outputs.write(Format::Yaml, &mut yaml)?;
        let mut edited = document.map_or_else(|| tfport_files::yaml::parse(&suite.text), Ok)?;
        edited["cases"][index]["expect"] = yaml_serde::from_slice(&yaml).map_err(Error::new)?;
        document = Some(edited);
    }
    if let Some(document) = document {
        let heading =
            suite.text.split_inclusive('\n').take_while(|line| line.trim().is_empty() || line.starts_with('#'));
        staging.write_bytes(path, (heading.collect::<String>() + &layout(&document)).as_bytes())?;
    }
    staging.commit().map(drop)
}

/// A key a line, with each value in flow style, so that a tensor does not take a line per element.
fn layout(document: &Value) -> String {
    let mut text = String::new();
    for (key, value) in document.as_mapping().into_iter().flatten() {
        let Some(cases) = value.as_sequence().filter(|_| key.as_str() == Some("cases")) else {
            text += &format!("{}: {}\n", key.as_str().unwrap_or_default(), flow(value));
            continue;
        };
        text += "cases:\n";
        for (position, (key, value)) in
            cases.iter().flat_map(|case| case.as_mapping().into_iter().flatten().enumerate())
        {
            text += &format!(
                "  {} {}: {}\n",
                if position == 0 { '-' } else { ' ' },
                key.as_str().unwrap_or_default(),
                flow(value)
            );
        }
    }
    text
}

fn flow(value: &Value) -> String {
    match value {
        Value::Sequence(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Mapping(pairs) => {
            format!(
                "{{{}}}",
                pairs
                    .iter()
                    .map(|(key, value)| format!("{}: {}", flow(key), flow(value)))
                    .collect::<Vec<_>>()
                    .join(", ")
            )
        }
        Value::String(text) => {
            let escape = |c: char| match c {
                '"' | '\\' => format!("\\{c}"),
                _ if c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}') => {
                    format!("\\u{:04x}", c as u32)
                }
                _ => c.to_string(),
            };
            format!("\"{}\"", text.chars().map(escape).collect::<String>())
        }
        Value::Number(number) => number.to_string(),
        Value::Bool(truth) => truth.to_string(),
        Value::Null => "null".into(),
        Value::Tagged(tagged) => format!("{} {}", tagged.tag, flow(&tagged.value)),
    }
}
