//! MPI's constructors for vectors, lists and structs.

use std::slice::from_ref;
use std::sync::Arc;

use super::bounds::Bounds;
use super::normalise::{self, Block};
use super::{Layout, Placed};
use crate::LayoutError;

impl Layout {
    /// `count` instances of `old`, an extent apart.
    pub fn contiguous(count: usize, old: &Layout) -> Result<Layout, LayoutError> {
        Layout::derive("contiguous layout", from_ref(old), || {
            old.spaced(count.min(1), count, 0)
        })
    }

    /// `count` blocks of `block` instances of `old`. The blocks start `stride` extents apart.
    pub fn vector(
        count: usize,
        block: usize,
        stride: isize,
        old: &Layout,
    ) -> Result<Layout, LayoutError> {
        Layout::derive("vector", from_ref(old), || {
            let stride = if count > 1 { stride } else { 0 };
            old.spaced(count, block, stride.checked_mul(old.extent())?)
        })
    }

    /// As [`vector`](Self::vector), with the stride in bytes.
    pub fn hvector(
        count: usize,
        block: usize,
        stride: isize,
        old: &Layout,
    ) -> Result<Layout, LayoutError> {
        Layout::derive("hvector", from_ref(old), || {
            old.spaced(count, block, stride)
        })
    }

    /// Block `i` has `blocks[i]` instances of `old`, and starts at `displacements[i]` extents.
    pub fn indexed(
        blocks: &[usize],
        displacements: &[isize],
        old: &Layout,
    ) -> Result<Layout, LayoutError> {
        expect_len("displacements", displacements, blocks.len())?;
        Layout::derive("indexed layout", from_ref(old), || {
            old.listed(blocks, displacements, old.extent())
        })
    }

    /// As [`indexed`](Self::indexed), with the displacements in bytes.
    pub fn hindexed(
        blocks: &[usize],
        displacements: &[isize],
        old: &Layout,
    ) -> Result<Layout, LayoutError> {
        expect_len("displacements", displacements, blocks.len())?;
        Layout::derive("hindexed layout", from_ref(old), || {
            old.listed(blocks, displacements, 1)
        })
    }

    /// A block of `block` instances of `old` at each of `displacements`, which count extents.
    pub fn indexed_block(
        block: usize,
        displacements: &[isize],
        old: &Layout,
    ) -> Result<Layout, LayoutError> {
        Layout::derive("indexed_block layout", from_ref(old), || {
            old.gathered(block, displacements, old.extent())
        })
    }

    /// As [`indexed_block`](Self::indexed_block), with the displacements in bytes.
    pub fn hindexed_block(
        block: usize,
        displacements: &[isize],
        old: &Layout,
    ) -> Result<Layout, LayoutError> {
        Layout::derive("hindexed_block layout", from_ref(old), || {
            old.gathered(block, displacements, 1)
        })
    }

    /// A struct: `blocks[i]` instances of `members[i]`, from the byte `displacements[i]`.
    ///
    /// The extent is padded to the members' largest alignment, unless they are all one type:
    /// the same scalar, or one layout and what is made of it unchanged, such as its clones.
    pub fn structure(
        blocks: &[usize],
        displacements: &[isize],
        members: &[Layout],
    ) -> Result<Layout, LayoutError> {
        expect_len("displacements", displacements, blocks.len())?;
        expect_len("members", members, blocks.len())?;
        if let [first, rest @ ..] = members
            && rest
                .iter()
                .all(|member| Arc::ptr_eq(&member.0.identity, &first.0.identity))
        {
            return Layout::derive("struct", members, || first.listed(blocks, displacements, 1));
        }
        let present = || (0..blocks.len()).filter(|&index| blocks[index] > 0);
        Layout::derive("struct", members, || {
            if present().all(|index| members[index].size() == 0) {
                return Some(nothing());
            }
            let mut trees = Vec::new();

            let bounds = Bounds::around(present().map(|index| {
                let (tree, bounds) = members[index].block(blocks[index])?;
                trees.push(tree.shifted(displacements[index])?);

                bounds.shifted(displacements[index])
            }))?;
            Some((normalise::sequence(trees)?, bounds.padded()?))
        })
    }

    /// The bytes of `old`, with another lower bound and extent.
    pub fn resized(old: &Layout, lb: isize, extent: isize) -> Result<Layout, LayoutError> {
        Layout::derive("resized layout", from_ref(old), || {
            Some((old.root().clone(), old.bounds().resized(lb, extent)?))
        })
    }

    /// The same layout. It is a clone, under MPI's name.
    pub fn dup(&self) -> Layout {
        self.clone()
    }

    fn block(&self, len: usize) -> Option<(Placed, Bounds)> {
        let tree = normalise::repeat(len, self.extent(), self.root())?;
        Some((tree, self.bounds().block(len)?))
    }

    fn spaced(&self, count: usize, len: usize, stride: isize) -> Option<(Placed, Bounds)> {
        if count == 0 || self.size() == 0 {
            return Some(nothing());
        }
        let (tree, bounds) = self.block(len)?;
        Some((
            normalise::repeat(count, stride, &tree)?,
            bounds.repeated(count, stride)?,
        ))
    }

    fn gathered(
        &self,
        len: usize,
        displacements: &[isize],
        unit: isize,
    ) -> Option<(Placed, Bounds)> {
        if displacements.is_empty() || self.size() == 0 {
            return Some(nothing());
        }
        let (tree, bounds) = self.block(len)?;
        let offsets = displacements.iter().map(|at| at.checked_mul(unit));
        let offsets: Vec<isize> = offsets.collect::<Option<_>>()?;
        let bounds = Bounds::around(offsets.iter().map(|&offset| bounds.shifted(offset)))?;
        Some((normalise::gather(offsets, &tree)?, bounds))
    }

    fn listed(
        &self,
        lens: &[usize],
        displacements: &[isize],
        unit: isize,
    ) -> Option<(Placed, Bounds)> {
        if self.size() == 0 {
            return Some(nothing());
        }
        let mut blocks = Vec::with_capacity(lens.len());
        let present = lens.iter().zip(displacements).filter(|(len, _)| **len > 0);
        let bounds = Bounds::around(present.map(|(&len, at)| {
            let offset = at.checked_mul(unit)?;
            blocks.push(Block { offset, len });
            self.bounds().block(len)?.shifted(offset)
        }))?;
        Some((normalise::list(blocks, self.extent(), self.root())?, bounds))
    }
}

/// What MPICH makes of a count of 0, and of anything built from empty layouts alone. Blocks of
/// length 0 are different: a vector of them keeps the bounds that its strides give.
fn nothing() -> (Placed, Bounds) {
    (Placed::empty(), Bounds::NONE)
}

pub(super) fn expect_len<T>(
    list: &'static str,
    entries: &[T],
    expected: usize,
) -> Result<(), LayoutError> {
    match entries.len() {
        len if len == expected => Ok(()),
        len => Err(LayoutError::ListLength {
            list,
            len,
            expected,
        }),
    }
}
