//! Where Vespa's doubles would give other answers than TensorFlow's int64s and float32s.

use rustc_hash::FxHashSet;
use tfport_ir::op::{Binary, Cross, Text, Unary};
use tfport_ir::{Graph, Node, Op, Value};
use tfport_tensor::{Constant, DType};

/// Doubles hold every integer up to here.
const EXACT: u64 = 1 << 53;

pub(super) struct Precision {
    wide: FxHashSet<Value>,
    decisive: FxHashSet<Value>,
}

impl Precision {
    pub fn of(graph: &Graph) -> Self {
        let mut found = Self { wide: FxHashSet::default(), decisive: FxHashSet::default() };
        for (id, node) in graph.nodes() {
            let ports = (0..node.types.len()).filter(|&port| node.types[port].dtype.is_integer());
            let wide: Vec<_> = ports.filter(|&port| found.gives_wide(node, port)).collect();
            found.wide.extend(wide.into_iter().map(|port| Value::new(id, port)));
        }
        for (id, node) in graph.nodes().rev() {
            let is_step = match node.op {
                Op::Unary(unary) => {
                    matches!(unary, Unary::Floor | Unary::Ceil | Unary::Round | Unary::Sign | Unary::IsInf)
                }
                Op::Binary(binary) => matches!(binary, Binary::FloorDiv | Binary::FloorMod | Binary::TruncMod),
                Op::Cast(dtype) => !dtype.is_float(),
                Op::Compare(_) | Op::Bucketize | Op::SearchSorted { .. } => true,
                _ => false,
            };
            // Sums come out a little differently in any case, so nothing before one is worth rounding.
            let sums =
                matches!(node.op, Op::MatMul { .. } | Op::Dense { .. } | Op::EmbeddingBag(_) | Op::Softmax { .. });
            if is_step || !sums && found.decisive.contains(&Value::new(id, 0)) {
                found.decisive.extend(&node.inputs);
            }
        }
        found
    }

    /// Whether an integer may be past 2^53, as a raw id may.
    pub fn is_wide(&self, value: Value) -> bool {
        self.wide.contains(&value)
    }

    /// Whether a float goes on to a step function, so that its last bit can matter.
    pub fn is_decisive(&self, value: Value) -> bool {
        self.decisive.contains(&value)
    }

    fn gives_wide(&self, node: &Node, port: usize) -> bool {
        let has_64_bits = matches!(node.types[port].dtype, DType::I64 | DType::U64);
        let wide = |operand: usize| self.is_wide(node.inputs[operand]);
        match &node.op {
            Op::Input(_) | Op::ParseExample(_) | Op::Bitcast(_) | Op::Text(Text::Parse(_)) => has_64_bits,
            Op::Const(constant) => holds_wide(constant),
            Op::Table(table) => table.shards.iter().any(|shard| holds_wide(&shard.values)),
            Op::Text(Text::Hash { buckets, .. }) | Op::Cross(Cross::Hashed { buckets, .. }) => {
                port == 0 && !(1..=EXACT).contains(buckets)
            }
            Op::Binary(Binary::FloorMod | Binary::TruncMod) => wide(1),
            Op::Binary(Binary::And) => wide(0) && wide(1),
            Op::Binary(Binary::ShiftLeft) => has_64_bits,
            Op::Binary(_) | Op::Select | Op::Concat(_) | Op::ScatterNd(_) => (0..node.inputs.len()).any(wide),
            Op::TableLookup => wide(0) || wide(2),
            Op::RaggedGather { ragged_rank } => port + 1 == node.types.len() && wide(*ragged_rank),
            Op::SparseFillEmptyRows => port == 1 && wide(1),
            Op::SparseToDense { .. } => wide(2),
            Op::Shape | Op::Where | Op::ArgReduce { .. } | Op::Bucketize | Op::SearchSorted { .. } | Op::OneHot(_) => {
                false
            }
            Op::Bincount { .. }
            | Op::SegmentIds
            | Op::SegmentCount
            | Op::TableSize
            | Op::SparseReshape
            | Op::Text(_) => false,
            _ => port == 0 && !node.inputs.is_empty() && wide(0),
        }
    }
}

fn holds_wide(constant: &Constant) -> bool {
    let values = || constant.uniform().map_or_else(|| constant.load(), Ok)?.to_f64s();
    matches!(constant.dtype(), DType::I64 | DType::U64)
        && values().map_or(true, |values| values.iter().any(|value| value.abs() >= EXACT as f64))
}
