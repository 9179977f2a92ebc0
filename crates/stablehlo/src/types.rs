//! The types of VHLO.

use std::sync::Arc;

use tfport_ir::Result;
use tfport_tensor::DType;

use crate::cursor::Cursor;
use crate::damaged;
use crate::sections::{Dialect, Encoded};

const MAX_RANK: usize = 64;

/// The type of a value, or of a tensor's elements.
#[derive(Debug, Clone)]
pub enum Type {
    Tensor(Arc<TensorType>),
    Element(DType),
    /// Orders effects, and holds nothing.
    Token,
    /// Numbers that tfport does not have, or a tensor of them, in words.
    Unsupported(&'static str),
    /// One that says nothing which is needed, such as a tuple's, a function's or another dialect's.
    Other,
}

/// The type of a tensor of known rank.
#[derive(Debug)]
pub struct TensorType {
    pub dtype: DType,
    /// `None` for a size that depends on those of the inputs.
    pub sizes: Vec<Option<usize>>,
}

/// Decodes all the types. Only tensors need to look at another, which is a plain one.
pub(crate) fn decode_all(encoded: &[Encoded<'_>]) -> Result<Vec<Type>> {
    const TENSOR: usize = 20;
    let decode = |&Encoded { dialect, mut content }: &Encoded<'_>| match dialect {
        Dialect::Vhlo => match content.number()? {
            TENSOR => tensor(content, encoded),
            code => Ok(plain(code)),
        },
        Dialect::Builtin | Dialect::Other => Ok(Type::Other),
    };
    encoded.iter().map(decode).collect()
}

fn tensor(mut content: Cursor<'_>, encoded: &[Encoded<'_>]) -> Result<Type> {
    let sizes = content.list(|content| Ok(usize::try_from(content.signed()?).ok()))?;
    if sizes.len() > MAX_RANK {
        return Ok(Type::Unsupported("tensors of more than 64 axes"));
    }
    let mut element = *crate::cursor::entry(encoded, content.number()?)?;
    match (element.dialect, plain(element.content.number()?)) {
        (Dialect::Vhlo, Type::Element(dtype)) => Ok(Type::Tensor(TensorType { dtype, sizes }.into())),
        (Dialect::Vhlo, unsupported @ Type::Unsupported(_)) => Ok(unsupported),
        _ => Err(damaged("a tensor's elements are no numbers")),
    }
}

fn plain(code: usize) -> Type {
    Type::Element(match code {
        0 => DType::Bool,
        2 => DType::BF16,
        3 => DType::F16,
        4 => DType::F32,
        5 => DType::F64,
        11 => DType::I8,
        12 => DType::I16,
        13 => DType::I32,
        // The first is the type of indices.
        9 | 14 => DType::I64,
        16 => DType::U8,
        17 => DType::U16,
        18 => DType::U32,
        19 => DType::U64,
        22 => return Type::Token,
        1 => return Type::Unsupported("complex numbers"),
        6 | 7 | 27..=29 | 35..=40 => return Type::Unsupported("floats of 8 bits or fewer"),
        10 | 15 | 31 | 32 => return Type::Unsupported("integers of 4 bits or fewer"),
        24 | 30 => return Type::Unsupported("quantised types"),
        34 => return Type::Unsupported("TF32 floats"),
        21 => return Type::Unsupported("tensors whose sizes depend on data"),
        25 => return Type::Unsupported("tensors of unknown rank"),
        _ => return Type::Other,
    })
}
