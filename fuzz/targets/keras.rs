#![no_main]
use std::io::{Cursor, Write};

use tfport::{Model, Options};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

const ARCHIVES: [&[u8]; 2] =
    [include_bytes!("../../testdata/keras/nesting_2.keras"), include_bytes!("../../testdata/keras/ops_3.keras")];

/// A fuzzer cannot guess a checksum, so JSON takes the place of the config in an archive that is sound.
fn with_config(archive: &[u8], config: &[u8]) -> zip::result::ZipResult<Vec<u8>> {
    let mut original = ZipArchive::new(Cursor::new(archive))?;
    let mut changed = ZipWriter::new(Cursor::new(Vec::new()));
    for name in ["metadata.json", "model.weights.h5"] {
        changed.raw_copy_file(original.by_name(name)?)?;
    }
    changed.start_file("config.json", SimpleFileOptions::default().compression_method(CompressionMethod::Stored))?;
    changed.write_all(config)?;
    Ok(changed.finish()?.into_inner())
}

// The files of testdata/keras are good seeds, and so is the config.json of each archive there.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let files = match data.first() {
        Some(b'{') => ARCHIVES.iter().map(|archive| with_config(archive, data).unwrap()).collect(),
        _ => vec![data.to_vec()],
    };
    for content in files {
        drop(Model::load_with(tfport_fuzz::file("fuzz.keras", &content), &Options::new().memory_limit(1 << 22)));
    }
});
