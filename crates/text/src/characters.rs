//! Characters in bytes that may not all be UTF-8, and their properties.

use std::sync::LazyLock;

use regex_syntax::hir::{Class, ClassUnicode, HirKind};

/// A character, or as much of a malformed sequence as ICU takes for one.
#[derive(Clone, Copy)]
pub(crate) struct Unit {
    pub character: Option<char>,
    pub start: usize,
    pub end: usize,
}

/// The unit at `start`, which is before the end.
#[inline]
pub(crate) fn unit_at(text: &[u8], start: usize) -> Unit {
    if text[start].is_ascii() {
        return Unit { character: Some(text[start].into()), start, end: start + 1 };
    }
    let chunk = text[start..text.len().min(start + 4)].utf8_chunks().next().expect("there is a byte");
    let character = chunk.valid().chars().next();
    Unit { character, start, end: start + character.map_or(chunk.invalid().len(), char::len_utf8) }
}

pub(crate) fn units(text: &[u8]) -> impl Iterator<Item = Unit> {
    let from = |start: usize| (start < text.len()).then(|| unit_at(text, start));
    std::iter::successors(from(0), move |unit| from(unit.end))
}

/// The characters of a class in a regular expression.
struct Property(ClassUnicode);

impl Property {
    fn of(class: &str) -> Self {
        match regex_syntax::parse(class).map(|tree| tree.into_kind()) {
            Ok(HirKind::Class(Class::Unicode(class))) => Self(class),
            _ => unreachable!("{class} is a class"),
        }
    }

    fn holds(&self, character: char) -> bool {
        let ranges = self.0.ranges();
        ranges
            .get(ranges.partition_point(|range| range.end() < character))
            .is_some_and(|range| range.start() <= character)
    }
}

pub(crate) fn is_ignorable(character: char) -> bool {
    static IGNORABLE: LazyLock<Property> = LazyLock::new(|| Property::of(r"\p{Default_Ignorable_Code_Point}"));
    IGNORABLE.holds(character)
}

/// Whether BERT makes a word of this character alone: punctuation, ASCII's symbols, and Chinese characters.
#[inline]
pub(crate) fn stands_alone(character: char) -> bool {
    static PUNCTUATION: LazyLock<Property> = LazyLock::new(|| Property::of(r"\p{P}"));
    match u32::from(character) {
        ..0x80 => character.is_ascii_punctuation(),
        0x3400..=0x4dbf | 0x4e00..=0x9fff | 0xf900..=0xfaff => true,
        0x2_0000..=0x2_a6df | 0x2_a700..=0x2_ceaf | 0x2_f800..=0x2_fa1f => true,
        _ => PUNCTUATION.holds(character),
    }
}
