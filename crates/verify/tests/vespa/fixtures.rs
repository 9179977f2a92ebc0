//! Every recorded case of testdata/ops gives TensorFlow's answers in Vespa, or is listed in `refusals.txt`.
//!
//! The family `batches` must convert for a batch of any size.
//! The family `doubles` also runs under `--engine onnx`. `TFPORT_BLESS=1` writes that list anew.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use itertools::Itertools;
use tfport::{DType, Feed, Manifest, Model, Options, Result, Size, Tensor, VespaOptions};
use tfport_convert::manifest::Entry;
use tfport_fixtures::Case;
use tfport_verify::vespa::{Example, Job, Values, assemble, evaluate};

/// The heading of the cases whose failure only `encode` can stand in for.
const UNCHECKED: &str = "TensorFlow rejects the feed, and the profile does not notice";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Engine {
    Native,
    Onnx,
}

struct Converted<'a> {
    case: &'a Case,
    outputs: Vec<Entry>,
}

fn convert<'a>(
    case: &'a Case,
    options: &Options,
    package: &Path,
    vespa: &VespaOptions,
) -> Result<(Converted<'a>, Job)> {
    let conversion = Model::load_with(&case.graph, options)?.to_vespa(package, vespa)?;
    let manifest = Manifest::read(conversion.manifest())?;
    let feed: Feed = case.inputs.iter().map(|input| (input.name.as_str(), input.tensor.clone())).collect();
    let examples = manifest.encode_examples(&feed)?.into_iter().map(Example::from_iter).collect_vec();
    tfport_ir::ensure!(!examples.is_empty(), "the feed has no example");
    let profile = manifest.document().profile.clone().unwrap_or_default();
    let outputs = manifest.document().outputs.values().cloned().collect_vec();
    let functions = outputs.iter().filter_map(|output| output.vespa.function.clone()).collect();
    Ok((Converted { case, outputs }, Job { profile, functions, examples }))
}

fn has_tag(case: &Case, tag: &str) -> bool {
    case.tags.iter().any(|own| own == tag)
}

/// States the ragged or sparse features that the case's first inputs are the parts of.
fn with_features(case: &Case, options: Options) -> Options {
    let names = case.inputs.iter().map(|input| &input.name);
    if has_tag(case, "ragged") {
        names.tuples().fold(options, |options, (values, splits)| options.ragged(values, splits))
    } else if has_tag(case, "sparse") {
        names.tuples().fold(options, |options, (indices, values, shape)| options.sparse(indices, values, shape))
    } else {
        options
    }
}

/// As the graph is, or else with the feed's own sizes, at which nothing counts as a batch.
fn convert_somehow<'a>(case: &'a Case, package: &Path, engine: Engine, number: usize) -> Result<(Converted<'a>, Job)> {
    let options = Options::new().inputs(case.inputs.iter().map(|input| &input.name)).outputs(&case.outputs);
    let named = |sizes: &str| VespaOptions::new(format!("{sizes}{number}"), "doc").onnx_engine(engine == Engine::Onnx);
    if case.name.starts_with("batches/") {
        return convert(case, &with_features(case, options), package, &named("open").cut(has_tag(case, "cut")));
    }
    convert(case, &options, package, &named("open")).or_else(|_| {
        let fixed = |options: Options, input: &tfport_fixtures::Named| {
            options.shape(&input.name, input.tensor.shape().iter().join(","))
        };
        convert(case, &case.inputs.iter().fold(options, fixed), package, &named("fixed"))
    })
}

fn tensor(entry: &Entry, values: &Values, dtype: DType) -> Result<Tensor> {
    let is_open = |size: &Size| !matches!(size, Size::Fixed(_));
    let along = entry.shape.iter().flatten().position(is_open);
    assemble(values, entry.vespa.dimensions.as_deref().unwrap_or_default(), along, dtype)
}

fn has_nan(Converted { outputs, .. }: &Converted<'_>, results: &[Values]) -> bool {
    let cells = outputs.iter().zip(results).flat_map(|(entry, values)| tensor(entry, values, DType::F64));
    cells.flat_map(|cells| cells.to_f64s().unwrap()).any(f64::is_nan)
}

fn check(Converted { case, outputs }: &Converted<'_>, results: &[Values]) -> Result<(), String> {
    let tensors = outputs.iter().zip(results).zip(&case.answers).map(|((entry, values), answer)| {
        let got = tensor(entry, values, entry.dtype).map_err(|error| error.to_string())?;
        // An empty tensor of Vespa's has no sizes.
        Ok(if got.is_empty() && answer.tensor.is_empty() { answer.tensor.clone() } else { got })
    });
    case.check(tensors.collect())
}

/// A case with outputs of several types as one case for each, so that a type which Vespa lacks hides no other.
fn by_output_type(case: Case) -> Vec<Case> {
    let dtypes = case.answers.iter().map(|answer| answer.tensor.dtype()).unique().collect_vec();
    if dtypes.len() < 2 {
        return vec![case];
    }
    let part = |dtype: DType| {
        let answers = case.answers.iter().filter(|answer| answer.tensor.dtype() == dtype).cloned().collect_vec();
        let mut part = case.clone();
        part.name = format!("{} ({dtype})", case.name);
        part.outputs = answers.iter().map(|answer| answer.name.clone()).collect();
        part.answers = answers;
        part
    };
    dtypes.into_iter().map(part).collect()
}

/// The first problem's message, without the names and numbers that tell one case from another.
fn reason(error: &tfport::Error) -> String {
    let unnamed = error.message().split('`').step_by(2).join("…");
    unnamed.lines().next().unwrap_or_default().into()
}

/// The lines of a list: each reason, and then its cases.
fn listing(listed: &BTreeMap<String, Vec<&str>>) -> String {
    listed.iter().map(|(reason, cases)| format!("{reason}\n    {}\n", cases.iter().sorted().join("\n    "))).join("\n")
}

#[test]
fn fixtures_give_the_answers_of_tensorflow_or_are_listed() {
    // No tokenizer is part of a profile, and each case would load their large graph only to be refused.
    let cases = tfport_fixtures::cases().into_iter().filter(|case| !case.name.starts_with("tokenizers/"));
    let cases = cases.flat_map(by_output_type);
    check_all(&cases.collect_vec(), Engine::Native, "refusals.txt");
}

#[test]
fn fixtures_that_doubles_get_wrong_hold_in_the_onnx_engine_too() {
    let cases = tfport_fixtures::cases().into_iter().filter(|case| case.name.starts_with("doubles/"));
    check_all(&cases.collect_vec(), Engine::Onnx, "refusals_onnx.txt");
}

fn check_all(cases: &[Case], engine: Engine, list: &str) {
    let package = tempfile::TempDir::with_prefix("tfport").unwrap();
    let mut listed: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    let mut ready = Vec::new();
    for (number, case) in cases.iter().enumerate() {
        match convert_somehow(case, package.path(), engine, number) {
            Ok(converted) => ready.push(converted),
            Err(_) if case.error.is_some() && engine == Engine::Native => {}
            Err(error) => listed.entry(reason(&error)).or_default().push(&case.name),
        }
    }
    let (converted, jobs): (Vec<_>, Vec<_>) = ready.into_iter().unzip();
    let results = evaluate(package.path(), &jobs).unwrap_or_else(|error| {
        let names = jobs.iter().zip(&converted).filter(|(job, _)| error.message().contains(&job.profile));
        panic!("{:?}: {error}", names.map(|(_, converted)| &converted.case.name).collect_vec())
    });
    let mut problems = Vec::new();
    for (converted, results) in converted.iter().zip(&results) {
        let name = &converted.case.name;
        if has_tag(converted.case, "mixed") {
            problems.push(format!("{name}: its examples affect each other, but it converts"));
        } else if converted.case.error.is_none() {
            problems.extend(check(converted, results).err().map(|problem| format!("{name}: {problem}")));
        } else if !has_nan(converted, results) {
            listed.entry(UNCHECKED.into()).or_default().push(name);
        }
    }
    println!("{} of {} cases ran in Vespa", converted.len(), cases.len());

    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/vespa").join(list);
    if std::env::var_os("TFPORT_BLESS").is_some() {
        fs::write(&path, listing(&listed)).unwrap();
    }
    let text = fs::read_to_string(&path).unwrap();
    let mut expected = BTreeMap::new();
    for block in text.split("\n\n") {
        let mut lines = block.lines();
        let reason = lines.next().unwrap_or_default();
        expected.extend(lines.map(|case| (case.trim(), reason)));
    }
    for name in cases.iter().map(|case| case.name.as_str()) {
        let found = listed.iter().find(|(_, names)| names.contains(&name)).map(|(reason, _)| reason.as_str());
        if found != expected.get(name).copied() {
            problems.push(format!("{name}: {found:?}, where {list} has {:?}", expected.get(name)));
        }
    }
    assert!(problems.is_empty(), "{} cases failed:\n{}", problems.len(), problems.join("\n"));
}
