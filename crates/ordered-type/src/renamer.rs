//! Choosing dimension names for a whole graph.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use petgraph::unionfind::UnionFind;

/// How many classes a search for an ordering cycle may visit. Giving up costs at most a `rename`, and keeps the
/// solver near-linear.
const SEARCH_LIMIT: usize = 256;

/// One axis of one operation, which the [`Renamer`] will name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Axis(usize);

/// One tensor on its way from a producer to a consumer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Edge(usize);

/// Gives every axis in a graph a name.
///
/// Each operation declares axes of its own, which get *different* names, perhaps in a required or preferred *order*.
/// Edges ask for *equal* names. Only edges can conflict, so there is always a solution: an edge that cannot be
/// honoured gets a `rename`.
///
/// ```
/// use tfport_ordered_type::Renamer;
///
/// // A square matrix times itself: one operand needs other names.
/// let mut renamer = Renamer::new();
/// let (matrix, product) = (renamer.axes(2), renamer.axes(3));
/// let left = renamer.equal([(matrix[0], product[0]), (matrix[1], product[1])], 1);
/// let right = renamer.equal([(matrix[0], product[1]), (matrix[1], product[2])], 1);
/// let naming = renamer.solve();
/// assert_eq!((naming.needs_rename(left), naming.needs_rename(right)), (false, true));
/// assert_eq!([naming.name(matrix[0]), naming.name(matrix[1]), naming.name(product[2])], ["d0", "d1", "d2"]);
/// ```
#[derive(Debug, Clone, Default)]
pub struct Renamer {
    /// For each axis, the axes that must have other names.
    rivals: Vec<Vec<usize>>,
    /// For each axis, the axes that must sort after it.
    later: Vec<Vec<usize>>,
    preferences: Vec<(usize, usize)>,
    edges: Vec<(Vec<(Axis, Axis)>, u64)>,
}

impl Renamer {
    /// No axes yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// New axes, which will have different names.
    pub fn axes(&mut self, count: usize) -> Vec<Axis> {
        let new = self.rivals.len()..self.rivals.len() + count;
        self.rivals.extend(new.clone().map(|axis| new.clone().filter(|&other| other != axis).collect()));
        self.later.resize(new.end, Vec::new());
        new.map(Axis).collect()
    }

    /// New axes, whose names will sort in the order given.
    pub fn ordered_axes(&mut self, count: usize) -> Vec<Axis> {
        let axes = self.axes(count);
        axes.windows(2).for_each(|pair| self.later[pair[0].0].push(pair[1].0));
        axes
    }

    /// Requires different names for two axes, unless they are one and the same.
    pub fn different(&mut self, a: Axis, b: Axis) {
        if a != b {
            self.rivals[a.0].push(b.0);
            self.rivals[b.0].push(a.0);
        }
    }

    /// Requires that `first` sorts before `second`. The orders that are required must have no cycle.
    pub fn require_order(&mut self, first: Axis, second: Axis) {
        self.later[first.0].push(second.0);
    }

    /// Asks that `first` sorts before `second`, where that costs no `rename`. Earlier preferences win.
    pub fn prefer_order(&mut self, first: Axis, second: Axis) {
        self.preferences.push((first.0, second.0));
    }

    /// Asks for equal names in each pair of axes. `cost` is that of a `rename` here: dearer edges are honoured first.
    pub fn equal(&mut self, pairs: impl IntoIterator<Item = (Axis, Axis)>, cost: u64) -> Edge {
        self.edges.push((pairs.into_iter().collect(), cost));
        Edge(self.edges.len() - 1)
    }

    /// Names every axis.
    pub fn solve(self) -> Naming {
        let Self { rivals, later, preferences, edges } = self;
        let mut classes = Classes { sets: UnionFind::new(rivals.len()), rivals, later };
        let mut by_cost: Vec<_> = edges.iter().collect();
        by_cost.sort_by_key(|(_, cost)| Reverse(*cost));
        for (pairs, _) in by_cost {
            // An edge that needs a `rename` anyway leaves its other axes free, which may spare a later one.
            if pairs.iter().all(|(a, b)| classes.can_merge(a.0, b.0)) {
                pairs.iter().for_each(|(a, b)| classes.merge(a.0, b.0));
            }
        }
        for (first, second) in preferences {
            let (first, second) = (classes.sets.find_mut(first), classes.sets.find_mut(second));
            if !classes.may_precede(second, first) {
                classes.later[first].push(second);
            }
        }
        let numbers = classes.number();
        let renamed = edges.iter().map(|(pairs, _)| pairs.iter().any(|(a, b)| numbers[a.0] != numbers[b.0])).collect();
        let last = numbers.iter().copied().max().unwrap_or(0);
        // Leading zeros make the names sort as their numbers do.
        let digits = last.to_string().len();
        Naming { names: (0..=last).map(|number| format!("d{number:0digits$}")).collect(), numbers, renamed }
    }
}

/// Axes that share a name. The lists of a class are kept at its representative, and may name any member of another.
struct Classes {
    sets: UnionFind<usize>,
    rivals: Vec<Vec<usize>>,
    later: Vec<Vec<usize>>,
}

impl Classes {
    fn can_merge(&mut self, a: usize, b: usize) -> bool {
        let (a, b) = (self.sets.find_mut(a), self.sets.find_mut(b));
        let (small, large) = if self.rivals[a].len() <= self.rivals[b].len() { (a, b) } else { (b, a) };
        a == b
            || self.rivals[small].iter().all(|&rival| self.sets.find_mut(rival) != large)
                && !self.may_precede(a, b)
                && !self.may_precede(b, a)
    }

    /// Whether the orders so far put class `from` at or before class `to`, or it would take too long to tell.
    fn may_precede(&mut self, from: usize, to: usize) -> bool {
        let (mut seen, mut pending) = (BTreeSet::from([from]), vec![from]);
        while let Some(class) = pending.pop() {
            if class == to || seen.len() > SEARCH_LIMIT {
                return true;
            }
            let next = &mut self.later[class];
            next.iter_mut().for_each(|axis| *axis = self.sets.find_mut(*axis));
            next.sort_unstable();
            next.dedup();
            pending.extend(next.iter().take(SEARCH_LIMIT + 1).filter(|&&next| seen.insert(next)));
        }
        false
    }

    fn merge(&mut self, a: usize, b: usize) {
        let (a, b) = (self.sets.find_mut(a), self.sets.find_mut(b));
        if a == b || !self.can_merge(a, b) {
            return;
        }
        self.sets.union(a, b);
        let root = self.sets.find_mut(a);
        for lists in [&mut self.rivals, &mut self.later] {
            let (small, large) = if lists[a].len() <= lists[b].len() { (a, b) } else { (b, a) };
            let (moved, mut kept) = (std::mem::take(&mut lists[small]), std::mem::take(&mut lists[large]));
            kept.extend(moved);
            lists[root] = kept;
        }
    }

    /// Takes the classes in an order that respects `later`, and gives each the least number that it can have.
    fn number(self) -> Vec<usize> {
        let roots = self.sets.into_labeling();
        let mut waiting_for = vec![0usize; roots.len()];
        self.later.iter().flatten().for_each(|&axis| waiting_for[roots[axis]] += 1);
        let is_ready = |&class: &usize| roots[class] == class && waiting_for[class] == 0;
        let mut ready: BinaryHeap<_> = (0..roots.len()).filter(is_ready).map(Reverse).collect();
        let (mut least, mut numbers) = (vec![0; roots.len()], vec![None; roots.len()]);
        while let Some(Reverse(class)) = ready.pop() {
            let taken: BTreeSet<_> = self.rivals[class].iter().filter_map(|&rival| numbers[roots[rival]]).collect();
            let mut number = least[class];
            while taken.contains(&number) {
                number += 1;
            }
            numbers[class] = Some(number);
            for next in self.later[class].iter().map(|&axis| roots[axis]) {
                least[next] = least[next].max(number + 1);
                waiting_for[next] -= 1;
                if waiting_for[next] == 0 {
                    ready.push(Reverse(next));
                }
            }
        }
        roots.iter().map(|&root| numbers[root].expect("the orders have no cycle")).collect()
    }
}

/// The names that a [`Renamer`] chose. Its methods panic on an axis or edge from another renamer.
#[derive(Debug, Clone)]
pub struct Naming {
    names: Vec<String>,
    numbers: Vec<usize>,
    renamed: Vec<bool>,
}

impl Naming {
    /// The axis's name: `d` and a number.
    pub fn name(&self, axis: Axis) -> &str {
        &self.names[self.numbers[axis.0]]
    }

    /// Whether some pair of the edge has different names.
    pub fn needs_rename(&self, edge: Edge) -> bool {
        self.renamed[edge.0]
    }
}
