//! Loops that copy runs of one size, with no call and no branch for each short run.

use std::ptr::copy_nonoverlapping;

use restride_layout::Axis;

use super::cursor::Place;
use super::vector::{prefetch, prefetch_bytes};

/// Stands for runs long enough to pay for a call of `memcpy`.
const LONG: usize = 256;

/// How much of a long run is fetched ahead; the hardware follows on from there.
const FETCHED_HEAD: usize = 512;

/// Evaluates `$body` with `$word` a constant for [`copy_run`]. Where `$run` is a power of two it
/// becomes a constant too, so that one move is left.
macro_rules! with_word {
    ($run:ident, $word:ident => $body:expr) => {
        with_word!(@arms $run, $word, $body, [1 2 4 8 16 32],
            [3 => 2, 5..8 => 4, 9..16 => 8, 17..32 => 16, 33..=64 => 32, 65..=128 => 64,
             129..=LONG => 128, _ => LONG])
    };
    (@arms $run:ident, $word:ident, $body:expr, [$($exact:literal)+],
        [$($sizes:pat => $size:expr),+]) => {
        match $run {
            $($exact => {
                const $word: usize = $exact;
                let $run = $word;
                $body
            })+
            $($sizes => {
                const $word: usize = $size;
                $body
            })+
        }
    };
}

/// Copies `run` bytes as two words, which overlap as much as they must.
///
/// # Safety
///
/// `place` is valid for `run` bytes, and `WORD` is [`LONG`] or in `run / 2..=run`.
#[inline(always)]
unsafe fn copy_run<const WORD: usize>(Place { dst, src }: Place, run: usize) {
    // SAFETY: both words lie within the run.
    unsafe {
        if WORD == LONG {
            return copy_nonoverlapping(src, dst, run);
        }
        copy_nonoverlapping(src, dst, WORD);
        copy_nonoverlapping(src.add(run - WORD), dst.add(run - WORD), WORD);
    }
}

/// Starts fetching the run at `start`.
#[inline(always)]
pub(super) fn prefetch_run(start: *const u8, run: usize) {
    // A scalar is mostly aligned, and so within one line.
    if run <= size_of::<u64>() {
        prefetch(start);
    } else {
        prefetch_bytes(start, run.min(FETCHED_HEAD));
    }
}

/// Evenly spaced runs.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Series {
    pub run: usize,
    pub dst_stride: isize,
    pub src_stride: isize,
}

impl Series {
    /// The runs along an axis with no list.
    pub fn along(axis: &Axis, run: usize) -> Series {
        Series {
            run,
            dst_stride: axis.dst.stride,
            src_stride: axis.src.stride,
        }
    }

    /// Copies `count` runs, from `place` on.
    ///
    /// # Safety
    ///
    /// Every run is valid on both sides.
    pub unsafe fn copy(self, place: Place, count: usize) {
        let run = self.run;
        if matches!(run, 1 | 2 | 4 | 8) && self.dst_stride == run as isize {
            // With constant strides the compiler vectorises a fill and a reversal.
            let constant = |run: usize, direction: isize| Series {
                run,
                dst_stride: run as isize,
                src_stride: run as isize * direction,
            };
            macro_rules! try_constants {
                ($($run:literal)+) => {$(
                    try_constants!($run, 0);
                    try_constants!($run, -1);
                )+};
                ($run:literal, $direction:literal) => {
                    let series = constant($run, $direction);
                    if self == series {
                        // SAFETY: the function's contract.
                        return unsafe { series.copy_each(place, count, |_| ()) };
                    }
                };
            }
            try_constants!(1 2 4 8);
        }
        // SAFETY: the function's contract.
        unsafe { self.copy_each(place, count, |_| ()) }
    }

    /// Like [`Series::copy`], fetching at each run the lines that lie `dst_ahead` and
    /// `src_ahead` bytes further on.
    ///
    /// # Safety
    ///
    /// Every run is valid on both sides.
    pub unsafe fn copy_fetching(
        self,
        place: Place,
        count: usize,
        dst_ahead: isize,
        src_ahead: isize,
    ) {
        let fetch = |place: Place| {
            let ahead = place.offset(dst_ahead, src_ahead);
            prefetch_run(ahead.src, self.run);
            if dst_ahead != 0 {
                prefetch_run(ahead.dst, self.run);
            }
        };
        // SAFETY: the function's contract.
        unsafe { self.copy_each(place, count, fetch) }
    }

    /// # Safety
    ///
    /// Every run is valid on both sides.
    #[inline(always)]
    unsafe fn copy_each(self, mut place: Place, count: usize, before: impl Fn(Place)) {
        let run = self.run;
        with_word!(run, WORD => for _ in 0..count {
            before(place);
            // SAFETY: the function's contract, and the macro picks the word.
            unsafe { copy_run::<WORD>(place, run) };
            place = place.offset(self.dst_stride, self.src_stride);
        })
    }
}

/// Copies `run` bytes at each of `places`.
///
/// # Safety
///
/// Every place is valid for `run` bytes.
#[inline(always)]
pub(crate) unsafe fn copy_scattered(run: usize, places: impl Iterator<Item = Place>) {
    with_word!(run, WORD => for place in places {
        // SAFETY: the function's contract, and the macro picks the word.
        unsafe { copy_run::<WORD>(place, run) };
    })
}
