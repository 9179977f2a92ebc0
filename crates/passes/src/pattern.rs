//! Named patterns, which say why they did not fire.
//!
//! Each attempt is logged at the debug level, with the pattern's name as its target.

use tfport_ir::matcher::{Match, Matcher, Miss, require};
use tfport_ir::{Builder, Diagnostic, Op, Origin, Result, Site, Value};

/// A rewrite of the nodes that end at one node.
pub(crate) struct Pattern<T = Value> {
    pub name: &'static str,
    /// Whether the last node can be this primitive. Elsewhere the pattern is not tried, and says nothing.
    pub ends_at: fn(&Op) -> bool,
    /// Gives what takes that node's place.
    pub rewrite: fn(&mut Builder, &Site<'_>) -> Attempt<T>,
}

pub(crate) type Attempt<T = Value> = Result<T, Stop>;

/// Why a rewrite gave nothing.
pub(crate) enum Stop {
    /// The node stays as it is.
    Missed(Miss),
    /// The pattern held, but its replacement could not be built.
    Failed(Diagnostic),
}

impl From<Miss> for Stop {
    fn from(miss: Miss) -> Self {
        Self::Missed(miss)
    }
}

impl From<&'static str> for Stop {
    fn from(reason: &'static str) -> Self {
        Self::Missed(reason.into())
    }
}

impl From<Diagnostic> for Stop {
    fn from(error: Diagnostic) -> Self {
        Self::Failed(error)
    }
}

/// What the first pattern that holds at `site` gives.
pub(crate) fn apply<T>(patterns: &[Pattern<T>], builder: &mut Builder, site: &Site<'_>) -> Result<Option<T>> {
    for pattern in patterns.iter().filter(|pattern| (pattern.ends_at)(&site.node.op)) {
        let outcome = match (pattern.rewrite)(builder, site) {
            Ok(replacement) => Ok(replacement),
            Err(Stop::Missed(miss)) => Err(miss),
            Err(Stop::Failed(error)) => return Err(error),
        };
        if let Some(replacement) = report(pattern.name, &site.node.origin, builder, outcome) {
            return Ok(Some(replacement));
        }
    }
    Ok(None)
}

/// Logs how the pattern of this name fared at the user's node `at`, and gives what it found.
pub(crate) fn report<T>(name: &str, at: &Origin, graph: &impl Matcher, outcome: Match<T>) -> Option<T> {
    match &outcome {
        Ok(_) => log::debug!(target: name, "fired at `{}`", at.name),
        Err(miss) => log::debug!(target: name, "missed at `{}`: {}", at.name, graph.describe(miss)),
    }
    outcome.ok()
}

pub(crate) fn gathers_rows(op: &Op) -> bool {
    *op == Op::Gather { axis: 0, batch_dims: 0 }
}

pub(crate) fn slices_rows(op: &Op) -> bool {
    *op == Op::Slice { axis: 0, step: 1 }
}

/// The first result of the `SparseFillEmptyRows` of whose entries `rows` are the rows.
pub(crate) fn filled_behind(b: &Builder, rows: Value) -> Match<Value> {
    let [indices, column] = b.operands(b.uncast(rows), &Op::Gather { axis: 1, batch_dims: 0 })?;
    b.operands::<4>(indices, &Op::SparseFillEmptyRows)?;
    require(indices.port() == 0 && b.int_of(column) == Some(0), "the segments are not the rows")?;
    Ok(indices)
}
