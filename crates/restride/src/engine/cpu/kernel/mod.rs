//! The loops that move bytes, and the choice among them.

mod boxed;
mod grid;
mod listed;
mod parts;
mod scattered;
mod shuffle;
mod strided;
mod tile;

use std::fmt::Debug;
use std::ops::Range;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use restride_layout::{Axis, Nest};

use super::cursor::BoundNest;
use super::{FETCH_AHEAD, LINE, Options};
use boxed::Boxed;
use grid::BareRows;
use listed::ListedRuns;
use parts::Parts;
use scattered::Scattered;
use shuffle::Shuffle;
use strided::ShortRuns;
use tile::Tile;

/// Shorter stretches of the destination have too few whole lines to be worth streaming.
const MIN_STREAMED: usize = 256;

/// Copies that span less than this are taken to be in the cache, where fetching only costs time.
const MIN_FETCHED_SPAN: usize = 512 << 10;

/// The processor follows runs up to this far apart by itself, so fetching them pays only once they
/// span that much, and so come from memory.
const MAX_FOLLOWED_STRIDE: usize = 1024;
const MIN_FOLLOWED_SPAN: usize = 128 << 20;

/// A large copy reads this many distant places by turns. The processor fetches ahead in each page
/// by itself, so one core gets more from memory that way.
const STREAMS: usize = 4;

/// An axis with fewer positions does not pay for starting a loop.
const MIN_LEN: usize = 12;

/// A way to copy one nest, as numbered units of work that write disjoint bytes.
pub(super) trait CpuKernel: Debug + Send + Sync + RefUnwindSafe {
    /// The name of the kind of layout.
    fn class(&self) -> &'static str {
        "rows"
    }

    /// Whether one instruction moves several runs.
    fn is_vectorised(&self) -> bool {
        false
    }

    /// Whether its loops would be so short that a table of offsets, [`Boxed`], is faster.
    fn is_wasteful(&self) -> bool {
        false
    }

    /// Whether a box is faster provided that it moves squares in vectors.
    fn is_narrow(&self) -> bool {
        false
    }

    /// The number of units.
    fn units(&self) -> usize;

    /// # Safety
    ///
    /// `bound` is valid for the nest, `units` is not empty and within [`CpuKernel::units`], and the
    /// CPU runs the instruction set. If streaming was allowed, a fence must follow.
    unsafe fn copy(&self, bound: BoundNest, units: Range<usize>);
}

/// The kernel that suits `nest`, which is normalised for the destination.
pub(super) fn choose(nest: &Nest, options: Options) -> Arc<dyn CpuKernel> {
    let kernel = None
        .or_else(|| Parts::new(nest, options).map(shared))
        .or_else(|| Shuffle::new(nest, options).map(shared))
        .or_else(|| Tile::new(nest, options).map(shared))
        .or_else(|| BareRows::new(nest, options).map(shared))
        .or_else(|| ShortRuns::new(nest, options).map(shared))
        .or_else(|| ListedRuns::new(nest, options).map(shared))
        .unwrap_or_else(|| shared(Scattered::new(nest, options)));
    let boxed = (kernel.is_wasteful() || kernel.is_narrow()).then(|| Boxed::new(nest, options));
    let is_faster = |boxed: &Boxed| kernel.is_wasteful() || boxed.is_vectorised();
    boxed.flatten().filter(is_faster).map_or(kernel, shared)
}

fn shared(kernel: impl CpuKernel + 'static) -> Arc<dyn CpuKernel> {
    Arc::new(kernel)
}

/// A nest whose two sides have different innermost axes.
struct Crossing {
    /// The destination's innermost axis.
    dst_inner: Axis,
    /// The source's innermost axis.
    src_inner: Axis,
    /// The other axes, in their order.
    rest: Vec<Axis>,
}

impl Crossing {
    fn of(nest: &Nest) -> Option<Crossing> {
        let (&dst_inner, others) = nest.axes.split_last()?;
        let src_spacing = |axis: &Axis| axis.src.stride.unsigned_abs();
        let moves_evenly =
            |(_, axis): &(_, &Axis)| axis.src.list.is_none() && src_spacing(axis) != 0;
        let candidates = others.iter().enumerate().filter(moves_evenly);
        let (at, &src_inner) = candidates.min_by_key(|(_, axis)| src_spacing(axis))?;
        let crosses =
            src_spacing(&src_inner) < src_spacing(&dst_inner) || dst_inner.src.list.is_some();
        (crosses && dst_inner.dst.list.is_none()).then(|| Crossing {
            dst_inner,
            src_inner,
            rest: [&others[..at], &others[at + 1..]].concat(),
        })
    }
}

/// The bytes from one position of `axis` to the next, on the side where they are more.
fn spacing(axis: &Axis) -> usize {
    (axis.dst.stride.unsigned_abs()).max(axis.src.stride.unsigned_abs())
}

/// Whether fetching ahead pays for `count` positions that lie `apart`.
fn needs_fetching(count: usize, apart: usize, options: Options) -> bool {
    let least = if apart <= MAX_FOLLOWED_STRIDE {
        MIN_FOLLOWED_SPAN
    } else {
        MIN_FETCHED_SPAN
    };
    options.streaming || count.saturating_mul(apart.min(LINE)) >= least
}

/// How many consecutive runs of `axes`, in loop order, are contiguous in the destination.
fn packed_runs(run: usize, axes: &[Axis]) -> usize {
    let mut runs = 1;
    for axis in axes.iter().rev() {
        if !axis.dst.is_even(runs * run) {
            break;
        }
        runs *= axis.len;
    }
    runs
}
