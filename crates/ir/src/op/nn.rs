use crate::Dim;

/// How a filter moves over the spatial axes. Each list has an entry per axis.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Window {
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    pub padding: Padding,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Padding {
    /// Enough for `ceil(size / stride)` positions; an odd cell goes after.
    Same,
    /// Cells before and after.
    Explicit(Vec<[usize; 2]>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Pool {
    Max,
    Average,
}

impl Window {
    /// How many positions a filter of `filter` cells takes on an axis of `size`. Negative if it does not fit.
    pub fn positions(&self, axis: usize, size: &Dim, filter: &Dim) -> Dim {
        let padded = match &self.padding {
            Padding::Same => size.clone(),
            Padding::Explicit(pads) => {
                let reach = &(filter - &Dim::Known(1)) * &self.dilations[axis].into();
                &Dim::sum([size, &pads[axis][0].into(), &pads[axis][1].into()]) - &reach
            }
        };
        padded.ceil_div(self.strides[axis] as i64)
    }

    /// The cells before and after an axis of `size`.
    pub fn pads(&self, axis: usize, size: usize, filter: usize) -> [usize; 2] {
        match &self.padding {
            Padding::Explicit(pads) => pads[axis],
            Padding::Same => {
                let last_start = size.div_ceil(self.strides[axis]).saturating_sub(1) * self.strides[axis];
                let total = (last_start + filter.saturating_sub(1) * self.dilations[axis] + 1).saturating_sub(size);
                [total / 2, total - total / 2]
            }
        }
    }
}

/// A recurrent cell, and the order of its gates.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum CellKind {
    /// Input, output, forget and candidate.
    Lstm,
    /// Update, reset and candidate. The reset gate scales the state's product if `resets_after`, and else the state.
    Gru { resets_after: bool },
}
