//! Packages in Vespa's own Java code. `cargo xtask vespa-tests` resolves its jars and runs these.

mod fixtures;
#[path = "../random/generator.rs"]
mod generator;
mod models;
#[path = "../random/primitives.rs"]
mod primitives;
mod random;
