//! Recorded messages, lines of CSV and table files, spoilt at random. Each gets an answer or an error, never a panic.

use std::fs;

use fastrand::Rng;
use tfport::{DType, Feed, Model, Options, Tensor};

use crate::libraries::{LIST_FORMATS, copy_folder};
use crate::{load, recorded_feed, testdata};

/// Bytes that mean something to one of the readers.
const TELLING: &[u8] = b"\0\x01\x08\x0a\x12\x7f\x80\xff\",;\r-e9";

fn spoilt(bytes: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.u8(1..4) {
        let at = rng.usize(..=bytes.len());
        let byte = if rng.bool() { rng.u8(..) } else { TELLING[rng.usize(..TELLING.len())] };
        match rng.u8(..4) {
            0 => bytes.truncate(at),
            1 if at < bytes.len() => bytes[at] = byte,
            2 if at < bytes.len() => drop(bytes.remove(at)),
            _ => drop(bytes.splice(at..at, vec![byte; rng.usize(1..12)])),
        }
    }
    bytes
}

/// Both kinds of outcome must occur, or the damage does not reach the reader.
#[derive(Default)]
struct Outcomes {
    answers: usize,
    errors: usize,
}

impl Outcomes {
    fn count<T>(&mut self, outcome: &tfport::Result<T>) {
        self.answers += usize::from(outcome.is_ok());
        self.errors += usize::from(outcome.is_err());
    }

    /// Runs the model again and again, each time with one of the strings spoilt.
    fn try_spoilt(&mut self, model: &Model, input: &str, strings: &Tensor, rng: &mut Rng) {
        let mut session = model.session();
        for _ in 0..100 {
            let mut all: Vec<Vec<u8>> = strings.as_strings().unwrap().iter().map(<[u8]>::to_vec).collect();
            let victim = rng.usize(..all.len());
            all[victim] = spoilt(&all[victim], rng);
            let feed = Feed::from_iter([(input, Tensor::strings(strings.shape(), all).unwrap())]);
            self.count(&session.run(&feed));
        }
    }

    #[track_caller]
    fn assert_mixed(&self) {
        assert!(self.answers > 0 && self.errors > 0, "{} answers and {} errors", self.answers, self.errors);
    }
}

fn spoil_cases(prefix: &str) -> Outcomes {
    let mut outcomes = Outcomes::default();
    let mut rng = Rng::with_seed(1);
    for case in tfport_fixtures::cases().iter().filter(|case| case.name.starts_with(prefix) && case.error.is_none()) {
        let [input] = &case.inputs[..] else { continue };
        if !input.tensor.is_empty() {
            let model = Model::load_with(&case.graph, &Options::new().inputs([&input.name]).outputs(&case.outputs));
            outcomes.try_spoilt(&model.unwrap(), &input.name, &input.tensor, &mut rng);
        }
    }
    outcomes
}

#[test]
fn spoilt_lines_of_csv() {
    spoil_cases("transform/csv_").assert_mixed();
}

#[test]
fn spoilt_protocol_buffers() {
    spoil_cases("protos/").assert_mixed();
}

#[test]
fn spoilt_lists_of_examples() {
    for name in LIST_FORMATS {
        let lists = recorded_feed(name).tensor("lists", DType::String).unwrap();
        let mut outcomes = Outcomes::default();
        outcomes.try_spoilt(&load(name), "lists", &lists, &mut Rng::with_seed(2));
        outcomes.assert_mixed();
    }
}

#[test]
fn spoilt_table_files() {
    let name = "../addons/in_files";
    let copy = tempfile::tempdir().unwrap();
    copy_folder(&testdata(name).join("model"), copy.path());
    let entries = fs::read_dir(copy.path().join("variables/TFRADynamicEmbedding")).unwrap();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    let mut outcomes = Outcomes::default();
    let mut rng = Rng::with_seed(3);
    for file in files {
        let whole = fs::read(&file).unwrap();
        for _ in 0..15 {
            let mut content = spoilt(&whole, &mut rng);
            if rng.bool() {
                content.resize(whole.len(), 0xff);
            }
            fs::write(&file, content).unwrap();
            outcomes.count(&Model::load(copy.path()).and_then(|model| model.session().run(&recorded_feed(name))));
        }
        fs::write(&file, whole).unwrap();
    }
    outcomes.assert_mixed();
}
