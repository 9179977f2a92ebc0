//! Tensor lists. The two common kinds are plain tensors; only the others need an ONNX sequence.

use tfport_ir::{Dim, Type};
use tfport_tensor::DType::{self, I64};

use super::{Held, Site, form, scatter};
use crate::net::{Form, Net, Turn, Wire};

#[derive(Clone, Copy)]
pub enum List<'n> {
    /// The rows of a tensor.
    Whole(Wire<'n>),
    /// What a loop wrote to the start of a list, in order. The rest was never set.
    Scanned {
        rows: Wire<'n>,
        len: Wire<'n>,
    },
    Stored(Stored<'n>),
}

/// Any list. Writing only ever appends to the sequence.
#[derive(Clone, Copy)]
pub struct Stored<'n> {
    /// A sequence of tensors, whose rows are elements.
    blocks: Wire<'n>,
    /// `[len, 2]`: the block and the row of each element, or -1 where none was set.
    slots: Wire<'n>,
}

pub fn operand<'n>(site: &Site<'_, 'n>, operand: usize) -> List<'n> {
    let Held::List(list) = site.held(operand) else { unreachable!("the operand was typed as a list") };
    *list
}

impl<'n> List<'n> {
    pub fn reserved(len: Wire<'n>, dtype: DType) -> Self {
        let slots = len.net.int(-1).expand(len.net.join(&[len, len.net.int(2)]));
        Self::Stored(Stored { blocks: empty_sequence(len.net, dtype), slots })
    }

    pub fn len(self) -> Wire<'n> {
        match self {
            Self::Whole(rows) => rows.size(0),
            Self::Scanned { len, .. } => len,
            Self::Stored(stored) => stored.slots.size(0),
        }
    }

    fn stored(self) -> Stored<'n> {
        let rows = match self {
            Self::Stored(stored) => return stored,
            Self::Whole(rows) | Self::Scanned { rows, .. } => rows,
        };
        let slots = rows.size(0).iota().unsqueeze(1) * rows.net.ints(&[0, 1]);
        Stored { blocks: rows.apply("SequenceConstruct"), slots }.resized(self.len())
    }

    /// The list as the values that a branch or a loop passes on.
    pub fn parts(self) -> [Wire<'n>; 2] {
        let Stored { blocks, slots } = self.stored();
        [blocks, slots]
    }

    pub fn part_forms(dtype: DType) -> [Form; 2] {
        [Form::sequence(dtype), Form::tensor(I64, Some(vec![Dim::fresh(), Dim::Known(2)]))]
    }

    pub fn from_parts([blocks, slots]: [Wire<'n>; 2]) -> Self {
        Self::Stored(Stored { blocks, slots })
    }
}

fn empty_sequence(net: &Net, dtype: DType) -> Wire<'_> {
    net.call("SequenceEmpty", dtype).set("dtype", dtype).done()
}

impl<'n> Stored<'n> {
    fn resized(self, len: Wire<'n>) -> Self {
        let amounts = (len - self.slots.size(0)).max(0) * len.net.ints(&[0, 0, 1, 0]);
        Self { slots: self.slots.call("Pad").with(amounts).data(-1).done().slice(0, 0, len), ..self }
    }

    fn block_count(self) -> Wire<'n> {
        self.blocks.call("SequenceLength").gives(I64)
    }

    fn block(self, index: Wire<'n>) -> Wire<'n> {
        self.blocks.call("SequenceAt").with(index).done()
    }

    /// The shape of an element that was never set.
    fn unset_shape(self, stated: Wire<'n>) -> Wire<'n> {
        let last = || self.block(stated.net.int(-1)).shape_from(1);
        stated.net.branch(self.block_count().equals(0), &[Form::ranked(I64, 1)], &|none| {
            vec![if none { stated } else { last() }]
        })[0]
    }

    fn get(self, position: Wire<'n>, stated: Wire<'n>, element: Form) -> Wire<'n> {
        let (net, slot) = (position.net, self.slots.gather(position, 0));
        net.branch(slot.at(0).less(0), &[element], &|unset| match unset {
            true => vec![net.zero(self.blocks.dtype).expand(self.unset_shape(stated))],
            false => vec![self.block(slot.at(0)).gather(slot.at(1), 0)],
        })[0]
    }
}

/// The shape of an element as far as the reader states it, with 0 for an unknown size.
fn stated_shape<'n>(site: &Site<'_, 'n>, operand: usize, dims: Option<&[Dim]>) -> Wire<'n> {
    let known = dims.unwrap_or_default().iter().map(|dim| dim.size().unwrap_or(0)).collect::<Vec<_>>();
    match site.optional(operand).filter(|_| dims.is_none() || site.ty(operand).count() == Some(known.len())) {
        Some(stated) if dims.is_some() => stated.max(site.net.sizes(&known)),
        Some(stated) => stated.max(0),
        None => site.net.sizes(&known),
    }
}

pub fn get<'n>(site: &Site<'_, 'n>) -> Wire<'n> {
    let position = site.wire(1).guarded();
    match operand(site, 0) {
        List::Whole(rows) => rows.gather(position, 0),
        list => list.stored().get(position, stated_shape(site, 2, site.result().shape.as_deref()), form(site.result())),
    }
}

pub fn set<'n>(site: &Site<'_, 'n>, grow: bool) -> List<'n> {
    let (list, position) = (operand(site, 0), site.wire(1));
    let old = if grow { list.stored().resized(list.len().max(position + 1)) } else { list.stored() };
    let slot = (old.block_count() * site.net.ints(&[1, 0])).unsqueeze(0);
    List::Stored(Stored {
        blocks: old.blocks.call("SequenceInsert").with(site.wire(2).unsqueeze(0)).done(),
        slots: scatter::rows(old.slots, 2, position.guarded().flatten(), slot, None),
    })
}

pub fn resize<'n>(site: &Site<'_, 'n>) -> List<'n> {
    List::Stored(operand(site, 0).stored().resized(site.wire(1)))
}

fn row_dims(ty: &Type) -> Option<&[Dim]> {
    ty.shape.as_ref()?.get(1..)
}

pub fn stack<'n>(site: &Site<'_, 'n>) -> Wire<'n> {
    let (net, dims) = (site.net, row_dims(site.result()));
    let stated = stated_shape(site, 1, dims);
    if !matches!(operand(site, 0), List::Whole(_)) {
        guard_empty(site);
    }
    match operand(site, 0) {
        List::Whole(rows) => rows,
        List::Scanned { rows, len } => {
            // After no turn at all, onnxruntime has 0 for the sizes that it could not know.
            let (count, row) = (rows.size(0), rows.shape_from(1).max(stated));
            let rest = net.zero(rows.dtype).expand(net.join(&[len - count, row]));
            net.concat(&[rows.reshape(net.join(&[count, row])), rest], 0)
        }
        List::Stored(stored) => unless_empty(site, stored, net.join(&[net.int(0), stated]), &|count| {
            let element = Form::tensor(stored.blocks.dtype, dims.map(<[Dim]>::to_vec));
            net.run_loop((Some(count), None), &[], |turn, _| Turn {
                again: None,
                carried: Vec::new(),
                scanned: vec![(stored.get(turn, stated, element.clone()), element)],
            })[0]
        }),
    }
}

/// TensorFlow stacks a list with no element set only if it is told their whole shape.
fn guard_empty(site: &Site<'_, '_>) {
    let is_empty = match operand(site, 0) {
        List::Scanned { rows, .. } => rows.size(0).equals(0),
        list @ (List::Whole(_) | List::Stored(_)) => list.len().equals(0),
    };
    let is_bad = match site.optional(1).map(|stated| (stated, &site.ty(1).contents)) {
        Some((_, Some(sizes))) if sizes.iter().all(Dim::is_size) => return,
        Some((stated, _)) => is_empty & stated.less(0),
        None => is_empty,
    };
    site.net.fail_if_any(is_bad, "an empty list of elements whose shape is not known cannot be stacked");
}

pub fn concat<'n>(site: &Site<'_, 'n>) -> Wire<'n> {
    let (net, stored, dtype) = (site.net, operand(site, 0).stored(), site.result().dtype);
    let stated = stated_shape(site, 1, site.result().shape.as_deref());
    unless_empty(site, stored, net.join(&[net.int(0), stated.slice(0, 1, i64::MAX)]), &|count| {
        let initial = (empty_sequence(net, dtype), Form::sequence(dtype));
        let elements = net.run_loop((Some(count), None), &[initial], |turn, elements| {
            let element = stored.get(turn, stated, form(site.result()));
            Turn {
                again: None,
                carried: vec![elements[0].call("SequenceInsert").with(element).done()],
                scanned: Vec::new(),
            }
        });
        elements[0].call("ConcatFromSequence").set("axis", 0).done()
    })
}

/// `joined` of the list's length, or a tensor of `empty_shape` if that is 0.
fn unless_empty<'n>(
    site: &Site<'_, 'n>,
    list: Stored<'n>,
    empty_shape: Wire<'n>,
    joined: &dyn Fn(Wire<'n>) -> Wire<'n>,
) -> Wire<'n> {
    let (net, count) = (site.net, list.slots.size(0));
    // Sizes are left open, since those of the empty tensor would contradict the others.
    let result = site.result().rank().map_or(form(site.result()), |rank| Form::ranked(list.blocks.dtype, rank));
    net.branch(count.equals(0), &[result], &|empty| {
        vec![if empty { net.zero(list.blocks.dtype).expand(empty_shape) } else { joined(count) }]
    })[0]
}
