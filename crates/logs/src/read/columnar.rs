//! Parquet and Arrow files. Only the columns that are asked for are decoded.

use std::fs::File;
use std::io::BufReader;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow_array::RecordBatch;
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::{ArrowError, Schema};
use itertools::Itertools;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use tfport_ir::{Diagnostic, Result, ensure};

use super::{CHUNK_BYTES, Chunk, Chunks, Input, Request, Rows};
use crate::cells::Cells;

fn damaged(problem: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new(format_args!("it cannot be read ({problem})"))
        .with_help("the file may be damaged or cut short; its compression must be snappy, gzip, zstd or lz4")
}

/// The decoders panic on some damaged files.
fn guarded<T, E: std::fmt::Display>(read: impl FnOnce() -> Result<T, E>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).map_err(|_| damaged("the decoder gave up"))?.map_err(damaged)
}

fn names(schema: &Schema) -> Vec<String> {
    schema.fields().iter().map(|field| field.name().clone()).collect()
}

/// The positions of the `wanted` names among `all`, in order.
pub(super) fn places<'a>(all: impl Iterator<Item = &'a String> + Clone, wanted: &[String]) -> Result<Vec<usize>> {
    let repeated = all.clone().filter(|name| wanted.contains(name)).duplicates().next();
    ensure!(repeated.is_none(), "two columns are called `{}`", repeated.map_or("", String::as_str));
    Ok(all.positions(|name| wanted.contains(name)).collect())
}

pub(crate) fn cells_of(batch: &RecordBatch) -> Vec<(String, Cells)> {
    names(batch.schema_ref()).into_iter().zip(batch.columns().iter().cloned().map(Cells::arrow)).collect()
}

pub(super) fn parquet_columns(file: File) -> Result<Vec<String>> {
    Ok(names(guarded(|| ParquetRecordBatchReaderBuilder::try_new(file))?.schema()))
}

pub(super) fn arrow_file_columns(file: File) -> Result<Vec<String>> {
    Ok(names(&guarded(|| FileReader::try_new(file, None))?.schema()))
}

pub(super) fn arrow_stream_columns(head: &[u8]) -> Result<Vec<String>> {
    Ok(names(&guarded(|| StreamReader::try_new(head, None))?.schema()))
}

pub(super) fn parquet(file: File, request: Request, consumed: Arc<AtomicU64>) -> Result<Chunks> {
    let length = file.metadata().map_err(Diagnostic::new)?.len();
    let builder = guarded(|| ParquetRecordBatchReaderBuilder::try_new(file))?;
    let places = places(names(builder.schema()).iter(), &request.columns)?;
    let mask = ProjectionMask::roots(builder.parquet_schema(), places);
    let all_rows = builder.metadata().file_metadata().num_rows().max(1) as f64;
    let pieces = builder.metadata().row_groups().iter().flat_map(|group| group.columns().iter().enumerate());
    let read = pieces.filter(|(leaf, _)| mask.leaf_included(*leaf));
    let row_bytes = read.map(|(_, piece)| piece.uncompressed_size() as f64).sum::<f64>() / all_rows;
    let rows = ((CHUNK_BYTES as f64 / row_bytes) as usize).clamp(1, request.rows);
    let reader = guarded(|| builder.with_projection(mask).with_batch_size(rows).build())?;
    let batches = reader.inspect(move |batch| {
        let share = batch.as_ref().map_or(0, RecordBatch::num_rows) as f64 / all_rows;
        consumed.fetch_add((share * length as f64) as u64, Ordering::Relaxed);
    });
    Ok(chunks(batches, request))
}

pub(super) fn arrow_file(file: File, request: Request, consumed: Arc<AtomicU64>) -> Result<Chunks> {
    let length = file.metadata().map_err(Diagnostic::new)?.len();
    let all = arrow_file_columns(file.try_clone().map_err(Diagnostic::new)?)?;
    let places = places(all.iter(), &request.columns)?;
    let reader = guarded(|| FileReader::try_new(BufReader::new(file), Some(places)))?;
    let share = length / reader.num_batches().max(1) as u64;
    Ok(chunks(reader.inspect(move |_| _ = consumed.fetch_add(share, Ordering::Relaxed)), request))
}

pub(super) fn arrow_stream(input: Input, request: Request) -> Result<Chunks> {
    let reader = guarded(|| StreamReader::try_new(input, None))?;
    let places = places(names(&reader.schema()).iter(), &request.columns)?;
    Ok(chunks(reader.map(move |batch| batch?.project(&places)), request))
}

fn chunks(
    mut batches: impl Iterator<Item = Result<RecordBatch, ArrowError>> + Send + 'static,
    request: Request,
) -> Chunks {
    let mut before = 0;
    let pieces = move |batch: RecordBatch| {
        let first = before + 1;
        before += batch.num_rows() as u64;
        (0..batch.num_rows()).step_by(request.rows).map(move |start| {
            let piece = batch.slice(start, request.rows.min(batch.num_rows() - start));
            let numbers = (first + start as u64..).take(piece.num_rows()).collect();
            Chunk { numbers, rows: Rows::Decoded(cells_of(&piece)) }
        })
    };
    let batches = std::iter::from_fn(move || guarded(|| batches.next().transpose()).transpose());
    Box::new(batches.map_ok(pieces).flatten_ok())
}
