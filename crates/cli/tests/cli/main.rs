//! The command line as a user sees it: exit status, stdout, stderr and files.

mod reports;
mod suites;
mod usage;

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

    fn write(&self, name: &str, content: &str) {
        std::fs::write(self.0.path().join(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}
