//! Chooses a kernel and a number of threads for a nest, and runs them.

use std::ops::Range;
use std::sync::Arc;

use restride_layout::{LIST_SLOTS, Nest, Side};

use super::cursor::{BoundNest, List, Place};
use super::kernel::{self, CpuKernel};
use super::vector::fence_streams;
use super::{LINE, Simd};
use crate::base::team::MAX_THREADS;
use crate::base::team::{Part, piece_count, share};

/// The traffic, in bytes of cache lines on both sides, that makes one more thread worthwhile.
pub(crate) const TRAFFIC_PER_THREAD: usize = 256 << 10;
/// The traffic that takes as long as moving one short run by itself.
const TRAFFIC_PER_MOVE: usize = 16;

/// What a [`CpuNest`] may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Options {
    /// The most threads, the caller included.
    pub threads: usize,
    /// The instruction set.
    pub simd: Simd,
    /// Whether stores may bypass the cache, which suits a copy that is larger than the cache.
    pub streaming: bool,
}

/// A host copy, planned for any addresses and any contents of its index lists.
#[derive(Clone, Debug)]
pub(crate) struct CpuNest {
    kernel: Arc<dyn CpuKernel>,
    dst_offset: isize,
    src_offset: isize,
    /// How many units of work the kernel has, and how many a thread claims at a time.
    units: usize,
    piece: usize,
    threads: usize,
    streaming: bool,
}

impl CpuNest {
    /// Plans the copy of `nest`, which must not be empty.
    pub(crate) fn new(nest: &Nest, options: Options) -> CpuNest {
        let mut nest = nest.clone().normalised(Side::Destination);
        lift_scatters(&mut nest);
        let traffic =
            traffic(&nest, Side::Destination).saturating_add(traffic(&nest, Side::Source));
        let (dst_offset, src_offset) = (nest.dst_offset, nest.src_offset);
        let kernel = kernel::choose(&nest, options);
        let moves = if kernel.is_vectorised() {
            0
        } else {
            nest.runs()
        };
        let traffic = traffic.max(moves.saturating_mul(TRAFFIC_PER_MOVE));
        let units = kernel.units();
        let most_threads = options.threads.min(MAX_THREADS).min(units);
        let threads = (traffic / TRAFFIC_PER_THREAD).min(most_threads).max(1);
        let pieces = piece_count(traffic, threads);
        CpuNest {
            kernel,
            dst_offset,
            src_offset,
            units,
            piece: units.div_ceil(pieces),
            threads,
            streaming: options.streaming,
        }
    }

    /// The kind of kernel: `dense`, `rows`, `tile`, `shuffle` or `box`.
    pub(crate) fn class(&self) -> &'static str {
        self.kernel.class()
    }

    /// How many threads share the copy, the caller included.
    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    /// The same program on `threads` threads and in many pieces, however small it is.
    #[cfg(test)]
    pub(super) fn shared_by(self, threads: usize) -> CpuNest {
        CpuNest {
            threads,
            piece: self.units.div_ceil(2 * threads + 1),
            ..self
        }
    }

    /// Copies from the nest at `src` to the nest at `dst`.
    ///
    /// # Safety
    ///
    /// - Every run of the nest is readable from `src` and writable from `dst`, and nothing else
    ///   writes either, or reads the destination's, meanwhile.
    /// - The destination names no byte twice, and none of the source or of a list.
    /// - Each list that an axis names has an entry for each of its positions.
    /// - The CPU runs the instruction set in the options.
    pub(crate) unsafe fn run(&self, dst: *mut u8, src: *const u8, lists: &[List; LIST_SLOTS]) {
        // SAFETY: the function's contract.
        unsafe { self.run_part(dst, src, lists, None) }
    }

    /// Copies `part` on this thread, or else everything on the program's threads.
    ///
    /// # Safety
    ///
    /// As for [`CpuNest::run`], for the bytes of the part.
    pub(crate) unsafe fn run_part(
        &self,
        dst: *mut u8,
        src: *const u8,
        lists: &[List; LIST_SLOTS],
        part: Option<Part>,
    ) {
        let origin = Place { dst, src }.offset(self.dst_offset, self.src_offset);
        let bound = &BoundNest { origin, lists };
        let copy = |units: Range<usize>| {
            // SAFETY: the function's contract; each unit is copied once, and the fence follows.
            unsafe { self.kernel.copy(*bound, units) };
            if self.streaming {
                fence_streams();
            }
        };
        match part {
            Some(part) => part.of(self.units, 1).into_iter().for_each(copy),
            None if self.threads == 1 => copy(0..self.units),
            None => share(self.threads, self.units, self.piece, &copy),
        }
    }
}

/// Moves each axis with a destination list outside the axes whose stride it cannot fit within.
///
/// Normalising orders axes by stride, but that of a list of byte offsets is 1 however far it goes.
fn lift_scatters(nest: &mut Nest) {
    for mut at in 1..nest.axes.len() {
        while let [.., outer, inner] = &mut nest.axes[..=at]
            && inner.dst.list.is_some()
            && outer.dst.list.is_none()
            && outer.dst.stride.unsigned_abs() < inner.len * nest.run
        {
            std::mem::swap(outer, inner);
            at -= 1;
        }
    }
}

/// About how many bytes of cache lines the copy touches on `side`, and at least those it copies.
fn traffic(nest: &Nest, side: Side) -> usize {
    let strides = nest.axes.iter().map(|axis| match axis.step(side) {
        step if step.list.is_some() => usize::MAX,
        step => step.stride.unsigned_abs(),
    });
    let spacing = strides.min().unwrap_or(0);
    let per_run = spacing.clamp(nest.run, nest.run + LINE);
    nest.runs().saturating_mul(per_run)
}

#[cfg(test)]
mod tests {
    use restride_layout::{Axis, AxisStep};

    use super::*;

    #[test]
    fn a_scatter_goes_outside_only_the_axes_that_it_cannot_fit_within() {
        let axis = |len, stride, list| Axis::new(len, AxisStep { stride, list }, AxisStep::even(0));
        let (rows, fields, scatter) = (
            axis(5, 1 << 20, None),
            axis(3, 16, None),
            axis(1000, 1, Some(0)),
        );
        let mut nest = Nest {
            run: 8,
            axes: vec![rows, fields, scatter],
            dst_offset: 0,
            src_offset: 0,
        };
        lift_scatters(&mut nest);
        assert_eq!(nest.axes, [rows, scatter, fields]);
    }
}
