//! How many nodes read each tensor. Most rewrites leave alone a node that something else still needs.

use rustc_hash::{FxHashMap, FxHashSet};

use super::PASSED_THROUGH;
use crate::flat::{Flat, Id, Ref};
use crate::import::val::Val;

#[derive(Default)]
pub(super) struct Readers {
    counts: FxHashMap<Ref, usize>,
    visited: FxHashSet<Id>,
    /// The outputs and the results of bodies that are counted already. A loop's body is surveyed more than once.
    roots: FxHashSet<Ref>,
    /// For an identity, the tensor that it passes on.
    sources: FxHashMap<Ref, Ref>,
}

impl Readers {
    pub fn are_several(&self, tensor: Ref) -> bool {
        self.counts.get(&tensor).is_some_and(|&count| count > 1)
    }

    /// Counts the readers among the nodes that `tensors` and `controls` need. A node whose edges are broken is passed
    /// over: that is reported when it is lowered.
    pub fn count(&mut self, flat: &mut Flat<'_>, tensors: &[Ref], controls: &[Id], fed: &FxHashMap<Ref, Val>) {
        let producers = |tensors: &[Ref]| -> Vec<Id> {
            tensors.iter().filter(|tensor| !fed.contains_key(tensor)).map(|tensor| tensor.node).collect()
        };
        let mut reads: Vec<Ref> = tensors.iter().copied().filter(|&tensor| self.roots.insert(tensor)).collect();
        let mut pending = [&producers(tensors), controls].concat();
        while let Some(id) = pending.pop() {
            if !self.visited.insert(id) {
                continue;
            }
            let Ok(edges) = flat.edges(id) else { continue };
            match edges.inputs[..] {
                [source] if PASSED_THROUGH.contains(&flat.op(id)) => {
                    self.sources.insert(Ref { node: id, port: 0 }, source);
                }
                _ => reads.extend(&edges.inputs),
            }
            pending.extend(producers(&edges.inputs));
            pending.extend(&edges.controls);
        }
        for tensor in reads {
            let source = self.source(tensor);
            *self.counts.entry(source).or_default() += 1;
        }
    }

    /// The tensor behind any identities. Their chain is shortened, so that it is walked only once.
    fn source(&mut self, mut tensor: Ref) -> Ref {
        let mut chain = Vec::new();
        while let Some(source) = self.sources.remove(&tensor) {
            chain.push(std::mem::replace(&mut tensor, source));
        }
        self.sources.extend(chain.into_iter().map(|identity| (identity, tensor)));
        tensor
    }
}
