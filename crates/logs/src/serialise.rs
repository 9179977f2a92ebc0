//! Columns as serialised `tf.Example`s, for a model that parses those. The model then applies its own defaults.

use std::ops::Range;

use tfport_feed::Column;
use tfport_ir::Result;
use tfport_ir::op::{Feature, FeatureKind};
use tfport_tensor::{DType, Strings, Tensor};

/// A null or an empty list leaves the feature out. Lists of steps make the result a `SequenceExample`.
pub(crate) fn examples(features: &[(&Feature, &Column)], rows: usize) -> Result<Tensor> {
    let mut all = Strings::new();
    let mut example = Vec::new();
    for row in 0..rows {
        example.clear();
        for (feature, column) in features.iter().filter(|(_, column)| !column.span(row).is_empty()) {
            // A message that is given several times is merged, so each feature can bring its own map.
            let is_steps = feature.kind == FeatureKind::Steps;
            field(&mut example, if is_steps { 2 } else { 1 }, |map| {
                field(map, 1, |entry| {
                    field(entry, 1, |key| key.extend(&feature.key));
                    field(entry, 2, |value| match is_steps {
                        true => steps(value, column, row),
                        false => list(value, column.values(), column.span(row)),
                    });
                });
            });
        }
        all.push(&example);
    }
    Ok(Tensor::from_strings(&[rows], all)?)
}

fn steps(out: &mut Vec<u8>, column: &Column, row: usize) {
    let levels = column.levels();
    for step in levels.first().map_or(row..row + 1, |offsets| offsets[row]..offsets[row + 1]) {
        let span =
            levels.iter().skip(1).fold(step..step + 1, |lists, offsets| offsets[lists.start]..offsets[lists.end]);
        field(out, 1, |feature| list(feature, column.values(), span));
    }
}

fn list(out: &mut Vec<u8>, values: &Tensor, span: Range<usize>) {
    let elements = span.map(|at| values.element_bytes(at));
    match values.dtype() {
        DType::String => field(out, 1, |list| elements.for_each(|text| field(list, 1, |item| item.extend(text)))),
        DType::F32 => field(out, 2, |list| field(list, 1, |packed| packed.extend(elements.flatten()))),
        _ => field(out, 3, |list| {
            let numbers = elements.filter_map(|bytes| Some(u64::from_le_bytes(*bytes.first_chunk()?)));
            field(list, 1, |packed| numbers.for_each(|number| varint(packed, number)));
        }),
    }
}

/// Appends a field of bytes. Its length is known only afterwards, and is then turned to the front.
fn field(out: &mut Vec<u8>, number: u8, content: impl FnOnce(&mut Vec<u8>)) {
    out.push(number << 3 | 2);
    let start = out.len();
    content(out);
    let end = out.len();
    varint(out, (end - start) as u64);
    let digits = out.len() - end;
    out[start..].rotate_right(digits);
}

fn varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}
