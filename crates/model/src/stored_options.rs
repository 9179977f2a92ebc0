//! The options that choose a part of a model, as JSON. What belongs to one machine is left out.

use serde::{Deserialize, Serialize};
use tfport_ir::{Composite, bail};

use crate::{Options, Result};

/// The keys are the command line's flags.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StoredOptions {
    signature: Option<String>,
    tags: Option<Vec<String>>,
    inputs: Vec<String>,
    outputs: Vec<String>,
    shape: Vec<(String, String)>,
    set: Vec<(String, String)>,
    /// The two parts of each ragged feature, and the three of each sparse one.
    features: Vec<Vec<String>>,
    parsed: bool,
    max_iterations: Option<u64>,
}

impl Options {
    #[doc(hidden)]
    pub fn stored(&self) -> StoredOptions {
        let Self {
            signature,
            tags,
            inputs,
            outputs,
            shapes,
            values,
            composites,
            parsed,
            limits,
            assets: _,
            executor: _,
        } = self.clone();
        let parts = |feature| match feature {
            Composite::Ragged { values, splits } => vec![values, splits],
            Composite::Sparse { indices, values, shape } => vec![indices, values, shape],
        };
        StoredOptions {
            signature,
            tags,
            inputs,
            outputs,
            shape: shapes,
            set: values,
            features: composites.into_iter().map(parts).collect(),
            parsed,
            max_iterations: Some(limits.iterations),
        }
    }
}

impl StoredOptions {
    pub fn restore(&self) -> Result<Options> {
        let Self { signature, tags, inputs, outputs, shape, set, features, parsed, max_iterations } = self.clone();
        let mut options =
            Options { signature, tags, inputs, outputs, shapes: shape, values: set, parsed, ..Options::new() };
        for parts in features {
            options = match &parts[..] {
                [values, splits] => options.ragged(values, splits),
                [indices, values, shape] => options.sparse(indices, values, shape),
                _ => bail!("a feature has two parts or three, not {}", parts.len()),
            };
        }
        Ok(max_iterations.into_iter().fold(options, Options::max_iterations))
    }
}
