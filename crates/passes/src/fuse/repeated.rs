//! Computes once what is the same for many rows: the user beside each item, or the candidate beside each step of a
//! history.

use itertools::Itertools;
use tfport_ir::matcher::{Match, Matcher, require};
use tfport_ir::op::Binary;
use tfport_ir::{Builder, Dim, Op, Result, Site, Value};
use tfport_tensor::DType;

use crate::pattern::Attempt;

/// What `x` repeats, if broadcasting that would give `x` too.
fn repeated(b: &Builder, x: Value) -> Match<Value> {
    let [once, _] = b.operands(x, &Op::Tile).or_else(|_| b.operands(x, &Op::Broadcast))?;
    let (whole, own) = (b.shape_of(x)?, b.shape_of(once)?);
    let fits = |(whole, own): (&Dim, &Dim)| own == whole || *own == Dim::Known(1);
    require(whole.len() == own.len() && whole.iter().zip(own).all(fits), "more than single rows are repeated")?;
    Ok(once)
}

/// `x ∘ tile(y)` needs no tile, where `x` has the whole shape.
pub(super) fn broadcast_operand(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let [left, right] = site.operands()?;
    require(b.shape_of(left)? == b.shape_of(right)?, "the shapes may differ")?;
    let operands =
        repeated(b, right).map(|once| [left, once]).or_else(|_| repeated(b, left).map(|once| [once, right]))?;
    Ok(b.emit(site.node.op.clone(), &operands)?)
}

/// One of the parts that a dense layer's operand is joined from, with its rows of the weights.
#[derive(Clone, Copy)]
struct Field {
    x: Value,
    weights: Value,
}

fn parts(b: &Builder, site: &Site<'_>) -> Match<Vec<Value>> {
    site.require_sole_use(0)?;
    let whole = b.shape_of(site.inputs[0])?;
    let concat = b.producer(site.inputs[0]);
    require(concat.op == Op::Concat(whole.len() - 1), "the operand is not joined on its last axis")?;
    for &part in &concat.inputs {
        let (width, rows) = b.shape_of(part)?.split_last().ok_or("a part is a scalar")?;
        require(width.size().is_some() && *rows == whole[..rows.len()], "the parts' sizes may differ")?;
    }
    Ok(concat.inputs.to_vec())
}

fn with_weights(b: &mut Builder, parts: Vec<Value>, weights: Value) -> Result<Vec<Field>> {
    let mut end = 0;
    let field = |x| {
        let start = end;
        end += b.dims(x)?.last().and_then(Dim::known).expect("each part's width is known");
        Ok(Field { x, weights: b.slice_at(weights, 0, start, end)? })
    };
    parts.into_iter().map(field).collect()
}

/// The joined parts, and their weights.
fn joined(b: &mut Builder, fields: &[Field]) -> Result<[Value; 2]> {
    let axis = b.rank(fields[0].x)? - 1;
    let x = b.concat(&fields.iter().map(|field| field.x).collect_vec(), axis)?;
    Ok([x, b.concat(&fields.iter().map(|field| field.weights).collect_vec(), 0)?])
}

/// A dense layer over `concat(x, tile(y))` is one over `x`, plus one over `y`.
pub(super) fn split_layer(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let Op::Dense { activation } = site.node.op else { return Err("the node is no dense layer".into()) };
    let parts = parts(b, site)?;
    let once = |b: &Builder, part| {
        repeated(b, part)
            .ok()
            .filter(|&once| b.shape_of(once).ok().map(<[_]>::last) == b.shape_of(part).ok().map(<[_]>::last))
    };
    let rows = |b: &Builder, once| b.shape_of(once).map(|dims| dims[..dims.len() - 1].to_vec()).ok();
    let first = parts.iter().find_map(|&part| once(b, part)).ok_or("no part is repeated")?;
    let shared = |b: &Builder, part| once(b, part).filter(|&own| rows(b, own) == rows(b, first));
    require(parts.iter().any(|&part| shared(b, part).is_none()), "every part is repeated")?;

    let fields = with_weights(b, parts, site.inputs[1])?;
    let own = fields.iter().copied().filter(|field| shared(b, field.x).is_none()).collect_vec();
    let common = fields.iter().filter_map(|field| Some(Field { x: shared(b, field.x)?, ..*field })).collect_vec();
    let plain = Op::Dense { activation: None };
    let own = joined(b, &own)?;
    let own = b.emit(plain.clone(), &[&own, &site.inputs[2..]].concat())?;
    let common = joined(b, &common)?;
    let common = b.emit(plain, &common)?;
    let sum = b.add(own, common)?;
    Ok(activation.into_iter().try_fold(sum, |sum, unary| b.unary(unary, sum))?)
}

/// A dense layer over `concat(x, y, x - y)` is one over `concat(x, y)`. That is so only for finite numbers, so `x` and
/// `y` must be rows of tables that have no others. This reads those tables.
pub(super) fn fold_difference(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let parts = parts(b, site)?;
    let find = |operand: Value| {
        parts.iter().position(|&part| part == operand || repeated(b, part).is_ok_and(|once| once == operand))
    };
    let difference = |(at, &part): (usize, &Value)| {
        let [left, right] = b.sides_of(part, Binary::Sub).ok()?;
        let found = [at, find(left)?, find(right)?];
        found.iter().all(|&other| b.ty(parts[other]) == b.ty(part)).then_some(found)
    };
    let [at, left, right] =
        parts.iter().enumerate().find_map(difference).ok_or("no part is the difference of two others")?;
    require(is_finite(b, parts[left]) && is_finite(b, parts[right]), "the parts may not be finite")?;

    let mut fields = with_weights(b, parts, site.inputs[1])?;
    fields[left].weights = b.add(fields[left].weights, fields[at].weights)?;
    fields[right].weights = b.sub(fields[right].weights, fields[at].weights)?;
    fields.remove(at);
    let operands = joined(b, &fields)?;
    Ok(b.emit(site.node.op.clone(), &[&operands, &site.inputs[2..]].concat())?)
}

fn is_finite(b: &Builder, mut x: Value) -> bool {
    const LARGEST_READ: usize = 1 << 30;
    loop {
        let node = b.producer(x);
        if let Some(table) = node.op.as_constant() {
            let has_only_finite = |bytes: &[u8]| {
                bytes.as_chunks().0.iter().fold(true, |all, float| all & f32::from_le_bytes(*float).is_finite())
            };
            return table.dtype() == DType::F32
                && table.byte_len() <= LARGEST_READ
                && table.contiguous().is_some_and(has_only_finite);
        }
        match &node.inputs[..] {
            [first, ..] if node.op.only_moves() || matches!(node.op, Op::Tile | Op::Broadcast) => x = *first,
            _ => return false,
        }
    }
}
