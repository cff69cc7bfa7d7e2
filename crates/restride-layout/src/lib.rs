//! Describes, normalises, joins and walks memory layouts. Pure: no memory is touched here.
#![forbid(unsafe_code)]

mod nest;

pub use nest::{Axis, LIST_SLOTS, Nest, Side, Step};
