//! From a plan's nodes to expressions.

use itertools::Itertools;
use tfport_ordered_type::{Dimension, OrderedType};

use super::expression::{ARGUMENTS, Expr};
use super::outline::{Outline, is_template};
use crate::plan::{Aggregator, Formula, Id, Kind, Node, Operand, Plan, Size};

/// The operators that take tensors, and what each becomes when its operands change places.
const MIRRORS: [(&str, Option<&str>); 9] = [
    ("+", Some("+")),
    ("*", Some("*")),
    ("==", Some("==")),
    ("<", Some(">")),
    ("<=", Some(">=")),
    (">", Some("<")),
    (">=", Some("<=")),
    ("-", None),
    ("/", None),
];

pub(super) struct Translator<'a> {
    pub plan: &'a Plan,
    pub outline: &'a Outline,
    /// For each node that is a function or a constant, how it is referred to.
    pub references: Vec<Option<String>>,
}

/// A node's type, with its dimensions in the node's order.
pub(super) fn type_of(node: &Node, names: &[String]) -> OrderedType {
    let dimensions = node.dims.iter().zip(names).map(|(size, name)| match *size {
        Size::Fixed(size) => Dimension::indexed(name, size as u64),
        Size::Mapped => Dimension::mapped(name),
    });
    OrderedType::new(dimensions).expect("the renamer keeps a node's names apart").with_cell_type(node.cell)
}

pub(super) fn renamed(x: Expr, old: &[String], new: &[String]) -> Expr {
    let pairs = old.iter().cloned().zip(new.iter().cloned()).filter(|(old, new)| old != new).collect_vec();
    if pairs.is_empty() { x } else { Expr::Rename(x.into(), pairs) }
}

/// Vespa reprints a slice of a slice without its parentheses, and then cannot parse it.
fn sliced(x: Expr, address: Vec<(String, Expr)>) -> Expr {
    match x {
        Expr::Slice(whole, earlier) => Expr::Slice(whole, [earlier, address].concat()),
        _ => Expr::Slice(x.into(), address),
    }
}

impl Translator<'_> {
    pub fn reference(&self, id: Id) -> Expr {
        self.references[id.0].clone().map_or_else(|| self.body(id), Expr::Name)
    }

    pub fn body(&self, id: Id) -> Expr {
        let node = self.plan.node(id);
        let body = self.named(node, &self.outline.names(id));
        // Java's evaluator lets `f + 1` change the number that it has cached for `f`. It leaves a sum alone.
        let is_shared_number =
            node.dims.is_empty() && matches!(node.kind, Kind::Cellwise(_)) && self.outline.uses[id.0] > 1;
        if is_shared_number { Expr::Reduce(body.into(), "sum", Vec::new()) } else { body }
    }

    fn operand(&self, operand: &Operand, names: &[String]) -> Expr {
        let (node, wanted) =
            (self.plan.node(operand.node), operand.slots.iter().map(|&slot| names[slot].clone()).collect_vec());
        if is_template(node) {
            return self.named(node, &wanted);
        }
        renamed(self.reference(operand.node), &self.outline.names(operand.node), &wanted)
    }

    fn named(&self, node: &Node, names: &[String]) -> Expr {
        let operands = || node.operands.iter().map(|operand| self.operand(operand, names));
        let first = || Box::new(self.operand(&node.operands[0], names));
        let both = || Box::new([0, 1].map(|side| self.operand(&node.operands[side], names)));
        let hidden = || names[node.dims.len()..].to_vec();
        match &node.kind {
            Kind::Number(number) => Expr::Number(number.0),
            Kind::Constant(_) | Kind::Feature(..) => unreachable!("constants and features have references"),
            Kind::Cellwise(formula) if node.dims.is_empty() => {
                without_trees(self.formula(&with_safe_comparisons(formula), &operands().collect_vec(), node, names))
            }
            Kind::Cellwise(formula) if let Some(step) = as_tensor_step(formula, node, &self.outline.is_constant) => {
                self.formula(&step, &operands().collect_vec(), node, names)
            }
            Kind::Cellwise(formula) => {
                let arguments = ARGUMENTS.map(|name| Expr::Name(name.into()));
                Expr::Cellwise(operands().collect(), self.formula(formula, &arguments, node, names).into())
            }
            Kind::Trees(formula) => self.formula(formula, &operands().collect_vec(), node, names),
            Kind::Reduce(aggregator) => Expr::Reduce(first(), aggregator_name(*aggregator), hidden()),
            Kind::Dot => Expr::Reduce(Expr::Apply("*", operands().collect()).into(), "sum", hidden()),
            Kind::Concat(slot) => Expr::Concat(both(), names[*slot].clone()),
            Kind::Peek => sliced(*first(), hidden().into_iter().zip(operands().skip(1)).collect()),
            Kind::Lambda(formula) => Expr::Lambda(
                type_of(node, names),
                self.formula(&with_safe_comparisons(formula), &[], node, names).into(),
            ),
            Kind::Either => unreachable!("every choice is decided"),
            Kind::Merge => Expr::Merge(both()),
            Kind::CellCast => Expr::CellCast(first(), node.cell),
            Kind::CellOrder => Expr::CellOrder(first()),
        }
    }

    fn formula(&self, formula: &Formula, cells: &[Expr], node: &Node, names: &[String]) -> Expr {
        let all = |parts: &[Formula]| parts.iter().map(|part| self.formula(part, cells, node, names)).collect_vec();
        match formula {
            Formula::Number(number) => Expr::Number(number.0),
            Formula::Cell(operand) => cells[*operand].clone(),
            Formula::Index(dim) => Expr::Name(names[*dim].clone()),
            Formula::Apply(name, parts) => Expr::Apply(name, all(parts)),
            Formula::Peek(operand, indices) => {
                let id = node.operands[*operand].node;
                let address = self.outline.names(id).into_iter().zip(all(indices)).collect_vec();
                if address.is_empty() { self.reference(id) } else { sliced(self.reference(id), address) }
            }
        }
    }
}

/// Java's evaluator takes an `if` that tests a function and chooses among numbers for a decision tree. It optimises
/// that, and then reads the wrong features if another function calls it. A test in parentheses keeps it from that.
fn without_trees(x: Expr) -> Expr {
    let Expr::Apply(name, mut parts) = x else { return x };
    let is_subtree = |part: &Expr| matches!(part, Expr::Number(_) | Expr::Apply("if", _));
    match (name, &parts[..]) {
        ("if", [Expr::Apply("<" | "==", sides), yes, no])
            if matches!(sides[..], [Expr::Name(_), Expr::Number(_)]) && is_subtree(yes) && is_subtree(no) =>
        {
            parts[0] = Expr::Apply("()", vec![parts[0].clone()]);
            Expr::Apply(name, parts)
        }
        _ => Expr::Apply(name, parts.into_iter().map(without_trees).collect()),
    }
}

/// Java's evaluator answers `number < tensor` as `tensor < number`, and a scalar that is reduced or sliced from a tensor
/// is a tensor to it. So only plain numbers may stand on the right.
fn with_safe_comparisons(formula: &Formula) -> Formula {
    let Formula::Apply(name, parts) = formula else {
        let Formula::Peek(operand, indices) = formula else { return formula.clone() };
        return Formula::Peek(*operand, indices.iter().map(with_safe_comparisons).collect());
    };
    let parts = parts.iter().map(with_safe_comparisons).collect_vec();
    let mirrored = MIRRORS.iter().find(|(operator, _)| operator == name).and_then(|(_, mirrored)| *mirrored);
    match (&parts[..], mirrored.filter(|mirrored| mirrored != name)) {
        ([left, right], Some(mirrored)) if !right.is_plain() && left.is_plain() => right.with(mirrored, left),
        ([left, right], Some(_)) if !right.is_plain() => {
            let strictly = (left - right).with(&name[..1], 0.0);
            // Equal infinities have no difference.
            if name.ends_with('=') { left.with("==", right).choose(1.0, strictly) } else { strictly }
        }
        _ => Formula::Apply(name, parts),
    }
}

/// The formula, if it reads the same with tensors for its cells: one plain step that uses each once.
fn as_tensor_step(formula: &Formula, node: &Node, is_constant: &[bool]) -> Option<Formula> {
    let Formula::Apply(name, parts) = formula else { return None };
    // Vespa simplifies a tensor times anything that it can see to be 0 to a scalar.
    let is_plain = |part: &Formula| match part {
        Formula::Cell(operand) => {
            let Operand { node, slots } = &node.operands[*operand];
            *name != "*" || !slots.is_empty() || !is_constant[node.0]
        }
        Formula::Number(number) => number.0 != 0.0 || *name != "*",
        _ => false,
    };
    let is_tensor =
        |part: &Formula| matches!(part, Formula::Cell(operand) if !node.operands[*operand].slots.is_empty());
    let mirrored = MIRRORS.iter().find(|(operator, _)| operator == name).map(|(_, mirrored)| *mirrored);
    match (&parts[..], mirrored) {
        _ if !parts.iter().all(is_plain) || !parts.iter().all_unique() => None,
        ([_], _) => Some(formula.clone()),
        ([left, _], Some(_)) if is_tensor(left) => Some(formula.clone()),
        // Java's evaluator fails on a scalar to the left of a function that gives a tensor.
        ([left, right], Some(Some(mirrored))) => Some(right.with(mirrored, left)),
        _ => None,
    }
}

fn aggregator_name(aggregator: Aggregator) -> &'static str {
    match aggregator {
        Aggregator::Sum => "sum",
        Aggregator::Average => "avg",
        Aggregator::Product => "prod",
        Aggregator::Min => "min",
        Aggregator::Max => "max",
    }
}
