//! The Fourier transform.

use smallvec::smallvec;
use tfport_tensor::DType;

use super::operands::at_least;
use super::{Operands, Types};
use crate::{Result, Type, ensure};

pub(super) fn transform(x: &mut Operands<'_>) -> Result<Types> {
    x.all_tensors()?;
    let ([real, period, count], imaginary) = x.with_optional()?;
    ensure!(matches!(real.dtype, DType::F32 | DType::F64), "a Fourier transform takes float32 or float64, not {real}");
    let mut dims = at_least(real, 1)?.to_vec();
    if let Some(imaginary) = imaginary {
        ensure!(imaginary.dtype == real.dtype, "the parts of a complex number are {real} and {imaginary}");
        dims = x.same_shape(&dims, at_least(imaginary, 1)?, "the shapes of the real and the imaginary part")?;
    }
    x.size_value(period)?;
    let last = dims.len() - 1;
    dims[last] = x.size_value(count)?;
    Ok(smallvec![Type::tensor(real.dtype, dims); 2])
}
