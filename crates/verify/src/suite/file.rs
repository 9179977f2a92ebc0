//! The layout of a suite. Users keep these files, so keys may be added but never change their meaning.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Deserializer};
use tfport_feed::Data;
use tfport_ir::ensure;
use tfport_model::{Error, Feed, Options, Result};

use crate::compare::Tolerance;

#[derive(Deserialize)]
pub(super) struct SuiteFile {
    #[serde(flatten)]
    pub loading: Loading,
    rtol: Option<f64>,
    atol: Option<f64>,
    pub cases: Vec<Case>,
    /// Paths count from here.
    #[serde(skip)]
    pub folder: PathBuf,
    #[serde(skip)]
    pub text: String,
    #[serde(flatten)]
    unknown: BTreeMap<String, Data>,
}

/// The model and its flags, for a whole suite or for one case.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize)]
pub(super) struct Loading {
    #[serde(default, deserialize_with = "folder")]
    pub model: Option<PathBuf>,
    signature: Option<String>,
    tags: Option<Vec<String>>,
    inputs: Option<Vec<String>>,
    outputs: Option<Vec<String>>,
    parsed: Option<bool>,
    #[serde(default, deserialize_with = "folder")]
    assets: Option<PathBuf>,
}

#[derive(Deserialize)]
pub(super) struct Case {
    #[serde(default, deserialize_with = "text")]
    pub name: Option<String>,
    #[serde(flatten)]
    pub loading: Loading,
    feed: Option<Data>,
    expect: Option<Data>,
    #[serde(default, alias = "shape")]
    pub shapes: BTreeMap<String, Vec<ExpectedSize>>,
    #[serde(default, deserialize_with = "text")]
    pub error: Option<String>,
    rtol: Option<f64>,
    atol: Option<f64>,
    #[serde(flatten)]
    unknown: BTreeMap<String, Data>,
}

/// Text, even where YAML takes it for a number or a truth value.
fn text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Some(match Data::deserialize(deserializer)? {
        Data::Null => return Ok(None),
        Data::Text(text) => String::from_utf8_lossy(&text).into_owned(),
        Data::Integer(number) => number.to_string(),
        Data::Float(number) => format!("{number:?}"),
        Data::Bool(truth) => truth.to_string(),
        Data::List(_) | Data::Map(_) => return Err(serde::de::Error::custom("expected text")),
    }))
}

/// A path, which may be a version's number. `1.10` and `1.1` are one float, so those need quotes.
fn folder<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<PathBuf>, D::Error> {
    match Data::deserialize(deserializer)? {
        Data::Null => Ok(None),
        Data::Text(text) => Ok(Some(String::from_utf8_lossy(&text).into_owned().into())),
        Data::Integer(version) => Ok(Some(version.to_string().into())),
        _ => Err(serde::de::Error::custom("expected a path: put it in quotes")),
    }
}

/// A number, or `None` for any size.
pub(super) struct ExpectedSize(Option<usize>);

impl<'de> Deserialize<'de> for ExpectedSize {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Some(size) = text(deserializer)? else { return Ok(Self(None)) };
        let is_name = size.starts_with(char::is_alphabetic) && size.chars().all(|c| c.is_alphanumeric() || c == '_');
        if is_name || matches!(&*size, "?" | "-1" | "*" | "_") {
            return Ok(Self(None));
        }
        let number = size.trim().trim_end_matches(".0").parse();
        let mistake =
            |_| serde::de::Error::custom(format_args!("{size:?} is no size: write a number, or \"?\" for any"));
        number.map(|size| Self(Some(size))).map_err(mistake)
    }
}

impl ExpectedSize {
    pub fn admits(&self, size: usize) -> bool {
        self.0.is_none_or(|wanted| wanted == size)
    }
}

impl fmt::Display for ExpectedSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(size) = self.0 { size.fmt(f) } else { f.write_str("?") }
    }
}

impl SuiteFile {
    pub fn read(path: &Path) -> Result<Self> {
        let text = tfport_files::read_text(path)?;
        let parse = || {
            let suite: Self = tfport_files::yaml::parse(&text)?;
            // A misspelt `expect` or `atol` would weaken a test without a word.
            let unknown =
                suite.unknown.keys().chain(suite.cases.iter().flat_map(|case| case.unknown.keys())).join("`, `");
            ensure!(unknown.is_empty(), "a suite has no key `{unknown}`");
            ensure!(!suite.cases.is_empty(), "the suite has no cases");
            Ok(Self { folder: path.parent().unwrap_or(Path::new("")).into(), text, ..suite })
        };
        parse().map_err(|error: Error| error.context(path.display()))
    }

    pub fn tolerance(&self, case: &Case) -> Tolerance {
        Tolerance::stated(case.rtol.or(self.rtol), case.atol.or(self.atol))
    }
}

impl Loading {
    pub fn or(&self, suite: &Self) -> Self {
        let (own, suite) = (self.clone(), suite.clone());
        Self {
            model: own.model.or(suite.model),
            signature: own.signature.or(suite.signature),
            tags: own.tags.or(suite.tags),
            inputs: own.inputs.or(suite.inputs),
            outputs: own.outputs.or(suite.outputs),
            parsed: own.parsed.or(suite.parsed),
            assets: own.assets.or(suite.assets),
        }
    }

    pub fn options(&self, folder: &Path) -> Options {
        let options = Options::new().inputs(self.inputs.iter().flatten()).outputs(self.outputs.iter().flatten());
        let options = options.parsed(self.parsed == Some(true));
        let options = self.tags.iter().fold(self.signature.iter().fold(options, Options::signature), Options::tags);
        self.assets.iter().map(|assets| folder.join(assets)).fold(options, Options::assets)
    }
}

impl Case {
    pub fn feed(&self, folder: &Path) -> Result<Feed> {
        Ok(self.feed.as_ref().map(|feed| tensors(feed, folder)).transpose()?.unwrap_or_default())
    }

    pub fn expected(&self, folder: &Path) -> Result<Option<Feed>> {
        self.expect.as_ref().map(|expect| tensors(expect, folder)).transpose()
    }

    pub fn feed_file(&self, folder: &Path) -> Option<PathBuf> {
        file(self.feed.as_ref()?, folder).map(|path| Feed::file_of(&path))
    }

    /// Fails if part of the case could never fail.
    pub fn check_can_fail(&self, tolerance: Tolerance) -> Result<()> {
        let Tolerance { rtol, atol, .. } = tolerance;
        ensure!((0.0..1.0).contains(&rtol), "`rtol` is {rtol}, and must be at least 0 and below 1");
        ensure!((0.0..f64::INFINITY).contains(&atol), "`atol` is {atol}, and must be finite and at least 0");
        let Some(error) = &self.error else { return Ok(()) };
        ensure!(error.trim().chars().nth(1).is_some(), "`error` is {error:?}, which any error may contain");
        ensure!(
            self.expect.is_none() && self.shapes.is_empty(),
            "with `error`, `expect` and `shapes` are never checked"
        );
        Ok(())
    }

    /// The file of the expected outputs, unless they stand in the suite.
    pub fn expected_file(&self, folder: &Path) -> Option<PathBuf> {
        file(self.expect.as_ref()?, folder)
    }
}

fn file(data: &Data, folder: &Path) -> Option<PathBuf> {
    if let Data::Text(name) = data { Some(folder.join(&*String::from_utf8_lossy(name))) } else { None }
}

fn tensors(data: &Data, folder: &Path) -> Result<Feed> {
    file(data, folder).map_or_else(|| Feed::from_value(data.clone()), Feed::read)
}
