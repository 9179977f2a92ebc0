//! Equality of strings and of raw ids. It goes by their labels, and so is exact at any size.

use std::sync::Arc;

use itertools::Itertools;
use tfport_ir::Result;
use tfport_tensor::{Constant, Tensor};

use super::lookup::{as_labels, positions_among};
use super::value::Lookup;
use super::{Lowering, Val};
use crate::plan::{Extent, Term};

impl Lowering<'_> {
    /// `None` unless both sides are keys, or one is and the other is constant.
    pub(super) fn equal_keys(&mut self, a: &Val, b: &Val) -> Result<Option<Term>> {
        match (a, b) {
            (Val::Keys { labels: a, .. }, Val::Keys { labels: b, .. }) => self.equal_labels(a, b).map(Some),
            (Val::Keys { labels, numbers }, Val::Known(constants))
            | (Val::Known(constants), Val::Keys { labels, numbers }) => {
                // Doubles tell small constants from any id, and need no table for that.
                let are_small = |all: Vec<f64>| all.iter().all(|n| n.abs() < (super::integers::EXACT / 2) as f64);
                if numbers.is_some() && are_small(constants.load()?.to_f64s()?) {
                    return Ok(None);
                }
                self.equal_constants(labels, constants).map(Some)
            }
            (Val::Columns(columns), other) | (other, Val::Columns(columns)) => self.equal_columns(columns, other),
            _ => Ok(None),
        }
    }

    fn equal_labels(&mut self, a: &Term, b: &Term) -> Result<Term> {
        let rank = a.rank().max(b.rank());
        let sides = [a, b].map(|side| side.at(rank - side.rank(), rank));
        let extents: Vec<_> =
            (0..rank - 1).map(|axis| sides[0].axes[axis].extent.join(sides[1].axes[axis].extent)).try_collect()?;
        let spread = sides.each_ref().map(|side| self.spread(side).unwrap_or_else(|| side.clone()));
        let are_fixed = sides.iter().all(|side| side.with_axes(0..rank - 1).is_dense());
        if are_fixed && let Ok(matches) = self.plan.dot(&spread[0], &spread[1], &[rank - 1]) {
            return self.plan.gathered_in(&matches.with_axes(0..rank - 1), &extents);
        }
        let matches = self.plan.dot(&sides[0], &sides[1], &[rank - 1])?.with_axes(0..rank - 1);
        self.plan.complete(&matches)
    }

    /// Each distinct constant gets a number, which a key is looked up for.
    fn equal_constants(&mut self, keys: &Term, constants: &Constant) -> Result<Term> {
        let all = as_labels(&constants.load()?.reshape(&[constants.len()])?)?;
        let firsts = (0..all.len()).unique_by(|&at| all.element_bytes(at)).collect_vec();
        let distinct = Arc::new(all.take_rows(&firsts)?);
        let numbers = positions_among(&distinct, &all).into_iter().map(|at| at as i64).collect();
        let numbers = self.constant(&Tensor::new(constants.shape(), numbers)?.into())?;
        let values = Tensor::vector((0..firsts.len() as i64).collect());
        let lookup = Lookup::new(
            keys.clone(),
            distinct,
            Arc::new((0..firsts.len()).collect()),
            values.into(),
            Tensor::scalar(-1i64),
        );
        let found = self.look_up(&lookup)?;
        self.plan.binary(&found, "==", &numbers)
    }

    fn equal_columns(&mut self, columns: &[Val], other: &Val) -> Result<Option<Term>> {
        let others = match other {
            Val::Keys { .. } if other.extents().last().is_none_or(|last| *last == Extent::UNIT) => {
                vec![other.clone(); columns.len()]
            }
            Val::Keys { .. } | Val::Columns(_) => self.columns(other)?,
            _ => return Ok(None),
        };
        if others.len() != columns.len() {
            return Ok(None);
        }
        let parts =
            columns.iter().zip(&others).map(|(a, b)| self.equal_keys(a, b)).collect::<Result<Option<Vec<_>>>>()?;
        parts.map(|parts| self.plan.concat(&parts, parts[0].rank() - 1)).transpose()
    }
}
