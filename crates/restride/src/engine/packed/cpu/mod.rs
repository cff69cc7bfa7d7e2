//! Runs a pass on the CPU. Threads cut its range between them.

mod accumulate;
mod blocks;
mod cursor;
mod mover;
mod record;
mod stream;
mod walk;
mod wide_records;

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut as pointer;

use restride_layout::{Scalar, Side};

use self::cursor::Cursor;
pub(crate) use self::stream::PackedSide;
pub(super) use self::walk::for_each_run;
use super::table::Outline;
use super::{Length, Map, Pass};
use crate::base::operation::{Arithmetic, Coefficients, Conversion, Operation};
use crate::base::team::{MAX_THREADS, Part, piece_count, share};
use crate::engine::cpu::{LINE, Options, TRAFFIC_PER_THREAD};

/// Bytes that go from one side to the other through the stack at a time.
const BUFFER_BYTES: usize = 4096;
/// Each run this long repays a walk down the other side's table.
const LONG_RUN: usize = 1024;

/// Shorter runs do not repay a call each.
const SHORT_RUN: usize = 128;

/// A pass, planned for the CPU. It runs with the tables that it was planned for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CpuPass {
    length: Length,
    outlines: [Option<Outline>; 2],
    operation: Operation,
    /// Where the types to accumulate come from: this side's table, or else `scalar`.
    typed_side: Option<Side>,
    scalar: Option<Scalar>,
    /// The side that is dense, or has long runs, each of which is dense to the other side.
    dense_side: Option<Side>,
    /// What each thread may use.
    options: Options,
    /// The type of a destination that is best accumulated packed, in whole vectors.
    packed_scalar: Option<Scalar>,
    threads: usize,
    /// The units that a thread claims at a time.
    piece: usize,
}

impl CpuPass {
    pub fn new(pass: &Pass<'_>, options: Options) -> CpuPass {
        let length = pass.length();
        let runs = (pass.tables).map(|table| table.map_or(usize::MAX, |table| table.mean_run()));
        let traffic =
            [0, 1].map(|side| traffic(length.most.saturating_mul(length.units[side]), runs[side]));
        let traffic = traffic[0].saturating_add(traffic[1]);
        let threads =
            (traffic / TRAFFIC_PER_THREAD).clamp(1, options.threads.clamp(1, MAX_THREADS));
        // Instances that interleave, such as columns, are tiled only if a piece has many.
        let interleaves = pass.tables.into_iter().flatten().any(|table| {
            let Outline { size, extent, .. } = table.outline;
            extent.is_some_and(|extent| extent.unsigned_abs() < size.min(LINE))
        });
        let pieces = match interleaves {
            true => threads,
            false => piece_count(traffic, threads),
        };
        let longer = Side::BOTH[usize::from(runs[1] > runs[0])];
        CpuPass {
            length,
            outlines: pass.tables.map(|table| table.map(|table| table.outline)),
            operation: pass.operation,
            typed_side: pass.typed_side(),
            scalar: pass.scalar,
            dense_side: (runs[longer as usize] >= LONG_RUN).then_some(longer),
            options: Options {
                threads: 1,
                ..options
            },
            packed_scalar: pass.tables[0]
                .filter(|_| runs[0] < SHORT_RUN)
                .and_then(|table| match *table.scalars() {
                    [scalar] if table.scalar_grain >= scalar.size() => Some(scalar),
                    _ => None,
                }),
            threads,
            piece: length.most.div_ceil(pieces).next_multiple_of(LINE),
        }
    }

    /// How many threads share the pass, the caller included.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The same pass on `threads` threads and in pieces of any size, however small it is.
    #[cfg(test)]
    pub(super) fn shared_by(self, threads: usize, piece: usize) -> CpuPass {
        CpuPass {
            threads,
            piece,
            ..self
        }
    }

    /// Runs a pass that does not scale. `starts` has a stream position for a side with a table, and
    /// an address for a dense one.
    ///
    /// # Safety
    /// - The maps hold this pass's tables, and their members with checked lists.
    /// - The bytes that the pass names are valid, and nothing else writes them, or reads the
    ///   destination's, meanwhile.
    /// - The destination names no byte twice, and none of the source.
    pub unsafe fn run(&self, starts: [usize; 2], maps: &[Map; 2]) {
        // SAFETY: the function's contract.
        unsafe { self.run_part(starts, maps, [0; 2], None) }
    }

    /// Runs `part` on this thread, or else everything on the pass's threads. `numbers` are the bits of
    /// the scale and the bias, in the working type.
    ///
    /// # Safety
    /// That of [`CpuPass::run`], for the bytes of the part.
    pub unsafe fn run_part(
        &self,
        starts: [usize; 2],
        maps: &[Map; 2],
        numbers: [u64; 2],
        part: Option<Part>,
    ) {
        let length = self.length.at(starts, maps);
        let sides = [0, 1]
            .map(|side| Cursor::new(self.outlines[side], maps[side], starts[side], self.options));
        // SAFETY: the function's contract, and ranges are apart.
        let work = |range: Range<usize>| unsafe {
            match self.operation {
                Operation::Replace => self.replace(&sides, range),
                Operation::Accumulate(reduction) => self.accumulate(reduction, &sides, range),
                Operation::Convert(conversion) => convert(conversion, numbers, &sides, range),
            }
        };
        if let Some(part) = part {
            part.of(length, LINE).into_iter().for_each(work);
        } else if self.threads > 1 && length > self.piece {
            share(self.threads, length, self.piece, &work);
        } else if length > 0 {
            work(0..length);
        }
    }

    /// # Safety
    /// That of [`CpuPass::run`], for bytes `range` of the pass.
    unsafe fn replace(&self, sides @ [dst, src]: &[Cursor; 2], range: Range<usize>) {
        // SAFETY: the function's contract.
        unsafe {
            let range = wide_records::copy_leading(sides, range, self.options.simd);
            match self.dense_side {
                _ if range.is_empty() => {}
                Some(Side::Destination) => dst.for_each_run(range, |to, run| src.pack(run, to)),
                Some(Side::Source) => src.for_each_run(range, |from, run| dst.unpack(run, from)),
                None => through_buffer(sides, range),
            }
        }
    }
}

/// About how many bytes of cache lines it takes to reach `bytes` in runs of `run`.
#[inline]
fn traffic(bytes: usize, run: usize) -> usize {
    bytes.saturating_add((bytes >> run.max(1).ilog2()).saturating_mul(LINE / 2))
}

/// # Safety
/// That of [`CpuPass::run`], for bytes `range` of the pass.
unsafe fn through_buffer([dst, src]: &[Cursor; 2], range: Range<usize>) {
    let mut buffer = Bounce::new();
    for chunk in chunks(range, BUFFER_BYTES) {
        // SAFETY: the function's contract, and chunks fit the buffer.
        unsafe {
            src.pack(chunk.clone(), buffer.address());
            dst.unpack(chunk, buffer.address());
        }
    }
}

/// # Safety
/// That of [`CpuPass::run`], for scalars `range` of the pass.
unsafe fn convert(
    conversion: Conversion,
    numbers: [u64; 2],
    [dst, src]: &[Cursor; 2],
    range: Range<usize>,
) {
    let (Conversion { to, from, .. }, arithmetic) = (conversion, Arithmetic::new(conversion));
    let coefficients = Coefficients::uniform(numbers.each_ref());
    let (mut packed, mut converted) = (Bounce::new(), Bounce::new());
    for chunk in chunks(range, BUFFER_BYTES / to.size().max(from.size())) {
        let bytes = |scalar: Scalar| chunk.start * scalar.size()..chunk.end * scalar.size();
        let direct = dst.dense_address(bytes(to).start);
        // SAFETY: the function's contract, and chunks fit the buffers.
        unsafe {
            let source = src.densely(bytes(from), packed.address());
            let target = match conversion.reduction {
                Some(_) => dst.densely(bytes(to), converted.address()),
                None => direct.unwrap_or(converted.address()),
            };
            arithmetic.apply(pointer(target), pointer(source), chunk.len(), coefficients);
            if target == converted.address() {
                dst.unpack(bytes(to), target);
            }
        }
    }
}

/// Room for a chunk and the rest of its last scalar.
#[repr(align(64))]
struct Bounce(MaybeUninit<[u8; BUFFER_BYTES + 16]>);

impl Bounce {
    fn new() -> Bounce {
        Bounce(MaybeUninit::uninit())
    }

    fn address(&mut self) -> usize {
        self.0.as_mut_ptr().expose_provenance()
    }
}

fn chunks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range.step_by(size).map(move |at| at..end.min(at + size))
}
