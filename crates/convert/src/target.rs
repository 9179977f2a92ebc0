//! The kinds of converted model, and how much of a model each takes.

use std::fmt;

use serde::{Deserialize, Serialize};
use tfport_ir::{Setting, Wording};
use tfport_model::{Error, Model};

use crate::{ANY_NAME, Destination, TritonEngine, TritonOptions, rehearse};

/// What a model can be converted to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Target {
    /// An ONNX file, on its own or in a Triton repository.
    Onnx,
    /// Native ranking expressions in a Vespa rank profile.
    Vespa,
    /// A Triton repository in which tfport's own backend runs the model, or its preprocessing.
    Triton,
}

impl Target {
    #[doc(hidden)]
    pub const ALL: &[Self] = &[Self::Onnx, Self::Vespa];
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Destination::from(*self).name())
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
    if target == Target::Triton {
        let driver = TritonOptions::new(ANY_NAME).engine(TritonEngine::Tfport);
        return rehearse(model, &driver).map_or_else(Verdict::Blocked, |()| Verdict::Whole);
    }
    let with_cut = |cut| rehearse(model, &*Destination::from(target).default_driver(cut));
    match with_cut(false) {
        Ok(()) => Verdict::Whole,
        Err(problems) => with_cut(true).map_or_else(Verdict::Blocked, |()| Verdict::NeedsCut(problems)),
    }
}
