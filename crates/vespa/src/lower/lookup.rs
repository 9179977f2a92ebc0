//! Tables and embeddings. Whatever follows a lookup element by element is folded into its table, so that a key goes
//! straight to its vector, and no id is ever computed.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_ir::facts::ranges::Range;
use tfport_ir::op::Compare;
use tfport_ir::{Node, Op, Result, Table, Value, bail, ensure};
use tfport_passes::idioms::wrapped_ids;
use tfport_tensor::{Constant, DType, Tensor};

use super::integers::EXACT;
use super::value::{Allowed, Lookup};
use super::{Lowering, Val};
use crate::constant::{Data, Keys, cell_type};
use crate::plan::{Extent, Term};

/// A table of vectors with more cells than this is not read, and is taken to hold finite numbers.
const READABLE: usize = 1 << 20;

/// Integers of any type as int64, so that equal keys have equal bytes.
fn as_labels(keys: &Tensor) -> Result<Tensor> {
    match keys.dtype() {
        DType::String | DType::I64 | DType::U64 => Ok(keys.clone()),
        _ => Ok(Tensor::new(keys.shape(), keys.to_i64s()?)?),
    }
}

/// For each of `keys`, its position among `known`, or else the length of that.
fn positions_among(known: &Tensor, keys: &Tensor) -> Vec<usize> {
    let index: FxHashMap<_, _> = (0..known.len()).map(|at| (known.element_bytes(at), at)).collect();
    (0..keys.len()).map(|at| index.get(keys.element_bytes(at)).copied().unwrap_or(known.len())).collect()
}

impl Lowering<'_> {
    pub(super) fn table_size(&mut self, table: &Val) -> Result<Val> {
        let Val::Table(table) = table else { bail!("Vespa cannot write a table") };
        Ok(Val::Known(Tensor::scalar(table.entries()?.rows.len() as i64).into()))
    }

    pub(super) fn table_lookup(&mut self, node: &Node, x: &[Val]) -> Result<Val> {
        let (Val::Table(table), Val::Known(default)) = (&x[0], &x[2]) else {
            bail!("Vespa needs a constant table and default")
        };
        let default = match default.uniform() {
            Some(element) => Constant::splat(&table.spec.value_shape, element)?.load()?,
            None => default.reshape(&table.spec.value_shape)?.load()?,
        };
        let (entries, values) = (table.entries()?, table.all_values()?);
        let (labels, rows) = (Arc::new(as_labels(&entries.keys)?), entries.rows.clone());
        let keys = self.plan.number(0.0);
        let reserved = reserved_labels(table)?;
        let allowed = reserved.iter().cloned().map(Allowed::AllBut).collect();
        let lookup = Lookup { keys, labels, rows, values, default, allowed };
        let now = |keys: &Tensor| {
            let found = lookup.results()?.take_rows(&positions_among(&lookup.labels, &as_labels(keys)?))?;
            Ok::<_, tfport_ir::Diagnostic>(found.reshape(&[keys.shape(), &table.spec.value_shape].concat())?)
        };
        Ok(match (&x[1], table.spec.key_shape.is_empty()) {
            (Val::Keys { labels, .. }, true) => Val::Lookup(Lookup { keys: labels.clone(), ..lookup }),
            (Val::Known(keys), true) => Val::Known(now(&keys.load()?)?.into()),
            (Val::Lookup(inner), true) if inner.has_scalars() => {
                let keys = inner.results()?;
                let mut inner = inner.clone();
                if let Some(reserved) = &reserved {
                    let found = positions_among(reserved, &as_labels(&keys)?);
                    inner.allow(&found.iter().map(|&at| at == reserved.len()).collect_vec())?;
                }
                Val::Lookup(inner.with_results(&now(&keys)?))
            }
            (Val::Picked { from, indices }, true) => self.picked(&now(&from.load()?)?.into(), indices)?,
            (keys, true) => Val::Number(self.search_table(table, &lookup, keys, node.inputs[1])?),
            (keys, false) => Val::Lookup(Lookup { keys: self.vector_keys(keys)?, ..lookup }),
        })
    }

    /// One axis of labels for each part, so that a lookup is still one probe of a hash table.
    fn vector_keys(&mut self, keys: &Val) -> Result<Term> {
        let columns = self.columns(keys)?;
        let mut product: Option<Term> = None;
        for (part, column) in columns.iter().enumerate() {
            let Val::Keys { labels, .. } = column else { bail!("Vespa cannot look up a vector key that is computed") };
            let rank = labels.rank() - 2;
            let labels = labels
                .with_axes((0..rank).chain([rank + 1]))
                .placed((0..rank).chain([rank + part]), rank + columns.len());
            product = Some(match product {
                Some(product) => self.plan.binary(&product, "*", &labels)?,
                None => labels,
            });
        }
        product.ok_or_else(|| tfport_ir::Diagnostic::new("a key has no parts"))
    }

    /// A computed number cannot become a label, so it is compared with every key.
    fn search_table(&mut self, table: &Table, lookup: &Lookup, keys: &Val, value: Value) -> Result<Term> {
        ensure!(!self.integers.is_raw(value), "Vespa cannot look up a 64-bit id that is computed");
        ensure!(
            table.spec.key.is_number() && lookup.rows.len() <= 1 << 16,
            "Vespa cannot look up a computed key in this table"
        );
        let (keys, known) = (self.number(keys)?, self.constant(&table.entries()?.keys.clone().into())?);
        let (rank, past) = (keys.rank(), lookup.rows.len() as f64);
        for reserved in &table.spec.reserved {
            let reserved = reserved.to_f64s()?[0];
            let is_reserved = self.plan.map(&keys, |key| key.with("==", reserved));
            self.fail_where(&is_reserved)?;
        }
        let matches = self.plan.binary(&keys.at(0, rank + 1), "==", &known)?;
        let positions = self.plan.iota(known.axes[0].extent)?;
        let positions = self.plan.join(&matches, &positions, |matches, position| matches.choose(position, past))?;
        let rows = self.plan.reduce(crate::plan::Aggregator::Min, &positions, &[rank], past)?.with_axes(0..rank);
        let results = self.constant(&lookup.results()?.into())?;
        self.plan.gather(&results, 0, &rows, 0)
    }

    /// An elementwise node as a table, if its operands are constants and functions of the same keys.
    pub(super) fn fold_into_lookup(&mut self, node: &Node, x: &[Val]) -> Result<Option<Lookup>> {
        let rank = node.types[0].dims()?.len();
        let is_single =
            |operand: &Val| operand.as_known().is_some_and(|known| known.len() == 1 && known.shape().len() <= rank);
        let varying = x.iter().filter(|operand| !is_single(operand)).collect_vec();
        if varying.iter().any(|operand| operand.extents().len() != rank) {
            return Ok(None);
        }
        if let (Op::Compare(Compare::Equal), [Val::Keys { labels: keys, .. }]) = (&node.op, &varying[..])
            && let Some(key) = x.iter().find_map(Val::as_known)
        {
            let (labels, values) =
                (Arc::new(as_labels(&key.load()?.reshape(&[1])?)?), Tensor::vector(vec![true]).into());
            return Ok(Some(Lookup {
                keys: keys.clone(),
                labels,
                rows: [0].into(),
                values,
                default: Tensor::scalar(false),
                allowed: Vec::new(),
            }));
        }
        let as_lookup = |operand: &&'_ Val| if let Val::Lookup(lookup) = operand { Some(lookup.clone()) } else { None };
        let Some(lookups) = varying.iter().map(as_lookup).collect::<Option<Vec<_>>>() else { return Ok(None) };
        let Some(largest) = lookups.iter().max_by_key(|lookup| lookup.rows.len()) else { return Ok(None) };
        let shares_labels = |lookup: &Lookup| Arc::ptr_eq(&lookup.labels, &largest.labels);
        let fits = |l: &Lookup| l.has_scalars() && l.keys == largest.keys && (l.width() == 1 || shares_labels(l));
        if !lookups.iter().all(fits) {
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
        let column = |operand: &Val| match operand {
            Val::Lookup(lookup) if Arc::ptr_eq(&lookup.labels, &labels) => lookup.results(),
            Val::Lookup(lookup) => {
                let rows = positions_among(&lookup.labels, &labels).into_iter().chain([lookup.rows.len()]);
                Ok(lookup.results()?.take_rows(&rows.collect_vec())?)
            }
            other => Ok(other.as_known().expect("the others are single constants").load()?.reshape(&[])?),
        };
        let columns: Vec<_> = x.iter().map(column).try_collect()?;
        // A failure, such as a division by zero, belongs to one key and not to the model.
        let Ok(results) = self.folder.fold(&node.op, &columns) else { return Ok(None) };
        let allowed = lookups.iter().flat_map(|lookup| lookup.allowed.clone()).collect();
        Ok(Some(Lookup { labels, allowed, ..largest.clone() }.with_results(&results[0])))
    }

    pub(super) fn picked(&mut self, table: &Constant, indices: &Term) -> Result<Val> {
        if table.shape().len() == 1 && matches!(table.dtype(), DType::String | DType::I64) {
            return Ok(Val::Picked { from: table.clone(), indices: indices.clone() });
        }
        let table = self.constant(table)?;
        self.plan.gather(&table, 0, indices, 0).map(Val::Number)
    }

    /// Rows of a constant. `source` is the value that `ids` stands for.
    pub(super) fn rows(&mut self, table: &Constant, ids: &Val, source: Value) -> Result<Val> {
        if let Some(rows) = self.fold(&Op::Gather { axis: 0, batch_dims: 0 }, &[Val::Known(table.clone()), ids.clone()])
        {
            return Ok(rows?.remove(0));
        }
        let (count, zeros) = (table.shape()[0], Tensor::zeros(table.dtype(), &table.shape()[1..])?);
        let range = self.integers.range(source);
        // A field may be unset, whatever range its values have.
        let is_field = !self.given.fields.is_empty();
        let by_label = |keys: &Term, ids: std::ops::Range<i64>| {
            let rows = ids.clone().map(|id| id.rem_euclid(count as i64) as usize).collect();
            let labels = Arc::new(Tensor::vector(ids.clone().collect()));
            let is_proved = range.is_within(Range::new(ids.start.into(), (ids.end - 1).into())) && !is_field;
            let allowed = if is_proved { Vec::new() } else { vec![Allowed::Only(labels.clone())] };
            let values = table.clone();
            Val::Lookup(Lookup { keys: keys.clone(), labels, rows, values, default: zeros.clone(), allowed })
        };
        let is_mapped = |ids: &Val| ids.extents().iter().any(|extent| extent.size == crate::plan::Size::Mapped);
        let given = wrapped_ids(self.graph, source, count).map(|ids| self.values[ids.node.index()][ids.port()].clone());
        match (ids, given) {
            (Val::Lookup(lookup), _) if lookup.has_scalars() => rows_of_lookup(table, lookup, zeros).map(Val::Lookup),
            // One id is a slice of a dense table. Several are one hash probe each, where a lambda would work cell by cell.
            (Val::Keys { labels, numbers: Some(numbers) }, _) if !numbers.is_scalar() => {
                Ok(by_label(labels, 0..count as i64))
            }
            (_, Some(Val::Keys { labels, .. })) if is_mapped(ids) => {
                Ok(by_label(&labels, -(count as i64)..count as i64))
            }
            _ => {
                if is_mapped(ids) && count > 4096 {
                    self.notes.insert("Some ids are computed in a list of any length, so each is compared with every row. That is slow.");
                }
                self.require_positions(ids, range, Extent::fixed(count))?;
                let ids = self.number(ids)?;
                self.picked(table, &ids)
            }
        }
    }

    /// The values of a lookup. With `weights`, their weighted sum over the first axis, from one bag of keys.
    pub(super) fn look_up(&mut self, lookup: &Lookup, weights: Option<&Term>) -> Result<Term> {
        let dtype = lookup.values.dtype();
        ensure!(dtype != DType::String, "Vespa has no strings, and can only look them up");
        let (mut keys, mut total) = (lookup.keys.clone(), self.plan.number(1.0));
        if let Some(weights) = weights {
            keys = self.bag(&keys, weights)?;
            total = self
                .plan
                .sum(&weights.with_extent(0, lookup.keys.axes[0].extent.join(weights.axes[0].extent)?), &[0])?
                .with_axes([]);
        }
        let is_weighted = weights.is_some_and(|weights| self.plan.as_number(weights) != Some(1.0));
        self.require_allowed(lookup, if is_weighted { &lookup.keys } else { &keys })?;
        let default = self.constant(&lookup.default.clone().into())?;
        let is_small = |results: Vec<f64>| results.iter().all(|result| result.abs() < (EXACT / 2) as f64);
        if lookup.has_scalars() && !dtype.is_float() && weights.is_none() && is_small(lookup.results()?.to_f64s()?) {
            // Differences of integers are exact, and most of a mask's are zero.
            let results = lookup.results()?.to_f64s()?;
            let differences = results.iter().map(|result| result - results[lookup.rows.len()]).collect_vec();
            let rows = differences.iter().positions(|&difference| difference != 0.0).collect_vec();
            let values = Tensor::from_f64s(
                if dtype == DType::Bool { DType::F32 } else { DType::F64 },
                &[results.len()],
                &differences,
            )?;
            let table = Keys { labels: lookup.labels.take_rows(&rows)?.into(), rows: rows.into() };
            let found = self.probe(&keys, table, values.into())?;
            return if self.plan.as_number(&default) == Some(0.0) {
                Ok(found)
            } else {
                self.plan.binary(&found, "+", &default)
            };
        }
        let table = Keys { labels: lookup.labels.clone(), rows: lookup.rows.clone() };
        let found = self.probe(&keys, table, lookup.values.clone())?;
        if lookup.default.to_f64s()?.iter().all(|&cell| cell == 0.0) {
            return Ok(found);
        }
        let known = self.count_among(&keys, &lookup.labels)?;
        let unknown = self.plan.binary(&total, "-", &known)?.at(0, found.rank());
        let defaults = self.plan.join(&unknown, &default, |unknown, default| match lookup.default.to_f64s() {
            Ok(cells) if cells.iter().all(|cell| cell.is_finite()) => unknown * default,
            _ => unknown.with("==", 0.0).choose(0.0, unknown * default),
        })?;
        self.plan.binary(&found, "+", &defaults)
    }

    /// The summed weight of each label along the first axis.
    fn bag(&mut self, keys: &Term, weights: &Term) -> Result<Term> {
        use crate::feature::Form;
        use crate::plan::Kind;
        let is_whole = keys.rank() == 2 && keys.axes[0].extent.mask.is_none() && keys.axes[0].dim.is_some();
        match self.plan.node(keys.node).kind {
            Kind::Feature(source, Form::Labels) if is_whole && self.plan.as_number(weights) == Some(1.0) => {
                let extents = [Extent::UNIT, Extent::LABELS];
                Ok(self.plan.leaf(Kind::Feature(source, Form::Bag), &extents, cell_type(DType::F32)))
            }
            _ if self.plan.as_number(weights) == Some(1.0) => self.plan.sum(keys, &[0]),
            _ => self.plan.dot(keys, &weights.at(0, keys.rank()), &[0]),
        }
    }

    /// The summed weight of those `keys` that are among `labels`.
    pub(super) fn count_among(&mut self, keys: &Term, labels: &Arc<Tensor>) -> Result<Term> {
        let table = Keys { labels: labels.clone(), rows: vec![0; labels.shape()[0]].into() };
        self.probe(keys, table, Data::one_label().values)
    }

    /// `sum(keys * table, labels)`, which Vespa runs as hash lookups if both have one cell type.
    fn probe(&mut self, keys: &Term, table: Keys, values: Constant) -> Result<Term> {
        let width = table.labels.shape().get(1).copied().unwrap_or(1);
        let (positions, row) =
            (keys.rank() - width, values.shape()[1..].iter().map(|&size| Extent::fixed(size)).collect_vec());
        if table.rows.is_empty() {
            return Ok(self.filled_with(0.0, &[&keys.extents()[..positions], &row].concat()));
        }
        let (keys, rank) = (self.plan.with_cell(keys, cell_type(values.dtype())), keys.rank() + row.len());
        let has_infinity = (row.is_empty() || values.len() <= READABLE)
            && values.load()?.to_f64s()?.iter().any(|value| !value.is_finite());
        let table =
            self.plan.constant(Data { values, keys: Some(table) }, &[vec![Extent::LABELS; width], row].concat());
        let labels = (positions..positions + width).collect_vec();
        // The keys of a list of fixed length have a 0 at each other's labels, and 0 times infinity is NaN.
        let found = if has_infinity {
            let products = self.plan.join(&keys, &table, |key, value| key.with("==", 0.0).choose(0.0, key * value))?;
            self.plan.sum(&products, &labels)?
        } else {
            self.plan.dot(&keys.at(0, rank), &table, &labels)?
        };
        self.plan.complete(&found.with_axes((0..positions).chain(positions + width..rank)))
    }
}

/// A dense table's empty and deleted keys, which nobody may look up.
fn reserved_labels(table: &Table) -> Result<Option<Arc<Tensor>>> {
    let row = [&[1], &table.spec.key_shape[..]].concat();
    let rows: Vec<_> = table.spec.reserved.iter().map(|key| key.reshape(&row)).try_collect()?;
    if rows.is_empty() { Ok(None) } else { Ok(Some(as_labels(&Tensor::concat_rows(&rows)?)?.into())) }
}

/// A lookup of ids, followed by an embedding, as one table.
fn rows_of_lookup(table: &Constant, lookup: &Lookup, zeros: Tensor) -> Result<Lookup> {
    let row = |&id: &i64| usize::try_from(id).ok().filter(|&row| row < table.shape()[0]);
    let mut rows = lookup.results()?.to_i64s()?.iter().map(row).collect_vec();
    let mut lookup = lookup.clone();
    lookup.allow(&rows.iter().map(Option::is_some).collect_vec())?;
    let default = match rows.pop().flatten() {
        Some(row) if table.dtype() == DType::String => table.load()?.window(row * zeros.len(), zeros.shape()),
        Some(row) => Tensor::filled(table.dtype(), zeros.shape(), |out| table.read(row * zeros.len(), out))?,
        None => zeros.clone(),
    };
    let mut values = table.clone();
    if rows.contains(&None) {
        values = Constant::stacked(&[values, zeros.reshape(&[&[1], zeros.shape()].concat())?.into()])?;
    }
    let rows = rows.into_iter().map(|row| row.unwrap_or(table.shape()[0])).collect();
    Ok(Lookup { rows, values, default, ..lookup })
}
