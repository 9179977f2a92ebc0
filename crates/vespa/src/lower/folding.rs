//! Whatever follows a lookup key by key is folded into its table, so that a key goes straight to its vector.

use std::sync::Arc;

use itertools::Itertools;
use tfport_ir::op::{Compare, Reduce};
use tfport_ir::{Node, Op, Result, Value};
use tfport_tensor::{Constant, Tensor};

use super::lookup::{as_labels, positions_among};
use super::value::Lookup;
use super::{Lowering, Val};

/// No table of vectors is worked out if it would have more cells than this.
const LARGEST: usize = 1 << 27;

/// An operand of a node that is worked out for every key.
enum Column {
    Varying(Lookup),
    Fixed(Tensor),
}

impl Lowering<'_> {
    /// An elementwise node as a table, if its operands are constants and functions of the same keys.
    pub(super) fn fold_into_lookup(&mut self, node: &Node, x: &[Val]) -> Result<Option<Lookup>> {
        if !x.iter().any(|operand| matches!(operand, Val::Keys { .. } | Val::Lookup(_))) {
            return Ok(None);
        }
        let columns = x.iter().zip(&node.inputs).map(|(operand, &input)| self.column(node, operand, input));
        let Some(mut columns) = columns.collect::<Result<Option<Vec<_>>>>()? else { return self.equals_key(node, x) };
        let rank = node.types[0].dims()?.len();
        let mut lookups =
            columns.iter_mut().filter_map(|c| if let Column::Varying(l) = c { Some(l) } else { None }).collect_vec();
        let Some(positions) = lookups.iter().map(|lookup| lookup.positions().len()).min() else { return Ok(None) };
        for lookup in &mut lookups {
            let Some(aligned) = lookup.with_positions(positions).filter(|own| positions + own.default.rank() == rank)
            else {
                return Ok(None);
            };
            **lookup = aligned;
        }
        let largest = Lookup::clone(lookups.iter().max_by_key(|lookup| lookup.rows.len()).expect("there is one"));
        let shares_labels = |lookup: &Lookup| Arc::ptr_eq(&lookup.labels, &largest.labels);
        if !lookups.iter().all(|l| l.keys == largest.keys && (l.width() == 1 || shares_labels(l))) {
            return Ok(None);
        }
        let mut labels = largest.labels.clone();
        for other in lookups.iter().filter(|lookup| !shares_labels(lookup)) {
            let new =
                positions_among(&labels, &other.labels).into_iter().positions(|at| at == labels.len()).collect_vec();
            if !new.is_empty() {
                labels = Tensor::concat_rows(&[(*labels).clone(), other.labels.take_rows(&new)?])?.into();
            }
        }
        let allowed =
            lookups.iter().flat_map(|lookup| lookup.allowed.clone()).unique_by(|a| Arc::as_ptr(a.labels())).collect();
        let is_closed = lookups.iter().any(|lookup| lookup.is_closed);

        let mut operands = Vec::new();
        for column in &columns {
            operands.push(match column {
                Column::Varying(lookup) => lookup.results_for(&labels)?,
                Column::Fixed(tensor) => {
                    let (outer, row) = tensor.shape().split_at(tensor.rank().saturating_sub(rank - positions));
                    if outer.iter().any(|&size| size != 1) {
                        return Ok(None);
                    }
                    tensor.reshape(row)?
                }
            });
        }
        // A failure, such as a division by zero, belongs to one key and not to the model.
        let Ok(results) = self.folder.fold(&node.op, &operands) else { return Ok(None) };
        let is_partial = self.partial.contains(&self.current);
        Ok(Some(Lookup { labels, allowed, is_closed, is_partial, ..largest }.with_results(&results[0])))
    }

    fn column(&mut self, node: &Node, operand: &Val, input: Value) -> Result<Option<Column>> {
        let ty = self.graph.ty(input);
        let adds_no_axis =
            || node.inputs.iter().any(|&other| other != input && self.graph.ty(other).shape == node.types[0].shape);
        Ok(match operand {
            Val::Keys { .. } => self.in_window(operand, ty.dtype)?.map(Column::Varying),
            Val::Lookup(lookup) if lookup.has_scalars() || self.may_replace(lookup, input, 1) => {
                Some(Column::Varying(lookup.clone()))
            }
            Val::Known(constant) if constant.len() == 1 || adds_no_axis() => {
                Some(Column::Fixed(constant.uniform().map_or_else(|| constant.load(), |one| one.reshape(&[]))?))
            }
            Val::Number(term) if let Some(number) = self.plan.as_number(term).filter(|_| adds_no_axis()) => {
                Some(Column::Fixed(Tensor::from_f64s(ty.dtype, &[], &[number])?))
            }
            _ => None,
        })
    }

    /// Whether a table that is `growth` times as large may take the place of a list's table of vectors.
    /// One that has another reader stays as it is, so that there is one copy of it.
    fn may_replace(&self, lookup: &Lookup, value: Value, growth: usize) -> bool {
        let readers = self.graph.users(value.node).filter(|&user| self.graph.node(user).op != Op::Shape);
        let cells = (lookup.rows.len() + 1).saturating_mul(lookup.default.len()).saturating_mul(growth);
        lookup.is_list() && readers.count() == 1 && !self.shared_tables.contains(&lookup.values) && cells <= LARGEST
    }

    /// The comparison of keys with one constant key.
    fn equals_key(&mut self, node: &Node, x: &[Val]) -> Result<Option<Lookup>> {
        let ([Val::Keys { labels, numbers }, Val::Known(key)] | [Val::Known(key), Val::Keys { labels, numbers }]) = x
        else {
            return Ok(None);
        };
        if node.op != Op::Compare(Compare::Equal) || key.len() != 1 || key.shape().len() >= labels.rank() {
            return Ok(None);
        }
        let listed = Arc::new(as_labels(&key.load()?.reshape(&[1])?)?);
        let lookup = Lookup::new(
            labels.clone(),
            listed,
            vec![0].into(),
            Tensor::vector(vec![true]).into(),
            Tensor::scalar(false),
        );
        Ok(Some(Lookup { numbers: numbers.clone(), ..lookup }))
    }

    /// `op` of each key's vector, which stands in its operands' place `at` among these `constants`.
    fn fold_rows(&self, op: &Op, lookup: &Lookup, at: usize, constant: Option<&Constant>) -> Result<Option<Lookup>> {
        let mut operands: Vec<_> = constant.iter().map(|constant| constant.load()).try_collect()?;
        operands.insert(at, lookup.results()?);
        Ok(self.folder.fold(op, &operands).ok().map(|results| lookup.with_results(&results[0])))
    }

    /// The rows of `table` for each key's vector of ids.
    pub(super) fn fold_gather(&self, table: &Constant, ids: &Lookup, value: Value) -> Result<Option<Lookup>> {
        if !self.may_replace(ids, value, table.len() / table.shape()[0].max(1)) {
            return Ok(None);
        }
        self.fold_rows(&Op::Gather { axis: 0, batch_dims: 0 }, ids, 1, Some(table))
    }

    /// Each key's vector reduced over these of its own axes, which keep a length of 1.
    pub(super) fn fold_reduction(
        &self,
        lookup: &Lookup,
        value: Value,
        reduce: Reduce,
        axes: &[usize],
    ) -> Result<Option<Lookup>> {
        if !self.may_replace(lookup, value, 1) {
            return Ok(None);
        }
        let axes = axes.iter().map(|axis| axis + 1).collect();
        self.fold_rows(&Op::Reduce { reduce, axes, keep_dims: true }, lookup, 0, None)
    }

    /// Each key's vector times a constant matrix, unless that makes the table much wider.
    pub(super) fn fold_product(&self, node: &Node, x: &[Val]) -> Result<Option<Lookup>> {
        let [Val::Lookup(lookup), Val::Known(weights)] = x else { return Ok(None) };
        let ([width], Some(new)) = (lookup.default.shape(), node.types[0].dims()?.last().and_then(|dim| dim.size()))
        else {
            return Ok(None);
        };
        let is_plain = matches!(node.op, Op::MatMul { transpose_a: false, .. }) && weights.shape().len() == 2;
        if !is_plain || new > 2 * width || !self.may_replace(lookup, node.inputs[0], 2) {
            return Ok(None);
        }
        self.fold_rows(&node.op, lookup, 0, Some(weights))
    }
}
