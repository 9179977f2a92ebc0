//! The TensorFlow graph under construction.
//!
//! Layers are written as formulas over [`Val`]s, so adding a node cannot fail: the first failure is kept, later nodes
//! are dropped, and [`Net::check`] reports it.

mod array;
mod attr;
mod repeat;
mod val;

use std::cell::RefCell;
use std::collections::HashMap;

use tfport_files::type_number;
use tfport_ir::{Diagnostic, Result};
use tfport_proto::tensorflow::attr_value::Value as Attr;
use tfport_proto::tensorflow::{AttrValue, DataType, NodeDef};
use tfport_tensor::{DType, Tensor};

pub use array::Array;
pub use attr::{ToAttr, shape_proto};
pub use val::Val;

/// Models that call each other twice over double the graph at each level.
const MOST_NODES: usize = 1_000_000;

/// Per axis its size, if that is known before a run.
pub type Shape = Vec<Option<i64>>;

/// What is known of a tensor.
#[derive(Debug, Clone)]
pub struct Typed {
    /// What its [`Typing`] calls it.
    pub id: usize,
    /// Of its elements.
    pub dtype: DType,
    /// Its rank is always known.
    pub shape: Shape,
}

/// Knows TensorFlow's ops, and so spares the layers all code that works out types and shapes.
pub trait Typing {
    /// A tensor of which only this is known.
    fn unknown(&mut self, dtype: DType, shape: Shape) -> Typed;

    /// The results of `node`, given the ids of its operands.
    fn results(&mut self, node: &NodeDef, operands: &[usize]) -> Result<Vec<Typed>>;
}

#[derive(Clone)]
struct Slot {
    /// As other nodes spell it.
    name: String,
    typed: Typed,
    /// Whether it is a list of such tensors.
    is_list: bool,
    is_in_loop: bool,
    /// Keras keeps a mask on the tensor itself, where any layer may change it.
    mask: Option<usize>,
}

struct State {
    typing: Box<dyn Typing>,
    nodes: Vec<NodeDef>,
    /// The first stands for the results of nodes that failed.
    slots: Vec<Slot>,
    /// The last suffix that each name was given.
    names: HashMap<String, usize>,
    scope: String,
    /// The name of the loop that is being written.
    frame: String,
    failure: Option<Diagnostic>,
}

impl State {
    /// A name that TensorFlow allows, and that no node has.
    fn fresh_name(&mut self, wanted: &str) -> String {
        let allowed =
            |letter: char| if letter.is_ascii_alphanumeric() || "._-/".contains(letter) { letter } else { '_' };
        let mut stem: String = wanted.chars().take(400).map(allowed).collect();
        if !stem.starts_with(|letter: char| letter.is_ascii_alphanumeric()) {
            stem.insert(0, 'n');
        }
        let mut name = stem.clone();
        while self.names.contains_key(&name) {
            let suffix = self.names.entry(stem.clone()).or_default();
            *suffix += 1;
            name = format!("{stem}_{suffix}");
        }
        self.names.insert(name.clone(), 0);
        name
    }
}

pub struct Net(RefCell<State>);

impl Net {
    pub fn new(mut typing: Box<dyn Typing>) -> Self {
        let typed = typing.unknown(DType::F32, Vec::new());
        let failed = Slot { name: String::new(), typed, is_list: false, is_in_loop: false, mask: None };
        Self(RefCell::new(State {
            typing,
            nodes: Vec::new(),
            slots: vec![failed],
            names: HashMap::new(),
            scope: String::new(),
            frame: String::new(),
            failure: None,
        }))
    }

    pub fn check(&self) -> Result<()> {
        self.0.borrow().failure.clone().map_or(Ok(()), Err)
    }

    pub fn fail(&self, problem: Diagnostic) -> Val<'_> {
        self.0.borrow_mut().failure.get_or_insert(problem);
        Val { net: self, slot: 0 }
    }

    pub fn take_nodes(&self) -> Vec<NodeDef> {
        std::mem::take(&mut self.0.borrow_mut().nodes)
    }

    /// Does `work` with `name/` before the names of its nodes.
    pub fn within<T>(&self, name: &str, work: impl FnOnce() -> T) -> T {
        let outer = self.0.borrow().scope.len();
        self.0.borrow_mut().scope.extend(name.chars().take(100).chain(['/']));
        let result = work();
        self.0.borrow_mut().scope.truncate(outer);
        result
    }

    /// A node without attributes.
    pub fn node_as_given<'a>(&'a self, op: &str, operands: &[Val<'a>]) -> Node<'a> {
        let def = NodeDef { name: op.into(), op: op.into(), ..NodeDef::default() };
        Node { net: self, def, operands: operands.to_vec() }
    }

    /// A node with the attributes that repeat its operands' types.
    pub fn node<'a>(&'a self, op: &str, operands: &[Val<'a>]) -> Node<'a> {
        let mut node = self.node_as_given(op, operands);
        for &(name, position) in attr::types_of(op) {
            if let Some(operand) = operands.get(position).map(|operand| operand.read(Slot::type_number)) {
                node = node.attr(name, Attr::Type(operand));
            }
        }
        node
    }

    pub fn placeholder(&self, name: &str, dtype: DType, shape: Shape) -> Val<'_> {
        let node = self.node("Placeholder", &[]).named(name).attr("dtype", dtype);
        node.attr("shape", Attr::Shape(shape_proto(&shape))).declared(dtype, shape)
    }

    fn literal(&self, array: &Array) -> Node<'_> {
        self.node("Const", &[]).attr("dtype", array.dtype()).attr("value", Attr::Tensor(array.proto().into()))
    }

    pub fn constant(&self, tensor: Result<Tensor, impl Into<Diagnostic>>) -> Val<'_> {
        match tensor {
            Ok(tensor) => self.literal(&Array::from(&tensor)).one(),
            Err(problem) => self.fail(problem.into()),
        }
    }

    /// A constant that is marked as a variable, which TensorFlow's optimiser does not look into.
    pub fn weight(&self, name: &str, array: &Array) -> Val<'_> {
        self.literal(array).named(name).attr("_was_variable", true).one()
    }

    fn int32s(&self, shape: &[usize], numbers: &[i64]) -> Val<'_> {
        match numbers.iter().find(|&&number| i32::try_from(number).is_err()) {
            Some(number) => self.fail(Diagnostic::new(format_args!("{number} is too large for a size or an index"))),
            None => self.constant(Tensor::from_i64s(DType::I32, shape, numbers)),
        }
    }

    pub fn int(&self, number: i64) -> Val<'_> {
        self.int32s(&[], &[number])
    }

    pub fn ints(&self, numbers: &[i64]) -> Val<'_> {
        self.int32s(&[numbers.len()], numbers)
    }

    pub fn pairs(&self, pairs: &[[i64; 2]]) -> Val<'_> {
        self.int32s(&[pairs.len(), 2], pairs.as_flattened())
    }

    pub fn number(&self, dtype: DType, number: f64) -> Val<'_> {
        self.constant(Tensor::from_f64s(dtype, &[], &[number]))
    }

    pub fn text(&self, text: &[u8]) -> Val<'_> {
        self.constant(Tensor::strings(&[], [text]))
    }

    pub fn concat<'a>(&'a self, parts: &[Val<'a>], axis: i64) -> Val<'a> {
        if let [only] = parts {
            return only.op("Identity");
        }
        self.node("ConcatV2", &[parts, &[self.int(axis)]].concat()).attr("N", parts.len() as i64).one()
    }

    pub fn stack<'a>(&'a self, parts: &[Val<'a>], axis: i64) -> Val<'a> {
        if parts.is_empty() {
            return self.ints(&[]);
        }
        self.node("Pack", parts).attr("N", parts.len() as i64).attr("axis", axis).one()
    }

    pub fn einsum<'a>(&'a self, equation: &str, operands: &[Val<'a>]) -> Val<'a> {
        self.node("Einsum", operands).attr("N", operands.len() as i64).attr("equation", equation).one()
    }

    /// The int32 numbers from 0 to below `end`.
    pub fn count_to<'a>(&'a self, end: Val<'a>) -> Val<'a> {
        self.node("Range", &[self.int(0), end, self.int(1)]).one()
    }

    pub fn zeros<'a>(&'a self, dtype: DType, dims: &[Val<'a>]) -> Val<'a> {
        self.node("Fill", &[self.stack(dims, 0), self.number(dtype, 0.0)]).one()
    }

    /// How many tensors there are so far, for [`Net::publish`].
    pub fn mark(&self) -> usize {
        self.0.borrow().slots.len()
    }

    /// Gives a layer's result the layer's name. If it was made after `mark`, later nodes read it by that name.
    pub fn publish(&self, result: Val<'_>, name: &str, mark: usize) {
        let named = self.node("Identity", &[result]).named(name).one().name();
        if result.slot >= mark {
            self.0.borrow_mut().slots[result.slot].name = named;
        }
    }

    fn unknown(&self, dtype: DType, shape: Shape) -> Typed {
        self.0.borrow_mut().typing.unknown(dtype, shape)
    }

    fn add_slot(&self, slot: Slot) -> Val<'_> {
        let mut state = self.0.borrow_mut();
        state.slots.push(slot);
        Val { net: self, slot: state.slots.len() - 1 }
    }
}

impl Slot {
    fn type_number(&self) -> i32 {
        if self.is_list { DataType::DtVariant as i32 } else { type_number(self.typed.dtype) }
    }
}

/// A node that is not added yet.
#[must_use]
pub struct Node<'a> {
    net: &'a Net,
    def: NodeDef,
    operands: Vec<Val<'a>>,
}

impl<'a> Node<'a> {
    pub fn attr(mut self, name: &str, value: impl ToAttr) -> Self {
        self.def.attr.insert(name.into(), AttrValue { value: Some(value.to_attr()) });
        self
    }

    pub fn named(mut self, name: &str) -> Self {
        self.def.name = name.into();
        self
    }

    /// Adds the node, and gives its first result.
    pub fn one(self) -> Val<'a> {
        let [first] = self.first();
        first
    }

    /// Adds the node, and gives its first results.
    pub fn first<const N: usize>(self) -> [Val<'a>; N] {
        let net = self.net;
        let results = self.all();
        let missing = || net.fail(Diagnostic::new("an op has too few results"));
        std::array::from_fn(|port| results.get(port).copied().unwrap_or_else(missing))
    }

    /// Adds the node, and gives its results.
    pub fn all(self) -> Vec<Val<'a>> {
        let net = self.net;
        let ids: Vec<_> = self.operands.iter().map(|operand| operand.read(|slot| slot.typed.id)).collect();
        let results = net.check().and_then(|()| net.0.borrow_mut().typing.results(&self.def, &ids));
        match results {
            Ok(results) => self.add(results, false),
            Err(problem) => vec![net.fail(problem)],
        }
    }

    /// Adds a node that reads or makes a table, a list or a loop, of which [`Typing`] knows nothing.
    pub fn declared(self, dtype: DType, shape: Shape) -> Val<'a> {
        let typed = self.net.unknown(dtype, shape);
        self.add(vec![typed], false)[0]
    }

    /// Adds a node whose result has the type of `model`, or is a list of such tensors.
    pub fn declared_like(self, model: Val<'a>, is_list: bool) -> Val<'a> {
        let typed = self.net.unknown(model.dtype(), model.shape());
        self.add(vec![typed], is_list)[0]
    }

    /// Adds a node that has no result, and gives a control input that waits for it.
    pub fn effect(self) -> String {
        format!("^{}", self.declared(DType::Bool, Vec::new()).name())
    }

    fn add(mut self, results: Vec<Typed>, is_list: bool) -> Vec<Val<'a>> {
        let net = self.net;
        if net.0.borrow().nodes.len() >= MOST_NODES {
            return vec![net.fail(Diagnostic::new("the model needs more than the limit of a million nodes"))];
        }
        let is_in_loop = self.operands.iter().any(|operand| operand.read(|slot| slot.is_in_loop));
        let spell = |operand: &Val<'_>| if is_in_loop { operand.inside_loop().name() } else { operand.name() };
        self.def.input = self.operands.iter().map(spell).chain(self.def.input).collect();
        let name = {
            let mut state = net.0.borrow_mut();
            let wanted = format!("{}{}", state.scope, self.def.name);
            let name = state.fresh_name(&wanted);
            state.nodes.push(NodeDef { name: name.clone(), ..self.def });
            name
        };
        let result = |(port, typed)| {
            let name = if port == 0 { name.clone() } else { format!("{name}:{port}") };
            net.add_slot(Slot { name, typed, is_list, is_in_loop, mask: None })
        };
        results.into_iter().enumerate().map(result).collect()
    }
}
