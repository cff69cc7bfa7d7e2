//! Chooses a kernel class for a nest, and works out its arguments.

pub(crate) mod arguments;
pub(crate) mod class;
mod elements;
mod plane;
mod shuffle;
mod tile;

use std::ops::Range;

use restride_layout::{Axis, Side};

use self::arguments::{Divisor, SPECIALISED_AXES, Shape};
use self::class::{Class, Kind, ROWS_UNROLL, Reading, SHIFTED_UNROLL};
use self::plane::Plane;
use super::request::{Machine, Request, VECTOR};

/// The bound that the rows and general kernels are compiled for.
const LARGEST_BLOCK: usize = 512;
/// Kernels loop over what a grid of this size does not cover, in steps that fit 31 bits.
const LARGEST_GRID: usize = (1 << 19) - 1;
/// A run this long uses whole sectors, so a tile gains nothing.
const LONG_RUN: usize = 64;

/// Where a kernel's memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    Device,
    /// One side is pinned host memory. A few blocks fill the link, and leave the GPU to others.
    Link,
}

/// A kernel launch, but for its addresses.
#[derive(Debug, PartialEq)]
pub(crate) struct Launch {
    pub class: Class,
    pub grid: u32,
    pub block: u32,
    pub shape: Box<Shape>,
    /// From each side's address to the kernel's origin, indexed by [`Side`].
    pub origins: [isize; 2],
    /// The bytes that may be read, from the source's address.
    pub src_span: Range<isize>,
}

/// A launch whose grid is not yet capped.
struct Choice {
    kind: Kind,
    shape: Box<Shape>,
    block: usize,
    items_per_block: usize,
    origins: [isize; 2],
}

impl Launch {
    /// `request` is normalised, in the order in which the rows kernel should walk it.
    pub fn new(request: &Request, reach: Reach, machine: &Machine) -> Launch {
        let (nest, sizes) = (&request.nest, &machine.sizes);
        let [dst_span, src_span] = Side::BOTH.map(|side| nest.span(side, &request.bounds));
        let is_general = !machine.has_compiler || nest.axes.len() > SPECIALISED_AXES;
        let wide = is_general
            || nest.bytes().max(dst_span.len()).max(src_span.len()) >= machine.narrow_limit;
        let may_tile = !is_general && nest.run < LONG_RUN && nest.bytes() >= sizes.tile_bytes;
        let tiled = may_tile
            .then(|| Plane::find(request))
            .flatten()
            .and_then(|plane| shuffle::choose(&plane, wide).or_else(|| tile::choose(plane, wide)));
        let choice = tiled.unwrap_or_else(|| by_rows(request, reach, is_general, wide, machine));
        let most_blocks = if reach == Reach::Link {
            sizes.link_blocks
        } else {
            LARGEST_GRID
        };
        let blocks = (choice.shape.items as usize).div_ceil(choice.items_per_block);
        Launch {
            class: Class {
                kind: choice.kind,
                wide,
                listed: is_general || nest.axes.iter().any(Axis::is_listed),
            },
            grid: blocks.min(most_blocks).min(LARGEST_GRID) as u32,
            block: choice.block as u32,
            shape: choice.shape,
            origins: choice.origins,
            src_span,
        }
    }

    /// Whether a few blocks of it can keep the link busy, with requests of a full line.
    pub fn fills_link(&self) -> bool {
        match self.class.kind {
            Kind::Rows { .. } | Kind::General => self.shape.word >= 4,
            Kind::ShiftedRows => true,
            Kind::Elements(elements) => elements.reading == Reading::Words { channels: 1 },
            _ => false,
        }
    }
}

fn by_rows(
    request: &Request,
    reach: Reach,
    is_general: bool,
    wide: bool,
    machine: &Machine,
) -> Choice {
    let (nest, sizes) = (&request.nest, &machine.sizes);
    let word = request.common_word();
    let widest_shifted = if reach == Reach::Link {
        sizes.link_shifted_word
    } else {
        sizes.shifted_word
    };
    let (kind, x_items, per_thread) = if is_general {
        (Kind::General, nest.run / word, 1)
    } else if word <= widest_shifted && nest.run >= 32 * word {
        let head = VECTOR - request.word(Side::Destination, |_| true);
        (
            Kind::ShiftedRows,
            (head + nest.run).div_ceil(VECTOR),
            SHIFTED_UNROLL,
        )
    } else {
        (Kind::Rows { word }, nest.run / word, ROWS_UNROLL)
    };
    let mut shape = Shape::with_axes(nest.axes.iter().rev().copied(), wide);
    shape.items = (nest.runs() * x_items) as u64;
    shape.x_items = Divisor::new(x_items, wide);
    shape.x_len = nest.run as u64;
    shape.word = word as u32;
    let block = if reach == Reach::Link {
        LARGEST_BLOCK
    } else {
        sizes.rows_block.min(LARGEST_BLOCK)
    };
    Choice {
        kind,
        shape,
        block,
        items_per_block: block * per_thread,
        origins: Side::BOTH.map(|side| nest.offset(side)),
    }
}

/// Every class that a plain copy can name, and a sample of those that accumulate or convert.
#[cfg(test)]
pub(crate) fn all_classes() -> Vec<Class> {
    let rows = [1, 2, 4, 8, 16]
        .map(|word| Kind::Rows { word })
        .into_iter()
        .chain([Kind::ShiftedRows]);
    let kinds = rows.chain(tile::all_kinds()).chain(shuffle::all_kinds());
    kinds
        .flat_map(|kind| {
            [0, 1, 2, 3].map(|flags| Class {
                kind,
                wide: flags & 1 != 0,
                listed: flags & 2 != 0,
            })
        })
        .chain(elements::sample_classes())
        .chain([Class::GENERAL])
        .collect()
}
