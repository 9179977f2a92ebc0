//! The graphs of testdata/ops that read a vector of strings.

use tfport::{Feed, Model, Options, Tensor};

/// A recorded case, with its first output.
pub struct Recorded {
    model: Model,
    input: String,
}

impl Recorded {
    pub fn load(family: &str, case: &str) -> Self {
        let graph = format!("{}/../testdata/ops/{family}.pb", env!("CARGO_MANIFEST_DIR"));
        let input = format!("{case}/in0");
        let options = Options::new().inputs([&input]).outputs([format!("{case}/out0")]);
        Self { model: Model::load_with(graph, &options).unwrap(), input }
    }

    pub fn run(&self, string: &[u8]) {
        let feed = Feed::from_iter([(&self.input, Tensor::strings(&[1], [string]).unwrap())]);
        drop(self.model.session().run(&feed));
    }
}
