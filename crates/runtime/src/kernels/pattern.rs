//! RE2's regular expressions, on the `regex` crate. The two differ in a few spellings, which are translated.

use regex::bytes::Regex;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Capture, Class, ClassBytes, ClassBytesRange, ClassUnicode, Hir, HirKind, Look, Repetition};

use crate::error::{KernelError, Result, bail};

pub(super) fn compile(pattern: &str, whole: bool) -> Result<Regex> {
    let invalid = |error: &dyn std::error::Error| {
        let reason = error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned();
        KernelError::Invalid(format!("{pattern:?} is not a valid regular expression: {reason}"))
    };
    let mut parser = ParserBuilder::new().octal(true).utf8(false).build();
    let mut tree = lenient(parser.parse(&translate(pattern)).map_err(|error| invalid(&error))?);
    if whole {
        tree = Hir::concat(vec![Hir::look(Look::Start), tree, Hir::look(Look::End)]);
    }
    Regex::new(&tree.to_string()).map_err(|error| invalid(&error))
}

/// Lets the classes match the malformed UTF-8 that they match in RE2.
fn lenient(tree: Hir) -> Hir {
    let all = |trees: &[Hir]| trees.iter().cloned().map(lenient).collect();
    let inner = |tree: &Hir| Box::new(lenient(tree.clone()));
    match tree.kind() {
        HirKind::Class(Class::Unicode(class)) => Hir::alternation([vec![tree.clone()], malformed(class)].concat()),
        HirKind::Repetition(repeated) => Hir::repetition(Repetition { sub: inner(&repeated.sub), ..repeated.clone() }),
        HirKind::Capture(group) => Hir::capture(Capture { sub: inner(&group.sub), ..group.clone() }),
        HirKind::Concat(trees) => Hir::concat(all(trees)),
        HirKind::Alternation(trees) => Hir::alternation(all(trees)),
        HirKind::Empty | HirKind::Literal(_) | HirKind::Class(Class::Bytes(_)) | HirKind::Look(_) => tree,
    }
}

/// To RE2 a surrogate, as Java writes half of an emoji, is a character. And a class that holds everything beyond ASCII
/// takes any sequence of the right length, even one that is overlong or past the last code point.
fn malformed(class: &ClassUnicode) -> Vec<Hir> {
    const TAIL: [u8; 2] = [0x80, 0xbf];
    let holds = |first: char, last: char| class.iter().any(|range| range.start() <= first && last <= range.end());
    let byte = |&[low, high]: &[u8; 2]| Hir::class(Class::Bytes(ClassBytes::new([ClassBytesRange::new(low, high)])));
    let sequence = |ranges: &[[u8; 2]]| Hir::concat(ranges.iter().map(byte).collect());
    if holds('\u{80}', '\u{d7ff}') && holds('\u{e000}', char::MAX) {
        vec![sequence(&[[0xe0, 0xef], TAIL, TAIL]), sequence(&[[0xf0, 0xf4], TAIL, TAIL, TAIL])]
    } else if holds('\u{d7ff}', '\u{d7ff}') && holds('\u{e000}', '\u{e000}') {
        vec![sequence(&[[0xed, 0xed], [0xa0, 0xbf], TAIL])]
    } else {
        Vec::new()
    }
}

fn translate(pattern: &str) -> String {
    let (mut out, mut rest, mut in_class) = (String::new(), pattern, false);
    while let Some(next) = rest.chars().next() {
        let after = &rest[next.len_utf8()..];
        let (used, text): (usize, Option<String>) = match (next, in_class) {
            ('\\', _) => escape(after),
            ('[', false) => {
                in_class = true;
                let negated = usize::from(after.starts_with('^'));
                (negated + usize::from(after[negated..].starts_with(']')), None)
            }
            ('[', true) => match after.strip_prefix(':').and_then(|name| name.find(":]")) {
                Some(length) => (length + 3, None),
                None => (0, Some(r"\[".into())),
            },
            (']', true) => {
                in_class = false;
                (0, None)
            }
            // Doubled, these are set operations for `regex`.
            ('&' | '~', true) => (0, Some(format!(r"\{next}"))),
            ('-', true) if after.starts_with('-') => {
                (1, Some(if out.ends_with(['[', '^']) { r"\--" } else { r"-\-" }.into()))
            }
            ('{', false) if !is_repetition(after) => (0, Some(r"\{".into())),
            _ => (0, None),
        };
        let (source, tail) = rest.split_at(next.len_utf8() + used);
        out.push_str(text.as_deref().unwrap_or(source));
        rest = tail;
    }
    out
}

fn is_repetition(after_brace: &str) -> bool {
    let Some((counts, _)) = after_brace.split_once('}') else { return false };
    let (least, most) = counts.split_once(',').unwrap_or((counts, ""));
    !least.is_empty() && least.bytes().chain(most.bytes()).all(|byte| byte.is_ascii_digit())
}

/// How much of `after`, which follows a backslash, the escape takes, and its translation. RE2's classes are ASCII.
fn escape(after: &str) -> (usize, Option<String>) {
    let Some(letter) = after.chars().next() else { return (0, None) };
    let text = match letter {
        'd' => "[0-9]",
        'D' => "[^0-9]",
        'w' => "[0-9A-Za-z_]",
        'W' => "[^0-9A-Za-z_]",
        's' => r"[\t\n\f\r ]",
        'S' => r"[^\t\n\f\r ]",
        'b' => r"(?-u:\b)",
        'B' => r"(?-u:\B)",
        'C' => "(?s-u:.)",
        '<' => "<",
        '>' => ">",
        'Q' => {
            let (literal, end) = after[1..].split_once(r"\E").map_or((&after[1..], 0), |(literal, _)| (literal, 2));
            return (1 + literal.len() + end, Some(regex::escape(literal)));
        }
        'p' | 'P' | 'x' if after[1..].starts_with('{') => {
            let length = after.find('}').map_or(after.len(), |end| end + 1);
            let negated = after[2..length].strip_prefix('^');
            return (length, negated.map(|name| format!(r"\{}{{{name}", if letter == 'p' { 'P' } else { 'p' })));
        }
        _ => return (letter.len_utf8(), None),
    };
    (1, Some(text.into()))
}

/// Appends `text` with its first match, or all of them, rewritten. In `rewrite`, `\N` is a group and `\\` a backslash.
/// As in RE2, a rewrite that names a missing group replaces nothing.
pub(super) fn replace(
    regex: &Regex,
    text: &[u8],
    rewrite: &[u8],
    all: bool,
    limit: usize,
    out: &mut Vec<u8>,
) -> Result<()> {
    let mut copied = 0;
    let inside_character = |at: usize| text.get(at).is_some_and(|byte| byte & 0xc0 == 0x80);
    let matches =
        regex.captures_iter(text).filter(|found| !(found[0].is_empty() && inside_character(found.get_match().start())));
    for found in matches.take(if all { usize::MAX } else { 1 }) {
        out.extend_from_slice(&text[copied..found.get_match().start()]);
        let mut bytes = rewrite.iter().copied();
        while let Some(byte) = bytes.next() {
            match (byte == b'\\').then(|| bytes.next()) {
                None | Some(Some(b'\\')) => out.push(byte),
                Some(Some(digit @ b'0'..=b'9')) if usize::from(digit - b'0') < found.len() => {
                    out.extend_from_slice(found.get(usize::from(digit - b'0')).map_or(&[], |group| group.as_bytes()));
                }
                Some(Some(b'0'..=b'9')) => {
                    text.clone_into(out);
                    return Ok(());
                }
                Some(_) => bail!(
                    "the rewrite {:?} has a backslash before neither a digit nor a backslash",
                    String::from_utf8_lossy(rewrite)
                ),
            }
            if out.len() > limit {
                return Err(KernelError::MemoryLimit { bytes: out.len() as u128, limit });
            }
        }
        copied = found.get_match().end();
    }
    out.extend_from_slice(&text[copied..]);
    Ok(())
}
