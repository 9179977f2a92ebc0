//! A refusal's help works when it is followed.

use crate::Shell;
use crate::graphs::{input, node, two_signatures};

impl Shell {
    /// `line` must fail with `advice` in its help, and succeed once `flags` are added.
    #[track_caller]
    fn follow(&self, line: &str, advice: &str, flags: &str) {
        let stderr = self.fails(line, "help: ").stderr;
        assert!(stderr.lines().any(|line| line.contains("help: ") && line.contains(advice)), "{stderr}");
        self.succeeds(&format!("{line} {flags}"));
    }

    fn graph(&self, nodes: &[String]) {
        self.write("m.pbtxt", &(input("x", "FLOAT", &[-1]) + &nodes.concat()));
    }
}

#[test]
fn inputs_step_over_an_unsupported_op() {
    let shell = Shell::new();
    let cases = [
        ("out_type=INT64", node("y", "Neg", &["a"], &[]), "a", "int64"),
        ("T=FLOAT", node("y", "Cast", &["a"], &["SrcT=INT32", "DstT=FLOAT"]), "a", "int32"),
        ("T=FLOAT", node("y", "GatherNd", &["x", "a:1"], &["Tindices=INT64"]), "x,a:1[?,1]", "int64"),
        ("", node("y", "StringToNumber", &["a"], &[]), "a", "string"),
        ("", node("y", "Neg", &["a"], &[]), "a=float64[?]", "float64"),
    ];
    for (attribute, user, inputs, dtype) in cases {
        shell.graph(&[node("a", "Acme", &["x"], &[attribute]), user]);
        shell.follow("check m.pbtxt", "--inputs", &format!("--inputs {inputs}"));
        let report = shell.succeeds(&format!("inspect m.pbtxt --json --inputs {inputs}")).json();
        assert_eq!(report["inputs"].as_array().unwrap().last().unwrap()["dtype"], dtype);
    }
    shell.fails("check m.pbtxt --inputs a", "--inputs a=float32");
    shell.write("feed.json", r#"{"a": [2]}"#);
    assert_eq!(shell.succeeds("run m.pbtxt --inputs a=float32 --feed feed.json").json()["y:0"][0], -2.0);
}

#[test]
fn the_flags_that_choose_a_part_lead_out() {
    let shell = Shell::new();
    shell.graph(&[node("t", "Tanh", &["x"], &[]), node("y", "Acme", &["t"], &[])]);
    shell.follow("check m.pbtxt", "--outputs", "--outputs t");
    shell.graph(&[input("rate", "FLOAT", &[]), node("y", "Mul", &["x", "rate"], &[])]);
    shell.follow("check m.pbtxt --inputs x", "--set rate=VALUE", "--set rate=1");
    shell.follow("check m.pbtxt --inputs x", "add it to --inputs", "--inputs rate");
    shell.write("m.pbtxt", &(node("x", "Placeholder", &[], &["dtype=FLOAT"]) + &node("y", "Softmax", &["x"], &[])));
    shell.follow("convert m.pbtxt -o m.onnx", "--shape", "--shape x=?,128");
    shell.write("saved_model.pbtxt", &two_signatures("first", "Neg", "x"));
    shell.follow("check .", "--signature one of `first`, `second`", "--signature second");
}

#[test]
fn the_flags_of_a_conversion_lead_out() {
    let shell = Shell::new();
    shell.follow("convert @hashed/model -o m.onnx", "--cut", "--cut");
    shell.follow("convert @counter/model -o c.onnx", "a signature that only reads", "--signature peek");
    shell.follow("convert @bags/model --signature examples --to vespa --name b --schema s -o app", "--cut", "--cut");
    let precompute = "convert @ranker/model --to vespa --name r --schema s -o other --precompute";
    shell.follow(
        &format!("{precompute} --bind price=query(price)"),
        "--bind PORT=attribute(FIELD)",
        "--bind user=attribute(user)",
    );
    shell
        .write("m.pbtxt", &(input("x", "STRING", &[-1]) + "node { name: 'y' op: 'StringJoin' input: 'x' input: 'x' }"));
    shell.fails("convert m.pbtxt -o joined.onnx --opset 18", "--opset 20");
    shell.succeeds("convert m.pbtxt -o joined.onnx --opset 20");
    shell.succeeds("convert m.pbtxt -o joined.onnx");
}

#[test]
fn a_keras_file_needs_no_way_out() {
    Shell::new().succeeds("convert --keras @../keras/nesting_2.h5 --output m.onnx");
}
