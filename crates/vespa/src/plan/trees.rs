//! Sums of decision trees.

use tfport_ordered_type::CellType;

use super::{Formula, Id, Kind, Node, Operand, Plan, Term};

impl Plan {
    /// The sum of `trees`, whose cells are the scalars `tested`.
    pub fn trees(&mut self, mut trees: Vec<Formula>, tested: impl IntoIterator<Item = Id>) -> Term {
        let operands = tested.into_iter().map(|node| Operand { node, slots: Vec::new() }).collect();
        // Java's evaluator optimises a bare sum of trees, and then reads the wrong features if another function calls it.
        // Parentheses keep it from that, and mean nothing to C++. The config model keeps them only around an operation.
        if trees.len() == 1 {
            trees.push(0.0.into());
        }
        let kind = Kind::Trees(Formula::Apply("+", trees).call("()"));
        let node = self.add(Node { kind, dims: Vec::new(), hidden: 0, operands, cell: CellType::Double });
        Term { node, axes: Vec::new() }
    }
}
