use std::path::Path;

use crate::Shell;

#[test]
fn bad_usage_is_status_2_and_a_bad_model_status_1() {
    let shell = Shell::new();
    for line in [
        "",
        "convert @ranker/model -o m.bin",
        "convert @ranker/model -o m.onnx --opset 9",
        "run @ranker/model --shape x",
    ] {
        assert_eq!(shell.run(line).status, 2, "{line}");
    }
    shell.write("model.pb", "\n\u{7f}garbage");
    shell.fails("run model.pb", "model.pb");
    shell.fails("run @ranker/model", "the feed lacks input `user`");
}

#[test]
fn every_command_has_an_example_in_its_help() {
    let shell = Shell::new();
    let help = shell.succeeds("--help").stdout;
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).map_while(|line| line.split_whitespace().next());
    let commands: Vec<_> = listed.filter(|command| *command != "help").collect();
    assert_eq!(commands.len(), 11);
    for command in commands {
        assert!(
            shell.succeeds(&format!("{command} --help")).stdout.contains(&format!("  tfport {command} ")),
            "{command}"
        );
    }
    assert!(shell.succeeds("completions zsh").stdout.contains("--unchecked-ids"));
}

#[test]
fn the_flags_of_tf2onnx_work() {
    let shell = Shell::new();
    let flags =
        "--tag serve --signature_def serving_default --opset 15 --large_model --inputs user[2],genre,price[2,1]";
    shell.succeeds(&format!("convert --saved-model @ranker/model --output M.ONNX {flags}"));
    let manifest: serde_json::Value = serde_json::from_str(&shell.read("M.manifest.json")).unwrap();
    assert_eq!(manifest["outputs"]["score"]["shape"], serde_json::json!([2, 1]));
}

#[test]
fn ports_are_renamed_in_order_or_by_name() {
    let shell = Shell::new();
    let convert = "convert --saved-model @ranker/model --output m.onnx --opset 13";
    shell.succeeds(&format!("{convert} --inputs user:0,genre:0,price:0 --rename-inputs u,g --rename-outputs score=s"));
    let manifest: serde_json::Value = serde_json::from_str(&shell.read("m.manifest.json")).unwrap();
    assert_eq!(manifest["inputs"]["g"]["input"], "genre:0");
    assert_eq!(manifest["inputs"]["price:0"]["input"], "price:0");
    assert_eq!(manifest["outputs"]["score"]["name"], "s");
    for (flags, reason) in [
        ("--rename-inputs a,b,c,d", "no input is left to be named `d`"),
        ("--rename-inputs usr=u", "no input is named `usr`"),
        ("--rename-outputs user", "two ports would be named `user`"),
        ("--inputs-as-nchw price:0", "only four axes"),
        ("--concrete_function 9", "no concrete function 9"),
    ] {
        shell.fails(&format!("{convert} {flags}"), reason);
    }
}

#[test]
fn every_other_flag_of_tf2onnx_gets_advice() {
    let flags = "--tflite --tfjs --ignore_default --use_default --use-graph-names --dequantize --custom-ops \
        --extra_opset --load_op_libraries --target --continue_on_error --verbose -v --debug --output_frozen_graph";
    for flag in flags.split_whitespace() {
        let outcome = Shell::new().run(&format!("convert {flag} x --output m.onnx"));
        assert!(outcome.status == 2 && outcome.stderr.contains(&format!("{flag} is a flag of tf2onnx")), "{flag}");
    }
}

#[test]
fn a_sample_is_a_feed_in_every_format() {
    let shell = Shell::new();
    let answers = ["npz", "json", "jsonl", "yaml"].map(|format| {
        shell.succeeds(&format!("sample @ranker/model --batch 5 -o feed.{format}"));
        shell.succeeds(&format!("run @ranker/model --feed feed.{format}")).json()
    });
    assert_eq!(answers[0]["score"].as_array().unwrap().len(), 5);
    assert!(answers.iter().all(|answer| *answer == answers[0]));
}

/// `verify` needs an engine, so the engine tests cover it.
#[test]
fn the_commands_in_the_readme_run() {
    let readme = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../README.md")).unwrap();
    let commands =
        readme.lines().filter_map(|line| line.strip_prefix("tfport ").or(line.strip_prefix("cargo run --release -- ")));
    let commands: Vec<_> = commands.filter(|line| !line.starts_with("verify")).collect();
    assert!(commands.len() >= 6);
    let shell = Shell::new();
    for command in commands {
        shell.succeeds(&command.split('#').next().unwrap().replace("testdata/models/", "@"));
    }
}
