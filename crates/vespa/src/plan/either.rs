//! Values that can be read from several features. Which one serves is decided last, so that no feature is asked of the
//! caller only for its length.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{Id, Kind, Node, Operand, Plan, Term};

impl Plan {
    /// One of these equal terms, which have one dimension at most: the first whose features are all needed anyway, or
    /// else the first.
    pub fn either(&mut self, terms: &[Term]) -> Term {
        let Node { dims, cell, .. } = self.node(terms[0].node).clone();
        let operands = terms.iter().map(|term| Operand { node: term.node, slots: (0..dims.len()).collect() }).collect();
        Term {
            node: self.add(Node { kind: Kind::Either, dims, hidden: 0, operands, cell }),
            axes: terms[0].axes.clone(),
        }
    }

    /// Decides every choice that the `roots` need, and gives what takes the place of each.
    pub fn decide(&mut self, roots: &[Id]) -> FxHashMap<Id, Id> {
        let mut chosen: FxHashMap<Id, Id> = FxHashMap::default();
        loop {
            let is_needed = self.needed_by(roots.iter().copied().chain(chosen.values().copied()));
            let is_open = |id: &Id| self.node(*id).kind == Kind::Either && !chosen.contains_key(id);
            let open = is_needed.iter().positions(|&is_needed| is_needed).map(Id).filter(is_open).collect_vec();
            if open.is_empty() {
                break;
            }
            let is_free = self.free(&is_needed);
            let choices = |id: Id| self.node(id).operands.iter().map(|operand| operand.node);
            let mut decided =
                open.iter().filter_map(|&id| Some((id, choices(id).find(|one| is_free[one.0])?))).collect_vec();
            if decided.is_empty() {
                // A list's positions tell its length too, so they come first.
                let widest = open.into_iter().max_set_by_key(|&id| self.node(id).dims.len());
                decided = widest.into_iter().map(|id| (id, self.node(id).operands[0].node)).collect();
            }
            chosen.extend(decided);
        }
        let last = |id: Id| std::iter::successors(Some(id), |id| chosen.get(id).copied()).last().unwrap_or(id);
        for operand in self.nodes.iter_mut().flat_map(|(node, _)| &mut node.operands) {
            operand.node = last(operand.node);
        }
        chosen.keys().map(|&id| (id, last(id))).collect()
    }

    /// Per node, whether it can be computed from the features that are needed.
    fn free(&self, is_needed: &[bool]) -> Vec<bool> {
        let mut is_free: Vec<bool> = Vec::with_capacity(self.nodes.len());
        for (index, (node, _)) in self.nodes.iter().enumerate() {
            let mut operands = node.operands.iter().map(|operand| is_free[operand.node.0]);
            let own = match node.kind {
                Kind::Feature(..) => is_needed[index],
                Kind::Either => operands.any(|is_free| is_free),
                _ => operands.all(|is_free| is_free),
            };
            is_free.push(own);
        }
        is_free
    }
}
