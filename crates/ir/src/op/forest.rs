//! Decision trees over a row of float32 features.

use crate::{Result, ensure};

/// Trees whose leaves are added up, in the trees' order.
#[derive(Debug)]
pub struct Forest {
    features: usize,
    outputs: usize,
    trees: Vec<Tree>,
}

#[derive(Debug, Clone)]
pub struct Tree {
    /// A leaf's values are added to the outputs from this one on.
    pub first_output: usize,
    /// The root is first. Every other node has one parent, which comes before it.
    pub nodes: Vec<TreeNode>,
}

#[derive(Debug, Clone)]
pub enum TreeNode {
    /// The leaves of one tree have equally many values.
    Leaf(Vec<f32>),
    /// Goes on to the node `yes` if the test holds, and else to `no`.
    Split { test: Test, no: usize, yes: usize },
}

/// A question about a row of features. No threshold is NaN.
#[derive(Debug, Clone)]
pub enum Test {
    /// Whether the feature is at least the threshold. NaN gives `if_nan`.
    AtLeast { feature: usize, threshold: f32, if_nan: bool },
    /// Whether the feature, which is always a whole number from 0 on, is one of these. They rise.
    Among { feature: usize, categories: Vec<u32> },
    /// Whether the terms' sum is at least the threshold. It is taken in order, and each step is rounded to float32.
    Weighted { terms: Vec<WeightedFeature>, threshold: f32 },
}

/// A feature times a weight.
#[derive(Debug, Clone, Copy)]
pub struct WeightedFeature {
    pub feature: usize,
    pub weight: f32,
    /// What counts in place of a NaN.
    pub stand_in: f32,
}

impl Forest {
    /// Categories are below this, so that a float32 holds each exactly.
    pub const CATEGORIES: u32 = 1 << f32::MANTISSA_DIGITS;

    /// Checks all that the types' comments promise.
    pub fn new(features: usize, outputs: usize, trees: Vec<Tree>) -> Result<Self> {
        ensure!(features > 0 && outputs > 0 && !trees.is_empty(), "a forest needs features, outputs and trees");
        for (number, tree) in trees.iter().enumerate() {
            tree.check(features, outputs).map_err(|problem| problem.context(format_args!("tree {number}")))?;
        }
        Ok(Self { features, outputs, trees })
    }

    pub fn features(&self) -> usize {
        self.features
    }

    pub fn outputs(&self) -> usize {
        self.outputs
    }

    pub fn trees(&self) -> &[Tree] {
        &self.trees
    }
}

impl Tree {
    /// How many values each leaf has.
    pub fn width(&self) -> usize {
        match self.nodes.last() {
            Some(TreeNode::Leaf(values)) => values.len(),
            Some(TreeNode::Split { .. }) | None => 0,
        }
    }

    /// The most splits that lie above a leaf.
    pub fn depth(&self) -> usize {
        let mut depths = vec![0; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if let TreeNode::Split { no, yes, .. } = node {
                depths[index] = 1 + usize::max(depths[*no], depths[*yes]);
            }
        }
        depths[0]
    }

    fn check(&self, features: usize, outputs: usize) -> Result<()> {
        let width = self.width();
        ensure!(width > 0 && self.first_output + width <= outputs, "its leaves do not fit {outputs} outputs");
        let mut parents = vec![0; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            match node {
                TreeNode::Leaf(values) => ensure!(values.len() == width, "its leaves differ in length"),
                TreeNode::Split { test, no, yes } => {
                    ensure!(test.is_sound(features), "the test of node {index} is malformed");
                    for &child in [no, yes] {
                        ensure!(index < child && child < parents.len(), "node {index} has a child out of place");
                        parents[child] += 1;
                    }
                }
            }
        }
        ensure!(parents[1..].iter().all(|&count| count == 1), "its nodes do not form a tree");
        Ok(())
    }
}

impl Test {
    fn is_sound(&self, features: usize) -> bool {
        match self {
            Self::AtLeast { feature, threshold, .. } => *feature < features && !threshold.is_nan(),
            Self::Among { feature, categories } => {
                let is_exact = categories.iter().all(|&category| category < Forest::CATEGORIES);
                *feature < features && is_exact && categories.is_sorted_by(|a, b| a < b)
            }
            Self::Weighted { terms, threshold } => {
                terms.iter().all(|term| term.feature < features) && !threshold.is_nan()
            }
        }
    }
}
