//! Random graphs give the same answers in the runtime and in Vespa's evaluator, as far as they convert.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use tfport_ir::{Builder, Graph, Op, Value};
use tfport_passes::partition::Partition;
use tfport_runtime::{Limits, Plan, Session};
use tfport_tensor::{DType, Tensor};
use tfport_verify::vespa::{Job, assemble, evaluate};
use tfport_verify::{Tolerance, compare};
use tfport_vespa::{Options, Profile};

use crate::generator::{Generator, folder};
use crate::primitives::STEPS;

const GRAPHS: u64 = 300;
const STEPS_PER_GRAPH: usize = 8;

struct Case {
    graph: Graph,
    feed: Vec<Tensor>,
    profile: Profile,
}

fn with_outputs(graph: &Graph, is_kept: impl Fn(&Value) -> bool) -> Graph {
    let mut builder = Builder::new(folder());
    let given = graph.inputs().iter().map(|(name, x)| (*x, builder.input(name, graph.ty(*x).clone()))).collect();
    let kept = graph.output_values().into_iter().filter(is_kept).unique().collect_vec();
    let copies = builder.copy(graph, &given, &kept, &mut |_, _| Ok(None)).unwrap();
    builder.finish(copies.into_iter().enumerate().map(|(index, x)| (format!("out{index}"), x)).collect())
}

/// The part of `graph` that Vespa can express. Only its ends are outputs, so that the steps between are inlined.
fn convertible(mut graph: Graph) -> Graph {
    loop {
        let failures = tfport_vespa::unsupported(&Partition::undivided(&graph), &*folder(), &Options::default());
        if failures.is_empty() {
            return with_outputs(&graph, |x| graph.users(x.node).next().is_none() && graph.constant(*x).is_none());
        }
        let refused = graph.descendants(|id, _| failures.iter().any(|(failed, _)| *failed == id));
        graph = with_outputs(&graph, |x| !refused[x.node.index()]);
    }
}

fn case(seed: u64) -> Option<Case> {
    let mut generator = Generator::new(seed);
    generator.is_plain = true;
    generator.has_edges = seed % 2 == 1;
    for _ in 0..STEPS_PER_GRAPH {
        generator.pick(&STEPS)(&mut generator);
    }
    let (graph, feed) = generator.finish();
    let graph = Some(convertible(graph)).filter(|graph| !graph.outputs().is_empty())?;
    let options = Options { name: format!("g{seed}"), ..Options::default() };
    let profile = tfport_vespa::emit(&Partition::undivided(&graph), &*folder(), &options);
    Some(Case { profile: profile.unwrap_or_else(|error| panic!("seed {seed}: {error}\n{graph}")), graph, feed })
}

fn write(package: &Path, seed: u64, Case { graph, feed, profile }: &Case) -> Job {
    fs::create_dir_all(package.join(format!("tfport/g{seed}"))).unwrap();
    fs::write(package.join(format!("schemas/doc/g{seed}.profile")), &profile.text).unwrap();
    for constant in &profile.constants {
        constant.write(&mut File::create(package.join(constant.path())).unwrap()).unwrap();
    }
    let example = profile.inputs.iter().map(|input| {
        let Op::Input(index) = graph.node(input.value.node).op else { panic!("nothing is cut off") };
        (input.feature.clone(), input.encoding.encoder().unwrap().literal(&feed[index]).unwrap())
    });
    let functions = profile.outputs.iter().map(|function| function.name.clone()).collect();
    Job { profile: format!("g{seed}"), functions, examples: vec![example.collect()] }
}

#[test]
fn engines_agree_on_random_graphs() {
    let first = std::env::var("TFPORT_SEED").map_or(0, |seed| seed.parse().unwrap());
    let cases = (first..first + GRAPHS).filter_map(|seed| Some((seed, case(seed)?))).collect_vec();
    assert!(cases.len() as u64 > GRAPHS / 2, "only {} graphs convert", cases.len());
    let package = tempfile::TempDir::with_prefix("tfport").unwrap();
    fs::create_dir_all(package.path().join("schemas/doc")).unwrap();
    fs::write(package.path().join("schemas/doc.sd"), "schema doc {\ndocument doc {\n}\n}\n").unwrap();
    let jobs = cases.iter().map(|(seed, case)| write(package.path(), *seed, case)).collect_vec();

    let mut failures = Vec::new();
    for ((seed, case), results) in cases.iter().zip(evaluate(package.path(), &jobs).unwrap()) {
        let wanted =
            Session::new(Arc::new(Plan::new(&case.graph, Limits::default()).unwrap())).run(&case.feed).unwrap();
        for ((function, cells), want) in case.profile.outputs.iter().zip(results).zip(wanted) {
            let got = assemble(&cells, &function.dimensions, None, DType::F64).unwrap();
            let want = Tensor::from_f64s(DType::F64, want.shape(), &want.to_f64s().unwrap()).unwrap();
            // An empty tensor of Vespa's has no sizes.
            let problem = compare(&got, &want, Tolerance::default()).difference;
            if let Some(problem) = problem.filter(|_| !(got.is_empty() && want.is_empty())) {
                let Case { graph, feed, profile } = case;
                failures
                    .push(format!("seed {seed}: {} {problem}\n{graph}{}feed {feed:?}", function.name, profile.text));
            }
        }
    }
    assert!(failures.is_empty(), "{} outputs differ:\n{}", failures.len(), failures.join("\n\n"));
}
