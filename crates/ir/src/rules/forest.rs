//! Decision forests.

use tfport_tensor::DType;

use super::operands::{Operands, expect};
use crate::op::Forest;
use crate::{Result, Type};

pub(super) fn sums(x: &mut Operands<'_>, forest: &Forest) -> Result<Type> {
    let dims = expect(x.tensors::<1>()?[0], DType::F32, 2)?;
    x.same(&dims[1], &forest.features().into(), "the numbers of features given and of those that the forest reads")?;
    Ok(Type::tensor(DType::F32, [dims[0].clone(), forest.outputs().into()]))
}
