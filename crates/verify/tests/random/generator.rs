//! Builds a random graph together with a feed for it. Each node is tried on the feed first, so the graph runs.

use std::sync::Arc;

use fastrand::Rng;
use tfport_ir::{Builder, Dim, Fold, Graph, Op, Origin, Type, Value};
use tfport_runtime::{Folder, Limits};
use tfport_tensor::DType::{self, *};
use tfport_tensor::Tensor;

const TYPES: [DType; 20] =
    [F32, F32, F32, F32, F32, F64, F16, BF16, I8, I16, I32, I32, I64, I64, U8, U16, U32, U64, Bool, String];

/// A value of the graph, and what it is on the feed.
#[derive(Clone)]
pub struct Known {
    pub value: Value,
    pub tensor: Tensor,
}

pub struct Generator {
    pub random: Rng,
    pub builder: Builder,
    /// Keeps to what Vespa has: few types, small integers, mostly constant sizes, and only open axes empty.
    pub is_plain: bool,
    /// Also gives NaN, infinities and the ends of int32.
    pub has_edges: bool,
    folder: Arc<dyn Fold>,
    feed: Vec<Tensor>,
    /// Values that engines agree on to the bit, so that any primitive may take them.
    pool: Vec<Known>,
    outputs: Vec<(std::string::String, Value)>,
}

pub fn folder() -> Arc<dyn Fold> {
    Arc::new(Folder::new(Limits::default()))
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let (random, builder) = (Rng::with_seed(seed), Builder::new(folder()));
        Self {
            random,
            builder,
            is_plain: false,
            has_edges: false,
            folder: folder(),
            feed: Vec::new(),
            pool: Vec::new(),
            outputs: Vec::new(),
        }
    }

    pub fn finish(self) -> (Graph, Vec<Tensor>) {
        (self.builder.finish(self.outputs), self.feed)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    pub fn size(&mut self) -> usize {
        self.pick(&[0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5])
    }

    pub fn shape(&mut self, rank: usize) -> Vec<usize> {
        (0..rank).map(|_| self.size()).collect()
    }

    pub fn dtype(&mut self) -> DType {
        self.pick(if self.is_plain { &[F32, F32, F32, F32, F64, I32, I32, Bool] } else { &TYPES })
    }

    /// An input with sizes that may be open, or a constant.
    pub fn given(&mut self, tensor: Tensor) -> Known {
        let constant_quarters = if self.is_plain && tensor.dtype() == I64 { 3 } else { 1 };
        let value = if self.random.u8(..4) < constant_quarters {
            self.builder.constant(tensor.clone())
        } else {
            let name = format!("in{}", self.feed.len());
            let open = self.random.u8(..if self.is_plain { 6 } else { 2 }) == 0;
            let dim = |(axis, &size): (usize, &usize)| {
                let is_open = open && self.random.u8(..4) > 0;
                if if self.is_plain { size == 0 || is_open && size > 1 && !tensor.is_empty() } else { is_open } {
                    Dim::named(&format!("{name}_{axis}"))
                } else {
                    size.into()
                }
            };
            let ty = Type::tensor(tensor.dtype(), tensor.shape().iter().enumerate().map(dim));
            self.feed.push(tensor.clone());
            self.builder.input(&name, ty)
        };
        Known { value, tensor }
    }

    /// Small numbers that every type holds exactly.
    pub fn fresh(&mut self, dtype: DType, shape: &[usize]) -> Known {
        let count = shape.iter().product();
        let tensor = match dtype {
            String => Tensor::strings(shape, (0..count).map(|_| self.pick(&["", "a", "Bc", "été"]))),
            Bool => Tensor::new(shape, (0..count).map(|_| self.random.bool()).collect()),
            _ if dtype.is_float() => Tensor::from_f64s(
                dtype,
                shape,
                &(0..count).map(|_| f64::from(self.random.i8(-6..=6)) / 2.0).collect::<Vec<_>>(),
            ),
            _ => {
                let wide = self.random.u8(..4) == 0 && !self.is_plain;
                Tensor::from_i64s(
                    dtype,
                    shape,
                    &(0..count)
                        .map(|_| if wide { self.random.i64(..) } else { self.random.i64(-3..6) })
                        .collect::<Vec<_>>(),
                )
            }
        };
        let tensor = if self.has_edges { self.with_edges(tensor.unwrap()) } else { tensor.unwrap() };
        self.given(tensor)
    }

    fn with_edges(&mut self, tensor: Tensor) -> Tensor {
        let edges = match tensor.dtype() {
            F32 | F64 => [f64::NAN, f64::NAN, f64::INFINITY, f64::NEG_INFINITY],
            I32 => [i32::MAX, i32::MIN + 1, 2_000_000_001, -46341].map(f64::from),
            _ => return tensor,
        };
        let sometimes = |number| if self.random.u8(..6) == 0 { self.pick(&edges) } else { number };
        let numbers: Vec<_> = tensor.to_f64s().unwrap().into_iter().map(sometimes).collect();
        Tensor::from_f64s(tensor.dtype(), tensor.shape(), &numbers).unwrap()
    }

    /// An earlier result, or a new tensor.
    pub fn any(&mut self) -> Known {
        if !self.pool.is_empty() && self.random.u8(..4) < 2 + u8::from(self.is_plain) {
            return self.pool[self.random.usize(..self.pool.len())].clone();
        }
        let (dtype, rank) = (self.dtype(), self.random.usize(..=4));
        // Vespa treats a tensor of one element as a number, in ways of its own.
        let shape = if self.is_plain && self.random.u8(..4) == 0 { vec![1; rank] } else { self.shape(rank) };
        self.fresh(dtype, &shape)
    }

    /// A tensor that broadcasts to `shape`.
    pub fn broadcasting(&mut self, dtype: DType, shape: &[usize]) -> Known {
        let fits = |known: &&Known| known.tensor.dtype() == dtype && known.tensor.shape() == shape;
        if let Some(earlier) = self.pool.iter().rfind(fits).filter(|_| self.is_plain && self.random.bool()) {
            return earlier.clone();
        }
        let kept = &shape[self.random.usize(..=shape.len())..];
        let shape: Vec<_> = kept.iter().map(|&size| self.pick(&[1, size, size])).collect();
        self.fresh(dtype, &shape)
    }

    pub fn int64s(&mut self, shape: &[usize], values: impl IntoIterator<Item = i64>) -> Known {
        self.given(Tensor::new(shape, values.into_iter().collect()).unwrap())
    }

    pub fn int(&mut self, value: i64) -> Known {
        self.int64s(&[], [value])
    }

    pub fn sizes(&mut self, sizes: &[usize]) -> Known {
        self.int64s(&[sizes.len()], sizes.iter().map(|&size| size as i64))
    }

    /// Indices below `end`.
    pub fn indices(&mut self, shape: &[usize], end: usize, sorted: bool) -> Known {
        let mut values: Vec<_> = (0..shape.iter().product()).map(|_| self.random.i64(0..end.max(1) as i64)).collect();
        if sorted {
            values.sort_unstable();
        }
        let dtype = self.pick(&[I32, I64]);
        self.given(Tensor::from_i64s(dtype, shape, &values).unwrap())
    }

    /// Row splits that cut `total` values into `rows`.
    pub fn splits(&mut self, rows: usize, total: usize) -> Known {
        let mut cuts: Vec<_> =
            (1..rows).map(|_| self.random.usize(..=total)).chain([0]).chain((rows > 0).then_some(total)).collect();
        cuts.sort_unstable();
        self.sizes(&cuts)
    }

    /// Adds the node, unless its operands do not suit it. Its results become outputs.
    pub fn add(&mut self, op: Op, operands: &[&Known]) -> Option<Vec<Known>> {
        self.builder.set_origin(Origin::new(format!("node{}", self.outputs.len()), op.name()));
        let values =
            self.builder.emit_many(op.clone(), &operands.iter().map(|known| known.value).collect::<Vec<_>>()).ok()?;
        let tensors =
            self.folder.fold(&op, &operands.iter().map(|known| known.tensor.clone()).collect::<Vec<_>>()).ok()?;
        let results: Vec<_> = values.into_iter().zip(tensors).map(|(value, tensor)| Known { value, tensor }).collect();
        for result in &results {
            self.output(result.value);
            let is_small_half = |number: &f64| number.abs() <= 8.0 && (number * 2.0).fract() == 0.0;
            let is_exact = !result.tensor.dtype().is_float()
                || is_exact(&op)
                    && result
                        .tensor
                        .to_f64s()
                        .unwrap()
                        .iter()
                        .all(|number| is_small_half(number) && number.to_bits() != (-0f64).to_bits());
            let is_small = || result.tensor.to_f64s().is_ok_and(|all| all.iter().all(|number| number.abs() < 100.0));
            if is_exact && result.tensor.len() < 500 && (!self.is_plain || is_small()) {
                self.pool.push(result.clone());
            }
        }
        Some(results)
    }

    pub fn output(&mut self, value: Value) {
        self.outputs.push((format!("out{}", self.outputs.len()), value));
    }
}

fn is_exact(op: &Op) -> bool {
    use tfport_ir::op::{Binary, Reduce, Unary};
    if let Op::Unary(unary) = op {
        return matches!(unary, Unary::Abs | Unary::Neg | Unary::Relu | Unary::Relu6 | Unary::Floor);
    }
    let is_rounded = matches!(op, Op::Binary(Binary::Pow | Binary::Atan2) | Op::Reduce { reduce: Reduce::Mean, .. });
    !is_rounded && !matches!(op, Op::Softmax { .. } | Op::LayerNorm { .. } | Op::EmbeddingBag(_) | Op::Pool { .. })
}
