//! The CUDA source of each kernel class.

use std::fmt::Write;

use crate::plan::kernel::arguments::{GENERAL_AXES, SPECIALISED_AXES};
use crate::plan::kernel::class::{
    Class, EDGE_WORDS, Kind, ROWS_UNROLL, SHIFTED_UNROLL, tile_words,
};

/// The name of the kernel in every source.
pub(crate) const ENTRY: &std::ffi::CStr = c"copy";

/// The general kernel, for machines with no usable NVRTC. A test keeps it in step with its source.
pub(crate) const GENERAL_PTX: &str = include_str!("kernels/general.ptx");

/// A whole program: the class's macros, the shared headers and the kernel.
pub(crate) fn source(class: Class) -> String {
    let (kernel, macros) = match class.kind {
        Kind::Rows { word } => (
            include_str!("kernels/rows.cu"),
            vec![("WORD", word), ("UNROLL", ROWS_UNROLL)],
        ),
        Kind::ShiftedRows => (
            include_str!("kernels/shifted_rows.cu"),
            vec![("UNROLL", SHIFTED_UNROLL)],
        ),
        Kind::VectorTile {
            element,
            x_vectors,
            y_vectors,
            shifted,
        } => (
            include_str!("kernels/vector_tile.cu"),
            vec![
                ("ELEMENT", element),
                ("X_VECTORS", x_vectors),
                ("Y_VECTORS", y_vectors),
                ("SHIFTED", shifted.into()),
            ],
        ),
        Kind::WordTile { word } => (
            include_str!("kernels/word_tile.cu"),
            // Each row of a tile may be padded by a word.
            vec![
                ("WORD", word),
                ("TILE_WORDS", tile_words(word) + EDGE_WORDS),
                ("EDGE_WORDS", EDGE_WORDS),
            ],
        ),
        Kind::Shuffle {
            element,
            channels,
            to_planes,
            shifted,
        } => (
            include_str!("kernels/shuffle.cu"),
            vec![
                ("ELEMENT", element),
                ("CHANNELS", channels),
                ("TO_PLANES", to_planes.into()),
                ("SHIFTED", shifted.into()),
            ],
        ),
        Kind::General => (include_str!("kernels/general.cu"), vec![]),
    };
    let axes = if class.kind == Kind::General {
        GENERAL_AXES
    } else {
        SPECIALISED_AXES
    };
    let mut source = String::new();
    for (name, value) in [
        ("WIDE", class.wide.into()),
        ("LISTED", class.listed.into()),
        ("MAX_AXES", axes),
    ]
    .into_iter()
    .chain(macros)
    {
        let _ = writeln!(source, "#define {name} {value}");
    }
    source + include_str!("kernels/arguments.cuh") + include_str!("kernels/vectors.cuh") + kernel
}
