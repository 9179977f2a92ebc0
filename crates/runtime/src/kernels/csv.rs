//! Lines of CSV, divided as TensorFlow divides them. It is stricter than the usual readers, so none of those will do.

use tfport_ir::op::Csv;
use tfport_tensor::{Strings, Tensor};

use crate::error::{Result, bail};
use crate::memory::Memory;

pub(super) fn fields(memory: &mut Memory, x: &Tensor, csv: &Csv) -> Result<Tensor> {
    let lines = x.as_strings()?;
    let shape = [lines.len(), csv.columns.len()];
    memory.admit_shape(&shape, size_of::<usize>())?;
    let mut wanted = Strings::new();
    let mut field = Vec::new();
    for (number, text) in lines.iter().enumerate() {
        let mut line = Line { csv, rest: text, ends_in_delimiter: text.last() == Some(&csv.delimiter) };
        let mut columns = csv.columns.iter().peekable();
        let mut count = 0;
        while columns.peek().is_some() || !csv.allows_more {
            match line.next_field(&mut field) {
                Ok(true) => {}
                Ok(false) => break,
                Err(problem) => bail!("field {count} of the CSV line {} {problem}", x.describe_element(number)),
            }
            if columns.next_if_eq(&&count).is_some() {
                memory.push_string(&mut wanted, &field)?;
            }
            count += 1;
        }
        let expected = csv.columns.last().map_or(0, |last| last + 1);
        if count != expected {
            bail!("the CSV line {} has {count} fields, where {expected} are expected", x.describe_element(number));
        }
    }
    Ok(Tensor::from_strings(&shape, wanted)?)
}

/// What is left of a line.
struct Line<'a> {
    csv: &'a Csv,
    rest: &'a [u8],
    /// Whether an empty field is still to come after `rest`.
    ends_in_delimiter: bool,
}

/// What is wrong with a field.
type Problem = &'static str;

impl Line<'_> {
    /// Puts the next field in `field`, if there is one.
    fn next_field(&mut self, field: &mut Vec<u8>) -> Result<bool, Problem> {
        field.clear();
        // Line breaks are skipped before a field, though an unquoted one may not end in them.
        while let [b'\n' | b'\r', rest @ ..] = self.rest {
            self.rest = rest;
        }
        match self.rest {
            [] => return Ok(std::mem::take(&mut self.ends_in_delimiter)),
            [b'"', rest @ ..] if self.csv.quotes => {
                self.rest = rest;
                self.quoted(field)?;
            }
            _ => self.unquoted(field)?,
        }
        Ok(true)
    }

    fn unquoted(&mut self, field: &mut Vec<u8>) -> Result<(), Problem> {
        let end = self.rest.iter().position(|&byte| byte == self.csv.delimiter).unwrap_or(self.rest.len());
        field.extend_from_slice(&self.rest[..end]);
        self.rest = self.rest.get(end + 1..).unwrap_or_default();
        if field.iter().any(|&byte| matches!(byte, b'\n' | b'\r') || self.csv.quotes && byte == b'"') {
            return Err("holds a quote or a line break, but is not in quotes");
        }
        Ok(())
    }

    /// Reads from after the opening quote.
    fn quoted(&mut self, field: &mut Vec<u8>) -> Result<(), Problem> {
        loop {
            match self.rest {
                [] => return Err("has no closing quote"),
                [b'"'] => {
                    self.rest = &[];
                    return Ok(());
                }
                [b'"', next, rest @ ..] if *next == self.csv.delimiter => {
                    self.rest = rest;
                    return Ok(());
                }
                [b'"', b'"', rest @ ..] => {
                    field.push(b'"');
                    self.rest = rest;
                }
                [b'"', ..] => return Err("holds a quote that is not doubled"),
                [byte, rest @ ..] => {
                    field.push(*byte);
                    self.rest = rest;
                }
            }
        }
    }
}
