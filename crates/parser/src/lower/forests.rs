//! TensorFlow Decision Forests and YDF. A forest's handle holds only where its files are, until an op asks it something.

use itertools::Itertools;
use tfport_forest::{Activation, Finish, Inputs, Model, Wanted};
use tfport_ir::op::{Reduce, Unary};
use tfport_ir::{Diagnostic, Op, Result, Setting, Value, ensure, phrase};
use tfport_tensor::{DType, Tensor};

use super::formula::{Term, formula};
use super::variables::declare;
use super::{Lowering, Ops, Outputs, vocabulary};
use crate::import::resources::{Resource, ResourceId, ResourceKind};
use crate::import::val::Val;

pub(super) const OPS: Ops = &[
    ("SimpleMLCreateModelResource", handle),
    ("SimpleMLInferenceOp SimpleMLInferenceOpWithHandle", predict),
    ("SimpleMLInferenceLeafIndexOpWithHandle", leaves),
];

pub(super) const LOADS: Ops = &[("SimpleMLLoadModelFromPath SimpleMLLoadModelFromPathWithHandle", load)];

/// The operands of the ops that ask a forest.
const NUMBERS: usize = 0;
const BOOLEANS: usize = 1;
const CATEGORIES: usize = 2;
const SET_VALUES: usize = 3;
const SET_SPLITS: usize = 4;
const EXAMPLE_SPLITS: usize = 5;
const HANDLE: usize = 6;

fn handle(cx: &mut Lowering<'_>) -> Result<Outputs> {
    Ok(Val::Resource(declare(cx, ResourceKind::Variable, None)?).into())
}

/// The forest in an operand, or in TensorFlow 1 the one that an attribute names.
fn target(cx: &mut Lowering<'_>, operand: usize) -> Result<ResourceId> {
    if cx.op().ends_with("WithHandle") {
        return cx.resource(operand);
    }
    let identity = [b"forest\0", cx.attr::<&[u8]>("model_identifier")?].concat();
    let resource = Resource { origin: cx.origin().clone(), kind: ResourceKind::Variable, initial: None };
    Ok(cx.world.declare(identity, resource))
}

fn load(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(&["output_types", "allow_slow_inference"]);
    let forest = target(cx, 0)?;
    let folder = cx.input(cx.input_count().saturating_sub(1))?;
    let folder = cx.known_tensor(folder, "path of the forest")?;
    ensure!(folder.dtype() == DType::String && folder.len() == 1, "the path of a forest must be one string");
    let separator: &[u8] = if folder.element_bytes(0).is_empty() { b"" } else { b"/" };
    let stem = [folder.element_bytes(0), separator, cx.attr_or::<&[u8]>("file_prefix", b"")?].concat();
    cx.world.resources[forest.0].initial = Some(Ok(Op::Const(Tensor::strings(&[], [stem])?.into())));
    Ok(Outputs::default())
}

fn read(cx: &mut Lowering<'_>, wanted: Wanted) -> Result<Model> {
    let forest = target(cx, HANDLE)?;
    if !cx.world.has_value(forest) {
        return Err(Diagnostic::new("the forest is never loaded").with_help("give the SavedModel, with its assets"));
    }
    let stem = cx.read(forest)?;
    let stem = cx.known_tensor(stem, "path of the forest")?;
    ensure!(stem.dtype() == DType::String && stem.len() == 1, "the handle is not that of a forest");
    let stem = stem.element_bytes(0);
    let files = |name: &str| {
        let found = vocabulary::locate(&cx.world.files, &[stem, name.as_bytes()].concat());
        found.map(|file| file.content).map_err(|problem| match problem.message().strip_prefix("the vocabulary file") {
            Some(rest) => Diagnostic::new(format_args!("its file{rest}"))
                .with_help(phrase!("put it there, or name its folder with {}", Setting::Assets)),
            None => problem,
        })
    };
    let named = |problem: Diagnostic| problem.context(format_args!("the forest {}*", String::from_utf8_lossy(stem)));
    Model::read(&files, wanted).map_err(named)
}

fn predict(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let Model { inputs, forest, finish, columns } = read(cx, Wanted::Predictions)?;
    let row = row(cx, &inputs, Wanted::Predictions)?;
    let sums = cx.emit(Op::Forest(forest.into()), &[row])?;
    let predictions = finished(cx, sums, finish)?;
    let declared: i64 = cx.attr("dense_output_dim")?;
    let given = &cx.dims(predictions)?[1];
    ensure!(given.known() == Some(declared), "the forest gives {given} columns, but the model expects {declared}");
    ensure!(
        columns.len() as i64 == declared,
        "the forest has {} classes, but the model expects {declared}",
        columns.len()
    );
    Ok([predictions, cx.constant(Tensor::strings(&[columns.len()], columns)?)].into())
}

fn leaves(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let Model { inputs, forest, .. } = read(cx, Wanted::Leaves)?;
    let row = row(cx, &inputs, Wanted::Leaves)?;
    let numbers = cx.emit(Op::Forest(forest.into()), &[row])?;
    Ok(cx.cast(numbers, DType::I32)?.into())
}

fn finished(cx: &mut Lowering<'_>, mut sums: Value, Finish { biases, activation }: Finish) -> Result<Value> {
    if !biases.is_empty() {
        let biases = cx.constant(Tensor::vector(biases));
        sums = cx.add(sums, biases)?;
    }
    let [predictions] = formula(cx, [sums], |[sums]| {
        [match activation {
            Activation::None => sums,
            Activation::TwoClasses => {
                let second = sums.apply(Unary::Sigmoid);
                (second.number(1) - second).concat(&[second], 1)
            }
            Activation::Softmax => sums.op(Op::Softmax { log: false }, &[]),
            Activation::Exp(bound) => sums.max(-bound).min(bound).apply(Unary::Exp),
            Activation::Mean(count) => sums / count,
            Activation::Isolation(factor) => (sums * (factor * std::f32::consts::LN_2)).apply(Unary::Exp),
        }]
    })?;
    Ok(predictions)
}

/// The features of each example, as [`Inputs`] describes them. A kind that the forest lacks is an empty operand.
fn row(cx: &mut Lowering<'_>, inputs: &Inputs, wanted: Wanted) -> Result<Value> {
    let mut parts = Vec::new();
    if inputs.numbers > 0 {
        parts.push(bank(cx, NUMBERS, inputs.numbers)?);
    }
    if inputs.booleans > 0 {
        let booleans = bank(cx, BOOLEANS, inputs.booleans)?;
        // The engine that predicts takes any number but 0 for true. The one that finds leaves compares with a half.
        parts.extend(formula(cx, [booleans], |[x]| match wanted {
            Wanted::Predictions => [x.apply(Unary::Abs).apply(Unary::Ceil)],
            Wanted::Leaves => [x],
        })?);
    }
    if !inputs.categories.is_empty() {
        let ids = bank(cx, CATEGORIES, inputs.categories.len())?;
        let counts = counts(cx, &inputs.categories);
        parts.extend(formula(cx, [ids, counts], |[ids, counts]| [(known(ids, counts) + 1).cast(DType::F32)])?);
    }
    if !inputs.members.is_empty() {
        parts.push(members(cx, inputs)?);
    }
    cx.concat(&parts, 1)
}

/// An operand with a row per example, and `width` features in each.
fn bank(cx: &mut Lowering<'_>, operand: usize, width: usize) -> Result<Value> {
    let given = cx.input(operand)?;
    let [bank] = formula(cx, [given], |[given]| {
        let given = given.with_rank(2);
        given.size(1).equals(width).require(&format!("the forest reads {width} features from operand {operand}"));
        [given.reshape(&[given.size(0), given.int(width as i64)])]
    })?;
    Ok(bank)
}

fn counts(cx: &mut Lowering<'_>, counts: &[u32]) -> Value {
    cx.constant(Tensor::vector(counts.iter().map(|&count| count as i32).collect()))
}

/// -1 means missing, and any other id that is out of range becomes 0, the unknown category.
fn known<'a>(ids: Term<'a>, counts: Term<'a>) -> Term<'a> {
    ids.unless(ids.less(-1) | !ids.less(counts), 0)
}

/// The sets come as one ragged tensor of examples, features and ids.
fn members(cx: &mut Lowering<'_>, inputs: &Inputs) -> Result<Value> {
    let width = inputs.members.len();
    // The ids of all sets are numbered in one range, in which each set starts with its -1.
    let mut zeros = Vec::new();
    let mut next = 0;
    for &count in &inputs.sets {
        zeros.push(next + 1);
        next += i64::from(count) + 1;
    }
    ensure!(next <= 1 << 26, "the forest's sets have {next} categories, which is too many");
    let mut places = vec![width as i32; next as usize];
    for (place, member) in inputs.members.iter().enumerate() {
        places[zeros[member.set] as usize + member.category as usize] = place as i32;
    }
    let owners = inputs.members.iter().map(|member| member.set as i64).collect_vec();
    let operands = [
        cx.input(SET_VALUES)?,
        cx.input(SET_SPLITS)?,
        cx.input(EXAMPLE_SPLITS)?,
        counts(cx, &inputs.sets),
        cx.constant(Tensor::vector(places)),
    ];
    let sets = inputs.sets.len();
    let [members] = formula(cx, operands, |[ids, splits, example_splits, counts, places]| {
        let [ids, splits, example_splits] = [ids, splits, example_splits].map(|vector| vector.with_rank(1));
        let examples = example_splits.size(0) - 1;
        let is_whole = (example_splits.part(1, i64::MAX) - example_splits.part(0, -1)).equals(sets);
        is_whole.require("each example must have all of the forest's sets");
        let cell = splits.op(Op::SegmentIds, &[]);
        let set = cell % sets;
        let example = (cell - set) / sets;
        let ids = known(ids, counts.gather(set, 0));
        let place = places.gather(ids.ints(&zeros).gather(set, 0) + ids, 0);
        let count_of = |segments, count| {
            let ones = ids.number(1).cast(DType::F32).broadcast(&[ids.shape()]);
            ones.op(Op::Segment(Reduce::Sum), &[segments, count])
        };
        let hits = count_of(example * (width + 1) + place, examples * (width + 1));
        let hits = hits.reshape(&[examples, ids.int(width as i64 + 1)]).slice(1, ids.int(0), ids.int(width as i64));
        // A set is missing if its first id is.
        let is_marker = ids.equals(-1) & splits.gather(cell, 0).equals(ids.size(0).iota());
        let markers = count_of(cell.unless(!is_marker, -1), examples * sets).reshape(&[examples, ids.int(sets as i64)]);
        [hits.min(1).unless(markers.gather(ids.ints(&owners), 1).greater(0), f32::NAN)]
    })?;
    Ok(members)
}
