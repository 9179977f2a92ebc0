//! Finds two products with a softmax between them.

use tfport_ir::matcher::{Match, Matcher, Miss, require};
use tfport_ir::op::Binary;
use tfport_ir::{Graph, NodeId, Op, Value};
use tfport_tensor::DType;

use super::{Fused, Fusion, Fusions, PLAIN_PRODUCT};
use crate::kernels::attention::{Form, Masking};

impl Fusions {
    pub(super) fn attention(&mut self, graph: &Graph, product: NodeId) -> Match<()> {
        let [shares, values] = graph.operands(Value::new(product, 0), &PLAIN_PRODUCT)?;
        let [logits] = graph.operands(shares, &Op::Softmax { log: false })?;
        let Masked { scores, mask, masking } = Masked::of(graph, logits)?;
        let inner = [shares.node, logits.node, scores.last, scores.scaled, scores.product];
        require(inner.iter().all(|&id| graph.is_used_once(id)), "the scores are needed")?;
        require(inner.iter().all(|id| !self.fused.contains_key(id)), "another step makes the scores")?;
        let mut operands = graph.node(scores.product).inputs.clone();
        operands.push(values);
        let is_batch = |&x: &Value| graph.ty(x).dtype == DType::F32 && graph.ty(x).rank().is_some_and(|rank| rank > 2);
        require(operands.iter().all(is_batch), "the operands are no batches of float32 matrices")?;
        operands.extend(mask.into_iter().chain(scores.bias));
        self.absorbed.extend(inner);
        let fusion = Fusion::Attention(Form { scale: scores.scale, transposed: scores.transposed, masking });
        self.fused.insert(product, Fused { op: PLAIN_PRODUCT, operands, fusion });
        Ok(())
    }
}

/// Scores, perhaps with a mask.
struct Masked {
    scores: Scores,
    mask: Option<Value>,
    masking: Masking,
}

impl Masked {
    fn of(graph: &Graph, logits: Value) -> Match<Self> {
        let added = graph.either_way(logits, Binary::Add, |mask, scaled| {
            Ok(Self { scores: Scores::biased(graph, scaled)?, mask: Some(mask), masking: Masking::Adds })
        });
        let subtracted = |_: Miss| -> Match<Self> {
            let [scaled, mask] = graph.sides_of(logits, Binary::Sub)?;
            Ok(Self { scores: Scores::biased(graph, scaled)?, mask: Some(mask), masking: Masking::Subtracts })
        };
        let replaced = |_| {
            let [mask, if_true, if_false] = graph.operands(logits, &Op::Select)?;
            let hides_where = graph.scalar_of(if_true).is_some();
            let (scaled, filler) = if hides_where { (if_false, if_true) } else { (if_true, if_false) };
            let filler = graph.scalar_of(filler).filter(|&filler| filler < 0.0).ok_or("the filler hides no key")?;
            let masking = Masking::Replaces { filler: filler as f32, hides_where };
            Ok(Self { scores: Scores::biased(graph, scaled)?, mask: Some(mask), masking })
        };
        let plain = |_: Miss| Ok(Self { scores: Scores::of(graph, logits)?, mask: None, masking: Masking::Adds });
        added.or_else(subtracted).or_else(replaced).or_else(plain)
    }
}

/// A product, perhaps times or over a number, and perhaps plus a bias.
struct Scores {
    last: NodeId,
    bias: Option<Value>,
    scaled: NodeId,
    product: NodeId,
    scale: f32,
    transposed: bool,
}

impl Scores {
    fn biased(graph: &Graph, sum: Value) -> Match<Self> {
        let with_bias = |scaled, bias| Ok(Self { last: sum.node, bias: Some(bias), ..Self::of(graph, scaled)? });
        Self::of(graph, sum).or_else(|_| graph.either_way(sum, Binary::Add, with_bias))
    }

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
        Ok(Self {
            last: scaled.node,
            bias: None,
            scaled: scaled.node,
            product: product.node,
            scale: scale as f32,
            transposed: transpose_b,
        })
    }
}
