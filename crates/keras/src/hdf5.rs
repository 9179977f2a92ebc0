//! The little of HDF5 that Keras uses: groups, arrays, and attributes that hold text.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use hdf5_reader::group::Group;
use hdf5_reader::messages::HdfMessage;
use hdf5_reader::messages::layout::DataLayout;
use hdf5_reader::{ByteOrder, Dataset, Datatype, Hdf5File, OpenOptions};
use tfport_ir::{Diagnostic, MAX_DEPTH, Result, bail, ensure};
use tfport_tensor::{DType, Tensor, element_count};

use crate::net::Array;
use crate::saved::most_unpacked;

pub const MAGIC: &[u8] = b"\x89HDF\r\n\x1a\n";

/// A file's arrays and its groups, by their paths.
pub struct Hdf5 {
    content: Bytes,
    file: Hdf5File,
    groups: BTreeMap<String, Group>,
    datasets: BTreeMap<String, Dataset>,
}

fn unreadable(error: hdf5_reader::error::Error) -> Diagnostic {
    Diagnostic::new(format_args!("it is no sound Keras file: its HDF5 cannot be read ({error})"))
}

/// A path with plain slashes. Keras 2 writes backslashes on Windows.
pub fn plain_path(path: &str) -> String {
    let parts: Vec<_> = path.split(['/', '\\']).filter(|part| !part.is_empty()).collect();
    parts.join("/")
}

impl Hdf5 {
    /// No resolver is given for external links or data, so nothing leads out of the file.
    pub fn open(content: Bytes) -> Result<Self> {
        let limit = most_unpacked(content.len());
        let options = OpenOptions::default().with_max_read_bytes(limit).with_max_chunk_bytes(limit);
        let file = Hdf5File::from_owner(content.clone(), options).map_err(unreadable)?;
        let mut pending = vec![(String::new(), file.root_group().map_err(unreadable)?)];
        let mut opened = Self { content, file, groups: BTreeMap::new(), datasets: BTreeMap::new() };
        let mut seen = HashSet::new();
        while let Some((path, group)) = pending.pop() {
            ensure!(seen.insert(group.address()), "the group `{path}` is linked twice");
            ensure!(path.matches('/').count() < MAX_DEPTH, "groups nest deeper than the limit of {MAX_DEPTH}");
            let (groups, datasets) = group.members().map_err(unreadable)?;
            let inside = |name: &str| plain_path(&format!("{path}/{name}"));
            opened.datasets.extend(datasets.into_iter().map(|dataset| (inside(dataset.name()), dataset)));
            pending.extend(groups.into_iter().map(|child| (inside(child.name()), child)));
            opened.groups.insert(path, group);
        }
        Ok(opened)
    }

    pub fn has_array(&self, path: &str) -> bool {
        self.datasets.contains_key(path)
    }

    pub fn has_group(&self, path: &str) -> bool {
        self.groups.contains_key(path)
    }

    /// The texts of a group's attribute. Keras splits a long list over `name0`, `name1` and so on.
    pub fn texts(&self, group: &str, name: &str) -> Result<Vec<String>> {
        let Some(group) = self.groups.get(group) else { return Ok(Vec::new()) };
        let attributes = group.attributes().map_err(unreadable)?;
        let find = |name: &str| attributes.iter().find(|attribute| attribute.name == name);
        let chunks = match find(name) {
            Some(whole) => vec![whole],
            None => (0..).map_while(|index| find(&format!("{name}{index}"))).collect(),
        };
        let mut texts = Vec::new();
        // An empty list is stored as floats.
        for chunk in chunks.into_iter().filter(|chunk| !chunk.shape.contains(&0)) {
            texts.extend(chunk.read_strings().map_err(unreadable)?);
        }
        Ok(texts)
    }

    pub fn array(&self, path: &str) -> Result<Array> {
        let Some(dataset) = self.datasets.get(path) else { bail!("the weight `{path}` is missing") };
        self.read(dataset).map_err(|error| error.context(format_args!("the weight `{path}`")))
    }

    fn read(&self, dataset: &Dataset) -> Result<Array> {
        let shape: Vec<_> = dataset.shape().iter().map(|&size| usize::try_from(size).unwrap_or(usize::MAX)).collect();
        let count = element_count(&shape)?;
        ensure!(count <= most_unpacked(self.content.len()) / 8, "it has more elements than the file can hold");
        let Some(dtype) = element_type(dataset.dtype()) else {
            return Ok(Array::from(&Tensor::strings(&shape, dataset.read_strings().map_err(unreadable)?)?));
        };
        let bytes = match self.in_place(dataset)? {
            Some(bytes) => bytes,
            None => dataset.read_native_bytes().map_err(unreadable)?.into(),
        };
        Array::mapped(dtype, &shape, bytes)
    }

    /// The elements where they lie in the file, if that is in one run and little-endian, as Keras writes them.
    fn in_place(&self, dataset: &Dataset) -> Result<Option<Bytes>> {
        let is_big_endian = matches!(
            dataset.dtype(),
            Datatype::FixedPoint { byte_order: ByteOrder::BigEndian, .. }
                | Datatype::FloatingPoint { byte_order: ByteOrder::BigEndian, .. }
        );
        let header = self.file.get_or_parse_header(dataset.address()).map_err(unreadable)?;
        let is_external = header.messages.iter().any(|message| matches!(message, HdfMessage::ExternalFiles(_)));
        ensure!(!is_external, "it lies in another file");
        for message in &header.messages {
            if let HdfMessage::DataLayout(message) = message
                && let DataLayout::Contiguous { address, size } = message.layout
                && size > 0
                && !is_big_endian
            {
                let end = address.checked_add(size).filter(|&end| end <= self.content.len() as u64);
                let Some(end) = end else { bail!("it lies past the end of the file") };
                return Ok(Some(self.content.slice(address as usize..end as usize)));
            }
        }
        Ok(None)
    }
}

/// `None` for text, and for what is no tensor.
fn element_type(datatype: &Datatype) -> Option<DType> {
    let name = match datatype {
        Datatype::FloatingPoint { size, .. } => format!("float{}", u32::from(*size) * 8),
        Datatype::FixedPoint { size, signed: true, .. } => format!("int{}", u32::from(*size) * 8),
        Datatype::FixedPoint { size, signed: false, .. } => format!("uint{}", u32::from(*size) * 8),
        // HDF5 has no bfloat16, so Keras writes its bytes.
        Datatype::Opaque { size: 2, .. } => return Some(DType::BF16),
        _ => return None,
    };
    DType::from_name(&name)
}
