//! From what the user names, a file, a folder or a pattern, to files in order.

use std::cmp::Ordering;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use percent_encoding::percent_decode_str;
use tfport_files::cannot_read;
use tfport_ir::{Diagnostic, Result};

/// How deep folders may nest, so that a link to a parent ends.
const MAX_DEPTH: usize = 16;

#[derive(Debug, Clone)]
pub(crate) struct Found {
    pub path: PathBuf,
    /// Whether it is one of the files of a folder or a pattern.
    pub is_part: bool,
    /// The columns that the folders above it stand for, as in `day=2024-05-01/`.
    pub partition: Vec<Partition>,
}

#[derive(Debug, Clone)]
pub(crate) struct Partition {
    pub column: String,
    /// `None` is null.
    pub value: Option<Vec<u8>>,
}

impl Partition {
    /// Hive and Spark write `%3A` for a colon in a folder's name, and a word of their own for null.
    fn of_folder(name: &str) -> Option<Self> {
        let (column, value) = name.split_once('=')?;
        Some(Self {
            column: percent_decode_str(column).decode_utf8_lossy().into(),
            value: (value != "__HIVE_DEFAULT_PARTITION__").then(|| percent_decode_str(value).collect()),
        })
    }
}

pub(crate) fn find(named: &Path) -> Result<Vec<Found>> {
    let pattern = named.to_str().filter(|text| text.contains(['*', '?', '[']) && !named.exists());
    let mut found = Vec::new();
    if let Some(pattern) = pattern {
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let matches = glob::glob_with(pattern, options).map_err(|error| Diagnostic::file(named, error))?;
        let matches: Vec<_> = matches.try_collect().map_err(|error| Diagnostic::file(named, error))?;
        add_parts(matches, &[], 0, &mut found)?;
    } else if named.is_dir() {
        add_folder(named, &[], 0, &mut found)?;
    } else {
        found.push(Found { path: named.into(), is_part: false, partition: Vec::new() });
    }
    if found.is_empty() { Err(Diagnostic::file(named, "there is no file with data here")) } else { Ok(found) }
}

fn add_folder(folder: &Path, partition: &[Partition], depth: usize, found: &mut Vec<Found>) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(Diagnostic::file(folder, format_args!("folders nest more than {MAX_DEPTH} deep")));
    }
    if folder.join("_delta_log").is_dir() || folder.join(".hoodie").is_dir() {
        return Err(Diagnostic::file(folder, "this is a versioned table, whose files may hold rows that were deleted")
            .with_help("write it out as plain Parquet, or score it with tfport.spark"));
    }
    let entries = folder.read_dir().map_err(cannot_read(folder))?.map_ok(|entry| entry.path());
    add_parts(entries.try_collect().map_err(cannot_read(folder))?, partition, depth, found)
}

/// Spark and Hadoop start the names of their own files, such as `_SUCCESS`, with `_` or `.`.
fn add_parts(paths: Vec<PathBuf>, partition: &[Partition], depth: usize, found: &mut Vec<Found>) -> Result<()> {
    for path in paths.into_iter().sorted_by(|a, b| by_number(a, b)) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with(['_', '.']) {
            continue;
        }
        let mut partition = partition.to_vec();
        if path.is_dir() {
            partition.extend(Partition::of_folder(&name));
            add_folder(&path, &partition, depth + 1, found)?;
        } else {
            found.push(Found { path, is_part: true, partition });
        }
    }
    Ok(())
}

/// `part-2` comes before `part-10`.
fn by_number(a: &Path, b: &Path) -> Ordering {
    let key = |path: &Path| {
        let runs = path.as_os_str().as_encoded_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
        runs.map(|run| (if run[0].is_ascii_digit() { b'0' } else { run[0] }, run.len(), run.to_vec())).collect_vec()
    };
    key(a).cmp(&key(b))
}
