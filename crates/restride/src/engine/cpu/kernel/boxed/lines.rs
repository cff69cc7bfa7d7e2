//! Fetches the next box while this one is copied.

use restride_layout::Side;

use super::edge::{Edge, offsets};
use crate::engine::cpu::LINE;
use crate::engine::cpu::cursor::Place;
use crate::engine::cpu::vector::prefetch;

/// An offset in a cache line of one side of a box.
pub(super) type Line = (Side, i32);

/// An offset in each line that a box touches on `side`, wherever the box starts.
pub(super) fn lines(run: usize, edges: &[Edge], side: Side) -> impl Iterator<Item = Line> {
    let stride = move |edge: &Edge| [edge.dst, edge.src][side as usize];
    let mut edges = edges.to_vec();
    edges.sort_by_key(|edge| stride(edge).abs());
    // The closest edges make up stretches that skip no line. A scalar is mostly aligned, and so
    // within one line.
    let (mut low, mut high) = (
        0,
        if run > size_of::<u64>() {
            run as i32 - 1
        } else {
            0
        },
    );
    let mut far = &edges[..];
    while let [edge, others @ ..] = far
        && stride(edge).abs() - (high - low) <= LINE as i32
    {
        let reach = stride(edge) * (edge.len as i32 - 1);
        (low, high, far) = (low + reach.min(0), high + reach.max(0), others);
    }
    let stretch = move |[start]: [i32; 1]| {
        let offsets = (low..high).step_by(LINE).chain([high]);
        offsets.map(move |offset| (side, start + offset))
    };
    offsets(far, |edge| [stride(edge)])
        .into_iter()
        .flat_map(stretch)
}

/// The lines of a box that are still to be fetched.
pub(super) struct Fetcher<'a> {
    starts: [*const u8; 2],
    lines: &'a [Line],
}

impl<'a> Fetcher<'a> {
    #[inline(always)]
    pub fn new(Place { dst, src }: Place, lines: &'a [Line]) -> Fetcher<'a> {
        Fetcher {
            starts: [dst.cast_const(), src],
            lines,
        }
    }

    /// Callers keep `count` the same from call to call, so that this loop is predicted.
    #[inline(always)]
    pub fn fetch(&mut self, count: usize) {
        let now;
        (now, self.lines) = self.lines.split_at(count.min(self.lines.len()));
        for &(side, offset) in now {
            prefetch(self.starts[side as usize].wrapping_offset(offset as isize));
        }
    }
}
