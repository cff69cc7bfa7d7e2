//! Why a layout was refused.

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
}
