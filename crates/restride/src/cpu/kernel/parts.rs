//! Dense copies and very long runs, cut into parts so that threads can share them.

use std::ops::Range;
use std::ptr::copy_nonoverlapping;

use restride_layout::{Axis, Nest};

use super::{FETCH_AHEAD, Kernel};
use crate::cpu::Options;
use crate::cpu::cursor::{Binding, positions};
use crate::cpu::simd::with_vector;
use crate::cpu::streamer::Streamer;
use crate::cpu::vector::prefetch;

/// Bytes in a unit of work.
const PART: usize = 16 << 10;
/// Given this much at once, `memcpy` streams by itself, and is tuned for the processor.
const MEMCPY_STREAMS: usize = 64 << 20;

#[derive(Clone, Debug, PartialEq)]
pub(in crate::cpu) struct Parts {
    run: usize,
    axes: Vec<Axis>,
    options: Options,
}

impl Parts {
    pub fn new(nest: &Nest, options: Options) -> Option<Parts> {
        (nest.run > PART || nest.axes.is_empty()).then(|| Parts {
            run: nest.run,
            axes: nest.axes.clone(),
            options,
        })
    }
}

impl Kernel for Parts {
    fn class(&self) -> &'static str {
        if self.axes.is_empty() {
            "dense"
        } else {
            "rows"
        }
    }

    fn units(&self) -> usize {
        positions(&self.axes) * self.run.div_ceil(PART)
    }

    unsafe fn copy(&self, binding: Binding, units: Range<usize>) {
        let Options {
            simd, streaming, ..
        } = self.options;
        let parts = self.run.div_ceil(PART);
        let mut streamer = Streamer::new();
        // SAFETY: the trait's contract; `start..start + bytes` lies within run `number`.
        unsafe {
            for number in units.start / parts..units.end.div_ceil(parts) {
                let start = units.start.saturating_sub(number * parts) * PART;
                let bytes = self.run.min((units.end - number * parts) * PART) - start;
                let place = binding.locate(binding.origin, &self.axes, number);
                let (dst, src) = (place.dst.add(start), place.src.add(start));
                if streaming && bytes < MEMCPY_STREAMS {
                    let fetch = |at| prefetch(src.wrapping_add(at + FETCH_AHEAD));
                    with_vector!(simd, V => streamer.push::<V>(dst, src, bytes, fetch));
                } else {
                    copy_nonoverlapping(src, dst, bytes);
                }
            }
            streamer.flush();
        }
    }
}
