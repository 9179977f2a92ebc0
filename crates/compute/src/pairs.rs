//! Arithmetic on two float32 operands, a plane of short lines at a time.

use crate::vectorized;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
}

/// How an operand is read. A line of the result takes as many floats, or one float that repeats.
#[derive(Clone, Copy)]
pub struct Lines<'a> {
    pub floats: &'a [f32],
    pub repeats: bool,
    /// From one line to the next.
    pub stride: usize,
}

/// Fills `out`, whose lines have `length`.
pub fn combine(arithmetic: Arithmetic, a: Lines<'_>, b: Lines<'_>, length: usize, out: &mut [f32]) {
    match arithmetic {
        Arithmetic::Add => each(a, b, length, out, |a, b| a + b),
        Arithmetic::Sub => each(a, b, length, out, |a, b| a - b),
        Arithmetic::Mul => each(a, b, length, out, |a, b| a * b),
        Arithmetic::Div => each(a, b, length, out, |a, b| a / b),
    }
}

#[inline(always)]
fn each(a: Lines<'_>, b: Lines<'_>, length: usize, out: &mut [f32], function: impl Fn(f32, f32) -> f32) {
    vectorized(
        #[inline(always)]
        || {
            for (line, out) in out.chunks_exact_mut(length).enumerate() {
                let left = &a.floats[line * a.stride..];
                let right = &b.floats[line * b.stride..];
                match (a.repeats, b.repeats) {
                    (false, false) => fill(out, [left, right], &function),
                    (false, true) => fill(out, [left, left], |value, _| function(value, right[0])),
                    (true, false) => fill(out, [right, right], |value, _| function(left[0], value)),
                    (true, true) => out.fill(function(left[0], right[0])),
                }
            }
        },
    );
}

/// In fixed steps, since the compiler's own loop would leave a line of 32 floats to its scalar remainder.
#[inline(always)]
fn fill(out: &mut [f32], [left, right]: [&[f32]; 2], function: impl Fn(f32, f32) -> f32) {
    let (left, left_rest) = left[..out.len()].as_chunks::<8>();
    let (right, right_rest) = right[..out.len()].as_chunks::<8>();
    let (out, out_rest) = out.as_chunks_mut::<8>();
    for ((out, &left), &right) in out.iter_mut().zip(left).zip(right) {
        *out = std::array::from_fn(|lane| function(left[lane], right[lane]));
        // Keeps the compiler from vectorising across the steps, with gathers.
        std::hint::black_box(());
    }
    for ((out, &left), &right) in out_rest.iter_mut().zip(left_rest).zip(right_rest) {
        *out = function(left, right);
    }
}
