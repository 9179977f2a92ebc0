use std::fs;
use std::path::Path;
use std::process::Command;

/// Runs each line of a page's `sh` blocks in `folder`.
pub fn follow(page: &str, folder: &Path) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let text = fs::read_to_string(root.join("docs").join(page)).unwrap();
    let blocks = text.split("```sh").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let commands: Vec<_> = blocks.flat_map(|block| block.trim().lines()).collect();
    assert!(!commands.is_empty(), "{page} has no commands");
    for command in commands {
        let words = command.strip_prefix("tfport ").unwrap().split_whitespace().map(|word| word.trim_matches('\''));
        let arguments = words.map(|word| if word.starts_with("testdata/") { root.join(word) } else { word.into() });
        let output = Command::new(env!("CARGO_BIN_EXE_tfport")).args(arguments).current_dir(folder).output().unwrap();
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    }
}
