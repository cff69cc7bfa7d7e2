//! Builds trees in their simplest form. Every function here returns nothing on overflow.

use std::sync::Arc;

use super::equality::Comparer;
use super::{Node, Placed, Shape};
use crate::Scalar;

/// A list of equal blocks needs no search to find a position, so it is merged into a ragged one
/// only if that makes it this many times shorter.
const WORTH_MERGING: usize = 8;

/// A sequence in a sequence is spliced in up to this many members. With no limit, each level of
/// shared structs could double the description.
const MOST_SPLICED: usize = 8;

/// `len` children in a row, the first of them at `offset`.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub offset: isize,
    pub len: usize,
}

pub(super) fn run(scalar: Scalar, count: usize) -> Option<Placed> {
    Placed::new(0, Node::new(Shape::Run { scalar, count })?)
}

/// `count` of `child`, `stride` apart. Takes constant time.
pub(super) fn repeat(count: usize, stride: isize, child: &Placed) -> Option<Placed> {
    if count == 0 || child.size() == 0 {
        return Some(Placed::empty());
    }
    if count == 1 {
        return Some(child.clone());
    }
    let follows = |len: usize, step: isize| step.checked_mul(len as isize) == Some(stride);
    let shape = match *child.node.shape() {
        Shape::Run { scalar, count: len } if follows(len, scalar.size() as isize) => Shape::Run {
            scalar,
            count: count.checked_mul(len)?,
        },
        Shape::Repeat {
            count: len,
            stride: step,
            ref child,
        } if follows(len, step) => Shape::Repeat {
            count: count.checked_mul(len)?,
            stride: step,
            child: child.clone(),
        },
        _ => Shape::Repeat {
            count,
            stride,
            child: child.node.clone(),
        },
    };
    Placed::new(child.offset, Node::new(shape)?)
}

/// `child` at each of `offsets`.
pub(super) fn gather(mut offsets: Vec<isize>, child: &Placed) -> Option<Placed> {
    if offsets.is_empty() || child.size() == 0 {
        return Some(Placed::empty());
    }
    let mut child = child.shifted(rebase(offsets.iter_mut())?)?;
    // Each pass takes one level of regular spacing out of the list, innermost first.
    while let [_, stride, ..] = offsets[..] {
        let group = evenly_spaced_group(&offsets, stride);
        if group == 1 {
            break;
        }
        child = repeat(group, stride, &child)?;
        offsets = offsets.into_iter().step_by(group).collect();
    }
    if offsets.len() == 1 {
        return Some(child);
    }
    let size = child.size() as isize;
    let gaps = offsets
        .windows(2)
        .filter(|pair| pair[0].checked_add(size) != Some(pair[1]));
    if child.node.is_contiguous() && (gaps.count() + 1) * WORTH_MERGING <= offsets.len() {
        let blocks = offsets.iter().map(|&offset| Block { offset, len: 1 });
        return ragged(merge_touching(blocks.collect(), size)?, size, &child);
    }
    let shape = Shape::Gather {
        offsets: offsets.into(),
        child: child.node,
    };
    Placed::new(child.offset, Node::new(shape)?)
}

/// The largest length of equal groups into which `offsets` can be cut, each spaced by `stride`.
fn evenly_spaced_group(offsets: &[isize], stride: isize) -> usize {
    let mut group = offsets.len();
    for index in 1..offsets.len() {
        if offsets[index - 1].checked_add(stride) != Some(offsets[index]) {
            group = gcd(index, group);
            if group == 1 {
                break;
            }
        }
    }
    group
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Blocks of `child`, which are `stride` apart within a block.
pub(super) fn list(mut blocks: Vec<Block>, stride: isize, child: &Placed) -> Option<Placed> {
    blocks.retain(|block| block.len > 0);
    if blocks.is_empty() || child.size() == 0 {
        return Some(Placed::empty());
    }
    let equal = |blocks: &[Block]| blocks.iter().all(|block| block.len == blocks[0].len);
    if !equal(&blocks) {
        blocks = merge_touching(blocks, stride)?;
    }
    if !equal(&blocks) {
        return ragged(blocks, stride, child);
    }
    let offsets = blocks.iter().map(|block| block.offset).collect();
    gather(offsets, &repeat(blocks[0].len, stride, child)?)
}

fn merge_touching(blocks: Vec<Block>, stride: isize) -> Option<Vec<Block>> {
    let end = |block: &Block| block.offset as i128 + block.len as i128 * stride as i128;
    let mut merged: Vec<Block> = Vec::new();
    for block in blocks {
        match merged.last_mut() {
            Some(last) if end(last) == block.offset as i128 => {
                last.len = last.len.checked_add(block.len)?;
            }
            _ => merged.push(block),
        }
    }
    Some(merged)
}

fn ragged(mut blocks: Vec<Block>, stride: isize, child: &Placed) -> Option<Placed> {
    let first = rebase(blocks.iter_mut().map(|block| &mut block.offset))?;
    let shape = Shape::Ragged {
        offsets: blocks.iter().map(|block| block.offset).collect(),
        ends: running_totals(blocks.iter().map(|block| block.len))?,
        stride,
        child: child.node.clone(),
    };
    Placed::new(first.checked_add(child.offset)?, Node::new(shape)?)
}

/// `members`, one after another.
pub(super) fn sequence(mut members: Vec<Placed>) -> Option<Placed> {
    members.retain(|member| member.size() > 0);
    if members.len() < 2 {
        return Some(members.pop().unwrap_or_else(Placed::empty));
    }
    if let Some((blocks, stride, child)) = as_blocks(&members) {
        return list(blocks, stride, &child);
    }
    let mut merged = Vec::with_capacity(members.len());
    for member in members {
        match member.node.shape() {
            Shape::Sequence { members: inner, .. } if inner.len() <= MOST_SPLICED => {
                for part in inner {
                    push_merging(&mut merged, part.shifted(member.offset)?)?;
                }
            }
            _ => push_merging(&mut merged, member)?,
        }
    }
    if let Some((blocks, stride, child)) = as_blocks(&merged) {
        return list(blocks, stride, &child);
    }
    let first = rebase(merged.iter_mut().map(|member| &mut member.offset))?;
    let shape = Shape::Sequence {
        ends: running_totals(merged.iter().map(Placed::size))?,
        members: merged.into(),
    };
    Placed::new(first, Node::new(shape)?)
}

/// Appends `next`, or lengthens the last member if `next` continues its run.
fn push_merging(members: &mut Vec<Placed>, next: Placed) -> Option<()> {
    if let Some(last) = members.last_mut()
        && let Shape::Run { scalar, count } = *last.node.shape()
        && let Shape::Run {
            scalar: next_scalar,
            count: more,
        } = *next.node.shape()
        && scalar == next_scalar
        && last.span().end == next.offset
    {
        *last = run(scalar, count + more)?.shifted(last.offset)?;
    } else {
        members.push(next);
    }
    Some(())
}

/// The arguments for [`list`], if all the members are blocks of one child at one stride.
fn as_blocks(members: &[Placed]) -> Option<(Vec<Block>, isize, Placed)> {
    let nodes = members.iter().map(|member| &member.node);
    let deepest = nodes.max_by_key(|node| node.depth())?;
    let (step, unit): (isize, Arc<Node>) = match deepest.shape() {
        Shape::Run { scalar, .. } => (scalar.size() as isize, run(*scalar, 1)?.node),
        Shape::Repeat { stride, child, .. } => (*stride, child.clone()),
        _ => (0, deepest.clone()),
    };
    let mut comparer = Comparer::default();
    let blocks = members.iter().map(|member| {
        let len = match member.node.shape() {
            Shape::Run { count, .. } if deepest.depth() == 1 => {
                (member.node.scalars() == unit.scalars()).then_some(*count)
            }
            Shape::Repeat {
                count,
                stride,
                child,
            } if *stride == step && comparer.same(child, &unit) => Some(*count),
            _ => comparer.same(&member.node, &unit).then_some(1),
        };
        Some(Block {
            offset: member.offset,
            len: len?,
        })
    });
    let blocks = blocks.collect::<Option<_>>()?;
    Some((blocks, step, Placed::new(0, unit)?))
}

/// Makes the offsets relative to the first, and returns what that was.
fn rebase<'a>(offsets: impl Iterator<Item = &'a mut isize>) -> Option<isize> {
    let mut first = None;
    for offset in offsets {
        *offset = offset.checked_sub(*first.get_or_insert(*offset))?;
    }
    first
}

pub(super) fn running_totals(lens: impl Iterator<Item = usize>) -> Option<Box<[usize]>> {
    let mut total = 0usize;
    lens.map(|len| {
        total = total.checked_add(len)?;
        Some(total)
    })
    .collect()
}
