//! The fast Fourier transform, of any length. It is computed in float64 for both types.

use std::sync::Arc;

use bytemuck::Pod;
use rustfft::num_complex::Complex64;
use rustfft::{FftDirection, FftPlanner};
use tfport_compute::threads;
use tfport_tensor::{DType, Element, Tensor};

use super::Cache;
use crate::error::{KernelError, Result, bail, ensure};
use crate::memory::Memory;

/// A length with a large prime factor is padded to a few times itself, in several buffers.
const SCRATCH_PER_POINT: usize = 16 * size_of::<Complex64>();

#[derive(Clone, Copy)]
pub(super) struct Lengths {
    /// Shorter rows are padded with zeros to this.
    pub period: usize,
    /// How many of each row's results are wanted.
    pub count: usize,
}

/// The real and the imaginary part of the transform of each row.
pub(super) fn transform(
    memory: &mut Memory,
    real: &Tensor,
    imaginary: Option<&Tensor>,
    lengths: Lengths,
    inverse: bool,
    cache: &Cache,
) -> Result<[Tensor; 2]> {
    ensure!(imaginary.is_none_or(|part| part.shape() == real.shape()), "the parts of a complex number differ in shape");
    let direction = if inverse { FftDirection::Inverse } else { FftDirection::Forward };
    match real.dtype() {
        DType::F32 => rows::<f32>(memory, real, imaginary, lengths, direction, cache),
        DType::F64 => rows::<f64>(memory, real, imaginary, lengths, direction, cache),
        other => Err(KernelError::WrongType(other)),
    }
}

fn rows<T: Element + Pod>(
    memory: &mut Memory,
    real: &Tensor,
    imaginary: Option<&Tensor>,
    Lengths { period, count }: Lengths,
    direction: FftDirection,
    cache: &Cache,
) -> Result<[Tensor; 2]> {
    let Some((&width, outer)) = real.shape().split_last() else { bail!("a scalar has no Fourier transform") };
    let period = period.max(1);
    ensure!(width.max(count) <= period, "a transform of length {period} has no {} elements", width.max(count));
    let shape = [outer, &[count]].concat();
    let mut real_out = memory.buffer(T::DTYPE, &shape)?;
    let mut imaginary_out = memory.buffer(T::DTYPE, &shape)?;
    if shape.contains(&0) {
        return Ok([real_out.finish(), imaginary_out.finish()]);
    }
    memory.admit(period, threads::limit().min(super::product(outer)) * SCRATCH_PER_POINT)?;
    // A step's length seldom changes.
    let new_plan = || FftPlanner::new().plan_fft(period, direction);
    let plan = Some(cache.fourier.get_or_init(new_plan))
        .filter(|first| first.len() == period)
        .map_or_else(new_plan, Arc::clone);
    let real = real.as_slice::<T>()?;
    let imaginary = imaginary.map(Tensor::as_slice::<T>).transpose()?;
    let results = real_out.slice::<T>().chunks_exact_mut(count).zip(imaginary_out.slice::<T>().chunks_exact_mut(count));
    memory.admit(results.len(), 2 * size_of::<&[T]>())?;
    let mut results: Vec<_> = results.collect();
    let nanoseconds = results.len().saturating_mul(4 * period);
    threads::for_rows(&mut results, 1, nanoseconds, &|first, results| {
        let mut points = vec![Complex64::ZERO; period];
        let mut scratch = vec![Complex64::ZERO; plan.get_inplace_scratch_len()];
        for ((real_row, imaginary_row), row) in results.iter_mut().zip(first..) {
            for (point, part) in points.iter_mut().zip(&real[row * width..][..width]) {
                *point = Complex64::new(part.as_f64(), 0.0);
            }
            for (point, part) in points.iter_mut().zip(imaginary.map_or(&[][..], |all| &all[row * width..][..width])) {
                point.im = part.as_f64();
            }
            points[width..].fill(Complex64::ZERO);
            plan.process_with_scratch(&mut points, &mut scratch);
            for (point, (real, imaginary)) in points.iter().zip(real_row.iter_mut().zip(imaginary_row.iter_mut())) {
                *real = T::from_f64(point.re);
                *imaginary = T::from_f64(point.im);
            }
        }
    });
    Ok([real_out.finish(), imaginary_out.finish()])
}
