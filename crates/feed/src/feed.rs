use std::path::{Path, PathBuf};

use bytes::Bytes;
use indexmap::IndexMap;
use itertools::Itertools;
use tfport_ir::{Diagnostic, Dim, ErrorKind, Result, bail, ensure};
use tfport_tensor::{DType, Tensor};

use crate::format::extension;
use crate::{Column, Data, npy, npz, parts, request, tfrecord, typed};

/// The name of a value that its file does not name. It goes to the model's only input.
pub const UNNAMED: &str = "";

/// The values for one run of a model, by input name.
///
/// ```
/// use tfport_feed::Feed;
/// use tfport_tensor::{DType, Tensor};
///
/// let mut feed = Feed::from_json(r#"{"instances": [{"user": 7}, {"user": 9}]}"#)?;
/// feed.insert("age", Tensor::vector(vec![31f32, 45.0]));
/// assert_eq!(feed.tensor("user", DType::I64)?, Tensor::vector(vec![7i64, 9]));
/// # Ok::<(), tfport_ir::Diagnostic>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Feed {
    pub(crate) entries: IndexMap<String, Entry>,
    pub(crate) signature_name: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Entry {
    Typed(Tensor),
    Untyped(Data),
    /// A list with one item per example.
    Examples(Data),
    /// The values from several files or requests, in order.
    Parts(Vec<Entry>),
}

impl Entry {
    pub fn tensor(&self, dtype: DType, expected: Option<&[Dim]>) -> Result<Tensor> {
        match self {
            Self::Typed(tensor) => typed::convert(tensor, dtype),
            // A scalar input has no batch axis, so each example repeats it.
            Self::Examples(Data::List(items))
                if expected == Some(&[]) && !items.is_empty() && items.iter().all_equal() =>
            {
                typed::from_data(&items[0], dtype, expected)
            }
            Self::Untyped(data) | Self::Examples(data) => typed::from_data(data, dtype, expected),
            Self::Parts(parts) => parts::join(&parts::typed(parts, dtype, expected)?),
        }
    }

    /// The value of each example.
    fn rows(&self) -> Result<Vec<Data>> {
        match self {
            Self::Typed(tensor) => Column::of_tensor(tensor).to_data(),
            Self::Untyped(Data::List(items)) | Self::Examples(Data::List(items)) => Ok(items.clone()),
            Self::Untyped(single) | Self::Examples(single) => Ok(vec![single.clone()]),
            Self::Parts(parts) => parts.iter().map(Self::rows).flatten_ok().collect(),
        }
    }

    pub fn column(&self, dtype: DType) -> Result<Column> {
        match self {
            Self::Typed(tensor) => Column::of_tensor(tensor).converted(dtype),
            _ => Column::of_data(&self.rows()?, dtype),
        }
    }
}

impl Feed {
    /// No values yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a feed file of any format, or one NumPy array given as `NAME=x.npy`.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let (name, path) = name_and_file(path.as_ref());
        Self::parse(tfport_files::read(path)?.into(), &extension(path), name)
            .map_err(|error| error.context(path.display()).or_kind(ErrorKind::Feed))
    }

    /// Reads several files as one feed. A file either gives further inputs, or further examples for the same inputs as
    /// an earlier one.
    pub fn read_all(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        let files = paths.into_iter().map(|path| Ok((path.as_ref().to_owned(), Self::read(path)?)));
        Self::join(files.collect::<Result<_>>()?)
    }

    /// As [`Feed::read_all`], for files that have been read.
    #[doc(hidden)]
    pub fn join(files: Vec<(PathBuf, Self)>) -> Result<Self> {
        let mut all = parts::Joiner::default();
        for (path, feed) in files {
            all.add(feed).map_err(|error| error.context(path.display()).or_kind(ErrorKind::Feed))?;
        }
        Ok(all.finish())
    }

    /// As [`Feed::read`], for the content of a file that ends in `extension`.
    #[doc(hidden)]
    pub fn from_content(content: Vec<u8>, extension: &str) -> Result<Self> {
        Self::parse(content.into(), extension, UNNAMED).map_err(|error| error.or_kind(ErrorKind::Feed))
    }

    /// The value that each example has for `name`.
    #[doc(hidden)]
    pub fn rows_of(&self, name: &str) -> Result<Vec<Data>> {
        let Some(entry) = self.entries.get(name) else { bail!("the feed has no `{name}`") };
        entry.rows()
    }

    /// Drops a value that is not for the model.
    #[doc(hidden)]
    pub fn remove(&mut self, name: &str) {
        self.entries.shift_remove(name);
    }

    /// Sets a value that gets its type from its input.
    #[doc(hidden)]
    pub fn insert_data(&mut self, name: impl Into<String>, data: Data) {
        self.entries.insert(name.into(), Entry::Untyped(data));
    }

    /// The file that [`Feed::read`] would read.
    #[doc(hidden)]
    pub fn file_of(path: &Path) -> PathBuf {
        name_and_file(path).1.to_owned()
    }

    /// The content decides among the binary formats, and the extension among the text ones.
    fn parse(bytes: Bytes, extension: &str, name: &str) -> Result<Self> {
        if bytes.starts_with(npy::MAGIC) {
            return Ok(Self::from_iter([(name, npy::read(bytes)?)]));
        }
        ensure!(name == UNNAMED && extension != "npy", "this is not a NumPy .npy file");
        if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"PK\x05\x06") || extension == "npz" {
            return npz::read(&bytes);
        }
        if tfport_files::tfrecord::starts(&bytes) || extension.starts_with("tfrec") {
            return tfrecord::read(bytes);
        }
        if bytes.starts_with(b"\x1f\x8b") {
            return Err(Diagnostic::new("the file is compressed with gzip").with_help("unpack it first"));
        }
        let text = tfport_files::text(&bytes).map_err(|error| unknown_format().context(error.message()))?;
        ensure!(!text.trim().is_empty(), "the file is empty");
        match extension {
            "json" => Self::from_json(&text).or_else(|error| Self::from_json_lines(&text).map_err(|_| error)),
            "jsonl" | "ndjson" => Self::from_json_lines(&text),
            "yaml" | "yml" => Self::from_value(Data::from_yaml(&text)?),
            _ => Self::from_json(&text)
                .or_else(|_| Self::from_json_lines(&text))
                .or_else(|_| Self::from_value(Data::from_yaml(&text)?))
                .map_err(|_| unknown_format()),
        }
    }

    /// Parses plain JSON, or a request to TF Serving's REST interface.
    pub fn from_json(text: &str) -> Result<Self> {
        Data::from_json(text).and_then(Self::from_value).map_err(|error| error.or_kind(ErrorKind::Feed))
    }

    fn from_json_lines(text: &str) -> Result<Self> {
        let lines = (1..).zip(text.split('\n').flat_map(|line| line.trim_end_matches('\r').split('\r')));
        let mut columns = request::Columns::default();
        for (number, line) in lines.filter(|(_, line)| !line.trim().is_empty()) {
            let added = Data::from_json(line).and_then(|example| columns.push(example));
            added.map_err(|error| error.context(format_args!("line {number}")))?;
        }
        Ok(columns.into())
    }

    /// A feed that is part of another JSON or YAML document.
    #[doc(hidden)]
    pub fn from_value(value: Data) -> Result<Self> {
        request::read(value)
    }

    /// Sets the value of an input.
    pub fn insert(&mut self, name: impl Into<String>, tensor: Tensor) {
        self.entries.insert(name.into(), Entry::Typed(tensor));
    }

    /// Adds the values of `other`, which replace those of the same name.
    pub fn merge(&mut self, other: Self) {
        self.entries.extend(other.entries);
        self.signature_name = other.signature_name.or(self.signature_name.take());
    }

    /// The names that have a value, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// The value of `name`, as `dtype`.
    pub fn tensor(&self, name: &str, dtype: DType) -> Result<Tensor> {
        let Some(entry) = self.entries.get(name) else {
            bail!("there is no value for `{name}`");
        };
        entry.tensor(dtype, None).map_err(|error| error.context(format_args!("`{name}` must be {dtype}")))
    }

    /// The signature that a TF Serving request asks for.
    pub fn signature_name(&self) -> Option<&str> {
        self.signature_name.as_deref()
    }
}

impl<S: Into<String>> FromIterator<(S, Tensor)> for Feed {
    fn from_iter<I: IntoIterator<Item = (S, Tensor)>>(tensors: I) -> Self {
        let mut feed = Self::new();
        tensors.into_iter().for_each(|(name, tensor)| feed.insert(name, tensor));
        feed
    }
}

fn unknown_format() -> Diagnostic {
    Diagnostic::new("this is not a feed").with_help(
        "feeds are .npz, NAME=x.npy, JSON, JSON Lines, YAML or TFRecord; the command also streams Parquet, Arrow, \
         .csv and .tsv",
    )
}

/// The parts of `NAME=x.npy`, unless a file has that name.
fn name_and_file(path: &Path) -> (&str, &Path) {
    let named = path.to_str().and_then(|text| text.split_once('=')).filter(|_| !path.exists());
    named.map_or((UNNAMED, path), |(name, file)| (name, Path::new(file)))
}
