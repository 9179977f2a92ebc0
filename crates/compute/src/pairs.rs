//! Arithmetic on two float32 operands, a plane of short lines at a time.

use crate::vectorized;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
    /// A NaN wins this and the next.
    Min,
    Max,
}

/// How an operand is read. A line of the result takes as many floats, or one float that repeats.
#[derive(Clone, Copy)]
pub struct Lines<'a> {
    pub floats: &'a [f32],
    pub repeats: bool,
    /// From one line to the next.
    pub stride: usize,
}

/// Evaluates `$body` with `$function` standing for `$arithmetic`.
macro_rules! with_function {
    ($arithmetic:expr, $function:ident => $body:expr) => {
        with_function!(@arms $arithmetic, $function, $body, |a, b|
            Add: a + b, Sub: a - b, Mul: a * b, Div: a / b,
            Min: if (b < a) | b.is_nan() { b } else { a },
            Max: if (b > a) | b.is_nan() { b } else { a })
    };
    (@arms $arithmetic:expr, $function:ident, $body:expr, |$a:ident, $b:ident| $($name:ident: $result:expr),*) => {
        match $arithmetic {
            $(Arithmetic::$name => {
                let $function = |$a: f32, $b: f32| $result;
                $body
            })*
        }
    };
}

/// Fills `out`, whose lines have `length`.
pub fn combine(arithmetic: Arithmetic, a: Lines<'_>, b: Lines<'_>, length: usize, out: &mut [f32]) {
    with_function!(arithmetic, function => each(a, b, length, out, function));
}

/// Fills one long line. An operand is as long, or is one float that repeats.
pub fn combine_line(arithmetic: Arithmetic, a: &[f32], b: &[f32], out: &mut [f32]) {
    with_function!(arithmetic, function => vectorized(
        #[inline(always)]
        || fill_line(a, b, out, function)
    ));
}

/// Fills a line of results. An operand that is shorter than the line is one element, which repeats.
#[inline(always)]
pub fn fill_line<T: Copy, U>(a: &[T], b: &[T], out: &mut [U], function: impl Fn(T, T) -> U) {
    match (a, b) {
        (_, &[b]) if a.len() == out.len() => {
            for (out, &a) in out.iter_mut().zip(a) {
                *out = function(a, b);
            }
        }
        (&[a], &[b]) => out.fill_with(|| function(a, b)),
        (&[a], _) => {
            for (out, &b) in out.iter_mut().zip(b) {
                *out = function(a, b);
            }
        }
        _ => {
            for (out, (&a, &b)) in out.iter_mut().zip(a.iter().zip(b)) {
                *out = function(a, b);
            }
        }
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
