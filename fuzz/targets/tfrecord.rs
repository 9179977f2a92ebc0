#![no_main]
use tfport_fuzz::{file, masked_crc};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let length = (data.len() as u64).to_le_bytes();
    let record = [&length[..], &masked_crc(&length), data, &masked_crc(data)].concat();
    for content in [data, &record, &record.repeat(2)] {
        let _ = tfport::Feed::read(file("fuzz.tfrecord", content));
    }
});
