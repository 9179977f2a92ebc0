//! The files that a user gives, as one log or as one feed.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use itertools::Itertools;
use tfport_feed::{Data, Feed};
use tfport_ir::{Diagnostic, ErrorKind, Result};

use crate::batch::Batch;
use crate::cells::Cells;
use crate::files::{Found, Partition, find};
use crate::read::{Chunk, Chunks, Content, Format, Opened, Request, is_stdin};

/// What `--feed` names.
pub enum Traffic {
    /// Tensors for one run, which are read whole.
    Feed(Feed),
    /// Rows, which are streamed.
    Log(Log),
}

/// Rows in files, which can be read once.
pub struct Log {
    files: Vec<LogFile>,
    content: Content,
}

struct LogFile {
    found: Found,
    format: Format,
    columns: Vec<String>,
    /// Of a file that is no stream.
    length: Option<u64>,
    /// A stream cannot be opened again. Other files are, so that a log of many needs few descriptors.
    stream: Option<Opened>,
}

/// A chunk, and where it is from.
pub(crate) struct Piece {
    pub chunk: Chunk,
    /// How many bytes of the log lie before its end.
    pub position: u64,
    file: Arc<Found>,
    format: Format,
}

impl LogFile {
    fn open(found: Found, content: Content) -> Result<Self> {
        let length = found.path.metadata().ok().filter(|about| about.is_file()).map(|about| about.len());
        // `NAME=x.npy`.
        if !is_stdin(&found.path) && Feed::file_of(&found.path) != found.path {
            return Ok(Self { found, format: Format::Feed, columns: Vec::new(), length, stream: None });
        }
        let mut opened = Opened::new(&found, content)?;
        let mut columns = opened.columns().map_err(|error| error.context(found.path.display()))?;
        columns.extend(found.partition.iter().map(|partition| partition.column.clone()));
        Ok(Self { found, format: opened.format, columns, length, stream: length.is_none().then_some(opened) })
    }

    fn reopen(&mut self, content: Content) -> Result<Opened> {
        self.stream.take().map_or_else(|| Opened::new(&self.found, content), Ok)
    }

    fn into_feed(mut self) -> Result<(PathBuf, Feed)> {
        let path = self.found.path.clone();
        if self.stream.is_none() && self.length.is_none() {
            return Ok((path.clone(), Feed::read(path)?));
        }
        if !matches!(self.format, Format::Feed | Format::Empty | Format::Lines | Format::Examples) {
            return Err(Diagnostic::file(&path, "a table cannot be joined with the other files, which are no logs")
                .with_help("give only logs, each with all the columns, and fix the other inputs with --set"));
        }
        let opened = self.reopen(Content::Traffic)?;
        let extension = if self.format == Format::Lines { "jsonl".into() } else { opened.extension.clone() };
        let feed = opened.into_content().and_then(|content| Feed::from_content(content, &extension));
        let feed = feed.map_err(|error| error.context(path.display()))?;
        Ok((path, feed))
    }
}

fn open_all(named: &[PathBuf], content: Content) -> Result<Vec<LogFile>> {
    let found: Vec<_> = named.iter().map(|path| find(path)).flatten_ok().try_collect()?;
    let mut files: Vec<_> = found.into_iter().map(|found| LogFile::open(found, content)).try_collect()?;
    // Spark writes a part for a partition without rows.
    let has_data = files.iter().any(|file| file.format != Format::Empty);
    files.retain(|file| !(has_data && file.found.is_part && file.format == Format::Empty));
    Ok(files)
}

impl Traffic {
    /// Looks at the start of each file, folder or pattern. `-` is standard input.
    pub fn open(named: &[PathBuf]) -> Result<Self> {
        let files = open_all(named, Content::Traffic).map_err(|error| error.or_kind(ErrorKind::Feed))?;
        let is_feed = |file: &LogFile| matches!(file.format, Format::Feed | Format::Empty);
        let adds_inputs = |file: &LogFile| {
            let is_named = !file.found.is_part && file.format == Format::Lines;
            is_named && !file.columns.iter().any(|name| files[0].columns.contains(name))
        };
        if files.is_empty() || files.iter().any(is_feed) || files[1..].iter().any(adds_inputs) {
            return Ok(Self::Feed(Feed::join(files.into_iter().map(LogFile::into_feed).try_collect()?)?));
        }
        Ok(Self::Log(Log { files, content: Content::Traffic }))
    }

    /// The files that [`Traffic::open`] reads, so that no output takes the place of one.
    pub fn files(named: &[PathBuf]) -> Vec<PathBuf> {
        let found = named.iter().flat_map(|path| find(path)).flatten();
        found
            .map(|found| if is_stdin(&found.path) { "/dev/stdin".into() } else { Feed::file_of(&found.path) })
            .collect()
    }

    /// The signature that a TF Serving request asks for.
    pub fn signature_name(&self) -> Option<&str> {
        match self {
            Self::Feed(feed) => feed.signature_name(),
            Self::Log(_) => None,
        }
    }
}

impl Log {
    /// As [`Traffic::open`], for Vespa's documents, which may also be one JSON array.
    pub fn of_documents(named: &Path) -> Result<Self> {
        let files = open_all(&[named.into()], Content::Documents)?;
        match files.iter().find(|file| file.format == Format::Feed) {
            Some(file) => Err(Diagnostic::file(&file.found.path, "these are not documents")
                .with_help("give JSON Lines, a JSON array, Parquet, Arrow, CSV, TSV or Examples")),
            None => Ok(Self { files, content: Content::Documents }),
        }
    }

    /// The columns that any file has.
    pub(crate) fn columns(&self) -> Vec<String> {
        self.files.iter().flat_map(|file| &file.columns).unique().cloned().collect()
    }

    /// Whether each row names its own columns, so that some may show only later.
    pub(crate) fn has_loose_rows(&self) -> bool {
        self.files.iter().any(|file| matches!(file.format, Format::Lines | Format::Examples))
    }

    /// The first file, which stands for the log in messages.
    pub(crate) fn name(&self) -> String {
        self.files[0].found.path.display().to_string()
    }

    /// In bytes, unless a file is a stream.
    pub(crate) fn length(&self) -> Option<u64> {
        self.files.iter().map(|file| file.length).sum()
    }

    pub(crate) fn into_pieces(self, request: Request) -> impl Iterator<Item = Result<Piece>> + Send {
        let mut before = 0;
        self.files.into_iter().flat_map(move |mut file| {
            let start = before;
            before += file.length.unwrap_or(0);
            let found = Arc::new(file.found.clone());
            let mut consumed = Arc::<AtomicU64>::default();
            let chunks = file.reopen(self.content).and_then(|opened| {
                consumed = opened.consumed.clone();
                opened.into_chunks(&request)
            });
            let chunks: Chunks = chunks.unwrap_or_else(|error| Box::new([Err(error)].into_iter()));
            chunks.map(move |chunk| {
                let chunk = chunk.map_err(|error| error.context(found.path.display()).or_kind(ErrorKind::Feed))?;
                let position = start + consumed.load(Ordering::Relaxed).min(file.length.unwrap_or(0));
                Ok(Piece { chunk, position, file: found.clone(), format: file.format })
            })
        })
    }
}

impl Piece {
    pub fn rows(&self) -> usize {
        self.chunk.numbers.len()
    }

    pub fn decode(&self, rows: Range<usize>, wanted: &[String]) -> Result<Batch> {
        let mut batch = self.chunk.rows.decode(rows, wanted)?;
        for Partition { column, value } in self.file.partition.iter().filter(|part| wanted.contains(&part.column)) {
            let cells = match value {
                Some(value) => Cells::fields(std::iter::repeat_n(&value[..], batch.rows).collect()),
                None => Cells::parsed(vec![Data::Null; batch.rows]),
            };
            batch.columns.retain(|(known, _)| known != column);
            batch.columns.push((column.clone(), cells));
        }
        Ok(batch)
    }

    /// Such as `log.csv: line 7`.
    pub fn place(&self, rows: Range<usize>) -> String {
        let file = if is_stdin(&self.file.path) { Path::new("standard input") } else { &self.file.path }.display();
        let unit = self.format.unit();
        match self.chunk.numbers[rows] {
            [] => file.to_string(),
            [only] => format!("{file}: {unit} {only}"),
            [first, .., last] => format!("{file}: {unit}s {first} to {last}"),
        }
    }

    /// See [`locate`].
    pub fn locate(&self, error: Diagnostic, attempt: impl FnMut(Range<usize>) -> Result<()>) -> Diagnostic {
        let (rows, error) = locate(self.rows(), error, attempt);
        error.context(self.place(rows))
    }
}

/// Narrows the `error` of some rows down to the first row that fails by itself, so that nothing else has to count rows.
pub(crate) fn locate(
    rows: usize,
    mut error: Diagnostic,
    mut attempt: impl FnMut(Range<usize>) -> Result<()>,
) -> (Range<usize>, Diagnostic) {
    let mut failing = 0..rows;
    while failing.len() > 1 && matches!(error.kind(), ErrorKind::Feed | ErrorKind::Other) {
        let middle = failing.start + failing.len() / 2;
        let halves = [failing.start..middle, middle..failing.end];
        let Some(found) = halves.into_iter().find_map(|half| Some((half.clone(), attempt(half).err()?))) else { break };
        (failing, error) = found;
    }
    (failing, error.or_kind(ErrorKind::Feed))
}
