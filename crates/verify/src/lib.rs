//! Proof that answers are the same: test suites, comparisons of two models, and converted models in their real engines.

mod columns;
mod compare;
mod contender;
mod conversion;
mod diff;
mod drift;
mod evidence;
mod onnx_model;
pub mod onnxruntime;
mod quality;
mod report;
mod sample;
mod suite;
mod tally;
mod triton_model;
pub mod vespa;

pub use compare::{Comparison, Tolerance, compare};
pub use contender::Contender;
pub use conversion::{Settings, Verification, verify, verify_on_samples, verify_traffic};
pub use diff::{Diff, Label, Question, Signatures, Thresholds, diff};
pub use quality::Quality;
pub use report::html;
pub use suite::{CaseResult, SuiteResult, junit, run_suite};
