//! The buffers of one session: reused from step to step and from run to run, and counted against the limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytemuck::Pod;
use tfport_tensor::{Block, Constant, DType, Element, Sizes, Strings, Tensor, element_count};

use crate::error::{KernelError, Result};

/// Sizes are rounded up to one of four steps per doubling, so that a batch of another size finds its buffers too.
fn size_class(bytes: usize) -> (usize, usize) {
    let last = bytes.max(64) - 1;
    let shift = last.ilog2() as usize - 2;
    (shift * 4 + (last >> shift), ((last >> shift) + 1) << shift)
}

pub(crate) struct Memory {
    limit: usize,
    /// The capacity of every block that was made here and still lives.
    meter: Arc<AtomicUsize>,
    /// What the caller still held when this run began, which does not count.
    held: usize,
    free: Vec<Vec<Arc<Block>>>,
    free_bytes: usize,
    /// The blocks of the last outputs, to be taken back if the caller has dropped them by the next run.
    lent: Vec<Arc<Block>>,
}

/// A tensor that is being written. It starts with the contents of an earlier one.
pub(crate) struct Buffer {
    block: Arc<Block>,
    dtype: DType,
    shape: Sizes,
    bytes: usize,
}

impl Buffer {
    /// The elements, or their bits as any other type. Booleans are bytes, and must be left 0 or 1.
    #[inline]
    pub(crate) fn slice<T: Pod>(&mut self) -> &mut [T] {
        Arc::get_mut(&mut self.block).expect("a buffer is not shared").slice_mut(self.bytes / size_of::<T>())
    }

    #[inline]
    pub(crate) fn finish(self) -> Tensor {
        Tensor::from_block(self.dtype, self.shape, self.block)
    }
}

impl Memory {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, meter: Arc::default(), held: 0, free: Vec::new(), free_bytes: 0, lent: Vec::new() }
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    pub(crate) fn begin_run(&mut self) {
        while let Some(block) = self.lent.pop() {
            self.recycle_block(block);
        }
        self.held = self.meter.load(Ordering::Relaxed).saturating_sub(self.free_bytes);
    }

    pub(crate) fn lend(&mut self, output: &Tensor) {
        self.lent.extend(output.block().cloned());
    }

    /// Fails unless `count` more things of `size` bytes each fit the limit.
    pub(crate) fn admit(&mut self, count: usize, size: usize) -> Result<()> {
        let fits = |memory: &Self| {
            let used = memory.meter.load(Ordering::Relaxed).saturating_sub(memory.held);
            used.saturating_add(count.saturating_mul(size)) <= memory.limit.min(isize::MAX as usize)
        };
        if !fits(self) {
            (self.free, self.free_bytes) = (Vec::new(), 0);
        }
        if fits(self) {
            Ok(())
        } else {
            Err(KernelError::MemoryLimit { bytes: count as u128 * size as u128, limit: self.limit })
        }
    }

    /// Like [`Memory::admit`], for the elements of a shape, whose number it returns.
    pub(crate) fn admit_shape(&mut self, shape: &[usize], size: usize) -> Result<usize> {
        let count = self.count(shape)?;
        self.admit(count, size).map(|()| count)
    }

    #[inline]
    fn count(&self, shape: &[usize]) -> Result<usize> {
        element_count(shape).map_err(|_| {
            let bytes = shape.iter().fold(1u128, |count, &size| count.saturating_mul(size.max(1) as u128));
            KernelError::MemoryLimit { bytes, limit: self.limit }
        })
    }

    /// Room for a tensor of a fixed-width type.
    #[inline]
    pub(crate) fn buffer(&mut self, dtype: DType, shape: &[usize]) -> Result<Buffer> {
        let bytes = self.count(shape)? * dtype.width().ok_or(KernelError::WrongType(dtype))?;
        let (class, capacity) = size_class(bytes);
        let block = match self.free.get_mut(class).and_then(Vec::pop) {
            Some(block) => {
                self.free_bytes -= capacity;
                block
            }
            None => {
                self.admit(bytes, 1)?;
                Arc::new(Block::metered(capacity, &self.meter).ok_or(KernelError::OutOfMemory(bytes))?)
            }
        };
        Ok(Buffer { block, dtype, shape: Sizes::from_slice(shape), bytes })
    }

    /// A tensor whose every element `fill` writes.
    #[inline]
    pub(crate) fn filled<T: Element + Pod>(
        &mut self,
        shape: &[usize],
        fill: impl FnOnce(&mut [T]) -> Result<()>,
    ) -> Result<Tensor> {
        let mut buffer = self.buffer(T::DTYPE, shape)?;
        fill(buffer.slice())?;
        Ok(buffer.finish())
    }

    /// A tensor of `elements`, of which there must be enough.
    #[inline]
    pub(crate) fn collect<T: Element>(
        &mut self,
        shape: &[usize],
        elements: impl IntoIterator<Item = T>,
    ) -> Result<Tensor> {
        let mut buffer = self.buffer(T::DTYPE, shape)?;
        for (out, element) in buffer.slice::<u8>().chunks_exact_mut(size_of::<T>()).zip(elements) {
            out.copy_from_slice(bytemuck::bytes_of(&element));
        }
        Ok(buffer.finish())
    }

    /// A tensor that is safe to keep: an input may borrow memory, such as a NumPy array, that changes after the run.
    pub(crate) fn own(&mut self, tensor: Tensor) -> Result<Tensor> {
        if tensor.block().is_some() || tensor.dtype() == DType::String {
            return Ok(tensor);
        }
        let mut buffer = self.buffer(tensor.dtype(), tensor.shape())?;
        buffer.slice::<u8>().copy_from_slice(tensor.bytes());
        Ok(buffer.finish())
    }

    /// Reads a whole constant, and so also checks it. One that its file does not spell out counts against the limit.
    pub(crate) fn load(&mut self, constant: &Constant) -> Result<Tensor> {
        if constant.contiguous().is_none() {
            self.admit(constant.byte_len(), 1)?;
        }
        constant.verify()?;
        Ok(constant.load()?)
    }

    /// A tensor of strings that are known beforehand, and so can be measured before they are copied.
    pub(crate) fn strings<'a>(
        &mut self,
        shape: &[usize],
        strings: impl Iterator<Item = &'a [u8]> + Clone,
    ) -> Result<Tensor> {
        let offsets = self.admit_shape(shape, size_of::<usize>())? * size_of::<usize>();
        self.admit(strings.clone().fold(offsets, |total, string| total.saturating_add(string.len())), 1)?;
        Ok(Tensor::strings(shape, strings)?)
    }

    /// Appends to strings that are being made, within the limit.
    #[inline]
    pub(crate) fn push_string(&mut self, strings: &mut Strings, string: &[u8]) -> Result<()> {
        self.admit(strings.byte_len() + strings.len() * size_of::<usize>() + string.len(), 1)?;
        strings.push(string);
        Ok(())
    }

    /// Takes back a tensor's block, unless another tensor shares it.
    #[inline]
    pub(crate) fn recycle(&mut self, tensor: Tensor) {
        if let Some(block) = tensor.into_block() {
            self.recycle_block(block);
        }
    }

    #[inline]
    fn recycle_block(&mut self, block: Arc<Block>) {
        if Arc::strong_count(&block) == 1 && block.is_metered_by(&self.meter) {
            let (class, capacity) = size_class(block.capacity());
            if self.free.len() <= class {
                self.free.resize_with(class + 1, Vec::new);
            }
            self.free_bytes += capacity;
            self.free[class].push(block);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_holds_its_sizes_and_wastes_at_most_a_quarter() {
        for bytes in 64..5000 {
            let (class, capacity) = size_class(bytes);
            assert!(bytes <= capacity && capacity <= bytes * 5 / 4 && size_class(capacity) == (class, capacity));
        }
    }

    #[test]
    fn the_limit_counts_live_tensors_only() {
        let mut memory = Memory::new(10_000);
        let first = memory.buffer(DType::U8, &[6000]).unwrap().finish();
        assert!(memory.buffer(DType::U8, &[6000]).is_err());
        let address = first.bytes().as_ptr();
        memory.recycle(first);
        let second = memory.buffer(DType::U8, &[5900]).unwrap().finish();
        assert_eq!(second.bytes().as_ptr(), address);
        memory.recycle(second);
        assert!(memory.buffer(DType::U8, &[9000]).is_ok());
    }
}
