//! Tables and embeddings. A key goes straight to its vector, and no id is ever computed.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_ir::{Diagnostic, Node, Op, Result, Setting, Table, Value, bail, ensure, phrase};
use tfport_ordered_type::CellType;
use tfport_tensor::{Constant, DType, Tensor};

use super::integers::EXACT;
use super::runs::Runs;
use super::value::{Allowed, Lookup};
use super::{Lowering, Val};
use crate::constant::{Data, Keys, cell_type};
use crate::feature::Form;
use crate::plan::{Aggregator, Axis, Extent, Kind, Size, Term};

/// Computed ids in a list of any length are compared with every row of a table that has at most so many: for each
/// document, and for each query.
const SCANNED_PER_DOCUMENT: usize = 32;
const SCANNED_PER_QUERY: usize = 4096;
/// A list of fixed length that is longer than this has a mapped dimension for its positions.
const SHORT_LIST: usize = 8;
/// A table of at most so many runs is written as a formula.
const FEW_RUNS: usize = 6;
/// A table of vectors with more cells than this is not read, and is taken to hold finite numbers.
const READABLE: usize = 1 << 20;

/// Integers of any type as int64, so that equal keys have equal bytes.
pub(super) fn as_labels(keys: &Tensor) -> Result<Tensor> {
    match keys.dtype() {
        DType::String | DType::I64 | DType::U64 => Ok(keys.clone()),
        _ => Ok(Tensor::new(keys.shape(), keys.to_i64s()?)?),
    }
}

/// For each of `keys`, its position among `known`, or else the length of that.
pub(super) fn positions_among(known: &Tensor, keys: &Tensor) -> Vec<usize> {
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
        let lookup = Lookup { allowed, ..Lookup::new(keys, labels, rows, values, default) };
        let now = |keys: &Tensor| {
            let found = lookup.results()?.take_rows(&positions_among(&lookup.labels, &as_labels(keys)?))?;
            Ok::<_, tfport_ir::Diagnostic>(found.reshape(&[keys.shape(), &table.spec.value_shape].concat())?)
        };
        Ok(match (&x[1], table.spec.key_shape.is_empty()) {
            (Val::Keys { labels, .. }, true) => Val::Lookup(Lookup { keys: labels.clone(), ..lookup }),
            (Val::Known(keys), true) => Val::Known(now(&keys.load()?)?.into()),
            (Val::Lookup(inner), true) if inner.has_scalars() && !inner.is_partial => {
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

    /// Looks up keys that are computed.
    fn search_table(&mut self, table: &Table, lookup: &Lookup, keys: &Val, value: Value) -> Result<Term> {
        ensure!(!self.integers.is_raw(value), "Vespa cannot look up a 64-bit id that is computed");
        ensure!(table.spec.key.is_number(), "Vespa cannot look up a computed key in this table");
        let keys = self.number(keys)?;
        for reserved in &table.spec.reserved {
            let reserved = reserved.to_f64s()?[0];
            let is_reserved = self.plan.map(&keys, |key| key.with("==", reserved));
            self.fail_where(&is_reserved)?;
        }
        let rows = match self.rows_by_label(lookup, &keys)? {
            Some(rows) => rows,
            None => self.rows_by_comparing(lookup, &keys, value)?,
        };
        self.rows_at(&lookup.results()?.into(), &rows)
    }

    /// Where each key is among a lookup's labels, or else their number. A slice takes a number for a label, but in
    /// Java only one that fits 31 bits.
    fn rows_by_label(&mut self, lookup: &Lookup, keys: &Term) -> Result<Option<Term>> {
        let known = lookup.labels.to_i64s()?;
        let Some((&least, &greatest)) = known.iter().minmax().into_option() else { return Ok(None) };
        let is_exact = i128::from(least).abs() < EXACT / 2;
        if !keys.is_dense() || !is_exact || i128::from(greatest) - i128::from(least) >= i32::MAX.into() {
            return Ok(None);
        }
        let labels = Tensor::vector(known.iter().map(|key| key - least).collect()).into();
        let from_end = Tensor::vector((1..=known.len() as i64).rev().collect());
        let table = Data::keyed(from_end.into(), Keys { labels, rows: Arc::new((0..known.len()).collect()) });
        let table = self.plan.constant(table, &[Extent::LABELS]);
        let shifted = self.plan.map(keys, |key| key - least as f64);
        let shifted = self.plan.not_negative(&shifted, Extent::LABELS);
        let found = self.plan.gather(&table, 0, &shifted, 0)?;
        Ok(Some(self.plan.map(&found, |found| found * -1.0 + known.len() as f64)))
    }

    fn rows_by_comparing(&mut self, lookup: &Lookup, keys: &Term, value: Value) -> Result<Term> {
        self.allow_scan(keys, lookup.rows.len(), value)?;
        let known = self.constant(&(*lookup.labels).clone().into())?;
        let rank = keys.rank();
        let past = lookup.rows.len() as f64;
        let matches = self.plan.binary(&keys.at(0, rank + 1), "==", &known)?;
        let positions = self.plan.iota(known.axes[0].extent)?;
        let positions = self.plan.join(&matches, &positions, |matches, position| matches.choose(position, past))?;
        Ok(self.plan.reduce(Aggregator::Min, &positions, &[rank], past)?.with_axes(0..rank))
    }

    /// Refuses to compare `ids` with each of many rows. The fault is that of the node which computes them.
    fn allow_scan(&mut self, ids: &Term, rows: usize, value: Value) -> Result<()> {
        if rows <= if self.plan.reads_document(ids.node) { SCANNED_PER_DOCUMENT } else { SCANNED_PER_QUERY } {
            return Ok(());
        }
        self.culprit = Some(value.node);
        let problem = Diagnostic::new(format_args!(
            "Vespa cannot make labels of ids that are computed, and would compare each with all {rows} rows of a table"
        ));
        Err(problem.with_help(phrase!("give the list a fixed length with {}", Setting::Shape)))
    }

    pub(super) fn picked(&mut self, table: &Constant, indices: &Term) -> Result<Val> {
        if table.shape().len() == 1 && matches!(table.dtype(), DType::String | DType::I64) {
            return Ok(Val::Picked { from: table.clone(), indices: indices.clone() });
        }
        self.rows_at(table, indices).map(Val::Number)
    }

    /// The rows of a constant at these numbers.
    pub(super) fn rows_at(&mut self, table: &Constant, ids: &Term) -> Result<Term> {
        let rows = self.constant(table)?;
        let Kind::Constant(_) = self.plan.node(rows.node).kind else { return self.plan.gather(&rows, 0, ids, 0) };
        let mut extents = rows.extents();
        let mut ids = ids.clone();
        let mut data = Data::dense(table.clone());
        // A table that a list reads by label is not stored a second time.
        let is_same = |keyed: &&Data| keyed.values.reshape(table.shape()).is_ok_and(|values| values == *table);
        if let Some(keyed) = self.given.keyed_tables.iter().find(is_same).filter(|_| ids.is_dense()) {
            data.keys.clone_from(&keyed.keys);
            extents[0] = Extent::LABELS;
            ids = self.plan.not_negative(&ids, Extent::LABELS);
        }
        let rows = self.table(data, &extents);
        let Some(lengths) = ids.extents().iter().map(Extent::length).collect::<Option<Vec<_>>>() else {
            return self.plan.gather(&rows, 0, &ids, 0);
        };
        if ids.axes.iter().filter(|axis| axis.dim.is_some()).count() < 2 || table.len() == table.shape()[0] {
            return self.plan.gather(&rows, 0, &ids, 0);
        }
        let flat = self.plan.reshape(&ids, &[Extent::fixed(lengths.iter().product())])?;
        let found = self.plan.gather(&rows, 0, &flat, 0)?;
        self.plan.reshape(&found, &[&ids.extents()[..], &extents[1..]].concat())
    }

    /// A constant that is read by key or by id.
    fn table(&mut self, data: Data, extents: &[Extent]) -> Term {
        let has_vectors = data.values.dtype() == DType::F32 && data.values.len() > data.values.shape()[0];
        self.plan.constant(Data { is_narrow: self.given.bfloat16 && has_vectors, ..data }, extents)
    }

    /// Rows of a constant. `source` is the value that `ids` stands for.
    pub(super) fn rows(&mut self, table: &Constant, ids: &Val, source: Value) -> Result<Val> {
        if let Some(rows) = self.fold(&Op::Gather { axis: 0, batch_dims: 0 }, &[Val::Known(table.clone()), ids.clone()])
        {
            return Ok(rows?.remove(0));
        }
        if let Some(keys) = self.in_window(ids, self.graph.ty(source).dtype)? {
            return rows_of_lookup(table, &keys).map(Val::Lookup);
        }
        let count = table.shape()[0];
        let numbered = || Keys {
            labels: Tensor::vector((0..count as i64).collect()).into(),
            rows: Arc::new((0..count).collect()),
        };
        match ids {
            Val::Lookup(lookup) if lookup.has_scalars() => return rows_of_lookup(table, lookup).map(Val::Lookup),
            Val::Lookup(lookup) if let Some(rows) = self.fold_gather(table, lookup, source)? => {
                return Ok(Val::Lookup(rows));
            }
            // One id is a slice of the table. A list may yet be pooled, which takes labels.
            Val::Keys { labels, numbers: Some(numbers) } if !numbers.is_scalar() => {
                let Keys { labels: listed, rows } = numbered();
                let zeros = Tensor::zeros(table.dtype(), &table.shape()[1..])?;
                let allowed = vec![Allowed::Only(listed.clone())];
                let lookup = Lookup::new(labels.clone(), listed, rows, table.clone(), zeros);
                return Ok(Val::Lookup(Lookup { allowed, numbers: Some(numbers.clone()), ..lookup }));
            }
            // The positions of a list of any length are labels already.
            Val::Positions { numbers, of: of @ Extent { size: Size::Mapped, mask: None, .. } }
                if numbers.extents() == [*of] && table.dtype().is_float() =>
            {
                let length = self.plan.count(*of)?;
                self.require_within(&length, tfport_ir::facts::ranges::Range::new(0, count as i128))?;
                let extents =
                    [*of].into_iter().chain(table.shape()[1..].iter().map(|&n| Extent::fixed(n))).collect_vec();
                let rows = self.table(Data::keyed(table.clone(), numbered()), &extents);
                let ones = self.plan.ones(*of)?;
                return self.plan.binary(&ones.at(0, rows.rank()), "*", &rows).map(Val::Number);
            }
            _ => {}
        }
        self.require_positions(ids, self.integers.range(source), Extent::fixed(count))?;
        let ids = self.number(ids)?;
        if !ids.is_dense() {
            self.allow_scan(&ids, count, source)?;
        }
        self.picked(table, &ids)
    }

    /// The value of each key.
    pub(super) fn look_up(&mut self, lookup: &Lookup) -> Result<Term> {
        if let Some(values) = self.look_up_numbers(lookup)? {
            return Ok(values);
        }
        if !lookup.allowed.is_empty() {
            let bag = self.any_bag(lookup)?;
            self.require_allowed(lookup, &bag)?;
        }
        self.look_up_in(lookup, &lookup.keys, false)
    }

    /// A list of fixed length is looked up by its numbers, if a few comparisons tell each one's row.
    fn look_up_numbers(&mut self, lookup: &Lookup) -> Result<Option<Term>> {
        let is_plain = |numbers: &&Term| numbers.is_dense() && lookup.is_list() && !lookup.is_partial;
        let Some(numbers) = lookup.numbers.as_ref().filter(is_plain) else { return Ok(None) };
        let runs = |labels: &Tensor, values: &mut dyn Iterator<Item = f64>| {
            let keys =
                labels.to_i64s().ok().filter(|keys| keys.iter().all(|&key| i128::from(key).abs() < EXACT / 2))?;
            Some(Runs::of(keys.into_iter().zip(values))).filter(|runs| runs.count() <= FEW_RUNS)
        };
        let listed = lookup.allowed.iter().map(|allowed| runs(allowed.labels(), &mut std::iter::repeat(1.0)));
        let Some(listed) = listed.collect::<Option<Vec<_>>>().filter(|_| lookup.values.dtype() != DType::String) else {
            return Ok(None);
        };
        let default = lookup.default.to_f64s()?;
        let scalars = if lookup.has_scalars() { lookup.results()?.to_f64s()? } else { Vec::new() };
        let values =
            if let Some(direct) = runs(&lookup.labels, &mut scalars.into_iter()).filter(|_| lookup.has_scalars()) {
                let values = self.plan.map(numbers, |key| direct.formula(key, Some(default[0])));
                self.plan.with_cell(&values, cell_type(lookup.values.dtype()))
            } else if let Some(rows) = runs(&lookup.labels, &mut lookup.rows.iter().map(|&row| row as f64)) {
                let mut table = lookup.values.clone();
                let past = table.shape()[0] as f64;
                if !lookup.rejects_others() {
                    let row = lookup.default.reshape(&[&[1], lookup.default.shape()].concat())?;
                    table = Constant::stacked(&[table, row.into()])?;
                }
                let ids = self.plan.map(numbers, |key| rows.formula(key, Some(past)));
                self.rows_at(&table, &ids)?
            } else {
                return Ok(None);
            };
        for (allowed, listed) in lookup.allowed.iter().zip(listed) {
            let is_listed = self.plan.map(numbers, |key| listed.formula(key, Some(0.0)));
            let is_bad = self.plan.map(&is_listed, |x| x.with("==", f64::from(matches!(allowed, Allowed::AllBut(_)))));
            self.fail_where(&is_bad)?;
        }
        Ok(Some(values))
    }

    /// The values for `keys`, which have one label at each position, or which are a bag of weights.
    pub(super) fn look_up_in(&mut self, lookup: &Lookup, keys: &Term, is_bag: bool) -> Result<Term> {
        let dtype = lookup.values.dtype();
        ensure!(dtype != DType::String, "Vespa has no strings, and can only look them up");
        ensure!(!lookup.is_partial, "Vespa has no form for an operand");
        let total = if is_bag { self.plan.total(keys) } else { self.plan.number(1.0) };
        let cells = lookup.default.to_f64s()?;
        let results = if lookup.has_scalars() { lookup.results()?.to_f64s()? } else { Vec::new() };
        let largest = if dtype.is_float() { f64::from(1 << 20) } else { (EXACT / 2) as f64 };
        if lookup.has_scalars() && results.iter().all(|result| result.fract() == 0.0 && result.abs() < largest) {
            // Differences of integers are exact, and most of a mask's are zero.
            let differences = results.iter().map(|result| result - cells[0]).collect_vec();
            let rows = differences.iter().positions(|&difference| difference != 0.0).collect_vec();
            let are_floats = cell_type(dtype) == CellType::Float || differences.iter().all(|d| d.abs() <= 1.0);
            let values =
                Tensor::from_f64s(if are_floats { DType::F32 } else { DType::F64 }, &[results.len()], &differences)?;
            let table = Keys { labels: lookup.labels.take_rows(&rows)?.into(), rows: rows.into() };
            let found = self.probe(keys, table, values.into())?;
            let found = self.plan.with_cell(&found, cell_type(dtype));
            if cells[0] == 0.0 {
                return Ok(found);
            }
            return self.plan.join(&found, &total, |found, total| found + total * cells[0]);
        }
        let table = Keys { labels: lookup.labels.clone(), rows: lookup.rows.clone() };
        let found = self.probe(keys, table, lookup.values.clone())?;
        if lookup.rejects_others() || cells.iter().all(|&cell| cell == 0.0) {
            return Ok(found);
        }
        let default = self.constant(&lookup.default.clone().into())?;
        let known = self.count_among(keys, &lookup.labels)?;
        let unknown = self.plan.binary(&total, "-", &known)?.at(0, found.rank());
        let are_finite = cells.iter().all(|cell| cell.is_finite());
        let defaults = self.plan.join(&default, &unknown, |default, unknown| {
            if are_finite { default * unknown } else { unknown.with("==", 0.0).choose(0.0, default * unknown) }
        })?;
        self.plan.binary(&found, "+", &defaults)
    }

    /// The summed weight of those `keys` that are among `labels`.
    pub(super) fn count_among(&mut self, keys: &Term, labels: &Arc<Tensor>) -> Result<Term> {
        let table = Keys { labels: labels.clone(), rows: vec![0; labels.shape()[0]].into() };
        self.probe(keys, table, Data::one_label().values)
    }

    /// The labels of a long list of fixed length, with mapped dimensions for its positions. With indexed ones, each
    /// label would have a cell for every position.
    pub(super) fn spread(&mut self, keys: &Term) -> Option<Term> {
        let source = self.source_of(keys)?;
        let (_, positions) = self.plan.node(keys.node).dims.split_last()?;
        let lengths = positions.iter().map(|size| if let Size::Fixed(length) = size { Some(*length) } else { None });
        let is_array = self.given.collections.contains(&self.sources[source].value);
        let is_long = lengths.product::<Option<usize>>()? > if is_array { 1 } else { SHORT_LIST };
        if !is_long || keys.axes.iter().any(|axis| axis.extent.mask.is_some()) {
            return None;
        }
        let extents = vec![Extent::LABELS; positions.len() + 1];
        let node = self.plan.leaf(Kind::Feature(source, Form::Labels), &extents, CellType::Float).node;
        let mapped = |axis: &Axis| if axis.dim.is_some() { Axis { extent: Extent::LABELS, ..*axis } } else { *axis };
        Some(Term { node, axes: keys.axes.iter().map(mapped).collect() })
    }

    /// `sum(keys * table, labels)`, which Vespa runs as hash lookups.
    fn probe(&mut self, keys: &Term, table: Keys, values: Constant) -> Result<Term> {
        let width = table.labels.shape().get(1).copied().unwrap_or(1);
        let positions = keys.extents()[..keys.rank() - width].to_vec();
        let row = values.shape()[1..].iter().map(|&size| Extent::fixed(size)).collect_vec();
        if table.rows.is_empty() {
            return Ok(self.filled_with(0.0, &[positions, row].concat()));
        }
        let spread = self.spread(keys);
        // The fastest kernel needs one cell type on both sides.
        let keys = self.plan.with_cell(spread.as_ref().unwrap_or(keys), cell_type(values.dtype()));
        let rank = keys.rank() + row.len();
        let has_infinity = (row.is_empty() || values.len() <= READABLE)
            && values.load()?.to_f64s()?.iter().any(|value| !value.is_finite());
        let table = self.table(Data::keyed(values, table), &[vec![Extent::LABELS; width], row].concat());
        let labels = (positions.len()..positions.len() + width).collect_vec();
        // The keys of a list of fixed length have a 0 at each other's labels, and 0 times infinity is NaN.
        let found = if has_infinity {
            let products =
                self.plan.join(&keys.at(0, rank), &table, |key, value| key.with("==", 0.0).choose(0.0, key * value))?;
            self.plan.sum(&products, &labels)?
        } else {
            self.plan.dot(&keys.at(0, rank), &table, &labels)?
        };
        let found = found.with_axes((0..positions.len()).chain(positions.len() + width..rank));
        if spread.is_some() { self.plan.gathered_in(&found, &positions) } else { self.plan.complete(&found) }
    }
}

/// A dense table's empty and deleted keys, which nobody may look up.
fn reserved_labels(table: &Table) -> Result<Option<Arc<Tensor>>> {
    let row = [&[1], &table.spec.key_shape[..]].concat();
    let rows: Vec<_> = table.spec.reserved.iter().map(|key| key.reshape(&row)).try_collect()?;
    if rows.is_empty() { Ok(None) } else { Ok(Some(as_labels(&Tensor::concat_rows(&rows)?)?.into())) }
}

/// A lookup of ids, followed by an embedding, as one table. It has no label that leads to no row.
fn rows_of_lookup(table: &Constant, lookup: &Lookup) -> Result<Lookup> {
    let row = |&id: &i64| usize::try_from(id).ok().filter(|&row| row < table.shape()[0]);
    let mut rows = lookup.results()?.to_i64s()?.iter().map(row).collect_vec();
    let usual = rows.pop().flatten().filter(|_| !lookup.is_closed && !lookup.rejects_others());
    let mut lookup = Lookup { is_partial: false, ..lookup.clone() };
    if usual.is_none() {
        // One check serves for both tables.
        for earlier in
            lookup.allowed.iter().filter(|allowed| matches!(allowed, Allowed::Only(_)) && lookup.width() == 1)
        {
            let found = positions_among(earlier.labels(), &lookup.labels);
            rows.iter_mut().zip(found).for_each(|(row, at)| *row = row.filter(|_| at < earlier.labels().len()));
        }
        let is_narrow = lookup.width() == 1;
        lookup.allowed.retain(|allowed| !is_narrow || matches!(allowed, Allowed::AllBut(_)));
    }
    lookup.allow(&rows.iter().chain([&usual]).map(Option::is_some).collect_vec())?;
    let zeros = Tensor::zeros(table.dtype(), &table.shape()[1..])?;
    let default = match usual {
        Some(row) if table.dtype() == DType::String => table.load()?.window(row * zeros.len(), zeros.shape()),
        Some(row) => Tensor::filled(table.dtype(), zeros.shape(), |out| table.read(row * zeros.len(), out))?,
        None => zeros,
    };
    if rows.contains(&None) {
        lookup.labels = lookup.labels.take_rows(&rows.iter().positions(Option::is_some).collect_vec())?.into();
    }
    Ok(Lookup { rows: Arc::new(rows.into_iter().flatten().collect()), values: table.clone(), default, ..lookup })
}
