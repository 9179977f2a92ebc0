//! The commands in the guides to ONNX and Triton work. `cargo xtask onnx-tests` runs this, with onnxruntime.

mod guides;

use std::fs;
use std::path::Path;

use guides::follow;

#[test]
fn the_onnx_guides_can_be_followed() {
    for page in ["onnx.md", "from-tf2onnx.md", "leaving-tf-serving.md"] {
        follow(page, tempfile::tempdir().unwrap().path());
    }
}

#[test]
fn the_triton_guide_can_be_followed() {
    let folder = tempfile::tempdir().unwrap();
    follow("triton.md", folder.path());
    let config =
        |name: &str| fs::read_to_string(folder.path().join("repository").join(name).join("config.pbtxt")).unwrap();
    assert!(config("ranker").contains("max_batch_size: 4096"), "{}", config("ranker"));
    if let Some(kept) = std::env::var_os("TFPORT_KEEP_ONNX") {
        // The task then parses these with Triton's own schema.
        for name in ["ranker", "hashed"] {
            fs::write(Path::new(&kept).join(name).with_extension("pbtxt"), config(name)).unwrap();
        }
    }
}
