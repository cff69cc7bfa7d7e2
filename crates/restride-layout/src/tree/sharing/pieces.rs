//! Cuts a tree into strided pieces: lists are written out, and repeats stay as strides.

use std::collections::{HashMap, HashSet};

use crate::Strided;
use crate::tree::node::part_range;
use crate::tree::{Node, Shape};

/// Pieces that any tree may take. Lists within lists multiply, and must stop somewhere.
const BASE_BUDGET: usize = 1 << 18;

/// Further pieces for each list entry, which is passed on once by every level above it.
const BUDGET_PER_ENTRY: usize = 8;

/// Some bytes of a tree, in no particular order.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    /// The lowest address.
    pub low: i128,
    /// An index into [`Cutter::forms`].
    pub form: usize,
    /// Which of two trees it comes from.
    pub side: u8,
}

impl Piece {
    fn shifted(self, by: isize) -> Piece {
        let low = self.low + by as i128;
        Piece { low, ..self }
    }
}

/// How a form was made, so that a million equal pieces share one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Recipe {
    Dense {
        len: usize,
    },
    Repeated {
        form: usize,
        count: usize,
        stride: isize,
    },
}

pub(super) struct Cutter {
    forms: Vec<Strided>,
    known: HashMap<Recipe, usize>,
    seen: HashSet<*const Node>,
    budget: usize,
}

impl Cutter {
    pub fn new() -> Cutter {
        Cutter {
            forms: Vec::new(),
            known: HashMap::new(),
            seen: HashSet::new(),
            budget: BASE_BUDGET,
        }
    }

    /// The layouts of the pieces and of their parts. Each starts at 0 and has no negative stride.
    pub fn forms(&self) -> &[Strided] {
        &self.forms
    }

    /// Pieces that name each byte as often as `node` does. Nothing if there would be too many.
    pub fn cut(&mut self, node: &Node) -> Option<Vec<Piece>> {
        if self.seen.insert(node) {
            self.budget += BUDGET_PER_ENTRY * node.shape().entries();
        }
        let mut pieces = Vec::new();
        match node.shape() {
            Shape::Run { .. } => pieces.push(self.dense(node.size())?),
            _ if node.is_contiguous() => pieces.push(self.dense(node.size())?),
            Shape::Repeat {
                count,
                stride,
                child,
            } => {
                for piece in self.cut_for_copies(child, 1)? {
                    pieces.push(self.repeated(piece, *count, *stride)?);
                }
            }
            Shape::Gather { offsets, child } => {
                for piece in self.cut_for_copies(child, offsets.len())? {
                    pieces.extend(offsets.iter().map(|&offset| piece.shifted(offset)));
                }
            }
            Shape::Ragged {
                offsets,
                ends,
                stride,
                child,
            } => {
                for piece in self.cut_for_copies(child, offsets.len())? {
                    for (block, &offset) in offsets.iter().enumerate() {
                        let count = part_range(ends, block).len();
                        pieces.push(self.repeated(piece, count, *stride)?.shifted(offset));
                    }
                }
            }
            Shape::Sequence { members, .. } => {
                for member in members {
                    let inner = self.cut_for_copies(&member.node, 1)?;
                    pieces.extend(inner.iter().map(|piece| piece.shifted(member.offset)));
                }
            }
        }
        Some(pieces)
    }

    /// Cuts `child`, and pays in advance for `copies` of each of its pieces.
    fn cut_for_copies(&mut self, child: &Node, copies: usize) -> Option<Vec<Piece>> {
        let pieces = self.cut(child)?;
        self.budget = self.budget.checked_sub(pieces.len().checked_mul(copies)?)?;
        Some(pieces)
    }

    fn dense(&mut self, len: usize) -> Option<Piece> {
        let form = self.form(Recipe::Dense { len })?;
        Some(Piece {
            low: 0,
            form,
            side: 0,
        })
    }

    fn repeated(&mut self, piece: Piece, count: usize, stride: isize) -> Option<Piece> {
        if count == 1 {
            return Some(piece);
        }
        let form = self.form(Recipe::Repeated {
            form: piece.form,
            count,
            stride: stride.abs(),
        })?;
        Some(Piece { form, ..piece }.shifted(stride.min(0) * (count - 1) as isize))
    }

    fn form(&mut self, recipe: Recipe) -> Option<usize> {
        if let Some(&form) = self.known.get(&recipe) {
            return Some(form);
        }
        self.forms.push(match recipe {
            Recipe::Dense { len } => Strided::new(len, &[], &[], 0).ok()?,
            Recipe::Repeated {
                form,
                count,
                stride,
            } => with_axis(&self.forms[form], count, stride)?,
        });
        self.known.insert(recipe, self.forms.len() - 1);
        Some(self.forms.len() - 1)
    }
}

/// `form` with one more axis. Axes that only lengthen the element become part of it.
fn with_axis(form: &Strided, count: usize, stride: isize) -> Option<Strided> {
    let mut element_size = form.element_size();
    let mut shape = [form.shape(), &[count]].concat();
    let mut strides = [form.strides(), &[stride]].concat();
    while let Some(axis) = strides
        .iter()
        .position(|&stride| stride as usize == element_size)
    {
        strides.remove(axis);
        element_size *= shape.remove(axis);
    }
    Strided::new(element_size, &shape, &strides, 0).ok()
}
