//! The shape of a result that is not computed whole, from the shapes of its operands.

use tfport_ir::matcher::Matcher;
use tfport_ir::op::Reduce;
use tfport_ir::{Builder, Dim, Result, Value};

/// Two shapes that meet in a function of elements.
pub(super) struct Broadcasting {
    /// What they broadcast to, if they do.
    pub sizes: Value,
    /// The second shape, at that rank.
    second: Value,
}

impl Broadcasting {
    /// The lengths of both shapes are known.
    pub fn of(b: &mut Builder, first: Value, second: Value) -> Result<Self> {
        let rank = |shape: Value| b.first_size(shape).ok().and_then(Dim::size).expect("the rank is known");
        let ranks = [rank(first), rank(second)];
        let first = with_leading_ones(b, first, ranks[1].saturating_sub(ranks[0]))?;
        let second = with_leading_ones(b, second, ranks[0].saturating_sub(ranks[1]))?;
        let repeats = is_one(b, first)?;
        Ok(Self { sizes: b.select(repeats, second, first)?, second })
    }

    /// Fails the run where the function would have.
    pub fn check(&self, b: &mut Builder) -> Result<()> {
        let agrees = b.equal(self.sizes, self.second)?;
        let repeats = is_one(b, self.second)?;
        let fits = b.or(agrees, repeats)?;
        let all_fit = b.reduce_all_axes(Reduce::Min, fits)?;
        b.assert(all_fit, "the shapes do not broadcast to each other")
    }
}

fn is_one(b: &mut Builder, sizes: Value) -> Result<Value> {
    let one = b.int(1);
    b.equal(sizes, one)
}

fn with_leading_ones(b: &mut Builder, shape: Value, count: usize) -> Result<Value> {
    let ones = b.int_vector(&vec![1; count]);
    b.concat(&[ones, shape], 0)
}
