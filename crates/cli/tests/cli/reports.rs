use serde_json::json;

use crate::Shell;

/// A graph with an op that nothing supports, and names that would be markup anywhere.
const HOSTILE: &str = r#"
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "\"]; <b>&\033[2J/y" op: "Acme<i>" input: "x" }
"#;

#[test]
fn inspect_describes_ports_tables_and_targets() {
    let report = Shell::new().succeeds("inspect @sharded/model --json").json();
    assert_eq!(report["inputs"][1]["name"], "keys");
    assert_eq!([&report["tables"][0]["entries"], &report["tables"][0]["shards"]], [7, 3]);
    assert_eq!(report["targets"][0], json!({"target": "onnx", "verdict": "whole", "reasons": []}));
}

#[test]
fn a_model_that_does_not_import_is_still_drawn_and_its_text_stays_text() {
    let shell = Shell::new();
    shell.write("model.pbtxt", HOSTILE);
    let text = shell.succeeds("inspect model.pbtxt --nodes --graph model.svg").stdout;
    assert!(text.contains("1 Acme<i> (not supported)") && text.contains("blocked") && !text.contains('\x1b'), "{text}");
    let svg = shell.read("model.svg");
    assert!(svg.contains("Acme&lt;i&gt;") && !svg.contains("<b>") && !svg.contains('\x1b'));
    shell.succeeds("inspect model.pbtxt --graph model.dot");
    assert!(shell.read("model.dot").contains(r#"label="\"]; <b>"#));
    assert!(!shell.fails("check model.pbtxt", "Acme<i>").stderr.contains('\x1b'));
}

#[test]
fn a_picture_has_a_box_per_layer_however_many_nodes_there_are() {
    let node = |at: usize| {
        let name = |at: usize| if at == 0 { "x".into() } else { format!("net/block_{}/op_{at}", (at - 1) / 20) };
        format!("node {{ name: '{}' op: 'Tanh' input: '{}' }}\n", name(at), name(at - 1))
    };
    let shell = Shell::new();
    shell.write(
        "model.pbtxt",
        &[HOSTILE.lines().nth(1).unwrap().into()].into_iter().chain((1..=2000).map(node)).collect::<String>(),
    );
    shell.succeeds("inspect model.pbtxt --graph model.dot");
    let dot = shell.read("model.dot");
    assert_eq!([dot.matches("label=").count(), dot.matches("->").count()], [102, 101]);
}

#[test]
fn check_reports_as_json_too() {
    let report = Shell::new().fails("check @ranker_broken/model --weights --json", "only 4 rows").json();
    assert_eq!((&report["ok"], report["problems"].as_array().unwrap().len()), (&json!(false), 2));
}

#[test]
fn diff_lets_a_light_retraining_pass_and_catches_shuffled_rows() {
    let shell = Shell::new();
    shell.succeeds("sample @ranker/model --batch 64 -o feed.npz");
    shell.succeeds("diff @ranker/model @ranker_retrained/model --feed feed.npz");
    shell.fails("diff @ranker/model @ranker_retrained/model --feed feed.npz --max-drift 0", "drifts");
    let report =
        shell.fails("diff @ranker/model @ranker_shuffled/model --feed feed.npz --json", "`score` drifts").json();
    assert!(report["outputs"][0]["top_k_overlap"].as_f64().unwrap() < 0.8);
    assert_eq!(report["tables"][0]["old_rate"], report["tables"][0]["new_rate"]);
}

#[test]
fn diff_catches_a_renamed_input_and_a_lost_signature() {
    let shell = Shell::new();
    shell.fails("diff @ranker/model @ranker_renamed/model", "the input `user` is gone; it seems to be `user_id` now");
    shell.fails("diff @counter/model @ranker/model", "the signature `peek` is gone");
}
