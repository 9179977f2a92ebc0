//! `while`. JAX writes a scan as a loop that counts its turns, and overwrites a row of each result in each turn. Those
//! results become lists, so that a turn costs one row, and so that targets know a recurrent layer when they see one.

use itertools::Itertools;
use tfport_ir::{Dim, LoopTypes, Op, Result, Symbol, Value, bail, ensure};
use tfport_stablehlo::{Operation, Region};
use tfport_tensor::DType;

use super::array::{Array, UNIT};
use super::control::Build;
use super::elementwise::{Comparison, Direction};
use super::interpreter::{Interpreter, Item, Items, Rules};

pub(super) const RULES: Rules = &[("while", while_loop)];

/// Which end of an axis a loop starts at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    Forwards,
    Backwards,
}

/// The variable of a loop that goes from 0 to below `count`.
#[derive(Clone)]
pub(super) struct Counter {
    value: Value,
    turn: Dim,
    pub count: Dim,
}

impl Counter {
    /// How `position` moves, if it visits each of `count` places.
    pub fn direction_of(&self, position: &Dim) -> Option<Way> {
        if *position == self.turn {
            return Some(Way::Forwards);
        }
        (position + &self.turn == &self.count - &UNIT).then_some(Way::Backwards)
    }
}

/// A result of a scan, inside the loop. Nothing can be done with it but to write this turn's row.
#[derive(Clone)]
pub(super) struct Rows {
    list: Value,
    /// Which of the loop's variables it is.
    variable: usize,
    /// Of the whole result.
    dims: Vec<Dim>,
    counter: Counter,
    /// Set once the row is written.
    way: Option<Way>,
}

impl Rows {
    pub fn with_row(&self, cx: &mut Interpreter<'_>, position: Value, update: &Array) -> Result<Self> {
        let way = self.counter.direction_of(&cx.dim(position));
        let is_row = cx.dims_of(update).split_first() == Some((&UNIT, &self.dims[1..]));
        ensure!(is_row && way.is_some() && self.way.is_none(), "a turn writes something other than its own row");
        let row = cx.squeezed(update, 0)?;
        let operands = [self.list, cx.to_i64(self.counter.value)?, cx.solid(&row)?];
        Ok(Self { list: cx.emit(Op::ListSet { grow: false }, &operands)?, way, ..self.clone() })
    }
}

/// What a loop does with one of its variables.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// No turn changes it, so it stays outside. Weights are still constants then.
    Fixed,
    Carried,
    Rows,
}

/// Which variable counts the turns, and how many there are.
#[derive(Clone)]
struct Count {
    variable: usize,
    turns: Dim,
}

#[derive(Clone)]
struct Loop<'a> {
    condition: &'a Region,
    body: &'a Region,
    initial: Items,
    roles: Vec<Role>,
    count: Option<Count>,
}

fn while_loop(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let [condition, body] = &op.regions[..] else { bail!("it needs a condition and a body") };
    let initial = cx.items(&op.operands);
    let lengths = [condition.arguments.len(), body.arguments.len(), body.returned.len()];
    ensure!(lengths == [initial.len(); 3] && condition.returned.len() == 1, "its regions do not fit its operands");
    let role = |(index, item): (usize, &Item)| {
        let is_fixed = body.returned[index] == body.arguments[index].id || matches!(item, Item::Token);
        if is_fixed { Role::Fixed } else { Role::Carried }
    };
    let roles = initial.iter().enumerate().map(role).collect();
    let plain = Loop { condition, body, initial, roles, count: None };
    // Only lowering the body shows whether a loop that looks like a scan is one.
    match plain.as_scan(cx)?.map(|scan| scan.lower(cx)) {
        Some(Ok(results)) => Ok(results),
        Some(Err(_)) | None => plain.lower(cx),
    }
}

impl Loop<'_> {
    fn as_scan(&self, cx: &mut Interpreter<'_>) -> Result<Option<Self>> {
        let Some(count) = self.find_count(cx)? else { return Ok(None) };
        let mut scan = Self { count: Some(count.clone()), ..self.clone() };
        for variable in self.changing() {
            let has_row_per_turn = cx.dims_of(self.initial[variable].array()?).first() == Some(&count.turns);
            if has_row_per_turn && self.is_overwritten(cx, variable) {
                scan.roles[variable] = Role::Rows;
            }
        }
        Ok(Some(scan))
    }

    /// The condition must be `i < n`, where `i` starts at 0, and `n` follows from the sizes of the inputs.
    fn find_count(&self, cx: &mut Interpreter<'_>) -> Result<Option<Count>> {
        let is_less = |op: &&Operation| Comparison::of(op).is_ok_and(|test| test.direction == Direction::Less);
        let test = self.condition.producer(self.condition.returned[0]).filter(is_less);
        let Some(&[tested, bound]) = test.map(|test| &test.operands[..]) else { return Ok(None) };
        let counter = self.changing().into_iter().find(|&variable| self.condition.arguments[variable].id == tested);
        let Some(variable) = counter else { return Ok(None) };
        let first = self.initial[variable].array()?.value;
        if cx.dim(first) != Dim::Known(0) || !matches!(cx.dtype(first), DType::I32 | DType::I64) {
            return Ok(None);
        }
        let entering = self.entering(cx)?;
        let types = LoopTypes::new(cx, &entering).types();
        let mut turns = Dim::fresh_integer();
        cx.inside(&types, &mut |cx, carried| {
            self.test(cx, carried)?;
            turns = cx.dim(cx.array(bound)?.value);
            Ok(Vec::new())
        })?;
        let is_foreign = |symbol: &Symbol| {
            matches!(symbol, Symbol::Opaque { .. }) && !cx.input_sizes.contains_key(&Dim::from(symbol.clone()))
        };
        Ok((!turns.mentions(&is_foreign)).then_some(Count { variable, turns }))
    }

    /// Whether a variable's next value is itself with a block replaced, perhaps through a call.
    fn is_overwritten(&self, cx: &Interpreter<'_>, variable: usize) -> bool {
        let Some(writer) = self.body.producer(self.body.returned[variable]) else { return false };
        let last = match cx.callee(writer) {
            Ok(callee) if callee.returned.len() == 1 => callee.producer(callee.returned[0]),
            _ => Some(writer),
        };
        let is_read = writer.operands.contains(&self.body.arguments[variable].id);
        is_read && last.is_some_and(|op| &*op.name == "dynamic_update_slice")
    }

    /// The variables that pass through the `While`.
    fn changing(&self) -> Vec<usize> {
        self.roles.iter().positions(|role| *role != Role::Fixed).collect()
    }

    fn entering(&self, cx: &mut Interpreter<'_>) -> Result<Vec<Value>> {
        let first_value = |variable: usize| {
            let array = self.initial[variable].array()?;
            if self.roles[variable] == Role::Carried {
                return cx.solid(array);
            }
            let length = cx.sizes_of(array)?[0];
            let dtype = cx.dtype(array.value);
            cx.emit(Op::ListReserve(dtype), &[length])
        };
        self.changing().into_iter().map(first_value).collect()
    }

    fn counter(&self, cx: &Interpreter<'_>, carried: &[Value]) -> Option<Counter> {
        let count = self.count.as_ref()?;
        let value = carried[self.changing().iter().position(|&variable| variable == count.variable)?];
        Some(Counter { value, turn: cx.dim(value), count: count.turns.clone() })
    }

    fn arguments(&self, cx: &Interpreter<'_>, carried: &[Value]) -> Result<Items> {
        let counter = self.counter(cx, carried);
        let mut items = self.initial.clone();
        for (variable, &value) in self.changing().into_iter().zip(carried) {
            items[variable] = match (self.roles[variable], &counter) {
                (Role::Rows, Some(counter)) => {
                    let dims = cx.dims_of(self.initial[variable].array()?);
                    Item::Rows(Rows { list: value, variable, dims, counter: counter.clone(), way: None })
                }
                _ => Item::Array(cx.whole(value)?),
            };
        }
        Ok(items)
    }

    fn test(&self, cx: &mut Interpreter<'_>, carried: &[Value]) -> Result<Value> {
        let arguments = self.arguments(cx, carried)?;
        Ok(cx.run(self.condition, arguments)?[0].array()?.value)
    }

    /// The next values. `ways` is told how each variable's rows are written.
    fn turn(&self, cx: &mut Interpreter<'_>, carried: &[Value], ways: &mut [Option<Way>]) -> Result<Vec<Value>> {
        let arguments = self.arguments(cx, carried)?;
        let counter = self.counter(cx, carried);
        let open_counters = cx.counters.len();
        cx.counters.extend(counter.clone());
        let results = cx.run(self.body, arguments);
        cx.counters.truncate(open_counters);
        let results = results?;
        if let (Some(count), Some(counter)) = (&self.count, counter) {
            let next = cx.dim(results[count.variable].array()?.value);
            ensure!(next == &counter.turn + &UNIT, "the loop does not count its turns");
        }
        let next_value = |variable: usize| match &results[variable] {
            Item::Rows(rows) if rows.variable == variable && rows.way.is_some() => {
                ways[variable] = rows.way;
                Ok(rows.list)
            }
            other => cx.solid(other.array()?),
        };
        self.changing().into_iter().map(next_value).collect()
    }

    fn lower(&self, cx: &mut Interpreter<'_>) -> Result<Items> {
        let entering = self.entering(cx)?;
        let mut ways = vec![None; self.roles.len()];
        let leaving = cx.repeat(&entering, &mut |cx, carried| self.test(cx, carried), &mut |cx, carried| {
            self.turn(cx, carried, &mut ways)
        })?;
        let mut results = self.initial.clone();
        for (variable, mut value) in self.changing().into_iter().zip(leaving) {
            if let Some(way) = ways[variable] {
                let sizes = cx.sizes_of(self.initial[variable].array()?)?;
                let row_shape = cx.shape_from(&sizes[1..])?;
                let stacked = cx.emit(Op::ListStack, &[value, row_shape])?;
                value = if way == Way::Backwards { cx.reverse(stacked, 0)? } else { stacked };
            }
            results[variable] = Item::Array(cx.whole(value)?);
        }
        Ok(results)
    }
}

impl<'a> Interpreter<'a> {
    /// A `While` whose tensors keep their shapes, as they do in XLA.
    pub fn repeat(
        &mut self,
        initial: &[Value],
        condition: Build<'_, 'a, Value>,
        body: Build<'_, 'a, Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let mut types = LoopTypes::new(self, initial);
        let body = loop {
            let attempt = self.inside(&types.types(), &mut |cx, carried| {
                let next = body(cx, carried)?;
                next.into_iter().zip(carried).map(|(next, &old)| cx.shaped_like(next, old)).collect()
            })?;
            if !types.widen(&attempt)? {
                break attempt;
            }
        };
        let condition = self.inside(&types.types(), &mut |cx, carried| Ok(vec![condition(cx, carried)?]))?;
        Ok(self.while_of(initial, &types, condition, body)?.to_vec())
    }

    /// Two equal sizes may have different formulas.
    fn shaped_like(&mut self, x: Value, like: Value) -> Result<Value> {
        if self.ty(x).shape == self.ty(like).shape {
            return Ok(x);
        }
        let shape = self.shape(like)?;
        self.reshape(x, shape)
    }
}
