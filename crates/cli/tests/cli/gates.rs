//! `diff`, `check` and `sample` pass nothing that they have not seen to hold.

use crate::Shell;
use crate::graphs::{input, node, two_signatures};

fn saved_model(shell: &Shell, folder: &str, text: &str) {
    std::fs::create_dir(shell.path(folder)).unwrap();
    shell.write(&format!("{folder}/saved_model.pbtxt"), text);
}

#[test]
fn diff_fails_on_a_feed_that_shows_nothing() {
    let shell = Shell::new();
    shell.write("m.pbtxt", &(input("x", "FLOAT", &[-1]) + &node("y", "Tanh", &["x"], &[])));
    for (values, reason) in [("", "empty"), ("NaN, NaN", "all NaN"), ("50, 60", "never varies")] {
        shell.write("feed.json", &format!(r#"{{"x": [{values}]}}"#));
        shell.fails("diff m.pbtxt m.pbtxt --feed feed.json", reason);
    }
}

#[test]
fn diff_compares_every_signature() {
    for first in ["serving_default", "first"] {
        let shell = Shell::new();
        shell.write("feed.json", r#"{"x": [1, 2, 3, 4]}"#);
        saved_model(&shell, "old", &two_signatures(first, "Identity", "items"));
        saved_model(&shell, "renamed", &two_signatures(first, "Identity", "documents"));
        saved_model(&shell, "reversed", &two_signatures(first, "Neg", "items"));
        saved_model(&shell, "broken", &two_signatures(first, "Acme", "items"));
        shell.succeeds("diff old old --feed feed.json");
        shell.fails("diff old renamed", "in the signature `second`, the input `items` is gone");
        shell.fails("diff old reversed --feed feed.json", "in the signature `second`, `score` drifts");
        shell.fails("diff old broken", "Acme");
        shell.fails("diff broken renamed", "`items` is gone");
        shell.succeeds(&format!("diff old renamed --signature {first}"));
    }
}

#[test]
fn check_and_convert_agree() {
    let conversions = [
        "onnx",
        "onnx --cut --opset 20",
        "triton --name m",
        "triton --name .m",
        "vespa --name m --schema s",
        "vespa --name m --schema s --cut --engine onnx",
        "vespa --name m --schema s --bind absent=attribute(a)",
    ];
    let mut statuses = Vec::new();
    for model in ["ranker", "hashed", "counter", "slate", "recurrent"] {
        for flags in conversions {
            let shell = Shell::new();
            let checked = shell.run(&format!("check @{model}/model --to {flags}"));
            assert!(shell.tree("").is_empty());
            let converted = shell.run(&format!("convert @{model}/model --to {flags} -o out"));
            assert_eq!((checked.status, checked.stderr), (converted.status, converted.stderr), "{model} {flags}");
            statuses.push(checked.status);
        }
    }
    assert!(statuses.contains(&0) && statuses.contains(&1) && !statuses.contains(&2));
}

#[test]
fn a_sample_has_the_edge_values_that_the_model_takes() {
    let shell = Shell::new();
    let sample = shell.succeeds("sample @ranker/model").stdout;
    assert!(["NaN", "Infinity", r#""""#, "49"].iter().all(|edge| sample.contains(edge)), "{sample}");
    let checked = "node { name: 'y' op: 'CheckNumerics' input: 'x' attr { key: 'message' value { s: 'x' } } }";
    shell.write(
        "m.pbtxt",
        &(input("x", "FLOAT", &[-1]) + checked + &input("id", "INT64", &[-1]) + &node("z", "Neg", &["id"], &[])),
    );
    let sample = shell.succeeds("sample m.pbtxt").stdout;
    assert!(!sample.contains("NaN") && !sample.contains("Infinity"), "{sample}");
    assert!(["16777217", "9007199254740993", "9223372036854775807"].iter().any(|id| sample.contains(id)), "{sample}");
}

#[test]
fn a_sample_finds_a_shape_that_fits() {
    let shell = Shell::new();
    let nodes =
        [input("x", "FLOAT", &[7, 11]), input("shape", "INT32", &[3]), node("y", "Reshape", &["x", "shape"], &[])];
    shell.write("m.pbtxt", &nodes.concat());
    shell.succeeds("sample m.pbtxt -o feed.json");
    shell.succeeds("run m.pbtxt --feed feed.json");
}
