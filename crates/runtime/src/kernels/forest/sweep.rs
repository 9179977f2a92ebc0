//! Takes a block of examples through a tree with no branch.
//!
//! Each example starts at the tree's first leaf. It is always at the first leaf of the subtree that it has reached, so
//! a split concerns exactly the examples at its own first leaf, and moves those for which its test holds.

use tfport_compute::vectorized;

use super::layout::{Block, Check, Jump, LANES, Layout, Question, category, has_bit};
use super::walk::{self, WALKS};

/// Sets `out` to the sums for the block's examples, a row of `outputs` for each.
pub(super) fn block(layout: &Layout, block: &Block, outputs: usize, out: &mut [f32]) {
    let examples = out.len() / outputs;
    let columns = block.cells.as_chunks::<LANES>().0;
    let mut sums = vec![[0f32; LANES]; outputs];
    vectorized(
        #[inline(always)]
        || {
            for tree in &layout.trees {
                let mut leaves = [0; LANES];
                if let Some(jumps) = &tree.jumps {
                    leaves = sweep(layout, columns, &layout.jumps[jumps.clone()]);
                } else {
                    for first in (0..examples).step_by(WALKS) {
                        leaves[first..first + WALKS].copy_from_slice(&walk::one_tree(layout, block, tree, first));
                    }
                }
                for (place, sums) in sums[tree.first_output..][..tree.width].iter_mut().enumerate() {
                    for lane in 0..LANES {
                        sums[lane] += tree.leaves[leaves[lane] as usize * tree.width + place];
                    }
                }
            }
        },
    );
    for (lane, row) in out.chunks_exact_mut(outputs).enumerate() {
        row.iter_mut().zip(&sums).for_each(|(out, sums)| *out = sums[lane]);
    }
}

#[inline(always)]
fn sweep(layout: &Layout, columns: &[[f32; LANES]], jumps: &[Jump]) -> [u32; LANES] {
    let mut at = [0; LANES];
    for &Jump { check, from, to } in jumps {
        // Every test ends as a comparison, so that `at` can stay in registers.
        let worked_out;
        let values = if check.question == Check::PLAIN {
            &columns[check.column as usize]
        } else {
            worked_out = answer(&layout.questions[check.question as usize], columns, check.column);
            &worked_out
        };
        for lane in 0..LANES {
            let moves = (at[lane] == from) & (values[lane] >= check.threshold);
            at[lane] = if moves { to } else { at[lane] };
        }
    }
    at
}

/// Numbers to compare with the check's threshold, which is 0 for a set of categories.
#[inline(always)]
fn answer(question: &Question, columns: &[[f32; LANES]], column: u32) -> [f32; LANES] {
    let cells = &columns[column as usize];
    let sign = |holds: bool| if holds { 1.0 } else { -1.0 };
    let mut values = [0.0; LANES];
    match question {
        Question::Bitmap(bitmap) if let [word, _] = bitmap[..] => {
            for lane in 0..LANES {
                let category = category(cells[lane]);
                values[lane] = sign((category < 32) & (word >> (category % 32) & 1 != 0));
            }
        }
        Question::Bitmap(bitmap) => {
            for lane in 0..LANES {
                values[lane] = sign(has_bit(bitmap, category(cells[lane])));
            }
        }
        Question::Listed(listed) => {
            for lane in 0..LANES {
                values[lane] = sign(listed.binary_search(&category(cells[lane])).is_ok());
            }
        }
        Question::Weighted(addends) => {
            for addend in addends {
                let cells = &columns[addend.column as usize];
                for lane in 0..LANES {
                    values[lane] += cells[lane] * addend.weight;
                }
            }
        }
    }
    values
}
