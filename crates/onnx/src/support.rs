//! The one statement of what ONNX cannot express.

use tfport_ir::op::{Binary, Cross, NumberFormat, Pool, Text};
use tfport_ir::{Diagnostic, ErrorKind, Graph, Kind, Node, NodeId, Op, Phrase, Setting, Type, Value, phrase};
use tfport_passes::idioms::printed_integers;
use tfport_tensor::{Constant, DType};

use crate::Options;

const READ_ONLY: &str = "convert a signature that only reads, or evaluate this one with `tfport run`";
/// `StringConcat`, `StringSplit` and `RegexFullMatch` came with this opset.
pub const STRING_OPSET: u32 = 20;
/// Each string of an axis that is joined takes a few nodes.
const MOST_JOINED: usize = 64;
/// `BitCast` came with this one.
const BITCAST_OPSET: u32 = 26;
/// onnxruntime has no kernels for the random operators of later opsets.
const LAST_RANDOM_OPSET: u32 = 21;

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
            .with_help(phrase!("give its shape, such as {}", Setting::Shape.with([name, "?,128"])))
    });
    let others = graph.outputs().iter().filter(|(_, value)| !graph.ty(*value).is_tensor()).map(|(name, value)| {
        Diagnostic::new(format_args!("output `{name}` is {}, not a tensor", graph.ty(*value)))
            .with_help(phrase!("choose other outputs with {}", Setting::Outputs))
    });
    Diagnostic::all(unranked.chain(others))
}

fn cannot(what: &str) -> Diagnostic {
    Diagnostic::new(format_args!("ONNX cannot {what}"))
}

fn give_cut() -> Phrase {
    phrase!(
        "give {} to keep feature preprocessing out of the converted model; or have tfport's runtime do it in place, \
         with {} in onnxruntime and {} in Triton",
        Setting::Cut,
        Setting::OpsLibrary,
        Setting::TritonEngine.with(["ensemble"])
    )
}

fn needs_cut(what: &str) -> Option<Diagnostic> {
    Some(cannot(what).with_kind(ErrorKind::NeedsCut).with_help(give_cut()))
}

fn writes_state(what: &str) -> Option<Diagnostic> {
    Some(cannot(what).with_help(READ_ONLY))
}

fn too_wide(what: &str, dtype: DType) -> Option<Diagnostic> {
    let problem = Diagnostic::new(format_args!("onnxruntime cannot compute {what} in {dtype}"));
    Some(problem.with_help("cast the operand to float32 in the model"))
}

fn before_string_opset(what: &str, options: &Options) -> Option<Diagnostic> {
    before_opset(STRING_OPSET, what, options)
}

fn before_opset(needed: u32, what: &str, options: &Options) -> Option<Diagnostic> {
    let problem = needs_cut(&format!("{what} in opset {}", options.opset)).filter(|_| options.opset < needed)?;
    Some(problem.with_help(phrase!("give {} {}, or {}", Setting::Opset, needed, give_cut())))
}

fn problem(graph: &Graph, node: &Node, options: &Options) -> Option<Diagnostic> {
    let operand = |index: usize| graph.ty(node.inputs[index]);
    let is_table = |ty: &Type| matches!(ty.kind, Kind::Table(_));
    match &node.op {
        Op::Const(constant) => not_utf8(constant),
        Op::Table(table) => table.shards.iter().find_map(|shard| not_utf8(&shard.values)),
        Op::Text(text) => text_problem(text, graph, node, options),
        Op::Bitcast(to) if to.is_float() || operand(0).dtype.is_float() => {
            before_opset(BITCAST_OPSET, "reinterpret the bits of a float", options)
        }
        Op::ParseExample(_) => needs_cut("parse a tf.Example"),
        Op::Cross(Cross::Joined(_)) => before_string_opset("join strings", options),
        Op::Cross(Cross::Hashed { .. }) if node.inputs.iter().any(|&input| is_free_text(graph, input)) => {
            needs_cut("hash a string")
        }

        Op::Conv { .. } | Op::ConvTranspose { .. } if operand(0).dtype == DType::F64 => {
            too_wide("a convolution", DType::F64)
        }
        Op::Pool { pool: Pool::Average, .. } if operand(0).dtype == DType::F64 => {
            too_wide("an average pool", DType::F64)
        }
        Op::Pool { .. } if matches!(operand(0).dtype, DType::I64 | DType::U64) => too_wide("a pool", operand(0).dtype),
        Op::Binary(Binary::Div | Binary::FloorDiv | Binary::FloorMod | Binary::TruncMod)
            if has_integer_zero(&graph.node(node.inputs[1].node).op) =>
        {
            Some(
                Diagnostic::new("ONNX cannot load a division by the integer 0")
                    .with_help("mend the divisor, on which TensorFlow fails too"),
            )
        }
        Op::Random { .. } if options.opset > LAST_RANDOM_OPSET => Some(
            Diagnostic::new(format_args!("onnxruntime cannot draw random numbers in opset {}", options.opset))
                .with_help(phrase!("give {} {}", Setting::Opset, LAST_RANDOM_OPSET)),
        ),
        Op::TableInsert | Op::TableRemove => writes_state("write to a table"),
        Op::Commit(_) => writes_state("keep state from one run to the next"),
        Op::Case(_) if node.types.iter().any(is_table) => writes_state("choose between tables"),
        Op::While { body, .. } => {
            let mut carried = body.inputs().iter().zip(body.outputs());
            let changes = carried.any(|((_, input), (_, output))| input != output && is_table(body.ty(*input)));
            writes_state("change a table in a loop").filter(|_| changes)
        }
        Op::Input(_) | Op::Random { .. } | Op::State(_) | Op::Assert(_) | Op::Keep | Op::Case(_) => None,
        Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Cast(_) | Op::Bitcast(_) => None,
        Op::Shape | Op::Reshape | Op::Unsqueeze(_) | Op::Squeeze(_) | Op::Transpose(_) | Op::Broadcast => None,
        Op::Tile | Op::Concat(_) | Op::Slice { .. } | Op::Pad | Op::Range => None,
        Op::Gather { .. } | Op::GatherNd | Op::ScatterNd(_) | Op::Where | Op::OneHot(_) | Op::Partition(_) => None,
        Op::Stitch | Op::Unique | Op::SearchSorted { .. } | Op::Bucketize | Op::TopK | Op::NonMaxSuppression => None,
        Op::Reduce { .. } | Op::ArgReduce { .. } | Op::Cumulative { .. } | Op::Softmax { .. } => None,
        Op::MatMul { .. } | Op::Dense { .. } | Op::LayerNorm { .. } | Op::Fourier { .. } | Op::Forest(_) => None,
        Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Pool { .. } | Op::Recur { .. } => None,
        Op::Segment(_) | Op::SegmentCount | Op::SegmentIds | Op::EmbeddingBag(_) | Op::Bincount { .. } => None,
        Op::RaggedGather { .. } | Op::RaggedRange | Op::RaggedToDense | Op::Cross(_) => None,
        Op::SparseToDense { .. } | Op::SparseReshape | Op::SparseFillEmptyRows => None,
        Op::TableLookup | Op::TableSize | Op::ListReserve(_) | Op::ListFromTensor | Op::ListGet => None,
        Op::ListSet { .. } | Op::ListResize | Op::ListLength | Op::ListStack | Op::ListConcat => None,
    }
}

/// ONNX cannot get at the bytes of a string, but it can work out the digits of an integer.
fn is_free_text(graph: &Graph, value: Value) -> bool {
    graph.ty(value).dtype == DType::String && printed_integers(graph, value).is_none()
}

fn text_problem(text: &Text, graph: &Graph, node: &Node, options: &Options) -> Option<Diagnostic> {
    let dtype = graph.ty(node.inputs[0]).dtype;
    let operands = node.inputs.len();
    let last_size = graph.ty(node.inputs[0]).shape.as_ref().and_then(|dims| dims.last()?.size());
    match text {
        Text::Format(format) if *format == NumberFormat::default() && !dtype.is_float() => None,
        Text::Format(_) => needs_cut("format numbers as TensorFlow does"),
        Text::ChangeCase { utf8: false, .. } => None,
        Text::Parse(_) => {
            before_string_opset("tell a number from other text", options).filter(|_| !options.unchecked_ids)
        }
        Text::Join(_) => before_string_opset("join strings", options).filter(|_| operands > 1),
        Text::RegexFullMatch(_) => before_string_opset("match a regular expression", options),
        Text::Hash { .. } => needs_cut("hash a string").filter(|_| is_free_text(graph, node.inputs[0])),
        Text::ReduceJoin(_) if matches!(last_size, Some(1..=MOST_JOINED)) => {
            before_string_opset("join strings", options)
        }
        Text::ReduceJoin(_) => needs_cut("join strings along an axis of open size"),
        // A byte beyond ASCII could split a character, and ONNX's strings are text.
        Text::Split { separator, max_splits }
            if separator.is_ascii() && (!separator.is_empty() || max_splits.is_none()) =>
        {
            before_string_opset("split strings", options)
        }
        Text::SplitAny { delimiters, .. } if delimiters.is_ascii() && !delimiters.is_empty() => {
            before_string_opset("split strings", options)
        }
        Text::Split { .. } | Text::SplitAny { .. } => needs_cut("split strings as TensorFlow does"),
        Text::ChangeCase { utf8: true, .. } => needs_cut("change the case of letters beyond ASCII"),
        Text::Substring { .. } => needs_cut("take part of a string"),
        Text::NGrams(_) => needs_cut("make n-grams"),
        Text::Decode { .. } | Text::Encode(_) => needs_cut("convert between strings and code points"),
        Text::Bytes(_) => needs_cut("read the bytes of strings"),
        Text::ProtoField(_) => needs_cut("parse a protocol buffer"),
        Text::Fields(_) => needs_cut("read lines of CSV"),
        Text::Normalize(_) | Text::OffsetMap(_) => needs_cut("normalise text"),
        Text::Tokenize(_) => needs_cut("tokenize text"),
        Text::Order => needs_cut("sort strings"),
        Text::Strip => needs_cut("strip a string"),
        Text::Length { .. } => needs_cut("measure a string"),
        Text::RegexReplace { .. } => needs_cut("replace a regular expression"),
    }
}

/// A table's keys may hold any bytes, since they are only compared.
fn has_integer_zero(op: &Op) -> bool {
    let Op::Const(constant) = op else { return false };
    let numbers = || constant.load().and_then(|tensor| tensor.to_f64s());
    constant.dtype().is_integer() && numbers().is_ok_and(|numbers| numbers.contains(&0.0))
}

fn not_utf8(constant: &Constant) -> Option<Diagnostic> {
    let tensor = constant.uniform().filter(|_| constant.dtype() == DType::String);
    let tensor = tensor.or_else(|| (constant.dtype() == DType::String).then(|| constant.load().ok())?)?;
    let index = tensor.as_strings().ok()?.iter().position(|string| str::from_utf8(string).is_err())?;
    needs_cut(&format!("hold the string {}, which is not UTF-8", tensor.describe_element(index)))
}
