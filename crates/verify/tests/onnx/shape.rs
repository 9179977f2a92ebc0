//! What the written files look like: the forms that onnxruntime runs fastest, and external data.

use std::sync::Arc;

use protobuf::Message;
use tfport_fixtures::{cases, check_all};
use tfport_ir::{Builder, Graph, Type};
use tfport_onnx::Options;
use tfport_proto::onnx::ModelProto;
use tfport_tensor::{DType, Tensor};

use crate::fixtures::graph_of;
use crate::generator::folder;
use crate::{engine, run_converted, write};

/// How often a tame feed meets an operator: those of the main graph and of its `then` branches.
fn count(graph: &Graph, op: &str) -> usize {
    let mut bytes = Vec::new();
    tfport_onnx::emit(graph, &Options::default()).unwrap().write_model(&mut bytes).unwrap();
    let main = ModelProto::parse_from_bytes(&bytes).unwrap().graph;
    let branches =
        main.node.iter().flat_map(|node| &node.attribute).filter(|attribute| attribute.name() == "then_branch");
    main.node.iter().chain(branches.flat_map(|branch| &branch.g.node)).filter(|node| node.op_type() == op).count()
}

#[test]
fn recurrent_layers_need_no_loop() {
    check_all(|case| {
        let Some(graph) = case.tags.contains(&"fused".into()).then(|| graph_of(case).unwrap()) else { return Ok(()) };
        match (count(&graph, "Loop"), count(&graph, "LSTM") + count(&graph, "GRU")) {
            (0, 1..) => Ok(()),
            counts => Err(format!("loops and cells: {counts:?}")),
        }
    });
}

#[test]
fn a_convolutional_stretch_is_transposed_only_where_it_starts() {
    let case = cases().into_iter().find(|case| case.name == "convolution/stretch").unwrap();
    assert_eq!(count(&graph_of(&case).unwrap(), "Transpose"), 1);
}

/// `table[id] * 2`, whose first node stands for TensorFlow's `rows:0`.
fn embedding() -> Graph {
    let mut builder = Builder::new(folder());
    let id = builder.input("id", Type::scalar(DType::I64));
    let table = builder.constant(Tensor::new(&[1000, 2], (0..2000).collect()).unwrap());
    let row = builder.gather(table, id, 0).unwrap();
    builder.label(row, tfport_ir::Label { node: Arc::from("rows"), port: 0 });
    let doubled = builder.add(row, row).unwrap();
    builder.finish(vec![("y".into(), doubled)])
}

#[test]
fn a_negative_id_fails_unless_ids_are_unchecked() {
    let run = |unchecked_ids| {
        run_converted(&embedding(), &Options { unchecked_ids, ..Options::default() }, &[Tensor::scalar(-1i64)]).unwrap()
    };
    assert!(run(false).is_err());
    assert_eq!(run(true).unwrap(), [Tensor::vector(vec![3996, 3998])]);
}

#[test]
fn external_data_runs_and_can_be_traced() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    let emitted = write(&embedding(), &Options { largest_file: 2000, ..Options::default() }, &path).unwrap();
    assert_eq!((path.metadata().unwrap().len(), emitted.data_len()), (emitted.model_len(), Some(8000)));
    let feed = [("id".to_owned(), Tensor::scalar(7i64))];
    let y = ("y".to_owned(), Tensor::vector(vec![28, 30]));
    assert_eq!(engine().open(&path).unwrap().run(&feed).unwrap(), std::slice::from_ref(&y));
    let traced = engine().open_traced(&path, &|name| name.ends_with(":0")).unwrap().run(&feed).unwrap();
    assert_eq!(traced, [y, ("rows:0".to_owned(), Tensor::vector(vec![14, 15]))]);
}
