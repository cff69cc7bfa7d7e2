//! Short runs along short axes, copied a *box* at a time from tables of offsets.
//!
//! A box takes the closest axes of both sides, wholly or in part, so it fills cache lines on both
//! and its loop is long, however short each axis is.

mod edge;
mod lines;
mod shape;
mod squares;

use std::ops::Range;

use restride_layout::{Axis, Nest, Side};

use super::{CpuKernel, MIN_STREAMED};
use crate::engine::cpu::cursor::{BoundNest, Place, divide};
use crate::engine::cpu::simd::with_vector;
use crate::engine::cpu::streamer::{Stage, Streamer};
use crate::engine::cpu::vector::Vector;
use crate::engine::cpu::{LINE, Options, Simd};
use edge::edges;
use lines::Fetcher;
use shape::{Shape, Stores, segments};
use squares::Squares;

/// A box and its tables stay in the first-level cache. A box that goes run by run has an entry for
/// each run, and so is smaller.
const MAX_BYTES: usize = 24 << 10;
const MAX_RUNS: usize = 1024;
/// A smaller box does not repay finding it.
const MIN_RUNS: usize = 32;
/// Writing a table costs as much as running it a few times.
const MIN_BOXES: usize = 4;
/// The most axes that a box may take in part. Each doubles the number of shapes.
const MAX_CUT: usize = 2;
/// A smaller copy mostly finds its lines in some cache, and fetching them would add a third to its time.
const MIN_FETCHED_BYTES: usize = 4 << 20;
const MAX_SEGMENTS: usize = MAX_BYTES / MIN_STREAMED;

/// The unit of work is a box.
#[derive(Debug)]
pub(in crate::engine::cpu) struct Boxed {
    /// The axes that number the boxes, each with the bit that its last box adds to the number of
    /// the shape, if that box is shorter.
    outer: Vec<(Axis, usize)>,
    shapes: Vec<Shape>,
    stores: Stores,
    simd: Simd,
}

impl Boxed {
    pub fn new(nest: &Nest, options: Options) -> Option<Boxed> {
        let Nest { run, axes, .. } = nest;
        let (run, simd) = (*run, options.simd);
        if run > LINE {
            return None;
        }
        let most = (MAX_BYTES / run).min(nest.runs() / MIN_BOXES);
        let mut lens = grow(axes, most);
        let squares = edges(run, axes, &lens).and_then(|edges| Squares::new(run, &edges, simd));
        if squares.is_none() {
            // A larger box has longer segments, which only streaming gains from.
            let scale = if options.streaming { 3 } else { 1 };
            lens = grow(axes, most.min(scale * MAX_RUNS.min(MAX_BYTES / 3 / run)));
        }
        let is_cut = |&at: &usize| !axes[at].len.is_multiple_of(lens[at]);
        let cut: Vec<_> = (0..lens.len()).filter(is_cut).collect();
        if lens.iter().product::<usize>() < MIN_RUNS || cut.len() > MAX_CUT {
            return None;
        }
        let bit_of = |at| (cut.iter().position(|&cut| cut == at)).map_or(0, |bit| 1 << bit);
        let shapes = (0..1_usize << cut.len()).map(|shape| {
            let mut lens = lens.clone();
            for &at in cut.iter().filter(|&&at| shape & bit_of(at) != 0) {
                lens[at] = axes[at].len % lens[at];
            }
            edges(run, axes, &lens)
        });
        let shapes = shapes.collect::<Option<Vec<_>>>()?;
        let stores = if options.streaming && segments(run, &shapes[0]).0 >= MIN_STREAMED {
            Stores::Staged
        } else if options.streaming || nest.bytes() >= MIN_FETCHED_BYTES {
            Stores::Fetched
        } else {
            Stores::Cached
        };
        let outer = axes.iter().zip(lens).enumerate();
        let outer = outer.filter(|(_, (axis, len))| axis.len > *len || axis.is_listed());
        let outer = outer.map(|(at, (&(mut axis), len))| {
            axis.len = axis.len.div_ceil(len);
            axis.dst.stride *= len as isize;
            axis.src.stride *= len as isize;
            (axis, bit_of(at))
        });
        Some(Boxed {
            outer: outer.collect(),
            shapes: Vec::from_iter(
                shapes
                    .iter()
                    .map(|edges| Shape::new(run, edges, stores, simd)),
            ),
            stores,
            simd,
        })
    }

    /// Where box `number` lies, and its shape.
    ///
    /// # Safety
    ///
    /// `bound` is valid for the nest, and `number` is one of its units.
    unsafe fn find(&self, bound: BoundNest, mut number: usize) -> (Place, &Shape) {
        let (mut place, mut shape) = (bound.origin, 0);
        for (axis, bit) in self.outer.iter().rev() {
            let at;
            (number, at) = divide(number, axis.len);
            shape |= if at + 1 == axis.len { *bit } else { 0 };
            // SAFETY: `at` is below the axis's length.
            place = unsafe { bound.along(place, axis, at) };
        }
        (place, &self.shapes[shape])
    }

    /// # Safety
    ///
    /// As for [`CpuKernel::copy`], and `V` is the vector of the instruction set.
    #[inline(always)]
    unsafe fn copy_with<V: Vector>(&self, bound: BoundNest, units: Range<usize>) {
        let mut stage = Stage::<MAX_BYTES>::new();
        let stage = stage.start();
        let mut streamers: Option<[_; MAX_SEGMENTS]> = None;
        if self.stores == Stores::Staged {
            streamers = Some(std::array::from_fn(|_| Streamer::new()));
        }
        let last = self.units() - 1;
        // SAFETY: the function's contract. A box fits the stage, and every streamer is flushed.
        unsafe {
            let mut next = self.find(bound, units.start);
            for number in units {
                let (Place { dst, src }, shape) = next;
                // A thread most often goes on with the next range.
                next = self.find(bound, last.min(number + 1));
                let (next_place, Shape { lines, .. }) = next;
                let fetcher = &mut Fetcher::new(next_place, lines);
                // Memory is kept busy while the stage is drained, too.
                let (target, early) = match streamers {
                    Some(_) => (stage, lines.len() / 2),
                    None => (dst, lines.len()),
                };
                shape.copy::<V>(Place { dst: target, src }, fetcher, early);
                if let Some(streamers) = &mut streamers {
                    shape.drain::<V>(
                        Place { dst, src: stage },
                        next_place.dst,
                        streamers,
                        fetcher,
                    );
                }
            }
            (streamers.iter_mut().flatten()).for_each(|streamer| streamer.flush());
        }
    }
}

impl CpuKernel for Boxed {
    fn class(&self) -> &'static str {
        "box"
    }

    fn is_vectorised(&self) -> bool {
        self.shapes[0].is_vectorised()
    }

    fn units(&self) -> usize {
        self.outer.iter().map(|(axis, _)| axis.len).product()
    }

    unsafe fn copy(&self, bound: BoundNest, units: Range<usize>) {
        // SAFETY: the trait's contract.
        unsafe { with_vector!(self.simd, V => self.copy_with::<V>(bound, units)) }
    }
}

/// How many positions of each axis a box of up to `most` runs takes. It keeps doubling along the
/// axis that next leaves the box on the side where that happens sooner.
fn grow(axes: &[Axis], most: usize) -> Vec<usize> {
    let (mut lens, mut runs) = (vec![1; axes.len()], 1);
    loop {
        let open = (0..axes.len()).filter(|&at| lens[at] < axes[at].len && !axes[at].is_listed());
        // A broadcast reads nothing new, so it is the last to help the source.
        let reach = |at: usize, side| {
            let stride = axes[at].step(side).stride.unsigned_abs();
            stride.saturating_mul(lens[at]).wrapping_sub(1)
        };
        let nearest = |&at: &usize| reach(at, Side::Destination).min(reach(at, Side::Source));
        let Some(at) = open.min_by_key(nearest) else {
            return lens;
        };
        let others = runs / lens[at];
        // An axis that is nearly done is finished, which saves cutting it.
        let wanted = if axes[at].len <= 3 * lens[at] {
            axes[at].len
        } else {
            2 * lens[at]
        };
        let len = wanted.min(most / others);
        if len <= lens[at] {
            return lens;
        }
        (lens[at], runs) = (len, others * len);
    }
}
