//! Proof that answers are the same: test suites, comparisons of two models, and converted models in their real engines.

mod columns;
mod compare;
mod conversion;
mod diff;
mod drift;
mod evidence;
mod onnx_model;
pub mod onnxruntime;
mod suite;
mod triton_model;
pub mod vespa;

pub use compare::{Comparison, Tolerance, compare};
pub use conversion::{Settings, Verification, verify, verify_on_samples};
pub use diff::{Diff, Signatures, Thresholds, diff};
pub use suite::{CaseResult, SuiteResult, junit, run_suite};
