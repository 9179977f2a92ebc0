//! The cuckoo tables of TensorFlow Recommenders Addons. They are TensorFlow's mutable tables, with a few ops more.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use tfport_files::{asset_path, cannot_read, damaged, folder_of};
use tfport_ir::op::Reduce;
use tfport_ir::{Diagnostic, Result, Value, bail, ensure};
use tfport_tensor::{Constant, DType, Tensor};

use super::formula::formula;
use super::strings::known_bytes;
use super::{Lowering, Ops, Outputs, tables};

pub(super) const OPS: Ops = &[
    ("TFRA>CuckooHashTableOfTensors", tables::table),
    ("TFRA>CuckooHashTableFind", tables::find),
    ("TFRA>CuckooHashTableFindWithExists", find_with_exists),
    ("TFRA>CuckooHashTableSize", tables::size),
    ("MatchingFiles", matching_files),
];

pub(super) const WRITES: Ops = &[
    ("TFRA>CuckooHashTableImport", tables::import),
    ("TFRA>CuckooHashTableInsert", tables::insert),
    ("TFRA>CuckooHashTableRemove", tables::remove),
    ("TFRA>CuckooHashTableClear", tables::clear),
    ("TFRA>CuckooHashTableLoadFromFileSystem", load_from_files),
];

/// TensorFlow's own op that does the same, so that a cut-off graph runs without the library.
pub(crate) fn plain_spelling(op: &str) -> &str {
    match op {
        "TFRA>CuckooHashTableOfTensors" => "MutableHashTableOfTensorsV2",
        "TFRA>CuckooHashTableFind" => "LookupTableFindV2",
        "TFRA>CuckooHashTableSize" => "LookupTableSizeV2",
        other => other,
    }
}

/// A key is absent if its value follows the default.
fn find_with_exists(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (_, spec, _) = tables::target(cx)?;
    let &[width] = &spec.value_shape[..] else { bail!("the table's values must be vectors") };
    ensure!(spec.value.is_number(), "{} is supported only on a table of numbers", cx.op());
    let default = cx.input(2)?;
    let values = tables::look_up(cx, default)?;
    let mut with_default = |number: i64| {
        let one = cx.scalar_like(default, number as f64)?;
        let shape = cx.int_vector(&[width as i64]);
        let row = cx.broadcast(one, shape)?;
        tables::look_up(cx, row)
    };
    let probes = [with_default(0)?, with_default(1)?];
    let [exists] = formula(cx, probes, |[zeros, ones]| {
        let is_stored = !(zeros.equals(0) & ones.equals(1));
        [is_stored.reduce(Reduce::Max, &[zeros.rank().saturating_sub(1)], false)]
    })?;
    Ok([values, exists].into())
}

/// The folder beside the checkpoint that the model means by `named`, which may be a path on the training machine.
fn table_folder(cx: &Lowering<'_>, named: &str) -> Result<PathBuf> {
    let Some(prefix) = cx.world.files.checkpoint_prefix.as_deref().filter(|_| cx.world.loading) else {
        bail!("{} is supported only where a checkpoint is restored", cx.op());
    };
    let last = named.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    asset_path(folder_of(prefix), last.as_bytes())
}

/// The sorted names in `folder` that fit `pattern`, in which `*` is any text. A table with no file is an error,
/// though the library would serve it empty.
fn names_like(folder: &Path, pattern: &str) -> Result<Vec<String>> {
    let mut names = Vec::new();
    if folder.is_dir() {
        for entry in std::fs::read_dir(folder).map_err(cannot_read(folder))? {
            names.push(entry.map_err(cannot_read(folder))?.file_name().to_string_lossy().into_owned());
        }
    }
    names.retain(|name| fits(name, pattern));
    if names.is_empty() {
        return Err(Diagnostic::new(format_args!("the table's files {} are missing", folder.join(pattern).display()))
            .with_help("copy the folder that the FileSystemSaver wrote to there"));
    }
    names.sort_unstable();
    if let Some(lost) = names.iter().find_map(|name| lost_sibling(name, &names)) {
        let problem = format!("the table's file {} is missing", folder.join(lost).display());
        return Err(Diagnostic::new(problem).with_help("copy all the files that the FileSystemSaver wrote"));
    }
    Ok(names)
}

/// A name such as `items_mht_1of4_rank0_size1-keys` says how many shards there are. This is one that `names` lacks.
fn lost_sibling(name: &str, names: &[String]) -> Option<String> {
    let (variable, shard) = name.rsplit_once("_mht_")?;
    let (count, ending) = shard.split_once("of")?.1.split_once('_')?;
    let mut siblings =
        (1..=count.parse::<u32>().ok()?).map(|number| format!("{variable}_mht_{number}of{count}_{ending}"));
    siblings.find(|sibling| names.binary_search(sibling).is_err())
}

fn fits(name: &str, pattern: &str) -> bool {
    let pieces = pattern.split('*').collect_vec();
    let [first, inner @ .., last] = &pieces[..] else { return name == pattern };
    let between = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    between.is_some_and(|text| inner.iter().try_fold(text, |rest, piece| Some(rest.split_once(piece)?.1)).is_some())
}

fn text(cx: &mut Lowering<'_>, index: usize, what: &str) -> Result<String> {
    let bytes = cx.input(index).and_then(|x| known_bytes(cx, x, what))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The library counts a table's files, to see whether they were saved with as many shards as it has now.
fn matching_files(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let pattern = text(cx, 0, "pattern")?;
    let (named, pattern) = pattern.rsplit_once('/').unwrap_or((".", &pattern));
    ensure!(!pattern.contains(['?', '[', '\\']), "of the wildcards in a pattern, only * is supported");
    let names = names_like(&table_folder(cx, named)?, pattern)?;
    let paths = Tensor::strings(&[names.len()], names.iter().map(|name| format!("{named}/{name}")))?;
    Ok(cx.constant(paths).into())
}

/// A shard is two files, `NAME-keys` and `NAME-values`, of bare elements.
fn load_from_files(cx: &mut Lowering<'_>) -> Result<Outputs> {
    // The environment of the process that reads a model is no part of that model.
    cx.ignore(&["dirpath_env", "buffer_size"]);
    let (_, spec, _) = tables::target(cx)?;
    let folder = text(cx, 1, "folder").and_then(|named| table_folder(cx, &named))?;
    let name = text(cx, 2, "file name")?;
    let key_files = match (cx.attr("load_entire_dir")?, name.rsplit_once("_mht_")) {
        (true, Some((variable, _))) => names_like(&folder, &format!("{variable}_mht_*-keys"))?,
        (true, None) => bail!("{name:?} is not the name of a shard"),
        (false, _) => vec![format!("{name}-keys")],
    };
    for key_file in key_files {
        let value_file = format!("{}values", key_file.trim_end_matches("keys"));
        let value_path = asset_path(&folder, value_file.as_bytes())?;
        let keys = rows(cx, &asset_path(&folder, key_file.as_bytes())?, spec.key, &[])?;
        let values = rows(cx, &value_path, spec.value, &spec.value_shape)?;
        if cx.dims(keys)?[0] != cx.dims(values)?[0] {
            return Err(damaged(&value_path, format_args!("it has not one vector for each key in {key_file}")));
        }
        tables::insert_pairs(cx, keys, values)?;
    }
    Ok(Outputs::default())
}

/// A file's content as rows of this shape. They stay in the file.
fn rows(cx: &mut Lowering<'_>, path: &Path, dtype: DType, row: &[usize]) -> Result<Value> {
    let row_bytes = dtype.width().and_then(|width| row.iter().try_fold(width, |all, &size| all.checked_mul(size)));
    let Some(row_bytes) = row_bytes.filter(|&bytes| bytes > 0) else {
        bail!("a table's files cannot hold {dtype}{row:?}");
    };
    let content = cx.world.files.companions.files().read(path)?;
    if !content.len().is_multiple_of(row_bytes) {
        return Err(damaged(path, format_args!("its length is not a multiple of {row_bytes} bytes")));
    }
    let shape = [&[content.len() / row_bytes], row].concat();
    Ok(cx.constant(Constant::mapped(dtype, &shape, content, None)?))
}
