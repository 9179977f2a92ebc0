//! CSV and TSV with a header.

use std::io::Read;

use csv::{ByteRecord, Reader, ReaderBuilder};
use itertools::Itertools;
use tfport_ir::{Diagnostic, Result, ensure};
use tfport_tensor::Strings;

use super::{CHUNK_BYTES, Chunk, Chunks, Input, Request, Rows, lines};
use crate::cells::Cells;

/// Of those that are equally common in the header, the last counts.
const DELIMITERS: [u8; 4] = *b"|;\t,";

pub(super) struct Dialect {
    delimiter: u8,
    /// Whether the file opens with Excel's `sep=;`.
    is_stated: bool,
}

impl Dialect {
    pub fn of(head: &[u8]) -> Self {
        let first = lines::of(head).next().unwrap_or_default();
        if let [b's', b'e', b'p', b'=', delimiter] = *first {
            return Self { delimiter, is_stated: true };
        }
        let unquoted = || first.split(|&byte| byte == b'"').step_by(2).flatten();
        let commonest = DELIMITERS.into_iter().max_by_key(|wanted| unquoted().filter(|byte| *byte == wanted).count());
        Self { delimiter: commonest.expect("there are delimiters"), is_stated: false }
    }

    /// A reader that is past the header, and that header.
    fn open<R: Read>(&self, input: R) -> Result<(Reader<R>, Header)> {
        let mut reader =
            ReaderBuilder::new().delimiter(self.delimiter).has_headers(false).flexible(true).from_reader(input);
        let header = reader.byte_records().filter_ok(|record| !is_blank(record)).nth(self.is_stated.into());
        let header = header.transpose().map_err(Diagnostic::new)?.unwrap_or_default();
        let names = header.iter().map(|name| String::from_utf8_lossy(name).trim().to_owned()).collect();
        let is_spaced = header.len() > 1 && header.iter().skip(1).all(|name| name.starts_with(b" "));
        Ok((reader, Header { names, is_spaced }))
    }
}

struct Header {
    names: Vec<String>,
    /// Whether a space follows each delimiter. Spaces around the values are then layout too, and not part of a key.
    is_spaced: bool,
}

/// Whether the first line of a file with no telling name is a header, and neither JSON nor YAML.
pub(super) fn is_header(line: &[u8]) -> bool {
    let has_key = line.contains(&b':') && !line.iter().any(|byte| DELIMITERS.contains(byte))
        || line.windows(2).any(|pair| pair == b": ");
    !has_key && !b"{[#-%".contains(&line.trim_ascii_start()[0]) && str::from_utf8(line).is_ok() && !line.contains(&0)
}

pub(super) fn columns(head: &[u8]) -> Result<Vec<String>> {
    Ok(Dialect::of(head).open(head)?.1.names)
}

/// A line of spaces. One with delimiters or quotes is a row of nulls.
fn is_blank(record: &ByteRecord) -> bool {
    record.len() == 1 && !record[0].is_empty() && record[0].trim_ascii().is_empty()
}

pub(super) fn chunks(dialect: Dialect, input: Input, request: Request) -> Result<Chunks> {
    let (mut reader, Header { names, is_spaced }) = dialect.open(input)?;
    let places = super::columnar::places(names.iter(), &request.columns)?;
    let mut record = ByteRecord::new();
    let mut chunk = move || {
        let mut columns = vec![Strings::new(); places.len()];
        let mut numbers = Vec::new();
        let mut bytes = 0;
        while numbers.len() < request.rows && bytes < CHUNK_BYTES {
            if !reader.read_byte_record(&mut record).map_err(Diagnostic::new)? {
                break;
            }
            if is_blank(&record) {
                continue;
            }
            let line = record.position().map_or(0, csv::Position::line);
            if is_spaced {
                // The parser sees a quote only at the very start of a field.
                let hides_quote = |field: &[u8]| field.starts_with(b" ") && field.trim_ascii_start().starts_with(b"\"");
                ensure!(!record.iter().any(hides_quote), "line {line} has a space before a quoted field; remove it");
                record.trim();
            }
            let only_trails = record.len() >= names.len() && record.iter().skip(names.len()).all(<[u8]>::is_empty);
            ensure!(only_trails, "line {line} has {} fields, but the header has {}", record.len(), names.len());
            columns.iter_mut().zip(&places).for_each(|(column, &place)| column.push(&record[place]));
            numbers.push(line);
            bytes += record.as_slice().len();
        }
        let cells = places.iter().zip(columns).map(|(&place, column)| (names[place].clone(), Cells::fields(column)));
        Ok((!numbers.is_empty()).then(|| Chunk { numbers, rows: Rows::Decoded(cells.collect()) }))
    };
    Ok(Box::new(std::iter::from_fn(move || chunk().transpose())))
}
