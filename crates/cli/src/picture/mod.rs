//! A picture of a model: a box per layer, drawn as SVG with our own layout, or as DOT for Graphviz's.

mod groups;
mod layers;
mod layout;
mod render;

pub use layers::Layers;
pub use render::{dot, svg};
