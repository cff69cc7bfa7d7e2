//! Plans many nests on one GPU as a launch for each kernel class among them.

use std::collections::HashMap;
use std::{fmt, iter};

use bytemuck::{Pod, Zeroable, bytes_of};
use restride_layout::{LIST_SLOTS, Side, check_room};

use super::arguments::{Axis, BoxShape, GENERAL_AXES, SPECIALISED_AXES, Shape};
use super::class::{Class, Elements, Kind, Reading};
use super::{LARGEST_GRID, Launch, Reach};
use crate::base::operation::Operation;
use crate::base::tuning::Sizes;
use crate::engine::{Elementwise, Machine, Packed, Piece, Request};

/// Smaller copies would leave most of their blocks' threads idle.
const SMALLEST_MEAN_COPY: usize = 4096;
/// A block of the box tile kernel takes this many boxes, to pay for its start.
const BOXES_PER_BLOCK: u32 = 4;
/// One of the rows kernels, which do little in a round, takes this many.
const ROUNDS_PER_BLOCK: u32 = 2;
/// The most memory that a nest takes here: its launch, and its part of a table that doubles.
const WORKING_BYTES_PER_PIECE: usize = 12 << 10;
const SHAPE_BYTES: usize =
    size_of::<Shape>() - (GENERAL_AXES - SPECIALISED_AXES) * size_of::<Axis>();

/// Mirrors the start of `Copy` in `engine/gpu/entry.cu`. Offsets are from the addresses of its pair.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    first_block: u32,
    blocks: u32,
    origins: [isize; 2],
    src_span: [isize; 2],
}

/// One launch.
#[derive(Debug, PartialEq)]
pub(crate) struct SharedLaunch {
    pub class: Class,
    pub blocks: u32,
    pub block: u32,
    /// The byte of the table at which a list starts, which has each block's copy and pair.
    pub assignments: usize,
}

#[derive(PartialEq)]
pub(crate) struct Launches {
    pub grids: Vec<SharedLaunch>,
    /// What the kernels read: a header and a shape for each nest, and the lists of `grids`.
    pub table: Vec<u8>,
}

impl Launches {
    /// Whether the copy has enough nests, and large enough ones, for this to be tried.
    fn may_take(packed: &Packed, sizes: &Sizes) -> bool {
        let (count, least) = (packed.pieces.len(), sizes.batch_class_bytes);
        count >= 2 && bytes_of_pieces(packed) >= least.max(count * SMALLEST_MEAN_COPY.min(least))
    }

    /// An upper bound of the table that [`Launches::new`] would make.
    pub fn most_table_bytes(packed: &Packed, sizes: &Sizes) -> usize {
        if !Launches::may_take(packed, sizes) {
            return 0;
        }
        // Only a nest with axes can be a box.
        let entry = |piece: &Piece| {
            let boxed = usize::from(!piece.nest.axes.is_empty()) * size_of::<BoxShape>();
            size_of::<Header>() + SHAPE_BYTES + boxed
        };
        let blocks = (bytes_of_pieces(packed) / SMALLEST_MEAN_COPY).min(8 * LARGEST_GRID);
        packed.pieces.iter().map(entry).sum::<usize>()
            + (blocks + packed.pieces.len()) * size_of::<[u32; 2]>()
    }

    /// None if one pass over the packed stream would do better.
    pub fn new(packed: &Packed, machine: &Machine) -> Option<Launches> {
        let (pieces, least) = (&packed.pieces, machine.sizes.batch_class_bytes);
        // The pass needs no more memory, so it also serves when there is none.
        if !Launches::may_take(packed, &machine.sizes)
            || check_room(pieces.len(), WORKING_BYTES_PER_PIECE).is_err()
        {
            return None;
        }
        let copies = pieces
            .iter()
            .map(|piece| Some((piece.pair, launch(piece, packed.operation, machine)?)));
        let copies: Vec<_> = copies.collect::<Option<_>>()?;
        let (mut classes, mut numbers) = (Vec::<Vec<_>>::new(), HashMap::new());
        for copy in &copies {
            let number = *numbers.entry(copy.1.class).or_insert(classes.len());
            classes.resize_with(numbers.len(), Vec::new);
            classes[number].push(copy);
        }
        if bytes_of_pieces(packed) / classes.len() < least {
            return None;
        }
        let mut table = Vec::new();
        let grids = classes.iter().map(|class| append_grid(class, &mut table));
        let grids = grids.collect::<Option<_>>()?;
        table.shrink_to_fit();
        Some(Launches { grids, table })
    }
}

fn bytes_of_pieces(packed: &Packed) -> usize {
    let unit = |piece: &Piece| match (packed.operation, piece.scalar) {
        (Operation::Replace, _) | (_, None) => 1,
        (_, Some(scalar)) => scalar.size(),
    };
    let bytes = |piece: &Piece| piece.nest.bytes() * unit(piece);
    packed.pieces.iter().map(bytes).sum()
}

fn launch(piece: &Piece, operation: Operation, machine: &Machine) -> Option<Launch> {
    let request = Request {
        nest: piece.nest.clone(),
        ends: piece.ends,
        bounds: [0; LIST_SLOTS],
        overlaps: false,
        packed: None,
        elementwise: None,
    };
    let launch = match operation {
        Operation::Replace => Launch::new(
            &request.normalised(Side::Destination),
            Reach::Device,
            machine,
        ),
        _ => {
            let each = Elementwise::new(operation.as_conversion(piece.scalar?));
            Launch::for_elements(&request, each, Reach::Device, machine)
        }
    };
    // These two take more axes than the table has room for.
    let is_general = matches!(
        launch.class.kind,
        Kind::General
            | Kind::Elements(Elements {
                reading: Reading::InTurn,
                ..
            })
    );
    (!is_general).then_some(launch)
}

/// `copies` have one class. None if they are too many.
fn append_grid(copies: &[&(usize, Launch)], table: &mut Vec<u8>) -> Option<SharedLaunch> {
    let mut assignments = Vec::new();
    for (pair, launch) in copies {
        let blocks = match launch.class.kind {
            Kind::BoxTile { .. } => launch.grid.div_ceil(BOXES_PER_BLOCK),
            Kind::Rows { .. } | Kind::LoneSectors | Kind::ShiftedRows => {
                launch.grid.div_ceil(ROUNDS_PER_BLOCK)
            }
            _ => launch.grid,
        };
        // Kernels loop over what their blocks do not cover, so this bounds the list.
        let blocks = blocks.min((8 * LARGEST_GRID).div_ceil(copies.len()) as u32);
        let header = Header {
            first_block: u32::try_from(assignments.len()).ok()?,
            blocks,
            origins: launch.origins,
            src_span: [launch.src_span.start, launch.src_span.end],
        };
        let assignment = [
            u32::try_from(table.len() / 8).ok()?,
            u32::try_from(*pair).ok()?,
        ];
        assignments.extend(iter::repeat_n(assignment, blocks as usize));
        table.extend(bytes_of(&header));
        table.extend(&bytes_of(&*launch.shape)[..SHAPE_BYTES]);
        table.extend(launch.boxed.as_deref().map_or(&[][..], bytes_of));
    }
    let (_, first) = copies[0];
    let grid = SharedLaunch {
        class: Class {
            batched: true,
            ..first.class
        },
        blocks: assignments.len() as u32,
        block: first.block,
        assignments: table.len(),
    };
    table.extend(bytemuck::cast_slice::<_, u8>(&assignments));
    Some(grid)
}

/// Leaves out the table, which can be megabytes.
impl fmt::Debug for Launches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Launches").field(&self.grids).finish()
    }
}
