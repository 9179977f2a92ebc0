//! One side of a `diff`: a model in tfport's runtime, or a converted one in its engine.

use std::path::Path;

use itertools::Itertools;
use tfport_convert::Manifest;
use tfport_logs::{Answer, Answers, Cuts, Group, Traffic, Wants};
use tfport_model::{Error, Feed, Model, Outputs, Result};
use tfport_tensor::Tensor;

use crate::compare::{Tolerance, compare};
use crate::conversion::{self, Converted};

/// How many rows of a converted model's first batch are run again without the others.
const TRIAL_ROWS: usize = 4;

pub enum Contender {
    Model(Model),
    Converted(Box<InEngine>),
}

/// A converted model that its engine has loaded.
pub struct InEngine {
    engine: Box<dyn Converted>,
    manifest: Option<Manifest>,
    pub(crate) outputs: Vec<String>,
    has_had_trial: bool,
}

impl Contender {
    /// Whether this is a manifest or an ONNX file.
    pub fn is_converted(path: &Path) -> bool {
        tfport_files::has_extension(path, "onnx")
            || tfport_files::has_extension(path, "json") && Manifest::read(path).is_ok()
    }

    /// `other` is the model that it is compared with, which names the ports of an ONNX file without a manifest.
    pub fn converted(path: &Path, other: Option<&Model>, onnxruntime: Option<&Path>) -> Result<Self> {
        let manifest = conversion::manifest_of(path)?;
        let outputs = match &manifest {
            Some(manifest) => manifest.document().outputs.keys().cloned().collect(),
            None => other.iter().flat_map(|model| model.output_names()).map(Into::into).collect(),
        };
        let engine = conversion::open(other, path, onnxruntime)?;
        Ok(Self::Converted(InEngine { engine, manifest, outputs, has_had_trial: false }.into()))
    }

    pub fn model(&self) -> Option<&Model> {
        match self {
            Self::Model(model) => Some(model),
            Self::Converted(_) => None,
        }
    }

    pub(crate) fn output_names(&self) -> Vec<&str> {
        match self {
            Self::Model(model) => model.output_names(),
            Self::Converted(converted) => converted.outputs.iter().map(String::as_str).collect(),
        }
    }

    /// The inputs that it needs, and those that it takes but does not read. A bare ONNX file does not say.
    pub(crate) fn input_names(&self) -> Option<[Vec<&str>; 2]> {
        match self {
            Self::Model(model) => {
                let names = model.inputs().iter().map(|port| port.name());
                Some(<[_; 2]>::from(names.partition::<Vec<_>, _>(|name| model.needs_input(name))))
            }
            Self::Converted(converted) => {
                let source = &converted.manifest.as_ref()?.document().source;
                Some([
                    source.inputs.keys().map(String::as_str).collect(),
                    source.ignored.iter().map(String::as_str).collect(),
                ])
            }
        }
    }

    /// What the old and the new side want of a log.
    pub(crate) fn wants(sides: [&Self; 2], traffic: &Traffic) -> Result<[Wants; 2]> {
        let of_models = sides.map(|side| side.model().map(|model| Wants::for_traffic(model, traffic)));
        let of_side = |side: usize| {
            let Self::Converted(converted) = sides[side] else {
                return Ok(of_models[side].clone().expect("it is a model"));
            };
            match (&converted.manifest, &of_models[1 - side]) {
                (Some(manifest), other) => Ok(other.iter().fold(Wants::of_manifest(manifest)?, Wants::informed_by)),
                (None, other) => other.clone().ok_or_else(|| Error::new("an ONNX file needs its manifest here")),
            }
        };
        Ok([of_side(0)?, of_side(1)?])
    }
}

impl InEngine {
    /// `is_cut` says that these rows are only a part of the log.
    pub(crate) fn score(&mut self, wants: &Wants, groups: &[Group], is_cut: bool) -> Result<Answers> {
        let names = self.outputs.iter().map(String::as_str).collect_vec();
        let feeds = groups.iter().map(|group| group.feed.clone()).collect_vec();
        let outputs = self.engine.run_all(&feeds, &names)?;
        let is_vespa = self.manifest.as_ref().is_some_and(Manifest::takes_examples);
        if is_cut
            && !is_vespa
            && matches!(wants.cuts, Cuts::Anywhere)
            && !std::mem::replace(&mut self.has_had_trial, true)
        {
            self.check_keeps_rows_apart(wants, &feeds[0], &outputs[0])?;
        }
        Answer::gather(wants, groups, &outputs)
    }

    /// tfport cannot prove this of an ONNX file, so it tries.
    fn check_keeps_rows_apart(&mut self, wants: &Wants, feed: &Feed, outputs: &Outputs) -> Result<()> {
        let Some(few) = wants.first_rows(feed, TRIAL_ROWS)? else { return Ok(()) };
        let alone = self.engine.run(&few, &outputs.iter().map(|(name, _)| name).collect_vec())?;
        for ((name, alone), (_, among_others)) in alone.iter().zip(outputs.iter()) {
            let start = |all: &Tensor| if all.len() > alone.len() { all.window(0, alone.shape()) } else { all.clone() };
            if compare(alone, &start(among_others), Tolerance::default().magnified(10.0)).difference.is_some() {
                return Err(Error::new(format_args!("output `{name}` depends on the other rows of its batch"))
                    .with_help(
                        "compare it with the model that it was converted from, or on a feed that is one batch",
                    ));
            }
        }
        Ok(())
    }
}
