use std::path::PathBuf;
use std::sync::Arc;

use tfport_ir::{Composite, Dim, bail, ensure};
use tfport_runtime::{Executor, Limits};
use tfport_source::Request;

use crate::Result;

/// Which part of a model to load, and within which limits. Each method but `executor` is a flag of the command
/// line too.
///
/// ```
/// # use tfport_model as tfport;
/// let options = tfport::Options::new().signature("rank").outputs(["score"]).shape("tokens", "batch,128");
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Options {
    #[doc(hidden)]
    pub signature: Option<String>,
    #[doc(hidden)]
    pub tags: Option<Vec<String>>,
    #[doc(hidden)]
    pub inputs: Vec<String>,
    #[doc(hidden)]
    pub outputs: Vec<String>,
    pub(crate) shapes: Vec<(String, String)>,
    #[doc(hidden)]
    pub values: Vec<(String, String)>,
    pub(crate) composites: Vec<Composite>,
    #[doc(hidden)]
    pub parsed: bool,
    #[doc(hidden)]
    pub assets: Option<PathBuf>,
    #[doc(hidden)]
    pub limits: Limits,
    pub(crate) executor: Option<Arc<dyn Executor>>,
}

fn owned<S: Into<String>>(names: impl IntoIterator<Item = S>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}

impl Options {
    /// The default signature, whole.
    pub fn new() -> Self {
        Self::default()
    }

    /// The signature to call. The default is `serving_default`, or the only one.
    pub fn signature(mut self, name: impl Into<String>) -> Self {
        self.signature = Some(name.into());
        self
    }

    /// Calls a trace of the saved object's `__call__`, counted from 0. That is the signature `__call__[index]`.
    pub fn concrete_function(self, index: usize) -> Self {
        self.signature(tfport_parser::concrete_function_name(index))
    }

    /// The tags of the graph, in a SavedModel that has several.
    pub fn tags<S: Into<String>>(mut self, tags: impl IntoIterator<Item = S>) -> Self {
        self.tags = Some(owned(tags));
        self
    }

    /// The inputs, as signature keys or tensor names. `NAME=int64` states the type of an unsupported op's result.
    pub fn inputs<S: Into<String>>(mut self, names: impl IntoIterator<Item = S>) -> Self {
        self.inputs = owned(names);
        self
    }

    /// Adds inputs from a list with commas, in which a name may be followed by its shape: `x:0[1,28],y`.
    pub fn input_list(mut self, list: &str) -> Self {
        for (name, sizes) in split_inputs(list) {
            self.inputs.push(name.into());
            self.shapes.extend(sizes.map(|sizes| (name.into(), sizes.into())));
        }
        self
    }

    /// The outputs, as signature keys or tensor names.
    pub fn outputs<S: Into<String>>(mut self, names: impl IntoIterator<Item = S>) -> Self {
        self.outputs = owned(names);
        self
    }

    /// States or narrows an input's shape, such as `?,128`. No sizes make a scalar, and a word names a size.
    pub fn shape(mut self, input: impl Into<String>, sizes: impl Into<String>) -> Self {
        self.shapes.push((input.into(), sizes.into()));
        self
    }

    /// Fixes an input to a value, which is JSON or a bare string.
    pub fn set(mut self, input: impl Into<String>, value: impl Into<String>) -> Self {
        self.values.push((input.into(), value.into()));
        self
    }

    /// Says that two inputs are one ragged feature, where their use does not show it.
    pub fn ragged(mut self, values: impl Into<String>, splits: impl Into<String>) -> Self {
        self.composites.push(Composite::Ragged { values: values.into(), splits: splits.into() });
        self
    }

    /// Says that three inputs are one sparse feature, where their use does not show it.
    pub fn sparse(mut self, indices: impl Into<String>, values: impl Into<String>, shape: impl Into<String>) -> Self {
        self.composites.push(Composite::Sparse { indices: indices.into(), values: values.into(), shape: shape.into() });
        self
    }

    /// Makes the features that the model parses from Examples its inputs, in place of the serialised Examples.
    pub fn parsed(mut self, parsed: bool) -> Self {
        self.parsed = parsed;
        self
    }

    /// The folder in which vocabulary files are looked up by name.
    pub fn assets(mut self, folder: impl Into<PathBuf>) -> Self {
        self.assets = Some(folder.into());
        self
    }

    /// The most bytes of computed tensors. The default is half of what the process may use.
    pub fn memory_limit(mut self, bytes: usize) -> Self {
        self.limits.memory = bytes;
        self
    }

    /// The most iterations of one loop. The default is 10 million.
    pub fn max_iterations(mut self, iterations: u64) -> Self {
        self.limits.iterations = iterations;
        self
    }

    /// What lends threads to the model's large steps. The default is [`Pool::shared`](tfport_runtime::Pool::shared).
    pub fn executor(mut self, executor: Arc<dyn Executor>) -> Self {
        self.executor = Some(executor);
        self
    }

    /// Whether only a part of the signature was asked for.
    pub(crate) fn picks_outputs_only(&self) -> bool {
        self.inputs.is_empty() && !self.outputs.is_empty()
    }

    #[doc(hidden)]
    pub fn chooses_nothing(&self) -> bool {
        self.signature.is_none()
            && self.inputs.is_empty()
            && self.outputs.is_empty()
            && self.shapes.is_empty()
            && self.values.is_empty()
            && !self.parsed
    }

    /// Whether the user gave a size this name.
    pub(crate) fn names_size(&self, name: &str) -> bool {
        self.shapes.iter().any(|(_, sizes)| split_sizes(sizes).any(|size| size == name))
    }

    pub(crate) fn request(&self) -> Result<Request> {
        let shapes = self.shapes.iter().map(|(input, sizes)| {
            let dims = split_sizes(sizes).map(parse_size).collect::<Result<_>>();
            Ok((input.clone(), dims.map_err(|error| error.context(format_args!("the shape of `{input}`")))?))
        });
        Ok(Request {
            signature: self.signature.clone(),
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
            shapes: shapes.collect::<Result<_>>()?,
            composites: self.composites.clone(),
            parsed: self.parsed,
            fixed: self.values.iter().map(|(input, _)| input.clone()).collect(),
        })
    }
}

/// Splits `a:0[1,28],b` at the commas outside brackets, into names and shapes.
fn split_inputs(list: &str) -> Vec<(&str, Option<&str>)> {
    let mut inside = false;
    let entries = list.split(|c| {
        inside = c == '[' || inside && c != ']';
        c == ',' && !inside
    });
    let entries = entries.map(str::trim).filter(|entry| !entry.is_empty());
    let shaped = |entry| str::strip_suffix(entry, ']')?.rsplit_once('[').map(|(name, sizes)| (name, Some(sizes)));
    entries.map(|entry| shaped(entry).unwrap_or((entry, None))).collect()
}

fn split_sizes(sizes: &str) -> impl Iterator<Item = &str> {
    sizes.trim().trim_matches(['[', ']', '(', ')']).split_terminator(',').map(str::trim)
}

fn parse_size(size: &str) -> Result<Option<Dim>> {
    if matches!(size, "?" | "-1" | "None") {
        return Ok(None);
    }
    if let Ok(number) = size.parse::<i64>() {
        ensure!(number >= 0, "{number} is no size");
        return Ok(Some(Dim::Known(number)));
    }
    if !size.starts_with(char::is_alphabetic) || !size.chars().all(|c| c.is_alphanumeric() || c == '_') {
        bail!("`{size}` is neither a number, a word nor `?`");
    }
    Ok(Some(Dim::named(size)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_inside_a_shape_do_not_split_inputs() {
        assert_eq!(split_inputs("x:0[1,28], y,z[]"), [("x:0", Some("1,28")), ("y", None), ("z", Some(""))]);
    }
}
