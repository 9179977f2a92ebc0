//! The two containers: a zip archive of JSON, HDF5 and vocabularies, and the older single HDF5 file.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};
use std::path::Path;

use bytes::Bytes;
use serde_json::Value as Json;
use tfport_files::damaged;
use tfport_ir::{Diagnostic, Result, bail, ensure};
use zip::{CompressionMethod, ZipArchive};

use crate::hdf5::{self, Hdf5};
use crate::{Keras, Release, json, unsupported};

const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
const CONFIG: &str = "config.json";
const METADATA: &str = "metadata.json";
const WEIGHTS: &str = "model.weights.h5";
const SHARDS: &str = "model.weights.json";
const MOST_JSON_BYTES: usize = 1 << 30;

/// What a file holds.
pub struct Saved {
    pub release: Release,
    pub config: Json,
    pub weights: Hdf5,
    pub format: Format,
}

pub enum Format {
    /// Weights lie under their layers' classes. It has the files under `assets/`, by their paths.
    Archive(BTreeMap<String, Bytes>),
    /// Weights are listed under the names of the outermost layers.
    H5,
}

/// Whether the bytes are an HDF5 file, or an archive that has Keras's members. Users rename files.
pub fn recognises(content: &[u8]) -> bool {
    let first_name = content.get(30..).unwrap_or_default();
    let is_archive = || {
        // One that is cut short has no directory.
        first_name.starts_with(METADATA.as_bytes())
            || ZipArchive::new(Cursor::new(content)).is_ok_and(|archive| archive.index_for_name(CONFIG).is_some())
    };
    content.starts_with(hdf5::MAGIC) || content.starts_with(ZIP_MAGIC) && is_archive()
}

/// How much a file of this size may unpack to. Weights hardly compress, and padding is small.
pub fn most_unpacked(size: usize) -> usize {
    size.saturating_mul(20).saturating_add(64 << 20)
}

pub fn read(path: &Path, content: &Bytes) -> Result<Saved> {
    let saved = if content.starts_with(hdf5::MAGIC) { read_h5(content) } else { read_archive(content) };
    saved.map_err(|error| match error.help() {
        Some(_) => error.context(path.display()),
        None => damaged(path, error.message()),
    })
}

fn read_h5(content: &Bytes) -> Result<Saved> {
    let weights = Hdf5::open(content.clone())?;
    let text = |name| weights.texts("", name).map(|texts| texts.concat());
    let config = text("model_config")?;
    if config.is_empty() {
        return Err(Diagnostic::new("this HDF5 file holds no Keras model, or only its weights")
            .with_help("build the model in Python, load the weights, and save it whole with `model.save(path)`"));
    }
    // Theano's convolutions flip their kernels.
    if text("backend")? == "theano" {
        return Err(unsupported("a model that was saved with Theano"));
    }
    let version = text("keras_version")?;
    let config = json::parse(config.as_bytes())?;
    Ok(Saved { release: release(&version)?, config, weights, format: Format::H5 })
}

fn read_archive(content: &Bytes) -> Result<Saved> {
    let mut members = members(content)?;
    if members.contains_key(SHARDS) {
        return Err(unsupported("a model whose weights are saved in shards"));
    }
    let mut take = |name: &str| -> Result<Bytes> {
        match members.remove(name) {
            Some(member) => Ok(member),
            None => bail!("the archive has no {name}"),
        }
    };
    let config = take(CONFIG)?;
    ensure!(config.len() <= MOST_JSON_BYTES, "{CONFIG} is larger than the limit of 1 GiB");
    let version = json::parse(&take(METADATA)?)?["keras_version"].as_str().unwrap_or_default().to_owned();
    let weights = Hdf5::open(take(WEIGHTS)?)?;
    let config = json::parse(&config)?;
    Ok(Saved { release: release(&version)?, config, weights, format: Format::Archive(members) })
}

/// Each member that matters, checked against its checksum. One that is not compressed stays in the file.
fn members(content: &Bytes) -> Result<BTreeMap<String, Bytes>> {
    let mut archive = ZipArchive::new(Cursor::new(&content[..])).map_err(Diagnostic::new)?;
    let mut allowance = most_unpacked(content.len()) as u64;
    let mut members = BTreeMap::new();
    for index in 0..archive.len() {
        let mut member = archive.by_index(index).map_err(Diagnostic::new)?;
        let name = hdf5::plain_path(&String::from_utf8_lossy(member.name_raw()));
        if ![CONFIG, METADATA, WEIGHTS, SHARDS].contains(&name.as_str()) && !name.starts_with("assets/") {
            continue;
        }
        let size = member.size();
        ensure!(size <= allowance, "{name} unpacks to {size} bytes, which is past the limit of 20 times the archive");
        allowance -= size;
        let bytes = match member.data_start().filter(|_| member.compression() == CompressionMethod::Stored) {
            Some(start) => {
                ensure!(start.saturating_add(size) <= content.len() as u64, "{name} lies past the end of the file");
                content.slice(start as usize..(start + size) as usize)
            }
            None => {
                let mut unpacked = Vec::new();
                member.by_ref().take(size).read_to_end(&mut unpacked).map_err(Diagnostic::new)?;
                unpacked.into()
            }
        };
        ensure!(crc32fast::hash(&bytes) == member.crc32(), "{name} does not match its checksum");
        members.insert(name, bytes);
    }
    Ok(members)
}

fn release(version: &str) -> Result<Release> {
    let numbers: Vec<u32> = version.split('.').map_while(|number| number.parse().ok()).collect();
    match numbers[..] {
        [2, minor, ..] => Ok(Release { keras: Keras::Two, minor }),
        [3, minor, ..] => Ok(Release { keras: Keras::Three, minor }),
        _ => Err(unsupported(format_args!("a file of Keras version `{version}`"))),
    }
}
