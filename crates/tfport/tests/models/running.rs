use std::sync::Arc;

use tfport::{Feed, Model, Options, Size, Tensor};
use tfport_ir::Op;
use tfport_runtime::{Limits, Plan, Profile, Session};

use crate::text_graph::{FLOAT, GraphFile, call, floats, function, ints, node, placeholder};
use crate::{assert_recorded_answers, feed, load, recorded_feed, testdata};

#[test]
fn a_long_fourier_transform_needs_no_table() {
    use crate::text_graph::{FLOAT, GraphFile, node, placeholder};
    const LENGTH: usize = 1 << 16;
    let nodes = [
        placeholder("x", FLOAT, &[-1]),
        node("length", "Shape", &["x"], &[]),
        node("bins", "RFFT", &["x", "length"], &[]),
        node("y", "Real", &["bins"], &[]),
    ];
    let model =
        GraphFile::new(&nodes, &[]).load(&tfport::Options::new().outputs(["y"]).memory_limit(32 << 20)).unwrap();
    let ones = tfport::Feed::from_iter([("x", tfport::Tensor::vector(vec![1f32; LENGTH]))]);
    let outputs = model.session().run(&ones).unwrap();
    assert_eq!(outputs.get("y").unwrap().as_slice::<f32>().unwrap()[..2], [LENGTH as f32, 0.0]);
}

#[test]
fn a_recurrent_layer_runs_as_one_step() {
    let mut profile = Profile::default();
    load("recurrent").session().run_with(&recorded_feed("recurrent"), Some(&mut profile)).unwrap();
    let has = |primitive: &str| profile.steps().iter().any(|step| step.primitive == primitive);
    assert!(has("Recur") && !has("While"));
}

#[test]
fn models_give_the_answers_of_tensorflow_lifted_and_unlifted() {
    for name in ["ranker", "hashed", "counter", "sharded", "bags", "histories", "recurrent"] {
        let (model, feed) = (load(name), recorded_feed(name));
        assert_recorded_answers(name, &model.session().run(&feed).unwrap());

        let inputs: Vec<_> = model.typed(&feed).unwrap().iter().map(|(_, tensor)| tensor.clone()).collect();
        let unlifted =
            Session::new(Arc::new(Plan::new(model.graph().unwrap(), Limits::default()).unwrap())).run(&inputs);
        let names = model.outputs().iter().map(|port| port.name().to_owned());
        assert_recorded_answers(name, &names.zip(unlifted.unwrap()).collect());
    }
}

#[test]
fn what_tensorflow_spells_out_is_lifted() {
    let primitives = |name| {
        let graph = load(name).target_graph(false).unwrap();
        graph
            .nodes()
            .filter(|(_, node)| !matches!(node.op, Op::Const(_) | Op::Input(_)))
            .map(|(_, n)| n.op.name())
            .collect::<Vec<_>>()
    };
    assert_eq!(primitives("sharded"), ["Gather", "Gather", "Table", "TableLookup"]);
    let bags = primitives("bags");
    assert_eq!(bags.iter().filter(|name| *name == "EmbeddingBag").count(), 3);
    assert!(bags.contains(&"SegmentIds".into()) && !bags.contains(&"Unique".into()), "{bags:?}");
}

#[test]
fn a_partitioned_embedding_rejects_the_ids_that_its_parts_would() {
    for (output, id) in itertools::iproduct!(["by_range", "by_remainder"], [-1, 11]) {
        let model = Model::load_with(testdata("sharded/model"), &Options::new().outputs([output])).unwrap();
        let error = model.session().run(&feed(&format!(r#"{{"ids": [0, {id}]}}"#))).unwrap_err();
        assert!(error.message().contains("outside a table of 11 rows"), "{error}");
    }
}

#[test]
fn an_error_names_the_node_and_the_input() {
    let error = load("ranker").session().run(&feed(r#"{"user": [50], "genre": ["x"], "price": [[1]]}"#)).unwrap_err();
    assert!(error.node().unwrap().name.contains("user_embedding"));
    assert!(error.to_string().contains("from: input `user`, signature `serving_default`"), "{error}");
}

#[test]
fn state_lasts_for_a_session_and_a_failed_run_changes_none() {
    let model = load("counter");
    let run = |session: &mut tfport::Session, keys: &str| {
        let outputs = session.run(&feed(&format!(r#"{{"keys": {keys}}}"#)))?;
        tfport::Result::<_>::Ok(["counts", "total"].map(|name| outputs.get(name).unwrap().to_i64s().unwrap()))
    };
    let mut session = model.session();
    assert_eq!(run(&mut session, "[5, 6]"), Ok([vec![101, 1], vec![21]]));
    assert!(run(&mut session, "[6, 0]").is_err(), "0 is the empty key");
    assert_eq!(run(&mut session, "[6]"), Ok([vec![2], vec![27]]));
    assert_eq!(run(&mut model.session(), "[6]"), Ok([vec![1], vec![16]]));
}

#[test]
fn sizes_that_must_be_equal_share_a_name() {
    let batch = Size::Named("batch".into());
    let model = load("ranker");
    assert!(model.inputs().iter().chain(model.outputs()).all(|port| port.shape().unwrap()[0] == batch));
    let fixed = Model::load_with(testdata("ranker/model"), &Options::new().shape("price", "4,1")).unwrap();
    assert_eq!(fixed.outputs()[0].describe_type(), "float32[4, 1]");
}

#[test]
fn any_tensor_can_be_an_input_or_an_output() {
    let options = Options::new()
        .inputs(["StatefulPartitionedCall/StatefulPartitionedCall/features/concat"])
        .outputs(["StatefulPartitionedCall/StatefulPartitionedCall/hidden/Relu"]);
    let model = Model::load_with(testdata("ranker/model"), &options).unwrap();
    assert_eq!(
        [&model.inputs()[0], &model.outputs()[0]].map(|port| port.describe_type()),
        ["float32[batch, 9]", "float32[batch, 8]"]
    );
}

#[test]
fn a_fixed_input_folds_its_branch_away() {
    let nodes = [
        placeholder("x", FLOAT, &[-1]),
        placeholder("training", "type: DT_BOOL", &[]),
        node("gate", "Switch", &["x", "training"], &[]),
        node("noise", "AcmeDropout", &["gate:1"], &[]),
        node("y", "Merge", &["gate", "noise"], &[]),
    ];
    let file = GraphFile::new(&nodes, &[]);
    assert!(file.load(&Options::new()).unwrap_err().message().contains("AcmeDropout"));
    let model = file.load(&Options::new().set("training", "false")).unwrap();
    assert_eq!(model.session().run(&feed(r#"{"x": [2]}"#)).unwrap().get("y").unwrap(), &Tensor::vector(vec![2f32]));
}

#[test]
fn ranks_that_only_the_feed_shows_are_taken_from_it() {
    let unranked = node("x", "Placeholder", &[], &[("dtype", FLOAT)]);
    let file = GraphFile::new(&[unranked, ints("axis", &[], &[-1]), node("y", "ArgMax", &["x", "axis"], &[])], &[]);
    let model = file.load(&Options::new()).unwrap();
    let mut session = model.session();
    for (x, y) in [("[1, 5]", Tensor::scalar(1i64)), ("[[7, 5]]", Tensor::vector(vec![0i64]))] {
        assert_eq!(session.run(&feed(&format!(r#"{{"x": {x}}}"#))).unwrap().get("y").unwrap(), &y);
    }
    let refusal = model.to_onnx(file.folder.path().join("m.onnx"), &Default::default()).unwrap_err();
    assert_eq!(refusal.kind(), tfport::ErrorKind::NeedsSizes);
    assert!(refusal.help().unwrap().contains("Options::shape"));
}

#[test]
fn a_long_chain_and_deep_calls_need_no_deep_stack() {
    let mut nodes = vec![placeholder("n0", FLOAT, &[]), floats("one", &[], &[1.0])];
    nodes.extend((1..=20_000).map(|at| node(&format!("n{at}"), "AddV2", &[&format!("n{}", at - 1), "one"], &[])));
    nodes.push(call("y", "f90", "n20000"));
    let mut functions = vec![function("f0", &[node("minus", "Neg", &["x"], &[])], "minus:y:0")];
    functions.extend(
        (1..=90).map(|at| function(&format!("f{at}"), &[call("c", &format!("f{}", at - 1), "x")], "c:output:0")),
    );
    let model = GraphFile::new(&nodes, &functions).load(&Options::new()).unwrap();
    let feed = Feed::from_iter([("n0", Tensor::scalar(0f32))]);
    assert_eq!(model.session().run(&feed).unwrap().get("y").unwrap(), &Tensor::scalar(-20_000f32));
}

#[test]
fn a_model_is_shared_between_threads() {
    let (model, feed) = (load("ranker"), recorded_feed("ranker"));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_recorded_answers("ranker", &model.session().run(&feed).unwrap()));
        }
    });
}
