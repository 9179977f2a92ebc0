//! Element types, and the tensors that are written inside a graph.

use tfport_ir::{Diagnostic, Result};
use tfport_proto::tensorflow::{DataType, TensorProto, TensorShapeProto};
use tfport_tensor::{Constant, DType, Element, Tensor, bf16, element_count, f16};

/// The element type of a `DataType`. A reference is its base type, and a quantised type its integer.
pub fn dtype(number: i32) -> Result<DType> {
    use DataType::*;
    let known = DataType::try_from(if number > 100 { number - 100 } else { number });
    Ok(match known {
        Ok(DtHalf) => DType::F16,
        Ok(DtBfloat16) => DType::BF16,
        Ok(DtFloat) => DType::F32,
        Ok(DtDouble) => DType::F64,
        Ok(DtInt8 | DtQint8) => DType::I8,
        Ok(DtInt16 | DtQint16) => DType::I16,
        Ok(DtInt32 | DtQint32) => DType::I32,
        Ok(DtInt64) => DType::I64,
        Ok(DtUint8 | DtQuint8) => DType::U8,
        Ok(DtUint16 | DtQuint16) => DType::U16,
        Ok(DtUint32) => DType::U32,
        Ok(DtUint64) => DType::U64,
        Ok(DtBool) => DType::Bool,
        Ok(DtString) => DType::String,
        Ok(other) => return Err(Diagnostic::new(format!("the element type {} is not supported", other.as_str_name()))),
        Err(_) => return Err(Diagnostic::new(format!("the element type {number} is unknown"))),
    })
}

/// The lowest of TensorFlow's numbers for this type, which is never a quantised or a reference one.
pub fn type_number(wanted: DType) -> i32 {
    let quantised = |number: &i32| matches!(number, 11..=13 | 15 | 16);
    (1..32).filter(|number| !quantised(number)).find(|&number| dtype(number) == Ok(wanted)).unwrap_or(0)
}

/// The sizes of a stored tensor, all of which must be known.
pub(super) fn sizes(shape: Option<&TensorShapeProto>) -> Result<Vec<usize>> {
    let dims = shape.map_or(&[][..], |shape| &shape.dim);
    let size = |size: i64| usize::try_from(size).map_err(|_| Diagnostic::new(format!("a tensor has the size {size}")));
    let sizes = dims.iter().map(|dim| size(dim.size)).collect::<Result<Vec<_>>>()?;
    element_count(&sizes)?;
    Ok(sizes)
}

/// A literal's value. Raw content stays in the file.
pub fn constant(proto: &TensorProto) -> Result<Constant> {
    let (dtype, shape) = (dtype(proto.dtype)?, sizes(proto.tensor_shape.as_ref())?);
    if !proto.tensor_content.is_empty() {
        return Ok(match dtype {
            DType::String => super::checkpoint::packed_strings(&shape, &proto.tensor_content)?.into(),
            _ => Constant::mapped(dtype, &shape, proto.tensor_content.clone(), None)?,
        });
    }
    // TensorFlow ignores values beyond the shape.
    let count = element_count(&shape)?;
    let listed = match dtype {
        DType::F16 => first(count, &proto.half_val, |bits| f16::from_bits(bits as u16)),
        DType::BF16 => first(count, &proto.half_val, |bits| bf16::from_bits(bits as u16)),
        DType::F32 => first(count, &proto.float_val, |value| value),
        DType::F64 => first(count, &proto.double_val, |value| value),
        DType::I8 => first(count, &proto.int_val, |value| value as i8),
        DType::I16 => first(count, &proto.int_val, |value| value as i16),
        DType::I32 => first(count, &proto.int_val, |value| value),
        DType::I64 => first(count, &proto.int64_val, |value| value),
        DType::U8 => first(count, &proto.int_val, |value| value as u8),
        DType::U16 => first(count, &proto.int_val, |value| value as u16),
        DType::U32 => first(count, &proto.uint32_val, |value| value),
        DType::U64 => first(count, &proto.uint64_val, |value| value),
        DType::Bool => first(count, &proto.bool_val, |value| value),
        DType::String => {
            let strings = proto.string_val.clone().unwrap_or_default();
            let all = Tensor::from_strings(&[strings.len()], strings)?;
            if all.len() > count { all.window(0, &[count]) } else { all }
        }
    };
    Ok(Constant::splat(&shape, listed)?)
}

fn first<S: Copy, T: Element>(count: usize, listed: &[S], convert: impl Fn(S) -> T) -> Tensor {
    Tensor::vector(listed.iter().take(count).map(|&value| convert(value)).collect())
}
