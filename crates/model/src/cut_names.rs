//! Names the ports that a cut makes after the features that they are computed from, such as `city/hash`.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tfport_ir::op::{FeatureKind, Text};
use tfport_ir::{Graph, Op, Value};

/// A name lists no more features than this.
const MOST_LISTED: usize = 3;

/// A name for each of `values`, which no port of the graph has.
pub(crate) fn of(graph: &Graph, values: &[Value]) -> Vec<String> {
    let mut taken: FxHashSet<String> =
        graph.inputs().iter().chain(graph.outputs()).map(|(name, _)| name.clone()).collect();
    let mut unique = |stem: String| {
        let mut names = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}_{number}")));
        names.find(|name| taken.insert(name.clone())).expect("the names are endless")
    };
    values.iter().map(|&value| unique(stem(graph, value))).collect()
}

fn stem(graph: &Graph, value: Value) -> String {
    // The model may ask for a ragged feature's splits in int32.
    let node = graph.node(value.node);
    let uncast = if matches!(node.op, Op::Cast(_)) { node.inputs[0] } else { value };
    if let Some((key, part)) = parsed_feature(graph, uncast) {
        return key + part;
    }
    let features = features_behind(graph, value);
    let more = if features.len() > MOST_LISTED { "+more" } else { "" };
    let listed = if features.is_empty() { "constant".into() } else { features.iter().take(MOST_LISTED).join("+") };
    format!("{listed}{more}/{}", step(graph, value))
}

/// The key of the feature that `value` is, and which part of it.
fn parsed_feature(graph: &Graph, value: Value) -> Option<(String, &'static str)> {
    let Op::ParseExample(features) = &graph.node(value.node).op else { return None };
    let mut results = features.iter().flat_map(|feature| feature.kind.parts().iter().map(|part| (&feature.key, *part)));
    results.nth(value.port()).map(|(key, part)| (String::from_utf8_lossy(key).into(), part))
}

/// The inputs and parsed features whose elements `value` depends on, in the order of the operands that lead to them.
fn features_behind(graph: &Graph, value: Value) -> Vec<String> {
    let mut features = Vec::new();
    let mut seen = FxHashSet::default();
    let mut pending = vec![value];
    while let Some(next) = pending.pop() {
        let node = graph.node(next.node);
        if !seen.insert(next) || node.op == Op::Shape && next != value {
            continue;
        }
        if let Some((key, _)) = parsed_feature(graph, next) {
            features.push(key);
        } else if let Some(input) = node.op.as_input() {
            features.push(without_part(&graph.inputs()[input].0).to_owned());
        } else if node.op.only_moves() {
            pending.push(node.inputs[0]);
        } else {
            pending.extend(node.inputs.iter().rev());
        }
    }
    features.into_iter().unique().collect()
}

/// The feature that an input is, or is a part of.
fn without_part(input: &str) -> &str {
    let mut parts = [FeatureKind::Sparse, FeatureKind::Steps].into_iter().flat_map(|kind| kind.parts()).chain(&[":0"]);
    parts.find_map(|part| input.strip_suffix(part)).unwrap_or(input)
}

/// A word for what was last done to the feature.
fn step(graph: &Graph, value: Value) -> String {
    let node = graph.node(value.node);
    if matches!(node.op, Op::Text(Text::Split { .. } | Text::SplitAny { .. })) {
        return ["indices", "tokens", "dense_shape"][value.port()].into();
    }
    if node.op == Op::TableLookup {
        return "lookup".into();
    }
    node.op.name().to_lowercase()
}
