//! Recognises the small regions with which reductions and scatters combine two elements.

use itertools::Itertools;
use tfport_ir::op::{Binary, Reduce};
use tfport_ir::{Builder, Result, Value};
use tfport_stablehlo::{Region, Type, ValueId};
use tfport_tensor::DType;

use super::elementwise::{Comparison, arithmetic};

/// No region that is recognised has more ops.
const MOST_OPERATIONS: usize = 12;
const DEEPEST: usize = 4;

/// What a small region returns, as a formula in which its arguments are numbers: `add(0,1)`.
pub(super) fn spelling(region: &Region) -> String {
    let is_small = region.operations.len() <= MOST_OPERATIONS && region.returned.len() <= 2;
    region.returned.iter().filter(|_| is_small).map(|&value| spell(region, value, DEEPEST)).join(" ")
}

fn spell(region: &Region, value: ValueId, depth: usize) -> String {
    if let Some(position) = region.arguments.iter().position(|argument| argument.id == value) {
        return position.to_string();
    }
    let Some(op) = region.producer(value).filter(|op| depth > 0 && op.operands.len() <= 3) else { return "?".into() };
    let name = match Comparison::of(op) {
        Ok(Comparison { direction, is_total: false }) => format!("{direction:?}"),
        _ => op.name.to_string(),
    };
    format!("{name}({})", op.operands.iter().map(|&operand| spell(region, operand, depth - 1)).join(","))
}

/// The reduction that a region of two arguments is.
pub(super) fn reduction(region: &Region) -> Option<Reduce> {
    let is_logical = matches!(&region.arguments.first()?.ty, Type::Tensor(ty) if ty.dtype == DType::Bool);
    let spelt = spelling(region);
    match spelt.strip_suffix("(0,1)").or(spelt.strip_suffix("(1,0)"))? {
        "or" | "add" if is_logical => Some(Reduce::Max),
        "and" | "multiply" if is_logical => Some(Reduce::Min),
        "add" => Some(Reduce::Sum),
        "multiply" => Some(Reduce::Prod),
        "maximum" => Some(Reduce::Max),
        "minimum" => Some(Reduce::Min),
        _ => None,
    }
}

/// `Max` for the region of JAX's `argmax`, and `Min` for that of `argmin`. It takes two pairs of a value and its index.
pub(super) fn arg_reduction(region: &Region) -> Option<Reduce> {
    let spelt = spelling(region);
    let is_spelt = |order: &str| {
        let wins = format!("or({order}(0,2),Unequal(0,0))");
        spelt == format!("select({wins},0,2) select(or({wins},and(Equal(0,2),Less(1,3))),1,3)")
    };
    [("Greater", Reduce::Max), ("Less", Reduce::Min)].into_iter().find(|(order, _)| is_spelt(order)).map(|(_, by)| by)
}

pub(super) fn combine(b: &mut Builder, reduce: Reduce, left: Value, right: Value) -> Result<Value> {
    let binary = match reduce {
        Reduce::Sum | Reduce::Mean => Binary::Add,
        Reduce::Prod => Binary::Mul,
        Reduce::Min => Binary::Min,
        Reduce::Max => Binary::Max,
    };
    arithmetic(b, binary, left, right)
}
