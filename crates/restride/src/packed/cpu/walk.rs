//! Visits the runs in a range of a table's stream.

use std::ops::Range;

use crate::packed::table::format::{
    Entry, GATHER, LISTED, Node, Numbers, PARTS, RAGGED, REPEAT, RUN, Words,
};
use crate::packed::{Map, Member};

/// Receives runs in stream order. The provided methods take levels apart, and a visitor replaces
/// those for which it has a tighter loop.
///
/// # Safety
/// Every method needs nodes and ranges that lie in the walker's table, and addresses that are
/// valid for what the visitor does.
pub trait Visitor: Sized {
    /// Bytes `range` of the run at `origin`.
    unsafe fn run(&mut self, leaf: &Node, origin: usize, range: Range<usize>);

    /// Whole children of `node`; `origin` gives the address of each of `numbers`.
    #[inline(always)]
    unsafe fn children(
        &mut self,
        walker: Walker,
        node: &Node,
        numbers: Range<usize>,
        origin: impl Fn(usize) -> usize + Copy,
    ) {
        // SAFETY: the trait's contract.
        unsafe { walker.each_child(self, node, numbers, origin) }
    }

    /// Whole blocks of `count * unit` bytes each, as `(address, count)`, all runs of `leaf`.
    #[inline(always)]
    unsafe fn blocks(
        &mut self,
        leaf: &Node,
        unit: usize,
        blocks: impl Iterator<Item = (usize, usize)>,
    ) {
        for (address, count) in blocks {
            // SAFETY: the trait's contract.
            unsafe { self.run(leaf, address, 0..count * unit) };
        }
    }
}

/// A table, with what is bound to the part that is being walked.
#[derive(Clone, Copy)]
pub struct Walker {
    words: Words,
    members: usize,
    list: Numbers,
}

/// Every method needs the table and members to be alive, and nodes and ranges that lie in it.
impl Walker {
    pub fn new(map: &Map) -> Walker {
        Walker {
            words: Words(map.table),
            members: map.members,
            list: Numbers {
                address: 0,
                wide: false,
            },
        }
    }

    /// # Safety
    /// See the `impl`.
    pub unsafe fn node<'a>(self, word: usize) -> &'a Node {
        // SAFETY: the function's contract.
        unsafe { self.words.get(word, 0) }
    }

    /// Visits `range`, which is not empty, of the node at word `node`.
    ///
    /// # Safety
    /// See the `impl` and [`Visitor`].
    pub unsafe fn walk(
        self,
        visitor: &mut impl Visitor,
        node: usize,
        origin: usize,
        range: Range<usize>,
    ) {
        // SAFETY: the function's contract. Lists have an entry for each child.
        unsafe {
            let node = self.node(node);
            let (stride, offsets, list) = (node.stride, self.words.offsets(node), self.list);
            match node.kind {
                RUN => visitor.run(node, origin, range),
                REPEAT => self.level(visitor, node, range, |i| step(origin, i as isize, stride)),
                GATHER => self.level(visitor, node, range, |i| step(origin, offsets.get(i), 1)),
                LISTED => self.level(visitor, node, range, |i| step(origin, list.get(i), stride)),
                RAGGED => self.ragged(visitor, node, origin, range),
                _ => self.sequence(visitor, node, origin, range),
            }
        }
    }

    /// # Safety
    /// See the `impl` and [`Visitor`].
    #[inline(always)]
    pub unsafe fn each_child(
        self,
        visitor: &mut impl Visitor,
        node: &Node,
        numbers: Range<usize>,
        origin: impl Fn(usize) -> usize,
    ) {
        for number in numbers {
            // SAFETY: the function's contract.
            unsafe { self.walk(visitor, node.child, origin(number), 0..node.unit) };
        }
    }

    /// Visits the end of one child, whole children, and the start of another.
    #[inline(never)]
    unsafe fn level(
        self,
        visitor: &mut impl Visitor,
        node: &Node,
        range: Range<usize>,
        origin: impl Fn(usize) -> usize + Copy,
    ) {
        let (mut first, head) = (range.start / node.unit, range.start % node.unit);
        let (last, tail) = (range.end / node.unit, range.end % node.unit);
        // SAFETY: the function's contract; every child named has a byte of the range.
        unsafe {
            if first == last {
                return self.walk(visitor, node.child, origin(first), head..tail);
            }
            if head != 0 {
                self.walk(visitor, node.child, origin(first), head..node.unit);
                first += 1;
            }
            visitor.children(self, node, first..last, origin);
            if tail != 0 {
                self.walk(visitor, node.child, origin(last), 0..tail);
            }
        }
    }

    #[inline(never)]
    unsafe fn ragged(
        self,
        visitor: &mut impl Visitor,
        node: &Node,
        origin: usize,
        range: Range<usize>,
    ) {
        let (offsets, ends) = (self.words.offsets(node), self.words.ends(node));
        let (unit, stride) = (node.unit, node.stride);
        // SAFETY: the function's contract; every block named has a byte of the range.
        unsafe {
            let [first, last] =
                [range.start, range.end - 1].map(|at| self.words.block_at(node, at / unit));
            let end = |block| ends.get(block) as usize;
            let origin = |block| step(origin, offsets.get(block), 1);
            let child = self.node(node.child);
            let is_contiguous = child.kind == RUN && stride == unit as isize;
            let visit = |visitor: &mut _, block, range| {
                let origin = origin(block);
                if is_contiguous {
                    Visitor::run(visitor, child, origin, range);
                } else {
                    self.level(visitor, node, range, |i| step(origin, i as isize, stride));
                }
            };
            if first == last {
                return visit(visitor, first, range);
            }
            visit(visitor, first, range.start..end(first) * unit);
            if is_contiguous {
                let mut start = end(first);
                let blocks = (first + 1..last).map(move |block| {
                    let (address, end) = (origin(block).wrapping_add(start * unit), end(block));
                    (address, end - std::mem::replace(&mut start, end))
                });
                visitor.blocks(child, unit, blocks);
            } else {
                for block in first + 1..last {
                    let origin = origin(block);
                    let numbers = end(block - 1)..end(block);
                    visitor.children(self, node, numbers, |i| step(origin, i as isize, stride));
                }
            }
            visit(visitor, last, end(last - 1) * unit..range.end);
        }
    }

    #[inline(never)]
    unsafe fn sequence(
        mut self,
        visitor: &mut impl Visitor,
        node: &Node,
        mut origin: usize,
        mut range: Range<usize>,
    ) {
        // SAFETY: the function's contract; entries cover the range, and each part has a member.
        unsafe {
            let mut number = self.words.block_at(node, range.start);
            while !range.is_empty() {
                let entry: &Entry = self.words.get(node.offsets, number);
                if node.kind == PARTS {
                    let Member { base, list } = *Words(self.members).get(0, number);
                    origin = base;
                    (self.list.address, self.list.wide) = (list.entries, list.wide != 0);
                }
                let end = range.end.min(entry.end);
                let [from, to] = [range.start, end].map(|at| at - entry.start + entry.skip);
                if from < to {
                    self.walk(
                        visitor,
                        entry.child,
                        step(origin, entry.offset, 1),
                        from..to,
                    );
                }
                range.start = end;
                number += 1;
            }
        }
    }
}

/// Origins may lie outside memory, so sums wrap.
#[inline(always)]
fn step(origin: usize, count: isize, stride: isize) -> usize {
    origin.wrapping_add_signed(count.wrapping_mul(stride))
}

/// Hands each run to a function, as `(leaf, origin, range)`.
pub struct EachRun<F>(pub F);

impl<F: FnMut(&Node, usize, Range<usize>)> Visitor for EachRun<F> {
    #[inline(always)]
    unsafe fn run(&mut self, leaf: &Node, origin: usize, range: Range<usize>) {
        self.0(leaf, origin, range);
    }
}

/// Calls `visit(address, bytes)` for each run in `range` of the node at word `node`.
///
/// # Safety
/// `map` has a live table, with any members it needs, and the range lies in that node.
pub unsafe fn for_each_run(
    map: &Map,
    node: usize,
    range: Range<usize>,
    mut visit: impl FnMut(usize, usize),
) {
    let mut visitor = EachRun(|_: &Node, origin: usize, range: Range<usize>| {
        visit(origin.wrapping_add(range.start), range.len());
    });
    // SAFETY: the function's contract.
    unsafe { Walker::new(map).walk(&mut visitor, node, map.base, range) }
}
