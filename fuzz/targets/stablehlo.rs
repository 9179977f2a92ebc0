#![no_main]
use tfport::{Model, Options};
use tfport_proto::Message;
use tfport_proto::tensorflow::GraphDef;
use tfport_proto::tensorflow::attr_value::Value;

const FAMILY: &[u8] = include_bytes!("../../testdata/ops/jax_modules.pb");
const SCOPE: &str = "version_1_10_0/";

// The data stands for the module of a recorded case, which takes int32 ids [b] and floats [b, 3].
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut graph = GraphDef::decode(FAMILY).unwrap();
    graph.node.retain(|node| node.name.starts_with(SCOPE));
    for module in graph.node.iter_mut().filter_map(|node| node.attr.get_mut("module")) {
        module.value = Some(Value::S(data.to_vec().into()));
    }
    let path = tfport_fuzz::file("fuzz.pb", &graph.encode_to_vec());
    if let Ok(model) = Model::load_with(&path, &Options::new().memory_limit(1 << 22).max_iterations(50)) {
        let _ = model.graph();
    }
});
