//! Recorded graphs, spoilt at random in ways that still decode. Whatever comes of one, it is never a panic.
//!
//! `TFPORT_ROUNDS=50 cargo test --test mutations` searches further.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use fastrand::Rng;
use tfport::{Feed, Model, OnnxOptions, Options, Target};
use tfport_fixtures::{Case, check_all};
use tfport_proto::Message;
use tfport_proto::tensorflow::attr_value::Value;
use tfport_proto::tensorflow::{GraphDef, NodeDef, TensorShapeProto};

const ODD_NUMBERS: [i64; 12] = [0, 0, 1, 2, 3, -1, -1, -2, 300, i32::MAX as i64, i64::MAX, i64::MIN];

fn odd(rng: &mut Rng) -> i64 {
    ODD_NUMBERS[rng.usize(..ODD_NUMBERS.len())]
}

/// Drops, repeats or replaces one item.
fn spoil_list<T: Clone>(list: &mut Vec<T>, rng: &mut Rng, other: impl FnOnce(&mut Rng) -> T) {
    let at = rng.usize(..list.len().max(1));
    match rng.u8(..4) {
        _ if list.is_empty() => list.push(other(rng)),
        0 => drop(list.remove(at)),
        1 => list.push(list[at].clone()),
        _ => list[at] = other(rng),
    }
}

fn spoil_shape(shape: &mut TensorShapeProto, rng: &mut Rng) {
    let dim =
        |rng: &mut Rng| tfport_proto::tensorflow::tensor_shape_proto::Dim { size: rng.i64(-1..4), name: String::new() };
    spoil_list(&mut shape.dim, rng, dim);
}

fn spoil_attribute(value: &mut Value, rng: &mut Rng) {
    match value {
        Value::I(number) => *number = odd(rng),
        Value::F(number) => *number = [0.0, -1.0, f32::NAN, f32::INFINITY][rng.usize(..4)],
        Value::B(flag) => *flag = !*flag,
        Value::Type(dtype) => *dtype = rng.i32(1..11),
        // A module of StableHLO that is cut short is refused before its ops are read.
        Value::S(module) if module.starts_with(b"ML\xefR") => {
            let mut bytes = module.to_vec();
            bytes[rng.usize(..module.len())] ^= 1 << rng.u8(1..5);
            *module = bytes.into();
        }
        Value::S(text) => *text = text.slice(..text.len() / 2),
        Value::Shape(shape) => spoil_shape(shape, rng),
        Value::List(list) if !list.r#type.is_empty() => spoil_list(&mut list.r#type, rng, |rng| rng.i32(1..11)),
        Value::List(list) => spoil_list(&mut list.i, rng, odd),
        Value::Tensor(tensor) => {
            let tensor = &mut tensor.fields;
            tensor.tensor_content.clear();
            tensor.int64_val = (0..4).map(|_| odd(rng)).collect();
            tensor.int_val = tensor.int64_val.iter().map(|&number| number as i32).collect();
            if rng.bool() {
                spoil_shape(tensor.tensor_shape.get_or_insert_default(), rng);
            }
        }
        Value::Placeholder(_) | Value::Func(_) => {}
    }
}

fn spoil(nodes: &mut [NodeDef], rng: &mut Rng) {
    let other = nodes[rng.usize(..nodes.len())].name.clone();
    let node = &mut nodes[rng.usize(..nodes.len())];
    let attribute = rng.usize(..node.attr.len().max(1));
    match node.attr.values_mut().nth(attribute).and_then(|attr| attr.value.as_mut()) {
        Some(value) if node.input.is_empty() || rng.u8(..3) > 0 => spoil_attribute(value, rng),
        _ => spoil_list(&mut node.input, rng, |_| other),
    }
}

fn exercise(case: &Case, path: &Path) {
    let options = Options::new().inputs(case.inputs.iter().map(|input| &input.name)).outputs(&case.outputs);
    let Ok(model) = Model::load_with(path, &options.memory_limit(1 << 22).max_iterations(50)) else { return };
    let feed: Feed = case.inputs.iter().map(|input| (&input.name, input.tensor.clone())).collect();
    // What is too large to run would be slow to write, and that is no fault.
    if model.session().run(&feed).or_else(|_| model.sample(2)).is_ok() {
        drop(model.to_onnx(path.with_extension("onnx"), &OnnxOptions::new().cut(true)));
        drop(model.verdict(Target::Vespa));
    }
}

#[test]
fn spoilt_graphs_never_panic() {
    let rounds = std::env::var("TFPORT_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    let (folder, mut graphs) = (tempfile::tempdir().unwrap(), HashMap::new());
    check_all(|case| {
        let decode = || GraphDef::decode(&*std::fs::read(&case.graph).unwrap()).unwrap();
        let family: &GraphDef = graphs.entry(case.graph.clone()).or_insert_with(decode);
        let scope = case.outputs[0].split_inclusive('/').next().unwrap();
        let nodes: Vec<_> = family.node.iter().filter(|node| node.name.starts_with(scope)).cloned().collect();
        (0..rounds).try_for_each(|round| {
            let mut rng = Rng::with_seed(farmhash2::fingerprint64(format!("{} {round}", case.name).as_bytes()));
            let mut graph =
                GraphDef { node: nodes.clone(), library: family.library.clone(), versions: family.versions.clone() };
            (0..rng.u8(1..3)).for_each(|_| spoil(&mut graph.node, &mut rng));
            let path = folder.path().join("spoilt.pb");
            std::fs::write(&path, graph.encode_to_vec()).unwrap();
            catch_unwind(AssertUnwindSafe(|| exercise(case, &path))).map_err(|_| format!("round {round} panics"))
        })
    });
}
