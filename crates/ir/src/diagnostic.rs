use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use tfport_tensor::TensorError;

use crate::{Phrase, Setting, Wording, phrase};

/// A result whose error is for the user.
pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

/// The first few of `names`, quoted, for a message.
pub fn listed(names: impl IntoIterator<Item = impl fmt::Display>) -> String {
    names.into_iter().take(40).map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

/// The node of the user's model that something came from.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub struct Origin {
    /// The node's name, after the names of the calls that lead to it.
    pub name: Arc<str>,
    /// The node's op type.
    pub op: Arc<str>,
}

impl Origin {
    #[doc(hidden)]
    pub fn new(name: impl Into<Arc<str>>, op: impl Into<Arc<str>>) -> Self {
        Self { name: name.into(), op: op.into() }
    }
}

/// What sort of thing is wrong, for a caller that acts on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file cannot be read or written, or is damaged.
    File,
    /// The model, or the part that the options choose, is unsupported or unsound.
    Model,
    /// The problem may go away once the shapes of the inputs are known.
    NeedsSizes,
    /// The feed is malformed, or the model rejects it.
    Feed,
    /// A run reached the limit on memory or on iterations.
    Limit,
    /// No feed that the model accepts could be made up.
    NoSample,
    /// The target cannot express some feature preprocessing, which a cut keeps out.
    NeedsCut,
    /// The model cannot be converted with these options.
    Conversion,
    /// None of the above, such as a bad argument.
    #[default]
    Other,
}

impl ErrorKind {
    /// Its name in snake case.
    pub fn name(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::Model => "model",
            Self::NeedsSizes => "needs_sizes",
            Self::Feed => "feed",
            Self::Limit => "limit",
            Self::NoSample => "no_sample",
            Self::NeedsCut => "needs_cut",
            Self::Conversion => "conversion",
            Self::Other => "other",
        }
    }
}

/// What is wrong, at which of the user's nodes, and the way out. It may carry further problems.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Diagnostic(Box<Parts>);

#[derive(Debug, Clone, PartialEq, Eq, Default)]
struct Parts {
    kind: ErrorKind,
    message: Phrase,
    node: Option<Origin>,
    from: Option<String>,
    help: Option<Phrase>,
    more: Vec<Diagnostic>,
}

impl Diagnostic {
    #[doc(hidden)]
    pub fn new(message: impl Into<Phrase>) -> Self {
        Self(Box::new(Parts { message: message.into(), ..Parts::default() }))
    }

    /// A failure to read or write `path`.
    #[doc(hidden)]
    pub fn file(path: &std::path::Path, problem: impl fmt::Display) -> Self {
        Self::new(format_args!("{}: {problem}", path.display())).with_kind(ErrorKind::File)
    }

    /// The refusal of an op that needs `what` at import, where only the shapes of a feed can show it.
    #[doc(hidden)]
    pub fn needing_sizes(what: impl fmt::Display) -> Self {
        let shape = Setting::Shape.with(["NAME", "?,128"]);
        let help = phrase!("state the inputs' shapes with {}, or fix a value with {}", shape, Setting::Set);
        Self::new(format_args!("{what} is not known before a run")).with_kind(ErrorKind::NeedsSizes).with_help(help)
    }

    /// What sort of problem this is. If there are several, it is the first one's.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    #[must_use]
    #[doc(hidden)]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Gives the kind of a whole stage, such as loading, to each problem that has none of its own.
    #[must_use]
    #[doc(hidden)]
    pub fn or_kind(mut self, kind: ErrorKind) -> Self {
        if self.0.kind == ErrorKind::Other {
            self.0.kind = kind;
        }
        self.0.more = self.0.more.into_iter().map(|problem| problem.or_kind(kind)).collect();
        self
    }

    /// All of `problems` as one, or `None` if there are none.
    #[doc(hidden)]
    pub fn all(problems: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut problems = problems.into_iter().flat_map(Self::split);
        let mut first = problems.next()?;
        first.0.more = problems.collect();
        Some(first)
    }

    /// Each problem on its own.
    pub fn split(mut self) -> Vec<Self> {
        let more = std::mem::take(&mut self.0.more);
        [self].into_iter().chain(more).collect()
    }

    /// Names the node, unless a more precise one is named already.
    #[must_use]
    #[doc(hidden)]
    pub fn at(mut self, origin: &Origin) -> Self {
        if self.0.node.is_none() && !origin.name.is_empty() {
            self.0.node = Some(origin.clone());
        }
        self
    }

    /// Says which inputs or signature the failing values came from.
    #[must_use]
    #[doc(hidden)]
    pub fn with_from(mut self, from: impl fmt::Display) -> Self {
        self.0.from = Some(from.to_string());
        self
    }

    /// Says what the user can do.
    #[must_use]
    #[doc(hidden)]
    pub fn with_help(mut self, help: impl Into<Phrase>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// Puts `context` before the message.
    #[must_use]
    #[doc(hidden)]
    pub fn context(mut self, context: impl Into<Phrase>) -> Self {
        self.0.message = phrase!("{}: {}", context, self.0.message);
        self
    }

    /// What is wrong. Unlike the whole error when it is displayed, this may hold a model's control characters.
    pub fn message(&self) -> &str {
        self.0.message.as_str()
    }

    /// The node at which it is wrong.
    pub fn node(&self) -> Option<&Origin> {
        self.0.node.as_ref()
    }

    /// The way out.
    pub fn help(&self) -> Option<&str> {
        self.0.help.as_ref().map(Phrase::as_str)
    }

    /// The way out, to build on.
    #[doc(hidden)]
    pub fn remedy(&self) -> Option<&Phrase> {
        self.0.help.as_ref()
    }

    /// With each option that is named as `wording` has it, and not as a Rust program does.
    #[must_use]
    pub fn worded(mut self, wording: Wording) -> Self {
        self.0.message = self.0.message.worded(wording);
        self.0.help = self.0.help.map(|help| help.worded(wording));
        self.0.more = self.0.more.into_iter().map(|problem| problem.worded(wording)).collect();
        self
    }
}

/// Safe for a terminal. Further problems follow, each under its own `error:`.
impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Parts { node, from, more, .. } = &*self.0;
        f.write_str(&printable(self.message()))?;
        let node = node.as_ref().map(|node| format!("{} ({})", node.name, node.op));
        for (title, text) in [("node", node.as_deref()), ("from", from.as_deref()), ("help", self.help())] {
            if let Some(text) = text {
                write!(f, "\n  {title}: {}", printable(text))?;
            }
        }
        more.iter().try_for_each(|problem| write!(f, "\nerror: {problem}"))
    }
}

impl std::error::Error for Diagnostic {}

impl From<TensorError> for Diagnostic {
    fn from(error: TensorError) -> Self {
        Self::new(error)
    }
}

/// `text` with escapes for the characters that would steer a terminal or reorder a line.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(steers) {
        return text.into();
    }
    text.chars().map(|c| if steers(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Returns early with a formatted [`Diagnostic`].
#[macro_export]
macro_rules! bail {
    ($($message:tt)*) => {
        return Err($crate::Diagnostic::new(format_args!($($message)*)).into())
    };
}

/// Returns early with a formatted [`Diagnostic`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($($message)*);
        }
    }};
}
