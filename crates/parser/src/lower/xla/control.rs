//! Calls, branches, tuples and tokens.

use itertools::Itertools;
use tfport_ir::{Body, Result, Type, Value, bail, ensure};
use tfport_stablehlo::Operation;

use super::interpreter::{Interpreter, Item, Items, Rules, only_region};

pub(super) const RULES: Rules = &[
    ("call", call),
    ("case if", branch),
    ("map", map),
    ("tuple", |cx, op| Ok(vec![Item::Tuple(cx.all_arrays(op)?.into())])),
    ("get_tuple_element", tuple_element),
    ("create_token after_all", |_, _| Ok(vec![Item::Token])),
    // Shardy's ops say where a value lies, and the casts lead into its dialect and back.
    ("optimization_barrier sdy.sharding_constraint sdy.reshard builtin.unrealized_conversion_cast", pass_on),
];

pub(super) fn pass_on(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    Ok(cx.items(&op.operands))
}

pub(super) fn call(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let callee = cx.callee(op)?;
    let arguments = cx.items(&op.operands);
    cx.run(callee, arguments)
}

fn tuple_element(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let [Item::Tuple(elements)] = &cx.items(&op.operands)[..] else { bail!("its operand is no tuple") };
    Ok(elements[op.axis("index", elements.len())?].clone().one())
}

fn map(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let operands = cx.all_arrays(op)?;
    let Some(first) = operands.first() else { bail!("it has no operand") };
    let sizes = cx.sizes_of(first)?;
    let results = cx.map(only_region(op)?, &operands)?;
    results.iter().map(|result| cx.stretch(result.value, &sizes).map(Item::Array)).collect()
}

fn branch(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let [selector] = cx.arrays(op)?;
    let mut regions = op.regions.iter().collect_vec();
    ensure!(!regions.is_empty(), "it has no branch");
    if &*op.name == "if" {
        regions.reverse();
    }
    if let Some(taken) = cx.known_branch(selector.value, regions.len()) {
        return cx.run(regions[taken], Vec::new());
    }
    let mut branches = Vec::new();
    for region in regions {
        branches.push(cx.inside(&[], &mut |cx, _| {
            let results = cx.run(region, Vec::new())?;
            cx.without_tokens(&results)
        })?);
    }
    let results = cx.case_of(selector.value, branches)?;
    cx.with_tokens(&op.results, &results)
}

/// Builds something from the inputs of a body.
pub(super) type Build<'b, 'a, T> = &'b mut dyn FnMut(&mut Interpreter<'a>, &[Value]) -> Result<T>;

impl<'a> Interpreter<'a> {
    /// The body of a branch or a loop. It is closed whether or not `build` fails.
    pub fn inside(&mut self, inputs: &[Type], build: Build<'_, 'a, Vec<Value>>) -> Result<Body> {
        let inputs = self.open(inputs)?;
        let outputs = build(self, &inputs);
        let body = self.close(outputs.as_deref().unwrap_or_default());
        outputs.map(|_| body)
    }
}
