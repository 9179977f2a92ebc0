#![no_main]
use std::sync::LazyLock;

use tfport::{Feed, Model, Options, Tensor};

/// Dense, padded, sparse and ragged features, and feature lists.
const GRAPH: &str = r#"
node { name: "in" op: "Placeholder" attr { key: "dtype" value { type: DT_STRING } } attr { key: "shape" value { shape { dim { size: -1 } } } } }
node { name: "none" op: "Const" attr { key: "value" value { tensor { dtype: DT_STRING tensor_shape { dim { size: 0 } } } } } }
node { name: "a" op: "Const" attr { key: "value" value { tensor { dtype: DT_STRING tensor_shape { dim { size: 1 } } string_val: "a" } } } }
node { name: "b" op: "Const" attr { key: "value" value { tensor { dtype: DT_STRING tensor_shape { dim { size: 1 } } string_val: "b" } } } }
node { name: "cd" op: "Const" attr { key: "value" value { tensor { dtype: DT_STRING tensor_shape { dim { size: 2 } } string_val: ["c", "d"] } } } }
node { name: "zero" op: "Const" attr { key: "value" value { tensor { dtype: DT_FLOAT float_val: 0 } } } }
node { name: "no" op: "Const" attr { key: "value" value { tensor { dtype: DT_BOOL tensor_shape { dim { size: 0 } } } } } }
node { name: "parse" op: "ParseExampleV2" input: ["in", "none", "a", "cd", "b", "zero", "zero"]
  attr { key: "num_sparse" value { i: 1 } }
  attr { key: "sparse_types" value { list { type: DT_INT64 } } }
  attr { key: "Tdense" value { list { type: [DT_FLOAT, DT_FLOAT] } } }
  attr { key: "dense_shapes" value { list { shape { } shape { dim { size: -1 } dim { size: 2 } } } } }
  attr { key: "ragged_value_types" value { list { type: DT_STRING } } }
  attr { key: "ragged_split_types" value { list { type: DT_INT64 } } } }
node { name: "steps" op: "ParseSequenceExampleV2" input: ["in", "none", "none", "none", "none", "none", "none", "a", "no"]
  attr { key: "feature_list_ragged_value_types" value { list { type: DT_INT64 } } }
  attr { key: "feature_list_ragged_split_types" value { list { type: DT_INT64 } } } }
"#;

static MODELS: LazyLock<[Model; 2]> = LazyLock::new(|| {
    let path = tfport_fuzz::file("examples.pbtxt", GRAPH.as_bytes());
    ["parse", "steps"].map(|output| Model::load_with(&path, &Options::new().outputs([output])).unwrap())
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut feed = Feed::new();
    feed.insert("in", Tensor::strings(&[2], [data, b""]).unwrap());
    MODELS.iter().for_each(|model| drop(model.session().run(&feed)));
});
