//! A node, seen as a tensor with TensorFlow's axes.

use tfport_ir::{Result, bail};
use tfport_ordered_type::CellType;

use super::{Id, Kind, Node, Operand, Plan, Size};

/// The positions along an axis. Vespa has no axis whose length depends on data, so such an axis is either mapped, or
/// has its greatest length and a mask.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Extent {
    pub size: Size,
    /// 1 at the positions that count, and 0 at those whose cells mean nothing.
    pub mask: Option<Id>,
    /// For a mapped axis of an input: a 1 at each position, and each position's number.
    pub members: Option<[Id; 2]>,
}

impl Extent {
    pub const UNIT: Self = Self::fixed(1);
    /// The labels of a key.
    pub const LABELS: Self = Self { size: Size::Mapped, mask: None, members: None };

    pub const fn fixed(size: usize) -> Self {
        Self { size: Size::Fixed(size), mask: None, members: None }
    }

    /// The length, if it is the same for every example.
    pub fn length(&self) -> Option<usize> {
        if let (Size::Fixed(size), None) = (self.size, self.mask) { Some(size) } else { None }
    }

    /// The extent that two broadcast to.
    pub fn join(self, other: Self) -> Result<Self> {
        Ok(match (self, other) {
            (Self::UNIT, only) | (only, Self::UNIT) => only,
            _ if self.size == other.size && self.mask == other.mask => self,
            _ => bail!("Vespa cannot line up two axes whose lengths vary in different ways"),
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Axis {
    pub extent: Extent,
    /// Which of the node's dimensions this is; `None` if the cells are the same all along it.
    pub dim: Option<usize>,
}

impl From<Extent> for Axis {
    fn from(extent: Extent) -> Self {
        Self { extent, dim: None }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Term {
    pub node: Id,
    pub axes: Vec<Axis>,
}

impl Term {
    /// A node of at most one dimension, as a vector.
    pub fn along(node: Id, extent: Extent) -> Self {
        Self { node, axes: vec![Axis { extent, dim: (extent.size != Size::Fixed(1)).then_some(0) }] }
    }

    pub fn rank(&self) -> usize {
        self.axes.len()
    }

    pub fn extents(&self) -> Vec<Extent> {
        self.axes.iter().map(|axis| axis.extent).collect()
    }

    pub fn is_scalar(&self) -> bool {
        self.axes.iter().all(|axis| axis.dim.is_none())
    }

    pub fn is_dense(&self) -> bool {
        self.axes.iter().all(|axis| axis.dim.is_none() || axis.extent.size != Size::Mapped)
    }

    /// The term with `rank` axes, among which its own have these places.
    pub fn placed(&self, places: impl IntoIterator<Item = usize>, rank: usize) -> Self {
        let mut axes = vec![Axis::from(Extent::UNIT); rank];
        places.into_iter().zip(&self.axes).for_each(|(place, &axis)| axes[place] = axis);
        Self { node: self.node, axes }
    }

    /// The term with its axes from `first` on, among `rank`.
    pub fn at(&self, first: usize, rank: usize) -> Self {
        self.placed(first.., rank)
    }

    /// The chosen axes, in that order. The others must have no dimension.
    pub fn with_axes(&self, chosen: impl IntoIterator<Item = usize>) -> Self {
        Self { node: self.node, axes: chosen.into_iter().map(|axis| self.axes[axis]).collect() }
    }

    /// The same cells over another extent of one axis: a broadcast, or a new mask.
    pub fn with_extent(&self, axis: usize, extent: Extent) -> Self {
        let mut term = self.clone();
        term.axes[axis].extent = extent;
        term
    }

    /// The term as an operand, given the user's dimension for each axis.
    pub(super) fn operand(&self, slot_of: impl Fn(usize) -> usize) -> Operand {
        let mut slots: Vec<_> =
            self.axes.iter().enumerate().filter_map(|(i, axis)| Some((axis.dim?, slot_of(i)))).collect();
        slots.sort_unstable();
        Operand { node: self.node, slots: slots.into_iter().map(|(_, slot)| slot).collect() }
    }
}

/// Axes over `extents`, of which those that satisfy `has_dim` are the dimensions of a new node.
pub(super) fn lay_out(extents: &[Extent], has_dim: impl Fn(usize) -> bool) -> (Vec<Axis>, Vec<Size>) {
    let mut dims = Vec::new();
    let axes = extents.iter().enumerate().map(|(axis, &extent)| {
        let dim = has_dim(axis).then(|| dims.push(extent.size)).map(|()| dims.len() - 1);
        Axis { extent, dim }
    });
    (axes.collect(), dims)
}

/// The operands with one rank, as NumPy aligns them, and the extents that they broadcast to.
pub(super) fn align(operands: &[&Term]) -> Result<(Vec<Term>, Vec<Extent>)> {
    let rank = operands.iter().map(|term| term.rank()).max().unwrap_or(0);
    let terms: Vec<_> = operands.iter().map(|term| term.at(rank - term.rank(), rank)).collect();
    let extent = |axis: usize| terms.iter().try_fold(Extent::UNIT, |all, term| all.join(term.axes[axis].extent));
    let extents = (0..rank).map(extent).collect::<Result<_>>()?;
    Ok((terms, extents))
}

impl Plan {
    /// Adds a node over aligned operands. The `hidden` axes are not the result's, which has length 1 there.
    pub(super) fn operation(&mut self, kind: Kind, terms: &[Term], extents: &[Extent], hidden: &[usize]) -> Term {
        let is_used = |axis: usize| terms.iter().any(|term| term.axes[axis].dim.is_some());
        let (mut axes, dims) = lay_out(extents, |axis| is_used(axis) && !hidden.contains(&axis));
        hidden.iter().for_each(|&axis| axes[axis].extent = Extent::UNIT);
        let hidden: Vec<_> = hidden.iter().copied().filter(|&axis| is_used(axis)).collect();
        let hidden_slot = |axis: usize| dims.len() + hidden.iter().position(|&own| own == axis).unwrap_or(0);
        let operands =
            terms.iter().map(|term| term.operand(|axis| axes[axis].dim.unwrap_or_else(|| hidden_slot(axis))));
        let node =
            Node { operands: operands.collect(), cell: self.common_cell(terms), kind, hidden: hidden.len(), dims };
        Term { node: self.add(node), axes }
    }

    /// Scalars take no part: floats with a scalar stay floats. Narrower cells compute as floats.
    pub(super) fn common_cell(&self, terms: &[Term]) -> CellType {
        let mut cells = terms.iter().filter(|term| !term.is_scalar()).map(|term| self.node(term.node).cell).peekable();
        if cells.peek().is_some() && cells.all(|cell| cell != CellType::Double) {
            CellType::Float
        } else {
            CellType::Double
        }
    }
}
