//! The tokens of the text format.

use super::TextError;

pub(super) struct Lexer<'a> {
    text: &'a [u8],
    at: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text: text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text), at: 0 }
    }

    pub fn error(&self, problem: impl Into<String>) -> TextError {
        let line = 1 + self.text[..self.at].iter().filter(|&&byte| byte == b'\n').count();
        TextError::Syntax { line, problem: problem.into() }
    }

    /// The next byte that is neither space nor comment.
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                b' ' | b'\t'..=b'\r' => self.at += 1,
                b'#' => _ = self.take_while(|byte| byte != b'\n'),
                byte => return Some(byte),
            }
        }
    }

    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    pub fn expect(&mut self, byte: u8) -> Result<(), TextError> {
        if self.eat(byte) { Ok(()) } else { Err(self.error(format!("expected `{}`", char::from(byte)))) }
    }

    fn take_while(&mut self, mut wanted: impl FnMut(u8) -> bool) -> &'a [u8] {
        let rest = &self.text[self.at..];
        let length = rest.iter().position(|&byte| !wanted(byte)).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    /// A name, a number or a type's address.
    pub fn word(&mut self, what: &str) -> Result<&'a str, TextError> {
        self.peek();
        let word = self.take_while(|byte| byte.is_ascii_alphanumeric() || b"_.+-/".contains(&byte));
        str::from_utf8(word).ok().filter(|word| !word.is_empty()).ok_or_else(|| self.error(format!("expected {what}")))
    }

    pub fn at_string(&mut self) -> bool {
        matches!(self.peek(), Some(b'"' | b'\''))
    }

    /// Appends the content of one or more adjacent literals.
    pub fn string(&mut self, out: &mut Vec<u8>) -> Result<(), TextError> {
        if !self.at_string() {
            return Err(self.error("expected a quoted string"));
        }
        while let Some(quote @ (b'"' | b'\'')) = self.peek() {
            self.at += 1;
            loop {
                out.extend_from_slice(self.take_while(|byte| byte != quote && byte != b'\\' && byte != b'\n'));
                let end = self.text.get(self.at).copied().filter(|&byte| byte != b'\n');
                let end = end.ok_or_else(|| self.error("a string is not closed"))?;
                self.at += 1;
                if end == quote {
                    break;
                }
                self.escape(out).ok_or_else(|| self.error("a string has a bad escape"))?;
            }
        }
        Ok(())
    }

    fn escape(&mut self, out: &mut Vec<u8>) -> Option<()> {
        let letter = *self.text.get(self.at)?;
        self.at += usize::from(!letter.is_ascii_digit());
        let byte = match letter {
            b'0'..=b'7' => u8::try_from(self.digits(8, 3)?).ok()?,
            b'x' | b'X' => u8::try_from(self.digits(16, 2)?).ok()?,
            b'u' | b'U' => {
                let character = char::from_u32(self.digits(16, if letter == b'u' { 4 } else { 8 })?)?;
                out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                return Some(());
            }
            b'\\' | b'\'' | b'"' | b'?' => letter,
            _ => b"\x07\x08\t\n\x0b\x0c\r"[b"abtnvfr".iter().position(|&known| known == letter)?],
        };
        out.push(byte);
        Some(())
    }

    fn digits(&mut self, radix: u32, most: usize) -> Option<u32> {
        let digits = self.text[self.at..].iter().take(most).map_while(|&byte| char::from(byte).to_digit(radix));
        let (value, count) = digits.fold((0, 0), |(value, count), digit| (value * radix + digit, count + 1));
        self.at += count;
        (count > 0).then_some(value)
    }
}
