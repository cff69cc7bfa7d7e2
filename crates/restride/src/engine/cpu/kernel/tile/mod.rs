//! Nests whose sides have different innermost axes, copied tile by tile through a stage.
//!
//! The nest is seen as a stack of matrices whose *rows* are contiguous in the source and whose
//! *columns* are contiguous in the destination. Either direction may fuse several axes. Tiles go
//! down one strip of columns after another, so that each column is written in address order.

mod drain;
mod fetcher;
mod transpose;

use std::mem::MaybeUninit;
use std::ops::Range;

use restride_layout::{Axis, Nest, Side};

use super::strided::MAX_PATTERN;
use super::{CpuKernel, Crossing, MIN_FETCHED_SPAN, MIN_LEN, MIN_STREAMED};
use crate::engine::cpu::cursor::{BoundNest, NestCursor, Place, divide, positions, split_inner};
use crate::engine::cpu::simd::with_vector;
use crate::engine::cpu::streamer::{Stage, Streamer};
use crate::engine::cpu::vector::{LANE, Vector};
use crate::engine::cpu::{LINE, Options, Simd};
use drain::StagedTile;
use fetcher::Fetcher;
use transpose::Transposition;

/// Larger elements fill whole lines in any order.
const MAX_SIZE: usize = 128;
/// The stage lives on the stack, and in the second-level cache.
const STAGE_BYTES: usize = 72 << 10;
/// Columns of up to this many bytes and rows are not cut, so that adjoining ones share lines.
const COLUMN_BYTES: usize = 1024;
const MAX_HEIGHT: usize = 512;
/// Longer columns are cut into pieces of up to this many bytes and rows.
const CUT_COLUMN_BYTES: usize = 256;
const MAX_CUT_HEIGHT: usize = 128;
/// The most bytes and columns in a tile's row.
const MAX_ROW_BYTES: usize = 2048;
const MAX_WIDTH: usize = 384;
/// A tile is thin with a side shorter than this, and small with no more elements than that.
const MIN_SIDE: usize = 8;
const SMALL_TILE: usize = 512;
/// Listing and fetching a row or a column of fewer bytes costs more than moving it.
const NARROW_BYTES: usize = 3 * LINE;
/// The sets of the first-level cache, and the lines of each that a column may take.
const SETS: usize = 64;
const WAYS: usize = 4;
/// Up to this size, a copy finds in some cache the lines that it comes back to.
const MAX_CACHED: usize = 8 << 20;
/// Rows at a multiple of this pitch crowd into few sets of each cache.
const CROWDING_PITCH: isize = 512;

// The stage holds a line's worth of the smallest elements from each row.
const _: () = assert!(STAGE_BYTES / (COLUMN_BYTES + LINE) >= LINE);

/// The unit of work is a tile.
#[derive(Debug)]
pub(in crate::engine::cpu) struct Tile {
    /// Bytes in an element.
    size: usize,
    /// The axes that number the matrices.
    outer: Vec<Axis>,
    /// The axes that number the rows. Together they move evenly through the destination.
    down: Vec<Axis>,
    /// The axes that number the columns. Together they move evenly through the source.
    across: Vec<Axis>,
    /// The destination and source offsets of a matrix's first element.
    corner: (isize, isize),
    /// Rows and columns in a whole tile.
    height: usize,
    width: usize,
    /// Bytes from one column to the next in the stage.
    pitch: usize,
    streaming: bool,
    simd: Simd,
}

/// Where a tile lies.
#[derive(Clone, Copy)]
struct TileSpot {
    matrix: Place,
    row: usize,
    column: usize,
}

impl Tile {
    pub fn new(nest: &Nest, options: Options) -> Option<Tile> {
        let size = nest.run;
        if size > MAX_SIZE {
            return None;
        }
        let Crossing {
            dst_inner,
            mut src_inner,
            rest: mut outer,
        } = Crossing::of(nest)?;
        let src_spacing = src_inner.src.stride.unsigned_abs();
        if src_spacing > size.max(LINE / 2) {
            return None;
        }
        if size >= size_of::<u64>() && lines_stay(&dst_inner, nest) {
            return None;
        }
        let mut corner = (0, 0);
        if src_inner.src.stride < 0 && !src_inner.is_listed() {
            // Vectors need rows that run forwards, whereas columns may come in any order.
            let (last, Axis { dst, src, .. }) = (src_inner.len as isize - 1, &mut src_inner);
            corner = (dst.stride * last, src.stride * last);
            (dst.stride, src.stride) = (-dst.stride, -src.stride);
        }
        let (mut down, mut across) = (vec![dst_inner], vec![src_inner]);
        loop {
            let mut directions = [(&mut down, Side::Destination), (&mut across, Side::Source)];
            // The shorter direction has the first choice of an axis that could extend either.
            directions.sort_by_key(|(fused, _)| positions(fused));
            let mut directions = directions.into_iter();
            if !directions.any(|(fused, side)| extend(fused, side, &mut outer)) {
                break;
            }
        }
        let (rows, columns) = (positions(&down), positions(&across));
        if rows * columns <= MAX_PATTERN {
            return None;
        }

        let is_whole = rows <= MAX_HEIGHT && rows * size <= COLUMN_BYTES;
        let cut_height = |bytes: usize| (bytes / size).clamp(4, MAX_CUT_HEIGHT);
        // A small tile gives way to a box. In a large copy, that would go down crowded rows of wide
        // elements once for each column, and miss each time. Other tiles lose by being taller.
        let grows_tall = options.streaming
            && (LANE / 2..LINE / 2).contains(&size)
            && is_crowded(&dst_inner)
            && cut_height(CUT_COLUMN_BYTES) * columns <= SMALL_TILE;
        let height = match is_whole {
            true => rows,
            false if grows_tall => cut_height(COLUMN_BYTES),
            false => cut_height(CUT_COLUMN_BYTES),
        };
        let bytes = height * size;
        let pitch = if is_whole && bytes < MIN_STREAMED && src_inner.dst.is_even(bytes) {
            // Short columns adjoin as they will in the destination, and leave the stage together.
            bytes
        } else {
            // A cut column has a line of room before it. An odd number of lines spreads the
            // columns over every set of the cache.
            ((bytes.div_ceil(LINE) + usize::from(!is_whole)) | 1) * LINE
        };
        let room = (STAGE_BYTES / pitch)
            .min(MAX_ROW_BYTES / src_spacing)
            .min(MAX_WIDTH);
        let per_line = LINE.div_ceil(src_spacing);
        let width = if columns <= room {
            columns
        } else {
            room / per_line * per_line
        };
        let tile = Tile {
            size,
            outer,
            down,
            across,
            corner,
            height,
            width,
            pitch,
            streaming: options.streaming && (bytes >= MIN_STREAMED || !is_whole || pitch == bytes),
            simd: options.simd,
        };
        // A wasteful tile of short runs gives way to a box instead.
        let is_for_box = size <= LINE && (tile.is_wasteful() || tile.is_narrow());
        (is_for_box || options.streaming || !needs_no_stage(nest, &dst_inner, rows)).then_some(tile)
    }

    /// How many tiles a matrix has, down and across.
    fn grid(&self) -> (usize, usize) {
        (
            positions(&self.down).div_ceil(self.height),
            positions(&self.across).div_ceil(self.width),
        )
    }

    /// # Safety
    ///
    /// `bound` is valid for the nest, and `tile` is one of its units.
    unsafe fn spot(&self, bound: BoundNest, tile: usize) -> TileSpot {
        let (steps, strips) = self.grid();
        let (strip, step) = divide(tile, steps);
        let (matrix, strip) = divide(strip, strips);
        let origin = bound.origin.offset(self.corner.0, self.corner.1);
        TileSpot {
            // SAFETY: the function's contract.
            matrix: unsafe { bound.locate(origin, &self.outer, matrix) },
            row: step * self.height,
            column: strip * self.width,
        }
    }

    /// Writes the start of each row of the tile at `spot`, as far as there is room, and returns
    /// how many that were.
    ///
    /// # Safety
    ///
    /// `bound` is valid for the nest, and `spot` is that of a tile.
    unsafe fn list_rows(
        &self,
        bound: BoundNest,
        spot: TileSpot,
        room: &mut [MaybeUninit<Place>],
    ) -> usize {
        let origin = spot.matrix.along(split_inner(&self.across).0, spot.column);
        // SAFETY: the function's contract.
        unsafe { list(bound, origin, &self.down, spot.row, room).len() }
    }

    /// # Safety
    ///
    /// As for [`CpuKernel::copy`], and the CPU runs `V`.
    #[inline(always)]
    unsafe fn copy_with<V: Vector>(&self, bound: BoundNest, units: Range<usize>) {
        let (all_rows, all_columns, all_tiles) =
            (positions(&self.down), positions(&self.across), self.units());
        let src_stride = split_inner(&self.across).0.src.stride;
        let (down, _) = split_inner(&self.down);
        let mut stage = Stage::<{ LINE + STAGE_BYTES }>::new();
        let mut streamer = Streamer::new();
        let mut row_room = [MaybeUninit::uninit(); 2 * MAX_HEIGHT];
        let mut column_room = [MaybeUninit::uninit(); MAX_WIDTH];
        let mut columns: &[Place] = &[];
        // SAFETY: the function's contract. `width` columns of `pitch` bytes fit the stage, and the
        // first `listed` rows are written before they are read.
        unsafe {
            let stage = stage.start().add(LINE);
            let mut next = self.spot(bound, units.start);
            for number in units.clone() {
                let spot = next;
                let height = self.list_rows(bound, spot, &mut row_room[..self.height]);
                let mut listed = height;
                let is_last = number + 1 == units.end;
                // A thread most often goes on with the next range.
                if number + 1 < all_tiles {
                    next = self.spot(bound, number + 1);
                    listed += self.list_rows(bound, next, &mut row_room[height..][..self.height]);
                }
                let rows: &[Place] = std::slice::from_raw_parts(row_room.as_ptr().cast(), listed);

                let opens = spot.row == 0 || number == units.start;
                if opens {
                    let room = &mut column_room[..self.width];
                    columns = list(bound, spot.matrix, &self.across, spot.column, room);
                }
                let next_width = self.width.min(all_columns - next.column);
                let bytes = height * columns.len() * self.size;
                let fetcher =
                    &mut Fetcher::new(&rows[height..], next_width, self.size, src_stride, bytes);
                Transposition {
                    rows: &rows[..height],
                    columns: columns.len(),
                    size: self.size,
                    src_stride,
                    stage,
                    pitch: self.pitch,
                }
                .run::<V>(fetcher);

                let tile = StagedTile {
                    stage,
                    pitch: self.pitch,
                    columns,
                    top: down.dst.stride * spot.row as isize,
                    height,
                    size: self.size,
                };
                if !down.dst.is_even(self.size) {
                    tile.drain_spaced(down.dst.stride);
                } else if self.streaming && self.height < all_rows {
                    tile.drain_cut::<V>(opens, is_last || spot.row + height == all_rows);
                } else {
                    tile.drain_joined::<V>(self.streaming.then_some(&mut streamer));
                }
            }
            streamer.flush();
        }
    }
}

impl CpuKernel for Tile {
    fn class(&self) -> &'static str {
        "tile"
    }

    fn is_vectorised(&self) -> bool {
        self.size.is_power_of_two() && split_inner(&self.across).0.src.is_even(self.size)
    }

    /// Whether tiles are too small or too thin to repay the stage, or leave it run by run.
    fn is_wasteful(&self) -> bool {
        let shorter = positions(&self.down).min(positions(&self.across));
        shorter < MIN_SIDE.max(LANE / self.size)
            || (self.size < LINE / 2 && self.height * self.width <= SMALL_TILE)
            || !split_inner(&self.down).0.dst.is_even(self.size)
    }

    /// Whether rows or columns are so short that the squares of a box are faster. A box reads each
    /// line of the source several times, so it loses where the cache cannot hold its rows.
    fn is_narrow(&self) -> bool {
        let shorter = positions(&self.down).min(positions(&self.across)) * self.size;
        self.is_vectorised()
            && self.size < LANE
            && shorter
                < if is_crowded(split_inner(&self.down).0) {
                    LINE
                } else {
                    NARROW_BYTES
                }
    }

    fn units(&self) -> usize {
        let (steps, strips) = self.grid();
        positions(&self.outer) * strips * steps
    }

    unsafe fn copy(&self, bound: BoundNest, units: Range<usize>) {
        // SAFETY: the trait's contract.
        unsafe { with_vector!(self.simd, V => self.copy_with::<V>(bound, units)) }
    }
}

fn is_crowded(column: &Axis) -> bool {
    column.src.stride % CROWDING_PITCH == 0
}

/// The places of `axes` beyond `origin`, from position `first` on, until they or the room run out.
///
/// # Safety
///
/// The lists of `axes` are bound, and `first` is below the number of positions.
unsafe fn list<'r>(
    bound: BoundNest,
    origin: Place,
    axes: &[Axis],
    first: usize,
    room: &'r mut [MaybeUninit<Place>],
) -> &'r [Place] {
    let count = room.len().min(positions(axes) - first);
    // SAFETY: the function's contract.
    unsafe { NestCursor::new(BoundNest { origin, ..bound }, axes, first).fill(&mut room[..count]) }
}

/// Whether a small copy that simply goes down each column still has that column's lines in the
/// first-level cache for the next. Elements of a word or more then gain nothing from a stage.
fn lines_stay(column: &Axis, nest: &Nest) -> bool {
    let is_next = |axis: &Axis| axis.src.stride.unsigned_abs() <= nest.run.max(LINE / 2);
    // Each factor of two in the stride, beyond a line, halves the sets that the column falls in.
    let halvings = column
        .src
        .stride
        .trailing_zeros()
        .saturating_sub(LINE.ilog2());
    let sets = SETS >> halvings.min(SETS.ilog2());
    nest.bytes() < MIN_FETCHED_SPAN
        && nest.axes.iter().nth_back(1).is_some_and(is_next)
        && (MIN_LEN..=sets * WAYS).contains(&column.len)
}

/// Whether elements are so wide, or rows so few, that a second pass over the bytes costs more than
/// reading some lines again. The copy is not streamed.
fn needs_no_stage(nest: &Nest, column: &Axis, rows: usize) -> bool {
    match nest.run {
        ..8 => false,
        _ if rows < MIN_LEN => true,
        8..LANE => false,
        LANE => nest.bytes() <= MAX_CACHED / 2 && !is_crowded(column),
        run if run <= LINE => nest.bytes() <= MAX_CACHED,
        _ => true,
    }
}

/// Moves from `outer` to the outside of `fused` an axis that continues it on `side`, if any does.
fn extend(fused: &mut Vec<Axis>, side: Side, outer: &mut Vec<Axis>) -> bool {
    let end = (fused[0].step(side).stride).checked_mul(fused[0].len as isize);
    let continues =
        |axis: &Axis| axis.step(side).list.is_none() && Some(axis.step(side).stride) == end;
    let found = outer.iter().position(continues);
    found.map(|at| fused.insert(0, outer.remove(at))).is_some()
}
