//! Walks a tree's contiguous pieces in packed order, from any position.

use std::iter::FusedIterator;
use std::sync::Arc;

use super::node::{part_at, part_range};
use super::{Node, Placed, Shape};
use crate::LayoutError;

/// Bytes that lie side by side both in memory and in the packed stream, as
/// [`Layout::segments`](crate::Layout::segments) lists them.
///
/// ```
/// # use restride_layout::{Layout, Scalar, Segment};
/// let mut pieces = Layout::scalar(Scalar::F32).segments(3, 0)?;
/// assert_eq!(pieces.next(), Some(Segment { offset: 0, len: 12 }));
/// # Ok::<(), restride_layout::LayoutError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Segment {
    /// The first byte, from the layout's byte 0.
    pub offset: isize,
    /// The number of bytes; never 0.
    pub len: usize,
}

/// The iterator of [`Layout::segments`](crate::Layout::segments). It does not borrow the layout.
///
/// ```
/// # use restride_layout::{Layout, Scalar};
/// let pieces = Layout::vector(3, 2, 5, &Scalar::U8.into())?.segments(1, 0)?;
/// assert_eq!(pieces.count(), 3);
/// # Ok::<(), restride_layout::LayoutError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "iterators do nothing unless they are consumed"]
pub struct Segments {
    /// The nodes above `ahead`, outermost first.
    path: Vec<Level>,
    /// The piece that was read to find where the last segment ended.
    ahead: Option<Segment>,
}

/// A node that is not contiguous, and how far the walk has come in it.
#[derive(Clone, Debug)]
struct Level {
    node: Arc<Node>,
    origin: isize,
    /// The next packed byte of this node that no level below has taken on.
    position: usize,
    /// The child, block or member that holds `position`.
    part: usize,
}

/// What a level hands out next.
enum Part {
    Bytes(Segment),
    Below(Level),
}

impl Placed {
    /// The contiguous pieces from `from_packed_byte` on, with those that follow on merged.
    pub fn segments(&self, from_packed_byte: usize) -> Result<Segments, LayoutError> {
        let (position, size) = (from_packed_byte, self.size());
        if position > size {
            return Err(LayoutError::PastTheEnd { position, size });
        }
        let mut segments = Segments {
            path: Vec::new(),
            ahead: None,
        };
        if position < size {
            segments.ahead = Some(segments.descend(Part::of(&self.node, self.offset, position)));
        }
        Ok(segments)
    }
}

impl Part {
    /// The rest of `node`, from its packed byte `position`.
    fn of(node: &Arc<Node>, origin: isize, position: usize) -> Part {
        let part = match node.shape() {
            Shape::Run { .. } => return Part::bytes(origin, position, node.size()),
            _ if node.is_contiguous() => return Part::bytes(origin, position, node.size()),
            _ if position == 0 => 0,
            Shape::Repeat { child, .. } | Shape::Gather { child, .. } => position / child.size(),
            Shape::Ragged { ends, child, .. } => part_at(ends, position / child.size()),
            Shape::Sequence { ends, .. } => part_at(ends, position),
        };
        Part::Below(Level {
            node: node.clone(),
            origin,
            position,
            part,
        })
    }

    fn bytes(origin: isize, from: usize, to: usize) -> Part {
        Part::Bytes(Segment {
            offset: origin + from as isize,
            len: to - from,
        })
    }
}

impl Level {
    /// Hands out the rest of the current part, and moves past it.
    fn take_part(&mut self) -> Part {
        let part = self.part;
        self.part += 1;
        let (child, offset, start) = match self.node.shape() {
            Shape::Run { .. } => unreachable!("a run is contiguous, so it is never a level"),
            Shape::Repeat { stride, child, .. } => {
                (child, part as isize * stride, part * child.size())
            }
            Shape::Gather { offsets, child } => (child, offsets[part], part * child.size()),
            Shape::Sequence { members, ends } => (
                &members[part].node,
                members[part].offset,
                part_range(ends, part).start,
            ),
            Shape::Ragged {
                offsets,
                ends,
                stride,
                child,
            } => {
                let (block, size) = (part_range(ends, part), child.size());
                // A dense block goes at once, however many children it has.
                if child.is_contiguous() && *stride == size as isize {
                    let skipped = self.position - block.start * size;
                    self.position = block.end * size;
                    return Part::bytes(self.origin + offsets[part], skipped, block.len() * size);
                }
                let index = self.position / size;
                self.part -= usize::from(index + 1 < block.end);
                (
                    child,
                    offsets[part] + (index - block.start) as isize * stride,
                    index * size,
                )
            }
        };
        let skipped = self.position - start;
        self.position = start + child.size();
        Part::of(child, self.origin + offset, skipped)
    }
}

impl Segments {
    fn descend(&mut self, mut part: Part) -> Segment {
        loop {
            match part {
                Part::Bytes(piece) => return piece,
                Part::Below(mut level) => {
                    part = level.take_part();
                    self.path.push(level);
                }
            }
        }
    }

    fn next_piece(&mut self) -> Option<Segment> {
        while self
            .path
            .pop_if(|level| level.position == level.node.size())
            .is_some()
        {}
        let part = self.path.last_mut()?.take_part();
        Some(self.descend(part))
    }
}

impl Iterator for Segments {
    type Item = Segment;

    fn next(&mut self) -> Option<Segment> {
        let mut segment = self.ahead?;
        loop {
            self.ahead = self.next_piece();
            match self.ahead {
                Some(piece) if piece.offset == segment.offset + segment.len as isize => {
                    segment.len += piece.len;
                }
                _ => return Some(segment),
            }
        }
    }
}

impl FusedIterator for Segments {}
