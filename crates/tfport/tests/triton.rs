//! When Triton may join requests, and what its repository holds.

use std::fs;

use tfport::{Model, Options, Result, TritonOptions};

/// The `config.pbtxt` for one op on a matrix of this shape.
fn config(op: &str, shape: &str, name: &str) -> Result<String> {
    let folder = tempfile::tempdir().unwrap();
    let graph = format!(
        "node {{ name: 'x' op: 'Placeholder' attr {{ key: 'dtype' value {{ type: DT_FLOAT }} }} }}
         node {{ name: 'first' op: 'Const' attr {{ key: 'value' value {{ tensor {{ dtype: DT_INT32 }} }} }} }}
         node {{ name: 'y' {op} }}"
    );
    fs::write(folder.path().join("graph.pbtxt"), graph).unwrap();
    let model = Model::load_with(folder.path().join("graph.pbtxt"), &Options::new().outputs(["y"]).shape("x", shape))?;
    let conversion = model.to_triton(folder.path(), &TritonOptions::new(name))?;
    let files = ["m/1/model.onnx", "m/config.pbtxt", "m/1/model.manifest.json"].map(|file| folder.path().join(file));
    assert_eq!(conversion.files(), files);
    Ok(fs::read_to_string(&files[1]).unwrap())
}

const PER_EXAMPLE: &str = "op: 'Softmax' input: 'x'";

#[test]
fn independent_examples_are_batched() {
    let config = config(PER_EXAMPLE, "?,3", "m").unwrap();
    assert!(
        ["max_batch_size: 1024", "dims: [3]", "dynamic_batching"].iter().all(|part| config.contains(part)),
        "{config}"
    );
}

#[test]
fn mixed_examples_and_fixed_batches_are_not() {
    for (op, shape, dims) in [("op: 'Cumsum' input: ['x', 'first']", "?,3", "[-1, 3]"), (PER_EXAMPLE, "2,3", "[2, 3]")]
    {
        let config = config(op, shape, "m").unwrap();
        assert!(
            config.contains("max_batch_size: 0") && config.contains(dims) && !config.contains("dynamic"),
            "{config}"
        );
    }
}

#[test]
fn a_name_cannot_lead_out_of_the_repository() {
    for name in ["../m", "..", "", "a/b"] {
        assert!(config(PER_EXAMPLE, "?,3", name).unwrap_err().message().contains("cannot name"), "{name}");
    }
}
