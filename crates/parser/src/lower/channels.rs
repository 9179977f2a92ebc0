//! A channel of a channel spec. Its operands are each feature's slot, id and weight.

use tfport_ir::op::{Combiner, Reduce};
use tfport_ir::{Builder, Op, Result, Value};
use tfport_tensor::DType;

use super::components::occurrences;
use super::{Lowering, Ops, Outputs};
use crate::files::CHANNEL_OP;

pub(super) const OPS: Ops = &[(CHANNEL_OP, channel)];

fn channel(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let ([slots, ids, weights], place) = (cx.inputs()?, cx.attr::<&str>("place")?);
    let size = cx.attr("size").map(|size| cx.int(size))?;
    let (slots, all) = (cx.to_i64(slots)?, cx.iota(size)?);
    let inside = is_between(cx, slots, 0, size)?;
    check(cx, inside, slots, &format!("{place} has no slot"))?;
    // With `--unchecked-ids` the assertions are dropped, but this still fails on a slot that does not exist.
    let slots = cx.gather(all, slots, 0)?;
    if let Some(key) = cx.optional_attr::<&[u8]>("key")? {
        let matrix = cx.world.files.open_checkpoint()?.read(key, "")?;
        let (matrix, rows) = (cx.constant(matrix), cx.attr("rows").map(|rows| cx.int(rows))?);
        let inside = is_between(cx, ids, 0, rows)?;
        check(cx, inside, slots, &format!("{place} has an id outside its vocabulary in slot"))?;
        // Cutting off a spare row would copy the matrix, so instead its id is moved out of reach.
        let stored = cx.size(matrix, 0)?;
        let ids = if stored == rows { ids } else { cx.select(inside, ids, stored)? };
        return Ok(cx.emit(Op::EmbeddingBag(Combiner::Sum), &[matrix, ids, slots, size, weights])?.into());
    }
    let (end, unit, one, counts) =
        (cx.int(1 << 31), cx.scalar_like(weights, 1)?, cx.int(1), occurrences(cx, slots, size)?);
    let checks = [
        (is_between(cx, ids, 0, end)?, slots, "an id below 0 or above 2^31 - 1"),
        (cx.equal(weights, unit)?, slots, "a weight other than 1"),
        (cx.less_equal(counts, one)?, all, "two ids"),
        (cx.less_equal(one, counts)?, all, "no id"),
    ];
    for (holds, slots, problem) in checks {
        check(cx, holds, slots, &format!("{place} has {problem} in slot"))?;
    }
    // Where the assertions are dropped, a slot that breaks them gets -1, which is no id.
    let (valid, invalid) = (cx.and(checks[0].0, checks[1].0)?, cx.int(-1));
    let ids = cx.select(valid, ids, invalid).and_then(|ids| cx.emit(Op::Segment(Reduce::Sum), &[ids, slots, size]))?;
    let ids = cx.equal(counts, one).and_then(|single| cx.select(single, ids, invalid))?;
    Ok(cx.cast(ids, DType::I32)?.into())
}

fn is_between(b: &mut Builder, x: Value, start: i64, end: Value) -> Result<Value> {
    let start = b.int(start);
    let (above, below) = (b.less_equal(start, x)?, b.less(x, end)?);
    b.and(above, below)
}

/// Fails unless all of `holds` are true, and names the lowest of the `slots` at which one is not.
fn check(b: &mut Builder, holds: Value, slots: Value, message: &str) -> Result<()> {
    let none = b.int(i64::MAX);
    let first = b.select(holds, none, slots).and_then(|failing| b.reduce(Reduce::Min, failing, &[0], false))?;
    let all = b.reduce(Reduce::Min, holds, &[0], false)?;
    b.emit_many(Op::Assert(message.into()), &[all, first]).map(drop)
}
