//! Ragged tensors packed into variants, as `tf.map_fn` passes them through its loop. See [`Bundle`] for the forms.

use itertools::Itertools;
use tfport_ir::{Builder, Op, Result, Value, Values, bail, ensure};
use tfport_tensor::DType;

use super::checks::require_splits;
use super::components::row_count;
use super::lists::scalar_input;
use super::{Lowering, Ops, Outputs};
use crate::import::val::{Bundle, Val};

pub(super) const OPS: Ops = &[("RaggedTensorToVariant", to_variant), ("RaggedTensorFromVariant", from_variant)];

fn to_variant(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(&["RAGGED_RANK"]);
    let is_batched: bool = cx.attr("batched_input")?;
    let mut parts = cx.all_inputs()?;
    let Some(values) = parts.pop() else { bail!("a ragged tensor has values") };
    let splits: Vec<_> = parts.into_iter().map(|splits| cx.to_i64(splits)).try_collect()?;
    for (depth, &level) in splits.iter().enumerate().filter(|_| is_batched) {
        let items = match splits.get(depth + 1) {
            Some(&next) => row_count(cx, next)?,
            None => cx.size(values, 0)?,
        };
        require_splits(cx, level, items)?;
    }
    let kind = if is_batched { Bundle::RaggedRows } else { Bundle::Ragged };
    Ok(Val::Bundle(kind, splits.into_iter().chain([values]).collect()).into())
}

fn from_variant(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(&["input_ragged_rank"]);
    let mut parts = match cx.operand(0)? {
        Val::Bundle(Bundle::Ragged | Bundle::RaggedRows, parts) => parts.to_vec(),
        Val::Bundle(Bundle::RaggedList, lists) => {
            let mut parts: Vec<_> = lists.iter().map(|&list| cx.emit(Op::ListConcat, &[list])).try_collect()?;
            for lengths in &mut parts[..lists.len() - 1] {
                *lengths = splits_of(cx, *lengths)?;
            }
            parts
        }
        _ => bail!("the operand holds no ragged tensor"),
    };
    let ragged_rank: usize = cx.attr("output_ragged_rank")?;
    ensure!(
        parts.len() - 1 == ragged_rank,
        "a variant of ragged rank {} is read as one of {ragged_rank}",
        parts.len() - 1
    );
    for splits in &mut parts[..ragged_rank] {
        *splits = cx.cast_to_attr(*splits, "Tsplits", DType::I64)?;
    }
    Ok(parts.into())
}

fn splits_of(b: &mut Builder, lengths: Value) -> Result<Value> {
    let parts = [b.int_vector(&[0]), b.cumsum(lengths, 0, false)?];
    b.concat(&parts, 0)
}

pub(super) fn get_item(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let position = scalar_input(cx, 1)?;
    let parts = match cx.operand(0)? {
        Val::Bundle(Bundle::RaggedRows, parts) if parts.len() == 1 => [cx.gather(parts[0], position, 0)?][..].into(),
        Val::Bundle(Bundle::RaggedRows, parts) => {
            let op = Op::RaggedGather { ragged_rank: parts.len() - 1 };
            cx.emit_many(op, &[&parts[..], &[position]].concat())?
        }
        Val::Bundle(Bundle::RaggedList, lists) => {
            let mut parts: Values =
                lists[1..].iter().map(|&list| cx.emit(Op::ListGet, &[list, position])).try_collect()?;
            for lengths in &mut parts[..lists.len() - 2] {
                *lengths = splits_of(cx, *lengths)?;
            }
            parts
        }
        _ => bail!("the list holds no ragged tensors"),
    };
    Ok(Val::Bundle(Bundle::Ragged, parts).into())
}

pub(super) fn set_item(cx: &mut Lowering<'_>, grow: bool) -> Result<Outputs> {
    let position = scalar_input(cx, 1)?;
    let Val::Bundle(Bundle::Ragged, item) = cx.operand(2)? else { bail!("only ragged variants can be listed") };
    let mut lengths = Vec::new();
    for &splits in &item[..item.len() - 1] {
        let (ends, starts) = (cx.slice_at(splits, 0, 1, i64::MAX)?, cx.slice_at(splits, 0, 0, -1)?);
        lengths.push(cx.sub(ends, starts)?);
    }
    lengths.push(item[item.len() - 1]);
    let rows = cx.size(lengths[0], 0).and_then(|rows| cx.flatten(rows))?;
    let elements = [&[rows], &lengths[..]].concat();
    let lists = match cx.operand(0)? {
        Val::Bundle(Bundle::RaggedList, lists) if lists.len() == elements.len() => lists.clone(),
        Val::Bundle(Bundle::Reserved, length) => {
            let dtypes = elements.iter().map(|&element| cx.dtype(element)).collect_vec();
            reserved(cx, length[0], &dtypes)?
        }
        _ => bail!("this list of variants cannot be written"),
    };
    let lists =
        lists.iter().zip(elements).map(|(&list, element)| cx.emit(Op::ListSet { grow }, &[list, position, element]));
    Ok(Val::Bundle(Bundle::RaggedList, lists.try_collect()?).into())
}

fn reserved(b: &mut Builder, length: Value, dtypes: &[DType]) -> Result<Values> {
    dtypes.iter().map(|&dtype| b.emit(Op::ListReserve(dtype), &[length])).collect()
}

/// A list of variants shows its parts only when a loop's body first writes it. This gives `initial` the same ones.
pub(crate) fn reserve_like(b: &mut Builder, initial: &mut Val, written: &Val, dtypes: &[DType]) -> Result<bool> {
    let (Val::Bundle(Bundle::Reserved, length), Val::Bundle(Bundle::RaggedList, _)) = (&*initial, written) else {
        return Ok(false);
    };
    *initial = Val::Bundle(Bundle::RaggedList, reserved(b, length[0], dtypes)?);
    Ok(true)
}
