//! Everything that a route depends on.

use std::sync::Arc;

use restride_layout::{Axis, AxisStep, LIST_SLOTS, Nest, Side};

use super::packed::Table;
use crate::base::operation::{Conversion, Operation};
use crate::base::team::thread_limit;
use crate::base::tuning::{self, Sizes};
use crate::base::{End, VECTOR};
use crate::engine::cpu::Simd;
use crate::{Result, Scalar};

/// A copy, without its addresses and the contents of its lists.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub nest: Nest,
    /// Indexed by [`Side`].
    pub ends: [End; 2],
    /// The entries of each list are below these.
    pub bounds: [usize; LIST_SLOTS],
    /// Whether the sides may share bytes.
    pub overlaps: bool,
    /// If this is set, the nest only measures out the packed stream: its offsets are where each
    /// side starts, and it counts bytes or, when converting, scalars.
    pub packed: Option<Packed>,
    /// If this is set, the nest's run is 1 and stands for a scalar of each side's own size. It never
    /// comes with `packed`.
    pub elementwise: Option<Elementwise>,
}

/// What a nest over scalars does to each of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Elementwise {
    pub conversion: Conversion,
    /// Whether the destination's list may name a row more than once.
    pub repeats: bool,
    /// The type of each array of coefficients; none for a number.
    pub coefficients: [Option<Scalar>; 2],
    /// The GPU that has any of those arrays. Only it can convert without fetching them first.
    pub coefficients_on: Option<u32>,
}

impl Elementwise {
    /// One with no arrays of coefficients, and no repeated rows.
    pub fn new(conversion: Conversion) -> Elementwise {
        Elementwise {
            conversion,
            repeats: false,
            coefficients: [None; 2],
            coefficients_on: None,
        }
    }

    /// The bytes in a scalar of each [`Side`].
    pub fn sizes(&self) -> [usize; 2] {
        [self.conversion.to.size(), self.conversion.from.size()]
    }
}

/// A copy as a pass over its packed stream, for what a nest cannot say.
#[derive(Clone, Debug)]
pub(crate) struct Packed {
    /// What maps each [`Side`]'s stream to addresses; none if it is dense.
    pub tables: [Option<Arc<Table>>; 2],
    pub operation: Operation,
    /// The type of all numbers written, if the operation looks at them and there is just one.
    pub scalar: Option<Scalar>,
    /// The same copy as several nests with no lists, if it can be. Else there are none.
    pub pieces: Arc<[Piece]>,
}

/// One nest of a batch, or of a range that strides cannot say in one.
#[derive(Debug)]
pub(crate) struct Piece {
    /// The number of the pair from whose addresses it starts.
    pub pair: usize,
    /// Its run is in bytes for a plain copy, and otherwise one scalar.
    pub nest: Nest,
    pub ends: [End; 2],
    pub scalar: Option<Scalar>,
}

impl Packed {
    /// The bytes of `side` in one unit of the stream.
    fn unit(&self, side: Side) -> usize {
        match self.operation {
            Operation::Convert(Conversion { to, from, .. }) => [to, from][side as usize].size(),
            _ => 1,
        }
    }
}

impl Request {
    pub fn end(&self, side: Side) -> End {
        self.ends[side as usize]
    }

    /// The number of bytes written.
    pub fn bytes(&self) -> usize {
        self.bytes_of(Side::Destination)
    }

    pub fn bytes_of(&self, side: Side) -> usize {
        if self.nest.is_empty() {
            0
        } else {
            self.nest.bytes() * self.unit(side)
        }
    }

    /// The bytes of `side` for each that the nest counts.
    pub fn unit(&self, side: Side) -> usize {
        match (&self.packed, &self.elementwise) {
            (Some(packed), _) => packed.unit(side),
            (_, Some(elementwise)) => elementwise.sizes()[side as usize],
            (None, None) => 1,
        }
    }

    /// The GPU of each [`Side`], if it moves anything from one GPU to another.
    pub fn two_gpus(&self) -> Option<[u32; 2]> {
        let [to, from] = self.ends.map(|end| end.memory.gpu());
        Some([to?, from?]).filter(|[to, from]| to != from && !self.nest.is_empty())
    }

    pub fn operation(&self) -> Operation {
        match (&self.packed, &self.elementwise) {
            (Some(packed), _) => packed.operation,
            (_, Some(elementwise)) => elementwise.conversion.simplest(),
            (None, None) => Operation::Replace,
        }
    }

    /// Whether two of its parts may write the same bytes, and so must not run at once.
    pub fn repeats(&self) -> bool {
        self.elementwise
            .is_some_and(|elementwise| elementwise.repeats)
    }

    pub fn tabled(&self) -> [bool; 2] {
        [0, 1].map(|side| {
            self.packed
                .as_ref()
                .is_some_and(|packed| packed.tables[side].is_some())
        })
    }

    pub fn has_listed_table(&self) -> bool {
        let mut tables = self
            .packed
            .iter()
            .flat_map(|packed| packed.tables.iter().flatten());
        tables.any(|table| table.has_list)
    }

    /// A plain copy with this one's lists, between other ends.
    pub fn part(&self, nest: Nest, dst: End, src: End) -> Request {
        Request {
            nest,
            ends: [dst, src],
            bounds: self.bounds,
            overlaps: false,
            packed: None,
            elementwise: None,
        }
    }

    /// The pass that writes `bytes`, with each side starting at its entry in `starts`.
    pub fn with_packed(
        self,
        packed: Packed,
        bytes: usize,
        [dst_offset, src_offset]: [isize; 2],
    ) -> Request {
        let mut nest = Nest {
            dst_offset,
            src_offset,
            ..Nest::dense(bytes)
        };
        if let Operation::Convert(Conversion { to, from, .. }) = packed.operation {
            let [dst, src] = [to, from].map(|scalar| AxisStep::even(scalar.size() as isize));
            let scalars = std::mem::replace(&mut nest.run, 1) / to.size();
            nest.axes.push(Axis::new(scalars, dst, src));
        }
        let is_plain =
            packed.operation == Operation::Replace && packed.tables.iter().all(Option::is_none);
        Request {
            nest,
            packed: (!is_plain).then_some(packed),
            ..self
        }
    }

    pub fn normalised(&self, lead: Side) -> Request {
        let request = self.clone();
        let nest = match (&request.packed, &request.elementwise) {
            (Some(_), _) => request.nest,
            (_, Some(_)) => request.nest.ordered(lead),
            (None, None) => request.nest.normalised(lead),
        };
        Request { nest, ..request }
    }

    /// How many contiguous bytes `side` meets at a time, on average.
    pub fn piece(&self, side: Side) -> usize {
        match &self.packed {
            Some(packed) => packed.tables[side as usize]
                .as_ref()
                .map_or(self.bytes_of(side), |table| table.mean_run().max(1)),
            None => Nest {
                run: self.nest.run * self.unit(side),
                ..self.nest.clone()
            }
            .piece(side),
        }
    }

    /// Splits this copy, or the chunk of it that has `shape` and `ends`, in two: into dense memory
    /// at `between`, and out of it. Only the second half runs the axes for which `skips_buffer`
    /// holds. A conversion is done by the half that touches `converter`.
    pub fn halves(
        &self,
        shape: &Nest,
        [dst, src]: [End; 2],
        between: End,
        converter: Side,
        skips_buffer: impl Fn(&Axis) -> bool,
    ) -> [Request; 2] {
        let operations = self.operation().split(converter);
        // The side whose type of number the buffer holds.
        let held = match operations[0] {
            Operation::Replace => Side::Source,
            _ => Side::Destination,
        };
        let Some(packed) = &self.packed else {
            let run = shape.run * self.unit(held);
            let [pack, unpack] = Nest {
                run,
                ..shape.clone()
            }
            .through_buffer(skips_buffer);
            return [
                self.part(pack, between, src)
                    .applying(operations[0], self.elementwise),
                self.part(unpack, dst, between)
                    .applying(operations[1], self.elementwise),
            ];
        };
        [
            (Side::Source, [between, src], operations[0], held),
            (
                Side::Destination,
                [dst, between],
                operations[1],
                Side::Destination,
            ),
        ]
        .map(|(side, [dst, src], operation, written)| {
            let (mut tables, mut starts) = ([None, None], [0, 0]);
            (tables[side as usize], starts[side as usize]) =
                (packed.tables[side as usize].clone(), shape.offset(side));
            let scalar = packed.scalar.filter(|_| operation != Operation::Replace);
            // With numbers of mixed sizes, a cut can fall inside one.
            let is_mixed = packed.operation != Operation::Replace && packed.scalar.is_none();
            let slack = if is_mixed && side == Side::Source {
                VECTOR
            } else {
                0
            };
            let half = Packed {
                tables,
                operation,
                scalar,
                pieces: Arc::default(),
            };
            self.part(Nest::dense(0), dst, src).with_packed(
                half,
                shape.bytes() * packed.unit(written) + slack,
                starts,
            )
        })
    }

    /// Makes this plain half of a nest, whose run is one scalar, do its share of `whole`.
    fn applying(mut self, operation: Operation, whole: Option<Elementwise>) -> Request {
        if !operation.scales() {
            self.nest
                .axes
                .iter_mut()
                .for_each(|axis| axis.coefficients = [0; 2]);
        }
        if let Some(whole) = whole.filter(|_| operation != Operation::Replace) {
            let conversion = operation.as_conversion(whole.conversion.to);
            let repeats = whole.repeats && conversion.reduction.is_some();
            let half = if conversion.scales {
                whole
            } else {
                Elementwise::new(conversion)
            };
            self.elementwise = Some(Elementwise {
                conversion,
                repeats,
                ..half
            });
            self.nest.run = 1;
        }
        self
    }

    /// The widest word that is aligned at the start of every run of `side`, counting only the
    /// axes for which `counts` holds.
    pub fn word(&self, side: Side, counts: impl Fn(usize) -> bool) -> usize {
        let axes = self
            .nest
            .axes
            .iter()
            .enumerate()
            .filter(|(at, _)| counts(*at));
        let strides = axes.map(|(_, axis)| axis.step(side).stride);
        self.end(side)
            .alignment
            .moved_by(strides)
            .word_at(self.nest.offset(side))
    }

    /// The widest word that divides every run and is aligned on both sides.
    pub fn common_word(&self) -> usize {
        let [dst, src] = Side::BOTH.map(|side| self.word(side, |_| true));
        dst.min(src).min(1 << self.nest.run.trailing_zeros())
    }
}

/// Where one GPU can put the bytes that it sends to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Crossing {
    /// Only in pinned memory.
    ThroughHost,
    /// Also in the receiver's slots.
    ThroughSlots,
    /// Also in the destination itself.
    Direct,
}

/// The machine that a route is made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Machine {
    pub threads: usize,
    pub simd: Simd,
    /// Without a compiler there is only the general kernel.
    pub has_compiler: bool,
    pub crossing: Crossing,
    /// Kernels take 32-bit offsets for sizes and spans below this.
    pub narrow_limit: usize,
    pub sizes: Sizes,
}

impl Machine {
    pub(crate) fn here() -> Result<Machine> {
        Ok(Machine {
            threads: thread_limit(),
            simd: Simd::detect(),
            has_compiler: true,
            crossing: Crossing::Direct,
            // This leaves room in 31 bits for the padding of tiles and rows.
            narrow_limit: (1 << 31) - (1 << 24),
            sizes: tuning::current()?.sizes,
        })
    }
}
