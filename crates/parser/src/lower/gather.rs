//! Ops that pick elements by index, or find them.

use tfport_ir::{Op, Result, Value, ensure};
use tfport_tensor::DType;

use super::{Lowering, Ops, Outputs, axis};

pub(super) const OPS: Ops = &[
    ("Gather GatherV2 ResourceGather", gather),
    ("GatherNd ResourceGatherNd", gather_nd),
    ("Where", nonzero),
    ("InvertPermutation", invert_permutation),
];

fn params_and_indices(cx: &mut Lowering<'_>) -> Result<[Value; 2]> {
    let params = if cx.op().starts_with("Resource") { cx.resource(0).and_then(|v| cx.read(v)) } else { cx.input(0) }?;
    let indices = cx.input(1)?;
    Ok([params, if cx.dtype(indices) == DType::I32 { indices } else { cx.to_i64(indices)? }])
}

fn gather(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(&["validate_indices"]);
    let operands @ [params, indices] = params_and_indices(cx)?;
    let batch_dims = match cx.attr_or("batch_dims", 0i64)? {
        negative @ ..0 => axis(negative, cx.rank(indices)?)?,
        count => count as usize,
    };
    let named = if cx.op() == "GatherV2" { cx.input(2)? } else { cx.int(batch_dims as i64) };
    // The kernel takes an axis of 0 to mean the first one after the batch axes.
    if cx.ints(named) == Some(vec![0]) {
        return Ok(cx.emit(Op::Gather { axis: batch_dims, batch_dims }, &operands)?.into());
    }
    cx.on_axis(named, cx.rank(params)?, &mut |b, axis| Ok(vec![b.emit(Op::Gather { axis, batch_dims }, &operands)?]))
}

fn gather_nd(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let policy = cx.attr_or("bad_indices_policy", "")?;
    ensure!(matches!(policy, "" | "DEFAULT" | "ERROR"), "the bad_indices_policy {policy} is not supported");
    let operands = params_and_indices(cx)?;
    Ok(cx.emit(Op::GatherNd, &operands)?.into())
}

fn nonzero(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x] = cx.inputs()?;
    let mask = cx.cast(x, DType::Bool)?;
    Ok(cx.emit(Op::Where, &[mask])?.into())
}

fn invert_permutation(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x] = cx.inputs()?;
    let (x, dtype) = (cx.with_rank(x, 1)?, cx.dtype(x));
    let positions = cx.size(x, 0).and_then(|size| cx.iota(size)).and_then(|positions| cx.cast(positions, dtype))?;
    let targets = cx.unsqueeze(x, 1)?;
    let inverse = cx.emit(Op::ScatterNd(None), &[x, targets, positions])?;
    let round_trip = cx.gather(inverse, x, 0).and_then(|back| cx.equal(back, positions))?;
    cx.assert(round_trip, "the permutation repeats a position")?;
    Ok(inverse.into())
}
