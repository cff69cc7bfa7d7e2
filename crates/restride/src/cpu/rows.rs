//! Copies run after run, in the order of the destination.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::copy_nonoverlapping;

use restride_layout::{Axis, Nest};

use super::cursor::{Binding, Cursor, Stretch, positions, split_inner};
use super::runs::{Strided, copy_scattered};
use super::simd::with_vector;
use super::streamer::Streamer;
use super::vector::Vector;
use super::{LINE, Options, Simd};

/// Runs at least this long are streamed straight from the source.
const LONG_RUN: usize = 256;
/// Runs longer than this are cut into parts, so that threads can share them.
const PART: usize = 16 << 10;
/// How many places are worked out at a time.
const BATCH: usize = 256;
/// How far reads run ahead of the copy, in lines.
const LINES_AHEAD: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Method {
    /// Very long runs, part by part.
    Parts,
    /// Long runs, streamed.
    Streamed,
    /// Short runs along an even inner axis.
    Strided,
    /// Any runs, through a table of their places.
    Scattered,
}

/// The kernel for any nest. Its unit of work is a run, or a part of a very long one.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Rows {
    run: usize,
    axes: Vec<Axis>,
    method: Method,
    streaming: bool,
    simd: Simd,
}

impl Rows {
    pub fn new(nest: Nest, options: Options) -> Rows {
        let Nest { run, axes, .. } = nest;
        let (inner, _) = split_inner(&axes);
        let packs = inner.dst.is_even(run) && inner.len * run >= LONG_RUN;
        let streaming = options.streaming && (run >= LONG_RUN || packs);
        let method = if run > PART || axes.is_empty() {
            Method::Parts
        } else if run >= LONG_RUN && streaming {
            Method::Streamed
        } else if run <= LINE && !inner.is_listed() {
            Method::Strided
        } else {
            Method::Scattered
        };
        Rows {
            run,
            axes,
            method,
            streaming,
            simd: options.simd,
        }
    }

    pub fn is_dense(&self) -> bool {
        self.axes.is_empty()
    }

    pub fn units(&self) -> usize {
        positions(&self.axes) * self.run.div_ceil(PART)
    }

    /// # Safety
    ///
    /// `binding` is valid for the nest, `units` is not empty and within [`Rows::units`], and the
    /// CPU runs the instruction set. A fence must follow if streaming is allowed.
    pub unsafe fn copy(&self, binding: Binding, units: Range<usize>) {
        // SAFETY: the function's contract.
        unsafe {
            match self.method {
                Method::Parts => self.copy_parts(binding, units),
                Method::Streamed => with_vector!(self.simd, V => self.stream::<V>(binding, units)),
                Method::Strided => self.copy_strided(binding, units),
                Method::Scattered => self.copy_scattered(binding, units),
            }
        }
    }

    unsafe fn copy_parts(&self, binding: Binding, units: Range<usize>) {
        let parts = self.run.div_ceil(PART);
        let mut streamer = Streamer::new();
        // SAFETY: the contract of `copy`.
        unsafe {
            for number in units.start / parts..units.end.div_ceil(parts) {
                let start = units.start.saturating_sub(number * parts) * PART;
                let bytes = self.run.min((units.end - number * parts) * PART) - start;
                let place = binding.locate(binding.origin, &self.axes, number);
                let (dst, src) = (place.dst.add(start), place.src.add(start));
                if self.streaming {
                    let upcoming = |at| src.wrapping_add(at + LINES_AHEAD * LINE);
                    with_vector!(self.simd, V => streamer.push::<V>(dst, src, bytes, upcoming));
                } else {
                    copy_nonoverlapping(src, dst, bytes);
                }
            }
            streamer.flush();
        }
    }

    #[inline(always)]
    unsafe fn stream<V: Vector>(&self, binding: Binding, units: Range<usize>) {
        let ahead = (LINES_AHEAD * LINE).div_ceil(self.run);
        let mut streamer = Streamer::new();
        let mut room = [MaybeUninit::uninit(); BATCH];
        // SAFETY: the contract of `copy`.
        unsafe {
            let mut cursor = Cursor::new(binding, &self.axes, units.start);
            for first in units.clone().step_by(BATCH) {
                let places = cursor.fill(&mut room[..BATCH.min(units.end - first)]);
                for (number, place) in places.iter().enumerate() {
                    let next = places.get(number + ahead).unwrap_or(place).src;
                    streamer.push::<V>(place.dst, place.src, self.run, |at| next.wrapping_add(at));
                }
            }
            streamer.flush();
        }
    }

    unsafe fn copy_strided(&self, binding: Binding, units: Range<usize>) {
        let (inner, _) = split_inner(&self.axes);
        let strided = Strided {
            run: self.run,
            dst_stride: inner.dst.stride,
            src_stride: inner.src.stride,
        };
        let mut left = units.len();
        // SAFETY: the contract of `copy`.
        unsafe {
            let mut cursor = Cursor::new(binding, &self.axes, units.start);
            while left > 0 {
                let Stretch { base, first, count } = cursor.stretch(left);
                strided.copy(base.along(inner, first), count);
                left -= count;
            }
        }
    }

    unsafe fn copy_scattered(&self, binding: Binding, units: Range<usize>) {
        let mut room = [MaybeUninit::uninit(); BATCH];
        // SAFETY: the contract of `copy`.
        unsafe {
            let mut cursor = Cursor::new(binding, &self.axes, units.start);
            for first in units.clone().step_by(BATCH) {
                let places = cursor.fill(&mut room[..BATCH.min(units.end - first)]);
                copy_scattered(self.run, places.len(), |number| places[number]);
            }
        }
    }
}
