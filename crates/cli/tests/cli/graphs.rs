//! Small graphs in text form.

/// A node whose attributes, such as `T=FLOAT`, are all types.
pub fn node(name: &str, op: &str, inputs: &[&str], types: &[&str]) -> String {
    let inputs: String = inputs.iter().map(|input| format!("input: '{input}' ")).collect();
    let attribute = |(key, dtype)| format!("attr {{ key: '{key}' value {{ type: DT_{dtype} }} }} ");
    let types: String = types.iter().filter_map(|pair| pair.split_once('=')).map(attribute).collect();
    format!("node {{ name: '{name}' op: '{op}' {inputs}{types}}}\n")
}

/// A placeholder. -1 is an open size.
pub fn input(name: &str, dtype: &str, shape: &[i64]) -> String {
    let dims: String = shape.iter().map(|size| format!("dim {{ size: {size} }} ")).collect();
    let shape = format!("attr {{ key: 'shape' value {{ shape {{ {dims}}} }} }}");
    format!(
        "node {{ name: '{name}' op: 'Placeholder' attr {{ key: 'dtype' value {{ type: DT_{dtype} }} }} {shape} }}\n"
    )
}

/// A SavedModel in which `y` is `op` of `x`, and the signatures `first` and `second` give `Tanh` of `x` and `y`.
pub fn two_signatures(first: &str, op: &str, key: &str) -> String {
    let port = |side: &str, key: &str, tensor: &str| {
        let shape = "tensor_shape { dim { size: -1 } }";
        format!("{side} {{ key: '{key}' value {{ name: '{tensor}:0' dtype: DT_FLOAT {shape} }} }}")
    };
    let signature = |name: &str, key: &str, tensor: &str| {
        format!(
            "signature_def {{ key: '{name}' value {{ {} {} }} }}",
            port("inputs", key, "x"),
            port("outputs", "score", tensor)
        )
    };
    let nodes = [input("x", "FLOAT", &[-1]), node("t", "Tanh", &["x"], &[]), node("y", op, &["x"], &[])].concat();
    let signatures = signature(first, "x", "t") + &signature("second", key, "y");
    format!(
        "saved_model_schema_version: 1 meta_graphs {{ meta_info_def {{ tags: 'serve' }} graph_def {{ {nodes} }} {signatures} }}"
    )
}
