//! Describes, normalises, joins and walks memory layouts. Pure: no memory is touched here.
//!
//! A [`Strided`] describes one side of a copy. Two of them join into a [`Nest`], which engines
//! run, and which [`Chunks`] cuts into pieces of bounded size. A [`Layout`] describes what
//! strides cannot: lists, structs and anything else that an MPI datatype can.
#![forbid(unsafe_code)]

mod chunks;
mod error;
mod levels;
mod nest;
mod overlap;
mod scalar;
mod strided;
#[doc(hidden)]
pub mod tree;

pub use chunks::{Chunk, Chunks};
pub use error::LayoutError;
pub use levels::Levels;
pub use nest::{Axis, LIST_SLOTS, Listed, Nest, Side, Step};
pub use overlap::{may_overlap, may_repeat_bytes};
pub use scalar::Scalar;
pub use strided::Strided;
pub use tree::{Distribution, Layout, Order, Segment, Segments};
