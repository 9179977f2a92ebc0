//! Lets a product add a residual connection, and apply the ReLU after that, while its sums are in registers.

use std::collections::{HashMap, HashSet};

use tfport_ir::matcher::{Match, Matcher, require};
use tfport_ir::op::{Binary, Unary};
use tfport_ir::{Graph, NodeId, Op, Value, Values};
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
        for (sum, _) in graph.nodes().filter(|(_, node)| node.op == Op::Binary(Binary::Add)) {
            let Ok([product, residual]) = connection(graph, Value::new(sum, 0)) else { continue };
            let mut op = graph.producer(product).op.clone();
            let mut operands = graph.producer(product).inputs.clone();
            operands.push(residual);
            found.absorbed.insert(product.node);
            let relu = graph.users(sum).find(|&user| graph.node(user).op == Op::Unary(Unary::Relu));
            let mut last = sum;
            if let Some(relu) = relu.filter(|_| graph.is_used_once(sum))
                && let Some(activated) = op.with_activation(Unary::Relu)
            {
                found.absorbed.insert(sum);
                op = activated;
                last = relu;
            }
            found.fused.insert(last, (op, operands));
        }
        found
    }
}

/// The product that can add the other term of `sum` itself, and that term.
fn connection(graph: &Graph, sum: Value) -> Match<[Value; 2]> {
    graph.either_way(sum, Binary::Add, |residual, product| {
        let node = graph.producer(product);
        let is_open = matches!(node.op, Op::Dense { activation: None } | Op::Conv { activation: None, .. });
        require(is_open && node.inputs.len() == 3, "the term is no product with a bias and no activation")?;
        require(graph.is_used_once(product.node), "the product has another user")?;
        require(graph.ty(product) == graph.ty(residual) && graph.ty(sum).dtype == DType::F32, "the types differ")?;
        Ok([product, residual])
    })
}
