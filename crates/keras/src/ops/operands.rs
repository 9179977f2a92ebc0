//! The operands of ops, and the types that they are converted to.

use itertools::Itertools;
use serde_json::Value as Json;
use tfport_ir::{Diagnostic, Result, bail};
use tfport_tensor::{DType, Tensor};

use crate::call::{Arg, Call};
use crate::json;
use crate::net::{Net, Val};

/// The type that Keras 3 computes in, given those of two operands.
pub fn promoted(a: DType, b: DType) -> DType {
    let width = |dtype: DType| dtype.width().unwrap_or(0);
    match (a, b) {
        (DType::Bool, other) | (other, DType::Bool) => other,
        (DType::F16, DType::BF16) | (DType::BF16, DType::F16) => DType::F32,
        _ if a.is_float() != b.is_float() => std::cmp::max_by_key(a, b, |dtype| dtype.is_float()),
        _ if a.is_unsigned() == b.is_unsigned() => std::cmp::max_by_key(a, b, |&dtype| width(dtype)),
        // A signed type that holds both.
        _ => match [a, b].map(|dtype| width(dtype) << u8::from(dtype.is_unsigned())).into_iter().max() {
            Some(2) => DType::I16,
            Some(4) => DType::I32,
            _ => DType::I64,
        },
    }
}

/// A number, a string, or nested lists of those.
pub fn literal<'a>(net: &'a Net, value: &Json, dtype: DType) -> Result<Val<'a>> {
    let tensor = json::elements(value).and_then(|(shape, elements)| {
        let integer = |element: &&Json| {
            element.as_i64().or_else(|| Some(json::number(element).filter(|n| n.fract() == 0.0)? as i64))
        };
        Some(match dtype {
            DType::String => {
                Tensor::strings(&shape, elements.iter().map(|text| text.as_str()).collect::<Option<Vec<_>>>()?)
            }
            _ if dtype.is_float() => {
                Tensor::from_f64s(dtype, &shape, &elements.into_iter().map(json::number).collect::<Option<Vec<_>>>()?)
            }
            _ => Tensor::from_i64s(dtype, &shape, &elements.iter().map(integer).collect::<Option<Vec<_>>>()?),
        })
    });
    Ok(net.constant(tensor.ok_or_else(|| Diagnostic::new(format_args!("a constant is no tensor of {dtype}")))?))
}

/// The type of a tensor or of a saved array. Python's own numbers have none.
fn stated_type(operand: &Arg<'_>) -> Option<DType> {
    match operand {
        Arg::Plain(value) => DType::from_name(value["config"]["dtype"].as_str()?),
        _ => operand.tensors().first().map(|tensor| tensor.dtype()),
    }
}

/// The type that Python's values get when nothing else decides.
pub fn default_type(value: &Json) -> DType {
    let elements = json::elements(value).map_or(Vec::new(), |(_, elements)| elements);
    match elements.first() {
        Some(Json::Bool(_)) => DType::Bool,
        Some(first) if json::number(first).is_none() => DType::String,
        Some(_) if elements.iter().all(|element| element.is_i64()) => DType::I32,
        _ => DType::F32,
    }
}

impl<'a> Call<'a> {
    /// An operand as a tensor, which has `dtype` if it was a constant.
    pub(super) fn tensor_of(&self, operand: &Arg<'a>, dtype: DType) -> Result<Val<'a>> {
        match operand {
            Arg::Tensor(tensor) => Ok(*tensor),
            Arg::Plain(value) => literal(self.net, value, dtype),
            Arg::List(items) => Ok(self.net.stack(&self.alike(items)?, 0)),
            Arg::Dict(_) => bail!("an operand is a dictionary"),
        }
    }

    /// Operands in one type. Keras 2 converts only the constants to it.
    pub(super) fn alike(&self, operands: &[Arg<'a>]) -> Result<Vec<Val<'a>>> {
        let stated = operands.iter().filter_map(stated_type).reduce(promoted);
        let loose = operands.iter().filter(|operand| stated_type(operand).is_none());
        let loose =
            loose.filter_map(|operand| if let Arg::Plain(value) = operand { Some(default_type(value)) } else { None });
        let dtype = match (stated, loose.reduce(promoted)) {
            (Some(stated), Some(loose)) if self.is_keras_3() && (stated == DType::Bool || loose.is_float()) => {
                if stated.is_float() { stated } else { loose }
            }
            (Some(dtype), _) | (None, Some(dtype)) => dtype,
            (None, None) => bail!("the op is given no operand"),
        };
        let convert =
            |operand| self.tensor_of(operand, dtype).map(|x| if self.is_keras_3() { x.cast(dtype) } else { x });
        operands.iter().map(convert).try_collect()
    }

    /// The first operand.
    pub(super) fn operand(&self) -> Result<Val<'a>> {
        Ok(self.alike(&[self.first()?])?[0])
    }

    /// The first two, in one type.
    pub(super) fn pair(&self) -> Result<[Val<'a>; 2]> {
        let both = self.alike(&[self.first()?, self.required(1, "y b x2 bias")?])?;
        Ok([both[0], both[1]])
    }

    /// An operand that Keras 3 may keep in the config.
    pub(super) fn operand_or_parameter(&self, position: usize, names: &str) -> Result<Option<Arg<'a>>> {
        Ok(self.argument(position, names).or(self.parameter(names)?.map(Arg::Plain)))
    }

    /// Sizes or indices, of which some may be tensors.
    pub(super) fn integers(&self, position: usize, names: &str) -> Result<Val<'a>> {
        let Some(given) = self.operand_or_parameter(position, names)? else { bail!("`{names}` is missing") };
        self.tensor_of(&given, DType::I32)
    }
}
