//! Finds the loop for an operation and its types.

use restride_layout::Scalar;

use super::cast::{Cast, Scale, Swapped};
use super::combine::{
    BitAnd, BitOr, BitXor, Combine, LogicalAnd, LogicalOr, LogicalXor, Max, Min, Product, Sum,
};
use super::number::{BF16, Boolean, F8E4M3FN, F8E5M2, F16, Float, Number};
use super::{Coefficients, Reduction, ScatterFn, SpanFn, is_float, span};
#[cfg(target_arch = "x86_64")]
use super::{avx512, f16c};

/// Like a [`SpanFn`], with the contract of [`span::scale`].
pub(super) type ScaleFn = unsafe fn(*mut u8, *const u8, usize, Coefficients);

/// One loop, for each set of instructions.
#[derive(Clone, Copy)]
pub(super) struct Loops<F = SpanFn> {
    pub portable: F,
    #[cfg(target_arch = "x86_64")]
    f16c: F,
    #[cfg(target_arch = "x86_64")]
    avx512: F,
}

macro_rules! loops {
    ($portable:expr, $f16c:expr) => {
        loops!($portable, $f16c, $f16c)
    };
    ($portable:expr, $f16c:expr, $avx512:expr) => {
        Loops {
            portable: $portable,
            #[cfg(target_arch = "x86_64")]
            f16c: $f16c,
            #[cfg(target_arch = "x86_64")]
            avx512: $avx512,
        }
    };
}

impl<F> Loops<F> {
    pub fn fastest(self) -> F {
        #[cfg(target_arch = "x86_64")]
        if avx512::is_available() {
            return self.avx512;
        }
        self.without_avx512()
    }

    pub fn without_avx512(self) -> F {
        #[cfg(target_arch = "x86_64")]
        if f16c::is_available() {
            return self.f16c;
        }
        self.portable
    }
}

/// The loop for a combination that [`Reduction::check`] accepts.
pub(crate) fn accumulator(reduction: Reduction, scalar: Scalar) -> SpanFn {
    accumulators(reduction, scalar).0.fastest()
}

/// The same for scalars that lie apart.
pub(crate) fn scatterer(reduction: Reduction, scalar: Scalar) -> ScatterFn {
    accumulators(reduction, scalar).1
}

type Accumulators = (Loops, ScatterFn);

pub(super) fn accumulators(reduction: Reduction, scalar: Scalar) -> Accumulators {
    use Reduction as R;
    match (reduction, scalar) {
        _ if reduction.check(scalar).is_err() => (loops!(|_, _, _| {}, |_, _, _| {}), |_, _| {}),
        (R::Sum, Scalar::C64) => accumulating::<Sum, [f32; 2]>(),
        (R::Sum, Scalar::C128) => accumulating::<Sum, [f64; 2]>(),
        (R::Product, Scalar::C64) => accumulating::<Product, [f32; 2]>(),
        (R::Product, Scalar::C128) => accumulating::<Product, [f64; 2]>(),
        (R::Sum, _) => of_reals::<Sum>(scalar),
        (R::Product, _) => of_reals::<Product>(scalar),
        (R::Min, _) => of_ordered::<Min>(scalar),
        (R::Max, _) => of_ordered::<Max>(scalar),
        (R::LogicalAnd, _) => of_words::<LogicalAnd>(scalar),
        (R::LogicalOr, _) => of_words::<LogicalOr>(scalar),
        (R::LogicalXor, _) => of_words::<LogicalXor>(scalar),
        (R::BitAnd, _) => of_words::<BitAnd>(scalar),
        (R::BitOr, _) => of_words::<BitOr>(scalar),
        (R::BitXor, _) => of_words::<BitXor>(scalar),
    }
}

trait OfWords: Combine<u8> + Combine<u16> + Combine<u32> + Combine<u64> {}
impl<R: Combine<u8> + Combine<u16> + Combine<u32> + Combine<u64>> OfWords for R {}

fn accumulating<R: Combine<T>, T>() -> Accumulators {
    (
        loops!(
            span::accumulate::<R, T>,
            f16c::accumulate::<R, T>,
            avx512::accumulate::<R, T>
        ),
        span::scatter::<R, T>,
    )
}

fn of_words<R: OfWords>(scalar: Scalar) -> Accumulators {
    match scalar.size() {
        1 => accumulating::<R, u8>(),
        2 => accumulating::<R, u16>(),
        4 => accumulating::<R, u32>(),
        _ => accumulating::<R, u64>(),
    }
}

fn of_reals<R: OfWords + Combine<f32> + Combine<f64>>(scalar: Scalar) -> Accumulators {
    match scalar {
        Scalar::F16 => (
            loops!(span::accumulate::<R, F16>, f16c::accumulate_f16::<R>),
            span::scatter::<R, F16>,
        ),
        Scalar::BF16 => accumulating::<R, BF16>(),
        Scalar::F8E4M3FN => accumulating::<R, F8E4M3FN>(),
        Scalar::F8E5M2 => accumulating::<R, F8E5M2>(),
        Scalar::F32 => accumulating::<R, f32>(),
        Scalar::F64 => accumulating::<R, f64>(),
        _ => of_words::<R>(scalar),
    }
}

fn of_ordered<R>(scalar: Scalar) -> Accumulators
where
    R: OfWords + Combine<f32> + Combine<f64>,
    R: Combine<i8> + Combine<i16> + Combine<i32> + Combine<i64>,
{
    match scalar {
        Scalar::I8 => accumulating::<R, i8>(),
        Scalar::I16 => accumulating::<R, i16>(),
        Scalar::I32 => accumulating::<R, i32>(),
        Scalar::I64 => accumulating::<R, i64>(),
        _ => of_reals::<R>(scalar),
    }
}

/// The type that `from` is converted to first on its way to `to`, and the loop for that. Only a rare
/// pair takes more than one step, which keeps the library's code small.
pub(super) fn first_step(to: Scalar, from: Scalar) -> (Scalar, Loops) {
    match converters(to, from) {
        Some(loops) => (to, loops),
        None => first_step(stopover(to, from), from),
    }
}

/// The loop between two different types, if there is one.
fn converters(to: Scalar, from: Scalar) -> Option<Loops> {
    use Scalar as S;
    Some(match (to, from) {
        (S::C64, S::F32) => converting::<[f32; 2], f32>(),
        (S::C128, S::F64) => converting::<[f64; 2], f64>(),
        (S::C64, S::C128) => converting::<[f32; 2], [f64; 2]>(),
        (S::C128, S::C64) => converting::<[f64; 2], [f32; 2]>(),
        (S::C64 | S::C128, _) => return None,
        (S::F8E4M3FN, S::F32) => converting::<F8E4M3FN, f32>(),
        (S::F8E4M3FN, S::F64) => converting::<F8E4M3FN, f64>(),
        (S::F8E5M2, S::F32) => converting::<F8E5M2, f32>(),
        (S::F8E5M2, S::F64) => converting::<F8E5M2, f64>(),
        (S::F32, S::F8E4M3FN) => converting::<f32, F8E4M3FN>(),
        (S::F32, S::F8E5M2) => converting::<f32, F8E5M2>(),
        (S::BF16, S::F16) => widening::<BF16>(),
        (S::F32, S::F16) => widening::<f32>(),
        (S::F64, S::F16) => widening::<f64>(),
        (S::Bool, S::U8 | S::I8) => converting::<Boolean, u8>(),
        (S::Bool, S::U16 | S::I16) => converting::<Boolean, u16>(),
        (S::Bool, S::U32 | S::I32) => converting::<Boolean, u32>(),
        (S::Bool, S::U64 | S::I64) => converting::<Boolean, u64>(),
        (_, S::Bool) => return from_integer::<Boolean>(to),
        (_, S::U8) => return from_integer::<u8>(to),
        (_, S::U16) => return from_integer::<u16>(to),
        (_, S::U32) => return from_integer::<u32>(to),
        (_, S::U64) => return from_integer::<u64>(to),
        (_, S::I8) => return from_integer::<i8>(to),
        (_, S::I16) => return from_integer::<i16>(to),
        (_, S::I32) => return from_integer::<i32>(to),
        (_, S::I64) => return from_integer::<i64>(to),
        (_, S::BF16) => return to_float::<BF16>(to),
        (_, S::F32) => return from_float::<f32>(to),
        (_, S::F64) => return from_float::<f64>(to),
        _ => return None,
    })
}

/// The type by way of which a rare pair converts, with the same result as in one step.
fn stopover(to: Scalar, from: Scalar) -> Scalar {
    match to {
        Scalar::C64 => Scalar::F32,
        Scalar::C128 => Scalar::F64,
        _ if from.size() <= 2 => Scalar::F32,
        // Only an 8-bit float is left, which overflows long before this rounds.
        _ => Scalar::F64,
    }
}

pub(super) fn copiers(scalar: Scalar) -> Loops {
    fn copying<T>() -> Loops {
        loops!(span::copy::<T>, span::copy::<T>)
    }
    match scalar.size() {
        1 => copying::<u8>(),
        2 => copying::<u16>(),
        4 => copying::<u32>(),
        8 => copying::<u64>(),
        _ => copying::<[u64; 2]>(),
    }
}

/// The loop that changes the byte order.
pub(super) fn swappers(scalar: Scalar) -> Loops {
    match (scalar.alignment(), scalar.size()) {
        (2, _) => converting::<Swapped<u16>, u16>(),
        (4, 4) => converting::<Swapped<u32>, u32>(),
        (4, _) => converting::<Swapped<[u32; 2]>, [u32; 2]>(),
        (8, 8) => converting::<Swapped<u64>, u64>(),
        (8, _) => converting::<Swapped<[u64; 2]>, [u64; 2]>(),
        _ => copiers(scalar),
    }
}

/// `scalar` is a working type, or complex.
pub(super) fn scalers(scalar: Scalar) -> Loops<ScaleFn> {
    fn scaling<T: Scale>() -> Loops<ScaleFn> {
        loops!(span::scale::<T>, f16c::scale::<T>)
    }
    match scalar {
        Scalar::F32 => scaling::<f32>(),
        Scalar::C64 => scaling::<[f32; 2]>(),
        Scalar::C128 => scaling::<[f64; 2]>(),
        _ => scaling::<f64>(),
    }
}

fn widening<To: Float>() -> Loops {
    loops!(span::convert::<To, F16>, f16c::from_f16::<To>)
}

fn converting<To: Cast<From>, From>() -> Loops {
    loops!(
        span::convert::<To, From>,
        f16c::convert::<To, From>,
        avx512::convert::<To, From>
    )
}

fn to_float<From: Number>(to: Scalar) -> Option<Loops> {
    Some(match to {
        Scalar::F16 => loops!(span::convert::<F16, From>, f16c::to_f16::<From>),
        Scalar::BF16 => converting::<BF16, From>(),
        Scalar::F32 => converting::<f32, From>(),
        Scalar::F64 => converting::<f64, From>(),
        _ => return None,
    })
}

/// It takes a signed `to` for the unsigned type of that size.
fn to_word<From>(to: Scalar) -> Loops
where
    u8: Cast<From>,
    u16: Cast<From>,
    u32: Cast<From>,
    u64: Cast<From>,
{
    match to.size() {
        1 => converting::<u8, From>(),
        2 => converting::<u16, From>(),
        4 => converting::<u32, From>(),
        _ => converting::<u64, From>(),
    }
}

fn from_integer<From: Number>(to: Scalar) -> Option<Loops>
where
    u8: Cast<From>,
    u16: Cast<From>,
    u32: Cast<From>,
    u64: Cast<From>,
{
    match is_float(to) {
        true => to_float::<From>(to),
        false => Some(to_word::<From>(to)),
    }
}

fn from_float<From: Number>(to: Scalar) -> Option<Loops>
where
    Boolean: Cast<From>,
    u8: Cast<From>,
    u16: Cast<From>,
    u32: Cast<From>,
    u64: Cast<From>,
    i8: Cast<From>,
    i16: Cast<From>,
    i32: Cast<From>,
    i64: Cast<From>,
{
    match to {
        Scalar::Bool => Some(converting::<Boolean, From>()),
        Scalar::I8 => Some(converting::<i8, From>()),
        Scalar::I16 => Some(converting::<i16, From>()),
        Scalar::I32 => Some(converting::<i32, From>()),
        Scalar::I64 => Some(converting::<i64, From>()),
        _ => from_integer::<From>(to),
    }
}
