//! The public core types and plans, from outside.

mod embeddings;
mod facts;
mod formulas;
mod plans;
mod ragged;
mod ranges;
mod table;

use tfport_runtime::Tensor;

fn longs(values: &[i64]) -> Tensor {
    Tensor::vector(values.to_vec())
}

#[track_caller]
fn assert_fails<T>(result: Result<T, impl std::fmt::Display>, expected: &str) {
    let Err(error) = result else { panic!("expected an error with {expected:?}") };
    assert!(error.to_string().contains(expected), "{error}");
}
