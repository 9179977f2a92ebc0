//! Constants, and what is computed from constants alone.

use std::sync::OnceLock;

use tfport_ir::{Node, Op, Origin};
use tfport_tensor::{Constant, DType, Tensor};

use crate::error::Result;
use crate::kernels::Cache;
use crate::machine::call_kernel;
use crate::memory::Memory;
use crate::plan::Operand;

/// Weights are computed by recursion, so longer chains are left to run as steps.
const MOST_DEPTH: usize = 32;

/// A value that is the same in every run. It is computed when first needed, and loaded only if some kernel cannot
/// read it in place.
pub(crate) struct Weight {
    pub(crate) dtype: DType,
    recipe: Option<Box<Recipe>>,
    /// Not yet compared with its checksum.
    stored: Option<Constant>,
    constant: OnceLock<Constant>,
    loaded: OnceLock<Tensor>,
}

struct Recipe {
    op: Op,
    operands: Vec<Operand>,
    origin: Origin,
    depth: usize,
}

impl Weight {
    pub(crate) fn stored(constant: Constant) -> Self {
        let dtype = constant.dtype();
        Self { dtype, recipe: None, stored: Some(constant), constant: OnceLock::new(), loaded: OnceLock::new() }
    }

    /// The result of `node`, if that is a plain function of weights, such as the transpose of one.
    pub(crate) fn derived(op: &Op, node: &Node, operands: &[Operand]) -> Option<Self> {
        let ([ty], false) = (&node.types[..], operands.is_empty()) else { return None };
        let depth = operands.iter().try_fold(0, |depth, operand| match operand {
            Operand::Constant(weight) => Some(depth.max(weight.recipe.as_ref().map_or(0, |recipe| recipe.depth) + 1)),
            _ => None,
        })?;
        (ty.is_tensor() && op.is_deterministic() && op.bodies().is_empty() && depth <= MOST_DEPTH).then(|| {
            let recipe = Recipe { op: op.clone(), operands: operands.to_vec(), origin: node.origin.clone(), depth };
            Self {
                dtype: ty.dtype,
                recipe: Some(recipe.into()),
                stored: None,
                constant: OnceLock::new(),
                loaded: OnceLock::new(),
            }
        })
    }

    #[inline]
    pub(crate) fn constant(&self, memory: &mut Memory) -> Result<&Constant> {
        if let Some(constant) = self.constant.get() {
            return Ok(constant);
        }
        if let Some(stored) = &self.stored {
            stored.verify()?;
            return Ok(self.constant.get_or_init(|| stored.clone()));
        }
        let Recipe { op, operands, origin, .. } = self.recipe.as_deref().expect("a weight is stored or has a recipe");
        let mut results = Vec::new();
        call_kernel(op, operands, &Cache::default(), &[], memory, &mut results).map_err(|error| error.at(origin))?;
        Ok(self.constant.get_or_init(|| results.remove(0).into()))
    }

    #[inline]
    pub(crate) fn tensor(&self, memory: &mut Memory) -> Result<&Tensor> {
        if let Some(tensor) = self.loaded.get() {
            return Ok(tensor);
        }
        let constant = self.constant(memory)?;
        memory.load(constant).map(|tensor| self.loaded.get_or_init(|| tensor))
    }
}
