//! Why a layout was refused.

use crate::Distribution;

/// A layout that cannot be built.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum LayoutError {
    #[error(
        "shape {shape:?} of {element_size}-byte elements at offset {offset} \
         is too large: its size and its addresses must stay below 2^63"
    )]
    TooLarge {
        element_size: usize,
        shape: Vec<usize>,
        offset: isize,
    },
    #[error("a shape of {rank} axes was given {strides} strides")]
    StrideCount { rank: usize, strides: usize },
    #[error("there is no axis {axis} in a layout of {rank} axes")]
    NoSuchAxis { axis: usize, rank: usize },
    #[error(
        "{len} positions from {start} in steps of {step} do not fit axis {axis}, \
         which has {axis_len}"
    )]
    SliceOutOfRange {
        axis: usize,
        axis_len: usize,
        start: usize,
        len: usize,
        step: isize,
    },
    #[error("{axes:?} does not name each of {rank} axes exactly once")]
    NotAPermutation { axes: Vec<usize>, rank: usize },
    #[error("this {constructor} is too large: its size, bounds and addresses must stay below 2^63")]
    Overflow { constructor: &'static str },
    #[error("layouts may be nested {limit} constructors deep, and no deeper")]
    TooDeep { limit: usize },
    #[error("`{list}` has {len} entries where {expected} are needed")]
    ListLength {
        list: &'static str,
        len: usize,
        expected: usize,
    },
    #[error("rank {rank} of {processes} processes has no place in a grid of {grid:?}")]
    NotInGrid {
        rank: usize,
        processes: usize,
        grid: Vec<usize>,
    },
    #[error(
        "{distribution:?} cannot share the {axis_len} positions of axis {axis} \
         among {processes} processes"
    )]
    BadDistribution {
        axis: usize,
        axis_len: usize,
        processes: usize,
        distribution: Distribution,
    },
    #[error("byte {position} is past the end of a packed stream of {size} bytes")]
    PastTheEnd { position: usize, size: usize },
    #[error("a serialised layout has format version {version}; only {supported} can be read")]
    UnknownVersion { version: u8, supported: u8 },
    #[error("not a serialised layout: {problem}, at byte {position}")]
    Malformed {
        position: usize,
        problem: &'static str,
    },
}
