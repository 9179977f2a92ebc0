//! Inputs and outputs that have another name or layout in the file than in the graph.

use std::collections::BTreeMap;

/// The axes of a batch of images, `[n, h, w, c]`, in the order `[n, c, h, w]`.
pub const TO_NCHW: [usize; 4] = [0, 3, 1, 2];
/// The permutation that undoes [`TO_NCHW`].
pub const FROM_NCHW: [usize; 4] = [0, 2, 3, 1];

/// How the inputs, or the outputs, differ. Each is known by its name in the graph.
#[derive(Debug, Clone, Default)]
pub struct PortChanges {
    /// Their names in the file.
    pub names: BTreeMap<String, String>,
    /// Those that the file has as `[n, c, h, w]`. They must have four axes.
    pub nchw: Vec<String>,
}

impl PortChanges {
    /// The name that the port is to have in the file.
    pub fn name<'a>(&'a self, port: &'a String) -> &'a String {
        self.names.get(port).unwrap_or(port)
    }
}

/// The sizes of a batch of images, with the channels second.
pub fn sizes_as_nchw<T: Clone>(sizes: &[T]) -> Vec<T> {
    TO_NCHW.iter().map(|&axis| sizes[axis].clone()).collect()
}
