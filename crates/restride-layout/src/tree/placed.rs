//! A tree at an offset, and its ties to strided layouts.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use smallvec::SmallVec;

use super::node::{part_at, part_range};
use super::{Node, Shape, normalise};
use crate::strided::INLINE_RANK;
use crate::{Scalar, Strided};

/// A node whose origin, which is its first packed byte, lies at `offset`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placed {
    /// In bytes, from the start of the buffer or the origin of the parent.
    pub offset: isize,
    /// What lies there.
    pub node: Arc<Node>,
}

impl Placed {
    /// Nothing if an address would overflow.
    pub(super) fn new(offset: isize, node: Arc<Node>) -> Option<Placed> {
        offset.checked_add(node.span().start)?;
        offset.checked_add(node.span().end)?;
        let offset = if node.size() == 0 { 0 } else { offset };
        Some(Placed { offset, node })
    }

    pub(super) fn empty() -> Placed {
        static EMPTY: LazyLock<Placed> =
            LazyLock::new(|| normalise::run(Scalar::Byte, 0).expect("no bytes cannot overflow"));
        EMPTY.clone()
    }

    /// The same tree, `by` bytes further on. Nothing if an address would overflow.
    pub fn shifted(&self, by: isize) -> Option<Placed> {
        Placed::new(self.offset.checked_add(by)?, self.node.clone())
    }

    /// `trees`, one after another. Nothing if a size or an address would overflow.
    pub fn in_turn(trees: Vec<Placed>) -> Option<Placed> {
        normalise::sequence(trees)
    }

    /// This tree, shifted by each of `offsets` in turn. Nothing on overflow.
    pub fn at_each(&self, offsets: Vec<isize>) -> Option<Placed> {
        normalise::gather(offsets, self)
    }

    /// The number of packed bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.node.size()
    }

    /// From the lowest byte named to just past the highest, with the offset included.
    #[inline]
    pub fn span(&self) -> Range<isize> {
        let span = self.node.span();
        self.offset.saturating_add(span.start)..self.offset.saturating_add(span.end)
    }

    /// The packed position at which the scalar that holds `packed_byte` starts. From the end of
    /// the stream on, it is the size.
    pub fn scalar_floor(&self, packed_byte: usize) -> usize {
        if packed_byte >= self.size() {
            return self.size();
        }
        let (mut node, mut within) = (&self.node, packed_byte);
        loop {
            if let Some(scalar) = node.scalars().only() {
                return packed_byte - within % scalar.size();
            }
            match node.shape() {
                Shape::Run { scalar, .. } => return packed_byte - within % scalar.size(),
                Shape::Repeat { child, .. }
                | Shape::Gather { child, .. }
                | Shape::Ragged { child, .. } => (node, within) = (child, within % child.size()),
                Shape::Sequence { members, ends } => {
                    let member = part_at(ends, within);
                    within -= part_range(ends, member).start;
                    node = &members[member].node;
                }
            }
        }
    }

    /// The same bytes in the same order, if the tree is repeats over a contiguous node. That
    /// node is the element, so a contiguous tree gives no axes, and an empty one an element of
    /// no bytes.
    pub fn as_strided(&self) -> Option<Strided> {
        let mut shape = SmallVec::<[usize; INLINE_RANK]>::new();
        let mut strides = SmallVec::<[isize; INLINE_RANK]>::new();
        let mut node = &self.node;
        while !node.is_contiguous() {
            let Shape::Repeat {
                count,
                stride,
                child,
            } = node.shape()
            else {
                return None;
            };
            shape.push(*count);
            strides.push(*stride);
            node = child;
        }
        Strided::new(node.size(), &shape, &strides, self.offset).ok()
    }
}

/// The tree of a strided layout whose elements are made of `scalar`. An element that is not a
/// whole number of them is taken as plain bytes.
pub fn placed_from_strided(strided: &Strided, scalar: Scalar) -> Placed {
    if strided.bytes() == 0 {
        return Placed::empty();
    }
    let whole = strided.element_size().is_multiple_of(scalar.size());
    let scalar = if whole { scalar } else { Scalar::Byte };
    let mut tree = normalise::run(scalar, strided.element_size() / scalar.size());
    for (&count, &stride) in strided.shape().iter().zip(strided.strides()).rev() {
        tree = tree.and_then(|inner| normalise::repeat(count, stride, &inner));
    }
    tree.and_then(|tree| tree.shifted(strided.offset()))
        .expect("a strided layout keeps the same limits as a tree")
}
