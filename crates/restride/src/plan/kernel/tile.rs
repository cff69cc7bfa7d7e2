//! Plans the tile kernels.

use restride_layout::Side;

use super::Choice;
use super::arguments::{Divisor, Shape};
use super::class::{EDGE_WORDS, Kind, TILE_THREADS, tile_words};
use super::plane::Plane;
use crate::plan::request::VECTOR;

/// A plane of fewer words than this stays in the first-level cache under the rows kernel, and
/// would leave most of a tile's threads idle.
const SMALLEST_PLANE: usize = 512;

pub(super) fn choose(mut plane: Plane, wide: bool) -> Option<Choice> {
    plane.fuse_axes();
    let mut shape = plane.tile_shape(wide);
    let (kind, [x_tiles, y_tiles]) =
        vector_tile(&plane).or_else(|| word_tile(&plane, &mut shape, wide))?;
    shape.items = (x_tiles * y_tiles * plane.count()) as u64;
    shape.x_items = Divisor::new(x_tiles, wide);
    shape.y_items = Divisor::new(y_tiles, wide);
    Some(Choice {
        kind,
        shape,
        block: TILE_THREADS,
        items_per_block: 1,
        origins: plane.origins(),
    })
}

/// The vectors along x and y of each tile, the fastest first.
fn vector_tile_shapes(element: usize, shifted: bool) -> Vec<(usize, usize)> {
    match (element, shifted) {
        (1, false) => vec![(8, 8), (2, 32), (32, 2)],
        (1, true) => vec![(8, 16), (8, 8), (2, 32)],
        (2, false) => vec![(8, 16), (4, 32), (32, 4)],
        (2, true) => vec![(8, 16), (4, 32)],
        (4, false) => vec![(16, 16), (4, 64), (64, 4)],
        (4, true) => vec![(16, 16)],
        (8, false) => vec![(32, 16)],
        (8, true) => vec![(16, 32)],
        _ => vec![],
    }
}

/// The vector tile that the plane fills best, if it fills at least half, and how many it takes.
fn vector_tile(plane: &Plane) -> Option<(Kind, [usize; 2])> {
    if !plane.suits_vectors() {
        return None;
    }
    let element = plane.element();
    let shifted = !Side::BOTH
        .into_iter()
        .all(|side| plane.is_aligned(side, &[side]));
    let overlap = usize::from(shifted);
    let [y_len, x_len] = Side::BOTH.map(|side| (plane.len(side) * element).div_ceil(VECTOR));
    let tiles =
        |(x, y): (usize, usize)| [x_len.div_ceil(x), (y_len + overlap).div_ceil(y - overlap)];
    let covered =
        |&(x, y): &(usize, usize)| tiles((x, y)).iter().product::<usize>() * x * (y - overlap);
    let shapes = vector_tile_shapes(element, shifted);
    // Narrow tiles make short accesses, so they must earn their place.
    let fastest = shapes
        .first()
        .filter(|shape| 3 * covered(shape) <= 4 * x_len * y_len);
    let &(x_vectors, y_vectors) =
        fastest.or_else(|| shapes.iter().min_by_key(|shape| covered(shape)))?;
    let kind = Kind::VectorTile {
        element,
        x_vectors,
        y_vectors,
        shifted,
    };
    let most_waste = if element < 4 { 4 } else { 2 };
    (covered(&(x_vectors, y_vectors)) <= most_waste * x_len * y_len)
        .then(|| (kind, tiles((x_vectors, y_vectors))))
}

fn word_tile(plane: &Plane, shape: &mut Shape, wide: bool) -> Option<(Kind, [usize; 2])> {
    let word = plane.request.common_word();
    let run_words = plane.element() / word;
    let [y_len, x_len] = Side::BOTH.map(|side| plane.len(side));
    if x_len * y_len * run_words < SMALLEST_PLANE {
        return None;
    }
    let elements = tile_words(word) / run_words;
    // A cut edge is a power of two, so that tiles start on sectors where rows do.
    let edge = |len: usize, room: usize| {
        let room = room.min(EDGE_WORDS / run_words);
        if len <= room { len } else { 1 << room.ilog2() }
    };
    let y_edge = edge(y_len, elements / edge(x_len, elements.isqrt()));
    let x_edge = edge(x_len, elements / y_edge);
    shape.run_words = Divisor::new(run_words, wide);
    shape.tile_x_words = Divisor::new(x_edge * run_words, wide);
    shape.tile_y_words = Divisor::new(y_edge * run_words, wide);
    Some((
        Kind::WordTile { word },
        [x_len.div_ceil(x_edge), y_len.div_ceil(y_edge)],
    ))
}

/// Every kind that [`choose`] can give.
#[cfg(test)]
pub(super) fn all_kinds() -> impl Iterator<Item = Kind> {
    let classes = [1, 2, 4, 8]
        .into_iter()
        .flat_map(|element| [(element, false), (element, true)]);
    let vector_tiles = classes.flat_map(|(element, shifted)| {
        let shapes = vector_tile_shapes(element, shifted).into_iter();
        shapes.map(move |(x_vectors, y_vectors)| Kind::VectorTile {
            element,
            x_vectors,
            y_vectors,
            shifted,
        })
    });
    vector_tiles.chain([1, 2, 4, 8, 16].map(|word| Kind::WordTile { word }))
}
