//! An ONNX graph under construction. Equal nodes are merged, and unused ones are never written,
//! so a translation may make whatever it might need.

mod call;
mod flow;
mod guards;
mod kernels;
mod shapes;
mod wire;

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tfport_ir::Dim;
use tfport_ir::op::{Float, Shared};
use tfport_tensor::{Constant, DType, Tensor};

pub use call::Call;
pub use flow::Turn;
pub use wire::{Operand, Wire};

/// `Identity` takes a sequence from this opset on.
const SEQUENCE_IDENTITY_OPSET: u32 = 14;

/// The position of a tensor in [`Parts::tensors`].
pub type TensorId = usize;

pub struct Net {
    pub opset: u32,
    /// Whether a feed that TensorFlow rejects must fail.
    pub checked: bool,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    parts: Parts,
    /// The main graph, and the bodies that are being built inside it.
    open: Vec<Block>,
    weights: FxHashMap<Weight, TensorId>,
    origin: Arc<str>,
}

#[derive(Default)]
struct Block {
    steps: Vec<usize>,
    merged: FxHashMap<Operation, TensorId>,
    /// The results of its guards.
    guards: IndexSet<TensorId>,
}

/// All that was made. A step comes after those it needs, and after those in its bodies.
#[derive(Default)]
pub struct Parts {
    pub tensors: Vec<TensorInfo>,
    pub steps: Vec<Step>,
    pub main: Body,
    /// The tensors of the main graph whose types ONNX cannot infer.
    pub stated: Vec<Declared>,
    pub notes: Vec<String>,
}

pub struct TensorInfo {
    pub source: Source,
    /// The user's node that it was made for.
    pub origin: Arc<str>,
    /// The user's tensor that it equals.
    pub label: Option<String>,
}

pub enum Source {
    Input,
    Step(usize),
    Weight(Weight),
}

/// A constant, perhaps to be transposed when it is written.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Weight {
    pub constant: Constant,
    pub permutation: Option<Vec<usize>>,
}

pub struct Step {
    pub operation: Operation,
    pub outputs: Range<TensorId>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Operation {
    pub op: &'static str,
    pub inputs: SmallVec<[Option<TensorId>; 3]>,
    pub attributes: Vec<(&'static str, Attribute)>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Attribute {
    Int(i64),
    Ints(Vec<i64>),
    Float(Float),
    Text(String),
    Floats(Vec<Float>),
    Words(Vec<&'static str>),
    Tensor(Shared<Tensor>),
    Body(Shared<Body>),
}

#[derive(Default)]
pub struct Body {
    pub inputs: Vec<Declared>,
    pub steps: Vec<usize>,
    pub outputs: Vec<Declared>,
}

/// An input or output of a graph.
pub struct Declared {
    pub id: TensorId,
    pub form: Form,
}

/// What ONNX is told of an input or output.
#[derive(Clone)]
pub struct Form {
    pub dtype: DType,
    pub shape: Option<Vec<Dim>>,
    pub is_sequence: bool,
}

impl Form {
    pub fn tensor(dtype: DType, shape: Option<Vec<Dim>>) -> Self {
        Self { dtype, shape, is_sequence: false }
    }

    pub fn ranked(dtype: DType, rank: usize) -> Self {
        Self::tensor(dtype, Some((0..rank).map(|_| Dim::fresh()).collect()))
    }

    pub fn sequence(dtype: DType) -> Self {
        Self { dtype, shape: None, is_sequence: true }
    }
}

impl Weight {
    pub fn shape(&self) -> Vec<usize> {
        let shape = self.constant.shape();
        self.permutation.as_ref().map_or(shape.to_vec(), |axes| axes.iter().map(|&axis| shape[axis]).collect())
    }
}

impl Operation {
    pub fn bodies(&self) -> impl Iterator<Item = &Body> {
        self.attributes.iter().filter_map(|(_, attribute)| match attribute {
            Attribute::Body(body) => Some(&**body),
            _ => None,
        })
    }
}

impl State {
    fn tensor(&mut self, source: Source) -> TensorId {
        self.parts.tensors.push(TensorInfo { source, origin: self.origin.clone(), label: None });
        self.parts.tensors.len() - 1
    }

    /// Adds a step to the innermost graph, and returns its first output.
    fn step(&mut self, operation: Operation, outputs: usize, merge: bool) -> TensorId {
        if merge && let Some(&known) = self.open.iter().find_map(|block| block.merged.get(&operation)) {
            return known;
        }
        let (step, first) = (self.parts.steps.len(), self.parts.tensors.len());
        (0..outputs).for_each(|_| _ = self.tensor(Source::Step(step)));
        let block = self.open.last_mut().expect("the main graph is open");
        block.steps.push(step);
        if merge {
            block.merged.insert(operation.clone(), first);
        }
        self.parts.steps.push(Step { operation, outputs: first..first + outputs });
        first
    }
}

impl Net {
    pub fn new(opset: u32, checked: bool) -> Self {
        Self { opset, checked, state: RefCell::default() }
    }

    pub fn finish(self, main: Body) -> Parts {
        Parts { main, ..self.state.into_inner().parts }
    }

    /// Sets the user's node that the next tensors are named after.
    pub fn set_origin(&self, origin: &Arc<str>) {
        self.state.borrow_mut().origin = origin.clone();
    }

    /// States the type of a tensor of the main graph, which ONNX cannot infer.
    pub fn state_form(&self, wire: Wire<'_>, form: Form) {
        self.state.borrow_mut().parts.stated.push(Declared { id: wire.id, form });
    }

    /// Records a known difference from TensorFlow.
    pub fn note(&self, note: impl Into<String>) {
        let (note, notes) = (note.into(), &mut self.state.borrow_mut().parts.notes);
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub fn constant(&self, constant: impl Into<Constant>) -> Wire<'_> {
        self.weight(Weight { constant: constant.into(), permutation: None })
    }

    fn weight(&self, weight: Weight) -> Wire<'_> {
        let (state, dtype) = (&mut *self.state.borrow_mut(), weight.constant.dtype());
        let id = state.weights.get(&weight).copied().unwrap_or_else(|| {
            let id = state.tensor(Source::Weight(weight.clone()));
            state.weights.insert(weight, id);
            id
        });
        Wire { net: self, id, dtype }
    }

    pub fn int(&self, value: i64) -> Wire<'_> {
        self.constant(Tensor::scalar(value))
    }

    pub fn ints(&self, values: &[i64]) -> Wire<'_> {
        self.constant(Tensor::vector(values.to_vec()))
    }

    pub fn number(&self, dtype: DType, value: f64) -> Wire<'_> {
        self.constant(Tensor::from_f64s(dtype, &[], &[value]).expect("the type is no string"))
    }

    pub fn text(&self, text: &[u8]) -> Wire<'_> {
        self.constant(Tensor::strings(&[], [text]).expect("one string is a scalar"))
    }

    /// A scalar zero, `false` or empty string.
    pub fn zero(&self, dtype: DType) -> Wire<'_> {
        if dtype == DType::String { self.text(b"") } else { self.number(dtype, 0.0) }
    }

    /// A sequence that equals this one, from a node of its own.
    fn sequence_copy<'n>(&'n self, sequence: Wire<'n>) -> Wire<'n> {
        let dtype = sequence.dtype;
        let longer = self.call("SequenceInsert", dtype).with(sequence).with(self.zero(dtype)).gives(dtype);
        let inputs = [Some(longer.id)].into_iter().collect();
        let erase = Operation { op: "SequenceErase", inputs, attributes: Vec::new() };
        Wire { id: self.state.borrow_mut().step(erase, 1, false), ..sequence }
    }

    /// Builds a graph with inputs of these forms. It may use any tensor of the graphs around it.
    pub fn body<'n>(&'n self, inputs: &[Form], build: impl FnOnce(&[Wire<'n>]) -> Vec<(Wire<'n>, Form)>) -> Body {
        let (origin, wires) = {
            let state = &mut *self.state.borrow_mut();
            state.open.push(Block::default());
            let input = |form: &Form| Wire { net: self, id: state.tensor(Source::Input), dtype: form.dtype };
            let wires: Vec<_> = inputs.iter().map(input).collect();
            (state.origin.clone(), wires)
        };
        let mut results = build(&wires);
        self.wait_for_guards(&mut results);
        if self.opset < SEQUENCE_IDENTITY_OPSET {
            for (sequence, _) in results.iter_mut().filter(|(_, form)| form.is_sequence) {
                *sequence = self.sequence_copy(*sequence);
            }
        }
        let state = &mut *self.state.borrow_mut();
        let mut taken = rustc_hash::FxHashSet::default();
        let mut outputs = Vec::new();
        for (Wire { mut id, .. }, form) in results {
            // Each output must be a tensor of its own, which a node of this very graph gives.
            let steps = &state.open.last().expect("it was opened above").steps;
            let own =
                matches!(state.parts.tensors[id].source, Source::Step(step) if steps.binary_search(&step).is_ok());
            if !own || !taken.insert(id) {
                let inputs = [Some(id)].into_iter().collect();
                id = state.step(Operation { op: "Identity", inputs, attributes: Vec::new() }, 1, false);
            }
            outputs.push(Declared { id, form });
        }
        state.origin = origin;
        let inputs =
            wires.iter().zip(inputs).map(|(wire, form)| Declared { id: wire.id, form: form.clone() }).collect();
        Body { inputs, steps: state.open.pop().expect("it was opened above").steps, outputs }
    }
}
