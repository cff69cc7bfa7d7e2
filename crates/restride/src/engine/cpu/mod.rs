//! Copies between two layouts in host memory.
//!
//! A [`CpuNest`] picks a kernel for a loop nest. A kernel numbers its work, so that any range of
//! it can run on any thread; the [team](crate::base::team) supplies the threads.

mod block;
mod cursor;
mod in_place;
mod kernel;
mod long_runs;
mod moves;
mod operation;
mod pattern;
mod permute;
mod picked;
mod program;
mod runs;
mod simd;
mod streamer;
#[cfg(test)]
pub(crate) mod tests;
mod vector;

pub(crate) use cursor::{List, Place, divide};
pub(crate) use in_place::InPlace;
pub(crate) use long_runs::copy_long;
pub(crate) use operation::{CpuOperation, is_transposed};
pub(crate) use pattern::{Field, RecordShuffle};
pub(crate) use picked::PickedRecord;
pub(crate) use program::{CpuNest, Options, TRAFFIC_PER_THREAD};
pub(crate) use runs::Series;
pub(crate) use simd::Simd;

/// Bytes in a cache line.
pub(crate) const LINE: usize = 64;

/// How many bytes reads run ahead of a copy: enough to cover the latency of memory.
const FETCH_AHEAD: usize = 4096;
