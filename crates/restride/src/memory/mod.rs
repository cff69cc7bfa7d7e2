//! Kinds of memory, memory that we own, and memory that views borrow.

mod allocation;
mod buffer;
mod kind;
mod region;

pub(crate) use allocation::Allocation;
pub use buffer::Buffer;
pub use kind::Memory;
pub(crate) use region::Extent;
pub use region::{Region, RegionMut};
