#![no_main]
use std::fs;
use std::path::Path;

use tfport::{Feed, Model};
use tfport_fuzz::file;

const ORIGINAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/addons/merged");
const COPIED: [&str; 2] = ["variables/variables.index", "variables/variables.data-00000-of-00001"];
const SHARD: &str = "variables/TFRADynamicEmbedding/merged_mht_1of1_rank0_size1";

// The first byte says where the keys end and the vectors start.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&middle, rest)) = data.split_first() else { return };
    let (keys, values) = rest.split_at(rest.len().min(middle.into()));
    let copy = |name: &str| file(name, &fs::read(Path::new(ORIGINAL).join("model").join(name)).unwrap());
    let graph = copy("saved_model.pb");
    fs::create_dir_all(graph.with_file_name("variables/TFRADynamicEmbedding")).unwrap();
    COPIED.into_iter().for_each(|name| drop(copy(name)));
    file(&format!("{SHARD}-keys"), keys);
    file(&format!("{SHARD}-values"), values);
    let feed = Feed::read(Path::new(ORIGINAL).join("feed.json")).unwrap();
    drop(Model::load(graph).and_then(|model| model.session().run(&feed)));
});
