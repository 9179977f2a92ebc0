//! A recurrent cell over all its steps.

use smallvec::smallvec;
use tfport_tensor::DType::{Bool, F32};

use super::operands::{expect, rows};
use super::{Operands, Types};
use crate::{Dim, Result, Type};

pub(super) fn recur(x: &mut Operands<'_>, keeps_all: bool) -> Result<Types> {
    let [inputs, real, state, matrices @ ..] = x.tensors::<7>()?;
    let steps = &expect(inputs, F32, 3)?[0];
    let sizes = expect(state, F32, 2)?;
    expect(real, Bool, 3)?;
    matrices.into_iter().try_for_each(|matrix| expect(matrix, F32, 2).map(drop))?;
    let states = rows(F32, if keeps_all { steps.clone() } else { Dim::Known(1) }, sizes);
    let last = Type::tensor(F32, sizes.to_vec());
    Ok(smallvec![states, last.clone(), last])
}
