//! Which nodes of a plan are written, what their dimensions are called, and which become functions.

use itertools::Itertools;
use tfport_ir::Origin;
use tfport_ordered_type::{Axis, Naming, Renamer};

use crate::plan::{Id, Kind, Node, Plan, Size};

/// An expression of more nodes than this is hard to read, so it gets a name.
const LONG: usize = 16;
/// How many slices may stand in each other's indices.
const SLICE_LEVELS: usize = 2;
/// What a mapped dimension counts for, when the cost of a `rename` is judged.
const TYPICAL_LABELS: u64 = 16;

pub(super) struct Outline {
    /// The nodes that the outputs need, operands first.
    pub live: Vec<Id>,
    pub is_function: Vec<bool>,
    /// How often the written expressions read each node.
    pub uses: Vec<usize>,
    /// Whether a node reads no feature, so that Vespa may work it out when it loads the profile.
    pub is_constant: Vec<bool>,
    axes: Vec<Vec<Axis>>,
    naming: Naming,
}

/// A lambda that reads nothing is written anew at each use, with the names that it needs there.
pub(super) fn is_template(node: &Node) -> bool {
    matches!(node.kind, Kind::Lambda(_)) && node.operands.is_empty()
}

/// The last scope of a node's name that tells of the model, and not of TensorFlow's plumbing.
pub(super) fn layer(origin: &Origin) -> &str {
    let is_telling = |scope: &&str| {
        !["PartitionedCall", "Tensordot", "embedding_lookup", "einsum"].iter().any(|word| scope.contains(word))
    };
    origin.name.rsplit('/').skip(1).find(is_telling).unwrap_or_default()
}

impl Outline {
    pub fn of(plan: &Plan, outputs: &[Id]) -> Self {
        let is_live = plan.needed_by(outputs.iter().copied());
        let live = is_live.iter().positions(|&is_live| is_live).map(Id).collect_vec();
        let (axes, naming) = name_dimensions(plan, &live);
        let mut is_constant: Vec<bool> = Vec::with_capacity(plan.nodes.len());
        for (node, _) in &plan.nodes {
            let reads_constants = node.operands.iter().all(|operand| is_constant[operand.node.0]);
            is_constant.push(reads_constants && !matches!(node.kind, Kind::Feature(..)));
        }
        let (is_function, uses) = choose_functions(plan, &live, outputs);
        Self { is_constant, is_function, uses, live, axes, naming }
    }

    /// The names of a node's dimensions, and then of its hidden ones.
    pub fn names(&self, id: Id) -> Vec<String> {
        self.axes[id.0].iter().map(|&axis| self.naming.name(axis).into()).collect()
    }
}

fn name_dimensions(plan: &Plan, live: &[Id]) -> (Vec<Vec<Axis>>, Naming) {
    let (mut renamer, mut axes) = (Renamer::new(), vec![Vec::new(); plan.nodes.len()]);
    // Inputs come first, so that their names do not depend on what follows.
    let is_feature = |id: &&Id| matches!(plan.node(**id).kind, Kind::Feature(..));
    for &id in live.iter().filter(is_feature).chain(live.iter().filter(|id| !is_feature(id))) {
        let node = plan.node(id);
        axes[id.0] = renamer.axes(node.dims.len() + node.hidden);
        for operand in node.operands.iter().filter(|operand| !is_template(plan.node(operand.node))) {
            let pairs = axes[operand.node.0].iter().zip(&operand.slots).map(|(&from, &slot)| (from, axes[id.0][slot]));
            renamer.equal(pairs.collect_vec(), rename_cost(plan, plan.node(operand.node)));
        }
        for (first, second) in kernel_order(plan, node) {
            renamer.require_order(axes[id.0][first], axes[id.0][second]);
        }
        // A row that is contiguous is sliced without a copy.
        if matches!(node.kind, Kind::Peek) && !node.dims.is_empty() {
            renamer.prefer_order(axes[id.0][node.dims.len()], axes[id.0][0]);
        }
    }
    (axes, renamer.solve())
}

/// Pairs of a product's dimensions that must sort in this order for Vespa to use a kernel: the matrices of a stack are
/// innermost, and so is what is summed for each label of a list.
fn kernel_order(plan: &Plan, node: &Node) -> Vec<(usize, usize)> {
    let (Kind::Dot, [a, b]) = (&node.kind, &node.operands[..]) else { return Vec::new() };
    let sizes = [a, b].into_iter().flat_map(|operand| operand.slots.iter().zip(&plan.node(operand.node).dims));
    let dense = sizes.clone().filter(|(_, size)| **size != Size::Mapped).map(|(&slot, _)| slot).unique().collect_vec();
    let is_dense = sizes.clone().all(|(_, size)| *size != Size::Mapped);
    let is_outer =
        |slot: &usize| *slot < node.dims.len() && (!is_dense || a.slots.contains(slot) && b.slots.contains(slot));
    let (outer, inner): (Vec<_>, Vec<_>) = dense.into_iter().partition(is_outer);
    let has_kernel = !is_dense || inner.len() == 3 && node.hidden == 1;
    if has_kernel { outer.into_iter().cartesian_product(inner).collect() } else { Vec::new() }
}

fn rename_cost(plan: &Plan, node: &Node) -> u64 {
    let length = |size: &Size| if let Size::Fixed(size) = size { *size as u64 } else { TYPICAL_LABELS };
    match node.kind {
        Kind::Constant(index) => plan.constants[index].byte_len(),
        _ => node.dims.iter().map(length).fold(1, u64::saturating_mul),
    }
}

/// A function is computed once, and once per query if it reads no document.
fn choose_functions(plan: &Plan, live: &[Id], outputs: &[Id]) -> (Vec<bool>, Vec<usize>) {
    let count = plan.nodes.len();
    let mut is_function = vec![false; count];
    let mut uses = vec![0; count];
    outputs.iter().for_each(|output| is_function[output.0] = true);
    for &id in live {
        let node = plan.node(id);
        for (position, operand) in node.operands.iter().enumerate() {
            uses[operand.node.0] += match &node.kind {
                Kind::Cellwise(formula) if node.dims.is_empty() => formula.uses(position),
                // A lambda would compute its operand again for every cell.
                Kind::Lambda(_) if !node.dims.iter().all(|size| *size == Size::Fixed(1)) => 2,
                _ => 1,
            };
            is_function[operand.node.0] |= matches!(node.kind, Kind::Trees(_));
            is_function[operand.node.0] |= plan.reads_document(id) && !plan.reads_document(operand.node);
        }
    }
    // How many nodes each expression has so far, and whether one is a product of tensors.
    let mut pending = vec![(0, false); count];
    for &id in live {
        let (node, origin) = &plan.nodes[id.0];
        pending[id.0] = (1, node.kind == Kind::Dot);
        for operand in node.operands.iter().map(|operand| operand.node.0) {
            let (size, has_product) = pending[operand];
            let ends_layer = layer(&plan.nodes[operand].1) != layer(origin) && (has_product || size > LONG / 2);
            is_function[operand] |= ends_layer || has_product && node.kind == Kind::Dot;
            if !is_function[operand] {
                pending[id.0] = (pending[id.0].0 + size, pending[id.0].1 || has_product);
            }
        }
        is_function[id.0] |=
            uses[id.0] > 1 || pending[id.0].0 > LONG || matches!(node.kind, Kind::Feature(..) | Kind::Trees(_));
    }
    name_nested_slices(plan, live, &mut is_function);
    for &id in live {
        let node = plan.node(id);
        is_function[id.0] &= !(is_template(node) || matches!(node.kind, Kind::Number(_) | Kind::Constant(_)));
    }
    (is_function, uses)
}

/// Vespa's parser takes only a few levels of braces, so an index that has a slice in its own index becomes a function.
fn name_nested_slices(plan: &Plan, live: &[Id], is_function: &mut [bool]) {
    let mut levels = vec![0; plan.nodes.len()];
    for &id in live {
        let node = plan.node(id);
        let is_sliced = matches!(node.kind, Kind::Peek | Kind::Lambda(_)) && !node.operands.is_empty();
        for (position, operand) in node.operands.iter().map(|operand| operand.node.0).enumerate() {
            let is_index = is_sliced && position > 0;
            is_function[operand] |= is_index && levels[operand] >= SLICE_LEVELS;
            let own = if is_function[operand] { 0 } else { levels[operand] };
            levels[id.0] = levels[id.0].max(own + usize::from(is_index)).max(usize::from(is_sliced));
        }
    }
}
