//! Loops over the rows of a matrix.

use crate::math::Math;
use crate::{threads, vectorized, with_math};

/// How many values these loops take at a time.
pub const LANES: usize = 16;

/// Folds in independent lanes, which vectorises and also loses less to rounding than one running sum. `start` must change
/// nothing that it is joined with.
#[inline(always)]
pub fn fold<T: Copy>(values: &[T], start: T, term: impl Fn(T) -> T, join: impl Fn(T, T) -> T) -> T {
    let (chunks, mut rest) = values.as_chunks::<LANES>();
    let mut lanes = [start; LANES];
    for chunk in chunks {
        for (lane, &value) in lanes.iter_mut().zip(chunk) {
            *lane = join(*lane, term(value));
        }
    }
    // As the lanes become fewer, they take in what was too short for them before.
    macro_rules! halve {
        ($($half:literal)*) => {$(
            for lane in 0..$half {
                lanes[lane] = join(lanes[lane], lanes[lane + $half]);
            }
            if let Some((part, after)) = rest.split_first_chunk::<$half>() {
                for lane in 0..$half {
                    lanes[lane] = join(lanes[lane], term(part[lane]));
                }
                rest = after;
            }
        )*};
    }
    halve!(8 4 2 1);
    debug_assert!(rest.is_empty());
    lanes[0]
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

/// Replaces each value of a short row. The compiler's own loop would leave much of it to a scalar remainder.
#[inline(always)]
pub fn map_in_place<T: Copy>(row: &mut [T], function: impl Fn(T) -> T) {
    let (registers, rest) = row.as_chunks_mut::<8>();
    for register in registers {
        *register = std::array::from_fn(|lane| function(register[lane]));
        // Keeps the compiler from vectorising across the steps, with gathers.
        std::hint::black_box(());
    }
    let (halves, rest) = rest.as_chunks_mut::<4>();
    if let [half] = halves {
        *half = std::array::from_fn(|lane| function(half[lane]));
    }
    rest.iter_mut().for_each(|value| *value = function(*value));
}

/// Replaces each row by its softmax.
#[inline(always)]
pub(crate) fn softmax_in_place(math: Math, rows: &mut [f32], width: usize) {
    for row in rows.chunks_exact_mut(width) {
        let most = largest(row);
        map_in_place(
            row,
            #[inline(always)]
            |value| value - most,
        );
    }
    // In one loop for all rows, none of which need fill its last register.
    for value in &mut *rows {
        *value = math.bounded_exp(*value);
    }
    for row in rows.chunks_exact_mut(width) {
        let scale = sum_of(row, |value| value).recip();
        map_in_place(
            row,
            #[inline(always)]
            |value| value * scale,
        );
    }
}

#[inline(always)]
fn largest(values: &[f32]) -> f32 {
    fold(values, f32::NEG_INFINITY, |value| value, |a, b| if b > a { b } else { a })
}

/// The softmax of each row, or its logarithm.
pub fn softmax(input: &[f32], width: usize, logarithm: bool, out: &mut [f32]) {
    /// About as many floats as stay in the first cache.
    const BLOCK: usize = 2048;
    let block = BLOCK.next_multiple_of(width.max(1));
    threads::for_rows(out, width, input.len(), &|first, out| {
        with_math(
            #[inline(always)]
            |math| {
                for (out, input) in out.chunks_mut(block).zip(input[first * width..].chunks(block)) {
                    out.copy_from_slice(&input[..out.len()]);
                    if !logarithm {
                        softmax_in_place(math, out, width);
                        continue;
                    }
                    for row in out.chunks_exact_mut(width) {
                        let most = largest(row);
                        let offset = sum_of(
                            row,
                            #[inline(always)]
                            |value| math.bounded_exp(value - most),
                        )
                        .ln();
                        map_in_place(
                            row,
                            #[inline(always)]
                            |value| value - most - offset,
                        );
                    }
                }
            },
        );
    });
}

/// Gives each row mean 0 and variance 1, then multiplies by `scale` and adds `offset`, which are one row long.
pub fn layer_norm(input: &[f32], scale: &[f32], offset: &[f32], epsilon: f32, out: &mut [f32]) {
    let count = scale.len() as f32;
    let width = scale.len();
    threads::for_rows(out, width, input.len(), &|first, out| {
        vectorized(
            #[inline(always)]
            || {
                for (input, out) in input[first * width..].chunks_exact(width).zip(out.chunks_exact_mut(width)) {
                    let mean = sum_of(input, |value| value) / count;
                    let variance = sum_of(input, |value| (value - mean) * (value - mean)) / count;
                    let factor = (variance + epsilon).sqrt().recip();
                    for (((out, value), scale), offset) in out.iter_mut().zip(input).zip(scale).zip(offset) {
                        *out = (value - mean) * factor * scale + offset;
                    }
                }
            },
        );
    });
}

/// Writes the transpose of a matrix of `shape`. The strides are the distances between rows on each side.
pub fn transpose(from: &[f32], from_stride: usize, shape: [usize; 2], to: &mut [f32], to_stride: usize) {
    let [rows, columns] = shape;
    if rows < 4 || columns < 4 {
        for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column))) {
            to[column * to_stride + row] = from[row * from_stride + column];
        }
        return;
    }
    assert!(from.len() >= (rows - 1) * from_stride + columns && to.len() >= (columns - 1) * to_stride + rows);
    // The last block of each axis may overlap the one before.
    for first in (0..columns).step_by(64) {
        for row in (0..rows).step_by(4).map(|row| row.min(rows - 4)) {
            for column in (first..columns.min(first + 64)).step_by(4).map(|column| column.min(columns - 4)) {
                // SAFETY: the block lies inside the matrix, which both sides were seen to hold.
                unsafe {
                    let line = |i: usize| from.as_ptr().add((row + i) * from_stride + column).cast::<[f32; 4]>().read();
                    for (i, line) in transpose_block(std::array::from_fn(line)).into_iter().enumerate() {
                        to.as_mut_ptr().add((column + i) * to_stride + row).cast::<[f32; 4]>().write(line);
                    }
                }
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
    let (registers, last_sums) = sums.as_chunks_mut::<8>();
    let (terms, last_terms) = row.as_chunks::<32>();
    for (sums, bytes) in registers.iter_mut().zip(terms) {
        // Copies, which cannot overlap.
        let (before, terms) = (*sums, bytemuck::cast::<_, [u32; 8]>(*bytes));
        *sums = std::array::from_fn(|lane| before[lane] + weight * f32::from_bits(u32::from_le(terms[lane])));
        // Keeps the compiler from vectorising across the steps, with gathers.
        std::hint::black_box(());
    }
    for (sum, bytes) in last_sums.iter_mut().zip(last_terms.as_chunks::<4>().0) {
        *sum += weight * f32::from_le_bytes(*bytes);
    }
}
