//! Whole models from testdata/models, and small graphs written as text, through the public API.

mod changing_files;
mod conversion;
mod damaged_input;
mod features;
mod jax;
mod kinds;
mod libraries;
mod refusals;
mod reports;
mod running;
mod shapes;
mod text_graph;
mod unsigned;

use std::path::{Path, PathBuf};

use tfport::{Feed, Model, Outputs};

fn testdata(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata/models").join(path)
}

fn load(name: &str) -> Model {
    Model::load(testdata(name).join("model")).unwrap()
}

fn recorded_feed(name: &str) -> Feed {
    Feed::read(testdata(name).join("feed.json")).unwrap()
}

fn feed(json: &str) -> Feed {
    Feed::from_json(json).unwrap()
}

/// Compares with what TensorFlow answered to the recorded feed.
#[track_caller]
fn assert_recorded_answers(name: &str, outputs: &Outputs) {
    let answers = Feed::read(testdata(name).join("answers.json")).unwrap();
    assert_eq!(answers.names().count(), outputs.iter().len());
    for (key, actual) in outputs.iter() {
        let expected = answers.tensor(key, actual.dtype()).unwrap();
        assert_eq!(actual.shape(), expected.shape(), "{name}: {key}");
        let pairs = actual.to_f64s().unwrap().into_iter().zip(expected.to_f64s().unwrap());
        assert!(pairs.map(|(a, b)| (a - b).abs()).all(|error| error < 1e-5), "{name}: {actual:?}, not {expected:?}");
    }
}
