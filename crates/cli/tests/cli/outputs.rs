//! What a command may replace or delete, and what it leaves when it is stopped.

use std::fs;

use crate::Shell;

const TRITON: &str = "--to triton --name m -o repository";
const VESPA: &str = "--to vespa --name m --schema doc -o app";

#[test]
fn files_that_only_look_like_by_products_stay() {
    let shell = Shell::new();
    shell.write("m.onnx.data", "another converter's");
    shell.write("m.preprocess.pb", "mine");
    shell.succeeds("convert @ranker/model -o m.onnx");
    shell.succeeds("convert @ranker/model -o m.onnx");
    let before = shell.tree("");
    assert_eq!(before.len(), 4);
    shell.fails("convert @hashed/model --cut -o m.onnx", "m.preprocess.pb: tfport did not write this file");
    shell.fails("convert @ranker/model --to onnx -o m.bin", "the manifest of another model");
    assert_eq!(shell.tree(""), before);

    shell.write("m.manifest.json", &shell.read("m.manifest.json").replace("serving_default", "edited"));
    shell.fails("convert @ranker/model -o m.onnx", "m.manifest.json: tfport did not write this file");
}

#[test]
fn no_command_writes_over_an_input() {
    let shell = Shell::new();
    shell.copy("ranker", "");
    shell.succeeds("convert model -o m.onnx");
    shell.succeeds(&format!("convert @two_tower/model {VESPA} --bind item_id=attribute(sku)"));
    shell.write("items.jsonl", r#"{"id": 1, "item_id": 7}"#);
    let before = shell.tree("");
    for line in [
        "convert model --to onnx -o model/saved_model.pb",
        "convert model --to onnx -o model/assets/../assets/genres.txt",
        "run model --feed feed.json -o ./feed.json",
        "encode m.manifest.json --feed feed.json -o m.manifest.json",
        "encode app/tfport/m/manifest.json --documents items.jsonl -o items.jsonl",
        "encode app/tfport/m/manifest.json --documents items.jsonl -o app/schemas/doc/m.profile",
    ] {
        shell.fails(line, "one of the inputs");
    }
    shell.fails("test --junit suite.yaml @ranker/suite.yaml", "no JUnit report");
    assert_eq!(shell.tree(""), before);
}

#[test]
fn a_tuned_config_is_kept_while_it_fits() {
    let shell = Shell::new();
    shell.succeeds(&format!("convert @ranker/model {TRITON}"));
    let tuned = shell.read("repository/m/config.pbtxt") + "instance_group [{ count: 4 }]\n";
    shell.write("repository/m/config.pbtxt", &tuned);
    let old = shell.tree("repository/m/1");
    for _ in 0..2 {
        assert!(shell.succeeds(&format!("convert @ranker_retrained/model {TRITON}")).stdout.contains("is kept"));
    }
    assert_ne!(shell.tree("repository/m/1"), old);
    shell.fails(&format!("convert @ranker_renamed/model {TRITON}"), "config.pbtxt: tfport did not write");
    assert_eq!(shell.read("repository/m/config.pbtxt"), tuned);

    fs::rename(shell.path("repository/m/config.pbtxt"), shell.path("tuned")).unwrap();
    shell.succeeds(&format!("convert @ranker_renamed/model {TRITON}"));
}

#[test]
fn a_conversion_is_the_version_that_triton_serves() {
    let shell = Shell::new();
    shell.succeeds(&format!("convert @ranker/model {TRITON}"));
    shell.copy(shell.path("repository/m/1"), "repository/m/9");
    for _ in 0..2 {
        assert!(shell.succeeds(&format!("convert @ranker_retrained/model {TRITON}")).stdout.contains("10/model.onnx"));
    }
    assert_eq!(shell.tree("repository/m/9"), shell.tree("repository/m/1"));

    let config = shell.read("repository/m/config.pbtxt");
    let pin = |versions| {
        shell.write(
            "repository/m/config.pbtxt",
            &format!("{config}version_policy {{ specific {{ versions: {versions} }} }}"),
        )
    };
    pin("[1, 9]");
    shell.fails(&format!("convert @ranker/model {TRITON}"), "add 10 to its `versions`");
    pin("[1, 10]");
    shell.succeeds(&format!("convert @ranker/model {TRITON}"));
}

#[test]
fn a_package_loses_only_the_stale_files_of_the_same_profile() {
    let shell = Shell::new();
    shell.succeeds(&format!("convert @ranker/model {VESPA}"));
    shell.write("app/tfport/m/notes.json", "{}");
    shell.write("app/schemas/doc/m.profile", &shell.read("app/schemas/doc/m.profile").replace('\n', "\r\n"));
    shell.succeeds(&format!("convert @two_tower/model {VESPA}"));
    shell.succeeds("convert @two_tower/model --to vespa --name m --schema doc -o fresh");
    fs::remove_file(shell.path("app/tfport/m/notes.json")).unwrap();
    assert_eq!(shell.tree("app"), shell.tree("fresh"));

    shell.write("app/schemas/book.sd", "schema book {}");
    let before = shell.tree("app");
    shell.fails("convert @ranker/model --to vespa --name m --schema book -o app", "choose another --name");
    assert_eq!(shell.tree("app"), before);
}

#[test]
fn what_a_release_without_digests_wrote_is_converted_over() {
    let shell = Shell::new();
    shell.copy("../stored/format_1", "");
    // A schema that is there already decides whether updates store documents.
    fs::create_dir_all(shell.path("fresh/app/schemas")).unwrap();
    shell.write("fresh/app/schemas/doc.sd", &shell.read("app/schemas/doc.sd"));
    for (target, folder) in [(VESPA, "app/tfport"), (TRITON, "repository")] {
        shell.succeeds(&format!("convert @ranker/model {target}"));
        shell.succeeds(&format!("convert @ranker/model {}", target.replace("-o ", "-o fresh/")));
        assert_eq!(shell.tree(folder), shell.tree(format!("fresh/{folder}")));
    }
    shell.succeeds("convert @ranker/model -o hashed.onnx");
    assert!(!shell.path("hashed.preprocess.pb").exists());

    let shell = Shell::new();
    shell.copy("../stored/format_1", "");
    shell.write("repository/m/config.pbtxt", &(shell.read("repository/m/config.pbtxt") + "# tuned\n"));
    shell.fails(&format!("convert @ranker/model {TRITON}"), "config.pbtxt");
}

#[test]
fn a_package_and_its_model_can_move_together() {
    let shell = Shell::new();
    shell.copy("two_tower", "here");
    shell.succeeds(
        "convert here/model --to vespa --name m --schema doc -o here/app --precompute --bind item_id=attribute(sku)",
    );
    assert!(!shell.read("here/app/tfport/m/manifest.json").contains(shell.0.path().to_str().unwrap()));
    fs::rename(shell.path("here"), shell.path("there")).unwrap();
    shell.succeeds("encode there/app/tfport/m/manifest.json --documents there/items.jsonl");
}

#[test]
fn a_documents_own_fields_keep_their_values() {
    let shell = Shell::new();
    shell.succeeds(&format!(
        "convert @two_tower/model {VESPA} --bind item_topic=attribute(topic) --bind item_price=attribute(price)"
    ));
    let encode = "encode app/tfport/m/manifest.json --documents items.jsonl";
    shell.write("items.jsonl", r#"{"id": 1, "item_topic": "men's 12\" boots", "item_price": 19.990000001}"#);
    let fields = serde_json::json!({"topic": {"assign": "men's 12\" boots"}, "price": {"assign": 19.990000001}});
    assert_eq!(shell.succeeds(encode).json()["fields"], fields);
    shell.write("items.jsonl", r#"{"id": 1, "item_topic": "\ufffdboots", "item_price": 1}"#);
    shell.fails(encode, "--precompute");
    shell.succeeds(&format!("convert @two_tower/model {VESPA} --bind item_topic=attribute(topic) --precompute"));
    shell.succeeds(encode);
}

#[test]
fn a_table_knows_a_key_as_a_string_field_holds_it() {
    let shell = Shell::new();
    shell.succeeds(&format!("convert @two_tower/model {VESPA} --bind item_topic=attribute(topic) --constants json"));
    let key = "it's \"both\"";
    let escaped: String = key.bytes().fold("\u{fffd}".into(), |label, byte| format!("{label}{byte:02x}"));
    let files = shell.tree("app/tfport/m").into_values();
    let constants = files.map(|content| serde_json::from_slice::<serde_json::Value>(&content).unwrap());
    let rows = constants.flat_map(|constant| [constant["blocks"].clone(), constant["cells"].clone()]);
    let tables: Vec<_> = rows.filter(|rows| rows.get(&escaped).is_some()).collect();
    assert!(!tables.is_empty() && tables.iter().all(|rows| rows[key] == rows[&escaped]));
}

#[cfg(unix)]
mod unix {
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Command, Stdio};

    use super::*;

    /// Runs a shell script, in which `tfport` is the binary and `$MODELS` is testdata/models.
    fn script(shell: &Shell, text: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", &text.replace("tfport ", "\"$0\" "), env!("CARGO_BIN_EXE_tfport")]);
        command.env("MODELS", crate::models()).current_dir(&shell.0);
        command
    }

    #[test]
    fn a_signal_leaves_nothing_behind_or_the_next_writer_clears_it() {
        let shell = Shell::new();
        shell.succeeds(&format!("convert @two_tower/model {VESPA} --bind item_id=attribute(sku)"));
        fs::create_dir(shell.path("out")).unwrap();
        let entries = || shell.path("out").read_dir().unwrap().count();
        for (signal, left) in [(libc::SIGTERM, 0), (libc::SIGKILL, 1)] {
            let mut command =
                script(&shell, "exec tfport encode app/tfport/m/manifest.json --documents - -o out/u.jsonl");
            let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
            let _held_open = child.stdin.take();
            let has_begun = |entry: std::io::Result<fs::DirEntry>| entry.unwrap().path().join("0").exists();
            while !shell.path("out").read_dir().unwrap().any(has_begun) {
                assert!(child.try_wait().unwrap().is_none());
                std::thread::yield_now();
            }
            assert!(script(&shell, &format!("kill -{signal} {}", child.id())).status().unwrap().success());
            assert_eq!(child.wait().unwrap().signal(), Some(signal));
            assert_eq!(entries(), left);
        }
        shell.succeeds("sample @ranker/model -o out/feed.json");
        assert_eq!(entries(), 1);
    }

    #[test]
    fn a_write_that_fails_changes_nothing() {
        let shell = Shell::new();
        shell.succeeds(&format!("convert @ranker/model {VESPA}"));
        let before = shell.tree("");
        let failed = script(&shell, &format!("ulimit -f 1; tfport convert \"$MODELS/two_tower/model\" {VESPA}"))
            .output()
            .unwrap();
        assert!(String::from_utf8_lossy(&failed.stderr).contains("cannot write app/"), "{failed:?}");
        assert_eq!(shell.tree(""), before);
    }

    #[test]
    fn few_files_are_open_at_a_time() {
        let shell = Shell::new();
        let convert = format!("tfport convert \"$MODELS/two_tower/model\" {VESPA}");
        assert!(
            script(&shell, &format!("exec 3>&- 4>&- 5>&- 6>&-; ulimit -n 16; {convert} && {convert}"))
                .output()
                .unwrap()
                .status
                .success()
        );
    }

    #[test]
    fn a_redirected_stream_is_appended_to() {
        let shell = Shell::new();
        shell.write("log", "earlier\n");
        assert!(
            script(&shell, "tfport sample \"$MODELS/ranker/model\" -o /dev/stdout >> log").status().unwrap().success()
        );
        assert!(shell.read("log").starts_with("earlier\n{"));
    }
}
