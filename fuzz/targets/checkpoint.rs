#![no_main]
use tfport_fuzz::{file, masked_crc};
use tfport_files::Checkpoint;

const MAGIC: [u8; 8] = 0xdb47_7524_8b80_fb57_u64.to_le_bytes();

fn handle(offset: usize, size: usize) -> Vec<u8> {
    let two_byte_varint = |number: usize| [number as u8 | 0x80, (number >> 7) as u8 & 0x7f];
    [two_byte_varint(offset), two_byte_varint(size)].concat()
}

/// An index whose one data block is `block`, which ends in its type byte.
fn index_around(block: &[u8]) -> Vec<u8> {
    let listing = [&[0, 1, 4, 0xff][..], &handle(0, block.len().saturating_sub(1)), &[0, 0, 0, 0, 1, 0, 0, 0, 0]].concat();
    let mut footer = [handle(0, 0), handle(block.len() + 4, listing.len() - 1)].concat();
    footer.resize(40, 0);
    [block, &masked_crc(block), &listing, &masked_crc(&listing), &footer, &MAGIC].concat()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for shard in ["00000-of-00001", "00000-of-00002", "00001-of-00002"] {
        file(&format!("fuzz.data-{shard}"), data);
    }
    // A whole index as a seed also gives a block: what stands before the blocks that list and end it.
    let first_block = (1..data.len().saturating_sub(4)).take(2048).find(|&end| masked_crc(&data[..end]) == data[end..end + 4]);
    for index in [data.to_vec(), index_around(&data[..first_block.unwrap_or(data.len())])] {
        let Ok(checkpoint) = Checkpoint::open(file("fuzz.index", &index).with_extension("")) else { continue };
        for constant in checkpoint.keys().filter_map(|key| checkpoint.read(key, "").ok()) {
            if constant.len() < 1 << 16 {
                let _ = (constant.verify(), constant.load());
            }
        }
    }
});
