//! Finds the box with which the box tile kernel is expected to be fastest.

use restride_layout::{Axis, Side};

use super::{PerAxis, SharedRows, Space};
use crate::base::VECTOR;
use crate::engine::gpu::SECTOR;
use crate::engine::gpu::class::{MOST_ROWS, TILE_THREADS};

/// So many of the largest boxes that fit are tried with each length of the destination's rows.
const LARGEST_TRIED: usize = 3;

// Times are in the bytes that a dense copy moves meanwhile. These were fitted on an H200.
const TIME_PER_BOX: f64 = 4400.0;
const TIME_PER_BYTE: f64 = 0.72;
/// Reordering a word takes as long as this, however narrow it is.
const LEAST_TIME_PER_WORD: f64 = 1.0;
const TIME_PER_SRC_ROW: f64 = 12.0;
const TIME_PER_DST_ROW: f64 = 30.0;
/// The same for a row that starts or ends within a sector.
const TIME_PER_RAGGED_ROW: f64 = 100.0;

/// A box that fits shared memory.
pub(super) struct Candidate {
    pub edges: PerAxis<usize>,
    /// The positions that boxes share along the destination's rows, so that they write whole sectors.
    pub overlap: usize,
    /// The time of all boxes.
    pub time: f64,
}

/// An axis, and the positions along it that neighbouring boxes share.
type Overlap = Option<(usize, usize)>;

impl Space {
    /// Tries each length of the destination's rows with the longest source rows that then fit. At
    /// most two axes end up cut: one for each side.
    pub(super) fn fastest_box(&self) -> Option<Candidate> {
        let [dst_chain, src_chain] = &self.chains;
        // Where both sides' rows are whole, a box may go on along any other axis.
        let others = (0..self.axes.len()).filter(|&at| !self.axes[at].is_listed());
        let others = others.filter(|at| !dst_chain.contains(at) && !src_chain.contains(at));
        let mut src_parts = self.growing(src_chain.iter().copied().chain(others));
        for edges in &mut src_parts {
            self.even_out(edges, None);
        }
        src_parts.dedup();
        let is_whole = |edges: &[usize], chain: &[usize]| {
            chain.iter().all(|&at| edges[at] == self.axes[at].len)
        };
        let along_rows = (src_parts
            .iter()
            .position(|edges| is_whole(edges, src_chain)))
        .map_or(src_parts.len(), |last| last + 1);

        let mut fastest: Option<Candidate> = None;
        for dst_part in self.growing(dst_chain.iter().copied()) {
            let is_last = is_whole(&dst_part, dst_chain);
            // A box that fills shared memory would have too many rows this short.
            if !is_last && dst_part.iter().product::<usize>() * self.word < SECTOR {
                continue;
            }
            let src_parts = &src_parts[..if is_last { src_parts.len() } else { along_rows }];
            let join = |src_part: &PerAxis<usize>| -> PerAxis<_> {
                dst_part
                    .iter()
                    .zip(src_part)
                    .map(|(a, b)| *a.max(b))
                    .collect()
            };
            let fitting = src_parts.partition_point(|part| self.fits(&join(part)));
            let largest = src_parts[..fitting].iter().rev().take(LARGEST_TRIED);
            let candidates = largest
                .flat_map(|part| self.candidates(join(part)))
                .flatten();
            fastest = fastest
                .into_iter()
                .chain(candidates)
                .min_by(|a, b| a.time.total_cmp(&b.time));
        }
        fastest
    }

    /// Ever larger boxes, from one word on, that fill each of `axes` in turn.
    fn growing(&self, axes: impl Iterator<Item = usize>) -> Vec<PerAxis<usize>> {
        let mut edges: PerAxis<_> = self.axes.iter().map(|_| 1).collect();
        let mut boxes = vec![edges.clone()];
        for at in axes {
            while edges[at] < self.axes[at].len {
                // One position decides how well a short axis divides.
                let step = if edges[at] < 16 { 1 } else { edges[at] / 8 };
                edges[at] = self.axes[at].len.min(edges[at] + step);
                if !self.may_fit(&edges) {
                    return boxes;
                }
                boxes.push(edges.clone());
            }
        }
        boxes
    }

    /// Shortens each edge as far as takes no more boxes, so that the last has little to step back.
    /// Returns the number of boxes.
    fn even_out(&self, edges: &mut [usize], shared: Overlap) -> usize {
        let count_along = |(at, edge): (usize, &mut usize)| {
            let overlap = shared
                .filter(|shared| shared.0 == at)
                .map_or(0, |shared| shared.1);
            let rest = self.axes[at].len - overlap;
            let count = rest.div_ceil(*edge - overlap);
            *edge = rest.div_ceil(count) + overlap;
            count
        };
        edges.iter_mut().enumerate().map(count_along).product()
    }

    /// Boxes of at most these edges that lie side by side, and ones that overlap.
    fn candidates(&self, edges: PerAxis<usize>) -> [Option<Candidate>; 2] {
        let is_cut = |&&at: &&usize| edges[at] < self.axes[at].len;
        let shared = self.chains[0].iter().find(is_cut).and_then(|&at| {
            let overlap = (SECTOR - self.word).div_ceil(self.axes[at].dst.stride as usize);
            (2 * overlap < edges[at]).then_some((at, overlap))
        });
        [
            self.candidate(edges.clone(), None),
            shared.and_then(|_| self.candidate(edges, shared)),
        ]
    }

    fn candidate(&self, mut edges: PerAxis<usize>, shared: Overlap) -> Option<Candidate> {
        let boxes = self.even_out(&mut edges, shared);
        let words: usize = edges.iter().product();
        let [dst, src] = Side::BOTH.map(|side| self.staging(side, &edges));
        if dst.row_bytes < SECTOR || words < TILE_THREADS || !self.holds(&dst) || !self.holds(&src)
        {
            return None;
        }
        let keeps_sectors = |axis: &Axis| {
            let stride = axis.dst.stride.unsigned_abs();
            stride < dst.row_bytes || stride.is_multiple_of(SECTOR)
        };
        let fills_sectors = shared.is_some()
            || (self.is_aligned
                && dst.row_bytes.is_multiple_of(SECTOR)
                && self.axes.iter().all(keeps_sectors));
        let per_word = LEAST_TIME_PER_WORD.max(TIME_PER_BYTE * self.word as f64);
        let per_dst_row = if fills_sectors {
            TIME_PER_DST_ROW
        } else {
            TIME_PER_RAGGED_ROW
        };
        let of_box = TIME_PER_BOX
            + per_word * words as f64
            + per_dst_row * dst.rows as f64
            + TIME_PER_SRC_ROW * src.rows as f64;
        Some(Candidate {
            edges,
            overlap: shared.map_or(0, |(_, overlap)| overlap),
            time: of_box * boxes as f64,
        })
    }

    /// A quick test, which every box that fits passes.
    fn may_fit(&self, edges: &[usize]) -> bool {
        edges.iter().product::<usize>() * self.word <= self.vectors * VECTOR
    }

    fn fits(&self, edges: &[usize]) -> bool {
        self.may_fit(edges)
            && (Side::BOTH.into_iter()).all(|side| self.holds(&self.staging(side, edges)))
    }

    fn holds(&self, staging: &SharedRows) -> bool {
        staging.rows <= MOST_ROWS
            && staging.rows * self.vectors_touched(staging) <= self.vectors
            && staging.bytes + VECTOR <= self.vectors * VECTOR
    }
}
