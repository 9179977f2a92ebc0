//! Lines of CSV as typed columns.

use tfport_ir::op::{Csv, Text};
use tfport_ir::{Builder, Op, Result, Value, bail, ensure};
use tfport_tensor::{DType, Tensor};

use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[("DecodeCSV", decode)];

fn decode(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let operands = cx.all_inputs()?;
    let Some((&lines, defaults)) = operands.split_first() else { bail!("the lines are missing") };
    let csv = format(cx, defaults.len())?;
    let not_available = Tensor::strings(&[], [cx.attr_or::<&[u8]>("na_value", b"")?])?;
    let not_available = cx.constant(not_available);
    let is_vector = cx.ty(lines).rank() == Some(1);
    let flat = if is_vector { lines } else { cx.flatten(lines)? };
    let fields = cx.emit(Op::Text(Text::Fields(csv)), &[flat])?;
    let mut columns = Vec::new();
    for (number, &default) in defaults.iter().enumerate() {
        let position = cx.int(number as i64);
        let texts = cx.gather(fields, position, 1)?;
        let mut column = typed(cx, number, texts, not_available, default)?;
        if !is_vector {
            column = cx.shape(lines).and_then(|shape| cx.reshape(column, shape))?;
        }
        columns.push(column);
    }
    Ok(columns.into())
}

fn format(cx: &Lowering<'_>, count: usize) -> Result<Csv> {
    let &[delimiter] = cx.attr_or::<&[u8]>("field_delim", b",")? else { bail!("the delimiter must be one byte") };
    let selected: Vec<usize> = cx.attr_or("select_cols", Vec::new())?;
    let allows_more = !selected.is_empty();
    let columns = if allows_more { selected } else { (0..count).collect() };
    ensure!(columns.len() == count, "there must be one default for each selected column");
    ensure!(columns.is_sorted_by(|a, b| a < b), "the selected columns must be in rising order");
    Ok(Csv { delimiter, quotes: cx.attr_or("use_quote_delim", true)?, columns, allows_more })
}

/// A column in the type of its default. A default with no element means that the field is required.
fn typed(b: &mut Builder, number: usize, texts: Value, not_available: Value, default: Value) -> Result<Value> {
    let nothing = b.zero(DType::String)?;
    let is_empty = b.equal(texts, nothing)?;
    let is_marked = b.equal(texts, not_available)?;
    let is_missing = b.or(is_empty, is_marked)?;
    let dtype = b.dtype(default);
    let mut values = texts;
    if dtype != DType::String {
        let zero = b.constant(Tensor::strings(&[], ["0"])?);
        let numerals = b.emit(Op::Select, &[is_missing, zero, texts])?;
        values = b.emit(Op::Text(Text::Parse(dtype)), &[numerals])?;
        // TensorFlow parses the columns that the model does not use, too.
        b.emit_many(Op::Keep, &[values])?;
    }
    match b.ty(default).count() {
        Some(0) => {
            let is_present = b.not(is_missing)?;
            b.assert(is_present, &format!("field {number} of a CSV line is required, but missing"))?;
            Ok(values)
        }
        Some(1) => {
            let default = b.reshape_to(default, &[])?;
            b.emit(Op::Select, &[is_missing, default, values])
        }
        _ => bail!("the default of field {number} must be known to have one element or none, not {}", b.ty(default)),
    }
}
