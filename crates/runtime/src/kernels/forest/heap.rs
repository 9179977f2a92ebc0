//! Shallow trees of plain tests, filled out to their full depth, for a single example. A walk then follows no links: the
//! children of position `i` are `2i` and `2i + 1`.

use super::layout::{Check, Layout, TreeLayout};
use super::walk::WALKS;

/// A tree's size doubles with each level.
const DEEPEST: usize = 8;

/// [`WALKS`] trees, side by side.
pub(super) struct Heaps {
    depth: usize,
    /// By position, from 1 on.
    splits: Vec<[Split; WALKS]>,
    leaves: Vec<[f32; WALKS]>,
    outputs: [usize; WALKS],
}

#[derive(Clone, Copy, Default)]
struct Split {
    column: u32,
    threshold: f32,
}

impl Heaps {
    /// `None` unless the trees are enough, shallow and plain, and each has one output.
    pub fn of(layout: &Layout, trees: &[TreeLayout]) -> Option<Self> {
        let trees: &[TreeLayout; WALKS] = trees.try_into().ok()?;
        let depth = trees.iter().map(|tree| tree.depth).max()?;
        if depth > DEEPEST || trees.iter().any(|tree| tree.width != 1) {
            return None;
        }
        let mut splits = vec![[Split::default(); WALKS]; 1 << depth];
        let mut leaves = vec![[0.0; WALKS]; 1 << depth];
        for (walk, tree) in trees.iter().enumerate() {
            // A leaf leads to itself, so it fills all the positions below it.
            let mut nodes = vec![tree.root; 2 << depth];
            for position in 1..1 << depth {
                let node = layout.nodes[nodes[position] as usize];
                let Check { column, threshold, question: Check::PLAIN } = node.check else { return None };
                splits[position][walk] = Split { column, threshold };
                nodes[2 * position..][..2].copy_from_slice(&node.next);
            }
            for (leaf, &node) in leaves.iter_mut().zip(&nodes[1 << depth..]) {
                leaf[walk] = tree.leaves[layout.nodes[node as usize].first_leaf as usize];
            }
        }
        Some(Self { depth, splits, leaves, outputs: trees.each_ref().map(|tree| tree.first_output) })
    }

    /// Adds what the trees give for the example with these `cells`.
    #[inline]
    pub fn add_to(&self, cells: &[f32], out: &mut [f32]) {
        let mut positions = [1; WALKS];
        for _ in 0..self.depth {
            for (walk, position) in positions.iter_mut().enumerate() {
                let split = self.splits[*position][walk];
                *position = 2 * *position + usize::from(cells[split.column as usize] >= split.threshold);
            }
        }
        let leaf = |walk: usize| self.leaves[positions[walk] - self.leaves.len()][walk];
        match out {
            // A sum in a register need not wait for memory.
            [sum] => *sum = (0..WALKS).fold(*sum, |sum, walk| sum + leaf(walk)),
            _ => (0..WALKS).for_each(|walk| out[self.outputs[walk]] += leaf(walk)),
        }
    }
}
