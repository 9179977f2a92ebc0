#![no_main]
use std::fs;

use tfport_forest::{Model, Wanted};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/ops/forests");
const FORESTS: [&str; 4] = ["conditions", "oblique", "sets", "shares"];
const FILES: [&str; 4] = ["header.pb", "data_spec.pb", "_header.pb", "nodes-00000-of-00001"];

// The data stands for each file of each forest in turn, so the files in that folder are good seeds.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for forest in FORESTS {
        for replaced in FILES {
            let files = |name: &str| {
                let is_replaced = name == replaced || replaced.starts_with('_') && name.ends_with(replaced);
                let content =
                    if is_replaced { Ok(data.to_vec()) } else { fs::read(format!("{FOLDER}/{forest}.{name}")) };
                content.map(Into::into).map_err(tfport_ir::Diagnostic::new)
            };
            drop(Model::read(&files, Wanted::Predictions));
        }
    }
});
