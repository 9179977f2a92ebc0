//! Text that names the user's options by typed values, so that each front end can word them as its user writes them.

use std::fmt;
use std::ops::Range;

use itertools::Itertools;

/// An option that an error may point to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Setting {
    Signature,
    Tags,
    Inputs,
    Outputs,
    Shape,
    Set,
    Parsed,
    Assets,
    MemoryLimit,
    MaxIterations,
    Cut,
    Opset,
    OpsLibrary,
    TritonEngine,
    ProfileName,
    Schema,
    Bind,
    Precompute,
    Engine,
    OriginalModel,
    OriginalAssets,
}

/// What a setting is called.
struct Names {
    short: &'static str,
    rust: &'static str,
}

impl Setting {
    /// Its name in snake case, from which flags and keywords are made.
    pub fn name(self) -> &'static str {
        self.names().short
    }

    /// This setting with an example: a value, or a key and its value.
    pub fn with<const N: usize>(self, example: [&str; N]) -> Mention {
        Mention { setting: self, example: example.map(Into::into).into() }
    }

    fn names(self) -> Names {
        let names = |short, rust| Names { short, rust };
        match self {
            Self::Signature => names("signature", "Options::signature"),
            Self::Tags => names("tags", "Options::tags"),
            Self::Inputs => names("inputs", "Options::inputs"),
            Self::Outputs => names("outputs", "Options::outputs"),
            Self::Shape => names("shape", "Options::shape"),
            Self::Set => names("set", "Options::set"),
            Self::Parsed => names("parsed", "Options::parsed"),
            Self::Assets => names("assets", "Options::assets"),
            Self::MemoryLimit => names("memory_limit", "Options::memory_limit"),
            Self::MaxIterations => names("max_iterations", "Options::max_iterations"),
            // The options of each target have one.
            Self::Cut => names("cut", "cut(true)"),
            Self::Opset => names("opset", "OnnxOptions::opset"),
            Self::OpsLibrary => names("ops_library", "OnnxOptions::ops_library"),
            Self::TritonEngine => names("engine", "TritonOptions::engine"),
            Self::ProfileName => names("name", "name"),
            Self::Schema => names("schema", "VespaOptions::new"),
            Self::Bind => names("bind", "VespaOptions::bind"),
            Self::Precompute => names("precompute", "VespaOptions::precompute"),
            Self::Engine => names("engine", "VespaOptions::onnx_engine"),
            Self::OriginalModel => names("model", "Manifest::with_original"),
            Self::OriginalAssets => names("assets", "Manifest::with_assets"),
        }
    }
}

/// A setting, where an error names it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mention {
    /// Which one.
    pub setting: Setting,
    /// What to give it: nothing in particular, a value, or a key and its value.
    pub example: Vec<String>,
}

/// How a front end's user writes a setting.
pub type Wording = fn(&Mention) -> String;

impl Mention {
    /// As a command line has it, such as `--shape ids=?,128`. The errors that suites expect are worded so too.
    pub fn as_flag(&self) -> String {
        let flag = format!("--{}", self.setting.name().replace('_', "-"));
        if self.example.is_empty() { flag } else { format!("{flag} {}", self.example.join("=")) }
    }

    fn as_rust(&self) -> String {
        let method = self.setting.names().rust;
        let arguments = self.example.iter().map(|argument| format!("{argument:?}")).join(", ");
        match self.setting {
            _ if arguments.is_empty() => format!("`{method}`"),
            Setting::Engine => format!("`{method}(true)`"),
            Setting::TritonEngine => format!("`{method}`, set to {}", self.example.join(", ")),
            Setting::Inputs => format!("`{method}([{arguments}])`"),
            _ => format!("`{method}({arguments})`"),
        }
    }
}

/// A message or a remedy. [`phrase!`](crate::phrase) makes one that names settings.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Phrase {
    /// With the settings as a Rust program has them.
    text: String,
    /// Where each stands in the text. A model's own text is never searched for them.
    mentions: Vec<(Range<usize>, Mention)>,
}

impl Phrase {
    /// `template`, with one of `parts` for each `{}`.
    pub fn fill<const N: usize>(template: &'static str, parts: [Self; N]) -> Self {
        let mut whole = Self::default();
        for piece in template.split("{}").map(Self::from).interleave(parts) {
            let shift = whole.text.len();
            let shifted = |(span, mention): (Range<usize>, Mention)| (span.start + shift..span.end + shift, mention);
            whole.mentions.extend(piece.mentions.into_iter().map(shifted));
            whole.text += &piece.text;
        }
        whole
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    pub(crate) fn worded(self, wording: Wording) -> Self {
        let mut text = self.text;
        for (span, mention) in self.mentions.into_iter().rev() {
            text.replace_range(span, &wording(&mention));
        }
        Self { text, mentions: Vec::new() }
    }
}

/// Neither a setting nor a phrase is `Display`, so none can be flattened into a string by mistake.
impl<T: fmt::Display> From<T> for Phrase {
    fn from(text: T) -> Self {
        Self { text: text.to_string(), mentions: Vec::new() }
    }
}

impl From<Mention> for Phrase {
    fn from(mention: Mention) -> Self {
        let text = mention.as_rust();
        Self { mentions: vec![(0..text.len(), mention)], text }
    }
}

impl From<Setting> for Phrase {
    fn from(setting: Setting) -> Self {
        setting.with([]).into()
    }
}

/// Makes a [`Phrase`] as `format!` makes a string. Each `{}` takes text, a [`Setting`], a [`Mention`] or a phrase.
#[macro_export]
macro_rules! phrase {
    ($template:literal $(, $part:expr)* $(,)?) => {{
        // Makes the compiler count the holes.
        let _ = format_args!(concat!($template) $(, stringify!($part))*);
        $crate::Phrase::fill($template, [$($part.into()),*])
    }};
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Diagnostic, ErrorKind};

    #[test]
    fn settings_are_worded_and_a_models_text_is_not() {
        let problem = Diagnostic::new(phrase!("{} is low", Setting::MemoryLimit))
            .context("é `Options::shape`")
            .with_help(phrase!("give {} or {}", Setting::Shape.with(["x", "?,2"]), Setting::Set));
        assert_eq!(problem.help(), Some(r#"give `Options::shape("x", "?,2")` or `Options::set`"#));

        let both = Diagnostic::all([problem.clone(), problem]).unwrap();
        for problem in both.worded(Mention::as_flag).split() {
            assert_eq!(problem.message(), "é `Options::shape`: --memory-limit is low");
            assert_eq!(problem.help(), Some("give --shape x=?,2 or --set"));
        }
    }

    #[test]
    fn a_stage_gives_its_kind_only_to_problems_that_have_none() {
        let both = Diagnostic::all([Diagnostic::needing_sizes("a rank"), Diagnostic::new("no such op")]).unwrap();
        let kinds = both.or_kind(ErrorKind::Model).split().iter().map(Diagnostic::kind).collect_vec();
        assert_eq!(kinds, [ErrorKind::NeedsSizes, ErrorKind::Model]);
    }
}
