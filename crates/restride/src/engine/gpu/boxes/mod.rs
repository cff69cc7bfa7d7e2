//! Plans the box tile kernel: how a box lies in shared memory, and the arguments that say so.

mod reorder;
mod search;

use restride_layout::{Axis, AxisStep, Side};
use smallvec::SmallVec;

use self::search::Candidate;
use crate::base::VECTOR;
use crate::engine::Request;
use crate::engine::gpu::arguments::{
    BoxEdge, BoxRows, BoxShape, SPECIALISED_AXES, Shape, SmallDivisor,
};
use crate::engine::gpu::class::{Kind, TILE_THREADS, box_loads};
use crate::engine::gpu::{BANKS, Choice, Cost, SECTOR, has_partial_sectors};

/// Longer pieces of the destination have too few ends for fetching those to pay.
const LONGEST_WARMED_PIECE: usize = 1536;

type PerAxis<T> = SmallVec<[T; SPECIALISED_AXES]>;

/// The axes of a copy, with the words of a run as the first.
struct Space {
    word: usize,
    axes: PerAxis<Axis>,
    /// The axes along which each [`Side`] is contiguous, innermost first.
    chains: [PerAxis<usize>; 2],
    /// The room for each side in shared memory.
    vectors: usize,
    /// Whether the destination starts on a vector, and so most likely on a sector.
    is_aligned: bool,
}

/// One side of a box, as it lies in shared memory.
struct SharedRows {
    rows: usize,
    row_bytes: usize,
    /// From the start of the first row to the box's first word.
    first_word: usize,
    /// The axis along which the rows could grow.
    open_axis: Option<usize>,
    /// Whether each axis leads from row to row.
    crosses_rows: PerAxis<bool>,
    strides: PerAxis<isize>,
    bytes: usize,
}

pub(super) fn choose(request: &Request, wide: bool) -> Option<(Choice, Cost)> {
    // Boxes that overlap rely on the destination's rows running forwards.
    let request = &request.normalised(Side::Destination);
    let space = Space::of(request, wide)?;
    let Candidate {
        edges,
        overlap,
        time,
    } = space.fastest_box()?;
    let sides = Side::BOTH.map(|side| space.staging(side, &edges));
    let (mut shape, boxed, conflicts) = space.arguments(&edges, overlap, &sides, wide)?;
    shape.warms_dst = has_partial_sectors(request, space.word, LONGEST_WARMED_PIECE).into();
    let choice = Choice {
        kind: Kind::BoxTile { word: space.word },
        block: TILE_THREADS,
        items_per_block: 1,
        origins: Side::BOTH
            .map(|side| request.nest.offset(side) - sides[side as usize].first_word as isize),
        shape,
        boxed: Some(boxed),
    };
    // These factors were fitted on an H200. A wider word has fewer steps for its conflicts to slow.
    let cost = 104.0 * time / request.nest.bytes() as f64 + 13.0 * conflicts / space.word as f64;
    Some((choice, cost as Cost))
}

impl Space {
    fn of(request: &Request, wide: bool) -> Option<Space> {
        let (nest, word) = (&request.nest, request.common_word());
        let step = AxisStep::even(word as isize);
        let run = Axis::new(nest.run / word, step, step);
        let outer = nest.axes.iter().rev().copied();
        let axes: PerAxis<_> = [run].into_iter().chain(outer).collect();
        let chain = |side: Side| {
            let distance = |at: usize| axes[at].step(side).stride.unsigned_abs();
            let mut order: PerAxis<_> = (0..axes.len())
                .filter(|&at| axes[at].len > 1 && !axes[at].is_listed() && distance(at) > 0)
                .collect();
            order.sort_by_key(|&at| distance(at));
            let mut span = word;
            let continues = |&at: &usize| {
                let reached = match side {
                    Side::Destination => distance(at) == span,
                    // The GPU would fetch a short gap anyway.
                    Side::Source => distance(at) < span + SECTOR,
                };
                span += (axes[at].len - 1) * distance(at);
                reached
            };
            order.into_iter().take_while(continues).collect()
        };
        (axes.len() <= SPECIALISED_AXES).then(|| Space {
            word,
            chains: Side::BOTH.map(chain),
            vectors: TILE_THREADS * box_loads(wide),
            is_aligned: request.word(Side::Destination, |_| false) == VECTOR,
            axes: axes.clone(),
        })
    }

    fn vectors_touched(&self, staging: &SharedRows) -> usize {
        (staging.row_bytes + VECTOR - self.word).div_ceil(VECTOR)
    }

    fn staging(&self, side: Side, edges: &[usize]) -> SharedRows {
        let mut strides: PerAxis<_> = self
            .axes
            .iter()
            .map(|axis| axis.step(side).stride)
            .collect();
        let mut crosses_rows: PerAxis<_> = (edges.iter().zip(&strides))
            .map(|(&edge, &stride)| edge > 1 && stride != 0)
            .collect();
        let (mut row_bytes, mut first_word, mut open_axis) = (self.word, 0, None);
        for &at in &self.chains[side as usize] {
            let reach = (edges[at] - 1) * strides[at].unsigned_abs();
            row_bytes += reach;
            first_word += if strides[at] < 0 { reach } else { 0 };
            crosses_rows[at] = false;
            if edges[at] < self.axes[at].len {
                open_axis = Some(at);
                break;
            }
        }
        let (mut rows, mut bytes) = (1, row_bytes);
        for at in (0..edges.len()).filter(|&at| crosses_rows[at]) {
            // Rows share no vector, and each keeps its alignment.
            let least = bytes + VECTOR - self.word;
            let mut pitch = least + (strides[at] as usize).wrapping_sub(least) % VECTOR;
            if rows == 1 && crowds_banks(pitch) {
                pitch += VECTOR;
            }
            strides[at] = pitch as isize;
            bytes += (edges[at] - 1) * pitch;
            rows *= edges[at];
        }
        SharedRows {
            rows,
            row_bytes,
            first_word,
            open_axis,
            crosses_rows,
            strides,
            bytes,
        }
    }

    /// They come with the bank conflicts that [`reorder::plan`] expects.
    fn arguments(
        &self,
        edges: &[usize],
        overlap: usize,
        sides: &[SharedRows; 2],
        wide: bool,
    ) -> Option<(Box<Shape>, Box<BoxShape>, f64)> {
        let mut boxed: Box<BoxShape> = bytemuck::zeroed_box();
        let overlapped = sides[0].open_axis.filter(|_| overlap > 0);
        let pitch = |at: usize| edges[at] - if overlapped == Some(at) { overlap } else { 0 };
        let count = |at: usize| (self.axes[at].len - edges[at]).div_ceil(pitch(at)) + 1;
        let mut outside: PerAxis<_> = (0..edges.len())
            .filter(|&at| edges[at] < self.axes[at].len || self.axes[at].is_listed())
            .collect();
        // Neighbours along both sides' rows should run at about the same time.
        outside.sort_by_key(
            |&at| match sides.iter().any(|side| side.open_axis == Some(at)) {
                true => (0, count(at)),
                false => (1, usize::from(edges[at] == 1)),
            },
        );
        for (step_back, &at) in boxed.step_back.iter_mut().zip(&outside) {
            let excess = (count(at) - 1) * pitch(at) + edges[at] - self.axes[at].len;
            *step_back =
                Side::BOTH.map(|side| excess as i64 * self.axes[at].step(side).stride as i64);
        }
        let grid = outside.iter().map(|&at| {
            let mut axis = self.axes[at];
            axis.len = count(at);
            axis.dst.stride *= pitch(at) as isize;
            axis.src.stride *= pitch(at) as isize;
            axis
        });
        let mut shape = Shape::with_axes(grid.clone(), wide);
        shape.items = grid.map(|axis| axis.len as u64).product();

        let mut inside: PerAxis<_> = (0..edges.len()).filter(|&at| edges[at] > 1).collect();
        let nearest = |at: usize| {
            sides
                .iter()
                .map(|side| side.strides[at].unsigned_abs())
                .min()
        };
        inside.sort_by_key(|&at| nearest(at));
        for (edge, &at) in boxed.edges.iter_mut().zip(&inside) {
            *edge = BoxEdge {
                strides: Side::BOTH.map(|side| self.axes[at].step(side).stride as i64),
                shared_strides: sides.each_ref().map(|side| side.strides[at] as i32),
                len: SmallDivisor::new(edges[at]),
            };
        }
        let vectors = [sides[0].row_bytes / VECTOR, self.vectors_touched(&sides[1])];
        for ((rows, side), vectors) in boxed.rows.iter_mut().zip(sides).zip(vectors) {
            let bits = (0..).zip(&inside).filter(|(_, at)| side.crosses_rows[**at]);
            *rows = BoxRows {
                vectors: SmallDivisor::new(vectors),
                count: side.rows as u32,
                bytes: side.row_bytes as u32,
                edges: bits.map(|(bit, _)| 1 << bit).sum(),
                unused: 0,
            };
        }
        boxed.src_reach = [0, sides[1].row_bytes as i64 - 1];
        for &at in inside.iter().filter(|&&at| sides[1].crosses_rows[at]) {
            let reach = (edges[at] - 1) as i64 * self.axes[at].src.stride as i64;
            boxed.src_reach[usize::from(reach > 0)] += reach;
        }
        let in_shared = boxed.edges[..inside.len()]
            .iter()
            .map(|edge| reorder::Edge {
                len: edge.len.value as usize,
                strides: edge.shared_strides,
            });
        let first_word = sides.each_ref().map(|side| side.first_word as i32);
        let (reorder, conflicts) =
            reorder::plan(&PerAxis::from_iter(in_shared), self.word, first_word)?;
        boxed.reorder = reorder;
        boxed.rank = inside.len() as u32;
        boxed.overlaps =
            (outside.iter().position(|&at| overlapped == Some(at))).map_or(0, |cut| 1 << cut);
        Some((shape, boxed, conflicts))
    }
}

/// Whether neighbouring rows at this pitch would start in the same banks.
fn crowds_banks(pitch: usize) -> bool {
    (1..=4).any(|rows| (rows * pitch + 3) % BANKS < 7)
}
