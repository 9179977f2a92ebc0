//! The commands in the guides to ONNX and Triton work. `cargo xtask onnx-tests` runs this, with onnxruntime.

use std::fs;
use std::path::Path;
use std::process::Command;

/// Runs each line of a page's `sh` blocks in `folder`.
fn follow(page: &str, folder: &Path) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let text = fs::read_to_string(root.join("docs").join(page)).unwrap();
    let blocks = text.split("```sh").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let commands: Vec<_> = blocks.flat_map(|block| block.trim().lines()).collect();
    assert!(!commands.is_empty(), "{page} has no commands");
    for command in commands {
        let words = command.strip_prefix("tfport ").unwrap().split_whitespace();
        let arguments = words.map(|word| if word.starts_with("testdata/") { root.join(word) } else { word.into() });
        let output = Command::new(env!("CARGO_BIN_EXE_tfport")).args(arguments).current_dir(folder).output().unwrap();
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn the_onnx_guides_can_be_followed() {
    for page in ["onnx.md", "from-tf2onnx.md"] {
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
