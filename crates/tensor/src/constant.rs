use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bytes::Bytes;

use crate::checksum::Summed;
use crate::tensor::check_bytes;
use crate::{Checksum, DType, Sizes, Tensor, TensorError, element_count};

/// Constants up to this many elements are compared by content, larger ones by identity.
const COMPARED: usize = 64;
/// How much of a constant that is not contiguous is assembled at a time.
const CHUNK_BYTES: usize = 1 << 20;

/// A tensor that may be larger than memory: it is described here, and read only on request.
#[derive(Clone)]
pub struct Constant {
    dtype: DType,
    shape: Sizes,
    storage: Arc<Storage>,
}

enum Storage {
    Owned(Tensor),
    /// The last element repeats to fill the shape.
    Splat(Tensor),
    /// Perhaps unaligned.
    Mapped(Bytes, Option<Summed>),
    /// Blocks that tile `whole`, the shape before any reshape, sorted by their start.
    Pieces {
        whole: Sizes,
        pieces: Vec<Piece>,
    },
    /// Row `r` is row `r / N` of part `r % N`.
    Interleaved(Vec<Constant>),
    /// Row `r` is row `rows[r]` of `whole`.
    Picked {
        whole: Constant,
        rows: Arc<Vec<usize>>,
    },
}

/// One block of a sliced tensor.
#[derive(Debug, Clone)]
pub struct Piece {
    /// Where the block starts on each axis.
    pub start: Vec<usize>,
    /// The block.
    pub part: Constant,
}

impl From<Tensor> for Constant {
    fn from(tensor: Tensor) -> Self {
        Self::stored(tensor.dtype(), &Sizes::from(tensor.shape()), Storage::Owned(tensor))
    }
}

impl Constant {
    fn stored(dtype: DType, shape: &[usize], storage: Storage) -> Self {
        Self { dtype, shape: shape.into(), storage: Arc::new(storage) }
    }

    /// Fixed-width elements that stay in their file.
    pub fn mapped(dtype: DType, shape: &[usize], bytes: Bytes, sum: Option<Checksum>) -> Result<Self, TensorError> {
        check_bytes(dtype, shape, bytes.len())?;
        let summed = sum.map(|sum| Summed::new(bytes.clone(), sum));
        Ok(Self::stored(dtype, shape, Storage::Mapped(bytes, summed)))
    }

    /// The elements of `head`, and then its last one until the shape is full. No elements means zeros.
    pub fn splat(shape: &[usize], head: Tensor) -> Result<Self, TensorError> {
        let count = element_count(shape)?;
        if count == 0 {
            return Ok(Tensor::zeros(head.dtype(), shape)?.into());
        }
        if head.len() >= count {
            return Ok(head.reshape(shape)?.into());
        }
        let head = if head.is_empty() { Tensor::zeros(head.dtype(), &[])? } else { head };
        Ok(Self::stored(head.dtype(), shape, Storage::Splat(head)))
    }

    /// Blocks that tile `shape` exactly, cut on any axes.
    pub fn pieces(dtype: DType, shape: &[usize], mut pieces: Vec<Piece>) -> Result<Self, TensorError> {
        let count = element_count(shape)?;
        pieces.retain(|piece| !piece.part.is_empty());
        pieces.sort_by(|a, b| a.start.cmp(&b.start));
        let inside = |p: &Piece| {
            (p.part.dtype, p.start.len(), p.part.shape.len()) == (dtype, shape.len(), shape.len())
                && (0..shape.len()).all(|axis| p.start[axis].saturating_add(p.part.shape[axis]) <= shape[axis])
        };
        let total = pieces.iter().try_fold(0usize, |total, piece| total.checked_add(piece.part.len()));
        if !pieces.iter().all(inside) || total != Some(count) || any_overlap(&pieces) {
            return Err(TensorError::BadParts(shape.to_vec()));
        }
        Ok(match pieces.as_slice() {
            [] => Tensor::zeros(dtype, shape)?.into(),
            [only] => only.part.clone(),
            _ => Self::stored(dtype, shape, Storage::Pieces { whole: shape.into(), pieces }),
        })
    }

    /// The rows of each part in turn.
    pub fn stacked(parts: &[Self]) -> Result<Self, TensorError> {
        let shape = joined_shape(parts)?;
        let mut start = vec![0; shape.len()];
        let pieces = parts.iter().map(|part| {
            let piece = Piece { start: start.clone(), part: part.clone() };
            start[0] += part.shape[0];
            piece
        });
        Self::pieces(parts[0].dtype, &shape, pieces.collect())
    }

    /// The table whose row `r` is row `r / N` of part `r % N`.
    pub fn interleaved(parts: &[Self]) -> Result<Self, TensorError> {
        let shape = joined_shape(parts)?;
        let share = |index: usize| (shape[0] + parts.len() - 1 - index) / parts.len();
        if parts.iter().enumerate().any(|(index, part)| part.shape[0] != share(index)) {
            return Err(TensorError::BadParts(shape.to_vec()));
        }
        Ok(Self::stored(parts[0].dtype, &shape, Storage::Interleaved(parts.to_vec())))
    }

    /// These rows of it, still unread. They must exist.
    pub fn picked(&self, rows: Arc<Vec<usize>>) -> Self {
        let shape = [&[rows.len()], &self.shape[1..]].concat();
        Self::stored(self.dtype, &shape, Storage::Picked { whole: self.clone(), rows })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether it is so small that comparing or hashing it reads its elements.
    pub fn is_small(&self) -> bool {
        self.len() <= COMPARED
    }

    /// The size of the elements once loaded. A string that is not in memory yet counts as its offset alone.
    pub fn byte_len(&self) -> usize {
        match (&*self.storage, self.dtype.width()) {
            (_, Some(width)) => self.len() * width,
            (Storage::Owned(tensor), None) => self.len() * 8 + tensor.as_strings().map_or(0, |s| s.byte_len()),
            (_, None) => self.len() * 8,
        }
    }

    /// The same elements in another shape, still unread.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self, TensorError> {
        if element_count(shape)? != self.len() {
            return Err(TensorError::WrongLength { shape: shape.to_vec(), count: self.len(), unit: "elements" });
        }
        Ok(Self { dtype: self.dtype, shape: shape.into(), storage: self.storage.clone() })
    }

    /// The scalar that every element equals, where that is known without reading them.
    pub fn uniform(&self) -> Option<Tensor> {
        match &*self.storage {
            Storage::Splat(head) if head.len() == 1 => head.reshape(&[]).ok(),
            _ if self.len() == 1 => self.load().ok()?.reshape(&[]).ok(),
            _ => None,
        }
    }

    /// All the bytes, where they are fixed-width and lie in one run. They may be unaligned.
    pub fn contiguous(&self) -> Option<&[u8]> {
        match &*self.storage {
            Storage::Owned(tensor) if self.dtype != DType::String => Some(tensor.bytes()),
            Storage::Mapped(bytes, _) => Some(bytes),
            _ => None,
        }
    }

    /// The bytes of `count` fixed-width elements from flat position `start` on, where they lie in one run.
    pub fn run(&self, start: usize, count: usize) -> Option<&[u8]> {
        let run = if count == 0 { &[] } else { self.run_at(start, count).0 };
        (run.len() == count * self.dtype.width()?).then_some(run)
    }

    /// The constant as a tensor, which shares a mapped file if that is aligned and in one run.
    pub fn load(&self) -> Result<Tensor, TensorError> {
        match &*self.storage {
            Storage::Owned(tensor) => tensor.reshape(&self.shape),
            Storage::Mapped(bytes, _) => Tensor::from_bytes(self.dtype, &self.shape, bytes.clone()),
            _ if self.dtype == DType::String => {
                Tensor::strings(&self.shape, (0..self.len()).map(|index| self.run_at(index, 1).0))
            }
            _ => Tensor::filled(self.dtype, &self.shape, |out| self.read(0, out)),
        }
    }

    /// Copies fixed-width elements, from flat position `start` on, until `out` is full.
    pub fn read(&self, mut start: usize, mut out: &mut [u8]) {
        let width = self.dtype.width().expect("strings are loaded, not read");
        while !out.is_empty() {
            match &*self.storage {
                Storage::Picked { whole, rows } => return whole.read_rows(rows, start, out),
                Storage::Pieces { whole, pieces } => {
                    let (part, offset, available) = locate(whole, pieces, start);
                    let count = available.min(out.len() / width);
                    part.read(offset, out.split_off_mut(..count * width).expect("that many are left"));
                    start += count;
                    continue;
                }
                _ => {}
            }
            let (run, count) = self.run_at(start, out.len() / width);
            let (head, rest) = out.split_at_mut(count * width);
            if run.len() == head.len() {
                head.copy_from_slice(run);
            } else {
                head.chunks_exact_mut(width).for_each(|element| element.copy_from_slice(run));
            }
            (start, out) = (start + count, rest);
        }
    }

    /// [`Constant::read`] for what `rows` pick. Rows mostly follow each other in one long run, which is found only once.
    fn read_rows(&self, rows: &[usize], start: usize, mut out: &mut [u8]) {
        let width = self.dtype.width().expect("strings are loaded, not read");
        let row_len: usize = self.shape[1..].iter().product();
        let mut column = start % row_len;
        let mut run_start = 0;
        let mut run: &[u8] = &[];
        for row in &rows[start / row_len..] {
            let length = ((row_len - column) * width).min(out.len());
            let Some(head) = out.split_off_mut(..length).filter(|head| !head.is_empty()) else { return };
            let at = row * row_len + std::mem::take(&mut column);
            match at.checked_sub(run_start).and_then(|offset| run.get(offset * width..)?.get(..length)) {
                Some(bytes) => head.copy_from_slice(bytes),
                None => {
                    self.read(at, head);
                    run_start = at;
                    run = self.run_at(at, self.len() - at).0;
                }
            }
        }
    }

    /// Hands `sink` the bytes of the fixed-width elements in order, in chunks of whole elements.
    pub fn stream<E>(&self, mut sink: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        if let Some(bytes) = self.contiguous() {
            return sink(bytes);
        }
        let width = self.dtype.width().expect("strings are loaded, not streamed");
        let mut chunk = vec![0; CHUNK_BYTES.min(self.byte_len())];
        for start in (0..self.len()).step_by(CHUNK_BYTES / width) {
            let chunk = &mut chunk[..CHUNK_BYTES.min((self.len() - start) * width)];
            self.read(start, chunk);
            sink(chunk)?;
        }
        Ok(())
    }

    /// Compares every byte that has a checksum with it. Only the first call reads them.
    pub fn verify(&self) -> Result<(), TensorError> {
        self.summed().into_iter().try_for_each(Summed::verify)
    }

    /// The runs of bytes that have a checksum.
    pub(crate) fn summed(&self) -> Vec<&Summed> {
        match &*self.storage {
            Storage::Mapped(_, summed) => summed.iter().collect(),
            Storage::Owned(_) | Storage::Splat(_) => Vec::new(),
            Storage::Pieces { pieces, .. } => pieces.iter().flat_map(|piece| piece.part.summed()).collect(),
            Storage::Interleaved(parts) => parts.iter().flat_map(Self::summed).collect(),
            Storage::Picked { whole, .. } => whole.summed(),
        }
    }

    /// Between 1 and `most` elements from `start` on, and how many: their bytes, or those of one that repeats.
    fn run_at(&self, start: usize, most: usize) -> (&[u8], usize) {
        let width = self.dtype.width();
        match &*self.storage {
            Storage::Splat(head) if start + 1 >= head.len() => (head.element_bytes(head.len() - 1), most),
            Storage::Splat(head) => (head.element_bytes(start), 1),
            Storage::Owned(tensor) if width.is_none() => (tensor.element_bytes(start), 1),
            Storage::Owned(_) | Storage::Mapped(..) => {
                let width = width.unwrap_or(0);
                (&self.contiguous().unwrap_or_default()[start * width..][..most * width], most)
            }
            Storage::Interleaved(parts) => {
                let row_len: usize = parts[0].shape[1..].iter().product();
                let (row, column) = (start / row_len, start % row_len);
                parts[row % parts.len()].run_at(row / parts.len() * row_len + column, most.min(row_len - column))
            }
            Storage::Picked { whole, rows } => {
                let row_len: usize = whole.shape[1..].iter().product();
                let (row, column) = (start / row_len, start % row_len);
                whole.run_at(rows[row] * row_len + column, most.min(row_len - column))
            }
            Storage::Pieces { whole, pieces } => {
                let (part, offset, available) = locate(whole, pieces, start);
                part.run_at(offset, most.min(available))
            }
        }
    }
}

/// The piece that holds flat position `at`, the position within it, and how many elements follow in both.
fn locate<'a>(whole: &[usize], pieces: &'a [Piece], mut at: usize) -> (&'a Constant, usize, usize) {
    let mut index = Sizes::from(whole);
    for size in index.iter_mut().rev() {
        (*size, at) = (at % *size, at / *size);
    }
    let holds = |p: &&Piece| (0..whole.len()).all(|a| index[a].wrapping_sub(p.start[a]) < p.part.shape[a]);
    let before = pieces.partition_point(|piece| piece.start[..] <= index[..]);
    let Piece { start, part } = pieces[..before].iter().rev().find(holds).expect("the pieces tile the whole");
    let offset = (0..whole.len()).fold(0, |offset, axis| offset * part.shape[axis] + index[axis] - start[axis]);
    let last_cut = (0..whole.len()).rfind(|&axis| part.shape[axis] != whole[axis]).unwrap_or(0);
    let run: usize = part.shape[last_cut..].iter().product();
    (part, offset, run - offset % run)
}

/// `pieces` are sorted, so only those that start before one ends on the first axis can meet it.
fn any_overlap(pieces: &[Piece]) -> bool {
    let end = |piece: &Piece, axis: usize| piece.start[axis] + piece.part.shape[axis];
    pieces.iter().enumerate().any(|(index, a)| {
        let mut near = pieces[index + 1..].iter().take_while(|b| a.start.is_empty() || b.start[0] < end(a, 0));
        near.any(|b| (0..a.start.len()).all(|axis| a.start[axis] < end(b, axis) && b.start[axis] < end(a, axis)))
    })
}

fn joined_shape(parts: &[Constant]) -> Result<Sizes, TensorError> {
    let mut shape = parts.first().map(|first| first.shape.clone()).unwrap_or_default();
    let alike = |part: &Constant| part.dtype == parts[0].dtype && part.shape.get(1..) == shape.get(1..);
    if shape.is_empty() || !parts.iter().all(alike) {
        return Err(TensorError::BadParts(shape.to_vec()));
    }
    shape[0] = parts.iter().fold(0, |rows, part| part.shape[0].saturating_add(rows));
    element_count(&shape).map(|_| shape)
}

/// Never reads a large constant: those are equal only if they share their storage.
impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, &self.shape) == (other.dtype, &other.shape)
            && (Arc::ptr_eq(&self.storage, &other.storage) || self.is_small() && self.load() == other.load())
    }
}

impl Eq for Constant {}

impl Hash for Constant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.dtype, &self.shape).hash(state);
        if self.is_small() {
            self.load().ok().hash(state);
        } else {
            Arc::as_ptr(&self.storage).hash(state);
        }
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_small().then(|| self.load()) {
            Some(Ok(tensor)) => tensor.fmt(f),
            _ => write!(f, "{}{:?}", self.dtype, self.shape()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ints(shape: &[usize], values: &[i32]) -> Constant {
        Tensor::new(shape, values.to_vec()).unwrap().into()
    }

    fn loaded(constant: Result<Constant, TensorError>) -> Vec<i32> {
        constant.unwrap().load().unwrap().as_slice().unwrap().to_vec()
    }

    #[test]
    fn pieces_may_be_cut_on_any_axis() {
        let pieces = vec![
            Piece { start: vec![1, 1], part: ints(&[2, 2], &[4, 5, 7, 8]) },
            Piece { start: vec![0, 0], part: ints(&[1, 3], &[0, 1, 2]) },
            Piece { start: vec![1, 0], part: ints(&[2, 1], &[3, 6]) },
        ];
        assert_eq!(loaded(Constant::pieces(DType::I32, &[3, 3], pieces)), [0, 1, 2, 3, 4, 5, 6, 7, 8]);
    }

    #[test]
    fn overlapping_pieces_are_refused() {
        let piece = |start| Piece { start: vec![start], part: ints(&[2], &[0, 0]) };
        assert!(Constant::pieces(DType::I32, &[4], vec![piece(0), piece(1)]).is_err());
    }

    #[test]
    fn rows_interleave_and_stack() {
        let parts = [ints(&[2, 2], &[0, 1, 4, 5]), ints(&[1, 2], &[2, 3])];
        assert_eq!(loaded(Constant::interleaved(&parts)), [0, 1, 2, 3, 4, 5]);
        assert_eq!(loaded(Constant::stacked(&parts)), [0, 1, 4, 5, 2, 3]);
    }

    #[test]
    fn picked_rows_read_alike_from_any_position() {
        let splat = Constant::splat(&[2, 2], Tensor::scalar(9)).unwrap();
        let whole = Constant::stacked(&[ints(&[3, 2], &[0, 1, 2, 3, 4, 5]), splat]).unwrap();
        let picked = whole.picked(vec![0, 2, 4, 1, 2].into());
        let expected = [0, 1, 4, 5, 9, 9, 2, 3, 4, 5];
        assert_eq!(loaded(Ok(picked.clone())), expected);
        for start in 0..expected.len() - 3 {
            let mut three = [0i32; 3];
            picked.read(start, bytemuck::cast_slice_mut(&mut three));
            assert_eq!(three, expected[start..][..3]);
        }
    }

    #[test]
    fn a_splat_repeats_its_last_element() {
        assert_eq!(loaded(Constant::splat(&[4], Tensor::vector(vec![1, 2]))), [1, 2, 2, 2]);
        assert_eq!(loaded(Constant::splat(&[2], Tensor::vector(Vec::<i32>::new()))), [0, 0]);
    }

    #[test]
    fn a_flipped_bit_fails_the_checksum() {
        let sum = Checksum { crc32c: crc32c::crc32c(&[1, 2]), what: "w".into() };
        let mapped = |bytes| Constant::mapped(DType::U8, &[2], Bytes::from_static(bytes), Some(sum.clone())).unwrap();
        assert_eq!(mapped(&[1, 2]).verify(), Ok(()));
        assert_eq!(mapped(&[1, 3]).verify(), Err(TensorError::Damaged("w".into())));
    }
}
