//! Random but mostly sound operands for each primitive.

use tfport_ir::Op;
use tfport_ir::op::{Binary, Combiner, Compare, Cross, Float, Padding, Pool, Reduce, Unary, Window};
use tfport_tensor::DType::{self, Bool, F16, F32, F64, I32, I64};
use tfport_tensor::Tensor;

use crate::generator::{Generator, Known};

type Step = fn(&mut Generator) -> Option<Vec<Known>>;

/// Each adds a node or two.
pub const STEPS: [Step; 12] =
    [unary, binary, binary, layout, layout, indexing, reduction, product, windows, segments, ragged, sparse];

const REDUCTIONS: [Reduce; 5] = [Reduce::Sum, Reduce::Mean, Reduce::Prod, Reduce::Min, Reduce::Max];

fn unary(g: &mut Generator) -> Option<Vec<Known>> {
    use Unary::*;
    let all = [
        Abs, Neg, Sign, Floor, Ceil, Round, Reciprocal, Sqrt, Rsqrt, Exp, Expm1, Log, Log1p, Sin, Cos, Tan, Asin, Acos,
        Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh, Erf, Erfc, Sigmoid, Softplus, Relu, Relu6, Elu, Gelu, GeluTanh,
        Not, IsNan, IsInf,
    ];
    let (x, to, unary) = (g.any(), g.dtype(), g.pick(&all));
    // What a negative float becomes as an unsigned integer is not defined.
    let can_cast =
        !(x.tensor.dtype().is_float() && to.is_unsigned() || x.tensor.dtype().is_integer() && to == DType::BF16);
    // Nor is what NaN or an infinity becomes as any integer.
    let is_finite = x.tensor.to_f64s().is_ok_and(|all| all.iter().all(|number| number.is_finite()));
    let can_cast = can_cast && (is_finite || !to.is_integer());
    let op = if can_cast && g.random.u8(..4) == 0 { Op::Cast(to) } else { Op::Unary(unary) };
    g.add(op, &[&x])
}

fn binary(g: &mut Generator) -> Option<Vec<Known>> {
    use Binary::*;
    let all =
        [Add, Sub, Mul, Div, FloorDiv, FloorMod, TruncMod, Pow, Min, Max, Atan2, And, Or, Xor, ShiftLeft, ShiftRight];
    let a = g.any();
    let b = g.broadcasting(a.tensor.dtype(), a.tensor.shape());
    let op = match g.random.u8(..8) {
        0 => {
            let condition = g.broadcasting(Bool, a.tensor.shape());
            return g.add(Op::Select, &[&condition, &a, &b]);
        }
        1 => Op::Compare(g.pick(&[Compare::Equal, Compare::Less, Compare::LessEqual])),
        // With nothing to compute, only onnxruntime minds a bad divisor or exponent.
        _ if a.tensor.is_empty() => Op::Binary(g.pick(&[Add, Max, Xor])),
        _ => Op::Binary(g.pick(&all)),
    };
    g.add(op, &[&a, &b])
}

/// A tensor, its shape and one of its axes.
fn with_axis(g: &mut Generator) -> Option<(Known, Vec<usize>, usize)> {
    let x = g.any();
    let shape = x.tensor.shape().to_vec();
    let axis = g.random.choice(0..shape.len())?;
    Some((x, shape, axis))
}

fn layout(g: &mut Generator) -> Option<Vec<Known>> {
    let (x, mut shape, axis) = with_axis(g)?;
    let (dtype, rank) = (x.tensor.dtype(), shape.len());
    let (op, rest) = match g.random.u8(..10) {
        0 => (g.pick(&[Op::Shape, Op::Squeeze(axis), Op::Unsqueeze(axis)]), vec![]),
        1 => {
            let mut permutation: Vec<_> = (0..rank).collect();
            g.random.shuffle(&mut permutation);
            (Op::Transpose(permutation), vec![])
        }
        2 => {
            g.random.shuffle(&mut shape);
            let gap = g.random.usize(..=rank);
            (Op::Reshape, vec![g.int64s(&[rank], (0..rank).map(|at| if at == gap { -1 } else { shape[at] as i64 }))])
        }
        3 => {
            let target: Vec<_> =
                [1].iter().chain(&shape).map(|&size| if size == 1 { g.size() } else { size }).collect();
            (Op::Broadcast, vec![g.sizes(&target)])
        }
        4 => {
            let repeats: Vec<_> = (0..rank).map(|_| g.pick(&[0, 1, 1, 1, 2, 2, 3])).collect();
            (Op::Tile, vec![g.sizes(&repeats)])
        }
        5 => {
            shape[axis] = g.size();
            (Op::Concat(axis), vec![g.fresh(dtype, &shape)])
        }
        6 => {
            let amounts: Vec<_> = (0..2 * rank).map(|_| g.pick(&[0, 0, 1, 2])).collect();
            (Op::Pad, vec![g.int64s(&[rank, 2], amounts), g.fresh(dtype, &[])])
        }
        _ => {
            let bounds = [(); 2].map(|()| g.pick(&[i64::MIN, -7, -2, -1, 0, 0, 1, 2, 3, 7, i64::MAX]));
            (Op::Slice { axis, step: g.pick(&[1, 1, 2, -1, -2]) }, bounds.map(|bound| g.int(bound)).into())
        }
    };
    g.add(op, &[&x].into_iter().chain(&rest).collect::<Vec<_>>())
}

fn indexing(g: &mut Generator) -> Option<Vec<Known>> {
    let (x, shape, axis) = with_axis(g)?;
    let (dtype, count, rank) = (x.tensor.dtype(), g.size(), g.random.usize(..3));
    let picked = g.shape(rank);
    let (op, rest) = match g.random.u8(..10) {
        0 | 1 if shape[axis] == 0 => return None,
        0 | 1 => {
            let batch_dims = g.random.usize(..=axis);
            (
                Op::Gather { axis, batch_dims },
                vec![g.indices(&[&shape[..batch_dims], &picked].concat(), shape[axis], false)],
            )
        }
        2 => (Op::GatherNd, vec![g.indices(&[&picked[..], &[axis]].concat(), *shape.iter().min()?, false)]),
        3 => {
            let reduce = g.pick(&[None, Some(Reduce::Sum), Some(Reduce::Prod), Some(Reduce::Min), Some(Reduce::Max)]);
            let indices = g.indices(&[count, axis + 1], *shape.iter().min()?, false);
            (Op::ScatterNd(reduce), vec![indices, g.fresh(dtype, &[&[count], &shape[axis + 1..]].concat())])
        }
        4 => (g.pick(&[Op::Where, Op::Unique]), vec![]),
        5 => (Op::OneHot(g.dtype()), vec![g.int(count as i64)]),
        6 => {
            let k = g.random.usize(..=*shape.last()?);
            (Op::TopK, vec![g.int(k as i64)])
        }
        7 => {
            let owners = (0..shape[0]).map(|_| g.random.i32(0..3)).collect();
            (Op::Partition(3), vec![g.given(Tensor::vector(owners))])
        }
        8 => {
            let count = g.pick(&[0, 3, 70]);
            (Op::Bucketize, vec![g.given(Tensor::vector((0..count).map(|at| (at - count / 2) as f32).collect()))])
        }
        _ => {
            let (sorted, right) = (g.indices(&[1, count], 5, true), g.random.bool());
            let values = g.fresh(sorted.tensor.dtype(), &[1, shape[0]]);
            g.add(Op::SearchSorted { right }, &[&sorted, &values]);
            let rows = g.indices(&shape[..1], 6, false);
            return g.add(Op::Stitch, &[&rows, &x]);
        }
    };
    g.add(op, &[&x].into_iter().chain(&rest).collect::<Vec<_>>())
}

fn reduction(g: &mut Generator) -> Option<Vec<Known>> {
    let (x, shape, axis) = with_axis(g)?;
    let (reduce, [a, b]) = (g.pick(&REDUCTIONS), [g.random.bool(), g.random.bool()]);
    let op = match g.random.u8(..6) {
        0 => Op::ArgReduce { largest: a, axis },
        1 => Op::Cumulative { reduce, axis, exclusive: a, reverse: b },
        2 => Op::Softmax { log: a },
        _ => Op::Reduce { reduce, axes: (0..shape.len()).filter(|_| g.random.bool()).collect(), keep_dims: a },
    };
    g.add(op, &[&x])
}

fn product(g: &mut Generator) -> Option<Vec<Known>> {
    let (x, shape, _) = with_axis(g)?;
    let (dtype, inner, columns) = (x.tensor.dtype(), *shape.last()?, g.size());
    match g.random.u8(..3) {
        0 if inner > 0 => {
            let [scale, offset] = [(); 2].map(|()| g.fresh(dtype, &[inner]));
            g.add(Op::LayerNorm { epsilon: Float(0.01) }, &[&x, &scale, &offset])
        }
        1 => {
            let (weights, bias) = (g.fresh(dtype, &[inner, columns]), g.fresh(dtype, &[columns]));
            let activation = g.pick(&[None, Some(Unary::Relu)]);
            g.add(Op::Dense { activation }, &[&x, &weights, &bias])
        }
        _ => {
            let [transpose_a, transpose_b] = [g.random.bool(), g.random.bool()];
            let inner = if transpose_a { shape[shape.len().checked_sub(2)?] } else { inner };
            let other = g.fresh(dtype, &if transpose_b { [columns, inner] } else { [inner, columns] });
            g.add(Op::MatMul { transpose_a, transpose_b }, &[&x, &other])
        }
    }
}

/// A convolution, and then what may stay in its layout.
fn windows(g: &mut Generator) -> Option<Vec<Known>> {
    let (axes, dtype, groups) = (g.random.usize(1..=3), g.pick(&[F32, F32, F32, F16, F64]), g.pick(&[1, 1, 2]));
    let mut per_axis = |least: usize, most: usize| (0..axes).map(|_| g.random.usize(least..=most)).collect::<Vec<_>>();
    let (space, cells, strides, dilations, pads) =
        (per_axis(4, 7), per_axis(1, 3), per_axis(1, 3), per_axis(1, 2), per_axis(0, 1));
    let padding = g.pick(&[Padding::Same, Padding::Explicit(pads.iter().map(|&pad| [pad, 1 - pad]).collect())]);
    let (window, batch) = (Window { strides, dilations, padding }, g.size().min(2));
    let x = g.fresh(dtype, &[&[batch], &space[..], &[2 * groups]].concat());
    let (filter, bias) = (g.fresh(dtype, &[&cells[..], &[2, 4]].concat()), g.fresh(dtype, &[4]));
    let y = g.add(Op::Conv { window: window.clone(), groups, activation: None }, &[&x, &filter, &bias])?.remove(0);
    let other = g.broadcasting(dtype, y.tensor.shape());
    let y = g.add(Op::Binary(Binary::Max), &[&y, &other])?.remove(0);
    let (sizes, pool, keep_dims) = (g.sizes(&space), g.pick(&[Pool::Max, Pool::Average]), g.random.bool());
    match g.random.u8(..3) {
        0 => g.add(Op::ConvTranspose { window }, &[&y, &filter, &sizes]),
        1 => g.add(Op::Reduce { reduce: Reduce::Mean, axes: (1..=axes).collect(), keep_dims }, &[&y]),
        _ => g.add(
            Op::Pool {
                pool,
                sizes: cells,
                window: Window { dilations: vec![1; axes], padding: Padding::Same, ..window },
            },
            &[&y],
        ),
    }
}

fn segments(g: &mut Generator) -> Option<Vec<Known>> {
    let (x, shape, _) = with_axis(g)?;
    let (dtype, rows, entries, flag) = (x.tensor.dtype(), g.size(), 2 * g.size(), g.random.bool());
    let count = g.int(rows as i64);
    match g.random.u8(..4) {
        0 => {
            let (ids, reduce) = (g.indices(&shape[..1], rows, flag), g.pick(&REDUCTIONS));
            g.add(Op::SegmentCount, &[&ids]);
            g.add(Op::Segment(reduce), &[&x, &ids, &count])
        }
        1 => {
            let (indices, weights, binary) =
                (g.indices(&[shape[0], entries], 6, false), g.fresh(dtype, &[shape[0], entries]), g.random.bool());
            g.add(Op::Bincount { dtype, binary }, &[&indices, &count, &weights][..2 + usize::from(flag && !binary)])
        }
        _ => {
            let (table, sorted) = (g.fresh(F32, &shape), g.random.u8(..4) > 0);
            let (ids, bags, weights) =
                (g.indices(&[entries], shape[0], false), g.indices(&[entries], rows, sorted), g.fresh(F32, &[entries]));
            let combiner = g.pick(&[Combiner::Sum, Combiner::Mean, Combiner::SqrtN]);
            g.add(Op::EmbeddingBag(combiner), &[&table, &ids, &bags, &count, &weights][..4 + usize::from(flag)])
        }
    }
}

fn ragged(g: &mut Generator) -> Option<Vec<Known>> {
    let (x, shape, _) = with_axis(g)?;
    let (rows, outer_rows, rank) = (g.size(), g.size(), g.random.usize(..=3));
    let splits = g.splits(rows, shape[0]);
    match g.random.u8(..4) {
        0 => {
            let owners = g.add(Op::SegmentIds, &[&splits])?.remove(0);
            let (count, width, filler) =
                (g.int(outer_rows as i64), g.int(rank as i64), g.broadcasting(x.tensor.dtype(), &shape[1..]));
            g.add(Op::RaggedToDense, &[&x, &owners, &count, &width, &filler])
        }
        1 => {
            let dtype = g.pick(&[I32, F32]);
            let [starts, limits, deltas] = [(); 3].map(|()| {
                let numbers: Vec<_> = (0..rows).map(|_| g.pick(&[-5, -2, -1, 1, 2, 6])).collect();
                g.given(Tensor::from_i64s(dtype, &[rows], &numbers).unwrap())
            });
            g.add(Op::RaggedRange, &[&starts, &limits, &deltas])
        }
        2 => {
            let ([a, b], other) = ([shape[0], 5].map(|count| g.fresh(I64, &[count])), g.splits(rows, 5));
            let cross = Cross::Hashed { key: 0xDE_CAFC_AFFE, buckets: g.pick(&[0, 1000]) };
            g.add(Op::Cross(cross), &[&a, &splits, &b, &other])
        }
        _ => {
            let (picked, outer, nested) = (g.shape(rank), g.splits(outer_rows, rows), g.random.bool());
            let indices = g.indices(&picked, if nested { outer_rows } else { rows }, false);
            g.add(
                Op::RaggedGather { ragged_rank: 1 + usize::from(nested) },
                &[&outer, &splits, &x, &indices][usize::from(!nested)..],
            )
        }
    }
}

fn sparse(g: &mut Generator) -> Option<Vec<Known>> {
    let (rank, dtype) = (g.random.usize(1..=3), g.dtype());
    let sizes = g.shape(rank);
    let mask = g.fresh(Bool, &sizes);
    let (indices, shape) = (g.add(Op::Where, &[&mask])?.remove(0), g.sizes(&sizes));
    let (values, filler) = (g.fresh(dtype, &indices.tensor.shape()[..1]), g.fresh(dtype, &[]));
    match g.random.u8(..3) {
        0 => g.add(Op::SparseToDense { validate: true }, &[&indices, &shape, &values, &filler]),
        1 => g.add(Op::SparseFillEmptyRows, &[&indices, &values, &shape, &filler]),
        _ => {
            let wanted = g.int64s(&[2], [-1, sizes[0] as i64]);
            g.add(Op::SparseReshape, &[&indices, &shape, &wanted])
        }
    }
}
