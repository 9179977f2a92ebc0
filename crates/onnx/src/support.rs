//! The one statement of what ONNX cannot express.

use tfport_ir::op::{Cross, NumberFormat, Pool, Text};
use tfport_ir::{Diagnostic, Graph, Kind, Node, NodeId, Op, Type};
use tfport_tensor::{Constant, DType};

use crate::Options;

const CUT: &str = "give --cut to keep feature preprocessing out of the converted model";
const READ_ONLY: &str = "convert a signature that only reads, or evaluate this one with `tfport run`";
/// `StringConcat` and `RegexFullMatch` came with this opset.
const STRING_OPSET: u32 = 20;

/// The nodes that [`crate::emit`] refuses, and why. A problem inside a branch or a loop is given for that node.
/// What only an assertion needs is no problem if the options drop the assertions.
pub fn unsupported(graph: &Graph, options: &Options) -> Vec<(NodeId, Diagnostic)> {
    let effects = graph.effects().filter(|&id| !options.unchecked_ids || matches!(graph.node(id).op, Op::Commit(_)));
    let needed = graph.ancestors(graph.outputs().iter().map(|(_, value)| value.node).chain(effects));
    let problems = |node: &Node| {
        let own = problem(graph, node, options).map(|problem| problem.at(&node.origin));
        let inner = node.op.bodies().into_iter().flat_map(|body| unsupported(body, options));
        Diagnostic::all(own.into_iter().chain(inner.map(|(_, problem)| problem)))
    };
    graph.nodes().filter(|(id, _)| needed[id.index()]).filter_map(|(id, node)| Some((id, problems(node)?))).collect()
}

/// What is wrong with the inputs and outputs themselves.
pub fn unsupported_ports(graph: &Graph) -> Option<Diagnostic> {
    let unranked = graph.inputs().iter().filter(|(_, value)| graph.ty(*value).shape.is_none()).map(|(name, _)| {
        Diagnostic::new(format_args!("ONNX needs the rank of input `{name}`, which the model does not state"))
            .with_help(format_args!("give its shape, such as --shape {name}=?,128"))
    });
    let others = graph.outputs().iter().filter(|(_, value)| !graph.ty(*value).is_tensor()).map(|(name, value)| {
        Diagnostic::new(format_args!("output `{name}` is {}, not a tensor", graph.ty(*value)))
            .with_help("choose other outputs with --outputs")
    });
    Diagnostic::all(unranked.chain(others))
}

fn refusal(what: &str, help: &str) -> Option<Diagnostic> {
    Some(Diagnostic::new(format_args!("ONNX cannot {what}")).with_help(help))
}

fn too_wide(what: &str, dtype: DType) -> Option<Diagnostic> {
    let problem = Diagnostic::new(format_args!("onnxruntime cannot compute {what} in {dtype}"));
    Some(problem.with_help("cast the operand to float32 in the model"))
}

fn before_string_opset(what: &str, options: &Options) -> Option<Diagnostic> {
    let help = format!("give --opset {STRING_OPSET}, or {CUT}");
    refusal(&format!("{what} in opset {}", options.opset), &help).filter(|_| options.opset < STRING_OPSET)
}

fn problem(graph: &Graph, node: &Node, options: &Options) -> Option<Diagnostic> {
    let operand = |index: usize| graph.ty(node.inputs[index]);
    let is_table = |ty: &Type| matches!(ty.kind, Kind::Table(_));
    match &node.op {
        Op::Const(constant) => not_utf8(constant),
        Op::Table(table) => table.shards.iter().find_map(|shard| not_utf8(&shard.values)),
        Op::Bitcast(to) if to.is_float() || operand(0).dtype.is_float() => {
            refusal("reinterpret the bits of a float", CUT)
        }
        Op::Text(text) => text_problem(text, operand(0).dtype, node.inputs.len(), options),
        Op::ParseExample(_) => refusal("parse a tf.Example", CUT),
        Op::Cross(Cross::Joined(_)) => before_string_opset("join strings", options),
        Op::Cross(Cross::Hashed { .. })
            if (0..node.inputs.len()).any(|index| operand(index).dtype == DType::String) =>
        {
            refusal("hash a string", CUT)
        }

        Op::Conv { .. } | Op::ConvTranspose { .. } if operand(0).dtype == DType::F64 => {
            too_wide("a convolution", DType::F64)
        }
        Op::Pool { pool: Pool::Average, .. } if operand(0).dtype == DType::F64 => {
            too_wide("an average pool", DType::F64)
        }
        Op::Pool { .. } if matches!(operand(0).dtype, DType::I64 | DType::U64) => too_wide("a pool", operand(0).dtype),
        Op::TableInsert | Op::TableRemove => refusal("write to a table", READ_ONLY),
        Op::Commit(_) => refusal("keep state from one run to the next", READ_ONLY),
        Op::Case(_) if node.types.iter().any(is_table) => refusal("choose between tables", READ_ONLY),
        Op::While { body, .. } => {
            let mut carried = body.inputs().iter().zip(body.outputs());
            let changes = carried.any(|((_, input), (_, output))| input != output && is_table(body.ty(*input)));
            refusal("change a table in a loop", READ_ONLY).filter(|_| changes)
        }
        Op::Input(_) | Op::Random { .. } | Op::State(_) | Op::Assert(_) | Op::Keep | Op::Case(_) => None,
        Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Cast(_) | Op::Bitcast(_) => None,
        Op::Shape | Op::Reshape | Op::Unsqueeze(_) | Op::Squeeze(_) | Op::Transpose(_) | Op::Broadcast => None,
        Op::Tile | Op::Concat(_) | Op::Slice { .. } | Op::Pad | Op::Range => None,
        Op::Gather { .. } | Op::GatherNd | Op::ScatterNd(_) | Op::Where | Op::OneHot(_) | Op::Partition(_) => None,
        Op::Stitch | Op::Unique | Op::SearchSorted { .. } | Op::Bucketize | Op::TopK | Op::NonMaxSuppression => None,
        Op::Reduce { .. } | Op::ArgReduce { .. } | Op::Cumulative { .. } | Op::Softmax { .. } => None,
        Op::MatMul { .. } | Op::Dense { .. } | Op::LayerNorm { .. } | Op::Fourier { .. } => None,
        Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Pool { .. } => None,
        Op::Segment(_) | Op::SegmentCount | Op::SegmentIds | Op::EmbeddingBag(_) | Op::Bincount { .. } => None,
        Op::RaggedGather { .. } | Op::RaggedRange | Op::RaggedToDense | Op::Cross(_) => None,
        Op::SparseToDense { .. } | Op::SparseReshape | Op::SparseFillEmptyRows => None,
        Op::TableLookup | Op::TableSize | Op::ListReserve(_) | Op::ListFromTensor | Op::ListGet => None,
        Op::ListSet { .. } | Op::ListResize | Op::ListLength | Op::ListStack | Op::ListConcat => None,
    }
}

fn text_problem(text: &Text, dtype: DType, operands: usize, options: &Options) -> Option<Diagnostic> {
    match text {
        Text::Format(format) if *format == NumberFormat::default() && !dtype.is_float() => None,
        Text::Format(_) => refusal("format numbers as TensorFlow does", CUT),
        Text::ChangeCase { utf8: false, .. } => None,
        Text::Parse(_) => {
            before_string_opset("tell a number from other text", options).filter(|_| !options.unchecked_ids)
        }
        Text::Join(_) => before_string_opset("join strings", options).filter(|_| operands > 1),
        Text::RegexFullMatch(_) => before_string_opset("match a regular expression", options),
        Text::Hash { .. } => refusal("hash a string", CUT),
        Text::ReduceJoin(_) => refusal("join strings along an axis", CUT),
        Text::Split { .. } | Text::SplitAny { .. } => refusal("split strings as TensorFlow does", CUT),
        Text::ChangeCase { utf8: true, .. } => refusal("change the case of letters beyond ASCII", CUT),
        Text::Substring { .. } => refusal("take part of a string", CUT),
        Text::NGrams(_) => refusal("make n-grams", CUT),
        Text::Decode { .. } | Text::Encode(_) => refusal("convert between strings and code points", CUT),
        Text::Bytes(_) => refusal("read the bytes of strings", CUT),
        Text::Order => refusal("sort strings", CUT),
        Text::Strip => refusal("strip a string", CUT),
        Text::Length { .. } => refusal("measure a string", CUT),
        Text::RegexReplace { .. } => refusal("replace a regular expression", CUT),
    }
}

/// A table's keys may hold any bytes, since they are only compared.
fn not_utf8(constant: &Constant) -> Option<Diagnostic> {
    let tensor = constant.uniform().filter(|_| constant.dtype() == DType::String);
    let tensor = tensor.or_else(|| (constant.dtype() == DType::String).then(|| constant.load().ok())?)?;
    let index = tensor.as_strings().ok()?.iter().position(|string| str::from_utf8(string).is_err())?;
    refusal(&format!("hold the string {}, which is not UTF-8", tensor.describe_element(index)), CUT)
}
