//! Whether a model converts, from each emitter's own statement of what it cannot express.

use std::fmt;

use serde::Serialize;

use crate::cut::frontier;
use crate::{Error, Model, Result};

/// What a model can be converted to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Target {
    /// An ONNX file, on its own or in a Triton repository.
    Onnx,
    /// Native ranking expressions in a Vespa rank profile.
    Vespa,
}

impl Target {
    #[doc(hidden)]
    pub const ALL: &[Self] = &[Self::Onnx, Self::Vespa];
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Onnx => "onnx",
            Self::Vespa => "vespa",
        })
    }
}

/// How much of a model a target takes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Verdict {
    /// All of it.
    Whole,
    /// All but this feature preprocessing, which a cut keeps out.
    NeedsCut(Error),
    /// None of it, because of this.
    Blocked(Error),
}

impl Model {
    /// Whether the model converts with the target's default options. Nothing is written, and no weight is read.
    pub fn verdict(&self, target: Target) -> Verdict {
        self.find_verdict(target).unwrap_or_else(Verdict::Blocked)
    }

    fn find_verdict(&self, target: Target) -> Result<Verdict> {
        match target {
            Target::Vespa => self.vespa_verdict(),
            Target::Onnx => {
                let options = tfport_onnx::Options::default();
                let graph = self.onnx_graph(&options)?;
                let refused = tfport_onnx::unsupported(&graph, &options);
                let Some(problems) = Error::all(refused.iter().map(|(_, problem)| problem.clone())) else {
                    return tfport_onnx::unsupported_ports(&graph).map_or(Ok(Verdict::Whole), Err);
                };
                frontier(&graph, &refused).map(|_| Verdict::NeedsCut(problems))
            }
        }
    }
}
