//! Inverses, determinants and factors of batches of matrices, as loops over their columns.

use tfport_ir::Result;
use tfport_ir::op::{Reduce, Unary};

use super::formula::{Term, outputs};
use super::matrices::{common_batch, heights, matrix_shape};
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[
    ("MatrixInverse", inverse),
    ("MatrixSolve MatrixTriangularSolve", solve),
    ("MatrixDeterminant LogMatrixDeterminant", determinant),
    ("Cholesky", cholesky),
];

/// As `[b, rows, columns]`.
fn batched(x: Term<'_>) -> Term<'_> {
    let [batch, rows, columns] = matrix_shape(x);
    x.widened().reshape(&[batch.product(), rows, columns])
}

fn square(x: Term<'_>, transposed: bool) -> Term<'_> {
    let x = batched(x);
    x.size(1).equals(x.size(2)).require("the matrices must be square");
    if transposed { x.move_axis(2, 1) } else { x }
}

/// Gauss-Jordan elimination with row swaps. Gives the `x` of `a x = b`, and factors `[b, n]` of the determinants.
fn eliminate<'a>(a: Term<'a>, b: Term<'a>) -> [Term<'a>; 2] {
    let ([batch, size], rows) = (a.sizes(), a.size(1).iota());
    let [both, pivots] = size.times([a.concat(&[b], 2), a.zero().broadcast(&[batch, size])], |turn, [both, pivots]| {
        let best = both.gather(turn, 2).apply(Unary::Abs).unless(rows.less(turn), -1).arg_max(1).trailing(1);
        let both = both.gather_each(rows.unless(rows.equals(best), turn).unless(rows.equals(turn), best), 1);
        let column = both.gather(turn, 2);
        let pivot = column.gather(turn, 1).trailing(1);
        let row = both.gather(turn, 1).div_no_nan(pivot).unsqueeze(1);
        [
            (both - column.trailing(1) * row).unless(rows.equals(turn).trailing(1), row),
            pivots.unless(rows.equals(turn), (-pivot).unless(best.equals(turn), pivot)),
        ]
    });
    [both.slice(2, size, size + b.size(2)), pivots]
}

fn solved<'a>(a: Term<'a>, b: Term<'a>, like: Term<'a>) -> Term<'a> {
    let [x, pivots] = eliminate(a, b);
    (!pivots.equals(0)).require("a matrix is not invertible");
    x.reshape(&[like.shape()]).cast(like.dtype())
}

fn inverse(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (operands, adjoint) = (cx.inputs()?, cx.attr_or("adjoint", false)?);
    outputs(cx, operands, |[x]| {
        let a = square(x, adjoint);
        [solved(a, a.number(heights(a.size(1), a.size(2)).equals(0)).broadcast(&[a.shape()]), x)]
    })
}

fn solve(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (operands, adjoint) = (cx.inputs()?, cx.attr_or("adjoint", false)?);
    let lower = (cx.op() == "MatrixTriangularSolve").then(|| cx.attr_or("lower", true)).transpose()?;
    outputs(cx, operands, |[a, b]| {
        if lower.is_none() {
            matrix_shape(a)[0].equals(matrix_shape(b)[0]).require("the batches of matrices differ in shape");
        }
        let (batch, [a, b]) = common_batch(a, b);
        let heights = heights(a.size(1), a.size(2));
        let a = lower.map_or(a, |lower| a.unless(if lower { heights.greater(0) } else { heights.less(0) }, 0));
        [solved(square(a, adjoint), b.widened(), b).reshape(&[batch, b.size(1), b.size(2)])]
    })
}

fn determinant(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (operands, as_log) = (cx.inputs()?, cx.op().starts_with("Log"));
    outputs(cx, operands, |[x]| {
        let a = square(x, false);
        let [_, pivots] = eliminate(a, a.slice(2, a.int(0), a.int(0)));
        let product = if as_log { pivots.apply(Unary::Sign) } else { pivots }.reduce(Reduce::Prod, &[1], false);
        let log = pivots.apply(Unary::Abs).apply(Unary::Log).reduce(Reduce::Sum, &[1], false);
        [product, log].map(|y| y.reshape(&[matrix_shape(x)[0]]).cast(x.dtype()))
    })
}

/// Only the lower triangle is read. A matrix that is not positive definite gives a triangle of NaN.
fn cholesky(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let operands = cx.inputs()?;
    outputs(cx, operands, |[x]| {
        let a = square(x, false);
        let (size, rows) = (a.size(1), a.size(1).iota());
        let [_, factor] = size.times([a, a], |turn, [rest, factor]| {
            let column = rest.gather(turn, 2);
            let column = (column / column.gather(turn, 1).apply(Unary::Sqrt).trailing(1)).unless(rows.less(turn), 0);
            [rest - column.trailing(1) * column.unsqueeze(1), factor.unless(rows.equals(turn), column.trailing(1))]
        });
        let failed = factor.apply(Unary::IsNan).reduce(Reduce::Max, &[1, 2], true);
        [factor.unless(failed & !heights(size, size).greater(0), f64::NAN).reshape(&[x.shape()]).cast(x.dtype())]
    })
}
