//! Vespa's documents, from any log.

use std::io::Write;
use std::ops::Range;

use arrow_array::RecordBatch;
use itertools::Itertools;
use tfport_convert::Manifest;
use tfport_feed::{Data, bare};
use tfport_ir::{Diagnostic, Result};
use tfport_model::Size;
use tfport_tensor::DType;

use crate::batch::Batch;
use crate::cells::Nesting;
use crate::log::{Log, Piece, locate};
use crate::pipeline::in_order;
use crate::read::{Request, Rows, cells_of};
use crate::stream::{Meter, Progress};

const BATCH_ROWS: usize = 2048;
const ID_COLUMNS: [&str; 3] = ["id", "put", "update"];

/// Those of `columns` that a document is made from. Fails if the manifest can encode no document.
pub fn document_columns(manifest: &Manifest, columns: Vec<String>) -> Result<Vec<String>> {
    updates(manifest, b"")?;
    Ok(columns.into_iter().filter(|name| reading(manifest, name).is_some()).collect())
}

/// Writes an update for each document of a log, in order.
pub fn encode_documents(manifest: &Manifest, log: Log, out: &mut dyn Write, progress: &dyn Progress) -> Result<()> {
    let columns = document_columns(manifest, log.columns())?;
    let mut meter = Meter::new(&log, progress);
    let encode = |piece: &Piece, rows: Range<usize>| match &piece.chunk.rows {
        Rows::Json(lines) => updates(manifest, &rows.map(|row| &lines[row]).collect_vec().join(&b'\n')),
        Rows::Decoded(_) | Rows::Examples(_) => {
            updates(manifest, lines(manifest, &piece.decode(rows, &columns)?)?.as_bytes())
        }
    };
    let located = |(): &mut (), piece: Piece| {
        let text = encode(&piece, 0..piece.rows())
            .map_err(|error| piece.locate(error, |rows| encode(&piece, rows).map(drop)))?;
        Ok((text, piece.rows(), piece.position))
    };
    let pieces = log.into_pieces(Request { columns: columns.clone().into(), rows: BATCH_ROWS });
    in_order(
        pieces,
        tfport_runtime::thread_limit(),
        || (),
        located,
        |(text, rows, position)| {
            meter.advance(rows, position);
            out.write_all(&text).map_err(Diagnostic::new)
        },
    )
}

/// The updates for the documents of one Arrow batch, a line each.
pub fn encode_arrow_documents(manifest: &Manifest, batch: &RecordBatch) -> Result<Vec<u8>> {
    let encode = |rows: Range<usize>| {
        let batch = Batch { rows: rows.len(), columns: cells_of(&batch.slice(rows.start, rows.len())) };
        updates(manifest, lines(manifest, &batch)?.as_bytes())
    };
    encode(0..batch.num_rows()).map_err(|error| {
        let (rows, error) = locate(batch.num_rows(), error, |rows| encode(rows).map(drop));
        error.context(format_args!("the row at index {}", rows.start))
    })
}

/// The manifest counts the lines that it is given, which are not the file's, so its number is left out of an error.
fn updates(manifest: &Manifest, mut lines: &[u8]) -> Result<Vec<u8>> {
    let mut updates = Vec::new();
    manifest.encode_documents(&mut lines, &mut updates).map_err(|error| {
        let Some(message) = error.message().strip_prefix("line 1: ") else { return error };
        let plain = error.node().into_iter().fold(Diagnostic::new(message), Diagnostic::at);
        error.remedy().cloned().into_iter().fold(plain.with_kind(error.kind()), Diagnostic::with_help)
    })?;
    Ok(updates)
}

/// What a CSV field of this column is read as, if a document needs the column.
fn reading(manifest: &Manifest, column: &str) -> Option<(DType, Nesting)> {
    let document = manifest.document();
    let entries = document.documents.iter().flat_map(|documents| &documents.inputs);
    let entries = entries.filter_map(|name| Some((bare(name), document.source.inputs.get(name)?)));
    // The parts of a ragged or sparse feature have its name as their stem.
    let is_part = |name: &str| {
        name.strip_prefix(bare(column)).is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '_']))
    };
    let related = entries.filter(|(name, _)| is_part(name));
    let holds_values =
        |entry: &&tfport_convert::manifest::Entry| matches!(entry.vespa.rows, Some(tfport_convert::Rows::ValuesOf(_)));
    let Some((_, entry)) = related.min_by_key(|(name, entry)| (!holds_values(entry), name.len())) else {
        return ID_COLUMNS.contains(&column).then_some((DType::String, Nesting::Single));
    };
    let is_single = !holds_values(&entry) && entry.shape.iter().flatten().skip(1).all(|size| *size == Size::Fixed(1));
    Some((entry.dtype, if is_single { Nesting::Single } else { Nesting::Lists }))
}

fn lines(manifest: &Manifest, batch: &Batch) -> Result<String> {
    let mut documents = vec![Vec::new(); batch.rows];
    for (name, cells) in &batch.columns {
        let Some((dtype, nesting)) = reading(manifest, name) else { continue };
        let values =
            cells.to_data_for(dtype, nesting).map_err(|error| error.context(format_args!("column `{name}`")))?;
        let present = documents.iter_mut().zip(values).filter(|(_, value)| *value != Data::Null);
        present.for_each(|(document, value)| document.push((name.clone(), value)));
    }
    let mut text = String::new();
    for document in documents {
        Data::Map(document).write_json(&mut text);
        text.push('\n');
    }
    Ok(text)
}
