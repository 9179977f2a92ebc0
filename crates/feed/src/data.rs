//! JSON and YAML before they have a type.

use std::borrow::Cow;
use std::fmt;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use tfport_ir::{Diagnostic, Result};

pub(crate) const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// A JSON or YAML value with exact integers and byte strings. `{"b64": …}` reads as the bytes that it stands for.
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs)]
pub enum Data {
    Null,
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text(Vec<u8>),
    List(Vec<Data>),
    Map(Vec<(String, Data)>),
}

impl Data {
    /// Parses JSON in which `NaN` and `Infinity` may stand bare, as TF Serving allows.
    pub fn from_json(text: &str) -> Result<Self> {
        let text = without_bom(text);
        serde_json::from_str(text).or_else(|_| serde_json::from_str(&quote_non_finite(text))).map_err(Diagnostic::new)
    }

    pub(crate) fn from_yaml(text: &str) -> Result<Self> {
        tfport_files::yaml::parse(text)
    }

    /// The value as a message would show it.
    pub fn describe(&self) -> String {
        match self {
            Self::Null => "null".into(),
            Self::Bool(value) => value.to_string(),
            Self::Integer(value) => value.to_string(),
            Self::Float(value) => format!("{value:?}"),
            Self::Text(text) => format!("{:?}", String::from_utf8_lossy(&text[..text.len().min(60)])),
            Self::List(items) => format!("a list of {}", items.len()),
            Self::Map(_) => "an object".into(),
        }
    }
}

fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// Float ports take these words as strings too.
fn quote_non_finite(text: &str) -> Cow<'_, str> {
    let (mut out, mut copied, mut at, mut in_string) = (String::new(), 0, 0, false);
    while let Some(&byte) = text.as_bytes().get(at) {
        let is_here = |word: &&str| !in_string && text.as_bytes()[at..].starts_with(word.as_bytes());
        if let Some(word) = ["NaN", "Infinity", "-Infinity"].into_iter().find(is_here) {
            out.extend([&text[copied..at], "\"", word, "\""]);
            at += word.len();
            copied = at;
            continue;
        }
        in_string ^= byte == b'"';
        at += if in_string && byte == b'\\' { 2 } else { 1 };
    }
    if copied == 0 { text.into() } else { (out + &text[copied..]).into() }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyData)
    }
}

struct AnyData;

macro_rules! visit {
    ($($method:ident($($value:ident: $ty:ty)?) => $data:expr;)*) => {
        $(fn $method<E: Error>(self $(, $value: $ty)?) -> Result<Data, E> {
            Ok($data)
        })*
    };
}

impl<'de> Visitor<'de> for AnyData {
    type Value = Data;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("numbers, strings, lists or objects")
    }

    visit! {
        visit_unit() => Data::Null;
        visit_none() => Data::Null;
        visit_bool(value: bool) => Data::Bool(value);
        visit_i64(value: i64) => Data::Integer(value.into());
        visit_u64(value: u64) => Data::Integer(value.into());
        visit_i128(value: i128) => Data::Integer(value);
        visit_u128(value: u128) => Data::Float(value as f64);
        visit_f64(value: f64) => Data::Float(value);
        visit_str(value: &str) => Data::Text(value.into());
        visit_bytes(value: &[u8]) => Data::Text(value.into());
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Data, A::Error> {
        std::iter::from_fn(|| access.next_element().transpose()).collect::<Result<_, _>>().map(Data::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Data, A::Error> {
        let pairs: Vec<(String, Data)> =
            std::iter::from_fn(|| access.next_entry().transpose()).collect::<Result<_, _>>()?;
        match pairs.as_slice() {
            [(key, Data::Text(text))] if key == "b64" => {
                BASE64.decode(text).map(Data::Text).map_err(|error| A::Error::custom(format_args!("bad b64: {error}")))
            }
            _ => Ok(Data::Map(pairs)),
        }
    }
}
