//! The framing of TFRecord files.

use bytes::Bytes;
use tfport_ir::{Result, ensure};

fn masked_crc(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

/// Whether `bytes` open with a length and its checksum.
pub fn starts(bytes: &[u8]) -> bool {
    bytes.len() >= 12 && masked_crc(&bytes[..8]) == bytes[8..12]
}

/// The records of a whole file, each checked against its checksum.
pub fn records(mut bytes: Bytes) -> Result<Vec<Bytes>> {
    let mut records = Vec::new();
    while !bytes.is_empty() {
        let number = records.len() + 1;
        ensure!(starts(&bytes), "record {number} has a damaged header");
        let header = bytes.split_to(12);
        let length = header.first_chunk().map_or(0, |&length| u64::from_le_bytes(length));
        ensure!(length.saturating_add(4) <= bytes.len() as u64, "record {number} is cut short");
        let record = bytes.split_to(length as usize);
        ensure!(bytes.split_to(4)[..] == masked_crc(&record), "record {number} fails its checksum");
        records.push(record);
    }
    Ok(records)
}
