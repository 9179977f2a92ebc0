//! Finds the convolutions around a depthwise one.

use std::sync::Arc;

use tfport_compute::WINOGRAD_CHANNELS;
use tfport_ir::matcher::{Match, Matcher, require};
use tfport_ir::{Graph, NodeId, Op, Values};
use tfport_tensor::DType;

use super::{Fused, Fusion, Fusions};
use crate::kernels::chain::Link;
use crate::kernels::unary;

/// A band is as high as the largest layer allows, which is too low for layers much later.
const LONGEST_CHAIN: usize = 3;

impl Fusions {
    /// Adds the convolution that ends at `id` to the one that gives its input, or to the chain that does.
    pub(super) fn chain(&mut self, graph: &Graph, id: NodeId) -> Match<()> {
        let (link, own) = self.link(graph, id)?;
        let before = own[0].node;
        require(graph.is_used_once(before), "the input has another user")?;
        let (mut links, mut operands) = match self.fused.get(&before) {
            Some(Fused { fusion: Fusion::Chain(links), operands, .. }) => (links.clone(), operands.clone()),
            _ => self.link(graph, before).map(|(link, operands)| (vec![link], operands))?,
        };
        let previous = &links[links.len() - 1];
        require(previous.groups.max(link.groups) > 1, "neither is depthwise")?;
        require(links.len() < LONGEST_CHAIN && previous.terms < 2, "the chain has ended")?;
        links.push(link);
        operands.extend_from_slice(&own[1..]);
        self.fused.remove(&before);
        self.absorbed.insert(before);
        let op = self.fused.get(&id).map_or(&graph.node(id).op, |fused| &fused.op).clone();
        self.fused.insert(id, Fused { op, operands, fusion: Fusion::Chain(links) });
        Ok(())
    }

    /// The convolution that ends at `id`, and its operands.
    fn link(&self, graph: &Graph, id: NodeId) -> Match<(Link, Values)> {
        let node = graph.node(id);
        let (op, operands) = self.fused.get(&id).map_or((&node.op, &node.inputs), |fused| (&fused.op, &fused.operands));
        let Op::Conv { window, groups, activation } = op else { return Err("it is no convolution".into()) };
        require(!self.absorbed.contains(&id) && graph.constant(operands[0]).is_none(), "it is no step")?;
        require(node.types[0].dtype == DType::F32, "it is not float32")?;
        require(activation.is_none_or(|unary| unary::activation(unary).is_some()), "its activation is a step")?;
        let &[height, width, depth, _] = graph.constant_of(operands[1])?.shape() else {
            return Err("it is not over two axes".into());
        };
        require(height * width == 1 || depth < WINOGRAD_CHANNELS, "it is faster by Winograd's method")?;
        let link = Link {
            window: window.clone(),
            groups: *groups,
            activation: *activation,
            terms: operands.len() - 2,
            origin: node.origin.clone(),
            cache: Arc::default(),
        };
        Ok((link, operands.clone()))
    }
}
