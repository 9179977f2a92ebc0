//! Changes the `expect` of some cases in a suite's text, and leaves every other byte as it is.

use std::ops::Range;

use itertools::Itertools;
use saphyr_parser::{Event, Parser, ScalarStyle};
use tfport_model::{Error, Result};

/// A YAML node, and the bytes that it takes without its anchor.
struct Node {
    kind: Kind,
    span: Range<usize>,
    /// A mapping's keys and values alternate.
    children: Vec<Node>,
}

#[derive(PartialEq)]
enum Kind {
    Scalar(String),
    Alias,
    /// In brackets or braces.
    Flow,
    Block,
}

impl Node {
    fn entry(&self, key: &str) -> Option<[&Self; 2]> {
        let mut entries = self.children.iter().tuples().map(|(key, value)| [key, value]);
        entries.find(|[found, _]| matches!(&found.kind, Kind::Scalar(found) if found == key))
    }

    fn leaves(&self) -> Vec<&Self> {
        if self.children.is_empty() { vec![self] } else { self.children.iter().flat_map(Self::leaves).collect() }
    }
}

/// Where the cases of a suite are in its text.
pub(super) struct Layout<'a> {
    text: &'a str,
    cases: Vec<Node>,
}

struct Edit {
    replaced: Range<usize>,
    text: String,
}

impl<'a> Layout<'a> {
    pub fn of(text: &'a str) -> Result<Self> {
        let entries = parse(text)?.into_iter().flat_map(|suite| suite.children).tuples();
        let cases = entries.filter(|(key, _)| key.kind == Kind::Scalar("cases".into()));
        Ok(Self { text, cases: cases.flat_map(|(_, cases)| cases.children).collect() })
    }

    pub fn case_count(&self) -> usize {
        self.cases.len()
    }

    pub fn expect_has_alias(&self, case: usize) -> bool {
        let expect = self.cases[case].entry("expect");
        expect.is_some_and(|[_, value]| value.leaves().iter().any(|leaf| leaf.kind == Kind::Alias))
    }

    /// The text with these values, each of one line, for the cases at these rising positions.
    pub fn with_expect(&self, values: impl Iterator<Item = (usize, String)>) -> String {
        let mut edited = String::new();
        let mut copied = 0;
        for edit in values.filter_map(|(case, value)| Some(self.edit(self.cases.get(case)?, &value))) {
            edited += &self.text[copied..edit.replaced.start.max(copied)];
            edited += &edit.text;
            copied = edit.replaced.end.max(copied);
        }
        edited + &self.text[copied..]
    }

    fn edit(&self, case: &Node, value: &str) -> Edit {
        let insert = |at: usize, text: String| Edit { replaced: at..at, text };
        if let Some([key, old]) = case.entry("expect") {
            if old.span.is_empty() {
                return insert(old.span.end, format!(" {value}"));
            }
            let line_break = self.line_break(self.column(key.span.start) + 2);
            let lines = self.comments_in(old).into_iter().chain([value]);
            return Edit { replaced: old.span.clone(), text: lines.collect_vec().join(&line_break) };
        }
        match (&case.kind, case.children.last()) {
            (Kind::Alias | Kind::Scalar(_), _) => {
                let text = format!("{{<<: {}, expect: {value}}}", &self.text[case.span.clone()]);
                Edit { replaced: case.span.clone(), text }
            }
            (Kind::Flow, Some(last)) => insert(last.span.end, format!(", expect: {value}")),
            (Kind::Flow, None) => insert(case.span.start + 1, format!("expect: {value}")),
            (Kind::Block, _) => {
                let rest = &self.text[case.span.end..];
                let line_end = case.span.end + rest.find(['\r', '\n']).unwrap_or(rest.len());
                insert(line_end, format!("{}expect: {value}", self.line_break(self.column(case.span.start))))
            }
        }
    }

    fn column(&self, at: usize) -> usize {
        self.text[..at].chars().rev().take_while(|&c| c != '\n' && c != '\r').count()
    }

    fn line_break(&self, indent: usize) -> String {
        format!("{}{}", if self.text.contains("\r\n") { "\r\n" } else { "\n" }, " ".repeat(indent))
    }

    /// A `#` between a node's scalars can only start a comment.
    fn comments_in(&self, node: &Node) -> Vec<&'a str> {
        let inner = node.leaves().into_iter().flat_map(|leaf| [leaf.span.start, leaf.span.end]);
        let bounds = [node.span.start].into_iter().chain(inner).chain([node.span.end]);
        let gaps = bounds.tuples().filter_map(|(start, end)| self.text.get(start..end));
        gaps.flat_map(|gap| gap.split(['\r', '\n'])).filter_map(|line| Some(&line[line.find('#')?..])).collect()
    }
}

/// The top node of each document.
fn parse(text: &str) -> Result<Vec<Node>> {
    // The parser counts characters.
    let offsets = text.char_indices().map(|(at, _)| at).collect_vec();
    let offset = |characters: usize| offsets.get(characters).copied().unwrap_or(text.len());
    let mut open = vec![Node { kind: Kind::Block, span: 0..0, children: Vec::new() }];
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(Error::new)?;
        let properties = match &event {
            Event::Scalar(_, _, anchor, tag) | Event::SequenceStart(anchor, tag) | Event::MappingStart(anchor, tag) => {
                usize::from(*anchor > 0) + usize::from(tag.is_some())
            }
            _ => 0,
        };
        let start = (0..properties).fold(offset(span.start.index()), |at, _| next_word(text, at));
        let end = start + text[start..offset(span.end.index()).max(start)].trim_end().len();
        let leaf = |kind, span| Node { kind, span, children: Vec::new() };
        let node = match event {
            Event::Scalar(value, ScalarStyle::Plain, ..)
                if value.is_empty() || text[start..end] != *value && value == "~" =>
            {
                // A value that is left out has its place right after the colon.
                let key_end = open.last().and_then(|parent| parent.children.last()).map_or(start, |key| key.span.end);
                let at = text[key_end..].find(':').map_or(key_end, |colon| key_end + colon + 1);
                leaf(Kind::Scalar(String::new()), at..at)
            }
            Event::Scalar(value, ScalarStyle::SingleQuoted | ScalarStyle::DoubleQuoted, ..) => {
                leaf(Kind::Scalar(value.into()), start..start + quoted_length(&text[start..]))
            }
            Event::Scalar(value, ..) => leaf(Kind::Scalar(value.into()), start..end),
            Event::Alias(_) => leaf(Kind::Alias, start..end),
            Event::SequenceStart(..) | Event::MappingStart(..) => {
                let is_flow = matches!(text.get(start..end), Some("[" | "{"));
                open.push(leaf(if is_flow { Kind::Flow } else { Kind::Block }, start..start));
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let mut node = open.pop().expect("what ends has started");
                let last_end = node.children.last().map_or(start, |last| last.span.end);
                node.span.end = if node.kind == Kind::Flow { offset(span.start.index() + 1) } else { last_end };
                node
            }
            _ => continue,
        };
        open.last_mut().expect("the stream is open").children.push(node);
    }
    Ok(open.remove(0).children)
}

/// Where the text goes on after the anchor or the tag at `at`.
fn next_word(text: &str, at: usize) -> usize {
    let mut rest = text[at..].trim_start_matches(|c: char| !c.is_whitespace()).trim_start();
    while rest.starts_with('#') {
        rest = rest.trim_start_matches(|c| c != '\n' && c != '\r').trim_start();
    }
    text.len() - rest.len()
}

/// The bytes up to the closing quote. The parser's own span takes in a comment that follows.
fn quoted_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let mut at = 1;
    while at < bytes.len() {
        match (bytes[0], &bytes[at..]) {
            (b'"', [b'\\', ..]) | (b'\'', [b'\'', b'\'', ..]) => at += 2,
            (quote, [found, ..]) if quote == *found => return at + 1,
            _ => at += 1,
        }
    }
    bytes.len()
}
