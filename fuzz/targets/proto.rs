#![no_main]
use std::sync::LazyLock;

use tfport_fuzz::Recorded;

static CASES: LazyLock<[Recorded; 5]> =
    LazyLock::new(|| ["one", "many", "packed", "widened", "example_lists"].map(|case| Recorded::load("protos", case)));

libfuzzer_sys::fuzz_target!(|message: &[u8]| CASES.iter().for_each(|case| case.run(message)));
