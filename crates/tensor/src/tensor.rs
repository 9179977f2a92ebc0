use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;

use crate::{Block, DType, Element, Strings, TensorError, with_element};

/// A concrete shape.
pub type Sizes = SmallVec<[usize; 5]>;

/// How many elements a shape holds. Its non-zero sizes must multiply without overflow, so strides are safe too.
pub fn element_count(shape: &[usize]) -> Result<usize, TensorError> {
    let product = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1)));
    match product.filter(|&count| count <= isize::MAX as usize / 8) {
        Some(count) => Ok(if shape.contains(&0) { 0 } else { count }),
        None => Err(TensorError::TooLarge(shape.to_vec())),
    }
}

/// An immutable array in row-major order. Clones share the elements.
///
/// Tensors are equal when their types, shapes and bits are, so a NaN equals itself.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Sizes,
    data: Data,
}

/// Fixed-width data is aligned for its type, and booleans are 0 or 1.
#[derive(Clone)]
enum Data {
    Shared(Bytes),
    Block(Arc<Block>, Range<usize>),
    Strings(Arc<Strings>),
}

struct Elements<T>(Vec<T>);

impl<T: Element> AsRef<[u8]> for Elements<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

fn check_length(shape: &[usize], width: usize, count: usize, unit: &'static str) -> Result<(), TensorError> {
    if element_count(shape)? * width == count {
        Ok(())
    } else {
        Err(TensorError::WrongLength { shape: shape.to_vec(), count, unit })
    }
}

pub(crate) fn check_bytes(dtype: DType, shape: &[usize], bytes: usize) -> Result<usize, TensorError> {
    let width = dtype.width().ok_or(TensorError::WrongType { expected: DType::U8, actual: dtype })?;
    check_length(shape, width, bytes, "bytes").map(|()| width)
}

impl Tensor {
    /// A tensor of the given elements, which must fill the shape.
    pub fn new<T: Element>(shape: &[usize], elements: Vec<T>) -> Result<Self, TensorError> {
        check_length(shape, 1, elements.len(), "elements")?;
        Ok(Self { shape: shape.into(), ..Self::vector(elements) })
    }

    /// A tensor of rank 1.
    pub fn vector<T: Element>(elements: Vec<T>) -> Self {
        let shape = Sizes::from_slice(&[elements.len()]);
        Self { dtype: T::DTYPE, shape, data: Data::Shared(Bytes::from_owner(Elements(elements))) }
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(element: T) -> Self {
        Self { shape: Sizes::new(), ..Self::vector(vec![element]) }
    }

    /// A tensor of byte strings, which must fill the shape.
    pub fn strings<S: AsRef<[u8]>>(shape: &[usize], strings: impl IntoIterator<Item = S>) -> Result<Self, TensorError> {
        Self::from_strings(shape, strings.into_iter().collect::<Strings>())
    }

    #[doc(hidden)]
    pub fn from_strings(shape: &[usize], strings: impl Into<Arc<Strings>>) -> Result<Self, TensorError> {
        let strings = strings.into();
        check_length(shape, 1, strings.len(), "strings")?;
        Ok(Self { dtype: DType::String, shape: shape.into(), data: Data::Strings(strings) })
    }

    /// Shares little-endian `bytes` where they are aligned, and copies them where they are not.
    #[doc(hidden)]
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: Bytes) -> Result<Self, TensorError> {
        let width = check_bytes(dtype, shape, bytes.len())?;
        if dtype != DType::Bool && bytes.as_ptr().addr().is_multiple_of(width) {
            return Ok(Self { dtype, shape: shape.into(), data: Data::Shared(bytes) });
        }
        Self::filled(dtype, shape, |out| out.copy_from_slice(&bytes))
    }

    /// A fixed-width tensor whose bytes start as zeros and are then written by `fill`.
    #[doc(hidden)]
    pub fn filled(dtype: DType, shape: &[usize], fill: impl FnOnce(&mut [u8])) -> Result<Self, TensorError> {
        let width = dtype.width().ok_or(TensorError::WrongType { expected: DType::U8, actual: dtype })?;
        let length = element_count(shape)? * width;
        let mut block = Block::zeroed(length).ok_or_else(|| TensorError::TooLarge(shape.to_vec()))?;
        fill(block.slice_mut(length));
        if dtype == DType::Bool {
            block.slice_mut::<u8>(length).iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(Self::from_block(dtype, shape.into(), Arc::new(block)))
    }

    /// The start of `block`, which must be long enough, as a fixed-width tensor.
    #[doc(hidden)]
    #[inline]
    pub fn from_block(dtype: DType, shape: Sizes, block: Arc<Block>) -> Self {
        let length = shape.iter().product::<usize>() * dtype.width().expect("a block holds no strings");
        assert!(length <= block.capacity());
        Self { dtype, shape, data: Data::Block(block, 0..length) }
    }

    /// Gives up the tensor for its block, which other tensors may still share.
    #[doc(hidden)]
    #[inline]
    pub fn into_block(self) -> Option<Arc<Block>> {
        match self.data {
            Data::Block(block, _) => Some(block),
            Data::Shared(_) | Data::Strings(_) => None,
        }
    }

    /// The block that holds the elements, if one does.
    #[doc(hidden)]
    #[inline]
    pub fn block(&self) -> Option<&Arc<Block>> {
        match &self.data {
            Data::Block(block, _) => Some(block),
            Data::Shared(_) | Data::Strings(_) => None,
        }
    }

    /// Zeros, `false`s or empty strings.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self, TensorError> {
        match dtype {
            DType::String => Self::strings(shape, std::iter::repeat_n(b"", element_count(shape)?)),
            _ => Self::filled(dtype, shape, |_| {}),
        }
    }

    /// Numbers converted to `dtype`.
    #[doc(hidden)]
    pub fn from_f64s(dtype: DType, shape: &[usize], values: &[f64]) -> Result<Self, TensorError> {
        with_element!(dtype, T => Self::new(shape, values.iter().map(|&v| T::from_f64(v)).collect()),
            Err(TensorError::WrongType { expected: DType::F64, actual: dtype }))
    }

    /// Integers converted to `dtype`.
    #[doc(hidden)]
    pub fn from_i64s(dtype: DType, shape: &[usize], values: &[i64]) -> Result<Self, TensorError> {
        with_element!(dtype, T => Self::new(shape, values.iter().map(|&v| T::from_i64(v)).collect()),
            Err(TensorError::WrongType { expected: DType::I64, actual: dtype }))
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The elements, if they are `T`s.
    #[inline]
    pub fn as_slice<T: Element>(&self) -> Result<&[T], TensorError> {
        if self.dtype == T::DTYPE {
            Ok(T::view(self.bytes()))
        } else {
            Err(TensorError::WrongType { expected: T::DTYPE, actual: self.dtype })
        }
    }

    /// The elements, if they are strings.
    #[inline]
    pub fn as_strings(&self) -> Result<&Strings, TensorError> {
        match &self.data {
            Data::Strings(strings) => Ok(strings),
            _ => Err(TensorError::WrongType { expected: DType::String, actual: self.dtype }),
        }
    }

    /// The bytes of fixed-width elements; none for strings.
    #[doc(hidden)]
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match &self.data {
            Data::Shared(bytes) => bytes,
            Data::Block(block, range) => &block.bytes()[range.clone()],
            Data::Strings(_) => &[],
        }
    }

    /// The bytes that stand for one element: its text, or its little-endian form.
    #[doc(hidden)]
    #[inline]
    pub fn element_bytes(&self, index: usize) -> &[u8] {
        match (&self.data, self.dtype.width()) {
            (Data::Strings(strings), _) => &strings[index],
            (_, width) => &self.bytes()[index * width.unwrap_or(0)..][..width.unwrap_or(0)],
        }
    }

    /// Numbers or booleans, each converted to `f64`.
    #[doc(hidden)]
    pub fn to_f64s(&self) -> Result<Vec<f64>, TensorError> {
        with_element!(self.dtype, T => Ok(self.as_slice::<T>()?.iter().map(|v| v.as_f64()).collect()),
            Err(TensorError::WrongType { expected: DType::F64, actual: self.dtype }))
    }

    /// Numbers or booleans, each converted to `i64`.
    #[doc(hidden)]
    pub fn to_i64s(&self) -> Result<Vec<i64>, TensorError> {
        with_element!(self.dtype, T => Ok(self.as_slice::<T>()?.iter().map(|v| v.as_i64()).collect()),
            Err(TensorError::WrongType { expected: DType::I64, actual: self.dtype }))
    }

    /// The same elements in another shape.
    #[inline]
    pub fn reshape(&self, shape: &[usize]) -> Result<Self, TensorError> {
        check_length(shape, 1, self.len(), "elements")?;
        Ok(Self { dtype: self.dtype, shape: shape.into(), data: self.data.clone() })
    }

    /// The same bytes as numbers of another type, if it is as wide.
    #[doc(hidden)]
    pub fn retyped(&self, dtype: DType) -> Option<Self> {
        (dtype.is_number() && dtype.width() == self.dtype.width()).then(|| Self { dtype, ..self.clone() })
    }

    /// The elements from flat position `start` on, as many as fill `shape`. Only strings are copied.
    #[doc(hidden)]
    pub fn window(&self, start: usize, shape: &[usize]) -> Self {
        let (end, width) = (start + shape.iter().product::<usize>(), self.dtype.width().unwrap_or(0));
        assert!(end <= self.len());
        let data = match &self.data {
            Data::Shared(bytes) => Data::Shared(bytes.slice(start * width..end * width)),
            Data::Block(block, at) => Data::Block(block.clone(), at.start + start * width..at.start + end * width),
            Data::Strings(strings) => Data::Strings(Arc::new(strings.part(start..end))),
        };
        Self { dtype: self.dtype, shape: shape.into(), data }
    }

    /// A copy of the given positions on the first axis, which must exist.
    #[doc(hidden)]
    pub fn take_rows(&self, rows: &[usize]) -> Result<Self, TensorError> {
        let mut shape = self.shape.clone();
        shape[0] = rows.len();
        let row: usize = shape[1..].iter().product();
        if let Data::Strings(strings) = &self.data {
            return Self::strings(&shape, rows.iter().flat_map(|&r| (r * row..(r + 1) * row).map(|i| &strings[i])));
        }
        let (bytes, width) = (self.bytes(), row * self.dtype.width().unwrap_or(0));
        Self::filled(self.dtype, &shape, |out| {
            if width == size_of::<u64>() {
                // A table's millions of keys are copied without a call for each.
                let words = bytes.as_chunks::<8>().0;
                return out.as_chunks_mut().0.iter_mut().zip(rows).for_each(|(out, &r)| *out = words[r]);
            }
            for (out, &r) in out.chunks_exact_mut(width.max(1)).zip(rows) {
                out.copy_from_slice(&bytes[r * width..][..width]);
            }
        })
    }

    /// Joins tensors of one type and one row shape on their first axis. There must be at least one.
    #[doc(hidden)]
    pub fn concat_rows(parts: &[Self]) -> Result<Self, TensorError> {
        let first = &parts[0];
        if parts.iter().any(|p| p.dtype != first.dtype || p.rank() == 0 || p.shape[1..] != first.shape[1..]) {
            return Err(TensorError::BadParts(first.shape.to_vec()));
        }
        let mut shape = first.shape.clone();
        shape[0] = parts.iter().map(|part| part.shape[0]).sum();
        match parts {
            [only] => Ok(only.clone()),
            _ if first.dtype == DType::String => {
                Self::strings(&shape, parts.iter().flat_map(Self::as_strings).flat_map(Strings::iter))
            }
            _ => Self::filled(first.dtype, &shape, |mut out| {
                for part in parts {
                    let (head, rest) = out.split_at_mut(part.bytes().len());
                    head.copy_from_slice(part.bytes());
                    out = rest;
                }
            }),
        }
    }

    /// One element as a message would show it, with a string quoted and escaped.
    #[doc(hidden)]
    pub fn describe_element(&self, index: usize) -> String {
        with_element!(self.dtype, T => T::view(self.bytes())[index].to_string(),
            format!("{:?}", String::from_utf8_lossy(self.element_bytes(index))))
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, &self.shape, self.bytes()) == (other.dtype, &other.shape, other.bytes())
            && self.as_strings().ok() == other.as_strings().ok()
    }
}

impl Eq for Tensor {}

impl Hash for Tensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.dtype, &self.shape, self.bytes(), self.as_strings().ok()).hash(state);
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 12;
        let head: Vec<_> = (0..self.len().min(SHOWN)).map(|index| self.describe_element(index)).collect();
        let more = if self.len() > SHOWN { ", …" } else { "" };
        write!(f, "{}{:?}({}{more})", self.dtype, self.shape(), head.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unaligned_bytes_are_read_correctly() {
        let bytes: Vec<u8> = [0u8].into_iter().chain(1.5f32.to_le_bytes()).chain((-2f32).to_le_bytes()).collect();
        let tensor = Tensor::from_bytes(DType::F32, &[2], Bytes::from(bytes).slice(1..)).unwrap();
        assert_eq!(tensor.as_slice::<f32>().unwrap(), [1.5, -2.0]);
    }

    #[test]
    fn any_non_zero_byte_is_true() {
        let tensor = Tensor::from_bytes(DType::Bool, &[2], Bytes::from_static(&[0, 7])).unwrap();
        assert_eq!(tensor.as_slice::<bool>().unwrap(), [false, true]);
    }

    #[test]
    fn sizes_that_overflow_are_refused_even_beside_a_zero() {
        assert!(element_count(&[1 << 32, 1 << 32]).is_err());
        assert!(element_count(&[1 << 40, 0, 1 << 40]).is_err());
        assert!(Tensor::new(&[3], vec![1i32]).is_err());
    }
}
