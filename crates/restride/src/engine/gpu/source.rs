//! The CUDA source of each kernel class.

use std::fmt::Write;

use restride_layout::Scalar;

use crate::base::VECTOR;
use crate::base::operation::{self, Operation, scalar_code};
use crate::engine::gpu::EFFICIENT_WORD;
use crate::engine::gpu::arguments::{GENERAL_AXES, IN_TURN_AXES, SPECIALISED_AXES};
use crate::engine::gpu::class::{
    BOX_RESIDENT, Class, EDGE_WORDS, Elements, Kind, LINK_LINE, MOST_PIECES, MOST_ROWS, MOST_STEPS,
    RECORD_THREADS, RECORD_UNROLL, ROWS_UNROLL, Reading, SHIFTED_UNROLL, STEPS_AT_ONCE, STRETCH,
    box_loads, sector_tile_edges, shifted_tile_resident, tile_words,
};
use crate::engine::packed::Member;

/// The name of the kernel in every source.
pub(crate) const ENTRY: &std::ffi::CStr = c"copy";

/// The PTX of the classes that work with no usable NVRTC. A test keeps it in step with its source.
pub(crate) const SHIPPED: [(Class, &str); 2] = [
    (Class::GENERAL, include_str!("general.ptx")),
    (
        Class::GENERAL_PACKED,
        include_str!("../packed/gpu/packed.ptx"),
    ),
];

/// A whole program: the class's macros, the shared headers and the kernel.
pub(crate) fn source(class: Class) -> String {
    let (kernel, macros) = match class.kind {
        Kind::Rows { word } => (
            include_str!("rows.cu"),
            vec![("WORD", word), ("UNROLL", ROWS_UNROLL)],
        ),
        Kind::LoneSectors => (
            include_str!("rows.cu"),
            vec![("WORD", EFFICIENT_WORD), ("UNROLL", 1)],
        ),
        Kind::ShiftedRows => (
            include_str!("shifted_rows.cu"),
            vec![("UNROLL", SHIFTED_UNROLL)],
        ),
        Kind::PulledRows { word } => (
            include_str!("pulled_rows.cu"),
            vec![("WORD", word), ("UNROLL", ROWS_UNROLL), ("LINE", LINK_LINE)],
        ),
        Kind::VectorTile {
            element,
            x_vectors,
            y_vectors,
            overlap: 0,
        } => (
            include_str!("vector_tile.cu"),
            vec![
                ("ELEMENT", element),
                ("X_VECTORS", x_vectors),
                ("Y_VECTORS", y_vectors),
            ],
        ),
        Kind::VectorTile {
            element,
            x_vectors,
            y_vectors,
            overlap,
        } => (
            concat!(include_str!("tiles.cuh"), include_str!("shifted_tile.cu")),
            vec![
                ("ELEMENT", element),
                ("X_VECTORS", x_vectors),
                ("Y_VECTORS", y_vectors),
                ("OVERLAP", overlap),
                (
                    "RESIDENT",
                    shifted_tile_resident(y_vectors * VECTOR / element, x_vectors, class.wide),
                ),
            ],
        ),
        Kind::SectorTile { element } => {
            let [x, y] = sector_tile_edges(element);
            (
                concat!(include_str!("tiles.cuh"), include_str!("sector_tile.cu")),
                vec![("ELEMENT", element), ("TILE_X", x), ("TILE_Y", y)],
            )
        }
        Kind::WordTile { word } => (
            include_str!("word_tile.cu"),
            // Each row of a tile may be padded by a word.
            vec![
                ("WORD", word),
                ("TILE_WORDS", tile_words(word) + EDGE_WORDS),
                ("EDGE_WORDS", EDGE_WORDS),
            ],
        ),
        Kind::BoxTile { word } => (
            include_str!("box_tile.cu"),
            vec![
                ("WORD", word),
                ("LOADS", box_loads(class.wide)),
                ("RESIDENT", BOX_RESIDENT),
                ("MOST_ROWS", MOST_ROWS),
                ("MOST_STEPS", MOST_STEPS),
                ("STEPS_AT_ONCE", STEPS_AT_ONCE),
            ],
        ),
        Kind::Shuffle {
            element,
            channels,
            to_planes,
            shifted,
        } => (
            include_str!("shuffle.cu"),
            vec![
                ("ELEMENT", element),
                ("CHANNELS", channels),
                ("TO_PLANES", to_planes.into()),
                ("SHIFTED", shifted.into()),
            ],
        ),
        Kind::Elements(elements) => (
            concat!(
                include_str!("operations.cuh"),
                include_str!("conversion.cuh"),
                "#if ATOMIC\n",
                include_str!("atomics.cuh"),
                "#endif\n",
                include_str!("elements.cu")
            ),
            elements_macros(elements, class.wide),
        ),
        Kind::General => (include_str!("general.cu"), vec![]),
        Kind::Packed {
            word,
            unroll,
            operation,
            scalars,
        } => {
            let own = [
                ("WORD", word),
                ("UNROLL", unroll),
                ("SCALARS", scalars as usize),
            ];
            let kernel = match operation {
                Operation::Replace => concat!(
                    include_str!("../packed/gpu/tables.cuh"),
                    include_str!("../packed/gpu/packed.cu")
                ),
                _ => concat!(
                    include_str!("operations.cuh"),
                    include_str!("conversion.cuh"),
                    include_str!("../packed/gpu/tables.cuh"),
                    include_str!("../packed/gpu/packed.cu")
                ),
            };
            (
                kernel,
                [&own[..], &operation::macros(operation, Scalar::U8)].concat(),
            )
        }
        Kind::Runs => (
            concat!(
                include_str!("../packed/gpu/tables.cuh"),
                include_str!("../packed/gpu/packed_runs.cu")
            ),
            vec![("STRETCH", STRETCH)],
        ),
        Kind::Records { packs } => (
            concat!(
                include_str!("../packed/gpu/tables.cuh"),
                include_str!("../packed/gpu/packed_records.cu")
            ),
            vec![
                ("PACKS", packs.into()),
                ("THREADS", RECORD_THREADS),
                ("UNROLL", RECORD_UNROLL),
                ("MOST_PIECES", MOST_PIECES),
            ],
        ),
    };
    let axes = match class.kind {
        Kind::General => GENERAL_AXES,
        Kind::Elements(Elements {
            reading: Reading::InTurn,
            ..
        }) => IN_TURN_AXES,
        _ => SPECIALISED_AXES,
    };
    let mut source = String::new();
    for (name, value) in [
        ("WIDE", class.wide.into()),
        ("LISTED", class.listed.into()),
        ("BATCHED", class.batched.into()),
        ("MEMBER_WORDS", size_of::<Member>() / 8),
        ("MAX_AXES", axes),
    ]
    .into_iter()
    .chain(macros)
    {
        let _ = writeln!(source, "#define {name} {value}");
    }
    let entry = match class.kind {
        Kind::Packed { .. } | Kind::Records { .. } | Kind::Runs => "",
        _ => include_str!("entry.cu"),
    };
    source + include_str!("arguments.cuh") + include_str!("vectors.cuh") + kernel + entry
}

fn elements_macros(elements: Elements, wide: bool) -> Vec<(&'static str, usize)> {
    let (channels, strided) = match elements.reading {
        Reading::Words { channels } | Reading::Planes { channels } => (channels, false),
        Reading::Squares => (elements.group(), true),
        Reading::Contiguous => (0, false),
        Reading::Strided | Reading::Single | Reading::InTurn => (0, true),
    };
    let [scale, bias] = elements.arrays.map(|array| match array {
        Some(array) => [
            scalar_code(array.scalar).into(),
            array.varies_along_x.into(),
        ],
        None => [Scalar::ALL.len(), 0],
    });
    let mut macros = operation::macros(
        Operation::Convert(elements.conversion),
        elements.conversion.to,
    );
    macros.extend([
        ("ATOMIC", elements.is_atomic.into()),
        ("IN_TURN", (elements.reading == Reading::InTurn).into()),
        ("SCALE_CODE", scale[0]),
        ("SCALE_VARIES", scale[1]),
        ("BIAS_CODE", bias[0]),
        ("BIAS_VARIES", bias[1]),
        ("SAME_COEFFICIENTS", elements.has_same_coefficients.into()),
        ("GROUP", elements.group()),
        ("CHANNELS", channels),
        (
            "FROM_PLANES",
            matches!(elements.reading, Reading::Planes { .. }).into(),
        ),
        ("STRIDED", strided.into()),
        ("UNROLL", elements.unroll(wide)),
    ]);
    macros
}
