//! A program with TensorFlow's answers, as the Python side gives it.

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tfport::Outputs;
use tfport_fixtures::Named;

/// See testdata/record/program.py.
#[derive(Clone, Serialize, Deserialize)]
pub struct Program {
    pub inputs: Vec<Input>,
    pub steps: Vec<Step>,
    pub outputs: Vec<String>,
    pub feeds: Vec<Tensors>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Input {
    pub name: String,
    pub dtype: String,
    pub shape: Vec<Option<usize>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Step {
    pub names: Vec<String>,
    pub code: String,
    precision: String,
}

/// Named tensors as the fixtures hold them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tensors(Vec<Value>);

impl Tensors {
    pub fn decode(&self) -> Result<Outputs> {
        self.0.iter().map(|one| Ok(Named::deserialize(one).map(|named| (named.name, named.tensor))?)).collect()
    }
}

/// What TensorFlow made of one feed.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    Values(Tensors),
    Rejected(String),
    /// It has no kernel for the types, or no room for the result.
    Unable(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Case {
    pub program: Program,
    /// A GraphDef or a Keras file, in base 64.
    graph: String,
    /// The graph's ops, without those that every graph has.
    pub ops: Vec<String>,
    /// The nodes to fetch.
    pub outputs: Vec<String>,
    /// One for each feed.
    pub answers: Vec<Answer>,
}

impl Case {
    pub fn graph(&self) -> Result<Vec<u8>> {
        Ok(BASE64_STANDARD.decode(&self.graph)?)
    }

    /// The case with only one of its feeds.
    pub fn only(&self, feed: usize) -> Self {
        let mut case = self.clone();
        case.program.feeds = vec![self.program.feeds[feed].clone()];
        case.answers = vec![self.answers[feed].clone()];
        case
    }
}
