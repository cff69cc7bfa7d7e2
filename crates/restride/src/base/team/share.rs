//! Divides numbered work among the threads of a team.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::thread_limit::MAX_THREADS;
use super::{Load, TEAM};

/// The most traffic in a piece of shared work: threads finish within a piece of each other.
const TRAFFIC_PER_PIECE: usize = 2 << 20;
/// The fewest pieces for each thread, so that others can take over from one that starts late.
const PIECES_PER_THREAD: usize = 4;

/// How many pieces of one member's share have been claimed, on a cache line of its own.
#[repr(align(64))]
struct Claimed(AtomicUsize);

/// One of `parts` about equal parts of some work, for a caller that has threads of its own.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Part {
    pub number: usize,
    pub parts: usize,
}

impl Part {
    /// Its share of `0..units`, which starts on a multiple of `grain`; none if that is empty.
    pub fn of(self, units: usize, grain: usize) -> Option<Range<usize>> {
        let grains = units.div_ceil(grain);
        let start = |number: usize| units.min(grains * number / self.parts * grain);
        Some(start(self.number)..start(self.number + 1)).filter(|range| !range.is_empty())
    }
}

/// How many pieces `threads` should share, for work that touches `traffic` bytes of cache lines.
pub(crate) fn piece_count(traffic: usize, threads: usize) -> usize {
    (traffic / TRAFFIC_PER_PIECE / threads).max(PIECES_PER_THREAD) * threads
}

/// Calls `work` on ranges of `piece` units that together cover `0..units`.
///
/// Each member starts on a contiguous share of its own, so that a repeated copy finds its data in
/// the same core's cache, and then helps with the shares of members that are slow or absent.
pub(crate) fn share(
    threads: usize,
    units: usize,
    piece: usize,
    work: &(dyn Fn(Range<usize>) + Sync),
) {
    let pieces = units.div_ceil(piece);
    let share_start = |owner: usize| pieces * owner / threads;
    let claimed = [const { Claimed(AtomicUsize::new(0)) }; MAX_THREADS];
    TEAM.run(threads, Load::Computing, &|member| {
        for owner in (member..threads).chain(0..member) {
            let (start, end) = (share_start(owner), share_start(owner + 1));
            let Claimed(count) = &claimed[owner];
            let claim = |count| (start + count < end).then_some(count + 1);
            while let Ok(number) = count.fetch_update(Relaxed, Relaxed, claim) {
                let first = (start + number) * piece;
                work(first..units.min(first + piece));
            }
        }
    });
}
