use std::io::Write;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use itertools::Itertools;
use tfport::Error;
use tfport::Mention;
use tfport_analyse::{Inspection, PortSummary, Problem, inspect};
use tfport_staging::write_file;

use crate::model_args::ModelFlags;
use crate::picture::{self, Layers};
use crate::terminal::{columns, section};
use crate::{Failure, Outcome, progress, terminal};

/// How many weights, and how many reasons per target, the text lists.
const LISTED: usize = 10;

/// Describes a model: its signatures, ports, weights, tables and ops, and what it converts to
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tfport inspect ranker/ --graph ranker.svg")]
pub struct Args {
    /// A SavedModel, a Keras file, a GraphDef, a checkpoint or a channel spec
    model: PathBuf,
    /// Also draws the model, layer by layer, as .svg or .dot
    #[arg(long, value_name = "FILE")]
    graph: Option<PathBuf>,
    /// Also lists every node that the outputs need, under the name that --inputs and --outputs take
    #[arg(long)]
    nodes: bool,
    #[command(flatten)]
    flags: ModelFlags,
}

impl Args {
    pub fn run(self) -> Outcome {
        let drawing = self.graph.as_deref().map(|path| renderer(path).map(|render| (path, render))).transpose()?;
        let inspection =
            progress::show("inspecting", |_| inspect(&self.model, &self.flags.options(), Mention::as_flag))?;
        if let Some((path, render)) = drawing {
            let text = render(&Layers::of(&inspection));
            let inputs = inspection.model.as_ref().map_or_else(|| vec![self.model.clone()], tfport_model::Model::files);
            write_file(path, &inputs, |file| {
                file.write_all(text.as_bytes()).map_err(|error| Error::file(path, error))
            })?;
        }
        let nodes = if self.nodes { node_rows(&inspection) } else { Vec::new() };
        if !self.flags.json {
            return terminal::print_lines(lines(&inspection).into_iter().chain(section("nodes", columns(nodes))));
        }
        let mut json = serde_json::to_value(&inspection).map_err(Error::new)?;
        if self.nodes {
            json["nodes"] = nodes
                .iter()
                .map(|[name, op, types]| serde_json::json!({ "name": name, "op": op, "types": types }))
                .collect();
        }
        terminal::print_json(&json)
    }
}

fn renderer(path: &Path) -> Result<fn(&Layers) -> String, Failure> {
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("svg") => Ok(picture::svg),
        Some("dot" | "gv") => Ok(picture::dot),
        _ => Err(Failure::usage("--graph takes a file that ends in .svg or .dot")),
    }
}

fn node_rows(inspection: &Inspection) -> Vec<[String; 3]> {
    let rows = inspection.outline.nodes.iter();
    rows.map(|node| [node.origin.name.to_string(), node.origin.op.to_string(), node.types.iter().flatten().join(", ")])
        .collect()
}

fn size(bytes: usize) -> String {
    ByteSize(bytes as u64).to_string()
}

fn problem_lines(problems: &[Problem], indent: &str) -> Vec<String> {
    let groups = problems.iter().into_group_map_by(|problem| &problem.message);
    let lines = problems.iter().unique_by(|problem| &problem.message).take(LISTED).map(|first| {
        let others = Some(groups[&first.message].len() - 1).filter(|&count| count > 0);
        let node = first.node.as_ref().map_or(String::new(), |node| format!(", at {node}"));
        let help =
            first.help.as_ref().filter(|_| first.node.is_none()).map_or(String::new(), |help| format!("; {help}"));
        format!(
            "{indent}{}{node}{}{help}",
            first.message,
            others.map_or(String::new(), |count| format!(" and {count} more"))
        )
    });
    lines.collect()
}

fn lines(model: &Inspection) -> Vec<String> {
    let saved_by =
        model.tensorflow_version.as_ref().map_or(String::new(), |version| format!(", saved by TensorFlow {version}"));
    let tags = model.tags.iter().map(|set| format!("; tags {}", set.join(","))).join("");
    let names = |ports: &[PortSummary]| ports.iter().map(|port| &port.name).join(", ");
    let signatures = model.signatures.iter().map(|signature| {
        let mark = if Some(&signature.name) == model.signature.as_ref() { " (shown)" } else { "" };
        [format!("{}{mark}", signature.name), format!("{} -> {}", names(&signature.inputs), names(&signature.outputs))]
    });
    let ports = |ports: &[PortSummary]| {
        let tensor = |port: &PortSummary| if port.tensor == port.name { String::new() } else { port.tensor.clone() };
        columns(ports.iter().map(|port| [port.name.clone(), port.describe_type(), tensor(port)]))
    };
    let weights =
        model.weights.iter().take(LISTED).map(|w| [w.name.clone(), format!("{}{:?}", w.dtype, w.shape), size(w.bytes)]);
    let total = size(model.weights.iter().fold(0, |total, weight| weight.bytes.saturating_add(total)));
    let tables = model.tables.iter().map(|table| {
        let shards = if table.shards > 1 { format!(" in {} shards", table.shards) } else { String::new() };
        [table.name.clone(), format!("{} -> {}", table.key, table.value), format!("{} entries{shards}", table.entries)]
    });
    let ops = model
        .ops
        .iter()
        .map(|op| format!("{} {}{}", op.count, op.op, if op.supported { "" } else { " (not supported)" }));
    let ops = ops.chunks(6).into_iter().map(|mut row| format!("  {}", row.join(", "))).collect();
    let targets = model.targets.iter().flat_map(|target| {
        [format!("  {:5}  {}", target.target, target.verdict)]
            .into_iter()
            .chain(problem_lines(&target.reasons, "           "))
    });
    [
        vec![format!("{}{saved_by}{tags}", model.kind)],
        section("signatures", columns(signatures)),
        section("inputs", ports(&model.inputs)),
        section("features, which --parsed makes the inputs", ports(&model.features)),
        section("outputs", ports(&model.outputs)),
        section(&format!("weights: {}, of {total} in all", model.weights.len()), columns(weights)),
        section("tables", columns(tables)),
        section("ops", ops),
        section("problems", problem_lines(&model.problems, "  ")),
        section("targets", targets.collect()),
    ]
    .concat()
}
