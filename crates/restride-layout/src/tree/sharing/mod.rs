//! Whether trees share bytes, with themselves or with each other.
//!
//! Three methods are tried, cheapest first, and each can only prove that no byte is shared:
//!
//! 1. [`spacing`]: the parts of each level are further apart than what lies below is wide.
//! 2. [`pieces`] and [`sieve`]: the tree is cut into strided pieces, one per list entry, which are
//!    sorted apart. The few that stay together go to the exact search for strided layouts.
//! 3. The runs are listed and sorted, if there are few enough. This alone is exact.

mod gaps;
mod pieces;
mod sieve;
mod spacing;

use std::ops::Range;
use std::sync::Arc;

use self::pieces::Cutter;
use self::sieve::Rivals;
pub(super) use self::spacing::Spacing;
use super::{Node, Placed};

/// The most runs listed before a destination is refused: 64 MiB, and some tenths of a second.
const MOST_RUNS_TO_REFUSE: u128 = 1 << 22;

/// Most trees that repeat bytes do so within this many runs, which spares them the slow methods.
const FIRST_RUNS: usize = 256;

/// The most runs listed before overlap is assumed, which only costs the copy some scratch.
const MOST_RUNS_TO_ASSUME: u128 = 1 << 16;

impl Placed {
    /// Whether some byte may be named twice, which a destination must not do. The answer is
    /// never wrongly no, is exact up to four million runs, and is kept in the node.
    pub fn may_repeat_bytes(&self) -> bool {
        may_repeat_bytes(&self.node)
    }

    /// Whether this tree over the address `base` and `other` over `other_base` may share a byte.
    /// The answer is never wrongly no.
    pub fn may_overlap(&self, base: usize, other: &Placed, other_base: usize) -> bool {
        let (ours, theirs) = (
            addresses(self.span(), base),
            addresses(other.span(), other_base),
        );
        if ours.start.max(theirs.start) >= ours.end.min(theirs.end) {
            return false;
        }
        if let (Some(ours), Some(theirs)) = (self.as_strided(), other.as_strided()) {
            return crate::may_overlap(&ours, base, &theirs, other_base);
        }
        let sides = [(self, base), (other, other_base)];
        if sides_sieve_apart(sides) == Some(true) {
            return false;
        }
        self.node.runs() + other.node.runs() > MOST_RUNS_TO_ASSUME || runs_overlap(sides)
    }
}

fn addresses(span: Range<isize>, base: usize) -> Range<i128> {
    base as i128 + span.start as i128..base as i128 + span.end as i128
}

fn may_repeat_bytes(node: &Arc<Node>) -> bool {
    *node.may_repeat_bytes.get_or_init(|| {
        if node.is_contiguous() {
            return false;
        }
        if node.size() > node.span().len() {
            return true;
        }
        if spacing::parts_lie_apart(node) {
            return node.shape().children().any(may_repeat_bytes);
        }
        if let Some(innermost) = spacing::levels_interleave_over(node) {
            return may_repeat_bytes(innermost);
        }
        if first_runs_repeat(node, FIRST_RUNS) {
            return true;
        }
        if node.runs() <= FIRST_RUNS as u128 || sieves_apart(node) == Some(true) {
            return false;
        }
        node.runs() > MOST_RUNS_TO_REFUSE
            || first_runs_repeat(node, node.runs() as usize / 16)
            || first_runs_repeat(node, usize::MAX)
    })
}

fn first_runs_repeat(node: &Arc<Node>, count: usize) -> bool {
    let node = node.clone();
    !spacing::disjoint(runs(&Placed { offset: 0, node }).take(count).collect())
}

fn sieves_apart(node: &Node) -> Option<bool> {
    let mut cutter = Cutter::new();
    let pieces = cutter.cut(node)?;
    let forms = cutter.forms();
    Some(!forms.iter().any(crate::may_repeat_bytes) && sieve::apart(pieces, forms, Rivals::All))
}

fn sides_sieve_apart(sides: [(&Placed, usize); 2]) -> Option<bool> {
    let mut cutter = Cutter::new();
    let mut pieces = Vec::new();
    for (side, (tree, base)) in sides.into_iter().enumerate() {
        pieces.extend(cutter.cut(&tree.node)?.into_iter().map(|mut piece| {
            piece.low += base as i128 + tree.offset as i128;
            piece.side = side as u8;
            piece
        }));
    }
    Some(sieve::apart(pieces, cutter.forms(), Rivals::OtherSide))
}

fn runs(tree: &Placed) -> impl Iterator<Item = Range<isize>> {
    let segments = tree.segments(0).into_iter().flatten();
    segments.map(|segment| segment.offset..segment.offset + segment.len as isize)
}

fn runs_overlap(sides: [(&Placed, usize); 2]) -> bool {
    let mut all = Vec::new();
    for (side, (tree, base)) in sides.into_iter().enumerate() {
        all.extend(runs(tree).map(|run| (addresses(run, base), side)));
    }
    all.sort_unstable_by_key(|(run, _)| run.start);
    let mut reached = [i128::MIN; 2];
    all.into_iter().any(|(run, side)| {
        reached[side] = reached[side].max(run.end);
        run.start < reached[1 - side]
    })
}
