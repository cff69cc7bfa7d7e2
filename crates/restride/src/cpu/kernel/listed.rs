//! Short runs along an axis with an index list on one side.
//!
//! The loop is so short that the processor overlaps dozens of runs by itself, and a table of their
//! places would cost more than the runs.

use std::ops::Range;

use restride_layout::{Axis, Nest};

use super::{Kernel, MIN_LEN};
use crate::cpu::Options;
use crate::cpu::cursor::{Binding, List, Place, Stretch, positions, split_inner, stretches};
use crate::cpu::runs::copy_scattered;

/// Longer runs gain from being fetched ahead.
const MAX_RUN: usize = 64;
/// A large copy waits on memory, so fetching ahead and streaming pay from shorter runs on.
const MAX_STREAMING_RUN: usize = 8;

/// The unit of work is a run.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::cpu) struct Listed {
    run: usize,
    axes: Vec<Axis>,
    /// The slot of the innermost axis's list.
    slot: usize,
}

impl Listed {
    pub fn new(nest: &Nest, options: Options) -> Option<Listed> {
        let (inner, _) = split_inner(&nest.axes);
        let slot = inner.dst.list.xor(inner.src.list)?.into();
        let longest = if options.streaming {
            MAX_STREAMING_RUN
        } else {
            MAX_RUN
        };
        (nest.run <= longest && inner.len >= MIN_LEN).then(|| Listed {
            run: nest.run,
            axes: nest.axes.clone(),
            slot,
        })
    }

    /// # Safety
    ///
    /// `stretch` lies within the innermost axis, whose list is `entries`. Its runs are valid.
    unsafe fn copy_stretch<const WIDE: bool>(&self, entries: *const u8, stretch: Stretch) {
        let (&Axis { dst, src, .. }, _) = split_inner(&self.axes);
        let Stretch { base, first, count } = stretch;
        let place = |to: isize, from: isize| -> Place {
            base.offset(to.wrapping_mul(dst.stride), from.wrapping_mul(src.stride))
        };
        let list = List {
            entries,
            wide: WIDE,
        };
        // SAFETY: the function's contract.
        unsafe {
            let indices = (first..first + count).map(|at| (at as isize, list.get(at)));
            if dst.list.is_some() {
                copy_scattered(self.run, indices.map(|(at, index)| place(index, at)));
            } else {
                copy_scattered(self.run, indices.map(|(at, index)| place(at, index)));
            }
        }
    }
}

impl Kernel for Listed {
    fn units(&self) -> usize {
        positions(&self.axes)
    }

    unsafe fn copy(&self, binding: Binding, units: Range<usize>) {
        let List { entries, wide } = binding.lists[self.slot];
        // SAFETY: the trait's contract.
        unsafe {
            for stretch in stretches(binding, &self.axes, units, usize::MAX) {
                match wide {
                    true => self.copy_stretch::<true>(entries, stretch),
                    false => self.copy_stretch::<false>(entries, stretch),
                }
            }
        }
    }
}
