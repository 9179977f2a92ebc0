//! What TensorFlow's constant folding does to float arithmetic with a constant operand.

use tfport_ir::Result;
use tfport_tensor::DType;

use super::{Rewriter, TermId};

/// How far down a chain of operations a constant is pushed, which bounds the recursion.
const DEEPEST: usize = 32;

/// An operation whose operands may be regrouped, and its inverse.
struct Group {
    spellings: &'static [&'static str],
    direct: &'static str,
    inverse: &'static str,
}

/// `RealDiv`, which Python's `/` gives, is not among them.
const GROUPS: [Group; 2] = [
    Group { spellings: &["Add", "AddV2", "Sub"], direct: "Add", inverse: "Sub" },
    Group { spellings: &["Mul", "Div"], direct: "Mul", inverse: "Div" },
];

/// An operand of a sum or a product, which may be one that is subtracted or divided by.
#[derive(Clone, Copy)]
struct Signed {
    term: TermId,
    is_inverted: bool,
}

impl Rewriter<'_, '_> {
    pub(super) fn settle_constants(&mut self, term: TermId) -> Result<TermId> {
        if !self.is_float(term) {
            return Ok(term);
        }
        let term = self.multiply_by_reciprocal(term)?;
        self.push_down(term, DEEPEST)
    }

    /// `x / c` becomes `x * (1 / c)`.
    fn multiply_by_reciprocal(&mut self, term: TermId) -> Result<TermId> {
        let Some([x, divisor]) = self.operands_of(term, &["RealDiv", "Div", "Xdivy"]) else { return Ok(term) };
        if !self.term(divisor).is_literal || self.term(x).is_approximate {
            return Ok(term);
        }
        let reciprocal = self.node("Reciprocal", term, &[divisor])?;
        match self.term(term).op {
            "Xdivy" => self.node("MulNoNan", term, &[reciprocal, x]),
            _ => self.node("Mul", term, &[x, reciprocal]),
        }
    }

    /// `(x + y) + c` becomes `x + (c + y)`, and likewise with differences and products. If one of `x` and `y` is a
    /// constant, that is the one which meets `c`.
    fn push_down(&mut self, parent: TermId, depth: usize) -> Result<TermId> {
        let Some((group, [x, y, constant])) = self.regrouping(parent).filter(|_| depth > 0) else { return Ok(parent) };
        let inner = self.combine(group, parent, constant, y)?;
        let inner = Signed { term: self.push_down(inner.term, depth - 1)?, ..inner };
        // All three cannot be inverted, since the first operand of a node never is.
        let outer = self.combine(group, parent, x, inner)?;
        if self.term(inner.term).is_literal { self.push_down(outer.term, depth - 1) } else { Ok(outer.term) }
    }

    /// The group, and `x`, `y` and `c`, if TensorFlow would push a constant down from `parent`.
    fn regrouping(&self, parent: TermId) -> Option<(&'static Group, [Signed; 3])> {
        let group = GROUPS.iter().find(|group| group.spellings.contains(&self.term(parent).op))?;
        let is_literal = |operand: Signed| self.term(operand.term).is_literal;
        let [left, right] = self.signed_operands(group, Signed { term: parent, is_inverted: false })?;
        let [child, constant] = if is_literal(left) { [right, left] } else { [left, right] };
        let [left, right] = self.signed_operands(group, child)?;
        let [x, y] = if is_literal(left) { [right, left] } else { [left, right] };
        let is_half = matches!(self.builder.dtype(self.term(parent).value), DType::F16 | DType::BF16);
        if !is_literal(constant) || is_literal(child) || self.term(child.term).is_shared || is_half {
            return None;
        }
        let is_worth_it = !self.term(parent).is_approximate && !self.is_larger(constant.term, x.term);
        (is_literal(y) || is_worth_it).then_some((group, [x, y, constant]))
    }

    fn signed_operands(&self, group: &Group, of: Signed) -> Option<[Signed; 2]> {
        let [left, right] = self.operands_of(of.term, group.spellings)?;
        let inverts_right = self.term(of.term).op == group.inverse;
        Some([
            Signed { term: left, is_inverted: of.is_inverted },
            Signed { term: right, is_inverted: of.is_inverted != inverts_right },
        ])
    }

    fn combine(&mut self, group: &Group, like: TermId, a: Signed, b: Signed) -> Result<Signed> {
        let term = match (a.is_inverted, b.is_inverted) {
            (false, true) => self.node(group.inverse, like, &[a.term, b.term])?,
            (true, false) => self.node(group.inverse, like, &[b.term, a.term])?,
            (false, false) | (true, true) => self.node(group.direct, like, &[a.term, b.term])?,
        };
        Ok(Signed { term, is_inverted: a.is_inverted && b.is_inverted })
    }

    /// Whether moving `constant` in place of `x` would make more work. TensorFlow compares their first axes.
    fn is_larger(&self, constant: TermId, x: TermId) -> bool {
        let [constant, x] = [constant, x].map(|term| self.builder.ty(self.term(term).value));
        let has_more = constant.count().zip(x.count()).is_some_and(|(constant, x)| constant > x);
        let mut sizes = constant.shape.iter().flatten().zip(x.shape.iter().flatten());
        has_more || sizes.any(|(constant, x)| x.known().is_some() && constant.known() > x.known())
    }
}
