//! What the builder does instead of adding a node: reuse an operand, or make a constant.

use smallvec::smallvec;
use tfport_tensor::{Constant, Tensor};

use crate::op::Unary;
use crate::{Builder, Op, Result, Type, Value, Values};

/// Folding neither reads nor makes a constant with more elements than this.
const FOLDED: usize = 1 << 14;

impl Builder {
    pub(crate) fn simplify(&mut self, op: &Op, inputs: &[Value], types: &[Type]) -> Result<Option<Values>> {
        if let [ty] = types
            && let Some(value) = self.single(op, inputs, ty)?
        {
            return Ok(Some(smallvec![value]));
        }
        let is_idle = *op == Op::Keep && matches!(self.node(inputs[0]).op, Op::Const(_) | Op::Input(_));
        if is_idle || matches!(op, Op::Assert(_)) && self.ints(inputs[0]) == Some(vec![1]) {
            return Ok(Some(Values::new()));
        }
        self.fold(op, inputs, types)
    }

    fn single(&mut self, op: &Op, inputs: &[Value], ty: &Type) -> Result<Option<Value>> {
        let Some(&first) = inputs.first() else { return Ok(None) };
        if let (Some(sizes), Some(contents)) = (ty.sizes(), ty.known_contents()) {
            return Ok(Some(self.constant(Tensor::from_i64s(ty.dtype, &sizes, &contents)?)));
        }
        let (source, operand) = (self.node(first), self.ty(first));
        let same_shape = ty.shape.is_some() && operand.shape == ty.shape;
        let undone = match (op, &source.op) {
            (Op::Unary(Unary::Not), Op::Unary(Unary::Not)) => true,
            (Op::Transpose(outer), Op::Transpose(inner)) => outer.iter().map(|&a| inner[a]).eq(0..outer.len()),
            _ if op.only_reshapes() && source.op.only_reshapes() => {
                ty.shape.is_some() && self.ty(source.inputs[0]).shape == ty.shape
            }
            _ => false,
        };
        if undone {
            return Ok(Some(source.inputs[0]));
        }
        #[expect(clippy::wildcard_enum_match_arm, reason = "it is never wrong to keep a node")]
        let unchanged = match op {
            Op::Cast(dtype) | Op::Bitcast(dtype) => operand.dtype == *dtype,
            Op::Reshape | Op::Broadcast | Op::Tile | Op::Pad | Op::Slice { step: 1, .. } => same_shape,
            Op::Transpose(permutation) => permutation.iter().copied().eq(0..permutation.len()),
            Op::Concat(_) => inputs.len() == 1,
            Op::Reduce { axes, .. } => axes.is_empty(),
            Op::Cumulative { exclusive: false, .. } => ty.count() == Some(1),
            _ => false,
        };
        if unchanged {
            return Ok(Some(first));
        }
        let (Some(constant), Some(sizes)) = (self.as_constant(first), ty.sizes()) else { return Ok(None) };
        let unread = if op.only_reshapes() {
            constant.reshape(&sizes)?
        } else if *op == Op::Broadcast
            && let Some(element) = constant.uniform()
        {
            constant.verify().and_then(|()| Constant::splat(&sizes, element))?
        } else {
            return Ok(None);
        };
        // The weight keeps its own name, not that of the node that reshapes it.
        let origin = self.set_origin(self.node(first).origin.clone());
        let value = self.constant(unread);
        self.set_origin(origin);
        Ok(Some(value))
    }

    fn fold(&mut self, op: &Op, inputs: &[Value], types: &[Type]) -> Result<Option<Values>> {
        let limit = if self.eager { usize::MAX } else { FOLDED };
        let constants: Option<Vec<_>> =
            inputs.iter().map(|&input| self.as_constant(input).filter(|constant| constant.len() <= limit)).collect();
        let foldable = op.is_deterministic()
            && !types.is_empty()
            && types.iter().all(|ty| ty.is_tensor() && ty.count().is_none_or(|count| count <= limit))
            && (self.eager || op.bodies().is_empty());
        let Some(constants) = constants.filter(|_| foldable) else { return Ok(None) };
        // The result has no checksum, so this is the last chance to notice damage.
        let tensors = constants.iter().map(|c| c.verify().and_then(|()| c.load())).collect::<Result<Vec<_>, _>>()?;
        match self.folder.fold(op, &tensors) {
            Ok(results) if results.iter().all(|result| result.len() <= limit) => {
                Ok(Some(results.into_iter().map(|result| self.constant(result)).collect()))
            }
            Err(error) if self.eager => Err(error),
            // A failure belongs to the run, which may never reach this node.
            _ => Ok(None),
        }
    }
}
