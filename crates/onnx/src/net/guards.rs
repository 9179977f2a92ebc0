//! Guards: nodes that fail the run where TensorFlow would. ONNX has no assertion, so each is a gather out of bounds.
//!
//! A guard that passes gives 0. Those of a graph are joined and flow into one of its outputs, so that no engine takes
//! them for unused.

use tfport_ir::printable;
use tfport_tensor::DType::{Bool, I32};

use super::{Form, Net, Wire};

/// A guard is named after its message, which onnxruntime then quotes. This many characters of it are kept.
const LONGEST_MESSAGE: usize = 200;

impl Net {
    /// Fails the run if the scalar `is_bad` is true.
    pub fn fail_if(&self, is_bad: Wire<'_>, message: &str) {
        self.fail_unless_zero(is_bad.cast(I32), message);
    }

    /// Fails the run if any element of `is_bad` is true.
    pub fn fail_if_any(&self, is_bad: Wire<'_>, message: &str) {
        self.fail_unless_zero(is_bad.cast(I32).call("ReduceSum").set("keepdims", false).done(), message);
    }

    /// Fails the run if the integer scalar `count`, which is not negative, is above 0.
    pub fn fail_unless_zero(&self, count: Wire<'_>, message: &str) {
        if !self.checked {
            return;
        }
        let passed = self.number(I32, 0.0).flatten().gather(count, 0);
        let origin = self.state.borrow().origin.clone();
        passed.label(|| format!("{origin}: {}", printable(message).chars().take(LONGEST_MESSAGE).collect::<String>()));
        self.require_run(passed);
    }

    /// Makes the open graph compute `zero`, an int32 scalar that comes after some guards.
    pub fn require_run(&self, zero: Wire<'_>) {
        let state = &mut *self.state.borrow_mut();
        if !state.open.iter().any(|block| block.guards.contains(&zero.id)) {
            state.open.last_mut().expect("the main graph is open").guards.insert(zero.id);
        }
    }

    /// Makes one of the open graph's `outputs` wait for its guards: a scalar if there is one, since it is copied.
    pub(super) fn wait_for_guards<'n>(&'n self, outputs: &mut [(Wire<'n>, Form)]) {
        let guards = std::mem::take(&mut self.state.borrow_mut().open.last_mut().expect("a graph is open").guards);
        let tensors = outputs.iter_mut().filter(|(_, form)| !form.is_sequence);
        let smallest = tensors.min_by_key(|(_, form)| form.shape.as_ref().map_or(usize::MAX, Vec::len));
        let Some((output, _)) = smallest.filter(|_| !guards.is_empty()) else { return };
        let zeros: Vec<_> = guards.into_iter().map(|id| Wire { net: self, id, dtype: I32 }).collect();
        let zero = if let [only] = zeros[..] { only } else { self.call("Max", I32).all_data(zeros).done() };
        *output = if output.dtype.is_number() { *output + zero } else { output.unless(zero.cast(Bool), *output) };
    }
}
