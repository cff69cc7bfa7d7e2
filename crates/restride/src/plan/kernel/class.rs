//! Kernel classes: what is fixed when a kernel is compiled. All else is an argument.

use std::fmt;

/// Threads in a block of the tile and shuffle kernels.
pub(crate) const TILE_THREADS: usize = 256;
/// The most words along an edge of a word tile.
pub(crate) const EDGE_WORDS: usize = 512;

/// The most words in a word tile, before its rows are padded: about 16 KiB.
pub(crate) fn tile_words(word: usize) -> usize {
    16384 / word.max(4)
}

/// Words that a thread of the rows kernel has in flight.
pub(crate) const ROWS_UNROLL: usize = 4;
/// The same when rows are shifted, which takes two loads for each.
pub(crate) const SHIFTED_UNROLL: usize = 2;

/// The fields are described at the top of each kernel's source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Rows {
        word: usize,
    },
    ShiftedRows,
    VectorTile {
        element: usize,
        x_vectors: usize,
        y_vectors: usize,
        shifted: bool,
    },
    WordTile {
        word: usize,
    },
    Shuffle {
        element: usize,
        channels: usize,
        to_planes: bool,
        shifted: bool,
    },
    General,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Class {
    pub kind: Kind,
    /// Whether counts and offsets take 64 bits.
    pub wide: bool,
    /// Whether it can follow index lists, which costs registers.
    pub listed: bool,
}

impl Class {
    pub const GENERAL: Class = Class {
        kind: Kind::General,
        wide: true,
        listed: true,
    };

    pub fn family(self) -> &'static str {
        match self.kind {
            Kind::Rows { .. } | Kind::ShiftedRows => "rows",
            Kind::VectorTile { .. } | Kind::WordTile { .. } => "tile",
            Kind::Shuffle { .. } => "shuffle",
            Kind::General => "general",
        }
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let access = |shifted| {
            if shifted {
                "shifted 16-byte words"
            } else {
                "16-byte words"
            }
        };
        write!(f, "{} kernel (", self.family())?;
        match self.kind {
            Kind::Rows { word } | Kind::WordTile { word } => write!(f, "{word}-byte words, "),
            Kind::ShiftedRows => write!(f, "{}, ", access(true)),
            Kind::VectorTile {
                element,
                x_vectors,
                y_vectors,
                shifted,
            } => {
                let [x, y] = [x_vectors, y_vectors].map(|vectors| vectors * 16 / element);
                write!(f, "{x}x{y} {element}-byte elements, {}, ", access(shifted))
            }
            Kind::Shuffle {
                element,
                channels,
                shifted,
                ..
            } => {
                write!(
                    f,
                    "{channels} {element}-byte channels, {}, ",
                    access(shifted)
                )
            }
            Kind::General => Ok(()),
        }?;
        write!(f, "{}-bit offsets)", if self.wide { 64 } else { 32 })
    }
}
