//! Loops and their lists. A loop is a frame, as in TensorFlow 1, so it needs no functions.
//!
//! A node lies in the loop if one of its operands does. What depends on no variable of the loop is thus computed once.

use tfport_ir::{Result, ensure};

use super::{Net, Node, Slot, Val};

impl Net {
    /// Applies `step` to `initial`, `count` times. It is also given the number of the step. Loops do not nest.
    pub fn repeat<'a>(
        &'a self,
        count: Val<'a>,
        initial: &[Val<'a>],
        step: impl FnOnce(Val<'a>, &[Val<'a>]) -> Result<Vec<Val<'a>>>,
    ) -> Result<Vec<Val<'a>>> {
        let frame = self.reserve_name("while");
        self.0.borrow_mut().frame = frame;
        let initial = [&[self.int(0)], initial].concat();
        // Each variable's `Merge` names a node that is written only after the body.
        let back_edges: Vec<_> = initial.iter().map(|_| self.reserve_name("NextIteration")).collect();
        let merge = |(value, back_edge): (&Val<'a>, &String)| {
            let mut node = self.node("Merge", &[value.enter(false)]).attr("N", 2);
            node.def.input.push(back_edge.clone());
            node.passing(*value)
        };
        let merged: Vec<_> = initial.iter().zip(&back_edges).map(merge).collect();
        let goes_on = merged[0].with("Less", count);
        let goes_on = self.node("LoopCond", &[goes_on]).passing(goes_on);
        let stopped: Vec<_> =
            merged.iter().map(|&value| self.node("Switch", &[value, goes_on]).passing(value)).collect();
        let second_result = |&switch: &Val<'a>| {
            let going = self.add_slot(switch.read(|slot| Slot { name: format!("{}:1", slot.name), ..slot.clone() }));
            self.node("Identity", &[going]).passing(going)
        };
        let current: Vec<_> = stopped.iter().map(second_result).collect();
        let next = [vec![current[0] + 1.0], step(current[0], &current[1..])?].concat();
        self.check()?;
        ensure!(next.len() == initial.len(), "the layer is given another number of states than it has");
        for (value, back_edge) in next.into_iter().zip(back_edges) {
            let mut def = self.node("NextIteration", &[value]).def;
            def.name = back_edge;
            def.input.push(value.name());
            self.0.borrow_mut().nodes.push(def);
        }
        let exit = |&value: &Val<'a>| self.node("Exit", &[value]).passing(value).placed(false);
        Ok(stopped[1..].iter().map(exit).collect())
    }

    fn reserve_name(&self, name: &str) -> String {
        let mut state = self.0.borrow_mut();
        let wanted = format!("{}{name}", state.scope);
        state.fresh_name(&wanted)
    }

    /// Room for `count` tensors like `model`.
    pub fn empty_list<'a>(&'a self, model: Val<'a>, count: Val<'a>) -> Val<'a> {
        let node = self.node("TensorListReserve", &[self.stack(&model.dims(), 0), count]);
        node.attr("element_dtype", model.dtype()).declared_like(model, true)
    }
}

impl<'a> Node<'a> {
    /// Adds a node that hands `value` on, which may be a list.
    fn passing(self, value: Val<'a>) -> Val<'a> {
        self.declared_like(value, value.read(|slot| slot.is_list))
    }
}

impl<'a> Val<'a> {
    fn placed(self, is_in_loop: bool) -> Self {
        self.net.0.borrow_mut().slots[self.slot].is_in_loop = is_in_loop && self.slot != 0;
        self
    }

    fn enter(self, is_constant: bool) -> Self {
        let frame = self.net.0.borrow().frame.clone();
        let node = self.net.node("Enter", &[self]).attr("frame_name", frame.as_str());
        node.attr("is_constant", is_constant).passing(self).placed(true)
    }

    pub(super) fn inside_loop(self) -> Self {
        if self.read(|slot| slot.is_in_loop) { self } else { self.enter(true) }
    }

    /// Of a list's tensors.
    fn element_shape(self) -> Self {
        self.net.ints(&self.shape().iter().map(|size| size.unwrap_or(-1)).collect::<Vec<_>>())
    }

    /// A list of the slices along the first axis.
    pub fn unstack_to_list(self) -> Self {
        let shape = self.shape().into_iter().skip(1).collect();
        let typed = self.net.unknown(self.dtype(), shape);
        let model = self.net.add_slot(self.read(|slot| Slot { typed, ..slot.clone() }));
        self.net.node("TensorListFromTensor", &[self, model.element_shape()]).declared_like(model, true)
    }

    pub fn item(self, index: Self) -> Self {
        let node = self.net.node("TensorListGetItem", &[self, index, self.element_shape()]);
        node.attr("element_dtype", self.dtype()).declared_like(self, false)
    }

    pub fn with_item(self, index: Self, item: Self) -> Self {
        self.net.node("TensorListSetItem", &[self, index, item]).passing(self)
    }

    /// The tensors of a list, along a new first axis of `length`.
    pub fn stack_list(self, length: Option<i64>) -> Self {
        let node = self.net.node("TensorListStack", &[self, self.element_shape()]);
        node.attr("element_dtype", self.dtype()).declared(self.dtype(), [vec![length], self.shape()].concat())
    }
}
