//! Lets a product add a residual connection, and apply the ReLU after that, while its sums are in registers.

use std::collections::{HashMap, HashSet};

use tfport_ir::op::{Binary, Unary};
use tfport_ir::{Graph, NodeId, Op, Values};
use tfport_tensor::DType;

/// The nodes that run differently from how the graph has them.
#[derive(Default)]
pub(crate) struct Residuals {
    /// For the last node of each chain: the product, whose fourth operand is the residual.
    pub(crate) fused: HashMap<NodeId, (Op, Values)>,
    /// The other nodes of the chains.
    pub(crate) absorbed: HashSet<NodeId>,
}

impl Residuals {
    pub(crate) fn find(graph: &Graph) -> Self {
        let mut found = Self::default();
        for (id, node) in graph.nodes().filter(|(_, node)| node.op == Op::Binary(Binary::Add)) {
            let alike = graph.ty(node.inputs[0]) == graph.ty(node.inputs[1]) && node.types[0].dtype == DType::F32;
            let is_open = |&side: &usize| {
                let product = graph.node(node.inputs[side].node);
                matches!(product.op, Op::Dense { activation: None } | Op::Conv { activation: None, .. })
                    && product.inputs.len() == 3
                    && graph.is_used_once(node.inputs[side].node)
            };
            let Some(side) = [1, 0].into_iter().find(is_open).filter(|_| alike) else { continue };
            let product = graph.node(node.inputs[side].node);
            let (mut op, mut operands) = (product.op.clone(), product.inputs.clone());
            operands.push(node.inputs[1 - side]);
            let relu =
                graph.users(id).find(|&user| graph.node(user).op == Op::Unary(Unary::Relu) && graph.is_used_once(id));
            if let (Some(_), Op::Dense { activation } | Op::Conv { activation, .. }) = (relu, &mut op) {
                *activation = Some(Unary::Relu);
                found.absorbed.insert(id);
            }
            found.absorbed.insert(node.inputs[side].node);
            found.fused.insert(relu.unwrap_or(id), (op, operands));
        }
        found
    }
}
