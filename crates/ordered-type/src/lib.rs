//! Tensor types with named dimensions, in two orders at once.
//!
//! TensorFlow lays a tensor out in axis order. Vespa lays it out by dimension name, sorted as strings, so `d10` comes
//! before `d2`. An [`OrderedType`] holds the dimensions in TensorFlow's order and knows both layouts. The [`Renamer`]
//! chooses names for all the axes of a graph. This crate knows no graph, no op and no file format.
//!
//! ```
//! use tfport_ordered_type::OrderedType;
//!
//! let matrix: OrderedType = "tensor<float>(b[2],a[3])".parse()?;
//! assert_eq!(matrix.dimension_map(), [1, 0]);
//! assert_eq!(*matrix.remap(&[1, 2, 3, 4, 5, 6])?, [1, 4, 2, 5, 3, 6]);
//! # Ok::<(), tfport_ordered_type::Error>(())
//! ```
#![warn(missing_docs)]

mod dimension;
mod error;
mod layout;
mod ordered;
mod renamer;
mod text;
mod verify;

pub use dimension::{CellType, Dimension};
pub use error::Error;
pub use ordered::OrderedType;
pub use renamer::{Axis, Edge, Naming, Renamer};
pub use verify::verify_outputs;
