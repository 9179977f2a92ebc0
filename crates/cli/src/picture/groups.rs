//! Groups a model's nodes by their name scopes, as finely as still gives a readable number of boxes.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;
use tfport_source::OutlineNode;

const MOST_GROUPS: usize = 200;
/// A scope with no more nodes than this is one layer.
const LAYER_NODES: usize = 32;

/// A name, and the positions of its nodes.
pub type Group = (String, Vec<usize>);

/// Groups the nodes that are `shown`. Each group comes after those that it reads.
pub fn groups(nodes: &[OutlineNode], shown: &[bool], operands: &dyn Fn(usize) -> Vec<usize>) -> Vec<Group> {
    let members = (0..nodes.len()).filter(|&node| shown[node]).collect_vec();
    let paths = members.iter().map(|&node| nodes[node].plain_name.split('/').collect_vec()).collect_vec();
    let sizes = paths.iter().flat_map(|path| scopes(path)).counts();
    let limits = std::iter::successors(Some(LAYER_NODES.min(members.len() / 2)), |limit| Some(limit.max(&1) * 2));
    let by_scope = limits.take_while(|&limit| limit <= members.len()).find_map(|limit| {
        let names = paths.iter().map(|path| {
            let layer = scopes(path).find(|scope| sizes[scope] <= limit);
            layer.or(scopes(path).last()).unwrap_or(path).join("/")
        });
        acyclic(members.iter().copied().zip(names), operands)
    });
    // Without scopes to go by, a box is a run of nodes.
    by_scope.unwrap_or_else(|| {
        let name = |node: usize| &nodes[node].origin.name;
        let runs = members.chunks(members.len().div_ceil(MOST_GROUPS).max(1));
        runs.map(|run| (format!("{} … {}", name(run[0]), name(run[run.len() - 1])), run.to_vec())).collect()
    })
}

/// The scopes around a node, outermost first.
fn scopes<'a>(path: &'a [&'a str]) -> impl Iterator<Item = &'a [&'a str]> {
    (1..path.len()).map(|depth| &path[..depth])
}

/// A scope that feeds another and then reads it becomes two groups. `None` if that makes too many.
fn acyclic(named: impl Iterator<Item = (usize, String)>, operands: &dyn Fn(usize) -> Vec<usize>) -> Option<Vec<Group>> {
    let (mut groups, mut upstream): (Vec<Group>, Vec<BTreeSet<usize>>) = (Vec::new(), Vec::new());
    let (mut open, mut owner): (HashMap<String, usize>, HashMap<usize, usize>) = Default::default();
    for (node, name) in named {
        let sources = operands(node).into_iter().filter_map(|operand| owner.get(&operand).copied()).collect_vec();
        let current =
            open.get(&name).copied().filter(|group| !sources.iter().any(|&source| upstream[source].contains(group)));
        let group = current.unwrap_or_else(|| {
            open.insert(name.clone(), groups.len());
            groups.push((name, Vec::new()));
            upstream.push(BTreeSet::new());
            groups.len() - 1
        });
        if groups.len() > MOST_GROUPS {
            return None;
        }
        groups[group].1.push(node);
        owner.insert(node, group);
        for source in sources.into_iter().filter(|&source| source != group) {
            if !upstream[group].contains(&source) {
                let reached = upstream[source].iter().copied().chain([source]).collect_vec();
                let affected =
                    upstream.iter_mut().enumerate().filter(|(other, set)| *other == group || set.contains(&group));
                affected.for_each(|(_, set)| set.extend(&reached));
            }
        }
    }
    // A group has more upstream of it than any group that it reads.
    Some(
        groups
            .into_iter()
            .zip(upstream)
            .sorted_by_key(|(_, upstream)| upstream.len())
            .map(|(group, _)| group)
            .collect(),
    )
}
