//! Records outputs as a suite's expectations.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use tfport_feed::Format;
use tfport_files::yaml;
use tfport_model::{Error, Outputs, Result};
use tfport_staging::Staging;
use yaml_serde::Value;

use super::edit::Layout;
use super::file::SuiteFile;

/// The outputs to record, by the position of their case.
pub(super) type Recordings = BTreeMap<usize, Outputs>;

/// The cases whose file of expected outputs cannot be written without spoiling another case.
pub(super) fn conflicts(suite: &SuiteFile, recordings: &Recordings) -> Vec<(usize, Error)> {
    let real = |path: PathBuf| path.canonicalize().or_else(|_| std::path::absolute(&path)).unwrap_or(path);
    let files = suite.cases.iter().map(|case| case.expected_file(&suite.folder).map(real)).collect_vec();
    let feeds = suite.cases.iter().filter_map(|case| case.feed_file(&suite.folder).map(real)).collect_vec();
    let conflict = |(&index, outputs): (&usize, &Outputs)| {
        let file = files[index].as_ref()?;
        let wants_others = |other: usize| {
            files[other].as_ref() == Some(file) && other != index && recordings.get(&other) != Some(outputs)
        };
        let problem = match (0..files.len()).find(|&other| wants_others(other)) {
            _ if feeds.contains(file) => "this is also a feed, so it is not written over".into(),
            Some(other) => format!("case {} expects this file too, so it is not written over", other + 1),
            None => return None,
        };
        Some((index, Error::file(file, problem).with_help("give this case's `expect` a file of its own")))
    };
    recordings.iter().filter_map(conflict).collect()
}

/// A case that names a file gets that file rewritten. The others get their outputs in the suite itself.
pub(super) fn record(
    path: &Path,
    suite: &SuiteFile,
    recordings: &Recordings,
    model_files: impl Iterator<Item = PathBuf>,
) -> Result<()> {
    let feeds = suite.cases.iter().filter_map(|case| case.feed_file(&suite.folder));
    let mut staging = Staging::sparing(feeds.chain(model_files));
    let mut files = BTreeMap::new();
    let mut inline = BTreeMap::new();
    for (&index, outputs) in recordings {
        match suite.cases[index].expected_file(&suite.folder) {
            Some(file) => _ = files.insert(file, outputs),
            None => _ = inline.insert(index, as_yaml(outputs)?),
        }
    }
    for (file, outputs) in files {
        if file.canonicalize().ok() == path.canonicalize().ok() {
            return Err(Error::file(path, "a case names the suite itself as its `expect`"));
        }
        let format = Format::of(&file)?;
        staging.write_with(&file, |out| outputs.write(format, out))?;
    }
    if !inline.is_empty() {
        let text = with_expectations(&suite.text, inline).map_err(|error| error.context(path.display()))?;
        let earlier = std::fs::read(path).map_err(|error| Error::file(path, error))?;
        staging.write_bytes(path, &encoded_like(&earlier, &text))?;
    }
    staging.commit().map(drop)
}

fn as_yaml(outputs: &Outputs) -> Result<Value> {
    let mut text = Vec::new();
    outputs.write(Format::Yaml, &mut text)?;
    yaml::parse(&String::from_utf8_lossy(&text))
}

/// `text` with a new `expect` in some cases. Another case that shares one of those through an anchor gets its old one
/// spelt out, so that it means what it did.
fn with_expectations(text: &str, mut expectations: BTreeMap<usize, Value>) -> Result<String> {
    let layout = Layout::of(text)?;
    let mut wanted = meaning(text)?;
    for (&index, expect) in &expectations {
        wanted["cases"][index]["expect"] = expect.clone();
    }
    loop {
        let edited = layout.with_expect(expectations.iter().map(|(&index, expect)| (index, flow(expect))));
        let found = meaning(&edited).ok();
        if found.as_ref() == Some(&wanted) {
            return Ok(edited);
        }
        let is_spoilt = |&index: &usize| match &found {
            Some(found) => found["cases"][index]["expect"] != wanted["cases"][index]["expect"],
            None => layout.expect_has_alias(index),
        };
        let spoilt = (0..layout.case_count()).filter(|index| !expectations.contains_key(index)).filter(is_spoilt);
        let spoilt = spoilt.collect_vec();
        if spoilt.is_empty() {
            return Err(Error::new("the outputs cannot be recorded without changing another part of the suite")
                .with_help("let `expect` name a file, such as `expect: scores.npz`, and share nothing of it"));
        }
        expectations.extend(spoilt.into_iter().map(|index| (index, wanted["cases"][index]["expect"].clone())));
    }
}

/// The suite without its anchors, and with an `expect` in each case, if only a null one.
fn meaning(text: &str) -> Result<Value> {
    let mut suite: Value = yaml::parse(text)?;
    let cases = suite.get_mut("cases").and_then(Value::as_sequence_mut).into_iter().flatten();
    for case in cases.filter_map(Value::as_mapping_mut) {
        case.entry("expect".into()).or_insert(Value::Null);
    }
    Ok(suite)
}

/// Keeps a file's byte-order mark, and the encoding that it stands for.
fn encoded_like(earlier: &[u8], text: &str) -> Vec<u8> {
    let marked = format!("\u{feff}{text}");
    match earlier {
        [0xff, 0xfe, ..] => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [0xfe, 0xff, ..] => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        [0xef, 0xbb, 0xbf, ..] => marked.into_bytes(),
        _ => text.into(),
    }
}

/// On one line, so that a tensor does not take a line per element.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn first_case_blessed(cases: &str, expected: &str) {
        let expectations = BTreeMap::from([(0, yaml::parse("{y: [2]}").unwrap())]);
        let edited = with_expectations(&format!("cases: # é\n{cases}"), expectations).unwrap();
        assert_eq!(edited, format!("cases: # é\n{}", expected.replace("NEW", r#"{"y": [2]}"#)));
    }

    #[test]
    fn only_the_expectation_changes() {
        first_case_blessed("- {name: 'a' } # b\n# c\n", "- {name: 'a', expect: NEW } # b\n# c\n");
        first_case_blessed("- {}", "- {expect: NEW}");
        first_case_blessed("- {expect: {y: [1]}, name: a}", "- {expect: NEW, name: a}");
        first_case_blessed("- feed:\n    x: [1] # a\n\n# b\n", "- feed:\n    x: [1] # a\n  expect: NEW\n\n# b\n");
        first_case_blessed("- &a\n  x:\n  - [1]\n", "- &a\n  x:\n  - [1]\n  expect: NEW\n");
        first_case_blessed("- x:\n    - {a: 1}\n", "- x:\n    - {a: 1}\n  expect: NEW\n");
        first_case_blessed("- name: a\r\n", "- name: a\r\n  expect: NEW\r\n");
        first_case_blessed("- name: |\n    a\n- {}\n", "- name: |\n    a\n  expect: NEW\n- {}\n");
        first_case_blessed("- expect: # a\n  name: b\n", "- expect: NEW # a\n  name: b\n");
    }

    #[test]
    fn comments_inside_the_old_expectation_stay() {
        first_case_blessed(
            "- expect:\n    y: # a\n    - '# no' # b\n    - 1 # c\n",
            "- expect:\n    # a\n    # b\n    NEW # c\n",
        );
    }

    #[test]
    fn cases_that_share_the_expectation_keep_the_old_one() {
        let old = r#"{"y": [1]}"#;
        first_case_blessed("- expect: &e {y: [1]}\n- expect: *e\n", &format!("- expect: &e NEW\n- expect: {old}\n"));
        first_case_blessed("- expect: {y: &v [1]}\n- expect: {y: *v}", &format!("- expect: NEW\n- expect: {old}"));
        first_case_blessed(
            "- &a {name: a}\n- {<<: *a, error: bad}\n- *a\n",
            "- &a {name: a, expect: NEW}\n- {<<: *a, error: bad, expect: null}\n- {<<: *a, expect: null}\n",
        );
    }
}
