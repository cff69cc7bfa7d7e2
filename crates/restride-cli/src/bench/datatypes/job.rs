//! One transfer to be timed, described twice: for the library, and as plain runs for the oracle.

use anyhow::Result;
use restride::{Region, RegionMut, Transfer};

pub struct Job {
    pub source: Arrays,
    pub destination: Arrays,
    /// The size of the dense side; for a conversion, that of the result.
    pub packed_bytes: usize,
    pub arithmetic: Arithmetic,
    pub build: Build,
    /// Whether every run builds its transfer anew, inside the timer.
    pub is_rebuilt: bool,
    /// Must not use the library, which it is there to check.
    pub runs: Runs,
}

/// Makes the transfer over the destination's and the source's arrays.
pub type Build =
    Box<dyn for<'a> Fn(&'a mut [RegionMut<'_>], &'a [Region<'_>]) -> Result<Transfer<'a>> + Send>;

/// Visits every run once. There are too many to store.
pub type Runs = Box<dyn Fn(&mut dyn FnMut(Run)) + Send>;

/// Consecutive numbers. All three fields count numbers, which in a plain copy are bytes.
#[derive(Clone, Copy)]
pub struct Run {
    pub from: usize,
    pub to: usize,
    pub len: usize,
}

/// Equal arrays, end to end in the arena, which the library is given as separate regions.
#[derive(Clone, Copy)]
pub struct Arrays {
    pub count: usize,
    pub bytes_each: usize,
}

impl Arrays {
    pub fn one(bytes_each: usize) -> Arrays {
        Arrays {
            count: 1,
            bytes_each,
        }
    }

    pub fn total_bytes(self) -> usize {
        self.count * self.bytes_each
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Arithmetic {
    None,
    F32ToBf16,
    U8ToF16,
    SumF32,
}

impl Arithmetic {
    /// The bytes in a number of the source, and in one of the destination.
    pub fn number_sizes(self) -> (usize, usize) {
        match self {
            Arithmetic::None => (1, 1),
            Arithmetic::F32ToBf16 => (4, 2),
            Arithmetic::U8ToF16 => (1, 2),
            Arithmetic::SumF32 => (4, 4),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Packing {
    Pack,
    Unpack,
}

impl Packing {
    /// The source, then the destination.
    pub fn orient<T>(self, scattered: T, packed: T) -> (T, T) {
        match self {
            Packing::Pack => (scattered, packed),
            Packing::Unpack => (packed, scattered),
        }
    }

    pub fn run(self, scattered: usize, packed: usize, len: usize) -> Run {
        let (from, to) = self.orient(scattered, packed);
        Run { from, to, len }
    }
}
