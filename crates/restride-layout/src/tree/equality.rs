//! Structural equality, in time that follows the number of nodes rather than of paths.

use std::collections::HashSet;
use std::ptr;

use super::{Node, Shape};

/// Remembers the pairs of nodes that it has found equal, which must outlive it.
#[derive(Default)]
pub(super) struct Comparer {
    equal: HashSet<(*const Node, *const Node)>,
}

impl Comparer {
    pub fn same(&mut self, a: &Node, b: &Node) -> bool {
        if ptr::eq(a, b) || self.equal.contains(&(a, b)) {
            return true;
        }
        let mut children = a.shape().children().zip(b.shape().children());
        let same = a.size() == b.size()
            && same_arrangement(a.shape(), b.shape())
            && children.all(|(a, b)| self.same(a, b));
        if same && a.depth() > 1 {
            self.equal.insert((a, b));
        }
        same
    }
}

/// Whether the shapes are equal but for their children.
fn same_arrangement(a: &Shape, b: &Shape) -> bool {
    use Shape::*;
    match (a, b) {
        (
            Run { scalar, count },
            Run {
                scalar: s,
                count: c,
            },
        ) => (scalar, count) == (s, c),
        (
            Repeat { count, stride, .. },
            Repeat {
                count: c,
                stride: s,
                ..
            },
        ) => (count, stride) == (c, s),
        (Gather { offsets, .. }, Gather { offsets: o, .. }) => offsets == o,
        (
            Ragged {
                offsets,
                ends,
                stride,
                ..
            },
            Ragged {
                offsets: o,
                ends: e,
                stride: s,
                ..
            },
        ) => (stride, offsets, ends) == (s, o, e),
        (Sequence { members: a, .. }, Sequence { members: b, .. }) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.offset == b.offset)
        }
        _ => false,
    }
}

impl PartialEq for Node {
    fn eq(&self, other: &Node) -> bool {
        Comparer::default().same(self, other)
    }
}

impl Eq for Node {}
