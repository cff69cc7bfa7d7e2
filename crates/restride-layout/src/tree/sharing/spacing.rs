//! Proves that a node repeats no byte from how far apart its parts are.

use std::ops::Range;
use std::sync::Arc;

use crate::tree::node::part_range;
use crate::tree::{Node, Placed, Shape};

/// Whether no two of the spans, none of which is empty, share a byte.
pub(super) fn disjoint(mut spans: Vec<Range<isize>>) -> bool {
    spans.sort_unstable_by_key(|span| span.start);
    spans.windows(2).all(|pair| pair[0].end <= pair[1].start)
}

/// Whether the spans of the node's children are disjoint.
pub(super) fn parts_lie_apart(node: &Node) -> bool {
    if let Shape::Sequence { members, .. } = node.shape() {
        return disjoint(members.iter().map(|member| member.span()).collect());
    }
    least_gap(node).is_none_or(|(gap, child)| gap >= child.span().len())
}

/// The run or sequence below a chain of repeats and lists, if the chain keeps its copies apart.
///
/// An address is a sum of one offset from each level, so the levels may be taken in any order:
/// the columns of a matrix are its rows, seen the other way round.
pub(super) fn levels_interleave_over(node: &Arc<Node>) -> Option<&Arc<Node>> {
    let mut levels = Vec::new();
    let mut innermost = node;
    while let Some((gap, child)) = least_gap(innermost) {
        levels.push((gap, innermost.span().len() - child.span().len()));
        innermost = child;
    }
    levels.sort_unstable();
    let width = innermost.span().len();
    let apart = keep_apart(&levels, width) || members_make_room(innermost, &levels);
    (apart && !levels.is_empty()).then_some(innermost)
}

/// Whether each level, as its least gap and its reach, clears `width` and the levels before it.
fn keep_apart(levels: &[(usize, usize)], width: usize) -> bool {
    let widen = |width, &(gap, reach): &(usize, usize)| (gap >= width).then_some(width + reach);
    levels.iter().try_fold(width, widen).is_some()
}

/// Whether `node` is a sequence with room after each member for that member's copies by the
/// closest levels, as in a struct of arrays, and the other levels clear the whole.
fn members_make_room(node: &Node, levels: &[(usize, usize)]) -> bool {
    let Shape::Sequence { .. } = node.shape() else {
        return false;
    };
    let Spacing { gap: room, widest } = Spacing::of(node);
    (1..=levels.len()).any(|split| {
        let (close, far) = levels.split_at(split);
        let reach: usize = close.iter().map(|(_, reach)| reach).sum();
        reach <= room && keep_apart(close, widest) && keep_apart(far, node.span().len() + reach)
    })
}

/// For a repeat or a list: a distance that no two children's origins are closer than, and the child.
fn least_gap(node: &Node) -> Option<(usize, &Arc<Node>)> {
    match node.shape() {
        Shape::Run { .. } | Shape::Sequence { .. } => None,
        Shape::Repeat { child, .. } | Shape::Gather { child, .. } | Shape::Ragged { child, .. } => {
            Some((Spacing::of(node).gap, child))
        }
    }
}

/// How the parts of a node lie.
#[derive(Clone, Copy)]
pub(in crate::tree) struct Spacing {
    /// The least distance between two children's origins or, in a sequence, two members' spans.
    gap: usize,
    /// The longest span of a child or a member.
    widest: usize,
}

impl Spacing {
    fn of(node: &Node) -> Spacing {
        *node.spacing.get_or_init(|| {
            let widths = node.shape().children().map(|child| child.span().len());
            Spacing {
                gap: gap_between_parts(node.shape()),
                widest: widths.fold(0, usize::max),
            }
        })
    }
}

fn gap_between_parts(shape: &Shape) -> usize {
    match shape {
        Shape::Run { .. } => 0,
        Shape::Repeat { stride, .. } => stride.unsigned_abs(),
        Shape::Gather { offsets, .. } => gap_between(offsets.iter().map(|&at| at..at)),
        Shape::Ragged {
            offsets,
            ends,
            stride,
            ..
        } => {
            let outermost_origins = offsets.iter().enumerate().map(|(block, &first)| {
                let last = first + (part_range(ends, block).len() - 1) as isize * stride;
                first.min(last)..first.max(last)
            });
            gap_between(outermost_origins).min(stride.unsigned_abs())
        }
        Shape::Sequence { members, .. } => gap_between(members.iter().map(Placed::span)),
    }
}

/// The least distance from the end of one range to the start of the next; 0 if any overlap.
fn gap_between(ranges: impl Iterator<Item = Range<isize>>) -> usize {
    let mut sorted: Vec<_> = ranges.collect();
    sorted.sort_unstable_by_key(|range| range.start);
    let gaps = sorted.windows(2).map(|pair| pair[1].start - pair[0].end);
    gaps.fold(isize::MAX, isize::min).max(0) as usize
}
