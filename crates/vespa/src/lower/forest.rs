//! Decision forests, in the form that Vespa's backend optimises: a function that is nothing but a sum of
//! nested `if`s, each of which tests a named scalar by `x < c` or `!(x >= c)`.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_ir::op::{Forest, Test, Tree, TreeNode, WeightedFeature};
use tfport_ir::{Diagnostic, Node, Result, Setting, phrase};

use super::{Lowering, Val};
use crate::plan::{Extent, Formula, Id, Term};

/// Vespa's parsers recurse into each `if`.
const MAX_DEPTH: usize = 200;

/// The scalars that a sum of trees tests.
#[derive(Default)]
struct Tested {
    in_order: Vec<Id>,
    positions: FxHashMap<Id, usize>,
}

impl Tested {
    fn cell(&mut self, scalar: &Term) -> Formula {
        Formula::Cell(*self.positions.entry(scalar.node).or_insert_with(|| {
            self.in_order.push(scalar.node);
            self.in_order.len() - 1
        }))
    }
}

impl Lowering<'_> {
    pub(super) fn forest(&mut self, node: &Node, x: &Val, forest: &Forest) -> Result<Term> {
        let refusal = |what: String| {
            let help = phrase!("use {}", Setting::Engine.with(["onnx"]));
            Err(Diagnostic::new(format_args!("Vespa's ranking expressions cannot {what}")).with_help(help))
        };
        let row = self.number(x)?;
        if row.axes[0].extent != Extent::UNIT {
            return refusal("apply a forest to several rows of one document".into());
        }
        if forest.trees().iter().any(|tree| tree.depth() > MAX_DEPTH) {
            return refusal(format!("hold a tree of more than {MAX_DEPTH} levels"));
        }
        let row = self.as_float32(&row, node.inputs[0]);
        let features: Vec<_> =
            (0..forest.features()).map(|at| self.plan.slice(&row, 1, at as i64, 1, 1)).try_collect()?;
        let mut sums = Vec::new();
        for output in 0..forest.outputs() {
            let mut tested = Tested::default();
            let mut trees = Vec::new();
            for tree in forest.trees() {
                if let Some(place) = output.checked_sub(tree.first_output).filter(|&place| place < tree.width()) {
                    trees.push(self.tree(tree, place, &features, &mut tested)?);
                }
            }
            let sum = if trees.is_empty() { self.plan.number(0.0) } else { self.plan.trees(trees, tested.in_order) };
            sums.push(sum.at(0, 2));
        }
        self.plan.concat(&sums, 1)
    }

    /// The tree whose leaves are their values at `place`. Children come after their parents, so it is built backwards.
    fn tree(&mut self, tree: &Tree, place: usize, features: &[Term], tested: &mut Tested) -> Result<Formula> {
        let mut built: Vec<Option<Formula>> = vec![None; tree.nodes.len()];
        for (index, node) in tree.nodes.iter().enumerate().rev() {
            built[index] = Some(match node {
                TreeNode::Leaf(values) => f64::from(values[place]).into(),
                TreeNode::Split { test, no, yes } => {
                    let [no, yes] = [no, yes].map(|&child| built[child].take().expect("a node has one parent"));
                    // Where classes vote, most splits make no difference to one class.
                    if no == yes { no } else { self.split(test, [no, yes], features, tested)? }
                }
            });
        }
        Ok(built.swap_remove(0).expect("the root has no parent"))
    }

    fn split(
        &mut self,
        test: &Test,
        [no, yes]: [Formula; 2],
        features: &[Term],
        tested: &mut Tested,
    ) -> Result<Formula> {
        let falls_short = |x: Formula, threshold: f32| x.with(">=", f64::from(threshold)).call("!");
        let goes_to_no = match test {
            // Vespa has no literal for an infinity, and its optimisers take only literals.
            Test::AtLeast { feature, threshold: f32::NEG_INFINITY, if_nan: false } => {
                let is_present = self.plan.map(&features[*feature], |x| x.call("isNan").choose(0.0, 1.0));
                tested.cell(&is_present).with("<", 0.5)
            }
            Test::AtLeast { feature, threshold, if_nan: true } => {
                tested.cell(&features[*feature]).with("<", f64::from(*threshold))
            }
            Test::AtLeast { feature, threshold, if_nan: false } => {
                falls_short(tested.cell(&features[*feature]), *threshold)
            }
            Test::Weighted { terms, threshold } => {
                let sum = self.weighted_sum(terms, features)?;
                falls_short(tested.cell(&sum), *threshold)
            }
            Test::Among { categories, .. } if categories.is_empty() => return Ok(no),
            Test::Among { feature, categories } => {
                // Java's evaluator finds a function's own value in no set, so `fabs` makes a plain number of it.
                let is_among = self.plan.map(&features[*feature], |x| {
                    let listed = categories.iter().map(|&category| f64::from(category).into());
                    Formula::Apply("in", [x.call("fabs")].into_iter().chain(listed).collect()).choose(1.0, 0.0)
                });
                tested.cell(&is_among).with("<", 0.5)
            }
        };
        Ok(goes_to_no.choose(no, yes))
    }

    /// Each step is rounded, since the last bit may decide the side.
    fn weighted_sum(&mut self, terms: &[WeightedFeature], features: &[Term]) -> Result<Term> {
        let mut sum: Option<Term> = None;
        for term in terms {
            let known = self.plan.map(&features[term.feature], |x| x.call("isNan").choose(f64::from(term.stand_in), x));
            let mut product = self.plan.map(&known, |x| x * f64::from(term.weight));
            if term.weight.abs() != 1.0 {
                product = self.plan.rounded(&product);
            }
            sum = Some(match sum {
                Some(earlier) => {
                    let exact = self.plan.binary(&earlier, "+", &product)?;
                    self.plan.rounded(&exact)
                }
                None => product,
            });
        }
        Ok(sum.unwrap_or_else(|| self.plan.number(0.0)))
    }
}
