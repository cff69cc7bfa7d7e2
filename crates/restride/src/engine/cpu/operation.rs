//! Converts, scales or accumulates over a nest, with the kernels of a plain copy.
//!
//! Arithmetic wants long contiguous rows, which a transposed or strided side does not have. So the
//! nest is cut into *blocks* that fit the cache, and [`block`](super::block) runs each of them. This
//! file chooses the blocks, and shares them among threads.

use std::ops::Range;

use restride_layout::{Axis, LIST_SLOTS, Nest, Side};

use super::block::{BlockShape, BlockStart, Workbench};
use super::{List, Options, TRAFFIC_PER_THREAD};
use crate::base::team::MAX_THREADS;
use crate::base::team::{Part, piece_count, share};
use crate::engine::{BoundCoefficient, Elementwise};

/// The most that a thread's buffers take. Larger ones give both sides of a transpose longer rows,
/// but they must stay in a core's cache.
const MOST_BUFFERED_BYTES: usize = 512 << 10;
/// A block gains nothing from more scalars than this, once both its sides have long stretches.
const USUAL_BLOCK: usize = 16 << 10;
const LONG_STRETCH: usize = 2 << 10;

/// An operation over a nest of scalars, planned for any addresses.
#[derive(Debug)]
pub(crate) struct CpuOperation {
    each: Elementwise,
    /// From each [`Side`]'s address to its first scalar.
    offsets: [isize; 2],
    /// The nest's axes, outermost first, each with the positions that a whole block takes.
    cuts: Vec<(Axis, usize)>,
    /// The last block along an axis may be shorter. Of the axes where it is, the innermost gives
    /// the lowest bit of a block's place in this list.
    shapes: Vec<BlockShape>,
    options: Options,
}

/// Whether the source of `nest` lies closest along another axis than the destination does, so that
/// a walk in the destination's order would waste most of each cache line that it reads.
pub(crate) fn is_transposed(nest: &Nest) -> bool {
    let moving = || nest.axes.iter().filter(|axis| axis.len > 1);
    let distance = |axis: &Axis, side| axis.step(side).stride.unsigned_abs();
    let innermost = moving().min_by_key(|axis| distance(axis, Side::Destination));
    let step = innermost.map_or(0, |axis| distance(axis, Side::Source));
    moving().any(|axis| !axis.is_listed() && (1..step).contains(&distance(axis, Side::Source)))
}

impl CpuOperation {
    /// `nest` has a run of one scalar, and is not empty.
    pub fn new(nest: &Nest, each: Elementwise, options: Options) -> CpuOperation {
        let nest = nest.clone().ordered(Side::Destination);
        let traffic = nest.runs().saturating_mul(each.sizes().iter().sum());
        let threads = (traffic / TRAFFIC_PER_THREAD).clamp(1, options.threads.min(MAX_THREADS));
        // Each thread needs a block.
        let mut most = (MOST_BUFFERED_BYTES / each.sizes()[1]).min(nest.runs().div_ceil(threads));
        if threads == 1 && nest.runs() <= USUAL_BLOCK {
            most = usize::MAX;
        }
        let (cuts, shapes) = loop {
            let cuts = Vec::from_iter(nest.axes.iter().copied().zip(block_edges(&nest.axes, most)));
            let shapes = block_shapes(&cuts, each, options);
            if shapes
                .iter()
                .all(|shape| shape.buffer_bytes() <= MOST_BUFFERED_BYTES)
            {
                break (cuts, shapes);
            }
            most /= 2;
        };
        let offsets = Side::BOTH.map(|side| nest.offset(side));
        let mut operation = CpuOperation {
            each,
            offsets,
            cuts,
            shapes,
            options,
        };
        operation.options.threads = match each.repeats {
            true if operation.shapes.iter().all(BlockShape::can_pass_over_rows) => threads,
            true => 1,
            false => threads.min(operation.blocks()),
        };
        operation
    }

    /// The kind of kernel that does the reordering.
    pub fn class(&self) -> &'static str {
        self.shapes[0].class()
    }

    /// How many threads share the work, the caller included.
    pub fn threads(&self) -> usize {
        self.options.threads
    }

    fn blocks(&self) -> usize {
        let along = |(axis, edge): &(Axis, usize)| axis.len.div_ceil(*edge);
        self.cuts.iter().map(along).product()
    }

    /// Runs `part` on this thread, or else everything on the operation's threads.
    ///
    /// Where rows repeat, two threads must never have the same row. So each goes through all the
    /// blocks, and takes the rows that it owns. That also keeps the order of the list. Such work
    /// cannot be cut into parts, so the first part is all of it.
    ///
    /// # Safety
    /// As for [`CpuNest::run`](super::CpuNest::run), with the nest that this was planned for at
    /// `addresses`, except that the list may repeat rows if the plan says so. Arrays of coefficients
    /// are aligned, and in the working type.
    pub unsafe fn run_part(
        &self,
        addresses: [usize; 2],
        lists: &[List; LIST_SLOTS],
        coefficients: &[BoundCoefficient; 2],
        part: Option<Part>,
    ) {
        let origin = BlockStart::new(addresses, self.offsets, lists, coefficients, self.each);
        let work = |numbers: Range<usize>, owner: Option<Part>| {
            let mut bench = Workbench::new(&self.shapes, self.each, self.options, owner);
            for number in numbers {
                let (shape, start) = self.block(number, origin);
                // SAFETY: the function's contract, and the block lies within the nest.
                unsafe { bench.run(shape, start) };
            }
            // SAFETY: the destination is still valid.
            unsafe { bench.finish() };
        };
        let (threads, blocks) = (self.threads(), self.blocks());
        match (part, self.each.repeats) {
            (Some(part), false) => part
                .of(blocks, 1)
                .into_iter()
                .for_each(|own| work(own, None)),
            (Some(Part { number: 1.., .. }), true) => {}
            _ if threads == 1 => work(0..blocks, None),
            (_, true) => share(threads, threads, 1, &|owners| {
                owners.for_each(|number| {
                    work(
                        0..blocks,
                        Some(Part {
                            number,
                            parts: threads,
                        }),
                    )
                });
            }),
            (None, false) => {
                let scalars: usize = self.cuts.iter().map(|(axis, _)| axis.len).product();
                let pieces = piece_count(
                    scalars.saturating_mul(self.each.sizes().iter().sum()),
                    threads,
                );
                share(threads, blocks, blocks.div_ceil(pieces), &|own| {
                    work(own, None)
                });
            }
        }
    }

    /// The place in `shapes` of block `number`, and where it starts.
    fn block(&self, mut number: usize, mut start: BlockStart) -> (usize, BlockStart) {
        let (mut shape, mut bit) = (0, 1);
        for (axis, edge) in self.cuts.iter().rev() {
            let count = axis.len.div_ceil(*edge);
            let position = number % count * edge;
            number /= count;
            start.advance(axis, position);
            if !axis.len.is_multiple_of(*edge) {
                shape |= if position + edge > axis.len { bit } else { 0 };
                bit <<= 1;
            }
        }
        (shape, start)
    }
}

/// The positions along each axis of a block of at most `most` scalars.
///
/// The two sides take turns to double their closest axis that is not yet whole, so both get long
/// stretches, and at most two axes end up cut.
fn block_edges(axes: &[Axis], most: usize) -> Vec<usize> {
    let mut edges = vec![1; axes.len()];
    for side in Side::BOTH.into_iter().cycle() {
        let scalars: usize = edges.iter().product();
        let is_long = |side| stretch(axes, &edges, side).0 >= LONG_STRETCH;
        let is_enough = scalars >= USUAL_BLOCK && Side::BOTH.into_iter().all(is_long);
        match stretch(axes, &edges, side).1 {
            Some(at) if 2 * scalars <= most && !is_enough => {
                edges[at] = axes[at].len.min(2 * edges[at])
            }
            _ => break,
        }
    }
    edges
}

/// How many scalars of a block `side` meets in its own order before it comes to an axis that is cut,
/// and which axis that is.
fn stretch(axes: &[Axis], edges: &[usize], side: Side) -> (usize, Option<usize>) {
    // An axis along which the source stands still gives it no longer stretches.
    let distance = |at: usize| axes[at].step(side).stride.unsigned_abs().wrapping_sub(1);
    let cut = (0..axes.len())
        .filter(|&at| edges[at] < axes[at].len)
        .min_by_key(|&at| distance(at));
    let inside = (0..axes.len()).filter(|&at| cut.is_none_or(|cut| distance(at) <= distance(cut)));
    (inside.map(|at| edges[at]).product(), cut)
}

/// In the order of [`CpuOperation::shapes`].
fn block_shapes(cuts: &[(Axis, usize)], each: Elementwise, options: Options) -> Vec<BlockShape> {
    let mut boxes = vec![Vec::new()];
    for &(axis, edge) in cuts.iter().rev() {
        let lens = [edge, axis.len % edge].into_iter().filter(|&len| len > 0);
        let around =
            |len| (boxes.iter()).map(move |inner| [&[Axis { len, ..axis }], &inner[..]].concat());
        boxes = lens.flat_map(around).collect();
    }
    boxes
        .iter()
        .map(|axes| BlockShape::new(axes, each, options))
        .collect()
}
