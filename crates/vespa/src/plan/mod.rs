//! Vespa's tensor operations, before dimensions have names.
//!
//! A node numbers its dimensions, and says which of them each dimension of an operand is. Transposing, squeezing and
//! broadcasting therefore cost nothing here. Equal nodes are merged, and only those that an output needs are written,
//! so a rule may describe a value in several ways and leave the choice to its users.

mod algebra;
mod either;
mod formula;
mod indexing;
mod product;
mod term;
mod trees;

use rustc_hash::FxHashMap;
use tfport_ir::Origin;
use tfport_ordered_type::CellType;

pub(crate) use formula::{Formula, Number};
pub(crate) use term::{Axis, Extent, Term};

use crate::constant::Data;
use crate::feature::Form;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Id(pub usize);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Size {
    Fixed(usize),
    Mapped,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Aggregator {
    Sum,
    Average,
    Product,
    Min,
    Max,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Number(Number),
    /// One of the plan's constants.
    Constant(usize),
    /// One of the sources, in one of its forms.
    Feature(usize, Form),
    /// A formula of one cell from each operand. At most two operands are tensors.
    Cellwise(Formula),
    /// A sum of decision trees on scalars. It and each operand are functions, or Vespa's optimisers would pass it by.
    Trees(Formula),
    /// Reduces the hidden dimensions.
    Reduce(Aggregator),
    /// Sums the product of two operands over the hidden dimensions.
    Dot,
    /// Joins two operands along this dimension.
    Concat(usize),
    /// Slices the first operand. Each further operand is the index on one hidden dimension.
    Peek,
    /// Computes each cell by a formula, which addresses its operands' cells itself.
    Lambda(Formula),
    /// The first operand's cells, and the second's where it has none.
    Merge,
    CellCast,
    /// The rank of each cell, largest first.
    CellOrder,
    /// Any one of the operands, which are equal. None is left after [`Plan::decide`].
    Either,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Operand {
    pub node: Id,
    /// For each of its dimensions, which of the user's it is. Empty for an operand of a lambda.
    pub slots: Vec<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub kind: Kind,
    pub dims: Vec<Size>,
    /// How many more dimensions the operands have. They are numbered after `dims`.
    pub hidden: usize,
    pub operands: Vec<Operand>,
    pub cell: CellType,
}

#[derive(Default)]
pub(crate) struct Plan {
    /// Operands come before their users.
    pub nodes: Vec<(Node, Origin)>,
    pub constants: Vec<Data>,
    /// The user's node that the next nodes are made for.
    pub origin: Origin,
    /// Per source, whether it differs from one document to the next.
    pub document_sources: Vec<bool>,
    /// The same, per node.
    per_document: Vec<bool>,
    merged: FxHashMap<Node, Id>,
    /// The sums of some masks, and of the ones along some mapped axes, where there is a shorter way to them.
    counts: FxHashMap<Id, Id>,
    joined: FxHashMap<Id, product::Joined>,
}

impl Plan {
    pub fn node(&self, id: Id) -> &Node {
        &self.nodes[id.0].0
    }

    /// Per node, whether it is one of `roots` or is needed by one. A choice that is still open needs nothing.
    pub fn needed_by(&self, roots: impl IntoIterator<Item = Id>) -> Vec<bool> {
        let mut is_needed = vec![false; self.nodes.len()];
        roots.into_iter().for_each(|root| is_needed[root.0] = true);
        for (index, (node, _)) in self.nodes.iter().enumerate().rev() {
            if is_needed[index] && node.kind != Kind::Either {
                node.operands.iter().for_each(|operand| is_needed[operand.node.0] = true);
            }
        }
        is_needed
    }

    fn add(&mut self, mut node: Node) -> Id {
        if node.dims.is_empty() {
            node.cell = CellType::Double;
        }
        *self.merged.entry(node).or_insert_with_key(|node| {
            self.per_document.push(match node.kind {
                Kind::Feature(source, _) => self.document_sources[source],
                _ => node.operands.iter().any(|operand| self.per_document[operand.node.0]),
            });
            self.nodes.push((node.clone(), self.origin.clone()));
            Id(self.nodes.len() - 1)
        })
    }

    /// A node without operands, which has a dimension for each extent that is not 1.
    pub fn leaf(&mut self, kind: Kind, extents: &[Extent], cell: CellType) -> Term {
        let (axes, dims) = term::lay_out(extents, |axis| extents[axis].size != Size::Fixed(1));
        Term { node: self.add(Node { kind, dims, hidden: 0, operands: Vec::new(), cell }), axes }
    }

    pub fn number(&mut self, value: f64) -> Term {
        self.leaf(Kind::Number(Number(value)), &[], CellType::Double)
    }

    /// The number that every cell of `term` is, if that is plain to see.
    pub fn as_number(&self, term: &Term) -> Option<f64> {
        if let Kind::Number(Number(value)) = self.node(term.node).kind { Some(value) } else { None }
    }

    pub fn constant(&mut self, data: Data, extents: &[Extent]) -> Term {
        let cell = data.cell_type();
        let known = self.constants.iter().rposition(|known| known.is_same(&data));
        let index = known.unwrap_or_else(|| {
            self.constants.push(data);
            self.constants.len() - 1
        });
        self.leaf(Kind::Constant(index), extents, cell)
    }
}
