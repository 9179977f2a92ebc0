//! Lookup tables, as `LabelEncoder`s.

use std::cell::OnceCell;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_ir::op::Shared;
use tfport_ir::{Graph, Result, Table};
use tfport_tensor::DType::{self, F32, F64, I64};
use tfport_tensor::{Constant, Tensor};

use super::{Held, Site};
use crate::net::{Attribute, Wire};

/// The row of a reserved key: gathering it fails the run.
const RESERVED_ROW: i64 = i64::MAX;

/// The contents of every table, read once and before the translation, which then cannot fail.
pub struct Encoders(FxHashMap<Shared<Table>, Encoder>);

struct Encoder {
    /// For a vector key, what turns it into one number, an element at a time.
    columns: Vec<Column>,
    /// The entries' keys, then the reserved ones.
    keys: Shared<Tensor>,
    /// The row of each key. A table whose values are scalars has no need of it.
    rows: OnceCell<Shared<Tensor>>,
    values: Constant,
}

/// Numbers the values of one element of the keys from 1, and then the pairs of that and the number so far.
struct Column {
    elements: Numbering,
    pairs: Numbering,
}

/// Distinct values, and the numbers from 1 on.
struct Numbering {
    keys: Shared<Tensor>,
    numbers: Shared<Tensor>,
}

impl Numbering {
    /// Also gives the number of each of `all`.
    fn new(all: &Tensor) -> Result<(Self, Vec<i64>)> {
        let (mut known, mut firsts) = (FxHashMap::default(), Vec::new());
        let mut number = |row| {
            *known.entry(all.element_bytes(row)).or_insert_with(|| {
                firsts.push(row);
                firsts.len() as i64
            })
        };
        let each = (0..all.len()).map(&mut number).collect();
        let numbers = Tensor::vector((1..=firsts.len() as i64).collect()).into();
        Ok((Self { keys: all.take_rows(&firsts)?.into(), numbers }, each))
    }

    /// An unknown value gives 0.
    fn apply<'n>(&self, x: Wire<'n>) -> Wire<'n> {
        encode(x, &self.keys, &self.numbers, Tensor::vector(vec![0i64]))
    }

    fn radix(&self) -> i64 {
        self.keys.len() as i64 + 1
    }
}

/// A tensor in the nearest type that `LabelEncoder` takes.
fn encodable(tensor: &Tensor) -> Result<Tensor> {
    Ok(match tensor.dtype() {
        I64 | F32 | F64 | DType::String => tensor.clone(),
        DType::F16 | DType::BF16 => Tensor::from_f64s(F32, tensor.shape(), &tensor.to_f64s()?)?,
        _ => Tensor::from_i64s(I64, tensor.shape(), &tensor.to_i64s()?)?,
    })
}

impl Encoders {
    pub fn new(graph: &Graph) -> Result<Self> {
        let tables = graph.all_nodes().into_iter().filter_map(|node| node.op.as_table());
        tables.unique().map(|table| Ok((table.clone(), Encoder::new(table)?))).try_collect().map(Self)
    }
}

impl Encoder {
    fn new(table: &Table) -> Result<Self> {
        let (entries, spec) = (&table.entries()?.keys, &table.spec);
        let (count, width) = (entries.shape()[0], spec.key_shape.iter().product());
        let mut parts = vec![entries.reshape(&[entries.len()])?];
        for reserved in &spec.reserved {
            parts.push(reserved.reshape(&[width])?);
        }
        let all = encodable(&Tensor::concat_rows(&parts)?)?;
        let (mut columns, mut numbers) =
            (Vec::new(), vec![0; if width == 1 { 0 } else { count + spec.reserved.len() }]);
        for column in (0..width).filter(|_| width > 1) {
            let (elements, own) = Numbering::new(&all.take_rows(&(column..all.len()).step_by(width).collect_vec())?)?;
            let joined = numbers.iter().zip(own).map(|(so_far, own)| so_far * elements.radix() + own).collect();
            let pairs;
            (pairs, numbers) = Numbering::new(&Tensor::vector(joined))?;
            columns.push(Column { elements, pairs });
        }
        let keys = if width == 1 { all } else { Tensor::vector(numbers) };
        Ok(Self { columns, keys: keys.into(), rows: OnceCell::new(), values: table.values()? })
    }

    fn rows(&self) -> &Shared<Tensor> {
        let row = |key: usize| if key < self.values.shape()[0] { key as i64 } else { RESERVED_ROW };
        self.rows.get_or_init(|| Tensor::vector((0..self.keys.len()).map(row).collect()).into())
    }

    /// One element per key.
    fn scalar_keys<'n>(&self, keys: Wire<'n>, is_vector: bool) -> Wire<'n> {
        let element = |column: usize| keys.call("Gather").with(keys.net.int(column as i64)).set("axis", -1).done();
        if self.columns.is_empty() {
            return if is_vector { element(0) } else { keys };
        }
        self.columns.iter().enumerate().fold(keys.net.int(0), |so_far, (index, Column { elements, pairs })| {
            pairs.apply(so_far * elements.radix() + elements.apply(element(index)))
        })
    }

    /// The values and the default, if one `LabelEncoder` can give them.
    fn direct(&self, default: &Tensor) -> Option<(Tensor, Tensor)> {
        let (values, default) =
            (encodable(&self.values.load().ok()?).ok()?, encodable(&default.reshape(&[1]).ok()?).ok()?);
        let has_kernel =
            !self.keys.dtype().is_float() || !values.dtype().is_float() || values.dtype() == self.keys.dtype();
        (has_kernel && values.shape() == self.keys.shape()).then_some((values, default))
    }
}

/// Looks `x` up among `keys`. `default` is a vector of one element.
pub fn encode<'n>(x: Wire<'n>, keys: &Shared<Tensor>, values: &Shared<Tensor>, default: Tensor) -> Wire<'n> {
    let call = x.cast(keys.dtype()).call("LabelEncoder").set("default_tensor", default);
    call.set("keys_tensor", Attribute::Tensor(keys.clone()))
        .set("values_tensor", Attribute::Tensor(values.clone()))
        .gives(values.dtype())
}

fn operand<'a>(site: &Site<'a, '_>) -> (&'a Table, &'a Encoder) {
    let Held::Table(table) = site.held(0) else { unreachable!("the operand was typed as a table") };
    (table, &site.scope.context.encoders.0[table])
}

pub fn size<'n>(site: &Site<'_, 'n>) -> Wire<'n> {
    site.net.int(operand(site).1.values.shape()[0] as i64)
}

pub fn lookup<'n>(site: &Site<'_, 'n>) -> Wire<'n> {
    let (net, (table, encoder), default) = (site.net, operand(site), site.wire(2));
    let keys = encoder.scalar_keys(site.wire(1), !table.spec.key_shape.is_empty());
    let row_shape = [&[1], &table.spec.value_shape[..]].concat();
    let fixed = default.as_constant().filter(|default| default.shape() == table.spec.value_shape);
    let fixed = fixed.and_then(|default| default.load().and_then(|default| default.reshape(&row_shape)).ok());
    if let Some((values, default)) =
        fixed.as_ref().filter(|_| row_shape.len() == 1).and_then(|default| encoder.direct(default))
    {
        return encode(keys, &encoder.keys, &values.into(), default).cast(table.spec.value);
    }
    // A missing key gets the row after the values.
    let count = encoder.values.shape()[0] as i64;
    let rows = encode(keys, &encoder.keys, encoder.rows(), Tensor::vector(vec![count]));
    let last =
        fixed.clone().unwrap_or_else(|| Tensor::zeros(table.spec.value, &row_shape).expect("the table has such rows"));
    let values = Constant::stacked(&[encoder.values.clone(), last.into()]).expect("the rows are alike");
    let found = net.constant(values).gather(rows, 0);
    if fixed.is_some() {
        return found;
    }
    found.unless(table.spec.value_shape.iter().fold(rows.equals(count), |missing, _| missing.unsqueeze_last()), default)
}
