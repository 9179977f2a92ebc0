//! Variables of both generations, and the checkpoint that fills them.

use tfport_ir::op::{Binary, Reduce, Unary};
use tfport_ir::{Diagnostic, Dim, Op, Result, Value, bail, ensure};
use tfport_tensor::{DType, Tensor};

use super::checks::require_leading_shape;
use super::scatter::{require_updates_fit, without_nan};
use super::{Lowering, Ops, Outputs};
use crate::import::resources::{Resource, ResourceId, ResourceKind};
use crate::import::val::Val;

pub(super) const OPS: Ops = &[
    ("VarHandleOp", |cx| Ok(Val::Resource(variable(cx)?).into())),
    ("Variable VariableV2", |cx| Ok(Val::Reference(variable(cx)?).into())),
    ("ReadVariableOp", read),
    ("VariableShape", shape),
    ("VarIsInitializedOp IsVariableInitialized", is_initialised),
    ("RestoreV2", restore),
];

pub(super) const WRITES: Ops = &[
    ("Assign AssignVariableOp", assign),
    ("AssignAdd AssignAddVariableOp", |cx| update(cx, Binary::Add)),
    ("AssignSub AssignSubVariableOp", |cx| update(cx, Binary::Sub)),
    ("ScatterUpdate ResourceScatterUpdate ScatterNdUpdate ResourceScatterNdUpdate", |cx| scatter(cx, None)),
    ("ScatterAdd ResourceScatterAdd ScatterNdAdd ResourceScatterNdAdd", |cx| scatter(cx, Some(Reduce::Sum))),
    ("ScatterSub ResourceScatterSub ScatterNdSub ResourceScatterNdSub", |cx| scatter(cx, Some(Reduce::Sum))),
    ("ScatterMul ResourceScatterMul", |cx| scatter(cx, Some(Reduce::Prod))),
    ("ScatterMin ResourceScatterMin ScatterNdMin ResourceScatterNdMin", |cx| scatter(cx, Some(Reduce::Min))),
    ("ScatterMax ResourceScatterMax ScatterNdMax ResourceScatterNdMax", |cx| scatter(cx, Some(Reduce::Max))),
];

/// The name that TensorFlow gives to every resource that is not shared.
const ANONYMOUS: &[u8] = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347";

/// Nodes with one container and shared name are one resource. Without a name, the node is its identity.
pub(super) fn declare(cx: &mut Lowering<'_>, kind: ResourceKind, initial: Option<Op>) -> Result<ResourceId> {
    let (container, shared): (&[u8], &[u8]) = (cx.attr_or("container", &[][..])?, cx.attr_or("shared_name", &[][..])?);
    let origin = cx.origin().clone();
    let name = if shared.is_empty() || shared == ANONYMOUS { origin.name.as_bytes() } else { shared };
    let identity = [container, b"\0", name].concat();
    Ok(cx.world.declare(identity, Resource { origin, kind, initial: initial.map(Ok) }))
}

fn variable(cx: &mut Lowering<'_>) -> Result<ResourceId> {
    cx.ignore(&["shape"]);
    declare(cx, ResourceKind::Variable, None)
}

fn target(cx: &Lowering<'_>) -> Result<ResourceId> {
    let id = cx.resource(0)?;
    ensure!(matches!(cx.world.resources[id.0].kind, ResourceKind::Variable), "expected a variable, not a table");
    Ok(id)
}

fn current(cx: &mut Lowering<'_>) -> Result<Value> {
    cx.read(target(cx)?)
}

fn read(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let value = current(cx)?;
    let expected = cx.attr_or("dtype", cx.dtype(value))?;
    ensure!(expected == cx.dtype(value), "the variable is read as {expected}, but holds {}", cx.ty(value));
    Ok(value.into())
}

fn shape(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let shape = current(cx).and_then(|value| cx.shape(value))?;
    Ok(cx.cast_to_attr(shape, "out_type", DType::I32)?.into())
}

fn is_initialised(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let has_value = cx.world.has_value(target(cx)?);
    Ok(cx.constant(Tensor::scalar(has_value)).into())
}

/// The ops on reference variables give the reference back.
fn store(cx: &mut Lowering<'_>, value: Value) -> Result<Outputs> {
    cx.write(target(cx)?, value);
    Ok(cx.operand(0)?.clone().into())
}

fn assign(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(&["validate_shape"]);
    let value = cx.input(1)?;
    ensure!(cx.ty(value).is_tensor(), "a variable that holds {} is not supported", cx.ty(value));
    store(cx, value)
}

fn update(cx: &mut Lowering<'_>, binary: Binary) -> Result<Outputs> {
    let (old, change) = (current(cx)?, cx.input(1)?);
    let new = cx.binary(binary, old, change)?;
    store(cx, new)
}

fn scatter(cx: &mut Lowering<'_>, reduce: Option<Reduce>) -> Result<Outputs> {
    ensure!(cx.attr_or("bad_indices_policy", "")? != "IGNORE", "the bad_indices_policy IGNORE is not supported");
    let (old, mut indices, mut updates) = (current(cx)?, cx.input(1)?, cx.input(2)?);
    if let (true, Some(&Dim::Known(depth))) =
        (cx.op().contains("Nd"), cx.dims(indices)?.get(1..).and_then(<[Dim]>::last))
    {
        require_updates_fit(cx, [old, indices, updates], depth)?;
    } else if !cx.op().contains("Nd") && cx.ty(updates).rank() != Some(0) {
        require_leading_shape(cx, updates, indices, "the shape of the updates must start with that of the indices")?;
    }
    if !cx.op().contains("Nd") {
        let rank = cx.rank(indices)?;
        indices = cx.unsqueeze(indices, rank)?;
    }
    if cx.op().ends_with("Sub") {
        updates = cx.unary(Unary::Neg, updates)?;
    }
    // What the indices read now has the shape that the updates must have.
    let last = cx.rank(indices)?.saturating_sub(1);
    let depth = cx.size(indices, last)?;
    let (places, rows) = (cx.emit(Op::GatherNd, &[old, indices])?, cx.int(-1));
    let (updates, indices) = (cx.broadcast_like(updates, places)?, cx.reshape_from(indices, &[rows, depth])?);
    let shape = cx.emit(Op::GatherNd, &[old, indices]).and_then(|flat| cx.shape(flat))?;
    let updates = cx.reshape(updates, shape).and_then(|updates| without_nan(cx, updates, reduce))?;
    let new = cx.emit(Op::ScatterNd(reduce), &[old, indices, updates])?;
    store(cx, new)
}

/// Reads from the model's own checkpoint, whatever path the graph names. A tensor that fails spoils no other.
fn restore(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (keys, slices) = (cx.input(1)?, cx.input(2)?);
    let (keys, slices) = (cx.known_tensor(keys, "list of keys")?, cx.known_tensor(slices, "list of slices")?);
    if !cx.world.loading || cx.world.files.checkpoint_prefix.is_none() {
        bail!("a checkpoint is only read when a SavedModel or a .meta file is loaded");
    }
    let checkpoint = cx.world.files.open_checkpoint()?;
    let entries = keys.as_strings()?.iter().zip(slices.as_strings()?.iter());
    let constants: Vec<_> = entries.map(|(key, slice)| checkpoint.read(key, &String::from_utf8_lossy(slice))).collect();
    let dtypes: Vec<crate::attrs::RawType> = cx.attr("dtypes")?;
    let vals =
        constants.into_iter().zip(dtypes).map(|(constant, dtype)| match (constant, tfport_files::dtype(dtype.0)) {
            (Ok(constant), Ok(dtype)) if constant.dtype() == dtype => Val::Value(cx.constant(constant)),
            (Ok(constant), Ok(dtype)) => {
                let problem = format!("the checkpoint holds {} where the graph expects {dtype}", constant.dtype());
                Val::Poison(cx.world.fail(Diagnostic::new(problem)))
            }
            (Err(problem), _) | (_, Err(problem)) => Val::Poison(cx.world.fail(problem)),
        });
    Ok(Outputs(vals.collect()))
}
