//! Serialises a layout.

use std::collections::HashMap;

use super::{HEADER_LEN, LENGTH_AT, MAGIC, VERSION, tag};
use crate::tree::node::part_range;
use crate::tree::{Layout, Node, Shape};

impl Layout {
    /// The layout in a versioned form that carries its own length and reads the same on every
    /// machine. A shared subtree is stored once.
    ///
    /// ```
    /// # use restride_layout::{Layout, Scalar};
    /// let column = Layout::vector(1 << 30, 1, 6, &Layout::scalar(Scalar::F32))?;
    /// let bytes = column.to_bytes();
    /// assert!(bytes.len() < 64);
    /// assert_eq!(Layout::from_bytes(&bytes)?, column);
    /// # Ok::<(), restride_layout::LayoutError>(())
    /// ```
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut writer = Writer {
            bytes: [&MAGIC[..], &[VERSION], &0u64.to_le_bytes()].concat(),
            numbers: HashMap::new(),
        };
        for signed in [
            self.lb(),
            self.extent(),
            self.true_lb(),
            self.true_extent(),
            self.root().offset,
        ] {
            writer.signed(signed);
        }
        writer.unsigned(self.bounds().alignment);
        writer.unsigned(self.0.nesting);
        writer.node(&self.root().node);
        let mut bytes = writer.bytes;
        let len = bytes.len() as u64;
        bytes[LENGTH_AT..HEADER_LEN].copy_from_slice(&len.to_le_bytes());
        bytes
    }
}

struct Writer {
    bytes: Vec<u8>,
    /// The nodes written so far, numbered in that order.
    numbers: HashMap<*const Node, usize>,
}

impl Writer {
    fn word(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.bytes.push(value as u8);
    }

    fn unsigned(&mut self, value: usize) {
        self.word(value as u64);
    }

    fn signed(&mut self, value: isize) {
        let value = value as i64;
        self.word(((value << 1) ^ (value >> 63)) as u64);
    }

    fn child(&mut self, child: &Node) {
        self.unsigned(self.numbers[&(child as *const Node)]);
    }

    /// Writes `node` after its children, unless it has been written.
    fn node(&mut self, node: &Node) {
        if self.numbers.contains_key(&(node as *const Node)) {
            return;
        }
        node.shape().children().for_each(|child| self.node(child));
        match node.shape() {
            Shape::Run { scalar, count } => {
                self.unsigned(tag::RUN);
                self.unsigned(*scalar as usize);
                self.unsigned(*count);
            }
            Shape::Repeat {
                count,
                stride,
                child,
            } => {
                self.unsigned(tag::REPEAT);
                self.child(child);
                self.signed(*stride);
                self.unsigned(*count);
            }
            Shape::Gather { offsets, child } => {
                self.unsigned(tag::GATHER);
                self.child(child);
                self.unsigned(offsets.len());
                offsets.iter().for_each(|&offset| self.signed(offset));
            }
            Shape::Ragged {
                offsets,
                ends,
                stride,
                child,
            } => {
                self.unsigned(tag::RAGGED);
                self.child(child);
                self.signed(*stride);
                self.unsigned(offsets.len());
                for (block, &offset) in offsets.iter().enumerate() {
                    self.signed(offset);
                    self.unsigned(part_range(ends, block).len());
                }
            }
            Shape::Sequence { members, .. } => {
                self.unsigned(tag::SEQUENCE);
                self.unsigned(members.len());
                for member in members {
                    self.signed(member.offset);
                    self.child(&member.node);
                }
            }
        }
        self.numbers.insert(node, self.numbers.len());
    }
}
