//! Python's square brackets, and the ops that pick elements by their indices.

use tfport_ir::{Result, ensure};
use tfport_tensor::DType;

use super::reductions::with_axis;
use crate::call::{Arg, Call};
use crate::layers::Table;
use crate::net::Val;
use crate::{json, unsupported};

pub const OPS: Table = &[
    ("get_item getitem", subscript),
    ("take", |call| {
        let (x, axis) = with_axis(call)?;
        Ok(x.take(call.integers(1, "indices")?.indices(), axis).into())
    }),
    ("take_along_axis", take_along),
    ("gather", gather),
    ("embedding_lookup", |call| {
        // They matter only to a table in several parts.
        call.parameters().ignore(&["partition_strategy", "validate_indices"]);
        Ok(call.first()?.tensor()?.gather(call.integers(1, "ids")?, 0).into())
    }),
    ("gather_nd", gather_nd),
    ("one_hot", one_hot),
];

/// The operands and the bit masks of a `StridedSlice`.
#[derive(Default)]
struct Subscripts<'a> {
    /// The starts, the ends and the steps.
    bounds: [Vec<Val<'a>>; 3],
    open_starts: i64,
    open_ends: i64,
    ellipses: i64,
    new_axes: i64,
    dropped_axes: i64,
}

impl<'a> Subscripts<'a> {
    fn push(&mut self, call: &Call<'a>, item: &Arg<'a>) -> Result<()> {
        let bit = 1 << self.bounds[0].len();
        let scalar = |bound: &Arg<'a>| {
            let bound = call.tensor_of(bound, DType::I32)?;
            let is_index = bound.rank() == 0 && bound.dtype().is_integer();
            if is_index { Ok(bound.cast(DType::I32)) } else { Err(unsupported("indexing with an array")) }
        };
        let mut bounds = [0, 0, 1].map(|default| call.net.int(default));
        match item {
            _ if item.is_none() => self.new_axes |= bit,
            Arg::Plain(value) if json::class_of(value) == "__ellipsis__" => self.ellipses |= bit,
            _ if is_slice(item) => {
                let slice = item.field("config").unwrap_or(item.clone());
                let given = ["start", "stop", "step"].map(|key| slice.field(key));
                self.open_starts |= if given[0].is_none() { bit } else { 0 };
                self.open_ends |= if given[1].is_none() { bit } else { 0 };
                for (bound, given) in bounds.iter_mut().zip(given) {
                    *bound = given.map_or(Ok(*bound), |given| scalar(&given))?;
                }
            }
            _ => {
                self.dropped_axes |= bit;
                bounds[0] = scalar(item)?;
                bounds[1] = bounds[0] + 1.0;
            }
        }
        self.bounds.iter_mut().zip(bounds).for_each(|(all, bound)| all.push(bound));
        Ok(())
    }
}

fn is_slice(item: &Arg<'_>) -> bool {
    match item {
        Arg::Plain(value) => json::class_of(value) == "__slice__" || value.get("start").is_some(),
        Arg::Dict(_) => true,
        Arg::Tensor(_) | Arg::List(_) => false,
    }
}

fn subscript<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let x = call.operand()?;
    let items = call.argument(1, "slice_spec key").unwrap_or(Arg::Plain(&serde_json::Value::Null)).items();
    ensure!(items.len() < 32, "there are too many subscripts");
    let mut subscripts = Subscripts::default();
    items.iter().try_for_each(|item| subscripts.push(call, item))?;
    let [starts, ends, steps] = subscripts.bounds.map(|bounds| call.net.stack(&bounds, 0));
    let node = call.net.node("StridedSlice", &[x, starts, ends, steps]);
    let node = node.attr("begin_mask", subscripts.open_starts).attr("end_mask", subscripts.open_ends);
    let node = node.attr("ellipsis_mask", subscripts.ellipses).attr("new_axis_mask", subscripts.new_axes);
    Ok(node.attr("shrink_axis_mask", subscripts.dropped_axes).one().into())
}

/// The other axes of the two operands broadcast.
fn take_along<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let (x, axis) = with_axis(call)?;
    let indices = call.integers(1, "indices")?.indices();
    ensure!(indices.rank() == x.rank(), "the indices have another rank than the tensor");
    let [x, indices] = [x, indices].map(|operand| operand.move_axis(axis, -1));
    let shared = |axis| if x.size(axis) == Some(1) { indices.dim(axis) } else { x.dim(axis) };
    let others: Vec<_> = (0..x.rank() - 1).map(shared).collect();
    let spread = |x: Val<'a>| x.with("BroadcastTo", call.net.stack(&[&others[..], &[x.dim(-1)]].concat(), 0));
    let from_start = indices.with("Less", 0.0).choose(indices + x.dim(-1).cast(indices.dtype()), indices);
    let node = call.net.node("GatherV2", &[spread(x), spread(from_start), call.net.int(x.rank() - 1)]);
    Ok(node.attr("batch_dims", x.rank() - 1).one().move_axis(-1, axis).into())
}

fn gather<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let batch_axes: i64 = call.parameters().or("batch_dims", 0)?;
    let axis = call.net.int(call.parameters().or("axis", batch_axes)?);
    let node = call.net.node("GatherV2", &[call.operand()?, call.integers(1, "indices")?, axis]);
    Ok(node.attr("batch_dims", batch_axes).one().into())
}

fn gather_nd<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    match (call.parameters().or("batch_dims", 0)?, call.parameters().or("bad_indices_policy", "")?) {
        (0i64, "") => Ok(call.operand()?.with("GatherNd", call.integers(1, "indices")?).into()),
        (0, _) => Err(call.parameters().refuse("bad_indices_policy")),
        _ => Err(call.parameters().refuse("batch_dims")),
    }
}

fn one_hot<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    call.parameters().require_off(&["sparse"])?;
    let depth = call.parameters().size(if call.is_keras_3() { "num_classes" } else { "depth" })?;
    let dtype = call.parameter("dtype")?.unwrap_or(DType::F32);
    Ok(call.operand()?.one_hot(depth, dtype, call.parameters().or("axis", -1)?).into())
}
