//! The typed graph between a model's files and everything that consumes them.
//!
//! This crate owns the primitives ([`Op`]), their [`facts`] and shape rules, the pattern [`matcher`], symbolic
//! sizes, a model's [`Interface`] and
//! diagnostics.
//! It knows no TensorFlow op name, no kernel and no target.

mod builder;
mod control;
mod diagnostic;
mod dim;
pub mod facts;
mod graph;
mod interface;
pub mod matcher;
pub mod op;
mod phrase;
mod rewrite;
mod rules;
mod simplify;
mod sugar;
mod table;
mod types;

pub use builder::{Builder, Fold, MAX_DEPTH, MAX_NODES};
pub use control::{Body, LoopTypes};
pub use diagnostic::{Diagnostic, ErrorKind, Origin, Result, listed, printable};
pub use dim::{Dim, Symbol};
pub use graph::{Graph, Label, Node, NodeId, Value, Values};
pub use interface::{Composite, Composites, Input, Interface, Output};
pub use op::Op;
pub use phrase::{Mention, Phrase, Setting, Wording};
pub use rewrite::{Rule, Site};
pub use table::{Entries, Shard, Table, TableSpec, shard_of};
pub use types::{Elements, Kind, Port, Type, describe_shape};
