use tfport::{Error, Model, Options};

use crate::text_graph::{FLOAT, GraphFile, call, floats, function, node, placeholder};
use crate::{feed, testdata};

fn refusal(nodes: &[String], functions: &[String]) -> Error {
    let nodes = [&[placeholder("x", FLOAT, &[-1, 2])], nodes].concat();
    GraphFile::new(&nodes, functions).load(&Options::new().inputs(["x"]).outputs(["y"])).unwrap_err()
}

#[test]
fn a_malformed_graph_is_refused_by_name() {
    let relu = |name, input| node(name, "Relu", &[input], &[]);
    let cases = [
        (vec![relu("y", "z"), relu("z", "y")], "cycle"),
        (vec![relu("y", "gone")], "`gone` names no node"),
        (vec![relu("y", "x"), relu("y", "x")], "two nodes are named `y`"),
        (vec![relu("z", "x"), relu("y", "z:3")], "output 3"),
        (vec![node("y", "Relu", &["x"], &[("leak", "f: 0.1")])], "attribute `leak`"),
        (vec![floats("w", &[3, 2], &[1.0]), node("y", "MatMul", &["x", "w"], &[])], "inner sizes are 2 and 3"),
        (vec![placeholder("other", FLOAT, &[]), node("y", "Mul", &["x", "other"], &[])], r#"set("other", "VALUE")"#),
        (vec![node("w", "VariableV2", &[], &[]), node("y", "Mul", &["x", "w"], &[])], "has no value"),
        (vec![call("y", "absent", "x")], "no function `absent`"),
    ];
    for (nodes, expected) in cases {
        let message = refusal(&nodes, &[]).to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn every_unsupported_op_that_is_needed_is_listed_and_no_other() {
    let unknown = |name, op, input| node(name, op, &[input], &[]);
    let nodes = [
        unknown("a", "AcmeOne", "x"),
        unknown("logged", "AcmeLog", "x"),
        unknown("trained", "AcmeTrain", "x"),
        node("b", "Relu", &["a", "^logged"], &[]),
        unknown("y", "AcmeTwo", "b"),
    ];
    let ops: Vec<_> =
        refusal(&nodes, &[]).split().iter().map(|problem| problem.node().unwrap().op.to_string()).collect();
    assert_eq!(ops, ["AcmeOne", "AcmeTwo"]);
}

#[test]
fn an_unknown_op_that_may_write_a_variable_is_not_skipped() {
    let nodes = [
        node("v", "VarHandleOp", &[], &[]),
        node("set", "AssignVariableOp", &["v", "x"], &[]),
        node("bump", "AcmeBump", &["v", "^set"], &[]),
        node("y", "ReadVariableOp", &["v", "^bump"], &[]),
    ];
    assert!(refusal(&nodes, &[]).message().contains("AcmeBump"));
}

#[test]
fn inlining_stops_at_its_limits() {
    let echo = function("echo", &[call("again", "echo", "x")], "again:output:0");
    assert!(refusal(&[call("y", "echo", "x")], &[echo]).message().contains("nested more than 100 deep"));

    let twice = |level: usize| {
        let below = format!("f{}", level - 1);
        function(&format!("f{level}"), &[call("a", &below, "x"), call("b", &below, "a:output:0")], "b:output:0")
    };
    let functions: Vec<_> = [function("f0", &[], "x")].into_iter().chain((1..=40).map(twice)).collect();
    assert!(refusal(&[call("y", "f40", "x")], &functions).message().contains("5 million"));
}

#[test]
fn a_vast_constant_is_refused_before_it_is_allocated() {
    let nodes = [
        placeholder("x", FLOAT, &[]),
        floats("vast", &[1 << 21, 1 << 21], &[0.5]),
        node("y", "Mul", &["x", "vast"], &[]),
    ];
    let model = GraphFile::new(&nodes, &[]).load(&Options::new()).unwrap();
    assert!(model.session().run(&feed(r#"{"x": 2}"#)).unwrap_err().to_string().contains("memory"));
}

#[test]
fn a_vocabulary_is_found_by_name_and_never_outside_its_folder() {
    let path = r#"tensor { dtype: DT_STRING string_val: "/somewhere/else/../words.txt" }"#;
    let nodes = [
        placeholder("word", "type: DT_STRING", &[-1]),
        node("table", "HashTableV2", &[], &[("key_dtype", "type: DT_STRING"), ("value_dtype", "type: DT_INT64")]),
        node("path", "Const", &[], &[("value", path)]),
        node(
            "fill",
            "InitializeTableFromTextFileV2",
            &["table", "path"],
            &[("key_index", "i: -2"), ("value_index", "i: -1")],
        ),
        crate::text_graph::ints("unknown", &[], &[-1]),
        node("id", "LookupTableFindV2", &["table", "word", "unknown"], &[]),
    ];
    let (file, assets) = (GraphFile::new(&nodes, &[]), tempfile::tempdir().unwrap());
    assert!(file.load(&Options::new()).unwrap_err().help().unwrap().contains("Options::assets"));
    let ids = |content: &str| {
        std::fs::write(assets.path().join("words.txt"), content).unwrap();
        let outputs =
            file.load(&Options::new().assets(assets.path()))?.session().run(&feed(r#"{"word": ["b", "a "]}"#))?;
        tfport::Result::<_>::Ok(outputs.get("id")?.to_i64s()?)
    };
    assert_eq!(ids("a \r\nb"), Ok(vec![1, 0]));
    assert!(ids("a\n\nb\n").unwrap_err().message().contains("line 2 is empty"));
}

#[test]
fn a_wrong_signature_lists_the_right_ones() {
    let error = Model::load_with(testdata("counter/model"), &Options::new().signature("predict")).unwrap_err();
    assert_eq!(error.help(), Some("give `Options::signature` one of `peek`, `serving_default`"));
}
