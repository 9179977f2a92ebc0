//! A checkpoint's index: a sorted table of blocks, whose keys share prefixes.

use std::collections::BTreeMap;

use bytes::Bytes;

const FOOTER_BYTES: usize = 48;
const MAGIC: [u8; 8] = 0xdb47_7524_8b80_fb57_u64.to_le_bytes();
/// Snappy and shared prefixes expand a sound index far less than this.
const MOST_GROWTH: usize = 256;

type Problem = &'static str;
const CUT_SHORT: Problem = "a block is cut short";

/// Checksums are stored rotated and offset, so that data holding its own checksum is still well covered.
pub(super) fn unmask(masked: u32) -> u32 {
    masked.wrapping_sub(0xa282_ead8).rotate_left(15)
}

pub(super) fn varint(bytes: &mut &[u8]) -> Option<usize> {
    prost::encoding::decode_varint(bytes).ok()?.try_into().ok()
}

/// Every key with its value.
pub(super) fn entries(file: &Bytes) -> Result<BTreeMap<Vec<u8>, Bytes>, Problem> {
    let footer = file.last_chunk::<FOOTER_BYTES>().filter(|footer| footer.ends_with(&MAGIC));
    let mut handles = &footer.ok_or("it does not end like a checkpoint's index")?[..];
    handle(&mut handles)?;
    let mut table = Table { file, allowance: file.len().saturating_mul(MOST_GROWTH) };
    let mut entries = BTreeMap::new();
    for (_, place) in table.block(handle(&mut handles)?)? {
        entries.extend(table.block(handle(&mut &place[..])?)?);
    }
    Ok(entries)
}

fn handle(bytes: &mut &[u8]) -> Result<(usize, usize), Problem> {
    varint(bytes).zip(varint(bytes)).ok_or(CUT_SHORT)
}

struct Table<'a> {
    file: &'a Bytes,
    /// How many more bytes may be produced, which keeps a crafted index from filling the memory.
    allowance: usize,
}

impl Table<'_> {
    fn spend(&mut self, bytes: usize) -> Result<(), Problem> {
        self.allowance = self.allowance.checked_sub(bytes).ok_or("it expands beyond any sound index")?;
        Ok(())
    }

    fn content(&mut self, (offset, size): (usize, usize)) -> Result<Bytes, Problem> {
        let (stored, rest) = self.file.get(offset..).and_then(|rest| rest.split_at_checked(size)).ok_or(CUT_SHORT)?;
        let &[compression, sum @ ..] = rest.first_chunk::<5>().ok_or(CUT_SHORT)?;
        self.spend(size)?;
        if crc32c::crc32c_append(crc32c::crc32c(stored), &[compression]) != unmask(u32::from_le_bytes(sum)) {
            return Err("a block fails its checksum");
        }
        let unreadable = "a block cannot be decompressed";
        match compression {
            0 => Ok(self.file.slice_ref(stored)),
            1 => {
                self.spend(snap::raw::decompress_len(stored).map_err(|_| unreadable)?)?;
                snap::raw::Decoder::new().decompress_vec(stored).map(Bytes::from).map_err(|_| unreadable)
            }
            _ => Err(unreadable),
        }
    }

    fn block(&mut self, place: (usize, usize)) -> Result<Vec<(Vec<u8>, Bytes)>, Problem> {
        let block = self.content(place)?;
        let (body, restarts) = block.split_last_chunk().ok_or(CUT_SHORT)?;
        let trailer = (u32::from_le_bytes(*restarts) as usize).saturating_mul(4);
        let mut rest = &body[..body.len().checked_sub(trailer).ok_or(CUT_SHORT)?];
        let (mut key, mut records) = (Vec::new(), Vec::new());
        while !rest.is_empty() {
            let value = record(&mut rest, &mut key).ok_or(CUT_SHORT)?;
            self.spend(key.len())?;
            records.push((key.clone(), block.slice_ref(value)));
        }
        Ok(records)
    }
}

/// Turns `key` into the next record's, and returns its value.
fn record<'a>(rest: &mut &'a [u8], key: &mut Vec<u8>) -> Option<&'a [u8]> {
    let (shared, fresh, length) = (varint(rest)?, varint(rest)?, varint(rest)?);
    key.truncate(key.get(..shared)?.len());
    key.extend_from_slice(rest.split_off(..fresh)?);
    rest.split_off(..length)
}
