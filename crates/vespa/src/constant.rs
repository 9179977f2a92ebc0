//! Constant tensors, and the two file formats that both of Vespa's engines load.

use std::io::{self, BufWriter, Write};
use std::sync::{Arc, LazyLock};

use itertools::Itertools;
use tfport_ordered_type::{CellType, Dimension, OrderedType};
use tfport_tensor::{Constant, DType, Tensor};

use crate::label::{alias, label};

/// How constants are stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ConstantFormat {
    /// Vespa's binary format, which is a third of the size and loads several times faster.
    #[default]
    Binary,
    /// The format that Vespa documents.
    Json,
}

/// The cells of a constant, still unread.
#[derive(Clone)]
pub(crate) struct Data {
    /// All the cells, or with `keys`, rows of them.
    pub values: Constant,
    pub keys: Option<Keys>,
    /// Whether floats are stored as bfloat16.
    pub is_narrow: bool,
}

/// The labels of a mapped constant, and the row of values that each stands for.
#[derive(Clone)]
pub(crate) struct Keys {
    /// `[n]` or `[n, width]`, of strings or integers.
    pub labels: Arc<Tensor>,
    pub rows: Arc<Vec<usize>>,
}

impl Keys {
    /// The keys that are stored under a second label, with their rows.
    fn aliases(&self) -> impl Iterator<Item = (&str, usize)> {
        let single = self.labels.as_strings().ok().filter(|strings| strings.len() == self.rows.len());
        let keys = single.into_iter().flat_map(|strings| strings.iter());
        keys.zip(self.rows.iter()).filter_map(|(key, &row)| Some((alias(key)?, row)))
    }
}

/// Floats hold TensorFlow's smaller floats and its booleans. Integers need doubles.
pub(crate) fn cell_type(dtype: DType) -> CellType {
    if dtype == DType::F64 || dtype.is_integer() { CellType::Double } else { CellType::Float }
}

impl Data {
    pub fn dense(values: Constant) -> Self {
        Self { values, keys: None, is_narrow: false }
    }

    pub fn keyed(values: Constant, keys: Keys) -> Self {
        Self { keys: Some(keys), ..Self::dense(values) }
    }

    /// Whether every row has its own number as a label.
    pub fn is_numbered(&self) -> bool {
        let Some(keys) = self.keys.as_ref().filter(|keys| keys.labels.rank() == 1) else { return false };
        let labels = keys.labels.as_slice::<i64>().unwrap_or_default();
        labels.iter().zip(keys.rows.iter()).filter(|(label, row)| **label == **row as i64).count()
            == self.values.shape()[0]
    }

    /// A mapped vector whose only cell is 1.
    pub fn one_label() -> Self {
        static ONE: LazyLock<Data> = LazyLock::new(|| {
            let keys = Keys { labels: Tensor::vector(vec![0i64]).into(), rows: vec![0].into() };
            Data::keyed(Tensor::vector(vec![1f32]).into(), keys)
        });
        ONE.clone()
    }

    /// A mapped vector with a 1 at the empty string.
    pub fn empty_label() -> Self {
        let labels = Tensor::strings(&[1], [""]).expect("there is one string").into();
        Self { keys: Some(Keys { labels, rows: vec![0].into() }), ..Self::one_label() }
    }

    /// Whether C++ can load this from JSON, where an address of several labels must have no empty one.
    pub fn fits_json(&self) -> bool {
        let addresses = self.keys.as_ref().filter(|keys| keys.labels.shape().get(1) > Some(&1));
        addresses.and_then(|keys| keys.labels.as_strings().ok()).is_none_or(|all| all.iter().all(|s| !s.is_empty()))
    }

    pub fn cell_type(&self) -> CellType {
        if self.is_narrow { CellType::BFloat16 } else { cell_type(self.values.dtype()) }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        let same_keys = || match (&self.keys, &other.keys) {
            (Some(a), Some(b)) => a.rows == b.rows && (Arc::ptr_eq(&a.labels, &b.labels) || a.labels == b.labels),
            (a, b) => a.is_none() && b.is_none(),
        };
        let same_cells = || self.values.reshape(other.values.shape()).is_ok_and(|values| values == other.values);
        self.is_narrow == other.is_narrow
            && self.values.shape().first() == other.values.shape().first()
            && same_cells()
            && same_keys()
    }

    /// About how large the binary file is.
    pub fn byte_len(&self) -> u64 {
        let width = self.stored_type().width().expect("a cell is a number");
        let Some(keys) = &self.keys else { return (self.values.len() * width) as u64 };
        let labels =
            keys.labels.as_strings().map_or(keys.labels.len() * 12, |strings| strings.byte_len() + strings.len());
        (labels + keys.rows.len() * self.row_len() * width) as u64
    }

    fn stored_type(&self) -> DType {
        match self.cell_type() {
            CellType::Double => DType::F64,
            CellType::BFloat16 => DType::BF16,
            _ => DType::F32,
        }
    }

    fn row_len(&self) -> usize {
        self.values.shape()[1..].iter().product()
    }

    /// `count` values from `start` on, in the cell type.
    fn cells(&self, start: usize, count: usize) -> io::Result<Tensor> {
        let dtype = self.values.dtype();
        let wanted = self.stored_type();
        let whole = || self.values.load();
        let part = || Tensor::filled(dtype, &[count], |out| self.values.read(start, out));
        let cells = if count == self.values.len() { whole() } else { part() };
        cells
            .and_then(
                |cells| {
                    if dtype == wanted { Ok(cells) } else { Tensor::from_f64s(wanted, &[count], &cells.to_f64s()?) }
                },
            )
            .map_err(io::Error::other)
    }
}

/// A constant of the profile, and its file.
pub struct ConstantFile {
    pub(crate) name: String,
    /// From the package's root.
    pub(crate) path: String,
    /// In TensorFlow's order, with the mapped dimensions first.
    pub(crate) ty: OrderedType,
    pub(crate) data: Data,
    pub(crate) format: ConstantFormat,
}

impl ConstantFile {
    /// Where the file belongs, from the package's root.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// About how large the binary file is.
    pub fn byte_len(&self) -> u64 {
        self.data.byte_len()
    }

    /// Writes the file, holding only a little of it in memory at a time.
    pub fn write(&self, writer: &mut dyn Write) -> io::Result<()> {
        let part = |mapped: bool| {
            let dimensions = self.ty.dimensions().iter().filter(|dimension| dimension.is_mapped() == mapped);
            OrderedType::new(dimensions.cloned()).map_err(io::Error::other)
        };
        let mut file = Writer {
            file: self,
            mapped: part(true)?,
            block: part(false)?,
            out: BufWriter::with_capacity(1 << 20, writer),
        };
        match self.format {
            ConstantFormat::Binary => file.binary()?,
            ConstantFormat::Json => file.json()?,
        }
        file.out.flush()
    }
}

struct Writer<'a> {
    file: &'a ConstantFile,
    mapped: OrderedType,
    block: OrderedType,
    out: BufWriter<&'a mut dyn Write>,
}

impl Writer<'_> {
    /// Calls `write` with each block's number, its labels by sorted dimension, and its cells in TensorFlow's order.
    fn blocks(&mut self, write: impl Fn(&mut Self, usize, &[String], &Tensor) -> io::Result<()>) -> io::Result<()> {
        let data = &self.file.data;
        let Some(keys) = &data.keys else { return write(self, 0, &[], &data.cells(0, data.values.len())?) };
        let (width, row_len) = (self.mapped.rank(), data.row_len());
        let order = (0..width).sorted_by_key(|&axis| self.mapped.dimension_map()[axis]).collect_vec();
        keys.rows.iter().enumerate().try_for_each(|(block, row)| {
            let labels = order.iter().map(|axis| label(&keys.labels, block * width + axis)).collect_vec();
            write(self, block, &labels, &data.cells(row * row_len, row_len)?)
        })?;
        (keys.rows.len()..).zip(keys.aliases()).try_for_each(|(block, (label, row))| {
            write(self, block, &[label.into()], &data.cells(row * row_len, row_len)?)
        })
    }

    fn count(&mut self, count: usize) -> io::Result<()> {
        match u32::try_from(count) {
            Ok(small @ ..128) => self.out.write_all(&[small as u8]),
            Ok(large @ ..0x8000_0000) => self.out.write_all(&(large | 0x8000_0000).to_be_bytes()),
            _ => Err(io::Error::other("a constant has more than 2^31 rows")),
        }
    }

    fn text(&mut self, text: &str) -> io::Result<()> {
        self.count(text.len()).and_then(|()| self.out.write_all(text.as_bytes()))
    }

    /// Tag 7 serves sparse tensors too: under their own tag, Java fails on an empty label.
    fn binary(&mut self) -> io::Result<()> {
        let keys = self.file.data.keys.as_ref();
        let stored = self.file.data.stored_type();
        let cell_tag = [DType::F64, DType::F32, DType::BF16].iter().position(|&dtype| dtype == stored).unwrap_or(0);
        self.out.write_all(&[if keys.is_some() { 7 } else { 6 }, cell_tag as u8])?;
        for ty in keys.map(|_| self.mapped.sorted()).into_iter().chain([self.block.sorted()]) {
            self.count(ty.rank())?;
            for dimension in ty.dimensions() {
                self.text(dimension.name())?;
                dimension.size().map_or(Ok(()), |size| self.count(size as usize))?;
            }
        }
        keys.map_or(Ok(()), |keys| self.count(keys.rows.len() + keys.aliases().count()))?;
        self.blocks(|file, _, labels, cells| {
            labels.iter().try_for_each(|label| file.text(label))?;
            match stored {
                DType::BF16 => file.big_endian::<2>(cells),
                DType::F32 => file.big_endian::<4>(cells),
                _ => file.big_endian::<8>(cells),
            }
        })
    }

    fn big_endian<const WIDTH: usize>(&mut self, cells: &Tensor) -> io::Result<()> {
        let pieces = self.block.remap_in_pieces(cells.bytes().as_chunks::<WIDTH>().0).map_err(io::Error::other)?;
        for piece in pieces {
            for part in piece.chunks(1 << 14) {
                let mut part = part.to_vec();
                part.iter_mut().for_each(|cell| cell.reverse());
                self.out.write_all(part.as_flattened())?;
            }
        }
        Ok(())
    }

    /// C++ reads a flat list for a tensor or a block of rank 2 or more as zeros, so those are nested.
    fn json(&mut self) -> io::Result<()> {
        let sizes =
            self.block.sorted().dimensions().iter().filter_map(Dimension::size).map(|size| size as usize).collect_vec();
        let (names, is_sparse) = (self.mapped.sorted(), sizes.is_empty());
        let (open, close) = if names.rank() == 1 {
            ("{", "}")
        } else if names.rank() > 1 {
            ("[", "]")
        } else {
            ("", "")
        };
        let key = if names.rank() == 0 {
            "values"
        } else if is_sparse {
            "cells"
        } else {
            "blocks"
        };
        write!(self.out, "{{\"{key}\":{open}")?;
        self.blocks(|file, block, labels, cells| {
            let cells = cells.to_f64s().map_err(io::Error::other)?;
            let cells = file.block.remap(&cells).map_err(io::Error::other)?;
            let quoted = labels.iter().map(|label| serde_json::Value::from(label.as_str())).collect_vec();
            write!(file.out, "{}", if block == 0 { "" } else { ",\n" })?;
            match &quoted[..] {
                [] => file.nested(&cells, &sizes),
                [label] => write!(file.out, "{label}:").and_then(|()| file.nested(&cells, &sizes)),
                _ => {
                    let address =
                        names.dimensions().iter().zip(&quoted).map(|(d, label)| format!("\"{}\":{label}", d.name()));
                    let key = if is_sparse { "value" } else { "values" };
                    write!(file.out, "{{\"address\":{{{}}},\"{key}\":", address.format(","))?;
                    file.nested(&cells, &sizes).and_then(|()| write!(file.out, "}}"))
                }
            }
        })?;
        writeln!(self.out, "{close}}}")
    }

    fn nested(&mut self, cells: &[f64], sizes: &[usize]) -> io::Result<()> {
        let Some((size, inner)) = sizes.split_first() else {
            return match cells[0] {
                cell if !cell.is_finite() => write!(self.out, "\"{}\"", cell.to_string().to_lowercase()),
                cell if self.file.data.cell_type() != CellType::Double => write!(self.out, "{:?}", cell as f32),
                cell => write!(self.out, "{cell:?}"),
            };
        };
        for (index, part) in cells.chunks(cells.len() / size).enumerate() {
            self.out.write_all(if index == 0 { b"[" } else { b"," })?;
            self.nested(part, inner)?;
        }
        self.out.write_all(b"]")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keyed(labels: Tensor, values: Tensor) -> Data {
        Data::keyed(values.into(), Keys { labels: labels.into(), rows: vec![0].into() })
    }

    #[test]
    fn a_matrix_in_a_json_table_is_nested() {
        let data =
            keyed(Tensor::strings(&[1], ["a"]).unwrap(), Tensor::new(&[1, 2, 2], vec![1f32, 2., 3., 4.]).unwrap());
        let ty = "tensor<float>(d0{},d1[2],d2[2])".parse().unwrap();
        let file = ConstantFile { name: "c".into(), path: "c".into(), ty, data, format: ConstantFormat::Json };
        let mut text = Vec::new();
        file.write(&mut text).unwrap();
        assert_eq!(String::from_utf8(text).unwrap(), "{\"blocks\":{\"a\":[[1.0,2.0],[3.0,4.0]]}}\n");
    }

    #[test]
    fn only_an_empty_label_in_an_address_does_not_fit_json() {
        let fits =
            |parts: [&str; 2]| keyed(Tensor::strings(&[1, 2], parts).unwrap(), Tensor::vector(vec![1f32])).fits_json();
        assert!(fits(["a", "b"]) && !fits(["a", ""]) && Data::empty_label().fits_json());
    }
}
