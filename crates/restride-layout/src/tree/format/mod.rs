//! The serialised form of a layout, which `docs/datatype-format.md` specifies.

mod read;
mod write;

const MAGIC: [u8; 4] = *b"RSDT";
const VERSION: u8 = 1;

/// The header is the magic, the version, and from here the whole length in 8 bytes.
const LENGTH_AT: usize = MAGIC.len() + 1;
const HEADER_LEN: usize = LENGTH_AT + size_of::<u64>();

/// The first number of each node.
mod tag {
    pub const RUN: usize = 0;
    pub const REPEAT: usize = 1;
    pub const GATHER: usize = 2;
    pub const RAGGED: usize = 3;
    pub const SEQUENCE: usize = 4;
}
