//! Decision forests. Examples are taken in blocks, whose features are laid out as columns.
//!
//! A small tree is *swept*: each of its splits is tested on the whole block, with no branch, in vector registers. A
//! large tree, or any tree for a few examples, is *walked* from root to leaf, several walks at a time.

mod heap;
mod layout;
mod sweep;
mod walk;

use tfport_compute::threads;
use tfport_ir::op::Forest;
use tfport_tensor::Tensor;

pub(super) use self::layout::Layout;
use self::layout::{Block, LANES};
use super::{Cache, dims};
use crate::error::{Result, ensure};
use crate::memory::Memory;

/// Sweeping costs the same however few of the lanes are used, so fewer examples than this are walked.
const FEWEST_SWEPT: usize = 8;
/// About how many nanoseconds one tree takes for one example.
const TREE_COST: usize = 3;

pub(super) fn sums(memory: &mut Memory, x: &Tensor, forest: &Forest, cache: &Cache) -> Result<Tensor> {
    let [examples, features] = dims(x)?;
    ensure!(features == forest.features(), "the forest reads {} features, not {features}", forest.features());
    let layout = cache.forest.get_or_init(|| Layout::of(forest).into());
    let rows = x.as_slice::<f32>()?;
    let outputs = forest.outputs();
    memory.filled(&[examples, outputs], |out: &mut [f32]| {
        let blocks = examples.div_ceil(LANES);
        let tasks = threads::tasks_for(examples.saturating_mul(forest.trees().len() * TREE_COST)).min(blocks.max(1));
        let first_example = |task: usize| (task * blocks / tasks * LANES).min(examples);
        threads::for_parts(out, tasks, &|task| first_example(task) * outputs, &|task, out| {
            let rows = &rows[first_example(task) * features..first_example(task + 1) * features];
            let mut block = Block::default();
            for (rows, out) in rows.chunks(LANES * features).zip(out.chunks_mut(LANES * outputs)) {
                if rows.len() < FEWEST_SWEPT * features {
                    for (row, out) in rows.chunks(features).zip(out.chunks_mut(outputs)) {
                        block.fill(layout, row, features, 1);
                        walk::one_example(layout, &block, out);
                    }
                } else {
                    block.fill(layout, rows, features, LANES);
                    sweep::block(layout, &block, outputs, out);
                }
            }
        });
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use tfport_ir::op::{Test, Tree, TreeNode};

    use super::*;

    const FEATURES: usize = 3;

    /// Appends a subtree, and gives the place of its root.
    fn grow(random: &mut Rng, nodes: &mut Vec<TreeNode>, depth: usize) -> usize {
        let root = nodes.len();
        nodes.push(TreeNode::Leaf(vec![random.f32()]));
        if depth > 0 && random.u8(..4) > 0 {
            let test =
                Test::AtLeast { feature: random.usize(..FEATURES), threshold: random.f32(), if_nan: random.bool() };
            let [no, yes] = [(); 2].map(|()| grow(random, nodes, depth - 1));
            nodes[root] = TreeNode::Split { test, no, yes };
        }
        root
    }

    #[test]
    fn an_example_gets_the_same_sums_alone_as_in_a_block() {
        let mut random = Rng::with_seed(7);
        for round in 0..24 {
            let outputs = 1 + round % 2;
            let tree = |number: usize| {
                let mut nodes = Vec::new();
                grow(&mut random, &mut nodes, round / 2);
                Tree { first_output: number % outputs, nodes }
            };
            let forest = Forest::new(FEATURES, outputs, (0..19).map(tree).collect()).unwrap();
            let cells: Vec<f32> =
                (0..20 * FEATURES).map(|at| if at % 7 == 0 { f32::NAN } else { random.f32() }).collect();
            let cache = Cache::default();
            let sums_of = |rows: &[f32]| {
                let x = Tensor::new(&[rows.len() / FEATURES, FEATURES], rows.to_vec()).unwrap();
                sums(&mut Memory::new(usize::MAX), &x, &forest, &cache).unwrap().as_slice::<f32>().unwrap().to_vec()
            };
            assert_eq!(cells.chunks(FEATURES).flat_map(sums_of).collect::<Vec<_>>(), sums_of(&cells), "round {round}");
        }
    }
}
