//! Spells each primitive in ONNX. Whatever gets here has passed [`crate::unsupported`].

mod bags;
mod binary;
mod channels;
mod control;
mod forest;
mod fourier;
mod guards;
mod hashes;
mod indexing;
mod layout;
mod linear;
mod lists;
mod ports;
mod ragged;
mod recurrent;
mod reduce;
mod scatter;
mod search;
mod segments;
mod sparse;
mod splits;
mod tables;
mod text;
mod unary;
mod windows;

use itertools::Itertools;

use tfport_ir::op::{Shared, Text};
use tfport_ir::{Graph, Node, NodeId, Op, Result, Table, Type, Value};
use tfport_passes::idioms::{leaky_relu, printed_integers};

use self::lists::List;
use self::ports::Ports;
use self::tables::Encoders;
use crate::Options;
use crate::net::{Body, Form, Net, Wire};

pub fn translate(net: &Net, graph: &Graph, options: &Options) -> Result<Body> {
    let encoders = Encoders::new(graph)?;

    if !net.checked {
        net.note("there are no guards, so a feed that TensorFlow rejects may get an answer, and a negative id counts from the end");
    }
    let ports = Ports { graph, options };
    Ok(net.body(&ports.input_forms(), |inputs| {
        let inputs = ports.inputs(net, inputs).into_iter().map(Held::Tensor).collect_vec();
        let outputs = graph.output_values();
        let scope = Scope::new(Context { net, encoders: &encoders }, graph, &inputs, &outputs);
        ports.outputs(outputs.iter().map(|&value| scope.wire(value)))
    }))
}

fn form(ty: &Type) -> Form {
    Form::tensor(ty.dtype, ty.shape.clone())
}

/// What stands for a value of the graph.
#[derive(Clone)]
enum Held<'n> {
    Tensor(Wire<'n>),
    List(List<'n>),
    Table(Shared<Table>),
}

impl<'n> Held<'n> {
    fn wire(&self) -> Wire<'n> {
        match self {
            Self::Tensor(wire) => *wire,
            Self::List(_) | Self::Table(_) => unreachable!("the operand was typed as a tensor"),
        }
    }
}

/// What all graphs of a model share.
#[derive(Clone, Copy)]
struct Context<'a, 'n> {
    net: &'n Net,
    encoders: &'a Encoders,
}

/// One translation of a graph.
struct Scope<'a, 'n> {
    context: Context<'a, 'n>,
    graph: &'a Graph,
    held: Vec<Vec<Held<'n>>>,
}

impl<'a, 'n> Scope<'a, 'n> {
    /// Translates what `wanted` needs, and the assertions.
    fn new(context: Context<'a, 'n>, graph: &'a Graph, inputs: &[Held<'n>], wanted: &[Value]) -> Self {
        let assertions = graph.effects().filter(|_| context.net.checked);
        let needed = graph.ancestors(wanted.iter().map(|value| value.node).chain(assertions));
        let mut scope = Self { context, graph, held: Vec::with_capacity(graph.len()) };
        for (id, node) in graph.nodes() {
            context.net.set_origin(&node.origin.name);
            let results = if let Op::Input(index) = node.op {
                vec![inputs[index].clone()]
            } else if needed[id.index()] {
                let site = Site { net: context.net, scope: &scope, id, node, replaced: &[] };
                guards::operands(&site);
                translate_node(&site)
            } else {
                Vec::new()
            };
            for (result, label) in results.iter().zip(&node.labels) {
                if let (Held::Tensor(wire), Some(label)) = (result, label) {
                    channels::label(*wire, label);
                }
            }
            scope.held.push(results);
        }
        scope
    }

    fn held(&self, value: Value) -> &Held<'n> {
        &self.held[value.node.index()][value.port()]
    }

    fn wire(&self, value: Value) -> Wire<'n> {
        self.held(value).wire()
    }
}

/// A node whose operands have been translated.
struct Site<'a, 'n> {
    net: &'n Net,
    scope: &'a Scope<'a, 'n>,
    id: NodeId,
    node: &'a Node,
    /// Values that stand differently for this node than for the others.
    replaced: &'a [(Value, Held<'n>)],
}

impl<'a, 'n> Site<'a, 'n> {
    fn value(&self, value: Value) -> &'a Held<'n> {
        self.replaced.iter().find(|(known, _)| *known == value).map_or_else(|| self.scope.held(value), |(_, held)| held)
    }

    fn held(&self, operand: usize) -> &'a Held<'n> {
        self.value(self.node.inputs[operand])
    }

    fn wire(&self, operand: usize) -> Wire<'n> {
        self.held(operand).wire()
    }

    /// The first operands.
    fn wires<const N: usize>(&self) -> [Wire<'n>; N] {
        std::array::from_fn(|operand| self.wire(operand))
    }

    fn all_wires(&self) -> Vec<Wire<'n>> {
        (0..self.node.inputs.len()).map(|operand| self.wire(operand)).collect()
    }

    fn optional(&self, operand: usize) -> Option<Wire<'n>> {
        self.node.inputs.get(operand).map(|&value| self.value(value).wire())
    }

    fn ty(&self, operand: usize) -> &'a Type {
        self.scope.graph.ty(self.node.inputs[operand])
    }

    /// The sizes of an operand whose rank the primitive requires.
    fn dims(&self, operand: usize) -> &'a [tfport_ir::Dim] {
        self.ty(operand).shape.as_deref().expect("the shape rule required a rank")
    }

    fn rank(&self, operand: usize) -> usize {
        self.dims(operand).len()
    }

    /// The value of an integer scalar, if it is known.
    fn known(&self, operand: usize) -> Option<i64> {
        self.ty(operand).known_contents()?.into_iter().exactly_one().ok()
    }

    /// The integers that an operand has as text, if that is what it is.
    fn printed_integers(&self, operand: usize) -> Option<Wire<'n>> {
        printed_integers(self.scope.graph, self.node.inputs[operand]).map(|integers| self.value(integers).wire())
    }

    fn result(&self) -> &'a Type {
        &self.node.types[0]
    }
}

fn translate_node<'n>(site: &Site<'_, 'n>) -> Vec<Held<'n>> {
    let tensors = |wires: &[Wire<'n>]| wires.iter().map(|&wire| Held::Tensor(wire)).collect();
    let list = |list| vec![Held::List(list)];
    let wire = match &site.node.op {
        Op::Const(constant) => layout::constant(site.net, constant),
        Op::Random { dtype, normal } => unary::random(site.wire(0), *dtype, *normal),

        Op::Unary(unary) => channels::elementwise(site, |x| unary::activate(site, Some(*unary), x[0])),
        Op::Binary(binary) => channels::elementwise(site, |x| binary::binary(*binary, x[0], x[1])),
        Op::Compare(compare) => channels::elementwise(site, |x| binary::compare(*compare, x[0], x[1])),
        Op::Select => channels::elementwise(site, |x| match leaky_relu(site.scope.graph, Value::new(site.id, 0)) {
            Some(alpha) => x[1].call("LeakyRelu").set("alpha", alpha).done(),
            None => x[2].unless(x[0], x[1]),
        }),
        Op::Bitcast(to) if to.is_float() || site.wire(0).dtype.is_float() => {
            site.wire(0).call("BitCast").set("to", *to).gives(*to)
        }
        Op::Cast(dtype) | Op::Bitcast(dtype) => channels::elementwise(site, |x| x[0].cast(*dtype)),

        Op::Shape => layout::shape(site),
        Op::Reshape => layout::reshape(site),
        Op::Unsqueeze(axis) => layout::unsqueeze(site, *axis),
        Op::Squeeze(axis) => layout::squeeze(site, *axis),
        Op::Transpose(permutation) => site.wire(0).transpose(permutation),
        Op::Broadcast => layout::broadcast(site),
        Op::Tile => site.wire(0).call("Tile").with(site.wire(1)).done(),
        Op::Concat(axis) => channels::along(site, site.node.inputs.len(), |x, moved| site.net.concat(x, moved[*axis])),
        Op::Slice { axis, step } => channels::along(site, 1, |x, moved| layout::slice(site, x[0], moved[*axis], *step)),
        Op::Pad => channels::along(site, 1, |x, moved| layout::pad(site, x[0], moved)),
        Op::Range => layout::range(site),

        Op::Gather { axis, batch_dims: 0 } => indexing::gather(site, *axis),
        Op::Gather { axis, batch_dims } => indexing::batched_gather(site, *axis, *batch_dims),
        Op::GatherNd => indexing::gather_nd(site),
        Op::ScatterNd(reduce) => scatter::scatter_nd(site, *reduce),
        Op::Where => indexing::coordinates(site),
        Op::OneHot(dtype) => site.wire(1).iota().equals(site.wire(0).unsqueeze_last()).cast(*dtype),
        Op::Partition(count) => return tensors(&indexing::partition(site, *count)),
        Op::Stitch => scatter::stitch(site),
        Op::Unique => return tensors(&search::unique(site.wire(0))),
        Op::SearchSorted { right } => search::search_sorted(site, *right),
        Op::Bucketize => search::bucketize(site),
        Op::TopK => return tensors(&search::top_k(site)),

        Op::Reduce { reduce, axes, keep_dims } => reduce::reduce(site, *reduce, axes, *keep_dims),
        Op::ArgReduce { largest, axis } => reduce::arg_reduce(site.wire(0), *largest, *axis),
        Op::Cumulative { reduce, axis, exclusive, reverse } => {
            reduce::cumulative(site, *reduce, *axis, *exclusive, *reverse)
        }
        Op::Fourier { inverse } => return tensors(&fourier::transform(site, *inverse)),
        Op::Softmax { log: true } if site.wire(0).dtype == tfport_tensor::DType::F64 => reduce::log_softmax(site),
        Op::Softmax { log } => {
            site.wire(0).call(if *log { "LogSoftmax" } else { "Softmax" }).set("axis", site.rank(0) as i64 - 1).done()
        }

        Op::Forest(forest) => forest::sums(site.wire(0), forest),
        Op::MatMul { transpose_a, transpose_b } => linear::matmul(site, *transpose_a, *transpose_b),
        Op::Dense { activation } => linear::dense(site, *activation),
        Op::Recur { .. } => unreachable!("only the runtime is given this"),
        Op::LayerNorm { epsilon } => linear::layer_norm(site, epsilon.0),
        Op::Conv { window, groups, activation } => windows::conv(site, window, *groups, *activation),
        Op::ConvTranspose { window } => windows::conv_transpose(site, window),
        Op::Pool { pool, sizes, window } => windows::pool(site, *pool, sizes, window),
        Op::NonMaxSuppression => search::non_max_suppression(site),

        Op::Segment(reduce) => segments::segment(site.wire(0), site.rank(0), site.wire(1), site.wire(2), *reduce),
        Op::SegmentCount => segments::segment_count(site.wire(0)),
        Op::SegmentIds => ragged::Rows::from_splits(site.wire(0)).owners(),
        Op::EmbeddingBag(combiner) => bags::embedding_bag(site, *combiner),
        Op::Bincount { dtype, binary } => segments::bincount(site, *dtype, *binary),
        Op::RaggedGather { ragged_rank } => return tensors(&ragged::gather(site, *ragged_rank)),
        Op::RaggedRange => return tensors(&ragged::range(site)),
        Op::RaggedToDense => ragged::to_dense(site),
        Op::SparseToDense { validate } => sparse::to_dense(site, *validate),
        Op::SparseReshape => return tensors(&sparse::reshape(site)),
        Op::SparseFillEmptyRows => return tensors(&sparse::fill_empty_rows(site)),
        Op::Cross(cross) => return tensors(&ragged::cross(site, cross)),

        Op::Text(Text::Split { separator, max_splits }) => {
            return tensors(&splits::at_separator(site.wire(0), separator, *max_splits));
        }
        Op::Text(Text::SplitAny { delimiters, skip_empty }) => {
            return tensors(&splits::at_any(site.wire(0), delimiters, *skip_empty));
        }
        Op::Text(text) => text::text(site, text),

        Op::Table(table) => return vec![Held::Table(table.clone())],
        Op::TableLookup => tables::lookup(site),
        Op::TableSize => tables::size(site),

        Op::ListReserve(dtype) => return list(List::reserved(site.wire(0), *dtype)),
        Op::ListFromTensor => return list(List::Whole(site.wire(0))),
        Op::ListGet => lists::get(site),
        Op::ListSet { grow } => return list(lists::set(site, *grow)),
        Op::ListResize => return list(lists::resize(site)),
        Op::ListLength => lists::operand(site, 0).len(),
        Op::ListStack => lists::stack(site),
        Op::ListConcat => lists::concat(site),

        Op::Case(branches) => return control::case(site, branches),
        Op::While { condition, body } => return control::while_loop(site, condition, body),

        // With every write refused, state keeps its initial value.
        Op::State(_) => return vec![site.held(0).clone()],
        Op::Assert(message) => {
            guards::assertion(site, message);
            return Vec::new();
        }
        Op::Keep => {
            guards::keep(site.wire(0));
            return Vec::new();
        }
        Op::Input(_) => return Vec::new(),
        Op::ParseExample(_) | Op::TableInsert | Op::TableRemove | Op::Commit(_) => unreachable!("it is unsupported"),
    };
    vec![Held::Tensor(wire)]
}
