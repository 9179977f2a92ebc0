//! Tensor lists, and TensorFlow 1's tensor arrays, whose flow stands for the list.

use std::rc::Rc;

use smallvec::smallvec;
use tfport_ir::{Builder, Elements, Kind, Op, Result, Value, bail, ensure};
use tfport_proto::tensorflow::DataType;

use super::checks::{require_equal, require_not_negative, require_same_length};
use super::{Lowering, Ops, Outputs, variants};
use crate::attrs::{PartialShape, RawType};
use crate::import::val::{ArrayInfo, Bundle, Val};

pub(super) const OPS: Ops = &[
    ("TensorListReserve EmptyTensorList", reserve),
    ("TensorListFromTensor", from_tensor),
    ("TensorListGetItem", get_item),
    ("TensorListSetItem", set_item),
    ("TensorListPushBack", push_back),
    ("TensorListPopBack", pop_back),
    ("TensorListResize", resize),
    ("TensorListLength", |cx| length(cx, 0)),
    ("TensorListStack", stack),
    ("TensorListGather", gather),
    ("TensorListScatter TensorListScatterV2", scatter),
    ("TensorListScatterIntoExistingList", scatter_into),
    ("TensorListConcat TensorListConcatV2", |cx| concat(cx, 0)),
    ("TensorListSplit", split),
    ("TensorArrayV3", array),
    ("TensorArrayReadV3 TensorArrayGatherV3", array_read),
    ("TensorArrayWriteV3 TensorArrayScatterV3", array_write),
    ("TensorArraySplitV3", array_split),
    ("TensorArrayConcatV3", |cx| concat(cx, 1)),
    ("TensorArraySizeV3", |cx| length(cx, 1)),
    ("TensorArrayCloseV3", |_| Ok(Outputs::default())),
];

pub(super) fn scalar_input(cx: &mut Lowering<'_>, index: usize) -> Result<Value> {
    let x = cx.input(index)?;
    cx.to_i64(x).and_then(|x| cx.reshape_to(x, &[]))
}

fn holds_variants(cx: &Lowering<'_>) -> bool {
    matches!(cx.operands.first(), Some(Val::Bundle(kind, _)) if *kind != Bundle::Complex)
}

/// `operands`, and then the element shape in operand `index`, unless that is the scalar that means unknown.
fn with_element_shape(cx: &mut Lowering<'_>, operands: &[Value], index: usize) -> Result<Vec<Value>> {
    let shape = cx.input(index)?;
    let shape = (cx.ty(shape).rank() == Some(1)).then(|| cx.to_i64(shape)).transpose()?;
    Ok(operands.iter().copied().chain(shape).collect())
}

fn reserve(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let length = if cx.op() == "EmptyTensorList" { cx.int(0) } else { scalar_input(cx, 1)? };
    if cx.attr::<RawType>("element_dtype")?.0 == DataType::DtVariant as i32 {
        return Ok(Val::Bundle(Bundle::Reserved, smallvec![length]).into());
    }
    let dtype = cx.attr("element_dtype")?;
    Ok(cx.emit(Op::ListReserve(dtype), &[length])?.into())
}

fn from_tensor(cx: &mut Lowering<'_>) -> Result<Outputs> {
    if holds_variants(cx) {
        return Ok(cx.operand(0)?.clone().into());
    }
    let x = cx.input(0)?;
    Ok(cx.emit(Op::ListFromTensor, &[x])?.into())
}

fn get_item(cx: &mut Lowering<'_>) -> Result<Outputs> {
    if holds_variants(cx) {
        return variants::get_item(cx);
    }
    let operands = [cx.input(0)?, scalar_input(cx, 1)?];
    let operands = with_element_shape(cx, &operands, 2)?;
    Ok(cx.emit(Op::ListGet, &operands)?.into())
}

fn set_item(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let grow = cx.attr_or("resize_if_index_out_of_bounds", false)?;
    if holds_variants(cx) {
        return variants::set_item(cx, grow);
    }
    let operands = [cx.input(0)?, scalar_input(cx, 1)?, cx.input(2)?];
    Ok(cx.emit(Op::ListSet { grow }, &operands)?.into())
}

fn push_back(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [list, element] = cx.inputs()?;
    let end = cx.emit(Op::ListLength, &[list])?;
    Ok(cx.emit(Op::ListSet { grow: true }, &[list, end, element])?.into())
}

fn pop_back(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (list, one) = (cx.input(0)?, cx.int(1));
    let last = cx.emit(Op::ListLength, &[list]).and_then(|length| cx.sub(length, one))?;
    let operands = with_element_shape(cx, &[list, last], 1)?;
    Ok([cx.emit(Op::ListResize, &[list, last])?, cx.emit(Op::ListGet, &operands)?].into())
}

fn resize(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let operands = [cx.input(0)?, scalar_input(cx, 1)?];
    Ok(cx.emit(Op::ListResize, &operands)?.into())
}

fn length(cx: &mut Lowering<'_>, operand: usize) -> Result<Outputs> {
    let length = cx.input(operand).and_then(|list| cx.emit(Op::ListLength, &[list]))?;
    Ok(cx.cast(length, tfport_tensor::DType::I32)?.into())
}

fn stack(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let expected: i64 = cx.attr_or("num_elements", -1)?;
    if holds_variants(cx) {
        return Ok(cx.operand(0)?.clone().into());
    }
    let list = cx.input(0)?;
    if expected >= 0 {
        let (length, expected) = (cx.emit(Op::ListLength, &[list])?, cx.int(expected));
        let same = cx.equal(length, expected)?;
        cx.assert(same, "the list does not have the expected number of elements")?;
    }
    let operands = with_element_shape(cx, &[list], 1)?;
    Ok(cx.emit(Op::ListStack, &operands)?.into())
}

/// Whether `indices` are provably 0, 1, 2 and so on.
fn counts_up(b: &Builder, indices: Value) -> bool {
    let node = b.node(indices);
    let from_zero_by_one = || b.number(node.inputs[0]) == Some(0.0) && b.number(node.inputs[2]) == Some(1.0);
    node.op == Op::Range && from_zero_by_one()
        || b.ints(indices).is_some_and(|all| all.iter().copied().eq(0..all.len() as i64))
}

fn has_length_of(b: &Builder, list: Value, indices: Value) -> bool {
    matches!(&b.ty(list).kind, Kind::List { len, .. } if b.ty(indices).shape.as_deref() == Some(std::slice::from_ref(len)))
}

/// The elements at `indices`, stacked. `list_and_shape` are the operands of a `ListStack`.
fn take(b: &mut Builder, list_and_shape: &[Value], indices: Value) -> Result<Value> {
    let all = b.emit(Op::ListStack, list_and_shape)?;
    if counts_up(b, indices) && has_length_of(b, list_and_shape[0], indices) {
        Ok(all)
    } else {
        b.gather(all, indices, 0)
    }
}

/// Stores `element(i)` at `position(i)` for each `i` below `count`.
fn store_each(
    b: &mut Builder,
    list: Value,
    count: Value,
    grow: bool,
    entry: &dyn Fn(&mut Builder, Value) -> Result<[Value; 2]>,
) -> Result<Value> {
    let initial = [b.int(0), list];
    let results = b.while_loop(&initial, &mut |b, carried| b.less(carried[0], count), &mut |b, carried| {
        let ([position, element], one) = (entry(b, carried[0])?, b.int(1));
        Ok(vec![b.add(carried[0], one)?, b.emit(Op::ListSet { grow }, &[carried[1], position, element])?])
    });
    Ok(results?[1])
}

/// Stores the rows of `x` at `indices`.
fn put(b: &mut Builder, list: Value, x: Value, indices: Value, grow: bool) -> Result<Value> {
    require_same_length(b, x, indices, "there must be one index for each row")?;
    let is_unset = matches!(b.ty(list).kind, Kind::List { elements: Elements::Unset, .. });
    if is_unset && counts_up(b, indices) {
        let rows = b.emit(Op::ListFromTensor, &[x])?;
        if has_length_of(b, list, indices) {
            return Ok(rows);
        }
        let (reserved, needed) = (b.emit(Op::ListLength, &[list])?, b.size(x, 0)?);
        let length = b.max(reserved, needed)?;
        return b.emit(Op::ListResize, &[rows, length]);
    }
    let (indices, count) = (b.to_i64(indices)?, b.size(x, 0)?);
    store_each(b, list, count, grow, &|b, row| Ok([b.gather(indices, row, 0)?, b.gather(x, row, 0)?]))
}

/// Stores consecutive runs of `x`'s rows.
fn put_runs(b: &mut Builder, list: Value, x: Value, lengths: Value) -> Result<Value> {
    let lengths = b.to_i64(lengths)?;
    require_not_negative(b, lengths, "a length is negative")?;
    let totals = [b.reduce_all_axes(tfport_ir::op::Reduce::Sum, lengths)?, b.size(x, 0)?];
    require_equal(b, totals[0], totals[1], "the lengths must add up to the number of rows")?;
    let (starts, ends, count) = (b.cumsum(lengths, 0, true)?, b.cumsum(lengths, 0, false)?, b.size(lengths, 0)?);
    store_each(b, list, count, true, &|b, run| {
        let (start, end) = (b.gather(starts, run, 0)?, b.gather(ends, run, 0)?);
        Ok([run, b.slice(x, 0, start, end)?])
    })
}

fn gather(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (list, indices) = (cx.input(0)?, cx.input(1)?);
    let operands = with_element_shape(cx, &[list], 2)?;
    Ok(take(cx, &operands, indices)?.into())
}

fn scatter(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (x, indices, zero) = (cx.input(0)?, cx.input(1)?, cx.int(0));
    let length = if cx.input_count() > 3 { scalar_input(cx, 3).and_then(|stated| cx.max(stated, zero))? } else { zero };
    let dtype = cx.dtype(x);
    let list = cx.emit(Op::ListReserve(dtype), &[length])?;
    Ok(put(cx, list, x, indices, true)?.into())
}

fn scatter_into(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [list, x, indices] = cx.inputs()?;
    Ok(put(cx, list, x, indices, true)?.into())
}

/// The second result, each element's length, is only used by gradients.
fn concat(cx: &mut Lowering<'_>, operand: usize) -> Result<Outputs> {
    cx.ignore(&["element_shape", "element_shape_except0"]);
    let list = cx.input(operand)?;
    let operands = if cx.op() == "TensorListConcatV2" { with_element_shape(cx, &[list], 1)? } else { vec![list] };
    Ok(cx.emit(Op::ListConcat, &operands)?.into())
}

fn split(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x, _, lengths] = cx.inputs()?;
    let (dtype, count) = (cx.dtype(x), cx.size(lengths, 0)?);
    let list = cx.emit(Op::ListReserve(dtype), &[count])?;
    Ok(put_runs(cx, list, x, lengths)?.into())
}

fn array(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(&["clear_after_read", "identical_element_shapes", "tensor_array_name"]);
    let element_shape = cx.attr_or("element_shape", PartialShape(None))?;
    let info = ArrayInfo { element_shape, grows: cx.attr_or("dynamic_size", false)? };
    let (length, dtype) = (scalar_input(cx, 0)?, cx.attr("dtype")?);
    Ok(Outputs(smallvec![Val::Array(Rc::new(info)), Val::Value(cx.emit(Op::ListReserve(dtype), &[length])?)]))
}

fn array_info<'a>(cx: &Lowering<'a>) -> Result<&'a ArrayInfo> {
    let Val::Array(info) = cx.operand(0)? else { bail!("the first operand must be a tensor array") };
    Ok(info)
}

fn array_read(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let PartialShape(stated) = cx.attr_or("element_shape", PartialShape(None))?;
    let shape = stated.as_ref().or(array_info(cx)?.element_shape.0.as_ref()).map(|sizes| cx.int_vector(sizes));
    let list = cx.input(2)?;
    if cx.op() == "TensorArrayGatherV3" {
        let indices = cx.input(1)?;
        return Ok(take(cx, &[&[list], shape.as_slice()].concat(), indices)?.into());
    }
    let position = scalar_input(cx, 1)?;
    Ok(cx.emit(Op::ListGet, &[&[list, position], shape.as_slice()].concat())?.into())
}

fn array_write(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (grow, x, list) = (array_info(cx)?.grows, cx.input(2)?, cx.input(3)?);
    ensure!(!cx.ty(list).is_tensor(), "the flow must come from the tensor array");
    if cx.op() == "TensorArrayScatterV3" {
        let indices = cx.input(1)?;
        return Ok(put(cx, list, x, indices, grow)?.into());
    }
    let position = scalar_input(cx, 1)?;
    Ok(cx.emit(Op::ListSet { grow }, &[list, position, x])?.into())
}

fn array_split(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (x, lengths, list) = (cx.input(1)?, cx.input(2)?, cx.input(3)?);
    Ok(put_runs(cx, list, x, lengths)?.into())
}
