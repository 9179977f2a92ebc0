//! What differs between boosted trees, random forests and isolation forests: their leaves, and what follows the sum.

use tfport_ir::op::Tree;
use tfport_ir::{Diagnostic, Result, bail, ensure};

use crate::inputs::{category_count, column};
use crate::messages::{BoostedHeader, DataSpec, Header, IsolationHeader, Node, RandomHeader, loss, task};
use crate::{Activation, Files, Finish, Wanted, decode};

/// Yggdrasil clamps the logarithm of a Poisson mean to this.
const POISSON_BOUND: f32 = 19.0;
/// A vote is stored for each class in each leaf, so a damaged count must not be believed.
const MAX_CLASSES: u32 = 1 << 16;

pub(crate) struct Learner {
    pub storage: Storage,
    pub finish: Finish,
    pub columns: Vec<Vec<u8>>,
    leaves: Leaves,
}

/// How the nodes are stored.
pub(crate) struct Storage {
    pub shards: u32,
    pub trees: u64,
    pub format: String,
}

/// What a leaf gives.
#[derive(Clone, Copy)]
enum Leaves {
    /// A number, for each of so many outputs by turns.
    Values {
        outputs: usize,
    },
    Winners {
        classes: usize,
    },
    Shares {
        classes: usize,
    },
    Effects,
    PathLengths,
    /// Its own number, for an output per tree.
    Numbers,
}

/// Where a leaf is in its tree.
pub(crate) struct Position {
    pub number: usize,
    pub depth: usize,
}

impl Learner {
    pub fn read(files: Files<'_>, header: &Header, spec: &DataSpec, wanted: Wanted) -> Result<Self> {
        let columns = if header.task == task::CLASSIFICATION { class_names(header, spec)? } else { vec![Vec::new()] };
        let mut learner = match header.name.as_str() {
            "GRADIENT_BOOSTED_TREES" => boosted(&decode(files, "gradient_boosted_trees_header.pb")?, header, columns)?,
            "RANDOM_FOREST" => random(&decode(files, "random_forest_header.pb")?, header, columns),
            "ISOLATION_FOREST" => isolation(&decode(files, "isolation_forest_header.pb")?, columns),
            other => {
                return Err(Diagnostic::new(format_args!("it is of the kind {other:?}, which is not supported"))
                    .with_help("boosted trees, random forests, CART and isolation forests are"));
            }
        };
        if wanted == Wanted::Leaves {
            learner.leaves = Leaves::Numbers;
            learner.finish = Finish { biases: Vec::new(), activation: Activation::None };
        }
        Ok(learner)
    }

    pub fn outputs(&self, trees: &[Tree]) -> usize {
        if let Leaves::Values { outputs } = self.leaves { outputs } else { trees.first().map_or(0, Tree::width) }
    }

    pub fn first_output(&self, tree: usize) -> usize {
        match self.leaves {
            Leaves::Values { outputs } => tree % outputs,
            Leaves::Numbers => tree,
            Leaves::Winners { .. } | Leaves::Shares { .. } | Leaves::Effects | Leaves::PathLengths => 0,
        }
    }

    /// `None` if the node does not hold what this learner's leaves do.
    pub fn leaf(&self, node: &Node, position: &Position) -> Option<Vec<f32>> {
        Some(match self.leaves {
            Leaves::Numbers => vec![position.number as f32],
            Leaves::Values { .. } => vec![node.regressor.as_ref()?.value],
            Leaves::Effects => node.uplift.as_ref()?.effects.clone(),
            Leaves::PathLengths => vec![position.depth as f32 + path_length(node.isolated.as_ref()?.number as f32)],
            // Class 0 stands for unknown labels, and is never predicted.
            Leaves::Winners { classes } => {
                let mut votes = vec![0.0; classes];
                *votes.get_mut((node.classifier.as_ref()?.winner as usize).checked_sub(1)?)? = 1.0;
                votes
            }
            Leaves::Shares { classes } => {
                let distribution = node.classifier.as_ref()?.distribution.as_ref()?;
                let share = |count: &f64| if distribution.sum == 0.0 { 0.0 } else { (count / distribution.sum) as f32 };
                distribution.counts.get(1..=classes)?.iter().map(share).collect()
            }
        })
    }
}

fn class_names(header: &Header, spec: &DataSpec) -> Result<Vec<Vec<u8>>> {
    let label = column(spec, header.label_column)?;
    let count = category_count(label)?;
    ensure!((2..=MAX_CLASSES).contains(&count), "it has {} classes", count - 1);
    let mut names: Vec<_> = (1..count).map(|class| class.to_string().into_bytes()).collect();
    let named = label.categorical.iter().filter(|categorical| !categorical.is_integers);
    for item in named.flat_map(|categorical| &categorical.items) {
        let class = item.value.as_ref().map_or(0, |value| value.number as usize);
        if let Some(name) = class.checked_sub(1).and_then(|index| names.get_mut(index)) {
            name.clone_from(&item.name);
        }
    }
    Ok(names)
}

fn boosted(own: &BoostedHeader, header: &Header, mut columns: Vec<Vec<u8>>) -> Result<Learner> {
    let outputs = own.trees_per_round() as usize;
    let biases = own.initial_predictions.clone();
    ensure!(
        outputs > 0 && biases.len() == outputs,
        "it has {} initial predictions for {outputs} outputs",
        biases.len()
    );
    let activation = match own.loss {
        loss::BINOMIAL | loss::BINARY_FOCAL | loss::MULTINOMIAL | loss::POISSON if own.gives_logits => Activation::None,
        loss::BINOMIAL | loss::BINARY_FOCAL => Activation::TwoClasses,
        loss::MULTINOMIAL => Activation::Softmax,
        loss::POISSON => Activation::Exp(POISSON_BOUND),
        loss::SQUARED_ERROR | loss::ABSOLUTE_ERROR | loss::COX => Activation::None,
        loss::LAMBDA_MART_5 | loss::LAMBDA_MART | loss::XE_NDCG => Activation::None,
        other => bail!("its loss, number {other}, is not known"),
    };
    if columns.len() == 2 && !header.gives_probabilities() {
        columns = vec![b"logit".to_vec()];
    }
    Ok(Learner {
        storage: Storage { shards: own.shards, trees: own.trees, format: own.node_format().into() },
        finish: Finish { biases, activation },
        columns,
        leaves: Leaves::Values { outputs },
    })
}

fn random(own: &RandomHeader, header: &Header, columns: Vec<Vec<u8>>) -> Learner {
    let leaves = match header.task {
        task::CLASSIFICATION if own.winner_takes_all() => Leaves::Winners { classes: columns.len() },
        task::CLASSIFICATION => Leaves::Shares { classes: columns.len() },
        task::CATEGORICAL_UPLIFT | task::NUMERICAL_UPLIFT => Leaves::Effects,
        _ => Leaves::Values { outputs: 1 },
    };
    Learner {
        storage: Storage { shards: own.shards, trees: own.trees, format: own.node_format().into() },
        finish: Finish { biases: Vec::new(), activation: Activation::Mean(own.trees as f32) },
        columns,
        leaves,
    }
}

fn isolation(own: &IsolationHeader, columns: Vec<Vec<u8>>) -> Learner {
    let factor = -1.0 / (own.trees as f32 * path_length(own.examples_per_tree as f32));
    Learner {
        storage: Storage { shards: own.shards, trees: own.trees, format: own.node_format().into() },
        finish: Finish { biases: Vec::new(), activation: Activation::Isolation(factor) },
        columns,
        leaves: Leaves::PathLengths,
    }
}

/// The mean length of a failed search in a binary tree of so many examples.
fn path_length(examples: f32) -> f32 {
    const EULER: f32 = 0.577_215_7;
    if examples > 2.0 {
        2.0 * ((examples - 1.0).ln() + EULER) - 2.0 * (examples - 1.0) / examples
    } else {
        (examples - 1.0).max(0.0)
    }
}
