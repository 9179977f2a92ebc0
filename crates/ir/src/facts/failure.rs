//! Which nodes can fail a run. Those must not be dropped just because nothing needs their values.

use crate::op::{Binary, Malformed, Text};
use crate::{Builder, Dim, Graph, Kind, Node, Op, Result, Type, Value};

impl Graph {
    /// Whether some feed may make this node fail, as far as the types tell. Running out of memory does not count.
    pub fn can_fail(&self, node: &Node) -> bool {
        self.can_fail_apart_from(node, &|_| false)
    }

    /// As [`Graph::can_fail`], where the caller knows that some nodes do not, here or in a body.
    pub fn can_fail_apart_from(&self, node: &Node, is_safe: &dyn Fn(&Node) -> bool) -> bool {
        if is_safe(node) {
            return false;
        }
        let operand = |index: usize| self.ty(node.inputs[index]);
        let operands = || node.inputs.iter().map(|&input| self.ty(input));
        let dims = |index: usize| operand(index).shape.as_deref().unwrap_or_default();
        let is_sizes = |index: usize| operand(index).contents.as_ref().is_some_and(|all| all.iter().all(Dim::is_size));
        let may_clash = || operands().any(|ty| !broadcasts(ty, &node.types[0]));
        let is_always = |index: usize, holds: &dyn Fn(i64) -> bool| {
            operand(index).known_contents().is_some_and(|numbers| numbers.into_iter().all(holds))
        };
        match &node.op {
            Op::Binary(Binary::Div | Binary::FloorDiv | Binary::FloorMod | Binary::TruncMod) => {
                may_clash() || operand(1).dtype.is_integer() && !is_always(1, &|divisor| divisor != 0)
            }
            Op::Binary(Binary::Pow) => may_clash() || operand(1).dtype.is_integer() && !is_sizes(1),
            Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Text(Text::Join(_)) => may_clash(),
            Op::Reshape => {
                let counts = operand(0).shape.as_ref().zip(node.types[0].shape.as_ref());
                counts.is_none_or(|(from, to)| Dim::product(from) != Dim::product(to))
            }
            Op::Squeeze(axis) => dims(0)[*axis] != Dim::Known(1),
            Op::Broadcast => !is_sizes(1) || !broadcasts(operand(0), &node.types[0]),
            Op::Concat(axis) => {
                let others = |index: usize| [&dims(index)[..*axis], &dims(index)[axis + 1..]];
                (1..node.inputs.len()).any(|index| others(index) != others(0))
            }
            Op::Random { .. } | Op::ListReserve(_) => !is_sizes(0),
            Op::Tile | Op::Pad | Op::OneHot(_) | Op::ListResize => !is_sizes(1),
            Op::Range => !(is_always(0, &|start| start == 0) && is_sizes(1) && is_always(2, &|delta| delta > 0)),
            Op::Gather { axis, batch_dims: 0 } => {
                let size = dims(0).get(*axis).and_then(Dim::known).unwrap_or(0);
                !is_always(1, &|index| (0..size).contains(&index))
            }
            Op::TopK => {
                let k = operand(1).contents.as_ref().map(|contents| &contents[0]);
                !is_sizes(1) || k.zip(dims(0).last()).is_none_or(|(k, size)| !k.is_at_most(size))
            }
            Op::ArgReduce { axis, .. } => dims(0)[*axis].known().is_none_or(|size| size == 0),
            Op::MatMul { transpose_a, transpose_b } => {
                let [(of_a, a), (of_b, b)] = [0, 1].map(|index| dims(index).split_at(dims(index).len() - 2));
                a[usize::from(!transpose_a)] != b[usize::from(*transpose_b)] || !of_b.is_empty() && of_a != of_b
            }
            Op::Forest(forest) => dims(0)[1] != forest.features().into(),
            Op::Dense { .. } => dims(0).last() != dims(1).first(),
            Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Pool { .. } => {
                dims(0)[1..].iter().any(|size| size.known().is_none())
            }
            Op::TableLookup => matches!(&operand(0).kind, Kind::Table(spec) if !spec.reserved.is_empty()),
            Op::Text(Text::Decode { malformed, .. }) => *malformed == Malformed::Fail,
            Op::Case(_) | Op::While { .. } => node
                .op
                .bodies()
                .into_iter()
                .any(|body| body.nodes().any(|(_, inner)| body.can_fail_apart_from(inner, is_safe))),
            Op::Gather { .. }
            | Op::GatherNd
            | Op::ScatterNd(_)
            | Op::Partition(_)
            | Op::Stitch
            | Op::SearchSorted { .. }
            | Op::NonMaxSuppression
            | Op::Recur { .. }
            | Op::Segment(_)
            | Op::SegmentCount
            | Op::EmbeddingBag(_)
            | Op::Bincount { .. }
            | Op::RaggedGather { .. }
            | Op::RaggedRange
            | Op::RaggedToDense
            | Op::SparseToDense { .. }
            | Op::SparseReshape
            | Op::SparseFillEmptyRows
            | Op::Cross(_)
            | Op::Text(Text::Parse(_) | Text::Substring { .. } | Text::NGrams(_) | Text::Encode(_) | Text::Bytes(_))
            | Op::Text(Text::ProtoField(_) | Text::Fields(_))
            | Op::ParseExample(_)
            | Op::TableInsert
            | Op::TableRemove
            | Op::ListGet
            | Op::ListSet { .. }
            | Op::ListStack
            | Op::ListConcat
            | Op::Assert(_) => true,
            Op::Input(_)
            | Op::Const(_)
            | Op::Unary(_)
            | Op::Cast(_)
            | Op::Bitcast(_)
            | Op::Shape
            | Op::Unsqueeze(_)
            | Op::Transpose(_)
            | Op::Slice { .. }
            | Op::Where
            | Op::Unique
            | Op::Bucketize
            | Op::Reduce { .. }
            | Op::Cumulative { .. }
            | Op::Softmax { .. }
            | Op::LayerNorm { .. }
            | Op::Fourier { .. }
            | Op::SegmentIds
            | Op::Text(_)
            | Op::Table(_)
            | Op::TableSize
            | Op::ListFromTensor
            | Op::ListLength
            | Op::Keep
            | Op::State(_)
            | Op::Commit(_) => false,
        }
    }
}

/// Whether the sizes prove that `operand` broadcasts to `result`.
fn broadcasts(operand: &Type, result: &Type) -> bool {
    let Some((from, to)) = operand.shape.as_ref().zip(result.shape.as_ref()) else { return operand.rank() == Some(0) };
    from.iter().rev().zip(to.iter().rev()).all(|(from, to)| from == to || *from == Dim::Known(1))
}

impl Builder {
    /// Keeps the nodes that can fail, and that `computed` needs though `outputs` do not. That happens where only a
    /// tensor's shape is read, and is known: TensorFlow still computes the tensor.
    pub fn keep_failures(&mut self, outputs: &[Value], computed: &[Value]) -> Result<()> {
        let graph = &self.scope().graph;
        let mut is_live = graph.ancestors(outputs.iter().map(|value| value.node).chain(graph.effects()));
        let is_computed = graph.ancestors(computed.iter().map(|value| value.node));
        let mut kept = Vec::new();
        for (id, node) in graph.nodes().rev() {
            let gives_tensor = node.types.first().is_some_and(Type::is_tensor);
            if is_computed[id.index()] && !is_live[id.index()] && gives_tensor && graph.can_fail(node) {
                // A body loses whatever only its unused results need.
                let ports = if node.op.bodies().is_empty() { 1 } else { node.types.len() };
                let tensors = (0..ports).filter(|&port| node.types[port].is_tensor());
                kept.extend(tensors.map(|port| (Value::new(id, port), node.origin.clone())));
                is_live[id.index()] = true;
            }
            if is_live[id.index()] {
                node.inputs.iter().for_each(|input| is_live[input.node.index()] = true);
            }
        }
        for (value, origin) in kept {
            self.set_origin(origin);
            self.emit_many(Op::Keep, &[value])?;
        }
        Ok(())
    }
}
