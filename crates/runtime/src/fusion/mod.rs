//! Finds the nodes that run as one step, so that what passes between them is never stored.

mod attention;
mod chains;
mod formulas;

use std::collections::{HashMap, HashSet};

use tfport_ir::matcher::{Match, Matcher, require};
use tfport_ir::op::{Binary, Unary};
use tfport_ir::{Dim, Graph, NodeId, Op, Origin, Value, Values};
use tfport_tensor::DType;

use crate::kernels::attention::Form;
use crate::kernels::chain::Link;
use crate::kernels::formula::Formula;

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
    /// perhaps a mask for the scaled scores, and then a bias that comes before the mask.
    Attention(Form),
    /// Convolutions around a depthwise one. The first operand is the input, and then come each one's other operands.
    Chain(Vec<Link>),
    /// Functions of elements. The step gives the results of these nodes.
    Formula { formula: Formula, results: Vec<NodeId> },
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
        found.formulas(graph);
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
const PLAIN_PRODUCT: Op = Op::MatMul { transpose_a: false, transpose_b: false };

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
