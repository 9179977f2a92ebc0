//! Generates docs/ops.md. The ops come from the importer, and what converts from asking each target about each case
//! in testdata/ops.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use anyhow::{Context, Result};
use tfport::{Model, Options, Target, Verdict};
use tfport_fixtures::Case;
use tfport_proto::tensorflow::GraphDef;
use tfport_proto::tensorflow::attr_value::Value;

use crate::shell;

const INTRODUCTION: &str = "\
# Ops

tfport imports every op below, and `tfport run` evaluates it. Any other op, and any attribute that is not supported, is
refused by name. `tfport inspect MODEL` gives the verdict for a whole model, which depends on types and shapes too.

`cargo xtask op-table` generates this page from the cases in `testdata/ops`, whose answers TensorFlow recorded.
The cases that convert are run in onnxruntime and in Vespa's Java evaluator.

| Cell | Meaning |
| --- | --- |
| yes | cases with the op convert whole, and none is refused because of it |
| partly | some convert, and others are refused at this op, such as for their types or for mixing examples |
| `--cut` | it converts only as feature preprocessing that is cut off |
| no | every case is refused at this op |
| – | no recorded case decides it |
";

#[derive(clap::Args)]
pub struct Arguments {
    /// Fail if the committed page is out of date, and write nothing
    #[arg(long)]
    check: bool,
}

/// What became of the cases with one op, for one target.
#[derive(Default, Clone, Copy)]
struct Record {
    converted: bool,
    cut: bool,
    blocked: bool,
}

impl Record {
    fn cell(self) -> &'static str {
        match self {
            Self { converted: true, cut: false, blocked: false } => "yes",
            Self { converted: true, .. } => "partly",
            Self { cut: true, .. } => "`--cut`",
            Self { blocked: true, .. } => "no",
            _ => "–",
        }
    }
}

#[derive(Default)]
struct Row {
    cases: usize,
    records: [Record; Target::ALL.len()],
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut rows: BTreeMap<&str, Row> =
        tfport_parser::supported_ops().into_iter().map(|op| (op, Row::default())).collect();
    for family in tfport_fixtures::cases().chunk_by(|a, b| a.graph == b.graph) {
        let graph =
            tfport_parser::files::open(&family[0].graph, None)?.meta.graph_def.context("a family has a graph")?;
        for case in family.iter().filter(|case| case.error.is_none()) {
            record(case, &ops_of(case, &graph), &mut rows).context(case.name.clone())?;
        }
    }
    let titles: String = Target::ALL.iter().map(|target| format!(" `--to {target}` |")).collect();
    let mut page =
        format!("{INTRODUCTION}\n| Op | Cases run |{titles}\n| --- | ---: |{}\n", " --- |".repeat(Target::ALL.len()));
    for (op, Row { cases, records }) in rows {
        writeln!(page, "| `{op}` | {cases} | {} |", records.map(Record::cell).join(" | "))?;
    }
    shell::update(&shell::root().join("docs/ops.md"), &page, arguments.check, "op-table")
}

fn record(case: &Case, ops: &BTreeSet<&str>, rows: &mut BTreeMap<&str, Row>) -> Result<()> {
    let options = Options::new().inputs(case.inputs.iter().map(|input| &input.name)).outputs(&case.outputs);
    let model = Model::load_with(&case.graph, &options)?;
    let verdicts = Target::ALL.iter().map(|&target| model.verdict(target)).collect::<Vec<_>>();
    for (op, row) in rows.iter_mut().filter(|(op, _)| ops.contains(*op)) {
        let blames = |error: &tfport::Error| {
            error.clone().split().iter().any(|one| one.node().is_some_and(|node| *node.op == **op))
        };
        row.cases += 1;
        for (record, verdict) in row.records.iter_mut().zip(&verdicts) {
            match verdict {
                Verdict::NeedsCut(error) => record.cut |= blames(error),
                Verdict::Blocked(error) => record.blocked |= blames(error),
                _ => record.converted = true,
            }
        }
    }
    Ok(())
}

/// The ops in a case's name scope, and in the functions that it calls.
fn ops_of<'a>(case: &Case, graph: &'a GraphDef) -> BTreeSet<&'a str> {
    let scope = format!("{}/", case.name.rsplit('/').next().unwrap_or_default());
    let mut pending: Vec<_> = graph.node.iter().filter(|node| node.name.starts_with(&scope)).collect();
    let mut ops = BTreeSet::new();
    while let Some(node) = pending.pop() {
        ops.insert(node.op.as_str());
        // These functions are run at import, which says nothing of whether their ops convert.
        if matches!(node.op.as_str(), "MapDataset" | "ParallelMapDataset" | "ParallelMapDatasetV2") {
            continue;
        }
        let callees = node.attr.values().flat_map(|attr| match &attr.value {
            Some(Value::Func(function)) => std::slice::from_ref(function),
            Some(Value::List(list)) => &list.func,
            _ => &[],
        });
        for callee in callees {
            let functions = graph.library.iter().flat_map(|library| &library.function);
            let named =
                functions.filter(|function| function.signature.as_ref().is_some_and(|own| own.name == callee.name));
            pending.extend(named.flat_map(|function| &function.node_def));
        }
    }
    ops
}
