//! Everything that a route depends on.

use restride_layout::{LIST_SLOTS, Nest, Side};

use crate::Memory;
use crate::cpu::Simd;
use crate::tuning::Sizes;

/// The widest access that a kernel makes.
pub(crate) const VECTOR: usize = 16;

/// What is known of an address: it is `residue` modulo `modulus`, a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Alignment {
    residue: usize,
    modulus: usize,
}

impl Alignment {
    /// That of memory which we allocate.
    pub const FULL: Alignment = Alignment::of(0);

    pub const fn of(address: usize) -> Alignment {
        Alignment {
            residue: address % VECTOR,
            modulus: VECTOR,
        }
    }

    /// What is still known after moving by any sum of `distances`.
    pub fn moved_by(self, distances: impl IntoIterator<Item = isize>) -> Alignment {
        let bits = distances
            .into_iter()
            .fold(self.modulus, |bits, distance| bits | distance as usize);
        let modulus = 1 << bits.trailing_zeros();
        Alignment {
            residue: self.residue % modulus,
            modulus,
        }
    }

    /// The widest word that is aligned `offset` bytes on.
    pub fn word_at(self, offset: isize) -> usize {
        1 << (self.residue.wrapping_add_signed(offset) | self.modulus).trailing_zeros()
    }
}

/// The memory at one end of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct End {
    pub memory: Memory,
    pub alignment: Alignment,
}

impl End {
    /// A buffer of ours.
    pub const fn scratch(memory: Memory) -> End {
        End {
            memory,
            alignment: Alignment::FULL,
        }
    }
}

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
}

impl Request {
    pub fn end(&self, side: Side) -> End {
        self.ends[side as usize]
    }

    /// The number of bytes written.
    pub fn bytes(&self) -> usize {
        if self.nest.is_empty() {
            0
        } else {
            self.nest.bytes()
        }
    }

    /// A part of this copy, between other ends.
    pub fn part(&self, nest: Nest, dst: End, src: End) -> Request {
        Request {
            nest,
            ends: [dst, src],
            bounds: self.bounds,
            overlaps: false,
        }
    }

    pub fn normalised(&self, lead: Side) -> Request {
        Request {
            nest: self.nest.clone().normalised(lead),
            ..*self
        }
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

/// How a copy is driven, which decides how it is best cut up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Drive {
    /// Threads wait for it.
    Blocking,
    /// It is enqueued whole on a stream.
    Queued,
    /// It becomes part of a graph, so it should need no scratch.
    Captured,
}

/// The machine that a route is made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Machine {
    pub threads: usize,
    pub simd: Simd,
    /// Without a compiler there is only the general kernel.
    pub has_compiler: bool,
    /// Kernels take 32-bit offsets for sizes and spans below this.
    pub narrow_limit: usize,
    pub sizes: Sizes,
}
