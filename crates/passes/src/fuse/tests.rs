use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};

use tfport_ir::op::{Combiner, Padding, Reduce, Unary, Window};
use tfport_ir::{Dim, Type, Value};
use tfport_runtime::{Folder, Limits, Plan, Session};
use tfport_tensor::{DType, Tensor};

use super::*;

fn random(shape: &[usize]) -> Tensor {
    let mut random = fastrand::Rng::with_seed(shape.iter().sum::<usize>() as u64);
    Tensor::new(shape, (0..shape.iter().product()).map(|_: usize| 4.0 * random.f32() - 2.0).collect()).unwrap()
}

/// Checks which primitives are left of a function of a `[batch, 4, 4, 3]` input, and that its answers stay.
#[track_caller]
fn check(expected: &str, build: impl FnOnce(&mut Builder, Value) -> Result<Value>) {
    let folder = folder();
    let mut b = Builder::new(folder.clone());
    let x = b.input("x", Type::tensor(DType::F32, [Dim::fresh(), 4.into(), 4.into(), 3.into()]));
    let y = build(&mut b, x).unwrap();
    let plain = b.finish(vec![("y".into(), y)]);
    let fused = fuse_for_runtime(&plain, &folder).unwrap();
    let computed = fused.nodes().filter(|(_, node)| !node.inputs.is_empty());
    assert_eq!(computed.map(|(_, node)| node.op.name()).collect::<Vec<_>>().join(" "), expected);
    let [want, got] = [plain, fused].map(|graph| {
        Session::new(Plan::new(&graph, Limits::default()).unwrap().into())
            .run(&[random(&[2, 4, 4, 3])])
            .unwrap()
            .remove(0)
    });
    assert_eq!(want.shape(), got.shape());
    assert!(want.to_f64s().unwrap().iter().zip(got.to_f64s().unwrap()).all(|(a, b)| (a - b).abs() < 1e-4));
}

fn with_weights(b: &mut Builder, x: Value, binary: Binary, shape: &[usize]) -> Result<Value> {
    let constant = b.constant(random(shape));
    b.binary(binary, x, constant)
}

fn product(b: &mut Builder, x: Value) -> Result<Value> {
    let (flat, weights) = (b.reshape_to(x, &[-1, 3])?, b.constant(random(&[3, 5])));
    let (flat, batch, rest) = (b.matmul(flat, weights)?, b.size(x, 0)?, b.int_vector(&[4, 4, 5]));
    b.reshape_from(flat, &[batch, rest])
}

fn gelu(b: &mut Builder, x: Value, divisor: f64) -> Result<Value> {
    let (half, argument) = (b.with_number(Binary::Mul, x, 0.5)?, b.with_number(Binary::Div, x, divisor)?);
    let erf = b.unary(Unary::Erf, argument)?;
    let gate = b.with_number(Binary::Add, erf, 1)?;
    b.mul(half, gate)
}

#[test]
fn a_dense_layer_takes_its_reshapes_bias_and_activation() {
    check("Dense", |b, x| {
        let y = product(b, x)?;
        let y = with_weights(b, y, Binary::Add, &[5])?;
        gelu(b, y, SQRT_2)
    });
}

#[test]
fn a_term_that_is_not_per_channel_and_a_shared_product_stay_apart() {
    check("Dense Add", |b, x| product(b, x).and_then(|y| with_weights(b, y, Binary::Add, &[4, 1])));
    check("Dense Relu Add", |b, x| {
        let y = product(b, x)?;
        let positive = b.unary(Unary::Relu, y)?;
        b.add(y, positive)
    });
}

#[test]
fn a_convolution_takes_its_padding_batch_norm_and_activation() {
    check("Conv", |b, x| {
        let operands = [x, b.constant(Tensor::new(&[4, 2], vec![0i64, 0, 1, 0, 2, 1, 0, 0])?), b.zero(DType::F32)?];
        let operands = [b.emit(Op::Pad, &operands)?, b.constant(random(&[2, 3, 3, 6]))];
        let window = Window { strides: vec![2, 1], dilations: vec![1, 1], padding: Padding::Explicit(vec![[0, 1]; 2]) };
        let y = b.emit(Op::Conv { window, groups: 1, activation: None }, &operands)?;
        let y =
            [Binary::Sub, Binary::Mul, Binary::Add].into_iter().try_fold(y, |y, op| with_weights(b, y, op, &[1, 6]))?;
        b.unary(Unary::Relu6, y)
    });
}

#[test]
fn each_spelling_of_gelu_is_found_and_a_look_alike_is_not() {
    check("Mul Gelu", |b, x| b.mul(x, x).and_then(|x| gelu(b, x, SQRT_2)));
    check("Mul Div Erf Add Mul", |b, x| gelu(b, x, 1.41));
    check("Gelu", |b, x| {
        let argument = b.with_number(Binary::Mul, x, -FRAC_1_SQRT_2)?;
        let gate = b.unary(Unary::Erfc, argument)?;
        let half = b.with_number(Binary::Mul, gate, 0.5)?;
        b.mul(x, half)
    });
    check("GeluTanh", |b, x| {
        let cube = b.with_number(Binary::Pow, x, 3)?;
        let sum = b.with_number(Binary::Mul, cube, 0.044715).and_then(|term| b.add(x, term))?;
        let tanh = b.with_number(Binary::Mul, sum, 0.797_884_6).and_then(|argument| b.unary(Unary::Tanh, argument))?;
        let gated = b.with_number(Binary::Add, tanh, 1).and_then(|gate| b.mul(gate, x))?;
        b.with_number(Binary::Div, gated, 2)
    });
}

/// The mean, the centred values, and the variance plus epsilon.
fn moments(b: &mut Builder, x: Value, axis: usize) -> Result<[Value; 3]> {
    let mean = b.reduce(Reduce::Mean, x, &[axis], true)?;
    let centred = b.sub(x, mean)?;
    let variance = b.mul(centred, centred).and_then(|square| b.reduce(Reduce::Mean, square, &[axis], true))?;
    Ok([mean, centred, b.with_number(Binary::Add, variance, 1e-3)?])
}

#[test]
fn layer_norm_is_found_on_the_last_axis_only() {
    let textbook = |axis| {
        move |b: &mut Builder, x| {
            let [_, centred, variance] = moments(b, x, axis)?;
            let y = b.unary(Unary::Sqrt, variance).and_then(|deviation| b.div(centred, deviation))?;
            [Binary::Mul, Binary::Add].into_iter().try_fold(y, |y, op| with_weights(b, y, op, &[3]))
        }
    };
    check("LayerNorm", textbook(3));
    check("Reduce Sub Mul Reduce Add Sqrt Div Mul Add", textbook(2));
    check("LayerNorm", |b, x| {
        let [mean, _, variance] = moments(b, x, 3)?;
        let factor = b.unary(Unary::Rsqrt, variance).and_then(|r| with_weights(b, r, Binary::Mul, &[3]))?;
        let (scaled, shift, offset) = (b.mul(x, factor)?, b.mul(mean, factor)?, b.constant(random(&[1, 3])));
        let shift = b.sub(offset, shift)?;
        b.add(scaled, shift)
    });
}

#[test]
fn a_corrected_variance_and_a_shifted_softmax_are_seen_through() {
    check("LayerNorm Softmax", |b, x| {
        let mean = |b: &mut Builder, x| b.reduce(Reduce::Mean, x, &[3], true);
        let centred = mean(b, x).and_then(|mean| b.sub(x, mean))?;
        let (squares, residue) = (b.mul(centred, centred)?, mean(b, centred)?);
        let (variance, correction) = (mean(b, squares)?, b.mul(residue, residue)?);
        let variance = b.sub(variance, correction).and_then(|variance| b.with_number(Binary::Max, variance, 0))?;
        let inverse = b.with_number(Binary::Add, variance, 1e-3).and_then(|sum| b.unary(Unary::Rsqrt, sum))?;
        let shifted = b.mul(centred, inverse).and_then(|y| b.with_number(Binary::Add, y, 1e-9))?;
        b.emit(Op::Softmax { log: false }, &[shifted])
    });
}

#[test]
fn a_dense_layer_reads_one_triangle_of_the_pairwise_products() {
    check("Reshape MatMul Reshape Gather Concat Reduce Abs Less Case", |b, x| {
        let other = b.reshape_to(x, &[-1, 12])?;
        let pairs = b.emit(Op::MatMul { transpose_a: false, transpose_b: true }, &[x, x])?;
        let parts = [other, b.reshape_to(pairs, &[-1, 16])?, other];
        let (joined, weights) = (b.concat(&parts, 1)?, b.constant(random(&[40, 2])));
        b.matmul(joined, weights)
    });
}

#[test]
fn a_field_keeps_the_axis_that_it_is_stacked_on() {
    check("Abs Cast Gather Gather", |b, x| {
        let (ids, table) = (b.unary(Unary::Abs, x)?, b.constant(random(&[3, 5])));
        let (ids, field) = (b.cast(ids, DType::I64)?, b.int(2));
        let embedded = b.gather(ids, field, 1).and_then(|column| b.gather(table, column, 0))?;
        b.unsqueeze(embedded, 1)
    });
}

/// Rows of a table that `x` chooses, `[batch, 4, 4, 3]`, and the first of each four, tiled to the same shape.
fn history_and_candidate(b: &mut Builder, x: Value, table: Tensor) -> Result<[Value; 2]> {
    let largest = b.unary(Unary::Abs, x).and_then(|sizes| b.reduce(Reduce::Max, sizes, &[3], false))?;
    let (ids, table) = (b.cast(largest, DType::I64)?, b.constant(table));
    let history = b.gather(table, ids, 0)?;
    let first_ids = b.slice_at(ids, 2, 0, 1)?;
    let (candidate, repeats) = (b.gather(table, first_ids, 0)?, b.int_vector(&[1, 1, 4, 1]));
    Ok([history, b.emit(Op::Tile, &[candidate, repeats])?])
}

fn interest(table: Tensor) -> impl FnOnce(&mut Builder, Value) -> Result<Value> {
    move |b, x| {
        let [history, candidate] = history_and_candidate(b, x, table)?;
        let parts = [history, candidate, b.sub(history, candidate)?, b.mul(history, candidate)?];
        let (joined, weights) = (b.concat(&parts, 3)?, b.constant(random(&[12, 5])));
        b.emit(Op::Dense { activation: Some(Unary::Relu) }, &[joined, weights])
    }
}

#[test]
fn a_repeated_part_is_multiplied_once_and_a_difference_goes_into_the_weights() {
    check("Abs Reduce Cast Gather Slice Gather Mul Concat Dense Dense Add Relu", interest(random(&[3, 3])));
}

#[test]
fn a_difference_stays_if_its_table_has_an_infinity() {
    let with_unused_row = [random(&[3, 3]), Tensor::new(&[1, 3], vec![f32::INFINITY; 3]).unwrap()];
    check(
        "Abs Reduce Cast Gather Slice Gather Sub Mul Concat Dense Dense Add Relu",
        interest(Tensor::concat_rows(&with_unused_row).unwrap()),
    );
}

fn folder() -> Arc<dyn Fold> {
    Arc::new(Folder::new(Limits::default()))
}

fn count(graph: &Graph, is_counted: impl Fn(&Op) -> bool) -> usize {
    graph.nodes().filter(|(_, node)| is_counted(&node.op)).count()
}

/// Checks that both graphs fail or give the same answers, and says whether they answered.
#[track_caller]
fn agree(graphs: [&Graph; 2], feed: &[Tensor]) -> bool {
    let [want, got] = graphs.map(|graph| Session::new(Plan::new(graph, Limits::default()).unwrap().into()).run(feed));
    assert_eq!(want.is_ok(), got.is_ok(), "{feed:?}: {want:?} and {got:?}");
    for (want, got) in want.iter().flatten().zip(got.iter().flatten()) {
        assert_eq!(want.shape(), got.shape());
        let (want, got) = (want.to_f64s().unwrap(), got.to_f64s().unwrap());
        assert!(want.iter().zip(&got).all(|(a, b)| (a - b).abs() < 1e-4), "{feed:?}: {want:?} and {got:?}");
    }
    want.is_ok()
}

#[test]
fn layers_are_computed_only_for_the_position_that_is_read_and_fail_as_they_did() -> Result<()> {
    let mut b = Builder::new(folder());
    let x = b.input("x", Type::tensor(DType::F32, [Dim::fresh(), Dim::fresh(), 3.into()]));
    let term = b.input("term", Type::tensor(DType::F32, [Dim::fresh(), 5.into()]));
    let position = b.input("position", Type::tensor(DType::I64, [] as [Dim; 0]));
    let weights = b.constant(random(&[3, 5]));
    let hidden = b.emit(Op::Dense { activation: None }, &[x, weights])?;
    let sum = b.add(hidden, term)?;
    let gated = b.unary(Unary::Tanh, sum).and_then(|gate| b.mul(gate, sum))?;
    let outputs = vec![("y".into(), b.gather(gated, position, 1)?), ("sizes".into(), b.shape(gated)?)];
    let plain = b.finish(outputs);

    let fused = fuse_for_runtime(&plain, &folder())?;
    let (_, dense) = fused.nodes().find(|(_, node)| is_dense(&node.op)).unwrap();
    assert!(count(&fused, is_dense) == 1 && matches!(fused.producer(dense.inputs[0]).op, Op::Slice { axis: 1, .. }));
    let mut answered = 0;
    for (batch, length, terms, position) in itertools::iproduct!([0, 2], 0..4, 0..4, -1..4i64) {
        let feed = [random(&[batch, length, 3]), random(&[terms, 5]), Tensor::scalar(position)];
        answered += usize::from(agree([&plain, &fused], &feed));
    }
    // Ten pairs of lengths broadcast. They have 16 positions in all, but an empty batch takes any.
    assert_eq!(answered, 16 + 10 * 5);
    Ok(())
}

/// Indices and ids of a sparse matrix of 3 rows, in any order. A few are out of range.
fn sparse_ids(random: &mut fastrand::Rng) -> [Tensor; 2] {
    let entries = random.usize(..5);
    let mut below = |end: i64| if random.u8(..20) == 0 { [-1, end][random.usize(..2)] } else { random.i64(0..end) };
    let indices = (0..entries).flat_map(|_| [below(3), 0]).collect();
    let ids = (0..entries).map(|_| below(6)).collect();
    [Tensor::new(&[entries, 2], indices).unwrap(), Tensor::new(&[entries], ids).unwrap()]
}

/// Three features side by side, each of which is what `lookup` makes of its table, indices and ids.
fn features(lookup: impl Fn(&mut Builder, [Value; 3]) -> Result<Value>) -> Result<Graph> {
    let mut b = Builder::new(folder());
    let mut parts = Vec::new();
    for feature in 0..3 {
        let entries = Dim::fresh();
        let indices = b.input(&format!("indices{feature}"), Type::tensor(DType::I64, [entries.clone(), 2.into()]));
        let ids = b.input(&format!("ids{feature}"), Type::tensor(DType::I64, [entries]));
        let table = b.constant(random(&[6 + feature, 2]));
        parts.push(lookup(&mut b, [table, indices, ids])?);
    }
    let joined = b.concat(&parts, 1)?;
    Ok(b.finish(vec![("y".into(), joined)]))
}

#[track_caller]
fn assert_one_bag_does_as_well(plain: &Graph) {
    let fused = fuse(plain, &folder()).unwrap();
    assert_eq!(count(&fused, |op| matches!(op, Op::EmbeddingBag(_) | Op::SparseFillEmptyRows)), 1, "{fused}");
    let mut random = fastrand::Rng::with_seed(6);
    let feeds = std::iter::repeat_with(|| [(); 3].map(|()| sparse_ids(&mut random)));
    let answered = feeds.take(200).filter(|feed| agree([plain, &fused], feed.as_flattened())).count();
    assert!((50..190).contains(&answered), "{answered}");
}

#[test]
fn narrow_bags_become_one_and_no_entry_strays_into_a_neighbour() -> Result<()> {
    assert_one_bag_does_as_well(&features(|b, [table, indices, ids]| {
        let [first, count] = [0, 3].map(|number| b.int(number));
        let rows = b.gather(indices, first, 1)?;
        b.emit(Op::EmbeddingBag(Combiner::SqrtN), &[table, ids, rows, count])
    })?);
    Ok(())
}

#[test]
fn rows_that_are_filled_and_then_cleared_stay_empty() -> Result<()> {
    assert_one_bag_does_as_well(&features(|b, [table, indices, ids]| {
        let (first, shape) = (b.int(0), b.int_vector(&[3, 9]));
        let filled = b.emit_many(Op::SparseFillEmptyRows, &[indices, ids, shape, first])?;
        let rows = b.gather(filled[0], first, 1)?;
        let count = b.emit(Op::SegmentCount, &[rows])?;
        let bag = b.emit(Op::EmbeddingBag(Combiner::Mean), &[table, filled[1], rows, count])?;
        let (is_empty, zero) = (b.unsqueeze(filled[2], 1)?, b.zero(DType::F32)?);
        b.select(is_empty, zero, bag)
    })?);
    Ok(())
}

#[test]
fn tables_become_one_only_if_no_id_can_leave_its_own() -> Result<()> {
    for (largest_id, tables) in [(5, 1), (6, 3)] {
        let plain = features(|b, [table, indices, ids]| {
            let [first, count, largest_id] = [0, 3, largest_id].map(|number| b.int(number));
            let rows = b.gather(indices, first, 1)?;
            let ids = b.max(ids, first).and_then(|ids| b.min(ids, largest_id))?;
            b.emit(Op::EmbeddingBag(Combiner::Mean), &[table, ids, rows, count])
        })?;
        assert_one_bag_does_as_well(&plain);
        let is_table = |op: &Op| matches!(op, Op::Const(constant) if constant.dtype() == DType::F32);
        assert_eq!(count(&fuse(&plain, &folder())?, is_table), tables);
    }
    Ok(())
}

#[test]
fn a_bias_and_an_activation_go_before_a_reshape() {
    let layer = |bias: &'static [usize]| {
        move |b: &mut Builder, x| {
            let weights = b.constant(random(&[3, 6]));
            let y = b.matmul(x, weights).and_then(|y| b.reshape_to(y, &[-1, 16, 2, 3]))?;
            let y = with_weights(b, y, Binary::Add, bias)?;
            b.unary(Unary::Relu, y)
        }
    };
    check("Dense Reshape", layer(&[2, 3]));
    check("Dense Reshape Add Relu", layer(&[3]));
    check("Dense Reshape Add Relu", layer(&[2, 1]));
}

#[test]
fn the_second_of_two_products_takes_their_bias() {
    check("Dense Dense Add", |b, x| {
        let weights = [random(&[3, 5]), random(&[3, 1, 5]).reshape(&[3, 5])?].map(|weights| b.constant(weights));
        let terms = [b.matmul(x, weights[0])?, b.matmul(x, weights[1])?];
        let sum = b.add(terms[0], terms[1])?;
        with_weights(b, sum, Binary::Add, &[5])
    });
}

#[test]
fn a_transposed_product_swaps_its_operands() {
    check("Abs MatMul", |b, x| {
        let sizes = b.unary(Unary::Abs, x)?;
        let y = b.emit(Op::MatMul { transpose_a: false, transpose_b: true }, &[x, sizes])?;
        b.emit(Op::Transpose(vec![0, 1, 3, 2]), &[y])
    });
}
