//! `Einsum`, as sums, transposes and at most one matrix product.

use itertools::Itertools;
use tfport_ir::op::Reduce;
use tfport_ir::{Op, Result, bail, ensure};

use super::checks::require_equal;
use super::formula::{Term, outputs};
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[("Einsum", einsum)];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Label {
    Letter(char),
    /// An axis of the ellipsis, counted from its end, as broadcasting aligns them.
    Dots(usize),
}

/// The labels of a subscript whose ellipsis, if it has one, covers `dots` axes.
fn labels(subscript: &str, dots: usize) -> Vec<Label> {
    let letters = |text: &str| text.chars().map(Label::Letter).collect_vec();
    match subscript.split_once("...") {
        Some((before, after)) => [letters(before), (0..dots).rev().map(Label::Dots).collect(), letters(after)].concat(),
        None => letters(subscript),
    }
}

fn einsum(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (equation, mut operands) = (cx.attr::<&str>("equation")?.replace(' ', ""), cx.all_inputs()?);
    let Some((subscripts, result)) = equation.split_once("->") else { bail!("the equation `{equation}` has no `->`") };
    let subscripts = subscripts.split(',').collect_vec();
    ensure!(
        subscripts.len() == operands.len() && operands.len() <= 2,
        "`{equation}` does not fit {} operands",
        operands.len()
    );
    let (mut given, mut most_dots) = (Vec::new(), 0);
    for (subscript, operand) in subscripts.into_iter().zip(&mut operands) {
        let dots =
            if subscript.contains("...") { cx.rank(*operand)?.saturating_sub(labels(subscript, 0).len()) } else { 0 };
        *operand = cx.with_rank(*operand, labels(subscript, dots).len())?;
        most_dots = most_dots.max(dots);
        given.push(labels(subscript, dots));
    }
    if let [of_first, of_second] = &given[..] {
        // Only the axes of an ellipsis broadcast.
        for (axis, label) in of_first.iter().enumerate().filter(|(_, label)| matches!(label, Label::Letter(_))) {
            if let Some(other) = of_second.iter().position(|other| other == label) {
                let sizes = [cx.size(operands[0], axis)?, cx.size(operands[1], other)?];
                require_equal(cx, sizes[0], sizes[1], "the axes of one label differ in size")?;
            }
        }
    }
    let wanted = labels(result, most_dots);
    let is_sound =
        wanted.iter().all(|label| given.concat().contains(label)) && (most_dots == 0 || result.contains("..."));
    ensure!(is_sound && wanted.iter().all_unique(), "the result of `{equation}` is not supported");
    outputs(cx, [operands[0]], |[first]| {
        let operand = |index: usize| {
            let needed = [&wanted[..], given.get(1 - index).map_or(&[], Vec::as_slice)].concat();
            Labelled { term: first.term(operands[index]), labels: given[index].clone() }.diagonals().summed(&needed)
        };
        [if given.len() == 1 { operand(0) } else { operand(0).times(&operand(1), &wanted) }.arranged(&wanted)]
    })
}

struct Labelled<'a> {
    term: Term<'a>,
    labels: Vec<Label>,
}

impl<'a> Labelled<'a> {
    fn axis(&self, label: &Label) -> usize {
        self.labels.iter().position(|own| own == label).unwrap_or_default()
    }

    fn sizes(&self, labels: &[Label]) -> Vec<Term<'a>> {
        labels.iter().map(|label| self.term.size(self.axis(label))).collect()
    }

    fn arranged(&self, labels: &[Label]) -> Term<'a> {
        self.term.transpose(labels.iter().map(|label| self.axis(label)))
    }

    fn those(&self, wanted: impl Fn(&Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(wanted).collect()
    }

    /// A repeated label takes the diagonal of its axes.
    fn diagonals(mut self) -> Self {
        while let Some(label) = self.labels.iter().copied().duplicates().next() {
            let (same, others): (Vec<_>, Vec<_>) = (0..self.labels.len()).partition(|&axis| self.labels[axis] == label);
            let size = self.term.size(same[0]);
            same.iter()
                .for_each(|&axis| self.term.size(axis).equals(size).require("the axes of one label differ in size"));
            let places = size.iota().trailing(1).broadcast(&[size, size.int(same.len() as i64)]);
            self.term = self.term.transpose(same.into_iter().chain(others)).op(Op::GatherNd, &[places]);
            self.labels = [vec![label], self.those(|other| *other != label)].concat();
        }
        self
    }

    fn summed(self, needed: &[Label]) -> Self {
        let axes = self.labels.iter().positions(|label| !needed.contains(label)).collect_vec();
        Self { term: self.term.reduce(Reduce::Sum, &axes, false), labels: self.those(|label| needed.contains(label)) }
    }

    /// As `batch + [product of rows, product of columns]`.
    fn matrices(&self, batch: &[Label], rows: &[Label], columns: &[Label]) -> Term<'a> {
        let merged = |labels| self.sizes(labels).into_iter().reduce(|a, b| a * b).unwrap_or_else(|| self.term.int(1));
        self.arranged(&[batch, rows, columns].concat())
            .reshape(&[self.sizes(batch), vec![merged(rows), merged(columns)]].concat())
    }

    fn times(&self, other: &Self, wanted: &[Label]) -> Self {
        let shared =
            |is_kept: bool| self.those(|label| other.labels.contains(label) && wanted.contains(label) == is_kept);
        let (batch, inner) = (shared(true), shared(false));
        let (rows, columns) =
            (self.those(|label| !other.labels.contains(label)), other.those(|label| !self.labels.contains(label)));
        // Against one matrix, such as a layer's weights, the rows need not be merged.
        let (outer, merged) =
            if batch.is_empty() { rows.split_at(rows.len().saturating_sub(1)) } else { (&batch[..], &rows[..]) };
        let transpose_b = inner.last().is_some_and(|last| other.labels.last() == Some(last)) && !columns.is_empty();
        let b = if transpose_b {
            other.matrices(&batch, &columns, &inner)
        } else {
            other.matrices(&batch, &inner, &columns)
        };
        let product = self.matrices(outer, merged, &inner).op(Op::MatMul { transpose_a: false, transpose_b }, &[b]);
        // Only a batch may broadcast. A product whose shape nobody reads can take in what follows it.
        let leading =
            if batch.is_empty() { self.sizes(outer) } else { vec![product.shape().part(0, outer.len() as i64)] };
        let sizes = [leading, self.sizes(merged), other.sizes(&columns)].concat();
        Self { term: product.reshape(&sizes), labels: [batch.clone(), rows.clone(), columns].concat() }
    }
}
