//! The two kinds of value that are not tensors: tables and lists.

use tfport_tensor::DType;

use super::operands::{Operands, at_least, expect, rows, vector_value};
use crate::{Dim, Elements, Kind, Result, TableSpec, Type, bail, ensure};

fn spec(table: &Type) -> Result<&TableSpec> {
    match &table.kind {
        Kind::Table(spec) => Ok(spec),
        _ => bail!("expected a table, not {table}"),
    }
}

fn dims(sizes: &[usize]) -> Vec<Dim> {
    sizes.iter().map(|&size| size.into()).collect()
}

pub(super) fn table_lookup(x: &mut Operands<'_>) -> Result<Type> {
    let [table, keys, default] = x.exactly()?;
    let spec = spec(table)?;
    let typed = keys.is_tensor() && default.is_tensor() && (keys.dtype, default.dtype) == (spec.key, spec.value);
    ensure!(typed, "keys {keys} and default {default} do not fit {table}");
    if keys.shape.is_none() {
        return Ok(Type::maybe_ranked(spec.value, None));
    }
    let all = at_least(keys, spec.key_shape.len())?;
    let (outer, key) = all.split_at(all.len() - spec.key_shape.len());
    x.same_shape(key, &dims(&spec.key_shape), "the shapes of a key and of the table's keys")?;
    let (value, default) = (dims(&spec.value_shape), default.dims()?);
    let result = [outer, &value].concat();
    let expected = if default.len() == value.len() { &value } else { &result };
    x.same_shape(default, expected, "the shapes of the default and of a value")?;
    Ok(Type::tensor(spec.value, result))
}

pub(super) fn table_size(x: &Operands<'_>) -> Result<Type> {
    spec(x.exactly::<1>()?[0]).map(|_| Type::scalar(DType::I64))
}

pub(super) fn table_write(x: &mut Operands<'_>, inserts: bool) -> Result<Type> {
    let ([table, keys], values) = x.with_optional()?;
    ensure!(values.is_some() == inserts, "only an insert takes values");
    let spec = spec(table)?;
    let count = &at_least(keys, 1)?[..1];
    for (given, dtype, row) in [(Some(keys), spec.key, &spec.key_shape), (values, spec.value, &spec.value_shape)] {
        if let Some(given) = given {
            let shape = [count, &dims(row)].concat();
            x.same_shape(expect(given, dtype, shape.len())?, &shape, "the shapes given and those of the table")?;
        }
    }
    Ok(table.clone())
}

fn parts(list: &Type) -> Result<(&Dim, &Elements)> {
    match &list.kind {
        Kind::List { len, elements } => Ok((len, elements)),
        _ => bail!("expected a list, not {list}"),
    }
}

/// The shape of one element, from those that were stored and from what the reader expects.
fn element_shape(list: &Type, stated: Option<&Type>) -> Result<Option<Vec<Dim>>> {
    let stated = stated.map(vector_value).transpose()?.flatten();
    let stated = stated.map(|dims| dims.into_iter().map(|dim| Some(dim).filter(Dim::is_size)).collect::<Vec<_>>());
    let dims = match (parts(list)?.1, stated) {
        (Elements::Shaped(stored), Some(stated)) => {
            ensure!(stored.len() == stated.len(), "the elements have rank {}, not {}", stored.len(), stated.len());
            Some(stored.iter().cloned().zip(stated).map(|(stored, stated)| stored.or(stated)).collect())
        }
        (Elements::Shaped(stored), None) => Some(stored.clone()),
        (Elements::Unset | Elements::Unranked, stated) => stated,
    };
    Ok(dims.map(|dims| dims.into_iter().map(|dim| dim.unwrap_or_else(Dim::fresh)).collect()))
}

pub(super) fn reserve(x: &mut Operands<'_>, dtype: DType) -> Result<Type> {
    Ok(Type::list(dtype, x.size_value(x.tensors::<1>()?[0])?, Elements::Unset))
}

pub(super) fn from_tensor(x: &Operands<'_>) -> Result<Type> {
    let [a] = x.tensors()?;
    let dims = at_least(a, 1)?;
    Ok(Type::list(a.dtype, dims[0].clone(), Elements::of(Some(&dims[1..]))))
}

pub(super) fn get(x: &Operands<'_>) -> Result<Type> {
    let ([list, position], stated) = x.with_optional()?;
    expect(position, DType::I64, 0)?;
    Ok(Type::maybe_ranked(list.dtype, element_shape(list, stated)?))
}

pub(super) fn set(x: &Operands<'_>, grow: bool) -> Result<Type> {
    let [list, position, element] = x.exactly()?;
    let (len, elements) = parts(list)?;
    expect(position, DType::I64, 0)?;
    ensure!(element.is_tensor() && element.dtype == list.dtype, "{element} cannot be stored in {list}");
    let len = if grow { Dim::fresh() } else { len.clone() };
    Ok(Type::list(list.dtype, len, elements.join(&Elements::of(element.shape.as_deref()))))
}

pub(super) fn resize(x: &mut Operands<'_>) -> Result<Type> {
    let [list, len] = x.exactly()?;
    Ok(Type::list(list.dtype, x.size_value(len)?, parts(list)?.1.clone()))
}

pub(super) fn length(x: &Operands<'_>) -> Result<Type> {
    let (len, _) = parts(x.exactly::<1>()?[0])?;
    Ok(Type { contents: Some(vec![len.clone()]), ..Type::scalar(DType::I64) })
}

pub(super) fn stack(x: &Operands<'_>) -> Result<Type> {
    let ([list], stated) = x.with_optional()?;
    let len = parts(list)?.0.clone();
    Ok(element_shape(list, stated)?.map_or(list.with_dtype(list.dtype), |dims| rows(list.dtype, len, &dims)))
}

pub(super) fn concat(x: &Operands<'_>) -> Result<Type> {
    let ([list], stated) = x.with_optional()?;
    let Some(dims) = element_shape(list, stated)? else { return Ok(list.with_dtype(list.dtype)) };
    ensure!(!dims.is_empty(), "scalars cannot be joined");
    Ok(rows(list.dtype, Dim::fresh(), &dims[1..]))
}
