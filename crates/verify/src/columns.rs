//! The columns of an output. Each may have a scale of its own, as a click probability beside a watch time has.

use std::iter::StepBy;
use std::ops::Range;

/// With fewer rows than this, and than columns, a column's few values say nothing about its scale.
const ENOUGH_ROWS: usize = 8;

/// The positions of the last axis, or the whole tensor as one column.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Columns {
    pub count: usize,
    pub elements: usize,
}

impl Columns {
    pub fn of(shape: &[usize]) -> Self {
        let elements = shape.iter().product();
        let width = Self::width(shape);
        let has_enough_rows = elements / width >= ENOUGH_ROWS.min(width);
        Self { count: if has_enough_rows { width } else { 1 }, elements }
    }

    /// The last size after the first that is not 1.
    pub fn width(shape: &[usize]) -> usize {
        shape.iter().skip(1).rfind(|&&size| size != 1).map_or(1, |&size| size.max(1))
    }

    /// Where the elements of one column are in the tensor.
    pub fn positions(self, column: usize) -> StepBy<Range<usize>> {
        (column..self.elements).step_by(self.count)
    }

    /// How a message names one column of the output `name`.
    pub fn describe(self, name: &str, column: usize) -> String {
        if self.count > 1 { format!("column {column} of `{name}`") } else { format!("`{name}`") }
    }
}
