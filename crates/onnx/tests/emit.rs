//! What can be seen of a written model without an engine. The answers are tested by `cargo xtask onnx-tests`.

use std::sync::Arc;

use protobuf::Message;
use tfport_ir::op::{Padding, StringHash, Text, Unary, Window};
use tfport_ir::{Builder, Diagnostic, Dim, Fold, Graph, Op, Origin, Result, Type, Value};
use tfport_onnx::{Emitted, Options, emit, unsupported};
use tfport_proto::onnx::{GraphProto, ModelProto};
use tfport_tensor::{Constant, DType, Tensor};

struct NoFolding;

impl Fold for NoFolding {
    fn fold(&self, _: &Op, _: &[Tensor]) -> Result<Vec<Tensor>> {
        Err(Diagnostic::new("these tests have no kernels"))
    }
}

/// A graph from `x` to the output called `output`.
fn graph(x: Type, output: &str, build: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> Graph {
    let mut builder = Builder::new(Arc::new(NoFolding));
    let x = builder.input("x", x);
    builder.set_origin(Origin::new("layer", "Layer"));
    let y = build(&mut builder, x).unwrap();
    builder.finish(vec![(output.into(), y)])
}

fn vector(dtype: DType) -> Type {
    Type::tensor(dtype, [Dim::named("batch")])
}

fn written(graph: &Graph, options: &Options) -> (Emitted, GraphProto) {
    let (emitted, mut bytes) = (emit(graph, options).unwrap(), Vec::new());
    emitted.write_model(&mut bytes).unwrap();
    assert_eq!(bytes.len() as u64, emitted.model_len());
    (emitted, ModelProto::parse_from_bytes(&bytes).unwrap().graph.unwrap())
}

fn ops(graph: &GraphProto) -> Vec<&str> {
    graph.node.iter().map(|node| node.op_type()).collect()
}

fn refusal(graph: &Graph) -> String {
    emit(graph, &Options::default()).err().unwrap().to_string()
}

#[test]
fn an_output_named_like_an_input_is_renamed() {
    let (emitted, proto) = written(&graph(vector(DType::F32), "x", |b, x| b.unary(Unary::Neg, x)), &Options::default());
    assert_eq!((emitted.inputs, emitted.outputs), (vec!["x".to_owned()], vec!["x_1".to_owned()]));
    assert_eq!(proto.output[0].type_.tensor_type().shape.dim[0].dim_param(), "batch");
}

#[test]
fn ids_from_one_input_share_one_guard() {
    let graph = graph(Type::fixed(DType::I64, &[2]), "y", |b, ids| {
        let table = b.constant(Tensor::vector(vec![1f32, 2.0]));
        let [first, second] = [0, 1].map(|column| b.element(ids, column).and_then(|id| b.gather(table, id, 0)));
        b.add(first?, second?)
    });
    let guards = |unchecked_ids| {
        ops(&written(&graph, &Options { unchecked_ids, ..Options::default() }).1)
            .iter()
            .filter(|op| **op == "Where")
            .count()
    };
    assert_eq!((guards(false), guards(true)), (1, 0));
}

#[test]
fn a_filter_is_written_with_its_channels_first() {
    let graph = graph(Type::fixed(DType::F32, &[1, 2, 1]), "y", |b, x| {
        let filter = b.constant(Tensor::new(&[2, 1, 2], vec![1f32, 2.0, 3.0, 4.0])?);
        let window = Window { strides: vec![1], dilations: vec![1], padding: Padding::Same };
        let y = b.emit(Op::Conv { window, groups: 1, activation: None }, &[x, filter])?;
        let (zero, leaked) = (b.scalar_like(y, 0)?, b.with_number(tfport_ir::op::Binary::Mul, y, 0.1)?);
        b.less(zero, y).and_then(|positive| b.select(positive, y, leaked))
    });
    let (_, proto) = written(&graph, &Options::default());
    assert_eq!(ops(&proto), ["Transpose", "Conv", "LeakyRelu", "Transpose"]);
    assert_eq!(proto.initializer[0].raw_data(), Tensor::vector(vec![1f32, 3.0, 2.0, 4.0]).bytes());
}

#[test]
fn a_vast_splat_is_not_spelt_out() {
    let graph = graph(Type::scalar(DType::F32), "y", |b, x| {
        let vast = b.constant(Constant::splat(&[1 << 20, 1 << 20], Tensor::scalar(0.5f32))?);
        b.mul(x, vast)
    });
    assert!(written(&graph, &Options::default()).0.model_len() < 1000);
}

#[test]
fn a_refusal_names_the_node_and_the_way_out() {
    let hash = Op::Text(Text::Hash { hash: StringHash::Fast, buckets: 9 });
    let message = refusal(&graph(vector(DType::String), "y", |b, x| b.emit(hash, &[x])));
    assert!(["hash a string", "layer (Layer)", "cut(true)"].iter().all(|part| message.contains(part)), "{message}");

    let raw_bytes = graph(vector(DType::String), "y", |b, x| {
        let bytes = b.constant(Tensor::strings(&[1], [b"\xff"])?);
        b.concat(&[x, bytes], 0)
    });
    assert!(refusal(&raw_bytes).contains("not UTF-8"));
    assert!(refusal(&graph(Type::maybe_ranked(DType::F32, None), "y", |_, x| Ok(x))).contains(r#"Options::shape("x""#));
}

#[test]
fn joining_strings_needs_opset_20() {
    let graph = graph(vector(DType::String), "y", |b, x| b.emit(Op::Text(Text::Join(Vec::new())), &[x, x]));
    let refused = |opset| unsupported(&graph, &Options { opset, ..Options::default() }).len();
    assert_eq!((refused(19), refused(20)), (1, 0));
}

#[test]
fn what_only_an_assertion_needs_is_refused_unless_the_guards_are_dropped() {
    let graph = graph(vector(DType::String), "y", |b, x| {
        let lengths = b.emit(Op::Text(Text::Length { utf8: false }), &[x])?;
        b.cast(lengths, DType::Bool).and_then(|filled| b.assert(filled, "a string is empty")).map(|()| x)
    });
    assert!(refusal(&graph).contains("measure a string"));
    let (emitted, proto) = written(&graph, &Options { unchecked_ids: true, ..Options::default() });
    assert_eq!((ops(&proto), emitted.notes[0].contains("no guards")), (vec!["Identity"], true));
}

#[test]
fn nesting_that_no_engine_could_load_is_refused() {
    fn nest(b: &mut Builder, x: Value, levels: usize) -> Result<Value> {
        Ok(b.case(x, 2, &mut |b, taken| Ok(vec![if taken == 1 && levels > 1 { nest(b, x, levels - 1)? } else { x }]))?
            [0])
    }
    let nested = |levels| graph(Type::scalar(DType::Bool), "y", |b, x| nest(b, x, levels));
    assert_eq!(ops(&written(&nested(30), &Options::default()).1), ["If"]);
    assert!(refusal(&nested(31)).contains("nest deeper"));
}
