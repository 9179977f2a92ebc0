#![no_main]
use std::sync::LazyLock;

use tfport_fuzz::Recorded;

static CASES: LazyLock<[Recorded; 3]> =
    LazyLock::new(|| ["csv_types", "csv_options", "csv_selected"].map(|case| Recorded::load("transform", case)));

libfuzzer_sys::fuzz_target!(|line: &[u8]| CASES.iter().for_each(|case| case.run(line)));
