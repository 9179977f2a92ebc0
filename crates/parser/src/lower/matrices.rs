//! Bands and diagonals. The diagonals that are wanted may only be known in a run.

use tfport_ir::{Result, Value, bail, ensure};
use tfport_tensor::DType::I64;

use super::checks::require_same_shape;
use super::formula::{Term, outputs};
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[
    ("MatrixBandPart", band_part),
    ("MatrixDiag MatrixDiagV2 MatrixDiagV3", matrix_diag),
    ("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3", matrix_diag_part),
    ("MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3", matrix_set_diag),
    ("Diag", diag),
    ("DiagPart", diag_part),
    ("Cross", cross),
];

/// The shape of the batch, and the numbers of rows and of columns.
pub(super) fn matrix_shape(x: Term<'_>) -> [Term<'_>; 3] {
    let (shape, matrix) = (x.shape(), x.shape().part(-2, i64::MAX).reshape(&[x.int(2)]));
    [shape.part(0, -2), matrix.at(0), matrix.at(1)]
}

/// The shape that two batches of matrices broadcast to, and both as `[its product, rows, columns]`.
pub(super) fn common_batch<'a>(a: Term<'a>, b: Term<'a>) -> (Term<'a>, [Term<'a>; 2]) {
    let [of_a, of_b] = [a, b].map(|x| x.int(0).broadcast(&[matrix_shape(x)[0]]));
    let batch = (of_a + of_b).shape();
    let spread = |x: Term<'a>| {
        let [_, rows, columns] = matrix_shape(x);
        x.broadcast(&[batch, rows, columns]).reshape(&[batch.product(), rows, columns])
    };
    (batch, [spread(a), spread(b)])
}

/// For each cell, how far above the main diagonal it is.
pub(super) fn heights<'a>(rows: Term<'a>, columns: Term<'a>) -> Term<'a> {
    columns.iota() - rows.iota().trailing(1)
}

fn band_part(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let operands = cx.inputs()?;
    outputs(cx, operands, |[x, below, above]| {
        let [_, rows, columns] = matrix_shape(x);
        (!rows.less(below) & !columns.less(above)).require("the band is wider than the matrix");
        let heights = heights(rows, columns);
        [x.unless(!below.less(0) & (-heights).greater(below) | !above.less(0) & heights.greater(above), x.zero())]
    })
}

/// The diagonals from `lowest` to `highest` of a matrix, packed as the rows of another, the highest first.
struct Band<'a> {
    lowest: Term<'a>,
    highest: Term<'a>,
    rows: Term<'a>,
    columns: Term<'a>,
    /// Whether short diagonals above, and below, the main one are padded at their start.
    right_aligned: [bool; 2],
}

fn alignment(cx: &Lowering<'_>) -> Result<[bool; 2]> {
    Ok(match cx.attr_or("align", if cx.op().ends_with("V3") { "RIGHT_LEFT" } else { "LEFT_LEFT" })? {
        "LEFT_LEFT" => [false, false],
        "LEFT_RIGHT" => [false, true],
        "RIGHT_LEFT" => [true, false],
        "RIGHT_RIGHT" => [true, true],
        other => bail!("the alignment {other} is not supported"),
    })
}

/// `k` names one diagonal, or the two ends of a band.
fn ends(k: Term<'_>) -> [Term<'_>; 2] {
    let k = k.cast(I64).flatten();
    let [lowest, highest] = [k.at(0), k.gather(k.size(0) - 1, 0)];
    (!highest.less(lowest)).require("the band's lower end is above its upper one");
    [lowest, highest]
}

impl<'a> Band<'a> {
    fn of(matrix: Term<'a>, k: Term<'a>, right_aligned: [bool; 2]) -> Self {
        let ([_, rows, columns], [lowest, highest]) = (matrix_shape(matrix), ends(k));
        let fits = |end: Term<'a>| end.equals(0) | end.greater(-rows) & end.less(columns);
        (fits(lowest) & fits(highest)).require("the band lies outside the matrix");
        Self { lowest, highest, rows, columns, right_aligned }
    }

    fn count(&self) -> Term<'a> {
        self.highest - self.lowest + 1
    }

    fn longest(&self) -> Term<'a> {
        (self.rows + self.highest.min(0)).min(self.columns - self.lowest.max(0))
    }

    fn length(&self, height: Term<'a>) -> Term<'a> {
        (self.rows + height.min(0)).min(self.columns - height.max(0))
    }

    /// The padding before a diagonal.
    fn indent(&self, height: Term<'a>) -> Term<'a> {
        let [above, below] = self.right_aligned.map(i32::from);
        (self.longest() - self.length(height)) * height.number(above).unless(height.less(0), below)
    }

    /// `background`, with the band from `packed` in it.
    fn unpack(&self, packed: Term<'a>, batch: Term<'a>, background: Term<'a>) -> Term<'a> {
        let heights = heights(self.rows, self.columns);
        let outside = heights.less(self.lowest) | heights.greater(self.highest);
        let places =
            (self.highest - heights) * self.longest() + self.indent(heights) + self.columns.iota() - heights.max(0);
        let cells =
            // The spare cell is for a band that has none.
packed.reshape(&[batch.product(), self.count() * self.longest()]).pad(1, packed.int(0), packed.int(1), packed.zero()).gather(places.unless(outside, 0), 1);
        cells.reshape(&[batch, self.rows, self.columns]).unless(outside, background)
    }
}

/// The first `required` operands, then the others or what the op's first version has in their place.
fn with_defaults<const N: usize>(cx: &mut Lowering<'_>, required: usize, defaults: &[i64]) -> Result<[Value; N]> {
    if cx.input_count() != required {
        return cx.inputs();
    }
    let mut operands = cx.all_inputs()?;
    operands.extend(defaults.iter().map(|&default| cx.int(default)));
    let padding = cx.dtype(operands[0]);
    operands.push(cx.zero(padding)?);
    Ok(std::array::from_fn(|index| operands[index]))
}

fn matrix_diag(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (operands, right_aligned) = (with_defaults(cx, 1, &[0, -1, -1])?, alignment(cx)?);
    outputs(cx, operands, |[packed, k, rows, columns, padding]| {
        let ([lowest, highest], shape) = (ends(k), packed.shape());
        let [rows, columns, longest] = [rows, columns, shape.part(-1, i64::MAX)].map(|x| x.cast(I64).reshape(&[]));
        let (least_rows, least_columns) = (longest - highest.min(0), longest + lowest.max(0));
        let square = (rows.equals(-1) & columns.equals(-1), least_rows.max(least_columns));
        let [rows, columns] = [(rows, least_rows), (columns, least_columns)]
            .map(|(given, least)| given.unless(given.equals(-1), least.unless(square.0, square.1)));
        let band = Band { lowest, highest, rows, columns, right_aligned };
        band.longest().equals(longest).require("the numbers of rows and columns do not fit the diagonals");
        [band.unpack(packed, shape.slice(0, k.int(0), k.int(-1) - !lowest.equals(highest)), padding)]
    })
}

fn matrix_set_diag(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (operands, right_aligned) = (with_defaults(cx, 2, &[0])?, alignment(cx)?);
    outputs(cx, operands, |[x, packed, k]| [Band::of(x, k, right_aligned).unpack(packed, matrix_shape(x)[0], x)])
}

fn matrix_diag_part(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (operands, right_aligned) = (with_defaults(cx, 1, &[0])?, alignment(cx)?);
    outputs(cx, operands, |[x, k, padding]| {
        let (band, [batch, rows, columns]) = (Band::of(x, k, right_aligned), matrix_shape(x));
        let heights = (band.highest - band.count().iota()).trailing(1);
        let along = band.longest().iota() - band.indent(heights);
        let outside = along.less(0) | !along.less(band.length(heights));
        let places = (along - heights.min(0)) * columns + along + heights.max(0);
        let packed =
            x.reshape(&[batch.product(), rows * columns]).gather(places.unless(outside, 0), 1).unless(outside, padding);
        // One diagonal has no axis of its own.
        let count = band.count().flatten().slice(0, k.int(0), band.count().greater(1).cast(I64));
        [packed.reshape(&[batch, count, band.longest()])]
    })
}

fn diag(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let operands = cx.inputs()?;
    outputs(cx, operands, |[x]| {
        let count = x.shape().product();
        [x.flatten().unless(!heights(count, count).equals(0), 0).reshape(&[x.shape(), x.shape()])]
    })
}

fn diag_part(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x] = cx.inputs()?;
    let rank = cx.rank(x)? as i64;
    ensure!(rank > 0 && rank % 2 == 0, "{} has no diagonal", cx.ty(x));
    outputs(cx, [x], |[x]| {
        let half = x.shape().part(0, rank / 2);
        half.equals(x.shape().part(rank / 2, rank)).require("the two halves of the shape differ");
        [x.flatten().gather(half.product().iota() * (half.product() + 1), 0).reshape(&[half])]
    })
}

fn cross(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let operands @ [a, b] = cx.inputs()?;
    require_same_shape(cx, a, b, "the operands must have the same shape")?;
    outputs(cx, operands, |[a, b]| {
        let last = a.rank().saturating_sub(1);
        a.size(last).equals(3).require("the vectors must have 3 elements");
        let (next, previous) = (a.ints(&[1, 2, 0]), a.ints(&[2, 0, 1]));
        [a.gather(next, last) * b.gather(previous, last) - a.gather(previous, last) * b.gather(next, last)]
    })
}
