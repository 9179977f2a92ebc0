//! Opening one file, and cutting it into chunks that any thread can decode.

mod columnar;
mod delimited;
mod examples;
mod lines;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use tfport_files::{cannot_read, tfrecord};
use tfport_ir::{Diagnostic, Result, bail};
use tfport_tensor::Strings;

use crate::batch::Batch;
use crate::cells::Cells;
use crate::files::Found;

pub(crate) use columnar::cells_of;

/// How much of a file is looked at to find its format and its columns.
const HEAD: u64 = 64 << 10;
/// A chunk ends once it has this many bytes, even if it has few rows.
const CHUNK_BYTES: usize = 4 << 20;

type Input = Box<dyn BufRead + Send>;
pub(crate) type Chunks = Box<dyn Iterator<Item = Result<Chunk>> + Send>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Parquet,
    ArrowFile,
    ArrowStream,
    Delimited,
    Lines,
    /// One JSON array, whose elements are the rows.
    Elements,
    Examples,
    /// A feed, which is read whole.
    Feed,
    Empty,
}

/// What the files are expected to hold, which decides what a JSON file is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Content {
    Traffic,
    Documents,
}

/// What to read of a file.
#[derive(Debug, Clone)]
pub(crate) struct Request {
    pub columns: Arc<[String]>,
    pub rows: usize,
}

/// Some rows of one file.
pub(crate) struct Chunk {
    /// Each row's number in the file, in the format's [`Format::unit`].
    pub numbers: Vec<u64>,
    pub rows: Rows,
}

pub(crate) enum Rows {
    Decoded(Vec<(String, Cells)>),
    Json(Strings),
    Examples(Strings),
}

impl Rows {
    pub fn decode(&self, rows: std::ops::Range<usize>, wanted: &[String]) -> Result<Batch> {
        let count = rows.len();
        let columns = match self {
            Self::Decoded(all) => all.iter().map(|(name, cells)| (name.clone(), cells.slice(rows.clone()))).collect(),
            Self::Json(lines) => lines::decode(rows.map(|row| &lines[row]), wanted)?,
            Self::Examples(records) => examples::decode(rows.map(|row| &records[row]), wanted)?,
        };
        Ok(Batch { rows: count, columns })
    }
}

impl Format {
    /// What messages count.
    pub fn unit(self) -> &'static str {
        match self {
            Self::Delimited | Self::Lines => "line",
            Self::Examples => "record",
            Self::Elements => "element",
            Self::Parquet | Self::ArrowFile | Self::ArrowStream | Self::Feed | Self::Empty => "row",
        }
    }
}

/// A file whose start has been seen.
pub(crate) struct Opened {
    pub format: Format,
    /// Without that of its compression, and in lower case.
    pub extension: String,
    /// How many of the file's own bytes have been read.
    pub consumed: Arc<AtomicU64>,
    head: Vec<u8>,
    rest: Input,
    /// The file itself, if it can be read at any position.
    plain: Option<File>,
}

struct Counted<R>(R, Arc<AtomicU64>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| _ = self.1.fetch_add(count as u64, Ordering::Relaxed))
    }
}

pub(crate) fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

impl Opened {
    pub fn new(found: &Found, content: Content) -> Result<Self> {
        let path = &found.path;
        let file = (!is_stdin(path)).then(|| File::open(path)).transpose().map_err(cannot_read(path))?;
        let consumed = Arc::new(AtomicU64::new(0));
        let raw: Box<dyn Read + Send> = match &file {
            Some(file) => Box::new(file.try_clone().map_err(cannot_read(path))?),
            None => Box::new(io::stdin()),
        };
        let mut opened = Self {
            format: Format::Empty,
            extension: extension(path),
            head: Vec::new(),
            rest: Box::new(BufReader::with_capacity(HEAD as usize, Counted(raw, consumed.clone()))),
            consumed,
            plain: file.filter(|_| path.is_file()),
        };
        opened.look_further().map_err(cannot_read(path))?;
        tfport_files::refuse_pointer(path, &opened.head)?;
        opened.unpack().map_err(|error| Diagnostic::file(path, format_args!("it cannot be unpacked ({error})")))?;
        opened.format = opened.find_format(found, content).map_err(|error| error.context(path.display()))?;
        Ok(opened)
    }

    /// Whether there was more.
    fn look_further(&mut self) -> io::Result<bool> {
        let more = HEAD.max(self.head.len() as u64);
        Ok(self.rest.by_ref().take(more).read_to_end(&mut self.head)? > 0)
    }

    fn take_input(&mut self) -> Input {
        let rest = std::mem::replace(&mut self.rest, Box::new(io::empty()));
        Box::new(Cursor::new(std::mem::take(&mut self.head)).chain(rest))
    }

    fn wrap<R: Read + Send + 'static>(&mut self, decoder: impl FnOnce(Input) -> io::Result<R>) -> io::Result<()> {
        self.rest = Box::new(BufReader::with_capacity(HEAD as usize, decoder(self.take_input())?));
        self.plain = None;
        self.look_further().map(drop)
    }

    fn unpack(&mut self) -> io::Result<()> {
        match self.head[..] {
            // A record's length may look like any of the others.
            _ if tfrecord::starts(&self.head) => Ok(()),
            [0x1f, 0x8b, ..] => self.wrap(|input| Ok(MultiGzDecoder::new(input))),
            [0x78, 0x01 | 0x9c | 0xda, ..] => self.wrap(|input| Ok(ZlibDecoder::new(input))),
            [0x78, 0x5e, ..] if str::from_utf8(&self.head).is_err() => self.wrap(|input| Ok(ZlibDecoder::new(input))),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => self.wrap(zstd::Decoder::with_buffer),
            _ => Ok(()),
        }
    }

    /// The content decides among the binary formats, and the name among the text ones if it can.
    fn find_format(&mut self, found: &Found, content: Content) -> Result<Format> {
        match &self.head[..] {
            [] => return Ok(Format::Empty),
            head if tfrecord::starts(head) => {
                while examples::first(&self.head).is_none() && self.look_further().map_err(Diagnostic::new)? {}
                let is_request = examples::first(&self.head).is_some_and(tfport_feed::is_request);
                return Ok(if is_request { Format::Feed } else { Format::Examples });
            }
            [b'P', b'A', b'R', b'1', ..] => return Ok(Format::Parquet),
            [b'A', b'R', b'R', b'O', b'W', b'1', ..] => return Ok(Format::ArrowFile),
            [0xff, 0xff, 0xff, 0xff, ..] => return Ok(Format::ArrowStream),
            [b'P', b'K', 3 | 5, ..] | [0x93, b'N', ..] => return Ok(Format::Feed),
            _ if self.extension == "parquet" => bail!("this is not a Parquet file"),
            _ if self.extension.starts_with("np") || self.extension.starts_with("tfrec") => return Ok(Format::Feed),
            _ => {}
        }
        let decoder = |input| Ok(encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(input));
        self.wrap(decoder).map_err(Diagnostic::new)?;
        while lines::of(&self.head).nth(1).is_none() && self.look_further().map_err(Diagnostic::new)? {}
        let Some(first) = lines::of(&self.head).next() else { return Ok(Format::Empty) };
        let opening = first.trim_ascii_start()[0];
        let has_lines = || (found.is_part || lines::of(&self.head).nth(1).is_some()) && lines::is_value(first);
        Ok(match self.extension.as_str() {
            "csv" | "tsv" | "tab" => Format::Delimited,
            _ if content == Content::Documents && opening == b'[' => Format::Elements,
            "jsonl" | "ndjson" => Format::Lines,
            _ if content == Content::Documents && opening == b'{' => Format::Lines,
            "yaml" | "yml" => Format::Feed,
            _ if has_lines() && !lines::is_request(first) => Format::Lines,
            "json" => Format::Feed,
            _ if delimited::is_header(first) => Format::Delimited,
            _ => Format::Feed,
        })
    }

    /// All of the file, unpacked.
    pub fn into_content(mut self) -> Result<Vec<u8>> {
        self.rest.read_to_end(&mut self.head).map_err(Diagnostic::new)?;
        Ok(self.head)
    }

    /// The file, or a temporary copy of a stream, since these formats have their index at the end.
    fn seekable(&mut self) -> Result<File> {
        let mut file = || {
            if self.plain.is_none() {
                let mut copy = tempfile::tempfile()?;
                io::copy(&mut self.take_input(), &mut copy)?;
                self.plain = Some(copy);
            }
            self.plain.as_ref().expect("there is a file now").try_clone()
        };
        file().map_err(Diagnostic::new)
    }

    /// The names of the columns. Where each row names its own, they are those of the first rows.
    pub fn columns(&mut self) -> Result<Vec<String>> {
        match self.format {
            Format::Parquet => columnar::parquet_columns(self.seekable()?),
            Format::ArrowFile => columnar::arrow_file_columns(self.seekable()?),
            Format::ArrowStream => loop {
                match columnar::arrow_stream_columns(&self.head) {
                    Err(_) if self.look_further().map_err(Diagnostic::new)? => {}
                    columns => return columns,
                }
            },
            Format::Delimited => delimited::columns(&self.head),
            Format::Lines => lines::columns(&self.head),
            Format::Examples => Ok(examples::columns(&self.head)),
            Format::Elements | Format::Feed | Format::Empty => Ok(Vec::new()),
        }
    }

    pub fn into_chunks(mut self, request: &Request) -> Result<Chunks> {
        let request = request.clone();
        match self.format {
            Format::Parquet => columnar::parquet(self.seekable()?, request, self.consumed),
            Format::ArrowFile => columnar::arrow_file(self.seekable()?, request, self.consumed),
            Format::ArrowStream => columnar::arrow_stream(self.take_input(), request),
            Format::Delimited => delimited::chunks(delimited::Dialect::of(&self.head), self.take_input(), request),
            Format::Lines => Ok(records(lines::lines(self.take_input()), request.rows, Rows::Json)),
            Format::Elements => Ok(records(lines::elements(self.take_input()), request.rows, Rows::Json)),
            Format::Examples => Ok(records(examples::reader(self.take_input()), request.rows, Rows::Examples)),
            Format::Feed | Format::Empty => Ok(Box::new(std::iter::empty())),
        }
    }
}

/// Gathers chunks from `next`, which puts one record into its buffer and gives its number, or `None` at the end.
fn records(
    mut next: impl FnMut(&mut Vec<u8>) -> Result<Option<u64>> + Send + 'static,
    rows: usize,
    kind: fn(Strings) -> Rows,
) -> Chunks {
    let mut record = Vec::new();
    let mut chunk = move || {
        let mut all = Strings::new();
        let mut numbers = Vec::new();
        while numbers.len() < rows && all.byte_len() < CHUNK_BYTES {
            record.clear();
            let Some(number) = next(&mut record)? else { break };
            numbers.push(number);
            all.push(&record);
        }
        Ok((!numbers.is_empty()).then(|| Chunk { numbers, rows: kind(all) }))
    };
    Box::new(std::iter::from_fn(move || chunk().transpose()))
}

fn extension(path: &Path) -> String {
    let last = |path: &Path| path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let is_packed = ["gz", "gzip", "zst", "zstd", "zz", "deflate"].contains(&last(path).as_str());
    last(&if is_packed { path.with_extension("") } else { PathBuf::from(path) })
}
