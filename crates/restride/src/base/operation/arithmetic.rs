//! An operation on the host, as a chain of simple loops.
//!
//! A loop for every combination of types, byte orders, scaling and reduction would be thousands of
//! loops. So each *stage* does one thing, and hands a few kilobytes at a time to the next through
//! buffers that stay in the first-level cache. A common cast or reduction is a single stage.

use std::mem::MaybeUninit;

use restride_layout::Scalar;
use smallvec::SmallVec;

use super::dispatch::{Loops, ScaleFn, accumulators, copiers, first_step, scalers, swappers};
use super::{Conversion, SpanFn, is_complex};

const BUFFER_BYTES: usize = 4096;

/// The scale and the bias of a span of scalars, in the conversion's working type.
#[derive(Clone, Copy)]
pub(crate) struct Coefficients {
    pub values: [*const u8; 2],
    /// Whether there is a value for each scalar, side by side. Otherwise one serves them all.
    pub vary: [bool; 2],
}

impl Coefficients {
    /// The numbers whose bits are in `numbers`, which must outlive the result.
    pub fn uniform(numbers: [&u64; 2]) -> Coefficients {
        Coefficients {
            values: numbers.map(|bits| std::ptr::from_ref(bits).cast()),
            vary: [false; 2],
        }
    }

    /// Those of the span that starts so many `scalars` on.
    pub fn skipping(mut self, scalars: usize, working: Scalar) -> Coefficients {
        for (values, varies) in self.values.iter_mut().zip(self.vary) {
            *values = values.wrapping_add(usize::from(varies) * scalars * working.size());
        }
        self
    }
}

#[derive(Clone, Copy)]
enum Operator {
    Span(SpanFn),
    Scale(ScaleFn),
}

pub(crate) struct Arithmetic {
    conversion: Conversion,
    /// They make the values that are stored or accumulated.
    stages: SmallVec<[Operator; 8]>,
    accumulate: Option<SpanFn>,
    /// For accumulating into a destination in the other byte order.
    swap_totals: Option<SpanFn>,
    /// The scalars that fit a buffer at every stage.
    piece: usize,
}

#[repr(align(64))]
struct Intermediates(MaybeUninit<[u8; BUFFER_BYTES]>);

impl Arithmetic {
    /// The conversion and its reduction have passed their checks.
    pub fn new(conversion: Conversion) -> Arithmetic {
        Arithmetic::with(conversion, Loops::fastest, Loops::fastest)
    }

    /// The same with each set of instructions that this processor runs.
    #[cfg(test)]
    pub fn for_each_set(conversion: Conversion) -> [Arithmetic; 3] {
        [
            Arithmetic::new(conversion),
            Arithmetic::with(conversion, Loops::without_avx512, Loops::without_avx512),
            Arithmetic::with(conversion, |loops| loops.portable, |loops| loops.portable),
        ]
    }

    fn with(
        conversion: Conversion,
        span: fn(Loops) -> SpanFn,
        scale: fn(Loops<ScaleFn>) -> ScaleFn,
    ) -> Arithmetic {
        let Conversion {
            to,
            from,
            swapped: [swaps_dst, swaps_src],
            scales,
            reduction,
        } = conversion;
        let (mut stages, mut widest) = (SmallVec::new(), to.size().max(from.size()));
        let mut convert = |stages: &mut SmallVec<[Operator; 8]>, to: Scalar, mut from: Scalar| {
            while from != to {
                let (next, loops) = first_step(to, from);
                stages.push(Operator::Span(span(loops)));
                (from, widest) = (next, widest.max(next.size()));
            }
        };
        stages.extend(swaps_src.then(|| Operator::Span(span(swappers(from)))));
        if scales {
            let working = match (is_complex(from), conversion.working()) {
                (true, Scalar::F32) => Scalar::C64,
                (true, _) => Scalar::C128,
                (false, real) => real,
            };
            convert(&mut stages, working, from);
            stages.push(Operator::Scale(scale(scalers(working))));
            convert(&mut stages, to, working);
        } else {
            convert(&mut stages, to, from);
        }
        let swap = swaps_dst.then(|| span(swappers(to)));
        if reduction.is_none() {
            let copy = stages.is_empty().then(|| span(copiers(to)));
            stages.extend(swap.or(copy).map(Operator::Span));
        }
        Arithmetic {
            conversion,
            stages,
            accumulate: reduction.map(|reduction| span(accumulators(reduction, to).0)),
            swap_totals: swap.filter(|_| reduction.is_some()),
            piece: BUFFER_BYTES / widest,
        }
    }

    /// # Safety
    /// That of [`SpanFn`], and `scalars` is not 0. If the conversion scales, `coefficients` point to
    /// aligned values for all of the span.
    #[inline]
    pub unsafe fn apply(
        &self,
        dst: *mut u8,
        src: *const u8,
        scalars: usize,
        coefficients: Coefficients,
    ) {
        // SAFETY: the function's contract.
        unsafe {
            match (&self.stages[..], self.accumulate, self.swap_totals) {
                (&[Operator::Span(only)], None, _) | (&[], Some(only), None) => {
                    only(dst, src, scalars)
                }
                (&[Operator::Scale(only)], None, _) => only(dst, src, scalars, coefficients),
                _ => self.apply_in_pieces(dst, src, scalars, coefficients),
            }
        }
    }

    /// # Safety
    /// That of [`Arithmetic::apply`].
    unsafe fn apply_in_pieces(
        &self,
        dst: *mut u8,
        src: *const u8,
        scalars: usize,
        coefficients: Coefficients,
    ) {
        let Conversion { to, from, .. } = self.conversion;
        let mut buffers = [const { Intermediates(MaybeUninit::uninit()) }; 2];
        let [mut free, mut other] = buffers.each_mut().map(|it| it.0.as_mut_ptr().cast::<u8>());
        for start in (0..scalars).step_by(self.piece) {
            let count = self.piece.min(scalars - start);
            let coefficients = coefficients.skipping(start, self.conversion.working());
            // SAFETY: the function's contract. A piece fits a buffer, and each stage reads what the
            // one before has written to the other buffer.
            unsafe {
                let (dst, mut input) = (dst.add(start * to.size()), src.add(start * from.size()));
                for (stage, done) in self.stages.iter().zip(1..) {
                    let stores = done == self.stages.len() && self.accumulate.is_none();
                    let output = if stores { dst } else { free };
                    match stage {
                        Operator::Span(stage) => stage(output, input, count),
                        Operator::Scale(stage) => stage(output, input, count, coefficients),
                    }
                    (input, free, other) = (output, other, free);
                }
                match (self.accumulate, self.swap_totals) {
                    (None, _) => {}
                    (Some(accumulate), None) => accumulate(dst, input, count),
                    (Some(accumulate), Some(swap)) => {
                        swap(free, dst, count);
                        accumulate(free, input, count);
                        swap(dst, free, count);
                    }
                }
            }
        }
    }
}
