//! Finds two products with a softmax between them.

use tfport_ir::matcher::{Match, Matcher, require};
use tfport_ir::op::Binary;
use tfport_ir::{Graph, NodeId, Op, Value};
use tfport_tensor::DType;

use super::{Fused, Fusion, Fusions, PLAIN_PRODUCT};

impl Fusions {
    pub(super) fn attention(&mut self, graph: &Graph, product: NodeId) -> Match<()> {
        let [shares, values] = graph.operands(Value::new(product, 0), &PLAIN_PRODUCT)?;
        let [logits] = graph.operands(shares, &Op::Softmax { log: false })?;
        let masked = graph.either_way(logits, Binary::Add, |mask, scaled| Ok((Some(mask), Scores::of(graph, scaled)?)));
        let (mask, scores) = masked.or_else(|_| Scores::of(graph, logits).map(|scores| (None, scores)))?;
        let inner = [shares.node, logits.node, scores.scaled, scores.product];
        require(inner.iter().all(|&id| graph.is_used_once(id)), "the scores are needed")?;
        require(inner.iter().all(|id| !self.fused.contains_key(id)), "another step makes the scores")?;
        let mut operands = graph.node(scores.product).inputs.clone();
        operands.push(values);
        let is_batch = |&x: &Value| graph.ty(x).dtype == DType::F32 && graph.ty(x).rank().is_some_and(|rank| rank > 2);
        require(operands.iter().all(is_batch), "the operands are no batches of float32 matrices")?;
        operands.extend(mask);
        self.absorbed.extend(inner);
        let fusion = Fusion::Attention { scale: scores.scale, transposed: scores.transposed };
        self.fused.insert(product, Fused { op: PLAIN_PRODUCT, operands, fusion });
        Ok(())
    }
}

/// A product, perhaps times or over a number.
struct Scores {
    /// The last node.
    scaled: NodeId,
    product: NodeId,
    scale: f32,
    transposed: bool,
}

impl Scores {
    fn of(graph: &Graph, scaled: Value) -> Match<Self> {
        let scalar = |x: Value| graph.scalar_of(x).ok_or("it is no scalar");
        let (product, scale) = match graph.operands(scaled, &Op::Binary(Binary::Div)) {
            Ok([product, divisor]) => (product, scalar(divisor)?.recip()),
            Err(_) => {
                graph.either_way(scaled, Binary::Mul, |x, factor| Ok((x, scalar(factor)?))).unwrap_or((scaled, 1.0))
            }
        };
        let Op::MatMul { transpose_a: false, transpose_b } = graph.producer(product).op else {
            return Err("the scores are no product".into());
        };
        require((scale as f32).is_normal(), "the scale is out of range")?;
        Ok(Self { scaled: scaled.node, product: product.node, scale: scale as f32, transposed: transpose_b })
    }
}
