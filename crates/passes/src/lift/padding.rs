//! A sharded table needs keys of a fixed shape, so models pad the batch before it and slice the padding off after it.

use rustc_hash::FxHashMap;
use tfport_ir::facts::{Axes, Role};
use tfport_ir::matcher::{Match, Matcher, require};
use tfport_ir::{Builder, Dim, Node, Op, Result, Site, Value};

use crate::pattern::Attempt;

/// How many nodes may lie between the padding and the slice.
const REACH: usize = 16;

/// `x[:end]`, computed from what was padded, if every node in between treats each row on its own.
pub fn slice(b: &mut Builder, site: &Site<'_>) -> Attempt {
    let [x, start, end] = site.operands()?;
    require(b.int_of(start) == Some(0), "the slice does not start at 0")?;
    let rows = b.symbolic(end)?.clone();
    let padded = b.first_size(x)?.clone();
    Ok(Unpadder { b, rows, padded, done: FxHashMap::default() }.unpadded(x, REACH)?)
}

struct Unpadder<'a> {
    b: &'a mut Builder,
    rows: Dim,
    padded: Dim,
    done: FxHashMap<Value, Match<Value>>,
}

impl Unpadder<'_> {
    fn unpadded(&mut self, x: Value, reach: usize) -> Match<Value> {
        require(self.b.first_size(x) == Ok(&self.padded), "an operand has other rows than the padded ones")?;
        if !self.done.contains_key(&x) {
            let result = self.rebuild(x, reach.checked_sub(1).ok_or("no padding is in reach")?);
            self.done.insert(x, result);
        }
        self.done[&x].clone()
    }

    fn rebuild(&mut self, x: Value, reach: usize) -> Match<Value> {
        let node = self.b.node(x).clone();
        if node.op == Op::Pad {
            return self.without_padding(node);
        }
        let facts = node.op.facts();
        let rank = self.b.shape_of(x)?.len();
        let mut inputs = node.inputs.clone();
        match facts.axes {
            Axes::OfIndices => {
                let is_row_by_row = match inputs[..] {
                    [_, _, default] => self.b.shape_of(default)?.len() < rank,
                    _ => !self.b.shape_of(inputs[1])?.is_empty(),
                };
                require(is_row_by_row, "a lookup is not row by row")?;
                inputs[1] = self.unpadded(inputs[1], reach)?;
            }
            Axes::Leading(1..) => inputs[0] = self.unpadded(inputs[0], reach)?,
            // A string op may fail on the filler, as a number's parser does.
            Axes::Elementwise if facts.role == Role::Arithmetic => {
                for input in &mut inputs {
                    if self.b.shape_of(*input)?.len() == rank {
                        *input = self.unpadded(*input, reach)?;
                    }
                }
            }
            Axes::Other if node.op == Op::Reshape => {
                inputs[0] = self.unpadded(inputs[0], reach)?;
                let row = self.b.shape_of(x)?[1..].iter().map(|dim| dim.known().filter(|&size| size > 0));
                let sizes: Vec<_> = [Some(-1)]
                    .into_iter()
                    .chain(row)
                    .collect::<Option<_>>()
                    .ok_or("a row is reshaped to unknown sizes")?;
                inputs[1] = self.b.int_vector(&sizes);
            }
            Axes::Leading(0) | Axes::Elementwise | Axes::Other => {
                return Err("a node does not treat each row on its own".into());
            }
        }
        let slicer = self.b.set_origin(node.origin);
        let result = self.b.emit(node.op, &inputs).or(Err("a node does not take the rows without padding".into()));
        self.b.set_origin(slicer);
        result
    }

    /// What `pad` pads, if it only adds the rows that are sliced off again.
    fn without_padding(&mut self, pad: Node) -> Match<Value> {
        let amounts = self.b.ty(pad.inputs[1]).contents.as_ref().ok_or("the amounts of padding are unknown")?;
        let only_after = amounts.iter().enumerate().all(|(at, amount)| at == 1 || amount.known() == Some(0));
        require(
            only_after && self.b.first_size(pad.inputs[0]) == Ok(&self.rows),
            "the padding is not what is sliced off",
        )?;
        let slicer = self.b.set_origin(pad.origin);
        let kept = keep_check(self.b, pad.inputs[1]);
        self.b.set_origin(slicer);
        kept.or(Err("the padding cannot be checked"))?;
        Ok(pad.inputs[0])
    }
}

/// The padding goes, but a batch that is too large for it must still fail.
fn keep_check(b: &mut Builder, amounts: Value) -> Result<()> {
    let after = b.element(amounts, 0).and_then(|of_rows| b.element(of_rows, 1))?;
    let zero = b.int(0);
    let fits = b.less_equal(zero, after)?;
    b.assert(fits, "a padding is negative: the batch is larger than the size that the model pads it to")
}
