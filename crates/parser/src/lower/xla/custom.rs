//! The ops that StableHLO has only by name: custom calls, and composites, which bring their own definition.

use itertools::Itertools;
use tfport_ir::matcher::Matcher;
use tfport_ir::op::{Compare, Unary};
use tfport_ir::{Diagnostic, Op, Result, Value, bail};
use tfport_stablehlo::{Attribute, Operation};

use super::array::Array;
use super::control::{call, pass_on};
use super::elementwise::unary;
use super::interpreter::{Interpreter, Item, Items, Rules, result_type, unsupported};
use super::{sorting, windows};

pub(super) const RULES: Rules = &[("composite", composite), ("custom_call", custom_call)];

/// The primitive for a function of CHLO, XLA's dialect for what it expands into longer formulas.
fn function(name: &str) -> Option<Unary> {
    Some(match name.strip_prefix("chlo.").or(name.strip_prefix("mhlo."))? {
        "acos" => Unary::Acos,
        "acosh" => Unary::Acosh,
        "asin" => Unary::Asin,
        "asinh" => Unary::Asinh,
        "atan" => Unary::Atan,
        "atanh" => Unary::Atanh,
        "cosh" => Unary::Cosh,
        "erf" => Unary::Erf,
        "erfc" => Unary::Erfc,
        "sinh" => Unary::Sinh,
        "tan" => Unary::Tan,
        _ => return None,
    })
}

fn composite(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let name = op.text("name")?;
    match function(name) {
        Some(function) => unary(cx, op, function),
        None if &**name == "chlo.top_k" => top_k(cx, op, "composite_attributes"),
        None => call(cx, op),
    }
}

fn custom_call(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let target = op.text("call_target_name")?;
    if let Some(function) = function(target) {
        return unary(cx, op, function);
    }
    match &**target {
        "shape_assertion" => shape_assertion(cx, op).map(|()| Items::new()),
        "Sharding" | "LayoutConstraint" | "annotate_device_placement" | "xla.sdy.FuncResultSharding" => pass_on(cx, op),
        "mhlo.topk" => top_k(cx, op, "mhlo.attributes"),
        "stablehlo.dynamic_top_k" => {
            let [x, k] = cx.arrays(op)?;
            let k = cx.sizes_in(&k, 1)?[0];
            sorting::top_k(cx, &x, k)
        }
        "ApproxTopK" | "stablehlo.dynamic_approx_top_k" => approximate_top_k(cx, op),
        "stablehlo.dynamic_reduce_window" => windows::dynamic_reduce_window(cx, op),
        _ => Err(unsupported(format_args!("the target `{target}` is"))),
    }
}

/// An integer or a boolean in one of the op's dictionaries.
fn setting(op: &Operation, dictionary: &str, key: &str) -> Option<i64> {
    let Attribute::Integer(value) = op.attribute(dictionary)?.get(key)? else { return None };
    Some(*value)
}

fn top_k(cx: &mut Interpreter<'_>, op: &Operation, settings: &str) -> Result<Items> {
    let [x] = cx.arrays(op)?;
    let Some(k) = setting(op, settings, "k") else { bail!("it has no `k`") };
    if setting(op, settings, "largest") == Some(0) {
        return Err(unsupported("a top-k of the smallest elements is"));
    }
    let k = cx.int(k);
    sorting::top_k(cx, &x, k)
}

/// Only a TPU approximates. Elsewhere XLA sorts.
fn approximate_top_k(cx: &mut Interpreter<'_>, op: &Operation) -> Result<Items> {
    let operands = cx.all_arrays(op)?;
    let sorted_count = op.results.len().min(operands.len());
    let axis = setting(op, "mhlo.backend_config", "reduction_dim").and_then(|axis| usize::try_from(axis).ok());
    let Some(axis) = axis else { bail!("it names no axis") };
    // The tensors are followed by an initial value for each, and then by `k` if that is not stated.
    let k = match (result_type(op)?.sizes.get(axis), operands.get(2 * sorted_count)) {
        (Some(Some(stated)), _) => cx.int(*stated as i64),
        (_, Some(computed)) => cx.sizes_in(computed, 1)?[0],
        _ => bail!("it has no `k`"),
    };
    let comparator = cx.callee(op)?;
    sorting::sorted(cx, comparator, &operands[..sorted_count], axis, Some(k))
}

fn shape_assertion(cx: &mut Interpreter<'_>, op: &Operation) -> Result<()> {
    let operands = cx.all_arrays(op)?;
    let Some((condition, shown)) = operands.split_first().filter(|_| cx.has_assertions) else { return Ok(()) };
    let message = message(cx, op.text("error_message")?, shown);
    if cx.is_in_main() && cx.number(condition.value) == Some(0.0) {
        return Err(Diagnostic::new(message.as_str()));
    }
    cx.assert(condition.value, &message)?;
    match cx.operands(condition.value, &Op::Compare(Compare::Equal)) {
        Ok([found, expected]) if cx.is_in_main() => rename_size(cx, found, expected),
        _ => Ok(()),
    }
}

/// JAX's words, without its list of all the shapes, and with the names of sizes in place of `{0}` and the like.
fn message(cx: &Interpreter<'_>, template: &str, shown: &[Array]) -> String {
    const LONGEST: usize = 400;
    const MOST_SHOWN: usize = 4;
    let gist = template.split(" Using the following").next().unwrap_or_default().chars().take(LONGEST).collect();
    let fill = |text: String, (index, size): (usize, &Array)| {
        text.replacen(&format!("{{{index}}}"), &cx.dim(size.value).to_string(), 1)
    };
    shown.iter().take(MOST_SHOWN).enumerate().fold(gist, fill)
}

/// From here on, the inputs that have the size `found` have it as `expected`, so that the two are seen to be one.
fn rename_size(cx: &mut Interpreter<'_>, found: Value, expected: Value) -> Result<()> {
    let old = cx.dim(found);
    let new = cx.dim(expected);
    if !cx.input_sizes.contains_key(&old) || new.known().is_none() && !cx.input_sizes.contains_key(&new) {
        return Ok(());
    }
    let expected = cx.as_size(expected)?;
    let module = cx.module;
    for argument in &module.function("main")?.arguments {
        let Some(input) = cx.array(argument.id).ok().filter(|input| cx.dims_of(input).contains(&old)) else { continue };
        let sizes = cx.sizes_of(&input)?;
        let renamed = sizes.into_iter().map(|size| if cx.dim(size) == old { expected } else { size }).collect_vec();
        let value = cx.reshape_from(input.value, &renamed)?;
        let item = Item::Array(cx.whole(value)?);
        cx.bind(argument.id, item);
    }
    Ok(())
}
