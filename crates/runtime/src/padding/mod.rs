//! Leaves out a transformer's padding, which is often most of a batch.
//!
//! An attention step does not compute the positions that its mask hides. Its result is a [`Partial`]: the other rows, and
//! a [`Bound`] on the missing ones. The next steps pass such values on, until a position is picked or the padding is
//! multiplied by 0. Later attention steps prove from the bounds that the missing keys would have had no share.
//!
//! So no answer rests on a guess. Any other use of a `Partial`, or a bound that proves too little, is an error, after
//! which the session runs the request again with every row.

mod attention;
mod bound;
mod partial;
mod steps;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use tfport_ir::Op;
use tfport_ir::op::Binary;

pub(crate) use self::bound::Bound;
pub(crate) use self::partial::Partial;
use crate::error::{KernelError, Result};
use crate::fusion::Fusion;
use crate::kernels::attention::Form;
use crate::plan::{Operand, Program, Step};

/// No user sees this error.
fn give_up<T>() -> Result<T> {
    Err(KernelError::Invalid("the padding cannot be left out".into()))
}

fn require(holds: bool) -> Result<()> {
    if holds { Ok(()) } else { give_up() }
}

/// What a step does with partial operands.
#[derive(Clone, Copy)]
enum Treatment {
    Attends(Form),
    /// It makes each row from the same row of its operands.
    ByRows,
    /// It moves or picks whole rows, unless it works on the last axis.
    Moves,
    Reshapes,
    ReadsShape,
}

impl Treatment {
    #[expect(clippy::wildcard_enum_match_arm, reason = "any other step only makes the run compute every row")]
    fn of(step: &Step) -> Option<Self> {
        match (&step.fusion, &step.op) {
            (Fusion::Attention(form), _) if form.transposed && step.operands.len() >= 4 => Some(Self::Attends(*form)),
            (Fusion::Formula { formula, .. }, _) if formula.results == 1 => Some(Self::ByRows),
            (Fusion::None, op) => match op {
                Op::Dense { .. } | Op::LayerNorm { .. } | Op::Unary(_) | Op::Binary(_) => Some(Self::ByRows),
                Op::Transpose(_) | Op::Slice { .. } | Op::Gather { .. } | Op::GatherNd => Some(Self::Moves),
                Op::Unsqueeze(_) | Op::Squeeze(_) => Some(Self::Moves),
                Op::Reshape => Some(Self::Reshapes),
                Op::Shape => Some(Self::ReadsShape),
                _ => None,
            },
            _ => None,
        }
    }
}

/// Whether a program has masked attention, and no step or output that is sure to need the padding.
pub(crate) fn may_skip(program: &Program) -> bool {
    let mut partial = HashSet::new();
    let is_partial =
        |partial: &HashSet<usize>, operand: &Operand| operand.slot().is_some_and(|at| partial.contains(&at));
    for step in &program.steps {
        let reads_partial = step.operands.iter().any(|operand| is_partial(&partial, operand));
        let could_be_mask = |operand: &Operand| operand.slot().is_some() && !is_partial(&partial, operand);
        let may_end_it = matches!(step.op, Op::Slice { .. } | Op::Gather { .. } | Op::GatherNd | Op::Shape)
            || step.op == Op::Binary(Binary::Mul) && step.operands.iter().any(could_be_mask);
        let gives_partial = match Treatment::of(step) {
            Some(Treatment::Attends(_)) => true,
            Some(_) => reads_partial && !may_end_it,
            None if reads_partial => return false,
            None => false,
        };
        partial.extend(step.results.iter().flatten().filter(|_| gives_partial));
    }
    !partial.is_empty() && !program.outputs.iter().any(|output| is_partial(&partial, output))
}
