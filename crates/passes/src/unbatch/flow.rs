//! Branches, loops and lists. They keep examples apart if every example takes the same path, and each step does.
//!
//! A list has the relation of its elements. Their types lose the symbol of a size that changes, so a list takes only
//! tensors of which every example has an even part, and so do the variables of a loop that change their size.

use tfport_ir::op::Shared as Body;
use tfport_ir::{Fold, Graph, Type, Value};

use super::Relation::{self, Rows, Shared, Unset};
use super::require;
use super::rules::{self, Scope, Site};
use super::sizes::{Division, Sizes};

impl Site<'_> {
    pub fn list_from_tensor(&self) -> Option<Relation> {
        require(self.sizes.is_even(self.length(0)?))?;
        Some(Rows(self.rows(0)?.checked_sub(1)?))
    }

    pub fn list_set(&self) -> Option<Relation> {
        let [list, Shared, element @ Rows(_)] = self.x else { return None };
        ((*list == Unset || list == element) && self.sizes.is_even(self.length(2)?)).then(|| element.clone())
    }

    /// What is taken from a list, with this many axes before those of its elements.
    pub fn list_elements(&mut self, added: usize) -> Option<Relation> {
        require((1..self.x.len()).all(|operand| self.is_size(operand)))?;
        let relation = Rows(self.rows(0)? + added);
        assume_even(&self.node.types[0], &relation, self.sizes);
        Some(relation)
    }

    pub fn case(&mut self, branches: &[Body<Graph>]) -> Option<Vec<Relation>> {
        let [Shared, operands @ ..] = self.x else { return None };
        let results = through(&branches[0], operands, self.folder, self.sizes)?;
        for branch in &branches[1..] {
            require(through(branch, operands, self.folder, self.sizes)? == results)?;
        }
        self.introduce_results(&results);
        for branch in branches {
            line_up(self.node.types.iter(), types(branch, &branch.output_values()), &results, self.sizes)?;
        }
        Some(results)
    }

    pub fn repeated(&mut self, condition: &Graph, body: &Graph) -> Option<Vec<Relation>> {
        let mut x = self.x.to_vec();
        let carried = loop {
            // What a trial says of sizes holds only if its assumptions do.
            let mut trial = self.sizes.clone();
            let next = through(body, &x, self.folder, &mut trial)?;
            if x.starts_with(&next) {
                *self.sizes = trial;
                break next;
            }
            for (carried, next) in x.iter_mut().zip(next).filter(|(carried, next)| *carried != next) {
                *carried = (*carried == Unset).then_some(next)?;
            }
        };
        require(through(condition, &x, self.folder, self.sizes)? == [Shared])?;
        self.introduce_results(&carried);
        let variables: Vec<_> = body.inputs().iter().map(|(_, value)| *value).collect();
        for side in [types(self.graph, &self.node.inputs), types(body, &body.output_values())] {
            line_up(types(body, &variables).into_iter(), side.clone(), &carried, self.sizes)?;
            line_up(self.node.types.iter(), side, &carried, self.sizes)?;
        }
        Some(carried)
    }

    fn introduce_results(&mut self, relations: &[Relation]) {
        self.node.types.iter().zip(relations).for_each(|(ty, relation)| assume_even(ty, relation, self.sizes));
    }
}

fn types<'a>(graph: &'a Graph, values: &[Value]) -> Vec<&'a Type> {
    values.iter().map(|&value| graph.ty(value)).collect()
}

/// Takes a batched size that has a symbol of its own to be even. The caller checks that against where it comes from.
fn assume_even(ty: &Type, relation: &Relation, sizes: &mut Sizes) {
    if let Some(size) = relation.axis().and_then(|axis| ty.shape.as_ref()?.get(axis)) {
        sizes.introduce(size, Division::Even);
    }
}

/// Requires that the batched tensors on two sides of a body's border are divided alike among the examples.
fn line_up<'a>(
    one: impl Iterator<Item = &'a Type>,
    other: Vec<&'a Type>,
    relations: &[Relation],
    sizes: &Sizes,
) -> Option<()> {
    for ((one, other), relation) in one.zip(other).zip(relations) {
        if let Some(axis) = relation.axis().filter(|_| one.is_tensor()) {
            require(sizes.are_in_proportion(one.shape.as_ref()?.get(axis)?, other.shape.as_ref()?.get(axis)?))?;
        }
    }
    Some(())
}

/// The relations of a body's results. Positions and splits stay outside, where they can be specialised.
fn through(body: &Graph, x: &[Relation], folder: &dyn Fold, sizes: &mut Sizes) -> Option<Vec<Relation>> {
    let is_plain = |relation: &Relation| matches!(relation, Shared | Unset | Rows(_));
    require(x.iter().all(|relation| is_plain(relation) || *relation == Relation::Sizes))?;
    let all = rules::infer_all(body, Scope::Body, folder, sizes, &mut |index, ty, sizes| {
        assume_even(ty, &x[index], sizes);
        x[index].clone()
    });
    let result = |value: Value| Some(all[value.node.index()][value.port()].clone()).filter(is_plain);
    body.output_values().into_iter().map(result).collect()
}
