//! Plans how the threads of the box tile kernel move a box's words within shared memory.
//!
//! The threads span some of the box's edges, and part of one more. All then take the same steps
//! through the rest, so a word costs no index arithmetic.

use std::array;

use bytemuck::Zeroable;
use smallvec::SmallVec;

use crate::engine::gpu::arguments::{BoxReorder, SPECIALISED_AXES, SmallDivisor, ThreadEdge};
use crate::engine::gpu::class::{MOST_STEPS, STEPS_AT_ONCE, TILE_THREADS};
use crate::engine::gpu::{BANKS, WARP};

/// So many of the ways with the fewest instructions are checked for bank conflicts.
const WAYS_CHECKED: usize = 12;
/// The warps for which that is done.
const SAMPLED_WARPS: [usize; 2] = [0, 3];
/// The cycles of a step with no conflict: two for its load, and two for its store.
const FEWEST_CYCLES: f64 = 4.0;

/// An edge of a box in shared memory, of at least two words.
#[derive(Clone, Copy)]
pub(super) struct Edge {
    pub len: usize,
    /// Indexed by side.
    pub strides: [i32; 2],
}

type Edges = SmallVec<[Edge; SPECIALISED_AXES]>;

/// One way to spread the threads over a box.
#[derive(Clone, Copy)]
struct Spread {
    /// A bit for each edge that they span whole.
    whole: u32,
    /// The edge of which they span `part` words at a time.
    cut: usize,
    part: usize,
    threads: usize,
    steps: usize,
}

/// `first_word` is where the box starts on each side. The result comes with the cycles that bank
/// conflicts add to a warp's step. It is none if every way takes too many steps.
pub(super) fn plan(edges: &[Edge], word: usize, first_word: [i32; 2]) -> Option<(BoxReorder, f64)> {
    let mut spreads = spreads(edges);
    spreads.sort_by_key(Spread::work);
    let (spread, spanned) = (spreads.iter().take(WAYS_CHECKED))
        .flat_map(|spread| [0, 1].map(|side| (spread, spread.spanned(edges, side))))
        .min_by_key(|(spread, spanned)| spread.work() * cycles(spanned, word))?;

    let mut reorder = BoxReorder::zeroed();
    reorder.threads = spread.threads as u32;
    reorder.step_count = spread.steps as u32;
    reorder.rank = spanned.len() as u32;
    for (entry, edge) in reorder.edges.iter_mut().zip(&spanned) {
        *entry = ThreadEdge {
            strides: edge.strides,
            len: SmallDivisor::new(edge.len),
        };
    }
    let (cut, stepped) = (edges[spread.cut], spread.stepped(edges));
    let parts = cut.len.div_ceil(spread.part);
    // The last part steps back, and surplus steps wrap around. Both only move some words twice.
    for (number, step) in reorder.steps[..spread.steps].iter_mut().enumerate() {
        let along = (number % parts * spread.part).min(cut.len - spread.part) as i32;
        let rest = offsets(&stepped, number / parts);
        *step = [0, 1].map(|side| first_word[side] + along * cut.strides[side] + rest[side]);
    }
    let conflicts = cycles(&spanned, word) as f64 / SAMPLED_WARPS.len() as f64 - FEWEST_CYCLES;
    Some((reorder, conflicts))
}

fn spreads(edges: &[Edge]) -> Vec<Spread> {
    let words: usize = edges.iter().map(|edge| edge.len).product();
    let mut spreads = Vec::new();
    for whole in 0..1_u32 << edges.len() {
        let is_whole = |at: &usize| whole >> at & 1 == 1;
        let spanned: usize = (0..edges.len())
            .filter(is_whole)
            .map(|at| edges[at].len)
            .product();
        if spanned > TILE_THREADS {
            continue;
        }
        for cut in (0..edges.len()).filter(|at| !is_whole(at)) {
            let len = edges[cut].len;
            let parts = len.div_ceil(TILE_THREADS / spanned);
            let part = len.div_ceil(parts);
            let steps = (words / spanned / len * parts).next_multiple_of(STEPS_AT_ONCE);
            // With a part of one word, another edge as the cut one gives the same spread.
            if part > 1 && steps <= MOST_STEPS {
                spreads.push(Spread {
                    whole,
                    cut,
                    part,
                    threads: spanned * part,
                    steps,
                });
            }
        }
    }
    spreads
}

impl Spread {
    /// Proportional to its time without conflicts. An idle warp is not free, as the block waits.
    fn work(&self) -> usize {
        self.steps * (3 * self.threads.div_ceil(WARP) + TILE_THREADS / WARP)
    }

    /// The edges along which threads are numbered, so that neighbours are close on `side`.
    fn spanned(&self, edges: &[Edge], side: usize) -> Edges {
        let whole = (0..edges.len()).filter(|at| self.whole >> at & 1 == 1);
        let part = Edge {
            len: self.part,
            ..edges[self.cut]
        };
        let mut spanned: Edges = whole.map(|at| edges[at]).chain([part]).collect();
        spanned.sort_by_key(|edge| edge.strides[side].abs());
        spanned
    }

    /// The edges that only the steps run along.
    fn stepped(&self, edges: &[Edge]) -> Edges {
        let others = (0..edges.len()).filter(|&at| self.whole >> at & 1 == 0 && at != self.cut);
        others.map(|at| edges[at]).collect()
    }
}

/// Where the word lies on each side that has this number along `edges`.
fn offsets(edges: &[Edge], number: usize) -> [i32; 2] {
    let (mut offsets, mut number) = ([0; 2], number as u32);
    for edge in edges {
        let position = (number % edge.len as u32) as i32;
        number /= edge.len as u32;
        offsets = [0, 1].map(|side| offsets[side] + position * edge.strides[side]);
    }
    offsets
}

/// The cycles that a step takes, summed over a sample of the warps: one for each load and store,
/// and one for each different word that its busiest bank serves.
fn cycles(spanned: &[Edge], word: usize) -> usize {
    let bank_bits = word.max(4).ilog2();
    let last_bank = (BANKS >> bank_bits) - 1;
    let of_warp = |warp: usize| {
        let threads: [_; WARP] = array::from_fn(|lane| offsets(spanned, warp * WARP + lane));
        [0, 1].map(|side| {
            let mut cells = threads.map(|offsets| offsets[side] >> bank_bits);
            cells.sort_unstable();
            let mut served = [0; WARP];
            for same in cells.chunk_by(|a, b| a == b) {
                served[same[0] as usize & last_bank] += 1;
            }
            1 + served.into_iter().max().unwrap_or(0)
        })
    };
    SAMPLED_WARPS.into_iter().flat_map(of_warp).sum()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn threads_and_steps_reach_every_word_and_no_other() {
        let boxes: [&[usize]; 6] = [
            &[257],
            &[20_000],
            &[129, 155],
            &[3, 59, 17, 6],
            &[11, 8, 7, 13],
            &[2; SPECIALISED_AXES],
        ];
        for lens in boxes {
            let product = |lens: &[usize]| lens.iter().product::<usize>() as i32;
            let edges = Vec::from_iter((0..lens.len()).map(|at| Edge {
                len: lens[at],
                strides: [product(&lens[..at]), -product(&lens[at + 1..])],
            }));
            let (reorder, _) = plan(&edges, 1, [0, 0]).unwrap();
            let spanned = reorder.edges[..reorder.rank as usize].iter();
            let spanned = Vec::from_iter(spanned.map(|edge| Edge {
                len: edge.len.value as usize,
                strides: edge.strides,
            }));
            let moves = (0..reorder.threads as usize).flat_map(|thread| {
                let own = offsets(&spanned, thread);
                let steps = reorder.steps[..reorder.step_count as usize].iter();
                steps.map(move |step| [own[0] + step[0], own[1] + step[1]])
            });
            let words = (0..product(lens) as usize).map(|number| offsets(&edges, number));
            assert!(
                BTreeSet::from_iter(moves) == BTreeSet::from_iter(words),
                "{lens:?}"
            );
        }
    }
}
