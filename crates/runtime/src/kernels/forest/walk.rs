//! Follows trees from root to leaf. Each step waits for the one before, so several walks go side by side.

use super::layout::{Block, Check, Layout, Question, TreeLayout, category, has_bit};

pub(super) const WALKS: usize = 8;

/// Sets `out` to the sums for the block's only example.
pub(super) fn one_example(layout: &Layout, block: &Block, out: &mut [f32]) {
    out.fill(0.0);
    for (trees, heaps) in layout.trees.chunks(WALKS).zip(&layout.heaps) {
        if let Some(heaps) = heaps {
            heaps.add_to(&block.cells, out);
            continue;
        }
        let roots = std::array::from_fn(|walk| trees[walk.min(trees.len() - 1)].root);
        let depth = trees.iter().map(|tree| tree.depth).max().unwrap_or(0);
        let leaves = descend(layout, block, roots, [0; WALKS], depth);
        for (tree, leaf) in trees.iter().zip(leaves) {
            for place in 0..tree.width {
                out[tree.first_output + place] += tree.leaves[leaf as usize * tree.width + place];
            }
        }
    }
}

/// The leaf that each example reaches, from the lane `first` on.
pub(super) fn one_tree(layout: &Layout, block: &Block, tree: &TreeLayout, first: usize) -> [u32; WALKS] {
    descend(layout, block, [tree.root; WALKS], std::array::from_fn(|walk| first + walk), tree.depth)
}

#[inline(always)]
fn descend(layout: &Layout, block: &Block, mut at: [u32; WALKS], lanes: [usize; WALKS], depth: usize) -> [u32; WALKS] {
    for _ in 0..depth {
        let mut moved = 0;
        for (at, lane) in at.iter_mut().zip(lanes) {
            let node = &layout.nodes[*at as usize];
            let next = node.next[usize::from(holds(layout, block, node.check, lane))];
            moved |= next ^ *at;
            *at = next;
        }
        if moved == 0 {
            break;
        }
    }
    at.map(|at| layout.nodes[at as usize].first_leaf)
}

#[inline(always)]
fn holds(layout: &Layout, block: &Block, check: Check, lane: usize) -> bool {
    let cell = |column: u32| block.cells[column as usize * block.lanes + lane];
    if check.question == Check::PLAIN {
        return cell(check.column) >= check.threshold;
    }
    match &layout.questions[check.question as usize] {
        Question::Bitmap(bitmap) => has_bit(bitmap, category(cell(check.column))),
        Question::Listed(listed) => listed.binary_search(&category(cell(check.column))).is_ok(),
        Question::Weighted(addends) => {
            addends.iter().fold(0.0, |sum, addend| sum + cell(addend.column) * addend.weight) >= check.threshold
        }
    }
}
