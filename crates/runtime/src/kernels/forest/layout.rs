//! A forest and its examples, laid out for the loops.

use rustc_hash::FxHashMap;
use tfport_ir::op::{Forest, Test, Tree, TreeNode};

use super::heap::Heaps;
use super::walk::WALKS;

/// The examples in a block: enough vectors that their chains of dependent instructions overlap.
pub(super) const LANES: usize = 64;
/// Walking a tree is cheaper than sweeping it if it has more splits than this per level.
const MOST_SWEPT_PER_LEVEL: usize = 16;
/// A set of categories becomes a bitmap only if that takes no more words than this per category.
const MOST_WORDS_PER_CATEGORY: usize = 64;

#[derive(Default)]
pub(crate) struct Layout {
    pub(super) trees: Vec<TreeLayout>,
    /// The nodes of all trees, for walking.
    pub(super) nodes: Vec<Node>,
    /// The splits of the small trees, each before those below it, and its "no" side before its "yes" side.
    pub(super) jumps: Vec<Jump>,
    /// For each run of [`WALKS`] trees, if it has that form too.
    pub(super) heaps: Vec<Option<Heaps>>,
    pub(super) questions: Vec<Question>,
    columns: Vec<Column>,
    numbers: FxHashMap<Column, u32>,
}

pub(super) struct TreeLayout {
    pub root: u32,
    pub depth: usize,
    /// Its part of [`Layout::jumps`], if it is small.
    pub jumps: Option<std::ops::Range<usize>>,
    pub first_output: usize,
    pub width: usize,
    /// The leaves' values, with each "no" side before its "yes" side.
    pub leaves: Vec<f32>,
}

/// A test. The commonest, a column against a threshold, needs nothing more.
#[derive(Clone, Copy)]
pub(super) struct Check {
    pub column: u32,
    pub threshold: f32,
    /// Its place in [`Layout::questions`], or [`Check::PLAIN`].
    pub question: u32,
}

impl Check {
    pub const PLAIN: u32 = u32::MAX;
}

/// The rest of a test that is not plain.
pub(super) enum Question {
    /// A bit for each category. The last word is empty, and stands for all later ones.
    Bitmap(Vec<u32>),
    /// Rising categories, too far apart for a bitmap.
    Listed(Vec<u32>),
    Weighted(Vec<Addend>),
}

pub(super) struct Addend {
    pub column: u32,
    pub weight: f32,
}

#[derive(Clone, Copy)]
pub(super) struct Node {
    pub check: Check,
    /// Where "no" and "yes" lead. A leaf leads to itself.
    pub next: [u32; 2],
    /// The number of the first leaf below it, within its tree.
    pub first_leaf: u32,
}

/// A split, as a move from the first leaf below it to the first on its "yes" side.
#[derive(Clone, Copy)]
pub(super) struct Jump {
    pub check: Check,
    pub from: u32,
    pub to: u32,
}

/// A feature whose NaNs are replaced, so that the loops need not look for them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Column {
    feature: usize,
    stand_in_bits: u32,
}

impl Layout {
    pub(super) fn of(forest: &Forest) -> Self {
        let mut layout = Self::default();
        forest.trees().iter().for_each(|tree| layout.add(tree));
        // A leaf reads the first column, whatever it holds.
        layout.column(0, f32::NAN);
        layout.heaps = layout.trees.chunks(WALKS).map(|trees| Heaps::of(&layout, trees)).collect();
        layout
    }

    fn add(&mut self, tree: &Tree) {
        let root = self.nodes.len();
        let unset = Check { column: 0, threshold: 0.0, question: Check::PLAIN };
        self.nodes.resize(root + tree.nodes.len(), Node { check: unset, next: [0; 2], first_leaf: 0 });
        let width = tree.width();
        let mut leaves = Vec::new();
        let mut splits = Vec::new();
        let mut pending = vec![0];
        while let Some(index) = pending.pop() {
            let first_leaf = (leaves.len() / width) as u32;
            let (check, next) = match &tree.nodes[index] {
                TreeNode::Leaf(values) => {
                    leaves.extend(values);
                    (unset, [index; 2])
                }
                TreeNode::Split { test, no, yes } => {
                    pending.extend([*yes, *no]);
                    splits.push(root + index);
                    (self.check(test), [*no, *yes])
                }
            };
            self.nodes[root + index] = Node { check, next: next.map(|index| (root + index) as u32), first_leaf };
        }
        let depth = tree.depth();
        let jumps = (splits.len() <= MOST_SWEPT_PER_LEVEL * depth).then(|| {
            let start = self.jumps.len();
            for &split in &splits {
                let Node { check, next: [_, yes], first_leaf } = self.nodes[split];
                self.jumps.push(Jump { check, from: first_leaf, to: self.nodes[yes as usize].first_leaf });
            }
            start..self.jumps.len()
        });
        self.trees.push(TreeLayout { root: root as u32, depth, jumps, first_output: tree.first_output, width, leaves });
    }

    fn column(&mut self, feature: usize, stand_in: f32) -> u32 {
        let column = Column { feature, stand_in_bits: stand_in.to_bits() };
        *self.numbers.entry(column).or_insert_with(|| {
            self.columns.push(column);
            self.columns.len() as u32 - 1
        })
    }

    fn check(&mut self, test: &Test) -> Check {
        let question = self.questions.len() as u32;
        match test {
            Test::AtLeast { feature, threshold, if_nan } => {
                let column = self.column(*feature, if *if_nan { f32::INFINITY } else { f32::NAN });
                Check { column, threshold: *threshold, question: Check::PLAIN }
            }
            Test::Among { feature, categories } => {
                self.questions.push(Question::among(categories));
                Check { column: self.column(*feature, f32::NAN), threshold: 0.0, question }
            }
            Test::Weighted { terms, threshold } => {
                let addends = terms
                    .iter()
                    .map(|term| Addend { column: self.column(term.feature, term.stand_in), weight: term.weight });
                let addends = addends.collect();
                self.questions.push(Question::Weighted(addends));
                Check { column: 0, threshold: *threshold, question }
            }
        }
    }
}

impl Question {
    fn among(categories: &[u32]) -> Self {
        let words = categories.last().map_or(0, |&last| last as usize / 32) + 2;
        if words > MOST_WORDS_PER_CATEGORY * (categories.len() + 1) {
            return Self::Listed(categories.to_vec());
        }
        let mut bitmap = vec![0; words];
        categories.iter().for_each(|&category| bitmap[category as usize / 32] |= 1 << (category % 32));
        Self::Bitmap(bitmap)
    }
}

/// The whole number in a float below 2^24. Unlike `as`, this does not saturate, and so it vectorises.
#[inline(always)]
pub(super) fn category(value: f32) -> u32 {
    // Added to 2^52, a whole number is a double's lowest bits.
    (f64::from(value) + (1u64 << 52) as f64).to_bits() as u32
}

#[inline(always)]
pub(super) fn has_bit(bitmap: &[u32], category: u32) -> bool {
    bitmap[(category as usize / 32).min(bitmap.len() - 1)] >> (category % 32) & 1 != 0
}

/// Some examples, column by column.
#[derive(Default)]
pub(super) struct Block {
    pub cells: Vec<f32>,
    /// The length of a column. Lanes past the last example hold anything.
    pub lanes: usize,
}

impl Block {
    pub fn fill(&mut self, layout: &Layout, rows: &[f32], features: usize, lanes: usize) {
        self.lanes = lanes;
        self.cells.resize(layout.columns.len() * lanes, 0.0);
        for (column, cells) in layout.columns.iter().zip(self.cells.chunks_exact_mut(lanes)) {
            for (cell, row) in cells.iter_mut().zip(rows.chunks_exact(features)) {
                let value = row[column.feature];
                *cell = if value.is_nan() { f32::from_bits(column.stand_in_bits) } else { value };
            }
        }
    }
}
