#![no_main]
use tfport_proto::tensorflow::{GraphDef, SavedModel};
use tfport_proto::text;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = text::parse::<GraphDef>(data);
    let _ = text::parse::<SavedModel>(data);
});
