//! The tensors of a checkpoint, which stay in their shards.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use tfport_ir::{Diagnostic, Result};
use tfport_proto::Message;
use tfport_proto::tensorflow::bundle_header_proto::Endianness;
use tfport_proto::tensorflow::{BundleEntryProto, BundleHeaderProto};
use tfport_tensor::{Checksum, Constant, DType, Tensor, element_count};

use super::open::locked;
use super::slices::{self, Region};
use super::{OpenFiles, damaged, index, literal, suffixed};

/// An index, and those of its tensors that have been needed so far.
#[derive(Debug)]
pub struct Checkpoint {
    prefix: PathBuf,
    index: PathBuf,
    entries: BTreeMap<Vec<u8>, Bytes>,
    shard_count: i32,
    files: Arc<OpenFiles>,
    /// By key. Every import shares them, so each is compared with its checksum once.
    tensors: Mutex<BTreeMap<Vec<u8>, Constant>>,
}

impl Checkpoint {
    /// Reads `PREFIX.index`.
    pub fn open(prefix: impl AsRef<Path>) -> Result<Self> {
        Self::open_among(prefix.as_ref(), Arc::default())
    }

    /// As [`Checkpoint::open`], for a checkpoint that is among a model's files.
    pub fn open_among(prefix: &Path, files: Arc<OpenFiles>) -> Result<Self> {
        let prefix = prefix.to_owned();
        let index = suffixed(&prefix, ".index");
        let bytes = read_part(&files, &index, "the model's variables are there; copy all its files")?;
        let mut entries = index::entries(&bytes).map_err(|problem| damaged(&index, problem))?;
        let header = entries.remove(&[][..]).and_then(|header| BundleHeaderProto::decode(header).ok());
        let header = header.ok_or_else(|| damaged(&index, "it has no header"))?;
        if header.endianness() == Endianness::Big {
            return Err(Diagnostic::new(format!("{} is big-endian", index.display()))
                .with_help("load it in TensorFlow on a little-endian machine, and save it again"));
        }
        Ok(Self { prefix, index, entries, shard_count: header.num_shards, files, tensors: Mutex::default() })
    }

    /// The names of the tensors, in order.
    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        // The entries of slices start with a zero byte.
        self.entries.keys().map(Vec::as_slice).filter(|key| key.first() != Some(&0))
    }

    /// A tensor, or the part of it that a `RestoreV2` slice spec names. Numbers are not read yet.
    pub fn read(&self, key: &[u8], slice_spec: &str) -> Result<Constant> {
        let name = String::from_utf8_lossy(key);
        let broken = |problem: &dyn std::fmt::Display| damaged(&self.index, format!("`{name}`: {problem}"));
        let entry = self.entry(key, &name)?;
        let (dtype, shape) = (literal::dtype(entry.dtype)?, literal::sizes(entry.shape.as_ref())?);
        let wanted = slices::from_spec(slice_spec, &shape)
            .ok_or_else(|| broken(&format!("its shape {shape:?} does not have the slice {slice_spec:?}")))?;

        let stored: Option<Vec<(Region, Vec<u8>)>> = match entry.slices.as_slice() {
            [] => Some(vec![(slices::whole(&shape), key.to_vec())]),
            parts => parts.iter().map(|slice| slices::stored(key, slice, &shape)).collect(),
        };
        let mut pieces = Vec::new();
        for (held, key) in stored.ok_or_else(|| broken(&"a slice lies outside it"))? {
            if let Some(shared) = slices::overlap(&held, &wanted) {
                let part = self.stored(key, &name, dtype, &slices::shape_of(&held))?;
                pieces.push(slices::piece(part, &held, &shared, &wanted)?);
            }
        }
        Constant::pieces(dtype, &slices::shape_of(&wanted), pieces).map_err(|error| broken(&error))
    }

    fn entry(&self, key: &[u8], name: &str) -> Result<BundleEntryProto> {
        let value = self.entries.get(key).ok_or_else(|| {
            Diagnostic::new(format!("{} has no tensor `{name}`", self.index.display()))
                .with_help("the graph and the variables must come from the same export")
        })?;
        BundleEntryProto::decode(value.clone()).map_err(|_| damaged(&self.index, format!("`{name}` cannot be decoded")))
    }

    fn stored(&self, key: Vec<u8>, name: &str, dtype: DType, shape: &[usize]) -> Result<Constant> {
        let mut tensors = locked(&self.tensors);
        if let Some(known) = tensors.get(&key).filter(|known| known.dtype() == dtype && known.shape() == shape) {
            return Ok(known.clone());
        }
        let constant = self.data(&self.entry(&key, name)?, name, dtype, shape)?;
        tensors.insert(key, constant.clone());
        Ok(constant)
    }

    fn data(&self, entry: &BundleEntryProto, name: &str, dtype: DType, shape: &[usize]) -> Result<Constant> {
        let path = suffixed(&self.prefix, &format!(".data-{:05}-of-{:05}", entry.shard_id, self.shard_count));
        let shard = read_part(&self.files, &path, "it holds weights; copy all the model's files")?;
        let stored = || shard.get(usize::try_from(entry.offset).ok()?..)?.get(..usize::try_from(entry.size).ok()?);
        let bytes = stored().ok_or_else(|| damaged(&path, format!("it ends before `{name}` does")))?;
        let crc32c = index::unmask(entry.crc32c);
        if dtype == DType::String {
            return Ok(saved_strings(shape, bytes, crc32c)
                .ok_or_else(|| damaged(&path, format!("`{name}` fails its checksum")))?
                .into());
        }
        let sum = Checksum { crc32c, what: format!("`{name}` in {}", path.display()) };
        let constant = Constant::mapped(dtype, shape, shard.slice_ref(bytes), Some(sum))
            .map_err(|error| damaged(&self.index, format!("`{name}`: {error}")))?;
        // A small one is merged with its equals and simplified away while the graph is built, checksum and all.
        if constant.is_small() {
            constant.verify().map_err(|damage| Diagnostic::from(damage).with_help("copy or export the model again"))?;
        }
        Ok(constant)
    }
}

fn read_part(files: &OpenFiles, path: &Path, help: &str) -> Result<Bytes> {
    files.read(path).map_err(|error| if error.help().is_some() { error } else { error.with_help(help) })
}

/// Strings as a graph packs them: a varint length each, then all the bytes.
pub(super) fn packed_strings(shape: &[usize], mut bytes: &[u8]) -> Result<Tensor> {
    let strings = lengths(shape, &mut bytes).and_then(|lengths| cut(shape, &lengths, bytes));
    strings.ok_or_else(|| Diagnostic::new(format!("the content does not hold strings of shape {shape:?}")))
}

/// A checkpoint has a checksum between the lengths and the bytes, and sums each length as four bytes.
fn saved_strings(shape: &[usize], mut bytes: &[u8], expected: u32) -> Option<Tensor> {
    let lengths = lengths(shape, &mut bytes)?;
    let words: Vec<u8> = lengths.iter().flat_map(|&length| (length as u32).to_le_bytes()).collect();
    let intact = crc32c::crc32c_append(crc32c::crc32c(&words), bytes) == expected;
    cut(shape, &lengths, bytes.get(4..).filter(|_| intact)?)
}

fn lengths(shape: &[usize], bytes: &mut &[u8]) -> Option<Vec<usize>> {
    (0..element_count(shape).ok()?).map(|_| index::varint(bytes)).collect()
}

fn cut(shape: &[usize], lengths: &[usize], mut bytes: &[u8]) -> Option<Tensor> {
    Tensor::strings(shape, lengths.iter().map_while(|&length| bytes.split_off(..length))).ok()
}
