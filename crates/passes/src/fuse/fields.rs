//! A ranker takes a column of its ids for each field, and stacks the fields' embeddings on that same axis again.

use tfport_ir::matcher::{Matcher, require};
use tfport_ir::{Builder, Op, Site};

use crate::pattern::Attempt;

/// `unsqueeze(table[ids[:, i]])` is `table[ids[:, [i]]]`, which spares an engine two nodes per field.
pub(super) fn keep_axis(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let Op::Unsqueeze(axis) = site.node.op else { return Err("no axis is added".into()) };
    let [table, column] = b.gathered_rows(site.inputs[0])?;
    let [ids, field] = b.operands(column, &Op::Gather { axis, batch_dims: 0 })?;
    site.require_sole_use(0)?;
    require(b.constant_of(field)?.shape().is_empty(), "several fields are taken at once")?;
    let field = b.flatten(field)?;
    let column = b.gather(ids, field, axis)?;
    Ok(b.gather(table, column, 0)?)
}
