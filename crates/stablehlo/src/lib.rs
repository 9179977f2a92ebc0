//! Reads a portable artifact of StableHLO: MLIR's bytecode, with the ops in their versioned dialect, VHLO.
//!
//! This crate owns the file format. It knows what attributes an op has, and nothing of what the op computes.
//! In a [`Module`] that it gives, each value is defined before it is used, and no function calls itself.

mod attributes;
mod calls;
mod cursor;
mod operation;
mod regions;
mod sections;
mod types;

use std::sync::Arc;

pub use attributes::Attribute;
use bytes::Bytes;
pub use operation::{Operation, Region, Slot, ValueId};
use rustc_hash::FxHashMap;
use tfport_ir::{Diagnostic, Result, bail};
pub use types::{TensorType, Type};

/// How many ops a module may have once its calls are inlined.
pub const MAX_OPERATIONS: usize = 1_000_000;
/// How deep calls, regions and attributes may nest.
pub const MAX_NESTING: usize = 64;

/// The functions of an artifact.
pub struct Module {
    functions: FxHashMap<Arc<str>, Region>,
    value_count: usize,
}

impl Module {
    /// Large constants stay in `bytes`.
    pub fn read(bytes: &Bytes) -> Result<Self> {
        let sections = sections::Sections::read(bytes)?;
        let (operations, value_count) = regions::read(&sections)?;
        let mut functions = FxHashMap::default();
        for mut function in operations.into_iter().filter(|operation| &*operation.name == "func") {
            let name = function.text("sym_name")?.clone();
            functions.extend(function.regions.pop().map(|body| (name, body)));
        }
        let module = Self { functions, value_count };
        calls::check(&module)?;
        Ok(module)
    }

    /// The body of a function. The entry point is `main`.
    pub fn function(&self, name: &str) -> Result<&Region> {
        let Some(body) = self.functions.get(name) else { bail!("the StableHLO module has no function `{name}`") };
        Ok(body)
    }

    /// Every [`ValueId`] is below this.
    pub fn value_count(&self) -> usize {
        self.value_count
    }
}

fn damaged(problem: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new(format_args!("the StableHLO module is damaged: {problem}")).with_help("export the model again")
}

fn too_deep() -> Diagnostic {
    Diagnostic::new(format_args!("the StableHLO module is recursive, or nested more than {MAX_NESTING} deep"))
}

/// The refusal of a module that has more than [`MAX_OPERATIONS`].
pub fn too_large() -> Diagnostic {
    Diagnostic::new(format_args!("the StableHLO module has more than {MAX_OPERATIONS} ops after inlining"))
        .with_help("write long Python loops with jax.lax.scan")
}
