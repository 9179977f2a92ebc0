//! Finds the two vectors of a score that Vespa can retrieve documents by.

use tfport_ir::matcher::Matcher;
use tfport_ir::op::{Binary, Compare, Reduce, Unary};
use tfport_ir::{Graph, Op, Value};

/// The sides of a score that rises with their dot product, or with their cosine.
pub(super) struct Towers {
    pub query: Value,
    pub document: Value,
    /// Vespa's name for the distance by which the best document is the nearest.
    pub metric: &'static str,
}

impl Towers {
    /// `is_of_query` and `is_of_document` say what depends on one side alone.
    pub fn of(
        graph: &Graph,
        score: Value,
        is_of_query: &dyn Fn(Value) -> bool,
        is_of_document: &dyn Fn(Value) -> bool,
    ) -> Option<Self> {
        let score = before_rising_steps(graph, score);
        let cosine = cosine_of(graph, score);
        let [a, b] = cosine.or_else(|| factors_of(graph, score))?;
        let (query, document) = if is_of_query(a) { (a, b) } else { (b, a) };
        let metric = match [query, document].map(|side| has_unit_length(graph, side)) {
            [true, true] => "prenormalized-angular",
            [_, is_unit] if is_unit || cosine.is_some() => "angular",
            _ => "dotproduct",
        };
        (is_of_query(query) && is_of_document(document)).then_some(Self { query, document, metric })
    }
}

/// `x` before the steps that keep the order of all scores.
#[expect(clippy::wildcard_enum_match_arm, reason = "any other step ends the search")]
fn before_rising_steps(graph: &Graph, x: Value) -> Value {
    let x = graph.unshaped(x);
    let node = graph.producer(x);
    let number = |operand: usize| graph.number_of(node.inputs[operand]).filter(|number| number.is_finite());
    let earlier = match node.op {
        Op::Unary(Unary::Sigmoid | Unary::Tanh | Unary::Exp | Unary::Softplus) => 0,
        Op::Binary(Binary::Add | Binary::Sub) if number(1).is_some() => 0,
        Op::Binary(Binary::Add) if number(0).is_some() => 1,
        Op::Binary(Binary::Mul | Binary::Div) if number(1) > Some(0.0) => 0,
        Op::Binary(Binary::Mul) if number(0) > Some(0.0) => 1,
        _ => return x,
    };
    before_rising_steps(graph, node.inputs[earlier])
}

/// The two vectors, if `x` is the one number that is their dot product.
#[expect(clippy::wildcard_enum_match_arm, reason = "only these are known to be a dot product")]
fn factors_of(graph: &Graph, x: Value) -> Option<[Value; 2]> {
    let node = graph.producer(graph.unshaped(x));
    let (factors, cells) = match node.op {
        Op::MatMul { .. } => ([node.inputs[0], node.inputs[1]], node.inputs[0]),
        Op::Reduce { reduce: Reduce::Sum, .. } => {
            (graph.sides_of(graph.unshaped(node.inputs[0]), Binary::Mul).ok()?, node.inputs[0])
        }
        _ => return None,
    };
    let length = graph.ty(cells).count().filter(|&length| length > 1 && graph.ty(x).count() == Some(1))?;
    let vectors = factors.map(|factor| vector_behind(graph, factor));
    let is_vector = |x: &Value| {
        graph.ty(*x).sizes().is_some_and(|sizes| sizes.contains(&length)) && graph.ty(*x).count() == Some(length)
    };
    vectors.iter().all(is_vector).then_some(vectors)
}

/// `x` before the steps that only add, drop or move axes of size 1.
fn vector_behind(graph: &Graph, x: Value) -> Value {
    let node = graph.producer(x);
    let is_vector =
        |x: Value| graph.ty(x).sizes().is_some_and(|sizes| sizes.iter().filter(|&&size| size != 1).count() <= 1);
    let keeps_cells = node.op.only_reshapes() || matches!(node.op, Op::Transpose(_));
    if keeps_cells && is_vector(node.inputs[0]) { vector_behind(graph, node.inputs[0]) } else { x }
}

/// `x` before it was kept away from 0.
fn unguarded(graph: &Graph, x: Value) -> Value {
    let x = graph.unshaped(x);
    let is_tiny = |bound: Value| graph.number_of(bound).is_some_and(|bound| (0.0..=1e-6).contains(&bound));
    let guarded = |binary| {
        graph.either_way(x, binary, |inner, bound| if is_tiny(bound) { Ok(inner) } else { Err("no guard".into()) })
    };
    guarded(Binary::Max).or_else(|_| guarded(Binary::Add)).unwrap_or(x)
}

/// The vector, if `x` is this `root` of the sum of its squares.
fn length_of(graph: &Graph, x: Value, root: Unary) -> Option<Value> {
    let x = unguarded(graph, x);
    let squares_under = |x: Value| Some(unguarded(graph, graph.operand_of(x, root).ok()?));
    // `tf.norm` answers 0 without the root, which has no gradient there.
    let apart_from_zero = || {
        let [is_zero, _, otherwise] = graph.operands(x, &Op::Select).ok()?;
        let [tested, zero] = graph.operands(is_zero, &Op::Compare(Compare::Equal)).ok()?;
        squares_under(otherwise).filter(|&squares| squares == tested && graph.number_of(zero) == Some(0.0))
    };
    let squares = squares_under(x).or_else(apart_from_zero)?;
    let [a, b] = factors_of(graph, squares)?;
    (a == b).then_some(a)
}

fn has_unit_length(graph: &Graph, x: Value) -> bool {
    let scales =
        |vector: Value, length: Value, root| length_of(graph, length, root) == Some(vector_behind(graph, vector));
    graph.sides_of(x, Binary::Div).is_ok_and(|[vector, length]| scales(vector, length, Unary::Sqrt))
        || graph.sides_of(x, Binary::Mul).is_ok_and(|[a, b]| scales(a, b, Unary::Rsqrt) || scales(b, a, Unary::Rsqrt))
}

/// The two vectors, if `x` is their dot product over the product of their lengths.
fn cosine_of(graph: &Graph, x: Value) -> Option<[Value; 2]> {
    let [product, lengths] = graph.sides_of(x, Binary::Div).ok()?;
    let [a, b] = factors_of(graph, product)?;
    let measured =
        graph.sides_of(unguarded(graph, lengths), Binary::Mul).ok()?.map(|x| length_of(graph, x, Unary::Sqrt));
    (measured == [Some(a), Some(b)] || measured == [Some(b), Some(a)]).then_some([a, b])
}
