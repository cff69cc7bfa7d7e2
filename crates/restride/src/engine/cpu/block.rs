//! Applies an operation to one block of a nest.
//!
//! A block has four *operands*: the destination, the source, the scale and the bias. One that has
//! long rows in the destination's order is used where it is. Any other goes through a buffer, which
//! a plain copy fills or empties, so that transposes and index lists get their usual kernels.

use std::ptr::with_exposed_provenance_mut as pointer;

use restride_layout::{Axis, AxisStep, LIST_SLOTS, Nest, Side};

use super::streamer::{Stage, Streamer};
use super::vector::{fence_streams, prefetch, prefetch_bytes};
use super::{CpuNest, FETCH_AHEAD, LINE, List, Options};
use crate::base::operation::{
    Arithmetic, Coefficients, Conversion, Operation, ScatterFn, scatterer,
};
use crate::base::team::Part;
use crate::engine::{BoundCoefficient, Elementwise};

const OPERANDS: usize = 4;
const DST: usize = Side::Destination as usize;
const SRC: usize = Side::Source as usize;

/// A row of fewer scalars does not repay a call of the arithmetic.
const SHORTEST_ROW: usize = 32;
/// The processor follows a long row by itself, but does not foresee the jump to another. So the start
/// of the row this far ahead is fetched.
const ROWS_AHEAD: usize = 4;
/// Rows of fewer scalars than this are accumulated one scalar at a time, so many to a call.
const SCATTERED_ROW: usize = 8;
const SCATTERED_AT_ONCE: usize = 256;
const MOST_FETCHED_BYTES: usize = 2048;
/// Results that bypass the cache are made this many bytes of the wider side at a time, so that reads
/// and writes are in flight together. A short row is mostly partial lines, which cannot bypass it.
const STREAMED_BYTES: usize = 1024;
const SHORTEST_STREAMED_BYTES: usize = 4 * LINE;

/// Where a block begins.
#[derive(Clone, Copy)]
pub(super) struct BlockStart {
    /// For a coefficient that is a number, the address of that.
    addresses: [usize; OPERANDS],
    /// The address of each list's first entry in the block, and whether the entries are wide.
    lists: [(usize, bool); LIST_SLOTS],
}

impl BlockStart {
    /// That of the whole nest. `coefficients` must outlive it.
    pub fn new(
        addresses: [usize; 2],
        offsets: [isize; 2],
        lists: &[List; LIST_SLOTS],
        coefficients: &[BoundCoefficient; 2],
        each: Elementwise,
    ) -> BlockStart {
        let [dst, src] = [DST, SRC].map(|side| addresses[side].wrapping_add_signed(offsets[side]));
        let [scale, bias] = [0, 1].map(|which| match each.coefficients[which] {
            Some(_) => coefficients[which].values,
            None => (&raw const coefficients[which].number).expose_provenance(),
        });
        BlockStart {
            addresses: [dst, src, scale, bias],
            lists: lists.map(|list| (list.entries.expose_provenance(), list.wide)),
        }
    }

    pub fn advance(&mut self, axis: &Axis, positions: usize) {
        for (address, step) in self.addresses.iter_mut().zip(steps(axis)) {
            match step.list.map(|slot| &mut self.lists[usize::from(slot)]) {
                Some((entries, wide)) => *entries += positions * (4 << usize::from(*wide)),
                None => *address = address.wrapping_add_signed(positions as isize * step.stride),
            }
        }
    }
}

fn steps(axis: &Axis) -> [AxisStep; OPERANDS] {
    let [scale, bias] = axis.coefficients.map(AxisStep::even);
    [axis.dst, axis.src, scale, bias]
}

/// A loop's length, and how each operand moves along it.
type BlockLoop = (usize, [AxisStep; OPERANDS]);

/// Loops around a row in which each side is contiguous, and each coefficient contiguous or constant.
#[derive(Debug)]
struct Rows {
    /// Outermost first. There is at least one.
    loops: Vec<BlockLoop>,
    scalars: usize,
    coefficients_vary: [bool; 2],
    /// The bytes of each side's coming rows to fetch; 0 for a buffer.
    fetched_bytes: [usize; 2],
}

/// How many scalars in a row `operand` has side by side, and whether they differ. For a coefficient,
/// those with one value also count as a row.
fn natural_row(loops: &[BlockLoop], operand: usize, size: usize) -> (usize, bool) {
    let longest = |size: usize| {
        let mut scalars = 1;
        for (len, steps) in loops.iter().rev() {
            if !steps[operand].is_even(scalars * size) {
                break;
            }
            scalars *= len;
        }
        scalars
    };
    let (contiguous, constant) = (longest(size), if operand > SRC { longest(0) } else { 0 });
    (contiguous.max(constant), contiguous > constant)
}

impl Rows {
    /// `loops` are the block's, for the operands as they lie in memory.
    fn new(loops: &[BlockLoop], sizes: [usize; OPERANDS], buffered: [bool; OPERANDS]) -> Rows {
        let (mut loops, mut inside) = (loops.to_vec(), 1);
        for (len, steps) in loops.iter_mut().rev() {
            for operand in (0..OPERANDS).filter(|&operand| buffered[operand]) {
                steps[operand] = AxisStep::even((inside * sizes[operand]) as isize);
            }
            inside *= *len;
        }
        let natural = [0, 1, 2, 3].map(|operand| natural_row(&loops, operand, sizes[operand]));
        // A loop of one position that is left here has a list, which must still be followed.
        let (longest, mut scalars) = (natural.iter().map(|row| row.0).fold(inside, usize::min), 1);
        while let Some((len, _)) = loops.pop_if(|_| scalars < longest) {
            scalars *= len;
        }
        if loops.is_empty() {
            loops.push((1, [AxisStep::even(0); OPERANDS]));
        }
        let fetched = |side: usize| (scalars * sizes[side]).min(MOST_FETCHED_BYTES);
        Rows {
            loops,
            scalars,
            coefficients_vary: [natural[2].1, natural[3].1],
            fetched_bytes: [DST, SRC].map(|side| if buffered[side] { 0 } else { fetched(side) }),
        }
    }

    /// Whether the whole block is one row.
    fn is_one_row(&self) -> bool {
        matches!(self.loops[..], [(1, steps)] if steps.iter().all(|step| step.list.is_none()))
    }

    /// Calls `visit` with each operand's address at every row. With an `owner`, it passes over the
    /// entries of the destination's list that are another's.
    ///
    /// # Safety
    /// Each list has an entry for each position of its loop.
    #[inline(always)]
    unsafe fn walk(
        &self,
        starts: [usize; OPERANDS],
        lists: &[List; LIST_SLOTS],
        owner: Option<Part>,
        mut visit: impl FnMut([usize; OPERANDS]),
    ) {
        let advanced =
            |mut addresses: [usize; OPERANDS], steps: &[AxisStep; OPERANDS], at: usize| {
                for (address, step) in addresses.iter_mut().zip(steps) {
                    let index = match step.list {
                        // SAFETY: the function's contract.
                        Some(slot) => unsafe { lists[usize::from(slot)].get(at) },
                        None => at as isize,
                    };
                    *address = address.wrapping_add_signed(index.wrapping_mul(step.stride));
                }
                addresses
            };
        let is_own = |steps: &[AxisStep; OPERANDS], at: usize| {
            (owner.zip(steps[DST].list)).is_none_or(|(owner, slot)| {
                // SAFETY: the function's contract.
                owns(owner, unsafe { lists[usize::from(slot)].get(at) })
            })
        };
        let ((len, steps), outer) = self.loops.split_last().expect("there is a loop");
        for mut number in 0..outer.iter().map(|(len, _)| len).product() {
            let line = outer
                .iter()
                .rev()
                .try_fold(starts, |addresses, (len, steps)| {
                    let at = number % len;
                    number /= len;
                    is_own(steps, at).then(|| advanced(addresses, steps, at))
                });
            let Some(line) = line else { continue };
            let own = (0..*len).filter(|&at| is_own(steps, at));
            let mut coming = own.clone().skip(ROWS_AHEAD);
            for at in own {
                let starts = coming.next().map(|at| advanced(line, steps, at));
                for (address, bytes) in starts.into_iter().flatten().zip(self.fetched_bytes) {
                    if bytes > 0 {
                        prefetch_bytes(pointer(address), bytes);
                    }
                }
                visit(advanced(line, steps, at));
            }
        }
    }

    /// Accumulates the dense scalars at `starts[SRC]` into the destination's rows. The last loop is
    /// the one with the destination's list.
    ///
    /// # Safety
    /// That of [`Rows::walk`], and every row is valid.
    unsafe fn scatter(
        &self,
        starts: [usize; OPERANDS],
        lists: &[List; LIST_SLOTS],
        size: usize,
        scatter: ScatterFn,
    ) {
        let ((len, steps), outer) = self.loops.split_last().expect("there is a loop");
        let (list, stride) = (lists[DST], steps[DST].stride);
        let mut loops = vec![(1, [AxisStep::even(0); OPERANDS])];
        loops.extend(outer);
        let (lines, at_once) = (
            Rows {
                loops,
                fetched_bytes: [0; 2],
                ..*self
            },
            SCATTERED_AT_ONCE / self.scalars,
        );
        let mut addresses = [0; SCATTERED_AT_ONCE];
        let scatter_line = |line: [usize; OPERANDS]| {
            for first in (0..*len).step_by(at_once) {
                let addresses = &mut addresses[..at_once.min(len - first) * self.scalars];
                let rows = ListedRows {
                    start: line[DST],
                    stride,
                    size,
                    list,
                    first,
                };
                // SAFETY: the function's contract.
                unsafe {
                    // With a constant for the length of a row, the loop over it disappears.
                    match self.scalars {
                        1 => rows.write_addresses(addresses, 1),
                        2 => rows.write_addresses(addresses, 2),
                        3 => rows.write_addresses(addresses, 3),
                        4 => rows.write_addresses(addresses, 4),
                        scalars => rows.write_addresses(addresses, scalars),
                    }
                }
                // SAFETY: the function's contract.
                unsafe { scatter(addresses, pointer(line[SRC] + first * self.scalars * size)) };
            }
        };
        // SAFETY: the function's contract.
        unsafe { lines.walk(starts, lists, None, scatter_line) };
    }
}

/// Whether the row with that index is `owner`'s. The index is hashed, so that threads get even shares
/// of a list that takes regular steps too.
#[inline(always)]
fn owns(owner: Part, index: isize) -> bool {
    /// 2^32 over the golden ratio, whose multiples spread most evenly.
    const SPREAD: u32 = 0x9e37_79b9;
    let hash = u64::from((index as u32).wrapping_mul(SPREAD));
    (hash * owner.parts as u64) >> u32::BITS == owner.number as u64
}

/// The rows that a list chooses, from its entry `first` on.
struct ListedRows {
    start: usize,
    stride: isize,
    /// The bytes in a scalar.
    size: usize,
    list: List,
    first: usize,
}

impl ListedRows {
    /// Fills `addresses` with those of the `scalars` of each row, and starts fetching the rows.
    ///
    /// # Safety
    /// The list has an entry for each of those rows.
    #[inline(always)]
    unsafe fn write_addresses(self, addresses: &mut [usize], scalars: usize) {
        for (row, at) in addresses.chunks_exact_mut(scalars).zip(self.first..) {
            // SAFETY: the function's contract.
            let start =
                (self.start).wrapping_add_signed(unsafe { self.list.get(at) } * self.stride);
            prefetch(pointer(start));
            for (number, place) in row.iter_mut().enumerate() {
                *place = start + number * self.size;
            }
        }
    }
}

/// How a buffer of results gets to the destination.
#[derive(Debug)]
enum Delivery {
    Copy(Box<CpuNest>),
    /// Row by row, since a later row may add to an earlier one. The buffer stands in for the source.
    Accumulate(Rows),
}

/// The plan for blocks of one shape.
#[derive(Debug)]
pub(super) struct BlockShape {
    /// Where each operand's buffer starts among a thread's, if it has one.
    buffers: [Option<usize>; OPERANDS],
    buffer_bytes: usize,
    /// What fills each buffer. The destination's is only filled if its old values count.
    gathers: [Option<Box<CpuNest>>; OPERANDS],
    rows: Rows,
    delivery: Option<Delivery>,
    streams: bool,
}

impl BlockShape {
    /// `axes` are in the destination's order.
    pub fn new(axes: &[Axis], each: Elementwise, options: Options) -> BlockShape {
        let ([dst_size, src_size], working) = (each.sizes(), each.conversion.working().size());
        let sizes = [dst_size, src_size, working, working];
        let moving = axes.iter().filter(|axis| axis.len > 1 || axis.is_listed());
        let loops = Vec::from_iter(moving.map(|axis| (axis.len, steps(axis))));
        let scalars: usize = loops.iter().map(|(len, _)| len).product();
        let buffered = [0, 1, 2, 3].map(|operand| {
            natural_row(&loops, operand, sizes[operand]).0 < scalars.min(SHORTEST_ROW)
        });
        let mut buffer_bytes = 0;
        let buffers = [0, 1, 2, 3].map(|operand| {
            let start = buffered[operand].then_some(buffer_bytes)?;
            buffer_bytes += (scalars * sizes[operand]).next_multiple_of(LINE);
            Some(start)
        });
        // The copy into an operand's buffer if `way` is 0, or out of it if that is 1.
        let copy = |operand: usize, way: usize| {
            let axis = |(len, steps): &BlockLoop| Axis::new(*len, steps[operand], steps[operand]);
            let nest = Nest {
                axes: loops.iter().map(axis).collect(),
                ..Nest::dense(sizes[operand])
            };
            let options = Options {
                threads: 1,
                streaming: false,
                ..options
            };
            Box::new(CpuNest::new(&nest.through_buffer(|_| false)[way], options))
        };
        let reduces = each.conversion.reduction.is_some();
        let is_read = |operand| operand != DST || (reduces && !each.repeats);
        let mut rows = Rows::new(&loops, sizes, buffered);
        let streams = options.streaming
            && !reduces
            && !buffered[DST]
            && rows.scalars * dst_size >= SHORTEST_STREAMED_BYTES;
        if streams {
            rows.fetched_bytes[DST] = 0;
        }
        BlockShape {
            buffers,
            buffer_bytes,
            gathers: [0, 1, 2, 3]
                .map(|operand| (buffered[operand] && is_read(operand)).then(|| copy(operand, 0))),
            rows,
            delivery: buffered[DST].then(|| match each.repeats {
                true => {
                    let still = AxisStep::even(0);
                    let loops = Vec::from_iter(
                        loops
                            .iter()
                            .map(|(len, steps)| (*len, [steps[DST], still, still, still])),
                    );
                    Delivery::Accumulate(Rows::new(
                        &loops,
                        [dst_size; OPERANDS],
                        [false, true, false, false],
                    ))
                }
                false => Delivery::Copy(copy(DST, 1)),
            }),
            streams,
        }
    }

    pub fn buffer_bytes(&self) -> usize {
        self.buffer_bytes
    }

    /// Whether a row that another thread owns costs next to nothing.
    pub fn can_pass_over_rows(&self) -> bool {
        self.buffers[..=SRC] == [None; 2]
    }

    /// The kind of kernel that does the reordering.
    pub fn class(&self) -> &'static str {
        match (&self.gathers[SRC], &self.delivery) {
            (Some(copy), _) | (_, Some(Delivery::Copy(copy))) => copy.class(),
            _ => "rows",
        }
    }
}

#[repr(align(64))]
struct CacheLine {
    _bytes: [u8; LINE],
}

/// What one thread needs to run blocks.
pub(super) struct Workbench<'a> {
    shapes: &'a [BlockShape],
    conversion: Conversion,
    options: Options,
    owner: Option<Part>,
    whole: Arithmetic,
    /// For [`Delivery::Accumulate`]: the operation's half before the buffer, and the one after it.
    halves: Option<[Arithmetic; 2]>,
    buffers: Vec<CacheLine>,
    /// The shape and the addresses of the latest block. A buffer is not filled again with what it
    /// has, which is usual for coefficients.
    latest: Option<(usize, [usize; OPERANDS])>,
    streamer: Streamer,
}

impl<'a> Workbench<'a> {
    pub fn new(
        shapes: &'a [BlockShape],
        each: Elementwise,
        options: Options,
        owner: Option<Part>,
    ) -> Workbench<'a> {
        let conversion = each.conversion;
        let half = |half: Operation| Arithmetic::new(half.as_conversion(conversion.to));
        let most_bytes = shapes.iter().map(BlockShape::buffer_bytes).max();
        Workbench {
            shapes,
            conversion,
            options,
            owner,
            whole: Arithmetic::new(conversion),
            halves: each
                .repeats
                .then(|| conversion.simplest().split(Side::Source).map(half)),
            buffers: Vec::with_capacity(most_bytes.unwrap_or(0) / LINE),
            latest: None,
            streamer: Streamer::new(),
        }
    }

    /// # Safety
    /// That of [`CpuOperation::run_part`](super::CpuOperation::run_part), for the block that has
    /// shape `number` and begins at `start`. [`Workbench::finish`] follows.
    pub unsafe fn run(&mut self, number: usize, start: BlockStart) {
        let (shape, base) = (
            &self.shapes[number],
            self.buffers.as_mut_ptr().expose_provenance(),
        );
        let lists = start.lists.map(|(entries, wide)| List {
            entries: pointer(entries),
            wide,
        });
        let starts =
            [0, 1, 2, 3].map(|it| shape.buffers[it].map_or(start.addresses[it], |at| base + at));
        let latest = self.latest.replace((number, start.addresses));
        // SAFETY: the function's contract. Each buffer has room for the block, and is written before
        // it is read.
        unsafe {
            for (operand, gather) in shape.gathers.iter().enumerate() {
                // A side may go through a list, so that its address does not say what it holds.
                let is_there = operand > SRC
                    && latest.is_some_and(|(shape, was)| {
                        (shape, was[operand]) == (number, start.addresses[operand])
                    });
                if let Some(gather) = gather.as_ref().filter(|_| !is_there) {
                    gather.run(
                        pointer(starts[operand]),
                        pointer(start.addresses[operand]),
                        &lists,
                    );
                }
            }
            match (&shape.delivery, &self.halves) {
                (Some(Delivery::Accumulate(rows)), Some([first, second])) => {
                    // A source that is dense, and needs no converting, is what the buffer would hold.
                    let is_ready = matches!(self.conversion.simplest(), Operation::Accumulate(_))
                        && shape.rows.is_one_row();
                    if !is_ready {
                        apply(first, &shape.rows, starts, &lists, None);
                    }
                    let values = starts[if is_ready { SRC } else { DST }];
                    let (starts, to) = ([start.addresses[DST], values, 0, 0], self.conversion.to);
                    let is_scattered = rows.scalars < SCATTERED_ROW
                        && !self.conversion.swapped[DST]
                        && rows
                            .loops
                            .last()
                            .is_some_and(|(_, steps)| steps[DST].list == Some(DST as u8));
                    match self.conversion.reduction.filter(|_| is_scattered) {
                        Some(reduction) => {
                            rows.scatter(starts, &lists, to.size(), scatterer(reduction, to))
                        }
                        None => apply(second, rows, starts, &lists, None),
                    }
                }
                (Some(Delivery::Copy(scatter)), _) => {
                    apply(&self.whole, &shape.rows, starts, &lists, None);
                    scatter.run(pointer(start.addresses[DST]), pointer(starts[DST]), &lists);
                }
                _ if shape.streams => self.stream(&shape.rows, starts, &lists),
                _ => apply(&self.whole, &shape.rows, starts, &lists, self.owner),
            }
        }
    }

    /// Like [`apply`], but writes past the cache, which saves reading the destination first.
    ///
    /// # Safety
    /// That of [`Workbench::run`].
    unsafe fn stream(
        &mut self,
        rows: &Rows,
        starts: [usize; OPERANDS],
        lists: &[List; LIST_SLOTS],
    ) {
        let (Conversion { to, from, .. }, mut stage) =
            (self.conversion, Stage::<STREAMED_BYTES>::new());
        let piece = STREAMED_BYTES / to.size().max(from.size());
        let stream_row = |addresses: [usize; OPERANDS]| {
            for done in (0..rows.scalars).step_by(piece) {
                let (dst, src) = (
                    addresses[DST] + done * to.size(),
                    addresses[SRC] + done * from.size(),
                );
                let coefficients =
                    coefficients_at(rows, addresses).skipping(done, self.conversion.working());
                let count = piece.min(rows.scalars - done);
                if rows.fetched_bytes[SRC] > 0 {
                    prefetch_bytes(pointer(src.wrapping_add(FETCH_AHEAD)), count * from.size());
                }
                // SAFETY: the function's contract, and a piece fits the stage.
                unsafe {
                    self.whole
                        .apply(stage.start(), pointer(src), count, coefficients);
                    (self.streamer).push_staged(
                        self.options.simd,
                        pointer(dst),
                        stage.start(),
                        count * to.size(),
                    );
                }
            }
        };
        // SAFETY: the function's contract.
        unsafe { rows.walk(starts, lists, None, stream_row) };
    }

    /// Completes the writes of the blocks so far.
    ///
    /// # Safety
    /// Their destination is still valid.
    pub unsafe fn finish(mut self) {
        if self.options.streaming {
            // SAFETY: the function's contract.
            unsafe { self.streamer.flush() };
            fence_streams();
        }
    }
}

#[inline(always)]
fn coefficients_at(rows: &Rows, [_, _, scale, bias]: [usize; OPERANDS]) -> Coefficients {
    Coefficients {
        values: [pointer(scale), pointer(bias)].map(<*mut u8>::cast_const),
        vary: rows.coefficients_vary,
    }
}

/// # Safety
/// Every row of `rows` is valid from `starts`, as [`Arithmetic::apply`] needs it.
unsafe fn apply(
    arithmetic: &Arithmetic,
    rows: &Rows,
    starts: [usize; OPERANDS],
    lists: &[List; LIST_SLOTS],
    owner: Option<Part>,
) {
    // SAFETY: the function's contract.
    unsafe {
        rows.walk(starts, lists, owner, |row| {
            arithmetic.apply(
                pointer(row[DST]),
                pointer(row[SRC]),
                rows.scalars,
                coefficients_at(rows, row),
            )
        })
    }
}
