//! Moves bytes between the runs of a table and dense memory, with no call for a short run.

use std::ops::Range;
use std::ptr::{copy_nonoverlapping, with_exposed_provenance_mut};

use super::walk::{EachRun, Visitor, Walker};
use crate::cpu::{Place, copy_scattered};
use crate::packed::table::format::{Node, RUN};

/// A child with no more runs than this is copied a field at a time...
const MOST_FIELDS: usize = 32;
/// ...for as many children as have about this many bytes, which stay in the nearest cache.
const BATCH_BYTES: usize = 1024;
/// Fewer children than this do not repay listing their fields.
const FEWEST_BATCHED: usize = 4;

/// Packs runs to `dense`, or unpacks them from it, and moves it on.
pub struct Mover<const PACKS: bool> {
    pub dense: usize,
}

impl<const PACKS: bool> Mover<PACKS> {
    #[inline(always)]
    fn place(address: usize, dense: usize) -> Place {
        let [address, dense] = [address, dense].map(with_exposed_provenance_mut::<u8>);
        let (dst, src) = if PACKS {
            (dense, address)
        } else {
            (address, dense)
        };
        Place { dst, src }
    }

    /// Copies one field of each child: `bytes` at `offset`, and at `at` in the child's stream.
    #[inline(always)]
    unsafe fn column(
        &self,
        (offset, at, bytes): (usize, usize, usize),
        unit: usize,
        numbers: Range<usize>,
        origin: impl Fn(usize) -> usize,
    ) {
        let (first, dense) = (numbers.start, self.dense + at);
        let places = numbers.map(move |number| {
            let address = origin(number).wrapping_add(offset);
            Self::place(address, dense + (number - first) * unit)
        });
        // SAFETY: the contract of `Visitor`.
        unsafe { copy_scattered(bytes, places) }
    }

    #[inline(never)]
    unsafe fn structs(
        &mut self,
        walker: Walker,
        node: &Node,
        numbers: Range<usize>,
        origin: impl Fn(usize) -> usize + Copy,
    ) {
        let (mut fields, mut count, mut at) = ([(0, 0, 0); MOST_FIELDS], 0, 0);
        let mut list = EachRun(|_: &Node, offset: usize, range: Range<usize>| {
            fields[count] = (offset.wrapping_add(range.start), at, range.len());
            count += 1;
            at += range.len();
        });
        // SAFETY: the contract of `Visitor`.
        unsafe { walker.walk(&mut list, node.child, 0, 0..node.unit) };
        let batch = (BATCH_BYTES / node.unit).max(FEWEST_BATCHED);
        for first in numbers.clone().step_by(batch) {
            let numbers = first..numbers.end.min(first + batch);
            for &field in &fields[..count] {
                // SAFETY: the contract of `Visitor`.
                unsafe { self.column(field, node.unit, numbers.clone(), origin) };
            }
            self.dense += numbers.len() * node.unit;
        }
    }

    /// Copies blocks that are each at least `WORD` bytes long.
    #[inline(always)]
    unsafe fn blocks_by<const WORD: usize>(
        &mut self,
        unit: usize,
        blocks: impl Iterator<Item = (usize, usize)>,
    ) {
        let mut dense = self.dense;
        for (address, count) in blocks {
            let (place, bytes) = (Self::place(address, dense), count * unit);
            // SAFETY: the contract of `Visitor`; every word lies within the block.
            unsafe {
                if bytes <= 4 * WORD {
                    copy_four_words::<WORD>(place, bytes);
                } else {
                    copy_bytes(place, bytes);
                }
            }
            dense += bytes;
        }
        self.dense = dense;
    }
}

impl<const PACKS: bool> Visitor for Mover<PACKS> {
    #[inline(always)]
    unsafe fn run(&mut self, _: &Node, origin: usize, range: Range<usize>) {
        let place = Self::place(origin.wrapping_add(range.start), self.dense);
        // SAFETY: the trait's contract.
        unsafe { copy_bytes(place, range.len()) };
        self.dense += range.len();
    }

    #[inline(always)]
    unsafe fn children(
        &mut self,
        walker: Walker,
        node: &Node,
        numbers: Range<usize>,
        origin: impl Fn(usize) -> usize + Copy,
    ) {
        let (count, unit) = (numbers.len(), node.unit);
        // SAFETY: the trait's contract.
        unsafe {
            if walker.node(node.child).kind == RUN {
                self.column((0, 0, unit), unit, numbers, origin);
                self.dense += count * unit;
            } else if usize::from(node.child_runs) <= MOST_FIELDS && count >= FEWEST_BATCHED {
                self.structs(walker, node, numbers, origin);
            } else {
                walker.each_child(self, node, numbers, origin);
            }
        }
    }

    #[inline(always)]
    unsafe fn blocks(
        &mut self,
        _: &Node,
        unit: usize,
        blocks: impl Iterator<Item = (usize, usize)>,
    ) {
        // SAFETY: the trait's contract, and no block is shorter than `unit`.
        unsafe {
            match unit {
                ..4 => self.blocks_by::<1>(unit, blocks),
                4..8 => self.blocks_by::<4>(unit, blocks),
                8..16 => self.blocks_by::<8>(unit, blocks),
                _ => self.blocks_by::<16>(unit, blocks),
            }
        }
    }
}

/// Copies one to four words. They overlap as they must, so a random length costs no branch.
///
/// # Safety
/// `place` is valid for `bytes`, which is in `WORD..=4 * WORD`.
#[inline(always)]
unsafe fn copy_four_words<const WORD: usize>(Place { dst, src }: Place, bytes: usize) {
    let last = bytes - WORD;
    for at in [0, last.min(WORD), last.min(2 * WORD), last] {
        // SAFETY: the word ends within `bytes`.
        unsafe { copy_nonoverlapping(src.add(at), dst.add(at), WORD) };
    }
}

/// # Safety
/// `place` is valid for `bytes`, which is not 0.
#[inline(always)]
unsafe fn copy_bytes(place: Place, bytes: usize) {
    // SAFETY: the function's contract, and each arm has the lengths that its word takes.
    unsafe {
        match bytes {
            ..4 => copy_four_words::<1>(place, bytes),
            4..16 => copy_four_words::<4>(place, bytes),
            16..=64 => copy_four_words::<16>(place, bytes),
            _ => copy_nonoverlapping(place.src, place.dst, bytes),
        }
    }
}
