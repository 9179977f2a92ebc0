//! Lookup tables: static, mutable and dense.

use std::sync::Arc;

use tfport_ir::{Op, Origin, Result, Shard, Table, TableSpec, Value, bail, ensure};
use tfport_tensor::{Constant, DType, Tensor};

use super::variables::declare;
use super::{Lowering, Ops, Outputs, datasets, vocabulary};
use crate::attrs::PartialShape;
use crate::import::resources::{ResourceId, ResourceKind};
use crate::import::val::Val;

pub(super) const OPS: Ops = &[
    ("HashTable HashTableV2 AnonymousHashTable", table),
    ("MutableHashTable MutableHashTableV2 AnonymousMutableHashTable", table),
    ("MutableHashTableOfTensors MutableHashTableOfTensorsV2 AnonymousMutableHashTableOfTensors", table),
    ("MutableDenseHashTable MutableDenseHashTableV2 AnonymousMutableDenseHashTable", table),
    ("LookupTableFind LookupTableFindV2", find),
    ("LookupTableSize LookupTableSizeV2", size),
];

/// The ops that give a table all its contents.
pub(super) const FILLS: Ops = &[
    ("LookupTableImport LookupTableImportV2 InitializeTable InitializeTableV2", import),
    ("InitializeTableFromTextFile InitializeTableFromTextFileV2", import_file),
    ("InitializeTableFromDataset", datasets::fill_table),
];

pub(super) const WRITES: Ops = &[("LookupTableInsert LookupTableInsertV2", insert), ("LookupTableRemoveV2", remove)];

pub(super) fn table(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(&["initial_num_buckets", "max_load_factor", "init_size"]);
    let reserved = cx.all_inputs()?.into_iter().map(|key| cx.known_tensor(key, "empty or deleted key"));
    let reserved = reserved.collect::<Result<Vec<_>>>()?;
    let Some(value_shape) = cx.attr_or("value_shape", PartialShape(Some(Vec::new())))?.sizes() else {
        bail!("the shape of a table's values must be known");
    };
    let key_shape = reserved.first().map_or(Vec::new(), |key| key.shape().to_vec());
    let key = cx.attr("key_dtype")?;
    let sound = reserved.iter().all(|other| other.dtype() == key && other.shape() == key_shape && !other.is_empty());
    ensure!(sound && key_shape.len() <= 1, "the empty and deleted keys must be alike, and scalars or vectors of {key}");
    let spec = Arc::new(TableSpec { key, key_shape, value: cx.attr("value_dtype")?, value_shape, reserved });
    let frozen = !cx.op().contains("Mutable") && !cx.op().contains("Cuckoo");
    let initial = if frozen { None } else { Some(empty(cx.origin(), &spec)?) };
    Ok(Val::Resource(declare(cx, ResourceKind::Table { spec, frozen }, initial)?).into())
}

fn empty(origin: &Origin, spec: &Arc<TableSpec>) -> Result<Op> {
    let none = |dtype: DType, row: &[usize]| Tensor::zeros(dtype, &[&[0], row].concat()).map(Constant::from);
    filled(origin, spec, none(spec.key, &spec.key_shape)?, none(spec.value, &spec.value_shape)?, false)
}

/// Checkpoints keep a dense table's scalar keys and values as columns, so both are reshaped.
fn filled(origin: &Origin, spec: &Arc<TableSpec>, keys: Constant, values: Constant, strict: bool) -> Result<Op> {
    let count = keys.len() / spec.key_shape.iter().product::<usize>();
    let rows = |all: Constant, row: &[usize]| all.reshape(&[&[count], row].concat());
    let (Ok(keys), Ok(values)) = (rows(keys, &spec.key_shape), rows(values, &spec.value_shape)) else {
        bail!("the table is not given one value for each of its {count} keys");
    };
    Ok(Op::Table(Table::new(origin.clone(), spec.clone(), vec![Shard { keys, values }], strict)?.into()))
}

/// The table in the first operand, its type, and whether it is filled only once.
pub(super) fn target(cx: &Lowering<'_>) -> Result<(ResourceId, Arc<TableSpec>, bool)> {
    let id = cx.resource(0)?;
    match &cx.world.resources[id.0].kind {
        ResourceKind::Table { spec, frozen } => Ok((id, spec.clone(), *frozen)),
        ResourceKind::Variable => bail!("expected a table, not a variable"),
    }
}

pub(super) fn find(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let default = cx.input(2)?;
    Ok(look_up(cx, default)?.into())
}

/// The values of the keys in the second operand.
pub(super) fn look_up(cx: &mut Lowering<'_>, default: Value) -> Result<Value> {
    let (id, spec, _) = target(cx)?;
    let keys = cx.input(1)?;
    let is_one_value = cx.ty(default).count() == Some(spec.value_shape.iter().product());
    let sizes: Vec<_> = spec.value_shape.iter().map(|&size| size as i64).collect();
    let operands = [cx.read(id)?, keys, if is_one_value { cx.reshape_to(default, &sizes)? } else { default }];
    cx.emit(Op::TableLookup, &operands)
}

pub(super) fn size(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let table = cx.read(target(cx)?.0)?;
    if let Op::Table(constant) = &cx.node(table).op {
        let count = constant.entries()?.rows.len();
        return Ok(cx.int(count as i64).into());
    }
    Ok(cx.emit(Op::TableSize, &[table])?.into())
}

pub(super) fn fill(cx: &mut Lowering<'_>, keys: Constant, values: Constant) -> Result<Outputs> {
    let (id, spec, frozen) = target(cx)?;
    let resource = &mut cx.world.resources[id.0];
    let contents = filled(&resource.origin, &spec, keys, values, frozen)?;
    if frozen {
        // TensorFlow keeps a static table's first contents, so filling it during a run changes no state.
        resource.initial.get_or_insert(Ok(contents));
    } else {
        let table = cx.emit(contents, &[])?;
        cx.write(id, table);
    }
    Ok(Outputs::default())
}

pub(super) fn import(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let ((id, spec, frozen), keys, values) = (target(cx)?, cx.input(1)?, cx.input(2)?);
    if frozen && cx.world.has_value(id) {
        return Ok(Outputs::default());
    }
    if let (Some(keys), Some(values)) = (cx.as_constant(keys).cloned(), cx.as_constant(values).cloned()) {
        return fill(cx, keys, values);
    }
    ensure!(!frozen, "a static table whose contents depend on the feed is not supported");
    let cleared = empty(cx.origin(), &spec)?;
    let operands =
        [cx.emit(cleared, &[])?, as_rows(cx, keys, &spec.key_shape)?, as_rows(cx, values, &spec.value_shape)?];
    let table = cx.emit(Op::TableInsert, &operands)?;
    cx.write(id, table);
    Ok(Outputs::default())
}

fn import_file(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (id, spec, frozen) = target(cx)?;
    let columns = vocabulary::Columns::of(cx)?;
    if frozen && cx.world.has_value(id) {
        return Ok(Outputs::default());
    }
    let name = cx.input(1).and_then(|name| cx.known_tensor(name, "file name"))?;
    let Some(name) = name.as_strings()?.iter().next() else { bail!("the vocabulary file has no name") };
    let [keys, values] = columns.read(&vocabulary::locate(&cx.world.files, name)?, [spec.key, spec.value])?;
    fill(cx, keys.into(), values.into())
}

fn as_rows(cx: &mut Lowering<'_>, x: Value, row: &[usize]) -> Result<Value> {
    cx.reshape_to(x, &[-1].into_iter().chain(row.iter().map(|&size| size as i64)).collect::<Vec<_>>())
}

fn writable(cx: &Lowering<'_>) -> Result<(ResourceId, Arc<TableSpec>)> {
    let (id, spec, frozen) = target(cx)?;
    ensure!(!frozen, "a static table cannot be changed");
    Ok((id, spec))
}

pub(super) fn insert(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let keys = cx.input(1)?;
    let values = cx.input(2)?;
    insert_pairs(cx, keys, values)
}

pub(super) fn insert_pairs(cx: &mut Lowering<'_>, keys: Value, values: Value) -> Result<Outputs> {
    let (id, spec) = writable(cx)?;
    let operands @ [table, keys, values] =
        [cx.read(id)?, as_rows(cx, keys, &spec.key_shape)?, as_rows(cx, values, &spec.value_shape)?];
    // An initialiser's inserts become part of the table's first contents.
    if let (true, Op::Table(old), Some(keys), Some(values)) =
        (cx.world.loading, &cx.node(table).op, cx.as_constant(keys), cx.as_constant(values))
    {
        let joined = |old: &Constant, new: &Constant| Constant::stacked(&[old.clone(), new.clone()]);
        let (keys, values) = (joined(&old.shards[0].keys, keys)?, joined(&old.shards[0].values, values)?);
        return fill(cx, keys, values);
    }
    let table = cx.emit(Op::TableInsert, &operands)?;
    cx.write(id, table);
    Ok(Outputs::default())
}

pub(super) fn remove(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let ((id, spec), keys) = (writable(cx)?, cx.input(1)?);
    let operands = [cx.read(id)?, as_rows(cx, keys, &spec.key_shape)?];
    let table = cx.emit(Op::TableRemove, &operands)?;
    cx.write(id, table);
    Ok(Outputs::default())
}

pub(super) fn clear(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (id, spec) = writable(cx)?;
    let cleared = empty(cx.origin(), &spec)?;
    let table = cx.emit(cleared, &[])?;
    cx.write(id, table);
    Ok(Outputs::default())
}
