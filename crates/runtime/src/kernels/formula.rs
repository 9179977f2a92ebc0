//! Many functions of float32 elements as one step. A short stretch of elements goes through all of them before the next
//! does, so that what passes between them stays in the first cache.

use std::cell::Cell;

use smallvec::SmallVec;
use tfport_compute::pairs::{self, Arithmetic};
use tfport_compute::{threads, vectorized};
use tfport_ir::Origin;
use tfport_ir::op::Unary;
use tfport_tensor::{Block, DType, Sizes, Tensor};

use super::broadcast::{Walk, common_shape, strides};
use super::unary::FloatKernel;
use crate::error::{KernelError, Result, ensure};
use crate::memory::Memory;

/// The most elements in a stretch.
const STRETCH: usize = 1024;
/// The room for one. Lines are copied in whole registers, and so may overshoot. Nor must two places be a multiple of
/// 4 KiB apart, or the processor takes a read of one for a read of what it has just written to the other.
const ROOM: usize = STRETCH + 80;

thread_local!(static SCRATCH: Cell<Option<Block>> = const { Cell::new(None) });

pub(crate) struct Formula {
    /// One for each of the step's operands.
    pub operands: Vec<Operand>,
    pub instructions: Vec<Instruction>,
    /// The first places are the step's results, and the others are scratch space.
    pub results: usize,
    pub places: usize,
}

pub(crate) struct Operand {
    /// The part of its last axis that is read, if not all.
    pub columns: Option<Columns>,
    /// The first node that reads it, which is blamed if its shape does not fit.
    pub reader: Origin,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Columns {
    pub first: usize,
    pub count: usize,
}

pub(crate) struct Instruction {
    pub function: Function,
    /// The place that it writes, which is none that it reads.
    pub place: usize,
}

pub(crate) enum Function {
    Unary(Unary, FloatKernel, Argument),
    Binary(Arithmetic, [Argument; 2]),
}

#[derive(Clone, Copy)]
pub(crate) enum Argument {
    Operand(usize),
    Place(usize),
}

/// How an operand gives the elements of a stretch.
enum Supply<'a> {
    /// It has the results' shape.
    InOrder(&'a [f32]),
    /// It is a single number.
    Repeated(&'a [f32]),
    /// They are copied to the scratch space. If all rows are alike, that is done only once.
    Walked { floats: &'a [f32], walk: Walk<1>, are_rows_alike: bool },
}

impl Operand {
    fn shape(&self, tensor: &Tensor) -> Result<Sizes> {
        let mut shape = Sizes::from_slice(tensor.shape());
        if let (Some(Columns { first, count }), Some(size)) = (self.columns, shape.last_mut()) {
            ensure!(first + count <= *size, "shape {:?} lacks the columns that it was typed with", tensor.shape());
            *size = count;
        }
        Ok(shape)
    }

    /// For results of `shape`, which is not empty.
    fn supply<'a>(&self, tensor: &'a Tensor, shape: &[usize], count: usize) -> Result<Supply<'a>> {
        let floats = &tensor.as_slice::<f32>()?[self.columns.map_or(0, |columns| columns.first)..];
        let width = tensor.shape().last().copied().unwrap_or(1);
        let own = self.columns.map_or(tensor.len(), |columns| tensor.len() / width * columns.count);
        let is_one_run = own == tensor.len() || width == tensor.len();
        Ok(match own {
            _ if own == count && is_one_run => Supply::InOrder(floats),
            1 => Supply::Repeated(&floats[..1]),
            _ => {
                let mut steps = strides(tensor.shape(), shape.len());
                if self.columns.is_some_and(|columns| columns.count == 1) {
                    steps[shape.len() - 1] = 0;
                }
                let are_rows_alike = steps[..shape.len() - 1].iter().all(|&step| step == 0);
                Supply::Walked { floats, walk: Walk::new(shape, [&steps]), are_rows_alike }
            }
        })
    }
}

type Places<'a> = SmallVec<[&'a mut [f32]; 8]>;

impl Formula {
    /// Appends the results to `out`.
    pub(crate) fn run(&self, memory: &mut Memory, tensors: &[&Tensor], out: &mut Vec<Tensor>) -> Result<()> {
        let mut shape = Sizes::new();
        for (operand, tensor) in self.operands.iter().zip(tensors) {
            if operand.columns.is_none() && (tensor.rank() == 0 || *tensor.shape() == *shape) {
                continue;
            }
            let both = operand.shape(tensor).and_then(|own| common_shape(&shape, &own));
            shape = both.map_err(|error| error.at(&operand.reader))?;
        }
        let buffers = (0..self.results).map(|_| memory.buffer(DType::F32, &shape));
        let mut buffers = buffers.collect::<Result<SmallVec<[_; 2]>>>()?;
        let count = shape.iter().product();
        if count > 0 {
            let supplies = self.operands.iter().zip(tensors).map(|(own, tensor)| own.supply(tensor, &shape, count));
            let supplies = supplies.collect::<Result<SmallVec<[_; 6]>>>()?;
            let results = buffers.iter_mut().map(|buffer| buffer.slice()).collect();
            self.share(&supplies, shape.last().copied().unwrap_or(1), results)?;
        }
        out.extend(buffers.into_iter().map(|buffer| buffer.finish()));
        Ok(())
    }

    /// Divides the results, whose rows have `width` elements, among the threads.
    fn share(&self, supplies: &[Supply<'_>], width: usize, mut results: Places<'_>) -> Result<()> {
        let count = results[0].len();
        // Whole rows, if they fit, and then whole registers, if those do.
        let unit = [width * 8, width].into_iter().find(|&unit| unit <= STRETCH).unwrap_or(STRETCH);
        let stretch = Stretch { length: STRETCH / unit * unit, has_whole_rows: width <= STRETCH };
        let nanoseconds = self.instructions.iter().map(|instruction| match instruction.function {
            Function::Unary(_, kernel, _) => count / kernel.per_nanosecond(),
            Function::Binary(..) => count / 8,
        });
        let tasks = threads::tasks_for(nanoseconds.sum());
        if tasks == 1 {
            return self.evaluate(supplies, stretch, 0, &mut results);
        }
        let length = count.div_ceil(tasks).next_multiple_of(stretch.length);
        let parts = (0..count.div_ceil(length)).map(|_| (take_front(&mut results, length), Ok(())));
        let mut parts: Vec<_> = parts.collect();
        let part_count = parts.len();
        threads::for_parts(&mut parts, part_count, &|part| part, &|part, own| {
            let (results, outcome) = &mut own[0];
            *outcome = self.evaluate(supplies, stretch, part * length, results);
        });
        parts.into_iter().try_for_each(|(_, outcome)| outcome)
    }

    /// Writes `results`, which are the elements from `first` on.
    fn evaluate(
        &self,
        supplies: &[Supply<'_>],
        stretch: Stretch,
        first: usize,
        results: &mut Places<'_>,
    ) -> Result<()> {
        let floats = (supplies.len() + self.places - self.results) * ROOM;
        let bytes = floats * size_of::<f32>();
        let kept = SCRATCH.take().filter(|block| block.capacity() >= bytes);
        let mut block = kept.or_else(|| Block::zeroed(bytes)).ok_or(KernelError::OutOfMemory(bytes))?;
        let (copies, scratch) = block.slice_mut::<f32>(floats).split_at_mut(supplies.len() * ROOM);
        let end = first + results[0].len();
        for start in (first..end).step_by(stretch.length) {
            let length = stretch.length.min(end - start);
            for (supply, copy) in supplies.iter().zip(copies.chunks_exact_mut(ROOM)) {
                if let Supply::Walked { floats, walk, are_rows_alike } = supply
                    && (start == first || !(*are_rows_alike && stretch.has_whole_rows))
                {
                    copy_lines(floats, walk, start, length, copy);
                }
            }
            let operand = |index: usize| match &supplies[index] {
                Supply::InOrder(floats) => &floats[start..][..length],
                Supply::Repeated(only) => *only,
                Supply::Walked { .. } => &copies[index * ROOM..][..length],
            };
            let spare = scratch.chunks_exact_mut(ROOM).map(|place| &mut place[..length]);
            let mut fronts = take_front(results, length);
            let mut places = fronts.iter_mut().map(|result| &mut **result).chain(spare).collect();
            self.instructions.iter().for_each(|instruction| instruction.apply(&operand, &mut places));
        }
        SCRATCH.set(Some(block));
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Stretch {
    length: usize,
    has_whole_rows: bool,
}

impl Instruction {
    #[inline]
    fn apply<'a>(&self, operand: &impl Fn(usize) -> &'a [f32], places: &mut Places<'_>) {
        let out = std::mem::take(&mut places[self.place]);
        let floats = |argument| match argument {
            Argument::Operand(index) => operand(index),
            Argument::Place(index) => &*places[index],
        };
        match self.function {
            Function::Unary(_, kernel, x) => kernel.apply(floats(x), out),
            Function::Binary(arithmetic, [a, b]) => pairs::combine_line(arithmetic, floats(a), floats(b), out),
        }
        places[self.place] = out;
    }
}

/// Cuts up to `length` elements off the front of each.
fn take_front<'a>(all: &mut Places<'a>, length: usize) -> Places<'a> {
    all.iter_mut().map(|rest| rest.split_off_mut(..length.min(rest.len())).expect("that many are left")).collect()
}

/// Writes `count` elements from `first` on to `out`, and perhaps a few more.
fn copy_lines(floats: &[f32], walk: &Walk<1>, first: usize, count: usize, out: &mut [f32]) {
    let (width, [step]) = walk.axes[0];
    let planes = walk.without_lines().filter(|_| first.is_multiple_of(width) && count.is_multiple_of(width));
    vectorized(
        #[inline(always)]
        || match planes {
            // Short lines are many, so a whole plane of them is one call.
            Some(planes) => planes.lines(
                first / width,
                count / width,
                #[inline(always)]
                |done, lines, [at]| {
                    let [stride] = planes.steps();
                    for line in 0..lines {
                        let from = &floats[at as usize + line * stride as usize..];
                        copy_line(from, step as usize, width, &mut out[(done + line) * width..]);
                    }
                },
            ),
            None => walk.lines(
                first,
                count,
                #[inline(always)]
                |done, length, [at]| {
                    copy_line(&floats[at as usize..], step as usize, length, &mut out[done..]);
                },
            ),
        },
    );
}

#[inline(always)]
fn copy_line(from: &[f32], step: usize, length: usize, out: &mut [f32]) {
    const FIXED: usize = 16;
    let blocks = &mut out.as_chunks_mut::<FIXED>().0[..length.div_ceil(FIXED)];
    match (step, from.as_chunks::<FIXED>().0.get(..blocks.len())) {
        (0, _) => {
            for block in blocks {
                *block = [from[0]; FIXED];
                // Keeps the compiler from making a long loop of it, or a call.
                std::hint::black_box(());
            }
        }
        (1, Some(whole)) => {
            for (block, from) in blocks.iter_mut().zip(whole) {
                *block = *from;
                std::hint::black_box(());
            }
        }
        _ => out[..length].iter_mut().zip(from.iter().step_by(step)).for_each(|(out, value)| *out = *value),
    }
}
