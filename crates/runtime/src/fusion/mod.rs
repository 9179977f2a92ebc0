//! Finds the nodes that run as one step, so that what passes between them is never stored.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tfport_ir::matcher::{Match, Matcher, require};
use tfport_ir::op::{Binary, Unary};
use tfport_ir::{Dim, Graph, NodeId, Op, Origin, Value, Values};
use tfport_tensor::DType;

use crate::kernels::chain::Link;
use crate::kernels::unary;

/// How a step does more than its primitive.
#[derive(Default)]
pub(crate) enum Fusion {
    /// It does not, or a product only has a fourth operand: a residual, which it adds before its activation.
    #[default]
    None,
    /// A `TopK` whose first two operands are the factors of its scores.
    TopOfProduct { transposed: bool },
    /// A `Concat` that reads some parts straight from their tables. Such a part is two operands, the table and the ids,
    /// and has the origin of its `Gather` here.
    Gathering(Box<[Option<Origin>]>),
    /// A product whose left side is the softmax of another. Its operands are the queries, the keys, the values, and
    /// perhaps a mask to add to the scaled scores.
    Attention { scale: f32, transposed: bool },
    /// Convolutions around a depthwise one. The first operand is the input, and then come each one's other operands.
    Chain(Vec<Link>),
}

pub(crate) struct Fused {
    pub(crate) op: Op,
    pub(crate) operands: Values,
    pub(crate) fusion: Fusion,
}

/// The nodes that run differently from how the graph has them.
#[derive(Default)]
pub(crate) struct Fusions {
    /// By the last node of each group.
    pub(crate) fused: HashMap<NodeId, Fused>,
    /// The other nodes of the groups.
    pub(crate) absorbed: HashSet<NodeId>,
}

impl Fusions {
    pub(crate) fn find(graph: &Graph) -> Self {
        let mut found = Self::default();
        for (id, node) in graph.nodes() {
            if node.op == Op::Binary(Binary::Add) {
                _ = found.residual(graph, id);
            } else if node.op == Op::TopK {
                _ = found.top_of_product(graph, id);
            } else if node.op == PLAIN_PRODUCT {
                _ = found.attention(graph, id);
            } else if let Op::Concat(axis) = node.op {
                found.gathering(graph, id, axis);
            }
        }
        // A link may have taken in a residual by now.
        for (id, _) in graph.nodes() {
            _ = found.chain(graph, id);
        }
        found
    }

    /// Lets a product add a residual, and apply the activation after that, while its sums are in registers.
    fn residual(&mut self, graph: &Graph, sum: NodeId) -> Match<()> {
        let [product, residual] = connection(graph, Value::new(sum, 0))?;
        let mut op = graph.producer(product).op.clone();
        let mut operands = graph.producer(product).inputs.clone();
        operands.push(residual);
        self.absorbed.insert(product.node);
        let mut last = sum;
        if let Some(user) = graph.users(sum).next().filter(|_| graph.is_used_once(sum))
            && let Op::Unary(unary @ (Unary::Relu | Unary::Relu6 | Unary::Sigmoid | Unary::Tanh)) = graph.node(user).op
            && let Some(activated) = op.with_activation(unary)
        {
            self.absorbed.insert(sum);
            op = activated;
            last = user;
        }
        self.fused.insert(last, Fused { op, operands, fusion: Fusion::None });
        Ok(())
    }

    fn top_of_product(&mut self, graph: &Graph, top: NodeId) -> Match<()> {
        let [scores, k] = graph.operands(Value::new(top, 0), &Op::TopK)?;
        let product = graph.producer(scores);
        let transposed = product.op == Op::MatMul { transpose_a: false, transpose_b: true };
        require(transposed || product.op == Op::Dense { activation: None }, "the scores are no plain product")?;
        let [queries, items] = graph.operands(scores, &product.op)?;
        let sizes = graph.constant_of(items)?.shape();
        require(sizes.len() == 2 && sizes.iter().all(|&size| u32::try_from(size).is_ok()), "the items are no matrix")?;
        require(sizes[usize::from(!transposed)] >= MANY_ITEMS, "the scores fit the cache")?;
        require(graph.is_used_once(scores.node) && graph.ty(scores).dtype == DType::F32, "the scores are needed")?;
        require(graph.constant(queries).is_none(), "the product is constant")?;
        self.absorbed.insert(scores.node);
        let operands = Values::from_slice(&[queries, items, k]);
        self.fused.insert(top, Fused { op: Op::TopK, operands, fusion: Fusion::TopOfProduct { transposed } });
        Ok(())
    }

    fn attention(&mut self, graph: &Graph, product: NodeId) -> Match<()> {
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

    /// Adds the convolution that ends at `id` to the one that gives its input, or to the chain that does.
    fn chain(&mut self, graph: &Graph, id: NodeId) -> Match<()> {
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
        require(height * width == 1 || depth < DEEP, "it is faster by Winograd's method")?;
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

    fn gathering(&mut self, graph: &Graph, concat: NodeId, axis: usize) {
        let lookup = |part: Value| {
            let [table, ids] = graph.gathered_rows(part).ok()?;
            let is_table =
                graph.constant(table).is_some_and(|table| table.dtype() != DType::String && !table.is_empty());
            // Each row of the table must lie whole in one row of the result.
            let is_whole = axis <= graph.ty(ids).rank()?;
            (is_table && is_whole && graph.is_used_once(part.node) && graph.constant(ids).is_none())
                .then_some([table, ids])
        };
        let parts = &graph.node(concat).inputs;
        if parts.iter().all(|&part| lookup(part).is_none()) {
            return;
        }
        let mut operands = Values::new();
        let mut origins = Vec::new();
        for &part in parts {
            let pair = lookup(part);
            origins.push(pair.map(|_| graph.producer(part).origin.clone()));
            self.absorbed.extend(pair.map(|_| part.node));
            operands.extend_from_slice(pair.as_ref().map_or(std::slice::from_ref(&part), |pair| pair));
        }
        self.fused.insert(concat, Fused { op: Op::Concat(axis), operands, fusion: Fusion::Gathering(origins.into()) });
    }
}

const MANY_ITEMS: usize = 2048;
/// A band is as high as the largest layer allows, which is too low for layers much later.
const LONGEST_CHAIN: usize = 3;
const DEEP: usize = 16;
const PLAIN_PRODUCT: Op = Op::MatMul { transpose_a: false, transpose_b: false };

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

/// The product that can add the other term of `sum` itself, and that term.
fn connection(graph: &Graph, sum: Value) -> Match<[Value; 2]> {
    graph.either_way(sum, Binary::Add, |residual, product| {
        let node = graph.producer(product);
        let is_open = matches!(node.op, Op::Dense { activation: None } | Op::Conv { activation: None, .. });
        require(is_open && node.inputs.len() == 3, "the term is no product with a bias and no activation")?;
        require(graph.is_used_once(product.node), "the product has another user")?;
        require(graph.ty(sum).dtype == DType::F32, "the sum is not float32")?;
        let (sizes, terms) = (graph.shape_of(product)?, graph.shape_of(residual)?);
        let may_repeat = matches!(node.op, Op::Dense { .. });
        require(sizes == terms || may_repeat && repeats_rows(sizes, terms, &Dim::Known(1)), "the shapes differ")?;
        Ok([product, residual])
    })
}

/// Whether each row of a tensor of shape `part` broadcasts to rows of `whole` that follow each other.
pub(crate) fn repeats_rows<T: PartialEq>(whole: &[T], part: &[T], one: &T) -> bool {
    let Some(((columns, rows), (own_columns, own_rows))) = whole.split_last().zip(part.split_last()) else {
        return false;
    };
    let mut differing = rows.iter().zip(own_rows).skip_while(|(size, own)| size == own);
    whole.len() == part.len() && columns == own_columns && differing.all(|(_, own)| own == one)
}
