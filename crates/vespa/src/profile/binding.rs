//! Where a feature's value comes from: the query, a document's field, or an expression of the user's.

use itertools::Itertools;
use tfport_ir::{Diagnostic, Dim, Result, Setting, phrase};
use tfport_ordered_type::{Dimension, OrderedType};
use tfport_tensor::DType;

use super::identifier;
use crate::feature::Form;

/// The `x` of `kind(x)`.
pub fn argument_of<'a>(kind: &str, expression: &'a str) -> Option<&'a str> {
    let name = expression.trim().strip_prefix(kind)?.trim_start().strip_prefix('(')?.strip_suffix(')')?.trim();
    (identifier(name) == name).then_some(name)
}

/// A field of the schema, and how a profile reads it.
pub(super) struct Attribute {
    pub field: String,
    pub field_type: String,
    pub expression: String,
    /// What becomes of a document without the field.
    pub when_unset: &'static str,
}

/// Whether a feature fits a field of TensorFlow's own type, which then serves all of the port's forms.
pub(super) fn is_plain(form: Form, ty: &OrderedType) -> bool {
    matches!((form, ty.rank()), (Form::Numbers, 0) | (Form::Labels, 1))
}

/// `attribute(f)` of a string is a hash and that of a long is rounded, so a key is read as a label instead.
/// `empty` is a constant with a 1 at the empty label, which a string needs: Vespa takes an empty one for unset.
pub(super) fn attribute(field: String, form: Form, ty: &OrderedType, dtype: DType, empty: Option<String>) -> Attribute {
    let plain_type = match dtype {
        DType::String => "string",
        DType::Bool => "bool",
        DType::F64 => "double",
        DType::I64 | DType::U64 | DType::U32 => "long",
        _ if dtype.is_float() => "float",
        _ => "int",
    };
    let value = format!("attribute({field})");
    let (field_type, expression, when_unset) = match (form, is_plain(form, ty)) {
        (Form::Numbers, true) if dtype == DType::Bool => (plain_type.into(), value, "is scored as if it held false"),
        (Form::Numbers, true) if dtype.is_integer() => (plain_type.into(), value, "scores NaN"),
        (Form::Numbers, true) => (plain_type.into(), value, "is scored as if it held NaN"),
        (_, true) => {
            let labels = format!("tensorFromLabels({value}, {})", ty.dimensions()[0].name());
            let key = format!("cell_cast({labels}, float)");
            match empty {
                Some(empty) => {
                    let key = format!("if(reduce({labels}, count) == 0, {empty}, {key})");
                    (plain_type.into(), key, "is scored as if it held the empty string")
                }
                None => (plain_type.into(), key, "is scored as if it held a key that is in no table"),
            }
        }
        _ if ty.dimensions().iter().all(|dimension| !dimension.is_mapped()) => {
            (ty.sorted().to_string(), value, "is scored as if it held zeros")
        }
        _ => (ty.sorted().to_string(), value, "is scored as if it held an empty list, or keys that are in no table"),
    };
    Attribute { field, field_type, expression, when_unset }
}

/// How a profile reads a list in this form from a field whose type is `declared` as an array or a weighted set.
pub(super) fn collection(field: &str, declared: &str, form: Form, ty: &OrderedType, dims: &[Dim]) -> Result<String> {
    let value = format!("attribute({field})");
    let is_array = declared.starts_with("array");
    let is_flat = dims.iter().filter(|dim| dim.known() != Some(1)).count() <= 1;
    let names = ty.dimensions().iter().map(Dimension::name).collect_vec();
    let sizes = ty.dimensions().iter().map(Dimension::size).collect_vec();
    // `tensorFromLabels` would keep a key that is repeated as two cells with one address.
    let with_offsets = |keys: &str, offsets: &str| format!("tensorFromLabelsWithOffset({value}, {keys}, {offsets})");
    Ok(match (form, &sizes[..]) {
        (Form::Bag, _) if is_array => format!("sum({}, offset)", with_offsets(names[0], "offset")),
        (Form::Bag, _) => format!("cell_cast(tensorFromWeightedSet({value}, {}), float)", names[0]),
        (Form::Labels, [None, None]) if is_array && is_flat => with_offsets(names[1], names[0]),
        (Form::Numbers, &[Some(length)]) if is_array && is_flat => {
            let cells = (0..length).map(|at| format!("attribute({field}, {at})")).join(", ");
            format!("({ty}:[{cells}]) + if({value}.count == {length}, 0, sqrt(-1))")
        }
        _ => {
            let needed = match form {
                Form::Numbers => "its elements as numbers",
                Form::Labels | Form::Bag | Form::Positions(_) => "the positions of its elements",
            };
            let problem =
                Diagnostic::new(format_args!("the model needs {needed}, which Vespa cannot read from {declared}"));
            return Err(problem.with_help(phrase!(
                "give {} a field that the schema does not have yet, which then is a tensor",
                Setting::Bind
            )));
        }
    })
}
