//! The command line as a user sees it: exit status, stdout, stderr and files.

mod gates;
mod graphs;
mod inputs;
mod labels;
mod logs;
mod outputs;
mod reports;
mod suites;
mod usage;
mod ways_out;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Outcome {
    fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

fn models() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata/models")
}

/// A scratch folder to run in. An argument's leading `@` stands for testdata/models.
struct Shell(tempfile::TempDir);

impl Shell {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn run(&self, line: &str) -> Outcome {
        let arguments =
            line.split_whitespace().map(|word| word.strip_prefix('@').map_or(word.into(), |path| models().join(path)));
        let output = Command::new(env!("CARGO_BIN_EXE_tfport")).args(arguments).current_dir(&self.0).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Outcome { status: output.status.code().unwrap(), stdout, stderr }
    }

    #[track_caller]
    fn succeeds(&self, line: &str) -> Outcome {
        let outcome = self.run(line);
        assert_eq!(outcome.status, 0, "{line}: {}", outcome.stderr);
        outcome
    }

    /// Expects status 1, with `reason` on stderr.
    #[track_caller]
    fn fails(&self, line: &str, reason: &str) -> Outcome {
        let outcome = self.run(line);
        assert!(
            outcome.status == 1 && outcome.stderr.contains(reason),
            "{line}: {}: {}",
            outcome.status,
            outcome.stderr
        );
        outcome
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Every file below `folder`, hidden ones too, by its path from there.
    fn tree(&self, folder: impl AsRef<Path>) -> BTreeMap<PathBuf, Vec<u8>> {
        let root = self.0.path().join(folder);
        let mut files = BTreeMap::new();
        for entry in root.read_dir().unwrap().map(Result::unwrap) {
            let name = PathBuf::from(entry.file_name());
            if entry.path().is_dir() {
                files.extend(self.tree(entry.path()).into_iter().map(|(below, content)| (name.join(below), content)));
            } else {
                files.insert(name, std::fs::read(entry.path()).unwrap());
            }
        }
        files
    }

    /// Copies a folder, whose path may count from testdata/models.
    fn copy(&self, from: impl AsRef<Path>, to: &str) {
        for (name, content) in self.tree(models().join(from)) {
            let path = self.path(to).join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
    }

    fn write(&self, name: &str, content: &str) {
        std::fs::write(self.0.path().join(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}
