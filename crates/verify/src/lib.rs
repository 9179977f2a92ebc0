//! Proof that answers are the same: test suites, comparisons of two models, and converted models in their real engines.

mod compare;
mod conversion;
mod diff;
mod onnx_model;
pub mod onnxruntime;
mod suite;
pub mod vespa;

pub use compare::{Comparison, Tolerance, compare};
pub use conversion::{Settings, Verification, verify};
pub use diff::{Diff, Thresholds, diff};
pub use suite::{CaseResult, SuiteResult, junit, run_suite};
