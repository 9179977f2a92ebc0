//! Ops, the regions that hold them, and typed access to their attributes.

use std::sync::Arc;

use itertools::Itertools;
use tfport_ir::{Diagnostic, Result, ensure};

use crate::{Attribute, Type};

/// No list of sizes or axes is longer.
const MAX_INTEGERS: usize = 256;

/// The number of a value, which no other in its module has.
pub type ValueId = usize;

/// A value where it is defined.
pub struct Slot {
    pub id: ValueId,
    pub ty: Type,
}

/// The body of a function, a branch, a loop or a reduction. It may use the values of the regions around it.
#[derive(Default)]
pub struct Region {
    pub arguments: Vec<Slot>,
    /// In order, without the closing `return`.
    pub operations: Vec<Operation>,
    pub returned: Vec<ValueId>,
}

impl Region {
    /// The op that gives `value`, if it is in this very region.
    pub fn producer(&self, value: ValueId) -> Option<&Operation> {
        self.operations.iter().find(|operation| operation.results.iter().any(|result| result.id == value))
    }
}

/// One op.
pub struct Operation {
    /// StableHLO's name, such as `dot_general`. An op of another dialect has that before it, as in `sdy.mesh`.
    pub name: Arc<str>,
    pub operands: Vec<ValueId>,
    pub results: Vec<Slot>,
    pub regions: Vec<Region>,
    pub(crate) properties: Vec<(&'static str, Attribute)>,
    /// Before version 0.15, this has the properties too.
    pub(crate) dictionary: Attribute,
}

impl Operation {
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        let property = self.properties.iter().find(|(key, _)| *key == name);
        property.map(|(_, value)| value).or_else(|| self.dictionary.get(name))
    }

    pub fn integer(&self, name: &str) -> Result<i64> {
        match self.attribute(name) {
            Some(Attribute::Integer(integer)) => Ok(*integer),
            _ => Err(lacking(name, "an integer")),
        }
    }

    pub fn text(&self, name: &str) -> Result<&Arc<str>> {
        match self.attribute(name) {
            Some(Attribute::Text(text)) => Ok(text),
            _ => Err(lacking(name, "text")),
        }
    }

    pub fn integers(&self, name: &str) -> Result<Vec<i64>> {
        match self.attribute(name) {
            Some(Attribute::Tensor(list)) if list.len() <= MAX_INTEGERS => Ok(list.load()?.to_i64s()?),
            _ => Err(lacking(name, "a short list of integers")),
        }
    }

    /// An axis among `rank`.
    pub fn axis(&self, name: &str, rank: usize) -> Result<usize> {
        as_axis(self.integer(name)?, name, rank)
    }

    /// Distinct axes among `rank`. A list that this version of the op does not have is empty.
    pub fn axes(&self, name: &str, rank: usize) -> Result<Vec<usize>> {
        let listed = if self.attribute(name).is_some() { self.integers(name)? } else { Vec::new() };
        ensure!(listed.iter().all_unique(), "`{name}` repeats an axis");
        listed.into_iter().map(|axis| as_axis(axis, name, rank)).collect()
    }

    /// The names of the functions that it calls.
    pub fn callees(&self) -> impl Iterator<Item = &str> {
        let named =
            ["callee", "decomposition", "called_computations"].into_iter().filter_map(|key| self.attribute(key));
        let each = named.flat_map(|value| match value {
            Attribute::List(list) => &list[..],
            single => std::slice::from_ref(single),
        });
        each.filter_map(|value| if let Attribute::Text(name) = value { Some(&**name) } else { None })
    }
}

fn as_axis(axis: i64, name: &str, rank: usize) -> Result<usize> {
    ensure!((0..rank as i64).contains(&axis), "`{name}` names axis {axis} among {rank}");
    Ok(axis as usize)
}

fn lacking(name: &str, kind: &str) -> Diagnostic {
    Diagnostic::new(format_args!("the attribute `{name}` is missing, or is not {kind}"))
}
