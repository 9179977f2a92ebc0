//! A sharded table needs keys of a fixed shape, so models pad the batch before it and slice the padding off after it.

use rustc_hash::FxHashMap;
use tfport_ir::facts::{Axes, Role};
use tfport_ir::{Builder, Dim, Node, Op, Result, Value};

use super::pattern::{first_size, int, require, symbolic};

/// How many nodes may lie between the padding and the slice.
const REACH: usize = 16;

/// `x[:end]`, computed from what was padded, if every node in between treats each row on its own.
pub fn slice(b: &mut Builder, x: Value, start: Value, end: Value) -> Option<Result<Value>> {
    require(int(b, start) == Some(0))?;
    let (rows, padded) = (symbolic(b, end)?.clone(), first_size(b, x)?.clone());
    Unpadder { b, rows, padded, done: FxHashMap::default() }.unpadded(x, REACH).map(Ok)
}

struct Unpadder<'a> {
    b: &'a mut Builder,
    rows: Dim,
    padded: Dim,
    done: FxHashMap<Value, Option<Value>>,
}

impl Unpadder<'_> {
    fn unpadded(&mut self, x: Value, reach: usize) -> Option<Value> {
        require(first_size(self.b, x) == Some(&self.padded))?;
        if !self.done.contains_key(&x) {
            let result = self.rebuild(x, reach.checked_sub(1)?);
            self.done.insert(x, result);
        }
        self.done[&x]
    }

    fn rebuild(&mut self, x: Value, reach: usize) -> Option<Value> {
        let node = self.b.node(x).clone();
        if node.op == Op::Pad {
            return self.without_padding(node);
        }
        let facts = node.op.facts();
        let rank = self.b.ty(x).rank()?;
        let mut inputs = node.inputs.clone();
        match facts.axes {
            Axes::OfIndices => {
                let is_row_by_row = match inputs[..] {
                    [_, _, default] => self.b.ty(default).rank()? < rank,
                    _ => self.b.ty(inputs[1]).rank()? > 0,
                };
                require(is_row_by_row)?;
                inputs[1] = self.unpadded(inputs[1], reach)?;
            }
            Axes::Leading(1..) => inputs[0] = self.unpadded(inputs[0], reach)?,
            // A string op may fail on the filler, as a number's parser does.
            Axes::Elementwise if facts.role == Role::Arithmetic => {
                for input in &mut inputs {
                    if self.b.ty(*input).rank()? == rank {
                        *input = self.unpadded(*input, reach)?;
                    }
                }
            }
            Axes::Other if node.op == Op::Reshape => {
                inputs[0] = self.unpadded(inputs[0], reach)?;
                let row = self.b.ty(x).shape.as_ref()?[1..].iter().map(|dim| dim.known().filter(|&size| size > 0));
                let sizes: Vec<_> = [Some(-1)].into_iter().chain(row).collect::<Option<_>>()?;
                inputs[1] = self.b.int_vector(&sizes);
            }
            Axes::Leading(0) | Axes::Elementwise | Axes::Other => return None,
        }
        let slicer = self.b.set_origin(node.origin);
        let result = self.b.emit(node.op, &inputs).ok();
        self.b.set_origin(slicer);
        result
    }

    /// What `pad` pads, if it only adds the rows that are sliced off again.
    fn without_padding(&mut self, pad: Node) -> Option<Value> {
        let amounts = self.b.ty(pad.inputs[1]).contents.as_ref()?;
        let only_after = amounts.iter().enumerate().all(|(at, amount)| at == 1 || amount.known() == Some(0));
        require(only_after && first_size(self.b, pad.inputs[0]) == Some(&self.rows))?;
        let slicer = self.b.set_origin(pad.origin);
        let kept = keep_check(self.b, pad.inputs[1]);
        self.b.set_origin(slicer);
        kept.ok().map(|()| pad.inputs[0])
    }
}

/// The padding goes, but a batch that is too large for it must still fail.
fn keep_check(b: &mut Builder, amounts: Value) -> Result<()> {
    let after = b.element(amounts, 0).and_then(|of_rows| b.element(of_rows, 1))?;
    let zero = b.int(0);
    let fits = b.less_equal(zero, after)?;
    b.assert(fits, "a padding is negative: the batch is larger than the size that the model pads it to")
}
