//! What the recorded cases of JAX cannot show: what their modules become, and which modules are refused.

use std::fs;

use tfport::{Model, Options, Result};
use tfport_fixtures::Case;
use tfport_ir::Op;

fn case(name: &str) -> Case {
    tfport_fixtures::cases().into_iter().find(|case| case.name == name).unwrap()
}

fn load(case: &Case) -> Result<Model> {
    let options = Options::new().inputs(case.inputs.iter().map(|input| &input.name)).outputs(&case.outputs);
    Model::load_with(&case.graph, &options)
}

#[test]
fn layers_are_found_in_their_spellings() {
    let expected: [(&str, &[&str], &[&str]); 8] = [
        ("jax_ops/softmax", &["Softmax"], &["Exp", "Broadcast"]),
        ("jax_ops/log_softmax", &["Softmax"], &["Exp", "Log"]),
        ("jax_ops/gelu_tanh", &["GeluTanh"], &["Mul"]),
        ("jax_ops/gelu_exact", &["Gelu"], &["Mul"]),
        ("jax_ops/layer_norm", &["LayerNorm"], &["Reduce", "Mul"]),
        ("jax_keras/ranker", &["Gather", "Dense"], &["Exp", "Sigmoid", "Relu"]),
        ("jax_keras/transformer", &["Softmax", "LayerNorm", "Dense"], &["Exp", "Rsqrt"]),
        ("jax_keras/lstm", &["While", "ListSet"], &["Select", "Exp"]),
    ];
    let cases = tfport_fixtures::cases();
    for (name, present, absent) in expected {
        let model = load(cases.iter().find(|case| case.name == name).unwrap()).unwrap();
        let graph = tfport_convert::onnx_graph(&model, &Default::default()).unwrap();
        let ops: Vec<String> = graph.all_nodes().iter().map(|node| node.op.name()).collect();
        let has = |op: &&str| ops.iter().any(|own| own == op);
        assert!(present.iter().all(has) && !absent.iter().any(has), "{name} has {ops:?}");
    }
}

/// The refusal of a case once some bytes of its file are replaced by as many others.
fn refusal(name: &str, old: &[u8], new: &[u8]) -> String {
    let mut case = case(name);
    let mut bytes = fs::read(&case.graph).unwrap();
    for at in 0..bytes.len() {
        if bytes[at..].starts_with(old) {
            bytes[at..][..new.len()].copy_from_slice(new);
        }
    }
    let folder = tempfile::tempdir().unwrap();
    case.graph = folder.path().join("changed.pb");
    fs::write(&case.graph, bytes).unwrap();
    load(&case).and_then(|model| model.graph().map(drop)).unwrap_err().to_string()
}

#[test]
fn what_is_not_read_is_refused_by_name() {
    let changes: [(&[u8], &[u8], &str); 5] = [
        (b"StableHLO_v1.10.0", b"StableHLO_v1.99.0", "StableHLO 1.99.0 is not supported"),
        (b"version\x12\x02\x18\x0a", b"version\x12\x02\x18\x0b", "version 11 of XlaCallModule"),
        (b"tanh_v2", b"imag_v1", "`imag`: this op is not supported"),
        (b"shape_assertion", b"lapack_sgetrf_x", "the target `lapack_sgetrf_x`"),
        (b"ML\xefR", b"MLIR", "the StableHLO module is damaged"),
    ];
    for (old, new, expected) in changes {
        let message = refusal("jax_modules/version_1_10_0", old, new);
        assert!(message.contains(expected) && message.contains("XlaCallModule"), "{message}");
    }
}

#[test]
fn variables_that_keras_writes_back_are_constants() {
    let model = crate::load("keras_on_jax");
    let answers = model.session().run(&crate::recorded_feed("keras_on_jax")).unwrap();
    crate::assert_recorded_answers("keras_on_jax", &answers);
    let graph = model.graph().unwrap();
    assert!(graph.nodes().all(|(_, node)| !matches!(node.op, Op::State(_) | Op::Commit(_))));
}
