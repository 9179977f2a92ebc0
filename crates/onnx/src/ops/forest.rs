//! Decision forests, as a `TreeEnsembleRegressor`. It only compares one column with one number, so other tests read
//! further columns, which are computed first.

use indexmap::IndexSet;
use itertools::Itertools;
use tfport_ir::op::{Float, Forest, Test, TreeNode, WeightedFeature};
use tfport_tensor::{DType, Tensor};

use crate::net::{Attribute, Wire};

pub fn sums<'n>(x: Wire<'n>, forest: &Forest) -> Wire<'n> {
    let extra = ExtraColumns::of(forest);
    let mut ensemble = Ensemble::default();
    let mut next_sum = forest.features() + extra.categorical.len();
    for (number, tree) in forest.trees().iter().enumerate() {
        // A node's id is that of its first comparison.
        let mut ids = vec![0];
        for node in &tree.nodes {
            ids.push(ids[ids.len() - 1] + comparisons(node));
        }
        for (node, &id) in tree.nodes.iter().zip(&ids) {
            let place = Place { tree: number, id };
            match node {
                TreeNode::Leaf(values) => ensemble.leaf(place, tree.first_output, values),
                TreeNode::Split { test, no, yes } => {
                    let at_least = |column: usize, value: f32, if_nan: bool| Comparison {
                        mode: "BRANCH_GTE",
                        column,
                        value,
                        if_nan,
                        no: ids[*no],
                        yes: ids[*yes],
                    };
                    match test {
                        Test::AtLeast { feature, threshold, if_nan } => {
                            ensemble.node(place, at_least(*feature, *threshold, *if_nan));
                        }
                        Test::Weighted { threshold, .. } => {
                            ensemble.node(place, at_least(next_sum, *threshold, false));
                            next_sum += 1;
                        }
                        Test::Among { feature, categories } => {
                            let negated = extra.categorical.get_index_of(feature).expect("it was listed");
                            ensemble.chain(place, categories, at_least(forest.features() + negated, 0.0, false));
                        }
                    }
                }
            }
        }
    }
    ensemble.apply(extra.append_to(x), forest.outputs())
}

/// How many of the ensemble's nodes stand for this one.
fn comparisons(node: &TreeNode) -> usize {
    if let TreeNode::Split { test: Test::Among { categories, .. }, .. } = node { categories.len().max(1) } else { 1 }
}

/// The columns that follow the features.
#[derive(Default)]
struct ExtraColumns<'f> {
    /// These are negated. onnxruntime merges chains that test for 1 to 32, and to do so it compares whole subtrees,
    /// and of each leaf only the first value.
    categorical: IndexSet<usize>,
    sums: Vec<&'f [WeightedFeature]>,
}

impl<'f> ExtraColumns<'f> {
    fn of(forest: &'f Forest) -> Self {
        let mut extra = Self::default();
        for node in forest.trees().iter().flat_map(|tree| &tree.nodes) {
            match node {
                TreeNode::Split { test: Test::Among { feature, .. }, .. } => _ = extra.categorical.insert(*feature),
                TreeNode::Split { test: Test::Weighted { terms, .. }, .. } => extra.sums.push(terms),
                TreeNode::Split { test: Test::AtLeast { .. }, .. } | TreeNode::Leaf(_) => {}
            }
        }
        extra
    }

    fn append_to<'n>(&self, x: Wire<'n>) -> Wire<'n> {
        let mut parts = vec![x];
        if !self.categorical.is_empty() {
            let features = x.net.sizes(&self.categorical.iter().copied().collect_vec());
            parts.push(x.plain_gather(features, 1).apply("Neg"));
        }
        if !self.sums.is_empty() {
            parts.push(self.weighted_sums(x));
        }
        x.net.concat(&parts, 1)
    }

    /// All sums take their first term, then their second, and so on. A matrix product would round differently, and
    /// spread an infinity to the sums that do not read it.
    fn weighted_sums<'n>(&self, x: Wire<'n>) -> Wire<'n> {
        let net = x.net;
        let floats = |values: Vec<f32>| net.constant(Tensor::vector(values));
        // The first of the inputs is a 0, for the sums that have run out of terms.
        let mut inputs = IndexSet::from([(0, Float(0.0))]);
        let longest = self.sums.iter().map(|terms| terms.len()).max().unwrap_or(0).max(1);
        let mut rounds = Vec::new();
        for round in 0..longest {
            let terms = self.sums.iter().map(|terms| terms.get(round));
            let mut input = |term: &WeightedFeature| inputs.insert_full((term.feature + 1, Float(term.stand_in))).0;
            let picks = terms.clone().map(|term| term.map_or(0, &mut input)).collect_vec();
            let weights = terms.map(|term| term.map_or(0.0, |term| term.weight)).collect();
            rounds.push((net.sizes(&picks), floats(weights)));
        }
        let padded = x.call("Pad").with(net.ints(&[0, 1, 0, 0])).done();
        let read = padded.plain_gather(net.sizes(&inputs.iter().map(|(column, _)| *column).collect_vec()), 1);
        let known = read.unless(read.is_nan(), floats(inputs.iter().map(|(_, stand_in)| stand_in.0).collect()));
        let products = rounds.into_iter().map(|(picks, weights)| known.plain_gather(picks, 1) * weights);
        products.reduce(|sum, product| sum + product).expect("there is a round")
    }
}

#[derive(Clone, Copy)]
struct Place {
    tree: usize,
    id: usize,
}

#[derive(Clone, Copy)]
struct Comparison {
    mode: &'static str,
    column: usize,
    value: f32,
    if_nan: bool,
    no: usize,
    yes: usize,
}

struct Vote {
    leaf: Place,
    output: usize,
    value: f32,
}

#[derive(Default)]
struct Ensemble {
    nodes: Vec<(Place, Comparison)>,
    votes: Vec<Vote>,
}

impl Ensemble {
    fn node(&mut self, place: Place, comparison: Comparison) {
        self.nodes.push((place, comparison));
    }

    fn leaf(&mut self, leaf: Place, first_output: usize, values: &[f32]) {
        self.node(leaf, Comparison { mode: "LEAF", column: 0, value: 0.0, if_nan: false, no: 0, yes: 0 });
        // Zeros are left out, but every leaf keeps a vote.
        let counted = values.iter().enumerate().filter(|&(place, &value)| place == 0 || value != 0.0);
        self.votes.extend(counted.map(|(place, &value)| Vote { leaf, output: first_output + place, value }));
    }

    /// A test for each negated category. All lead to the "yes" of `whole`, and the last to its "no".
    fn chain(&mut self, first: Place, categories: &[u32], whole: Comparison) {
        let never = categories.is_empty().then_some(1.0);
        let values = categories.iter().map(|&category| -(category as f32)).chain(never).collect_vec();
        for (link, &value) in values.iter().enumerate() {
            let id = first.id + link;
            let no = if link + 1 == values.len() { whole.no } else { id + 1 };
            self.node(Place { id, ..first }, Comparison { mode: "BRANCH_EQ", value, no, ..whole });
        }
    }

    fn apply<'n>(&self, columns: Wire<'n>, outputs: usize) -> Wire<'n> {
        let of_nodes = |part: fn(&Place, &Comparison) -> usize| {
            Attribute::Ints(self.nodes.iter().map(|(place, comparison)| part(place, comparison) as i64).collect())
        };
        let of_votes =
            |part: fn(&Vote) -> usize| Attribute::Ints(self.votes.iter().map(|vote| part(vote) as i64).collect());
        columns
            .call("TreeEnsembleRegressor")
            .set("n_targets", outputs as i64)
            .set("nodes_treeids", of_nodes(|place, _| place.tree))
            .set("nodes_nodeids", of_nodes(|place, _| place.id))
            .set("nodes_featureids", of_nodes(|_, node| node.column))
            .set("nodes_falsenodeids", of_nodes(|_, node| node.no))
            .set("nodes_truenodeids", of_nodes(|_, node| node.yes))
            .set("nodes_missing_value_tracks_true", of_nodes(|_, node| node.if_nan.into()))
            .set("nodes_modes", Attribute::Words(self.nodes.iter().map(|(_, node)| node.mode).collect()))
            .set("nodes_values", Attribute::Floats(self.nodes.iter().map(|(_, node)| Float(node.value)).collect()))
            .set("target_treeids", of_votes(|vote| vote.leaf.tree))
            .set("target_nodeids", of_votes(|vote| vote.leaf.id))
            .set("target_ids", of_votes(|vote| vote.output))
            .set("target_weights", Attribute::Floats(self.votes.iter().map(|vote| Float(vote.value)).collect()))
            .gives(DType::F32)
    }
}
