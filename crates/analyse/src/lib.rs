//! Finds out about a model: its problems, its contents, feeds that it takes, and the values inside it.

mod check;
mod inspect;
mod sample;
mod trace;

pub use check::{Checks, check};
pub use inspect::{Inspection, PortSummary, Problem, inspect};
pub use sample::{EdgeSample, edge_samples, ordinary_sample, sample};
pub use trace::{MissCounter, Misses, misses, trace};
