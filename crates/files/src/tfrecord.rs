//! The framing of TFRecord files.

use std::io::Read;

use bytes::Bytes;
use tfport_ir::{Diagnostic, Result, ensure};

fn masked_crc(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

/// Whether `bytes` open with a length and its checksum.
pub fn starts(bytes: &[u8]) -> bool {
    bytes.len() >= 12 && masked_crc(&bytes[..8]) == bytes[8..12]
}

/// The records of a whole file, each checked against its checksum.
pub fn records(bytes: Bytes) -> Result<Vec<Bytes>> {
    let mut records = Vec::new();
    let mut rest = &bytes[..];
    let mut record = Vec::new();
    while read_next(&mut rest, records.len() as u64 + 1, &mut record)? {
        let end = bytes.len() - rest.len() - 4;
        records.push(bytes.slice(end - record.len()..end));
    }
    Ok(records)
}

/// Reads the next record of a stream into `record`, or gives `false` at its end. `number` is for messages.
pub fn read_next(input: &mut impl Read, number: u64, record: &mut Vec<u8>) -> Result<bool> {
    let mut fill = |record: &mut Vec<u8>, length: u64| {
        record.clear();
        let read = input.by_ref().take(length).read_to_end(record);
        read.map_err(|error| Diagnostic::new(format_args!("record {number} cannot be read ({error})")))
    };
    if fill(record, 12)? == 0 {
        return Ok(false);
    }
    ensure!(starts(record), "record {number} has a damaged header");
    let length = record.first_chunk().map_or(0, |&length| u64::from_le_bytes(length)).saturating_add(4);
    ensure!(fill(record, length)? as u64 == length, "record {number} is cut short");
    let end = record.len() - 4;
    ensure!(record[end..] == masked_crc(&record[..end]), "record {number} fails its checksum");
    record.truncate(end);
    Ok(true)
}
