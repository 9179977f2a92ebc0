//! Spares a target the strings that it does not need.

use tfport_ir::matcher::{Matcher, require};
use tfport_ir::op::{NumberFormat, Text};
use tfport_ir::{Builder, Op, Site};

use crate::pattern::Attempt;

pub fn hashes(op: &Op) -> bool {
    matches!(op, Op::Text(Text::Hash { .. }))
}

/// A vocabulary with a single bucket for unknown keys still hashes them.
pub fn one_bucket(b: &mut Builder, site: &Site<'_>) -> Attempt {
    require(matches!(site.node.op, Op::Text(Text::Hash { buckets: 1, .. })), "there are several buckets")?;
    let zero = b.int(0);
    Ok(b.broadcast_like(zero, site.inputs[0])?)
}

pub fn reads_no_text(op: &Op) -> bool {
    op.only_reshapes()
        || matches!(op, Op::Shape | Op::Transpose(_) | Op::Slice { .. } | Op::Gather { .. } | Op::GatherNd)
}

/// Moves integers, and prints them afterwards. So whatever reads the text finds the integers right behind it.
pub fn move_before_printing(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let print = Op::Text(Text::Format(NumberFormat::default()));
    let [numbers] = b.operands(site.inputs[0], &print)?;
    require(b.dtype(numbers).is_integer(), "the text is not of integers")?;
    let moved = b.emit(site.node.op.clone(), &[&[numbers], &site.inputs[1..]].concat())?;
    Ok(if site.node.op == Op::Shape { moved } else { b.emit(print, &[moved])? })
}
