//! Questions about the nodes behind a value, from which patterns are put together.
//!
//! They are asked in the same way of a [`Builder`] and of a finished [`Graph`]. A "no" is a [`Miss`], which `?` passes
//! up, so that a pattern can say why it did not fire.

use tfport_tensor::{Constant, DType, Tensor};

use crate::op::{Binary, Unary};
use crate::{Builder, Dim, Graph, Node, Op, Type, Value};

/// The most elements of a constant that is read to look at the graph.
const READABLE: usize = 1 << 16;

/// What a pattern found, or why it found nothing.
pub type Match<T> = Result<T, Miss>;

/// Why a pattern does not hold.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Miss {
    /// A value comes from another primitive than the pattern has there.
    Other { wanted: Box<Op>, found: Value },
    /// A condition is not met. This says what is so instead.
    Unmet(&'static str),
}

impl From<&'static str> for Miss {
    fn from(reason: &'static str) -> Self {
        Self::Unmet(reason)
    }
}

/// Misses for this reason unless `condition` holds.
pub fn require(condition: bool, otherwise: &'static str) -> Match<()> {
    if condition { Ok(()) } else { Err(Miss::Unmet(otherwise)) }
}

/// A graph in which patterns can be looked for.
pub trait Matcher {
    /// The node that gives `x`.
    fn producer(&self, x: Value) -> &Node;

    fn type_of(&self, x: Value) -> &Type {
        &self.producer(x).types[x.port()]
    }

    /// The operands of the node that gives `x`, if it is `op` and has `N`.
    fn operands<const N: usize>(&self, x: Value, op: &Op) -> Match<[Value; N]> {
        let node = self.producer(x);
        if node.op != *op {
            return Err(Miss::Other { wanted: Box::new(op.clone()), found: x });
        }
        node.inputs[..].try_into().or(Err(Miss::Unmet("a node has another number of operands")))
    }

    fn operand_of(&self, x: Value, unary: Unary) -> Match<Value> {
        self.operands(x, &Op::Unary(unary)).map(|[operand]| operand)
    }

    fn sides_of(&self, x: Value, binary: Binary) -> Match<[Value; 2]> {
        self.operands(x, &Op::Binary(binary))
    }

    /// What `read` makes of the operands of a commutative `binary`, as they stand or else swapped.
    fn either_way<T>(&self, x: Value, binary: Binary, read: impl Fn(Value, Value) -> Match<T>) -> Match<T> {
        let [left, right] = self.sides_of(x, binary)?;
        read(left, right).or_else(|first| read(right, left).or(Err(first)))
    }

    /// The left operand, and the integer scalar on the right.
    fn with_int(&self, x: Value, binary: Binary) -> Match<(Value, i64)> {
        let [left, right] = self.sides_of(x, binary)?;
        Ok((left, self.int_of(right).ok_or("a right operand is no constant integer")?))
    }

    /// What is gathered on the first axis, and the indices.
    fn gathered_rows(&self, x: Value) -> Match<[Value; 2]> {
        self.operands(x, &Op::Gather { axis: 0, batch_dims: 0 })
    }

    /// `x` before any casts between int32 and int64. Only for values that are known to fit in both.
    fn uncast(&self, mut x: Value) -> Value {
        let is_index = |x| matches!(self.type_of(x).dtype, DType::I32 | DType::I64);
        while matches!(self.producer(x).op, Op::Cast(_)) && is_index(x) && is_index(self.producer(x).inputs[0]) {
            x = self.producer(x).inputs[0];
        }
        x
    }

    /// `x` before the ops that change only its shape.
    fn unshaped(&self, mut x: Value) -> Value {
        while self.producer(x).op.only_reshapes() {
            x = self.producer(x).inputs[0];
        }
        x
    }

    /// The size of the first axis.
    fn first_size(&self, x: Value) -> Match<&Dim> {
        Ok(self.type_of(x).shape.as_ref().and_then(|dims| dims.first()).ok_or("a tensor has no known first axis")?)
    }

    fn shape_of(&self, x: Value) -> Match<&[Dim]> {
        Ok(self.type_of(x).shape.as_deref().ok_or("a rank is not known")?)
    }

    /// The value of an integer scalar, as a symbol if it is not known.
    fn symbolic(&self, x: Value) -> Match<&Dim> {
        let ty = self.type_of(x);
        Ok(ty
            .contents
            .as_ref()
            .filter(|_| ty.rank() == Some(0))
            .and_then(|all| all.first())
            .ok_or("a size is no integer scalar")?)
    }

    fn constant_of(&self, x: Value) -> Match<&Constant> {
        Ok(self.producer(x).op.as_constant().ok_or("an operand is not constant")?)
    }

    /// A constant that is small enough to read, and undamaged.
    fn tensor_of(&self, x: Value) -> Option<Tensor> {
        self.producer(x).op.as_constant().filter(|c| c.len() <= READABLE && c.verify().is_ok())?.load().ok()
    }

    /// The elements of a small integer or bool constant.
    fn ints_of(&self, x: Value) -> Option<Vec<i64>> {
        self.tensor_of(x).filter(|tensor| !tensor.dtype().is_float())?.to_i64s().ok()
    }

    /// The integer in a constant scalar.
    fn int_of(&self, x: Value) -> Option<i64> {
        (self.type_of(x).rank() == Some(0)).then(|| self.ints_of(x)?.pop())?
    }

    /// The number in a constant of one element, or in one that repeats it.
    fn number_of(&self, x: Value) -> Option<f64> {
        self.producer(x).op.as_constant()?.uniform()?.to_f64s().ok()?.pop()
    }

    /// The number in a constant scalar. One of higher rank could change a shape by broadcasting.
    fn scalar_of(&self, x: Value) -> Option<f64> {
        self.number_of(x).filter(|_| self.type_of(x).rank() == Some(0))
    }

    /// Whether `x` is the vector 0, 1, 2 and so on.
    fn is_iota(&self, x: Value) -> bool {
        if let Ok([start, _, step]) = self.operands(x, &Op::Range) {
            return self.int_of(start) == Some(0) && self.int_of(step) == Some(1);
        }
        let counts_up = |all: Vec<i64>| all.iter().copied().eq(0..all.len() as i64);
        self.type_of(x).rank() == Some(1) && self.ints_of(x).is_some_and(counts_up)
    }

    /// A miss in this graph, in words.
    fn describe(&self, miss: &Miss) -> String {
        match miss {
            Miss::Other { wanted, found } => {
                let found = self.producer(*found);
                format!("wanted {wanted:?}, but `{}` gives {}", found.origin.name, found.op.name())
            }
            Miss::Unmet(reason) => (*reason).into(),
        }
    }
}

impl Matcher for Builder {
    fn producer(&self, x: Value) -> &Node {
        self.node(x)
    }
}

impl Matcher for Graph {
    fn producer(&self, x: Value) -> &Node {
        self.node(x.node)
    }
}
