//! Plans the tile kernels.

use restride_layout::Side;

use super::arguments::{Divisor, Shape};
use super::class::{EDGE_WORDS, Kind, TILE_THREADS, sector_tile_edges, tile_words};
use super::plane::Plane;
use super::{Choice, Cost, SECTOR};
use crate::base::VECTOR;

/// A plane of fewer words than this stays in the first-level cache under the rows kernel, and
/// would leave most of a tile's threads idle.
const SMALLEST_PLANE: usize = 512;

/// A tile that cuts a plane into `tiles` along x and y.
struct Tiling {
    kind: Kind,
    tiles: [usize; 2],
    cost: Cost,
}

/// The fastest tile for a plane whose edges are contiguous, if it fills any well enough to beat a
/// word tile.
pub(super) fn of_rows(plane: &Plane, wide: bool) -> Option<(Choice, Cost)> {
    if !plane.suits_vectors() {
        return None;
    }
    let shifted = !Side::BOTH
        .into_iter()
        .all(|side| plane.is_aligned(side, &[side]));
    let shapes = vector_tile_shapes(plane.element(), shifted).iter();
    let vectors = shapes.filter_map(|shape| vector_tile(plane, shape));
    let Tiling { kind, tiles, cost } = vectors
        .chain(sector_tile(plane))
        .min_by_key(|tiling| tiling.cost)?;
    Some((
        choice(plane, kind, plane.tile_shape(wide), tiles, wide),
        cost,
    ))
}

pub(super) fn of_words(plane: &Plane, wide: bool) -> Option<Choice> {
    let mut shape = plane.tile_shape(wide);
    let (kind, tiles) = word_tile(plane, &mut shape, wide)?;
    Some(choice(plane, kind, shape, tiles, wide))
}

fn choice(
    plane: &Plane,
    kind: Kind,
    mut shape: Box<Shape>,
    [x_tiles, y_tiles]: [usize; 2],
    wide: bool,
) -> Choice {
    shape.items = (x_tiles * y_tiles * plane.count()) as u64;
    shape.x_items = Divisor::new(x_tiles, wide);
    shape.y_items = Divisor::new(y_tiles, wide);
    // Neighbours in both directions should run at about the same time.
    shape.y_first = (y_tiles < x_tiles).into();
    Choice {
        kind,
        shape,
        boxed: None,
        block: TILE_THREADS,
        items_per_block: 1,
        origins: plane.origins(),
    }
}

/// Vectors along x, along y, and shared between tiles. Then its cost in two parts, fitted to times
/// on an H200: one for the bytes that it moves, and one for those that it has room for.
type TileShape = (usize, usize, usize, [Cost; 2]);

fn vector_tile_shapes(element: usize, shifted: bool) -> &'static [TileShape] {
    const BROAD: [Cost; 2] = [80, 25];
    // Narrow tiles make short accesses, so they must earn their place.
    const NARROW: [Cost; 2] = [80, 35];
    match (element, shifted) {
        (1, false) => &[
            (8, 8, 0, [85, 25]),
            (2, 32, 0, NARROW),
            (32, 2, 0, [50, 65]),
        ],
        (1, true) => &[
            (8, 16, 2, [18, 115]),
            (8, 8, 1, [73, 71]),
            (4, 16, 1, [35, 110]),
            (2, 32, 1, [82, 80]),
        ],
        (2, false) => &[(8, 16, 0, BROAD), (4, 32, 0, NARROW), (32, 4, 0, NARROW)],
        (2, true) => &[(8, 16, 1, [54, 66]), (4, 32, 1, [60, 72])],
        (4, false) => &[(16, 16, 0, BROAD), (4, 64, 0, NARROW), (64, 4, 0, NARROW)],
        (8, false) => &[(32, 16, 0, BROAD)],
        // These serve elements that are too badly aligned for a sector tile.
        (4, true) => &[(16, 16, 1, [75, 45])],
        (8, true) => &[(16, 32, 1, [60, 55])],
        _ => &[],
    }
}

fn vector_kind(element: usize, &(x_vectors, y_vectors, overlap, _): &TileShape) -> Kind {
    Kind::VectorTile {
        element,
        x_vectors,
        y_vectors,
        overlap,
    }
}

/// The tiles that cover a plane if each writes `edges` bytes along x and y, and the first starts
/// `lead` bytes early along y. With them comes the room that they have, in percent of the plane.
fn cover(plane: &Plane, edges: [usize; 2], lead: usize) -> ([usize; 2], usize) {
    let [y, x] = Side::BOTH.map(|side| plane.len(side) * plane.element());
    let tiles = [x.div_ceil(edges[0]), (y + lead).div_ceil(edges[1])];
    let share = |at: usize, bytes: usize| (tiles[at] * edges[at]) as f64 / bytes as f64;
    (tiles, (100.0 * share(0, x) * share(1, y)).round() as usize)
}

fn vector_tile(plane: &Plane, shape: &TileShape) -> Option<Tiling> {
    let (element, &(x, y, overlap, [moved, spare])) = (plane.element(), shape);
    let (tiles, room) = cover(
        plane,
        [x * VECTOR, (y - overlap) * VECTOR],
        overlap * VECTOR,
    );
    // This also keeps rows of less than a vector from the shifted tiles, which cannot write them.
    let most_room = if element < 4 { 400 } else { 200 };
    (room <= most_room).then(|| Tiling {
        kind: vector_kind(element, shape),
        tiles,
        cost: moved + spare * room / 100,
    })
}

fn sector_tile(plane: &Plane) -> Option<Tiling> {
    let element = plane.element();
    let (tiles, room) = cover(
        plane,
        sector_tile_edges(element).map(|edge| edge * element),
        SECTOR,
    );
    (element >= 4 && plane.request.common_word() == element && room <= 300).then(|| Tiling {
        kind: Kind::SectorTile { element },
        tiles,
        // It has instructions to spare, so room that it leaves empty costs little at first.
        cost: (48 * room / 100).max(110),
    })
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

/// Every kind of vector, sector and word tile.
#[cfg(test)]
pub(super) fn all_kinds() -> impl Iterator<Item = Kind> {
    let classes = [1, 2, 4, 8]
        .into_iter()
        .flat_map(|element| [(element, false), (element, true)]);
    let vector_tiles = classes.flat_map(|(element, shifted)| {
        let shapes = vector_tile_shapes(element, shifted).iter();
        shapes.map(move |shape| vector_kind(element, shape))
    });
    vector_tiles
        .chain([4, 8].map(|element| Kind::SectorTile { element }))
        .chain([1, 2, 4, 8, 16].map(|word| Kind::WordTile { word }))
}
