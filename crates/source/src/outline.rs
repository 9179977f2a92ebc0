//! The user's own nodes that some outputs need, with their types: for reports, pictures and shape checks.

use std::collections::BTreeMap;

use tfport_ir::{Diagnostic, Origin, Type};

/// A model as its author wrote it, after inlining.
#[derive(Debug, Default)]
pub struct Outline {
    /// Operands come before their users, except round a loop.
    pub nodes: Vec<OutlineNode>,
    /// The node behind each input's and output's tensor name.
    pub ports: BTreeMap<String, usize>,
    /// Where the file records another shape than the one that was inferred.
    pub mismatches: Vec<Diagnostic>,
}

#[derive(Debug)]
pub struct OutlineNode {
    pub origin: Origin,
    /// The name without the scopes that the framework adds.
    pub plain_name: String,
    pub kind: NodeKind,
    /// Positions in [`Outline::nodes`].
    pub inputs: Vec<usize>,
    /// Per output, if it is a tensor and the node could be lowered.
    pub types: Vec<Option<Type>>,
    pub supported: bool,
}

/// What a node is for, as far as a picture cares.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeKind {
    /// Passes its operand on.
    Wire,
    /// Gives a variable's value.
    Read,
    /// Holds a table.
    Table,
    /// Looks features up, or hashes, parses or crosses them.
    Lookup,
    /// The work that a layer is named for, such as a product or a convolution.
    Layer,
    /// Serves only an assertion.
    Check,
    /// Changes only a shape or a type.
    Plumbing,
    Other,
}
