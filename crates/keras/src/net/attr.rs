//! The attributes of nodes.

use bytes::Bytes;
use tfport_files::type_number;
use tfport_proto::tensorflow::attr_value::{ListValue, Value as Attr};
use tfport_proto::tensorflow::{TensorShapeProto, tensor_shape_proto};
use tfport_tensor::DType;

/// A Rust value that an attribute can hold.
pub trait ToAttr {
    fn to_attr(self) -> Attr;
}

macro_rules! to_attr {
    ($($ty:ty: |$value:ident| $attr:expr;)*) => {$(
        impl ToAttr for $ty {
            fn to_attr(self) -> Attr {
                let $value = self;
                $attr
            }
        }
    )*};
}

fn bytes(text: &str) -> Bytes {
    Bytes::copy_from_slice(text.as_bytes())
}

to_attr! {
    Attr: |attr| attr;
    bool: |flag| Attr::B(flag);
    i64: |number| Attr::I(number);
    f32: |number| Attr::F(number);
    &str: |text| Attr::S(bytes(text));
    DType: |dtype| Attr::Type(type_number(dtype));
    Vec<i64>: |i| Attr::List(ListValue { i, ..ListValue::default() }.into());
    Vec<f32>: |f| Attr::List(ListValue { f, ..ListValue::default() }.into());
    Vec<&str>: |all| Attr::List(ListValue { s: all.into_iter().map(bytes).collect(), ..ListValue::default() }.into());
    Vec<DType>: |all| Attr::List(ListValue { r#type: all.into_iter().map(type_number).collect(), ..ListValue::default() }.into());
}

pub fn shape_proto(shape: &[Option<i64>]) -> TensorShapeProto {
    let dim = |size: &Option<i64>| tensor_shape_proto::Dim { size: size.unwrap_or(-1), name: String::new() };
    TensorShapeProto { dim: shape.iter().map(dim).collect(), unknown_rank: false }
}

/// The attributes that repeat the types of an op's operands, with the position of each operand. tfport does not read
/// them, but TensorFlow needs them to load a graph that `--cut` has written.
pub(super) fn types_of(op: &str) -> &'static [(&'static str, usize)] {
    match op {
        "LogicalAnd" | "LogicalOr" | "LogicalNot" | "Any" | "All" | "LoopCond" | "SparseCross" => &[],
        "StringLower" | "StringUpper" | "StringStrip" | "StringLength" | "StringJoin" | "StringSplitV2" => &[],
        "StringToHashBucketFast" | "StringToHashBucketStrong" | "StringToNumber" | "StaticRegexReplace" => &[],
        "StringNGrams" | "UnicodeDecode" | "UnicodeEncode" | "Assert" | "TensorListGetItem" | "TensorListStack" => &[],
        "Cast" => &[("SrcT", 0)],
        "Range" => &[("Tidx", 0)],
        "SelectV2" | "Fill" | "Split" | "Conv2DBackpropInput" | "Conv3DBackpropInputV2" => &[("T", 1)],
        "GatherV2" => &[("Tparams", 0), ("Tindices", 1), ("Taxis", 2)],
        "GatherNd" => &[("Tparams", 0), ("Tindices", 1)],
        "OneHot" => &[("TI", 0), ("T", 2)],
        "StridedSlice" | "Slice" => &[("T", 0), ("Index", 1)],
        "DenseBincount" => &[("Tidx", 0), ("T", 2)],
        "RaggedBincount" => &[("Tidx", 1), ("T", 3)],
        "RaggedTensorToTensor" => &[("Tshape", 0), ("T", 1), ("Tindex", 3)],
        "LookupTableFindV2" | "LookupTableImportV2" => &[("Tin", 1), ("Tout", 2)],
        "TensorListFromTensor" => &[("element_dtype", 0), ("shape_type", 1)],
        "TensorListReserve" => &[("shape_type", 0)],
        "TensorListSetItem" => &[("element_dtype", 2)],
        _ => &[("T", 0)],
    }
}
