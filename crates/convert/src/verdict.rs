//! Whether a model converts, from each emitter's own statement of what it cannot express.

use std::fmt;

use serde::Serialize;
use tfport_ir::{ErrorKind, Setting, Wording};
use tfport_model::cut::frontier;
use tfport_model::{Error, Model, Result};

use crate::vespa::vespa_verdict;
use crate::{OnnxOptions, TritonOptions, VespaOptions, onnx_graph};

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

impl Verdict {
    /// The verdict as reports word it.
    pub fn summary(&self, wording: Wording) -> String {
        match self {
            Self::Whole => "whole".into(),
            Self::NeedsCut(_) => format!("needs {}", wording(&Setting::Cut.with([]))),
            Self::Blocked(_) => "blocked".into(),
        }
    }

    /// Why the target does not take the whole model.
    pub fn reasons(&self) -> Option<&Error> {
        match self {
            Self::Whole => None,
            Self::NeedsCut(reasons) | Self::Blocked(reasons) => Some(reasons),
        }
    }
}

/// Whether the model converts with the target's default options. Nothing is written, and no weight is read.
pub fn verdict(model: &Model, target: Target) -> Verdict {
    find_verdict(model, target).unwrap_or_else(|reasons| Verdict::Blocked(reasons.or_kind(ErrorKind::Conversion)))
}

fn find_verdict(model: &Model, target: Target) -> Result<Verdict> {
    match target {
        Target::Vespa => vespa_verdict(model),
        Target::Onnx => {
            let options = tfport_onnx::Options::default();
            let graph = onnx_graph(model, &options)?;
            let refused = tfport_onnx::unsupported(&graph, &options);
            let Some(problems) = Error::all(refused.iter().map(|(_, problem)| problem.clone())) else {
                return tfport_onnx::unsupported_ports(&graph).map_or(Ok(Verdict::Whole), Err);
            };
            frontier(&graph, &refused).map(|_| Verdict::NeedsCut(problems))
        }
    }
}

/// A conversion to rehearse.
#[derive(Clone)]
pub enum Planned {
    Default(Target),
    Onnx(OnnxOptions),
    Triton(TritonOptions),
    Vespa(VespaOptions),
}

impl fmt::Debug for Planned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Default(Target::Onnx) | Self::Onnx(_) => "onnx",
            Self::Triton(_) => "triton",
            Self::Default(Target::Vespa) | Self::Vespa(_) => "vespa",
        })
    }
}

/// Runs the conversion's own code, so that the two cannot disagree.
pub fn rehearse(model: &Model, planned: &Planned, cut: bool) -> Result<crate::Conversion> {
    // Never made: it stands for an output that is not there yet.
    let folder = std::env::temp_dir().join(format!("tfport-check-{}", std::process::id()));
    match planned {
        Planned::Default(Target::Onnx) => rehearse(model, &Planned::Onnx(OnnxOptions::new().cut(cut)), cut),
        Planned::Default(Target::Vespa) => {
            crate::to_vespa(model, &folder, &VespaOptions::new("model", "model").cut(cut))
        }
        Planned::Onnx(options) => crate::to_onnx(model, folder.join("model.onnx"), options),
        Planned::Triton(options) => crate::to_triton(model, &folder, options),
        Planned::Vespa(options) => crate::to_vespa(model, &folder, options),
    }
}
