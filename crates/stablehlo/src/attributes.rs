//! The attributes of VHLO, each decoded when an op first names it. Most of a file's are locations, which never are.

use std::sync::Arc;

use tfport_ir::Result;
use tfport_tensor::{Constant, DType, Tensor, element_count};

use crate::cursor::{Cursor, entry};
use crate::sections::{Dialect, Encoded, Sections};
use crate::types::{self, TensorType, Type};
use crate::{MAX_NESTING, damaged, too_deep};

/// The value of an attribute.
#[derive(Clone)]
pub enum Attribute {
    /// Also a boolean, or the number of an enum's member.
    Integer(i64),
    Float(f64),
    Text(Arc<str>),
    Tensor(Constant),
    Type(Type),
    List(Arc<[Self]>),
    Dictionary(Arc<[(Arc<str>, Self)]>),
    /// One of a kind that no supported op depends on.
    Other,
}

impl Attribute {
    /// An entry of a dictionary.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Self::Dictionary(entries) = self else { return None };
        entries.iter().find(|(name, _)| &**name == key).map(|(_, value)| value)
    }
}

pub(crate) struct Decoder<'a> {
    sections: &'a Sections<'a>,
    types: Vec<Type>,
    decoded: Vec<Option<Attribute>>,
}

impl<'a> Decoder<'a> {
    pub fn new(sections: &'a Sections<'a>) -> Result<Self> {
        Ok(Self {
            sections,
            types: types::decode_all(&sections.types)?,
            decoded: vec![None; sections.attributes.len()],
        })
    }

    pub fn ty(&self, index: usize) -> Result<Type> {
        entry(&self.types, index).cloned()
    }

    /// The attribute whose index comes next.
    pub fn attribute(&mut self, cursor: &mut Cursor<'_>) -> Result<Attribute> {
        self.nested(cursor, 0)
    }

    fn nested(&mut self, cursor: &mut Cursor<'_>, depth: usize) -> Result<Attribute> {
        let index = cursor.number()?;
        if let Some(known) = entry(&self.decoded, index)? {
            return Ok(known.clone());
        }
        if depth > MAX_NESTING {
            return Err(too_deep());
        }
        let attribute = self.decode(self.sections.attributes[index], depth + 1)?;
        self.decoded[index] = Some(attribute.clone());
        Ok(attribute)
    }

    fn decode(&mut self, Encoded { dialect, mut content }: Encoded<'_>, depth: usize) -> Result<Attribute> {
        use Dialect::{Builtin, Vhlo};
        if dialect == Dialect::Other {
            return Ok(Attribute::Other);
        }
        Ok(match (dialect, content.number()?) {
            (Vhlo, 1) => Attribute::List(content.list(|content| self.nested(content, depth))?.into()),
            (Vhlo, 2..=5) => Attribute::Integer(content.number()? as i64),
            (Vhlo, 6) | (Builtin, 1) => {
                Attribute::Dictionary(content.list(|content| self.pair(content, depth))?.into())
            }
            (Vhlo, 8 | 9) => number(&self.ty(content.number()?)?, content)?,
            (Vhlo, 14) | (Builtin, 2) => Attribute::Text(entry(&self.sections.strings, content.number()?)?.clone()),
            (Vhlo, 15) => match self.ty(content.number()?)? {
                Type::Tensor(ty) => Attribute::Tensor(self.tensor(&ty, content.blob()?.rest())?),
                _ => Attribute::Other,
            },
            (Vhlo, 17) => Attribute::Type(self.ty(content.number()?)?),
            _ => Attribute::Other,
        })
    }

    fn pair(&mut self, content: &mut Cursor<'_>, depth: usize) -> Result<(Arc<str>, Attribute)> {
        let Attribute::Text(key) = self.nested(content, depth)? else { return Err(damaged("a key is no text")) };
        Ok((key, self.nested(content, depth)?))
    }

    /// `bytes` hold every element, or the one that all are.
    fn tensor(&self, ty: &TensorType, bytes: &[u8]) -> Result<Constant> {
        let shape: Option<Vec<usize>> = ty.sizes.iter().copied().collect();
        let shape = shape.ok_or_else(|| damaged("a constant has an open size"))?;
        if ty.dtype == DType::Bool {
            return booleans(&shape, bytes);
        }
        let shared = self.sections.file.slice_ref(bytes);
        let constant = if ty.dtype.width() == Some(bytes.len()) {
            Tensor::from_bytes(ty.dtype, &[], shared).and_then(|only| Constant::splat(&shape, only))
        } else {
            Constant::mapped(ty.dtype, &shape, shared, None)
        };
        constant.map_err(damaged)
    }
}

/// Eight go into a byte, though some versions gave each its own.
fn booleans(shape: &[usize], bytes: &[u8]) -> Result<Constant> {
    let count = element_count(shape).map_err(damaged)?;
    let elements = match bytes {
        [only @ (0 | 0xff)] => return Ok(Constant::splat(shape, Tensor::scalar(*only != 0))?),
        _ if bytes.len() == count => bytes.iter().map(|&byte| byte != 0).collect(),
        _ if bytes.len() == count.div_ceil(8) => (0..count).map(|at| (bytes[at / 8] >> (at % 8)) & 1 == 1).collect(),
        [1] => return Ok(Constant::splat(shape, Tensor::scalar(true))?),
        _ => return Err(damaged("a constant does not have as many booleans as its shape")),
    };
    Ok(Tensor::new::<bool>(shape, elements)?.into())
}

/// A number is stored as its bits.
fn number(ty: &Type, mut content: Cursor<'_>) -> Result<Attribute> {
    let Type::Element(dtype) = *ty else { return Ok(Attribute::Other) };
    let width = dtype.width().unwrap_or(1);
    let bits = if width == 1 { content.byte()?.into() } else { content.signed()? };
    let scalar = Tensor::filled(dtype, &[], |out| out.copy_from_slice(&bits.to_le_bytes()[..width]))?;
    Ok(if dtype.is_float() { Attribute::Float(scalar.to_f64s()?[0]) } else { Attribute::Integer(scalar.to_i64s()?[0]) })
}
