//! The engine for nests on a GPU. This file chooses a kernel class for a nest, and works out its
//! arguments. The CUDA source of each class lies beside the code that plans it.

pub(crate) mod arguments;
mod batch;
mod boxes;
pub(crate) mod class;
mod elements;
mod enqueue;
mod modules;
mod plane;
mod shuffle;
pub(crate) mod source;
mod tile;

use std::ops::Range;

use restride_layout::{Axis, Side};

use self::arguments::{BoxShape, CoefficientShape, Divisor, SPECIALISED_AXES, Shape};
pub(crate) use self::batch::Launches;
use self::class::{Class, Kind, LINK_LINE, ROWS_UNROLL, Reading, SHIFTED_UNROLL};
use self::plane::Plane;
use crate::Memory;
use crate::base::VECTOR;
use crate::base::tuning::Sizes;
use crate::engine::{Machine, Request};

/// The bound that the rows and general kernels are compiled for.
const LARGEST_BLOCK: usize = 512;
/// The largest block that scatters lone sectors, or gathers shifted rows.
const SMALL_BLOCK: usize = 128;
/// Kernels loop over what a grid of this size does not cover, in steps that fit 31 bits.
const LARGEST_GRID: usize = (1 << 19) - 1;
/// A run this long uses whole sectors, so a tile gains nothing.
const LONG_RUN: usize = 64;
/// Rows of this many bytes lose little at their ends.
const BROAD_EDGE: usize = 256;
/// A run of this many narrow words is worth shifting into vectors.
const SHIFTED_RUN: usize = 32;
/// So is one of this many bytes within a GPU, whatever its words.
const SHIFTED_BYTES: usize = 96;
/// From this length on, a run in pinned memory gains from being read in whole lines.
const PULLED_RUN: usize = 512;
/// Narrower words leave most of each access unused.
pub(crate) const EFFICIENT_WORD: usize = 4;
/// The unit in which a GPU reads and writes its memory.
pub(crate) const SECTOR: usize = 32;

/// The bytes that span all banks of shared memory.
const BANKS: usize = 128;
const WARP: usize = 32;

/// A kernel's expected time, in percent of a dense copy's. It only serves to choose among kernels.
type Cost = usize;
/// A box tile seldom beats a tile of this cost, so none is looked for.
const FAST_TILE: Cost = 120;

/// Where a kernel's memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    Device,
    /// One side is pinned host memory. A few blocks fill the link, and leave the GPU to others.
    Link,
}

impl Reach {
    /// The grid for work that could use `blocks`, in runs of about `run` bytes.
    pub fn grid(self, blocks: usize, class: Class, run: usize, sizes: &Sizes) -> u32 {
        let most = match self {
            Reach::Device => LARGEST_GRID,
            Reach::Link if class.moves_aligned_vectors() && run >= 4096 => sizes.link_blocks,
            Reach::Link => 2 * sizes.link_blocks,
        };
        blocks.clamp(1, most) as u32
    }
}

/// A kernel launch, but for its addresses.
#[derive(Debug, PartialEq)]
pub(crate) struct Launch {
    pub class: Class,
    pub grid: u32,
    pub block: u32,
    pub shape: Box<Shape>,
    pub boxed: Option<Box<BoxShape>>,
    /// Only the elements kernel has this.
    pub coefficients: Option<Box<CoefficientShape>>,
    /// From each side's address to the kernel's origin, indexed by [`Side`].
    pub origins: [isize; 2],
    /// The bytes that may be read, from the source's address.
    pub src_span: Range<isize>,
}

/// A launch whose grid is not yet capped.
struct Choice {
    kind: Kind,
    shape: Box<Shape>,
    boxed: Option<Box<BoxShape>>,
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
        let may_tile = !is_general && nest.bytes() >= sizes.tile_bytes;
        let tiled = may_tile.then(|| by_tiles(request, wide, sizes)).flatten();
        let choice = tiled.unwrap_or_else(|| by_rows(request, reach, is_general, wide, machine));
        let class = Class {
            kind: choice.kind,
            wide,
            listed: is_general || nest.axes.iter().any(Axis::is_listed),
            batched: false,
        };
        let blocks = (choice.shape.items as usize).div_ceil(choice.items_per_block);
        Launch {
            class,
            grid: reach.grid(blocks, class, nest.run, sizes),
            block: choice.block as u32,
            shape: choice.shape,
            boxed: choice.boxed,
            coefficients: None,
            origins: choice.origins,
            src_span,
        }
    }

    /// Whether a few blocks of it can keep the link busy, with requests of a full line.
    pub fn fills_link(&self) -> bool {
        match self.class.kind {
            Kind::Rows { .. } | Kind::General => usize::from(self.shape.word) >= EFFICIENT_WORD,
            Kind::ShiftedRows | Kind::PulledRows { .. } => true,
            Kind::Elements(elements) => elements.reading == Reading::Words { channels: 1 },
            _ => false,
        }
    }
}

/// The fastest kernel that reorders within a block, if one would beat the rows kernel.
fn by_tiles(request: &Request, wide: bool, sizes: &Sizes) -> Option<Choice> {
    let (word, run) = (request.common_word(), request.nest.run);
    // Over the link, its vectors save reads but not short writes.
    let writes_on_device = request.end(Side::Destination).memory.gpu().is_some();
    let suits_boxes = writes_on_device && request.nest.bytes() >= sizes.box_bytes;
    let boxes = || suits_boxes.then(|| boxes::choose(request, wide)).flatten();
    let Some(mut plane) = Plane::find(request).filter(|_| run < LONG_RUN) else {
        // The ends of a run are slow to write, and a box has none where runs touch.
        let touch = request.nest.piece(Side::Destination) > run;
        // The rows kernels also work through every axis for each word.
        let has_many_axes = request.nest.axes.len() > 2;
        let gains = if word < EFFICIENT_WORD {
            let longest = if has_many_axes {
                BROAD_EDGE
            } else {
                2 * LONG_RUN
            };
            run < SHIFTED_RUN * word || (touch && run < longest)
        } else {
            touch && has_many_axes && word < VECTOR && (LONG_RUN..2 * LONG_RUN).contains(&run)
        };
        return gains.then(boxes).flatten().map(|(choice, _)| choice);
    };
    if let Some(choice) = shuffle::choose(&plane, wide) {
        return Some(choice);
    }
    plane.fuse_axes();
    let is_broad = |side| plane.len(side) * run >= BROAD_EDGE;
    let suits_words = word == run && word >= 8 && Side::BOTH.into_iter().all(is_broad);
    let fastest = match tile::of_rows(&plane, wide) {
        Some((choice, ..=FAST_TILE)) => return Some(choice),
        Some(tile) => [tile]
            .into_iter()
            .chain(boxes())
            .min_by_key(|(_, cost)| *cost),
        None if suits_words => {
            return tile::of_words(&plane, wide).or_else(|| Some(boxes()?.0));
        }
        None => boxes(),
    };
    (fastest.map(|(choice, _)| choice)).or_else(|| tile::of_words(&plane, wide))
}

/// Whether so many of the destination's sectors are written in parts that it pays to fetch their
/// lines ahead. A lone word in a sector does not gain.
fn has_partial_sectors(request: &Request, word: usize, longest_piece: usize) -> bool {
    let (nest, piece) = (&request.nest, request.nest.piece(Side::Destination));
    let strides = nest.axes.iter().map(|axis| axis.dst.stride.unsigned_abs());
    let Some(pitch) = strides.filter(|&stride| stride > piece).min() else {
        return false;
    };
    let fills_sectors =
        piece.is_multiple_of(SECTOR) && request.word(Side::Destination, |_| true) == VECTOR;
    piece <= longest_piece && !fills_sectors && (piece > word || 2 * pitch <= SECTOR)
}

/// The pitch of its sectors, if it writes lone ones a few lines or less apart. Memory takes those fastest
/// when few are in flight, so from narrow words, and with a single axis those cost few instructions.
fn scattered_pitch(request: &Request) -> Option<usize> {
    let [axis] = request.nest.axes[..] else {
        return None;
    };
    let is_sectors =
        !axis.is_listed() && request.nest.run == SECTOR && request.common_word() == VECTOR;
    Some(axis.dst.stride.unsigned_abs())
        .filter(|pitch| is_sectors && (SECTOR + 1..=12 * SECTOR).contains(pitch))
}

fn by_rows(
    request: &Request,
    reach: Reach,
    is_general: bool,
    wide: bool,
    machine: &Machine,
) -> Choice {
    let (nest, sizes) = (&request.nest, &machine.sizes);
    let pitch = scattered_pitch(request).filter(|_| reach == Reach::Device && !is_general);
    let word = pitch.map_or_else(|| request.common_word(), |_| EFFICIENT_WORD);
    let is_listed = nest.axes.iter().any(Axis::is_listed);
    let shifts = match reach {
        Reach::Link => word <= sizes.link_shifted_word && nest.run >= SHIFTED_RUN * word,
        Reach::Device => {
            // Rows that wait for an index, or for the sectors at their ends, gain from shifting
            // even if their words are twice as wide.
            let waits = is_listed || has_partial_sectors(request, word, 2 * BROAD_EDGE);
            let widest = sizes.shifted_word << usize::from(waits);
            word <= widest.min(VECTOR / 2) && nest.run >= SHIFTED_BYTES.min(SHIFTED_RUN * word)
        }
    };
    let pulls = request.end(Side::Source).memory == Memory::Pinned;
    let (kind, x_items, per_thread) = if is_general {
        (Kind::General, nest.run / word, 1)
    } else if pitch >= Some(4 * SECTOR) {
        (Kind::LoneSectors, SECTOR / word, 1)
    } else if pulls && word < VECTOR && nest.run >= PULLED_RUN {
        let head = LINK_LINE - request.word(Side::Source, |_| true);
        let lines = (head + nest.run).div_ceil(LINK_LINE);
        (
            Kind::PulledRows { word },
            lines * LINK_LINE / VECTOR,
            ROWS_UNROLL,
        )
    } else if shifts {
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
    shape.word = word as u8;
    // The shifted kernel fetches only the ends of its rows.
    let longest_piece = if kind == Kind::ShiftedRows { 4096 } else { 256 };
    shape.warms_dst =
        (reach == Reach::Device && has_partial_sectors(request, word, longest_piece)).into();
    let block = if reach == Reach::Link {
        LARGEST_BLOCK
    } else if kind == Kind::LoneSectors {
        sizes.rows_block.min(2 * SMALL_BLOCK)
    } else if pitch.is_some() || (kind == Kind::ShiftedRows && is_listed) {
        sizes.rows_block.min(SMALL_BLOCK)
    } else {
        sizes.rows_block.min(LARGEST_BLOCK)
    };
    Choice {
        kind,
        shape,
        boxed: None,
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
        .chain([1, 2, 4, 8].map(|word| Kind::PulledRows { word }))
        .chain([Kind::LoneSectors, Kind::ShiftedRows]);
    let boxes = [1, 2, 4, 8, 16].map(|word| Kind::BoxTile { word });
    let kinds = rows
        .chain(boxes)
        .chain(tile::all_kinds())
        .chain(shuffle::all_kinds());
    // Every kernel has the same entry, so a few of the batched shuffles are enough.
    let forms = [
        (false, false, false),
        (true, false, false),
        (false, true, false),
        (true, true, false),
        (false, false, true),
        (true, false, true),
    ];
    kinds
        .flat_map(|kind| {
            forms.map(|(wide, listed, batched)| Class {
                kind,
                wide,
                listed,
                batched,
            })
        })
        .filter(|class| match class.kind {
            // A batch stays within a GPU, so it pulls no rows over the link.
            Kind::Shuffle { channels: 3.., .. } | Kind::PulledRows { .. } => !class.batched,
            Kind::LoneSectors => !class.listed,
            _ => true,
        })
        .chain(elements::sample_classes())
        .chain([Class::GENERAL])
        .collect()
}
