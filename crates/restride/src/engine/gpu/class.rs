//! Kernel classes: what is fixed when a kernel is compiled. All else is an argument.

use std::fmt;

use restride_layout::Scalar;

use super::EFFICIENT_WORD;
use crate::base::VECTOR;
use crate::base::operation::{Conversion, Operation};

/// Threads in a block of the tile and shuffle kernels.
pub(crate) const TILE_THREADS: usize = 256;
/// The most words along an edge of a word tile.
pub(crate) const EDGE_WORDS: usize = 512;

/// The most words in a word tile, before its rows are padded: about 16 KiB.
pub(crate) fn tile_words(word: usize) -> usize {
    16384 / word.max(4)
}

/// The elements that a sector tile writes along x and along y.
pub(crate) fn sector_tile_edges(element: usize) -> [usize; 2] {
    [256 / element, 64]
}

/// Blocks of a shifted tile that share a multiprocessor, if it has `rows` of the source. More would
/// leave each thread too few registers for its loads.
pub(crate) fn shifted_tile_resident(rows: usize, x_vectors: usize, wide: bool) -> usize {
    match rows * x_vectors / TILE_THREADS {
        5.. => 3,
        _ if wide || rows > 128 => 4,
        _ => 6,
    }
}

/// The most rows that a side has in a box tile.
pub(crate) const MOST_ROWS: usize = 256;
/// The most words of a box that one thread reorders.
pub(crate) const MOST_STEPS: usize = 160;
/// How many of those it has in flight.
pub(crate) const STEPS_AT_ONCE: usize = 4;
/// Blocks of the box tile kernel that share a multiprocessor.
pub(crate) const BOX_RESIDENT: usize = 4;

/// Vectors that each of its threads has in flight. Wider offsets leave less shared memory.
pub(crate) fn box_loads(wide: bool) -> usize {
    if wide { 4 } else { 5 }
}

/// Words that a thread of the rows kernel has in flight.
pub(crate) const ROWS_UNROLL: usize = 4;
/// The same when rows are shifted, which takes two loads for each.
pub(crate) const SHIFTED_UNROLL: usize = 2;

/// The link carries reads of whole, aligned lines of this size fastest.
pub(crate) const LINK_LINE: usize = 128;

/// Threads in a block of the records kernel.
pub(crate) const RECORD_THREADS: usize = 256;
/// Records that each of them has in flight.
pub(crate) const RECORD_UNROLL: usize = 8;
/// The most words in a record.
pub(crate) const MOST_PIECES: usize = 64;
/// The most bytes in one of those words.
pub(crate) const WIDEST_PIECE: usize = 8;

/// The bytes of the stream that a warp of the runs kernel takes at a time.
pub(crate) const STRETCH: usize = 2048;

/// The fields are described at the top of each kernel's source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Rows {
        word: usize,
    },
    /// The rows kernel with a single narrow word for each thread.
    LoneSectors,
    ShiftedRows,
    PulledRows {
        word: usize,
    },
    VectorTile {
        element: usize,
        x_vectors: usize,
        y_vectors: usize,
        overlap: usize,
    },
    SectorTile {
        element: usize,
    },
    WordTile {
        word: usize,
    },
    BoxTile {
        word: usize,
    },
    Shuffle {
        element: usize,
        channels: usize,
        to_planes: bool,
        shifted: bool,
    },
    Elements(Elements),
    General,
    Packed {
        word: usize,
        unroll: usize,
        operation: Operation,
        scalars: u32,
    },
    Records {
        packs: bool,
    },
    Runs,
}

/// A kernel that accumulates, converts or scales.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Elements {
    pub conversion: Conversion,
    pub reading: Reading,
    /// The scale and the bias, where they are arrays.
    pub arrays: [Option<CoefficientArray>; 2],
    /// Whether all of a thread's groups have the same values of those, which it then loads once.
    pub has_same_coefficients: bool,
    /// Whether threads may accumulate into one scalar at once.
    pub is_atomic: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CoefficientArray {
    pub scalar: Scalar,
    /// Otherwise one value serves a whole group.
    pub varies_along_x: bool,
}

/// How a thread reads the source of a group of scalars that it writes as one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reading {
    /// As aligned words, in which the groups of several planes may be interleaved.
    Words { channels: usize },
    /// As an aligned word from each of several planes, whose scalars it interleaves.
    Planes { channels: usize },
    /// As an aligned word along y for each scalar of the group. That gives as many groups, in a square.
    Squares,
    /// Scalar by scalar, with no gaps.
    Contiguous,
    /// Scalar by scalar, at any stride.
    Strided,
    /// A group is one scalar, so the destination too may have any stride, and either side a list.
    Single,
    /// Like `Single`, for what no other way can do: misaligned scalars, many axes, and repeated rows
    /// where there are no atomic instructions, which one thread then takes one after the other.
    InTurn,
}

impl Elements {
    /// The destination's type, then the source's.
    pub fn scalars(self) -> [Scalar; 2] {
        [self.conversion.to, self.conversion.from]
    }

    /// Scalars in a group: a vector of the larger type, unless they would take too many registers.
    pub fn group(self) -> usize {
        let [dst, src] = self.scalars().map(Scalar::size);
        match self.reading {
            Reading::Words { .. } | Reading::Planes { .. } if !self.varies_along_x() => {
                VECTOR / dst.max(src)
            }
            Reading::Words { .. }
            | Reading::Planes { .. }
            | Reading::Squares
            | Reading::Contiguous
            | Reading::Strided => VECTOR / dst.max(src).max(2),
            Reading::Single | Reading::InTurn => 1,
        }
    }

    pub fn varies_along_x(self) -> bool {
        self.arrays
            .iter()
            .flatten()
            .any(|array| array.varies_along_x)
    }

    /// Groups that a thread has in flight: as many as its registers hold.
    pub fn unroll(self, wide: bool) -> usize {
        match self.reading {
            Reading::InTurn => 1,
            Reading::Squares if self.group() > 4 || self.has_same_coefficients => 1,
            Reading::Squares | Reading::Words { channels: 2.. } | Reading::Planes { .. } => 2,
            _ if self.has_same_coefficients && !wide => 4,
            _ if self.varies_along_x() && self.group() > 1 => 2,
            Reading::Contiguous | Reading::Strided if self.group() > 4 => 2,
            Reading::Strided | Reading::Single if wide => 2,
            _ => 4,
        }
    }
}

impl fmt::Display for Elements {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([dst, src], group) = (self.scalars(), self.group());
        let Conversion {
            scales, reduction, ..
        } = self.conversion;
        let scaled = if scales { "scaled " } else { "" };
        let atomic = if self.is_atomic { "atomic " } else { "" };
        match reduction {
            Some(reduction) if dst == src => {
                write!(f, "{atomic}{reduction:?} of {scaled}{dst:?}, ")
            }
            Some(reduction) => write!(f, "{atomic}{reduction:?} of {scaled}{src:?} into {dst:?}, "),
            None => write!(f, "{scaled}{src:?} to {dst:?}, "),
        }?;
        match self.reading {
            Reading::Words { channels: 1 } => write!(f, "aligned groups of {group}"),
            Reading::Words { channels } => write!(f, "{channels} channels in groups of {group}"),
            Reading::Planes { channels } => write!(f, "{channels} planes in groups of {group}"),
            Reading::Squares => write!(f, "squares of {group}"),
            Reading::Contiguous => write!(f, "unaligned groups of {group}"),
            Reading::Strided => write!(f, "strided groups of {group}"),
            Reading::Single => write!(f, "single scalars"),
            Reading::InTurn => write!(f, "scalars in turn"),
        }?;
        match self.has_same_coefficients {
            true => write!(f, " that share coefficients"),
            false => Ok(()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Class {
    pub kind: Kind,
    /// Whether counts and offsets take 64 bits.
    pub wide: bool,
    /// Whether it can follow index lists, which costs registers.
    pub listed: bool,
    /// Whether one launch runs many copies.
    pub batched: bool,
}

impl Class {
    pub const GENERAL: Class = Class {
        kind: Kind::General,
        wide: true,
        listed: true,
        batched: false,
    };

    /// The packed kernel with nothing fixed, which needs no compiler.
    pub const GENERAL_PACKED: Class = Class {
        kind: Kind::Packed {
            word: 0,
            unroll: 1,
            operation: Operation::Replace,
            scalars: 0,
        },
        ..Class::GENERAL
    };

    /// Whether each thread has several aligned vectors in flight, and nothing to reorder.
    pub fn moves_aligned_vectors(self) -> bool {
        matches!(
            self.kind,
            Kind::Rows { word: VECTOR }
                | Kind::Packed {
                    word: VECTOR,
                    unroll: 2..,
                    ..
                }
        )
    }

    pub fn is_atomic(self) -> bool {
        matches!(
            self.kind,
            Kind::Elements(Elements {
                is_atomic: true,
                ..
            })
        )
    }

    pub fn family(self) -> &'static str {
        match self.kind {
            Kind::Rows { .. } | Kind::LoneSectors | Kind::ShiftedRows | Kind::PulledRows { .. } => {
                "rows"
            }
            Kind::VectorTile { .. }
            | Kind::SectorTile { .. }
            | Kind::WordTile { .. }
            | Kind::BoxTile { .. } => "tile",
            Kind::Shuffle { .. } => "shuffle",
            Kind::Elements(_) => "elements",
            Kind::General => "general",
            Kind::Packed { .. } | Kind::Runs => "packed",
            Kind::Records { .. } => "records",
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
            Kind::LoneSectors => write!(f, "single {EFFICIENT_WORD}-byte words, "),
            Kind::PulledRows { word } => write!(f, "whole lines into {word}-byte words, "),
            Kind::SectorTile { element } => write!(f, "{element}-byte words into whole sectors, "),
            Kind::BoxTile { word } => write!(f, "boxes of {word}-byte words, "),
            Kind::ShiftedRows | Kind::Runs => write!(f, "{}, ", access(true)),
            Kind::VectorTile {
                element,
                x_vectors,
                y_vectors,
                overlap,
            } => {
                let [x, y] = [x_vectors, y_vectors].map(|vectors| vectors * 16 / element);
                write!(
                    f,
                    "{x}x{y} {element}-byte elements, {}, ",
                    access(overlap > 0)
                )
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
            Kind::Elements(elements) => write!(f, "{elements}, "),
            Kind::Packed {
                word: word @ 1..,
                operation: Operation::Replace,
                ..
            } => write!(f, "{word}-byte words, "),
            Kind::General | Kind::Packed { .. } | Kind::Records { .. } => Ok(()),
        }?;
        if self.batched {
            write!(f, "batched, ")?;
        }
        write!(f, "{}-bit offsets)", if self.wide { 64 } else { 32 })
    }
}
