//! Loops over the rows of a matrix.

use crate::math::exp;
use crate::{threads, vectorized};

const LANES: usize = 16;

/// Folds in independent lanes, which vectorises and also loses less to rounding than one running sum.
#[inline(always)]
fn fold(values: &[f32], start: f32, term: impl Fn(f32) -> f32, join: impl Fn(f32, f32) -> f32) -> f32 {
    let (chunks, rest) = values.as_chunks::<LANES>();
    let mut lanes = [start; LANES];
    for chunk in chunks {
        for (lane, &value) in lanes.iter_mut().zip(chunk) {
            *lane = join(*lane, term(value));
        }
    }
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = join(lanes[lane], lanes[lane + half]);
        }
    }
    rest.iter().fold(lanes[0], |total, &value| join(total, term(value)))
}

#[inline(always)]
fn sum_of(values: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    fold(values, 0.0, term, |a, b| a + b)
}

/// The sum of `values`, taken pairwise so that long rows stay accurate.
pub fn sum(values: &[f32]) -> f32 {
    if values.len() > 4096 {
        let (front, back) = values.split_at(values.len() / 2);
        return sum(front) + sum(back);
    }
    sum_of(values, |value| value)
}

/// Calls `row` with each row of `input` and of `out`, on several threads if there are enough.
#[inline(always)]
fn map_rows(input: &[f32], width: usize, out: &mut [f32], row: impl Fn(&[f32], &mut [f32]) + Sync) {
    threads::for_rows(out, width, input.len(), &|first, out| {
        vectorized(
            #[inline(always)]
            || {
                for (input, out) in input[first * width..].chunks_exact(width).zip(out.chunks_exact_mut(width)) {
                    row(input, out);
                }
            },
        );
    });
}

/// The softmax of each row, or its logarithm.
pub fn softmax(input: &[f32], width: usize, logarithm: bool, out: &mut [f32]) {
    map_rows(
        input,
        width,
        out,
        #[inline(always)]
        |input, out| {
            let most = fold(input, f32::NEG_INFINITY, |value| value, |a, b| if b > a { b } else { a });
            for (out, value) in out.iter_mut().zip(input) {
                *out = exp(value - most);
            }
            let total = sum_of(out, |value| value);
            if logarithm {
                let offset = total.ln();
                out.iter_mut().zip(input).for_each(|(out, value)| *out = value - most - offset);
            } else {
                let scale = total.recip();
                out.iter_mut().for_each(|out| *out *= scale);
            }
        },
    );
}

/// Gives each row mean 0 and variance 1, then multiplies by `scale` and adds `offset`, which are one row long.
pub fn layer_norm(input: &[f32], scale: &[f32], offset: &[f32], epsilon: f32, out: &mut [f32]) {
    let count = scale.len() as f32;
    map_rows(
        input,
        scale.len(),
        out,
        #[inline(always)]
        |input, out| {
            let mean = sum_of(input, |value| value) / count;
            let variance = sum_of(input, |value| (value - mean) * (value - mean)) / count;
            let factor = (variance + epsilon).sqrt().recip();
            for (((out, value), scale), offset) in out.iter_mut().zip(input).zip(scale).zip(offset) {
                *out = (value - mean) * factor * scale + offset;
            }
        },
    );
}

/// Writes the transpose of a matrix of `shape`. The strides are the distances between rows on each side.
pub fn transpose(from: &[f32], from_stride: usize, shape: [usize; 2], to: &mut [f32], to_stride: usize) {
    let [rows, columns] = shape;
    for first in (0..columns).step_by(64) {
        let columns = first..columns.min(first + 64);
        let whole = first + columns.len() / 4 * 4;
        for row in (0..rows / 4 * 4).step_by(4) {
            let lines: [&[f32]; 4] = std::array::from_fn(|i| &from[(row + i) * from_stride..][..columns.end]);
            for column in (first..whole).step_by(4) {
                let block = lines.map(|line| *line[column..].first_chunk::<4>().expect("whole blocks only"));
                for (i, line) in transpose_block(block).iter().enumerate() {
                    to[(column + i) * to_stride + row..][..4].copy_from_slice(line);
                }
            }
        }
        for row in 0..rows {
            for column in (if row < rows / 4 * 4 { whole } else { first })..columns.end {
                to[column * to_stride + row] = from[row * from_stride + column];
            }
        }
    }
}

#[inline(always)]
fn transpose_block(block: [[f32; 4]; 4]) -> [[f32; 4]; 4] {
    #[cfg(target_arch = "x86_64")]
    {
        let [mut a, mut b, mut c, mut d] = bytemuck::cast(block);
        // SAFETY: every x86-64 processor has SSE.
        unsafe { std::arch::x86_64::_MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d) };
        bytemuck::cast([a, b, c, d])
    }
    #[cfg(not(target_arch = "x86_64"))]
    std::array::from_fn(|column| block.map(|line| line[column]))
}

/// Adds `weight` times a row of little-endian floats, which need not be aligned, to `sums`.
#[inline(always)]
pub fn add_scaled(sums: &mut [f32], row: &[u8], weight: f32) {
    for (sum, bytes) in sums.iter_mut().zip(row.as_chunks::<4>().0) {
        *sum += weight * f32::from_le_bytes(*bytes);
    }
}
