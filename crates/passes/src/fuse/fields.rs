//! A ranker takes a column of its ids for each field, and stacks the fields' embeddings on that same axis again.

use tfport_ir::{Builder, Op, Result, Site, Value};

use crate::lift::pattern::{operands, require, rows};

/// `unsqueeze(table[ids[:, i]])` is `table[ids[:, [i]]]`, which spares an engine two nodes per field.
pub(super) fn keep_axis(b: &mut Builder, site: &Site<'_>) -> Option<Result<Value>> {
    let Op::Unsqueeze(axis) = site.node.op else { return None };
    let [table, column] = rows(b, site.inputs[0])?;
    let [ids, field] = operands(b, column, &Op::Gather { axis, batch_dims: 0 })?;
    require(site.graph.is_used_once(site.node.inputs[0].node) && b.as_constant(field)?.shape().is_empty())?;
    Some(b.flatten(field).and_then(|field| b.gather(ids, field, axis)).and_then(|column| b.gather(table, column, 0)))
}
