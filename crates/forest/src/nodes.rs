//! The files of nodes. They hold tree after tree: a split, then all of its "no" side, then all of its "yes" side.

use bytes::{Buf, Bytes};
use prost::Message;
use tfport_files::Compression;
use tfport_ir::op::{Tree, TreeNode};
use tfport_ir::{Diagnostic, Result, bail, ensure};

use crate::conditions::translate;
use crate::inputs::Layout;
use crate::learners::{Learner, Position};
use crate::messages::Node;
use crate::{Files, damaged};

pub(crate) fn read_trees(files: Files<'_>, learner: &Learner, layout: &mut Layout<'_>) -> Result<Vec<Tree>> {
    let storage = &learner.storage;
    if !matches!(storage.format.as_str(), "BLOB_SEQUENCE" | "BLOB_SEQUENCE_GZIP") {
        return Err(Diagnostic::new(format_args!("its nodes are in the format {:?}", storage.format))
            .with_help("save it with the node format BLOB_SEQUENCE, as the public builds of its library do"));
    }
    let mut trees = Vec::new();
    let mut growing = Growing::new();
    for shard in 0..storage.shards {
        let name = format!("nodes-{shard:05}-of-{:05}", storage.shards);
        let damaged = |problem: Diagnostic| damaged(&name, problem.message());
        let mut records = records(files(&name)?).map_err(damaged)?;
        while !records.is_empty() {
            let node = next_node(&mut records).map_err(damaged)?;
            growing
                .add(&node, learner, layout)
                .map_err(|problem| problem.context(format_args!("tree {}", trees.len())))?;
            if growing.vacancies.is_empty() {
                let nodes = std::mem::replace(&mut growing, Growing::new()).nodes;
                trees.push(Tree { first_output: learner.first_output(trees.len()), nodes });
            }
        }
    }
    if trees.len() as u64 != storage.trees || !growing.nodes.is_empty() {
        let problem = format_args!("they hold {} whole trees, and the header counts {}", trees.len(), storage.trees);
        return Err(damaged("of nodes", problem));
    }
    Ok(trees)
}

/// What follows a file's header: `BS`, two bytes of version, one that names the compression, and three spare ones.
fn records(content: Bytes) -> Result<Bytes> {
    let Some(&[b'B', b'S', low, high, compression, ..]) = content.first_chunk::<8>() else {
        bail!("it does not start as a file of nodes does");
    };
    let compression = match (u16::from_le_bytes([low, high]), compression) {
        (0, _) | (1, 0) => Compression::None,
        (1, 1) => Compression::Gzip,
        (version, _) => bail!("version {version} with compression {compression} is not known"),
    };
    compression.unpack(content.slice(8..))
}

fn next_node(records: &mut Bytes) -> Result<Node> {
    let length = records.try_get_u32_le().map_or(usize::MAX, |length| length as usize);
    ensure!(length <= records.len(), "it ends in the middle of a node");
    Node::decode(records.split_to(length)).map_err(Diagnostic::new)
}

/// A tree that is being read.
struct Growing {
    nodes: Vec<TreeNode>,
    /// The places that still lack a node. The next one read takes the last.
    vacancies: Vec<Vacancy>,
    leaves: usize,
}

struct Vacancy {
    /// The root has none.
    parent: Option<usize>,
    is_yes: bool,
    depth: usize,
}

impl Growing {
    fn new() -> Self {
        Self { nodes: Vec::new(), vacancies: vec![Vacancy { parent: None, is_yes: false, depth: 0 }], leaves: 0 }
    }

    fn add(&mut self, node: &Node, learner: &Learner, layout: &mut Layout<'_>) -> Result<()> {
        let Vacancy { parent, is_yes, depth } = self.vacancies.pop().expect("a whole tree is taken away");
        let index = self.nodes.len();
        if let Some(TreeNode::Split { no, yes, .. }) = parent.map(|parent| &mut self.nodes[parent]) {
            *(if is_yes { yes } else { no }) = index;
        }
        if let Some(split) = &node.split {
            let translation = translate(split, layout)?;
            let side = |holds: bool| Vacancy {
                parent: Some(index),
                is_yes: holds != translation.is_opposite,
                depth: depth + 1,
            };
            self.vacancies.extend([side(true), side(false)]);
            self.nodes.push(TreeNode::Split { test: translation.test, no: 0, yes: 0 });
        } else {
            let Some(values) = learner.leaf(node, &Position { number: self.leaves, depth }) else {
                bail!("a leaf does not hold what the forest predicts");
            };
            self.leaves += 1;
            self.nodes.push(TreeNode::Leaf(values));
        }
        Ok(())
    }
}
