//! Reads a decision forest as Yggdrasil saves it, for TensorFlow Decision Forests and for YDF.
//!
//! This crate owns those files, and says what they hold as a [`Forest`] over one row of floats. It knows no graph and
//! no TensorFlow op, and opens no file itself.

mod conditions;
mod inputs;
mod learners;
mod messages;
mod nodes;

use bytes::Bytes;
use prost::Message;
use tfport_ir::op::Forest;
use tfport_ir::{Diagnostic, Result};

pub use inputs::{Inputs, SetFeature};

/// Gives the content of one of the forest's files, by its name without the folder and the prefix.
pub type Files<'a> = &'a dyn Fn(&str) -> Result<Bytes>;

/// What is asked of a forest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Predictions,
    /// The number of the leaf that is reached in each tree.
    Leaves,
}

/// A forest, and what comes before and after it.
#[derive(Debug)]
pub struct Model {
    pub inputs: Inputs,
    pub forest: Forest,
    pub finish: Finish,
    /// A name for each column of the predictions. Only classes have one that is not empty.
    pub columns: Vec<Vec<u8>>,
}

/// How the forest's sums become predictions.
#[derive(Debug)]
pub struct Finish {
    /// One for each sum, which is added first.
    pub biases: Vec<f32>,
    pub activation: Activation,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Activation {
    None,
    /// One logit gives the probabilities of two classes.
    TwoClasses,
    Softmax,
    /// `exp` of the sum, once that is clamped to this much on either side of 0.
    Exp(f32),
    /// The sum over this number.
    Mean(f32),
    /// 2 to the power of the sum times this factor.
    Isolation(f32),
}

impl Model {
    pub fn read(files: Files<'_>, wanted: Wanted) -> Result<Self> {
        let header: messages::Header = decode(files, "header.pb")?;
        let spec: messages::DataSpec = decode(files, "data_spec.pb")?;
        let learner = learners::Learner::read(files, &header, &spec, wanted)?;
        let mut layout = inputs::Layout::of(&header, &spec)?;
        let trees = nodes::read_trees(files, &learner, &mut layout)?;
        let inputs = layout.finish();
        let outputs = if wanted == Wanted::Leaves { trees.len() } else { learner.outputs(&trees) };
        let forest = Forest::new(inputs.width(), outputs, trees)?;
        Ok(Self { inputs, forest, finish: learner.finish, columns: learner.columns })
    }
}

fn decode<M: Message + Default>(files: Files<'_>, name: &str) -> Result<M> {
    M::decode(files(name)?).map_err(|error| damaged(name, error))
}

fn damaged(name: &str, problem: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new(format_args!("its file {name} is damaged: {problem}"))
        .with_help("copy the model's assets again, or export it again")
}
