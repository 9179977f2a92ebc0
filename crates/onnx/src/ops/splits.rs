//! TensorFlow's ways to split strings, from ONNX's `StringSplit`.
//!
//! That operator takes one delimiter, pads its rows, knows no whitespace but the space, and finds no token in an empty
//! string. Each function gives a sparse tensor: the indices, the tokens and the shape.

use tfport_tensor::DType::{I64, String};

use super::ragged::places_in_runs;
use crate::net::Wire;

/// What C's `isspace` accepts.
const WHITESPACE: &[u8] = b" \t\n\x0b\x0c\r";

/// Tokens, end to end.
#[derive(Clone, Copy)]
struct Tokens<'n> {
    texts: Wire<'n>,
    /// For each, the string that it came from.
    rows: Wire<'n>,
}

impl<'n> Tokens<'n> {
    fn whole(strings: Wire<'n>) -> Self {
        Self { texts: strings, rows: strings.size(0).iota() }
    }

    /// Splits each token. As in Python, an empty one gives one empty token.
    fn split(self, delimiter: &[u8], max_splits: Option<usize>) -> Self {
        let net = self.texts.net;
        // With one more string, which is not empty, the padded rows have a column at least.
        let call = net.join(&[self.texts, net.text(b"a")]).call("StringSplit");
        let mut call = call.set("delimiter", &*std::string::String::from_utf8_lossy(delimiter));
        if let Some(most) = max_splits {
            call = call.set("maxsplit", i64::try_from(most).unwrap_or(i64::MAX));
        }
        let results = call.gives_all(&[String, I64]);
        let padded = results[0].slice(0, 0, -1);
        let counts = results[1].slice(0, 0, -1).max(1);
        let is_token = padded.size(1).iota().less(counts.unsqueeze(1)).flatten();
        let rows = self.rows.unsqueeze(1).expand(padded.shape());
        Self { texts: padded.flatten().compress(is_token), rows: rows.flatten().compress(is_token) }
    }

    fn split_at_each(self, delimiters: &[u8]) -> Self {
        delimiters.iter().fold(self, |tokens, &delimiter| tokens.split(&[delimiter], None))
    }

    fn without_empty(self) -> Self {
        let is_kept = !self.texts.equals(self.texts.net.text(b""));
        Self { texts: self.texts.compress(is_kept), rows: self.rows.compress(is_kept) }
    }

    fn sparse(self, strings: Wire<'n>) -> [Wire<'n>; 3] {
        let net = strings.net;
        let places = places_in_runs(self.rows);
        let width = net.join(&[net.int(-1), places]).reduce("ReduceMax", &[0], false) + 1;
        let indices = net.concat(&[self.rows.unsqueeze(1), places.unsqueeze(1)], 1);
        [indices, self.texts, net.join(&[strings.size(0), width])]
    }
}

pub fn at_separator<'n>(strings: Wire<'n>, separator: &[u8], max_splits: Option<usize>) -> [Wire<'n>; 3] {
    if separator.is_empty() {
        return at_any(strings, WHITESPACE, true);
    }
    Tokens::whole(strings).split(separator, max_splits).sparse(strings)
}

pub fn at_any<'n>(strings: Wire<'n>, delimiters: &[u8], skip_empty: bool) -> [Wire<'n>; 3] {
    // Here an empty string has no token, whether or not empty tokens are kept.
    let tokens = Tokens::whole(strings).without_empty().split_at_each(delimiters);
    if skip_empty { tokens.without_empty() } else { tokens }.sparse(strings)
}
