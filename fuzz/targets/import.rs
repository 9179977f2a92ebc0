#![no_main]
use tfport::{Model, OnnxOptions, Options};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let path = tfport_fuzz::file("fuzz.pb", data);
    let Ok(model) = Model::load_with(&path, &Options::new().memory_limit(1 << 22).max_iterations(50)) else { return };
    let Ok(graph) = model.graph() else { return };
    // Work that is large by the model's own word is no fault.
    let types = graph.all_nodes().into_iter().flat_map(|node| &node.types);
    if types.filter_map(|ty| ty.shape.as_ref()).all(|dims| dims.iter().filter_map(|dim| dim.size()).fold(1, usize::saturating_mul) < 1 << 12) {
        let _ = model.sample(2);
        let _ = model.to_onnx(path.with_extension("onnx"), &OnnxOptions::new().cut(true));
    }
});
