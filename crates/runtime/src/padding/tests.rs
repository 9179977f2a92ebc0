//! A transformer answers alike with its padding left out and with all of it computed.

use std::sync::Arc;

use tfport_ir::op::{Binary, Float, Reduce, Unary};
use tfport_ir::{Builder, Dim, Graph, Op, Result, Type, Value};
use tfport_tensor::{DType, Tensor};

use crate::machine::Machine;
use crate::{Folder, Limits, Plan, Session};

const BATCH: usize = 6;
const LENGTH: usize = 24;
const HEADS: usize = 4;
const WIDTH: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Pooling {
    Position(i64),
    MaskedSum,
    None,
}

#[derive(Debug, Clone, Copy)]
struct Design {
    pooling: Pooling,
    filler: f64,
    replaces: bool,
    is_causal: bool,
    normalises_first: bool,
    is_gated: bool,
    /// The size of a bias by head and position, if there is one.
    bias: Option<f32>,
    /// The size of the weights.
    gain: f32,
}

const PLAIN: Design = Design {
    pooling: Pooling::Position(0),
    filler: -1e4,
    replaces: false,
    is_causal: false,
    normalises_first: false,
    is_gated: false,
    bias: None,
    gain: 0.2,
};

fn floats(random: &mut fastrand::Rng, shape: &[usize], gain: f32) -> Tensor {
    Tensor::new(shape, (0..shape.iter().product()).map(|_: usize| gain * (2.0 * random.f32() - 1.0)).collect()).unwrap()
}

struct Transformer {
    b: Builder,
    random: fastrand::Rng,
    design: Design,
}

impl Transformer {
    fn graph(design: Design) -> Result<Graph> {
        let b = Builder::new(Arc::new(Folder::new(Limits::default())));
        let mut model = Self { b, random: fastrand::Rng::with_seed(3), design };
        let mut x = model.b.input("x", Type::tensor(DType::F32, [BATCH, LENGTH, WIDTH].map(Dim::from)));
        let is_real = model.b.input("is_real", Type::tensor(DType::Bool, [BATCH, LENGTH].map(Dim::from)));
        let mut sees = model.b.reshape_to(is_real, &[-1, 1, 1, LENGTH as i64])?;
        if design.is_causal {
            let is_past = (0..LENGTH * LENGTH).map(|at| at % LENGTH <= at / LENGTH).collect();
            let is_past = model.b.constant(Tensor::new(&[LENGTH, LENGTH], is_past)?);
            sees = model.b.and(sees, is_past)?;
        }
        for _ in 0..2 {
            x = model.with_residual(x, |model, x| model.attention(x, sees))?;
            x = model.with_residual(x, |model, x| {
                let mut hidden = model.dense(x, [WIDTH, 50], (!design.is_gated).then_some(Unary::Gelu))?;
                if design.is_gated {
                    let gate = model.b.unary(Unary::Sigmoid, hidden)?;
                    hidden = model.b.mul(hidden, gate)?;
                }
                model.dense(hidden, [50, WIDTH], None)
            })?;
        }
        let mut b = model.b;
        let y = match design.pooling {
            Pooling::Position(position) => {
                let position = b.int(position);
                b.gather(x, position, 1)?
            }
            Pooling::MaskedSum => {
                let weights = b.cast(is_real, DType::F32).and_then(|weights| b.unsqueeze(weights, 2))?;
                b.mul(x, weights).and_then(|real| b.reduce(Reduce::Sum, real, &[1], false))?
            }
            Pooling::None => x,
        };
        Ok(b.finish(vec![("y".into(), y)]))
    }

    fn weights(&mut self, shape: &[usize], gain: f32) -> Value {
        self.b.constant(floats(&mut self.random, shape, gain))
    }

    fn dense(&mut self, x: Value, shape: [usize; 2], activation: Option<Unary>) -> Result<Value> {
        let operands = [x, self.weights(&shape, self.design.gain), self.weights(&shape[1..], 0.1)];
        self.b.emit(Op::Dense { activation }, &operands)
    }

    fn normalised(&mut self, x: Value) -> Result<Value> {
        let operands = [x, self.weights(&[WIDTH], 1.5), self.weights(&[WIDTH], 0.1)];
        self.b.emit(Op::LayerNorm { epsilon: Float(1e-6) }, &operands)
    }

    fn with_residual(&mut self, x: Value, layer: impl Fn(&mut Self, Value) -> Result<Value>) -> Result<Value> {
        let input = if self.design.normalises_first { self.normalised(x)? } else { x };
        let sum = layer(self, input).and_then(|change| self.b.add(change, x))?;
        if self.design.normalises_first { Ok(sum) } else { self.normalised(sum) }
    }

    /// One product gives the queries, the keys and the values.
    fn attention(&mut self, x: Value, sees: Value) -> Result<Value> {
        let all = self.dense(x, [WIDTH, 3 * WIDTH], None)?;
        let bias = self.design.bias.map(|size| self.weights(&[HEADS, LENGTH, LENGTH], size));
        let b = &mut self.b;
        let mut heads = |part: i64| {
            let own = b.slice_at(all, 2, part * WIDTH as i64, (part + 1) * WIDTH as i64)?;
            let split = b.reshape_to(own, &[BATCH, LENGTH, HEADS, WIDTH / HEADS].map(|size| size as i64))?;
            b.transpose(split, &[0, 2, 1, 3])
        };
        let [queries, keys, values] = [heads(0)?, heads(1)?, heads(2)?];
        let queries = b.with_number(Binary::Div, queries, 3)?;
        let scores = b.emit(Op::MatMul { transpose_a: false, transpose_b: true }, &[queries, keys])?;
        let scores = bias.map_or(Ok(scores), |bias| b.add(scores, bias))?;
        let filler = b.scalar_like(scores, self.design.filler)?;
        let masked = if self.design.replaces {
            b.select(sees, scores, filler)?
        } else {
            let zero = b.zero(DType::F32)?;
            b.select(sees, zero, filler).and_then(|terms| b.add(scores, terms))?
        };
        let mixed = b.emit(Op::Softmax { log: false }, &[masked]).and_then(|shares| b.matmul(shares, values))?;
        let joined = b.transpose(mixed, &[0, 2, 1, 3])?;
        let joined = b.reshape_to(joined, &[BATCH, LENGTH, WIDTH].map(|size| size as i64))?;
        self.dense(joined, [WIDTH, WIDTH], None)
    }
}

/// Each example is real at the positions that `is_real` picks.
fn feed(seed: u64, is_real: impl Fn(usize, usize) -> bool) -> [Tensor; 2] {
    let flags = (0..BATCH * LENGTH).map(|at| is_real(at / LENGTH, at % LENGTH)).collect();
    let x = floats(&mut fastrand::Rng::with_seed(seed), &[BATCH, LENGTH, WIDTH], 1.0);
    [x, Tensor::new(&[BATCH, LENGTH], flags).unwrap()]
}

/// Checks a session's answer, and says whether it came without the padding.
#[track_caller]
fn skips(design: Design, inputs: &[Tensor]) -> bool {
    let plan = Arc::new(Plan::new(&Transformer::graph(design).unwrap(), Limits::default()).unwrap());
    let expected = Machine::new(&plan).evaluate(&plan, inputs).unwrap().remove(0);
    let answer = Session::new(plan.clone()).run(inputs).unwrap().remove(0);
    assert_eq!(answer.shape(), expected.shape());
    for (a, b) in answer.as_slice::<f32>().unwrap().iter().zip(expected.as_slice::<f32>().unwrap()) {
        assert!((a - b).abs() <= 1e-4 * (1.0 + b.abs()) || a.is_nan() && b.is_nan(), "{a} for {b} in {design:?}");
    }
    let mut machine = Machine::new(&plan);
    machine.may_skip = plan.may_skip_padding;
    machine.evaluate(&plan, inputs).is_ok() && machine.has_skipped
}

#[test]
fn padding_is_left_out_wherever_it_lies() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let design = Design {
            pooling: if random.bool() { Pooling::Position(0) } else { Pooling::MaskedSum },
            filler: [-1e4, -1e9, f32::MIN.into(), f64::NEG_INFINITY][random.usize(..4)],
            replaces: random.bool(),
            is_causal: random.bool(),
            normalises_first: random.bool(),
            is_gated: random.bool(),
            bias: random.bool().then_some(2.0),
            ..PLAIN
        };
        let lengths = [(); BATCH].map(|()| random.usize(1..=LENGTH));
        let gap = random.usize(2..LENGTH);
        let inputs = feed(seed, |example, at| at < lengths[example] && at % gap != 1);
        assert!(skips(design, &inputs), "seed {seed}: {design:?}");
    }
}

#[test]
fn an_example_that_is_all_padding_is_computed_whole() {
    let inputs = feed(1, |example, at| at < 3 * example);
    for replaces in [false, true] {
        assert!(skips(Design { replaces, ..PLAIN }, &inputs));
        assert!(!skips(Design { replaces, filler: f64::NEG_INFINITY, ..PLAIN }, &inputs));
    }
}

#[test]
fn padding_that_is_read_is_computed() {
    let inputs = feed(2, |example, at| at <= 3 * example);
    assert!(!skips(Design { pooling: Pooling::None, ..PLAIN }, &inputs));
    assert!(!skips(Design { pooling: Pooling::Position(5), ..PLAIN }, &inputs));
    let on_the_left = feed(2, |example, at| at >= 4 * example);
    assert!(skips(Design { pooling: Pooling::Position(LENGTH as i64 - 1), is_causal: true, ..PLAIN }, &on_the_left));
}

#[test]
fn padding_that_could_outweigh_its_mask_is_computed() {
    let [x, is_real] = feed(3, |_, at| at < 10);
    assert!(!skips(Design { gain: 20.0, ..PLAIN }, &[x.clone(), is_real.clone()]));
    assert!(!skips(Design { bias: Some(2e4), ..PLAIN }, &[x.clone(), is_real.clone()]));
    for extreme in [f32::NAN, f32::INFINITY, 3e38, 1e6] {
        let mut elements = x.as_slice::<f32>().unwrap().to_vec();
        elements[15 * WIDTH] = extreme;
        assert!(!skips(PLAIN, &[Tensor::new(x.shape(), elements).unwrap(), is_real.clone()]), "{extreme}");
    }
}
