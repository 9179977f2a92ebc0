//! What a profile costs in Vespa's C++ backend.
//!
//! The unit is one cell of a plain dense operation. The weights were fitted to that backend's times, in which a cell
//! takes about a nanosecond.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::outline::{Outline, is_template};
use crate::feature::Form;
use crate::plan::{Formula, Id, Kind, Node, Plan, Size};

/// The length that a list of any length is taken to have.
pub(super) const TYPICAL_LIST: usize = 20;

/// Starting an operation on tensors, and one on scalars.
const TENSOR_STEP: f64 = 20.0;
const SCALAR_STEP: f64 = 5.0;
/// Calling a function of the profile.
const CALL: f64 = 15.0;
/// A cell that Vespa has a vectorised loop for, and one that passes through a compiled formula.
const VECTORISED: f64 = 0.25;
const COMPILED: f64 = 2.0;
/// `exp`, `tanh` and the like.
const TRANSCENDENTAL: f64 = 8.0;
/// A product and a sum: in BLAS, of a vector or of a matrix; and in a short dot product.
const VECTOR_PRODUCT: f64 = 0.07;
const MATRIX_PRODUCT: f64 = 0.035;
const SHORT_PRODUCT: f64 = 0.1;
/// Starting a dot product.
const DOT: f64 = 8.0;
/// A cell of a lambda that is interpreted.
const INTERPRETED: f64 = 35.0;
/// Finding a label, and adding one to a new tensor.
const PROBE: f64 = 3.0;
const INSERT: f64 = 25.0;
/// A slice of a tensor.
const SLICE: f64 = 100.0;

/// The work of ranking by all of a Vespa profile's outputs, with lists of any length taken to have 20 entries. It leaves out that of an ONNX file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cost {
    /// What is done once for a query, in each thread that ranks.
    pub cells_per_query: u64,
    /// What is done for each document that is ranked.
    pub cells_per_document: u64,
}

/// `elements` says how many elements each source has.
pub(super) fn of(plan: &Plan, outline: &Outline, elements: &dyn Fn(usize) -> usize) -> Cost {
    let mut model = Model { plan, blocks: vec![1.0; plan.nodes.len()] };
    let mut totals = [0.0; 2];
    for &id in &outline.live {
        model.blocks[id.0] = model.count_blocks(plan.node(id), elements);
        let call = if outline.is_function[id.0] { CALL } else { 0.0 };
        totals[usize::from(plan.reads_document(id))] += call + model.work(id) + model.renames(id, outline);
    }
    Cost { cells_per_query: totals[0].round() as u64, cells_per_document: totals[1].round() as u64 }
}

struct Model<'a> {
    plan: &'a Plan,
    /// Per node, the number of its mapped addresses.
    blocks: Vec<f64>,
}

fn dense_cells<'a>(sizes: impl IntoIterator<Item = &'a Size>) -> f64 {
    sizes.into_iter().map(|size| if let Size::Fixed(size) = size { *size as f64 } else { 1.0 }).product()
}

fn mapped_count(node: &Node) -> usize {
    node.dims.iter().filter(|size| **size == Size::Mapped).count()
}

/// The cost of a formula's longest path, beyond that of calling it.
fn formula_work(formula: &Formula) -> f64 {
    let Formula::Apply(name, parts) = formula else { return 0.0 };
    let work = parts.iter().map(formula_work).collect_vec();
    match *name {
        "if" => 0.5 + work[0] + work[1].max(work[2]),
        "()" | "relu" | "fabs" | "floor" | "ceil" | "isNan" | "sqrt" => work[0],
        _ if name.starts_with(char::is_alphabetic) || *name == "%" => TRANSCENDENTAL + work.iter().sum::<f64>(),
        _ => work.iter().sum(),
    }
}

impl Model<'_> {
    fn cells(&self, id: Id) -> f64 {
        self.blocks[id.0] * dense_cells(&self.plan.node(id).dims)
    }

    fn count_blocks(&self, node: &Node, elements: &dyn Fn(usize) -> usize) -> f64 {
        match node.kind {
            _ if mapped_count(node) == 0 => 1.0,
            Kind::Constant(index) => self.plan.constants[index].keys.as_ref().map_or(1, |keys| keys.rows.len()) as f64,
            Kind::Feature(source, Form::Labels | Form::Bag) => elements(source) as f64,
            Kind::Feature(..) => (TYPICAL_LIST as f64).powi(mapped_count(node) as i32),
            _ => self.meetings(node),
        }
    }

    /// How many pairs of the operands' mapped addresses meet.
    fn meetings(&self, node: &Node) -> f64 {
        let mapped_slots = |operand: &crate::plan::Operand| {
            let sizes = self.plan.node(operand.node).dims.iter();
            operand
                .slots
                .iter()
                .zip(sizes)
                .filter(|(_, size)| **size == Size::Mapped)
                .map(|(slot, _)| *slot)
                .collect_vec()
        };
        let sides = node.operands.iter().map(|operand| (mapped_slots(operand), self.blocks[operand.node.0]));
        let sides = sides.filter(|(slots, _)| !slots.is_empty()).sorted_by_key(|(slots, _)| slots.len()).collect_vec();
        match &sides[..] {
            [] => 1.0,
            [(_, only)] => *only,
            [(_, a), (_, b)] if node.kind == Kind::Merge => a.max(*b),
            [(few, a), (many, b)] if few.iter().all(|slot| many.contains(slot)) => {
                if few.len() == many.len() {
                    a.min(*b)
                } else {
                    *b
                }
            }
            _ => sides.iter().map(|(_, blocks)| blocks).product(),
        }
    }

    fn work(&self, id: Id) -> f64 {
        let node = self.plan.node(id);
        let cells = self.cells(id);
        let inserts = if mapped_count(node) > 0 { self.blocks[id.0] * INSERT } else { 0.0 };
        let own = match &node.kind {
            Kind::Number(_) | Kind::Constant(_) | Kind::Either => return 0.0,
            Kind::Lambda(_) if is_template(node) => return 0.0,
            // A key in a plain field is made a tensor for each document.
            Kind::Feature(_, Form::Labels) if node.dims.len() == 1 => SLICE,
            Kind::Feature(..) => return SCALAR_STEP,
            Kind::Trees(formula) => return SCALAR_STEP + formula_work(formula) * COMPILED,
            Kind::Cellwise(formula) if node.dims.is_empty() => return SCALAR_STEP + formula_work(formula),
            Kind::Cellwise(formula) => {
                let tensors = node.operands.iter().filter(|operand| mapped_count(self.plan.node(operand.node)) > 0);
                let is_plain = matches!(formula, Formula::Apply(_, parts) if parts.iter().all(|p| !matches!(p, Formula::Apply(..))));
                let each = formula_work(formula) + if is_plain { VECTORISED } else { COMPILED };
                cells * each + if tensors.count() > 1 { inserts } else { 0.0 }
            }
            Kind::Reduce(_) => self.cells(node.operands[0].node) * VECTORISED * 2.0 + inserts,
            Kind::Dot => self.product_work(node) + inserts,
            Kind::Concat(_) => SLICE / 2.0 + cells + inserts,
            Kind::Peek if node.dims.is_empty() => 0.0,
            Kind::Peek => SLICE + cells,
            Kind::Lambda(Formula::Peek(operand, indices)) => {
                let is_dense = mapped_count(self.plan.node(node.operands[*operand].node)) == 0;
                cells * if is_dense && indices.iter().all(Formula::is_plain) { 1.0 } else { INTERPRETED }
            }
            Kind::Lambda(_) => cells * INTERPRETED,
            Kind::Merge => cells + inserts,
            Kind::CellCast => cells * VECTORISED,
            Kind::CellOrder => cells * cells.max(2.0).log2() * COMPILED,
        };
        TENSOR_STEP + own
    }

    fn product_work(&self, node: &Node) -> f64 {
        let [a, b] = [0, 1].map(|side| self.plan.node(node.operands[side].node));
        let sizes = node.operands.iter().flat_map(|o| o.slots.iter().zip(&self.plan.node(o.node).dims));
        let sizes = sizes.unique_by(|(slot, _)| **slot).collect_vec();
        let products = dense_cells(sizes.iter().map(|(_, size)| *size));
        let summed = dense_cells(sizes.iter().filter(|(slot, _)| **slot >= node.dims.len()).map(|(_, size)| *size));
        if mapped_count(a) + mapped_count(b) > 0 {
            let dots = if summed > 1.0 { products / summed * DOT } else { 0.0 };
            return self.meetings(node) * (PROBE + dots + products * SHORT_PRODUCT);
        }
        let ranks = [a.dims.len().min(b.dims.len()), a.dims.len().max(b.dims.len())];
        match ranks {
            [_, _] if node.dims.is_empty() => products * SHORT_PRODUCT,
            _ if node.hidden != 1 => products,
            [1, 2] => SLICE / 2.0 + products * VECTOR_PRODUCT,
            [low, high] if low >= 2 && low == high && node.dims.len() == low => SLICE + products * MATRIX_PRODUCT,
            _ => products,
        }
    }

    /// The copies of those operands whose dimensions come in another order under their new names.
    fn renames(&self, id: Id, outline: &Outline) -> f64 {
        let names = outline.names(id);
        let order = |names: Vec<&String>| (0..names.len()).sorted_by_key(|&at| names[at]).collect_vec();
        let is_copied = |operand: &&crate::plan::Operand| {
            let own = outline.names(operand.node);
            let wanted = operand.slots.iter().map(|&slot| &names[slot]).collect();
            !is_template(self.plan.node(operand.node))
                && order(own[..operand.slots.len()].iter().collect()) != order(wanted)
        };
        self.plan.node(id).operands.iter().filter(is_copied).map(|operand| SLICE + self.cells(operand.node)).sum()
    }
}
