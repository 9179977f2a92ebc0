//! Where a feature's value comes from: the query, a document's field, or an expression of the user's.

use tfport_ordered_type::OrderedType;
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
    /// What a document without the field is taken to hold.
    pub when_unset: &'static str,
}

/// Whether a feature fits a field of TensorFlow's own type, which then serves all of the port's forms.
pub(super) fn is_plain(form: Form, ty: &OrderedType) -> bool {
    matches!((form, ty.rank()), (Form::Numbers, 0) | (Form::Labels, 1))
}

/// `attribute(f)` of a string is a hash and that of a long is rounded, so a key is read as a label instead.
pub(super) fn attribute(field: String, form: Form, ty: &OrderedType, dtype: DType) -> Attribute {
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
        // TensorFlow's empty value is 0, where an unset number reads as NaN. A NaN that is stored reads the same.
        (Form::Numbers, true) => (plain_type.into(), format!("if(isNan({value}), 0, {value})"), "0"),
        (_, true) => {
            let labels = format!("cell_cast(tensorFromLabels({value}, {}), float)", ty.dimensions()[0].name());
            (plain_type.into(), labels, "a key that is in no table")
        }
        _ if ty.dimensions().iter().all(|dimension| !dimension.is_mapped()) => {
            (ty.sorted().to_string(), value, "zeros")
        }
        _ => (ty.sorted().to_string(), value, "an empty list, or keys that are in no table"),
    };
    Attribute { field, field_type, expression, when_unset }
}
