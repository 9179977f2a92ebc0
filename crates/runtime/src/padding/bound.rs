//! How large the rows that were left out can be.

use tfport_compute::pairs::Arithmetic;
use tfport_compute::vectorized;
use tfport_ir::op::Unary;

use super::{Result, give_up, require};
use crate::kernels::formula::{Argument, Formula, Function};

/// Below this, no product of three elements overflows.
const LIMIT: f64 = 1e12;

/// What no row of some float32 rows exceeds. It proves too that they are finite.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Bound {
    /// Of a row, as a vector.
    pub length: f64,
    pub element: f64,
}

impl Bound {
    fn new(length: f64, element: f64) -> Result<Self> {
        require(length < LIMIT && element < LIMIT)?;
        Ok(Self { length, element: element.min(length) })
    }

    /// Measures rows that are at hand.
    pub fn of<'a>(rows: impl IntoIterator<Item = &'a [f32]>) -> Result<Self> {
        const LANES: usize = 8;
        let mut longest = 0f32;
        let mut largest = [0f32; LANES];
        let mut are_finite = true;
        vectorized(
            #[inline(always)]
            || {
                for row in rows {
                    let (whole, rest) = row.as_chunks::<LANES>();
                    let last = std::array::from_fn(|lane| rest.get(lane).copied().unwrap_or(0.0));
                    let mut squares = [0f32; LANES];
                    for part in whole.iter().chain([&last]) {
                        for lane in 0..LANES {
                            squares[lane] += part[lane] * part[lane];
                            largest[lane] = largest[lane].max(part[lane].abs());
                        }
                    }
                    let square: f32 = squares.iter().sum();
                    are_finite &= square.is_finite();
                    longest = longest.max(square);
                }
            },
        );
        require(are_finite)?;
        let element = f64::from(largest.into_iter().fold(0.0, f32::max));
        // The squares of tiny elements are lost.
        Self::new(f64::from(longest).sqrt().max(element), element)
    }

    /// For the rows of both.
    pub fn or(self, other: Self) -> Self {
        Self { length: self.length.max(other.length), element: self.element.max(other.element) }
    }

    /// For rows of `from` elements that are cut, joined or repeated into rows of `to`.
    pub fn resized(self, from: usize, to: usize) -> Result<Self> {
        let joined = self.length * (to.div_ceil(from) as f64).sqrt();
        Self::new(joined.min(self.element * (to as f64).sqrt()), self.element)
    }

    pub fn plus(self, other: Self) -> Result<Self> {
        Self::new(self.length + other.length, self.element + other.element)
    }

    fn times(self, other: Self) -> Result<Self> {
        Self::new((self.length * other.element).min(self.element * other.length), self.element * other.element)
    }

    /// There is none for a quotient.
    pub fn binary(self, arithmetic: Arithmetic, other: Self) -> Result<Self> {
        match arithmetic {
            Arithmetic::Add | Arithmetic::Sub | Arithmetic::Min | Arithmetic::Max => self.plus(other),
            Arithmetic::Mul => self.times(other),
            Arithmetic::Div => give_up(),
        }
    }

    pub fn over(self, divisor: f32) -> Result<Self> {
        let divisor = f64::from(divisor.abs());
        Self::new(self.length / divisor, self.element / divisor)
    }

    /// For rows of `width` elements.
    pub fn unary(self, unary: Unary, width: usize) -> Result<Self> {
        use Unary::{Abs, Elu, Erf, Gelu, GeluTanh, Neg, Relu, Relu6, Sigmoid, Tanh};
        match unary {
            Abs | Elu | Gelu | GeluTanh | Neg | Relu | Relu6 | Tanh => Ok(self),
            Erf | Sigmoid => Self::new((width as f64).sqrt(), 1.0),
            _ => give_up(),
        }
    }

    /// For a formula's first result, from the bounds of its operands at that `width`.
    pub fn formula(formula: &Formula, operands: &[Self], width: usize) -> Result<Self> {
        // One column that repeats can be longer than the row that it came from.
        require(formula.operands.iter().filter_map(|operand| operand.columns).all(|columns| columns.count == width))?;
        let mut places = vec![Self::default(); formula.places];
        for instruction in &formula.instructions {
            let bound = |argument: Argument| match argument {
                Argument::Operand(index) => operands[index],
                Argument::Place(index) => places[index],
            };
            places[instruction.place] = match instruction.function {
                Function::Unary(unary, _, x) => bound(x).unary(unary, width)?,
                Function::Binary(arithmetic, [a, b]) => bound(a).binary(arithmetic, bound(b))?,
            };
        }
        Ok(places[0])
    }

    /// What a matrix, stored by rows, makes of a row of length 1. Each element is at most as large as its column is long.
    pub fn gain(matrix: &[f32], columns: usize) -> Result<Self> {
        let mut squares = vec![0f64; columns];
        for row in matrix.chunks_exact(columns) {
            squares.iter_mut().zip(row).for_each(|(square, &weight)| *square += f64::from(weight).powi(2));
        }
        Self::new(squares.iter().sum::<f64>().sqrt(), squares.into_iter().fold(0.0, f64::max).sqrt())
    }

    /// After a product with a matrix of this [`Bound::gain`].
    pub fn through(self, gain: Self) -> Result<Self> {
        Self::new(self.length * gain.length, self.length * gain.element)
    }

    /// Any finite row, once it is normalised and scaled. Its squares then sum to no more than their number.
    pub fn normalised(scale: &[f32]) -> Result<Self> {
        let largest = Self::of([scale])?.element * (scale.len() as f64).sqrt();
        Self::new(largest, largest)
    }
}
