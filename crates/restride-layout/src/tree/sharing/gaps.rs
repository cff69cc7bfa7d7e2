//! Proves, in one pass and with no heap, that some bytes lie in a gap of a layout: a message buffer
//! between the separate arrays of one struct, or between the addresses of a list.

use std::ops::Range;

use crate::Layout;
use crate::tree::node::{part_at, part_range};
use crate::tree::{Node, Shape};

/// The most parts that one question looks inside. Other parts cost it a comparison each, and only
/// if they are in the packed range.
const BUDGET: usize = 256;

impl Layout {
    /// Whether the `packed` bytes of instances, which can be measured, are soon seen to name none
    /// of `bytes`.
    #[doc(hidden)]
    pub fn leaves_out(&self, packed: Range<usize>, bytes: Range<i128>) -> bool {
        let mut search = Search {
            bytes,
            left: BUDGET,
        };
        let root = self.root();
        packed.is_empty()
            || search.clears_repeats(self.extent(), &root.node, root.offset as i128, packed)
    }
}

struct Search {
    bytes: Range<i128>,
    left: usize,
}

impl Search {
    /// Whether `span` misses the bytes from each origin between `low` and `high`.
    fn misses(&self, span: Range<isize>, low: i128, high: i128) -> bool {
        high + span.end as i128 <= self.bytes.start || low + span.start as i128 >= self.bytes.end
    }

    fn spend(&mut self) -> bool {
        self.left = self.left.saturating_sub(1);
        self.left > 0
    }

    #[inline(always)]
    fn clears(&mut self, node: &Node, origin: i128, packed: Range<usize>) -> bool {
        self.misses(node.span(), origin, origin)
            || (self.spend() && self.clears_inside(node, origin, packed))
    }

    fn clears_inside(&mut self, node: &Node, origin: i128, packed: Range<usize>) -> bool {
        match node.shape() {
            Shape::Run { .. } => {
                self.misses(packed.start as isize..packed.end as isize, origin, origin)
            }
            Shape::Repeat { stride, child, .. } => {
                self.clears_repeats(*stride, child, origin, packed)
            }
            Shape::Gather { offsets, child } => equal_shares(child.size(), packed)
                .all(|(index, share)| self.clears(child, origin + offsets[index] as i128, share)),
            Shape::Ragged {
                offsets,
                ends,
                stride,
                child,
            } => listed_shares(ends, child.size(), packed).all(|(index, share)| {
                let first = origin + offsets[index] as i128;
                let len = part_range(ends, index).len();
                let last = first + (len - 1) as i128 * *stride as i128;
                self.misses(child.span(), first.min(last), first.max(last))
                    || self.clears_repeats(*stride, child, first, share)
            }),
            Shape::Sequence { members, ends } => {
                listed_shares(ends, 1, packed).all(|(index, share)| {
                    let member = &members[index];
                    self.clears(&member.node, origin + member.offset as i128, share)
                })
            }
        }
    }

    fn clears_repeats(
        &mut self,
        stride: isize,
        child: &Node,
        origin: i128,
        packed: Range<usize>,
    ) -> bool {
        let place = |index: usize| origin + index as i128 * stride as i128;
        let [first, last] = [packed.start, packed.end - 1].map(|byte| place(byte / child.size()));
        self.misses(child.span(), first.min(last), first.max(last))
            || equal_shares(child.size(), packed)
                .all(|(index, share)| self.spend() && self.clears(child, place(index), share))
    }
}

/// The parts of `size` bytes that hold some of `packed`, each with its share, from its own start.
fn equal_shares(size: usize, packed: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    (packed.start / size..packed.end.div_ceil(size))
        .map(move |index| (index, share(&packed, index * size..(index + 1) * size)))
}

/// The same for parts that end after `ends[i]` units.
fn listed_shares(
    ends: &[usize],
    unit: usize,
    packed: Range<usize>,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    let holder = |byte: usize| part_at(ends, byte / unit);
    (holder(packed.start)..holder(packed.end - 1) + 1).map(move |index| {
        let part = part_range(ends, index);
        (index, share(&packed, part.start * unit..part.end * unit))
    })
}

fn share(packed: &Range<usize>, part: Range<usize>) -> Range<usize> {
    packed.start.saturating_sub(part.start)..packed.end.min(part.end) - part.start
}
