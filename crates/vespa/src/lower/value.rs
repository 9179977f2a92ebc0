//! What the lowering knows of a value. Most kinds put off becoming numbers, since their uses may not need that.

use std::sync::Arc;

use itertools::Itertools;
use tfport_ir::op::Shared;
use tfport_ir::{Dim, Result, Symbol, Table, Type, bail};
use tfport_tensor::{Constant, Tensor};

use super::Lowering;
use super::lookup::positions_among;
use crate::plan::{Extent, Formula, Term};

#[derive(Clone)]
pub(super) enum Val {
    Known(Constant),
    Table(Shared<Table>),
    Number(Term),
    /// Strings or integers as the caller gave them. `labels` has one more axis, with a 1 at each element's label.
    Keys {
        numbers: Option<Term>,
        labels: Term,
    },
    Lookup(Lookup),
    /// The vectors of a list of keys, each times its own weight.
    Weighted {
        rows: Lookup,
        weights: Box<Val>,
    },
    /// Elements of a constant vector of keys, which may yet be looked up in a table.
    Picked {
        from: Constant,
        indices: Term,
    },
    /// Small integers that the type spells as numbers and as the lengths of axes.
    Sizes(Type),
    /// For each entry along one axis, its position on an axis of extent `of`, which has the same grid.
    Positions {
        numbers: Term,
        of: Extent,
    },
    /// A tensor whose last axis is kept apart: each part has length 1 there.
    Columns(Vec<Val>),
    /// Row splits, and the row of each value.
    Splits {
        numbers: Term,
        rows: Term,
    },
    /// The entries of a row, or one in their place if there are none.
    Filled(Box<[Val; 2]>),
    /// A value that Vespa cannot be given or compute. Using it is a failure.
    Nothing,
    /// Comes from a node whose failure has been reported.
    Failed,
}

/// A function of keys that is constant but for finitely many, as a table is. Further steps can be folded into it.
#[derive(Clone)]
pub(super) struct Lookup {
    /// As the labels of [`Val::Keys`], with one axis of labels per part of a key.
    pub keys: Term,
    /// `[n]`, or `[n, width]`.
    pub labels: Arc<Tensor>,
    /// For each label, its row of `values`.
    pub rows: Arc<Vec<usize>>,
    pub values: Constant,
    /// The row for any other label.
    pub default: Tensor,
    /// What TensorFlow asks of the keys.
    pub allowed: Vec<Allowed>,
    /// The keys as numbers, if the caller can give them so.
    pub numbers: Option<Term>,
    /// Whether `encode` gives only keys that are among the labels.
    pub is_closed: bool,
    /// Whether some values stand for others that lead to the same row of a table, and so serve for nothing else.
    pub is_partial: bool,
}

/// The keys with which a run succeeds, as `[n]` or `[n, width]` labels.
#[derive(Clone)]
pub(super) enum Allowed {
    Only(Arc<Tensor>),
    AllBut(Arc<Tensor>),
}

impl Allowed {
    pub fn labels(&self) -> &Arc<Tensor> {
        let (Self::Only(labels) | Self::AllBut(labels)) = self;
        labels
    }
}

impl Lookup {
    pub fn new(keys: Term, labels: Arc<Tensor>, rows: Arc<Vec<usize>>, values: Constant, default: Tensor) -> Self {
        let allowed = Vec::new();
        Self { keys, labels, rows, values, default, allowed, numbers: None, is_closed: false, is_partial: false }
    }

    /// Whether there may be more than one key.
    pub fn is_list(&self) -> bool {
        self.positions().iter().any(|extent| *extent != Extent::UNIT)
    }

    /// Whether a run fails on every key that is not among the labels, so that the default never counts.
    pub fn rejects_others(&self) -> bool {
        self.allowed.iter().any(|allowed| matches!(allowed, Allowed::Only(_)))
    }

    /// The same values, if all but the first `count` axes of the keys have length 1. Those become axes of each value.
    pub fn with_positions(&self, count: usize) -> Option<Self> {
        let positions = self.positions();
        let moved = positions.get(count..).filter(|moved| moved.iter().all(|extent| *extent == Extent::UNIT))?;
        let keys = self.keys.with_axes((0..count).chain(positions.len()..self.keys.rank()));
        let numbers = self.numbers.as_ref().map(|numbers| numbers.with_axes(0..count));
        Self { keys, numbers, ..self.clone() }.with_row(&[&vec![1; moved.len()], self.default.shape()].concat()).ok()
    }

    /// The same cells, with another shape for each value.
    pub fn with_row(self, row: &[usize]) -> Result<Self> {
        let values = self.values.reshape(&[&self.values.shape()[..1], row].concat())?;
        Ok(Self { values, default: self.default.reshape(row)?, ..self })
    }

    /// As [`Lookup::results`], for other labels.
    pub fn results_for(&self, labels: &Arc<Tensor>) -> Result<Tensor> {
        if Arc::ptr_eq(&self.labels, labels) {
            return self.results();
        }
        let rows = positions_among(&self.labels, labels).into_iter().chain([self.rows.len()]);
        Ok(self.results()?.take_rows(&rows.collect_vec())?)
    }

    pub fn width(&self) -> usize {
        self.labels.shape().get(1).copied().unwrap_or(1)
    }

    /// The axes along which the keys lie.
    pub fn positions(&self) -> Vec<Extent> {
        self.keys.extents()[..self.keys.rank() - self.width()].to_vec()
    }

    pub fn has_scalars(&self) -> bool {
        self.default.rank() == 0
    }

    /// The value of each label, and then the default.
    pub fn results(&self) -> Result<Tensor> {
        let default = self.default.reshape(&[&[1], self.default.shape()].concat())?;
        Ok(Tensor::concat_rows(&[self.values.load()?.take_rows(&self.rows)?, default])?)
    }

    /// Allows only some keys from now on. `is_sound` says which, in the order of [`Lookup::results`].
    pub fn allow(&mut self, is_sound: &[bool]) -> Result<()> {
        let Some((&others, listed)) = is_sound.split_last() else { return Ok(()) };
        let exceptions = listed.iter().positions(|&is_sound| is_sound != others).collect_vec();
        if !(others && exceptions.is_empty()) {
            let labels = Arc::new(self.labels.take_rows(&exceptions)?);
            self.allowed.push(if others { Allowed::AllBut(labels) } else { Allowed::Only(labels) });
        }
        Ok(())
    }

    /// The inverse of [`Lookup::results`].
    pub fn with_results(&self, results: &Tensor) -> Self {
        let (count, row) = (self.labels.shape()[0], &results.shape()[1..]);
        let default = results.window(count * row.iter().product::<usize>(), row);
        Self { rows: Arc::new((0..count).collect()), values: results.clone().into(), default, ..self.clone() }
    }
}

impl Val {
    pub fn as_known(&self) -> Option<&Constant> {
        if let Self::Known(constant) = self { Some(constant) } else { None }
    }

    pub fn ints(&self) -> Result<Vec<i64>> {
        match self {
            Self::Known(constant) => Ok(constant.load()?.to_i64s()?),
            _ => bail!("Vespa cannot make a tensor whose shape depends on the data"),
        }
    }

    /// As many of the leading extents as are plain to see.
    pub fn extents(&self) -> Vec<Extent> {
        match self {
            Self::Number(term)
            | Self::Picked { indices: term, .. }
            | Self::Positions { numbers: term, .. }
            | Self::Splits { numbers: term, .. } => term.extents(),
            Self::Keys { labels, .. } => labels.extents()[..labels.rank() - 1].to_vec(),
            Self::Lookup(lookup) | Self::Weighted { rows: lookup, .. } => {
                lookup.positions().into_iter().chain(lookup.default.shape().iter().map(|&n| Extent::fixed(n))).collect()
            }
            Self::Columns(columns) => columns[0].extents().into_iter().dropping_back(1).collect(),
            Self::Known(constant) => constant.shape().iter().map(|&size| Extent::fixed(size)).collect(),
            Self::Table(_) | Self::Sizes(_) | Self::Filled(_) | Self::Nothing | Self::Failed => Vec::new(),
        }
    }
}

impl Lowering<'_> {
    /// The value as plain numbers.
    pub(super) fn number(&mut self, value: &Val) -> Result<Term> {
        match value {
            Val::Known(constant) => self.constant(constant),
            Val::Number(term)
            | Val::Keys { numbers: Some(term), .. }
            | Val::Positions { numbers: term, .. }
            | Val::Splits { numbers: term, .. } => Ok(term.clone()),
            Val::Lookup(lookup) => self.look_up(lookup),
            Val::Weighted { rows, weights } => {
                let rows = self.look_up(rows)?;
                let weights = self.number(weights)?;
                self.plan.binary(&rows, "*", &weights)
            }
            Val::Picked { from, indices } => self.rows_at(from, indices),
            Val::Sizes(ty) => self.sizes(ty),
            Val::Columns(columns) => {
                let columns = self.numbers(columns)?;
                self.plan.concat(&columns, columns[0].rank() - 1)
            }
            Val::Keys { numbers: None, .. } => bail!("Vespa has no strings, and can only look them up"),
            Val::Table(_) | Val::Filled(_) | Val::Nothing | Val::Failed => bail!("Vespa has no form for an operand"),
        }
    }

    pub(super) fn numbers(&mut self, values: &[Val]) -> Result<Vec<Term>> {
        values.iter().map(|value| self.number(value)).collect()
    }

    /// A size as a scalar: the length of an axis, or a formula of such.
    fn size(&mut self, dim: &Dim) -> Result<Term> {
        if let Some(size) = dim.known() {
            return Ok(self.plan.number(size as f64));
        }
        if let Some(&extent) = self.extents.get(dim) {
            return self.plan.count(extent);
        }
        let (a, b, formula): (_, _, fn(&Formula, &Formula) -> Formula) = match dim.symbol() {
            Some(Symbol::Min(a, b)) => (a, b, |a, b| a.min(b)),
            Some(Symbol::Max(a, b)) => (a, b, |a, b| a.max(b)),
            Some(Symbol::FloorDiv(a, b)) => (a, b, |a, b| (a / b).call("floor")),
            Some(_) => bail!("Vespa cannot compute with this size, which depends on the data"),
            None => {
                let mut sum = self.plan.number(0.0);
                for (symbols, factor) in dim.terms() {
                    let mut product = self.plan.number(factor as f64);
                    for symbol in symbols {
                        let size = self.size(&symbol.into())?;
                        product = self.plan.binary(&size, "*", &product)?;
                    }
                    sum = self.plan.binary(&product, "+", &sum)?;
                }
                return Ok(sum);
            }
        };
        let (a, b) = (self.size(a)?, self.size(b)?);
        self.plan.join(&a, &b, formula)
    }

    fn sizes(&mut self, ty: &Type) -> Result<Term> {
        let sizes: Vec<_> =
            ty.contents.iter().flatten().map(|dim| self.size(dim).map(|size| size.at(0, 1))).collect::<Result<_>>()?;
        let extents = self.extents_of(ty)?;
        let vector = self.plan.concat(&sizes, 0)?;
        self.plan.reshape(&vector, &extents)
    }

    /// Applies a change of layout to a lookup's keys.
    pub(super) fn with_keys_moved(
        &mut self,
        lookup: &Lookup,
        change: &mut dyn FnMut(&mut Self, &Term, usize) -> Result<Term>,
    ) -> Result<Lookup> {
        let numbers = lookup.numbers.as_ref().map(|numbers| change(self, numbers, 0)).transpose()?;
        Ok(Lookup { keys: change(self, &lookup.keys, lookup.width())?, numbers, ..lookup.clone() })
    }

    /// Applies a change of layout to whatever holds the value's cells. `change` also gets the number of axes of labels
    /// that follow the value's own, and must leave those be.
    pub(super) fn rearrange(
        &mut self,
        value: &Val,
        change: &mut dyn FnMut(&mut Self, &Term, usize) -> Result<Term>,
    ) -> Result<Val> {
        Ok(match value {
            Val::Keys { numbers, labels } => Val::Keys {
                numbers: numbers.as_ref().map(|numbers| change(self, numbers, 0)).transpose()?,
                labels: change(self, labels, 1)?,
            },
            Val::Lookup(lookup) if lookup.has_scalars() => Val::Lookup(self.with_keys_moved(lookup, change)?),
            Val::Picked { from, indices } => Val::Picked { from: from.clone(), indices: change(self, indices, 0)? },
            Val::Positions { numbers, of } => {
                let changed = change(self, numbers, 0)?;
                if changed.node == numbers.node {
                    Val::Positions { numbers: changed, of: *of }
                } else {
                    Val::Number(changed)
                }
            }
            Val::Columns(columns) if columns.len() == 1 => self.rearrange(&columns[0], change)?,
            other => {
                let term = self.number(other)?;
                Val::Number(change(self, &term, 0)?)
            }
        })
    }
}
